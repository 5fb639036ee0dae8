"""Printing and saving the result of `rx run`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import numpy as np

from rx.cli._files import UsageError, note, write_bytes
from rx.cli._formats import ARRAY, format_of
from rx.core import FuncStructInfo, StructInfo, TupleStructInfo
from rx.ir import dtype_of
from rx.runtime import ShapeTuple

_MOST_SHOWN = 100


def is_numpys_own(dtype: np.dtype[Any]) -> bool:
    """Whether a .npy file can name a dtype. It keeps bfloat16 and the like as opaque bytes."""
    return dtype.type.__module__ == "numpy"


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The parts of a result, or of its StructInfo, that are not tuples."""
    fields = tuple(value.fields) if isinstance(value, TupleStructInfo) else value
    if isinstance(fields, tuple) and not isinstance(fields, ShapeTuple):
        for index, field in enumerate(fields):
            yield from _leaves(f"{name}_{index}", field)
    else:
        yield name, value


def _named(result: Any, names: Sequence[str] | None) -> dict[str, Any]:
    leaves = dict(_leaves("result", result))
    is_named = names and len(names) == len(leaves)  # An `R.Object` may turn out to be a tuple.
    return dict(zip(names or (), leaves.values(), strict=True)) if is_named else leaves


def show(result: Any, names: Sequence[str] | None) -> None:
    for key, value in (_named(result, names) or {"result": result}).items():
        name = key if key.isprintable() else repr(key)
        if isinstance(value, np.ndarray):
            print(f"{name}: {value.dtype} {value.shape}")
            print(np.array2string(value, threshold=_MOST_SHOWN))
        else:
            print(f"{name}: {value}")


def check_savable(path: str, result: StructInfo) -> None:
    """Refuse what the signature already shows not to fit in the file."""
    leaves = dict(_leaves("result", result))
    _check_count(path, len(leaves))
    for name, sinfo in leaves.items():
        if isinstance(sinfo, FuncStructInfo):
            raise _not_numbers(name, "function")


def save(path: str, result: Any, names: Sequence[str] | None) -> None:
    arrays = {name: _array(name, value) for name, value in _named(result, names).items()}
    _check_count(path, len(arrays))
    data = BytesIO()
    if format_of(path) == ARRAY:
        np.save(data, *arrays.values())
    else:
        with ZipFile(data, "w") as archive:  # `np.savez` takes no array that is named "file".
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, array)
    write_bytes(path, data.getvalue())


def _check_count(path: str, results: int) -> None:
    if results == 0:
        raise UsageError("the function has no result to save", "leave out -o")
    if results > 1 and format_of(path) == ARRAY:
        raise UsageError(f"{results} results do not fit in {path}", "write a .npz file")


def _array(name: str, value: Any) -> Any:
    array = np.asarray(value, "int64" if isinstance(value, ShapeTuple) else None)
    if not is_numpys_own(array.dtype):
        wider = "float32" if dtype_of(array).is_float else "int8"
        note(f"{name} is {array.dtype}, which NumPy's files lack; it is saved exactly, as {wider}")
        return array.astype(wider)
    if array.dtype.kind not in "biuf":
        raise _not_numbers(name, type(value).__name__)
    return array


def _not_numbers(name: str, kind: str) -> UsageError:
    return UsageError(f"{name} is a {kind}, and only numbers are saved", "leave out -o to print it")
