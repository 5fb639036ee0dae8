"""Programs on which TVM, given the same calls, would differ from `rx.run`."""

import numpy as np

from rx.script import from_source

f32, i64, nan, inf = np.float32, np.int64, np.nan, np.inf
ODD = f32([2, nan, -inf, 0, inf, -1, nan, 2])

# A body, and its arguments `x` and `y`.
EDGES = {
    "relu": ("R.nn.relu(x)", ODD),
    "maximum": ("R.maximum(x, y)", ODD, ODD[::-1].copy()),
    "clip": ("R.clip(x, 0, 1)", ODD),
    "crossed bounds": ("R.clip(x, 2, 1)", ODD),
    "max": ("R.max(x)", ODD),
    "argmin": ("R.argmin(x)", ODD),
    "not_equal": ("R.not_equal(x, x)", ODD),
    "sort": ("R.sort(x)", ODD),
    "topk": ("R.topk(x, 5, ret_type='indices')", ODD),
    "median": ("R.median(x)", ODD),
    "times zero": ("x * 0", ODD),
    "cast": ("R.astype(x, 'int32')", ODD),
    "floor_divide": ("x // y", f32([1, 6]), f32([0.1, 0.2])),
    "empty sum": ("R.sum(x)", f32([])),
    "empty max": ("R.max(x)", f32([])),
    "float16 sum": ("R.sum(x)", np.ones(3000, "float16")),
    "float16 product": ("R.matmul(x, x)", np.ones(3000, "float16")),
    "backward slice": ("R.dynamic_strided_slice(x, y[:1], y[1:2], y[2:])", ODD, i64([-2, -99, -3])),
    "unsorted buckets": ("R.bucketize(x, y)", i64([0, 2, 4]), i64([5, 1, 3, 0])),
    "a decomposition": ("R.grad.take_backward(x, x, y, 0)", f32([1, 2, 3]), i64([-1, 0, -1])),
    "a size as a fill": ("R.full((2,), R.prim_value(n), 'int64')", ODD),
    "power": ("R.power(x, 3)", i64([3, -2_000_001])),
    "lowest over -1": ("R.divide(x, y)", i64([-(2**63), 7]), i64([-1, -1])),
}
# A body, arguments that pass, and arguments that fail.
CHECKED = {
    "a requirement": ("R.require(x, n < m) + 1", (f32([1]), f32([1, 2])), (f32([1]), f32([1]))),
    "one on data": ("R.require(x, R.sum(y) > 0)", (f32([1]), f32([1])), (f32([1]), f32([-1]))),
    "a bound": ("x", (f32([1]), f32([1])), (f32([1]), np.ones(4, f32))),
    "a rule": ("R.matmul(x, y)", (f32([2]), f32([3])), (f32([1, 2]), f32([1]))),
    "an index": ("R.take(x, y)", (f32([1, 2]), i64([-2, 1])), (f32([1, 2]), i64([0, 2]))),
    "positions": (
        'R.argsort(x, dtype="int8")',
        (np.ones(128, f32), f32([1])),
        (np.ones(129, f32), f32([1])),
    ),
    "a scalar index": ("R.take(y, R.prim_value(n))", (f32([1]), f32([1, 2])), (f32([1]), f32([1]))),
    "an extent": (
        "R.full((), R.get_extent(R.shape([m, 4]), n), 'int64')",
        (f32([1]), f32([1])),
        (f32([1, 2]), f32([1])),
    ),
    "a divisor": ("y // y", (f32([1]), i64([2])), (f32([1]), i64([0]))),
}


def _function(value, arguments, preamble=""):
    params = ", ".join(
        f'{name}: R.Tensor(("{size}",), "{x.dtype}")'
        for name, size, x in zip("xy", "nm", arguments, strict=False)
    )
    sizes = "".join(f"    {size} = T.int64()\n" for size in "nm"[: len(arguments)])
    return from_source(f"@R.function\ndef main({params}):\n{preamble}{sizes}    return {value}")


def at_the_edge(name):
    value, *arguments = EDGES[name]
    return _function(value, arguments), arguments


def checked(name):
    value, good, bad = CHECKED[name]
    return _function(value, good, '    R.func_attr({"tir_var_upper_bound": {"m": 3}})\n'), good, bad
