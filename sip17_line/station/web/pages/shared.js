// The words and the pieces that several screens use.

import { h } from "./dom.js";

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
  late: ["!", "Late"],
  overrun: ["!", "Overrun"],
  several: ["+", "One of several"],
  error: ["!", "Not judged"],
  waiting: ["…", "Waiting"],
  multiple: ["+", "Several"],
  empty: ["–", "Empty"],
};

/** The bin that a part went to. */
export function binOf({ bin, outcome }) {
  if (outcome === "waiting") return "The PLC has not taken it";
  return bin == null || outcome === "empty" ? null : `Bin ${outcome === "accept" ? bin : 0}`;
}

export const isDamaged = ({ why }) => why?.code === "damaged";

export const sizeOf = ({ length_mm: length, width_mm: width }) =>
  length != null && `${length.toFixed(1)} × ${width.toFixed(1)} mm`;

/** Downloads a route's CSV, with this browser's time zone. */
export function download(route, query) {
  const zone = new URLSearchParams({ zone: Intl.DateTimeFormat().resolvedOptions().timeZone });
  h("a", { href: `v1/${route}?format=csv&${query}&${zone}`, download: true }).click();
}

export function verdict(record) {
  const [sign, word] = record.outcome === "reject" && isDamaged(record) ? ["✕", "Damaged"] : VERDICTS[record.outcome];
  return h(`span.verdict.${record.outcome}`, h("b", { "aria-hidden": "true" }, sign), word);
}

/** What a decision calls its part. A reject's class is only a guess. */
export function name(record) {
  if (record.decision === "multiple") return count(record.parts.length, "part");
  if (record.class_name == null) return record.outcome === "empty" ? "No part" : "–";
  return record.decision === "accept" || isDamaged(record) ? record.class_name : `${record.class_name}?`;
}

export const sentence = (text) => text && text[0].toUpperCase() + text.slice(1);

export function photo(id, view = "part", alt = "") {
  const missing = () => h("span.photo.missing", "No image");
  if (id == null) return missing();
  const onerror = (event) => event.target.replaceWith(view === "heat" ? photo(id, "part", alt) : missing());
  return h("img.photo", { src: `v1/decisions/${id}/image?view=${view}`, alt, onerror });
}

/** A record's part, or where that is damaged its heat map. */
export const photoOf = (record, view = isDamaged(record) ? "heat" : "part") => photo(record.has_image ? record.id : null, view);

export const nothing = (title, ...text) => h("div.card.nothing", h("h2", title), h("p", text));

const JUDGED = { kept: "✓ As promised", broken: "⚠ Worse than promised", open: "Too early to tell" };

/** The audit's finding for one model. */
export function auditSummary(audit) {
  const { error } = audit;
  if (!error.of) return [h("p.quiet", "No accepted part has been audited yet.")];
  return [
    h("p", h("strong", percent(error.value)), ` of accepted parts were wrong (${number(error.count)} of ` +
      `${number(error.of)}). The true rate is likely ${percent(error.low)} to ${percent(error.high)}.`),
    audit.promised_error < 1 && h(`p.judged.${audit.verdict}`, { title: audit.promise },
      h("strong", JUDGED[audit.verdict]), ` · at most ${percent(audit.promised_error)} expected`),
  ];
}

export const ANSWERS = { good: "Good", damaged: "Damaged", not_ours: "Not a part of ours", unclear: "Cannot tell" };

export const reviewed = ({ review }) => review && (review.answer === "class" ? review.label : ANSWERS[review.answer]);

export const isOperator = () => document.body.dataset.role === "operator";

/** What a model accepts of the known parts, beside what it catches of unknown ones. */
export function bothSides({ overall, caught }) {
  return overall.images > 0 && `It accepts ${percent(overall.accepted, overall.images, 0)} of known parts` +
    (caught == null ? "." : `, and catches about ${percent(caught, 1, 0)} of unknown ones that are as alike as these.`);
}

/** A time, with its day unless that is today. */
export const moment = (time) => day(time) === day(Date.now()) ? clock(time) : `${day(time)}, ${clock(time)}`;

/** A photo that a tap takes into the set `chosen` or out of it. */
export function choice(id, chosen, title, changed) {
  const onclick = ({ currentTarget: button }) => {
    if (!chosen.delete(id)) chosen.add(id);
    button.setAttribute("aria-pressed", String(chosen.has(id)));
    changed(id);
  };
  return h("button.choice", { "aria-pressed": String(chosen.has(id)), "aria-label": title, onclick }, photo(id));
}
