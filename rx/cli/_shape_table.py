"""The text of `rx shapes`."""

from __future__ import annotations

from collections.abc import Iterator

from rx.analysis import requirements
from rx.arith import Claim, Dim, normal_form, to_expr, variables_in
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Function,
    If,
    Requirement,
    SeqExpr,
    StructInfo,
    Var,
    bindings_of,
    substitute_in,
    substitute_scalar,
)
from rx.ir import Error, IRModule, ShapeError

_WIDEST_NAME = 24


def _functions(module: IRModule) -> dict[str, Function]:
    return {name: each for name, each in module.by_name.items() if isinstance(each, Function)}


def dimensions_in(module: IRModule) -> list[ScalarVar]:
    return [var for function in _functions(module).values() for var in variables_in(function)]


class ShapeTable:
    """The lines to print for a module, and the requirements that the sizes given break."""

    def __init__(self, module: IRModule, sizes: dict[str, int]) -> None:
        self._values = {var: sizes[var.name] for var in dimensions_in(module) if var.name in sizes}
        self.failures: list[Error] = []
        self.lines: list[str] = []
        for name, function in _functions(module).items():
            rows = list(self._function(function, "  "))
            width = min(max(len(label) for label, _ in rows), _WIDEST_NAME)
            self.lines += [f"{name}:", *(f"{a:<{width}}  {b}".rstrip() for a, b in rows), ""]
        left = [line for item in requirements(module) for line in self._requirement(item)]
        self.lines += ["checked at run time:" + " nothing" * (not left), *dict.fromkeys(left)]

    def _text(self, sinfo: StructInfo) -> str:
        try:
            return str(substitute_in(sinfo, self._values))
        except Error:  # The sizes break a requirement, which is reported.
            return str(sinfo)

    def _row(self, var: Var, indent: str) -> tuple[str, str]:
        return indent + var.name_hint, self._text(var.struct_info)

    def _function(self, function: Function, indent: str) -> Iterator[tuple[str, str]]:
        yield from (self._row(param, indent) for param in function.params)
        yield from self._sequence(function.body, indent)
        yield f"{indent}return", self._text(function.ret_struct_info)

    def _sequence(self, seq: SeqExpr, indent: str) -> Iterator[tuple[str, str]]:
        for binding in bindings_of(seq):
            value = binding.value
            if isinstance(value, If):
                for heading, arm in (("if:", value.true_branch), ("else:", value.false_branch)):
                    yield indent + heading, ""
                    yield from self._sequence(arm, indent + "  ")
            yield self._row(binding.var, indent)
            if isinstance(value, Function):
                yield from self._function(value, indent + "  ")

    def _substituted(self, dim: Dim) -> Dim:
        value = substitute_scalar(to_expr(dim), self._values)
        return dim if value is None else normal_form(value)

    def _requirement(self, requirement: Requirement) -> Iterator[str]:
        condition, span = requirement.condition, requirement.span
        try:
            left: Claim = condition.map(self._substituted)
        except Error:  # A size given as 0 is a divisor.
            left = False
        if left is False:
            used = (v for atom in condition.atoms for v in variables_in(to_expr(atom.poly)))
            given = sorted({f"{v.name}={self._values[v]}" for v in used if v in self._values})
            message = f"`{condition}` is required, but is false for {', '.join(given)}"
            self.failures.append(ShapeError(message, span=span))
        if left is not True:
            yield f"  {condition if left is False else left}" + (f"  ({span})" if span else "")
