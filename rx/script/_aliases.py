"""Names whose meaning in Python depends on an array or a closure that changes under them.

Values in the IR never change. So where Python would show a change through a second name, that
name may not be read again.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rx.core._builder import BlockBuilder
from rx.core._expr import Call, Expr, If, Tuple, TupleGetItem, Var
from rx.core._struct_info import FuncStructInfo, TupleStructInfo
from rx.ir._errors import ScriptError
from rx.ir._walk import post_order
from rx.script._frame import Frame, Hidden
from rx.script._names import reads_in
from rx.script._values import leaves

# What NumPy gives as a view of its first operand.
_VIEW_NAMES = "broadcast_to expand_dims flip permute_dims reshape split squeeze strided_slice"
_VIEWS = frozenset(f"relax.{name}" for name in _VIEW_NAMES.split())


class Storage:
    """Finds the arrays that a value may be, or be a view of."""

    def __init__(self, builder: BlockBuilder) -> None:
        self._builder = builder
        self.casts: dict[object, Expr] = {}  # What each variable of a `match_cast` stands for.
        self._known: dict[int, tuple[frozenset[object], Expr]] = {}  # A node keeps its id.

    def _sources(self, node: Expr) -> list[Expr]:
        if isinstance(node, Var):
            value = self._builder.lookup_binding(node)
            value = self.casts.get(node.vid) if value is None else value
            return [] if value is None else [value]
        if isinstance(node, If):
            return [node.true_branch.body, node.false_branch.body]
        if isinstance(node, TupleGetItem):
            wholes = post_order(node.tuple_value, self._same_tuples)
            origins = (whole for whole in wholes if not self._same_tuples(whole))
            return [x.fields[node.index] if isinstance(x, Tuple) else x for x in origins]
        if isinstance(node, Call):
            name = getattr(node.op, "name", "")
            is_row = name == "relax.take" and not hasattr(node.args[1].struct_info_, "ndim")
            is_element = getattr(node.struct_info_, "ndim", 1) == 0
            return [node.args[0]] if name in _VIEWS or (is_row and not is_element) else []
        return list(node.fields) if isinstance(node, Tuple) else []

    def _same_tuples(self, node: Expr) -> list[Expr]:
        return self._sources(node) if isinstance(node, (Var, If, TupleGetItem)) else []

    def of(self, value: Any) -> frozenset[object]:
        known, found = self._known, frozenset[object]()
        for leaf in leaves(value):
            if isinstance(leaf, Expr):
                for node in post_order(leaf, lambda n: () if id(n) in known else self._sources(n)):
                    if id(node) not in known:
                        sources = [known[id(source)][0] for source in self._sources(node)]
                        known[id(node)] = frozenset().union(*sources or [_own(node)]), node
                found |= known[id(leaf)][0]
        return found


def _own(node: Expr) -> frozenset[object]:
    if isinstance(node, Var):
        return frozenset([node.vid])
    # NumPy computes a scalar where the rank is 0, and a scalar never changes.
    return frozenset([id(node)] if getattr(node.struct_info_, "ndim", 1) else [])


def hide_aliases(storage: Storage, changed: Expr, frames: Iterable[Frame]) -> None:
    """After `y += ...`, hide the other names of the array that NumPy would have changed."""
    arrays, (own, *callers) = storage.of(changed), frames
    line = getattr(own.statement, "lineno", "")
    hidden = Hidden(
        f"is the array that line {line} changes in place, in NumPy",
        "there, write `y = y + z` for `y += z`, which leaves other names alone",
    )
    for frame in dict.fromkeys(inner for outer in (own, *callers) for inner in outer.chain()):
        names = [name for name, value in frame.names.items() if arrays & storage.of(value)]
        for name in names:
            frame.set(name, hidden)
        if frame in callers and frame.statement is not None:
            uses = [name for name in reads_in(frame.statement) if name in names]
            if len(uses) > 1:
                raise ScriptError(f"`{uses[0]}` {hidden.reason}", hidden.remedy)


def hide_closures(frame: Frame, name: str, captures: dict[str, set[str]]) -> None:
    """Before a name changes, hide the local functions that have captured its old value."""
    stale = {function for function, names in captures.items() if name in names}
    for function in stale:
        del captures[function]
    for other, value in list(frame.names.items()) if stale else ():
        is_holder = other not in captures and any(map(_holds_function, leaves(value)))
        if is_holder and other in frame.names:
            reason = f"may be a function that captured `{name}` before it changed"
            frame.set(other, Hidden(reason, f"make `{name}` a parameter of `{min(stale)}`"))
            hide_closures(frame, other, captures)


def _holds_function(value: Any) -> bool:
    sinfo = getattr(value, "struct_info_", value)
    if isinstance(sinfo, TupleStructInfo):
        return any(map(_holds_function, sinfo.fields))
    return isinstance(value, (Var, FuncStructInfo)) and isinstance(sinfo, FuncStructInfo)
