"""From a `torch.fx` graph, by exporting it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from numbers import Integral
from typing import Any

from rx import tir
from rx.frontend.torch._importer import Importer
from rx.frontend.torch._program import from_exported_program
from rx.frontend.torch._registry import FxNode
from rx.ir import ArgumentError, DataType, IRModule, KindError, import_extra, refuse_misspelt

__all__ = ["from_fx"]

_FIXED = Integral, tir.IntImm
_LEAST_EXAMPLE = 16  # Large enough for most windows. Tracing would fix a size of 0 or 1.


def from_fx(
    model: Any,
    input_info: Sequence[tuple[Sequence[Any], Any]],
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: Mapping[Any, Callable[[FxNode, Importer], Any]] | None = None,
    default_image_layout: str = "NCHW",
) -> IRModule:
    """Convert the result of `torch.fx.symbolic_trace`. `main` returns a tuple if the model does.

    input_info: A shape and a dtype for each input. A name or a `tir.Var` is a symbolic size.
    custom_convert_map: A function of `(node, importer)` for a class of layers, or for the name of
        a function or method. `importer.named_modules` has the layers, and `.params` their weights.
    default_image_layout: Only "NCHW", which is how PyTorch's operators read images.

    The other options are those of `from_exported_program`.
    """
    torch = import_extra("torch", "torch")
    if not isinstance(model, torch.fx.GraphModule):
        remedy = "make one with `torch.fx.symbolic_trace(model)`"
        raise KindError(f"expected a GraphModule, got {type(model).__name__}", remedy)
    if default_image_layout != "NCHW":
        message = f"PyTorch's operators read images as NCHW, not as {default_image_layout}"
        raise ArgumentError(message, "apply `rx.transform.ConvertLayout` to the result")
    custom = _Custom(model, custom_convert_map or {})
    program = _exported(custom.marked(), input_info)
    is_lone = program.call_spec.out_spec.is_leaf()
    return from_exported_program(
        program,
        keep_params_as_input=keep_params_as_input,
        unwrap_unit_return_tuple=unwrap_unit_return_tuple or is_lone,
        no_bind_return_tuple=no_bind_return_tuple,
        custom_convert_map={_marker(): custom.convert},
    )


def _exported(model: Any, input_info: Sequence[tuple[Sequence[Any], Any]]) -> Any:
    torch = import_extra("torch", "torch")
    names: list[str] = []
    examples, symbolic = [], []
    for shape, dtype in input_info:
        axes = {axis: _name(n) for axis, n in enumerate(shape) if not isinstance(n, _FIXED)}
        names += [name for name in dict.fromkeys(axes.values()) if name not in names]
        sizes = [
            _LEAST_EXAMPLE * (1 + names.index(axes[axis])) if axis in axes else int(size)
            for axis, size in enumerate(shape)
        ]
        dtype = getattr(torch, DataType(str(dtype).removeprefix("torch.")))
        examples.append(torch.zeros(sizes, dtype=dtype))
        symbolic.append(axes)
    dims = {name: torch.export.Dim(name) for name in names}
    shapes = [{axis: dims[name] for axis, name in axes.items()} for axes in symbolic]
    export = partial(
        torch.export.export,
        model,
        tuple(examples),
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    try:
        try:
            return export(dynamic_shapes=shapes)
        except torch._dynamo.exc.UserError as error:  # It says which ranges the model can take.
            refined = torch.export.dynamic_shapes.refine_dynamic_shapes_from_suggested_fixes
            if "Suggested fixes" not in str(error):
                raise
            return export(dynamic_shapes=refined(str(error).partition("\n\nThe error")[0], shapes))
    except MemoryError:
        raise
    except Exception as error:  # PyTorch has no class of its own for these.
        reason = " ".join(str(error).split())[:400]
        raise ArgumentError(f"PyTorch cannot trace the model on `input_info`: {reason}") from error


def _name(size: Any) -> str:
    name = getattr(size, "name", size)
    if not isinstance(name, str) or not name.isidentifier():
        raise ArgumentError(f"a size must be an integer, a name or a variable, not {size!r}")
    return name


@cache
def _marker() -> Any:
    """An operator that stands for a node with a converter of the user's."""
    torch = import_extra("torch", "torch")
    schema = "(Tensor[] operands, int node, SymInt[] shape, ScalarType kind) -> Tensor"
    torch.library.define("rx::custom", schema)
    torch.library.register_fake(
        "rx::custom", lambda operands, node, shape, kind: torch.empty(shape, dtype=kind)
    )
    return torch.ops.rx.custom.default


class _Custom:
    """Carries the nodes that the user converts through the export."""

    def __init__(self, model: Any, converters: Mapping[Any, Any]) -> None:
        self._model, self._converters = model, converters
        self._modules = dict(model.named_modules())
        calls = [node for node in model.graph.nodes if node.op.startswith("call_")]
        keys = [key for key in map(self._key, calls) if isinstance(key, str)]
        unknown = [key for key in converters if isinstance(key, str) and key not in keys]
        refuse_misspelt(unknown, set(keys) - set(converters), "custom_convert_map")
        self._nodes = [node for node in calls if self._key(node) in converters]

    def _key(self, node: FxNode) -> Any:
        if node.op == "call_module":
            return type(self._modules[node.target])
        return getattr(node.target, "__name__", node.target)

    def _weights(self, node: FxNode) -> dict[str, Any]:
        if node.op != "call_module":
            return {}
        layer = self._modules[node.target]
        return dict([*layer.named_parameters(node.target), *layer.named_buffers(node.target)])

    def marked(self) -> Any:
        """The model with a marker for each such node, which itself stays only to give the shape."""
        torch = import_extra("torch", "torch")
        if not self._nodes:
            return self._model
        graph = torch.fx.Graph()
        copies: dict[FxNode, FxNode] = {}
        for node in self._model.graph.nodes:
            copy = copies[node] = graph.node_copy(node, copies.__getitem__)
            if node in self._nodes:
                operands = [*copy.all_input_nodes, *map(graph.get_attr, self._weights(node))]
                with graph.inserting_before(copy):
                    versions = graph.call_function(_versions, (copy.all_input_nodes,))
                arguments = copy, operands, versions, self._nodes.index(node), node.name
                copies[node] = graph.call_function(_mark, arguments)
        return torch.fx.GraphModule(self._model, graph)

    def convert(self, marker: FxNode, importer: Importer) -> Any:
        values, index, *_ = importer.retrieve_args(marker)
        node = self._nodes[index]
        count = len(node.all_input_nodes)
        importer.env.update(zip(node.all_input_nodes, values[:count], strict=True))
        importer.params.update(zip(self._weights(node).values(), values[count:], strict=True))
        importer.named_modules = self._modules
        return self._converters[self._key(node)](node, importer)


def _versions(operands: list[Any]) -> list[int]:
    """How often each has been written to."""
    return [getattr(operand, "_version", 0) for operand in operands]


def _mark(result: Any, operands: list[Any], versions: list[int], index: int, name: str) -> Any:
    torch = import_extra("torch", "torch")
    if not all(map(torch.is_tensor, (result, *operands))):
        raise KindError(f"`{name}` has a converter, so it must take and give only tensors")
    if _versions(operands[: len(versions)]) != versions:
        raise KindError(f"`{name}` writes in place, which a converter cannot pass on to views")
    return _marker()(operands, index, list(result.shape), result.dtype)
