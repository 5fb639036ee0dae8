"""Tracing a module's methods into functions."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from threading import RLock
from typing import Any

from rx.analysis import definable_tir_vars_in_struct_info, free_vars
from rx.arith import substitute, variables_in
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    Call,
    Expr,
    ObjectStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    convert_to_expr,
    copy_with_new_vars,
)
from rx.frontend.nn import spec
from rx.frontend.nn._module import Effect, Module
from rx.frontend.nn._tensor import (
    Object,
    Parameter,
    Tensor,
    Trace,
    builder,
    current,
    dimensions,
    emit,
    inside,
    leaves,
    map_leaves,
    unwrap,
)
from rx.frontend.nn.modules import IOEffect
from rx.ir import IRModule, KindError, UnsupportedError, WellFormedError, tracing

__all__ = ["Exporter"]

INITIALIZER = "_initialize_effect"
Sizes = dict[str, ScalarVar]
# A trace writes its variables into the model's weights and effects, which models may share.
_one_at_a_time = RLock()


class Exporter:
    """A function takes the inputs, then the effects, then the weights.

    With effects, it returns a pair: the result, and their new states.
    """

    def __init__(self, debug: bool) -> None:
        self.builder = BlockBuilder()
        self.io_effect = IOEffect() if debug else None
        self.effects: list[tuple[str, Effect]] = []
        self.state_counts: list[int] = []  # How many values each effect has.

    def build(
        self, module_spec: spec.ModuleSpec
    ) -> tuple[IRModule, list[tuple[str, Parameter]], list[Any]]:
        """The module, its named parameters, and the `ExternModule`s that it calls."""
        model: Module = module_spec.module
        params = list(model.named_parameters())
        # An effect that two layers share has one state.
        effects = {id(effect): (name, effect) for name, effect in model._find(Effect)}
        self.effects = [*([("", self.io_effect)] if self.io_effect else []), *effects.values()]
        trace = Trace({id(layer): name for name, layer in reversed([*model._find(Module)])})
        with _one_at_a_time, _set(current, trace), _set(tracing, True):
            if self.effects:
                self._initializer()
            for name, method in module_spec.items():
                trace.io = None if method.effect_mode == "none" else self.io_effect
                with _restoring(params), inside(model):
                    self._method(name, method, params)
        return self.builder.finalize(), params, trace.externs

    def _initializer(self) -> None:
        bb = self.builder
        with bb.function(INITIALIZER, []):
            with bb.dataflow():
                states = [effect.emit_init(name, bb) for name, effect in self.effects]
                result = bb.emit_output(bb.emit(Tuple([x for state in states for x in state])))
            bb.emit_func_output(result)
        self.state_counts = list(map(len, states))

    def _method(
        self, name: str, method: spec.MethodSpec, params: list[tuple[str, Parameter]]
    ) -> None:
        bb, sizes = self.builder, Sizes()
        pairs = zip(method.arg_names, method.arg_specs, strict=True)
        inputs = [Var(arg, _struct_info(arg_spec, arg, sizes)) for arg, arg_spec in pairs]
        effects = [] if method.effect_mode == "none" else self.effects
        states = [effect.create(path) for path, effect in effects]
        state_vars = [var for state in states for var in state]
        weights = _weight_variables([] if method.param_mode == "none" else params)
        effect_params = _as_parameters(state_vars, method.effect_mode, "packed_effects")
        weight_params = _as_parameters(weights, method.param_mode, "packed_params")
        attrs = {"num_input": len(inputs) + len(effect_params)}
        with bb.function(name, [*inputs, *effect_params, *weight_params], attrs):
            with bb.dataflow():
                taken = iter(self._unpacked(state_vars, effect_params))
                for (_, effect), state in zip(effects, states, strict=True):
                    effect.set_state([next(taken) for _ in state])
                for (_, param), var in zip(
                    params, self._unpacked(weights, weight_params), strict=False
                ):
                    param._expr = var
                args = list(map(self._argument, method.arg_specs, inputs))
                result = _as_expr(_called(method, args), name)
                if effects:
                    final = [var for _, effect in effects for var in effect.finalize()]
                    result = Tuple([result, Tuple(final)])
                result = bb.emit_output(result)
            gvar = bb.emit_func_output(result)
        function = bb.get()[gvar]
        for var in free_vars(function):
            remedy = (
                "keep layers and weights in attributes, or in a ModuleList, ModuleDict,"
                ' ParameterList or ParameterDict; and in "none" mode, do not use them'
            )
            raise WellFormedError(f"`{name}` uses `{var}`, which is no part of its model", remedy)
        if any(variables_in(var.struct_info) for var in (*weights, *inputs)):
            bb.update_func(gvar, copy_with_new_vars(function))  # Methods share no variable.

    def _unpacked(self, values: list[Var], params: list[Var]) -> list[Var]:
        if params is values:
            return values
        items = (TupleGetItem(params[0], index) for index in range(len(values)))
        return [self.builder.emit(x, var.name_hint) for x, var in zip(items, values, strict=True)]

    def _argument(self, arg_spec: spec.SpecAny, var: Var) -> Any:
        """What the method gets for a parameter."""
        if isinstance(arg_spec, spec.Int):
            return var.struct_info.values[0]  # type: ignore[attr-defined]
        if isinstance(arg_spec, spec.Object):
            return arg_spec.object_type(_expr=var, _name=var.name_hint)
        if isinstance(arg_spec, spec.Tensor):
            return Tensor(_expr=var)
        items = [
            self._argument(item, self.builder.emit(TupleGetItem(var, i), f"{var.name_hint}_{i}"))
            for i, item in enumerate(arg_spec.elements)
        ]
        return items if isinstance(arg_spec.elements, list) else tuple(items)


@contextmanager
def _set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def _restoring(params: Sequence[tuple[str, Parameter]]) -> Iterator[None]:
    """While a method is traced, each Parameter stands for that function's variable."""
    before = [(param, param._expr) for _, param in params]
    try:
        yield
    finally:
        for param, expr in before:
            param._expr = expr


