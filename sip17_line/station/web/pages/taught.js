// Teach's list of parts, each with its pictures and what it lacks.

import { insist } from "./api.js";
import { askName, rename } from "./classes.js";
import { ask, h, redraw } from "./dom.js";
import { count, number, percent } from "./shared.js";

function advice({ needs, needs_others: needsOthers, confused_with: others, pictures, labelled, has_cad: hasCad, is_given: isGiven }, least) {
  if (others.length) return h("span.wanting", `⚠ Confused with ${others.join(", ")}: check the pictures, and show more`);
  if (needsOthers) return h("span.wanting", `Show ${needs} more, and not the same ones again`);
  const isTooFew = !(isGiven || hasCad) && pictures.length + labelled < least;
  if (needs) return h("span.wanting", `Show ${needs} more${isTooFew ? `; it takes ${least} to be fitted` : ""}`);
  if (hasCad && !pictures.length) return h("span.wanting", "From its CAD file; show a few to measure it");
  return h("span.enough", hasCad ? "✓ Enough, with its CAD file" : "✓ Enough");
}

export const isTaught = ({ pictures, has_cad: hasCad }) => pictures.length > 0 || hasCad === true;

function result({ figures, is_live: isLive }) {
  if (!isLive) return "not live yet";
  return figures?.images ? `live: ${percent(figures.accepted, figures.images, 0)} accepted, ${number(figures.wrong)} misnamed` : "live";
}

/** What else a fit learns a part from. */
const otherSources = ({ labelled, is_given: isGiven }) =>
  [labelled > 0 && count(labelled, "labelled photo"), isGiven && "the first model's photos"].filter(Boolean).join(" and ");

/** `act` runs a change, and `start` begins a lesson. `chosen` has the pictures that are crossed out. */
export function taughtParts(act, start) {
  const [element, chosen, cards, tiles] = [h("div.taught"), new Set(), new Map(), new Map()];
  let state = null;

  const change = (route, body) => act(async () => {
    await insist(route, body);
    for (const id of body.ids ?? []) chosen.delete(id);
  });
  const names = () => state.parts.map(({ name }) => name);

  function tile({ id, looks_like: other }, name) {
    const onclick = () => (chosen.delete(id) || chosen.add(id), show(state));
    if (!tiles.has(id)) tiles.set(id, h("button.shot", { onclick }, h("img.photo", { src: `v1/teach/pictures/${id}`, alt: "", loading: "lazy" })));
    const button = tiles.get(id);
    button.setAttribute("aria-pressed", String(chosen.has(id)));
    button.classList.toggle("odd", other != null);
    button.title = other == null ? `A picture of ${name}` : `A picture of ${name} that looks like ${other}`;
    return button;
  }

  function drop(part) {
    const { name, pictures } = part, others = otherSources(part);
    const dropAll = () => change("teach/drop", { ids: pictures.map(({ id }) => id), cad: name });
    if (!others) {
      return ask(`Drop all that was taught of ${name}?`, "It cannot be brought back. The live model knows it until the next fit.", "Drop it", dropAll);
    }
    ask(`Retire ${name}?`, `A fit would still learn it from ${others}. A retired part goes to a person from now on, and ` +
      "no fit learns it. Its pictures are kept, and the Models page can bring it back.", "Retire it", () => change("classes/retire", { name }));
  }

  function edit(part) {
    const others = names().filter((other) => other !== part.name);
    askName({
      title: part.name, value: part.name, known: others, action: () => "Rename", done: (to) => rename(part.name, to, others, act),
      more: h("div.naming", h("p.quiet", "No longer wanted?"), h("button", { onclick: () => drop(part) }, "Drop…")),
    });
  }

  const move = (ids) => askName({
    title: `Which part ${ids.length > 1 ? "do these pictures" : "does this picture"} show?`, known: names(), action: () => "Move",
    done: (to) => change("teach/move", { ids, to }),
  });

  function drawPart(part, { head, buttons, shots }) {
    const { name, pictures } = part, { lesson, least } = state;
    const isShown = lesson?.name === name, marked = pictures.map(({ id }) => id).filter((id) => chosen.has(id));
    const leftOut = isShown ? Object.values(lesson.left_out).reduce((sum, value) => sum + value, 0) : 0;
    redraw(head, [part, leftOut], () => [h("h2", name, pictures.length > 0 && h("b", number(pictures.length))),
      h("small", advice(part, least), " · ", result(part), otherSources(part) && ` · learnt from ${otherSources(part)}`,
        leftOut > 0 && ` · ${count(leftOut, "other part")} left out`)]);
    redraw(buttons, [isShown, marked, isShown || [pictures.length, part.labelled]], () => marked.length ? [
      h("button", { onclick: () => move(marked) }, "Move…"),
      h("button.drop", { onclick: () => change("teach/drop", { ids: marked }) }, `Drop ${marked.length}`),
    ] : !isShown && [
      h("button", { "aria-label": `Rename or drop ${name}`, onclick: () => edit(part) }, "Edit…"),
      h("button", { "aria-label": `Show more of ${name}`, onclick: () => start(name) }, "More"),
    ]);
    // New pictures go last, so that none moves from under a finger.
    const wanted = new Set(pictures.map((picture) => tile(picture, name)));
    for (const child of [...shots.children]) if (!wanted.has(child)) child.remove();
    shots.append(...[...wanted].filter((child) => child.parentNode !== shots));
  }

  function show(next) {
    const { lesson, parts, wanted } = (state = next);
    const first = lesson && (parts.find(({ name }) => name === lesson.name)
      ?? { name: lesson.name, pictures: [], labelled: 0, needs: wanted, confused_with: [], is_live: false });
    const listed = [first, ...parts.filter((part) => part !== first)].filter(Boolean);
    for (const part of listed) {
      if (!cards.has(part.name)) {
        const [head, buttons, shots] = [h("div"), h("div.row"), h("div.members")];
        cards.set(part.name, { head, buttons, shots, card: h("section.card", { "aria-label": part.name }, h("div.spread", head, buttons), shots) });
      }
      drawPart(part, cards.get(part.name));
    }
    redraw(element, listed.map(({ name }) => name), () => listed.map(({ name }) => cards.get(name).card));
  }
  return { element, show, chosen };
}
