// Review: one tap names a reject and those that look like it, or an audited part.

import { SILENT, api, label, unlabel } from "./api.js";
import { askName } from "./classes.js";
import { complain, fill, h, loaded, oneAtATime, redraw } from "./dom.js";
import { ANSWERS, choice, count, isDamaged, isOperator, nothing, number, photo, sentence, sizeOf } from "./shared.js";

const MOST_SHOWN = 24;  // A tap labels only what the person can see.
const A_BATCH = 5;  // After so many parts of one kind, more are looked for although none seems likely.
const MOST_EXAMPLES = 400;
const done = [];  // For undo. It outlives a visit to another page.
let tab = "rejects";

function finished() {
  return tab === "audits"
    ? nothing("No part to audit", "A random few of all parts come here, to measure how often the model is wrong.")
    : nothing("Nothing to review", "Parts that the model is unsure of appear here.");
}

function audited([id]) {
  return h("div.card.blind", h("h1", "Which part is this?"), photo(id, "part", "The part to name"),
    h("p.quiet", "It was drawn at random. The model's answer is hidden, so that yours is your own."));
}

/** Some rejects, of which the `chosen` get the answer, above the last one tapped and its nearest photos. */
async function rejected(ids, chosen, kind) {
  const [closer, title, members] = [h("div.card.closer"), h("h2"), h("div.members")];
  let looked;
  const look = async (id) => {
    looked = id;
    const [record, nearest] = await Promise.all(
      [api(`decisions/${id}`), api(`decisions/${id}/nearest`).catch(() => [])]);
    if (looked !== id) return;
    fill(closer, photo(id, isDamaged(record) ? "heat" : "part", "The rejected part"), h("div",
      h("h2", sentence(record.reason) ?? "The model is unsure"),
      h("p.quiet", [sizeOf(record), nearest.length ? "Nearest training photos" : `Best guess: ${record.class_name}`].filter(Boolean).join(" · ")),
      h("div.neighbours", nearest.map(({ label: name, image }) =>
        h("figure", h("img.photo", { src: image, alt: "" }), h("figcaption", name))))));
  };
  const retitle = () => fill(title, `${chosen.size} of ${ids.length} get your answer`);
  const tapped = (id) => (retitle(), look(id).catch(complain));
  const draw = () => (retitle(), fill(members, ids.map((id, i) => choice(id, chosen, `Part ${i + 1}`, tapped))));
  const choose = (all) => () => {
    for (const id of ids) all ? chosen.add(id) : chosen.delete(id);
    draw();
  };
  const enlarge = ({ currentTarget: button }) =>
    button.setAttribute("aria-pressed", String(members.classList.toggle("large")));
  await look(ids[0]);
  return [(ids.length > 1 || kind != null) && h("div.card.similar",
    h("div.spread", h("div", title, h("p.quiet", kind ? `More like “${kind}”` : "Tap one to leave it out")),
      h("div.row", h("button", { onclick: choose(true) }, "All"), h("button", { onclick: choose(false) }, "None"),
        h("button", { "aria-pressed": "false", onclick: enlarge }, "Enlarge"))),
    draw()), closer];
}

