/** All that a link, an example or a saved draft holds. */

export const VERSION = 1;
export const VIEWS = ["normal", "shapes", "graph", "run", "kernels", "passes", "compare"] as const;
export const CHECKS = ["structure", "results", "proof"] as const;
export const OWN_PASS = "my_pass";
export const MOST_PASSES = 50;

const SCRIPT = `@R.function
def main(x: R.Tensor(("n", 4), "float32")):
    y = R.add(x, x)
    return y
`;

const PYTHON = `import rx


def my_pass(module):
    """A function of a module. It may also be a pass, or an @R.rewriter."""
    print("functions:", *module.by_name)
    return rx.transform.DeadCodeElimination()(module)
`;

export const BLANK = {
  script: SCRIPT,
  view: "normal" as (typeof VIEWS)[number],
  /** The function that views are of. Empty for the usual one. */
  entry: "",
  inputs: "",
  seed: 0,
  fuse: true,
  passes: [] as string[],
  /** How many of the passes have run in the step that shows. */
  step: 0,
  verify: false,
  python: PYTHON,
  other: SCRIPT,
  check: "structure" as (typeof CHECKS)[number],
};

export type Work = Readonly<typeof BLANK>;

function isValid(key: keyof Work, value: unknown): boolean {
  switch (key) {
    case "view":
      return VIEWS.some((view) => view === value);
    case "check":
      return CHECKS.some((check) => check === value);
    case "seed":
    case "step":
      return Number.isSafeInteger(value) && Number(value) >= 0;
    case "passes":
      return (
        Array.isArray(value) &&
        value.length <= MOST_PASSES &&
        value.every((name) => typeof name === "string")
      );
    default:
      return typeof value === typeof BLANK[key];
  }
}

/** Check what came from outside. Fields that it lacks are those of a blank page. */
export function asWork(fields: unknown): Work {
  if (typeof fields !== "object" || fields === null || Array.isArray(fields)) {
    throw new Error("it holds no work");
  }
  for (const [key, value] of Object.entries(fields)) {
    if (!Object.hasOwn(BLANK, key) || !isValid(key as keyof Work, value)) {
      throw new Error(`its field ${JSON.stringify(key.slice(0, 40))} is not valid`);
    }
  }
  return { ...BLANK, ...fields };
}
