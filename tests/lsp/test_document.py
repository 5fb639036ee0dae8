"""Errors, fixes, hints, hover and the outline."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent, indent

import pytest
from support.editing import MATRIX, function, labels, messages, place, shown

import rx
from rx.lsp import Document, _document
from rx.script import from_source

CHAIN = function("y = R.exp(x)\nz = R.sum(y, axis=1)\nw = z + z\nreturn w")
CHAIN_HINTS = ["y: (n, 4) float32", "z: (n,) float32", "w: (n,) float32"]


def test_every_independent_error_is_reported_with_its_remedy():
    body = "a = R.matmul(x, x[0, :3])\nb = a + a\nc = R.nn.rellu(x)\nd = x + x\nreturn R.add(b, e)"
    document = Document(function(body) + function("return y"))
    found = document.diagnostics()
    assert [shown(document, d.range) for d in found] == ["R.matmul(x, x[0, :3])", "R.nn.rellu", "y"]
    assert found[1].remedy == "did you mean `R.nn.relu`?"
    assert labels(document) == ["d: (n, 4) float32"]


def test_a_message_names_other_places_by_their_lines():
    params = f'{MATRIX}, y: R.Tensor((5, 3), "float32"), z: R.Tensor((6, 3), "float32")'
    text = function("t = R.permute_dims(x)\na = t @ y\nb = t @ z\nreturn b", params)
    assert "note: line 4 requires n == 5" in messages(text)[0]


BLOCK = "with R.dataflow():\n    a = x + x\n    b = a * a{}\nreturn {}"
MODULE = "@I.ir_module\nclass M:\n" + indent(
    function("return x").replace(" f(", " helper("), "    "
)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        (function("return R.nn.rellu(x)"), function("return R.nn.relu(x)")),
        (function("return R.relu(x)"), function("return R.nn.relu(x)")),
        (function("return R.ad(x, x)"), function("return R.add(x, x)")),
        (function("return R.transpose(x)"), function("return R.permute_dims(x)")),
        (function("total = x + x\nreturn totl"), function("total = x + x\nreturn total")),
        (function(BLOCK.format("", "b")), function(BLOCK.format("\n    R.output(b)", "b"))),
        (
            function(BLOCK.format("\n    R.output(b)", "a, b")),
            function(BLOCK.format("\n    R.output(b, a)", "a, b")),
        ),
        *(
            [
                function(BLOCK.format(f"\n    R.output({form.format(n)})", "a, b"))
                for n in ("", ", a")
            ]
            for form in ("(b){}", "(b  # )\n    ){},", "b{}); (None")
        ),
        [function(f"nn = R.nn\nreturn {callee}(x)") for callee in ("nn.rellu", "R.nn.relu")],
        [
            function(f"y: {first} = x + x; y: R.Tensor = y * y\nreturn y")
            for first in ("R.Shape", 'R.Tensor(("n", 4), "float32")')
        ],
        (
            function(BLOCK.format("\n    R.output()", "b")),
            function(BLOCK.format("\n    R.output(b)", "b")),
        ),
        (
            function('y: R.Tensor((3,), "float32") = R.concat([x, x])\nreturn y'),
            function('y: R.Tensor(("n * 2", 4), "float32") = R.concat([x, x])\nreturn y'),
        ),
        (
            function("y: R.Shape\ny = x + x\nreturn y"),
            function('y: R.Tensor(("n", 4), "float32")\ny = x + x\nreturn y'),
        ),
        (
            function("return x", returns=' -> R.Tensor(("n", 4), "int8")'),
            function("return x", returns=' -> R.Tensor(("n", 4), "float32")'),
        ),
        *(
            [MODULE + indent(function(f"return {callee.format(name)}(x)"), "    ") for name in pair]
            for callee in ("M.{}", 'M["{}"]')
            for pair in [("helpr", "helper")]
        ),
    ],
)
@pytest.mark.parametrize("dialect", ["R", "rl"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_quick_fix_makes_the_script_right(wrong, right, dialect, newline):
    header = f"from rx.script import relax as {dialect}\n"
    wrong, right = (
        (header + text.replace("R.", f"{dialect}.")).replace("\n", newline)
        for text in (wrong, right)
    )
    document = Document(wrong)
    (found,) = document.diagnostics()
    assert document.edited(found.fixes[0].edits) == right
    for fix in found.fixes:
        from_source(document.edited(fix.edits))


def test_no_fix_is_offered_that_would_be_wrong():
    assert Document(function("return x.transpose()")).diagnostics()[0].fixes == ()
    body = 'y = R.match_cast(R.unique(x), R.Tensor(("m",), "float32"))\nreturn y'
    (found,) = Document(function(body, returns=" -> R.Shape")).diagnostics()
    assert [fix.title for fix in found.fixes] == ["Remove the annotation"]


def test_hints_cover_each_kind_of_value_and_pass_over_annotated_names():
    body = """
        n = T.int64()
        a, b = R.split(x, 2, axis=1)
        parts = R.split(x, 2, axis=1)
        s = R.shape_of(x)
        u = R.unique(x)
        known: R.Tensor = x + x
        for i in range(5):
            x = R.concat([x, x], axis=1)
        return x
    """
    assert labels(Document(function(body))) == [
        "a: (n, 2) float32",
        "b: (n, 2) float32",
        "parts: [(n, 2) float32, (n, 2) float32]",
        "s: shape (n, 4)",
        "u: (?,) float32",
        "x: (n, 8) float32 | (n, 16) float32 | (n, 32) float32 | ...",
    ]


# The Python around a definition

WIDE = function("y = R.exp(x)\nreturn y", 'x: R.Tensor((WIDTH,), "float32")')


def around(text):
    """Some Python, with `WIDE` in the place of `HERE`."""
    text = dedent(text)
    line = next(line for line in text.split("\n") if "HERE" in line)
    return text.replace(line, indent(WIDE, line.removesuffix("HERE")))


@pytest.mark.parametrize(
    "text",
    [
        "WIDTH = 8\nHERE",
        "WIDTH = 1\nWIDTH = 8\nHERE\nWIDTH = 2",
        "def test():\n    HERE\nWIDTH = 8",
        "WIDTH = 1\ndef test():\n    half, other = 4, 5\n    WIDTH = half * 2\n    HERE",
        "WIDTH = 8\nclass TestIt:\n    WIDTH = 1\n    def test(self):\n        HERE",
        "WIDTH = 1\nclass TestIt:\n    WIDTH = 8\n    HERE",
        "async def test():\n    WIDTH = 8\n    with a() as b:\n        for c in b:\n            HERE",
        "def twice(n):\n    return 2 * n\nWIDTH = twice(4)\nif __name__ == '__main__':\n    HERE",
        "def make(sizes):\n    return lambda: sizes[0]\ng = make([8])\ng()\nWIDTH = g()\nHERE",
        "SIZES = {'w': [8]}\nWIDTH = SIZES['w'][0] * len(SIZES)\nHERE",
        "SIZES = {'w': 8}\nfor key in SIZES:\n    use(SIZES[key])\nWIDTH = SIZES['w']\nHERE",
        "try:\n    from rx.script import R\nexcept ImportError:\n    from script import R\nWIDTH = 8\nHERE",
    ],
)
def test_a_name_that_the_text_gives_is_known(text):
    document = Document(around(text))
    assert (labels(document), document.diagnostics()) == (["y: (8,) float32"], [])


@pytest.mark.parametrize(
    "text",
    [
        "from sizes import WIDTH\nHERE",
        "from sizes import *\nHERE",
        "WIDTH = 8\nfrom sizes import *\nHERE",
        "from . import WIDTH\nHERE",
        "WIDTH = 8\ndef test(WIDTH):\n    HERE",
        "import numpy as np\nWIDTH = np.random.randint(9)\nHERE",
        "WIDTH = int(input())\nHERE",
        "for WIDTH in (1, 2):\n    HERE",
        "WIDTH = 8\nfor i in range(2):\n    HERE\n    WIDTH = 9",
        "WIDTH = 8\nif flag():\n    WIDTH = 9\nHERE",
        "WIDTH = 8\nWIDTH += 1\nHERE",
        "WIDTH = 8\ndef test():\n    HERE\nWIDTH = 9",
        "WIDTH = 8\ndef grow():\n    global WIDTH\n    WIDTH = 9\ngrow()\nHERE",
        "WIDTH = 8\nprint(WIDTH := 9)\nHERE",
        "WIDTH = 8\nglobals()['WIDTH'] = 9\nHERE",
        "sizes = [8]\nsizes.insert(0, 9)\nWIDTH = sizes[0]\nHERE",
        "sizes = [8]\nother = sizes\nother[0] = 9\nWIDTH = sizes[0]\nHERE",
        "sizes = [8]\nshuffle(sizes)\nWIDTH = sizes[0]\nHERE",
        "sizes = [[8]]\nshuffle(sizes[0])\nWIDTH = sizes[0][0]\nHERE",
        "import rx\nWIDTH = rx.tir.Var('n', 'int64')\nHERE",
        "WIDTH = 8\ndef g(a=(WIDTH := 9)): ...\nHERE",
        "WIDTH = 8\nwith pytest.raises(E):\n    fail()\n    WIDTH = 9\nHERE",
        "WIDTH = 8\nexec('WIDTH, b = 9, 1')\nHERE",
        "locals()['WIDTH'] = 9\nHERE",
        "a = b = [8]\nb[0] = 9\nWIDTH = a[0]\nHERE",
        "pairs = zip([1], [2])\nlist(pairs)\nWIDTH = len(list(pairs))\nHERE",
        "sizes = (n for n in [8])\ntuple(sizes)\nWIDTH = sum(sizes)\nHERE",
        "def g(seen=[]):\n    seen.append(1)\n    return len(seen)\ng()\nWIDTH = g()\nHERE",
        "import math\nWIDTH = math.isqrt(64)\nHERE",
        "def make():\n    s = [8]\n    return lambda: s\ng = make()\ng()[0] = 9\nWIDTH = g()[0]\nHERE",
        "def make(s):\n    return [lambda: s.pop()]\ng = make([8, 9])\ng[0]()\nWIDTH = g[0]()\nHERE",
        "g = lambda s=[8, 9]: s.pop()\ng()\nWIDTH = g()\nHERE",
        "pop = [8, 9].pop\npop()\nWIDTH = pop()\nHERE",
        "def show(s):\n    s[0] = 9\nsizes = [8]\nshow(sizes)\nWIDTH = sizes[0]\nHERE",
        "from tools import print\nsizes = [8]\nprint(sizes)\nWIDTH = sizes[0]\nHERE",
    ],
)
def test_a_name_that_only_a_run_could_give_is_unknown_and_no_error(text):
    document = Document(around(text))
    assert (document.hints(), document.diagnostics()) == ([], [])
    assert len(document.outline()) == 1


def test_a_name_that_nothing_gives_is_an_error():
    assert messages(around("def other():\n    WIDTH = 8\nHERE")) == ["`WIDTH` is not defined"]


@pytest.mark.parametrize(
    ("before", "statement"),
    [
        ("import numpy as np", "y = x + R.const(np.ones(4, 'float32'))"),
        ("from tvm import relax", "y = relax.op.add(x, x)"),
        ("from layers import block", "y = block(x)"),
        ("", "y = getattr(R, 'exp')(x)"),
        ("", "y = x.astype('float%d' % 16)"),
        ("", "y = x.astype('FLOAT16'.lower())"),
        ("def g(v):\n    try:\n        return v\n    finally:\n        pass", "y = g(x)"),
        ("import rx\n@rx.op.operator('relax.swish')\ndef swish(v): ...", "y = R.swish(x)"),
        ("from my_operators import relu7", "y = R.nn.relu7(x)"),
        ("def g(v):\n    return v\ng.scale = 2", "y = g(x) * g.scale"),
        ("R.twice = lambda v: v + v", "y = R.twice(x)"),
        ("import my_operators", "y = R.hadamard(x)"),
        ("from flags import FLAG", "if FLAG:\n    y = x\nelse:\n    y = R.sum(x)"),
        ("from flags import FLAG", "with R.dataflow():\n    y = x + FLAG\n    R.output(y)"),
    ],
)
def test_what_python_could_do_is_no_error_and_the_rest_is_still_read(before, statement):
    text = before + "\n" + function(f"{statement}\nz = R.exp(x)\nw = R.exxp(x)\nreturn y + y")
    assert messages(text) == ["`R` has no attribute `exxp`"]
    assert labels(Document(text))[-1] == "z: (n, 4) float32"


@pytest.mark.parametrize(
    "statement",
    [
        'I.module_global_infos({"vdevice": [I.vdevice(TARGET)]})',
        'I.module_global_infos({"vdevice": TARGET})',
    ],
)
def test_devices_that_are_unknown_are_not_missing(statement):
    member = function("return x", 'x: R.Tensor((4,), "float32", "llvm")')
    text = (
        f"def test(TARGET):\n  @I.ir_module\n  class M:\n    {statement}\n{indent(member, '    ')}"
    )
    assert messages(text) == []


def test_an_unknown_option_or_attribute_breaks_no_rule():
    body = 'R.print(x, format="{}")\nreturn x'
    assert len(messages(function(body))) == 1
    assert messages("from a import b\n" + function(body).replace("ion", "ion(pure=b)", 1)) == []
    assert messages("from a import b\n" + function("R.func_attr(b)\n" + body)) == []


def test_other_libraries_decorators_and_files_are_left_alone():
    assert messages("import tensorflow as R\n" + function("return nothing")) == []
    assert messages("def broken(:\n") == []


def test_a_tuple_stays_pythons_in_a_function_that_is_partly_unknown():
    body = "y = x + x\npair = y, 0.5\nif unknown(x):\n    pair = x, 1\nreturn pair[0] * pair[1]"
    document = Document("from elsewhere import unknown\n" + function(body))
    after = document.edited(document.annotate())
    assert "y: R.Tensor" in after and "pair:" not in after


def test_nothing_is_executed(tmp_path):
    mark = tmp_path / "mark"
    write = f"open({str(mark)!r}, 'w')"
    text = f"{write}\nk = {write}\n" + function(f"y = {write}\nz = k\nreturn x")
    document = Document(text)
    document.diagnostics(), document.hover(4, 4), document.annotate()
    assert not mark.exists()


def printed_by(code, text):
    environment = os.environ | {"PYTHONPATH": str(Path(rx.__file__).parents[1])}
    command = [sys.executable, "-c", dedent(code), text]
    return subprocess.check_output(command, text=True, env=environment).split()


def test_the_analysis_needs_no_protocol_library():
    code = "import sys, rx.lsp; rx.lsp.Document(sys.argv[1]).hints(); print(*sys.modules)"
    assert {"pygls", "lsprotocol"}.isdisjoint(printed_by(code, CHAIN))


def test_an_old_version_is_freed_without_a_scan_of_old_objects():
    """In a process of its own, since caches here would drop what other tests have made."""
    code = """
        import gc, sys, rx.lsp
        document = rx.lsp.Document(sys.argv[1])
        gc.collect()
        gc.disable()
        document = rx.lsp.Document(sys.argv[1].replace("return x", "return -x"), document)
        gc.collect(0)
        print(gc.collect())
    """
    text = MODULE + indent(function("y = M.helper(x)\n" * 100 + "return y"), "    ")
    assert printed_by(code, text) == ["0"]


# Half-typed code


def test_hints_stay_while_a_line_is_typed():
    document, line = Document(CHAIN), "y = R.reshape(y, (-1, 4))"
    for length in range(len(line) + 1):
        text = CHAIN.replace("    z =", f"    {line[:length]}\n    z =")
        document = Document(text, document)
        assert set(labels(document)) >= {*CHAIN_HINTS} or not document.diagnostics(), text
        assert {found.range.start.line for found in document.diagnostics()} <= {3, 4}, text


@pytest.mark.parametrize(
    "text",
    [
        CHAIN.replace("def f(x", "def f(, x"),
        CHAIN.replace("R.exp(x)", 'R.exp("x)'),
        CHAIN.replace("R.exp(x)", '"""R.exp(x)'),
        CHAIN.replace("    z", "    with R.dataflow():\n    z"),
        CHAIN.replace("    z", "    if\n    z"),
        CHAIN.replace("    z", "      v = 1\n    z"),
        CHAIN.replace("R.exp", "R."),
        CHAIN + "\0",
    ],
)
def test_broken_text_has_one_error_and_the_last_good_hints(text):
    document = Document(text, Document(CHAIN))
    assert (len(document.diagnostics()), labels(document)) == (1, CHAIN_HINTS)


