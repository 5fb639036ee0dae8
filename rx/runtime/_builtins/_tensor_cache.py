"""Weights by name, for the whole process, and the folders of shards that they are loaded from."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from rx.ir import ArgumentError, Array, Error, Tensor, UnknownNameError, cpu, from_bytes, suggest
from rx.runtime._builtins._operands import tensor

_tensors: dict[str, Array] = {}


def _update(name: str, value: Array, override: bool = False) -> None:
    if name in _tensors and not override:
        raise ArgumentError(f"the tensor cache has {name!r} already", "pass True to replace it")
    _tensors[name] = tensor(value, repr(name), None)


def _remove(name: str) -> None:
    _tensors.pop(name, None)


def _load(index_name: str, folder: str, device_type: int, device_id: int) -> None:
    """All of the folder's tensors replace those of the same names, or none does."""
    if (device_type, device_id) != (cpu().device_type, 0):
        raise ArgumentError(f"rx runs on the CPU, not on device {device_id} of type {device_type}")
    index, loaded = Path(folder, index_name), dict[str, Array]()
    try:
        for shard in json.loads(index.read_bytes())["records"]:
            path = Path(shard["dataPath"])
            if path.anchor or ".." in path.parts:
                raise ValueError(f"the shard {str(path)!r} is outside the folder")
            data = (index.parent / path).read_bytes()
            if len(data) != shard["nbytes"]:
                raise ValueError(f"{path} has {len(data)} bytes, and not {shard['nbytes']}")
            loaded |= {record["name"]: _decoded(record, data) for record in shard["records"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        problem = f"it has no {error}" if type(error) is KeyError else error
        raise Error(f"cannot load {index}: {problem}") from error
    _tensors.update(loaded)


def _decoded(record: Mapping[str, Any], shard: bytes) -> Array:
    if record["format"] not in ("raw", "f32-to-bf16"):
        raise ValueError(f"{record['name']!r} has the unknown format {record['format']!r}")
    data, dtype = shard[record["byteOffset"] :][: record["nbytes"]], record["dtype"]
    if (dtype, record["format"]) == ("float32", "f32-to-bf16"):
        return np.asarray(from_bytes(data, "bfloat16", record["shape"]), dtype)
    return np.asarray(from_bytes(data, dtype, record["shape"]))


def _by_name(names: Sequence[str]) -> tuple[Array, ...]:
    for name in names:
        if name not in _tensors:
            raise UnknownNameError(f"the tensor cache has no {name!r}", suggest(name, _tensors))
    return tuple(_tensors[name] for name in names)


def _by_number(prefix: str, how_many: int) -> tuple[Array, ...]:
    """Those named `prefix_0`, `prefix_1` and so on. For -1, as many as there are."""
    if how_many < 0:
        return _by_name([*takewhile(_tensors.__contains__, (f"{prefix}_{i}" for i in count()))])
    return _by_name([f"{prefix}_{i}" for i in range(how_many)])


def _as_module(params: Sequence[Array]) -> dict[str, Callable[[], Any]]:
    return {"get_params": lambda: tuple(map(Tensor, params))}


def _under(kind: str) -> dict[str, Callable[..., Any]]:
    return {
        f"{kind}_cache.clear": _tensors.clear,
        f"{kind}_cache.get": _tensors.get,
        f"{kind}_cache.load": partial(_load, f"{kind}-cache.json"),
        f"{kind}_cache.remove": _remove,
        f"{kind}_cache.update": _update,
    }


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_under("tensor"),
    **_under("ndarray"),  # As older releases of TVM call it.
    "param_array_from_cache": _by_number,
    "param_array_from_cache_by_name": _by_name,
    "param_array_from_cache_by_name_unpacked": lambda *names: _by_name(names),
    "param_module_from_cache": lambda prefix, how_many: _as_module(_by_number(prefix, how_many)),
    "param_module_from_cache_by_name": lambda names: _as_module(_by_name(names)),
}
