"""A layer as a private function, which takes its weights after its inputs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from typing import Any

from rx.analysis import definable_tir_vars_in_struct_info, free_vars
from rx.arith import variables_in
from rx.arith.nodes import PrimExpr
from rx.core import Call, Expr, ShapeExpr, TupleGetItem, Var, convert_to_expr, copy_with_new_vars
from rx.frontend.nn._nests import leaves, map_leaves
from rx.frontend.nn._tensor import Object, Tensor, unwrap
from rx.frontend.nn._trace import builder, emit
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
    given, results = dict(call.arguments), []
    inputs: dict[str, Expr] = {}
    for name, value in given.items():
        parts = [value] if _is_input(value) else filter(_is_input, leaves(value))
        for index, part in enumerate(parts):
            inputs[name if part is value else f"{name}.{index}"] = convert_to_expr(unwrap(part))

    def body(own: dict[str, Var]) -> Expr:
        supply = iter(own.values())

        def taken(x: Any) -> Any:
            return _like(x, next(supply)) if _is_input(x) else x

        for name, x in given.items():
            call.arguments[name] = taken(x) if _is_input(x) else map_leaves(taken, x)
        results.append(layer.forward(*call.args, **call.kwargs))
        return convert_to_expr(unwrap(results[0]))

    weights = list(dict.fromkeys(parameter._expr for parameter in layer.parameters()))
    sizes = [value for value in leaves(given) if isinstance(value, PrimExpr)]
    output = emit(call_subroutine(layer, inputs, weights, body, sizes), "output")
    return _like(results[0], output, "output")


def _is_input(value: Any) -> bool:
    """Whether it is one parameter of the function. Any other nest gives one for each tensor."""
    if type(value) in (list, tuple):
        return bool(value) and all(map(_is_input, value))
    return isinstance(value, (Tensor, Object, Expr))


def _like(value: Any, var: Var, name: str | None = None) -> Any:
    """`var`, in the lists, tuples and classes that `value` has."""
    name = name or var.name_hint
    if type(value) in (list, tuple):
        fields = ((x, TupleGetItem(var, i), f"{name}.{i}") for i, x in enumerate(value))
        return type(value)(_like(x, emit(field, part), part) for x, field, part in fields)
    if isinstance(value, Object):
        (same := copy(value))._expr = var
        return same
    return var if isinstance(value, Expr) else Tensor(_expr=var)
