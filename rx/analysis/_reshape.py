"""Recognising kernels that only reshape."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rx.arith import Analyzer
from rx.arith.builders import cast
from rx.arith.nodes import PrimExpr, Range, int64
from rx.ir import INT64, KindError
from rx.tir import BufferLoad, BufferStore, For, IterVar, PrimFunc, SBlockRealize

__all__ = ["has_reshape_pattern"]


def has_reshape_pattern(func: PrimFunc) -> bool:
    """Whether a kernel provably copies its first buffer to its last, in the same flat order."""
    if not isinstance(func, PrimFunc):
        raise KindError(f"expected a PrimFunc, got {type(func).__name__}")
    buffers, analyzer = list(func.buffer_map.values()), Analyzer()
    store: Any = func.body
    while isinstance(store, (For, SBlockRealize)):
        if isinstance(store, For):
            analyzer.bind(store.loop_var, Range.from_min_extent(store.min, store.extent))
            store = store.body
            continue
        block = store.block
        if block.init or any(axis.iter_type != IterVar.DataPar for axis in block.iter_vars):
            return False
        for axis in block.iter_vars:
            analyzer.bind(axis.var, axis.dom)
        store = block.body
    if len(buffers) < 2 or not isinstance(store, BufferStore):
        return False
    load, source, result = store.value, buffers[0], buffers[-1]
    if not isinstance(load, BufferLoad) or (load.buffer, store.buffer) != (source, result):
        return False
    source_shape, result_shape = _wide(source.shape), _wide(result.shape)
    if not analyzer.can_prove_equal(_size(source_shape), _size(result_shape)):
        return False
    position, indices = _flat(_wide(store.indices), result_shape), _wide(load.indices)
    if analyzer.can_prove_equal(_flat(indices, source_shape), position):
        return True
    # With symbolic extents the sum may not simplify, so compare digit by digit.
    return all(
        any(
            analyzer.can_prove_equal(index, digit)
            for digit in _digits(position, source_shape, axis)
        )
        for axis, index in enumerate(indices)
    )


def _wide(values: Sequence[PrimExpr]) -> list[PrimExpr]:
    return [cast(INT64, value) for value in values]


def _size(shape: Sequence[Any]) -> Any:
    return prod(shape, start=int64(1))


def _flat(indices: Sequence[PrimExpr], shape: Sequence[PrimExpr]) -> PrimExpr:
    position: Any = int64(0)
    for index, extent in zip(indices, shape, strict=True):
        position = position * extent + index
    return position  # type: ignore[no-any-return]


def _digits(position: Any, shape: Sequence[PrimExpr], axis: int) -> list[Any]:
    """The usual spellings of one index of the element at a flat position."""
    stepwise = position
    for extent in reversed(shape[axis + 1 :]):
        stepwise //= extent
    stride = _size(shape[axis + 1 :])
    spellings = [stepwise % shape[axis], position % (stride * shape[axis]) // stride]
    return [*spellings, position // stride % shape[axis], *([stepwise] if axis == 0 else [])]
