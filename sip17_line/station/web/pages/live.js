// Live: the latest parts and the rates, large enough to read from across the line.

import { api } from "./api.js";
import { showDecision } from "./decision.js";
import { ask, complain, fill, h, loaded, redraw } from "./dom.js";
import { normalButton } from "./normal.js";
import {
  auditSummary, binOf, count, moment, name, nothing, number, photoOf, sentence, sizeOf, verdict,
} from "./shared.js";

const OUTCOMES = {
  accept: "accepted", reject: "rejected", late: "late", overrun: "overrun", several: "one of several",
  error: "not judged", waiting: "waiting for the PLC", empty: "empty", refused: "refused",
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

/** What went to each bin. */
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
  return h(`div.card.latest.${record.outcome}`, photoOf(record),
    h("div", verdict(record), h(name(record).length > 20 ? "h1.long" : "h1", name(record)),
      record.reason && h("p.reason", sentence(record.reason)),
      h("p.quiet", [binOf(record), sizeOf(record), moment(record.time), record.part_id].filter(Boolean).join(" · "))));
}

function figure(value, caption, href) {
  return h(`${href ? "a" : "div"}.card.figure`, { href }, h("strong", value), h("span", caption));
}

function chart(minutes) {
  const totals = minutes.map(({ accept = 0, empty, waiting, ...rest }) => [accept, sum(rest)]);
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
    ["now", "figures", "card.hour", "card.audited", "earlier", "demo.engineer", "spread.tally"].map((kind) => h(`div.${kind}`));
  const [frames, normal, bins] = [h("p"), normalButton(), h("div.bins")];
  const restart = h("button.engineer", { onclick: () => ask("Start a new count?",
    "The figures and the bins on this page go to 0. History and the report keep every part.", "Start it",
    () => api("live/restart", {}).then(refresh, complain)) }, "New count…");
  fill(root, now, figures, fill(tally, frames, h("div.row", normal, restart)), earlier, bins, hour, audit, demo);
  const key = (record) => `${record.id} ${record.outcome} ${record.class_name}`;
  let tiles = new Map(), newest = null, lookedAt = 0, touched = -Infinity;
  for (const kind of ["pointerdown", "pointermove"]) earlier.addEventListener(kind, () => (touched = performance.now()));
  const isHeld = () => performance.now() < touched + HOLD || earlier.matches(":active, :has(:focus-visible)");

  const tile = (record) => tiles.get(key(record)) ??
    h(`button.card.tile.${record.outcome}`, { onclick: () => showDecision(record) },
      photoOf(record), verdict(record), h("span.name", name(record)));

  async function drawParts([first, ...rest], hasCamera) {
    if (newest?.key !== (first && key(first)) || !newest) newest = { key: first && key(first), card: latest(first, hasCamera) };
    tiles = new Map(rest.map((record) => [key(record), tile(record)]));
    await loaded([newest.card, ...tiles.values()], 1500);  // So that nothing blinks.
    redraw(now, [newest.key], () => newest.card);
    if (!earlier.classList.toggle("held", isHeld())) redraw(earlier, [...tiles.keys()], () => [...tiles.values()]);
  }

  async function tick(status) {
    const { latest: records, since, outcomes, camera, bins: taken, per_minute: rate, last_hour: minutes, frames: recent } =
      await api("live");
    // A PLC takes a result within moments, so one shows as waiting only from the second look on.
    const isSettled = ({ id, outcome }) => outcome !== "waiting" || id <= lookedAt;
    const shown = records.filter(isSettled);
    lookedAt = records[0]?.id ?? 0;
    await drawParts(shown.length ? shown : records, status.camera);
    redraw(bins, [taken, status.bins], () => filled(taken, status.bins));
    const sorted = sum(outcomes) - (outcomes.waiting ?? 0), accepted = Math.round((100 * (outcomes.accept ?? 0)) / sorted);
    const waiting = status.waiting.rejects + status.waiting.audits;
    redraw(figures, [outcomes, Math.round(rate), waiting], () => [
      figure(sorted ? `${accepted}%` : "–", sorted ? `accepted, of ${number(sorted)}` : "accepted"),
      figure(sorted ? `${Math.round((100 * (taken[0] ?? 0)) / sorted)}%` : "–", "to a person"),
      figure(number(rate), "parts a minute"),
      figure(number(waiting), "to review ›", "#review"),
    ]);
    const { empty, refused } = recent;
    redraw(frames, [since, outcomes, empty, refused, camera], () => [
      since && (tallied(`Since ${moment(since)}`, outcomes, OUTCOMES) || h("span.line", `No part since ${moment(since)}`)),
      tallied(`Among the last ${count(sum(recent), "frame")}`, { empty: empty ?? 0, refused: refused ?? 0 }, OUTCOMES),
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
