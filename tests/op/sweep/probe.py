"""One call at the edges of a dtype, and the judgement of its result."""

from functools import cached_property, reduce

import ml_dtypes
import numpy as np
from op.sweep.values import Data, accumulator, is_float

import rx

# How close a float must be.
BITS = "the nearest float, with its sign if it is zero"
EQUAL = "the nearest float"
CLOSE = "a few roundings from the true result"
STABLE = "a few roundings from the true result of operands that are a few roundings away"

RESULT_ROUNDINGS = 2  # In units of the result's epsilon.
INNER_ROUNDINGS = 8  # In units of the accumulator's epsilon.
_NUDGE, _NUDGES = 2.0**-36, 6


def mapped(function, value, kind=np.ndarray):
    """Nested lists and tuples, with a function applied to the arrays in them."""
    if type(value) in (tuple, list):
        return type(value)(mapped(function, item, kind) for item in value)
    return function(value) if isinstance(value, kind) else value


def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


class Probe:
    """A call of the operator `name`, as "sum" or "sum/long". Its arrays become parameters.

    reference: Gets the positional arguments, with `Data` widened, and never calls rx. None means
        that the call must fail. A result of float64 or of Python's ints stands for `dtype`.
    dtype: That of the result, if not that of the first `Data`.
    within: How close a float must be. An integer must be exact, after wrapping around.
    terms: How many values are added up for one result, if many. Each may round the accumulator.
    scale: Gives, from the arguments, the size of terms that cancel in PyTorch's formula too.
    attrs: The call's keywords.
    """

    def __init__(
        self, name, reference, *args, dtype=None, within=BITS, terms=0, scale=None, attrs=None
    ):
        self.name, self.operator = name, name.partition("/")[0]
        self.reference, self.args, self.attrs = reference, args, attrs or {}
        self.within, self.terms, self.scale = within, terms, scale
        arrays = [x for x in leaves(args) if isinstance(x, np.ndarray)]
        self.dtype = dtype or next(x.dtype.name for x in arrays if isinstance(x, Data))
        self._arrays = arrays

    @property
    def operands(self):
        return [np.array(x, order="C") for x in self._arrays]

    @cached_property
    def module(self):
        params = []

        def parameter(x):
            params.append(rx.Var(f"x{len(params)}", rx.TensorStructInfo(x.shape, x.dtype.name)))
            return params[-1]

        args = mapped(parameter, self.args)
        make_call = reduce(getattr, self.operator.split("."), rx.op)
        builder = rx.BlockBuilder()
        with builder.function("main", params):
            with builder.dataflow():
                result = builder.emit_output(make_call(*args, **self.attrs))
            builder.emit_func_output(result)
        return builder.get()

    def _apply(self, function, prepare=Data.widened):
        results = leaves(function(*mapped(prepare, self.args, Data)))
        return [np.asarray(x, object if type(x) is int else None) for x in results]

    @cached_property
    def expected(self):
        return self._apply(self.reference)

    @cached_property
    def _sizes(self):
        """For each result, what the roundings on the way to it are relative to."""
        sizes = [np.abs(x.astype("float64")) for x in self.expected]
        if self.scale:
            sizes = [size + np.abs(self._apply(self.scale)[0]) for size in sizes]
        random = np.random.RandomState(0)

        def nudged(x):
            if not is_float(x.dtype):
                return x.widened()
            return x.widened() * (1 - _NUDGE * random.uniform(0, 2, x.shape))

        # Conditioning is measured: how far does the true result move when the operands do?
        for _ in range(_NUDGES if self.within is STABLE else 0):
            for i, moved in enumerate(self._apply(self.reference, nudged)):
                slope = (
                    np.abs(moved.astype("float64") - self.expected[i].astype("float64")) / _NUDGE
                )
                sizes[i] = np.fmax(sizes[i], np.where(np.isfinite(slope), 2 * slope, 0))
        return sizes

    def fault(self, results):
        """One line on what is wrong with the results, or None."""
        results = leaves(results)
        if self.reference is None:
            return f"gives {np.asarray(results[0]).ravel()[:4].tolist()}, not an error"
        if len(results) != len(self.expected):
            return f"gives {len(results)} results, not {len(self.expected)}"
        for i, (got, true) in enumerate(zip(map(np.asarray, results), self.expected, strict=True)):
            dtype = np.dtype(self.dtype if true.dtype in (object, "float64") else true.dtype)
            if (got.dtype, got.shape) != (dtype, true.shape):
                return f"gives {got.dtype}{list(got.shape)}, not {dtype}{list(true.shape)}"
            nearest = _nearest(true, dtype)
            if not is_float(dtype):
                is_right = got == nearest
            else:
                got, nearest = got.astype("float64"), nearest.astype("float64")
                is_right = (got == nearest) | (np.isnan(got) & np.isnan(nearest))
                if self.within is BITS:
                    is_right &= (got != 0) | (np.signbit(got) == np.signbit(nearest))
                elif self.within in (CLOSE, STABLE) and not is_right.all():
                    is_right |= self._is_close(got, true.astype("float64"), self._sizes[i], dtype)
            if not is_right.all():
                return self._example(got, nearest, ~is_right)
        return None

    def _is_close(self, got, true, size, dtype):
        outer, inner = ml_dtypes.finfo(dtype), accumulator(dtype)
        slack = RESULT_ROUNDINGS * float(outer.eps) * np.abs(true) + float(outer.smallest_subnormal)
        slack += (INNER_ROUNDINGS + self.terms / 4) * float(inner.eps) * size
        slack += 4 * INNER_ROUNDINGS * float(inner.smallest_normal)  # Such as `1 / exp(89)`.
        beyond = (true + np.copysign(slack, true)).astype(dtype).astype("float64")
        overflows = ~np.isfinite(got) & ((got == beyond) | (np.isnan(got) & np.isnan(beyond)))
        return np.isfinite(true) & ((np.abs(got - true) <= slack) | overflows)

    def _example(self, got, nearest, is_wrong):
        place = tuple(np.argwhere(is_wrong)[0].tolist())
        try:
            at = [np.broadcast_to(x, got.shape)[place] for x in self.operands]
            where = f"of {', '.join(map(_spelled, at))}"
        except ValueError:
            where = ""
        return (
            f"{_spelled(got[place])}, not {_spelled(nearest[place])}, at {list(place)} {where}"
        ).strip() + f" ({is_wrong.sum()} of {got.size})"


