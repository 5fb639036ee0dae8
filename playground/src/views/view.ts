/** What each view gives the output panel, and parts that several use. */

import { count, h } from "../dom";
import type { Arguments, Job, Result } from "../jobs";
import { store } from "../store";
import type { Work } from "../work";

export interface View<J extends Job> {
  readonly title: string;
  readonly tools: HTMLElement[];
  readonly body: HTMLElement;
  /** Whether its result would mislead beside a program that it is not about. */
  readonly isVerdict?: boolean;
  request(work: Work): Arguments<J>;
  /** Make the tools show the work. */
  sync?(work: Work): void;
  show(result: Result<J>): void;
}

export function scrolling(label: string): HTMLElement {
  return h("div", { className: "scrolling", tabIndex: 0, role: "region", ariaLabel: label });
}

export function table(headings: string[], rows: HTMLElement[]): HTMLElement {
  const cells = headings.map((heading) => h("th", { scope: "col" }, heading));
  return h("table", {}, h("thead", {}, h("tr", {}, ...cells)), h("tbody", {}, ...rows));
}

export function leftOut(rows: number): HTMLElement {
  return h("p", { className: "quiet", hidden: !rows }, `Not shown: ${count(rows, "more row")}.`);
}

export function checkbox(field: "fuse" | "verify", text: string) {
  const input = h("input", { type: "checkbox" });
  input.onchange = () => store.change({ [field]: input.checked });
  return { input, label: h("label", {}, input, text) };
}
