"""How soon `rx lsp` answers an edit to a file of 1,000 bindings.

    python benchmarks/editing.py [--edits 40]

The clock runs in the client, from sending a change until both the diagnostics and the hints for a
screen of 60 lines have come back. Each change is undone before the next. The last columns are the
server's processor time in that span, as Linux counts it, which a busy machine changes less.
"""

import argparse
import asyncio
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from textwrap import indent

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.lsp_client import change, started

CALLS = ("R.matmul({}, w)", "R.add({}, x)", "R.nn.relu({})", "R.nn.softmax({}, axis=-1)")
TENSOR = 'R.Tensor(("n", 64), "float32")'
SCREEN = 60


def function(name, count, annotation="", calls=CALLS):
    names = ["x", *(f"v{index}" for index in range(count))]
    body = [
        f"        {new}{annotation} = {calls[index % len(calls)].format(old)}\n"
        for index, (old, new) in enumerate(pairwise(names))
    ]
    return (
        f'@R.function\ndef {name}(x: {TENSOR}, w: R.Tensor((64, 64), "float32")):\n'
        f"    with R.dataflow():\n{''.join(body)}        R.output({names[-1]})\n"
        f"    return {names[-1]}\n\n"
    )


def functions(count):
    return "".join(function(f"f{index}", 1000 // count) for index in range(count))


def module(count):
    main = function("main", count, calls=[f"Model.f{index}({{}}, w)" for index in range(count)])
    return "@I.ir_module\nclass Model:\n" + indent(functions(count) + main, "    ")


FILES = {
    "1 function": functions(1),
    "1 function, annotated": function("f", 1000, f": {TENSOR}"),
    "100 functions": functions(100),
    "500 functions": functions(500),
    "a module of 100, and a main": module(100),
}
# What takes the place of one `R.add(..., x)`.
EDITS = {
    "valid": "R.add(x, x * {}.0)",
    "misspelt": "R.ad(x, x * {}.0)",
    "half-typed": "R.add(x, {}",
    "new line": "R.add(x, x * {}.0)\nINDENTu = x + x",
}


def changes(text, edit, count):
    """Changes to lines all over a file: a place, the text there, and the new text."""
    lines = text.split("\n")
    numbers = [number for number, line in enumerate(lines) if "R.add(" in line]
    for step in range(count):
        number = numbers[step * len(numbers) // count]
        column = lines[number].index("R.add(")
        margin = lines[number].removesuffix(lines[number].lstrip())
        yield number, column, lines[number][column:], edit.format(step).replace("INDENT", margin)


def processor_time(editor):
    threads = Path(f"/proc/{editor._server.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


async def served(editor, uri, text, edit, count):
    editor.open(uri, text)
    assert await editor.diagnostics(uri) == []
    times = []
    for number, column, old, new in changes(text, edit, count):
        for written, replaced, is_timed in ((new, old, True), (old, new, False)):
            await asyncio.sleep(0.05)  # A quick typist.
            used, start = processor_time(editor), time.perf_counter()
            editor.change(uri, (number, column), (number + replaced.count("\n"), 10**6), written)
            screen = change((max(number - SCREEN // 2, 0), 0), (number + SCREEN // 2, 0), "").range
            found, _ = await asyncio.gather(editor.diagnostics(uri), editor.hints(uri, screen))
            times += [(time.perf_counter() - start, processor_time(editor) - used)] * is_timed
            assert len(found) == (is_timed and edit in (EDITS["misspelt"], EDITS["half-typed"])), (
                found
            )
    editor.close(uri)
    return zip(*times, strict=True)


async def main(count):
    print(
        "| File | Edit | Median, ms | Slowest | Processor: median | Most |\n" + "| --- " * 6 + "|"
    )
    async with started() as editor:
        for index, (name, body) in enumerate(FILES.items()):
            text = "from rx.script import I, R\n\n" + body
            for kind, edit in EDITS.items():
                times, used = await served(editor, f"file:///{index}/{kind}.py", text, edit, count)
                figures = median(times), max(times), median(used), max(used)
                print(f"| {name} | {kind} |", *(f"{1e3 * t:.0f} |" for t in figures), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=40)
    asyncio.run(main(parser.parse_args().edits))
