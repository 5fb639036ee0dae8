"""Every intermediate value of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from html import escape
from itertools import groupby
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rx.analysis import (
    Fold,
    Layers,
    bindings_in,
    callee_and_arguments,
    calls_operator_with,
    input_count,
    operator_name,
)
from rx.core import Binding, Call, Function, Id, Var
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
from rx.printer import Table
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
            recorder.record(param, scope[param.vid], None, "")
    plan_function(function, module)  # So that preparing is not charged to the first binding.
    recorder.started = perf_counter()
    result = recorder.call(function, args)
    return Trace(recorder.entries, result, function)


class _Entry(NamedTuple):
    value: Any
    seconds: float | None
    operator: str
    owner: Id  # The traced function's variable, for which a callee may compute the value.


class Trace(Mapping[str, Any]):
    """The values of a run by name, in order. It displays as a table.

    result: What the function returned.
    seconds: The time that each binding took.
    first_non_finite: The name of the first value that holds a NaN or an infinity, if any.
    """

    def __init__(self, entries: Mapping[str, _Entry], result: Any, function: Function) -> None:
        self._entries, self._function = entries, function
        self._values = {name: entry.value for name, entry in entries.items()}
        self.seconds = {name: e.seconds for name, e in entries.items() if e.seconds is not None}
        self.result = result
        self.first_non_finite = next((name for name in self if _non_finite(self[name])), None)

    def layer(self, name: str) -> Trace:
        """The values of one layer, such as "encoder.layer.0"."""
        inside = Layers(self._function).within(name)
        entries = {key: entry for key, entry in self._entries.items() if entry.owner in inside}
        return Trace(entries, self.result, self._function)

    def fold(self, which: Fold = True) -> Trace:
        """Without weights, and with only the last value of each folded layer, at its whole time.

        The first value with a NaN or an infinity stays too.

        which: True for as many layers as it takes to fit a page, a depth, or their names.
        """
        owners = {entry.owner for entry in self._entries.values()}
        bindings = [b for b in bindings_in(self._function) if b.var.vid in owners]
        outline = Layers(self._function).outline(bindings, which)
        places = {b.var.vid: item for item in outline if item.name for b in item.bindings}
        weights = {param.vid for param in self._function.params[input_count(self._function) :]}
        entries = {}
        for _, run in groupby(self._entries.items(), lambda x: id(places.get(x[1].owner))):
            own = dict(run)
            name, last = list(own.items())[-1]
            if layer := places.get(last.owner):
                if (first := self.first_non_finite) in own and first != name:
                    entries[first] = own[first]._replace(seconds=None)
                seconds = sum(entry.seconds or 0 for entry in own.values())
                entries[name] = last._replace(seconds=seconds, operator=layer.name)
                continue
            for name, entry in own.items():
                is_weight = entry.operator == "const" or entry.owner in weights
                if name == self.first_non_finite or not is_weight:
                    entries[name] = entry
        return Trace(entries, self.result, self._function)

    def by_operator(self) -> Totals:
        """The calls and the time of each operator, kernel or folded layer, the slowest first."""
        totals: dict[str, Total] = {}
        for _, seconds, operator, _ in self._entries.values():
            if seconds is not None and operator not in ("", "const"):
                before = totals.get(operator, Total(0, 0.0))
                totals[operator] = Total(before.calls + 1, before.seconds + seconds)
        return Totals(sorted(totals.items(), key=lambda item: -item[1].seconds))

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

    def _table(self) -> Table:
        rows = list(self._rows())
        marked = next((index for index, row in enumerate(rows) if row[-1].startswith("<-")), None)
        return Table(_HEADINGS, rows, marked=marked)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        table = self._table()
        if len(table.rows) <= _MOST_UNFOLDED:
            return table.html()
        summary = f"{len(self)} values"
        if self.first_non_finite is not None:
            summary += f"; the first NaN or infinity is in {escape(self.first_non_finite)}"
        heading = f'<summary style="display:list-item">{summary}</summary>'
        return f"<details>{heading}{table.html()}</details>"


class Total(NamedTuple):
    calls: int
    seconds: float


class Totals(dict[str, Total]):
    """By operator. It displays as a table."""

    def _table(self) -> Table:
        whole = sum(total.seconds for total in self.values()) or 1.0
        rows = [
            (name, f"{calls:,}", f"{seconds * 1e3:.2f} ms", f"{seconds / whole:.1%}")
            for name, (calls, seconds) in self.items()
        ]
        return Table(("operator", "calls", "time", "share"), rows, numeric=(1, 2, 3))

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


class _Recorder(Interpreter):
    def __init__(self, module: IRModule, entry: BaseFunc) -> None:
        super().__init__(module)
        self.entries: dict[str, _Entry] = {}
        self.started = 0.0
        self._times_seen: Counter[str] = Counter()
        self._unowned: list[str] = []  # Values of a call that has yet to return.
        self._unfilled: dict[Id, Any] = {}
        self._prefixes = {
            binding.var.vid: f"{name}."
            for name, function in module.by_name.items()
            if isinstance(function, Function) and function is not entry
            for binding in bindings_in(function)
        }

    def bind(self, binding: Binding, value: Any) -> Any:
        seconds = perf_counter() - self.started
        expr, operator = binding.value, operator_name(binding)
        if isinstance(callee_and_arguments(expr, self.module.by_name)[0], Function):
            operator = ""  # Its own bindings have had their time.
        if calls_operator_with(Trait.ALLOCATES, expr):
            # Fresh memory may hold anything, so it counts once a call has been given it.
            self._unfilled[binding.var.vid] = value
        else:
            for arg in expr.args if isinstance(expr, Call) and type(expr.op) is not Op else ():
                if isinstance(arg, Var) and arg.vid in self._unfilled:
                    self.record(arg, self._unfilled.pop(arg.vid), seconds, operator)
                    seconds, operator = 0.0, ""
            if not isinstance(value, Closure) and not (type(value) is tuple and not value):
                self.record(binding.var, value, seconds, operator)
        if binding.var.vid not in self._prefixes:
            for name in self._unowned:
                self.entries[name] = self.entries[name]._replace(owner=binding.var.vid)
            self._unowned.clear()
        self.started = perf_counter()
        return value

    def record(self, var: Var, value: Any, seconds: float | None, operator: str) -> None:
        name = stem = self._prefixes.get(var.vid, "") + var.name_hint
        while name in self.entries:
            self._times_seen[stem] += 1
            name = f"{stem}#{self._times_seen[stem] + 1}"
        self.entries[name] = _Entry(map_arrays(value, np.copy), seconds, operator, var.vid)
        self._unowned += [name] * (var.vid in self._prefixes)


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
