"""The arguments for `rx run`: from files, and random ones for the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from io import BytesIO
from os.path import exists
from typing import Any
from zipfile import BadZipFile

from rx._lazy import np
from rx.arith._evaluate import variables_in
from rx.arith._expr import PrimExpr, Var
from rx.cli._files import UsageError, read_bytes
from rx.cli._sizes import checked_sizes
from rx.core._expr import Function
from rx.core._struct_info import PrimStructInfo, ShapeStructInfo, StructInfo, TensorStructInfo
from rx.ir._errors import Error, count, suggest
from rx.runtime._random import random_value


def arguments_for(
    function: Function, paths: Sequence[str], dims: list[tuple[str, int]], seed: int
) -> list[Any]:
    infos = {param.name_hint: param.struct_info for param in function.params}
    given = {name: _value(infos[name], array) for name, array in _assign(list(infos), paths)}
    names = {var.name for sinfo in infos.values() for var in variables_in(sinfo)}
    sizes = checked_sizes(dims, names)
    for name, value in given.items():
        for dim, size in _sizes_of(infos[name], value):
            if isinstance(dim, Var) and sizes.setdefault(dim.name, size) != size and dims:
                raise UsageError(f"`{name}` has {dim.name}={size}, not {sizes[dim.name]}")
    missing = [sinfo for name, sinfo in infos.items() if name not in given]
    unknown = sorted({var.name for sinfo in missing for var in variables_in(sinfo)} - set(sizes))
    if unknown:
        remedy = "add " + " ".join(f"--dim {name}=8" for name in unknown)
        raise UsageError(f"random inputs need a size for {', '.join(unknown)}", remedy)
    random = np.random.default_rng(seed % 2**64)
    return [given[n] if n in given else _random(n, s, sizes, random) for n, s in infos.items()]


def _assign(params: list[str], paths: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Named arrays go to their parameters, and the others to those that remain, in order."""
    named: dict[str, Any] = {}
    unnamed = []
    for name, array in (item for path in paths for item in _read_arrays(path)):
        if name in params:
            named[name] = array
        elif not name or name.startswith("arr_"):  # NumPy's names for positional arrays.
            unnamed.append(array)
        else:
            remedy = suggest(name, params) or f"the parameters are {', '.join(params)}"
            raise UsageError(f"no parameter is named {name!r}", remedy)
    free = [name for name in params if name not in named]
    if len(unnamed) > len(free):
        inputs = count(len(named) + len(unnamed), "input")
        raise UsageError(f"{inputs} for a function of {count(len(params), 'parameter')}")
    yield from named.items()
    yield from zip(free, unnamed, strict=False)


def _read_arrays(argument: str) -> list[tuple[str, Any]]:
    name, path = (
        argument.split("=", 1) if "=" in argument and not exists(argument) else ("", argument)
    )
    try:
        loaded = np.load(BytesIO(read_bytes(path)), allow_pickle=False)
        return [(name, loaded)] if isinstance(loaded, np.ndarray) else list(loaded.items())
    except (ValueError, EOFError, OSError, BadZipFile):
        raise UsageError(f"{path} is no .npy or .npz file of numbers") from None


def _value(sinfo: StructInfo, array: Any) -> Any:
    if isinstance(sinfo, ShapeStructInfo) and array.ndim == 1:
        return tuple(array.tolist())
    return array.item() if isinstance(sinfo, PrimStructInfo) and array.ndim == 0 else array


def _sizes_of(sinfo: StructInfo, value: Any) -> Iterator[tuple[PrimExpr | None, Any]]:
    if isinstance(sinfo, TensorStructInfo):
        yield from zip(sinfo.dims or (), value.shape, strict=False)
    elif isinstance(sinfo, ShapeStructInfo) and isinstance(value, tuple):
        yield from zip(sinfo.dims or (), value, strict=False)
    elif isinstance(sinfo, PrimStructInfo) and isinstance(value, int):
        yield sinfo.value, value


def _random(name: str, sinfo: StructInfo, sizes: dict[str, int], random: Any) -> Any:
    try:
        return random_value(name, sinfo, sizes, random)
    except Error as error:
        raise UsageError(error.message, f"give it as {name}=FILE.npy") from None
