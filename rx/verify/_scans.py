"""Loops that keep a running sum or product, as a reduction for each element."""

from __future__ import annotations

from typing import Any

from rx import te, tir
from rx.arith import builders, nodes, substitute
from rx.ir import post_order, structural_equal
from rx.tir import BufferStore, For
from rx.verify._scalars import NoMeaning


def as_reduction(tensor: Any) -> Any:
    """The formula of loops that store `out[i - 1] + step if i > 0 else first`, or with `*`."""
    store, loops = tensor.op.body, []
    while isinstance(store, For) and isinstance(store.min, nodes.IntImm) and not store.min.value:
        loops.append(store)
        store = store.body
    index = [loop.loop_var for loop in loops]
    fills = (
        isinstance(store, BufferStore)
        and store.buffer is tensor
        and _are_same(store.indices, index)
        and _are_same([loop.extent for loop in loops], tensor.shape)
    )
    if fills and isinstance(store.value, nodes.Call) and store.value.op.name == "tirx.if_then_else":
        is_later, total, first = store.value.args
        reads = [x for x in post_order(store.value) if getattr(x, "buffer", None) is tensor]
        if isinstance(total, (nodes.Add, nodes.Mul)) and len(reads) == 1 and total.a is reads[0]:
            total_before: Any = total.a
            for along in index:
                previous = [i - 1 if i is along else i for i in index]
                if _are_same([is_later, *total_before.indices], [along > 0, *previous]):
                    term = builders.if_then_else(is_later, total.b, first)
                    if not any(x is tensor for x in post_order(term)):
                        return _running(tensor, index, along, type(total), term)
    raise NoMeaning(f"the loops of `{tensor.op.name}`")


def _are_same(some: Any, others: Any) -> bool:
    return len(some) == len(others) and all(map(structural_equal, some, others))


def _running(tensor: Any, index: list[Any], along: Any, kind: type, term: Any) -> Any:
    reducer = tir.comm_reducer(kind, lambda dtype: builders.cast(dtype, int(kind is nodes.Mul)))

    def element(*at: Any) -> Any:
        places = dict(zip(index, at, strict=True))
        k = te.reduce_axis((0, places[along] + 1), "k")
        return reducer(substitute(term, places | {along: k.var}), [k])

    return te.compute(tensor.shape, element)
