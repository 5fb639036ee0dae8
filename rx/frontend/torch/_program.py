"""From an exported program to a module."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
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
from rx.frontend._clean_up import clean_up
from rx.frontend._names import readable_name
from rx.frontend._params import parameter_attrs
from rx.frontend._unsupported import Unsupported, listed
from rx.frontend.torch import (  # noqa: F401  (they fill the table of converters)
    _complex,
    _control,
    _create,
    _elementwise,
    _indexing,
    _layout,
    _linear,
    _nn,
    _norm,
    _reduce,
    _spatial,
)
from rx.frontend.torch._decompose import decomposed
from rx.frontend.torch._importer import (
    Builder,
    Complex,
    CustomConverters,
    Importer,
    custom_converter,
    outputs_of,
)
from rx.frontend.torch._registry import FxNode, operator_name
from rx.frontend.torch._sizes import Sizes, is_symbolic, symbols_in
from rx.frontend.torch._tensors import dtype_from_torch, shared_array
from rx.ir import IRModule, KindError, UnsupportedError, import_extra, refuse_misspelt

__all__ = ["from_exported_program"]


def from_exported_program(
    exported_program: Any,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: CustomConverters | None = None,
    run_ep_decomposition: bool = True,
) -> IRModule:
    """Convert the result of `torch.export.export` to a module whose `main` returns a tuple.

    keep_params_as_input: Make the parameters inputs of `main`, for `detach_params` to take.
    unwrap_unit_return_tuple: Return a lone result as itself.
    no_bind_return_tuple: Build the tuple in the `return`, without a variable for it.
    custom_convert_map: A function of `(node, importer)` for an operator such as "erfinv.default".
    run_ep_decomposition: Let PyTorch decompose the operators that have no converter.
    """
    torch = import_extra("torch", "torch")
    if not isinstance(exported_program, torch.export.ExportedProgram):
        raise KindError(
            f"expected an ExportedProgram, got {type(exported_program).__name__}",
            "make one with `torch.export.export(model, args)` or `torch.export.load(path)`",
        )
    custom = custom_convert_map or {}
    _refuse_misspelt_keys(custom, exported_program.graph, torch.ops.aten)
    program = decomposed(exported_program, custom) if run_ep_decomposition else exported_program
    builder, unsupported = Builder(), Unsupported()
    importer = Importer(builder, Sizes(), custom, unsupported)

    inputs = _declare_inputs(importer, program)
    weights = _declare_weights(importer, program, keep_params_as_input)
    attrs = parameter_attrs(len(inputs), weights.values()) if keep_params_as_input else None
    with builder.function("main", [*inputs.values(), *weights], attrs):
        for node in inputs:
            _solve_sizes(importer, node)
        outputs = importer.convert(program.graph_module, _user_outputs(program))
        unsupported.raise_if_any("give a converter for each in `custom_convert_map`")
        if any(isinstance(value, Complex) for value in outputs):
            raise UnsupportedError("rx has no complex dtype", "return `torch.view_as_real` of it")
        results = [
            op.null_value() if value is None else convert_to_expr(value) for value in outputs
        ]
        result: Expr = Tuple(results)
        if unwrap_unit_return_tuple and len(results) == 1:
            result = results[0]
        elif not no_bind_return_tuple:
            result = builder.emit(result, "outputs")
        builder.emit_func_output(result)
    return clean_up(builder.get())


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


def _user_outputs(program: Any) -> list[Any]:
    """What the model returns, without the new values of the buffers and inputs that it changes."""
    specs = program.graph_signature.output_specs
    if changed := [spec.target for spec in specs if spec.kind.name.endswith("_MUTATION")]:
        message = (
            f"the model changes {listed(changed)} in place, but the imported function will not"
        )
        warnings.warn(f"{message}; return the new values to keep them", stacklevel=3)
    pairs = zip(outputs_of(program.graph_module), specs, strict=True)
    return [node for node, spec in pairs if spec.kind.name == "USER_OUTPUT"]


def _placeholders(program: Any, kinds: Sequence[str]) -> list[tuple[FxNode, Any]]:
    nodes = (node for node in program.graph.nodes if node.op == "placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [(node, spec) for node, spec in pairs if spec.kind.name in kinds]


def _declare_inputs(importer: Importer, program: Any) -> dict[FxNode, Var]:
    """A parameter for each tensor and symbolic integer. Export has fixed the other arguments."""
    sizes = importer.sizes
    traced = {node: node.meta.get("val") for node, _ in _placeholders(program, ["USER_INPUT"])}
    for node, value in traced.items():
        sizes.define_if_new(value, node.name)
        for axis, size in enumerate(getattr(value, "shape", ())):
            sizes.define_if_new(size, f"{node.name}_dim{axis}")
    inputs = {}
    for node, value in traced.items():
        name = readable_name(node.name)
        if hasattr(value, "shape"):
            dims = [
                sizes.scalar(size) if sizes.knows(size) else tir.Var(f"{name}_dim{axis}", "int64")
                for axis, size in enumerate(value.shape)
            ]
            sinfo = TensorStructInfo(dims, dtype_from_torch(value.dtype))
            importer.env[node] = inputs[node] = Var(name, sinfo)
        else:
            importer.env[node] = sizes.scalar(value)
            if is_symbolic(value):
                inputs[node] = Var(name, PrimStructInfo(value=importer.env[node]))
    return inputs


def _solve_sizes(importer: Importer, node: FxNode) -> None:
    """Define each `n` that the inputs have only in the form `a * n + b`, and check that form."""
    traced, value = node.meta["val"], importer.env[node]
    if not hasattr(traced, "shape"):
        return
    builder, sizes = importer.block_builder, importer.sizes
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
    related = TensorStructInfo(sizes.dims(traced), value.struct_info.dtype)
    if related != value.struct_info:
        importer.env[node] = builder.match_cast(value, related, f"{value.name_hint}_checked")


def _declare_weights(importer: Importer, program: Any, keep_params: bool) -> dict[Var, Any]:
    """Give the weights their values, and return those that become parameters."""
    tensors = {**program.constants, **program.state_dict}
    kept = {}
    for node, spec in _placeholders(program, ["PARAMETER", "BUFFER", "CONSTANT_TENSOR"]):
        name, tensor = readable_name(spec.target), tensors[spec.target]
        if tensor.is_meta:
            raise KindError(f"`{spec.target}` has no data", "load the weights before exporting")
        if tensor.is_complex():
            parts = map(shared_array, (tensor.real, tensor.resolve_conj().imag))
            importer.env[node] = Complex(*map(Constant, parts))
            continue
        array = shared_array(tensor)
        weight = Constant(array)
        if keep_params and spec.kind.name == "PARAMETER":
            importer.env[node] = Var(name, weight.struct_info)
            kept[importer.env[node]] = array
        else:
            importer.add_weight(node, name, weight)
    return kept
