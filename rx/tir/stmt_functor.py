"""Visiting and rewriting statements and scalar expressions.

Use a function, or a class with a method for each kind of node, such as `visit_for_`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from inspect import signature
from operator import is_
from typing import TYPE_CHECKING, Any

from rx.arith import substitute
from rx.arith.builders import convert
from rx.arith.nodes import PrimExpr, Range, Var
from rx.ir import (
    KindError,
    Node,
    Steps,
    UnknownNameError,
    UnsupportedError,
    post_order,
    rewrite,
    suggest,
    trampoline,
)
from rx.tir import _reduce, calls  # noqa: F401  (for their kinds of node)
from rx.tir._buffer import BufferLoad, BufferRegion, IterVar
from rx.tir._function import PrimFunc
from rx.tir._stmt import MatchBufferRegion, SBlock, SBlockRealize, SeqStmt, Stmt, stmt_seq
from rx.tir.analysis._variables import undefined_vars

__all__ = [
    "ExprMutator",
    "ExprVisitor",
    "StmtExprMutator",
    "StmtExprVisitor",
    "StmtFunctor",
    "StmtMutator",
    "StmtVisitor",
    "ir_transform",
    "post_order_visit",
    "pre_order_visit",
    "renew_defs",
    "substitute",
]

_LOOKED_THROUGH = (Range, BufferRegion, MatchBufferRegion, IterVar)
_SLOTS = {"src": "source", "rdom": "axis"}  # Of the arguments that TVM names otherwise.


def parts_of(node: Node) -> list[Any]:
    """The statements and expressions just inside a node, without what it defines, or shapes."""
    found: list[Any] = []

    def note(part: Any) -> Any:
        found.append(part)
        return part

    _changes(node, note)
    return found


def with_parts(node: Any, parts: Sequence[Any]) -> Any:
    """The node with others in the places of its parts: itself, if they are the same."""
    pending, is_retyped = iter(parts), False

    def take(old: Any) -> Any:
        nonlocal is_retyped
        new = next(pending)
        if isinstance(old, PrimExpr):
            new = convert(new)
            is_retyped |= new.dtype != old.dtype
        elif not isinstance(new, kind := SBlock if isinstance(node, SBlockRealize) else Stmt):
            raise KindError(
                f"a {type(old).__name__} was replaced by a {type(new).__name__}",
                f"return a {kind.__name__}, changed or not",
            )
        return new

    if not (changes := _changes(node, take)):
        return node
    if isinstance(node, SeqStmt):
        return stmt_seq(*changes["seq"])
    new = node._replace(**changes)
    return rebuilt(new) if is_retyped else new


def rebuilt(node: Any) -> Any:
    """A copy by way of the constructor, which converts and checks the operands."""
    slots = {name: _SLOTS.get(name, name) for name in signature(type(node)).parameters}
    return type(node)(
        **{k: getattr(node, slot) for k, slot in slots.items() if slot in node._state}
    )


def _changes(node: Node, change: Callable[[Any], Any]) -> dict[str, Any]:
    changes = {}
    for name in node._fields:
        old = getattr(node, name)
        is_named_only = name == "node" or (name in node._binders and isinstance(old, Var))
        if not is_named_only and (new := _mapped(old, change)) is not old:
            changes[name] = new
    return changes


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, (Stmt, PrimExpr)):
        return change(value)
    if isinstance(value, tuple):
        items = tuple(_mapped(item, change) for item in value)
        return value if all(map(is_, items, value)) else items
    if isinstance(value, _LOOKED_THROUGH) and (changes := _changes(value, change)):
        return value._replace(**changes)
    return value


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
    "visit_producer_load_": "visit_buffer_load_",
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
        if isinstance(expr, BufferLoad) and expr.producer is not None:
            return self.visit_producer_load_(expr)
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


for _name in (*_METHODS.values(), *_NEXT, *_NEXT.values()):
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


Callback = Callable[[Any], Any]


def post_order_visit(stmt: Node, fvisit: Callback) -> None:
    """Call `fvisit` once on each distinct statement and expression, innermost first."""
    for node in post_order(stmt, parts_of):
        fvisit(node)


def pre_order_visit(stmt: Node, fvisit: Callback) -> None:
    """Call `fvisit` outermost first, going inside a node only if it returns true."""
    for _ in post_order(stmt, lambda node: parts_of(node) if fvisit(node) else ()):
        pass


def ir_transform(
    stmt: Node,
    preorder: Callback | None,
    postorder: Callback | None,
    only_enable: Iterable[str] | None = None,
) -> Any:
    """Rewrite with functions that return a node's replacement, or None to keep it.

    `preorder` sees a node before its parts, which are skipped if it replaces the node.
    `postorder` sees it after they are rewritten. `only_enable` names the classes that both see,
    such as "tirx.For".
    """
    kinds = tuple(map(_kind_named, only_enable)) if only_enable else Node

    def step(node: Node) -> Steps[Any]:
        is_shown = isinstance(node, kinds)
        if is_shown and preorder and (new := preorder(node)) is not None:
            return new
        parts = []
        for part in parts_of(node):
            parts.append((yield step(part)))
        node = with_parts(node, parts)
        return new if is_shown and postorder and (new := postorder(node)) is not None else node

    return trampoline(step(stmt))


def _kind_named(name: str) -> type:
    short = name.rpartition(".")[2]
    if kind := KINDS.get(short) or KINDS.get(f"S{short}" if "Block" in short else ""):
        return kind
    raise UnknownNameError(f"{name!r} is no kind of statement or expression", suggest(short, KINDS))


def renew_defs(func: Any) -> Any:
    """An equal kernel or statement, with new variables and buffers for those that it defines."""
    free = set(undefined_vars(func))

    def renewed(old: Any, new: Any) -> Any:
        return old._replace() if isinstance(old, Var) and old not in free else new

    copy = rewrite(func, renewed)
    return copy._replace(struct_info_=None) if isinstance(copy, PrimFunc) else copy
