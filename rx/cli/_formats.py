"""What the name of a file says about its format, and the format that takes two files."""

from __future__ import annotations

import glob
import mmap
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rx.cli._files import UsageError, check_writable
from rx.ir import import_extra

SCRIPT, TEXT, ONNX, TORCH, SAVED = "script", "text", "onnx", "torch", "saved"
ARRAY, ARRAYS, PICTURE, FOREIGN = "array", "arrays", "picture", "foreign"

_SUFFIXES = {
    SCRIPT: ".py",
    TEXT: ".txt",
    ONNX: ".onnx",
    TORCH: ".pt2",
    SAVED: ".rx .safetensors",
    ARRAY: ".npy",
    ARRAYS: ".npz",
    PICTURE: ".svg .png .pdf .dot .gv",
    # Formats that a user could hope for. A suffix that is not listed promises nothing.
    FOREIGN: ".a .bmp .bz2 .c .cc .ckpt .cpp .csv .cu .dll .dylib .engine .exe .gguf .gif .gz .h "
    ".h5 .hdf5 .htm .html .ipynb .jpeg .jpg .json .keras .ll .md .mlir .mlmodel .o .onnxtxt .ort "
    ".pb .pbtxt .pickle .pkl .pt .pte .pth .ptx .pyc .so .tar .tflite .tgz .toml .tsv .wasm .webp "
    ".xml .xz .yaml .yml .zip",
}
_BY_SUFFIX = {suffix: kind for kind, listed in _SUFFIXES.items() for suffix in listed.split()}

_LARGEST_PROTOBUF = 2**31 - 2**26  # Bytes of weights, leaving room for the graph.
_TAG_BYTES = 6


def format_of(path: str) -> str | None:
    return _BY_SUFFIX.get(Path(path).suffix.lower())


def output_format(path: str, allowed: Collection[str], default: str | None = None) -> str:
    """The format that a name asks for, if the command has it and can write the file."""
    kind = format_of(path) or default
    if kind is None or kind not in allowed:
        suffixes = " ".join(_SUFFIXES[each] for each in allowed).replace(" ", ", ")
        raise UsageError(
            f"cannot write {path} in the format that its name asks for", f"use {suffixes}"
        )
    check_writable(path)
    return kind


def write_onnx(path: str, model: Any) -> None:
    """Replace a model, and its weights if they are too large to be inside it.

    Each file of weights has a new name, so that no model ever finds another's weights in it.
    """
    from rx.storage import replacing

    onnx, target = import_extra("onnx", "onnx"), Path(path).resolve()
    is_large = sum(len(weight.raw_data) for weight in model.graph.initializer) > _LARGEST_PROTOBUF
    weights = target.with_name(f"{target.name}.{os.urandom(_TAG_BYTES).hex()}.data")
    pattern = f"{glob.escape(target.name)}.{'[0-9a-f]' * 2 * _TAG_BYTES}.data"
    former = [file for file in target.parent.glob(pattern) if _refers_to(target, file)]
    try:
        with replacing(path) as draft:
            onnx.save(
                model, draft, "protobuf", save_as_external_data=is_large, location=weights.name
            )
            if weights.exists():
                with weights.open("r+b") as file:
                    os.fsync(file.fileno())
                shutil.copymode(target if target.exists() else draft, weights)
    except BaseException:
        weights.unlink(missing_ok=True)
        raise
    for old in former:  # A copy of the former model keeps them.
        if not any(_refers_to(copy, old) for copy in target.parent.glob("*.onnx*")):
            old.unlink()


def _refers_to(model: Path, weights: Path) -> bool:
    if model.suffix == weights.suffix or not model.is_file() or not model.stat().st_size:
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(weights.name.encode()) >= 0
