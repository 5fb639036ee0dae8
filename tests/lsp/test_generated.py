"""The editor's answers on generated and damaged scripts, against `from_source` and a fresh start."""

import ast
import json
import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
from support.editing import MATRIX, function, labels
from support.fuzzing import SAMPLES, mutated_script
from support.random_scripts import FunctionWriter, KernelWriter

import rx
from rx.lsp import Document
from rx.lsp._splice import spliced
from rx.script import Source, from_source, read_source

ROOT = Path(__file__).parents[2]
IS_SWEEP = os.environ.get("RX_SWEEP") == "1"
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
SCALE = (6 if IS_SWEEP else 1) * int(os.environ.get("RX_FUZZ", 1))


def printed(seed):
    """A module as a user might write it: with no annotations on its bindings."""
    text = rx.testing.random_module(seed).script()
    return re.sub(r"(?m)^( +\w+): R\.[^#\n]*? = (?=[\w(])", r"\1 = ", text) if seed % 2 else text


def valid_scripts(count):
    written = (writer(seed).text() for seed in range(count) for writer in WRITERS)
    texts = [*map(printed, range(count)), *written, *SAMPLES[:count]]
    return [text for text in texts if not read_source(text).errors]


WRITERS = FunctionWriter, KernelWriter


def words(document):
    for number, line in enumerate(document.text.split("\n")):
        yield from ((number, word.start()) for word in re.finditer(r"[^\W\d]\w*", line))


def own_names(document):
    """A place for each variable, size and function, and all the places that name it."""
    seen = set()
    for place in words(document):
        if place not in seen and (uses := document.references(*place)):
            seen.update((use.start.line, use.start.column) for use in uses)
            yield place, uses


def programs(text):
    reading = read_source(text)
    assert not reading.errors, (text, reading.errors[0])
    return list(reading.definitions.values())


def test_a_rename_changes_no_program_and_misses_no_use():
    random, renamed = Random(0), 0
    for text in valid_scripts(3 * SCALE):
        document, before = Document(text), programs(text)
        names = list(own_names(document))
        for place, uses in random.sample(names, min(len(names), 3)):
            old = re.match(r"\w+", text.split("\n")[place[0]][place[1] :])[0]
            edits = document.rename(*place, "größe")
            assert [edit.range for edit in edits] == uses
            after = document.edited(edits)
            assert after.replace("größe", old) == text
            for ours, theirs in zip(programs(after), before, strict=True):
                # The names of functions, and of sizes in bounds, count in a comparison.
                if not rx.structural_equal(ours, theirs):
                    ours = from_source(ours.script().replace("größe", old))
                    rx.assert_structural_equal(ours, theirs)
            renamed += 1
    assert renamed >= 20 * SCALE


def test_annotations_change_no_program_and_leave_few_hints():
    before = left = 0
    for text in valid_scripts(3 * SCALE):
        document = Document(text)
        after = document.edited(document.annotate())
        for ours, theirs in zip(programs(after), programs(text), strict=True):
            rx.assert_structural_equal(ours, theirs)
        if "ir_module" in text:
            before, left = before + len(document.hints()), left + len(Document(after).hints())
    assert left < before / 4


def test_a_damaged_script_gets_answers_and_no_false_error():
    for seed in range(25 * SCALE):
        random = Random(seed)
        text = mutated_script(random.choice(SAMPLES), random)
        document = Document(text)
        found = document.diagnostics()
        assert not found or read_source(text).errors, (seed, text, found)
        for fix in (fix for diagnostic in found for fix in diagnostic.fixes):
            assert document.edited(fix.edits) != text
        document.outline(), document.annotate()
        for place in random.sample(list(words(document)), 3):
            document.hover(*place), document.definition(*place), document.references(*place)
            with suppress(rx.UnsupportedError, rx.ArgumentError):
                document.rename(*place, "other")


MODULE = """
WIDTH = 4
@R.function
def lone(x: R.Tensor(("n", WIDTH), "float32")):
    y = R.exp(x)
    return y
@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("llvm")]})
    @T.prim_func
    def copy(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):
            B[i] = A[i]
    @R.function
    def leaf(x: R.Tensor(("n", 4), "float32", "llvm")):
        y = R.sum(x, axis=0)
        return y
    @R.function
    def middle(x: R.Tensor(("n", WIDTH), "float32", "llvm")):
        cls = Module
        y = cls.leaf(x)
        z = R.call_tir(cls.copy, (y,), R.Tensor((4,), "float32"))
        return y
    @R.function
    def aside(x: R.Tensor((4,), "float32")):
        y = x + x
        return y
    @R.function
    def main(x: R.Tensor((2, 4), "float32", "llvm")):
        y = Module.middle(x)
        z = R.add(y, y)
        return z
"""
CHANGES = [
    ("4", "5"),
    ("axis=0", "axis=1"),
    ("float32", "int8"),
    ("\n", "\n\n"),
    ("leaf", "aside"),
    ("aside", "other"),
    ("llvm", "cuda"),
    ("x + x", "x +"),
    ("x + x", 'Module["le" + "af"](x)'),
    ("x + x", "lone(R.reshape(x, (1, 4)))"),
    ("R.exp(x)", "R.sum(x)"),
    ("R.add", "R.ad"),
    ("WIDTH = 4", "from sizes import WIDTH"),
    ("@R.function", "@R.function(pure=False)"),
]


