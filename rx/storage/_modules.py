"""Saving and loading modules."""

from __future__ import annotations

import os
from math import prod
from typing import Any

from rx.ir import BaseFunc, Error, IRModule, KindError, Tensor, from_json, structural_equal, to_json
from rx.storage._container import Container, write_container
from rx.storage._script import read_script

__all__ = ["load", "save"]

_MOST_IN_TEXT = 16  # Elements. Smaller tensors are mostly shapes and scalars, worth seeing.


def save(mod: IRModule | BaseFunc, path: str | os.PathLike[str]) -> None:
    """Write a module or a function, with its weights. A failure leaves the old file whole."""
    if not isinstance(mod, (IRModule, BaseFunc)):
        raise KindError(f"`save` takes a module or a function, not a {type(mod).__name__}")
    save_with(mod, path)


def save_with(mod: IRModule | BaseFunc, path: str | os.PathLike[str], **properties: Any) -> None:
    keys: dict[int, str] = {}  # By the `id` of the array, since tensors of one shape hash alike.
    tensors: dict[str, Tensor] = {}

    def key_of(tensor: Tensor) -> str | None:
        if prod(tensor.shape) <= _MOST_IN_TEXT:
            return None
        key = keys.setdefault(id(tensor.__array__()), f"tensor_{len(keys)}")
        tensors[key] = tensor
        return key

    script = mod.script(
        refer_to_tensor=lambda tensor: (key := key_of(tensor)) and f'stored("{key}")'
    )
    # Hand-built IR may have a form that no script gives, such as calls that are not normalised.
    nodes = None if _reads_back(script, tensors, mod) else to_json(mod, key_of)
    write_container(path, script, nodes, tensors, properties)


def _reads_back(script: str, tensors: dict[str, Tensor], mod: IRModule | BaseFunc) -> bool:
    try:
        return structural_equal(read_script(script, tensors, "script"), mod)
    except Error:
        return False


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing in it runs, and each weight is read when first needed."""
    return load_with(path)[0]


def load_with(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """What `save_with` wrote: the module, and the manifest that has its properties."""
    container = Container(path)
    return _parsed(container), container.manifest


def _parsed(container: Container) -> Any:
    if container.nodes is not None:
        return from_json(container.nodes, container.tensors)
    return read_script(container.script, container.tensors, container.path)
