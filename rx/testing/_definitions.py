"""Definitions in a test's source, and replacing them with nothing else changed."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from tokenize import detect_encoding
from typing import Any, NamedTuple

import rx
from rx import script
from rx.ir import Error, IRModule, structural_equal
from rx.script import Source, from_source
from rx.storage import replacing

_NAMESPACES = {"ir_prefix": "I", "relax_prefix": "R", "tir_prefix": "T"}


class Definition(NamedTuple):
    """A decorated class or function, or a function in such a class."""

    name: str  # Of the outermost.
    syntax: ast.ClassDef | ast.FunctionDef
    source: Source
    prefixes: dict[str, str]  # How it can spell `I`, `R` and `T`.

    @property
    def path(self) -> Path:
        return Path(self.source.name.name).resolve()

    @property
    def place(self) -> tuple[Path, int]:
        return self.path, self.syntax.lineno

    @property
    def rows(self) -> range:
        """The lines to replace, from 0. They include a function's decorator, for its options."""
        is_class = isinstance(self.syntax, ast.ClassDef)
        first = self.syntax if is_class else self.syntax.decorator_list[-1]
        return range(first.lineno - 1, self.syntax.end_lineno or 0)

    def lines_for(self, program: Any) -> list[str]:
        """The text that makes it define a program, laid out as it is now."""
        start = "(?m)^(?=class )" if isinstance(program, IRModule) else "(?m)^(?=@)"
        text = re.split(start, program.script(name=self.syntax.name, **self.prefixes), maxsplit=1)[
            1
        ]
        for option, letter in _NAMESPACES.items():
            if option not in self.prefixes and re.search(rf"(?<![\w.]){letter}\.", text):
                raise Error(f"the new text needs `{letter}`", f"import {letter} from `rx.script`")
        if not _reads_back(program, self.syntax.name):
            raise Error("the new text would not stand alone", "compare the whole modules")
        first, *rest = text.rstrip("\n").split("\n")
        old = self.source.name.lines
        margin, inner = (_margin(old[n.lineno - 1]) for n in (self.syntax, self.syntax.body[0]))
        step = inner.removeprefix(margin) or "    "
        lines = [re.sub("^( {4})*", lambda m: step * (len(m[0]) // 4), line) for line in rest]
        lines = [line and margin + line for line in (first, *lines)]
        lines[-1] += old[self.rows[-1]].encode()[self.syntax.end_col_offset :].decode()
        return lines


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _reads_back(program: Any, name: str) -> bool:
    try:
        return structural_equal(from_source(program.script(name=name)), program)
    except Error:
        return False


def prefixes_in(names: Mapping[str, Any], syntax: ast.AST) -> dict[str, str]:
    """For each namespace of the language, a name that reaches it from a definition."""
    written = sorted({node.id for node in ast.walk(syntax) if isinstance(node, ast.Name)})
    prefixes = {}
    for option, letter in _NAMESPACES.items():
        namespace = getattr(script, letter)
        found = [name for name in (letter, *written) if names.get(name) is namespace]
        found += [f"rx.script.{letter}"] if names.get("rx") is rx else []
        if found:
            prefixes[option] = found[0]
    return prefixes


def replace_definitions(path: Path, changes: list[tuple[Definition, list[str]]]) -> None:
    """Put new lines in place of some definitions of one file. Its other bytes stay."""
    data = path.read_bytes()
    lines = data.splitlines(keepends=True)
    encoding = detect_encoding(BytesIO(data).readline)[0]
    current = re.split("\r\n|\r|\n", data.decode(encoding, "replace"))
    for definition, new in sorted(changes, key=lambda change: -change[0].rows.start):
        if "\n".join(current).rstrip() != "\n".join(definition.source.name.lines).rstrip():
            raise Error("the file has changed since it was read", "run the tests again")
        rows = definition.rows
        first, last = (
            line[len(line.rstrip(b"\r\n")) :] for line in (lines[rows[0]], lines[rows[-1]])
        )
        try:
            encoded = [line.encode(encoding.removesuffix("-sig")) for line in new]
        except UnicodeError:
            raise Error(f"the new text cannot be written in {encoding}", "use UTF-8") from None
        lines[rows.start : rows.stop] = [(first or b"\n").join(encoded) + last]
    with replacing(path) as draft:
        draft.write_bytes(b"".join(lines))
