"""Expressions as C. What a C expression cannot hold goes on lines of its own before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

from rx.arith import nodes
from rx.arith.nodes import PrimExpr, Var
from rx.backend.gpu._arithmetic import (
    AND,
    Arithmetic,
    Value,
    called,
    choice,
    holder_of,
    infix,
    negation,
    wider,
)
from rx.backend.gpu._dialects import Dialect, Names
from rx.backend.gpu._helpers import Helpers
from rx.ir import (
    BOOL,
    INT32,
    INT64,
    LARGEST_EXTENT,
    Node,
    Span,
    Steps,
    UnsupportedError,
    trampoline,
)
from rx.tir import (
    CHECKED_INDEX,
    DIVISIONS,
    Buffer,
    BufferLoad,
    LoadOrStore,
    as_choice,
    operands,
    walk,
)
from rx.tir.analysis import Ends, ends_from, whole_range

# In characters. A longer expression gets a name, and so does a shorter one that is used twice.
_LONGEST, _LONGEST_REPEATED = 88, 16
_ZERO = Value("0", INT32, interval=(0, 0))


class Site(NamedTuple):
    """What can fail: a checked index, a division or an assertion."""

    node: Node
    span: Span | None


class Expressions(Arithmetic):
    """Writes the expressions of one kernel, and notes what the host must pass to it.

    A thread that meets a fault reports it and returns. If others wait for it at a barrier, it
    `must_go_on`, and leaves out what the fault makes unsafe.
    """

    def __init__(
        self, dialect: Dialect, helpers: Helpers, sizes: Collection[Var], must_go_on: bool
    ) -> None:
        super().__init__(dialect, helpers)
        self.lines: list[str] = []
        self.names = Names()
        self.arrays: dict[Buffer, str] = {}
        self.variables: set[Buffer] = set()  # Buffers without axes that are no arrays in C.
        self.values: dict[Var, Value] = {}
        self.scalars: dict[Var, str] = {}  # Those that the host has.
        self.sites: list[Site] = []  # A report counts them from 1.
        self.span: Span | None = None  # Of the statement that is being written.
        self.must_go_on = must_go_on
        self._sizes = sizes
        self._known: dict[int, Value] = {}
        self._uses: Counter[int] = Counter()
        self._ends: dict[int, Ends] = {}  # Of each integer in the statement.

    # Lines

    @contextmanager
    def apart(self) -> Iterator[list[str]]:
        """Collect the lines of a block, indented. The names that it defines end with it."""
        outer, known, inner = self.lines, len(self._known), list[str]()
        self.lines = inner
        yield inner
        inner[:] = [f"  {line}" for line in inner]
        self.lines = outer
        while len(self._known) > known:
            self._known.popitem()

    def named(self, value: Value, hint: str = "t") -> Value:
        dtype = holder_of(value.dtype, value.ends) if value.dtype.is_int else value.dtype
        name = self.names.fresh(hint)
        self.lines.append(f"{self.dialect.value_type(dtype)} {name} = {value.text};")
        return Value(name, dtype, interval=value.interval, guard=value.guard)

    def simple(self, value: Value, hint: str = "t") -> Value:
        """The value as a name or a number, which may be written twice."""
        return value if value.text.replace("_", "").isalnum() else self.named(value, hint)

    def fail_if(
        self, is_wrong: Value, site: Node, index: Value = _ZERO, extent: Value = _ZERO
    ) -> None:
        self.sites.append(Site(site, self.span))
        numbers = f"{len(self.sites)}, {index.text}, {extent.text}"
        report = f"{self.helpers.named('report')}(rx_fault, {numbers});"
        action = f"rx_ok = {report}" if self.must_go_on else f"{{ {report} return; }}"
        self.lines.append(f"if ({is_wrong.text}) {action}")

    # Values

    def evaluate(self, *exprs: PrimExpr) -> list[Value]:
        """The expressions of one statement, between which memory does not change."""
        parts = {id(node): node for node in walk(*exprs)}.values()
        self._known = {}
        self._uses = Counter(map(id, [*exprs, *(x for node in parts for x in operands(node))]))
        return [trampoline(self._value(expr)) for expr in exprs]

    def _value(self, expr: Any) -> Steps[Value]:
        value = yield from self._written(expr)
        if not expr.dtype.is_float:
            self._ends[id(expr)] = value.ends
        return value

    def _written(self, expr: Any) -> Steps[Value]:
        if isinstance(expr, (nodes.IntImm, nodes.FloatImm)):
            return self.literal(expr.dtype, expr.value)
        if isinstance(expr, Var):
            return self.values.get(expr) or self._scalar(expr)
        if id(expr) not in self._known:
            value = yield from self._computed(expr)
            if expr.dtype.is_int:
                ends = ends_from(expr, lambda operand: self._ends[id(operand)])
                value = value if ends == whole_range(expr.dtype) else value._replace(interval=ends)
            is_repeated = self._uses[id(expr)] > 1
            is_long = len(value.text) > (_LONGEST_REPEATED if is_repeated else _LONGEST)
            self._known[id(expr)] = self.named(value) if is_long else value
        return self._known[id(expr)]

    def _values(self, exprs: Sequence[PrimExpr]) -> Steps[list[Value]]:
        values = []
        for expr in exprs:
            values.append((yield self._value(expr)))
        return values

    def _scalar(self, var: Var) -> Value:
        self.scalars[var] = name = self.names.fresh(var.name)
        value = Value(name, var.dtype)
        if var in self._sizes:
            value = value._replace(interval=(0, min(LARGEST_EXTENT, whole_range(var.dtype)[1])))
        self.dialect.memory_type(var.dtype)
        self.values[var] = value
        return value

    def _computed(self, expr: Any) -> Steps[Value]:
        if (arms := as_choice(expr)) is not None:
            return (yield from self._chosen(expr, *arms))
        if isinstance(expr, nodes.BinaryOpExpr):
            a, b = yield from self._values((expr.a, expr.b))
            if isinstance(expr, DIVISIONS) and expr.dtype.is_int and b.ends[0] <= 0 <= b.ends[1]:
                b = self._divisor(expr, self.simple(b, "divisor"))
            return self.binary(type(expr), expr.a.dtype, a, b)
        if isinstance(expr, BufferLoad):
            indices = yield from self._values(expr.indices)
            value = yield from self.element(expr, indices)
            value = infix("!=", value, _ZERO, BOOL) if expr.dtype.is_bool else value
            guard = guard_of(indices)
            return choice(guard, value, self.literal(expr.dtype, 0)) if guard else value
        if isinstance(expr, nodes.Cast):
            return self.cast(expr.dtype, (yield self._value(expr.value)))
        if isinstance(expr, nodes.Not):
            return negation((yield self._value(expr.a)))
        if isinstance(expr, nodes.Let):
            self.values[expr.var] = self.named((yield self._value(expr.value)), expr.var.name)
            return (yield self._value(expr.body))  # type: ignore[no-any-return]
        if not isinstance(expr, nodes.Call):
            raise UnsupportedError(f"there is no {self.dialect.name} code for `{expr}`")
        if expr.op.name == CHECKED_INDEX:
            return self._checked(expr, *(yield from self._values(expr.args[:2])))
        if any(arg.dtype == "handle" for arg in expr.args):
            raise UnsupportedError(
                f"`{expr.op.name}` cannot run in a thread of a GPU", span=expr.span
            )
        return self.intrinsic(expr, (yield from self._values(expr.args)))

    def _chosen(self, expr: PrimExpr, test: PrimExpr, *arms: PrimExpr) -> Steps[Value]:
        condition, blocks, values = (yield self._value(test)), [], []
        for arm in arms:
            with self.apart() as block:
                values.append((yield self._value(arm)))
            blocks.append(block)
        if not any(blocks):
            if isinstance(expr, nodes.And):
                return infix("&&", condition, values[0], BOOL)
            if isinstance(expr, nodes.Or):
                return infix("||", condition, values[1], BOOL)
            return choice(condition, *values)
        result = Value(self.names.fresh("chosen"), wider(*values))
        self.lines.append(f"{self.dialect.value_type(result.dtype)} {result.text};")
        heads = f"if ({condition.text}) {{", "} else {"
        for head, block, value in zip(heads, blocks, values, strict=True):
            self.lines += head, *block, f"  {result.text} = {value.text};"
        self.lines.append("}")
        return result

    def _divisor(self, division: PrimExpr, value: Value) -> Value:
        is_zero = infix("==", value, _ZERO, BOOL)
        self.fail_if(is_zero, division)
        if not self.must_go_on:
            return value
        return choice(is_zero, self.literal(division.dtype, 1), value)._replace(interval=value.ends)

    def _checked(self, check: nodes.Call, index: Value, extent: Value) -> Value:
        if index.ends[0] >= 0 and index.ends[1] < extent.ends[0]:
            return index
        index, extent = self.simple(index, "index"), self.simple(extent, "extent")
        is_outside = called(self.helpers.named("outside"), BOOL, index, extent)
        if self.must_go_on:
            is_outside = self.named(is_outside, "outside")
            index = index._replace(guard=negation(is_outside).text)
        self.fail_if(is_outside, check, index, extent)
        return index

    # Memory

    def array(self, buffer: Buffer) -> str:
        if buffer not in self.arrays:
            self.dialect.memory_type(buffer.dtype)
            self.arrays[buffer] = self.names.fresh(buffer.name)
        return self.arrays[buffer]

    def element(self, access: LoadOrStore, indices: Sequence[Value]) -> Steps[Value]:
        """The place of an access, whose indices are in range. Every array is dense."""
        buffer = access.buffer
        if buffer in self.variables:
            return Value(self.array(buffer), buffer.dtype)
        terms, stride = list[Value](), self.literal(INT64, 1)
        for axis in reversed(range(len(indices))):
            if (index := self._count(indices[axis])).ends[1]:
                terms.append(self._times(index, stride))
            if axis:
                extent = yield self._value(buffer.shape[axis])
                stride = self._times(self._count(extent), stride)
        offset = reduce(lambda a, b: self.exact(nodes.Add, a, b), terms[::-1] or [_ZERO])
        return Value(f"{self.array(buffer)}[{offset.text}]", buffer.dtype)

    def _count(self, value: Value) -> Value:
        """An index or an extent of an element that exists."""
        low, high = (min(max(end, 0), whole_range(INT64)[1]) for end in value.ends)
        return self.cast(INT64, value)._replace(interval=(low, high))

    def _times(self, a: Value, b: Value) -> Value:
        if a.ends[0] == a.ends[1] and b.ends[0] == b.ends[1]:
            return self.literal(INT64, min(a.ends[0] * b.ends[0], whole_range(INT64)[1]))
        return a if b.ends == (1, 1) else self.exact(nodes.Mul, a, b)


def guard_of(indices: Sequence[Value], *others: str) -> Value | None:
    """The condition on which an access is made."""
    tests = [*others, *dict.fromkeys(index.guard for index in indices if index.guard)]
    return Value(" && ".join(tests), BOOL, AND) if tests else None
