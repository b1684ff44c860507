// Teach: show a part, name it, and fit.

import { api, insist } from "./api.js";
import { askName } from "./classes.js";
import { complain, dialog, fill, h, oneAtATime, pause, redraw } from "./dom.js";
import { count, number, percent } from "./shared.js";

const FRAME_PAUSE = 90;
const LEAST_DRAG = 32;  // In the picture's pixels.

/** The live picture, on which a drag calls `dragged` with a region. */
function viewfinder(dragged) {
  const [picture, outline] = [h("img", { alt: "The newest picture, with a box around each part", draggable: "false" }), h("div.region")];
  const waiting = h("p.quiet");
  const stage = h("div.stage", { hidden: true }, picture, outline);
  let size = null, region = null, start = null, isCamera = false;

  const draw = (box) => {
    outline.hidden = !box || !size;
    if (outline.hidden) return;
    const [left, top, right, bottom] = box.map((side, i) => (100 * side) / size[i % 2]);
    Object.assign(outline.style, { left: `${left}%`, top: `${top}%`, width: `${right - left}%`, height: `${bottom - top}%` });
  };
  const place = ({ clientX, clientY }) => {
    const { left, top, width, height } = stage.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height].map((share, i) => Math.round(size[i] * Math.min(1, Math.max(0, share))));
  };
  const span = (event) => [Math.min, Math.max].flatMap((pick) => place(event).map((side, i) => pick(side, start[i])));
  const end = () => ((start = null), draw(region));
  stage.onpointerdown = (event) => size && ((start = place(event)), stage.setPointerCapture(event.pointerId));
  stage.onpointermove = (event) => start && draw(span(event));
  stage.onpointercancel = end;
  stage.onpointerup = (event) => {
    const box = start && span(event);
    if (box && Math.min(box[2] - box[0], box[3] - box[1]) >= LEAST_DRAG) dragged((region = box));
    end();
  };

  const element = h("div.viewfinder", stage, waiting);
  (async function play() {
    await pause(0);
    while (element.isConnected) {
      if (!document.hidden) {
        picture.src = `v1/teach/picture?${Date.now()}`;
        stage.hidden = await picture.decode().then(() => false, () => true);
        waiting.hidden = !stage.hidden;
        if (!stage.hidden) stage.style.setProperty("--shape", picture.naturalWidth / picture.naturalHeight);
      }
      await pause(isCamera && !stage.hidden ? FRAME_PAUSE : 500);
    }
  })();

  function show(state) {
    ({ size, region, camera: isCamera } = state);
    if (!start) draw(region);
    redraw(waiting, isCamera, () => isCamera ? "No frame has come from the camera yet."
      : ["No picture has come yet. Start the station with --camera or --watch, or post pictures to ",
        h("code", new URL("v1/decisions", location.href).href)]);
  }
  return { element, show };
}

function advice({ needs, confused_with: others, pictures, has_cad: hasCad, is_live: isLive }, least) {
  if (others.length) return h("span.wanting", `⚠ Confused with ${others.join(", ")}: check the pictures, and show more`);
  if (needs) return h("span.wanting", `Show ${needs} more${!isLive && pictures.length < least ? `; it takes ${least} to be fitted` : ""}`);
  if (hasCad && !pictures.length) return h("span.wanting", "From its CAD file; show a few to measure it");
  return h("span.enough", hasCad ? "✓ Enough, with its CAD file" : "✓ Enough");
}

const isTaught = ({ pictures, has_cad: hasCad }) => pictures.length > 0 || hasCad === true;

function result({ figures, is_live: isLive }) {
  if (!isLive) return "not live yet";
  return figures?.images ? `live: ${percent(figures.accepted, figures.images, 0)} accepted, ${number(figures.wrong)} misnamed` : "live";
}

