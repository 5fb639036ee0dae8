"""What people are shown is shorter than `script()`, and still reads back as the same program."""

import ast
import inspect
from math import inf, nan

import numpy as np
import pytest
from support.operators import all_cases
from support.pages import Page

import rx
from rx.script import R, T, from_source

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
EDGES = [0.0, -0.0, 0.1, -1e-5, 1 / 3, 1e22, 1e23, 2.0**-149, 5e-324, 1.7e308, inf, -inf, nan]
x = rx.Var("x", R.Tensor((1, 4, 4, 4), "float32"))


def read_back(function):
    text = function.script(concise=True)
    rx.assert_structural_equal(from_source(text), function)
    return text


def returning(value):
    builder = rx.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(value))
    return builder.get()["main"]


def test_every_operator_reads_back_and_states_no_default():
    for case in all_cases().values():
        function = case.function()[0]
        makers = {f"R{op.name[5:]}": op.get_attr("FMake") for op in case.operators}
        for call in ast.walk(ast.parse(read_back(function))):
            if isinstance(call, ast.Call) and (make := makers.get(ast.unparse(call.func))):
                parameters = inspect.signature(make).parameters
                for keyword in call.keywords:
                    default = getattr(parameters.get(keyword.arg), "default", ...)
                    assert ast.unparse(keyword.value) != repr(default), ast.unparse(call)


@pytest.mark.parametrize(
    "text",
    [
        "R.matmul(x, x)",
        "R.matmul(x, x, out_dtype='float16')",
        "R.permute_dims(x)",
        "R.sum(x, keepdims=True)",
        "R.tril(x)",
        "R.tril(x, R.prim_value(1))",
        "R.nn.conv2d(x, x, strides=[2, 2], data_layout='NHWC')",
        "R.nn.conv2d(x, x, data_layout='NHWC', out_layout='NCHW')",
        "R.nn.rms_norm(x, x, epsilon=1e-06)",
        "R.nn.leakyrelu(x, alpha=-0.0)",
    ],
)
def test_a_call_shows_as_one_would_write_it(text):
    assert eval(text).script(concise=True) == text.replace("'", '"')


def test_a_users_operator_has_its_own_defaults():
    @rx.op.operator("relax.concise_scale", decompose=lambda x, *, by: x * by)
    def scale(x, by=None):
        return rx.op.make_call(scale, x, by=float(x.struct_info.ndim) if by is None else by)

    row = rx.Var("row", R.Tensor((4,), "float32"))
    both = rx.Tuple([scale(x, 4.0), scale(row, 4.0)]).script(concise=True)
    assert both == "(R.concise_scale(x), R.concise_scale(row, by=4.0))"


def elements(dtype):
    """The edges of a dtype, each power of two of a narrow one, and some at random."""
    limits, numpy = rx.DataType(dtype).finfo, rx.DataType(dtype).numpy
    edges = [*EDGES, *map(float, (limits.max, limits.tiny, limits.smallest_subnormal, limits.eps))]
    powers = [2.0**k for k in range(-133, 128, 1 if dtype in NARROW else 9)]
    drawn = np.random.default_rng(0).integers(0, 256, 40 * numpy.itemsize, "uint8").view(numpy)
    with np.errstate(all="ignore"):
        return np.concatenate([np.array(edges + powers).astype(numpy), drawn[drawn == drawn]])


@pytest.mark.parametrize("dtype", [*NARROW, "float32", "float64"])
def test_constants_read_back(dtype):
    read_back(returning(rx.Tuple(list(map(rx.const, np.array_split(elements(dtype), 2))))))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_element_has_the_digits_that_numpy_finds(dtype):
    for value in elements(dtype):
        if np.isfinite(value) and not (float(value).is_integer() and abs(float(value)) < 1e16):
            shortest = float(np.format_float_scientific(value))
            assert rx.const(value).script(concise=True) == f'R.const({shortest!r}, "{dtype}")'


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_literals_of_a_kernel_read_back(dtype):
    literals = [rx.tir.FloatImm(dtype, value) for value in EDGES]

    @T.prim_func
    def fill(A: T.Buffer((len(EDGES),), dtype)):
        for i, literal in enumerate(literals):
            A[i] = literal

    assert f"= T.{dtype}(0.1)\n" in read_back(fill)


def test_attributes_read_back():
    for value in EDGES:
        read_back(returning(R.nn.leakyrelu(x, value)).with_attr("scales", [value, {"a": value}]))


def test_people_get_the_concise_text_and_tools_do_not(capsys):
    function = returning(R.matmul(x, x) * R.const(0.1))
    function.show()
    for text in (capsys.readouterr().out, Page(function._repr_html_()).text):
        assert "R.matmul(x, x)\n" in text and "R.const(0.1, " in text
    for text in (function.script(), str(function)):
        assert 'out_dtype="void"' in text and "0.10000000149011612" in text
    assert 'out_dtype="void"' in function.script(concise=True, dialect="tvm-0.25")


def test_a_diff_keeps_the_default_that_it_points_at():
    with pytest.raises(rx.MismatchError) as caught:
        rx.assert_structural_equal(R.sum(x), R.sum(x, keepdims=True))
    for text in (str(caught.value), Page(caught.value._repr_html_()).text):
        assert "R.sum(x, keepdims=False)" in text and "axis" not in text
