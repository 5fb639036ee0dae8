/** Work as the fragment of an address: `#v1=`, and its JSON, deflated, in URL-safe base64. */

import { count } from "./dom";
import { asWork, VERSION, type Work } from "./work";

const LONGEST_LINK = 64_000; // characters
const LARGEST_WORK = 500_000; // bytes of JSON
const TOO_LARGE = `it holds more than ${count(LARGEST_WORK, "byte")}`;
const TOO_LONG = `it has more than ${count(LONGEST_LINK, "character")}`;

export async function toFragment(work: Work): Promise<string> {
  const json = new Blob([JSON.stringify(work)]);
  if (json.size > LARGEST_WORK) throw new Error(TOO_LARGE);
  const packed = new Response(json.stream().pipeThrough(new CompressionStream("deflate")));
  const bytes = new Uint8Array(await packed.arrayBuffer());
  const base64 = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
  const fragment = `#v${VERSION}=${base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
  if (fragment.length > LONGEST_LINK) throw new Error(TOO_LONG);
  return fragment;
}

export async function fromFragment(fragment: string): Promise<Work> {
  if (fragment.length > LONGEST_LINK) throw new Error(TOO_LONG);
  const [, version, text = ""] = /^#v(\d{1,9})=(.*)$/.exec(fragment) ?? [];
  if (!version) throw new Error("the playground did not make it");
  if (Number(version) !== VERSION) {
    throw new Error(`it has version ${version}, and this playground reads version ${VERSION}`);
  }
  const fields = await unpacked(text).catch((error: unknown) => {
    throw new Error(error instanceof RangeError ? TOO_LARGE : "it is damaged, or was cut short");
  });
  return asWork(fields);
}

async function unpacked(text: string): Promise<unknown> {
  const binary = atob(text.replaceAll("-", "+").replaceAll("_", "/"));
  const packed = Uint8Array.from(binary, (character) => character.charCodeAt(0));
  // In small pieces, since one is inflated whole, to as much as 1,000 times its size.
  let start = 0;
  const pieces = new ReadableStream<BufferSource>({
    pull(controller) {
      if (start >= packed.length) return controller.close();
      controller.enqueue(packed.subarray(start, start + 1024));
      start += 1024;
    },
  });
  const reader = pieces.pipeThrough(new DecompressionStream("deflate")).getReader();
  const parts = [];
  let size = 0;
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    size += part.value.length;
    if (size > LARGEST_WORK) throw new RangeError();
    parts.push(part.value);
  }
  return JSON.parse(await new Blob(parts).text());
}
