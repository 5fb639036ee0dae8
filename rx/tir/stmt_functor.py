"""Visiting and rewriting statements and scalar expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx.arith import substitute
from rx.arith.nodes import PrimExpr
from rx.ir import Node, children, post_order
from rx.tir._buffer import Buffer
from rx.tir._stmt import Stmt

__all__ = ["post_order_visit", "pre_order_visit", "substitute"]


def _parts(node: Node) -> list[Node]:
    """The statements and expressions just inside a node. A buffer's shape is not among them."""
    found: list[Node] = []
    for child in children(node):
        if isinstance(child, (Stmt, PrimExpr)):
            found.append(child)
        elif not isinstance(child, Buffer):
            found += _parts(child)
    return found


def post_order_visit(stmt: Node, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` once on each distinct statement and expression, innermost first."""
    for node in post_order(stmt, _parts):
        fvisit(node)


def pre_order_visit(stmt: Node, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` outermost first, going inside a node only if it returns true."""
    for _ in post_order(stmt, lambda node: _parts(node) if fvisit(node) else ()):
        pass
