"""An operator's tensor expression, as a term for each element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import inf, prod
from typing import Any, NamedTuple

import z3

from rx import te, tir
from rx.arith import builders, nodes, substitute
from rx.ir import DataType, post_order, structural_equal
from rx.te import ComputeOp, PlaceholderOp
from rx.tir import BufferLoad, BufferStore, For, Reduce
from rx.verify._reals import Z3
from rx.verify._scalars import (
    NoMeaning,
    Term,
    Translator,
    as_element,
    as_index,
    both,
    compared,
    sort_of,
)
from rx.verify._sums import Reductions

_MOST_UNROLLED, _RULE_STEPS = 32, 1_000_000


class Tensor:
    """`dims` are expressions of the sizes, and `at` gives the element at an index of terms."""

    def __init__(self, dims: Sequence[Any], dtype: DataType, at: Callable[[Any], Term]) -> None:
        self.dims, self.dtype, self._at = tuple(dims), dtype, at
        self.fits = dtype  # The narrowest dtype that is known to hold its values.
        self._known: dict[tuple[int, ...], tuple[Term, Any]] = {}  # An index keeps its ids.

    def at(self, index: Sequence[Z3]) -> Term:
        key = tuple(place.get_id() for place in index)
        if key not in self._known:
            value, is_real = self._at(index)
            self._known[key] = Term(as_element(value, self.dtype), is_real), index
        return self._known[key][0]


class OpaqueCall(NamedTuple):
    """A call of an operator that has no formula. All that is known is that it is a function."""

    call: Any
    operands: tuple[Any, ...]
    result: Any


class World:
    """What the two sides share: sizes, scalars, reductions and large constants."""

    def __init__(self) -> None:
        self.values: dict[Any, Term] = {}
        self.reductions = Reductions()
        self.tables: dict[Any, Z3] = {}
        self.opaque_calls: list[OpaqueCall] = []  # Those of the first side.

    def index(self, expr: Any) -> Z3:
        return Translator(self.values).index(expr)

    def are_alike(self, some: Sequence[Any], others: Sequence[Any]) -> bool:
        """Whether two lists of scalar expressions are plainly equal."""
        term = Translator(self.values)
        pairs = ((term(a).value, term(b).value) for a, b in zip(some, others, strict=False))
        return len(some) == len(others) and all(z3.simplify(a).eq(z3.simplify(b)) for a, b in pairs)

    def somewhere_in(self, dims: Sequence[Any]) -> tuple[list[Z3], Z3]:
        """A new index, and the claim that it lies within some dimensions."""
        extents, zero, one = list(map(self.index, dims)), z3.IntVal(0), z3.IntVal(1)
        index = [zero if extent.eq(one) else self.reductions.variable(extent) for extent in extents]
        return index, both(*(z3.And(i >= 0, i < n) for i, n in zip(index, extents, strict=True)))


class Stages:
    """The tensors in one operator's formula. `is_indexed` tells that an operand holds indices."""

    def __init__(
        self,
        world: World,
        operand: Callable[[Any], Tensor],
        need: Callable[[Z3], None],
        is_indexed: bool,
    ) -> None:
        self.world, self._operand, self._need, self.is_indexed = world, operand, need, is_indexed
        self._known: dict[tuple[int, int], Tensor] = {}

    def of(self, tensor: Any) -> Tensor:
        op, key = tensor.op, (id(tensor.op), tensor.value_index)
        if isinstance(op, PlaceholderOp):
            return self._operand(op.value)
        if key not in self._known:
            op = op if isinstance(op, ComputeOp) else _as_reduction(tensor).op
            element = partial(self._element, op, tensor.value_index)
            self._known[key] = Tensor(tensor.shape, tensor.dtype, element)
            index, is_inside = self.world.somewhere_in(tensor.shape)
            risks: list[Z3] = []
            element(index, risks)
            for risk in risks:
                self._need(self.world.reductions.for_all(z3.Implies(is_inside, risk)))
        return self._known[key]

    def _element(self, op: ComputeOp, output: int, index: Any, risks: Any = None) -> Term:
        axes = {axis.var: Term(place) for axis, place in zip(op.axis, index, strict=True)}
        return _Formula(self, self.world.values | axes, risks)(op.body[output])