def test_the_rest_of_a_broken_file_is_read():
    text = function("a = R.add(x,\nb = a + a\nc = x +\nd = R.exxp(x)\ne = x + x\nreturn b")
    document = Document(text)
    assert [found.range.start.line for found in document.diagnostics()] == [2, 4, 5]
    assert labels(document) == ["e: (n, 4) float32"]


def test_hints_go_when_shapes_conflict():
    text = CHAIN.replace("R.exp(x)", "R.matmul(x, x[0, :3])")
    assert Document(text, Document(CHAIN)).hints() == []


# Places


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("start", ["", "\ufeff", "# \f \u2028 😀\n"])
def test_columns_count_characters(start, newline):
    text = start + function('é = R.str("😀"); 数 = x + x; R.exxp(x)\nz = "😀" +\nreturn x')
    document = Document(text.replace("\n", newline))
    hint, (misspelt, broken) = document.hints()[1], document.diagnostics()
    assert (hint.position.line, hint.position.column) == place(text, "数^")
    assert (misspelt.range.start.line, misspelt.range.start.column) == place(text, "^R.exxp")
    assert (broken.range.start.line, broken.range.start.column) == place(text, '" +^')
    assert "数: R.Tensor" in document.hover(*place(text, "^数")).markdown


def test_a_notebook_shares_names_and_passes_over_magics():
    cells = [
        "%load_ext autoreload\n!pip install (x\nWIDTH = 8\nR.add?\nrest = (5\n% 3)",
        "%%bash\nWIDTH = 9 (",
        "%%time\n" + WIDE,
        "WIDTH = !nproc\n" + WIDE,
        "WIDTH = 2\n%time WIDTH = 3\n" + WIDE,
        WIDE.replace("WIDTH", "rest"),
    ]
    document = Document(cells)
    assert (labels(document), document.diagnostics()) == (
        ["y: (8,) float32", "y: (2,) float32"],
        [],
    )
    assert document.hints()[0].position.line == document.cell_starts[2] + 3
    assert messages(["%run sizes.py", WIDE]) == []


