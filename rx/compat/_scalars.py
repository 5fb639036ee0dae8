"""Names that TVM has among its scalar expressions and under `T`, and rx has no need of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

from rx import te, tir
from rx.ir import ArgumentError, KindError, Span
from rx.script.tir import handle

PrimExprWithOp, DataProducer = tir.PrimExpr, te.Tensor
ConstExpr = tir.IntImm | tir.FloatImm | tir.StringImm
LogicalExpr = tir.And | tir.Or | tir.Not


class CallEffectKind(IntEnum):
    """The values of an operator's attribute "TCallEffectKind"."""

    ExprAnnotation = 0
    Pure = 1
    ReadState = 2
    UpdateState = Opaque = 3


class _LoadsOfTensors(type):
    def __instancecheck__(cls, node: object) -> bool:
        return isinstance(node, tir.BufferLoad) and isinstance(node.buffer, te.Tensor)


class ProducerLoad(metaclass=_LoadsOfTensors):
    """An element of a `te.Tensor`. That is a buffer in rx, so this makes a `BufferLoad`."""

    def __new__(cls, producer: te.Tensor, indices: Sequence[Any], span: Span | None = None) -> Any:
        if not isinstance(producer, te.Tensor):
            raise KindError(f"`{producer}` is no `te.Tensor`", "read a buffer with `BufferLoad`")
        return tir.BufferLoad(producer, indices, span=span)


def _refusing_none(combine: Callable[..., tir.PrimExpr]) -> Callable[..., tir.PrimExpr]:
    def combined(*args: Any) -> tir.PrimExpr:
        if not args:
            raise ArgumentError(f"`{combine.__name__}` needs at least one condition")
        return combine(*args)

    return combined


all_of, any_of = _refusing_none(tir.all), _refusing_none(tir.any)


def ptr(dtype: str, storage_scope: str = "global") -> Any:
    """`T.handle(dtype, storage_scope)`"""
    return handle(dtype, storage_scope)


def meta_class(cls: type) -> type:
    """Mark a class whose objects a kernel may give names to, as TVM requires. rx does not."""
    return cls
