"""Every intermediate value of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from html import escape
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rx.analysis import calls_operator_with
from rx.core import Binding, Call, Function, Id, SeqExpr, Var, bindings_of, post_order_visit
from rx.ir import (
    BaseFunc,
    Error,
    IRModule,
    KindError,
    Op,
    Trait,
    UnknownNameError,
    dtype_of,
    suggest,
)
from rx.runtime._arguments import invocation
from rx.runtime._check import Checker
from rx.runtime._interpreter import Closure, Interpreter, Scope
from rx.runtime._plan import plan_function
from rx.runtime._values import from_host, map_arrays

__all__ = ["Trace", "trace"]

_HEADINGS = ("name", "shape", "dtype", "min", "max", "time", "")
_MOST_UNFOLDED = 40  # Rows.


def trace(
    function_or_module: Function | IRModule, /, *positional: Any, entry: Any = None, **named: Any
) -> Trace:
    """Run like `rx.run`, and keep a copy of each parameter and each bound value by name."""
    module, function, args = invocation(function_or_module, positional, entry, named)
    if not isinstance(function, Function):
        raise KindError("a kernel has no bindings to trace", "trace a function that calls it")
    recorder = _Recorder(module, function)
    scope: Scope = {}
    checker = Checker(scope)
    with suppress(Error):  # The run reports a bad argument, and gives its place.
        for param, arg in zip(function.params, from_host(tuple(args)), strict=False):
            scope[param.vid] = checker.accept(param.struct_info, arg, "")
            recorder.record(param, scope[param.vid], None)
    plan_function(function, module)  # So that preparing is not charged to the first binding.
    recorder.started = perf_counter()
    result = recorder.call(function, args)
    return Trace(recorder.entries, result)


class _Entry(NamedTuple):
    value: Any
    seconds: float | None


class Trace(Mapping[str, Any]):
    """The values of a run by name, in order. It displays as a table.

    result: What the function returned.
    seconds: The time that each binding took.
    first_non_finite: The name of the first value that holds a NaN or an infinity, if any.
    """

    def __init__(self, entries: Mapping[str, _Entry], result: Any) -> None:
        self._values = {name: entry.value for name, entry in entries.items()}
        self.seconds = {name: e.seconds for name, e in entries.items() if e.seconds is not None}
        self.result = result
        self.first_non_finite = next((name for name in self if _non_finite(self[name])), None)

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise UnknownNameError(f"the run bound no `{name}`", suggest(str(name), self))
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def _rows(self) -> Iterator[tuple[str, ...]]:
        for name, value in self.items():
            time = f"{self.seconds[name] * 1e3:.2f} ms" if name in self.seconds else ""
            for label, leaf in _leaves(name, value):
                note = _non_finite(leaf)
                if note and name == self.first_non_finite:
                    note = f"<- first: {note}"
                yield label, *_describe(leaf), time, note
                time = ""

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        def line(row: tuple[str, ...], tag: str = "td") -> str:
            tint = ' style="background:rgba(240,70,70,0.25)"' if row[-1].startswith("<-") else ""
            cells = (f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in row)
            return f"<tr{tint}>{''.join(cells)}</tr>"

        rows = list(map(line, self._rows()))
        table = (
            f"<table><thead>{line(_HEADINGS, 'th')}</thead><tbody>{''.join(rows)}</tbody></table>"
        )
        if len(rows) <= _MOST_UNFOLDED:
            return table
        summary = f"{len(self)} values"
        if self.first_non_finite is not None:
            summary += f"; the first NaN or infinity is in {escape(self.first_non_finite)}"
        return f'<details><summary style="display:list-item">{summary}</summary>{table}</details>'


class _Recorder(Interpreter):
    def __init__(self, module: IRModule, entry: BaseFunc) -> None:
        super().__init__(module)
        self.entries: dict[str, _Entry] = {}
        self.started = 0.0
        self._times_seen: Counter[str] = Counter()
        self._unfilled: dict[Id, Any] = {}
        self._prefixes = {
            vid: f"{name}."
            for name, function in module.by_name.items()
            if isinstance(function, Function) and function is not entry
            for vid in _bound_in(function)
        }

    def bind(self, binding: Binding, value: Any) -> Any:
        seconds = perf_counter() - self.started
        expr = binding.value
        if calls_operator_with(Trait.ALLOCATES, expr):
            # Fresh memory may hold anything, so it counts once a call has been given it.
            self._unfilled[binding.var.vid] = value
        else:
            for arg in expr.args if isinstance(expr, Call) and type(expr.op) is not Op else ():
                if isinstance(arg, Var) and arg.vid in self._unfilled:
                    self.record(arg, self._unfilled.pop(arg.vid), seconds)
                    seconds = 0.0
            if not isinstance(value, Closure) and not (type(value) is tuple and not value):
                self.record(binding.var, value, seconds)
        self.started = perf_counter()
        return value

    def record(self, var: Var, value: Any, seconds: float | None) -> None:
        name = stem = self._prefixes.get(var.vid, "") + var.name_hint
        while name in self.entries:
            self._times_seen[stem] += 1
            name = f"{stem}#{self._times_seen[stem] + 1}"
        self.entries[name] = _Entry(map_arrays(value, np.copy), seconds)


def _bound_in(function: Function) -> list[Id]:
    bound: list[Id] = []

    def note(expr: object) -> None:
        if isinstance(expr, SeqExpr):
            bound.extend(binding.var.vid for binding in bindings_of(expr))

    post_order_visit(function, note)
    return bound


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if type(value) is tuple:
        for index, field in enumerate(value):
            yield from _leaves(f"{name}[{index}]", field)
    else:
        yield name, value


def _non_finite(value: Any) -> str:
    """How many NaNs and infinities a value holds, or "" if it has none."""
    found: Counter[str] = Counter()
    for _, leaf in _leaves("", value):
        if isinstance(leaf, float) or (isinstance(leaf, np.ndarray) and dtype_of(leaf).is_float):
            found.update(NaN=int(np.isnan(leaf).sum()), inf=int(np.isinf(leaf).sum()))
    return ", ".join(f"{number} {kind}" for kind, number in found.items() if number)


def _describe(value: Any) -> tuple[str, str, str, str]:
    """The shape, the dtype, and the least and greatest value other than NaN."""
    if isinstance(value, tuple):
        return str(tuple(value)), "shape", "", ""
    if not isinstance(value, (np.ndarray, np.generic, int, float)):
        return "", type(value).__name__, "", ""
    array = np.asarray(value)
    numbers = array[array == array]
    if not numbers.size:
        return str(array.shape), str(array.dtype), "", ""
    is_float = dtype_of(array).is_float
    low, high = (f"{float(n):.4g}" if is_float else str(n) for n in (numbers.min(), numbers.max()))
    return str(array.shape), str(array.dtype), low, high
