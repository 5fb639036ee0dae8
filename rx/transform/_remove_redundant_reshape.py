"""Dropping reshapes that change nothing, or that another one follows."""

from __future__ import annotations

from rx import op
from rx.core import Expr
from rx.dpl import is_op, same_dims, wildcard
from rx.ir.transform import Pass
from rx.transform._algebra import Found, Known, rule_pass

_ONCE = is_op("relax.reshape")(wildcard(), wildcard())
_TWICE = is_op("relax.reshape")(_ONCE, wildcard())


def RemoveRedundantReshape() -> Pass:
    """Keep only the last of a chain of reshapes, and none that gives its operand's shape."""
    return rule_pass("RemoveRedundantReshape", {_TWICE: _last_only, _ONCE: _operand})


def _last_only(found: Found, known: Known) -> Expr:
    return op.reshape(found[_ONCE].args[0], found[_TWICE].args[1])


def _operand(found: Found, known: Known) -> Expr | None:
    source = found[_ONCE].args[0]
    return source if same_dims(source.struct_info.dims, found[_ONCE].struct_info.dims) else None
