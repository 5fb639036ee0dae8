"""A function as an ONNX model."""

from __future__ import annotations

import json
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rx._lazy import np
from rx.analysis import described_leaves, input_count, input_names, output_names
from rx.arith import Dim
from rx.core import (
    Function,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Var,
    as_dimension,
)
from rx.export._converter import leaves
from rx.export._graph import Body, Graph, Value
from rx.export._translate import Arguments, Closure, Translator, tensors_in
from rx.ir import (
    ArgumentError,
    DataType,
    IRModule,
    KindError,
    UnsupportedError,
    count,
    import_extra,
    trampoline,
)

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["to_onnx"]

_OPSET, _IR_VERSION = 22, 10
_OPSET_FOR_DRAWS = 21  # ONNX Runtime has the random operators in no later one.
_LAST_ELEMENT_TYPE = 22  # INT4. Those after it came with later opsets.


def to_onnx(mod: IRModule | Function, entry: str | None = None) -> ModelProto:
    """The ONNX model of a function, with its symbolic dimensions and its constants.

    Of a module it takes `entry`, or else `main`, or else the only function. Calls are inlined.
    Tuples are flattened. A shape becomes an int64 vector, and a scalar a tensor of rank 0.
    """
    writer = _Writer()
    function, entry = _entry_point(mod, entry)
    if not isinstance(function, Function):
        kind = type(function).__name__
        raise KindError(f"only a module or a graph-level function can be exported, not a {kind}")
    translator = Translator(mod if isinstance(mod, IRModule) else IRModule())
    g, arguments = translator.graph, []
    inputs: list[tuple[Value, StructInfo]] = []
    for param, name in zip(function.params, input_names(function), strict=True):
        g.hint = name
        arguments.append(translator.placeholder(param.struct_info))
        for value, sinfo in zip(
            leaves(arguments[-1]), described_leaves(param.struct_info), strict=True
        ):
            inputs.append((value, sinfo))
            if _dims(sinfo) is None or not value.dtype:
                translator.obstacles.add("an input needs a known rank and dtype", param, param)
    results = list(described_leaves(function.ret_struct_info))
    numbered = (f"output_{i}" if results[1:] else "output" for i in range(len(results)))
    wanted = output_names(function) or list(numbered)
    names = list(map(g.fresh_name, wanted))
    main = Closure(function, ChainMap())
    returned = trampoline(translator.call(main, Arguments.for_signature(arguments, function)))
    if not results or any(_dims(sinfo) is None for sinfo in results):
        problem, remedy = "a model needs results of known rank", "`R.match_cast` it to a rank"
        translator.obstacles.add(problem, function.body.body, function.body.body, remedy)
    translator.obstacles.raise_if_any(f"`{entry}` cannot be exported to ONNX")
    g.finish(tensors := tensors_in(returned), names)
    for position, (tensor, name) in enumerate(zip(tensors, wanted, strict=True)):
        if tensor.name == name and not g.body.checks:  # An input that is returned under its name.
            g.body.outputs[position] = tensor
    model = writer.model(entry, g, inputs, results)
    by_param = dict(zip(function.params, arguments, strict=True))
    weights = function.params[input_count(function) :]
    for param, data in zip(weights, function.attrs.get("params", ()), strict=False):
        writer.initialize(model, by_param[param].name, data)
    if state := _state(function, by_param, g.body.outputs):
        initial = function.attrs.get("initial_state", ())  # Changed inputs, which lead, have none.
        for name, data in zip(reversed(state), initial[::-1], strict=False):
            # As the input's own initializer it would restart each run that leaves the input out.
            state[name]["initial"] = first = g.fresh_name(f"{name}.initial")
            writer.initialize(model, first, data)
            # ONNX Runtime advises to remove an initializer that no node reads.
            model.graph.node.add(op_type="Size", input=[first], output=[g.fresh_name(first)])
        model.metadata_props.add(key="rx.state", value=json.dumps(state))
    return model


def _state(
    function: Function, inputs: Mapping[Var, Value], outputs: Sequence[Value]
) -> dict[str, dict[str, Any]]:
    """By the name of each input that is state, the name of the output that feeds it."""
    results = function.attrs.get("state", {})
    tensors = {param.name_hint: x for param, x in inputs.items() if isinstance(x, Value)}
    if not isinstance(results, Mapping) or not all(
        name in tensors and type(place) is int and 0 <= place < len(outputs)
        for name, place in results.items()
    ):
        raise ArgumentError(
            f'the attribute "state" is {results}, but must map names of parameters to places '
            f"among the function's {count(len(outputs), 'result')}"
        )
    return {
        value.name: {"output": outputs[results[name]].name}
        for name, value in tensors.items()
        if name in results
    }


