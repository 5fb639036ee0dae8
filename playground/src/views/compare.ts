import { h } from "../dom";
import { store } from "../store";
import { CHECKS } from "../work";
import { scrolling, type View } from "./view";

const LABELS = { structure: "Structure", results: "Results", proof: "Proof" };
const VERDICTS = {
  equal: ["good", "Structurally equal", "They differ at most in the names of variables."],
  unequal: ["bad", "Not structurally equal", "The first is on the left."],
  agreed: [
    "good",
    "The same results",
    "No input that was tried tells them apart, which is no proof.",
  ],
  proved: ["good", "Proved", "The first is “before”."],
  refuted: ["bad", "The results differ", "A value of the first “became” one of the second."],
  unknown: ["unsure", "Unknown", "Neither proved nor refuted."],
} as const;

const body = scrolling("Verdict");
const choices = CHECKS.map((check) =>
  h("input", {
    type: "radio",
    name: "check",
    value: check,
    onchange: () => store.change({ check }),
  }),
);
const labels = CHECKS.map((check, place) => h("label", {}, choices[place] ?? false, LABELS[check]));

export const compare: View<"compare"> = {
  title: "Compare",
  tools: [
    h("div", { className: "segments", role: "radiogroup", ariaLabel: "Compare by" }, ...labels),
  ],
  body,
  isVerdict: true,
  request: ({ script, entry, other, check }) => ({ script, entry, other, check }),
  sync(work) {
    for (const choice of choices) choice.checked = choice.value === work.check;
  },
  show({ verdict, explanation, subjects }) {
    const [tone, title, meaning] = VERDICTS[verdict];
    body.replaceChildren(
      h(
        "div",
        { className: `verdict ${tone}`, role: "status" },
        h("h3", {}, title),
        `Compared ${subjects.join(" with ")}. ${meaning}`,
      ),
      h("pre", { className: "explanation" }, explanation),
    );
  },
};
