"""The arguments for `rx run`: from files, or random ones."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence
from io import BytesIO
from os.path import exists
from typing import Any

import numpy as np

from rx.arith import variables_in
from rx.arith.nodes import PrimExpr, Var
from rx.cli._files import UsageError, note, read_bytes
from rx.cli._options import checked_sizes, refuse_options
from rx.cli._results import is_numpys_own
from rx.core import Function, PrimStructInfo, ShapeStructInfo, StructInfo, TensorStructInfo
from rx.ir import DataType, Error, count, suggest
from rx.runtime import random_value


def arguments_for(function: Function, options: Namespace) -> list[Any]:
    infos = {param.name_hint: param.struct_info for param in function.params}
    arrays = _arrays_for(list(infos), options.inputs)
    values = {name: _value(name, infos[name], array) for name, array in arrays.items()}
    missing = {name: sinfo for name, sinfo in infos.items() if name not in values}
    if not missing:
        refuse_options(options, "dim random seed", "no input is random")
    elif values and not options.random:
        remedy = f"give {next(iter(missing))}=FILE.npy, or add --random"
        raise UsageError(f"no input is given for {', '.join(missing)}", remedy)
    else:
        sizes, seed = _sizes(infos, values, options.dim), options.seed or 0
        random = np.random.default_rng(seed % 2**64)
        values |= {name: _random(name, sinfo, sizes, random) for name, sinfo in missing.items()}
        note(f"using random values for {', '.join(missing)} (--seed {seed})")
    return [values[name] for name in infos]


def _value(name: str, sinfo: StructInfo, array: Any) -> Any:
    """An array in the form that its parameter takes. The function itself checks that it fits."""
    if isinstance(sinfo, ShapeStructInfo) and array.ndim == 1:
        return tuple(array.tolist())
    if isinstance(sinfo, PrimStructInfo) and array.ndim == 0:
        return array.item()
    if isinstance(sinfo, TensorStructInfo) and sinfo.dtype and not is_numpys_own(sinfo.dtype.numpy):
        return _exactly(name, array, sinfo.dtype)
    return array


def _exactly(name: str, array: Any, dtype: DataType) -> Any:
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
        is_exact = np.array_equal(converted.astype(array.dtype), array, equal_nan=True)
    # The way back may undo a wrap-around, which changes the sign.
    if not is_exact or np.any((converted.astype("float32") < 0) != (array < 0)):
        remedy = f"round them first, with `.astype(ml_dtypes.{dtype}).astype('float32')`"
        raise UsageError(f"the values of `{name}` are not exactly {dtype}", remedy)
    return converted


def _sizes(
    infos: dict[str, StructInfo], given: dict[str, Any], dims: list[tuple[str, int]]
) -> dict[str, int]:
    """The sizes of the random inputs, from `--dim` and from the inputs that are given."""
    names = {name: {var.name for var in variables_in(sinfo)} for name, sinfo in infos.items()}
    needed = set().union(*(names[name] for name in infos if name not in given))
    chosen = checked_sizes(dims, set().union(*names.values()))
    if surplus := sorted(chosen.keys() - needed):
        raise UsageError(f"--dim {surplus[0]} has no effect, since no random input has that size")
    sizes = dict(chosen)
    for name, value in given.items():
        for dim, size in _sizes_of(infos[name], value):
            if isinstance(dim, Var):
                if chosen.get(dim.name, size) != size:
                    raise UsageError(f"`{name}` has {dim.name}={size}, not {chosen[dim.name]}")
                sizes.setdefault(dim.name, size)
    if unknown := sorted(needed - sizes.keys()):
        remedy = "add " + " ".join(f"--dim {name}=8" for name in unknown)
        raise UsageError(f"random inputs need a size for {', '.join(unknown)}", remedy)
    return sizes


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


def _arrays_for(params: Sequence[str], inputs: Sequence[str]) -> dict[str, Any]:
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
