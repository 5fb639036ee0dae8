/** Python and Graphviz, away from the page. It answers each request with one reply. */

import { loadPyodide, type PyodideAPI } from "pyodide";
import createPyodideModule from "pyodide/pyodide.asm.mjs";
import { info } from "pyodide/pyodide-lock.json";
import type { Job, Reply, Request } from "./jobs";

let pyodide: PyodideAPI;
let answer: (job: Job, json: string) => string;

async function start(interpreter: Blob, stdlib: Blob): Promise<void> {
  const stream = interpreter.stream().pipeThrough(new DecompressionStream("gzip"));
  const wasm = await new Response(stream, {
    headers: { "Content-Type": "application/wasm" },
  }).blob();
  pyodide = await loadPyodide({
    createPyodideModule,
    // Pyodide appends a file's name, which after `#` leaves the address that of the blob.
    indexURL: `${URL.createObjectURL(wasm)}#`,
    stdLibURL: URL.createObjectURL(stdlib),
    lockFileContents: JSON.stringify({ info, packages: {} }),
  });
}

async function install(packages: Blob[]): Promise<void> {
  const extractDir = pyodide.runPython("import site; site.getsitepackages()[0]");
  for (const archive of packages) {
    pyodide.unpackArchive(await archive.arrayBuffer(), "zip", { extractDir });
  }
  pyodide.runPython("import importlib; importlib.invalidate_caches()");
  answer = pyodide.pyimport("rx_playground").answer;
}

async function reply(request: Request): Promise<Reply<Job>> {
  if (request.kind === "start") await start(request.interpreter, request.stdlib);
  if (request.kind !== "job") {
    await install(request.packages);
    return { result: null };
  }
  const found = JSON.parse(answer(request.job, request.arguments));
  if (request.job === "graph" && "result" in found) {
    const graphviz = await (await import("@viz-js/viz")).instance();
    found.result = graphviz.renderString(found.result, { format: "svg_inline" });
  }
  return found;
}

export function respond(request: Request): Promise<Reply<Job>> {
  return reply(request).catch((error) => ({ error: `Python stopped: ${error}`, isFatal: true }));
}
