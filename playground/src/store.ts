/** The work that is open, and who is told when it changes. */

import { BLANK, type Work } from "./work";

/** `opened` is other work altogether. `approved` asks for a run even if nothing has changed. */
export type Event =
  { kind: "opened" | "approved" | "revoked" } | { kind: "changed"; patch: Partial<Work> };

class Store {
  work: Work = BLANK;
  /** The Python that the user has asked to run. No link, draft or reload carries this. */
  #approved: string | null = null;
  readonly #listeners: ((event: Event) => void)[] = [];

  /** The user's pass, or null while it may not run. */
  get runnablePython(): string | null {
    return this.#approved === this.work.python ? this.#approved : null;
  }

  listen(listener: (event: Event) => void): void {
    this.#listeners.push(listener);
  }

  open(work: Work): void {
    this.work = work;
    this.#approved = null;
    this.#tell({ kind: "opened" });
  }

  change(patch: Partial<Work>): void {
    this.work = { ...this.work, ...patch };
    this.#tell({ kind: "changed", patch });
  }

  approve(): void {
    this.#approved = this.work.python;
    this.#tell({ kind: "approved" });
  }

  revoke(): void {
    this.#approved = null;
    this.#tell({ kind: "revoked" });
  }

  #tell(event: Event): void {
    for (const listener of this.#listeners) listener(event);
  }
}

export const store = new Store();
