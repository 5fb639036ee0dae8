"""References to the statements of a schedule, and the dependences between blocks, as in TVM."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from rx.arith.nodes import PrimExpr
from rx.ir import IRModule, KindError
from rx.tir._function import PrimFunc
from rx.tir._stmt import For, SBlock, SBlockRealize, SeqStmt, Stmt
from rx.tir.analysis._paths import Path, paths_from
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import INLINE, ROOT, Handle, LoopRV, SBlockRV
from rx.tir.schedule._stages import inputs_of, outputs_of
from rx.tir.schedule._tree import Key, ScheduleError, child_blocks, find, key_of, replaced

__all__ = [
    "BlockScope",
    "DepKind",
    "Dependency",
    "SBlockScope",
    "ScheduleDebugMask",
    "ScheduleState",
    "StmtSRef",
]


class StateSteps(ScheduleBase):
    @property
    def state(self) -> ScheduleState:
        """The module with references into it, which follow the schedule."""
        return ScheduleState(self)

    def get(self, rand_var_or_sref: Handle | PrimExpr | StmtSRef) -> Any:
        """The block, loop or number that a handle stands for now."""
        if isinstance(rand_var_or_sref, StmtSRef):
            return rand_var_or_sref.stmt
        return super().get(rand_var_or_sref)

    def get_sref(self, rand_var_or_stmt: SBlockRV | LoopRV | SBlock | For) -> StmtSRef | None:
        """A reference to a block or loop, which also knows what is around it."""
        handle = rand_var_or_stmt
        if not isinstance(handle, Handle):
            return self.state.get_sref(handle)
        if handle._is_mark:
            return StmtSRef(None, "", handle._key)
        name, stmt = self._resolve(handle, Handle)
        return StmtSRef(self, name, key_of(stmt))


@dataclass(frozen=True, eq=False, repr=False)
class StmtSRef:
    """A block or loop of one schedule. Its `stmt` is None once a step has replaced it."""

    _sch: ScheduleBase | None
    _func_name: str
    _key: Key

    @staticmethod
    def inline_mark() -> StmtSRef:
        """The place of a block that is to be inlined."""
        return StmtSRef(None, "", INLINE)

    @staticmethod
    def root_mark() -> StmtSRef:
        """The place of a block that is to stay where it is."""
        return StmtSRef(None, "", ROOT)

    @property
    def stmt(self) -> SBlock | For | None:
        stmt = next(reversed(self._path()), None)
        return stmt.block if isinstance(stmt, SBlockRealize) else stmt

    @property
    def parent(self) -> StmtSRef | None:
        """The loop or block around it."""
        around = (s for s in reversed(self._path()[:-1]) if isinstance(s, (For, SBlockRealize)))
        return next(map(self._beside, around), None)

    @property
    def seq_index(self) -> int:
        """Its position in a sequence, or -1 if it is in none."""
        parent, stmt = (None, None, *self._path())[-2:]
        return parent.seq.index(stmt) if isinstance(parent, SeqStmt) else -1

    def same_as(self, other: object) -> bool:
        return isinstance(other, StmtSRef) and other._identity() == self._identity()

    __eq__ = same_as

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"StmtSRef({getattr(self._key, 'name', self._key)!r})"

    def _identity(self) -> tuple[Any, ...]:
        key = self._key if isinstance(self._key, str) else id(self._key)
        return self._sch, self._func_name, key

    def _beside(self, stmt: For | SBlockRealize) -> StmtSRef:
        return StmtSRef(self._sch, self._func_name, key_of(stmt))

    def _path(self) -> Path:
        try:
            return find(self._sch._func(self._func_name).body, self._key) if self._sch else ()
        except ScheduleError:
            return ()

    def _located(self) -> tuple[ScheduleBase, Path]:
        if self._sch is None or not (path := self._path()):
            raise ScheduleError(f"{self!r} refers to no statement")
        return self._sch, path


class DepKind(IntEnum):
    """A read after a write, a write after a write, or a write after a read."""

    RAW = 0
    WAW = 1
    WAR = 2
    OPAQUE = 3


class Dependency(NamedTuple):
    """The block `dst` must come after the block `src`."""

    src: StmtSRef
    dst: StmtSRef
    kind: DepKind


class SBlockScope:
    """The dependences among the outermost blocks inside one, by the buffers that they touch."""

    def __init__(self, block: StmtSRef) -> None:
        sch, path = block._located()
        kernel = sch._kernel(block._func_name)
        self._dependences: list[Dependency] = []
        earlier: list[tuple[StmtSRef, set[Any], set[Any]]] = []
        for *_, child in child_blocks(path):
            dst, writes = block._beside(child), set(outputs_of(kernel, child))
            reads = {read.buffer for read in inputs_of(kernel, child)}
            for src, read, written in earlier:
                meetings = zip(
                    DepKind, (written & reads, written & writes, read & writes), strict=False
                )
                self._dependences += (Dependency(src, dst, kind) for kind, met in meetings if met)
            earlier.append((dst, reads, writes))

    def get_deps_by_src(self, block: StmtSRef) -> list[Dependency]:
        return [dependence for dependence in self._dependences if dependence.src == block]

    def get_deps_by_dst(self, block: StmtSRef) -> list[Dependency]:
        return [dependence for dependence in self._dependences if dependence.dst == block]


BlockScope = SBlockScope  # The name before TVM 0.25.


class ScheduleDebugMask(IntEnum):
    """TVM's checks of its own tables. rx keeps no such tables."""

    VERIFY_SREF_TREE = 1
    VERIFY_CACHED_FLAGS = 2


class ScheduleState:
    """A module whose blocks and loops can be referred to, and replaced by hand."""

    def __init__(
        self,
        mod: PrimFunc | IRModule | ScheduleBase,
        *,
        debug_mask: str | int = "none",
        enable_check: bool = True,
    ) -> None:
        """References are always right, whatever `debug_mask` and `enable_check` say."""
        self._sch = mod if isinstance(mod, ScheduleBase) else ScheduleBase(mod)

    @property
    def mod(self) -> IRModule:
        return self._sch.mod

    def get_sref(self, stmt: SBlock | For) -> StmtSRef | None:
        """The reference to a block or loop, if it is in the module as that is now."""
        if not isinstance(stmt, (SBlock, For)):
            raise KindError(f"expected a block or loop, got a {type(stmt).__name__}")
        for name, func in self.mod.by_name.items():
            for *_, found in paths_from((func.body,)) if isinstance(func, PrimFunc) else ():
                if getattr(found, "block", found) is stmt:
                    return StmtSRef(self._sch, name, key_of(stmt))
        return None

    def get_sblock_scope(self, block_sref: StmtSRef) -> SBlockScope:
        return SBlockScope(block_sref)

    get_block_scope = get_sblock_scope  # The name before TVM 0.25.

    def replace(self, src_sref: StmtSRef, tgt_stmt: Stmt, block_sref_reuse: Any = None) -> None:
        """Put another statement in the place of one. This is no step: nothing checks or traces it.

        A reference follows a block that keeps its first axis, whatever `block_sref_reuse` says.
        """
        sch, path = src_sref._located()
        if isinstance(tgt_stmt, SBlock):
            if not isinstance(path[-1], SBlockRealize):
                raise KindError("a block cannot replace a loop", "wrap it in an `SBlockRealize`")
            tgt_stmt = path[-1]._replace(block=tgt_stmt)
        sch._commit(src_sref._func_name, replaced(path, tgt_stmt))
