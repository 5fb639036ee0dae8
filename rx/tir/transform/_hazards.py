"""The races and reads of unwritten memory that the text of a lowered launch does not rule out.

Barriers keep most accesses apart, and the engine for dependences most others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from rx.arith import Atom, Dim, atoms, replace
from rx.tir._buffer import Buffer
from rx.tir._stmt import (
    For,
    While,
    statements_in,
    stmt_list,
)
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import conflicts, covers_together, keeps_apart, owns
from rx.tir.analysis._varying import Varying
from rx.tir.threads import BARRIER, TURNS, called_by, thread_of
from rx.tir.transform._launches import Launch


class Hazard(NamedTuple):
    """What is not proved of one buffer in one launch."""

    buffer: Buffer
    scope: str
    writes: list[Access]  # All of them.
    meeting: set[Access]  # Two threads may come to one element by these.
    clashing: set[Access]  # The writes by which alone they may give it two values.
    early: set[Access]  # The reads that may come before any write.


class Prover:
    def __init__(self, kernel: Kernel, root: For) -> None:
        self._kernel, self._root, self._launch = kernel, root, Launch.at(root)
        self._depths = {x: len(kernel.place(x).loops) for x in self._launch.loops.values()}
        self._depth = self._depths[root] + len(self._depths)  # Of a thread's statements.
        self._blocks = [loop for loop in self._depths if not thread_of(loop)]
        self._local = self._launch.buffers("local")
        self._varying = cache(lambda loop: Varying(root, [loop.loop_var], self._local))

    def hazards(self) -> Iterator[Hazard]:
        accesses = self._kernel.within(self._launch.body)
        scopes = {b: scope for scope in ("shared", "local") for b in self._launch.buffers(scope)}
        across = conflicts(self._kernel, self._root, self._depths[self._root])
        loops = (stmt for stmt in statements_in(self._root) if isinstance(stmt, For))
        virtual = {name for loop in loops for name in loop.annotations.get(TURNS, ())[1:]}
        for buffer in dict.fromkeys(access.buffer for access in accesses):
            own, scope = [a for a in accesses if a.buffer is buffer], scopes.get(buffer, "global")
            if not all(access.is_direct for access in own):  # A function gets its pointer.
                continue
            writes, meeting = [access for access in own if access.is_write], set[Access]()
            for write in () if scope == "local" else writes:
                # No barrier is added within a statement, or between accesses of one element.
                near = (a for a in own if a.indices == write.indices or _is_beside(a, write))
                group = [write, *(access for access in near if access is not write)]
                meeting.update(() if self._is_safe_in_block(group) else group)
            if scope == "global" and writes and not self._is_safe_in_grid(across[buffer]):
                meeting.update(across[buffer])
            clashing = {
                write
                for write in meeting.intersection(writes)
                if not self._is_safe_in_block([write])
                or (scope == "global" and not self._is_safe_in_grid([write]))
            }
            if buffer.name in virtual:
                meeting, clashing = set(own), set(writes)
            reads = () if scope == "global" else (a for a in own if not a.is_write)
            early = {read for read in reads if not self._is_filled(read, writes, scope)}
            if meeting or early:
                yield Hazard(buffer, scope, writes, meeting, clashing, early)

    def _is_safe_in_grid(self, accesses: Sequence[Access]) -> bool:
        depths = (self._depths[loop] for loop in self._blocks)
        return all(keeps_apart(accesses, depth, depth) for depth in depths)

    def _is_safe_in_block(self, group: Sequence[Access]) -> bool:
        crowds, write = self._launch.crowds, group[0]
        only_stores = not any(_is_beside(access, write) for access in group[1:])
        return all(
            keeps_apart(group, self._depths[loop], self._depths[crowds[0]])
            or (only_stores and self._is_same_along(loop, write))
            for loop in crowds
        )

    def _is_same_along(self, loop: For, write: Access) -> bool:
        """Whether those threads of a loop that store anything store the same."""
        around = enumerate(stmt for stmt in write.place.path if isinstance(stmt, (For, While)))
        return write.node not in self._varying(loop) and all(
            BARRIER in map(called_by, stmt_list(stmt.body)) or owns([write], depth, depth)
            for depth, stmt in islice(around, self._depth, None)
        )

    def _is_filled(self, read: Access, writes: Sequence[Access], scope: str) -> bool:
        threads = {loop.loop_var._atom for loop in self._launch.threads if scope == "shared"}
        in_step = all(threads.isdisjoint(atoms(loop.extent)) for loop in read.place.loops)
        sharers = threads if in_step else set()
        earlier = [write for write in writes if write.order < read.order]
        firsts = (self._in_first_steps(write, read) for write in earlier)
        return any(covers_together(write, read, sharers) for write in chain(earlier, firsts))

    def _in_first_steps(self, write: Access, read: Access) -> Access:
        """The write as it is at the start of the loops that repeat it, as a sum's `init` is."""
        place, home = write.place, self._kernel.declarations[write.buffer]
        start = max(len(home.loops), self._depth)
        loops = place.loops[start : place.shared_depth(read.place)]
        used = {a for dim in (*write.indices, *(x.extent for x in place.loops)) for a in atoms(dim)}
        zeros: dict[Atom, Dim] = {loop.counter: 0 for loop in loops if loop.counter not in used}
        guards = (replace(guard, zeros) for guard in place.guards)
        return write.at(place._replace(guards=tuple(g for g in guards if (g >= 0) is not True)))


def _is_beside(access: Access, write: Access) -> bool:
    return access.place.path[-1] is write.node
