"""A whole text: what importing it would define, every mistake in it, and the value of each part."""

import subprocess
import sys

import pytest
from support import cpython
from support.scripts import MATRIX, bindings, parse

import rx
from rx.script import R, T, from_source, read_source

MAIN = f"@R.function\ndef main({MATRIX}):\n    return x * k\n"


@pytest.mark.parametrize(
    "before",
    [
        "C = {'k': 1}\ndef update(d):\n    d['k'] = 3\nupdate(C)\nk = C['k']",
        "K = 3\ndef get():\n    return K\nk = get()\nK = 1",
        "a = [1]\nb = a\na += [2]\nk = len(b)",
        "k = 0\nfor i in range(3):\n    k += i",
        "k = 1\nif k > 0:\n    k = 5",
        "k = 2\nif __name__ == '__main__':\n    k = 7",
        "import numpy as np\nS = (2, 3)\ndata = np.ones(S)\nk = S[0]",
        "S = [2, 3]\nprint(S)\nclass C:\n    def f(self):\n        S.clear()\nk = S[0]",
        "def unused():\n    global k\n    k = 9\nk = 4",
        "try:\n    from rx.script import R\nexcept ImportError:\n    pass\nk = 2",
    ],
)
def test_text_gives_what_importing_gives(before):
    text = f"{before}\n{MAIN}k = 100\n"
    rx.assert_structural_equal(from_source(text), cpython.imported(text, {"R": R}))


@pytest.mark.parametrize(
    ("before", "line"),
    [
        ("k = 1\ndef setup():\n    global k\n    k = 3\nsetup()", 5),
        ("import random\nL = [1, 2]\nalias = L\nrandom.shuffle(alias)\nk = L[0]", 4),
        ("L = [1]\nclass C:\n    def go(self):\n        L[0] = 2\nC().go()\nk = L[0]", 5),
        ("import os\nk = 1\nif os.environ.get('K'):\n    k = 2", 3),
        ("k = 1\nglobals()['k'] = 2", 2),
        ("k = 1\nfrom settings import *", 2),
        ("k = 1\nwith open('f') as k:\n    pass", 2),
        ("import math\nmath.pi = 3\nk = math.pi", 2),
    ],
)
def test_a_constant_that_could_have_changed_is_refused(before, line):
    with pytest.raises(rx.Error, match=f"line {line} could change"):
        from_source(f"{before}\n{MAIN}")


def test_a_definition_that_is_replaced_is_refused():
    text = f"k = 1\n{MAIN}"
    with pytest.raises(rx.Error, match="replaces or changes `main`"):
        from_source(text + "main = optimise(main)\n")
    assert from_source(text + "if __name__ == '__main__':\n    main = optimise(main)\n").params


def module_text(name, body="return x"):
    return (
        f"@I.ir_module\nclass {name}:\n    @R.function\n    def main({MATRIX}):\n        {body}\n"
    )


def test_one_of_several_modules_is_picked_by_name():
    text = module_text("First", "return -x") + module_text("Last")
    with pytest.raises(rx.Error, match="`First`, `Last`"):
        from_source(text)
    assert len(bindings(from_source(text, name="First")["main"])) == 1


def test_a_function_beside_a_module_is_dropped_only_if_the_module_has_it():
    with pytest.raises(rx.Error, match="`main`, `M`"):
        from_source(f"k = 1\n{MAIN}" + module_text("M"))
    text = f"k = 1\n{MAIN}".replace("main", "scaled") + module_text("M", "return scaled(x)")
    assert isinstance(from_source(text), rx.IRModule)


MISTAKES = """\
@I.ir_module
class M:
    @T.prim_func
    def kernel(A: T.Buffer((4,), "float32"), b):  # wrong
        for i in range(4):
            t = A[i, i]  # wrong
            A[i] = t + b
            A[0.5] = 1  # wrong

    @R.function
    def first(x: R.Tensor(("n",), "float32"), w: R.Tensor(("m",), "flaot32")):  # wrong
        a = R.matmull(x, x)  # wrong
        b = a + w + m
        parts = []
        parts.append(R.relu(x))  # wrong
        joined = R.concat(parts)
        for i in range(5):
            c = x + missing  # wrong
        if b:
            d = R.exp(x, x)  # wrong
        with R.dataflow():
            e = R.cat(x)  # wrong
            f = e + 1
            R.output(f)
        g = R.match_cast(a, R.Tensor(("k",), "float32"))
        h = R.zeros((k,), "float32")
        R.print(x)  # wrong
        return f + c + d + joined

    @R.function
    def second(x: R.Tensor((2,), "float32")):
        y = M.first(x, x)
        z = R.call_tir(M.kernel, (x,), R.Tensor((2,), "float32"))
        return R.reshape(x, (3,))  # wrong

@R.function
def third(x: R.Tensor((2,), "float32")) -> R.Tensor((3,), "float32"):
    return x  # wrong
"""