def _spelled(number):
    return f"{float(number):.9g}" if is_float(number.dtype) else str(number)


def _nearest(true, dtype):
    """Exact values in a dtype: floats round, and integers wrap around."""
    if is_float(dtype):
        return true.astype("float64").astype(dtype)
    if dtype == "bool":
        return np.asarray(true != 0)
    if true.dtype == dtype:
        return true
    wrapped = [int(x) % 2**64 for x in true.flat]
    return np.array(wrapped, "uint64").astype(dtype).reshape(true.shape)


def in_torch(function):
    """A reference `function(torch, *args)` on tensors of float64, or of int64 that wraps around."""

    def reference(*args):
        import torch

        def tensor(x):
            return torch.tensor(_nearest(x, np.dtype("int64")) if x.dtype == object else x)

        is_whole = any(getattr(x, "dtype", None) == "object" for x in leaves(args))
        results = leaves(function(torch, *mapped(tensor, args)))
        return [x.numpy().astype(object) if is_whole else x.numpy() for x in results]

    return reference


def functional(function):
    """A reference `function(torch.nn.functional, *args)`."""
    return in_torch(lambda torch, *args: function(torch.nn.functional, *args))


def each(function):
    """A function of Python's numbers, applied to the elements of arrays."""
    return lambda *xs: np.asarray(np.frompyfunc(function, len(xs), 1)(*xs), object)


def quotient(a, b):
    """`a / b`, which for integers rounds towards zero."""
    if np.asarray(a).dtype.kind == "f":
        return a / b
    return each(lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1))(a, b)
