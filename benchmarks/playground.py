"""What the playground downloads, and how soon it gives a first result and new hints.

python playground/build.py && python benchmarks/playground.py
"""

import sys
from pathlib import Path
from statistics import median

PLAYGROUND = Path(__file__).parents[1] / "playground"
sys.path.append(str(PLAYGROUND / "tests"))

from driving import Site, chromium  # noqa: E402
from serving import serving  # noqa: E402

SITE = PLAYGROUND / "dist"
# Times are taken in the page: from the start of navigation, and from a key to the frame after it.
STOPWATCH = """
window.times = {edits: []};
addEventListener("keydown", (event) => { times.key = event.timeStamp; }, true);
new MutationObserver((changes) => {
  for (const {target} of changes.filter(({target}) => target.ariaBusy === "false")) {
    if (target.id === "view") times.first ??= performance.now();
    if (target.matches("#script .problems") && times.key)
      requestAnimationFrame(() => times.edits.push(performance.now() - times.key));
  }
}).observe(document, {subtree: true, attributeFilter: ["aria-busy"]});
"""


def spread(numbers):
    return f"{median(numbers):.0f} ms (from {min(numbers):.0f} to {max(numbers):.0f})"


def first_visit(browser, url):
    context, names = browser.new_context(), set()
    context.add_init_script(STOPWATCH)
    context.on("request", lambda request: names.add(request.url.rpartition("/")[2] or "index.html"))
    return Site(context, url).visit(), names


def processor_time(browser):
    """The milliseconds that the page and its workers have used. Other programs hardly affect it."""
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return 1000 * max(each["cpuTime"] for each in processes if each["type"] == "renderer")


def megabytes(names):
    return sum(path.stat().st_size for path in SITE.iterdir() if path.name in names) / 1e6


def edit_times(site, bindings):
    """Each edit changes the parameter's size, and so every hint."""
    lines = "".join(f"    x{i + 1} = R.add(x{i}, x0)\n" for i in range(bindings))
    head = '@R.function\ndef main(x0: R.Tensor((1, "n"), "float32")):\n'
    site.open(script=f"{head}{lines}    return x{bindings}\n").editor().focus()
    for _ in range(head.index("1") + 1):
        site.page.keyboard.press("ArrowRight")
    site.page.evaluate("times.edits = []")
    for key, size in [("0", 10), ("Backspace", 1)] * 10:
        site.page.keyboard.press(key)
        assert site.settle().hints()[0] == f": ({size}, n) float32"
    return site.page.evaluate("times.edits")


if __name__ == "__main__":
    with serving(SITE) as url, chromium() as browser:
        firsts, costs = [], []
        for _ in range(3):
            for context in browser.contexts:
                context.close()
            site, names = first_visit(browser, url)
            firsts.append(site.page.evaluate("times.first"))
            costs.append(processor_time(browser))
        print(f"first result, after {megabytes(names):.1f} MB: {spread(firsts)}", end="; ")
        print(f"processor time {spread(costs)}")
        for bindings in (10, 100, 1000):
            print(f"edit to hints, {bindings} bindings: {spread(edit_times(site, bindings))}")
        (graphviz,), (solver,) = SITE.glob("viz-*.js"), SITE.glob("*-solver.zip")
        for label, path in ("graph", graphviz), ("proof", solver):
            print(f"the first {label}: {megabytes({path.name}):.1f} MB more")
