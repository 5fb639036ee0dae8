"""The loops of a block as rules see them: how long each is, and how accesses move along it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum
from math import prod
from typing import Any

from rx.arith import OPAQUE, QUOTIENT, Atom, Dim, atoms, normal_form, replace, substitute
from rx.arith.nodes import Var
from rx.ir import post_order
from rx.tir._buffer import IterVar
from rx.tir._inspect import LoadOrStore, linear_in, mentions, offset_of, operands, walk
from rx.tir._stmt import BufferStore, For, nest_of
from rx.tir.analysis._limits import simplified
from rx.tir.analysis._paths import paths_from
from rx.tir.analysis._stages import as_stage, steps_of
from rx.tir.rules._processor import Processor
from rx.tir.schedule import LoopRV, SBlockRV, Schedule

_PROBE = 16  # Steps of a loop that tell how an access moves.


class Movement(IntEnum):
    """How an access moves along a loop. The value is about what a vector of it costs."""

    STILL = 0
    DENSE = 1
    SCATTERED = 10


class Nest:
    """A block and its loops, or some of them, as they are now."""

    def __init__(
        self,
        sch: Schedule,
        block: SBlockRV,
        processor: Processor,
        loops: Sequence[LoopRV] | None = None,
    ) -> None:
        self.sch, self.block, self.processor = sch, block, processor
        self.node = sch.get(block)
        self.loops = sch.get_loops(block) if loops is None else list(loops)
        self._loops: dict[LoopRV, For] = {loop: sch.get(loop) for loop in self.loops}
        root = self._loops[self.loops[-1]] if self.loops else sch.mod["main"].body
        ends = (path[-1] for path in paths_from((root,)))
        realize = next(stmt for stmt in ends if getattr(stmt, "block", None) is self.node)
        pairs = list(zip(self.node.iter_vars, realize.iter_values, strict=True))
        values = {axis.var: value for axis, value in pairs}
        extents = {loop.loop_var: loop.extent for loop in self._loops.values()}
        self.body = simplified(substitute(self.node.body, values), extents)  # In the loops' terms.
        reducing = [value for axis, value in pairs if axis.iter_type == IterVar.CommReduce]
        self.reduced = [loop for loop in self.loops if mentions(self.var(loop), *reducing)]
        self.spatial = [loop for loop in self.loops if loop not in self.reduced]
        self.accesses = [node for node in walk(self.body) if isinstance(node, LoadOrStore)]
        self.stores = [node for node in self.accesses if isinstance(node, BufferStore)]

    def over(self, *loops: LoopRV) -> Nest:
        """The same block after some steps, with these loops."""
        return Nest(self.sch, self.block, self.processor, loops)

    def var(self, loop: LoopRV) -> Var:
        return self._loops[loop].loop_var

    def extent(self, *loops: LoopRV) -> Dim:
        return prod(normal_form(self._loops[loop].extent) for loop in loops)

    def length(self, *loops: LoopRV) -> int:
        """How many steps to expect of some loops together."""
        return self.processor.expected(self.extent(*loops))

    def uses(self, part: Any, loop: LoopRV) -> bool:
        """Whether a part of the block depends on a loop."""
        return mentions(self.var(loop), part)

    def span(self, access: LoadOrStore, loop: LoopRV) -> float:
        """How far an access moves in a step of a loop, on average."""
        offset, counter = offset_of(access), self.var(loop)._atom
        if counter not in atoms(offset):
            return 0
        if any(atom.kind == OPAQUE and counter in atom.inner for atom in atoms(offset)):
            return float("inf")
        start: dict[Atom, Dim] = {self.var(other)._atom: 0 for other in self.loops}
        steps = max(2, min(self.length(loop), _PROBE))
        places = [
            self.processor.expected(replace(offset, start | {counter: n})) for n in (0, steps - 1)
        ]
        return abs(places[1] - places[0]) / (steps - 1)

    def divisors(self, loop: LoopRV) -> set[int]:
        """The numbers that indices divide a loop's counter by."""
        found = (atom for access in self.accesses for atom in atoms(offset_of(access)))
        quotients = (atom.args for atom in found if atom.kind == QUOTIENT)
        return {b for a, b in quotients if a == normal_form(self.var(loop)) and isinstance(b, int)}

    def movement(self, part: Any, loop: LoopRV) -> Movement:
        """The worst among the accesses in a part of the block."""
        spans = [self.span(node, loop) for node in walk(part) if isinstance(node, LoadOrStore)]
        longest = max(spans, default=0)
        return Movement.SCATTERED if longest > 2 else Movement.DENSE if longest else Movement.STILL

    def cost(self, accesses: Iterable[LoadOrStore], loop: LoopRV) -> float:
        """Of an element, if a loop runs in vector lanes."""
        spans = [self.span(access, loop) for access in accesses]
        vector = 1 + sum(Movement.SCATTERED if span > 2 else bool(span) for span in spans)
        return vector / min(max(self.length(loop), 1), _PROBE)

    def runs(self, loops: Sequence[LoopRV], part: Any = None) -> list[list[LoopRV]]:
        """The loops in groups that could each be one loop, for the block or a part of it."""
        groups = [[loop] for loop in loops[:1]]
        for inner in loops[1:]:
            if self._continues(groups[-1], inner, self.body if part is None else part):
                groups[-1].append(inner)
            else:
                groups.append([inner])
        return groups

    def _continues(self, outer: list[LoopRV], inner: LoopRV, part: Any) -> bool:
        last = next((loop for loop in reversed(outer) if self.extent(loop) != 1), None)
        if last is None or self.extent(inner) == 1:
            return True
        a, b = self.var(last), self.var(inner)
        if any(x is a or x is b for x in post_order(part, _outside_indices)):
            return False
        for access in (node for node in walk(part) if isinstance(node, LoadOrStore)):
            line = linear_in(offset_of(access), [a, b])
            if line is None or line[1].get(a, 0) != line[1].get(b, 0) * self.extent(inner):
                return False
        return True


def plain_blocks(sch: Schedule) -> list[SBlockRV]:
    """The blocks of the stages that no step has changed, in order."""
    root = sch.get_sblock(sch.mod["main"].body.block.name_hint)
    return [block for block in sch.get_child_blocks(root) if is_plain(sch, block)]


def is_plain(sch: Schedule, block: SBlockRV) -> bool:
    node = sch.get(block)
    steps = (s for s in steps_of(sch.mod["main"]) if getattr(nest_of(s)[1], "block", None) is node)
    return any(map(as_stage, steps))


def _outside_indices(node: Any) -> Sequence[Any]:
    if isinstance(node, LoadOrStore):
        return [node.value] if isinstance(node, BufferStore) else []
    return operands(node)
