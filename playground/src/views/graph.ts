import DOMPurify from "dompurify";
import { button } from "../dom";
import { scrolling, type View } from "./view";

const SHAPES = ["svg", "g", "path", "polygon", "polyline", "ellipse", "text"];
const body = scrolling("Graph");
body.classList.add("graph");
let zoom: number | undefined; // None while the graph fits the panel's width.

function resize(factor?: number): void {
  const svg = body.querySelector("svg");
  if (!svg) return;
  const natural = svg.width.baseVal.value;
  zoom = factor && Math.min(Math.max((svg.clientWidth / natural) * factor, 0.05), 4);
  showZoom();
}

function showZoom(): void {
  const svg = body.querySelector("svg");
  if (!svg) return;
  svg.style.width = `${svg.width.baseVal.value * (zoom ?? 1)}px`;
  svg.style.maxWidth = zoom ? "none" : "100%";
}

export const graph: View<"graph"> = {
  title: "Graph",
  tools: [
    button("Zoom in", () => resize(1.25)),
    button("Zoom out", () => resize(0.8)),
    button("Fit", () => resize()),
  ],
  body,
  request: ({ script, entry }) => ({ script, entry }),
  show(svg) {
    // rx escapes every label. This holds even if a pass has changed what the worker answers.
    const allowed = { ALLOWED_TAGS: SHAPES, FORBID_ATTR: ["id", "class", "style"] };
    body.replaceChildren(DOMPurify.sanitize(svg, { ...allowed, RETURN_DOM_FRAGMENT: true }) ?? "");
    showZoom();
  },
};
