"""Writing the folders of shards that `vm.builtin.tensor_cache.load` reads."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from hashlib import md5
from pathlib import Path
from typing import Any

import numpy as np

from rx.ir import ArgumentError, Array, DataType, Tensor, dtype_of, to_bytes
from rx.runtime import from_host


def to_bfloat16_bits(value: Array) -> Array:
    return value.astype(DataType("bfloat16").numpy).view("uint16")


def from_bfloat16_bits(value: Array) -> Array:
    return value.view(DataType("bfloat16").numpy).astype("float32")


def dump_tensor_cache(
    params: Mapping[str, Any] | Iterable[tuple[str, Any]],
    cache_dir: str,
    encode_format: str = "f32-to-bf16",
    meta_data: Any = None,
    shard_cap_mb: float = 32,
    show_progress: bool = True,
    update_if_exists: bool = False,
) -> None:
    """With `update_if_exists`, the folder keeps its tensors of other names, and its shards."""
    if encode_format not in ("raw", "f32-to-bf16"):
        raise ArgumentError(f'the format must be "raw" or "f32-to-bf16", not {encode_format!r}')
    arrays = {name: np.asarray(from_host(value)) for name, value in dict(params).items()}
    index = Path(cache_dir, "tensor-cache.json")
    old = json.loads(index.read_bytes()) if update_if_exists and index.exists() else {}
    shards, contents = old.get("records", []), dict[str, bytearray]()
    for shard in shards:
        shard["records"] = [record for record in shard["records"] if record["name"] not in arrays]
    content = None
    for name, array in arrays.items():
        is_narrowed = encode_format != "raw" and array.dtype == "float32"
        data = to_bytes(Tensor(to_bfloat16_bits(array) if is_narrowed else array))
        if content is None or len(content) + len(data) > shard_cap_mb * 2**20:
            content = contents[file := f"params_shard_{len(shards)}.bin"] = bytearray()
            shards.append({"dataPath": file, "format": "raw-shard", "records": []})
        kind = {"shape": array.shape, "dtype": dtype_of(array), "format": encode_format}
        place = {"nbytes": len(data), "byteOffset": len(content)}
        shards[-1]["records"].append({"name": name, **kind, **place})
        content += data
    for shard in shards:
        if (content := contents.get(shard["dataPath"])) is not None:
            shard |= {"nbytes": len(content), "md5sum": md5(content).hexdigest()}
    given = meta_data() if callable(meta_data) else meta_data
    metadata = old.get("metadata", {}) if given is None else given
    text = json.dumps({"metadata": metadata, "records": shards}, indent=4)
    index.parent.mkdir(parents=True, exist_ok=True)
    for file, content in contents.items():
        index.with_name(file).write_bytes(content)
        if show_progress:
            print(f"Saved {index.with_name(file)}")
    index.write_text(text)
