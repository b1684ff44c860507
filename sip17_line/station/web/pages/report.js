// Report: what the line did in a shift or any other period, to print or as CSV.

import { api } from "./api.js";
import { complain, fill, h, table } from "./dom.js";
import { clock, count, day, download, number, percent } from "./shared.js";

const HOUR = 3600_000;
const FRAMES = {
  multiple: "With several parts", empty: "Empty", refused: "Refused", camera_empty: "Camera: no part in view", camera_followed: "Camera: following a part",
  camera_unused: "Camera: not needed", camera_skipped: "Camera: skipped for want of time",
};
const COLUMNS = { accept: "Accepted", reject: "Rejected", late: "Late", overrun: "Overrun", several: "One of several", error: "Not judged", waiting: "Waiting" };

const when = (time) => `${day(time)}, ${clock(time)}`;
const local = (time) => new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
const midnight = (days) => new Date().setHours(24 * days, 0, 0, 0);
const PERIODS = {
  "Last 8 hours": () => [Date.now() - 8 * HOUR, null],
  Today: () => [midnight(0), null],
  Yesterday: () => [midnight(-1), midnight(0)],
};

function length(seconds) {
  const [whole, minutes] = [Math.round(seconds), Math.round(seconds / 60)];
  if (whole < 3600) return whole < 60 ? `${whole} s` : `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${number(Math.floor(minutes / 60))} h ${minutes % 60} min`;
}

const section = (title, ...children) => h("section.card", h("h2", title), children);
const none = () => h("p.quiet", "None.");

function parts(classes, frames, outcomes) {
  const kinds = Object.keys(COLUMNS).filter((kind) => outcomes[kind] || ["accept", "reject"].includes(kind));
  const row = (title, counts) => {
    const values = kinds.map((kind) => counts[kind] ?? 0);
    return h("tr", h("th", title), [...values, values.reduce((a, b) => a + b)].map((value) => h("td", number(value))));
  };
  return section("Parts", !Object.keys(outcomes).length ? none() : [
    table("numbers", ["Class", ...kinds.map((kind) => COLUMNS[kind]), "All"], [
      Object.entries(classes).map(([name, counts]) => row(name, counts)),
      kinds.some((kind) => frames[kind]) && row(h("i", "No class"), frames), row(h("strong", "All"), outcomes)]),
    h("p.quiet", "All but the accepted ones went to a person, and stand under the model's best guess.")]);
}

const spans = (title, found, withCause) => section(title, !found.length ? none() :
  table("past", ["From", "Until", "Length", ...withCause ? ["What"] : []], found.map(({ since, until, seconds, what }) =>
    h("tr", h("td", when(since)), h("td", when(until)), h("td", length(seconds)), withCause && h("td", what)))));

function draw({ since, until, missing_before: missing, outcomes, bins, classes, frames, error, alarms, stops, models }) {
  const others = Object.entries(frames).filter(([kind]) => FRAMES[kind]);
  const stopped = stops.reduce((sum, { seconds }) => sum + seconds, 0);
  return [
    h("h1", `Shift report: ${when(since)} to ${when(until)}`),
    missing && h("p.caution", `⚠ The log no longer holds all that came before ${when(missing)}.`),
    parts(classes, frames, outcomes),
    Object.keys(bins).length > 0 && section("Bins", h("div.bins", Object.entries(bins).map(([bin, value]) =>
      h("div.card.bin", h("span.quiet", bin === "0" ? "Bin 0, to a person" : `Bin ${bin}`), h("strong", number(value)))))),
    section("Audited error", !error.of ? h("p.quiet", "No accepted part of this period has been audited.")
      : h("p", h("strong", percent(error.value)), ` of accepted parts were wrong (${number(error.count)} of ` +
        `${number(error.of)}). The true rate is likely ${percent(error.low)} to ${percent(error.high)}.`)),
    spans("Alarms", alarms, true),
    spans(stops.length ? `${count(stops.length, "stop")}, ${length(stopped)} in all` : "Stops", stops, false),
    section("Models", !models.length ? none() : table("past", ["Live from", "Version"], models.map(({ time, version, model }) =>
      h("tr", h("td", when(time)), h("td", `${version} · `, h("code", model)))))),
    others.length > 0 && section("Other frames", table("numbers", ["Outcome", "Frames"],
      others.map(([kind, value]) => h("tr", h("th", FRAMES[kind]), h("td", number(value)))))),
  ];
}

export default function report(root) {
  const [since, until] = [true, false].map((required) =>
    h("input", { type: "datetime-local", required, max: "9999-12-30T00:00", onchange: () => since.value && show() }));
  const query = () => new URLSearchParams(Object.entries({ since, until })
    .filter(([, input]) => input.value).map(([key, input]) => [key, new Date(input.value).toISOString()]));
  let asked = 0;

  async function show() {
    const turn = ++asked, found = await api(`report?${query()}`).catch(complain);
    if (turn === asked) fill(sheet, found && draw(found));
    return found;
  }

  const choose = (period) => {
    [since.value, until.value] = period().map((time) => time ? local(time) : "");
    show();
  };
  const checked = (action) => async () => form.reportValidity() && await show() && action();
  const button = (kind, title, onclick) => h(kind, { type: "button", onclick }, title);
  const form = h("form.card.filters", { onsubmit: (event) => event.preventDefault() },
    h("label", "From", since), h("label", "Until, or empty for now", until),
    h("div.row", button("button.primary", "Print", checked(() => print())),
      button("button", "Download CSV", checked(() => download("report", query())))),
    h("div.row.periods", Object.entries(PERIODS).map(([title, period]) => button("button", title, () => choose(period)))));
  const sheet = h("div.sheet");
  fill(root, form, sheet);
  choose(PERIODS["Last 8 hours"]);
  return {};
}
