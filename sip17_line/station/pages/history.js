// History: find a decision by time, part id or class.

import { showDecision } from "./decision.js";
import {
  VERDICTS, api, clock, complain, day, fill, h, name, nothing, photoOf, reviewed, sentence, verdict,
} from "./shared.js";

const PAGE = 25;

export default function history(root) {
  const select = (field, options) => h("select", { name: field },
    h("option", { value: "" }, "Any"), options.map(([value, title]) => h("option", { value }, title)));
  const classes = select("label", []);
  const download = h("a.button", { download: true }, "Download CSV");
  const onsubmit = (event) => {
    event.preventDefault();
    search([]);
  };
  const form = h("form.card.filters", { onsubmit, role: "search" },
    h("label", "Part id", h("input", { name: "part_id", type: "search", autocomplete: "off" })),
    h("label", "Class", classes),
    h("label", "Decision", select("decision", Object.entries(VERDICTS).map(([key, [, word]]) => [key, word]))),
    h("label", "From", h("input", { name: "since", type: "datetime-local" })),
    h("label", "Until", h("input", { name: "until", type: "datetime-local" })),
    h("div.row", h("button.primary", "Find"), download));
  for (const menu of form.querySelectorAll("select")) menu.addEventListener("change", onsubmit);
  const results = h("div");
  fill(root, form, results);
  let asked = 0;

  /** Shows one page. `trail` holds the id after which each page so far began. */
  async function search(trail) {
    const query = new URLSearchParams();
    for (const [field, value] of new FormData(form)) {
      if (value) query.set(field, ["since", "until"].includes(field) ? new Date(value).toISOString() : value);
    }
    const filtered = query.size > 0, turn = ++asked;
    query.set("parts", true);
    download.href = `v1/decisions?format=csv&${query}`;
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
      h("div.card", h("table.log",
        h("thead", h("tr", ["Image", "Time", "Part id", "Decision", "Class", "Reason", "A person said"]
          .map((title) => h("th", title)))),
        h("tbody", page.decisions.map((record) => row(record, () => search(trail)))))),
      h("div.spread",
        h("button", { disabled: !trail.length, onclick: turnTo(trail.slice(0, -1)) }, "‹ Newer"),
        h("button", { disabled: !page.next, onclick: turnTo([...trail, page.next]) }, "Older ›")));
  }

  let started = false;
  return {
    async tick() {
      if (started) return;
      const [{ versions }] = await Promise.all([api("models"), search([])]);
      const names = [...new Set(versions.flatMap((version) => version.classes))];
      classes.append(...names.map((value) => h("option", { value }, value)));
      started = true;
    },
  };
}

function row(record, changed) {
  return h("tr", { onclick: () => showDecision(record, changed) },
    h("td", h("button", { "aria-label": `Open decision ${record.id}` }, photoOf(record))),
    h("td.time", clock(record.time), h("small", day(record.time))),
    h("td", record.part_id), h("td", verdict(record.decision)), h("td", h("strong", name(record))),
    h("td.quiet", sentence(record.reason)), h("td", reviewed(record)));
}