def _struct_info(arg_spec: spec.SpecAny, name: str, sizes: Sizes) -> StructInfo:
    if isinstance(arg_spec, spec.Int):
        return ShapeStructInfo(dimensions([name], sizes))
    if isinstance(arg_spec, spec.Tensor):
        return TensorStructInfo(dimensions(arg_spec.shape, sizes), arg_spec.dtype)
    if isinstance(arg_spec, spec.Object):
        return ObjectStructInfo()
    items = enumerate(arg_spec.elements)
    return TupleStructInfo([_struct_info(item, f"{name}_{i}", sizes) for i, item in items])


def _weight_variables(params: Sequence[tuple[str, Parameter]]) -> list[Var]:
    """Symbolic sizes of weights are the same if they have one name."""
    named: Sizes = {}

    def shared(dim: Any) -> Any:
        if not isinstance(dim, PrimExpr):
            return dim
        return substitute(dim, {v: named.setdefault(v.name, v) for v in variables_in(dim)})

    return [Var(name, TensorStructInfo([*map(shared, p.shape)], p.dtype)) for name, p in params]


def _as_parameters(values: list[Var], mode: str, name: str) -> list[Var]:
    if mode != "packed":
        return values
    return [Var(name, TupleStructInfo([var.struct_info for var in values]))]


def _called(method: spec.MethodSpec, args: list[Any]) -> Any:
    function, owner = method.method, getattr(method.method, "__self__", None)
    parameters = inspect.signature(function).parameters.values()
    if isinstance(owner, Module) and owner.define_subroutine and function == owner.forward:  # type: ignore[attr-defined]
        function = owner
    # A spec that was made by hand may call the arguments what it likes.
    keywords = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    in_order = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][: len(args)]
    if method.arg_names != in_order and (takes_any or keywords.issuperset(method.arg_names)):
        return function(**dict(zip(method.arg_names, args, strict=True)))
    return function(*args)


def _as_expr(result: Any, method: str) -> Expr:
    if isinstance(result, (Tensor, Object)):
        return result._expr
    if not isinstance(result, (tuple, list)):
        remedy = "return tensors, objects or tuples of them. `nn.wrap_nested` takes a call"
        raise KindError(f"`{method}` returned a value of type {type(result).__name__}", remedy)
    return Tuple([_as_expr(item, method) for item in result])


# A layer as a private function, which takes its weights after its inputs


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
