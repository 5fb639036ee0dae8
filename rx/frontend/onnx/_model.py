"""A whole ONNX model as a module."""

from __future__ import annotations

import json
import re
import warnings
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import prod
from typing import Any

from rx.arith import normal_form
from rx.arith.nodes import Var as ScalarVar
from rx.core import BlockBuilder, Constant, Expr, TensorStructInfo, Tuple, Var, tensor_info
from rx.frontend._importing import clean_up, parameter_attrs, readable_name, state_attrs
from rx.frontend.onnx._emitter import Converter, Emitter, Value
from rx.frontend.onnx._graph import GraphConverter, Scope
from rx.frontend.onnx._proto import (
    TensorReader,
    dtype_from,
    load_model,
    onnx,
    opsets_of,
    refuse_repeated_names,
)
from rx.ir import (
    ArgumentError,
    Array,
    IRModule,
    KindError,
    UnknownNameError,
    UnsupportedError,
    dtype_of,
    suggest,
)
from rx.op import null_value

__all__ = ["from_onnx"]


def from_onnx(
    model: Any,
    shape_dict: Mapping[str, Sequence[Any]] | None = None,
    dtype_dict: str | Mapping[str, str] | None = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
    *,
    custom_convert_map: Mapping[str, Converter] | None = None,
    share_weights: bool = False,
) -> IRModule:
    """Import an `onnx.ModelProto`, or the file at a path, as a module with the function `main`.

    A converter in `custom_convert_map` gets a node's inputs by position and attributes by keyword.
    With `share_weights`, external data is mapped from its file, which must then never change.
    """
    model, folder = load_model(model)
    for body in model.graph, *model.functions:
        refuse_repeated_names(body)
    graph, reader, builder = model.graph, TensorReader(folder, share_weights), BlockBuilder()
    emitter = Emitter(builder)
    weights = reader.weights(graph)
    state, initial = _state(model, weights)
    weights = {name: weight for name, weight in weights.items() if name not in initial}

    def parameter(name: str, sinfo: TensorStructInfo) -> Var:
        hint = readable_name(name) if sanitize_input_names else name
        return Var(builder.get_unique_name(hint), sinfo)

    inputs = [value for value in graph.input if value.name not in weights]
    infos = _input_infos(inputs, shape_dict or {}, dtype_dict, emitter)
    params = {name: parameter(name, sinfo) for name, sinfo in infos.items()}
    if keep_params_in_input:
        for name, weight in weights.items():
            sinfo = tensor_info(weight.shape, dtype_of(weight))
            params[name] = parameter(name.removeprefix("onnx::"), sinfo)
            emitter.twins.add_weight(params[name], Constant(weight))
    values: dict[str, Value] = {name: Constant(x) for name, x in (weights | initial).items()}
    scope = Scope(ChainMap(values | params), _opsets(model, opset))
    attrs = parameter_attrs(len(inputs), weights.values() if keep_params_in_input else ())
    results = {params[name].name_hint: position for name, position in state.items()}
    attrs |= state_attrs(results, initial.values())
    with builder.function("main", list(params.values()), attrs):
        outputs = GraphConverter(model, emitter, reader, custom_convert_map or {}).convert(
            graph, scope
        )
        if not (custom_convert_map or isinstance(dtype_dict, Mapping)):  # These may change types.
            for declared, output in zip(graph.output, outputs, strict=True):
                _check_dtype(declared, output)
        builder.emit_func_output(_as_expr(outputs[0] if len(outputs) == 1 else outputs))
    mod = builder.get()
    names = chain.from_iterable(map(_names_of, (value.name for value in graph.output), outputs))
    mod["main"] = mod["main"].with_attr("output_names", list(names))
    if renamed := {
        params[name].name_hint: name for name in infos if params[name].name_hint != name
    }:
        mod["main"] = mod["main"].with_attr("input_names", renamed)
    return clean_up(mod)


def _state(model: Any, weights: Mapping[str, Array]) -> tuple[dict[str, int], dict[str, Array]]:
    """What `to_onnx` noted: the output that feeds each input, and the first values by name."""
    text = next((entry.value for entry in model.metadata_props if entry.key == "rx.state"), "{}")
    inputs = {value.name for value in model.graph.input} - weights.keys()
    outputs = {value.name: position for position, value in enumerate(model.graph.output)}
    try:
        state = json.loads(text)
        results = {name: outputs[entry["output"]] for name, entry in state.items()}
        firsts = [entry["initial"] for entry in state.values() if "initial" in entry]
        if results.keys() <= inputs:
            return results, {name: weights[name] for name in firsts}
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise ArgumentError(
        "the metadata `rx.state` does not match the model's inputs, outputs and initializers",
        "remove it from `metadata_props` to import the model without its state",
    )


