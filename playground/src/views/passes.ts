/** A row of passes, and what the chosen one changed. */

import { Listing } from "../code";
import { button, h, pressWithArrows } from "../dom";
import type { Step } from "../jobs";
import { runner } from "../python";
import { setOther } from "../sources";
import { store } from "../store";
import { MOST_PASSES, OWN_PASS, type Work } from "../work";
import { checkbox, type View } from "./view";

const OUTCOMES = {
  start: "The module before any pass.",
  changed: "",
  same: "It changed nothing.",
  failed: "",
  waiting: "This is Python, which runs only when you ask. Read it, then press “Run my pass”.",
  unreached: "An earlier step did not finish.",
};

let steps: Step[] = [];
let stepsFor = ""; // The request that they answer.
let summaries: Map<string, string> | undefined;

const row = h("div", { className: "steps", role: "toolbar", ariaLabel: "Steps" });
const add = h("select", { ariaLabel: "Pass to add" });
const verify = checkbox("verify", "Verify each");
const listing = new Listing("Diff");
const note = h("pre", { className: "note", role: "status" });
const append = button("Add", () => {
  const passes = [...store.work.passes, add.value];
  store.change({ passes, step: passes.length });
});
const earlier = button("←", () => move(-1), "Run this pass earlier");
const later = button("→", () => move(1), "Run this pass later");
const drop = button("Remove", () => {
  const step = stepOf(store.work);
  store.change({ passes: store.work.passes.toSpliced(step - 1, 1), step: step - 1 });
});
const compare = button(
  "Compare",
  () => {
    setOther(steps[stepOf(store.work)]?.text ?? "");
    store.change({ view: "compare" });
  },
  "Compare the program with this step's module",
);
for (const arrow of [earlier, later]) arrow.ariaLabel = arrow.title;
pressWithArrows(row);

function stepOf({ step, passes }: Work): number {
  return Math.min(step, passes.length);
}

function move(by: number): void {
  const step = stepOf(store.work);
  const passes = [...store.work.passes];
  passes.splice(step - 1 + by, 0, ...passes.splice(step - 1, 1));
  store.change({ passes, step: step + by });
}

function request({ script, entry, passes, verify }: Work) {
  const python = passes.includes(OWN_PASS) ? store.runnablePython : null;
  return { script, entry, passes, verify, python };
}

async function fillMenu(): Promise<void> {
  if (summaries) return;
  summaries = new Map();
  const reply = await runner.call("catalogue", {});
  if ("error" in reply) {
    summaries = undefined;
    return;
  }
  summaries = new Map([...Object.entries(reply.result), [OWN_PASS, "Your own, from my_pass.py."]]);
  add.replaceChildren(...[...summaries].map(([name, title]) => h("option", { title }, name)));
  draw(store.work);
}

function draw(work: Work): void {
  const isFresh = stepsFor === JSON.stringify(request(work));
  const chosen = stepOf(work);
  const hadFocus = row.contains(document.activeElement);
  const chips = ["Input", ...work.passes].map((name, step) => {
    const outcome = (isFresh && steps[step]?.outcome) || "unreached";
    const chip = button(name, () => store.change({ step }));
    return Object.assign(chip, {
      className: outcome,
      ariaDescription: outcome,
      ariaCurrent: step === chosen ? "step" : null,
      tabIndex: step === chosen ? 0 : -1,
    });
  });
  row.replaceChildren(...chips);
  if (hadFocus) chips[chosen]?.focus();
  verify.input.checked = work.verify;
  append.disabled = !add.length || work.passes.length >= MOST_PASSES;
  earlier.disabled = chosen < 2;
  later.disabled = chosen === 0 || chosen === work.passes.length;
  drop.disabled = chosen === 0;
  compare.disabled = !(isFresh && steps[chosen]?.text);
  if (isFresh) drawStep(chosen, work.passes[chosen - 1]);
}

function drawStep(chosen: number, name = ""): void {
  const {
    outcome,
    text = "",
    note: said = "",
  } = steps[chosen] ?? { outcome: "unreached" as const };
  const summary = outcome === "changed" || outcome === "same" ? summaries?.get(name) : "";
  note.className = `note ${outcome}`;
  note.textContent = [summary, OUTCOMES[outcome], said].filter(Boolean).join(" ");
  listing.show(text, text && outcome !== "same" ? steps[chosen - 1]?.text : undefined);
  listing.dom.classList.toggle("empty", !text);
}

export const passes: View<"passes"> = {
  title: "Passes",
  tools: [
    add,
    append,
    verify.label,
    h("span", { className: "spacer" }),
    earlier,
    later,
    drop,
    compare,
    row,
  ],
  body: h("div", { className: "stack" }, note, listing.dom),
  isVerdict: true,
  request,
  sync(work) {
    void fillMenu();
    draw(work);
  },
  show(result) {
    void fillMenu(); // In case it was stopped.
    steps = result;
    stepsFor = JSON.stringify(request(store.work));
    draw(store.work);
  },
};
