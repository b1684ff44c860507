// Live: the latest parts and the rates, large enough to read from across the line.

import { showDecision } from "./decision.js";
import {
  api, auditSummary, clock, complain, count, fill, h, name, nothing, number, percent, photoOf, redraw,
  sentence, verdict,
} from "./shared.js";

const SCENES = {
  normal: "Normal",
  new_part: "New part",
  dim_lamp: "Dim lamp",
  dirty_lens: "Dirty lens",
  camera_moved: "Camera moved",
  stopped: "Stopped",
};

function latest(record) {
  if (!record) {
    return nothing("Waiting for the first part", "Post an image to ",
      h("code", new URL("v1/decisions", location.href).href));
  }
  return h(`div.card.latest.${record.decision}`, photoOf(record),
    h("div", verdict(record.decision), h("h1", name(record)),
      record.reason && h("p.reason", sentence(record.reason)),
      h("p.quiet", [clock(record.time), record.part_id].filter(Boolean).join(" · "))));
}

function figure(value, caption, href) {
  return h(`${href ? "a" : "div"}.card.figure`, { href }, h("strong", value), h("span", caption));
}

function chart(minutes) {
  const totals = minutes.map((m) => [m.accept ?? 0, (m.reject ?? 0) + (m.multiple ?? 0) + (m.error ?? 0)]);
  const most = Math.max(1, ...totals.map(([accepted, others]) => accepted + others));
  const [accepted, others] = [0, 1].map((i) => totals.reduce((sum, pair) => sum + pair[i], 0));
  const bar = (kind, value) => h(`i.${kind}`, { style: { height: `${(100 * value) / most}%` } });
  return [
    h("div.spread", h("h2", "Last hour"), h("span.legend",
      h("i.solid"), `${number(accepted)} accepted`, h("i.hatched"), `${number(others)} not`)),
    h("div.bars", { role: "img", "aria-label": "Parts in each minute of the last hour" },
      totals.map(([a, o]) => h("span", bar("hatched", o), bar("solid", a)))),
  ];
}

export default function live(root, refresh) {
  const [now, figures, hour, audit, earlier, demo] =
    ["now", "figures", "card.hour", "card.audited", "earlier", "demo"].map((kind) => h(`div.${kind}`));
  fill(root, now, figures, earlier, hour, audit, demo);
  const key = (record) => record.id ?? record.time;
  let tiles = new Map(), shown = null;

  const tile = (record) => tiles.get(key(record)) ??
    h(`button.card.tile.${record.decision}`, { onclick: () => showDecision(record) },
      photoOf(record), verdict(record.decision), h("span.name", name(record)));

  async function tick(status) {
    const { latest: records, recent, per_minute: rate, last_hour: minutes } = await api("live");
    if (shown !== String(records.map(key))) {
      shown = String(records.map(key));
      const newest = latest(records[0]);
      tiles = new Map(records.slice(1).map((record) => [key(record), tile(record)]));
      // Swapped in only when their images are there, so that nothing blinks.
      await Promise.allSettled([newest, ...tiles.values()].map((e) => e.querySelector("img")?.decode()));
      fill(now, newest);
      fill(earlier, [...tiles.values()]);
    }
    const parts = Object.values(recent).reduce((sum, value) => sum + value, 0);
    const waiting = status.waiting.rejects + status.waiting.audits;
    redraw(figures, [recent, Math.round(rate), waiting], () => [
      figure(percent(recent.accept ?? 0, parts, 0), parts ? `accepted, of the last ${number(parts)}` : "accepted"),
      figure(percent(recent.reject ?? 0, parts, 0), "rejected"),
      figure(number(rate), "parts a minute"),
      figure(number(waiting), "to review ›", "#review"),
    ]);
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
