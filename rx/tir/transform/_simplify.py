"""Shorter indices and fewer branches, from what loops and conditions make certain."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from rx.arith import Analyzer, builders, refolded, substitute
from rx.arith.nodes import BinaryOpExpr, Call, Cast, IntImm, Let, Not, PrimExpr, Select, Var
from rx.ir import post_order, rewrite
from rx.tir._function import PrimFunc
from rx.tir._inspect import as_choice, conjuncts, walk
from rx.tir._stmt import (
    AttrStmt,
    Bind,
    BufferStore,
    For,
    IfThenElse,
    SBlockRealize,
    Stmt,
    is_launch,
    stmt_seq,
)
from rx.tir.intrinsics import all as all_of
from rx.tir.stmt_functor import StmtMutator, parts_of
from rx.tir.transform._no_ops import is_in_place

_ARITHMETIC = (BinaryOpExpr, Cast, IntImm, Not, Select, Var)


def simplify(func: PrimFunc) -> PrimFunc:
    """Simplify indices and conditions, and drop the branches that are never taken.

    Arithmetic on data only has its constants folded, since it may overflow or round.
    """
    simplifier = _Simplifier({node.var for node in walk(func.body) if isinstance(node, Let)})
    with simplifier.assuming(n >= 0 for buffer in func.buffer_map.values() for n in buffer.shape):
        return func.with_body(simplifier.visit_stmt(func.body))


def _is_lazy(node: Any) -> bool:
    return isinstance(node, Call) and as_choice(node) is not None


class _Simplifier(StmtMutator):
    def __init__(self, data: set[Var]) -> None:
        self._analyzer = Analyzer()
        self._data = data  # Variables whose values are no indices.
        self._constants: dict[Var, PrimExpr] = {}

    def _indices_in(self, root: PrimExpr) -> set[int]:
        """The ids of the parts that are arithmetic on sizes and counters."""
        found: set[int] = set()
        for node in post_order(root, parts_of):
            if (
                isinstance(node, _ARITHMETIC)
                and node.dtype in ("bool", "int32", "int64")
                and not (isinstance(node, Var) and node in self._data)
                and found.issuperset(map(id, parts_of(node)))
            ):
                found.add(id(node))
        return found

    def _is_index(self, expr: PrimExpr) -> bool:
        return id(expr) in self._indices_in(expr)

    def assuming(self, conditions: Iterable[PrimExpr]) -> AbstractContextManager[None]:
        """A condition on memory is left out, since a store may end it."""
        parts = (part for condition in conditions for part in conjuncts(condition))
        return self._analyzer.constraint_scope(all_of(*filter(self._is_index, parts)))

    def visit_expr(self, expr: Any) -> Any:
        expr = substitute(expr, self._constants)
        indices = self._indices_in(expr)

        def change(old: Any, new: Any) -> Any:
            if id(old) in indices:
                return self._analyzer.simplify(old)
            if _is_lazy(old):
                return self._choice(old)
            choice = as_choice(new)
            if choice and isinstance(choice[0], IntImm):
                return choice[1] if choice[0].value else choice[2]
            return refolded(new)

        def below(node: Any) -> list[Any]:
            return [] if id(node) in indices or _is_lazy(node) else parts_of(node)

        return rewrite(expr, change, below)

    def _choice(self, call: Call) -> PrimExpr:
        test, arms = self.visit_expr(call.args[0]), []
        for holds, arm in zip((test, builders.logical_not(test)), call.args[1:], strict=True):
            with self.assuming([holds]):
                arms.append(self.visit_expr(arm))
        return builders.if_then_else(test, *arms)

    def _define(self, var: Var, *sources: PrimExpr) -> None:
        self._constants.pop(var, None)
        if not all(map(self._is_index, sources)):
            self._data.add(var)

    def _counting(self, var: Var, start: Any, extent: PrimExpr) -> AbstractContextManager[None]:
        self._define(var, start, extent)
        if isinstance(extent, IntImm) and extent.value == 1 and self._is_index(start):
            self._constants[var] = start
        return self.assuming([var >= start, var < start + extent])

    def visit_for_(self, op: For) -> Stmt:
        start, extent = self.visit_expr(op.min), self.visit_expr(op.extent)
        with self._counting(op.loop_var, start, extent):
            return op._replace(min=start, extent=extent, body=self.visit_stmt(op.body))

    def visit_attr_stmt_(self, op: AttrStmt) -> Any:
        if not is_launch(op):
            return self.visit_stmt_default_(op)
        var, extent = op.node.var, self.visit_expr(op.value)
        self._define(var, extent)
        with self.assuming([var >= 0, var < extent]):
            return op._replace(body=self.visit_stmt(op.body))

    def visit_sblock_realize_(self, op: SBlockRealize) -> Stmt:
        values, predicate = (
            tuple(map(self.visit_expr, op.iter_values)),
            self.visit_expr(op.predicate),
        )
        for axis, value in zip(op.block.iter_vars, values, strict=True):
            self._define(axis.var, value)
        bindings = (axis.var == v for axis, v in zip(op.block.iter_vars, values, strict=True))
        with self.assuming([predicate, *bindings]):
            block = self.visit_stmt(op.block._replace(init=None))
        block = block._replace(init=op.block.init)  # It runs also where its loops are empty.
        return op._replace(iter_values=values, predicate=predicate, block=block)

    def visit_buffer_store_(self, op: BufferStore) -> Stmt:
        store: BufferStore = self.visit_stmt_default_(op)
        return stmt_seq() if is_in_place(store) else store

    def visit_bind_(self, op: Bind) -> Stmt:
        value = self.visit_expr(op.value)
        self._define(op.var, value)
        if self._is_index(value):
            self._constants[op.var] = value
        return op._replace(value=value)

    def visit_if_then_else_(self, op: IfThenElse) -> Any:
        test, otherwise = self.visit_expr(op.condition), op.else_case
        if isinstance(test, IntImm):
            return self.visit_stmt(op.then_case if test.value else otherwise or stmt_seq())
        with self.assuming([test]):
            then = self.visit_stmt(op.then_case)
        with self.assuming([builders.logical_not(test)]):
            otherwise = otherwise and self.visit_stmt(otherwise)
        return IfThenElse(test, then, otherwise, op.span)
