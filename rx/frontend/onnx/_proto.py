"""Reading ONNX's files, tensors and attributes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from rx.ir import ArgumentError, Array, DataType, KindError, UnsupportedError, import_extra

onnx: Any = import_extra("onnx", "onnx")


def load_model(source: Any) -> tuple[Any, Path | None]:
    """A ModelProto, and the folder of its external data if it came from a file."""
    if isinstance(source, onnx.ModelProto):
        if not source.graph.output:
            raise ArgumentError("the ONNX model has no outputs")
        return source, None
    if not isinstance(source, (str, os.PathLike)):
        raise KindError(f"expected an `onnx.ModelProto` or a path, got {type(source).__name__}")
    path = Path(source)
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except import_extra("google.protobuf.message", "onnx").DecodeError:
        model = onnx.ModelProto()
    # The opsets are stored after the graph, so a file that is cut between fields lacks them.
    if not (model.graph.output and model.opset_import):
        raise ArgumentError(f"{path} is not an ONNX model, or is truncated")
    if not all(isinstance(name, str) for name in _names_in(model.graph)):
        raise ArgumentError(f"{path} is damaged: it has names that are not UTF-8")
    return model, path.parent


def _names_in(graph: Any) -> Iterator[str | bytes]:
    yield from (value.name for value in (*graph.input, *graph.initializer))
    for node in graph.node:
        yield from (node.op_type, node.domain, *node.output)


def refuse_repeated_names(body: Any) -> None:
    """A graph or function defines each name once, though an input may have an initializer."""
    names = [getattr(value, "name", value) for value in body.input]
    latest = {tensor.name: tensor for tensor in getattr(body, "initializer", ())}
    names += latest.keys() - names
    if len(latest) < len(getattr(body, "initializer", ())):  # Exporters do write one twice.
        names += (tensor.name for tensor in body.initializer if tensor != latest[tensor.name])
    for node in body.node:
        names += filter(None, node.output)
        for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            refuse_repeated_names(graph)
    for name, uses in Counter(names).items():
        if uses > 1:
            raise ArgumentError(f"`{body.name}` defines `{name}` more than once")


def dtype_from(code: int) -> DataType:
    try:
        return DataType(onnx.helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, ArgumentError):
        names = {number: name for name, number in onnx.TensorProto.DataType.items()}
        raise UnsupportedError(f"the element type {names.get(code, code)}") from None


def type_proto(dtype: DataType, dims: list[int | None] | None) -> Any:
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)
    return onnx.helper.make_tensor_type_proto(code, dims)


def opsets_of(owner: Any) -> dict[str, int]:
    """The version of each domain that a model or function imports."""
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


class TensorReader:
    """Makes arrays of TensorProtos. With `is_shared`, external data is mapped and not read."""

    def __init__(self, folder: Path | None, is_shared: bool) -> None:
        self._folder = folder
        self._is_shared = is_shared
        self._mapped: dict[Path, Array] = {}

    def weights(self, graph: Any) -> dict[str, Array]:
        dense = {tensor.name: self.read(tensor) for tensor in graph.initializer}
        return dense | {each.values.name: self.read(each) for each in graph.sparse_initializer}

    def read(self, tensor: Any) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._dense(tensor)
        dtype = dtype_from(tensor.data_type)
        try:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor, dtype)
            return np.asarray(onnx.numpy_helper.to_array(tensor))
        except ArgumentError:
            raise
        except ValueError as error:
            raise ArgumentError(f"the tensor `{tensor.name}` is damaged: {error}") from None

    def _dense(self, sparse: Any) -> Array:
        values, indices = self.read(sparse.values), self.read(sparse.indices)
        dense = np.zeros(sparse.dims, values.dtype)
        dense.flat[
            indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
        ] = values
        return dense

    def _external(self, tensor: Any, dtype: DataType) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        size = (prod(tensor.dims) * dtype.bits + 7) // 8
        path = self._path(location)
        if int(entries.get("length", size)) != size:
            raise ValueError(f"its shape needs {size} bytes, but it has {entries['length']}")
        try:
            if not 0 <= offset <= path.stat().st_size - size:
                raise ArgumentError(f"{location} is truncated: it lacks the tensor `{tensor.name}`")
            data = self._bytes(path, offset, size)
        except OSError as error:
            raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
        if dtype.bits < 8:  # Packed in the file, but a byte each in NumPy.
            packed = {"dims": tensor.dims, "data_type": tensor.data_type}
            return self.read(onnx.TensorProto(raw_data=data.tobytes(), **packed))
        return np.require(data.view(dtype.numpy).reshape(tensor.dims), requirements="A")

    def _path(self, location: str) -> Path:
        if self._folder is None:
            remedy = "pass the model's path, or load it with its external data"
            raise ArgumentError(f"the model's weights are in {location}", remedy)
        if Path(location).anchor or ".." in Path(location).parts:
            raise ArgumentError(f"the external data {location} is outside the model's folder")
        return self._folder / location

    def _bytes(self, path: Path, offset: int, size: int) -> Array:
        if not (self._is_shared and size):  # An empty file cannot be mapped.
            data = np.fromfile(path, "uint8", size, offset=offset)
            data.flags.writeable = False
            return data
        if path not in self._mapped:
            self._mapped[path] = np.asarray(np.memmap(path, "uint8", "r"))
        return self._mapped[path][offset : offset + size]

    def attribute(self, attribute: Any) -> Any:
        """An attribute's value, with `str` for its strings and arrays for its tensors."""
        value = onnx.helper.get_attribute_value(attribute)
        return list(map(self._plain, value)) if isinstance(value, list) else self._plain(value)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, (onnx.TensorProto, onnx.SparseTensorProto)):
            return self.read(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value
