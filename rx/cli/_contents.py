"""Reading the programs in a file, and choosing among them."""

from __future__ import annotations

import ast
import re
import tokenize
from argparse import Namespace
from functools import cached_property, partial
from io import StringIO
from pathlib import Path
from typing import Any

import rx
from rx.cli._files import UsageError, display_name, read_bytes, read_text
from rx.cli._formats import ONNX, SAVED, TORCH, format_of
from rx.cli._progress import progress
from rx.ir import Error, suggest

# By name. A file's one program may have none, as that of an ONNX model does not.
Programs = dict[str | None, Any]
_PRINTED = re.compile(
    r'# ((from [\w.]+ )?import \w+( as \w+)?|with T\.s?block\("root"\):|Metadata omitted\..*)\s*'
)


class Contents:
    """The well-formed functions, kernels and modules in a file.

    named: Those that have a name in it.
    whole: The file as one program, or None if it holds several.
    """

    def __init__(self, path: str) -> None:
        self.path, self.label = path, display_name(path)
        self.named: dict[str, Any] = {}
        self.whole: Any = None
        kind = _input_format(path)
        # Before the progress line, since the user may be typing it.
        self._text = "" if kind else read_text(path)
        with progress(f"reading {self.label}"):
            if kind == ONNX:
                self.whole = rx.frontend.onnx.from_onnx(path)
            elif kind == SAVED:
                self.whole = rx.load(path)
            elif kind == TORCH:
                self._read_archive()
            else:
                self._read_script()

    def _read_script(self) -> None:
        reading = rx.script.read_source(self._text, filename=self.label)
        self.named = dict(reading.definitions)
        try:
            self.whole = reading.program()
        except Error:
            if reading.errors or len(self.named) < 2:
                raise

    def _read_archive(self) -> None:
        from rx.frontend.torch import read_archive

        convert = partial(rx.frontend.torch.from_exported_program, share_weights=True)
        modules = {name: convert(program) for name, program in read_archive(self.path).items()}
        if len(modules) == 1:
            (self.whole,) = modules.values()
        else:
            self.named = modules

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """The top level of a script."""
        from rx.script import Source

        return Source(self._text, self.label).statements

    def first_remark(self) -> int | None:
        """The line of a script's first comment or docstring, apart from the printer's own."""
        tokens = tokenize.generate_tokens(StringIO(self._text).readline)
        comments = (token for token in tokens if token.type == tokenize.COMMENT)
        lines = [each.start[0] for each in comments if not _PRINTED.fullmatch(each.string)]
        nodes = (node for statement in self.statements for node in ast.walk(statement))
        texts = (n for n in nodes if isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))
        return min([*lines, *(text.lineno for text in texts)], default=None)

    def programs(self, wanted: str | None) -> Programs:
        """The definition that `--module` names, or else all that the file holds."""
        if wanted is not None and wanted not in self.named:
            known = f"it has {', '.join(self.named)}" if self.named else "leave out --module"
            message = f"{self.label} defines nothing named {wanted!r}"
            raise UsageError(message, suggest(wanted, self.named) or known)
        names = list(self.named) if wanted is None else [wanted]
        self._refuse_repeated(names)
        if wanted is None and self.whole is not None:
            return {next((n for n in names if self.named[n] is self.whole), None): self.whole}
        return {name: self.named[name] for name in names}

    def program(self, wanted: str | None) -> Any:
        """The same, where there is room for only one."""
        program, *others = self.programs(wanted).values()
        if others:
            raise UsageError(
                f"{self.label} defines {', '.join(self.named)}", "pick one with --module"
            )
        return program

    def _refuse_repeated(self, names: list[str]) -> None:
        """Python keeps the last definition of a name, which would hide the others."""
        lines: dict[str, int] = {}
        for node in self.statements:
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and node.name in names:
                if node.name in lines:
                    places = f"on lines {lines[node.name]} and {node.lineno}"
                    message = f"{self.label} defines `{node.name}` twice, {places}"
                    raise Error(message, "rename or delete one")
                lines[node.name] = node.lineno


def _input_format(path: str) -> str | None:
    """The format of a file that is not a script."""
    kind = format_of(path)
    kind = kind if kind in (ONNX, TORCH, SAVED) else None
    # A pipe can be read only once, so it is taken for a script.
    if kind or (path != "-" and Path(path).is_file()):
        # A safetensors file starts with a 64-bit length, and then JSON.
        return SAVED if read_bytes(path, 9)[5:] == b"\0\0\0{" else kind
    return None


def as_module(program: Any) -> rx.IRModule:
    return program if isinstance(program, rx.IRModule) else rx.IRModule.from_expr(program)


def chosen_module(arguments: Namespace) -> rx.IRModule:
    return as_module(Contents(arguments.file).program(arguments.module))


def entry_of(module: rx.IRModule, wanted: str | None) -> str:
    """The function that `--entry` names, or else `main`, or the only one."""
    names = [name for name, func in module.by_name.items() if isinstance(func, rx.Function)]
    name = wanted or (names[0] if len(names) == 1 else "main")
    if not names:
        remedy = "to use a kernel, call it from one with `R.call_tir`"
        raise UsageError("there is no `R.function`", remedy)
    if name not in names:
        remedy = suggest(name, names) or f"choose one of {', '.join(names)} with --entry"
        raise UsageError(f"no graph-level function is named {name!r}", remedy)
    return name
