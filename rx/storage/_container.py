"""The safetensors file that holds a script and its tensors. docs/models.md gives the format."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Mapping
from functools import partial
from typing import Any
from zlib import crc32

import numpy as np

from rx.ir import ArgumentError, Array, DataType, Tensor, UnsupportedError, import_compiled
from rx.storage._atomic import replacing

_VERSION = 1
_MANIFEST, _SCRIPT, _NODES = "rx", "script", "nodes"
_MALFORMED = ValueError, LookupError, TypeError, AttributeError, RecursionError


def write_container(
    path: str | os.PathLike[str],
    script: str,
    nodes: str | None,
    tensors: Mapping[str, Tensor],
    properties: Mapping[str, Any],
) -> None:
    import_compiled("safetensors", "saving a module")
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    texts = {key: text for key, text in ((_SCRIPT, script), (_NODES, nodes)) if text is not None}
    tensors = {**{key: _as_tensor(text) for key, text in texts.items()}, **tensors}
    arrays = {key: _stored_form(tensor) for key, tensor in tensors.items()}
    entries = {
        key: {"dtype": str(tensor.dtype), "crc32": crc32(arrays[key].data)}
        for key, tensor in tensors.items()
    }
    # One key, because safetensors writes several in an order that changes from run to run.
    manifest = json.dumps({"version": _VERSION, "tensors": entries, **properties})
    try:
        with replacing(path) as draft:
            save_file(arrays, draft, {_MANIFEST: manifest})
    except SafetensorError as error:  # Such as a full disk.
        raise OSError(errno.EIO, str(error), os.fspath(path)) from None


def _as_tensor(text: str) -> Tensor:
    return Tensor(np.frombuffer(text.encode(), "uint8"))


def _as_text(tensor: Tensor) -> str:
    return np.asarray(tensor).tobytes().decode(errors="replace")


def _stored_form(tensor: Tensor) -> Array:
    """Dtypes that NumPy lacks go as their bits, since safetensors knows only some of them."""
    array = np.asarray(tensor, tensor.dtype.numpy, order="C")
    return array if array.dtype.isbuiltin == 1 else array.view(f"u{array.itemsize}")


class Container:
    """An open file. It stays readable if a later save replaces it."""

    _file: Any

    def __init__(self, path: str | os.PathLike[str]) -> None:
        import_compiled("safetensors", "loading a module")
        from safetensors import SafetensorError, safe_open

        self.path = os.fspath(path)
        with open(self.path, "rb"):  # For Python's own errors, which name the file.
            pass
        try:
            # Mapped pages would stay resident beside the copy of each tensor.
            self._file = safe_open(self.path, framework="numpy", backend="pread")
        except (SafetensorError, OSError) as error:
            raise ArgumentError(f"{self.path} is damaged, or is no saved module: {error}") from None
        text = (self._file.metadata() or {}).get(_MANIFEST)
        if text is None:
            raise ArgumentError(f"{self.path} holds tensors, but no module that `rx.save` wrote")
        try:
            self.manifest: dict[str, Any] = json.loads(text)
            if self.manifest["version"] > _VERSION:
                raise UnsupportedError(
                    f"{self.path} has format version {self.manifest['version']}, "
                    f"but this rx reads up to version {_VERSION}",
                    "upgrade rx",
                )
            self.tensors = {k: self._deferred(k, v) for k, v in self.manifest["tensors"].items()}
            script = self.tensors.pop(_SCRIPT)
        except (*_MALFORMED, SafetensorError):
            raise self._damaged("its list of contents is wrong") from None
        self.script = _as_text(script)
        self.nodes = _as_text(self.tensors.pop(_NODES)) if _NODES in self.tensors else None

    def _damaged(self, how: str) -> ArgumentError:
        return ArgumentError(f"{self.path} is damaged: {how}")

    def _deferred(self, key: str, entry: Mapping[str, Any]) -> Tensor:
        dtype, shape = DataType(entry["dtype"]), self._file.get_slice(key).get_shape()
        return Tensor.deferred(partial(self._read, key, dtype, entry["crc32"]), shape, dtype)

    def _read(self, key: str, dtype: DataType, checksum: int) -> Array:
        from safetensors import SafetensorError

        try:
            array: Array = self._file.get_tensor(key)
        except (SafetensorError, OSError) as error:
            raise self._damaged(f"the tensor {key!r} can no longer be read ({error})") from None
        if crc32(array.data) != checksum or array.itemsize != dtype.numpy.itemsize:
            raise self._damaged(f"the tensor {key!r} does not match its checksum")
        return array.view(dtype.numpy)
