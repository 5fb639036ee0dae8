"""A user's own functions, called on run-time values while a script is parsed."""

import functools
import importlib.util
import itertools
import math
import operator
from dataclasses import dataclass

import numpy as np
import pytest
from support.scripts import bindings, parse

import rx
from rx.script import R, T

PARAMS = 'x: R.Tensor(("n",), "float32"), p: R.Prim("int64")'


@dataclass
class Scale:
    by: float

    def __call__(self, v, k):
        return v * self.by if k in (1, 2) else v


def sign(v):
    if v == 0:
        return 0
    return 1 if v > 0 else -1


@pytest.mark.parametrize(
    "helper",
    [
        Scale(3),
        Scale(2).__call__,
        functools.partial(lambda by, v, k: v + by * (k not in [0]), 5),
        lambda v, k: v * sign(k) * math.prod(v.shape),
        lambda v, k: functools.reduce(lambda a, b: a if k > b else a + b, (1, 2), v),
        lambda v, k: v if v.shape == (2,) and k else -v,
    ],
)
def test_a_helper_means_what_it_does_on_arrays(helper):
    function = parse("return helper(x, p)", PARAMS, helper=helper)
    for k in (-1, 0, 1, 3):
        x = np.float32([1, 2])
        np.testing.assert_array_equal(function(x, k), helper(x, k))


def without_source(text):
    return eval(text, {"np": np})


@pytest.mark.parametrize("argument", ["p", "n", "x[0]"])
@pytest.mark.parametrize(
    "text",
    [
        "lambda v: 1 if v == 2 else 0",
        "lambda v: 1 if v != 2 else 0",
        "lambda v: int(v in (1, 2))",
        "lambda v: v or 1",
        "lambda v: v is True",
        "lambda v: np.size([v][0]) + (1 if v else 0)",
    ],
)
def test_a_helper_that_cannot_be_read_is_refused_what_it_would_get_wrong(text, argument):
    with pytest.raises(rx.Error) as caught:
        parse(f"return x * helper({argument})", PARAMS, helper=without_source(text))
    assert caught.value.span.line == 3


def test_a_helper_that_cannot_be_read_still_computes():
    helper = without_source("lambda v, bias=None: v == -v if bias is None else v")
    assert parse("return helper(x)", PARAMS, helper=helper)([0, 1], 0).tolist() == [True, False]


def test_a_helper_binds_no_names():
    def layer(v):
        hidden = R.exp(v)
        return hidden

    assert len(bindings(parse("y = layer(x)\nreturn y", layer=layer))) == 1


def test_a_helper_is_what_was_imported_even_if_its_file_has_changed(tmp_path):
    path = tmp_path / "layers.py"
    path.write_text("def layer(v):\n    return v + 1\n")
    spec = importlib.util.spec_from_file_location("layers", path)
    spec.loader.exec_module(layers := importlib.util.module_from_spec(spec))
    path.write_text("def layer(v):\n    return v - 100\n")
    assert parse("return layer(x)", PARAMS, layer=layers.layer)([1], 0).tolist() == [2]


def test_a_helper_may_not_change_its_own_state_inside_an_arm():
    calls = []

    def count():
        calls.append(1)
        return len(calls)

    with pytest.raises(rx.Error, match="changes the list"):
        parse("if p:\n    x = x + count()\nreturn x * count()", PARAMS, count=count)


def test_outside_a_script_a_node_is_true_and_equals_itself_alone():
    a, b = rx.Var("a", R.Prim("int64")), rx.Var("b", R.Prim("int64"))
    assert a and a != b and {a: 1}[a] == 1 and [a, b].index(b) == 1


class Flagged:
    made = 0

    def __init__(self, flag):
        self.flag = flag

    def is_small(self):
        return self.flag in (1, 2)

    @classmethod
    def make(cls):
        cls.made += 1


class Judged:
    def __init__(self, flag):
        self.factor = 1 if flag is True else 2


def forgiving(v):
    try:
        return 1 if v > 0 else 2
    except Exception:
        return 3


def doubled_in_place(v):
    with np.errstate():
        v *= 2
    return v


NAMES = {"operator": operator} | {k: v for k, v in globals().items() if k[0] not in "_@"}


@pytest.mark.parametrize(
    "text",
    [
        "x * Flagged.is_small(Flagged(p))",
        "x * list(map(sign, [p]))[0]",
        "x * functools.reduce(operator.add, [p > 0, p > 1])",
        "x * (x.dtype == np.float32) + (x.dtype in (np.int8, np.floating))",
    ],
)
def test_a_run_time_value_is_seen_on_any_way_into_a_helper(text):
    function, x = parse(f"return {text}", PARAMS, **NAMES), np.float32([1, 2])
    for p in (-1, 0, 2):
        np.testing.assert_array_equal(function(x, p), eval(text, NAMES, {"x": x, "p": p}))


@pytest.mark.parametrize(
    "body, message",
    [
        ("return x * Judged(p > 0).factor", "with `is`"),
        ("return x * forgiving(p)", "no truth value"),
        ("y = x + 1\nz = doubled_in_place(y)\nreturn y", "changes in place"),
        ("y = x + 1\nbox = Scale(y)\ny += 1\nreturn box.by", "changes in place"),
        ("a = b = np.zeros(2, 'float32')\na += x\nreturn b", "changes in place"),
        ("if p:\n    Flagged.make()\nreturn x", "changes the type"),
        ("if p:\n    x = x + next(counter)\nreturn x", "changes the count"),
        ("if p:\n    np.put(large, 0, 5)\nreturn x", "changes the ndarray"),
    ],
)
def test_what_python_would_do_behind_the_parser_is_refused(body, message):
    with pytest.raises(rx.Error, match=message):
        parse(body, PARAMS, **NAMES, next=next, counter=itertools.count(), large=np.zeros(1 << 18))


def test_a_kernels_helper_may_branch_on_an_element():
    def first_sign(buffer):
        return sign(buffer[0]) if buffer[0] not in (7,) else 7

    @T.prim_func
    def kernel(U: T.Buffer((2,), "uint8"), B: T.Buffer((3,), "float32")):
        B[0], B[2] = first_sign(U), -U[0]
        for i in range(U[0]):
            B[1] += i - 1
        t = U[0]
        while t > -2:
            t = int(t) - 1
        U[1] = t + 3

    small, out = np.uint8([3, 0]), np.zeros(3, "float32")
    rx.run(kernel, small, out)
    assert (small.tolist(), out.tolist()) == ([3, 1], [1, 0, 253])


def test_a_run_time_integer_must_fit_the_tensor_beside_it():
    function = parse("return R.maximum(x, p)", 'x: R.Tensor((1,), "uint8"), p: R.Prim("int64")')
    assert function([1], 3).tolist() == [3]
    with pytest.raises(rx.Error, match="uint8"):
        function([1], -3)
