// One decision in full, as a dialog in which its label can be changed.

import { api, label, unlabel } from "./api.js";
import { askName } from "./classes.js";
import { complain, dialog, fill, h, oneAtATime } from "./dom.js";
import { ANSWERS, clock, day, isDamaged, isOperator, name, percent, photoOf, reviewed, sentence, sizeOf, verdict } from "./shared.js";

const TOLD = { queued: "the PLC has not taken it", taken: "the PLC has taken it", overrun: "the PLC was never told" };

/** The score beside the threshold, with a scale on which that lies in the middle. */
function margin(score, threshold) {
  const gap = score - threshold, reach = Math.max(Math.abs(threshold), Math.abs(gap), 1e-9);
  return [
    `${score.toPrecision(3)}, which is ${Math.abs(gap).toPrecision(2)} ${gap < 0 ? "below" : "above"} ` +
      `the threshold of ${threshold.toPrecision(3)}`,
    h("div.scale", { "aria-hidden": "true" }, h("i", { style: { left: `${50 + (50 * gap) / reach}%` } })),
  ];
}

/** Shows a record. `changed` is called when its label has been. */
export function showDecision(first, changed) {
  const facts = h("dl");
  const act = oneAtATime([facts], 300);
  let record = first, classes = null;

  const change = (action) => act(async () => {
    try {
      await action();
    } finally {  // Also after a refusal, to show the answer that stands.
      record = await api(`decisions/${record.id}`);
      draw();
      changed?.();
    }
  });

  function answer() {
    const { id, review } = record;
    if (!(classes && record.has_image && record.label != null)) return reviewed(record);
    const answers = [...classes.map((value) => [value, { label: value }]),
      ...Object.entries(ANSWERS).filter(([value]) => value !== "good").map(([value, title]) => [title, { answer: value }])];
    const menu = h("select", { "aria-label": "Label" }, answers.map(([title]) => h("option", title)));
    menu.selectedIndex = answers.findIndex(([title]) => title === reviewed(record));
    const give = (said) => label([id], said, review ? [review.key] : []);
    const save = () => menu.selectedIndex >= 0 && change(() => give(answers[menu.selectedIndex][1]));
    const newClass = () => askName({
      title: "New class", known: classes, action: () => "Save label",
      done: (typed) => give({ label: typed }).catch(complain).then(() => (changed?.(), showDecision(record, changed))),
    });
    return [h("p", h("strong", reviewed(record) ?? "Nothing yet")), menu, h("div.row",
      h("button", { onclick: save }, "Save label"),
      !isOperator() && h("button", { onclick: newClass }, "New class…"),
      review && h("button", { onclick: () => change(() => unlabel([id], review.key)) }, "Remove label"))];
  }

  function draw() {
    const { score, threshold, parts, label: then, class_name: now, outcome } = record;
    fill(facts, Object.entries({
      Decision: verdict(record),
      Bin: record.bin != null && outcome !== "empty" && [["accept", "waiting"].includes(outcome) ? String(record.bin) : "0", record.plc && h("span.quiet", ` · ${TOLD[record.plc]}`)],
      Class: now && [`${now} (${percent(record.confidence, 1, 0)})`, then !== now && h("span.quiet", ` · then called ${then}`)],
      Size: sizeOf(record),
      Reason: sentence(record.reason),
      Parts: parts.length > 0 && parts.map((part) =>
        h("button.part", { onclick: () => showDecision(part, changed) }, verdict(part), name(part))),
      "Runner-up": record.runner_up,
      Score: score != null && (threshold == null ? score.toPrecision(3) : margin(score, threshold)),
      Time: `${day(record.time)}, ${clock(record.time)}`,
      "Part id": record.part_id,
      Model: record.model && [record.version && `Version ${record.version} `, h("code", record.model)],
      "A person said": answer(),
    }).map(([term, value]) => value ? [h("dt", term), h("dd", value)] : null));
  }

  draw();
  dialog(`Decision ${record.id}`, h("div.detail",
    h("div.pictures", isDamaged(record) && photoOf(record), photoOf(record, "frame")), facts));
  act(async () => {
    [{ names: classes }, record] = await Promise.all([api("classes"), api(`decisions/${record.id}`)]);
    draw();
  });
}
