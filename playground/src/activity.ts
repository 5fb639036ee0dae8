/** What the workers are doing, and the button that stops them. */

import { find } from "./dom";
import { onProgress, progress } from "./downloads";
import { checker, runner } from "./python";
import { store } from "./store";

const WORKERS = [checker, runner];

function show(): void {
  const { bytes, total } = progress();
  const isWorking = WORKERS.some(({ state }) => state === "working");
  const isStarting = WORKERS.some(({ state }) => state === "starting");
  const bar = find<HTMLProgressElement>("#activity progress");
  if (total) bar.value = bytes / total;
  else bar.removeAttribute("value");
  const downloading = `Downloading ${(total / 1e6).toFixed(1)} MB`;
  const label = total ? downloading : isStarting ? "Starting Python" : "Working";
  const status = find("#activity span");
  if (status.textContent !== label) status.textContent = label;
  find("#activity").hidden = !(isWorking || isStarting);
  find("#stop").hidden = !isWorking;
}

function stop(): void {
  for (const worker of WORKERS.filter(({ state }) => state === "working")) worker.end("Stopped.");
  store.revoke();
}

export function startActivity(): void {
  for (const worker of WORKERS) worker.onchange = show;
  onProgress(show);
  find("#stop").onclick = stop;
  addEventListener("keydown", (event) => {
    if (event.key === "." && (event.ctrlKey || event.metaKey)) stop();
  });
}