def _check_dtype(declared: Any, output: Value) -> None:
    code = declared.type.tensor_type.elem_type
    dtype = getattr(getattr(output, "struct_info", None), "dtype", "")
    if code and dtype and dtype != (wanted := dtype_from(code)):
        raise KindError(f"the output `{declared.name}` is declared as {wanted}, but is {dtype}")


def _names_of(name: str, value: Value) -> list[str]:
    """A name for an output, or for each tensor of one that is a sequence."""
    return [f"{name}.{i}" for i in range(len(value))] if isinstance(value, list) else [name]


def _as_expr(value: Value) -> Expr:
    if isinstance(value, list):
        return Tuple(map(_as_expr, value))
    return null_value() if value is None else value


def _opsets(model: Any, override: int | None) -> dict[str, int]:
    opsets = opsets_of(model)
    if override is None and model.ir_version >= 3:  # Before that, no model named its opset.
        opsets.setdefault("", onnx.defs.onnx_opset_version())  # As in ONNX Runtime.
    if override is not None:
        if override < opsets.get("", 1):
            message = f"reading a model of opset {opsets['']} as opset {override}"
            warnings.warn(message, stacklevel=3)
        opsets[""] = override
    return opsets


def _input_infos(
    inputs: Sequence[Any],
    shapes: Mapping[str, Sequence[Any]],
    dtypes: str | Mapping[str, str] | None,
    emitter: Emitter,
) -> dict[str, TensorStructInfo]:
    names = [value.name for value in inputs]
    for role, given in (("shape_dict", shapes), ("dtype_dict", dtypes)):
        for name in given if isinstance(given, Mapping) else ():
            if name not in names:
                remedy = suggest(name, names) or f"the inputs are {', '.join(names)}"
                raise UnknownNameError(f"`{role}` names `{name}`, which is no input", remedy)
    is_chosen = isinstance(dtypes, str) and dtypes != "float32"
    if is_chosen and all(_input_dtype(value, dtypes) != dtypes for value in inputs):
        raise ArgumentError(
            f"`dtype_dict={dtypes!r}` is for inputs without a type, and the model has none",
            "to replace an input's type, give a dict with its name",
        )
    declared = {value.name: shapes.get(value.name, _declared_shape(value)) for value in inputs}
    sizes = _Sizes((dim for shape in declared.values() for dim in shape or ()), emitter)
    return {
        value.name: TensorStructInfo(
            None if (shape := declared[value.name]) is None else list(map(sizes.read, shape)),
            _input_dtype(value, dtypes),
        )
        for value in inputs
    }


def _declared_shape(value: Any) -> list[int | str | None] | None:
    kind = value.type.WhichOneof("value")
    if kind not in ("tensor_type", None):
        raise UnsupportedError(f"the input `{value.name}` is not a tensor, but of {kind}")
    if not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in dims]


def _input_dtype(value: Any, dtypes: str | Mapping[str, str] | None) -> str:
    if isinstance(dtypes, Mapping) and value.name in dtypes:
        return dtypes[value.name]
    if code := value.type.tensor_type.elem_type:
        try:
            return dtype_from(code)
        except UnsupportedError as error:
            message = f"the input `{value.name}` has {error.message}, which is unsupported"
            raise UnsupportedError(message) from None
    if not isinstance(dtypes, str):
        raise ArgumentError(f"the input `{value.name}` has no type", "give it in `dtype_dict`")
    return dtypes


class _Sizes:
    """The symbolic dimensions of the inputs, one for each `dim_param`."""

    def __init__(self, dims: Iterable[Any], emitter: Emitter) -> None:
        self._emitter = emitter
        names = dict.fromkeys(dim for dim in dims if isinstance(dim, str) and dim.isidentifier())
        self._named: dict[str, ScalarVar] = {n: emitter.new_size(readable_name(n)) for n in names}

    def read(self, dim: Any) -> Any:
        if dim is None or (isinstance(dim, (int, str)) and dim in ("", "?", "None", "-1", -1)):
            return self._emitter.new_size()
        if not isinstance(dim, str):
            return dim
        if dim not in self._named:
            if (formula := self._formula(dim)) is not None:
                return formula
            self._named[dim] = self._emitter.new_size(readable_name(dim))
        return self._named[dim]

    def _formula(self, text: str) -> Any:
        """A sum of products such as "2*past + 1", if other dimensions define all its names."""
        if not any(map(str.isalpha, text)):  # Such as "1", which exporters also give as a name.
            return None
        total = 0
        for sign, term in re.findall(r"([+-]?)([^+-]*)", text)[:-1]:
            factors = [factor.strip() for factor in term.split("*")]
            if not all(factor.isdecimal() or factor in self._named for factor in factors):
                return None
            values: Any = (
                int(f) if f.isdecimal() else normal_form(self._named[f]) for f in factors
            )
            total += prod(values, start=-1 if sign == "-" else 1)
        return total
