"""Running a model in its own framework, and keeping what each of its layers gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rx._lazy import np
from rx.ir import ArgumentError, Array, DataType, KindError, RunError, import_extra


@dataclass
class SourceRun:
    args: list[Any]  # The inputs by position, flattened.
    named: dict[str, Any]
    weights: Mapping[str, Array]  # And state, as it was before the run.
    layers: list[tuple[str, Array]]  # In the order in which they finish.
    results: list[Array]

    @cached_property
    def calls(self) -> Counter[str]:
        return Counter(name for name, _ in self.layers)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(item)
    else:
        yield value


def run_torch(source: Any, args: Sequence[Any], named: Mapping[str, Any]) -> SourceRun:
    """Run on copies of the inputs and the buffers, which a model may change."""
    torch = import_extra("torch", "torch")
    pytree = torch.utils._pytree

    def as_tensor(value: Any) -> Any:
        is_array = isinstance(value, np.ndarray)
        return (
            torch.tensor(value) if is_array else value.clone() if torch.is_tensor(value) else value
        )

    def as_array(value: Any, is_copy: bool = True) -> Any:
        if not torch.is_tensor(value):
            return value
        value = value.detach().cpu().resolve_conj().resolve_neg()
        if value.is_floating_point() and value.itemsize < 4:  # NumPy lacks most of these.
            dtype = DataType(str(value.dtype).removeprefix("torch.")).numpy
            return value.float().numpy().astype(dtype)
        return value.numpy().copy() if is_copy else value.numpy()

    def arrays_in(value: Any) -> list[Array]:
        tensors = [leaf for leaf in pytree.tree_leaves(value) if torch.is_tensor(leaf)]
        return [as_array(tensor) for tensor in tensors if not tensor.is_complex()]

    layers: list[tuple[str, Array]] = []

    def record(name: str, value: Any) -> None:
        layers.extend((name, array) for array in arrays_in(value)[:1] if name)

    flat_args = [as_array(leaf) for leaf in pytree.tree_leaves(tuple(args))]
    flat_named = {
        pytree.keystr(path): as_array(leaf)
        for path, leaf in pytree.tree_leaves_with_path(dict(named))
    }
    args, named = pytree.tree_map(as_tensor, (tuple(args), dict(named)))
    with torch.no_grad():
        if isinstance(source, torch.export.ExportedProgram):
            stored = {**source.constants, **source.state_dict}
            results = _run_exported(torch, source, stored, args, named, record)
        elif isinstance(source, torch.nn.Module):
            stored = {**dict(source.named_buffers()), **source.state_dict()}
            results = _run_module(torch, source, args, named, record)
        else:
            raise KindError(f"expected a PyTorch model, not a {type(source).__name__}")
    weights = {name: as_array(tensor, is_copy=False) for name, tensor in stored.items()}
    numbers = (leaf for leaf in pytree.tree_leaves(results) if _is_numeric(torch, leaf))
    return SourceRun(
        flat_args, flat_named, weights, layers, [np.asarray(as_array(n)) for n in numbers]
    )


def _is_numeric(torch: Any, value: object) -> bool:
    return torch.is_tensor(value) or isinstance(value, (int, float))


def _run_module(torch: Any, model: Any, args: Any, named: Any, record: Any) -> Any:
    def hook(name: str, module: Any, inputs: Any, output: Any) -> None:
        record(name, output)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(hook, name)))
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        return torch.func.functional_call(model, buffers, args, named)


def _run_exported(torch: Any, program: Any, stored: Any, args: Any, named: Any, record: Any) -> Any:
    def calls_of(node: Any) -> dict[str, str]:
        """The module of each call that a node is inside, the innermost first."""
        stack = node.meta.get("nn_module_stack") or {}
        return {call: path for call, (path, _) in reversed(stack.items())}

    module = program.module()
    for name, buffer in list(module.named_buffers()):
        owner, _, attribute = name.rpartition(".")
        setattr(module.get_submodule(owner), attribute, buffer.clone())
    nodes = [n for n in module.graph.nodes if n.op == "call_function" and n.users]
    last = {call: node for node in nodes for call in calls_of(node)}

    class Recorder(torch.fx.Interpreter):  # type: ignore[misc]
        def run_node(self, node: Any) -> Any:
            value = super().run_node(node)
            for call, path in calls_of(node).items():
                if last.get(call) is node:
                    record(path, value)
            return value

    inputs = torch.fx._pytree.tree_flatten_spec((args, named), program.call_spec.in_spec)
    return Recorder(module).run(*inputs, enable_io_processing=False)


def run_onnx(source: Any, args: Sequence[Any], named: Mapping[str, Any]) -> SourceRun:
    """Run in ONNX Runtime, unoptimised, with every node's results as outputs."""
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "compare")
    model = onnx.ModelProto()
    model.CopyFrom(source if isinstance(source, onnx.ModelProto) else onnx.load(source))
    graph = model.graph
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    if len(args) > len(names) or not named.keys().isdisjoint(names[: len(args)]):
        raise ArgumentError(f"the model takes {', '.join(names) or 'no input'}, once each")
    given = zip(names, args, strict=False)
    feeds = {name: np.asarray(value) for name, value in (*given, *named.items())}
    results = [value.name for value in graph.output]
    computed = [name for n in graph.node if n.op_type != "Constant" for name in n.output if name]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in computed if name not in results)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # Its errors are raised too.
    with TemporaryDirectory() as folder:  # No message of protobuf can exceed 2 GB.
        onnx.save(model, path := Path(folder, "model.onnx"), save_as_external_data=True)
        try:
            session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            outputs = [output.name for output in session.get_outputs()]
            values = dict(zip(outputs, session.run(None, feeds), strict=True))
        except Exception as error:  # Its errors have no base of their own.
            raise RunError(f"ONNX Runtime cannot run the model: {error}") from None
    # TorchScript's exporter names each value after its node, with this suffix.
    layers = [(name.removesuffix("_output_0"), values[name]) for name in computed]
    return SourceRun(
        [],
        feeds,
        weights,
        [(name, value) for name, value in layers if isinstance(value, np.ndarray)],
        [leaf for name in results for leaf in leaves(values[name]) if leaf is not None],
    )
