"""Writing programs so that nothing is lost on the way, which is all that `rx convert` does."""

from __future__ import annotations

import ast
import sys
from argparse import Namespace
from collections.abc import Collection
from functools import partial
from math import prod
from typing import Any

import rx
from rx.cli._contents import Contents, Programs, as_module, entry_of
from rx.cli._files import FINE, UsageError, is_same_file, note, write_text, writing
from rx.cli._formats import ONNX, SAVED, SCRIPT, TEXT, output_format, write_onnx
from rx.cli._options import (
    MODULE,
    ONNX_ENTRY,
    command,
    option,
)
from rx.cli._progress import progress
from rx.ir import Tensor, count

_MOST_ON_A_TERMINAL = 64  # Elements of a constant.


class Destination:
    """A file, or standard output. It refuses what it cannot hold before any work is done."""

    def __init__(
        self,
        path: str | None,
        *,
        default: str = SCRIPT,
        allowed: Collection[str] = (SCRIPT, TEXT, SAVED, ONNX),
        entry: str | None = None,
    ) -> None:
        self._path, self._entry = path or "-", entry
        self._kind = SCRIPT if self._path == "-" else output_format(self._path, allowed, default)
        self.is_script = self._kind in (SCRIPT, TEXT)
        if entry and self._kind != ONNX:
            raise UsageError("--entry applies only to ONNX models", "write a .onnx file")

    def take(self, contents: Contents, wanted: str | None) -> Programs:
        """The programs of a file that are to be written here."""
        programs = (
            contents.programs(wanted) if self.is_script else {wanted: contents.program(wanted)}
        )
        if is_same_file(contents.path, self._path):
            _refuse_to_delete(contents, contents.programs(wanted))
        if self._kind == ONNX:
            self._entry = _onnx_entry(as_module(programs[wanted]), self._entry)
        return programs

    def write(self, programs: Programs, **script_options: Any) -> None:
        if self.is_script:
            withheld: list[Tensor] = []
            if self._path == "-" and sys.stdout.isatty() and not script_options.get("abbreviate"):
                script_options["refer_to_tensor"] = partial(_withheld_if_large, withheld)
            with progress("writing the script"):
                texts = [
                    each.script(name=name, **script_options) for name, each in programs.items()
                ]
            write_text(self._path, "\n\n\n".join(texts))
            if withheld:
                what = count(len({id(tensor) for tensor in withheld}), "large constant")
                note(f"the data of {what} is left out on a terminal; a file or a pipe gets it")
            return
        (program,) = programs.values()
        with progress(f"writing {self._path}"), writing(self._path):
            if self._kind == ONNX:
                write_onnx(self._path, rx.export.to_onnx(as_module(program), self._entry))
            else:
                rx.save(program, self._path)


def _withheld_if_large(withheld: list[Tensor], tensor: Tensor) -> str | None:
    if prod(tensor.shape) <= _MOST_ON_A_TERMINAL:
        return None
    withheld.append(tensor)
    return f'..., "{tensor.dtype}", shape={tensor.shape}'


def _refuse_to_delete(contents: Contents, programs: Programs) -> None:
    """Replacing a script must keep all of its definitions, and cannot keep any other code."""
    # Only lone functions make a module without a name, and it has them all.
    kept = contents.named if None in programs else programs
    for node in contents.statements:
        match node:
            case ast.Import() | ast.ImportFrom():
                continue
            case ast.FunctionDef(name) | ast.ClassDef(name):
                if name in kept:
                    continue
                lost = f"`{name}`"
            case _:
                lost = f"the code on line {node.lineno}"
        raise UsageError(f"replacing {contents.label} would delete {lost}", "write another file")
    if line := contents.first_remark():
        message = f"replacing {contents.label} would delete the comment on line {line}"
        raise UsageError(message, "write another file")


def _onnx_entry(module: rx.IRModule, wanted: str | None) -> str:
    """A model is one function with those that it calls, so leaving out others takes `--entry`."""
    entry = entry_of(module, wanted)
    unused, pending = dict(module.by_name), [entry]
    while pending:
        if isinstance(function := unused.pop(pending.pop(), None), rx.Function):
            pending += (var.name_hint for var in rx.analysis.all_global_vars(function))
    if unused and wanted is None:
        message = f"an ONNX model of `{entry}` would leave out {', '.join(unused)}"
        raise UsageError(message, f"ask for that with --entry {entry}")
    return entry


@command(
    option("input", "IN", "a .py, .onnx, .pt2 or saved file"),
    option("output", "OUT", "a .py, .onnx or saved (.rx) file"),
    MODULE,
    ONNX_ENTRY,
    option("--dialect", help="who will read the script", choices=["rx", "tvm-0.25", "tvm-0.27"]),
)
def convert(arguments: Namespace) -> int:
    """Convert between scripts, ONNX, torch.export programs and saved files."""
    destination = Destination(arguments.output, default=SAVED, entry=arguments.entry)
    if arguments.dialect and not destination.is_script:
        raise UsageError("--dialect applies only to scripts", "write a .py file")
    programs = destination.take(Contents(arguments.input), arguments.module)
    destination.write(programs, dialect=arguments.dialect or "rx")
    return FINE
