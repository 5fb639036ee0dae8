"""A model on one page: what it takes and gives, and what it costs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from numbers import Integral
from typing import Any

from rx.analysis._call_graph import reachable
from rx.analysis._flops import Item, Work, WorkCounter, total
from rx.analysis._interface import described_leaves, inputs_and_weights, output_names
from rx.analysis._layers import Layers, extract_layer
from rx.analysis._memory import (
    Peak,
    amount,
    bytes_of,
    elements_of,
    first_few,
    greatest,
    peak_memory,
    tensors_in,
)
from rx.analysis._reinfer import requirements
from rx.analysis._symbolic import collect_non_negative_expressions
from rx.analysis._variables import bindings_in, function_in, walk
from rx.arith import Atom, Claim, Dim, Facts, all_of, dim_max, normal_form, replace, variables_in
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    Constant,
    Function,
    If,
    StructInfo,
    TupleStructInfo,
    Var,
    bindings_of,
    substitute_in,
)
from rx.ir import ArgumentError, GlobalVar, IRModule, ShapeError, UnknownNameError, count, suggest
from rx.printer import Table

__all__ = ["Summary", "summary"]

_MOST_LAYERS = 24
_MOST_VALUES = 12  # Inputs or outputs, of which a cache makes dozens.
_UNKNOWN = "unknown"


def summary(
    function_or_module: Function | IRModule,
    entry: str | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    layer: str | None = None,
) -> Summary:
    """The inputs, outputs, operators, weights, arithmetic and memory of a function.

    entry: The function of a module; by default `main`, or the only one.
    sizes: Values for symbolic sizes, by name.
    layer: The one layer to describe, such as "encoder.layer.0".
    """
    module, func = function_in(function_or_module, entry)
    return Summary(module, func if layer is None else extract_layer(func, layer), sizes or {})


class Summary:
    """What `summary` found. It displays as tables.

    A number is an int, a formula that holds for sizes from 1, or None if a part of it is unknown.

    inputs, outputs: The StructInfo of each, by name.
    operators: How often each is called, the most frequent first.
    parameters, parameter_bytes: Of the weights: parameters after "num_input", and constants.
    flops: Operations on floats, of which a function such as `exp` is one.
    multiply_adds: Those of products and convolutions.
    peak_bytes: The most that computed values take at once, without inputs and weights.
    uncounted: The operators whose arithmetic is unknown, with how often.
    """

    def __init__(self, module: IRModule, func: Function, sizes: Mapping[str, int]) -> None:
        self._module, self._func = module, func
        self._values = _values_of(sizes, func)
        self._sizes: dict[Atom, Dim] = {size._atom: n for size, n in self._values.items()}
        self._has_branch = any(isinstance(binding.value, If) for binding in bindings_in(func))
        self._required = list(self._open_requirements())
        self._facts = Facts(is_size=lambda var: False)
        extents = collect_non_negative_expressions(
            TupleStructInfo(p.struct_info for p in func.params)
        )
        from_one = (normal_form(size) >= 1 for size in extents if isinstance(size, ScalarVar))
        self._facts.assume(all_of([*self._required, *from_one]))

        inputs, self._weight_params = inputs_and_weights(func)
        results = list(described_leaves(func.ret_struct_info))
        names = output_names(func) or [f"result_{index}" for index in range(len(results))]
        names = ["result"] if names == ["result_0"] else names
        self.inputs = {param.name_hint: self._info(param.struct_info) for param in inputs}
        self.outputs = dict(zip(names, map(self._info, results), strict=True))

        self._items = {
            vid: [Item(name, work and Work(*map(self._number, work))) for name, work in items]
            for vid, items in WorkCounter(module).of_function(func).items()
        }
        items = [item for each in self._items.values() for item in each]
        self.operators = dict(Counter(name for name, _ in items).most_common())
        self.uncounted = dict(Counter(name for name, work in items if work is None))
        self._work = total(work for _, work in items if work)
        self.flops = None if self.uncounted else self._work.flops
        self.multiply_adds = None if self.uncounted else self._work.multiply_adds

        self._weights = self._weights_in(bindings_of(func.body), everything=True)
        self.parameters = _sum(map(elements_of, self._weights))
        self.parameter_bytes = _sum(map(bytes_of, self._weights))

        peak = peak_memory(func, module.by_name)
        self._peak = Peak(greatest(map(self._number, peak.candidates)), peak.unknown)
        self.peak_bytes = None if peak.unknown else reduce(dim_max, self._peak.candidates)

    def _number(self, formula: Dim) -> Dim:
        return self._facts.simplify(replace(formula, self._sizes))

    def _info(self, sinfo: StructInfo) -> StructInfo:
        return substitute_in(sinfo, self._values)

    def _open_requirements(self) -> Iterator[Claim]:
        # What only one arm requires may be false for sizes at which the other runs.
        for condition, span in () if self._has_branch else requirements(self._func):
            try:
                left = condition.map(lambda dim: replace(dim, self._sizes))
            except ArgumentError:  # A size given as 0 is a divisor.
                left = False
            if left is False:
                given = ", ".join(f"{size.name}={value}" for size, value in self._values.items())
                raise ShapeError(f"`{condition}` is required, but is false for {given}", span=span)
            if left is not True:
                yield left

    def _weights_in(self, bindings: Sequence[Binding], everything: bool = False) -> list[Any]:
        """The StructInfo of each weight that some bindings read. A tied one counts once."""
        parts = [part for binding in bindings for part in walk(binding)]
        called = {part.name_hint for part in parts if type(part) is GlobalVar}
        for name in reachable(self._module, called & self._module.by_name.keys()):
            if isinstance(callee := self._module[name], Function):
                parts += walk(callee)
        read = {part.vid for part in parts if isinstance(part, Var)}
        parts += (b.value for b in bindings_of(self._func.body) if b.var.vid in read)
        constants = {id(p.data): p for p in parts if type(p) is Constant and p.data.shape}
        params = (p for p in self._weight_params if everything or p.vid in read)
        weights = [*constants.values(), *params]
        return [self._info(leaf) for weight in weights for leaf in tensors_in(weight.struct_info)]

    def _totals(self) -> Table:
        size = f"{_text(self.parameter_bytes, 'bytes')} in {count(len(self._weights), 'tensor')}"
        is_fixed = isinstance(self.peak_bytes, int)
        arms = ", with both arms of each branch" * self._has_branch
        floor = "at least " * bool(self.uncounted)
        flops, multiply_adds = (
            floor + _text(number) + arms if number != 0 or not floor else _UNKNOWN
            for number in self._work
        )
        rows = [
            ("parameters", f"{_text(self.parameters)}, of {size}"),
            ("FLOPs", flops),
            ("multiply-adds", multiply_adds),
            ("not counted", ", ".join(f"{name} ({n})" for name, n in self.uncounted.items())),
            ("peak memory", _text(self.peak_bytes, "bytes") if is_fixed else str(self._peak)),
            ("requires", first_few(list(dict.fromkeys(map(str, self._required))))),
        ]
        return Table(("total", ""), [row for row in rows if row[1]])

    def _by_operator(self) -> Table:
        grouped = defaultdict(list)
        for items in self._items.values():
            for item in items:
                grouped[item.operator].append(item)
        rows = [(name, f"{n:,}", _flops(grouped[name])) for name, n in self.operators.items()]
        return Table(("operator", "calls", "FLOPs"), rows, numeric=(1, 2))

    def _by_layer(self) -> Table:
        outline = Layers(self._func).outline(bindings_of(self._func.body), True, _MOST_LAYERS)
        rows = []
        rest: list[Binding] = []
        for name, bindings, _ in outline if any(layer.name for layer in outline) else ():
            row = self._layer_row(name or bindings[0].var.name_hint, bindings)
            if row[2] != "0" or (name and row[3] != "0"):
                rows.append(row)
            else:
                rest += bindings
        if rows and (row := self._layer_row("(the rest)", rest))[1] != "0":
            rows.append(row)
        return Table(("layer", "calls", "parameters", "FLOPs"), rows, numeric=(1, 2, 3))

    def _layer_row(self, name: str, bindings: Sequence[Binding]) -> tuple[str, ...]:
        inner = (each for binding in bindings for each in (binding, *bindings_in(binding.value)))
        items = [item for binding in inner for item in self._items.get(binding.var.vid, ())]
        # A constant counts in the layers that read it, wherever it is bound.
        weights = self._weights_in([b for b in bindings if type(b.value) is not Constant])
        parameters = _sum(map(elements_of, weights))
        size = _UNKNOWN if parameters is None else amount(parameters)
        return name, f"{len(items):,}", size, _flops(items)

    def _tables(self) -> list[Table]:
        values = [_listed("input", self.inputs), _listed("output", self.outputs)]
        tables = *values, self._totals(), self._by_operator(), self._by_layer()
        return [table for table in tables if table.rows]

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self._tables())


def _values_of(sizes: Mapping[str, int], func: Function) -> dict[Any, int]:
    known = variables_in(func) if sizes else []
    names = sorted({size.name for size in known})
    for name, value in sizes.items():
        if name not in names:
            others = f"the sizes are {', '.join(names)}" if names else "all are fixed"
            raise UnknownNameError(f"no size is named {name!r}", suggest(name, names) or others)
        if not isinstance(value, Integral) or value < 0:
            raise ArgumentError(f"the size `{name}` must be an integer from 0, not {value!r}")
    return {size: int(sizes[size.name]) for size in known if size.name in sizes}


def _sum(numbers: Iterable[Dim | None]) -> Dim | None:
    listed = list(numbers)
    return None if None in listed else sum(number for number in listed if number is not None)


def _flops(items: Sequence[Item]) -> str:
    flops = total(work for _, work in items if work).flops
    if all(work for _, work in items):
        return amount(flops)
    return _UNKNOWN if flops == 0 else f"at least {amount(flops)}"


def _text(number: Dim | None, unit: str = "") -> str:
    """A number in full, and a large one in round figures too."""
    if number is None:
        return f"{_UNKNOWN} {unit}".rstrip()
    text = f"{amount(number)} {unit}".rstrip()
    for power, prefix in ((15, "P"), (12, "T"), (9, "G"), (6, "M")):
        if isinstance(number, int) and number >= 10**power:
            return f"{text} ({number / 10**power:.1f} {prefix}{'B' * bool(unit)})"
    return text


def _listed(heading: str, values: Mapping[str, StructInfo]) -> Table:
    rows = [(name, str(sinfo)) for name, sinfo in values.items()]
    if len(rows) > _MOST_VALUES:
        rows[_MOST_VALUES - 2 : -1] = [(f"({len(rows) - _MOST_VALUES + 1} more)", "")]
    return Table((heading, ""), rows)
