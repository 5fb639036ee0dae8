"""A layer as a private function, which takes its weights after its inputs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from rx.analysis import definable_tir_vars_in_struct_info, free_vars
from rx.arith import variables_in
from rx.arith.nodes import PrimExpr
from rx.core import Call, Expr, ShapeExpr, Var, convert_to_expr, copy_with_new_vars
from rx.frontend.nn._tensor import Tensor, unwrap, wrap_nested
from rx.frontend.nn._trace import builder
from rx.ir import UnsupportedError


def call_subroutine(
    layer: object,
    inputs: Mapping[str, Expr],
    weights: Sequence[Var],
    body: Callable[[dict[str, Var]], Any],
    sizes: Sequence[PrimExpr] = (),
) -> Call:
    """Add a function that is named after the layer's class. `body` gets its input parameters."""
    bb = builder()
    args = [*map(bb.normalize_operand, inputs.values()), *weights]
    own = {name: Var(name, arg.struct_info) for name, arg in zip(inputs, args, strict=False)}
    params = [*own.values(), *weights]
    infos = [param.struct_info for param in params]
    defined = {id(var) for sinfo in infos for var in definable_tir_vars_in_struct_info(sinfo)}
    used = {id(var): var for source in (*infos, *sizes) for var in variables_in(source)}
    if others := [var for key, var in used.items() if key not in defined]:
        args.append(ShapeExpr(others))
        params.append(Var("sizes", args[-1].struct_info))
    name = re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", type(layer).__name__).lower()
    is_dataflow = bb.current_block_is_dataflow()
    with bb.function(name, params, private=True):
        with bb.dataflow() if is_dataflow else nullcontext():
            result = bb.emit_output(body(own)) if is_dataflow else body(own)
        callee = bb.emit_func_output(result)
    for var in free_vars(bb.get()[callee]):
        remedy = "pass it to `forward`, or leave out `define_subroutine`"
        raise UnsupportedError(f"a subroutine cannot use `{var}`, which is not its own", remedy)
    # The weights and symbolic sizes belong to the caller.
    bb.update_func(callee, copy_with_new_vars(bb.get()[callee]))
    return Call(callee, args)


def traced_as_subroutine(layer: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    call = inspect.signature(layer.forward).bind(*args, **kwargs)
    given = dict(call.arguments)

    def body(inputs: dict[str, Var]) -> Expr:
        call.arguments.update({name: _like(given[name], var) for name, var in inputs.items()})
        return convert_to_expr(unwrap(layer.forward(*call.args, **call.kwargs)))

    inputs = {name: convert_to_expr(unwrap(x)) for name, x in given.items() if _is_input(x)}
    weights = list(dict.fromkeys(parameter._expr for parameter in layer.parameters()))
    sizes = [value for value in given.values() if isinstance(value, PrimExpr)]
    return wrap_nested(call_subroutine(layer, inputs, weights, body, sizes), "output")


def _is_input(value: Any) -> bool:
    if type(value) in (list, tuple):
        return bool(value) and all(map(_is_input, value))
    return isinstance(value, (Tensor, Expr))


def _like(value: Any, var: Var) -> Any:
    if isinstance(value, Expr):
        return var
    found = wrap_nested(var, var.name_hint)
    return list(found) if type(value) is list else found
