"""Classes with a method for each kind of node, such as `visit_for_` and `visit_buffer_load_`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from rx.arith.builders import convert
from rx.arith.nodes import PrimExpr
from rx.ir import KindError, UnknownNameError, UnsupportedError
from rx.tir import _reduce, calls  # noqa: F401  (for their kinds of node)
from rx.tir._parts import parts_of, with_parts
from rx.tir._stmt import Stmt

__all__ = ["ExprFunctor", "PyStmtExprMutator", "PyStmtExprVisitor"]


def _kinds_under(base: type) -> Iterator[type]:
    kinds: list[type] = base.__subclasses__()
    for kind in kinds:
        yield kind
        yield from _kinds_under(kind)


KINDS = {kind.__name__: kind for base in (Stmt, PrimExpr) for kind in _kinds_under(base)}
_METHODS = {
    kind: f"visit_{re.sub('(?<=[a-z])(?=[A-Z])', '_', name).lower()}_"
    for name, kind in KINDS.items()
}
# Where a method hands over if it is not overridden. Most are TVM's second name for the same.
_NEXT = {
    "visit_assert_stmt_": "visit_assert_",
    "visit_attr_stmt_": "visit_attr_",
    "visit_floor_div_": "visit_floordiv_",
    "visit_floor_mod_": "visit_floormod_",
    "visit_sblock_": "visit_block_",
    "visit_sblock_realize_": "visit_block_realize_",
    "visit_seq_stmt_": "visit_seqstmt_",
    "visit_size_var_": "visit_var_",
}


class _Functor:
    """Sends each node to the method for its class, and from there to `visit_*_default_`."""

    def __init_subclass__(cls) -> None:
        own = (name for name in vars(cls) if name.startswith("visit_"))
        known = [name for name in dir(_Functor) if name.startswith("visit_")]
        for name in own:  # It would never be called.
            if f"{name}_" in known:
                raise UnknownNameError(f"nothing calls `{name}`", f"name it `{name}_`")

    def __call__(self, node: Any) -> Any:
        return self.visit_stmt(node) if isinstance(node, Stmt) else self.visit_expr(node)

    def visit_stmt(self, stmt: Stmt) -> Any:
        if not isinstance(stmt, Stmt):
            remedy = "pass a kernel's `body`, and an expression to `visit_expr`"
            raise KindError(f"`visit_stmt` takes a statement, not a {type(stmt).__name__}", remedy)
        return getattr(self, _METHODS[type(stmt)])(stmt)

    def visit_expr(self, expr: Any) -> Any:
        expr = convert(expr)
        return getattr(self, _METHODS[type(expr)])(expr)

    def visit_stmt_default_(self, op: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} has no `{_METHODS[type(op)]}`")

    visit_expr_default_ = visit_stmt_default_

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[[Any], Any]: ...


def _handing_over(name: str | None) -> Callable[[_Functor, Any], Any]:
    def method(self: _Functor, op: Any) -> Any:
        last = "visit_stmt_default_" if isinstance(op, Stmt) else "visit_expr_default_"
        return getattr(self, name or last)(op)

    return method


for _name in (*_METHODS.values(), *_NEXT.values()):
    setattr(_Functor, _name, _handing_over(_NEXT.get(_name)))


class StmtFunctor(_Functor):
    """A function of statements, which refuses a kind that it has no method for."""


class ExprFunctor(_Functor):
    """A function of scalar expressions, which refuses a kind that it has no method for."""


class StmtExprVisitor(StmtFunctor, ExprFunctor):
    """Walks statements and expressions. An override goes on inside a node by calling `super()`."""

    def visit_stmt_default_(self, op: Any) -> None:
        for part in parts_of(op):
            self.visit_stmt(part) if isinstance(part, Stmt) else self.visit_expr(part)

    visit_expr_default_ = visit_stmt_default_


class StmtExprMutator(StmtFunctor, ExprFunctor):
    """Each method returns its node's replacement. `super()` gives the node with new parts."""

    def visit_stmt_default_(self, op: Any) -> Any:
        visits = {True: self.visit_stmt, False: self.visit_expr}
        return with_parts(op, [visits[isinstance(part, Stmt)](part) for part in parts_of(op)])

    visit_expr_default_ = visit_stmt_default_


class StmtVisitor(StmtExprVisitor):
    """Walks statements, and stops at `visit_expr`."""

    def visit_expr(self, expr: Any) -> None:
        pass


class StmtMutator(StmtExprMutator):
    """Rewrites statements, and stops at `visit_expr`."""

    def visit_expr(self, expr: Any) -> Any:
        return expr


ExprVisitor = PyStmtExprVisitor = StmtExprVisitor
ExprMutator = PyStmtExprMutator = StmtExprMutator
