"""Converters for the operators on shapes, which are int64 vectors in ONNX."""

from __future__ import annotations

from typing import Any

from rx.export._converter import converts
from rx.export._graph import Graph, Value
from rx.ir import UnsupportedError

_MARKS = "hint_on_device to_vdevice builtin.stop_lift_params memory.ensure_zero_offset"

converts(f"shape_to_tensor {_MARKS}", widens=False)(lambda g, x: x)
converts("tensor_to_shape")(lambda g, x: x.cast("int64"))
converts("shape_of")(lambda g, x: x[1] if isinstance(x, tuple) else x.shape)
converts("size")(lambda g, x: g.op("Size", x))
converts("dim")(lambda g, x, *, axis: g.vector([x.size(axis)]))
converts("add_shape")(lambda g, a, b: a + b)
converts("sub_shape")(lambda g, a, b: a - b)
converts("mul_shape")(lambda g, a, b: a * b)
converts("div_floor_shape")(lambda g, a, b: a / b)
converts("div_ceil_shape")(lambda g, a, b: (a + b - 1) / b)
converts("concat_shape")(lambda g, *shapes: g.op("Concat", *shapes or [[]], axis=0))
converts("get_extent")(lambda g, shape, index: g.op("Gather", shape, index.cast("int64")))
converts("value_of", widens=False)(lambda g, pair: pair[0])
converts("inspect.tensor_ndim")(lambda g, x: g.op("Size", x.shape))
converts("inspect.tensor_shape_i")(lambda g, x, axis: g.op("Gather", x.shape, axis.cast("int64")))


@converts("from_extents")
def _from_extents(g: Graph, *extents: Value) -> Value:
    for extent in extents:
        g.require(extent.cast("int64") >= 0, "R.from_extents needs extents that are not negative")
    return g.vector(extents)


@converts("const_shape")
def _const_shape(g: Graph, *, values: tuple[int, ...]) -> Value:
    if -1 in values:
        raise UnsupportedError("an extent is still unknown")
    return g.vector(values)


@converts("with_shape", widens=False)
def _with_shape(g: Graph, x: Any, shape: Value) -> tuple[Value, Value]:
    return x[0] if isinstance(x, tuple) else x, shape
