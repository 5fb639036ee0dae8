"""Declaring the cases that the generic tests in `tests/op` run for every operator.

Each file in `tests/op/cases` has a list `CASES`:

    CASES = [
        Case(rx.op.exp, floats(2, 3), reference=np.exp),
        Case(lambda x: rx.op.sum(x, 1), ints(2, 3), reference=lambda x: x.sum(1, x.dtype)),
        Case(rx.op.nn.relu, floats(4), reference=by_torch(lambda torch, x: torch.relu(x))),
    ]
"""

import runpy
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import rx
from rx.arith import evaluate
from rx.runtime import ShapeTuple

# How much a function's signature says about each operand.
LEVELS = ("static", "symbolic", "partial", "rank", "unranked", "held", "untyped")
_TOLERANCES = {"float64": 1e-9, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
_random = np.random.RandomState(0)


def floats(*shape, low=-2.0, high=2.0, dtype="float32"):
    return np.asarray(_random.uniform(low, high, shape)).astype(rx.DataType(dtype).numpy)


def ints(*shape, low=-9, high=10, dtype="int64"):
    return np.asarray(_random.randint(low, high, shape)).astype(dtype)


def bools(*shape):
    return ints(*shape, low=0, high=2, dtype="bool")


def by_torch(function):
    """A reference `function(torch, *tensors)`. Its case is skipped if PyTorch is absent."""

    def reference(*operands):
        torch = pytest.importorskip("torch")

        def tensor(value):
            if type(value) is tuple:
                return tuple(map(tensor, value))
            if not isinstance(value, np.ndarray):
                return value
            return torch.from_numpy(value.astype("float32" if is_narrow(value) else value.dtype))

        def array(value):
            return tuple(map(array, value)) if isinstance(value, (tuple, list)) else value.numpy()

        return array(function(torch, *map(tensor, operands)))

    return reference


def is_narrow(array):
    return array.dtype.kind in "fV" and array.itemsize < 4


class Case:
    """One call with example operands, and what it must give.

    build: Makes the call from one variable for each operand.
    operands: Arrays, `ShapeTuple`s, Python numbers, or tuples of those.
    reference: Computes the result from the operands, without rx. Its dtype must be the result's,
        except that any float will do for a float narrower than 32 bits.
    tolerance: Relative and absolute, if the default for the dtype is too tight.
    without: Names of `LEVELS` at which the call cannot be built, or "lowering" not to lower it.
    """

    def __init__(self, build, *operands, reference, tolerance=None, without=()):
        self.build, self.operands, self.reference = build, operands, reference
        self.tolerance, self.without = tolerance, without

    def function(self, level="static"):
        """The function that makes the call, its arguments, and each symbolic size's value."""
        signature = _Signature(level)
        params = [rx.Var(f"x{i}", signature.describe(x)) for i, x in enumerate(self.operands)]
        builder = rx.BlockBuilder()
        with builder.function("main", [*signature.shapes, *params], pure=False):
            builder.emit_func_output(builder.emit(self.build(*params)))
        return builder.get()["main"], (*signature.shapes.values(), *self.operands), signature.sizes

    @property
    def operators(self):
        """The operators that the case calls, in order."""
        values = (b.value for block in self.function()[0].body.blocks for b in block.bindings)
        return [v.op for v in values if isinstance(v, rx.Call) and isinstance(v.op, rx.ir.Op)]

    def check(self, actual):
        """Assert that a result is the reference's."""
        with np.errstate(all="ignore"):
            _assert_close(actual, self.reference(*self.operands), self.tolerance)


class _Signature:
    def __init__(self, level):
        self.level, self.sizes, self.shapes = level, {}, {}

    def describe(self, value):
        if isinstance(value, ShapeTuple):
            return rx.ShapeStructInfo(self._dims(value))
        if isinstance(value, tuple):
            return rx.TupleStructInfo([self.describe(field) for field in value])
        if not isinstance(value, np.ndarray):
            dtype = np.asarray(value).dtype.name
            is_named = self.level == "symbolic" and dtype == "int64"
            return rx.PrimStructInfo(dtype, self._symbol(value) if is_named else None)
        shape = self._dims(value.shape)
        if self.level == "held":
            shape = rx.Var(f"s{len(self.shapes)}", rx.ShapeStructInfo(ndim=value.ndim))
            self.shapes[shape] = ShapeTuple(value.shape)
        return rx.TensorStructInfo(shape, "" if self.level == "untyped" else value.dtype.name)

    def _dims(self, shape):
        if self.level == "symbolic":
            return [self._symbol(size) for size in shape]
        if self.level == "partial":
            return [size if axis % 2 else "?" for axis, size in enumerate(shape)]
        return {"rank": ["?"] * len(shape), "unranked": None}.get(self.level, shape)

    def _symbol(self, value):
        symbol = rx.tir.Var(f"d{len(self.sizes)}", "int64")
        self.sizes[symbol] = value
        return symbol


def _assert_close(actual, expected, tolerance):
    if isinstance(actual, ShapeTuple) or actual is None:
        assert actual == expected
    elif isinstance(expected, (tuple, list)):
        for pair in zip(actual, expected, strict=True):
            _assert_close(*pair, tolerance)
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert actual.shape == expected.shape
        assert actual.dtype == expected.dtype or (is_narrow(actual) and expected.dtype.kind == "f")
        if actual.dtype.kind in "fV":
            tolerance = tolerance or _TOLERANCES.get(actual.dtype.name, 0)
            pair = actual.astype("float64"), expected.astype("float64")
            np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(actual, expected)


def assert_describes(sinfo, value, sizes):
    """Assert that all that a StructInfo claims is true of a value, at these symbolic sizes."""
    if isinstance(sinfo, rx.TupleStructInfo):
        for field, item in zip(sinfo.fields, value, strict=True):
            assert_describes(field, item, sizes)
    elif isinstance(sinfo, rx.PrimStructInfo):
        assert sinfo.value is None or evaluate(sinfo.value, sizes) == value
    elif isinstance(sinfo, (rx.TensorStructInfo, rx.ShapeStructInfo)):
        is_tensor = isinstance(sinfo, rx.TensorStructInfo)
        assert not is_tensor or sinfo.dtype in ("", value.dtype.name)
        if sinfo.dims is not None:
            for dim, size in zip(sinfo.dims, value.shape if is_tensor else value, strict=True):
                assert dim is None or evaluate(dim, sizes) == size, f"{sinfo} at {sizes}"


def built_in_operators():
    """The names of rx's own operators under `R`. Other tests register more."""
    return [
        name.removeprefix("relax.")
        for name in rx.ir.Op.list_op_names()
        if name.startswith("relax.")
        and getattr(rx.ir.Op.get(name).get_attr("FMake"), "__module__", "rx.").startswith("rx.")
    ]


@cache
def all_cases():
    """Every case, by a name such as "unary-exp-0"."""
    cases, seen = {}, Counter()
    for path in sorted(Path(__file__).parents[1].glob("op/cases/*.py")):
        _random.seed(0)  # One file's operands must not depend on the files before it.
        for case in runpy.run_path(str(path))["CASES"]:
            try:
                name = f"{path.stem}-{case.operators[-1].name.removeprefix('relax.')}"
            except (rx.Error, IndexError):  # The case's own tests will show what is wrong.
                name = path.stem
            cases[f"{name}-{seen[name]}"] = case
            seen[name] += 1
    return cases
