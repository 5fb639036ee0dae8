"""State that a function takes as parameters and gives back as results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rx._lazy import np
from rx.core import Function
from rx.ir import Array, IRModule, KindError, Tensor

__all__ = ["initial_state"]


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
