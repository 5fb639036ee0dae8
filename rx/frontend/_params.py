"""Weights that are kept as parameters of an imported function."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rx._lazy import np
from rx.core import Function
from rx.ir import Array, IRModule, KindError, Tensor

__all__ = ["detach_params"]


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
