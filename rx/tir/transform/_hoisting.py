"""Calls as statements of their own, in the order in which Python would make them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx.arith.builders import const, logical_not
from rx.arith.nodes import Let, PrimExpr, Var
from rx.ir import KindError, Steps, post_order, rewrite, trampoline
from rx.tir._buffer import Buffer
from rx.tir._edit import flattened
from rx.tir._inspect import as_choice, is_stable, operands, substatements
from rx.tir._stmt import AllocBuffer, Bind, BufferStore, Evaluate, IfThenElse, Stmt, While, stmt_seq
from rx.tir.intrinsics import break_loop
from rx.tir.pointers import REGION, addressed_by, name_called


def hoisted(body: Stmt, is_wanted: Callable[[Any], bool]) -> Stmt:
    """A body in which each wanted call is the whole value of a `Bind` or an `Evaluate`."""
    holders: set[int] = set()  # The expressions in which there is such a call.
    for node in post_order(body, operands):
        if is_wanted(node) or (isinstance(node, PrimExpr) and _holds(node, holders)):
            holders.add(id(node))

    def change(old: Stmt, new: Any) -> Any:
        if not _holds(old, holders):
            return flattened(new)
        before = _Prelude(is_wanted, holders, {})
        if isinstance(new, While):
            stop = logical_not(trampoline(before.value(new.condition)))
            steps = *before.statements, IfThenElse(stop, Evaluate(break_loop())), new.body
            return While(const(True), stmt_seq(*steps), new.span)
        if isinstance(new, (Bind, Evaluate)) and is_wanted(new.value):
            new = new._replace(value=trampoline(before.with_operands(new.value)))
        else:
            new = trampoline(before.with_operands(new))
        return stmt_seq(*before.statements, new)

    return rewrite(body, change, substatements) if holders else body


def held(value: PrimExpr, statements: list[Stmt], name: str = "held") -> PrimExpr:
    """What keeps the value that an expression has now. It may add a statement."""
    if is_stable(value):
        return value
    statements.append(Bind(var := Var(name, value.dtype), value, value.span))
    return var


def _holds(node: Any, holders: set[int]) -> bool:
    return any(id(part) in holders for part in operands(node))


class _Prelude:
    """The statements that compute parts of an expression ahead of it."""

    def __init__(
        self, is_wanted: Callable[[Any], bool], holders: set[int], done: dict[int, PrimExpr]
    ) -> None:
        self.statements: list[Stmt] = []
        self._is_wanted, self._holders, self._done = is_wanted, holders, dict(done)

    def value(self, expr: PrimExpr) -> Steps[PrimExpr]:
        if id(expr) not in self._holders or id(expr) in self._done:
            return self._done.get(id(expr), expr)
        choice = as_choice(expr)
        if choice and choice[0].dtype.lanes == 1 and self._holders & set(map(id, choice[1:])):
            result = yield self._chosen(*choice)
        elif isinstance(expr, Let):
            bound = yield self.value(expr.value)
            self.statements.append(Bind(expr.var, bound))
            result = yield self.value(expr.body)
        else:
            result = yield self.with_operands(expr)
        if self._is_wanted(expr):
            if not expr.dtype:
                raise KindError(f"`{expr}` gives no value", span=expr.span)
            call, result = result, Var("result", expr.dtype)
            self.statements.append(Bind(result, call, expr.span))
        self._done[id(expr)] = result
        return result  # type: ignore[no-any-return]

    def with_operands(self, node: Any) -> Steps[Any]:
        """The node without a call inside it. What it reads before a call is held."""
        parts = [part for part in operands(node) if isinstance(part, PrimExpr)]
        if isinstance(node, BufferStore):
            parts.sort(key=lambda part: part is not node.value)
        last = max((n for n, part in enumerate(parts) if id(part) in self._holders), default=0)
        values = {}
        for position, part in enumerate(parts):
            value = yield self.value(part)
            is_place = part is addressed_by(node) or name_called(part) == REGION
            values[id(part)] = (
                value if position >= last or is_place else held(value, self.statements)
            )
        return rewrite(
            node, lambda old, new: values.get(id(old), new), lambda n: parts if n is node else ()
        )

    def _chosen(self, condition: PrimExpr, *arms: PrimExpr) -> Steps[PrimExpr]:
        condition = yield self.value(condition)
        cell, cases = Buffer((), arms[0].dtype, "chosen", scope="local"), []
        for arm in arms:
            inner = _Prelude(self._is_wanted, self._holders, self._done)
            store = BufferStore(cell, (yield inner.value(arm)), ())
            cases.append(stmt_seq(*inner.statements, store))
        self.statements += AllocBuffer(cell), IfThenElse(condition, cases[0], cases[1])
        return cell[()]  # type: ignore[no-any-return]
