// Models: the versions, an update beside the live model, and the way back.

import { api, insist } from "./api.js";
import { classList } from "./classes.js";
import { ask, fill, h, oneAtATime, redraw, table } from "./dom.js";
import { normalButton } from "./normal.js";
import { auditSummary, bothSides, clock, count, day, number, percent } from "./shared.js";
import { sizeList } from "./sizes.js";

const ORIGINS = { start: "Given at the start", update: "Updated here", upload: "Uploaded", normal: "A new normal", limits: "New sizes" };
const PHOTOS = {
  test: ["Test photos", "Set aside when the first model was made"],
  unknown: ["Unknown parts", "Set aside too. One accepted under another name is wrong"],
  audit: ["Audited parts", "A random sample of this line"],
  reviewed: ["Reviewed parts", "An update trains on these, which flatters it"],
  not_ours: ["Not parts of ours", "Each one accepted is wrong"],
  left_out: ["Unticked parts", "They stood out from the new normal"],
  damaged: ["Damaged parts", "Each one accepted is wrong"],
};

function byClass({ classes, by_class: figures, overall, unknown, damaged, figures_on: split }) {
  if (!overall.images) return h("p.quiet", `No labelled photo has measured it. It knows ${classes.join(", ")}.`);
  const row = (title, outcome) => h("tr", h("th", title), outcome
    ? [number(outcome.images), percent(outcome.accepted, outcome.images), number(outcome.wrong)].map((v) => h("td", v))
    : h("td.quiet", { colspan: 3 }, "No figures"));
  return table("numbers", ["Class", `Photos (${split})`, "Accepted", "Wrongly accepted"],
    [classes.map((label, i) => row(label, figures[i])), row(h("strong", "All"), overall),
      unknown && row(h("strong", "Unknown parts"), unknown), damaged && row(h("strong", "Damaged parts"), damaged)]);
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
        change(number(old.wrong), number(next.wrong)), h("td", number(better)), h(worse ? "td.worse" : "td", number(worse))))),
  ];
}

export default function models(root, refresh) {
  const [update, progress, classes, sizes, list] =
    [h("div"), h("div", { role: "status" }), h("div.classes"), h("div.classes"), h("div.versions")];
  const sizesCard = h("details.card", { hidden: true }, h("summary", "Sizes"), sizes);
  fill(root, h("div.card.update", update, progress),
    h("details.card", h("summary", "Classes and their bins"), classes), sizesCard, list);
  const inTurn = oneAtATime([root], 1000);
  const act = (change) => inTurn(() => change().finally(refresh));
  const post = (path) => () => act(() => api(path, {}));
  const picker = h("input", { type: "file", accept: ".zip", hidden: true, onchange: async () => {
    if (picker.files.length) await act(() => api("models", picker.files[0]));
    picker.value = "";
  } });

  const activate = ({ id, version, comparison: found }, live) => () => {
    const send = () => act(() => insist(`models/${id}/activate`, { live: live?.id }));
    const caution = version > live?.version && found?.caution;
    return caution ? ask(`Put version ${version} live?`, caution, "Go live anyway", send) : send();
  };

  const remove = ({ id, version }) => ask(`Delete version ${version}?`,
    "It cannot go live again. Its decisions stay in History.", "Delete", () => act(() => insist(`models/${id}`, undefined, "DELETE")));

  function drawUpdate({ labelled, cannot_update: obstacle, previous, versions }, live, running) {
    const photos = Object.values(labelled).reduce((sum, value) => sum + value, 0);
    // Only ever to an older version, so that a second tap cannot undo the first.
    const back = versions.find(({ id, version, damage }) => id === previous && version < live?.version && !damage);
    return [
      h("h2", photos ? `People have labelled ${count(photos, "photo")}` : "No photos are labelled yet"),
      h("p.quiet", obstacle ?? "An update learns from them while the line runs. It goes live only when you say so."),
      h("div.row.engineer",
        !obstacle && h("button.primary", { disabled: running, onclick: post("models/update") }, live ? "Update the model" : "Fit a first model"),
        live && normalButton(),
        photos > 0 && h("a.button", { href: "v1/labels/photos.zip", download: true }, "Download labelled photos"),
        h("button", { disabled: running, onclick: () => picker.click() }, "Upload an export…"), picker,
        h("a.button", { href: "v1/backup.zip", download: true }, "Download a backup"),
        back && h("button", { onclick: activate(back, live) }, `↶ Roll back to version ${back.version}`)),
    ];
  }

  function drawVersion(version, live, running, versions) {
    const against = versions.find(({ id }) => id === version.comparison?.against);
    const figures = h("div.halves", h("div", h("h3", "When it was made"), byClass(version), version.caught != null && h("p.quiet", bothSides(version))),
      h("div", h("h3", "On this line, by the audit"), auditSummary(version.audit), h("p.quiet", version.audit.promise)));
    return h(`section.card.version${version.live ? ".current" : ""}`,
      h("div.spread",
        h("div", h("h2", `Version ${version.version} `, version.live && h("span.verdict.accept", h("b", "✓"), "Live"),
          version.damage && h("span.verdict.error", h("b", "!"), "Damaged")),
        h("p.quiet", `${ORIGINS[version.origin]}, ${day(version.time)}, ${clock(version.time)} · `, h("code", version.id))),
        !version.live && h("div.row.engineer",
          h("button", { "aria-label": `Delete version ${version.version}`, onclick: () => remove(version) }, "Delete…"),
          !version.damage && [
            live && h("button", { disabled: running, onclick: post(`models/${version.id}/compare`) }, "Compare with live"),
            h("button.primary", { onclick: activate(version, live) }, `Put version ${version.version} live`)])),
      [version.damage, ...version.warnings].filter(Boolean).map((text) => h("p.caution", "⚠ ", text)),
      against && (version.live || against.live) && comparison(version.comparison, against.version),
      version.classes.length > 0 && figures);
  }

  return {
    async tick() {
      const [{ job, ...state }, named, limits] = await Promise.all([api("models"), api("classes"), api("limits")]);
      const running = job.state === "running", { versions } = state;
      const live = versions.find((version) => version.live);
      redraw(update, [state, running], () => drawUpdate(state, live, running));
      redraw(classes, [named, state.labelled], () => classList(named, state.labelled, act));
      sizesCard.hidden = !limits.measures;
      redraw(sizes, [limits.pixels_per_mm, limits.limits, live?.id, live?.classes], () => live && sizeList(limits, live, act));
      redraw(list, [state, running], () => versions.map((version) => drawVersion(version, live, running, versions)));
      const made = versions.find(({ id }) => id === job.model);
      const over = job.state === "idle" || (job.model && (!made || made.live !== job.is_live));
      redraw(progress, [job, over], () => !over && h(`p.job.${job.state}`,
        running ? h("progress") : h("b", job.state === "done" && !job.asks ? "✓" : "⚠"), job.message));
    },
  };
}
