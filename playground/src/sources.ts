/** The editors: the program, and under it the user's pass or a second program. */

import { EditorState, type Extension, Prec } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import { editing } from "./code";
import { count, find, h, notify } from "./dom";
import { insight } from "./insight";
import { store } from "./store";
import { MOST_PASSES, OWN_PASS } from "./work";

type Field = "script" | "python" | "other";

const editors = new Map<Field, EditorView>();

/** The editor of a field. It tells the store of edits, and starts afresh with other work. */
function edit(field: Field, extension: Extension): void {
  const panel = find(`#${field}`);
  const extensions = [
    extension,
    editing(panel.ariaLabel ?? field),
    EditorView.updateListener.of(({ docChanged, state }) => {
      if (docChanged) store.change({ [field]: state.doc.toString() });
    }),
  ];
  const view = new EditorView();
  find(`#${field} .bar`).after(view.dom);
  editors.set(field, view);
  store.listen(({ kind }) => {
    if (kind === "opened")
      view.setState(EditorState.create({ doc: store.work[field], extensions }));
  });
}

function editScript(field: Field): void {
  const problems = h("ul", { className: "problems", ariaLabel: "Problems", ariaLive: "polite" });
  find(`#${field}`).append(problems);
  edit(field, insight(field, problems));
}

/** Replace the second program, as an edit that can be undone. */
export function setOther(text: string): void {
  const view = editors.get("other");
  view?.dispatch({ changes: { from: 0, to: view.state.doc.length, insert: text } });
}

export function revealLine(number: number): void {
  const view = editors.get("script");
  if (!view || number > view.state.doc.lines) return;
  const { from, to } = view.state.doc.line(number);
  view.dispatch({ selection: { anchor: to, head: from }, scrollIntoView: true });
  view.focus();
}

function runOwnPass(): boolean {
  const { passes } = store.work;
  if (passes.includes(OWN_PASS)) {
    store.change({ step: passes.indexOf(OWN_PASS) + 1 });
  } else if (passes.length < MOST_PASSES) {
    store.change({ passes: [...passes, OWN_PASS], step: passes.length + 1 });
  } else {
    notify(`Remove a pass first: there can be ${count(MOST_PASSES, "step")}.`);
  }
  store.approve();
  return true;
}

export function startSources(): void {
  editScript("script");
  editScript("other");
  edit("python", Prec.high(keymap.of([{ key: "Mod-Enter", run: runOwnPass }])));
  find("#approve").onclick = runOwnPass;
  find("#copy").onclick = () => setOther(store.work.script);
  store.listen(() => {
    find("#python").hidden = store.work.view !== "passes";
    find("#other").hidden = store.work.view !== "compare";
    const mayRun = store.runnablePython !== null;
    find("#consent").textContent = mayRun
      ? "runs as the program changes"
      : "runs only when you ask";
  });
}
