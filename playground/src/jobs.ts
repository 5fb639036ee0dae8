/** What the Python in rx_playground takes and gives. */

import type { Work } from "./work";

/** Lines count from 0, and columns count code points from 0. */
export interface Position {
  line: number;
  column: number;
}

export interface Range {
  start: Position;
  end: Position;
}

export interface Diagnostic {
  range: Range;
  message: string;
  remedy: string;
  severity: "error" | "warning";
  fixes: { title: string; edits: { range: Range; text: string }[] }[];
}

export interface Hint {
  position: Position;
  label: string;
}

export interface Value {
  name: string;
  type: string;
  value: string;
}

export interface Step {
  outcome: "start" | "changed" | "same" | "failed" | "waiting";
  text: string;
  note: string;
}

type Program = Pick<Work, "script" | "entry">;
type Text = { file: string; text: string };

interface Jobs {
  check: [Text & { edited: boolean }, { diagnostics: Diagnostic[]; hints: Hint[] }];
  hover: [Text & Position, { range: Range; markdown: string } | null];
  entries: [Pick<Work, "script">, string[]];
  normal: [Program, string];
  shapes: [
    Program,
    {
      rows: { name: string; operator: string; shape: string; dtype: string; line: number | null }[];
      checks: { condition: string; line: number | null }[];
      leftOut: number;
    },
  ];
  /** Python gives DOT, and the worker makes SVG of it. */
  graph: [Program, string];
  kernels: [Program & Pick<Work, "fuse">, string];
  run: [
    Program & Pick<Work, "inputs" | "seed">,
    {
      note: string;
      rows: Value[];
      leftOut: number;
      returned: Value[];
      firstNonFinite: string | null;
    },
  ];
  catalogue: [Record<string, never>, Record<string, string>];
  passes: [Program & Pick<Work, "passes" | "verify"> & { python: string | null }, Step[]];
  compare: [
    Program & Pick<Work, "other" | "check">,
    {
      verdict: "equal" | "unequal" | "agreed" | "proved" | "refuted" | "unknown";
      explanation: string;
      /** The two things that were compared. */
      subjects: [string, string];
    },
  ];
}

export type Job = keyof Jobs;
export type Arguments<J extends Job> = Jobs[J][0];
export type Result<J extends Job> = Jobs[J][1];

/** `isFatal`: The worker can do nothing more. */
export type Failure = { error: string; printed?: string; isFatal?: boolean };
export type Reply<J extends Job> = { result: Result<J>; printed?: string } | Failure;

export type Request =
  | { kind: "start"; interpreter: Blob; stdlib: Blob; packages: Blob[] }
  | { kind: "install"; packages: Blob[] }
  | { kind: "job"; job: Job; arguments: string };
