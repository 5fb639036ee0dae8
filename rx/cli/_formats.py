"""What the name of a file says about its format."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from rx.cli._files import UsageError, check_writable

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
