import { button, h } from "../dom";
import { revealLine } from "../sources";
import { leftOut, scrolling, table, type View } from "./view";

const body = scrolling("Shapes");

function place(line: number | null): HTMLElement {
  const link = line !== null && button(String(line), () => revealLine(line), `Go to line ${line}`);
  return h("td", { className: "line" }, link);
}

export const shapes: View<"shapes"> = {
  title: "Shapes",
  tools: [],
  body,
  request: ({ script, entry }) => ({ script, entry }),
  show(result) {
    const rows = result.rows.map(({ name, operator, shape, dtype, line }) =>
      h(
        "tr",
        {},
        h("th", { scope: "row" }, name),
        h("td", { className: "shape" }, shape),
        h("td", {}, dtype),
        h("td", { className: "quiet" }, operator),
        place(line),
      ),
    );
    const checks = result.checks.map(({ condition, line }) =>
      h("tr", {}, h("td", {}, condition), place(line)),
    );
    body.replaceChildren(
      table(["Value", "Shape", "Dtype", "From", "Line"], rows),
      checks.length
        ? table(["Checked at run time", "Line"], checks)
        : h("p", { className: "quiet" }, "No requirement on sizes is left for run time."),
      leftOut(result.leftOut),
    );
  },
};
