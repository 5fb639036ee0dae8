"""Recognising kernels that only reshape."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rx.arith import Analyzer, normal_form, substitute
from rx.arith.builders import cast
from rx.arith.nodes import PrimExpr, Range, Var, int64
from rx.ir import INT64, KindError
from rx.tir import (
    BufferLoad,
    BufferStore,
    For,
    IterVar,
    PrimFunc,
    SBlockRealize,
    counts_through,
    is_one_element,
    is_stable,
    mentions,
)

__all__ = ["has_reshape_pattern"]


def has_reshape_pattern(func: PrimFunc) -> bool:
    """Whether a kernel provably copies its first buffer to its last, in the same flat order."""
    if not isinstance(func, PrimFunc):
        raise KindError(f"expected a PrimFunc, got {type(func).__name__}")
    buffers, analyzer = list(func.buffer_map.values()), Analyzer()
    store: Any = func.body
    loops: dict[Var, PrimExpr] = {}
    values: dict[Var, PrimExpr] = {}  # Each index, in terms of `loops`, which count from 0.
    while isinstance(store, (For, SBlockRealize)):
        if isinstance(store, For):
            var, extent = store.loop_var, substitute(store.extent, values)
            values[var] = substitute(store.min, values)
            if normal_form(extent) != 1:
                analyzer.bind(var, Range.from_min_extent(0, extent))
                loops[var], values[var] = extent, values[var] + var
            store = store.body
            continue
        block = store.block
        if block.init or any(axis.iter_type != IterVar.DataPar for axis in block.iter_vars):
            return False
        if not analyzer.can_prove(substitute(store.predicate, values)):
            return False
        for axis, value in zip(block.iter_vars, store.iter_values, strict=True):
            values[axis.var] = substitute(value, values)
        store = block.body
    if len(buffers) < 2 or not isinstance(store, BufferStore):
        return False
    load, source, result = store.value, buffers[0], buffers[-1]
    if not isinstance(load, BufferLoad) or (load.buffer, store.buffer) != (source, result):
        return False
    if not (is_one_element(load) and is_one_element(store)):
        return False
    source_shape, result_shape = _wide(source.shape), _wide(result.shape)
    if not analyzer.can_prove_equal(_size(source_shape), _size(result_shape)):
        return False
    target, indices = (_wide([substitute(i, values) for i in x.indices]) for x in (store, load))
    position = _flat(target, result_shape)
    is_box = is_stable(*loops.values()) and not any(mentions(v, *loops.values()) for v in loops)
    if not (is_box and counts_through(normal_form(analyzer.simplify(position)), loops, result)):
        return False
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
