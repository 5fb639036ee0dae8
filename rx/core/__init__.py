"""Graph-level IR: StructInfo, expressions, visitors and the builder. Public under `rx`."""

from typing import TYPE_CHECKING

from rx._lazy import facade

# StructInfo and expressions refer to each other, and this is the order in which they load.
from rx.core import _struct_info

if TYPE_CHECKING:
    from rx.core._expr import *
    from rx.core._struct_info import *
    from rx.core._operators import *
    from rx.core._convert import *
    from rx.core._builder import *
    from rx.core._copy import *
    from rx.core._visitor import ExprFunctor as ExprFunctor
    from rx.core._visitor import PyExprVisitor as PyExprVisitor
    from rx.core._rewriter import Rewriter as Rewriter
    from rx.core._mutator import PyExprMutator as PyExprMutator
else:
    __getattr__, __dir__ = facade(__name__)
