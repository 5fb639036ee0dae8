"""Every load and store of a kernel, in terms of the loops around it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from functools import cached_property, reduce
from typing import Any, NamedTuple

from rx.arith import (
    OPAQUE,
    Atom,
    Dim,
    atoms,
    dim_max,
    dim_min,
    is_unknown,
    normal_form,
    replace,
    substitute,
    terms_of,
    to_expr,
    unknown_dim,
)
from rx.arith.nodes import EQ, GE, GT, LE, LT, Cast, FloatImm, IntImm, Let, PrimExpr, Var
from rx.ir import HANDLE, Node
from rx.tir._buffer import Buffer, BufferLoad, IterVar
from rx.tir._function import PrimFunc
from rx.tir._inspect import conjuncts, is_one_element, is_stable, walk
from rx.tir._stmt import (
    AllocBuffer,
    AttrStmt,
    BufferStore,
    DeclBuffer,
    For,
    MatchBufferRegion,
    SBlockRealize,
    Stmt,
    While,
    stmt_list,
)
from rx.tir.analysis._memory import behind
from rx.tir.analysis._paths import Path, Walk, is_within
from rx.tir.analysis._sweep import Interval, Loop, Sweep, facts_of, new_atom
from rx.tir.pointers import addressed_by


class Place(NamedTuple):
    """When a statement runs: in each iteration of `loops` in which no guard is negative."""

    path: Path = ()
    loops: tuple[Loop, ...] = ()
    guards: tuple[Dim, ...] = ()
    is_certain: bool = True  # False under a condition that the guards do not express.
    reducing: frozenset[Atom] = frozenset()  # The counters that drive a reduction with an `init`.

    def shared_depth(self, other: Place) -> int:
        return len({loop.counter for loop in self.loops} & {loop.counter for loop in other.loops})

    def reduces_in(self, depth: int) -> bool:
        """Whether a reduction takes several steps in the `depth` outermost loops."""
        return any(counter in self.reducing and n != 1 for counter, n in self.loops[:depth])


class Access:
    """A load or store. An index that cannot be told from the counters is an unknown dimension."""

    def __init__(
        self, kernel: Kernel, node: Any, buffer: Buffer, indices: Iterable[Dim], place: Place
    ) -> None:
        self.node, self.buffer, self.indices, self.place = node, buffer, tuple(indices), place
        self.is_write = not isinstance(node, BufferLoad)
        self.is_direct = getattr(node, "buffer", None) is buffer  # Not through a view or pointer.
        self.is_declared = buffer in kernel.declarations  # As a temporary, earlier in the text.
        self.order = len(kernel.accesses)
        self._kernel = kernel
        self._sweeps: dict[int, Sweep] = {}

    @cached_property
    def block(self) -> Any:
        """The innermost block around the access, or None."""
        return next((s for s in reversed(self.place.path) if isinstance(s, SBlockRealize)), None)

    @property
    def is_init(self) -> bool:
        return self.block is not None and is_within(self.place.path, self.block.block.init)

    @property
    def is_constant(self) -> bool:
        """Whether it stores a constant in one fixed element, as filling a table does."""
        return (
            isinstance(self.node, BufferStore)
            and isinstance(self.node.value, (IntImm, FloatImm))
            and all(isinstance(index, int) for index in self.indices)
        )

    def with_innermost(self, counters: Collection[Atom]) -> Access:
        """The access as it is if some loops, such as those over threads, are inside the others."""
        loops = sorted(self.place.loops, key=lambda loop: loop.counter in counters)
        return self.at(self.place._replace(loops=tuple(loops)))

    def at(self, place: Place) -> Access:
        moved = copy(self)
        moved.place, moved._sweeps = place, {}
        return moved

    def sweep(self, depth: int) -> Sweep:
        """The indices, while the `depth` outermost loops stand still."""
        if depth not in self._sweeps:
            self._sweeps[depth] = self._kernel.sweep(self.place, depth, self.indices)
        return self._sweeps[depth]


def positions_in(sequence: Stmt, accesses: Sequence[Access]) -> list[int]:
    """Which statements of a sequence hold any of the accesses."""
    parts = enumerate(stmt_list(sequence))
    return [n for n, part in parts if any(is_within(a.place.path, part) for a in accesses)]


class Kernel(Walk[Place]):
    """A kernel with its accesses, in the order of the text.

    A reduction with an `init` does not count as reading the element that it accumulates into.
    """

    def __init__(self, func: PrimFunc) -> None:
        self.func = func
        self.accesses: list[Access] = []
        self.declarations: dict[Buffer, Place] = {}  # The block or sequence of each temporary.
        self._buffers = {buffer.data: buffer for buffer in func.buffer_map.values()}
        self.sizes = [normal_form(n) for buffer in self._buffers.values() for n in buffer.shape]
        self._places: dict[int, Place] = {}
        self._under: dict[int, list[Access]] = defaultdict(list)  # By a statement's `id`.
        self._of: dict[Buffer, list[Access]] = defaultdict(list)
        self._values: dict[Var, PrimExpr] = {}
        self._varying: set[Atom] = set()  # Counters, and the variables in `_obscure`.
        self._obscure: set[Atom] = set()  # Variables that depend on data.
        self._pointers: set[Var] = set()  # Those that the kernel binds.
        self._resuming: set[Stmt] = set()  # Reductions that may have begun outside the kernel.
        self._views: dict[Buffer, MatchBufferRegion] = {}
        self._visit(func.body, Place())

    def with_body(self, body: Stmt) -> Kernel:
        return Kernel(self.func.with_body(body))

    def place(self, stmt: Stmt) -> Place:
        """Where a statement is. A block's own predicate is among the guards."""
        return self._places[id(stmt)]

    def within(self, stmt: Stmt) -> list[Access]:
        return list(self._under[id(stmt)])

    def writes(self, buffer: Buffer) -> list[Access]:
        return [access for access in self._of[buffer] if access.is_write]

    def reads(self, buffer: Buffer) -> list[Access]:
        return [access for access in self._of[buffer] if not access.is_write]

    def uses(self, buffer: Buffer) -> list[Access]:
        """The writes, and then the reads."""
        return [*self.writes(buffer), *self.reads(buffer)]

    def sweep(self, place: Place, depth: int, values: Iterable[Dim]) -> Sweep:
        return Sweep(place.loops[:depth], place.loops[depth:], values, place.guards, self.sizes)

    def dimension(self, expr: PrimExpr) -> Dim:
        """An integer expression in terms of counters and sizes, or else an unknown dimension."""
        values = self._values
        dim = normal_form(values.get(expr, expr) if type(expr) is Var else substitute(expr, values))
        if any(abs(factor) >> expr.dtype.bits for factor in terms_of(dim).values()):
            return unknown_dim()  # It wraps around.
        for atom in atoms(dim):
            if atom in self._obscure or (
                atom.kind == OPAQUE and (atom.inner & self._varying or not is_stable(atom.source))
            ):
                return unknown_dim()
        return dim

    def _enter(self, stmt: Stmt, place: Place) -> Place:
        self._places[id(stmt)] = place = place._replace(path=(*place.path, stmt))
        if isinstance(stmt, While) or (isinstance(stmt, AttrStmt) and "thread" in stmt.attr_key):
            if isinstance(stmt, AttrStmt) and isinstance(stmt.node, IterVar):
                self._hide(stmt.node.var)
            return self._repeated(place, Loop(new_atom(), unknown_dim()))
        if isinstance(stmt, AllocBuffer) and not isinstance(stmt, DeclBuffer):
            self._declare(stmt.buffer, place._replace(path=place.path[:-1]))
        return place

    def _in_loop(self, loop: For, place: Place) -> Place:
        var, start = loop.loop_var, substitute(loop.min, self._values)
        self._varying.add(var._atom)
        self._values.pop(var, None)
        if is_unknown(self.dimension(loop.min)):
            self._hide(var)
        extent = self.dimension(loop.extent)
        self._values[var] = var + start  # From here on the variable's atom counts from 0.
        return self._repeated(place, Loop(var._atom, extent))

    def _repeated(self, place: Place, loop: Loop) -> Place:
        is_certain = place.is_certain and not is_unknown(loop.extent)
        return place._replace(loops=(*place.loops, loop), is_certain=is_certain)

    def _visit_block(self, realize: SBlockRealize, place: Place) -> None:
        block, reducing = realize.block, set(place.reducing)
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
            self._compute(value, place)
            self._bind(axis.var, value)
            self._see_through_casts(axis, place, realize.predicate)
            if axis.iter_type == IterVar.CommReduce and block.init is not None:
                dim = self.dimension(axis.var)
                counters = {loop.counter for loop in place.loops}
                reducing |= counters if is_unknown(dim) else counters & atoms(dim)
                first = replace(dim, dict.fromkeys(counters, 0)) - self.dimension(axis.dom.min)
                if atoms(first) and not is_unknown(dim):
                    self._resuming.add(realize)
        for buffer in block.alloc_buffers:
            self._declare(buffer, place)
        self._views |= {view.buffer: view for view in block.match_buffers}
        place = self._assuming(realize.predicate, True, place)._replace(
            reducing=frozenset(reducing)
        )
        self._places[id(realize)] = place
        self._compute(realize.predicate, place)
        if block.init is not None:
            may_skip = realize in self._resuming
            self._visit(block.init, place._replace(is_certain=False) if may_skip else place)
        self._visit(block.body, place)

    def _see_through_casts(self, axis: IterVar, place: Place, predicate: PrimExpr) -> None:
        """Fusing loops of two dtypes leaves casts to the narrower, which lose nothing."""
        if (var := axis.var) not in self._values or not var.dtype.is_int:
            return
        dim, exact = normal_form(self._values[var]), {}
        for atom in atoms(dim):
            if atom.kind == OPAQUE and isinstance(cast := atom.source, Cast):
                wide = self.dimension(cast.value) if cast.value.dtype.is_int else unknown_dim()
                sweep = self.sweep(self._assuming(predicate, True, place), 0, [wide])
                ends = sweep.hull(sweep.values[0]) or [None]
                length = axis.dom.extent  # It has a value of its dtype, even if it is symbolic.
                if (ends == (0, self.dimension(length) - 1) and length.dtype == cast.dtype) or all(
                    isinstance(end, int) and end in cast.dtype._integer_range for end in ends
                ):
                    exact[atom] = wide
        if exact:
            self._values[var] = to_expr(replace(dim, exact), var.dtype)

    def _assuming(self, condition: PrimExpr, holds: bool, place: Place) -> Place:
        if not holds:
            return place._replace(is_certain=False)
        guards: list[Dim] = []
        for test in conjuncts(condition):
            if isinstance(test, (LT, LE, GT, GE, EQ)) and test.a.dtype.is_int:
                gap = self.dimension(test.b) - self.dimension(test.a)
                sides = {LT: [gap - 1], LE: [gap], GT: [-gap - 1], GE: [-gap], EQ: [gap, -gap]}
                guards += sides[type(test)]
            elif not (isinstance(test, IntImm) and test.value):
                guards.append(unknown_dim())
        known = [guard for guard in guards if not is_unknown(guard)]
        is_certain = place.is_certain and len(known) == len(guards)
        return place._replace(guards=(*place.guards, *known), is_certain=is_certain)

    def _bind(self, var: Var, value: PrimExpr) -> None:
        if var.dtype is HANDLE:
            self._pointers.add(var)
        if is_stable(value):
            self._values[var] = substitute(value, self._values)
        else:
            self._hide(var)

    def _hide(self, var: Var) -> None:
        self._obscure.add(var._atom)
        self._varying.add(var._atom)

    def _declare(self, buffer: Buffer, place: Place) -> None:
        if self._buffers.setdefault(buffer.data, buffer) is buffer:
            self.declarations[buffer] = place

    def _compute(self, root: PrimExpr | BufferStore, place: Place) -> None:
        if isinstance(root, (Var, IntImm)) and root.dtype is not HANDLE:  # Most are, so be quick.
            return
        if isinstance(root, BufferStore):
            for part in (root.value, root.predicate, *root.indices):
                if part is not None:
                    self._compute(part, place)
            self._record(root, place)
            return
        nodes = walk(root)
        for node in nodes:
            if isinstance(node, Let):
                self._hide(node.var)
        for node in nodes:
            if isinstance(node, BufferLoad):
                self._record(node, place)
            elif isinstance(node, Var) and node.dtype is HANDLE:  # A call gets the pointer.
                self._record_pointer(node, node, place)
            elif (element := addressed_by(node)) is not None:
                self._record_pointer(node, element.buffer.data, place)

    def _record_pointer(self, node: Node, data: Var, place: Place) -> None:
        windows = {view.data: window for view, window in self._views.items()}
        if (buffer := self._buffers.get(behind(data, windows))) is not None:
            self._record_whole(node, buffer, place)
        elif data in self._pointers:  # It may lead anywhere.
            for buffer in self._buffers.values():
                self._record_whole(node, buffer, place)

    def _record(self, node: BufferLoad | BufferStore, place: Place) -> None:
        buffer = node.buffer
        if not is_one_element(node):
            self._record_pointer(node, buffer.data, place)
            return
        indices: Sequence[Dim] = list(map(self.dimension, node.indices))
        while buffer in self._views:
            source = self._views[buffer].source
            padded = [*[0] * (len(source.region) - len(indices)), *indices]
            indices = [
                self.dimension(r.min) + i for r, i in zip(source.region, padded, strict=True)
            ]
            buffer = source.buffer
        is_view = any(buffer.data is window.data for window in self._views)
        if (
            is_view
            or buffer.data in self._pointers
            or self._buffers.get(buffer.data, buffer) is not buffer
        ):
            self._record_pointer(node, buffer.data, place)
            return
        access = Access(self, node, buffer, indices, place)
        if access.is_write or not self._is_started(access):
            self._add(access)

    def _is_started(self, read: Access) -> bool:
        for earlier in () if read.block in self._resuming else reversed(self.accesses):
            if earlier.block is not read.block:
                break
            if earlier.is_write and earlier.is_init and earlier.buffer is read.buffer:
                return earlier.indices == read.indices and earlier.place.guards == read.place.guards
        return False

    def _record_whole(self, node: Node, buffer: Buffer, place: Place) -> None:
        indices = [unknown_dim() for _ in buffer.shape]
        self._add(Access(self, node, buffer, indices, place._replace(is_certain=False)))

    def _add(self, access: Access) -> None:
        self.accesses.append(access)
        self._of[access.buffer].append(access)
        for stmt in access.place.path:
            self._under[id(stmt)].append(access)


def hull_of(
    kernel: Kernel, accesses: Sequence[Access], depth: int, but: Collection[Atom] = ()
) -> list[Interval | None]:
    """A box around the accesses while `depth` loops stand still, `but` for some of them.

    None is a whole dimension.
    """
    still = [loop for loop in accesses[0].place.loops[:depth] if loop.counter not in but]
    facts = facts_of(still, kernel.sizes)

    def sweep_of(access: Access) -> Sweep:
        moving = (loop for loop in access.place.loops if loop.counter not in dict(still))
        return kernel.sweep(
            access.place._replace(loops=(*still, *moving)), len(still), access.indices
        )

    sweeps = [sweep_of(access) if but else access.sweep(depth) for access in accesses]
    box: list[Interval | None] = []
    for ends in zip(*([sweep.hull(v) for v in sweep.values] for sweep in sweeps), strict=True):
        if None in ends:
            box.append(None)
        else:
            lows, highs = zip(*ends, strict=True)
            box.append(
                (facts.simplify(reduce(dim_min, lows)), facts.simplify(reduce(dim_max, highs)))
            )
    return box
