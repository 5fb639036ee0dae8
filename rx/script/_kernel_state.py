"""How names and memory behave in a kernel: as they would in Python."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from rx import tir
from rx.arith.builders import cast, convert
from rx.arith.nodes import BinaryOpExpr, Call, FloatImm, IntImm, PrimExpr, Shuffle, Var, round_to
from rx.ir import FLOAT32, INT64, GlobalVar, KindError, ScriptError, children, post_order
from rx.script._branch import Arm, Slot, journaled
from rx.script._cells import (
    FLOAT64,
    Cell,
    InCell,
    Kind,
    Plan,
    Unmerged,
    buffers_for,
    kinds_of,
    merged,
    python_integer,
)
from rx.script._frame import FAILED, UNDEFINED, Hidden, Indirect, Role
from rx.script._kernel_draft import Draft
from rx.script._logic import ORDER
from rx.script._parser import Parser
from rx.script._scalars import is_vector
from rx.script._values import holds_dynamic, is_same
from rx.script._watch import UNCHANGING, Watch
from rx.tir import Bind, Buffer, BufferLoad, BufferRegion, BufferStore, Stmt, as_tuple

_ENDED = Hidden("has no value after the loop, branch or block that assigns it", "assign it before")
_UNSETTLED = Hidden(
    "changes in a loop or branch, to a value that is no number or tuple of numbers",
    "give the new value, or the loop's variable, another name",
)
_ON_VALUES = ("floor_divide", "floor_mod", "minimum", "maximum", "select")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


class Region:
    """One run of a loop, branch or block of the kernel."""

    def __init__(self, place: Hashable, is_loop: bool) -> None:
        self.place, self.is_loop = place, is_loop
        self.arms: list[dict[str, Any]] = []  # What each way through it has assigned.
        self.variables: set[str] = set()  # The names of its loop variables or axes.


class StatefulParser(Parser, Draft):
    def __init__(self, *args: Any, plan: Plan) -> None:
        super().__init__(*args)
        Draft.__init__(self)
        self.plan = plan
        self.outside: Watch | None = None  # On what a second reading would change again.
        self._visits: Counter[ast.AST] = Counter()
        self._clock = 0  # Goes up whenever memory may change.
        # By id, each value that reads memory: the clock and place at which Python would read it.
        self._readings: dict[int, tuple[int, Hashable, PrimExpr]] = {}
        self._plain: dict[int, PrimExpr] = {}  # By id, the float64 values that are Python's floats.

    def _place(self, node: ast.AST) -> Hashable:
        self._visits[node] += 1
        return node, self._visits[node]

    # Memory

    def emit(self, stmt: Stmt, *values: Any) -> None:
        """`add`, for Python's own statements. A plain function must ask for one by name."""
        if self.frame.role is Role.HELPER:
            raise ScriptError("a plain function can only compute a value", "make it a `@T.macro`")
        self.add(stmt, *values)

    def computes(self, *values: Any) -> None:
        """Note that values are computed here. Those that read memory too late must be held."""
        pending, readings = list(values), self._readings
        while pending:
            node = pending.pop()
            reading = readings.get(id(node))
            if reading and reading[0] != self._clock and _reads_memory(node):
                self.plan.hold(reading[1])
            elif isinstance(node, BinaryOpExpr):
                pending += node.a, node.b
            elif isinstance(node, PrimExpr) and not isinstance(node, (Var, IntImm, FloatImm)):
                pending += node.indices if isinstance(node, BufferLoad) else children(node)

    def memory_changes(self) -> None:
        self._clock += 1

    def readings_so_far(self) -> int:
        return len(self._readings)

    def read_again(self, since: int) -> None:
        """Say that the latest readings happen here."""
        for key in list(islice(reversed(self._readings), len(self._readings) - since)):
            self._readings[key] = self._clock, *self._readings[key][1:]

    def _reading(self, value: Any, node: ast.AST) -> Any:
        if not isinstance(value, PrimExpr) or isinstance(value, (Var, IntImm, FloatImm)):
            return value
        if id(value) in self._readings:
            return value
        place = self._place(node)
        if place in self.plan.held:
            return self.bind("held", value, node)
        self._readings[id(value)] = self._clock, place, value
        return value

    def bind(self, name: str, value: PrimExpr, node: ast.AST) -> Var:
        var = Var(name, value.dtype)
        self.computes(value)
        self.bodies[-1].append(Bind(var, value, self.span(node)))
        return self.like(value, var)  # type: ignore[no-any-return]

    def item(self, container: Any, index: Any, node: ast.Subscript) -> Any:
        if isinstance(container, Buffer):
            return self._reading(container[index], node)
        return super().item(container, index, node)

    def visit_Call(self, node: ast.Call) -> Any:
        value = super().visit_Call(node)
        may_read = isinstance(value, (Call, BufferLoad, Shuffle)) or is_vector(value)
        return self._reading(value, node) if may_read else value

    def as_operand(self, value: Any) -> Any:
        if isinstance(value, BufferRegion):
            return self._reading(value.as_vector(), self.binder.statement or self.binder.node)  # type: ignore[arg-type]
        return value

    def as_callee(self, name: GlobalVar) -> Any:
        return partial(tir.call_tir, name)

    def set_item(self, target: ast.Subscript, container: Any, index: Any, value: Any) -> None:
        if isinstance(container, Buffer):
            self._store(container, value, as_tuple(index), target)
        else:
            super().set_item(target, container, index, value)

    def _store(self, buffer: Buffer, value: Any, indices: Sequence[Any], node: ast.AST) -> None:
        self.emit(BufferStore(buffer, value, indices, span=self.span(node)), value, *indices)
        self.memory_changes()

    @contextmanager
    def emitting(self, arm: Arm) -> Iterator[None]:
        self.bodies.append([])
        try:
            yield
        finally:
            arm.code = self.bodies.pop()

    def join(self, test: Any, arms: tuple[Arm, Arm], slots: list[Slot], is_direct: bool) -> None:
        if any(arm.code for arm in arms):
            raise ScriptError(
                "this would run statements in one side of a choice between values",
                "call the macro in an `if` statement of its own",
            )
        super().join(test, arms, slots, is_direct)
        for slot in slots:  # Held as a whole, so that a read stays under its condition.
            slot.result = self._reading(slot.result, self.binder.statement or self.binder.node)  # type: ignore[arg-type]

    # Scalars

    def _is_plain(self, value: Any) -> bool:
        return type(value) in (int, float, bool) or id(value) in self._plain

    def like(self, model: Any, value: Any) -> Any:
        return self._as_plain(value) if self._is_plain(model) else value

    def _as_plain(self, value: Any) -> Any:
        if isinstance(value, PrimExpr) and value.dtype == FLOAT64:
            self._plain[id(value)] = value
        return value

    def as_python_number(self, value: PrimExpr, kind: type) -> Any:
        if kind is int:
            return cast(python_integer(value.dtype), value)
        return self._as_plain(cast(FLOAT64, value))

    def is_numpys(self, node: ast.expr) -> bool:
        if isinstance(node, ast.BinOp):
            return self.is_numpys(node.left) or self.is_numpys(node.right)
        if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in ORDER:
            return self.is_numpys(node.left) or self.is_numpys(node.comparators[0])
        owner = getattr(node.value, "id", "") if isinstance(node, ast.Subscript) else ""
        return isinstance(self.frame.local(owner), Buffer)

    def on_scalars(self, name: str, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        """As in TVM, but where that would give a wrong value."""
        dtype = getattr(a, "dtype", None)
        is_alike = dtype is getattr(b, "dtype", dtype if type(b) is int and b >= 0 else None)
        if dtype and is_alike and not (dtype == "bool" or self._plain):
            return function(a, b)
        if is_vector(a) or is_vector(b):
            return function(a, b)
        sides = [convert(side).dtype if not isinstance(side, float) else FLOAT64 for side in (a, b)]
        if all(side.is_bool for side in sides):
            _check_booleans(name, a, b)
        elif any(side.is_float for side in sides):
            return self._on_floats(function, a, b, sides)
        elif name in (*_ON_VALUES, *_COMPARISONS) and len({side.is_unsigned for side in sides}) > 1:
            a, b = _as_signed(a, b)
        return function(a, b)

    def _on_floats(self, function: Callable[[Any, Any], Any], a: Any, b: Any, dtypes: Any) -> Any:
        """A Python float takes the dtype of one of the kernel's, and until then loses nothing."""
        pairs = list(zip((a, b), dtypes, strict=True))
        own = [dtype for side, dtype in pairs if dtype.is_float and not self._is_plain(side)]
        if own:
            return function(*(cast(own[0], x) if id(x) in self._plain else x for x in (a, b)))
        numbers = [side for side, dtype in pairs if dtype.is_float]
        if all(isinstance(x, float) and round_to(FLOAT32, x) == x for x in numbers):
            return function(a, b)
        return self._as_plain(function(cast(FLOAT64, a), cast(FLOAT64, b)))

    # Names

    def _outer_value(self, name: str) -> Any:
        value = super()._outer_value(name)
        if self.outside is not None and not isinstance(value, UNCHANGING):
            self.outside.read(name, value, None)
        return value

    def read(self, held: Indirect, node: ast.Name) -> Any:
        if isinstance(held, Unmerged):
            self.plan.need_cell(held.key, held.kinds)
            return self._loaded(self._new_cell(node.id, held.kinds, None))
        if isinstance(held, InCell) and held.is_set:
            return self._loaded(held.cell, node)
        return held.read(node.id)

    def _loaded(self, cell: Cell, node: ast.AST | None = None) -> Any:
        """A cell's value as `node` reads it, or for good if the cell is never written again."""

        def load(buffers: Any, kinds: Any) -> Any:
            if not isinstance(kinds, Kind):
                return tuple(map(load, buffers, kinds))
            value = BufferLoad(buffers, ())
            value = self._as_plain(value) if kinds.is_plain else value
            return value if node is None else self._reading(value, node)

        return load(cell.buffers, cell.kinds)

    def _new_cell(self, name: str, kinds: Any, key: Hashable) -> Cell:
        return Cell(
            buffers_for(kinds, lambda dtype: self.allocate(Buffer((), dtype, name))), kinds, key
        )

    def declare_scalar(self, target: ast.Name, dtype: Any) -> None:
        self.set_name(target, InCell(self._new_cell(target.id, Kind(dtype, False), None), True))

    def assign_name(self, target: ast.Name, value: Any) -> None:
        held = self.frame.names.get(target.id)
        if isinstance(held, InCell) and self._put(held.cell, value, target):
            self.frame.set(target.id, InCell(held.cell, is_set=True))
            self.recorded(target, value)
        elif isinstance(value, PrimExpr) and self.frame.role is not Role.HELPER:
            self.set_name(target, self.bind(target.id, value, target))
        else:
            self.set_name(target, value)

    def _put(self, cell: Cell, value: Any, node: ast.AST) -> bool:
        """Store a value in a cell, if it is of the right form."""
        kinds = merged(cell.kinds, kinds_of(value, self._is_plain))
        if kinds is None:
            return False
        if cell.key is not None:
            self.plan.need_cell(cell.key, kinds)
        elif kinds.dtype.is_float and not cell.kinds.dtype.is_float:
            remedy = "declare it as a float, or convert with `T.Cast`"
            raise KindError(f"a scalar of {cell.kinds.dtype} cannot hold `{value}`", remedy)

        def store(buffers: Any, part: Any) -> None:
            if isinstance(buffers, Buffer):
                self._store(buffers, part, (), node)
            else:
                for pair in zip(buffers, part, strict=True):
                    store(*pair)

        store(cell.buffers, value)
        return True

    @contextmanager
    def region(self, node: ast.stmt, is_loop: bool, reads: Any = ()) -> Iterator[Region]:
        """Around a compound statement, which starts by computing `reads`."""
        self.computes(*reads)
        frame, region = self.frame, Region(self._place(node), is_loop)
        unsettled, cells = self.plan.unsettled.get(region.place, ()), {}
        for name in unsettled:
            frame.set(name, _UNSETTLED)
        for name, kinds in list(self.plan.cells.get(region.place, {}).items()):
            held = frame.names.get(name, UNDEFINED)
            if isinstance(held, Unmerged):
                held = self.read(held, ast.copy_location(ast.Name(name), node))
            if name not in unsettled and not isinstance(held, InCell):
                cell = cells[name] = self._new_cell(name, kinds, (region.place, name))
                frame.set(name, InCell(cell, self._put(cell, held, node)))
        if is_loop:
            self.memory_changes()
        yield region
        for name in {name: None for arm in region.arms for name in arm}:
            if name[0] != "'":
                frame.set(name, self._after(region, name))
        for name, cell in cells.items():
            if isinstance(held := frame.names[name], InCell) and held.cell is cell:
                frame.set(name, self._loaded(cell) if held.is_set else _ENDED)

    @contextmanager
    def arm(self, region: Region, place: str | None) -> Iterator[None]:
        """One way through a region."""
        with journaled(self, place) as arm:
            yield
        region.arms.append(arm.names)

    def _after(self, region: Region, name: str) -> Any:
        before = self.frame.names.get(name, UNDEFINED)
        values = [arm.get(name, before) for arm in region.arms] + [before] * region.is_loop
        is_new = isinstance(before, Indirect) and not isinstance(before, (InCell, Unmerged))
        if any(value is FAILED for value in values):
            return FAILED
        if is_new and (region.is_loop or name in region.variables):
            return _ENDED
        if name in region.variables and not region.is_loop:
            return before  # An axis belongs to its block.
        if isinstance(before, InCell):
            if all(isinstance(value, InCell) and value.cell is before.cell for value in values):
                return InCell(before.cell, all(value.is_set for value in values))
        elif all(is_same(value, values[0]) for value in values) and not _is_bound(values[0]):
            return values[0]
        elif name not in region.variables:
            found = [
                v.kinds if isinstance(v, Unmerged) else kinds_of(v, self._is_plain) for v in values
            ]
            kinds = found[0]
            for other in found[1:]:
                kinds = merged(kinds, other)
            if kinds is not None:
                if region.is_loop and not isinstance(before, Unmerged):  # It may be read next time.
                    self.plan.need_cell((region.place, name), kinds)
                return Unmerged((region.place, name), kinds)
        if region.is_loop and not isinstance(before, Unmerged):
            self.plan.unsettle(region.place, name)
        return _ENDED if is_new else _UNSETTLED


def _is_bound(value: Any) -> bool:
    """Whether a value may use variables that end with the block that made it."""
    return isinstance(value, (Indirect, Buffer, list, dict)) or holds_dynamic(value)


def _reads_memory(value: PrimExpr) -> bool:
    return any(isinstance(node, BufferLoad) for node in post_order(value))


def _check_booleans(name: str, a: Any, b: Any) -> None:
    """Python's bools add up as integers, and NumPy's do not. Only an element is surely NumPy's."""
    is_element = any(isinstance(side, BufferLoad) and side.indices for side in (a, b))
    if name in ("add", "subtract", "bitwise_not", "left_shift") and not is_element:
        remedy = (
            "write `not`" if name == "bitwise_not" else "convert with `int(...)`, or write `or`"
        )
        raise KindError(f"`{a}` is a bool, which this operator may or may not count", remedy)


def _as_signed(a: Any, b: Any) -> tuple[Any, Any]:
    """A signed and an unsigned integer, in a dtype where a negative one stays negative."""
    if any(type(side) in (int, bool) and side >= 0 for side in (a, b)):
        return a, b
    if any(convert(side).dtype == "uint64" for side in (a, b)):
        raise KindError(f"no dtype holds both `{a}` and `{b}`", "convert one with `T.Cast`")
    return cast(INT64, a), cast(INT64, b)
