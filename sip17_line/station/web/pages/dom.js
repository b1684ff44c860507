// Elements. Text enters the page only as text nodes, so no name can be markup.

/** Returns an element: h("p.quiet", {title: "…", onclick}, "text", child, [more]). */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, rest);
}

/** Replaces an element's children, leaving out `false`, `null` and `undefined`. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((c) => c !== false && c != null));
  return element;
}

const drawn = new WeakMap();

/** Redraws an element only if its data has changed, so that polling steals no tap and no focus. */
export function redraw(element, data, children) {
  const key = JSON.stringify(data);
  if (drawn.get(element) !== key) fill(element, children());
  drawn.set(element, key);
}

let toastTimer;

/** Shows what went wrong for a few seconds, or with `null` takes that away. */
export function complain(error) {
  const toast = fill(document.getElementById("toast"), error && `⚠ ${error.message}`);
  clearTimeout(toastTimer);
  toast.hidePopover();
  if (!error) return;
  toast.showPopover();  // A popover lies above any dialog.
  toastTimer = setTimeout(() => toast.hidePopover(), 8000);
}

/** Opens a modal dialog in place of any other. It is removed when it closes. */
export function dialog(title, ...children) {
  for (const open of document.querySelectorAll("dialog")) open.remove();
  const close = h("button", { type: "button", onclick: () => box.close() }, "Close");
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() },
    h("div.spread", h("h2", title), close), children);
  document.body.append(box);
  box.showModal();
  return box;
}

/** Asks before an action. `text` is a sentence or several. It returns the dialog. */
export function ask(title, text, verb, action) {
  const onclick = () => (box.close(), action());
  const box = dialog(title, h("form.naming", h("div", [text].flat().map((each) => each && h("p", each))),
    h("button.primary", { type: "button", onclick }, verb)));
  return box;
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Waits for the images in some elements, and returns false if they take longer than that. */
export function loaded(elements, milliseconds) {
  const images = elements.flatMap((element) => [...element.querySelectorAll("img")]);
  const all = Promise.allSettled(images.map((image) => image.decode()));
  return Promise.race([all.then(() => true), pause(milliseconds).then(() => false)]);
}

/**
 * Returns `act(action)`, which runs an action unless another is under way or has just ended.
 * So a second tap or key cannot apply to what the first one has brought up, unseen.
 */
export function oneAtATime(controls, settleMilliseconds) {
  let locked = false;
  const lock = (value) => {
    locked = value;
    for (const element of controls) element.setAttribute("aria-disabled", String(value));
  };
  return async (action) => {
    if (locked) return;
    lock(true);
    await Promise.resolve().then(action).catch(complain);
    await pause(settleMilliseconds);
    lock(false);
  };
}

export const table = (kind, titles, rows) => h("div.scroll", h(`table.${kind}`,
  h("thead", h("tr", titles.map((title) => h("th", title)))), h("tbody", rows)));
