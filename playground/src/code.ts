/** CodeMirror, for writing Python and for reading it. style.css has the colours. */

import { closeBrackets, closeBracketsKeymap } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { pythonLanguage } from "@codemirror/lang-python";
import {
  bracketMatching,
  indentOnInput,
  indentUnit,
  syntaxHighlighting,
} from "@codemirror/language";
import { unifiedMergeView } from "@codemirror/merge";
import { searchKeymap } from "@codemirror/search";
import { EditorState, type Extension } from "@codemirror/state";
import {
  Decoration,
  EditorView,
  highlightActiveLine,
  highlightActiveLineGutter,
  highlightSpecialChars,
  keymap,
  lineNumbers,
} from "@codemirror/view";
import { tagHighlighter, tags } from "@lezer/highlight";

const highlighter = tagHighlighter([
  { tag: [tags.keyword, tags.meta], class: "keyword" },
  { tag: tags.string, class: "string" },
  { tag: [tags.number, tags.bool, tags.null], class: "number" },
  { tag: tags.comment, class: "comment" },
  { tag: [tags.function(tags.propertyName), tags.function(tags.variableName)], class: "call" },
  {
    tag: [tags.function(tags.definition(tags.variableName)), tags.definition(tags.className)],
    class: "definition",
  },
]);

/** The rest of a wrapped line starts to the right of its first part, so that blocks stay plain. */
const hangingIndents = EditorView.decorations.of(({ state: { doc }, viewport }) => {
  const marks = [];
  for (let place = viewport.from; place <= viewport.to; place = doc.lineAt(place).to + 1) {
    const { from, text } = doc.lineAt(place);
    const style = `--indent: ${Math.max(text.search(/[^ ]/), 0) + 4}ch`;
    marks.push(Decoration.line({ attributes: { style } }).range(from));
  }
  return Decoration.set(marks);
});

function common(label: string): Extension {
  return [
    pythonLanguage,
    syntaxHighlighting(highlighter),
    lineNumbers(),
    highlightSpecialChars(),
    EditorView.lineWrapping,
    hangingIndents,
    EditorView.contentAttributes.of({ "aria-label": label }),
    keymap.of([...defaultKeymap, ...searchKeymap]),
  ];
}

export function editing(label: string): Extension {
  return [
    keymap.of([...closeBracketsKeymap, ...historyKeymap, indentWithTab]),
    common(label),
    history(),
    indentUnit.of("    "),
    indentOnInput(),
    bracketMatching(),
    closeBrackets(),
    highlightActiveLine(),
    highlightActiveLineGutter(),
  ];
}

/** Text that cannot be edited, alone or as a diff. */
export class Listing {
  readonly #view = new EditorView();
  readonly #label: string;
  readonly dom = this.#view.dom;
  #original?: string;

  constructor(label: string) {
    this.#label = label;
    this.#reset("");
  }

  show(text: string, original?: string): void {
    const old = this.#view.state.doc;
    if (original !== this.#original || (original !== undefined && text !== old.toString())) {
      this.#reset(text, original);
    } else if (text !== old.toString()) {
      const { scrollTop } = this.#view.scrollDOM;
      this.#view.dispatch({ changes: { from: 0, to: old.length, insert: text } });
      this.#view.scrollDOM.scrollTop = scrollTop;
    }
  }

  #reset(doc: string, original?: string): void {
    this.#original = original;
    const extensions = [common(this.#label), EditorState.readOnly.of(true)];
    if (original !== undefined) {
      const diffConfig = { scanLimit: 5000, timeout: 200 }; // Past these the diff is coarser.
      const collapseUnchanged = { margin: 4, minSize: 12 };
      extensions.push(
        unifiedMergeView({ original, mergeControls: false, diffConfig, collapseUnchanged }),
      );
    }
    this.#view.setState(EditorState.create({ doc, extensions }));
  }
}
