/** Python in a worker, which does one job at a time. Ending the worker is what stops a job. */

import { messageOf } from "./dom";
import { download } from "./downloads";
import type { Arguments, Job, Reply, Request } from "./jobs";
import { manifest } from "./manifest";

// Only a worker from a blob is under the page's security policy, which keeps a pass from other
// hosts. So the policy allows no other kind, and this one imports its code.
const CODE = JSON.stringify(new URL(manifest.worker, location.href));
const LOADER = `onmessage = ({ data }) =>
  import(${CODE}).then((code) => code.respond(data)).then(postMessage, reportError);`;
const WORKER = URL.createObjectURL(new Blob([LOADER], { type: "text/javascript" }));

const START_TIME = 3000; // milliseconds

export class Python {
  state: "idle" | "starting" | "working" = "idle";
  onchange = () => {};
  #worker?: Worker;
  #hasSolver = false;
  #settle?: (reply: Reply<Job>) => void;
  #queue: Promise<unknown> = Promise.resolve();

  call<J extends Job>(job: J, given: Arguments<J>): Promise<Reply<J>> {
    const turn = this.#queue.then(() => this.#do(job, given));
    this.#queue = turn;
    return turn as Promise<Reply<J>>;
  }

  /** End the job that is running, if there is one. The next starts a new Python. */
  end(reason: string): void {
    this.#worker?.terminate();
    this.#worker = undefined;
    this.#settle?.({ error: reason, isFatal: true });
  }

  /** End the job that is running now, unless it ends in the time that a new Python would take. */
  abandon(): void {
    if (this.state !== "working") return;
    const job = this.#settle;
    setTimeout(
      () => this.state === "working" && this.#settle === job && this.end("Stopped."),
      START_TIME,
    );
  }

  async #do(job: Job, given: object): Promise<Reply<Job>> {
    try {
      if (!this.#worker) await this.#start();
      if ("check" in given && given.check === "proof" && !this.#hasSolver) {
        this.#enter("starting");
        await this.#prepare({ kind: "install", packages: [await download("solver")] });
        this.#hasSolver = true;
      }
      this.#enter("working");
      return await this.#ask({ kind: "job", job, arguments: JSON.stringify(given) });
    } catch (error) {
      return { error: messageOf(error), isFatal: true };
    } finally {
      this.#enter("idle");
    }
  }

  async #start(): Promise<void> {
    this.#enter("starting");
    const [interpreter, stdlib, ...packages] = await Promise.all([
      download("interpreter"),
      download("stdlib"),
      download("libraries"),
      download("rx"),
    ]);
    this.#worker = new Worker(WORKER, { type: "module" });
    this.#hasSolver = false;
    this.#worker.onmessage = ({ data }) =>
      data.isFatal ? this.end(data.error) : this.#settle?.(data);
    this.#worker.onerror = (event) =>
      this.end(`Python stopped: ${event.message ?? "it did not load"}`);
    await this.#prepare({ kind: "start", interpreter, stdlib, packages });
  }

  async #prepare(request: Request): Promise<void> {
    const reply = await this.#ask(request);
    if ("error" in reply) throw new Error(reply.error);
  }

  #ask(request: Request): Promise<Reply<Job>> {
    const worker = this.#worker;
    if (!worker) throw new Error("Python was stopped.");
    return new Promise((resolve) => {
      this.#settle = resolve;
      worker.postMessage(request);
    });
  }

  #enter(state: Python["state"]): void {
    this.state = state;
    this.onchange();
  }
}

/** For the editors' errors and hints, which so never wait for a run or meet a user's Python. */
export const checker = new Python();
export const runner = new Python();

/** Make a function that runs a task, or if it is running, once more when it has ended. */
export function coalesced(task: () => Promise<void>): () => Promise<void> {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        await task();
      }
    } finally {
      isRunning = false;
    }
  };
}
