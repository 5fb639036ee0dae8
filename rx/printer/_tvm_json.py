"""Tensors in TVM's JSON, which is how its scripts carry the data of constants."""

from __future__ import annotations

import json
import struct
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable
from typing import Any

from rx.ir import SCALAR_DTYPES, ArgumentError, DataType, Tensor, from_bytes, to_bytes

_MAGIC = 0xDD5E40F096B4A13F
# The magic number, a reserved word, the device's type and index, the rank, and the dtype's code,
# bits and lanes. The sizes and the number of bytes follow as int64, and then the elements.
_HEADER = struct.Struct("<QQiiiBBH")
_CPU = 1, 0


def tensor_json(tensor: Tensor) -> str:
    """What TVM's `load_json` reads as this tensor."""
    dtype, data = tensor.dtype, to_bytes(tensor)
    header = _HEADER.pack(_MAGIC, 0, *_CPU, tensor.ndim, dtype.type_code, dtype.bits, dtype.lanes)
    sizes = struct.pack(f"<{tensor.ndim + 1}q", *tensor.shape, len(data))
    text = b2a_base64(header + sizes + data, newline=False).decode()
    return json.dumps({"root_index": 0, "nodes": [{"type": "ffi.Tensor", "data": text}]})


def _tensor(text: str) -> Tensor:
    data = a2b_base64(text)
    *_, ndim, code, bits, _ = _HEADER.unpack_from(data)
    sizes = struct.Struct(f"<{ndim + 1}q")
    dtypes = {(d.type_code, d.bits): d for d in map(DataType, SCALAR_DTYPES)}
    shape = sizes.unpack_from(data, _HEADER.size)[:-1]
    return from_bytes(data[_HEADER.size + sizes.size :], dtypes[code, bits], shape)


def load_tensors(json_str: str, as_constant: Callable[[Tensor], Any]) -> Any:
    """A tensor that TVM saved, or the `metadata` that it prints above a script."""

    def value(index: int) -> Any:
        kind, data = nodes[index]["type"], nodes[index].get("data")
        if kind == "ffi.Tensor":
            return _tensor(data)
        if kind == "ffi.Array":
            return list(map(value, data))
        if kind == "ffi.Map":
            pairs = zip(data[::2], data[1::2], strict=True)
            return {nodes[key]["data"]: value(item) for key, item in pairs}
        if kind == "relax.expr.Constant":
            return as_constant(value(data["data"]))
        raise ArgumentError(f"of TVM's JSON only constants can be read, and not a {kind}")

    try:
        document = json.loads(json_str)
        nodes = document["nodes"]
        return value(document["root_index"])
    except ArgumentError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error) as e:
        raise ArgumentError(f"the JSON is damaged: {type(e).__name__}: {e}") from None