def test_what_is_kept_from_earlier_versions_is_what_a_fresh_reading_gives():
    for seed in range(5 * SCALE):
        random, texts, document = Random(seed), [MODULE], Document(MODULE)
        for _ in range(8):
            old, new = random.choice(CHANGES)
            places = [found.start() for found in re.finditer(re.escape(old), texts[-1])]
            if texts[1:] and (not places or random.random() < 0.4):
                texts.pop()
            elif places:
                at = random.choice(places)
                texts.append(texts[-1][:at] + new + texts[-1][at + len(old) :])
            document, fresh = Document(texts[-1], document), Document(texts[-1])
            assert document.diagnostics() == fresh.diagnostics(), texts[-1]
            assert document.outline() == fresh.outline(), texts[-1]
            assert fresh.diagnostics() or document.hints() == fresh.hints()


BLOCKS = """\
@(
  a)
def f(x):
    if x: a; b
    elif y:
        c = (1,
  2); d

    else:
        # Nothing.
        e = '''
        # Text.
        '''
    try:
        for g in h:
            i;
            j
        else:
            k
    except l:
        m \\
        + n
    finally:
        o

match p:
    case 1:
        q(lambda r=1: f"{s}")
"""
KEYS = [*'x1 (),:#;@=\\\t"é\n\f', "", "", '"""', "else: ", "if x: ", "; y = 1", "    "]


def typed_in(lines, random):
    """After a key in a line, or a line more or fewer."""
    number = random.randrange(len(lines))
    line, other = lines[number], random.choice(lines)
    indent = len(line) - len(line.lstrip())
    at = random.choice([indent, len(line), random.randint(0, len(line))])
    typed = line[:at] + random.choice(KEYS) + line[at + random.choice([0, 1, 99]) :]
    added = random.choice(["", other, line[:indent] + other.lstrip(), line[:indent] + "z"])
    new = random.choice([typed.split("\n"), [], [line, added], [added, line]])
    return [*lines[:number], *new, *lines[number + random.choice([1, 1, 1, 2]) :]] or [""]


def test_a_spliced_tree_is_the_tree_of_the_whole_text():
    def dumped(source):
        return [ast.dump(node, include_attributes=True) for node in source.statements]

    random, outcomes = Random(0), Counter()
    for _ in range(100 * SCALE):
        text = random.choice([BLOCKS, random.choice([*SAMPLES, KernelWriter(1).text()])])
        base = Source(text, "script", is_whole=True)
        for _ in range(10):
            lines = typed_in(base.name.lines, random)
            text = "\n".join(lines)
            try:
                source = spliced(base, lines)
            except rx.ScriptError:
                outcomes["wrong"] += 1
                with pytest.raises(rx.ScriptError):
                    Source(text, "script")
            else:
                if source is not None:
                    outcomes[len(lines) - len(base.name.lines)] += 1
                    assert dumped(source) == dumped(Source(text, "script", is_whole=True)), text
                    base = source
    assert min(outcomes[kind] for kind in ("wrong", -1, 0, 1)) > 10 * SCALE


def test_an_edit_changes_which_names_outlive_a_branch():
    body = "if c:\n    y = x + x\n    z = R.sum(x)\nelse:\n    y = z = x\nw = y\nreturn w"
    text = function(body, f'{MATRIX}, c: R.Prim("bool")')
    edited = text.replace("return w", "w = z\n    return w")
    document = Document(edited, Document(text))
    assert not document.diagnostics()
    assert labels(document)[-1] == "w: (...) float32"


@pytest.mark.parametrize("typed", ["if x:", 'y = "a', "y = (x]"])
def test_a_mistake_that_is_typed_reads_as_one_that_is_opened(typed):
    text = MODULE.replace("y = x + x", typed)
    assert Document(text, Document(MODULE)).diagnostics() == Document(text).diagnostics()


def test_a_version_still_answers_after_later_ones_have_moved_its_lines():
    def answers(document):
        return document.outline(), document.hover(4, 4), document.references(4, 4)

    first = Document(MODULE)
    before = answers(first)
    texts = [MODULE.replace("    y = R.exp", f"{new}\n    y = R.exp") for new in ("", "    w = x")]
    second, third = (Document(text, first) for text in texts)
    fourth = Document(MODULE, second)
    assert answers(first) == answers(fourth) == before
    assert [answers(second), answers(third)] == [answers(Document(text)) for text in texts]


def own_texts():
    for path in sorted((ROOT / "docs").glob("*.md")):
        yield path, re.findall(r"(?ms)^```python\n(.*?)^```", path.read_text("utf-8"))
    for path in sorted((ROOT / "tutorials").glob("*.ipynb")):
        cells = json.loads(path.read_text("utf-8"))["cells"]
        yield path, ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    for folder in ("examples", "tests") if IS_SWEEP else ("examples", "tests/script"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            yield path, path.read_text("utf-8")


def test_the_projects_own_code_has_errors_only_where_it_expects_them():
    hints = 0
    for path, text in own_texts():
        document = Document(text)
        hints += len(document.hints())
        for found in document.diagnostics():
            line = found.range.start.line + 1
            around = [
                node
                for node in ast.walk(ast.parse(document.text))
                if isinstance(node, (ast.Try, ast.With)) and node.lineno <= line <= node.end_lineno
            ]
            assert any(re.match(r"try|with .*raises", ast.unparse(n)) for n in around), (
                path,
                found,
            )
    assert hints > 50
