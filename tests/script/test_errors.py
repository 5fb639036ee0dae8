import traceback

import pytest
from support.scripts import MATRIX, parse

import rx
from rx.script import relax as R

PARAMS = f'{MATRIX}, w: R.Tensor((3, 7), "float32"), c: R.Tensor((), "bool")'
BLOCK = "with R.dataflow():\n    "


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ('y: R.Tensor((3,), "float32") = R.mean(w, axis=0)\nreturn y', 1, ["`y`", "7, not 3"]),
        ('y: R.Tensor((3, 7), "int32") = R.exp(w)\nreturn y', 1, ["float32, not int32"]),
        ("y = x\nreturn y + w", 2, ["R.add", "(n, 4)", "(3, 7)"]),
        ('k = T.int64()\nreturn R.zeros((k,), "int8")', 2, ["`k`", "match_cast"]),
        (BLOCK + "R.print(x)\nreturn x", 2, ["R.print", "dataflow"]),
        (BLOCK + "y = R.exp(x)\nreturn y", 3, ["R.output(y)"]),
        (BLOCK + "return x", 1, ["R.output"]),
        (BLOCK + "if c:\n        y = x\nreturn x", 2, ["R.where"]),
        (BLOCK + "y = x\n    R.output(y)\n    z = y\nreturn y", 4, ["after `R.output`"]),
        (BLOCK + "R.output(x)\nreturn x", 2, ["no variable of this block"]),
        ("return x\nreturn w", 2, ["never runs"]),
        ("R.print(x)\nreturn x", 1, ["pure=False"]),
        ("return R.matmull(x, x)", 1, ["R.matmul`"]),
        ("return R.relu(x)", 1, ["R.nn.relu"]),
        ("total = x\nreturn totl", 2, ["did you mean `total`"]),
        ("return R.exp(x, x)", 1, ["exp", "argument"]),
        ("return R.split(x, 2, dim=1)", 1, ["'dim'", "`axis`"]),
        ("return x.transpose(0, 1)", 1, ["`transpose`", "R.permute_dims"]),
        ("return R.cat((x, x))", 1, ["R.concat"]),
        ("R.exp(x)\nreturn x", 1, ["never used"]),
        ("while c:\n    x = x + 1\nreturn x", 1, ["`while`", "recursive"]),
        ("x[0] = 1\nreturn x", 1, ["immutable"]),
        ("if c:\n    y = x\nreturn y", 3, ["only one arm"]),
        ("if x > 0:\n    x = -x\nreturn x", 1, ["one boolean"]),
        ("for i in range(n):\n    x = x + 1\nreturn x", 1, ["compile time"]),
        ("a, b, d = R.split(x, 2, axis=1)\nreturn a", 1, ["2 values into 3"]),
        ('return R.match_cast(w, R.Tensor((3, 8), "float32"))', 1, ["7, not 8"]),
        ('return R.astype(x, "int32") * 0.5', 1, ["0.5", "int32"]),
        ("y = (x +\nreturn y", 1, ["invalid Python"]),
        ('return R.zeros((9**9**9,), "int8")', 1, ["bits"]),
        ("for i in range(10**9):\n    x = x + 1\nreturn x", 1, ["unroll"]),
        ("y = [0] * 10**10\nreturn x", 1, ["items"]),
        ("y = x.__class__\nreturn x", 1, ["`__class__`"]),
        ('y = open("file")\nreturn x', 1, ["`open` is not defined"]),
    ],
)
def test_a_mistake_is_named_at_its_line(body, line, words):
    with pytest.raises(rx.Error) as caught:
        parse(body, PARAMS)
    text = str(caught.value)
    assert caught.value.span.line == line + 2
    assert all(word in text for word in [*words, "^"]), text
    assert rx.BlockBuilder.current() is None


def test_a_wrong_return_annotation_says_where_the_size_came_from():
    with pytest.raises(ValueError, match=r"n, not n \+ 1\nnote: `n` is dimension 0 of `x`"):
        parse("return x", returns=' -> R.Tensor(("n + 1", 4), "float32")')


def test_a_kernel_call_is_checked_against_the_kernel():
    text = """
        @I.ir_module
        class Module:
            @T.prim_func
            def copy(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
                B[0] = A[0]

            @R.function
            def main(x: R.Tensor((5,), "float32")):
                return R.call_tir(Module.copy, (x,), R.Tensor((4,), "float32"))
    """
    with pytest.raises(ValueError, match="`copy`.*dimension 0 of `x` is 5, not 4"):
        rx.script.from_source(text)


def test_the_traceback_ends_at_the_users_line():
    with pytest.raises(rx.Error) as caught:

        @R.function
        def f(x: R.Tensor((2,), "float32"), y: R.Tensor((3,), "float32")):
            return x + y

    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.filename, last.line) == (__file__, "return x + y")


def test_a_dimension_string_is_never_executed(tmp_path):
    marker = tmp_path / "ran"
    with pytest.raises(rx.Error):
        R.Tensor((f"__import__('pathlib').Path({str(marker)!r}).touch()",))
    assert not marker.exists()


def test_an_error_in_a_macro_names_the_line_that_called_it():
    text = """
@R.macro
def project(v, w):
    product = v @ w
    return product

@R.function
def f(x: R.Tensor((2, 3), "float32"), w: R.Tensor((3, 4), "float32")):
    y = project(x, w)
    return project(y, w)
"""
    with pytest.raises(rx.ShapeError, match="called from <script>:10") as caught:
        rx.script.from_source(text)
    assert caught.value.span.line == 4


@pytest.mark.parametrize(
    ("decorator", "line", "remedy"),
    [
        ("R.function", "y: Tensor((2,), 'int8') = x", "did you mean `R.Tensor`?"),
        ("R.function", "y: Object = x", "did you mean `R.Object`?"),
        ("R.function", "expr = x; y = exp(x)", "did you mean `R.exp`?"),
        ("R.function", "y = relu(x)", "did you mean `R.nn.relu`?"),
        ("R.function", "y = nn.relu(x)", "did you mean `R.nn`?"),
        ("R.function", "n = int64()", "did you mean `T.int64`?"),
        ("R.function", "module_attrs({})", "did you mean `I.module_attrs`?"),
        ("T.prim_func", "y = exp(1.0)", "did you mean `T.exp`?"),
        ("T.prim_func", "for i in grid(2): pass", "did you mean `T.grid`?"),
        ("R.function", "outputs = x; y = output", "did you mean `outputs`?"),
        ("R.function", "y = R.zeros((n,), 'int8')", "if it is a size, declare it: `n = T.int64()`"),
        (
            "R.function",
            "y = R.zeros((size,), 'int8')",
            "write `R.size`; or if it is a size, declare it: `size = T.int64()`",
        ),
    ],
)
def test_a_bare_name_is_sought_in_the_dialects(decorator, line, remedy):
    kind = "R.Object" if decorator == "R.function" else "T.handle"
    errors = rx.script.read_source(
        f"@{decorator}\ndef f(x: {kind}):\n    {line}\n    return"
    ).errors
    assert errors[0].remedy == remedy
