// One decision in full, as a dialog.

import { api, clock, complain, day, dialog, h, name, percent, photoOf, reviewed, sentence, verdict }
  from "./shared.js";

/** Shows a record. `changed` is called if its label is removed. */
export async function showDecision(record, changed) {
  const { versions } = await api("models").catch(() => ({ versions: [] }));
  const version = versions.find(({ id }) => id === record.model)?.version;
  const remove = () => api("labels/undo", { ids: [record.id] }).then(() => {
    box.close();
    changed?.();
  }, complain);
  const facts = {
    Decision: verdict(record.decision),
    Class: record.label && `${record.label} (${percent(record.confidence, 1, 0)})`,
    Reason: sentence(record.reason),
    Parts: record.parts?.length ? record.parts.map((part) => h("p", verdict(part.decision), " ", name(part))) : null,
    "Runner-up": record.runner_up,
    Score: record.score?.toPrecision(3),
    Time: `${day(record.time)}, ${clock(record.time)}`,
    "Part id": record.part_id,
    Model: [version && `Version ${version} `, h("code", record.model)],
    "A person said": record.review && [reviewed(record), " ", h("button", { onclick: remove }, "Remove label")],
  };
  const box = dialog(record.id ? `Decision ${record.id}` : "Not recorded", h("div.detail",
    photoOf(record, "frame"),
    h("dl", Object.entries(facts).map(([term, value]) => value ? [h("dt", term), h("dd", value)] : null))));
}
