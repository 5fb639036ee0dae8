"""Names whose meaning in Python depends on an array or a closure that changes under them.

Values in the IR never change. So where Python would show a change through a second name, that
name may not be read again.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rx.core import (
    BlockBuilder,
    Call,
    Expr,
    FuncStructInfo,
    If,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    operator_name,
)
from rx.ir import ScriptError, post_order
from rx.script._frame import Frame, Hidden
from rx.script._names import reads_in
from rx.script._values import is_array, is_tensor, leaves
from rx.script._watch import held_by

# What NumPy gives as a view of its first operand.
_VIEW_NAMES = "broadcast_to expand_dims flip permute_dims reshape split squeeze strided_slice"
_VIEWS = frozenset(f"relax.{name}" for name in _VIEW_NAMES.split())

Cut = tuple[object, tuple[tuple[int, int, int], ...]]  # An operand; and an axis, start and end.
Region = tuple[Any, ...]  # An array, and then each `Cut` on the way to a view.


class Storage:
    """Finds the arrays that a value may be, or be a view of."""

    def __init__(self, builder: BlockBuilder) -> None:
        self._builder = builder
        self.casts: dict[object, Expr] = {}  # What each variable of a `match_cast` stands for.
        self._known: dict[int, tuple[frozenset[Region], Expr]] = {}  # A node keeps its id.
        self.changes: list[tuple[set[Region], Hidden]] = []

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
            name = operator_name(node)
            is_row = name == "relax.take" and not hasattr(node.args[1].struct_info_, "ndim")
            is_element = getattr(node.struct_info_, "ndim", 1) == 0
            return [node.args[0]] if name in _VIEWS or (is_row and not is_element) else []
        return list(node.fields) if isinstance(node, Tuple) else []

    def _same_tuples(self, node: Expr) -> list[Expr]:
        return self._sources(node) if isinstance(node, (Var, If, TupleGetItem)) else []

    def of(self, value: Any) -> set[Region]:
        found: set[Region] = set()
        for part in held_by(value):
            if isinstance(part, Expr):
                found |= self._regions(part)
            elif is_array(part) and part.ndim:
                found.add((id(part if part.base is None else part.base),))
        return found

    def _regions(self, root: Expr) -> frozenset[Region]:
        known = self._known
        if id(root) not in known:
            for node in post_order(root, lambda n: () if id(n) in known else self._sources(n)):
                if id(node) not in known:
                    sources = [known[id(source)][0] for source in self._sources(node)]
                    regions, cut = frozenset().union(*sources or [_own(node)]), self._cut(node)
                    if cut:
                        regions = frozenset((*region, cut) for region in regions)
                    known[id(node)] = regions, node
        return known[id(root)][0]

    def _cut(self, node: Expr) -> Cut | None:
        """Which part of its operand a view is, if constants tell."""
        if isinstance(node, TupleGetItem):
            whole = self.origin(node.tuple_value)
            is_split = operator_name(whole) == "relax.split"
            return (id(whole), ((0, node.index, node.index + 1),)) if is_split else None
        if not isinstance(node, Call) or not (node.args and isinstance(node.args[0], Var)):
            return None
        if operator_name(node) == "relax.take":
            start = _constant(node.args[1])
            rows = [(node.attrs["axis"], start, start + 1)]
        elif operator_name(node) == "relax.strided_slice" and len(node.args) == 4:
            columns = (map(_constant, getattr(arg, "fields", ())) for arg in node.args[1:])
            rows = list(zip(*columns, strict=False))
        else:
            return None
        return node.args[0].vid, tuple(row for row in rows if None not in row and min(row) >= 0)

    def origin(self, value: Any) -> Any:
        """What a variable is bound to, through other variables."""
        while isinstance(value, Var) and (bound := self._builder.lookup_binding(value)) is not None:
            value = bound
        return value

    def is_bare_section(self, value: Any) -> bool:
        """Whether a value is what `R.split` gives for one section: the tensor, and no tuple."""
        return operator_name(self.origin(value)) == "relax.split" and is_tensor(value)


def _constant(value: Expr) -> int:
    """An integer constant, or else -1."""
    number = getattr(getattr(value, "value", None), "value", None)
    return number if type(number) is int else -1


def _own(node: Expr) -> frozenset[Region]:
    if isinstance(node, Var):
        return frozenset([(node.vid,)])
    # NumPy computes a scalar where the rank is 0, and a scalar never changes.
    return frozenset([(id(node),)] if getattr(node.struct_info_, "ndim", 1) else [])


def may_overlap(some: set[Region], others: set[Region]) -> bool:
    def are_apart(a: Cut, b: Cut) -> bool:
        pairs = ((x, y) for x in a[1] for y in b[1] if a[0] == b[0] and x[0] == y[0])
        return any(x[2] <= y[1] or y[2] <= x[1] for x, y in pairs)

    pairs = ((a, b) for a in some for b in others if a[0] == b[0])
    return any(not any(map(are_apart, a[1:], b[1:])) for a, b in pairs)


def hide_aliases(storage: Storage, changed: Any, frames: Iterable[Frame]) -> None:
    """After `y += ...`, hide the other names of the array that NumPy would have changed."""
    arrays, (own, *callers) = storage.of(changed), frames
    hidden = Hidden(
        f"is the array that line {getattr(own.statement, 'lineno', '')} changes in place, in NumPy",
        "there, write `y = y + z` for `y += z`, which leaves other names alone",
    )
    storage.changes.append((arrays, hidden))
    for frame in dict.fromkeys(inner for outer in (own, *callers) for inner in outer.chain()):
        names = [
            name for name, value in frame.names.items() if may_overlap(arrays, storage.of(value))
        ]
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