def test_every_independent_mistake_is_reported_and_no_other():
    wrong = [n for n, line in enumerate(MISTAKES.splitlines(), 1) if line.endswith("# wrong")]
    assert [error.span.line for error in read_source(MISTAKES).errors] == wrong
    with pytest.raises(rx.Error) as caught:
        from_source(MISTAKES)
    assert len(caught.value.others) == len(wrong) - 1
    assert str(caught.value).count("# wrong") == len(wrong)


def test_a_decorator_reports_every_mistake():
    with pytest.raises(rx.Error, match=r"(?s)matmull.*`missing`"):

        @R.function
        def f(x: R.Tensor((2,), "float32")):
            a = R.matmull(x, x)
            b = x + missing
            return a + b


def test_the_value_of_each_part_is_kept_despite_mistakes():
    text = f"@R.function\ndef f({MATRIX}):\n    bad = R.nope(x)\n    é = R.sum(x[1:], 1)\n    for k in (2, 3):\n        y = é * k\n    return y\n"
    reading = read_source(text)
    ((target,), (part,)) = reading.values_at(4, 4), reading.values_at(4, 16)
    assert str(target.struct_info) == 'R.Tensor((T.max(n - 1, 0),), dtype="float32")'
    assert part.op.name == "relax.strided_slice" and part.span.line == 4
    assert reading.values_at(6, 17) == [2, 3]
    assert reading.values_at(2, 6)[0].name_hint == "x"


def test_a_repeated_annotation_in_a_long_text_has_its_own_line():
    body = (
        "k = 4\n" + "y: R.Tensor((n, k)) = x\n" * 2100 + "k = None\ny: R.Tensor((n, k + 0)) = x\n"
    )
    body = body.replace("(n, k))", "(n, k + 0))")
    with pytest.raises(rx.Error) as caught:
        parse(body + "return x")
    assert (caught.value.span.line, caught.value.span.column) == (2105, 20)


def test_the_parser_changes_no_node_that_it_is_given():
    x, buffer = rx.Var("x", R.Tensor((2,), "float32")), T.Buffer((2,), "float32")
    call = R.exp(rx.const([1.0, 2.0]))
    parse("return shared()", shared=lambda: call)
    kernel = from_source("@T.prim_func\ndef f(A: B2, B: B2):\n    B[0] = A[0]", {"B2": buffer})
    assert (call.span, buffer.name, x.name_hint) == (None, "", "x")
    assert [b.name for b in kernel.buffer_map.values()] == ["A", "B"]


@pytest.mark.parametrize(
    "step",
    [
        "if p > {0}:\n    if p == 100 + {0}:\n        return x\nx = x + 1\n",
        "if p == 100 + {0}:\n    return x\nx = x + 1\n",
        "for i in range(2):\n    if p == 100 + {0}:\n        return x\nx = x + 1\n",
    ],
)
def test_early_returns_grow_the_program_linearly(step):
    def function(count):
        body = "".join(map(step.format, range(count)))
        return parse(body + "return x", 'x: R.Tensor(("n",), "float32"), p: R.Prim("int64")')

    small, large = function(60), function(120)
    assert len(large.script()) < 2.5 * len(small.script())
    assert large.ret_struct_info == large.params[0].struct_info
    assert [large([0], p).tolist() for p in (217, 0)] == [[117], [120]]
    rx.assert_structural_equal(from_source(large.script()), large)


def test_an_import_of_everything_may_replace_a_built_in():
    text = (
        "from numpy import *\n@R.function\ndef main(x: R.Tensor()):\n    return x * sum([1], -1)\n"
    )
    with pytest.raises(rx.Error, match="could change `sum`"):
        rx.script.from_source(text)


AT_THE_PROMPT = """
from rx.script import I, R
def scale(k):
    return 2 if k in (1, 2) else 3

@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32"), k: R.Prim("int64")):
        return x * scale(k)

@R.function
def twice(x: R.Tensor(("n",), "float32")):
    return x + x

print(Module["main"]([1, 2], 1), twice([4]))
"""


@pytest.mark.skipif(sys.version_info < (3, 13), reason="an older prompt keeps no source")
def test_definitions_at_the_prompt():
    command = [sys.executable, "-i"]
    done = subprocess.run(command, input=AT_THE_PROMPT, text=True, capture_output=True)
    assert "[2. 4.] [8.]" in done.stdout, done.stderr