def _entry_point(mod: IRModule | Function, entry: str | None) -> tuple[object, str]:
    if not isinstance(mod, IRModule):
        return mod, entry or "main"
    entry = entry or (next(iter(mod.by_name)) if len(mod.by_name) == 1 else "main")
    return mod[entry], entry


def _dims(sinfo: StructInfo) -> Sequence[Dim | None] | None:
    """The dimensions of the tensor that stands for a value, or None if its rank is unknown."""
    if isinstance(sinfo, TensorStructInfo):
        return sinfo._normal_dims()
    if isinstance(sinfo, ShapeStructInfo) and sinfo.dims is not None:
        return [sinfo.ndim]
    return [] if isinstance(sinfo, PrimStructInfo) else None


class _Writer:
    """Fills in messages in place, since protobuf cannot copy one of more than 2 GiB."""

    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "onnx")
        self._needed: dict[str, Value] = {}
        self._dim_names: dict[Dim, str] = {}

    def model(
        self,
        name: str,
        g: Graph,
        inputs: Sequence[tuple[Value, StructInfo]],
        results: Sequence[StructInfo],
    ) -> ModelProto:
        model: ModelProto = self._onnx.ModelProto(ir_version=_IR_VERSION, producer_name="rx")
        model.opset_import.add(domain="", version=_OPSET_FOR_DRAWS if g.draws else _OPSET)
        model.graph.name = name
        model.graph.input.extend(self._described(*pair) for pair in inputs)
        model.graph.output.extend(map(self._described, g.body.outputs, results))
        self._nodes(model.graph, g.body)
        for value in reversed(self._needed.values()):
            if value.data is not None:
                self._element_type(value.dtype)
                self.initialize(model, value.name, value.data)
        return model

    def initialize(self, model: ModelProto, name: str, data: Any) -> None:
        tensor = self._onnx.numpy_helper.from_array(np.asarray(data), name)
        model.graph.initializer.add().CopyFrom(tensor)

    def _nodes(self, graph: Any, body: Body) -> None:
        """Write the nodes that the results need."""
        self._needed.update((value.name, value) for value in body.outputs)
        written = []
        for node in reversed(body.nodes):
            outputs = [value.name for value in node.outputs]
            if self._needed.keys().isdisjoint(outputs):
                continue
            self._needed.update((value.name, value) for value in node.inputs if value)
            inputs = [value.name if value else "" for value in node.inputs]
            attrs = {key: self._attribute(key, value) for key, value in node.attrs.items()}
            make_node = self._onnx.helper.make_node
            written.append(
                make_node(node.op_type, inputs, outputs, node.name or outputs[0], **attrs)
            )
        graph.node.extend(reversed(written))

    def _attribute(self, name: str, value: Any) -> Any:
        if not isinstance(value, Body):
            return self._element_type(value) if name == "to" else value
        graph = self._onnx.GraphProto(name=name)
        graph.input.extend(map(self._described, value.inputs))
        graph.output.extend(map(self._described, value.outputs))
        self._nodes(graph, value)
        return graph

    def _described(self, value: Value, sinfo: StructInfo | None = None) -> Any:
        dims = value.dims if sinfo is None else _dims(sinfo)
        shape = None if dims is None else [self._dim(dim) for dim in dims]
        element = self._element_type(value.dtype)
        return self._onnx.helper.make_tensor_value_info(value.name, element, shape)

    def _dim(self, dim: Dim | None) -> int | str | None:
        if dim is None or isinstance(dim, int):
            return dim
        if dim not in self._dim_names:
            name = str(as_dimension(dim).script(int_dtype="int64"))  # type: ignore[union-attr]
            while name in self._dim_names.values():  # A runtime takes one name for one size.
                name += "'"
            self._dim_names[dim] = name
        return self._dim_names[dim]

    def _element_type(self, dtype: DataType) -> Any:
        for kind in range(1, _LAST_ELEMENT_TYPE + 1):
            if self._onnx.helper.tensor_dtype_to_np_dtype(kind).name == dtype:
                return kind
        raise UnsupportedError(f"ONNX's opset {_OPSET} has no element type like {dtype}")
