"""Checks of a builtin's operands, since NumPy would broadcast or convert a wrong one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import index
from typing import Any

import numpy as np

from rx.ir import ArgumentError, Array, KindError, ShapeError, count


def tensor(value: Any, what: str, shape: Sequence[int | None] | None, dtype: Any = None) -> Array:
    """`value`, if it has this shape and dtype. None stands for any."""
    if not isinstance(value, np.ndarray):
        raise KindError(f"{what} must be a tensor, not a {type(value).__name__}")
    if dtype is not None and value.dtype != dtype:
        raise KindError(f"{what} must be {dtype}, but is {value.dtype}")
    if shape is not None:
        pairs = zip(shape, value.shape, strict=False)
        if len(shape) != value.ndim or any(wanted not in (None, size) for wanted, size in pairs):
            sizes = ", ".join("?" if size is None else str(size) for size in shape)
            raise ShapeError(f"{what} must have the shape ({sizes}), but has {value.shape}")
    return value


def integer(value: Any, what: str, least: int | None = None, most: int | None = None) -> int:
    if not isinstance(value, (int, np.integer)):
        raise KindError(f"{what} must be an integer, not {value!r}")
    if least is not None and value < least:
        raise ArgumentError(f"{what} must be at least {least}, but is {value}")
    if most is not None and value > most:
        raise ArgumentError(f"{what} must be at most {most}, but is {value}")
    return index(value)


def require_one_each(seq_ids: Sequence[int], others: Sequence[Any], noun: str) -> None:
    if len(seq_ids) != len(others):
        raise ArgumentError(f"{count(len(seq_ids), 'sequence')} got {count(len(others), noun)}")
    if len(set(seq_ids)) < len(seq_ids):
        raise ArgumentError(f"{list(seq_ids)} names a sequence twice")


def instance(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise KindError(f"expected a {kind.__name__}, not a {type(value).__name__}")
    return value


def method(kind: type, name: str) -> Callable[..., Any]:
    """A method as a function of its object."""
    return lambda self, *args: getattr(instance(self, kind), name)(*args)
