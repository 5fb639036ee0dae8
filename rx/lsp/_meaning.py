"""The check behind each rewrite of the text: the parser must make the same programs of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rx.arith import variables_in
from rx.core import LOWER_BOUND, UPPER_BOUND, Function
from rx.ir import GlobalVar, IRModule, rewrite, structural_equal
from rx.lsp._file import File
from rx.lsp._lines import Lines
from rx.lsp._repair import repaired
from rx.lsp._results import Edit
from rx.script import FAILED, Findings

# The attributes of a function that spell the names of its sizes.
NAMING_SIZES = LOWER_BOUND, UPPER_BOUND, "tir_non_negative_var"


def keeps_meaning(
    file: File, lines: Lines, edits: Iterable[Edit], renamed: tuple[Any, str, str] | None = None
) -> bool:
    """Whether some edits leave each program as it is, but for a function that is `renamed`.

    A definition that is wrong or partly unknown must be read as far as before.

    renamed: The statement of a module, and the old and the new name of its function.
    """
    others = File(repaired(lines.edited(edits)).source).definitions
    if len(others) != len(file.definitions):
        return False
    for definition, other in zip(file.definitions, others, strict=True):
        before, after = definition.findings, other.findings
        if before.value is FAILED or after.value is FAILED:
            is_same = _extent(before) == _extent(after)
        else:
            names = dict([renamed[1:]]) if renamed and renamed[0] is definition.node else {}
            is_same = structural_equal(_plain(before.value, names), _plain(after.value, {}))
        if not is_same:
            return False
    return True


def _extent(found: Findings) -> tuple[bool, int, int, int]:
    return found.value is FAILED, len(found.errors), len(found.values), len(found.requirements)


def _plain(program: Any, names: Mapping[str, str]) -> Any:
    """A program with new names for some functions, and numbers for the names of its sizes."""

    def renamed(old: Any, new: Any) -> Any:
        is_renamed = isinstance(old, GlobalVar) and old.name_hint in names
        return GlobalVar(names[old.name_hint], old.struct_info_) if is_renamed else new

    if isinstance(program, IRModule):
        functions = {names.get(name, name): _plain(f, names) for name, f in program.by_name.items()}
        return IRModule(functions, program.attrs, program.global_infos)
    if (symbol := program.attrs.get("global_symbol")) in names:
        program = program.with_attr("global_symbol", names[symbol])
    for key in NAMING_SIZES if isinstance(program, Function) else ():
        if key in program.attrs:
            program = program.with_attr(key, _numbered(program.attrs[key], program))
    return rewrite(program, renamed) if names else program


def _numbered(attribute: Any, function: Function) -> Any:
    """Bounds by the names of sizes, or a list of such names, with each size's number instead."""
    numbers = {size.name: str(number) for number, size in enumerate(variables_in(function))}
    if isinstance(attribute, Mapping):
        return {numbers[name]: bound for name, bound in attribute.items() if name in numbers}
    if type(attribute) in (list, tuple):
        return [numbers.get(name, "") for name in attribute]
    return attribute
