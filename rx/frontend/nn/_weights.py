"""Giving parameters their values: all of them, or none."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rx.frontend.nn._tensor import Parameter, as_array
from rx.ir import (
    ArgumentError,
    Array,
    DataType,
    Error,
    KindError,
    Tensor,
    UnknownNameError,
    dtype_of,
    exact_array,
    import_compiled,
)

_MOST_LISTED = 20


def load_weights(
    params: Mapping[str, Parameter], source: Any, strict: bool
) -> tuple[list[str], list[str]]:
    is_file = isinstance(source, (str, os.PathLike))
    given = _read(Path(source)) if is_file else source
    if not isinstance(given, Mapping):
        raise KindError(f"expected a dict of tensors or a path, not a {type(source).__name__}")
    found: dict[int, tuple[str, Array | None]] = {}  # By `id`, since a tied weight has two names.
    unfit = []
    for name in (name for name in params if name in given):
        try:
            array = _converted(given[name], params[name], may_keep=is_file)
            first, other = found.setdefault(id(params[name]), (name, array))
            if first != name and np.asarray(array).tobytes() != np.asarray(other).tobytes():
                raise ArgumentError(f"it is tied to {first}, which has other values")
        except Error as error:
            unfit.append(f"{name}: {error.message}")
    supplied = {id(params[name]) for name in params if name in given}
    missing = [name for name, param in params.items() if id(param) not in supplied]
    extra = [name for name in given if name not in params]
    if unfit or (strict and (missing or extra)):
        kinds = {"Missing": missing * strict, "Unexpected": extra * strict, "Unfit": unfit}
        lists = (f"\n{kind} keys:{_listed(names)}" for kind, names in kinds.items() if names)
        raise UnknownNameError(f"the weights do not fit the model{''.join(lists)}")
    for name, array in found.values():
        params[name].data = None if array is None else Tensor(array)
    return missing, extra


def _listed(names: Sequence[str]) -> str:
    more = [f"and {len(names) - _MOST_LISTED} more"] * (len(names) > _MOST_LISTED)
    return "".join(f"\n  {name}" for name in [*names[:_MOST_LISTED], *more])


def _read(path: Path) -> dict[str, Array]:
    import_compiled("safetensors", "a file of weights")
    import_compiled("ml_dtypes", "a file of weights")  # With it loaded, safetensors reads bfloat16.
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    files = _shards(path) if path.is_dir() else [path]
    if not files:
        raise ArgumentError(f"{path} has no .safetensors file")
    arrays: dict[str, Array] = {}
    for file in files:
        file.open("rb").close()  # For Python's own errors, which name the file.
        try:
            shard = load_file(file)
        except SafetensorError as error:
            remedy = "for another format, pass `torch.load(path)` or `np.load(path)`"
            raise ArgumentError(f"{file} is no safetensors file: {error}", remedy) from None
        except AttributeError as error:  # It looks for each dtype in NumPy itself.
            remedy = "pass `safetensors.torch.load_file(path)`"
            raise ArgumentError(f"{file} has a dtype that NumPy lacks: {error}", remedy) from None
        if twice := shard.keys() & arrays.keys():
            raise ArgumentError(f"two files in {path} have {min(twice)}", "name the one to load")
        arrays |= shard
    return arrays


def _shards(folder: Path) -> list[Path]:
    """Those that the index lists, since a folder may hold another copy. Else all unhidden ones."""
    if not (index := folder / "model.safetensors.index.json").exists():
        return sorted(folder.glob("[!.]*.safetensors"))
    try:
        names = sorted({*json.loads(index.read_bytes())["weight_map"].values()})
        return [index.with_name(name) for name in names]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ArgumentError(f"{index} is no index of the files beside it: {error}") from None


def _converted(value: Any, param: Parameter, may_keep: bool) -> Array | None:
    """A float may round, also to zero, as a checkpoint for a narrower dtype must."""
    if isinstance(value, Parameter) and (value := value.data) is None:
        if param.data is not None:
            raise ArgumentError("it has no values, and would erase those of the model")
        return None
    if isinstance(value, np.ndarray) and value.dtype == "V2":  # As `np.savez` writes bfloat16.
        value = value.view(DataType("bfloat16").numpy)
    array = as_array(value)
    if not param.fits(array.shape):
        raise ArgumentError(f"the shape must be {tuple(param.shape)}, but is {array.shape}")
    if dtype_of(array).is_float != param.dtype.is_float:
        raise ArgumentError(f"the dtype must be {param.dtype}, but is {array.dtype}")
    if not param.dtype.is_float:
        return np.array(exact_array(array, param.dtype, "a value"), order="C")
    with np.errstate(over="ignore"):
        result = array.astype(param.dtype.numpy, order="C", copy=not may_keep)
    if (
        not np.can_cast(array.dtype, result.dtype)
        and (np.isfinite(array) > np.isfinite(result)).any()
    ):
        raise ArgumentError(f"a value is too large for {param.dtype}")
    return result
