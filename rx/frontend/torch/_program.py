"""From an exported program to a module."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rx import op, tir
from rx.core import (
    Constant,
    Expr,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    Tuple,
    Var,
    convert_to_expr,
)
from rx.frontend._importing import (
    Unsupported,
    clean_up,
    distinct,
    parameter_attrs,
    readable_name,
    state_attrs,
)
from rx.frontend._tensors import Complex
from rx.frontend.torch import (  # noqa: F401  (they fill the table of converters)
    _complex,
    _control,
    _create,
    _elementwise,
    _indexing,
    _layers,
    _layout,
    _reduce,
    _spatial,
)
from rx.frontend.torch._decompose import prepared, with_plain_detaches
from rx.frontend.torch._importer import (
    ASSUMED,
    Builder,
    CustomConverters,
    Importer,
    custom_converter,
    outputs_of,
)
from rx.frontend.torch._interface import (
    Interface,
    bounds_of,
    conditions,
    has_names,
    output_name,
    placeholders,
    weights_of,
)
from rx.frontend.torch._registry import FxNode, operator_name
from rx.frontend.torch._sizes import Sizes, dtype_from_torch, is_symbolic, symbols_in
from rx.ir import Array, IRModule, KindError, UnsupportedError, import_extra, refuse_misspelt

__all__ = ["from_exported_program"]


def from_exported_program(
    exported_program: Any,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: CustomConverters | None = None,
    run_ep_decomposition: bool = True,
    share_weights: bool = False,
) -> IRModule:
    """Convert the result of `torch.export.export` to a module whose `main` returns a tuple.

    What the model changes in place is explicit: see `rx.frontend.initial_state`.

    keep_params_as_input: Make the parameters inputs of `main`, for `detach_params` to take.
    unwrap_unit_return_tuple: Return a lone result as itself.
    no_bind_return_tuple: Build the tuple in the `return`, without a variable for it.
    custom_convert_map: A function of `(node, importer)` for an operator such as "erfinv.default".
    run_ep_decomposition: Let PyTorch decompose the operators that have no converter.
    share_weights: Use the model's memory, so that changing a weight changes the module too.
    """
    torch = import_extra("torch", "torch")
    if not isinstance(exported_program, torch.export.ExportedProgram):
        raise KindError(
            f"expected an ExportedProgram, got {type(exported_program).__name__}",
            "make one with `torch.export.export(model, args)` or `torch.export.load(path)`",
        )
    custom = custom_convert_map or {}
    _refuse_misspelt_keys(custom, exported_program.graph, torch.ops.aten)
    program = prepared(with_plain_detaches(exported_program), custom, run_ep_decomposition)
    main = Main(program, exported_program, custom, keep_params_as_input, share_weights)
    remedy = "give a converter for each in `custom_convert_map`"
    remedy += "" if run_ep_decomposition else ", or leave `run_ep_decomposition` on"
    return main.module(unwrap_unit_return_tuple, no_bind_return_tuple, remedy)


def _refuse_misspelt_keys(custom: CustomConverters, graph: Any, aten: Any) -> None:
    """One map may serve many models, so a key need not be among this one's operators."""

    def is_in_aten(key: str) -> bool:
        name, _, overload = key.removeprefix("aten.").partition(".")
        return hasattr(aten, name) and overload in getattr(aten, name).overloads()

    targets = {node.target for node in graph.nodes if node.op == "call_function"}
    used = {name for target in targets for name in (operator_name(target), target.__name__)}
    unknown = [key for key in custom.keys() - used if isinstance(key, str) and not is_in_aten(key)]
    left = [target.__name__ for target in targets if not custom_converter(custom, target)]
    # The overload, which is mostly "default", would make all names alike.
    refuse_misspelt(
        unknown, left, "custom_convert_map", lambda key: key.removeprefix("aten.").partition(".")[0]
    )


