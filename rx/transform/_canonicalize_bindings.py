"""Removing the bindings that only give a known value another name."""

from __future__ import annotations

from rx.ir.transform import Pass, PassInfo
from rx.rewrite import canonicalize
from rx.transform._pass import StandardFunctionPass


def CanonicalizeBindings() -> Pass:
    """Remove aliases and needless casts, see through tuples, and inline constants.

    Afterwards a dataflow block outputs exactly the variables that are used outside it.
    """
    return StandardFunctionPass(
        lambda func, mod, _: canonicalize(func, mod), PassInfo(0, "CanonicalizeBindings")
    )
