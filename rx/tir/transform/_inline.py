"""Computing element-wise temporaries where they are read, which saves a pass over memory each.

It does in one sweep what `Schedule.compute_inline` does for one block, since a fused kernel may
have hundreds. From the last stage back, each is given the stage that it ends up in, its home, and
the point at which the home needs it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from rx.arith import Dim, builders, normal_form, size, variables_in
from rx.arith.nodes import Call, Cast, Div, FloatImm, IntImm, Mul, PrimExpr, Var
from rx.ir import post_order, rewrite
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._edit import swapped
from rx.tir._function import PrimFunc
from rx.tir._inspect import (
    always_computed,
    as_accumulation,
    has_effects,
    is_stable,
    linear_in,
    operands,
    walk,
)
from rx.tir._stmt import Bind, BufferStore, Stmt, in_loops, stmt_seq
from rx.tir.analysis._limits import is_index, simplified
from rx.tir.analysis._regions import with_inferred_regions
from rx.tir.analysis._stages import Stage, as_stage, root_of, steps_of

_LONGEST_INDEX = 100
_CHEAP_CALLS = "tirx.bitwise_", "tirx.shift_", "tirx.if_then_else", "tirx.reinterpret"


def inline_temporaries(func: PrimFunc) -> PrimFunc:
    """Merge element-wise stages into those that read them, unless that repeats costly work."""
    root = root_of(func)
    if root is None:
        return func
    steps = list(map(_with_simple_indices, steps_of(func)))
    plan = _Plan(steps, root.alloc_buffers)
    if plan.copies:
        steps = [step for n, step in enumerate(steps) if n not in plan.copying]
        steps = [swapped(step, plan.copies, operands) for step in steps]
        plan = _Plan(steps, tuple(b for b in root.alloc_buffers if b not in plan.copies))
    kept = tuple(buffer for buffer in plan.temporaries if buffer not in plan.inlined)
    block = root._replace(body=stmt_seq(*plan.merged()), alloc_buffers=kept)
    return func.with_body(func.body._replace(block=block))


class _Placement(NamedTuple):
    home: int
    point: dict[Var, PrimExpr]  # The stage's own axes, in terms of the home's.
    is_always: bool  # Whether the home computes it whatever its conditions say.


class _Plan:
    def __init__(self, steps: list[Stmt], temporaries: tuple[Buffer, ...]) -> None:
        self.temporaries, self.inlined = dict.fromkeys(temporaries), dict[Buffer, int]()
        # Temporaries that only repeat another buffer, and the stages that fill them.
        self.copies, self.copying = dict[Buffer, Buffer](), set[int]()
        self._steps, self._stages = steps, list(map(_as_store, steps))
        self._places = [_Placement(n, {}, True) for n in range(len(steps))]
        self._loads: dict[Buffer, list[tuple[int, BufferLoad]]] = defaultdict(list)
        self._writers: dict[Var, list[int]] = defaultdict(list)  # By the buffer's `data`.
        for position, (step, stage) in enumerate(zip(steps, self._stages, strict=True)):
            for node in walk(stage.block.body if stage else step):
                if isinstance(node, BufferLoad):
                    self._loads[node.buffer].append((position, node))
                elif isinstance(node, (BufferStore, Var)):  # A call may write through a pointer.
                    self._writers[_data(node)].append(position)
        movable = [(n, s) for n, s in enumerate(self._stages) if s and self._is_movable(n, s)]
        for position, stage in movable:
            store: Any = stage.block.body
            if _is_copy(store):
                self.copies[store.buffer] = self.copies.get(store.value.buffer, store.value.buffer)
                self.copying.add(position)
        for position, stage in reversed(movable) if not self.copies else ():
            if place := self._place(stage):
                store = stage.block.body
                self._places[position], self.inlined[store.buffer] = place, position

    def _is_movable(self, position: int, stage: Stage) -> bool:
        """Whether a stage alone defines a temporary, from what changes no more."""
        store: Any = stage.block.body
        inputs = [node.buffer for node in walk(store.value) if isinstance(node, BufferLoad)]
        return (
            store.buffer in self.temporaries
            and _fills(stage, store)
            and self._writers[store.buffer.data] == [position]
            and all(n < position for buffer in inputs for n in self._writers[buffer.data])
            and all(n > position and self._stages[n] for n, _ in self._loads[store.buffer])
        )

    def _place(self, stage: Stage) -> _Placement | None:
        store: Any = stage.block.body
        loads = self._loads[store.buffer]
        places = [self._place_of(user, load, stage, store) for user, load in loads]
        if not places or None in places:
            return None
        first: Any = places[0]
        if any(place is None or _key(place) != _key(first) for place in places):
            return None
        place = first._replace(is_always=any(p and p.is_always for p in places))
        is_once = len(loads) == 1 or self._is_bound(place) or _is_move(store.value)
        return place if is_once and self._is_worthwhile(place, store.value) else None

    def _place_of(
        self, user: int, load: BufferLoad, stage: Stage, store: BufferStore
    ) -> _Placement | None:
        outer, reader = self._places[user], self._stages[user]
        home = self._stages[outer.home]
        assert reader is not None and home is not None
        # The check of an index, or the read that gives it, would be lost or repeated.
        if not is_stable(*load.indices) or any(isinstance(n, Call) for n in walk(*load.indices)):
            return None
        extents = {axis.var: axis.dom.extent for axis in home.block.iter_vars}
        indices = simplified(_at(load, outer.point), extents).indices
        if any(size(normal_form(index)) > _LONGEST_INDEX for index in indices):
            return None
        pairs = zip(store.indices, indices, strict=True)
        point = {axis.var: builders.const(0, axis.dtype) for axis in stage.block.iter_vars}
        point |= {own: builders.cast(own.dtype, new) for own, new in pairs if isinstance(own, Var)}
        is_always = any(node is load for node in post_order(reader.block.body, always_computed))
        return _Placement(outer.home, point, outer.is_always and is_always)

    def _home(self, place: _Placement) -> Stage:
        return self._stages[place.home]  # type: ignore[return-value]

    def _is_bound(self, place: _Placement) -> bool:
        """Whether the value gets a name. A reduction must stay one statement."""
        return place.is_always and not self._home(place).reduces

    def _is_worthwhile(self, place: _Placement, value: PrimExpr) -> bool:
        home = self._home(place)
        reduced = {a.var for a in home.block.iter_vars if a.iter_type == IterVar.CommReduce}
        used = [home.axes.keys() & variables_in(index) for index in place.point.values()]
        if any(
            axes & reduced and axes - reduced and _overlaps(index, home)
            for axes, index in zip(used, place.point.values(), strict=True)
        ):
            return False
        is_repeated = set().union(*used) != home.axes.keys()
        return not is_repeated or _is_move(value) or (_is_cheap(value) and _is_product(home))

    def merged(self) -> list[Stmt]:
        values: dict[Buffer, PrimExpr] = {}
        names: dict[int, list[Stmt]] = defaultdict(list)
        steps = []
        for position, (stage, place) in enumerate(zip(self._stages, self._places, strict=True)):
            store: Any = stage and stage.block.body
            if stage is None or (place.home == position and position not in names):
                steps.append(self._steps[position])
            elif place.home == position:
                steps.append(_with_body(stage, stmt_seq(*names[position], _at(store, {}, values))))
            else:
                values[store.buffer] = value = _at(store.value, place.point, values)
                bindings = names[place.home]
                if self._is_bound(place) and not isinstance(value, (Var, IntImm, FloatImm)):
                    values[store.buffer] = name = Var(store.buffer.name, value.dtype)
                    bindings.append(Bind(name, value, store.span))
        return steps


def _with_simple_indices(step: Stmt) -> Stmt:
    """Without the divisions that cancel, as those of a reshape do."""
    if (stage := as_stage(step)) is None:
        return step
    body = simplified(stage.block.body, {a.var: a.dom.extent for a in stage.block.iter_vars})
    return step if body is stage.block.body else _with_body(stage, body)


def _with_body(stage: Stage, body: Stmt) -> Stmt:
    block = with_inferred_regions(stage.block._replace(body=body))
    return in_loops(stage.loops, stage.realize._replace(block=block))


def _is_copy(store: BufferStore) -> bool:
    load, own = store.value, store.buffer
    if not isinstance(load, BufferLoad) or len(load.indices) != len(own.shape):
        return False
    axes = zip(own.shape, load.buffer.shape, store.indices, load.indices, strict=True)
    return all(
        normal_form(a) == normal_form(b) and (i is j or (normal_form(a) == 1 and is_index(j)))
        for a, b, i, j in axes
    )


def _as_store(step: Stmt) -> Stage | None:
    """A stage that is one store, and whose `init` reads nothing."""
    stage = as_stage(step)
    if stage is None or not isinstance(stage.block.body, BufferStore) or has_effects(stage.realize):
        return None
    init, store = stage.block.init, stage.block.body
    is_plain = isinstance(init, BufferStore) and init.buffer is store.buffer and is_stable(init)  # type: ignore[arg-type]
    return stage if init is None or is_plain else None


def _data(node: BufferStore | Var) -> Var:
    return node.buffer.data if isinstance(node, BufferStore) else node


def _fills(stage: Stage, store: BufferStore) -> bool:
    """Whether a stage writes each element of its buffer just once."""
    own, unused = {axis.var for axis in stage.block.iter_vars}, stage.axes
    for index, extent in zip(store.indices, map(normal_form, store.buffer.shape), strict=True):
        if isinstance(index, Var) and index in own:
            if normal_form(unused.pop(index, builders.const(1))) != extent:
                return False
            own.remove(index)
        elif (normal_form(index), extent) != (0, 1):
            return False
    return not unused and not stage.reduces and stage.block.init is None


def _key(place: _Placement) -> object:
    return place.home, list(map(normal_form, place.point.values()))


def _at(root: Any, point: dict[Var, PrimExpr], values: dict[Buffer, PrimExpr] | None = None) -> Any:
    def change(old: Any, new: Any) -> Any:
        if isinstance(old, BufferLoad) and values:
            return values.get(old.buffer, new)
        return point.get(old, old) if isinstance(old, Var) else new

    return rewrite(root, change, operands)


def _overlaps(index: PrimExpr, home: Stage) -> bool:
    """Whether an index is that of a sliding window, which reads each element many times."""
    _, slopes = linear_in(normal_form(index), home.axes) or (0, {})
    if not all(isinstance(slope, int) for slope in slopes.values()):
        return False
    covered: Dim = 1
    for var in sorted(slopes, key=lambda var: abs(slopes[var])):  # type: ignore[arg-type]
        if abs(slopes[var]) != covered:  # type: ignore[arg-type]
            return True
        covered *= normal_form(home.axes[var])
    return False


def _is_move(value: PrimExpr) -> bool:
    while isinstance(value, Cast):
        value = value.value
    is_element = isinstance(value, BufferLoad) and is_stable(*value.indices)
    return is_element or isinstance(value, (IntImm, FloatImm))


def _is_cheap(value: PrimExpr) -> bool:
    return not any(
        (isinstance(node, Call) and not node.op.name.startswith(_CHEAP_CALLS))
        or isinstance(node, Div)
        for node in walk(value)
    )


def _is_product(stage: Stage) -> bool:
    """Whether it has rows and columns. Its factors are then copied, and computed on the way."""
    update = as_accumulation(stage.block.body)
    if update is None or not isinstance(update.term, Mul):
        return False
    a, b = (stage.axes.keys() & variables_in(x) for x in (update.term.a, update.term.b))
    return bool(a - b and b - a)