export default function teach(root, refresh) {
  const [tools, lessonCard, list, finish] = [h("div.row.tools"), h("div.card.lesson"), h("div.taught"), h("div.card.finish")];
  const inTurn = oneAtATime([lessonCard, finish], 300);
  const act = (route, body = {}, send = insist) => inTurn(() => send(`teach/${route}`, body).finally(refresh));
  const chosen = new Set(), cards = new Map(), tiles = new Map();
  let state = null;

  const setView = (change) => insist("teach/view", { region: state.region, whole_frames: state.camera ? null : state.whole_frames, ...change })
    .catch(complain).then(refresh);
  const view = viewfinder((region) => setView({ region }));
  fill(root, h("div.looking", view.element, tools, finish), h("div.naming-parts", lessonCard, list));

  const start = (name, amongOthers = true) => act("start", { name, among_others: amongOthers });
  const askForPart = () => askName({
    title: "Which part will you show?", known: state.parts.map(({ name }) => name), action: () => "Start", done: start,
  });
  const picker = h("input", { type: "file", accept: ".stl,.obj,.ply,.3mf,.step,.stp", multiple: true, hidden: true, onchange: async () => {
    const files = [...picker.files];
    picker.value = "";
    await inTurn(async () => {
      for (const file of files) await api(`teach/cad?file=${encodeURIComponent(file.name)}`, file).finally(refresh);
    });
  } });
  root.append(picker);
  const tick = (title, checked, changed) =>
    h("label.tick", h("input", { type: "checkbox", checked, onchange: ({ target }) => changed(target.checked) }), title);

  function drawTools({ camera, size, region, whole_frames: areFrames }, hasModel) {
    const isPart = size && region && String(region) !== String([0, 0, ...size]);
    return [
      isPart ? h("button", { onclick: () => setView({ region: hasModel ? [0, 0, ...size] : null }) }, "Look everywhere")
        : size && h("span.quiet", "Drag on the picture to look only there."),
      camera ? h("button", { onclick: () => act("empty"), title: "Tap if a box lies on bare belt, or a part gets none" }, "The belt is empty now")
        : !hasModel && tick("Find the parts in each picture", areFrames, (checked) => setView({ whole_frames: checked })),
    ];
  }

  function drawLesson({ lesson, notice, camera, parts }, hasModel) {
    if (!lesson) {
      return [h("div.spread", h("h2", parts.length ? "Add a part" : "Name your first part"),
        h("div.row", h("button", { onclick: () => picker.click(), title: "Named after its part" }, "CAD file…"),
          h("button.primary", { onclick: askForPart }, "New part…"))), notice && h("p.caution", notice)];
    }
    return [
      h("div.spread", h("h2", `Showing ${lesson.name}`), h("button.primary", { onclick: () => act("stop") }, "Done")),
      h("p.quiet", camera ? "Let them pass, or lay a handful so that they do not touch." : "Send its pictures now."),
      hasModel && tick("Other parts are passing too", lesson.among_others, (checked) => start(lesson.name, checked)),
      notice && h("p.caution", notice),
    ];
  }

  function tile({ id, looks_like: other }, name) {
    const onclick = ({ currentTarget: button }) => {
      if (!chosen.delete(id)) chosen.add(id);
      button.setAttribute("aria-pressed", String(chosen.has(id)));
      drawParts();
    };
    if (!tiles.has(id)) {
      tiles.set(id, h("button.shot", { "aria-pressed": "false", onclick }, h("img.photo", { src: `v1/teach/pictures/${id}`, alt: "", loading: "lazy" })));
    }
    const button = tiles.get(id);
    button.classList.toggle("odd", other != null);
    button.title = other == null ? `A picture of ${name}` : `A picture of ${name} that looks like ${other}`;
    return button;
  }

  const drop = (ids, cad) => act("drop", { ids, cad }).then(() => ids.forEach((id) => chosen.delete(id)));

  function dropAll({ name, pictures }) {
    const onclick = () => (box.close(), drop(pictures.map(({ id }) => id), name));
    const box = dialog(`Drop all that was taught of ${name}?`, h("form.naming",
      h("p", "It cannot be brought back. The live model stays as it is."), h("button.primary", { type: "button", onclick }, "Drop it")));
  }

  function drawPart(part, { head, buttons, shots }) {
    const { name, pictures } = part, { lesson, least } = state;
    const isShown = lesson?.name === name, marked = pictures.map(({ id }) => id).filter((id) => chosen.has(id));
    const leftOut = isShown ? Object.values(lesson.left_out).reduce((sum, value) => sum + value, 0) : 0;
    redraw(head, [part, leftOut], () => [h("h2", name, pictures.length > 0 && h("b", number(pictures.length))),
      h("small", advice(part, least), " · ", result(part), leftOut > 0 && ` · ${count(leftOut, "other part")} left out`)]);
    redraw(buttons, [isShown, marked, isShown || pictures.length, part.has_cad], () => [
      marked.length ? h("button.drop", { onclick: () => drop(marked) }, `Drop ${marked.length}`)
        : !isShown && isTaught(part) && h("button", { "aria-label": `Drop all of ${name}`, onclick: () => dropAll(part) }, "Drop…"),
      !isShown && h("button", { "aria-label": `Show more of ${name}`, onclick: () => start(name) }, "More"),
    ]);
    // New pictures go last, so that none moves from under a finger.
    const wanted = pictures.map((picture) => tile(picture, name));
    for (const child of [...shots.children]) if (!wanted.includes(child)) child.remove();
    shots.append(...wanted.filter((child) => child.parentNode !== shots));
  }

  function drawParts() {
    const { lesson, parts } = state;
    const first = lesson && (parts.find(({ name }) => name === lesson.name)
      ?? { name: lesson.name, pictures: [], needs: state.wanted, confused_with: [], is_live: false });
    const listed = [first, ...parts.filter((part) => part !== first)].filter(Boolean);
    for (const part of listed) {
      if (!cards.has(part.name)) {
        const [head, buttons, shots] = [h("div"), h("div.row"), h("div.members")];
        cards.set(part.name, { head, buttons, shots, card: h("section.card", { "aria-label": part.name }, h("div.spread", head, buttons), shots) });
      }
      drawPart(part, cards.get(part.name));
    }
    redraw(list, listed.map(({ name }) => name), () => listed.map(({ name }) => cards.get(name).card));
  }

  function drawFinish({ job, cannot_fit: obstacle }, hasPictures, isCurrent) {
    const running = job.state === "running";
    return [
      h("div.row",
        h("button.primary", { disabled: running || obstacle != null || !hasPictures, onclick: () => act("fit", {}, api) }, "Fit and go live"),
        hasPictures && h("a.button", { href: "v1/teach/photos.zip", download: true }, "Download"),
        isCurrent && job.state === "done" && h("a.button", { href: "#live" }, "Watch it run ›")),
      obstacle && h("p.quiet", obstacle),
      (running || job.state === "failed" || isCurrent) && h(`p.job.${job.state}`, { role: "status" },
        running ? h("progress") : h("b", job.state === "done" ? "✓" : "⚠"), h("span", job.message)),
    ];
  }

  return {
    async tick({ model }) {
      state = await api("teach");
      const { camera, size, region, whole_frames: areFrames, lesson, notice, parts, job } = state, hasModel = model != null;
      const hasPictures = parts.some(isTaught), isCurrent = hasModel && job.model === model && !lesson;
      view.show(state);
      redraw(tools, [camera, size, region, areFrames, hasModel], () => drawTools(state, hasModel));
      redraw(lessonCard, [lesson?.name, lesson?.among_others, notice, !parts.length, hasModel], () => drawLesson(state, hasModel));
      drawParts();
      redraw(finish, [job, state.cannot_fit, hasPictures, isCurrent], () => drawFinish(state, hasPictures, isCurrent));
    },
  };
}
