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
  multiple: ["+", "Several"],
  empty: ["–", "Empty"],
  error: ["!", "Not judged"],
  late: ["!", "Late"],
};

/** What became of a record: a late one went to bin 0, whatever the model said. */
export const outcome = (record) => record.late && !record.parts.length ? "late" : record.decision;

/** Its bin, as far as it is known to have been used. */
export const binOf = ({ bin, plc }) => bin == null ? null : plc === "overrun" ? "No bin: overrun" : `Bin ${bin}`;

/** Downloads a route's CSV, with this browser's time zone. */
export function download(route, query) {
  const zone = new URLSearchParams({ zone: Intl.DateTimeFormat().resolvedOptions().timeZone });
  h("a", { href: `v1/${route}?format=csv&${query}&${zone}`, download: true }).click();
}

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
    audit.promised_error < 1 && h(`p.judged.${audit.verdict}`, { title: audit.promise },
      h("strong", JUDGED[audit.verdict]), ` · at most ${percent(audit.promised_error)} expected`),
  ];
}

export const ANSWERS = { not_ours: "Not a part of ours", unclear: "Cannot tell" };

export const reviewed = ({ review }) => review && (review.label ?? ANSWERS[review.answer]);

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
