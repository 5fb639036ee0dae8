"""Definitions, references and renaming. In a case, `§` marks each use of the name."""

from textwrap import indent

import pytest
from support.editing import function, place

import rx
from rx.lsp import Document


def module(*members):
    return "@I.ir_module\nclass M:\n" + indent("".join(members), "    ")


def named(name, *args):
    return function(*args).replace("def f(", f"def {name}(")


SIZED = 'x: R.Tensor(("§n", 4), "float32")'
KERNEL = """@T.prim_func
def §add(a: T.handle):
    n = T.int64()
    A = T.match_buffer(a, ("n", 4))
    with T.sblock("add"):
        A[0, 0] = 0
"""
MAKER = "def make():\n" + indent(module(function("return x")) + "return M\n", " ")
CASES = {
    "variable": function("§y = x + x\nz = §y * §y\n§y += z\nreturn §y") + function("y = x\nreturn y"),
    "parameter": function("return R.exp(§x)", "§x: R.Tensor") + "f(§x=1)\nother(x=2)\n",
    "both arms": function("if c:\n    §y = x\nelse:\n    §y = -x\nreturn §y", "x: R.Tensor, c: R.Prim('bool')"),
    "comprehension": function("i = x\nys = [R.exp(§i) for §i in (i, i)]\nreturn ys[0], i"),
    "around a lambda": function("§y = x\ng = lambda y=§y: y\nh = lambda: §y\nreturn g(), h()"),
    "helper's keyword": function("def g(§v):\n    return §v\nreturn g(§v=x)"),
    "shape variable": function('return R.match_cast(x, R.Tensor(§s, "int8"))', '§s: R.Shape(ndim=1), x: R.Tensor("§s", "int8")'),
    "size": function(
        """
        R.func_attr({"tir_var_upper_bound": {"§n": 8}})
        §n, m = T.int64(), T.int64()
        y: R.Tensor(("§n * 2", 4), "float32") = R.concat([x, x])
        z: "R.Tensor((§n * 8,), 'float32')" = R.reshape(y, (§n * 8,))
        s = R.str("n")
        return R.reshape(z, R.shape(["§n+§n", 4]))
        """,
        SIZED + ', w: R.Tensor[("T.max(§n, 1)", "m"), "int8"], p: R.Prim("int64", value="§n")',
        ' -> R.Tensor(("2 * §n", 4), "float32")',
    )
    + function("return x"),
    "size with no declaration": "n = 3\n" + function("return R.reshape(x, (§n, 4))", SIZED),
    "size that the body declares": function("§n = T.int64()\nreturn x", "x: R.Tensor((§n,))"),
    "size beside a tensor": function("n = x + x\nreturn n", SIZED),
    "tensor beside a size": function("§n = x + x\nreturn §n"),
    "size in a local function": function(
        named("g", "§n = T.int64()\nreturn R.reshape(x, (4, §n))", SIZED) + "return g(x)", SIZED
    ),
    "size in a kernel": KERNEL.replace("§", "").replace("n =", "§n =").replace('"n"', '"§n"'),
    "kernel's scalar": '@T.prim_func\ndef k(A: T.Buffer(("§n",)), §n: T.int64):\n    A[§n - 1] = 0\n',
    "module's function": module(
        named("§g", 'R.func_attr({"global_symbol": "§g"})\nreturn x'),
        function('cls = M\nreturn cls.§g(x), M.§g(x), §g(x), cls["§g"](x)'),
    )
    + 'M["§g"].show(), M.§g\n'
    + module(named("g", "return x"), function("return M.g(x)")).replace("M", "N"),
    "kernel named as an operator": module(
        KERNEL, function('return R.add(x, R.call_tir(M.§add, (), R.Tensor((2, 4), "float32"))[0])')
    ),
    "unknown fixture": "def test(dtype):\n"
    + indent(function("y = R.reshape(x, (§n * 4,))\nreturn y", 'x: R.Tensor(("§n", 4), dtype)'), "  "),
    "after a mistake": function("§y = R.exxp(x)\nreturn §y"),
    "non-ASCII": function('s = R.str("😀"); §é = x; return §é, s'),
    "macro": "@R.macro\ndef twice(§v):\n    return §v + §v\n" + function("return twice(§v=x)"),
}  # fmt: skip


@pytest.mark.parametrize("marked", CASES.values(), ids=CASES)
def test_each_use_finds_all_and_renames_them(marked):
    text, pieces = marked.replace("§", ""), marked.split("§")
    starts = ["".join(pieces[:count]).split("\n") for count in range(1, len(pieces))]
    places = [(len(lines) - 1, len(lines[-1])) for lines in starts]
    document = Document(text)
    assert len(document.diagnostics()) == ("exxp" in text)
    for line, column in places:
        found = document.references(line, column)
        assert [(use.start.line, use.start.column) for use in found] == places
    old = document.text.split("\n")[line][column : found[-1].end.column]
    renamed = document.edited(document.rename(line, column, "new"))
    assert renamed == marked.replace(f"§{old}", "new")


