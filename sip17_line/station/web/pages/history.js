// History: find a decision by time, part id or class.

import { api } from "./api.js";
import { showDecision } from "./decision.js";
import { complain, dialog, fill, h, table } from "./dom.js";
import {
  VERDICTS, binOf, clock, day, download, moment, name, nothing, photoOf, reviewed, sentence, verdict,
} from "./shared.js";

const PAGE = 25;

/** Returns the query for what the form shows. A day without a time counts whole. */
function queryOf(form) {
  const { since, sinceTime, until, untilTime, ...fields } = Object.fromEntries(new FormData(form));
  const start = (date, time) => new Date(`${date}T${time || "00:00"}`);
  if (since) fields.since = start(since, sinceTime).toISOString();
  if (until) {
    const end = start(until, untilTime);
    if (!untilTime) end.setDate(end.getDate() + 1);
    fields.until = end.toISOString();
  }
  fields.part_id = fields.part_id.trim();
  return new URLSearchParams([...Object.entries(fields).filter(([, value]) => value), ["parts", true]]);
}

async function showAlarms() {
  const alarms = await api("alarms");
  dialog("Alarms", !alarms.length ? h("p.quiet", "There has been none.") : table("past", ["From", "Until", "What"],
    alarms.map(({ since, until, message, cause }) => h("tr", h("td", moment(since)),
      h("td", until ? moment(until) : h("strong", "It stands")), h("td", message, h("small", cause))))));
}

export default function history(root) {
  const select = (field, options) => h("select", { name: field },
    h("option", { value: "" }, "Any"), options.map(([value, title]) => h("option", { value }, title)));
  const when = (field, title) => h("div.when", h("label", title, h("input", { name: field, type: "date", max: "9999-12-30" })),
    h("input", { name: `${field}Time`, type: "time", "aria-label": `Time of day, ${title.toLowerCase()}` }));
  const classes = select("name", []);
  /** A time of day means nothing without its date. */
  const isWhole = () => {
    const lacking = ["since", "until"].find((field) => form.elements[`${field}Time`].value && !form.elements[field].value);
    if (lacking) complain(new Error(`Give the “${lacking === "since" ? "From" : "Until"}” time a date too.`));
    return !lacking && form.reportValidity();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (isWhole()) search([]);
  };
  const save = () => {
    if (!isWhole()) return;
    download("decisions", queryOf(form));
    search([]);
  };
  const form = h("form.card.filters", { onsubmit, role: "search" },
    h("label", "Part id", h("input", { name: "part_id", type: "search", autocomplete: "off" })),
    h("label", "Class", classes),
    h("label", "Decision", select("decision", Object.entries(VERDICTS).map(([key, [, word]]) => [key, word]))),
    h("div.row", h("button.primary", "Find"), h("button", { type: "button", onclick: save }, "Download CSV")),
    when("since", "From"), when("until", "Until"),
    h("button", { type: "button", onclick: () => showAlarms().catch(complain) }, "Past alarms"));
  for (const menu of form.querySelectorAll("select")) menu.addEventListener("change", onsubmit);
  const results = h("div");
  fill(root, form, results);
  let asked = 0;

  /** Shows one page. `trail` holds the id after which each page so far began. */
  async function search(trail) {
    const query = queryOf(form), filtered = query.size > 1, turn = ++asked;
    query.set("limit", PAGE);
    if (trail.length) query.set("before", trail.at(-1));
    const page = await api(`decisions?${query}`).catch(complain);
    if (!page || turn !== asked) return;
    if (!page.decisions.length) {
      return fill(results, filtered ? nothing("No decision matches", "A part id must match in full.")
        : nothing("No decisions yet", "Every part that the station sees is listed here."));
    }
    const turnTo = (to) => () => search(to).then(() => scrollTo(0, 0));
    fill(results,
      h("div.card", table("log", ["Image", "Time", "Part id", "Decision", "Class", "Reason", "A person said"],
        page.decisions.map((record) => row(record, () => search(trail))))),
      h("div.spread",
        h("button", { disabled: !trail.length, onclick: turnTo(trail.slice(0, -1)) }, "‹ Newer"),
        h("button", { disabled: !page.next, onclick: turnTo([...trail, page.next]) }, "Older ›")));
  }

  let started = false;
  return {
    async tick() {
      if (started) return;
      const [{ versions }, { names, retired }] = await Promise.all([api("models"), api("classes"), search([])]);
      const all = new Set([...names, ...retired, ...versions.flatMap((version) => version.classes)]);
      classes.append(...[...all].map((value) => h("option", { value }, value)));
      started = true;
    },
  };
}

function row(record, changed) {
  return h("tr", { onclick: () => showDecision(record, changed) },
    h("td", h("button", { "aria-label": `Open decision ${record.id}` }, photoOf(record))),
    h("td.time", clock(record.time), h("small", day(record.time))),
    h("td", record.part_id), h("td", verdict(record), h("small", binOf(record))), h("td", h("strong", name(record))),
    h("td.quiet", sentence(record.reason)), h("td", reviewed(record)));
}
