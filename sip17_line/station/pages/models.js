// Models: the versions, an update beside the live model, and the way back.

import { api, auditSummary, clock, complain, count, day, fill, h, number, percent, redraw } from "./shared.js";

const ORIGINS = { start: "Given at the start", update: "Updated here", upload: "Uploaded" };
const PHOTOS = {
  test: ["Test photos", "Set aside when the first model was made"],
  audit: ["Audited parts", "A random sample of this line"],
  reviewed: ["Reviewed parts", "An update trains on these, which flatters it"],
  not_ours: ["Not parts of ours", "Each one accepted is wrong"],
};

const table = (kind, titles, rows) => h("div.scroll", h(`table.${kind}`,
  h("thead", h("tr", titles.map((title) => h("th", title)))), h("tbody", rows)));

function byClass({ classes, by_class: figures, overall, figures_on: split }) {
  const row = (title, outcome) => h("tr", h("th", title), outcome
    ? [number(outcome.images), percent(outcome.accepted, outcome.images), number(outcome.wrong)].map((v) => h("td", v))
    : h("td.quiet", { colspan: 3 }, "No figures"));
  return table("numbers", ["Class", `Photos (${split})`, "Accepted", "Wrongly accepted"],
    [classes.map((label, i) => row(label, figures[i])), row(h("strong", "All"), overall)]);
}

function comparison({ sets }, against) {
  if (!sets.length) return h("p.quiet", "There are no labelled photos to compare on yet.");
  const change = (before, after) => h("td", h("span.quiet", before), " → ", h("strong", after));
  return [
    h("h3", `Version ${against} → this one, on the same photos`),
    table("numbers", ["Photos", "Count", "Accepted", "Wrongly accepted", "Better", "Worse"],
      sets.map(({ photos, old, new: next, better, worse }) => h("tr",
        h("th", PHOTOS[photos][0], h("small", PHOTOS[photos][1])), h("td", number(old.images)),
        change(percent(old.accepted, old.images, 0), percent(next.accepted, next.images, 0)),
        change(number(old.wrong), number(next.wrong)), h("td", number(better)), h("td", number(worse))))),
  ];
}

export default function models(root, refresh) {
  const [update, progress, list] = [h("div"), h("div", { role: "status" }), h("div.versions")];
  fill(root, h("div.card.update", update, progress), list);
  const post = (path, body = {}) => () => api(path, body).then(refresh, complain);
  const picker = h("input", { type: "file", accept: ".zip", hidden: true, onchange: async () => {
    if (picker.files.length) await post("models", picker.files[0])();
    picker.value = "";
  } });

  function drawUpdate({ labelled, cannot_update: obstacle, previous }, running, numberOf) {
    const photos = Object.values(labelled).reduce((sum, value) => sum + value, 0);
    return [
      h("h2", photos ? `People have labelled ${count(photos, "photo")}` : "No photos are labelled yet"),
      h("p.chips", Object.entries(labelled).map(([label, value]) => h("span", label, h("b", number(value))))),
      h("p.quiet", obstacle ?? "An update learns from them while the line runs. It goes live only when you say so."),
      h("div.row",
        !obstacle && h("button.primary", { disabled: running || !photos, onclick: post("models/update") }, "Update the model"),
        previous && h("button", { onclick: post(`models/${previous}/activate`) }, `↶ Roll back to version ${numberOf(previous)}`),
        photos > 0 && h("a.button", { href: "v1/labels/photos.zip", download: true }, "Download labelled photos"),
        h("button", { disabled: running, onclick: () => picker.click() }, "Upload an export…"), picker),
    ];
  }

  function drawVersion(version, liveId, running, numberOf) {
    const compared = version.comparison && (version.live || version.comparison.against === liveId);
    return h(`section.card.version${version.live ? ".current" : ""}`,
      h("div.spread",
        h("div", h("h2", `Version ${version.version} `, version.live && h("span.verdict.accept", h("b", "✓"), "Live")),
          h("p.quiet", `${ORIGINS[version.origin]}, ${day(version.time)}, ${clock(version.time)} · `, h("code", version.id))),
        !version.live && h("div.row",
          h("button", { disabled: running, onclick: post(`models/${version.id}/compare`) }, "Compare with live"),
          h("button.primary", { onclick: post(`models/${version.id}/activate`) }, `Put version ${version.version} live`))),
      compared && comparison(version.comparison, numberOf(version.comparison.against)),
      h("div.halves", h("div", h("h3", "When it was made"), byClass(version)),
        h("div", h("h3", "On this line, by the audit"), auditSummary(version.audit),
          h("p.quiet", version.audit.promise))));
  }

  return {
    async tick() {
      const { job, ...state } = await api("models");
      const running = job.state === "running";
      const numberOf = (id) => state.versions.find((version) => version.id === id).version;
      const liveId = state.versions.find((version) => version.live)?.id;
      redraw(update, [state, running], () => drawUpdate(state, running, numberOf));
      redraw(list, [state, running], () => state.versions.map((v) => drawVersion(v, liveId, running, numberOf)));
      const over = job.state === "idle" || (job.state === "done" && job.model === liveId);
      redraw(progress, [job, over], () => !over && h(`p.job.${job.state}`,
        running ? h("progress") : h("b", job.state === "done" ? "✓" : "⚠"), job.message));
    },
  };
}
