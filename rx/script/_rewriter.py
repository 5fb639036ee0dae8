"""`@R.rewriter`"""

from __future__ import annotations

import sys

from rx.dpl import PatternMatchingRewriter
from rx.ir import IRModule
from rx.script._entry import parse_class

__all__ = ["rewriter"]


def rewriter(rewriter_mod: IRModule | type) -> PatternMatchingRewriter:
    """Make a rewrite rule from a class or module with the functions `pattern` and `replacement`.

    Any other function must be private, and is added to the modules in which the rule uses it.
    """
    if not isinstance(rewriter_mod, IRModule):
        rewriter_mod = parse_class(rewriter_mod, sys._getframe(1))
    return PatternMatchingRewriter.from_module(rewriter_mod)
