"""Reading and writing programs as scripts, ONNX models, torch.export programs and saved files."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import rx
from rx.cli._files import UsageError, display_name, read_bytes, read_text, write_text, writing
from rx.cli._progress import progress
from rx.ir._errors import ArgumentError, import_extra

SCRIPT, ONNX, TORCH, SAVED = "script", "onnx", "torch", "saved"
_BY_SUFFIX = {".py": SCRIPT, ".onnx": ONNX, ".pt2": TORCH, ".rx": SAVED, ".safetensors": SAVED}
_LARGEST_PROTOBUF = 2**31 - 2**26  # Bytes of weights, leaving room for the graph.


def format_of(path: str | None, default: str = SCRIPT) -> str:
    if path is None or path == "-":
        return SCRIPT
    return _BY_SUFFIX.get(Path(path).suffix.lower(), default)


def read_program(path: str) -> Any:
    """The well-formed function, kernel or module in a file."""
    kind = format_of(path)
    # A pipe can be read only once, so it is taken for a script.
    if kind != SCRIPT or (path != "-" and Path(path).is_file()):
        start = read_bytes(path, 9)
        # A safetensors file starts with a 64-bit length, and then JSON.
        kind = SAVED if start[5:] == b"\0\0\0{" else kind
    if kind == SCRIPT:
        text = read_text(path)  # Before the progress line, since the user may be typing it.
    with progress(f"reading {display_name(path)}"):
        if kind == SCRIPT:
            return rx.script.from_source(text, filename=display_name(path))
        if kind == ONNX:
            return rx.frontend.onnx.from_onnx(path)
        if kind == TORCH:
            program = _exported_program(path)
            return rx.frontend.torch.from_exported_program(program)
        return rx.load(path)


def _exported_program(path: str) -> Any:
    foreign = f"{path} is damaged, or is no program that `torch.export.save` wrote"
    if not is_zipfile(path):
        raise ArgumentError(foreign)
    torch = import_extra("torch", "torch")
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # It logs tracebacks as warnings.
    try:
        return torch.export.load(path)
    except Exception as error:  # PyTorch has no class of its own for these.
        raise ArgumentError(f"{foreign}: {str(error).partition(chr(10))[0]}") from None


def as_module(program: Any) -> rx.IRModule:
    return program if isinstance(program, rx.IRModule) else rx.IRModule.from_expr(program)


def output_format(path: str | None, default: str = SCRIPT) -> str:
    """The format that a name asks for, which must be one that rx writes."""
    kind = format_of(path, default)
    if kind == TORCH:
        raise UsageError("rx reads .pt2 files, but cannot write them", "write .onnx, .py or .rx")
    return kind


def write_program(path: str | None, kind: str, program: Any, **script_options: Any) -> None:
    with progress(f"writing {path or 'the script'}"):
        if kind == SCRIPT:
            text = program.script(**script_options)
        elif kind == ONNX:
            _write_onnx(str(path), rx.export.to_onnx(as_module(program)))
        else:
            with writing(str(path)):
                rx.save(program, str(path))
    if kind == SCRIPT:
        write_text(path, text)


def _write_onnx(path: str, model: Any) -> None:
    from rx.storage._atomic import replacing

    onnx = import_extra("onnx", "onnx")
    is_large = sum(len(weight.raw_data) for weight in model.graph.initializer) > _LARGEST_PROTOBUF
    with writing(path), replacing(path) as draft:
        # ONNX names the file of weights afresh, so the old model keeps its own until it is gone.
        onnx.save(model, draft, format="protobuf", save_as_external_data=is_large)