export default function review(root, refresh) {
  const [bar, work, answers] = ["spread.bar", "work", "answers"].map((kind) => h(`div.${kind}`));
  fill(root, bar, work, answers);
  const act = oneAtATime([answers, bar], 500);
  const skipped = new Set();
  let queue = null, inspects = false, before = null, shown = [], chosen = new Set();
  let search = null;  // While more of one kind are looked for: its name, examples, and what was left out.

  /** Returns the next parts to show, and those of them to tick. */
  async function pick() {
    if (search) {
      const examples = { ids: search.ids.slice(-MOST_EXAMPLES), left_out: search.leftOut.slice(-MOST_EXAMPLES) };
      const { ids, likely } = await api("review/alike", examples);
      if (likely.length || (ids.length && search.ids.length >= A_BATCH)) return [ids, likely];
      search = null;
    }
    for (;;) {
      const groups = tab === "audits" ? queue.audits.map((id) => [id]) : queue.groups;
      const open = groups.map((ids) => ids.filter((id) => !skipped.has(id))).find((ids) => ids.length);
      if (open || !(queue.next[tab] || before || skipped.size)) return Array(2).fill(open?.slice(0, MOST_SHOWN) ?? []);
      if (!(before = queue.next[tab])) skipped.clear();  // Past the oldest, it starts again.
      await load();
    }
  }

  async function load() {
    queue = await api(before ? `review?before=${before}` : "review");
  }

  async function next(given) {
    try {
      const isFirst = !queue;
      await load();
      if (isFirst && !queue.waiting[tab]) tab = queue.waiting.audits ? "audits" : "rejects";
      const [ids, ticked] = given ? [given, given] : await pick();
      const now = new Set(ticked);
      const view = h("div", !ids.length ? finished() : tab === "audits" ? audited(ids) : await rejected(ids, now, search?.name));
      if (!await loaded([view], 15000)) throw new Error(SILENT);
      [shown, chosen] = [ids, now];
      fill(work, [...view.children]);
    } catch (error) {  // The last picture must not stand for other parts. The next tick tries again.
      shown = [];
      fill(work);
      throw error;
    } finally {
      if (queue) drawControls(queue.waiting);
    }
  }

  const answer = (given) => act(async () => {
    if (!shown.length) return;
    if (!chosen.size) throw new Error("No part is ticked. Tap those that you mean.");
    const saved = await label([...chosen], given).catch(async (error) => {
      await next();
      throw error;
    });
    const name = saved.label ?? ANSWERS[saved.answer], leftOut = shown.filter((id) => !chosen.has(id));
    done.push({ ids: saved.ids, key: saved.key, tab, name });
    const [same, others] = search?.name === name ? [search.ids, search.leftOut] : [[], search?.ids ?? []];
    search = tab === "rejects" && saved.answer !== "unclear"
      ? { name, ids: [...same, ...saved.ids], leftOut: [...others, ...leftOut] } : null;
    await next();
    refresh();
  });

  /** Leaves any search for more of one kind, makes a change, and shows the parts that it returns or the next. */
  const go = (change) => () => act(async () => {
    const ids = await change();
    search = null;
    await next(ids?.length ? ids : undefined);
    refresh();
  });

  const undo = go(async () => {
    const last = done.at(-1);
    const ids = last && await unlabel(last.ids, last.key);
    tab = done.pop()?.tab ?? tab;
    return ids;
  });
  const skip = go(() => { if (!search) shown.forEach((id) => skipped.add(id)); });
  const older = go(() => { before = queue.next[tab]; });
  const turnTo = (which) => go(() => { [tab, before] = [which, null]; });

  function newClass() {
    if (!shown.length || answers.ariaDisabled === "true") return;
    askName({
      title: "New class",
      known: queue.classes,
      action: () => `Label ${count(chosen.size, "part")}`,
      done: (name) => answer({ label: name }),
    });
  }

  const plain = (key, word) => [key, ANSWERS[word], () => answer({ answer: word })];
  // "Good" keeps the model's class, so the blind audit has it only where there is no other.
  const others = () => [
    inspects && (tab === "rejects" || queue?.classes.length === 1) && plain("g", "good"),
    inspects && plain("d", "damaged"),
    !isOperator() && ["n", "New class…", newClass],
    plain("x", "not_ours"),
    plain("c", "unclear"),
    ["s", "Skip", skip],
  ].filter(Boolean);
  const classes = () => (queue?.classes ?? []).map((name, i) =>
    [i < 9 ? String(i + 1) : null, name, () => answer({ label: name })]);
  const keyed = (kind) => ([key, title, onclick]) => h(kind, { onclick, "aria-keyshortcuts": key },
    key && h("kbd", { "aria-hidden": "true" }, key.toUpperCase()), h("span", title));

  // The buttons stay, and only their text changes, so that a keyboard's focus stays too.
  const tabs = Object.entries({ rejects: "Rejects", audits: "Audit" }).map(([which, title]) =>
    [which, title, h("button", { onclick: turnTo(which) })]);
  const olderButton = h("button", { hidden: true, onclick: older }, "Older ›");
  const [lastSave, undoButton] = [h("span", { role: "status" }), keyed("button")(["u", "Undo", undo])];
  fill(bar, h("div.row", tabs.map((each) => each[2]), olderButton), lastSave, undoButton);

  function drawControls(waiting) {
    for (const [which, title, button] of tabs) {
      redraw(button, waiting[which], () => `${title} (${number(waiting[which])})`);
      button.setAttribute("aria-pressed", String(tab === which));
    }
    const last = done.at(-1);
    redraw(lastSave, last ?? null, () => last && `Saved ${count(last.ids.length, "part")}: ${last.name}`);
    [undoButton.disabled, olderButton.hidden, answers.hidden] = [!last, !queue.next[tab], !shown.length];
    redraw(answers, [queue.classes, others()], () => [others().map(keyed("button")), classes().map(keyed("button.primary"))]);
  }

  return {
    tick({ waiting, inspects: isOn }) {
      inspects = isOn;
      if (!queue || (!shown.length && waiting[tab])) act(next);
      else drawControls(waiting);
    },
    key(event) {
      const found = [...classes(), ...others(), ["u", "", undo]].find(([key]) => key === event.key.toLowerCase());
      if (!found) return;
      event.preventDefault();
      found[2]();
    },
  };
}
