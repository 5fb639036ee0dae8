"""Reductions, which tensor expressions use and `create_prim_func` turns into loops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import reduce
from math import inf
from typing import Any

from rx.arith import builders, nodes, substitute
from rx.arith.nodes import PrimExpr, ScalarLike, Var
from rx.ir import ArgumentError, DataType, KindError, Node, Span
from rx.tir._buffer import IterVar, as_tuple
from rx.tir.intrinsics import max_value, min_value

__all__ = ["CommReducer", "Reduce", "comm_reducer", "max", "min", "sum"]


class CommReducer(Node):
    """How to combine running values `lhs` with new values `rhs`, and where to start."""

    __slots__ = ("lhs", "rhs", "result", "identity_element")
    _binders = ("lhs", "rhs")
    _is_scope = True
    lhs: tuple[Var, ...]
    rhs: tuple[Var, ...]
    result: tuple[PrimExpr, ...]
    identity_element: tuple[PrimExpr, ...]

    def __init__(
        self,
        lhs: Sequence[Var],
        rhs: Sequence[Var],
        result: Sequence[ScalarLike],
        identity_element: Sequence[ScalarLike],
        span: Span | None = None,
    ) -> None:
        if not len(lhs) == len(rhs) == len(result) == len(identity_element):
            raise ArgumentError(
                f"a reducer of {len(lhs)} values has {len(result)} results "
                f"and {len(identity_element)} identities"
            )
        dtypes = [var.dtype for var in lhs]
        self._init(
            lhs=tuple(lhs),
            rhs=tuple(rhs),
            result=tuple(map(builders.cast, dtypes, result)),
            identity_element=tuple(map(builders.cast, dtypes, identity_element)),
            span=span,
        )


class Reduce(PrimExpr):
    """Result number `value_index` of combining `source` over `axis`, where `condition` holds."""

    __slots__ = ("axis", "combiner", "source", "init", "condition", "value_index")
    _is_scope = True
    axis: tuple[IterVar, ...]
    combiner: CommReducer
    source: tuple[PrimExpr, ...]
    init: tuple[PrimExpr, ...]  # Empty to start from the combiner's identity.
    condition: PrimExpr
    value_index: int

    def __init__(
        self,
        combiner: CommReducer,
        src: Sequence[ScalarLike],
        rdom: Sequence[IterVar],
        condition: ScalarLike,
        value_index: int,
        init: Sequence[ScalarLike] | None = None,
        span: Span | None = None,
    ) -> None:
        for axis in rdom:
            if not isinstance(axis, IterVar) or axis.iter_type != IterVar.CommReduce:
                raise KindError(f"cannot reduce over `{axis}`", "make it with `te.reduce_axis`")
        source = tuple(map(builders.convert, src))
        self._init(
            dtype=source[value_index].dtype,
            axis=tuple(rdom),
            combiner=combiner,
            source=source,
            init=tuple(map(builders.cast, (value.dtype for value in source), init or ())),
            condition=builders.condition(True if condition is None else condition),
            value_index=value_index,
            span=span,
        )


def combined(
    reducer: CommReducer, lhs: Sequence[PrimExpr], rhs: Sequence[PrimExpr]
) -> list[PrimExpr]:
    """What a reducer makes of its running values and new ones."""
    operands = dict(zip((*reducer.lhs, *reducer.rhs), (*lhs, *rhs), strict=True))
    return [substitute(result, operands) for result in reducer.result]


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A function like `sum`, from a commutative operation and its identity for given dtypes.

    Call it as `f(expr, axis, where=None, init=None)`, or as `f(a, b, ...)` to combine values.
    """

    def reducer(expr: Any, axis: Any, where: Any = None, init: Any = None, *args: Any) -> Any:
        if not isinstance(axis, (IterVar, list, tuple)) or _is_spatial(axis):
            return reduce(fcombine, (v for v in (expr, axis, where, init, *args) if v is not None))
        is_tuple = isinstance(expr, (tuple, list))
        source = tuple(map(builders.convert, as_tuple(expr)))
        lhs, rhs = (
            tuple(Var(f"{side}_{i}" if is_tuple else side, v.dtype) for i, v in enumerate(source))
            for side in (*inspect.signature(fcombine).parameters, "x", "y")[:2]
        )
        result = fcombine(lhs, rhs) if is_tuple else fcombine(*lhs, *rhs)
        identity = fidentity(*(value.dtype for value in source))
        combiner = CommReducer(lhs, rhs, as_tuple(result), as_tuple(identity))
        start = None if init is None else as_tuple(init)
        results = tuple(
            Reduce(combiner, source, as_tuple(axis), where, i, start) for i in range(len(source))
        )
        return results if len(results) > 1 else results[0]

    reducer.__name__ = reducer.__qualname__ = name
    reducer.__doc__ = f"`{name}(a, b, ...)` of values, or `{name}(expr, axis)` over reduction axes."
    return reducer


def identity_of(combine: type, dtype: DataType) -> PrimExpr:
    """The value that an `Accumulation` leaves every other unchanged by."""
    if combine in (nodes.Min, nodes.Max):
        if dtype.is_float:
            return nodes.FloatImm(dtype, inf if combine is nodes.Min else -inf)
        return max_value(dtype) if combine is nodes.Min else min_value(dtype)
    if combine is nodes.Add and dtype.is_float:
        return nodes.FloatImm(dtype, -0.0)
    return builders.cast(dtype, int(combine in (nodes.Mul, nodes.And)))


def _is_spatial(axis: object) -> bool:
    return isinstance(axis, IterVar) and axis.iter_type != IterVar.CommReduce


sum = comm_reducer(builders.add, lambda dtype: builders.const(0, dtype), "sum")
min = comm_reducer(builders.minimum, max_value, "min")
max = comm_reducer(builders.maximum, min_value, "max")
