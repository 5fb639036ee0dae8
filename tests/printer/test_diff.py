"""What `assert_structural_equal` says."""

from itertools import pairwise

import numpy as np
import pytest

import rx
from rx.script import from_source


def message(lhs, rhs):
    with pytest.raises(ValueError) as raised:
        rx.assert_structural_equal(lhs, rhs)
    return str(raised.value)


def underlined(text):
    lines = text.splitlines()
    pairs = pairwise(lines)
    return [a[b.index("^") : b.rindex("^") + 1] for a, b in pairs if b.endswith("^")]


def chain(operators):
    bb = rx.BlockBuilder()
    value = rx.Var("x", rx.TensorStructInfo([4]))
    with bb.function("main", [value]):
        with bb.dataflow():
            for operator in operators:
                value = bb.emit(operator(value))
            value = bb.emit_output(value)
        bb.emit_func_output(value)
    return bb.get()


@pytest.mark.parametrize("place", [0, 150, 299])
def test_one_extra_binding_in_300(place):
    operators = [rx.op.exp] * 299
    text = message(chain(operators), chain([*operators[:place], rx.op.sin, *operators[place:]]))
    assert f"the right has 1 extra binding, `lv{place or ''}` (301 against 300)" in text
    assert underlined(text)[1].endswith(")") and "R.sin" in underlined(text)[1]
    assert len(text.splitlines()) <= 25


def test_an_extra_binding_like_its_neighbours():
    assert "the left has 1 extra binding" in message(chain([rx.op.exp] * 9), chain([rx.op.exp] * 8))


FUNCTION = """
@R.function
def f(x: R.Tensor(("n", 4), "float32"), y: R.Tensor(("n", 4), "float32")):
    a = R.add(x, y)
    b = R.sum(a, axis=[0])
    c = R.multiply(b, R.const(2.0))
    return c
"""


@pytest.mark.parametrize(
    ("old", "new", "sentence", "carets"),
    [
        ("def f", "def g", "only the function's name", ["f", "g"]),
        (
            "R.add",
            "R.subtract",
            "is relax.add on the left, but relax.subtract",
            ["R.add", "R.subtract"],
        ),
        ("(x, y)", "(x, x)", "argument 1 of relax.add is `y` on the left, but `x`", ["y", "x"]),
        ("[0]", "[1]", "`axis` of relax.sum is", ["axis=[0]", "axis=[1]"]),
        ("4", "5", "dimension 1 of `x` is `4` on the left, but `5`", ["4", "5"]),
        ("float32", 'float32", "llvm', "vdevice of `x`", None),
        ("2.0", "-0.0", "the constant is 2.0 on the left, but -0.0", None),
        ("return c", "return b", "the result is `c` on the left, but `b`", ["c", "b"]),
        ("@R.function", "@R.function(pure=False)", "the purity is", None),
        ("@R.function", "@R.function(private=True)", "private on the right", None),
        ("def f(", "def f(z: R.Object, ", "annotation of `x`", None),
    ],
)
def test_one_change(old, new, sentence, carets):
    text = message(from_source(FUNCTION), from_source(FUNCTION.replace(old, new)))
    assert sentence in text.splitlines()[0]
    assert len(underlined(text)) == 2
    assert carets in (None, underlined(text))


def test_large_constants_name_the_element():
    left = np.zeros((40, 40), "float32")
    right = left.copy()
    right[3, 7] = -0.0
    text = message(rx.const(left), rx.const(right))
    assert "1 of 1600 elements: at [3, 7] it is 0.0 on the left, but -0.0" in text
    assert len(text) < 500


def test_a_missing_function():
    module = chain([])
    bigger = rx.IRModule({"main": module["main"], "other": module["main"]})
    assert "the right has the function `other`, but the left does not" in message(module, bigger)


def test_free_variables_get_a_hint():
    assert "map_free_vars" in message(rx.Var("x"), rx.Var("x"))


def test_a_kernels_buffers():
    kernel = "@T.prim_func\ndef f(A: T.Buffer((4,), '{}')):\n T.evaluate(0)"
    text = message(*(from_source(kernel.format(dtype)) for dtype in ("int8", "int16")))
    assert underlined(text) == ['"int8"', '"int16"']


def test_kernels():
    kernel = (
        "@T.prim_func\ndef f(A: T.Buffer((4,), 'int32')):\n for i in range(4): A[i] = A[i] + {}"
    )
    assert underlined(message(*(from_source(kernel.format(n)) for n in (2, 3)))) == ["2", "3"]


STRIDED = "@T.prim_func\ndef f(a: T.handle):\n A = T.match_buffer(a, (4, 4), strides={})"


@pytest.mark.parametrize(
    ("strides", "sentence"),
    [
        ((8, 1), "stride 0 of `A` is `4` on the left, but `8` on the right"),
        ((), "the left has 2 strides, but the right has 0"),
    ],
)
def test_strides(strides, sentence):
    kernels = [from_source(STRIDED.format(s) + "\n T.evaluate(0)") for s in ((4, 1), strides)]
    assert sentence in message(*kernels)
    with pytest.raises(rx.MismatchError, match=sentence):
        rx.assert_structural_equal(*([k.params, k.buffer_map] for k in kernels), map_free_vars=True)


def test_an_unknown_dimension():
    text = message(rx.TensorStructInfo([1]), rx.TensorStructInfo(ndim=1))
    assert "dimension 0 is `1` on the left, but unknown on the right" in text