class _Formula(Translator):
    def __init__(self, stages: Stages, values: dict[Any, Term], risks: Any) -> None:
        super().__init__(values, risks)
        self._stages = stages

    def other(self, expr: Any) -> Term:
        if isinstance(expr, Reduce):
            return self._reduced(expr)
        if not isinstance(expr, BufferLoad):
            return super().other(expr)
        terms = list(map(self, expr.indices))
        index = [self._stages.world.reductions.plain(self.index(x)) for x in expr.indices]
        if self._stages.is_indexed or not all(z3.is_int(term.value) for term in terms):
            for place, extent in zip(index, expr.buffer.shape, strict=True):
                self.need(z3.And(place >= 0, place < self.index(extent)))
        value, is_real = self._stages.of(expr.buffer).at(index)
        return Term(value, both(is_real, *(term.is_real for term in terms)))

    def _with(self, values: dict[Any, Term], claim: Z3, exprs: Sequence[Any]) -> list[Term]:
        inner = _Formula(self._stages, self.values | values, self.risks)
        inner._path = [*self._path, claim]
        return [Term(as_element(t.value, x.dtype), t.is_real) for x in exprs for t in [inner(x)]]

    def _reduced(self, reduction: Reduce) -> Term:
        rule, axes = reduction.combiner, reduction.axis
        if not (isinstance(reduction.condition, nodes.IntImm) and reduction.condition.value):
            raise NoMeaning("a reduction with a condition")
        starts = [self.index(axis.dom.min) for axis in axes]
        extents = [z3.simplify(self.index(axis.dom.extent)) for axis in axes]
        counts = [extent.as_long() if z3.is_int_value(extent) else None for extent in extents]
        is_plain = len(rule.result) == 1 and isinstance(
            rule.result[0], (nodes.Add, nodes.Mul, nodes.Max, nodes.Min)
        )
        is_plain = is_plain and {rule.result[0].a, rule.result[0].b} == {*rule.lhs, *rule.rhs}  # type: ignore[attr-defined]
        # The shortest axes are written out, and the others get a variable each.
        written: dict[int, int] = {}
        for axis, count in sorted(
            ((a, c) for a, c in enumerate(counts) if c is not None), key=lambda x: x[1]
        ):
            if prod(written.values()) * count <= _MOST_UNROLLED:
                written[axis] = count
        others = [axis for axis in range(len(axes)) if axis not in written]
        if others and not is_plain:
            return self._first_extreme(reduction)
        # A maximum starts from the end of its dtype, which stands for an infinity.
        starts_at = [_unbounded(x) if is_plain else x for x in rule.identity_element]
        total = self._with({}, True, reduction.init or starts_at)
        reductions = self._stages.world.reductions
        for steps in product(*map(range, written.values())):
            ranges = [(reductions.variable(extents[axis]), extents[axis]) for axis in others]
            places = dict(zip([*written, *others], [*steps, *(k for k, _ in ranges)], strict=True))
            values = {axes[a].var: Term(z3.simplify(starts[a] + places[a])) for a in places}
            is_inside = both(*(z3.And(k >= 0, k < extent) for k, extent in ranges))
            terms = self._with(values, is_inside, reduction.source)
            if ranges:
                (empty,) = self._with({}, True, starts_at)
                kind = type(rule.result[0])
                terms = [reductions.of(kind, ranges, terms[0], empty.value, reduction.dtype)]
            pairs = zip((*rule.lhs, *rule.rhs), (*total, *terms), strict=True)
            total = self._with(dict(pairs), True, rule.result)
        return total[reduction.value_index]

    def _first_extreme(self, reduction: Reduce) -> Term:
        """A search such as `argmax`, as the lowest place that holds the maximum."""
        reductions, axis = self._stages.world.reductions, reduction.axis[0]
        is_search = len(reduction.axis) == 1 and not (reduction.init or reduction.value_index)
        if not (is_search and (kind := _extreme_sought(reduction.combiner))):
            raise NoMeaning("a long reduction of an unknown kind")
        k, extent = reductions.variable(), self.index(axis.dom.extent)
        values = {axis.var: Term(self.index(axis.dom.min) + k)}
        place, term = self._with(values, z3.And(k >= 0, k < extent), reduction.source)
        if not z3.simplify(as_index(place.value, reduction.dtype)).eq(k):
            raise NoMeaning("a search that gives no plain place")
        dtype, ranges = reduction.source[1].dtype, [(k, extent)]
        best = reductions.of(
            kind, ranges, Term(term.value), z3.Const("unused", sort_of(dtype)), dtype
        )
        found = Term(z3.If(term.value == best.value, k, extent), term.is_real)
        return reductions.of(nodes.Min, ranges, found, z3.IntVal(-1), reduction.dtype)


