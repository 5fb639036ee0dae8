"""Saving and loading modules."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from math import prod
from typing import Any

from rx._lazy import np
from rx.core import FuncStructInfo
from rx.ir import (
    BaseFunc,
    Error,
    GlobalVar,
    IRModule,
    KindError,
    Tensor,
    from_json,
    set_field,
    structural_equal,
    to_json,
)
from rx.printer import outside_functions, unused_name
from rx.script import from_source
from rx.storage._container import Container, write_container
from rx.tir import PrimFunc

__all__ = ["load", "save"]

_MOST_IN_TEXT = 16  # Elements. Smaller tensors are mostly shapes and scalars, worth seeing.
_REFERENCE = re.compile(r'stored(?=\("tensor_\d+"\))')


def save(mod: IRModule | BaseFunc, path: str | os.PathLike[str]) -> None:
    """Write a module or a function, with its weights. A failure leaves the old file whole."""
    if not isinstance(mod, (IRModule, BaseFunc)):
        raise KindError(f"`save` takes a module or a function, not a {type(mod).__name__}")
    save_with(mod, path)


def save_with(mod: IRModule | BaseFunc, path: str | os.PathLike[str], **properties: Any) -> None:
    keys: dict[int, str] = {}  # By the `id` of the array, since tensors of one shape hash alike.
    tensors: dict[str, Tensor] = {}

    def key_of(tensor: Tensor) -> str | None:
        if prod(tensor.shape) <= _MOST_IN_TEXT and not _has_odd_nan(tensor):
            return None
        key = keys.setdefault(id(tensor.__array__()), f"tensor_{len(keys)}")
        tensors[key] = tensor
        return key

    script = mod.script(
        refer_to_tensor=lambda tensor: (key := key_of(tensor)) and f'stored("{key}")'
    )
    # Hand-built IR may have a form that no script gives, such as calls that are not normalised.
    nodes = None if _reads_back(script, tensors, mod) else to_json(mod, key_of)
    # No script says which kernels come from a schedule, and so run as they are.
    scheduled = [name for name, f in _functions(mod).items() if getattr(f, "is_scheduled", None)]
    write_container(path, script, nodes, tensors, properties | {"scheduled": scheduled})


def _has_odd_nan(tensor: Tensor) -> bool:
    """Text has only one NaN, so it would lose the sign and the payload of any other."""
    array = np.asarray(tensor)
    nans = array[array != array]
    return bool(nans.size) and nans.tobytes() != np.full_like(nans, np.nan).tobytes()


def _functions(mod: IRModule | BaseFunc) -> Mapping[str, BaseFunc]:
    return mod.by_name if isinstance(mod, IRModule) else {"": mod}


def _reads_back(script: str, tensors: dict[str, Tensor], mod: IRModule | BaseFunc) -> bool:
    try:
        return structural_equal(_read_script(script, tensors, "script"), mod)
    except Error:
        return False


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing in it runs, and each weight is read when first needed."""
    return load_with(path)[0]


def load_with(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """What `save_with` wrote: the module, and the manifest that has its properties."""
    container = Container(path)
    if container.nodes is not None:
        return from_json(container.nodes, container.tensors), container.manifest
    mod = _read_script(container.script, container.tensors, container.path)
    scheduled = container.manifest.get("scheduled")
    for name, func in _functions(mod).items():
        if isinstance(func, PrimFunc) and isinstance(scheduled, list) and name in scheduled:
            set_field(func, "is_scheduled", True)
    return mod, container.manifest


def _read_script(script: str, tensors: Mapping[str, Tensor], path: str) -> Any:
    """The module or function that was saved, whether or not it was well formed."""
    # A function that was saved without its module may call others.
    unknown = FuncStructInfo.opaque_func(purity=True)
    names: dict[str, Any] = {name: GlobalVar(name, unknown) for name in outside_functions(script)}
    stored = unused_name("stored_", script)  # So that no variable hides it.
    # A function, since text may read every attribute of a value that it is handed directly.
    names[stored] = lambda key: tensors[key]
    script = _REFERENCE.sub(stored, script)
    return from_source(script, names, check_well_formed=False, filename=f"<{path}>")