@pytest.mark.parametrize(
    "tail", ['"\\' * 20_000, "(" * 20_000, "x = (\n" * 100, "x = " + "-" * 9000], ids=len
)
def test_text_that_is_far_from_python_is_an_error(tail):
    assert Document([CHAIN, tail]).diagnostics()


def test_limits_are_warnings():
    (found,) = Document(function("for i in range(30_000):\n    pass\nreturn x")).diagnostics()
    assert found.severity == "warning"
    assert "20,000 steps" in found.message
    (found,) = Document(CHAIN + "#" * _document.LONGEST_DOCUMENT).diagnostics()
    assert "more than 2,097,152 characters" in found.message
    with pytest.raises(rx.KindError, match="must be a string"):
        Document(CHAIN.encode())


# Hover, outline and annotations

PRODUCT = function(
    'y = R.matmul(x, w)\nu = R.match_cast(R.unique(y), R.Tensor(("k",), "float32"))\nreturn u',
    f'{MATRIX}, w: R.Tensor(("m", "n * 2"), "float32")',
)


@pytest.mark.parametrize(
    ("marked", "parts"),
    [
        ("^y =", ['y: R.Tensor((n, n * 2), dtype="float32")', "`m == 4` (line 3)"]),
        ("unique(^y)", ["y: R.Tensor((n, n * 2)", "`n` is bound by dimension 0 of `x`, on line 2"]),
        ("^w:", ["w: R.Tensor((m, n * 2)"]),
        ('"^n * 2"', ["n: T.int64", "`n` is bound by dimension 0 of `x`"]),
        ('"^m"', ["dimension 0 of `w`", "Checked at run time:\n- `m == 4`"]),
        ('"^k"', ["dimension 0 of `u`, on line 4"]),
        ("R.^matmul", ["R.matmul(x1, x2, out_dtype=None)", "The matrix product"]),
        ("unique^(y)", ['R.Tensor(dtype="float32", ndim=1)']),
        ("def ^f", ["`m == 4`", "-> R.Tensor("]),
    ],
)
def test_hover(marked, parts):
    markdown = Document(PRODUCT).hover(*place(PRODUCT, marked)).markdown
    assert [part for part in parts if part not in markdown] == []


