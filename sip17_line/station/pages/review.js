// Review: one tap names a reject and those that look like it, or an audited part.

import { api, complain, count, dialog, fill, h, nothing, number, photo, redraw, sentence } from "./shared.js";

const MOST_SHOWN = 24;  // A tap labels only what the person can see.
const done = [];  // For undo. It outlives a visit to another page.
let tab = "rejects";

export default function review(root, refresh) {
  const [tabs, work, answers] = ["spread", "work", "answers"].map((kind) => h(`div.${kind}`));
  fill(root, tabs, work, answers);
  const skipped = new Set();
  let queue = null, group = [], chosen = new Set(), busy = false, first = true;

  /** Runs one action at a time. */
  async function act(action) {
    if (busy) return;
    busy = true;
    root.setAttribute("aria-busy", "true");
    await action().catch(complain);
    busy = false;
    root.setAttribute("aria-busy", "false");
  }

  async function next(ids) {
    queue = await api("review");
    const lists = { rejects: queue.groups, audits: queue.audits.map((id) => [id]) };
    if (first && !lists[tab].length) tab = lists.audits.length ? "audits" : "rejects";
    first = false;
    const open = lists[tab].map((list) => list.filter((id) => !skipped.has(id))).filter((l) => l.length);
    if (!open.length) skipped.clear();
    group = (ids ?? open[0] ?? lists[tab][0] ?? []).slice(0, MOST_SHOWN);
    chosen = new Set(group);
    try {
      fill(work, group.length ? await (tab === "audits" ? audited() : rejected()) : finished());
    } catch (error) {  // The last picture must not stand for these parts. The next tick tries again.
      group = [];
      fill(work);
      throw error;
    } finally {
      drawTabs();
      drawAnswers();
    }
  }

  function finished() {
    return tab === "audits"
      ? nothing("No part to audit", "A random few of all parts come here, to measure how often the model is wrong.")
      : nothing("Nothing to review", "Parts that the model is unsure of appear here.");
  }

  async function audited() {
    const image = photo(group[0], "part", "The part to name");
    await image.decode().catch(() => {});
    return h("div.card.blind", image, h("div", h("h1", "Which part is this?"),
      h("p.quiet", "It was drawn at random. The model's answer is hidden, so that yours is your own.")));
  }

  async function rejected() {
    const [part, near] = [h("div.card.part"), h("div.card.near")];
    let shown;
    const look = async (id) => {
      shown = id;
      const [record, nearest] = await Promise.all(
        [api(`decisions/${id}`), api(`decisions/${id}/nearest`).catch(() => [])]);
      if (shown !== id) return;
      fill(part, h("h2", sentence(record.reason) ?? "The model is unsure"), photo(id, "part", "The rejected part"),
        h("p.quiet", record.label ? `Best guess: ${record.label}` : "No guess"));
      fill(near, h("h2", "Nearest training photos"), nearest.length
        ? h("div.neighbours", nearest.map(({ label, image }) =>
          h("figure", h("img.photo", { src: image, alt: "" }), h("figcaption", label))))
        : h("p.quiet", "This model has none to show."));
    };
    await look(group[0]);
    const title = h("h2");
    const retitle = () => fill(title, `${chosen.size} of ${group.length} similar parts get your answer`);
    const toggle = (id) => ({ currentTarget: button }) => {
      if (!chosen.delete(id)) chosen.add(id);
      button.setAttribute("aria-pressed", String(chosen.has(id)));
      retitle();
      look(id).catch(complain);
    };
    return [part, near, group.length > 1 && h("div.card.similar",
      h("div.spread", retitle(), h("span.quiet", "Tap one to leave it out")),
      h("div.members", group.map((id, i) =>
        h("button", { "aria-pressed": "true", "aria-label": `Part ${i + 1}`, onclick: toggle(id) }, photo(id)))))];
  }

  const answer = (given, words) => act(async () => {
    if (!group.length) return;
    if (!chosen.size) throw new Error("All parts are left out. Tap one to take it in.");
    const saved = await api("labels", { ids: [...chosen], ...given });
    done.push({ ids: saved.ids, tab, words: saved.label ?? words });
    await next();
    refresh();
  });

  const undo = () => act(async () => {
    const last = done.at(-1);
    if (!last) return;
    await api("labels/undo", { ids: last.ids });
    tab = done.pop().tab;
    await next(last.ids);
    refresh();
  });

  const skip = () => act(() => {
    for (const id of group) skipped.add(id);
    return next();
  });

  function newClass() {
    if (!group.length) return;
    const input = h("input", { required: true, maxlength: 60, list: "classes", autocomplete: "off" });
    const onsubmit = (event) => {
      event.preventDefault();
      box.close();
      answer({ label: input.value });
    };
    const box = dialog("New class", h("form.row", { onsubmit }, h("label", "Name", input),
      h("datalist", { id: "classes" }, queue.classes.map((value) => h("option", { value }))),
      h("button.primary", `Label ${count(chosen.size, "part")}`)));
    input.focus();
  }

  const others = [
    ["n", "New class…", newClass],
    ["x", "Not a part of ours", () => answer({ answer: "not_ours" }, "Not a part of ours")],
    ["c", "Cannot tell", () => answer({ answer: "unclear" }, "Cannot tell")],
    ["s", "Skip", skip],
  ];
  const classes = () => (queue?.classes ?? []).map((label, i) =>
    [i < 9 ? String(i + 1) : null, label, () => answer({ label })]);
  // The second half of a double tap would label the next part unseen.
  const once = (action) => (event) => event.detail < 2 && action();
  const keyed = (kind) => ([key, title, action]) => h(kind, { onclick: once(action), "aria-keyshortcuts": key },
    key && h("kbd", { "aria-hidden": "true" }, key.toUpperCase()), h("span", title));

  function drawAnswers() {
    answers.hidden = !group.length;
    redraw(answers, queue.classes, () => [
      h("div.classes", classes().map(keyed("button.primary"))), h("div.row", others.map(keyed("button")))]);
  }

  // The buttons stay, and only their text changes, so that a keyboard's focus stays too.
  const tabButtons = Object.fromEntries(["rejects", "audits"].map((which) =>
    [which, h("button", { onclick: () => act(() => ((tab = which), next())) })]));
  const [undone, undoButton] = [h("span", { role: "status" }), keyed("button")(["u", "Undo", undo])];
  fill(tabs, h("div.row", Object.values(tabButtons)), h("div.row", undone, undoButton));

  function drawTabs(waiting = queue.waiting) {
    for (const [which, title] of [["rejects", "Rejects"], ["audits", "Audit"]]) {
      redraw(tabButtons[which], waiting[which], () => `${title} (${number(waiting[which])})`);
      tabButtons[which].setAttribute("aria-pressed", String(tab === which));
    }
    const last = done.at(-1);
    redraw(undone, last ?? null, () => last && `Saved ${count(last.ids.length, "part")}: ${last.words}`);
    undoButton.disabled = !last;
  }

  return {
    async tick({ waiting }) {
      if (!queue || (!group.length && waiting[tab])) await act(next);
      else if (!busy) drawTabs(waiting);
    },
    key(event) {
      const found = [...classes(), ...others, ["u", "", undo]].find(([key]) => key === event.key.toLowerCase());
      if (!found) return;
      event.preventDefault();
      found[2]();
    },
  };
}