@pytest.mark.parametrize(
    ("text", "marked", "new", "reason"),
    [
        (function("y = x\nreturn y"), "^y =", "x", "in use already, on line 2"),
        (function("y = x\nreturn y"), "^y =", "n", "in use already"),
        (function("y = x\nreturn y"), "^y =", "R", "in use already"),
        (function("y = x\nreturn y"), "^y =", "for", "no name"),
        (function("y = x\nreturn y"), "^y =", "a b", "no name"),
        (function("y = x\nz = (y +\nreturn y"), "^y =", "w", "line 4 may or may not"),
        ("K = 1\n" + function("return x * K"), "* ^K", "w", "no variable"),
        (function('dims = ("n", 4)\nreturn R.match_cast(x, R.Tensor(dims))'), '"^n"', "m", "would change"),
        (function('return R.match_cast(x, R.Tensor(("\\x6e", 4)))'), '"^n"', "m", "would change"),
        ("from a import S\n" + function("return R.match_cast(x, R.Tensor(S))"), '"^n"', "m", "line 4 may"),
        ('from a import b\nS = "n"\n' + function("return b(x)"), '("^n"', "m", "line 2 may"),
        (function("return x") + 'f.bind_symbolic_vars({"n": 4})', '"^n"', "m", "line 4 may"),
        (function("return x") + "rx.run(f, x=1)", "(^x", "y", "line 4 may"),
        (function("y = x\nreturn y"), "^y =", "__debug__", "no name"),
        (function('R.func_attr({"tir_var_upper_bound": dict(n=8)})\nreturn x'), '"^n"', "m", "would change"),
        ('B = {"n": 8}\n' + function('R.func_attr({"tir_var_upper_bound": B})\nreturn x'), '("^n"', "m", "would change"),
        (function("return x") + "g = f\ng(x=1)", "(^x", "y", "line 5 may"),
        (function("return x") + 'given = {"x": 1}\nf.bind_params(given)', "(^x", "y", "line 4 may"),
        (module(function("return x")) + 'vm = VM(M)\nvm["f"](x=1)', "(^x", "y", "line 7 may"),
        ("class C:\n" + indent(function("return x"), " ") + "C.f(x=1)", "(^x", "y", "line 5 may"),
        (MAKER + 'make()["f"]', "def ^f", "g", "line 8 may"),
        ("@pytest.fixture\n" + MAKER + 'def test(make):\n make["f"]', "def ^f", "g", "line 10 may"),
        (module(function("return x")), "def ^f", "script", "in use already, by every module"),
        (module(named("clone", "return x")) + "M.clone()", "def ^clone", "g", "line 6 may"),
        (
            module(named("pattern", "return x"), named("replacement", "return x")).replace("I.ir_module", "R.rewriter"),
            "def ^pattern", "g", "by their names",
        ),
        *((module(named("main", "return x")) + use, "def ^main", "g", "line 6 may start")
          for use in ("rx.run(M, 1)", "other = M.clone()", "M[entry]")),
        (module(function("return x"), named("g", "return x")) + "rx.run(M, 1)", "def ^f", "main", "by default"),
        (module(function("return x")) + 'vm["f"](1)', "def ^f", "g", "line 6 may"),
        (module(function('return R.call_pure_packed("f", x)')), "def ^f", "g", "line 5 may"),
        (
            "@R.macro(hygienic=False)\ndef m():\n    return x\n" + function("return m()"),
            "f(^x", "y", "would change",
        ),
    ],
)  # fmt: skip
def test_a_rename_that_could_change_the_program_is_refused(text, marked, new, reason):
    with pytest.raises(rx.Error, match=reason):
        Document(text).rename(*place(text, marked), new)


def test_main_is_renamed_where_nothing_starts_from_it_by_default():
    text = module(named("main", "return x")) + 'M.show(), print(M), M.main, M["main"]'
    document = Document(text)
    edits = document.rename(*place(text, "def ^main"), "g")
    assert document.edited(edits) == text.replace("main", "g")
    with pytest.raises(rx.UnsupportedError, match="line 1 of code cell 2 may start"):
        Document([text, "%timeit rx.run(M, 1)"]).rename(*place(text, "def ^main"), "g")


def test_a_magic_may_use_a_name():
    text = module(function("y = x\nreturn y"))
    document = Document([text, "%timeit M.f(y)"])
    with pytest.raises(rx.UnsupportedError, match="line 1 of code cell 2 may"):
        document.rename(*place(text, "def ^f"), "g")
    assert len(Document([text, "%timeit y"]).rename(*place(text, "^y ="), "z")) == 2


def test_definitions():
    body = """
        y = x + x
        y = y * K
        if c:
            z = y
        else:
            z = M.g(y)
        return R.reshape(z, (n * 4,))
    """
    params = 'w: R.Tensor(("n * 2",)), x: R.Tensor(("n", 4), "float32"), c: R.Prim("bool")'
    text = "K = 2\n" + module(named("g", "return a", "a: R.Tensor"), function(body, params))
    document = Document(text)

    def targets(marked):
        return [
            (to.start.line, to.start.column) for to in document.definition(*place(text, marked))
        ]

    assert targets("= ^y * K") == [place(text, "^y = x")]
    assert targets("z = ^y") == [place(text, "^y = y")]
    assert targets("reshape(^z") == [place(text, "^z = y"), place(text, "^z = M")]
    assert targets("= ^x + x") == [place(text, "^x: R")]
    assert targets("(^n * 4") == targets('"^n * 2') == [place(text, '"^n", 4')]
    assert targets("M.^g") == [place(text, "def ^g")]
    assert targets("* ^K") == [(0, 0)]
    assert targets("R.^reshape") == []
    assert len(document.references(*place(text, "^z = y"), with_definitions=False)) == 1