class Main:
    """The function from the inputs, state and kept weights, to the outputs and the new state."""

    def __init__(
        self, program: Any, source: Any, custom: CustomConverters, keep_params: bool, share: bool
    ) -> None:
        """`program` is `source` without its writes in place."""
        self._program, self._unsupported = program, Unsupported()
        self._importer = Importer(Builder(), Sizes(), custom, self._unsupported)
        self._paths = Interface.of(source).outputs
        self._outputs: list[Any] = []
        changes: dict[str, FxNode] = {}
        changed_inputs: dict[str, FxNode] = {}
        specs = program.graph_signature.output_specs
        for node, spec in zip(outputs_of(program.graph_module), specs, strict=True):
            if spec.kind.name == "USER_OUTPUT":
                self._outputs.append(node)
            elif spec.kind.name.endswith("_MUTATION"):
                is_input = spec.kind.name == "USER_INPUT_MUTATION"
                (changed_inputs if is_input else changes)[spec.target] = node

        nodes = [node for node, _ in placeholders(program, "USER_INPUT")]
        self._inputs = Inputs(self._importer, nodes, source)
        self._next_values = {
            param: changed_inputs[node.name]
            for node, param in self._inputs.params.items()
            if node.name in changed_inputs
        }
        self._state: dict[Var, Array] = {}
        self._kept: dict[Var, Array] = {}
        self._frozen: list[str] = []
        self._declare_weights(changes, keep_params, share)
        self._attrs = self._inputs.bound_attrs() | self._result_attrs()
        if keep_params:
            count = len(self._inputs.params) + len(self._state)
            self._attrs |= parameter_attrs(count, self._kept.values())
            if 0 < len(self._frozen) < len(self._kept):  # With all frozen, it is for inference.
                self._attrs["frozen"] = self._frozen

    def _declare_weights(self, changes: dict[str, FxNode], keep_params: bool, share: bool) -> None:
        weights = weights_of(self._program)
        taken = [param.name_hint for param in self._inputs.params.values()]
        names = distinct([*taken, *(readable_name(weight.names[0]) for weight in weights)])
        for weight, name in zip(weights, names[len(taken) :], strict=True):
            change = next((changes[each] for each in weight.names if each in changes), None)
            is_kept = keep_params and weight.is_parameter
            if not (change or is_kept or any(node.users for node in weight.nodes)):
                continue
            array = weight.array(is_shared=share and not change)
            value: Expr = Constant(array)
            if change or is_kept:
                value = Var(name, value.struct_info)
                (self._state if change else self._kept)[value] = array
                if change:
                    self._next_values[value] = change
                elif not weight.tensor.requires_grad:
                    self._frozen.append(name)
            self._importer.add_weight(weight.nodes, name, value)

    def _result_attrs(self) -> dict[str, Any]:
        changed = [param.name_hint for param in self._next_values]
        places = {name: place for place, name in enumerate(changed, len(self._outputs))}
        attrs = state_attrs(places, self._state.values())
        if changed or has_names(self._paths):
            names = [*map(output_name, self._paths), *(f"new_{name}" for name in changed)]
            attrs["output_names"] = distinct(names)
        return attrs

    def module(self, unwrap_lone: bool, leave_unbound: bool, remedy: str) -> IRModule:
        """`remedy` is for operators without a converter."""
        builder = self._importer.block_builder
        params = [*self._inputs.params.values(), *self._state, *self._kept]
        with builder.function("main", params, self._attrs):
            self._inputs.check()
            results = self._results(remedy)
            result: Expr = Tuple(results)
            if unwrap_lone and len(results) == 1:
                result = results[0]
            elif not leave_unbound:
                result = builder.emit(result, "outputs")
            builder.emit_func_output(result)
        return clean_up(builder.get())

    def _results(self, remedy: str) -> Sequence[Expr]:
        nodes = [*self._outputs, *self._next_values.values()]
        values = self._importer.convert(self._program.graph_module, nodes)
        self._unsupported.raise_if_any(remedy)
        if any(isinstance(value, Complex) for value in values[: len(self._outputs)]):
            raise UnsupportedError("rx has no complex dtype", "return `torch.view_as_real` of it")
        values = [value.pairs() if isinstance(value, Complex) else value for value in values]
        return [op.null_value() if value is None else convert_to_expr(value) for value in values]


