"""The native code that a kernel brings along or asks for, and compiling the kernel with it.

LLVM ends its process at an unknown symbol, or at an instruction that the processor lacks. So
symbols are looked up first, and a child process compiles whatever rx did not write.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from rx.arith.nodes import StringImm
from rx.backend import _llvm
from rx.ir import ArgumentError, KindError, RunError, UnknownNameError, suggest
from rx.tir import AttrStmt, For, PrimFunc, SBlock, walk
from rx.tir.calls import C_CALLS, NATIVE_CALLS
from rx.tir.pointers import name_called

PRAGMA = "pragma_import_llvm"
PREFIX = "extern."  # Keeps the names of C's functions apart from those in a kernel's own code.
_MOST_BYTES = 1 << 24
_MOST_SECONDS = 120
_CHILD = (
    "import json, sys; job = json.load(sys.stdin); sys.path[:] = job.pop('path'); "
    "from rx.backend._foreign import compile_as_child; compile_as_child(**job)"
)


class Definition(NamedTuple):
    """The LLVM types of an imported function."""

    result: str
    params: list[str]


class _Library(NamedTuple):
    text: str
    definitions: dict[str, Definition]
    needs: list[str]  # The symbols that it leaves to the process.


class Foreign:
    """Nothing is read or looked up until the kernel is compiled."""

    def __init__(self, func: PrimFunc) -> None:
        nodes = walk(func.body)
        self.calls = [node for node in nodes if name_called(node) in NATIVE_CALLS]
        self._imports = list(dict.fromkeys(_imports_in(nodes))) if self.calls else []

    @property
    def definitions(self) -> dict[str, Definition]:
        return self._library.definitions

    @cached_property
    def _library(self) -> _Library:
        sources = list(map(_read, self._imports))
        return _llvm.under_lock(_joined, sources, _llvm.host()) if sources else _Library("", {}, [])

    @cached_property
    def _symbols(self) -> list[str]:
        """Those that the process supplies, under the names that the code has for them."""
        names = {name_of(call): call for call in self.calls if call.op.name in C_CALLS}
        wanted = {name: name for name in self._library.needs}
        wanted |= {PREFIX + name: name for name in names if name not in self.definitions}
        for alias, name in wanted.items():
            if not _llvm.offer_symbol(alias, name):
                remedy = f'define it in the code of a "{PRAGMA}", in C++ with `extern "C"`'
                raise UnknownNameError(
                    f"neither the kernel's imports nor this process has the symbol `{name}`",
                    suggest(name, self.definitions) or remedy,
                    names[name].span if name in names else None,
                )
        return list(wanted)

    def key(self) -> str:
        """What the code depends on beside the kernel. It checks that the code can be loaded."""
        if not self.calls:
            return ""
        return sha256(repr((self._library.text, self._symbols)).encode()).hexdigest()

    def compile(self, text: str, form: str = "object") -> bytes:
        """`compile_text`, with the imports."""
        if not self._imports and all(call.op.name in C_CALLS for call in self.calls):
            return _llvm.compile_text(text, form)
        job = {"text": text, "library": self._library.text, "symbols": self._symbols, "form": form}
        try:
            child = subprocess.run(
                [sys.executable, "-I", "-c", _CHILD],
                input=json.dumps(job | {"path": list(map(str, sys.path))}).encode(),
                capture_output=True,
                timeout=_MOST_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise RunError(f"LLVM did not compile the kernel in {_MOST_SECONDS} s") from None
        if child.returncode:
            lines = child.stderr.decode(errors="replace").strip().splitlines() or ["it crashed"]
            reason = next((line for line in lines if "error" in line.lower()), lines[-1])
            raise RunError(
                f"LLVM cannot compile the kernel's native code for this processor: {reason[:300]}"
            )
        return child.stdout


def compile_as_child(text: str, library: str, symbols: list[str], form: str) -> None:
    code = _llvm.compile_text(text, form, library)
    if form == "object":  # Loading finds the symbols that LLVM's own code needs.
        for name in symbols:
            _llvm.offer_symbol(name, "abort")
        _llvm.MachineCode(code)
    sys.stdout.buffer.write(code)


def name_of(call: Any) -> str:
    """The function that a native call names. It goes into LLVM text, so it must be a plain name."""
    first = call.args[0] if call.args else None
    if not (isinstance(first, StringImm) and re.fullmatch(r"[\w.$]+", first.value, re.ASCII)):
        raise ArgumentError(f"`{first}` is not the name of a native function", span=call.span)
    return first.value


def _imports_in(nodes: list[Any]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, (For, SBlock)) and PRAGMA in node.annotations:
            value = node.annotations[PRAGMA]
        elif isinstance(node, AttrStmt) and node.attr_key == PRAGMA:
            value = node.value
        else:
            continue
        if not isinstance(text := getattr(value, "value", value), str):
            raise KindError(f'"{PRAGMA}" takes LLVM text or a path, not `{value}`', span=node.span)
        yield text


def _read(source: str) -> str | bytes:
    """LLVM text; or from the path of a ".ll" or ".bc" file, text or bitcode."""
    data: str | bytes = source
    if source.endswith((".ll", ".bc")) and "\n" not in source:
        if not Path(source).is_file():
            raise ArgumentError(f'"{PRAGMA}" names {source!r}, which is no file')
        with open(source, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
        data = data if source.endswith(".bc") else data.decode(errors="replace")
    if len(data) > _MOST_BYTES:
        raise ArgumentError(f'"{PRAGMA}" takes at most {_MOST_BYTES >> 20} MiB')
    return data


def _joined(llvm: Any, sources: list[str | bytes], host: _llvm.Host) -> _Library:
    """All imports as one module, in which what they define has the prefix."""
    whole = llvm.parse_assembly("")
    for source in sources:
        try:
            part = (llvm.parse_assembly if isinstance(source, str) else llvm.parse_bitcode)(source)
            part.verify()
            processor = part.triple.partition("-")[0]
            if processor not in ("", "unknown", host.triple.partition("-")[0]):
                raise RuntimeError(f"it is for {processor}")
            part.triple, part.data_layout = host.triple, ""
            whole.link_in(part)
        except RuntimeError as error:
            reason = " ".join(str(error).split())[:300]
            raise ArgumentError(f'the code of a "{PRAGMA}" cannot be used: {reason}') from None
    definitions, needs = {}, []
    for value in (*whole.functions, *whole.global_variables):
        if value.name == "llvm.global_ctors":
            raise ArgumentError(f'the code of a "{PRAGMA}" may not have global constructors')
        if value.name.startswith("llvm.") or value.linkage.name in ("internal", "private"):
            continue
        if value.is_declaration or value.linkage.name == "available_externally":
            needs.append(value.name)
            continue
        if value.is_function:
            result = str(value.global_value_type).partition(" (")[0]
            definitions[value.name] = Definition(result, [str(a.type) for a in value.arguments])
        value.name, value.linkage = PREFIX + value.name, "external"
    return _Library(str(whole), definitions, needs)
