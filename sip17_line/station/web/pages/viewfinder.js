// Teach's picture. While it runs, a drag sets the region. While it is frozen, a drag or a tap marks.

import { fill, h, pause, redraw } from "./dom.js";

const FRAME_PAUSE = 90;
const LEAST_REGION = 32, LEAST_MARK = 4;  // In the picture's pixels.
const TAP = 8;  // In the screen's. A finger that moves less has tapped.

const area = ([left, top, right, bottom]) => (right - left) * (bottom - top);
const holds = ([left, top, right, bottom], [x, y]) => left <= x && x <= right && top <= y && y <= bottom;

/** `on` has a function for each of `region(box)`, `mark(box, isPart)` and `unmark(id)`. */
export function viewfinder(on) {
  const picture = h("img", { alt: "The newest picture, with an outline around each part", draggable: "false" });
  const [region, dragged, marks, waiting] = [h("div.region"), h("div.mark", { hidden: true }), h("div"), h("p.quiet")];
  const stage = h("div.stage", { hidden: true }, picture, region, marks, dragged);
  let state = {}, start = null;

  function put(element, box) {
    element.hidden = !box || !state.size;
    if (element.hidden) return element;
    const [left, top, right, bottom] = box.map((side, i) => (100 * side) / state.size[i % 2]);
    Object.assign(element.style, { left: `${left}%`, top: `${top}%`, width: `${right - left}%`, height: `${bottom - top}%` });
    return element;
  }
  const place = ({ clientX, clientY }) => {
    const { left, top, width, height } = stage.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height]
      .map((share, i) => Math.round(state.size[i] * Math.min(1, Math.max(0, share))));
  };
  const span = (event) => [Math.min, Math.max].flatMap((pick) => place(event).map((side, i) => pick(side, place(start)[i])));
  const end = () => ((start = null), put(dragged, null));

  function tap(point) {
    const mark = state.marks.find(({ box }) => holds(box, point));
    const [found] = state.found.filter((box) => holds(box, point)).sort((a, b) => area(a) - area(b));
    if (mark) on.unmark(mark.id);
    else if (found) on.mark(found, false);
  }

  stage.onpointerdown = (event) => state.size && ((start = event), stage.setPointerCapture(event.pointerId));
  stage.onpointermove = (event) => start && put(dragged, span(event));
  stage.onpointercancel = end;
  stage.onpointerup = (event) => {
    if (!start) return;
    const box = span(event), least = Math.min(box[2] - box[0], box[3] - box[1]);
    const isTap = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) < TAP;
    end();
    if (!state.frozen) return least >= LEAST_REGION && on.region(box);
    if (isTap) tap(place(event));
    else if (least >= LEAST_MARK) on.mark(box, true);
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
      await pause(state.camera && !state.frozen && !stage.hidden ? FRAME_PAUSE : 500);
    }
  })();

  function show(next) {
    state = next;
    put(region, state.region);
    fill(marks, state.marks.map(({ box, is_part: isPart }) => put(h(isPart ? "div.mark" : "div.mark.false"), box)));
    redraw(waiting, state.camera, () => state.camera ? "No frame has come from the camera yet."
      : ["No picture has come yet. Start the station with --camera or --watch, or post pictures to ",
        h("code", new URL("v1/decisions", location.href).href)]);
  }

  /** Returns a copy of the picture with a region drawn on it. */
  function preview(box) {
    const copy = stage.cloneNode();
    return h("div.viewfinder", fill(copy, picture.cloneNode(), put(h("div.region"), box)));
  }
  return { element, show, preview };
}
