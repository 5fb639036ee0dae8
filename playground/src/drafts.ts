/** The user's own work, in the browser's storage. Nothing but `remove` loses any. */

import { asWork, VERSION, type Work } from "./work";

const PREFIX = "rx-playground/draft/";

export interface Draft {
  readonly id: string;
  readonly title: string;
  readonly saved: number;
  readonly work: Work;
  /** As it stood in storage, to tell whether another tab has changed it since. */
  readonly stored: string;
}

/** The latest first. Those that a later version wrote are left alone. */
export function drafts(): Draft[] {
  let keys: string[];
  try {
    keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  } catch {
    return []; // Storage is forbidden, which `save` reports.
  }
  return keys.flatMap(read).sort((a, b) => b.saved - a.saved);
}

function read(id: string): Draft[] {
  const stored = localStorage.getItem(id) ?? "";
  try {
    const { version, title, saved, work } = JSON.parse(stored);
    return version === VERSION ? [{ id, title, saved, work: asWork(work), stored }] : [];
  } catch {
    return [];
  }
}

/** Replace a draft. If there is none, or another tab has changed it, start a new one. */
export function save(work: Work, title: string, old?: Draft): Draft {
  const isOurs = old && localStorage.getItem(old.id) === old.stored;
  const id = isOurs ? old.id : PREFIX + crypto.getRandomValues(new BigUint64Array(1)).join();
  const saved = Date.now();
  const stored = JSON.stringify({ version: VERSION, title, saved, work });
  localStorage.setItem(id, stored);
  return { id, title, saved, work, stored };
}

export function remove(draft: Draft): void {
  localStorage.removeItem(draft.id);
}
