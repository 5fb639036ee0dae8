"""`R`: the graph-level language. It has every operator of `rx.op`, and users' own."""

from typing import TYPE_CHECKING
from typing import Any as _Any

from rx._lazy import facade
from rx._lazy import is_internal as _is_internal

if TYPE_CHECKING:
    from rx.script._annotations import *
    from rx.script._statements import *
    from rx.script._entry import function as function
    from rx.script._entry import macro as macro
    from rx.script._entry import rewriter as rewriter
    from rx.core import ExternFunc as ExternFunc
    from rx.core import ShapeExpr as ShapeExpr
    from rx.core import TupleGetItem as TupleGetItem

_own, _own_names = facade(__name__)

if TYPE_CHECKING:
    # `rx.op` has these two names too. mypy keeps the first meaning, and pyright the last.
    from rx.op import *  # type: ignore[assignment, has-type, unused-ignore]
    from rx.script._annotations import Shape as Shape, Tensor as Tensor

# What `rx.op` has for defining operators is no part of the language.
_NOT_OPERATORS = (
    "Context Definition Fusion Kind Scalar Trait definition_of make_call operator".split()
)


def __dir__() -> "list[_Any]":
    from rx import op

    return sorted({*_own_names(), *op.__dir__()}.difference(_NOT_OPERATORS))


def __getattr__(name: _Any) -> _Any:
    from rx import op
    from rx.ir import registered_function

    if name == "__all__":
        return __dir__()
    try:
        return _own(name)
    except AttributeError:
        if name.startswith("_") or name in _NOT_OPERATORS:
            raise
        if hasattr(op, name) and not _is_internal(op, name):
            return globals().setdefault(name, getattr(op, name))
        if name == "stop_lift_params":
            return op.builtin.stop_lift_params
        if (users := registered_function(f"relax.{name}")) is None:
            raise
        return users
