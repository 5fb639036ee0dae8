import { h } from "../dom";
import type { Value } from "../jobs";
import { store } from "../store";
import { leftOut, scrolling, table, type View } from "./view";

const body = scrolling("Values");
const inputs = h("input", { placeholder: "random, or as in n=2, x=[1, 2]", spellcheck: false });
const seed = h("input", { type: "number", min: "0", max: "999999999", required: true });
inputs.oninput = () => store.change({ inputs: inputs.value });
seed.oninput = () => seed.validity.valid && store.change({ seed: seed.valueAsNumber });
seed.onblur = () => {
  seed.valueAsNumber = store.work.seed;
};

function row({ name, type, value }: Value, className = ""): HTMLElement {
  const flag = className === "culprit" && h("div", { className: "flag" }, "first NaN or infinity");
  const heading = h("th", { scope: "row" }, name, h("div", { className: "shape" }, type), flag);
  return h("tr", { className }, heading, h("td", {}, h("pre", {}, value)));
}

export const run: View<"run"> = {
  title: "Run",
  tools: [h("label", { className: "wide" }, "Inputs", inputs), h("label", {}, "Seed", seed)],
  body,
  request: ({ script, entry, inputs, seed }) => ({ script, entry, inputs, seed }),
  sync(work) {
    if (inputs.value !== work.inputs) inputs.value = work.inputs;
    if (seed.valueAsNumber !== work.seed) seed.valueAsNumber = work.seed;
  },
  show({ note, rows, returned, firstNonFinite, leftOut: more }) {
    const isCulprit = ({ name }: Value) => name.replace(/(\[\d+])+$/, "") === firstNonFinite;
    body.replaceChildren(
      h("p", { className: "quiet", hidden: !note }, note),
      table(
        ["Name", "Value"],
        [
          ...rows.map((each) => row(each, isCulprit(each) ? "culprit" : "")),
          ...returned.map((each) => row(each, "returned")),
        ],
      ),
      leftOut(more),
    );
  },
};
