/** What build.py has written into the page. */

import { find } from "./dom";

export type FileName = "interpreter" | "stdlib" | "libraries" | "rx" | "solver";

export const manifest: {
  worker: string;
  files: Record<FileName, { url: string; bytes: number }>;
  examples: { id: string; title: string; work: unknown }[];
} = JSON.parse(find("#manifest").textContent);
