// The card on which the camera gets its scale, and each class its lengths and widths.

import { api, insist } from "./api.js";
import { complain, dialog, h } from "./dom.js";
import { isOperator, photo } from "./shared.js";

const FIELDS = { min_length: "Shortest", max_length: "Longest", min_width: "Narrowest", max_width: "Widest" };

const millimetres = (name, value, more) => h("input", { name, value, type: "number", min: 0, step: "any", ...more });

function range(title, low, high) {
  if (low == null && high == null) return null;
  return `${title} ${low == null ? `up to ${high}` : high == null ? `from ${low}` : `${low} to ${high}`} mm`;
}

/** The live model's sizes. `act` runs a change. */
export function sizeList({ pixels_per_mm: scale, limits }, live, act) {
  const save = (change) => act(() => insist("limits", { pixels_per_mm: scale, limits, live: live.id, ...change }));
  const own = (name) => Object.hasOwn(limits, name) ? limits[name] : {};

  function form(title, children, change) {
    const onsubmit = (event) => {
      event.preventDefault();
      box.close();
      save(change(Object.fromEntries([...new FormData(event.target)].map(([key, text]) => [key, text ? Number(text) : null]))));
    };
    const box = dialog(title, h("form.limits", { onsubmit }, children, h("button.primary", "Save and go live")));
  }

  async function measure() {
    const [{ example }, { parts }] = await Promise.all([api("limits"), api("teach")]);
    const id = example ?? parts.flatMap(({ pictures }) => pictures).at(-1)?.id;
    if (id == null) throw new Error("Let a known part pass first, and measure that one.");
    form("How long is this part?", [
      example ? photo(id) : h("img.photo", { src: `v1/teach/pictures/${id}`, alt: "" }),
      h("p.quiet", "Give its longer side, as the camera sees it. A long, flat part gives the best scale."),
      h("label", "Length in mm", millimetres("length_mm", null, { required: true })),
    ], (typed) => ({ measured: { id, ...typed } }));
  }

  const edit = (name) => form(`The size of ${name}, in mm`, [
    Object.entries(FIELDS).map(([field, title]) => h("label", title, millimetres(field, own(name)[field]))),
    h("p.quiet", "A part outside these goes to a person. An empty field sets no limit."),
  ], (typed) => ({ limits: { ...limits, [name]: typed } }));

  const stated = ({ min_length: a, max_length: b, min_width: c, max_width: d }) =>
    [range("Length", a, b), range("Width", c, d)].filter(Boolean).join(" · ") || "No limits";
  return [
    h("div.spread", h("span", scale ? `${scale.toPrecision(4)} pixels are a millimetre.` : "One part's length gives every decision its size in millimetres."),
      h("button.engineer", { onclick: () => measure().catch(complain) }, "Type a part's length…")),
    scale && h("div.chips", [...new Set(live.classes)].map((name) =>
      h("button", { disabled: isOperator(), onclick: () => edit(name) }, h("span", name), h("small", stated(own(name)))))),
  ];
}
