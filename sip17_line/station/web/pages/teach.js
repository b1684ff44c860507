// Teach: put the boxes right, show a part, name it, and fit.

import { api, insist } from "./api.js";
import { askName } from "./classes.js";
import { ask, complain, fill, h, oneAtATime, redraw } from "./dom.js";
import { bothSides, count } from "./shared.js";
import { isTaught, taughtParts } from "./taught.js";
import { viewfinder } from "./viewfinder.js";

const tick = (title, checked, changed) =>
  h("label.tick", h("input", { type: "checkbox", checked, onchange: ({ target }) => changed(target.checked) }), title);

export default function teach(root, refresh) {
  const [tools, lessonCard, finish] = [h("div.row.tools"), h("div.card.lesson"), h("div.card.finish")];
  const inTurn = oneAtATime([lessonCard, finish], 300);
  const act = (change) => inTurn(() => change().finally(refresh));
  const post = (route, body = {}) => act(() => insist(`teach/${route}`, body));
  const send = (route, body = {}) => insist(`teach/${route}`, body).catch(complain).then(refresh);  // Not held up by another.
  let state = null, live = null;

  const setView = (change) => send("view", { ...state.view, ...change });
  const start = (name, amongOthers = true) => post("start", { name, among_others: amongOthers });
  const parts = taughtParts(act, start);
  const view = viewfinder({
    region: (region) => ask("Look only in this region?", "Parts outside it get no result. They must fit inside it whole.",
      "Use this region", () => setView({ region })).lastChild.before(view.preview(region)),
    mark: (box, isPart) => send("mark", { box, is_part: isPart }),
    unmark: (id) => send("unmark", { ids: [id] }),
  });
  const picker = h("input", { type: "file", accept: ".stl,.obj,.ply,.3mf,.step,.stp", multiple: true, hidden: true, onchange: async () => {
    const files = [...picker.files];
    picker.value = "";
    await inTurn(async () => {
      for (const file of files) await api(`teach/cad?file=${encodeURIComponent(file.name)}`, file).finally(refresh);
    });
  } });
  fill(root, h("div.looking", view.element, tools, finish), h("div.naming-parts", lessonCard, parts.element), picker);

  const askForPart = () => askName({
    title: "Which part will you show?", known: state.parts.map(({ name }) => name), action: () => "Start", done: start,
  });
  const emptyBelt = () => ask("Is the belt empty now?",
    "The station forgets the scene and all marks, and learns it anew. Do this after the camera or the belt has changed.", "It is empty", () => send("empty"));

  function drawTools({ camera, size, region, whole_frames: areFrames, frozen, marked, is_learning: isLearning }) {
    const busy = isLearning && h("progress", { "aria-label": "Learning the marks" });
    if (frozen) {
      return [
        h("span.quiet", "Drag a box round one whole part. Tap an outline that is no part, or a mark to take it back."),
        h("button.primary", { onclick: () => send("freeze", { frozen: false }) }, "Run the picture"),
        marked > 0 && h("button", { onclick: () => send("unmark") }, `Forget ${count(marked, "mark")}`), busy,
      ];
    }
    const isPart = size && region && String(region) !== String([0, 0, ...size]);
    return [
      size && !isPart && h("span.quiet", "Drag on the picture to look only there."),
      size && (camera || areFrames) && h("button", { onclick: () => send("freeze") }, "Freeze and correct"),
      isPart && h("button", { onclick: () => setView({ region: live ? [0, 0, ...size] : null }) }, "Look everywhere"),
      camera ? h("button", { onclick: emptyBelt }, "The belt is empty now…")
        : !live && tick("Find the parts in each picture", areFrames, (checked) => setView({ whole_frames: checked })), busy,
    ];
  }

  function drawLesson({ lesson, notice, camera, parts: all }) {
    if (!lesson) {
      return [h("div.spread", h("h2", all.length ? "Add a part" : "Name your first part"),
        h("div.row", h("button", { onclick: () => picker.click(), title: "Named after its part" }, "CAD file…"),
          h("button.primary", { onclick: askForPart }, "New part…"))), notice && h("p.caution", notice)];
    }
    return [
      h("div.spread", h("h2", `Showing ${lesson.name}`), h("button.primary", { onclick: () => post("stop") }, "Done")),
      h("p.quiet", camera ? "Let them pass, or lay out a handful." : "Send its pictures now."),
      live && tick("Other parts are passing too", lesson.among_others, (checked) => start(lesson.name, checked)),
      notice && h("p.caution", notice),
    ];
  }

  const fit = () => act(async () => {
    if (parts.chosen.size) await insist("teach/drop", { ids: [...parts.chosen] });
    parts.chosen.clear();
    await api("teach/fit", {});
  });

  function drawFinish({ job, cannot_fit: obstacle, inspect, cautions }, hasPictures, isCurrent) {
    const running = job.state === "running", asks = job.asks && job.model !== live?.id;
    const goLive = () => act(() => insist(`models/${job.model}/activate`, { live: live?.id }));
    return [
      h("div.row",
        h("button.primary", { disabled: running || obstacle != null, onclick: fit }, "Fit and go live"),
        hasPictures && h("a.button", { href: "v1/teach/photos.zip", download: true }, "Download"),
        tick("Look for damage", inspect, (checked) => setView({ inspect: checked }))),
      obstacle && h("p.quiet", obstacle),
      (running || job.state === "failed" || asks || (isCurrent && job.is_live)) && h(`p.job.${job.state}`, { role: "status" },
        running ? h("progress") : h("b", job.state === "done" && !asks ? "✓" : "⚠"), h("span", job.message),
        asks && h("button", { onclick: goLive }, "Go live anyway"), isCurrent && job.is_live && h("a.button", { href: "#live" }, "Watch ›")),
      live && !running && h("p.quiet", bothSides(live)),
      !running && cautions.map((text) => h("p.caution", "⚠ ", text)),
    ];
  }

  return {
    async tick({ model }) {
      state = await api("teach");
      if (model !== (live?.id ?? null)) live = (await api("models")).versions.find((version) => version.live) ?? null;
      const { camera, size, region, whole_frames: areFrames, frozen, marked, is_learning: isLearning, lesson, notice, job } = state;
      const hasPictures = state.parts.some(isTaught), isCurrent = job.model === model && !lesson;
      view.show(state);
      parts.show(state);
      redraw(tools, [camera, size, region, areFrames, frozen, marked, isLearning, model], () => drawTools(state));
      redraw(lessonCard, [lesson?.name, lesson?.among_others, notice, !state.parts.length, model], () => drawLesson(state));
      redraw(finish, [job, state.cannot_fit, state.inspect, state.cautions, hasPictures, isCurrent, model], () => drawFinish(state, hasPictures, isCurrent));
    },
  };
}
