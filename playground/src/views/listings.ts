/** The two views that are a script: the normal form, and the lowered kernels. */

import { Listing } from "../code";
import { h } from "../dom";
import { checkbox, type View } from "./view";

const normalForm = new Listing("Normal form");

export const normal: View<"normal"> = {
  title: "Normal form",
  tools: [],
  body: normalForm.dom,
  request: ({ script, entry }) => ({ script, entry }),
  show: (text) => normalForm.show(text),
};

const lowered = new Listing("Lowered kernels");
const fuse = checkbox("fuse", "Fuse operators");
const recipe = h("span", { className: "quiet" });

export const kernels: View<"kernels"> = {
  title: "Kernels",
  tools: [fuse.label, recipe],
  body: lowered.dom,
  request: ({ script, entry, fuse }) => ({ script, entry, fuse }),
  sync(work) {
    fuse.input.checked = work.fuse;
    recipe.textContent = work.fuse ? "LegalizeOps, FoldConstant, FuseOps, FuseTIR" : "LegalizeOps";
  },
  show: (text) => lowered.show(text),
};