class Inputs:
    """A parameter for each tensor and symbolic integer. Export has fixed the other arguments."""

    def __init__(self, importer: Importer, nodes: list[FxNode], source: Any) -> None:
        """`source` is the program as it was exported, since decomposing loses its guards."""
        self._importer, self._sizes, self._source = importer, importer.sizes, source
        self._traced = {node: node.meta.get("val") for node in nodes}
        for node, value in self._traced.items():
            self._sizes.define_if_new(value, node.name)
            for axis, size in enumerate(getattr(value, "shape", ())):
                self._sizes.define_if_new(size, f"{node.name}_dim{axis}")
        self.params = dict(self._declared())

    def _declared(self) -> Iterator[tuple[FxNode, Var]]:
        sizes, env = self._sizes, self._importer.env
        for node, value in self._traced.items():
            name = readable_name(node.name)
            if hasattr(value, "shape"):
                dims = [
                    sizes.scalar(n) if sizes.knows(n) else tir.Var(f"{name}_dim{axis}", "int64")
                    for axis, n in enumerate(value.shape)
                ]
                env[node] = Var(name, TensorStructInfo(dims, dtype_from_torch(value.dtype)))
                yield node, env[node]
            else:
                env[node] = sizes.scalar(value)
                if is_symbolic(value):
                    yield node, Var(name, PrimStructInfo(value=env[node]))

    def bound_attrs(self) -> dict[str, dict[str, int]]:
        """The ranges of the sizes that the signature names."""
        attrs: dict[str, dict[str, int]] = {}
        for symbol, variable in self._sizes.variables.items():
            for side, bound in zip(("lower", "upper"), self._bounds(symbol), strict=True):
                if bound is not None:
                    attrs.setdefault(f"tir_var_{side}_bound", {})[variable.name] = bound
        return attrs

    def _bounds(self, symbol: Any) -> tuple[int | None, int | None]:
        ranges = self._source.range_constraints
        return bounds_of(ranges[symbol]) if symbol in ranges else (None, None)

    def check(self) -> None:
        """Emit the checks that the signature and its attributes cannot state."""
        for node, value in self._traced.items():
            if hasattr(value, "shape"):
                self._solve_sizes(node)
        for relation in conditions(Interface.of(self._source), list(self._traced.values())):
            # The rest are about sizes that depend on data, which have assertions.
            if relation.free_symbols <= self._sizes.variables.keys():
                self._importer.require(self._sizes.converted(relation), ASSUMED)

    def _solve_sizes(self, node: FxNode) -> None:
        """Define each `n` that occurs only in the form `a * n + b`, and check the form."""
        importer, sizes = self._importer, self._sizes
        traced, value, builder = self._traced[node], importer.env[node], importer.block_builder
        for size, given in zip(traced.shape, value.struct_info.dims, strict=True):
            if not sizes.knows(size):
                symbol, *others = symbols_in(size)
                offset, term = size.node.expr.as_coeff_Add()
                factor, rest = term.as_coeff_Mul()
                if others or rest != symbol:
                    raise UnsupportedError(f"cannot solve the size `{size}` of `{node.name}`")
                solution = ShapeExpr([(given - int(offset)) // int(factor)])
                variable = sizes.define(symbol, f"{given}_root")
                builder.match_cast(solution, ShapeStructInfo([variable]), "solved")
                low, high = self._bounds(symbol)
                importer.require(low is None or given >= int(factor * low + offset))
                importer.require(high is None or given <= int(factor * high + offset))
        related = TensorStructInfo(sizes.dims(traced), value.struct_info.dtype)
        if related != value.struct_info:
            importer.env[node] = builder.match_cast(value, related, f"{value.name_hint}_checked")
