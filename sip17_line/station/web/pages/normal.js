// "This is the new normal": a person checks the names of the newest parts, and one tap does the rest.

import { api } from "./api.js";
import { complain, dialog, fill, h, oneAtATime } from "./dom.js";
import { choice, count } from "./shared.js";

export const normalButton = () => h("button.engineer", { onclick: () => ask().catch(complain) }, "This is the new normal…");

async function ask() {
  const { parts: usual, doubtful } = await api("models/normal");
  const [parts, chosen] = [[...usual, ...doubtful], new Set(usual.map(({ id }) => id))];
  const confirm = h("button.primary", { onclick: () => act(async () => {
    await api("models/normal", { parts: parts.filter(({ id }) => chosen.has(id)) });
    box.close();
    location.hash = "models";  // Which shows how it goes.
  }) });
  const act = oneAtATime([confirm], 0);
  const retitle = () => fill(confirm, `Make ${count(chosen.size, "part")} the new normal`);
  const names = [...new Set(parts.map(({ label }) => label))].sort();
  const box = dialog("This is the new normal",
    h("p", "After a planned change of lamp or camera, the model and the alarms learn the new look from the newest parts. " +
      "Tap any that is under a wrong name or is a new part, to leave it out."),
    doubtful.length > 0 && h("p.quiet", `${count(doubtful.length, "part")} stood out, and may be unknown. Tick one only if its name is right.`),
    h("div.sample", names.map((name) => h("section", h("h3", name), h("div.members",
      parts.filter(({ label }) => label === name).map(({ id }) => choice(id, chosen, `Part ${id}`, retitle)))))),
    retitle());
}
