// Live: the latest parts and the rates, large enough to read from across the line.

import { api } from "./api.js";
import { showDecision } from "./decision.js";
import { complain, fill, h, loaded, redraw } from "./dom.js";
import { normalButton } from "./normal.js";
import {
  auditSummary, binOf, count, moment, name, nothing, number, outcome, photoOf, sentence, verdict,
} from "./shared.js";

const OUTCOMES = {
  accept: "accepted", reject: "rejected", multiple: "with several parts", empty: "empty",
  error: "not judged", refused: "refused", late: "late", no_model: "without a model",
};
const PASSED = { followed: "with parts", empty: "empty", unused: "not needed", skipped: "skipped" };
// Rejects alone may be of a new part, which must not become normal.
const OF_THE_PICTURES = ["brightness", "colour", "sharpness", "noise", "size"];
const HOLD = 3000;  // How long the tiles stay as they are after a touch.
const SCENES = {
  normal: "Normal",
  new_part: "New part",
  dim_lamp: "Dim lamp",
  dirty_lens: "Dirty lens",
  camera_moved: "Camera moved",
  stopped: "Stopped",
};

const sum = (counts) => Object.values(counts).reduce((total, value) => total + value, 0);

/** Some counts in a line, in the order of their words. */
const tallied = (title, counts, words) => sum(counts) > 0 && h("span.line", h("strong", `${title}: `),
  Object.entries(words).filter(([kind]) => counts[kind]).map(([kind, word]) => `${number(counts[kind])} ${word}`).join(" · "));

/** What the PLC has put in each bin. */
function filled(taken, bins) {
  const numbers = [...new Set([0, ...Object.values(bins), ...Object.keys(taken).map(Number)])].sort((a, b) => a - b);
  return numbers.map((bin) => h("div.card.bin", h("span.quiet", `Bin ${bin}`), h("strong", number(taken[bin] ?? 0)),
    h("small", [...bin ? [] : ["To a person"], ...Object.keys(bins).filter((each) => bins[each] === bin)].join(", "))));
}

function latest(record, hasCamera) {
  if (!record) {
    return nothing("Waiting for the first part",
      !hasCamera && ["Post an image to ", h("code", new URL("v1/decisions", location.href).href)]);
  }
  return h(`div.card.latest.${record.decision}`, photoOf(record),
    h("div", verdict(outcome(record)), h(name(record).length > 20 ? "h1.long" : "h1", name(record)),
      record.reason && h("p.reason", sentence(record.reason)),
      h("p.quiet", [binOf(record), moment(record.time), record.part_id].filter(Boolean).join(" · "))));
}

function figure(value, caption, href) {
  return h(`${href ? "a" : "div"}.card.figure`, { href }, h("strong", value), h("span", caption));
}

function chart(minutes) {
  const totals = minutes.map(({ accept = 0, empty, ...rest }) => [accept, sum(rest)]);
  const most = Math.max(1, ...totals.map(([accepted, others]) => accepted + others));
  const [accepted, others] = [0, 1].map((i) => sum(totals.map((pair) => pair[i])));
  const bar = (kind, value) => h(`i.${kind}`, { style: { height: `${(100 * value) / most}%` } });
  return [
    h("div.spread", h("h2", "Last hour"), h("span.legend",
      h("i.solid"), `${number(accepted)} accepted`, h("i.hatched"), `${number(others)} not`)),
    h("div.bars", { role: "img", "aria-label": "Frames that were not empty in each minute of the last hour" },
      totals.map(([a, o]) => h("span", bar("hatched", o), bar("solid", a)))),
  ];
}

export default function live(root, refresh) {
  const [now, figures, hour, audit, earlier, demo, tally] =
    ["now", "figures", "card.hour", "card.audited", "earlier", "demo", "spread.tally"].map((kind) => h(`div.${kind}`));
  const [frames, normal, bins] = [h("p"), normalButton(), h("div.bins")];
  fill(root, now, figures, fill(tally, frames, normal), earlier, bins, hour, audit, demo);
  const key = (record) => record.id ?? `${record.time} ${record.part_id}`;
  let tiles = new Map(), newest = null, touched = -Infinity;
  for (const kind of ["pointerdown", "pointermove"]) earlier.addEventListener(kind, () => (touched = performance.now()));
  const isHeld = () => performance.now() < touched + HOLD || earlier.matches(":active, :has(:focus-visible)");

  const tile = (record) => tiles.get(key(record)) ??
    h(`button.card.tile.${record.decision}`, { onclick: () => showDecision(record) },
      photoOf(record), verdict(outcome(record)), h("span.name", name(record)));

  async function drawParts([first, ...rest], hasCamera) {
    if (newest?.key !== (first && key(first)) || !newest) newest = { key: first && key(first), card: latest(first, hasCamera) };
    tiles = new Map(rest.map((record) => [key(record), tile(record)]));
    await loaded([newest.card, ...tiles.values()], 1500);  // So that nothing blinks.
    redraw(now, [newest.key], () => newest.card);
    if (!earlier.classList.toggle("held", isHeld())) redraw(earlier, [...tiles.keys()], () => [...tiles.values()]);
  }

  async function tick(status) {
    const { latest: records, parts, frames: outcomes, camera, bins: taken, per_minute: rate, last_hour: minutes } =
      await api("live");
    await drawParts(records, status.camera);
    redraw(bins, [taken, status.bins], () => taken && filled(taken, status.bins));
    const judged = sum(parts), accepted = Math.round((100 * (parts.accept ?? 0)) / judged);
    const waiting = status.waiting.rejects + status.waiting.audits;
    redraw(figures, [parts, Math.round(rate), waiting], () => [
      figure(judged ? `${accepted}%` : "–", judged ? `accepted, of ${number(judged)}` : "accepted"),
      figure(judged ? `${100 - accepted}%` : "–", parts.late ? "rejected or late" : "rejected"),
      figure(number(rate), "parts a minute"),
      figure(number(waiting), "to review ›", "#review"),
    ]);
    redraw(frames, [outcomes, camera], () => [tallied(`Last ${count(sum(outcomes), "frame")}`, outcomes, OUTCOMES),
      tallied("The camera's other frames, in the last minute", camera, PASSED)]);
    normal.hidden = !status.alarms.some(({ name: alarm }) => OF_THE_PICTURES.includes(alarm));
    redraw(hour, minutes, () => chart(minutes));
    redraw(audit, [status.audit, status.waiting.audits], () => [
      h("div.spread", h("h2", "Audit"), h("span.quiet", status.audit_share
        ? `${count(status.waiting.audits, "random part")} to label` : "Switched off")),
      auditSummary(status.audit),
    ]);
    redraw(demo, status.demo, () => status.demo && [
      h("strong", "Simulated belt"),
      Object.entries(SCENES).map(([scene, title]) => h("button", {
        "aria-pressed": String(scene === status.demo),
        onclick: () => api("demo", { scene }).then(refresh, complain),
      }, title)),
    ]);
  }
  return { tick };
}
