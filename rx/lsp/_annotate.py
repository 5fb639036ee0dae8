"""Writing the inferred annotations into the source."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from rx.core import OBJECT, Function, StructInfo
from rx.lsp._file import Definition, File
from rx.lsp._hints import Bound
from rx.lsp._lines import Lines
from rx.lsp._meaning import keeps_meaning
from rx.lsp._results import Edit, Position, Range
from rx.lsp._scopes import Scope, Site
from rx.lsp._spelling import annotation

Spell = Callable[[StructInfo], "str | None"]
_END_OF_PARAMETERS = re.compile(r"(?:#.*\n|[^#:])*\)(?=\s*:)")


def functions_at(file: File, line: int | None) -> list[tuple[Definition, Scope]]:
    """The function around a line with those inside it; or else all of the module, or the file."""
    found = []
    for definition in file.definitions:
        if line is None or definition.holds(line):
            around = [] if line is None else definition.functions_around(line)[:1]
            found += [
                (definition, scope)
                for node, scope in definition.scopes.items()
                if (not around or around[0] in scope.chain())
                and definition.kind_of(node) == "function"
            ]
    return found


def unannotated(scope: Scope, bound: Bound, lines: Lines) -> Iterator[tuple[Site, StructInfo]]:
    """The assignments to one name, which is the same kind of value each time that they are read."""
    for site in scope.sites:
        if type(site.node) is ast.Assign and [*map(type, site.node.targets)] == [ast.Name]:
            first, *others = bound.get(lines.range(site.node.targets[0]).start, [OBJECT])
            if first is not OBJECT and all(other == first for other in others):
                yield site, first


def edits_at(file: File, bound: Bound, lines: Lines, line: int | None) -> list[Edit]:
    edits: list[Edit] = []
    functions = functions_at(file, line)
    everything = [edit for found in functions for edit in next(_attempts(*found, bound, lines))]
    if keeps_meaning(file, lines, everything):
        return everything
    for found in functions:
        attempts = _attempts(*found, bound, lines)
        edits += next((some for some in attempts if keeps_meaning(file, lines, edits + some)), [])
    return edits


def _attempts(
    definition: Definition, scope: Scope, bound: Bound, lines: Lines
) -> Iterator[list[Edit]]:
    """The edits to a function, best first.

    Sizes that were made outside it cannot be named in quotes, and in an arm of `if` an annotation
    asks for a binding that the arm might not have.
    """
    dialect = definition.dialect(scope.node.lineno - 1)
    spellings: list[Spell] = [partial(annotation, dialect=dialect)]
    spellings += [str] if dialect == "R" else []
    found = list(unannotated(scope, bound, lines))
    for chosen in (found, [(site, sinfo) for site, sinfo in found if not site.branches]):
        for spell in spellings:
            edits = [
                _inserted(lines.range(site.node.targets[0]).end, f": {text}")
                for site, sinfo in chosen
                if (text := spell(sinfo))
            ]
            if result := _result(definition, scope.node, spellings[0], lines):
                yield [result, *edits]
            yield edits


def _inserted(place: Position, text: str) -> Edit:
    return Edit(Range(place, place), text)


def _result(definition: Definition, node: Any, spell: Spell, lines: Lines) -> Edit | None:
    program = definition.program_of(node)
    if node.returns or not isinstance(program, Function) or program.ret_struct_info is OBJECT:
        return None
    last = [*node.args.posonlyargs, *node.args.args][-1:]
    start = lines.range(last[0]).end if last else lines.name_of(node).end
    closing = _END_OF_PARAMETERS.match(lines.part(Range(start, lines.range(node.body[0]).start)))
    if closing is None or not (text := spell(program.ret_struct_info)):
        return None
    return _inserted(start.after(closing[0]), f" -> {text}")
