"""Reading the input files of `rx run`, and matching their arrays with parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from io import BytesIO
from os.path import exists
from typing import Any

import numpy as np

from rx.cli._files import UsageError, read_bytes
from rx.ir import count, suggest


def arrays_for(params: Sequence[str], inputs: Sequence[str]) -> dict[str, Any]:
    """Named arrays go to their parameters, and the others to those that remain, in order."""
    named: dict[str, Any] = {}
    unnamed = []
    for name, array in (item for argument in inputs for item in _arrays_in(argument, params)):
        if name is None:
            unnamed.append(array)
        elif name in named:
            raise UsageError(f"`{name}` is given twice")
        elif name in params:
            named[name] = array
        else:
            known = f"the parameters are {', '.join(params)}" if params else "there are none"
            raise UsageError(f"no parameter is named {name!r}", suggest(name, params) or known)
    free = [name for name in params if name not in named]
    if len(unnamed) > len(free):
        given = count(len(named) + len(unnamed), "input")
        raise UsageError(f"{given} for a function of {count(len(params), 'parameter')}")
    return named | dict(zip(free, unnamed, strict=False))


def _arrays_in(argument: str, params: Sequence[str]) -> Iterator[tuple[str | None, Any]]:
    if "=" in argument and not exists(argument):
        name, path = argument.split("=", 1)
        arrays = _load(path)
        if len(arrays) != 1:
            raise UsageError(f"{path} has {count(len(arrays), 'array')}, but `{name}` takes one")
        yield name, arrays.popitem()[1]
        return
    arrays = _load(argument)
    if not arrays:
        raise UsageError(f"{argument} has no arrays")
    for index in range(len(arrays)):  # `np.savez` numbers the arrays that it is given unnamed.
        if f"arr_{index}" not in arrays or f"arr_{index}" in params:
            break
        yield None, arrays.pop(f"arr_{index}")
    yield from arrays.items()


def _load(path: str) -> dict[str | None, Any]:
    file = BytesIO(read_bytes(path))
    try:
        loaded = np.load(file, allow_pickle=False)
        arrays = {None: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        dtypes = [array.dtype for array in arrays.values()]
    except Exception:  # NumPy lets through the errors of zipfile, zlib and Python's tokenizer.
        raise UsageError(f"{path} is no .npy or .npz file of numbers") from None
    if None in arrays and file.read(1):
        raise UsageError(f"{path} has more data after its array", "save several with `np.savez`")
    for dtype in dtypes:
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            remedy = "save bfloat16 and float8 as float32" if dtype.kind == "V" else ""
            raise UsageError(f"{path} holds {dtype}, which is no dtype of rx", remedy)
    return {n: each.astype(each.dtype.newbyteorder("="), copy=False) for n, each in arrays.items()}