def _extreme_sought(rule: Any) -> type | None:
    """`Max` or `Min`, if a rule keeps the first such place and value, starting from place -1."""
    if len(rule.lhs) != 2 or rule.lhs[0].dtype != "int64":
        return None
    dtype, start = rule.lhs[1].dtype, rule.identity_element[0]
    (i, j), (a, b) = z3.Ints("i j"), z3.Consts("a b", sort_of(dtype))
    term = Translator(dict(zip((*rule.lhs, *rule.rhs), map(Term, (i, a, j, b)), strict=True)))
    for kind, order in ((nodes.Max, nodes.GE), (nodes.Min, nodes.LE)):
        stays, solver = z3.And(i >= 0, compared(order, a, b, dtype)), z3.Solver()
        solver.set(rlimit=_RULE_STEPS)
        wrong_place = term.index(rule.result[0]) != z3.If(stays, i, j)
        wrong_value = term(rule.result[1]).value != z3.If(stays, a, b)
        solver.add(i >= -1, i < j, z3.Or(term.index(start) != -1, wrong_place, wrong_value))
        if solver.check() == z3.unsat:
            return kind
    return None


def _unbounded(identity: Any) -> Any:
    is_end = isinstance(identity, nodes.FloatImm) and abs(identity.value) > 1
    return nodes.FloatImm("float64", identity.value * inf) if is_end else identity


def _as_reduction(tensor: Any) -> Any:
    """The formula of loops that store `out[i - 1] + step if i > 0 else first`, or with `*`."""
    store, loops = tensor.op.body, []
    while isinstance(store, For) and isinstance(store.min, nodes.IntImm) and not store.min.value:
        loops.append(store)
        store = store.body
    index = [loop.loop_var for loop in loops]
    fills = (
        isinstance(store, BufferStore)
        and store.buffer is tensor
        and _are_same(store.indices, index)
        and _are_same([loop.extent for loop in loops], tensor.shape)
    )
    if fills and isinstance(store.value, nodes.Call) and store.value.op.name == "tirx.if_then_else":
        is_later, total, first = store.value.args
        reads = [x for x in post_order(store.value) if getattr(x, "buffer", None) is tensor]
        if isinstance(total, (nodes.Add, nodes.Mul)) and len(reads) == 1 and total.a is reads[0]:
            total_before: Any = total.a
            for along in index:
                previous = [i - 1 if i is along else i for i in index]
                if _are_same([is_later, *total_before.indices], [along > 0, *previous]):
                    term = builders.if_then_else(is_later, total.b, first)
                    if not any(x is tensor for x in post_order(term)):
                        return _running(tensor, index, along, type(total), term)
    raise NoMeaning(f"the loops of `{tensor.op.name}`")


def _are_same(some: Any, others: Any) -> bool:
    return len(some) == len(others) and all(map(structural_equal, some, others))


def _running(tensor: Any, index: list[Any], along: Any, kind: type, term: Any) -> Any:
    reducer = tir.comm_reducer(kind, lambda dtype: builders.cast(dtype, int(kind is nodes.Mul)))

    def element(*at: Any) -> Any:
        places = dict(zip(index, at, strict=True))
        k = te.reduce_axis((0, places[along] + 1), "k")
        return reducer(substitute(term, places | {along: k.var}), [k])

    return te.compute(tensor.shape, element)
