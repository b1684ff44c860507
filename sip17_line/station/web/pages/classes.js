// Naming a class, and the card on which classes are renamed, merged, retired and given bins.

import { insist } from "./api.js";
import { ask, dialog, fill, h } from "./dom.js";
import { isOperator, number } from "./shared.js";

const bare = (name) => [...name.normalize("NFKD").toLowerCase().replace(/[^\p{L}\p{N}]/gu, "")];

/** Whether two names differ in at most two letters, apart from case, accents and signs. */
function nearlyEqual(one, other) {
  const [a, b] = [bare(one), bare(other)];
  let row = [...Array(b.length + 1).keys()];
  for (const letter of a) {
    const above = row;
    row = [above[0] + 1];
    b.forEach((theirs, j) => row.push(Math.min(row[j] + 1, above[j + 1] + 1, above[j] + (letter !== theirs))));
  }
  return row.at(-1) <= Math.min(2, a.length / 2);
}

/** Asks for a name, and points out the `known` ones that are nearly the same. */
export function askName({ title, value = "", known, action, done, more }) {
  const [hint, submit] = [h("div.hint", { role: "status" }), h("button.primary", action(value))];
  const oninput = () => {
    const near = known.filter((name) => name !== input.value && nearlyEqual(input.value, name)).slice(0, 3);
    fill(hint, near.length > 0 && "Did you mean", near.map((name) =>
      h("button", { type: "button", onclick: () => ((input.value = name), oninput()) }, name)));
    fill(submit, action(input.value));
  };
  const input = h("input", { value, required: true, maxlength: 100, autocomplete: "off", oninput });
  const onsubmit = (event) => {
    event.preventDefault();
    box.close();
    done(input.value);
  };
  const box = dialog(title, h("form.naming", { onsubmit }, h("label", "Name", input), submit, hint), more);
  input.select();
  return box;
}

/** Gives a class another name. If that is one of the `others`' names, it first asks about a merge. */
export function rename(name, to, others, act) {
  const twin = others.find((other) => other.toLowerCase() === to.trim().toLowerCase());
  const send = () => act(() => insist("classes/rename", { name, to: twin ?? to, merge: twin != null }));
  if (twin == null) return send();
  ask(`Merge ${name} into ${twin}?`,
    `From now on both are called ${twin}, and go to its bin. Each keeps its photos, so the Models page can take this back.`, "Merge", send);
}

/** The classes with their labelled photos. `act` runs a change. */
export function classList({ names, retired, merged, bins, needs_update: unknown }, labelled, act) {
  const change = (route, body) => act(() => insist(`classes/${route}`, body));

  function edit(name) {
    const others = names.filter((other) => other !== name);
    const into = h("select", { "aria-label": "The same part as" }, others.map((value) => h("option", { value }, value)));
    const then = (action) => () => (box.close(), action());
    const box = askName({
      title: name,
      value: name,
      known: others,
      action: () => "Rename",
      done: (to) => rename(name, to, others, act),
      more: h("div.naming",
        others.length > 0 && [h("label", "It is the same part as", into),
          h("button", { onclick: then(() => rename(name, into.value, others, act)) }, "Merge into that")],
        h("p.quiet", "A retired part goes to a person, and updates leave it out."),
        h("button", { onclick: then(() => change("retire", { name })) }, "Retire")),
    });
  }

  const binOf = (name) => Object.hasOwn(bins, name) ? bins[name] : null;

  function move(name) {
    const shared = h("div.hint", { role: "status" });
    const oninput = () => {
      const others = names.filter((other) => other !== name && binOf(other) === input.valueAsNumber);
      fill(shared, input.valueAsNumber === 0 ? "Bin 0 goes to a person." : others.length > 0 && `It is shared with ${others.join(", ")}.`);
    };
    const input = h("input", { type: "number", value: binOf(name), required: true, min: 0, max: 65535, oninput });
    const onsubmit = (event) => {
      event.preventDefault();
      box.close();
      change("bin", { name, bin: input.valueAsNumber, seen: binOf(name) });
    };
    const box = dialog(name, h("form.naming", { onsubmit }, h("label", "Bin", input), h("button.primary", "Save"), shared));
    input.select();
  }

  const disabled = isOperator();
  const givenUp = [...retired.map((name) => [name, "is retired"]),
    ...Object.entries(merged).map(([name, into]) => [name, `is part of ${into}`])];
  return [
    h("div.chips", names.map((name) => h("div", h("button", { disabled, onclick: () => edit(name) },
      h("span", name), Object.hasOwn(labelled, name) && h("b", { title: "Labelled photos" }, number(labelled[name]))),
    h("button", { disabled, onclick: () => move(name) }, `Bin ${binOf(name) ?? "…"}`)))),
    unknown.length > 0 && h("p.caution", `The live model does not know ${unknown.join(", ")}. It takes an update to sort ${unknown.length > 1 ? "them" : "it"}.`),
    givenUp.map(([name, fate]) => h("div.spread", h("span", h("strong", name), ` ${fate}`),
      h("button.engineer", { "aria-label": `Bring back ${name}`, onclick: () => change("restore", { name }) }, "Bring back"))),
  ];
}
