// What every screen uses. Text enters the page only as text nodes, so no name can be markup.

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

/** Asks the station. With a body it posts. It throws an error that has the station's words. */
export async function api(path, body) {
  const isFile = body instanceof Blob;
  const request = body === undefined ? { signal: AbortSignal.timeout(8000) } : {
    method: "POST",
    headers: { "Content-Type": isFile ? "application/zip" : "application/json" },
    body: isFile ? body : JSON.stringify(body),
  };
  const response = await fetch(`v1/${path}`, request).catch(() => {
    throw new Error("The station does not answer.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const detail = answer?.detail ?? `The station failed with status ${response.status}.`;
  throw Object.assign(new Error(detail), { status: response.status });
}

let toastTimer;

/** Shows what went wrong for a few seconds. */
export function complain(error) {
  const toast = fill(document.getElementById("toast"), `⚠ ${error.message}`);
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), 8000);
}

/** Opens a modal dialog, which is removed when it closes. */
export function dialog(title, ...children) {
  const close = h("button", { type: "button", onclick: () => box.close() }, "Close");
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() },
    h("div.spread", h("h2", title), close), children);
  document.body.append(box);
  box.showModal();
  return box;
}

export const number = (value) => Math.round(value).toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, whole = 1, digits = 1) =>
  whole ? `${((100 * part) / whole).toFixed(digits)}%` : "–";
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
export const day = (time) => new Date(time).toLocaleDateString([], { dateStyle: "medium" });

// A sign and a word for each, so that nothing is told by colour alone.
export const VERDICTS = {
  accept: ["✓", "Accept"],
  reject: ["?", "Reject"],
  multiple: ["+", "Several"],
  empty: ["–", "Empty"],
  error: ["!", "Unreadable"],
};

export function verdict(decision) {
  const [sign, word] = VERDICTS[decision];
  return h(`span.verdict.${decision}`, h("b", { "aria-hidden": "true" }, sign), word);
}

/** What a decision calls its part. A reject's class is only a guess. */
export function name(record) {
  if (record.decision === "multiple") return count(record.parts.length, "part");
  if (record.label == null) return "–";
  return record.decision === "accept" ? record.label : `${record.label}?`;
}

export const sentence = (text) => text && text[0].toUpperCase() + text.slice(1);

export function photo(id, view = "part", alt = "") {
  const missing = () => h("span.photo.missing", "No image");
  if (id == null) return missing();
  const onerror = (event) => event.target.replaceWith(missing());
  return h("img.photo", { src: `v1/decisions/${id}/image?view=${view}`, alt, onerror });
}

export const photoOf = (record, view) => photo(record.has_image ? record.id : null, view);

export const nothing = (title, ...text) => h("div.card.nothing", h("h2", title), h("p", text));

const JUDGED = { kept: "✓ As promised", broken: "⚠ Worse than promised", open: "Too early to tell" };

/** The audit's finding for one model. */
export function auditSummary(audit) {
  const { error } = audit;
  if (!error.of) return [h("p.quiet", "No accepted part has been audited yet.")];
  return [
    h("p", h("strong", percent(error.value)), ` of accepted parts were wrong (${number(error.count)} of ` +
      `${number(error.of)}). The true rate is likely ${percent(error.low)} to ${percent(error.high)}.`),
    h(`p.judged.${audit.verdict}`, { title: audit.promise },
      h("strong", JUDGED[audit.verdict]), ` · at most ${percent(audit.promised_error)} expected`),
  ];
}

export function reviewed({ review }) {
  if (!review) return null;
  return review.label ?? { not_ours: "Not a part of ours", unclear: "Could not tell" }[review.answer];
}