def test_hover_tells_the_statements_of_a_line_apart():
    text = function("""s = R.str("it's"); a = R.reshape(x, (8,)); b = R.exp(x)\nreturn b""")
    first, second = (Document(text).hover(*place(text, f"^{name} =")).markdown for name in "ab")
    assert "n == 2" in first
    assert "b: R.Tensor((n, 4)" in second and "n == 2" not in second


def test_hover_finds_a_size_that_a_cast_with_no_name_binds():
    cast = 'R.match_cast(R.unique(x), R.Tensor(("m",), "float32"))'
    text = function(f'{cast}\ny = R.zeros((4, m), "int8")\nreturn x')
    shown = Document(text).hover(*place(text, "^y =")).markdown
    assert "`m` is bound by dimension 0 of the `match_cast`, on line 3" in shown


@pytest.mark.parametrize(("name", "written"), [("जोड़", "जोड़"), ("fi", "ﬁ")])
def test_an_edit_reaches_the_callers_of_a_function_of_any_name(name, written):
    caller = indent(function(f"y = M.{written}(x)\nreturn y"), "    ")
    text = MODULE.replace("helper", name) + caller
    document = Document(text.replace("return x", "return R.sum(x)"), Document(text))
    assert labels(document) == ["y: () float32"]


def test_hover_shows_an_operator_after_a_mistake_and_nothing_for_what_is_unknown():
    text = "from a import b\n" + function("y = b(R.exp(x))\nreturn R.nn.relu(y)")
    document = Document(text)
    assert "R.exp(" in document.hover(*place(text, "R.^exp")).markdown
    assert document.hover(*place(text, "relu(^y)")) is None
    assert document.hover(0, 0) is document.hover(99, 0) is document.hover(3, 99) is None


