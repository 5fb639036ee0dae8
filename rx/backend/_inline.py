"""Computing element-wise temporaries where they are used, which saves a pass over memory each."""

from __future__ import annotations

from typing import Any

from rx.arith import normal_form
from rx.arith.builders import cast
from rx.arith.nodes import PrimExpr, Var
from rx.backend._nest import Access, Nest
from rx.ir import rewrite
from rx.tir import AllocBuffer, BufferLoad, BufferStore, Stmt, stmt_list, stmt_seq, walk


def inline_temporaries(body: Stmt) -> Stmt:
    """The body without the temporaries that one nest writes and one reads, each element once."""
    steps = dict(enumerate(stmt_list(body)))
    nodes = {position: walk(step) for position, step in steps.items()}
    for allocation, step in list(steps.items()):
        if not isinstance(step, AllocBuffer):
            continue
        # A packed function gets at a buffer through its pointer.
        users = [
            position
            for position in steps
            if position != allocation
            and any(node is step.buffer or node is step.buffer.data for node in nodes[position])
        ]
        if len(users) != 2:
            continue
        first, last = users
        between = (node for p in steps if first < p <= last for node in nodes[p])
        changed = {node.buffer for node in between if isinstance(node, BufferStore)}
        if any(isinstance(node, Access) and node.buffer in changed for node in nodes[first]):
            continue
        if (merged := _inlined(step, steps[first], steps[last])) is not None:
            del steps[allocation], steps[first]
            steps[last], nodes[last] = merged, walk(merged)
    return stmt_seq(*steps.values())


def _inlined(allocation: AllocBuffer, producer: Stmt, consumer: Stmt) -> Stmt | None:
    if not isinstance(producer, Nest) or not isinstance(consumer, Nest):
        return None
    if producer.is_scheduled or consumer.is_scheduled:
        return None
    store, buffer = producer.body, allocation.buffer
    if not isinstance(store, BufferStore) or not isinstance(consumer.body, BufferStore):
        return None
    if store.buffer is not buffer or any(node is buffer for node in walk(store.value)):
        return None
    loads = [n for n in walk(consumer) if isinstance(n, BufferLoad) and n.buffer is buffer]
    if len(loads) != 1 or not (
        _is_one_to_one(producer, store) and _is_one_to_one(consumer, *loads)
    ):
        return None
    pairs = zip(store.indices, loads[0].indices, strict=True)
    renamed = {old: cast(old.dtype, new) for old, new in pairs if isinstance(old, Var)}
    value = _replaced(store.value, renamed)
    return Nest(consumer.spatial, (), _replaced(consumer.body, {loads[0]: value}))


def _is_one_to_one(nest: Nest, access: Access) -> bool:
    """Whether the nest visits each element of the buffer exactly once."""
    unused = {loop.var: normal_form(loop.extent) for loop in nest.spatial}
    for index, extent in zip(access.indices, map(normal_form, access.buffer.shape), strict=True):
        if isinstance(index, Var):
            if unused.pop(index, None) != extent:
                return False
        elif (normal_form(index), extent) != (0, 1):
            return False
    return not unused and not nest.reduced


def _replaced(root: PrimExpr | Stmt, values: dict[Any, PrimExpr]) -> Any:
    by_id = {id(old): new for old, new in values.items()}
    return rewrite(root, lambda old, new: by_id.get(id(old), new))
