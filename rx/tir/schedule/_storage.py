"""Where a temporary is kept."""

from __future__ import annotations

from typing import Any

from rx.arith.nodes import Var
from rx.ir import PointerType, PrimType, rewrite, suggest
from rx.tir._buffer import Buffer
from rx.tir._inspect import walk
from rx.tir._stmt import MatchBufferRegion, Stmt
from rx.tir.schedule._base import ScheduleBase, chosen_buffer
from rx.tir.schedule._handles import Block
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import ScheduleError

# A scope is one of these, perhaps with a dot and more, as in "shared.dyn".
_SCOPES = "global shared warp local wmma m16n8k8 metal amx texture".split()


class StorageSteps(ScheduleBase):
    @step("SetScope", "block")
    def set_scope(self, block: Block, buffer_index: int | str | Buffer, storage_scope: str) -> None:
        """Keep a temporary that the block writes in other memory, such as "shared" or "local"."""
        name, realize = self._block(block)
        kernel, writes = self._kernel(name), realize.block.writes
        buffer = chosen_buffer(realize, "writes", buffer_index)
        self._record(buffer_index=[region.buffer for region in writes].index(buffer))
        if buffer not in kernel.declarations:
            raise ScheduleError(f"`{buffer.name}` is no temporary", "use `cache_write`")
        if storage_scope.partition(".")[0] not in _SCOPES:
            raise ScheduleError(f"{storage_scope!r} is no scope", suggest(storage_scope, _SCOPES))
        if storage_scope != buffer.storage_scope:
            self._commit(name, _in_scope(kernel.func.body, buffer, storage_scope))


def _in_scope(body: Stmt, buffer: Buffer, scope: str) -> Stmt:
    """The body with a buffer, and its views, in another scope."""
    pointers: dict[Var, Var] = {}

    def move(moved: Buffer) -> None:
        pointer = PointerType(PrimType(moved.dtype), scope)
        pointers[moved.data] = Var(f"{moved.name}_{scope}", pointer)

    move(buffer)
    for node in walk(body):
        if isinstance(node, MatchBufferRegion) and node.source.buffer.data in pointers:
            move(node.buffer)

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, Buffer) and old.data in pointers:
            return new._replace(name=f"{old.name}_{scope}", storage_scope=scope)
        return pointers.get(old, old) if isinstance(old, Var) else new

    return rewrite(body, change)  # type: ignore[no-any-return]
