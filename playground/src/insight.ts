/** Errors, shape hints and hovers in an editor, as `rx.lsp.Document` gives them. */

import { lintKeymap, type Diagnostic as Mark, setDiagnostics } from "@codemirror/lint";
import { type Extension, StateEffect, StateField, type Text } from "@codemirror/state";
import {
  activateHover,
  closeHoverTooltips,
  Decoration,
  type DecorationSet,
  EditorView,
  hoverTooltip,
  keymap,
  ViewPlugin,
  WidgetType,
} from "@codemirror/view";
import DOMPurify from "dompurify";
import MarkdownIt from "markdown-it";
import { button, count, h } from "./dom";
import type { Diagnostic, Position, Range } from "./jobs";
import { checker, coalesced } from "./python";

const MOST_LISTED = 50;
const markdown = new MarkdownIt("zero").enable(["fence", "backticks", "list"]);

/** Python counts code points, and the editor UTF-16 units. */
function offset(doc: Text, { line, column }: Position): number {
  if (line >= doc.lines) return doc.length;
  const { from, text } = doc.line(line + 1);
  return from + [...text].slice(0, column).join("").length;
}

function extent(doc: Text, { start, end }: Range): { from: number; to: number } {
  return { from: offset(doc, start), to: offset(doc, end) };
}

class HintWidget extends WidgetType {
  constructor(readonly label: string) {
    super();
  }

  override eq(other: HintWidget): boolean {
    return other.label === this.label;
  }

  toDOM(): HTMLElement {
    return h("span", { className: "hint" }, this.label);
  }
}

const setHints = StateEffect.define<DecorationSet>();
const hints = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  update: (old, { effects, changes }) =>
    effects.find((effect) => effect.is(setHints))?.value ?? old.map(changes),
  provide: (field) => EditorView.decorations.from(field),
});

/** A problem with its place in one version of the text, and its fixes for that version only. */
function mark(doc: Text, { range, severity, message, remedy, fixes }: Diagnostic): Mark {
  const actions = fixes.map(({ title, edits }) => ({
    name: title,
    apply(view: EditorView) {
      const changes = edits.map((edit) => ({ ...extent(doc, edit.range), insert: edit.text }));
      if (view.state.doc.eq(doc)) view.dispatch({ changes });
      view.focus();
    },
  }));
  const text = remedy ? `${message}\nhelp: ${remedy}` : message;
  return { ...extent(doc, range), severity, message: text, actions };
}

function listed(view: EditorView, { from, to, message, actions = [] }: Mark): HTMLElement {
  const reveal = () => {
    view.dispatch({
      selection: { anchor: Math.min(from, view.state.doc.length) },
      scrollIntoView: true,
    });
    view.focus();
  };
  const fixes = actions.map((fix) => button(fix.name, () => fix.apply(view, from, to)));
  const place = button(`Line ${view.state.doc.lineAt(from).number}`, reveal);
  return h("li", {}, place, h("span", {}, message), ...fixes);
}

function checking(file: string, problems: HTMLElement): Extension {
  return ViewPlugin.define((view) => {
    let isOpen = true;
    let edited = false;
    const check = coalesced(async () => {
      const { doc } = view.state;
      const reply = await checker.call("check", { file, text: doc.toString(), edited });
      edited = true;
      if (!isOpen || view.state.doc !== doc) return;
      const found = "error" in reply ? { diagnostics: [], hints: [] } : reply.result;
      const marks = found.diagnostics.map((diagnostic) => mark(doc, diagnostic));
      const widgets = found.hints.map(({ position, label }) =>
        Decoration.widget({ widget: new HintWidget(label), side: 1 }).range(offset(doc, position)),
      );
      view.dispatch(setDiagnostics(view.state, marks), {
        effects: setHints.of(Decoration.set(widgets, true)),
      });
      const rows = marks.slice(0, MOST_LISTED).map((each) => listed(view, each));
      const more = marks.length - rows.length;
      if (more) rows.push(h("li", {}, `and ${count(more, "other")}`));
      if ("error" in reply) {
        const reason = h("span", {}, `Not checked: ${reply.error}`);
        rows.push(h("li", {}, button("Check again", request), reason));
      }
      problems.replaceChildren(...rows);
      problems.ariaBusy = "false";
    });
    const request = () => {
      problems.ariaBusy = "true";
      void check();
    };
    problems.replaceChildren();
    queueMicrotask(request); // The view has its new state only after its plugins are made.
    return {
      update: ({ docChanged }) => docChanged && request(),
      destroy() {
        isOpen = false;
      },
    };
  });
}

function hovering(file: string): Extension {
  const tooltip = hoverTooltip(
    async ({ state: { doc } }, place, side) => {
      const { from, number, text } = doc.lineAt(place);
      const column = Math.max([...text.slice(0, place - from)].length - Number(side < 0), 0);
      const at = { file, text: doc.toString(), line: number - 1, column };
      const reply = await checker.call("hover", at);
      if ("error" in reply || !reply.result) return null;
      const html = markdown.render(reply.result.markdown);
      const content = DOMPurify.sanitize(html, { RETURN_DOM_FRAGMENT: true });
      const { from: pos, to: end } = extent(doc, reply.result.range);
      return { pos, end, create: () => ({ dom: h("div", { className: "hover" }, content ?? "") }) };
    },
    { hideOnChange: true },
  );
  const show = (view: EditorView) => {
    activateHover(view, view.state.selection.main.head, 1, {
      tooltip,
      until: (t) => !!t.selection,
    });
    return true;
  };
  const hide = (view: EditorView) => {
    view.dispatch({ effects: closeHoverTooltips });
    return false;
  };
  return [
    tooltip,
    keymap.of([
      { key: "F1", run: show },
      { key: "Escape", run: hide },
    ]),
  ];
}

/** problems: A list, which is kept filled with the errors. */
export function insight(file: string, problems: HTMLElement): Extension {
  return [hints, checking(file, problems), hovering(file), keymap.of(lintKeymap)];
}
