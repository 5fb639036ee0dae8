"""Kernels that name a tensor expression for their gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx.core import BlockBuilder, Call, Expr, Rewriter, Tuple, TupleStructInfo, operator_name
from rx.ir import ShapeError, UnknownNameError, suggest
from rx.op import call_op, fields

TeGradient = Callable[..., Any]
_REGISTERED: dict[str, TeGradient] = {}


def register_te_gradient(te_grad_name: str, te_grad_func: TeGradient | None = None) -> Any:
    """Name a function from a kernel's output gradient and inputs, as `te.Tensor`s, to their
    gradients. `R.call_tir_with_grad` refers to it. Also a decorator.
    """

    def register(function: TeGradient) -> TeGradient:
        _REGISTERED[te_grad_name] = function
        return function

    return register(te_grad_func) if te_grad_func else register


def te_gradient(builder: BlockBuilder, call: Call, g: Expr) -> Expr:
    """The tuple of the gradients of a `call_tir_with_grad`'s inputs."""
    attrs: Any = call.attrs
    name, inputs = attrs.te_grad_name, fields(call.args[1])
    if name not in _REGISTERED:
        remedy = suggest(name, _REGISTERED) or "use `rx.training.register_te_gradient`"
        raise UnknownNameError(f"no gradient is registered as {name!r}", remedy)
    options = {**attrs.te_grad_kwargs, "primfunc_name_hint": name}
    found = builder.emit_te(_REGISTERED[name], g, *inputs, **options)
    partials = found if isinstance(found.struct_info, TupleStructInfo) else Tuple([found])
    given, wanted = (builder.normalize(x).struct_info for x in (partials, call.args[1]))
    if not wanted.is_base_of(given):
        raise ShapeError(f"{name!r} gives {given}, for inputs that are {wanted}")
    return partials


class WithoutTeGradients(Rewriter):
    def new_value(self, binding: Any) -> Any:
        value = super().new_value(binding)
        if operator_name(value) == "relax.call_tir_with_grad":
            return call_op("relax.call_tir", *value.args, sinfo_args=value.sinfo_args)
        return value
