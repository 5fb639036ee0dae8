"""What the importers share: readable names, their report, and the form of their result."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from rx import analysis, rewrite, transform
from rx._lazy import np
from rx.core import Function
from rx.ir import Array, IRModule, KindError, Tensor, UnsupportedError, count
from rx.printer import as_name

__all__ = ["detach_params", "initial_state"]

_MOST_NODES_SHOWN = 3


def readable_name(name: str) -> str:
    """An identifier like `name`: "/encoder/layer.0/Add" becomes "encoder_layer_0_Add"."""
    return as_name(re.sub(r"\W+", "_", name).strip("_"))


def distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


class Unsupported:
    """The operators that have no conversion, each with the nodes that use it."""

    def __init__(self) -> None:
        self._nodes: dict[str, list[str]] = {}

    def add(self, operator: str, node: str) -> None:
        self._nodes.setdefault(operator, []).append(node)

    def raise_if_any(self, remedy: str) -> None:
        if self._nodes:
            lines = [f"the model uses {count(len(self._nodes), 'unsupported operator')}:"]
            lines += [f"  {name}, at {_listed(nodes)}" for name, nodes in self._nodes.items()]
            raise UnsupportedError("\n".join(lines), remedy)


def _listed(nodes: list[str]) -> str:
    shown = ", ".join(f"`{node}`" for node in nodes[:_MOST_NODES_SHOWN])
    rest = len(nodes) - _MOST_NODES_SHOWN
    return f"{shown} and {rest} more" if rest > 0 else shown


def parameter_attrs(num_input: int, weights: Iterable[Array]) -> dict[str, Any]:
    """The attributes of a function whose parameters after the first `num_input` are `weights`."""
    tensors = [Tensor(weight) for weight in weights]
    return {"num_input": num_input, **({"params": tensors} if tensors else {})}


def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[Tensor]]]:
    """Return the module without its functions' "params" attributes, and those by function name."""
    if not isinstance(mod, IRModule):
        raise KindError(f"expected an IRModule, got {type(mod).__name__}")
    detached, params = mod.clone(), {}
    for name, function in mod.by_name.items():
        if isinstance(function, Function) and "params" in function.attrs:
            params[name] = [_as_tensor(value, name) for value in function.attrs["params"]]
            detached[name] = function.without_attr("params")
    return detached, params


def _as_tensor(value: object, function: str) -> Tensor:
    if isinstance(value, np.ndarray):
        return Tensor(value)
    if not isinstance(value, Tensor):
        raise KindError(f'the "params" of `{function}` must be tensors, not {type(value).__name__}')
    return value


def state_attrs(results: Mapping[str, int], initial: Iterable[Array]) -> dict[str, Any]:
    """`results` gives, by a parameter's name, the place of the result that is its next value."""
    attrs = {"state": dict(results), "initial_state": [Tensor(value) for value in initial]}
    return {key: value for key, value in attrs.items() if value}


def initial_state(mod: IRModule, name: str = "main") -> list[Array]:
    """Fresh copies of the first values of an imported model's state, which follow its inputs."""
    if not isinstance(mod, IRModule):
        raise KindError(f"expected an IRModule, got {type(mod).__name__}")
    if not isinstance(function := mod[name], Function):
        raise KindError(f"`{name}` is no Relax function")
    return [np.asarray(value).copy() for value in function.attrs.get("initial_state", ())]


def clean_up(mod: IRModule) -> IRModule:
    """Drop dead bindings, put the rest in dataflow blocks, and mark a function with effects.

    An importer can thus emit into an ordinary block, which may hold branches and draws too.
    """
    mod = mod.clone()
    for name, function in list(mod.by_name.items()):
        if isinstance(function, Function):
            if function.is_pure and analysis.contains_impure_call(function):
                function = Function(function.params, function.body, None, False, function.attrs)
            function = transform.regrouped(rewrite.remove_all_unused(function), min_size=1)
            # Weights keep their names.
            mod[name] = rewrite.canonicalize(function, mod, inline_constants=False)
    return mod
