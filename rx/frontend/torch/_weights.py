"""A program's own tensors, as constants, as parameters of `main`, or as its state."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from rx._lazy import np
from rx.frontend.torch._registry import FxNode
from rx.frontend.torch._tensors import dtype_from_torch
from rx.ir import Array, KindError, UnsupportedError, import_extra


@dataclass
class Weight:
    """One tensor. If it is tied, it has several names and placeholders."""

    tensor: Any
    is_parameter: bool
    names: list[str] = field(default_factory=list)
    nodes: list[FxNode] = field(default_factory=list)

    def array(self, is_shared: bool) -> Array:
        """Its value. A complex one gets a last axis for its two parts."""
        torch = import_extra("torch", "torch")
        tensor = self.tensor.detach().cpu().resolve_conj().resolve_neg()
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        # PyTorch will not give bfloat16 or float8 to NumPy, but it will give their bits.
        bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")).numpy()
        array: Array = bits.view(dtype_from_torch(tensor.dtype).numpy)
        return array if is_shared else np.array(array)


def placeholders(program: Any, *kinds: str) -> list[tuple[FxNode, Any]]:
    """The placeholders of some kinds, each with what the program's signature says of it."""
    nodes = (node for node in program.graph.nodes if node.op == "placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [(node, spec) for node, spec in pairs if spec.kind.name in kinds]


def tensor_of(program: Any, spec: Any) -> Any:
    torch = import_extra("torch", "torch")
    is_constant = spec.target in program.constants
    tensor = (program.constants if is_constant else program.state_dict)[spec.target]
    if tensor.is_meta:
        raise KindError(f"`{spec.target}` has no data", "load the weights before exporting")
    if tensor.layout != torch.strided or tensor.is_quantized:
        raise UnsupportedError(f"`{spec.target}` is sparse or quantised")
    return tensor


def identity(tensor: Any) -> Hashable:
    """What is equal for two tensors if they are one under two names."""
    place = tensor.data_ptr() or id(tensor), tensor.shape, tensor.stride()
    return *place, tensor.dtype, tensor.is_conj(), tensor.is_neg()


def weights_of(program: Any) -> list[Weight]:
    weights: dict[Hashable, Weight] = {}
    for node, spec in placeholders(program, "PARAMETER", "BUFFER", "CONSTANT_TENSOR"):
        tensor, is_parameter = tensor_of(program, spec), spec.kind.name == "PARAMETER"
        weight = weights.setdefault((identity(tensor), is_parameter), Weight(tensor, is_parameter))
        weight.names.append(spec.target)
        weight.nodes.append(node)
    return list(weights.values())