def test_the_outline():
    kernel = "@T.prim_func\ndef zero(A: T.Buffer((1,))):\n    A[0] = 0\n"
    (module,) = Document("@I.ir_module\nclass M:\n" + indent(kernel + CHAIN, "    ")).outline()
    assert [(s.name, s.kind, s.detail) for s in (module, *module.children)] == [
        ("M", "module", ""),
        ("zero", "kernel", "(A)"),
        ("f", "function", "(x)"),
    ]
    assert [f"{s.name}: {s.detail}" for s in module.children[1].children] == CHAIN_HINTS


def test_annotations_are_written_so_that_python_can_run_the_file(tmp_path):
    text = "from rx.script import R\n" + PRODUCT.replace("):\n", ",  # (a):\n):\n", 1) + CHAIN
    document = Document(text)
    after = document.edited(document.annotate(3))
    assert after.endswith(CHAIN)
    assert 'y: R.Tensor(("n", "n * 2"), "float32") = R.matmul' in after
    assert '\n) -> R.Tensor(("?",), "float32"):' in after
    assert Document(after).annotate(3) == []
    (tmp_path / "after.py").write_text(after)
    exec(compile(after, str(tmp_path / "after.py"), "exec"), {})


def test_sizes_from_outside_are_annotated_by_their_names():
    text = "n = T.int64()\n" + function("y = x + x\nreturn y", 'x: R.Tensor((n,), "int8")')
    document = Document(text)
    assert 'y: R.Tensor((n,), dtype="int8") =' in document.edited(document.annotate())
