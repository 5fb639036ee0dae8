"""What may differ between the threads that run one body."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from rx.arith.nodes import Var
from rx.tir._buffer import Buffer
from rx.tir._inspect import expressions_of, walk
from rx.tir._stmt import Bind, BufferStore, Evaluate, For, Stmt
from rx.tir.analysis._paths import paths_from


class Varying:
    """The values that depend on some `counters`, when each thread has its own `private` buffers.

    Threads that read one element of any other buffer get one value.
    """

    def __init__(self, body: Stmt, counters: Iterable[Var], private: Collection[Buffer]) -> None:
        self.variables = set(counters)  # A buffer is among them by its `data`.
        self._inputs: dict[int, set[Var]] = {}
        own, flows = {buffer.data for buffer in private}, []
        for *around, stmt in paths_from((body,)):
            nodes = walk(*expressions_of(stmt))
            inputs = self._inputs[id(stmt)] = {n for n in nodes if isinstance(n, Var)}
            inputs |= {node.data for node in nodes if isinstance(node, Buffer)}
            if isinstance(stmt, (Bind, For)):
                flows.append((inputs, {stmt.var if isinstance(stmt, Bind) else stmt.loop_var}))
            elif isinstance(stmt, (BufferStore, Evaluate)):
                written = {stmt.buffer.data} if isinstance(stmt, BufferStore) else inputs
                control = (self._inputs[id(outer)] for outer in around)
                flows.append((inputs.union(*control), written & own))
        while news := [b for a, b in flows if a & self.variables and not b <= self.variables]:
            self.variables.update(*news)

    def __contains__(self, stmt: Stmt) -> bool:
        """Whether a statement's own expressions vary, or the buffer that it stores to."""
        if isinstance(stmt, BufferStore) and stmt.buffer.data in self.variables:
            return True
        return not self.variables.isdisjoint(self._inputs[id(stmt)])
