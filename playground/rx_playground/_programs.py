"""The programs in an editor's text, which is parsed and never executed."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import rx

PROGRAM_FILE, OTHER_FILE = "program.py", "other.py"


class Choice(NamedTuple):
    """program: A module, or a function alone. name: That of the chosen function in `module`."""

    program: Any
    name: str

    @property
    def is_in_module(self) -> bool:
        return isinstance(self.program, rx.IRModule)

    @property
    def module(self) -> rx.IRModule:
        """A copy, which a pass may change."""
        return self.program.clone() if self.is_in_module else rx.IRModule({self.name: self.program})

    @property
    def function(self) -> rx.Function:
        function = self.module[self.name]
        if not isinstance(function, rx.Function):
            remedy = "add an `@R.function` that calls it with `R.call_tir`"
            raise rx.KindError(f"`{self.name}` is a kernel, and this view is of graphs", remedy)
        return function


@lru_cache(4)
def choices(script: str, filename: str) -> dict[str, Choice]:
    """The functions that a view can be of, by label. The first is the usual one."""
    reading = rx.script.read_source(script, filename=filename)
    try:
        programs = {"": reading.program()}
    except rx.Error:
        if reading.errors or not reading.definitions:
            raise
        programs = reading.definitions
    found = {}
    for owner, program in programs.items():
        if not isinstance(program, rx.IRModule):
            name = next(name for name, each in reading.definitions.items() if each is program)
            found[name] = Choice(program, reading.symbols[name])
            continue
        graphs = [name for name, f in program.by_name.items() if isinstance(f, rx.Function)]
        for name in sorted(graphs or program.by_name, key=lambda name: name != "main"):
            found[f"{owner}.{name}" if owner else name] = Choice(program, name)
    if not found:
        raise rx.ScriptError(f"{filename} has only an empty module", "give it an `@R.function`")
    return found


def chosen(script: str, entry: str, filename: str = PROGRAM_FILE) -> Choice:
    """The function with a label, or the usual one if an edit has taken that away."""
    found = choices(script, filename)
    return found.get(entry) or next(iter(found.values()))
