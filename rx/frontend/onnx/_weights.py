"""What an import knows from the values of weights that are kept as parameters.

Exporters store shapes and axes as small integer weights. A caller may pass other values for
those, so nothing that is computed from them is folded. But each such variable has a twin, which
is what it would fold to. A converter that needs the twin gets it once the weights are checked.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from rx.core import Constant, Expr, Id, Tuple, Var

_MOST_ELEMENTS = 64


class Twin(NamedTuple):
    value: Expr
    weights: tuple[Var, ...]  # It is right as long as these keep their values.


class Twins:
    def __init__(self) -> None:
        self._by_variable: dict[Id, Twin] = {}

    def __bool__(self) -> bool:
        return bool(self._by_variable)

    def add_weight(self, param: Var, value: Constant) -> None:
        if value.data.dtype in ("int32", "int64") and prod(value.data.shape) <= _MOST_ELEMENTS:
            self.add(param, Twin(value, (param,)))

    def add(self, var: Var, twin: Twin) -> None:
        self._by_variable[var.vid] = twin

    def of(self, expr: Expr) -> Twin:
        """What rests on no weight is its own twin."""
        if isinstance(expr, Tuple):
            fields, weights = self.of_each(expr.fields)
            return Twin(Tuple(fields), weights)
        return (isinstance(expr, Var) and self._by_variable.get(expr.vid)) or Twin(expr, ())

    def of_each(self, exprs: Iterable[Expr]) -> tuple[list[Expr], tuple[Var, ...]]:
        twins = list(map(self.of, exprs))
        weights = {weight.vid: weight for twin in twins for weight in twin.weights}
        return [twin.value for twin in twins], tuple(weights.values())
