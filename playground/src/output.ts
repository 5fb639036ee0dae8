/** The right-hand panel: it keeps the chosen view in step with the work. */

import { find, h, pressWithArrows } from "./dom";
import type { Failure } from "./jobs";
import { coalesced, runner } from "./python";
import { type Event, store } from "./store";
import { compare } from "./views/compare";
import { graph } from "./views/graph";
import { kernels, normal } from "./views/listings";
import { passes } from "./views/passes";
import { run } from "./views/run";
import { shapes } from "./views/shapes";
import type { View } from "./views/view";
import { VIEWS, type Work } from "./work";

const PAUSE = 200; // Milliseconds without typing, after which a view is computed.
const TYPED = ["script", "other", "inputs", "python"];

const views = { normal, shapes, graph, run, kernels, passes, compare };
const panel = find("#view");
const result = find("#result");
const entry = find<HTMLSelectElement>("#entry");
let shown = ""; // The request whose reply is in view.
let openings = 0;
let hasRunPython = false;
let timer: number | undefined;

function current(): View<Work["view"]> {
  return views[store.work.view] as View<Work["view"]>;
}

function request(): string {
  return JSON.stringify([store.work.view, current().request(store.work)]);
}

function showMessages({ error = "", printed = "", isFatal }: Partial<Failure>): void {
  find("#failure").hidden = !error;
  find("#failure pre").textContent = error;
  find("#failure button").hidden = !isFatal;
  find("#printed").hidden = !printed;
  find("#printed").textContent = printed;
}

function showEntries(labels: string[]): void {
  entry.replaceChildren(...labels.map((label) => new Option(label, label)));
  entry.selectedIndex = Math.max(labels.indexOf(store.work.entry), 0);
  entry.hidden = labels.length < 2;
}

const compute = coalesced(async () => {
  const [asked, view, { work }, opening] = [request(), current(), store, openings];
  const isOutdated = () => asked !== request() || opening !== openings;
  if (asked === shown) return;
  const entries = await runner.call("entries", { script: work.script });
  if (isOutdated()) return;
  if ("result" in entries) showEntries(entries.result);
  hasRunPython ||= store.runnablePython !== null;
  const reply = "error" in entries ? entries : await runner.call(work.view, view.request(work));
  if (isOutdated()) return;
  shown = asked;
  showMessages(reply);
  // While a program is half typed, what it last gave stays, faded. A verdict does not.
  result.classList.toggle("stale", "error" in reply);
  if ("result" in reply) {
    view.show(reply.result);
    if (!view.body.isConnected) result.replaceChildren(view.body);
  } else if (view.isVerdict) {
    result.replaceChildren();
  }
  panel.ariaBusy = "false";
});

function showView(): void {
  for (const name of VIEWS) {
    const tab = find(`#tab-${name}`);
    tab.ariaSelected = String(name === store.work.view);
    tab.tabIndex = name === store.work.view ? 0 : -1;
  }
  panel.setAttribute("aria-labelledby", `tab-${store.work.view}`);
  find("#tools").replaceChildren(...current().tools);
  result.replaceChildren();
  showMessages({});
}

/** Other work neither waits for a runaway job, nor gets a Python that a pass may have changed. */
function leaveWork(): void {
  if (hasRunPython) runner.end("Stopped.");
  else runner.abandon();
  hasRunPython = false;
  openings += 1;
}

function follow(event: Event): void {
  const changed = event.kind === "changed" ? Object.keys(event.patch) : [];
  if (event.kind === "opened") leaveWork();
  const isAnotherView = event.kind === "opened" || changed.includes("view");
  if (isAnotherView) showView();
  if (isAnotherView || event.kind === "approved") shown = "";
  current().sync?.(store.work);
  panel.ariaBusy = String(request() !== shown);
  clearTimeout(timer);
  timer = setTimeout(compute, changed.some((key) => TYPED.includes(key)) ? PAUSE : 0);
}

export function startOutput(): void {
  const tabs = VIEWS.map((view) => {
    const onclick = () => view === store.work.view || store.change({ view });
    return h(
      "button",
      { type: "button", role: "tab", id: `tab-${view}`, onclick },
      views[view].title,
    );
  });
  find("#tabs").append(...tabs);
  pressWithArrows(find("#tabs"));
  entry.onchange = () => store.change({ entry: entry.value });
  find("#failure button").onclick = () => {
    shown = "";
    panel.ariaBusy = "true";
    void compute();
  };
  store.listen(follow);
}
