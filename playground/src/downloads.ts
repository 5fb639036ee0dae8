/** The large files. Each is fetched once, for every worker that is ever started. */

import { type FileName, manifest } from "./manifest";

const fetched = new Map<FileName, Promise<Blob>>();
const pending = new Map<FileName, number>(); // The bytes so far, until all have arrived.
let unfinished = 0;
let report = () => {};

export function onProgress(listener: () => void): void {
  report = listener;
}

/** Of the files that are on their way. `total` is 0 if there are none. */
export function progress(): { bytes: number; total: number } {
  const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);
  const sizes = [...pending.keys()].map((name) => manifest.files[name].bytes);
  return { bytes: sum([...pending.values()]), total: sum(sizes) };
}

export function download(name: FileName): Promise<Blob> {
  const file = fetched.get(name) ?? receive(name);
  fetched.set(name, file);
  return file;
}

async function receive(name: FileName): Promise<Blob> {
  const { url } = manifest.files[name];
  pending.set(name, 0);
  unfinished += 1;
  report();
  try {
    const response = await fetch(url);
    if (!response.ok || !response.body) throw new Error(`the server answered ${response.status}`);
    const counter = new TransformStream<Uint8Array, Uint8Array>({
      transform(part, controller) {
        pending.set(name, (pending.get(name) ?? 0) + part.length);
        report();
        controller.enqueue(part);
      },
    });
    return await new Response(response.body.pipeThrough(counter)).blob();
  } catch (error) {
    fetched.delete(name); // So that it can be tried again.
    throw new Error(`cannot download ${url}: ${error instanceof Error ? error.message : error}`);
  } finally {
    unfinished -= 1;
    if (!unfinished) pending.clear();
    report();
  }
}
