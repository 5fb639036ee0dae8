"""Visiting and rewriting statements and scalar expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from rx.arith import substitute
from rx.arith.nodes import Var
from rx.ir import Node, Steps, UnknownNameError, post_order, rewrite, suggest, trampoline
from rx.tir._function import PrimFunc
from rx.tir._functors import (
    KINDS,
    ExprMutator,
    ExprVisitor,
    StmtExprMutator,
    StmtExprVisitor,
    StmtFunctor,
    StmtMutator,
    StmtVisitor,
)
from rx.tir._parts import parts_of, with_parts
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
