"""Finding blocks and loops, references to them, and the dependences between blocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from rx.arith.nodes import PrimExpr
from rx.ir import IRModule, KindError
from rx.tir._function import PrimFunc
from rx.tir._stmt import For, SBlock, SBlockRealize, SeqStmt, Stmt
from rx.tir.analysis._accesses import Access, Kernel
from rx.tir.analysis._dependence import covers_together
from rx.tir.analysis._paths import Path, is_within, paths_from, shared_length
from rx.tir.analysis._sweep import new_atom
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._compute_at import is_shared_by
from rx.tir.schedule._instruction import step
from rx.tir.schedule._stages import inputs_of, outputs_of, readers_of
from rx.tir.schedule._tree import (
    INLINE,
    ROOT,
    Block,
    Handle,
    Key,
    LoopRV,
    SBlockRV,
    ScheduleError,
    block_around,
    block_handles,
    child_blocks,
    find,
    key_of,
    loop_handle,
    own_loops,
    replaced,
)

__all__ = [
    "BlockScope",
    "CachedFlags",
    "DepKind",
    "Dependency",
    "SBlockDependenceInfo",
    "SBlockScope",
    "ScheduleDebugMask",
    "ScheduleState",
    "StmtSRef",
]


class QuerySteps(ScheduleBase):
    @step("GetSBlock", pure=True)
    def get_sblock(self, name: str, func_name: str | None = None) -> SBlockRV:
        """The block of this name, in the kernel `func_name` or the one being worked on."""
        block = self._named(name, func_name)
        self._record(func_name=block._func_name)
        return block

    get_block = get_sblock  # The name before TVM 0.25.

    @step("GetLoops", "block", pure=True)
    def get_loops(self, block: Block) -> list[LoopRV]:
        """The loops between a block and the block around it, from the outside in."""
        name, realize = self._block(block)
        loops = own_loops(self._kernel(name).place(realize).path)
        return [loop_handle(name, loop.loop_var) for loop in loops]

    @step("GetChildBlocks", "block_or_loop", pure=True)
    def get_child_blocks(self, block_or_loop: SBlockRV | LoopRV) -> list[SBlockRV]:
        """The outermost blocks inside a block or loop."""
        name, stmt = self._resolve(block_or_loop, Handle)
        return block_handles(name, child_blocks(self._kernel(name).place(stmt).path))

    @step("GetProducers", "block", pure=True)
    def get_producers(self, block: Block) -> list[SBlockRV]:
        """The earlier blocks beside this one that write what it reads."""
        name, realize = self._block(block)
        kernel = self._kernel(name)
        reads = inputs_of(kernel, realize)
        writes = [w for r in reads for w in kernel.writes(r.buffer) if w.order < r.order]
        return self._siblings(name, realize, [write.place.path for write in writes])

    @step("GetConsumers", "block", pure=True)
    def get_consumers(self, block: Block) -> list[SBlockRV]:
        """The blocks beside this one that read what it writes."""
        name, realize = self._block(block)
        reads = readers_of(self._kernel(name), realize)
        return self._siblings(name, realize, [read.place.path for read in reads])

    @step("GetOutputBlocks", "scope_block", pure=True)
    def get_output_blocks(self, scope_block: Block) -> list[SBlockRV]:
        """The blocks just inside one that write buffers from outside it."""
        name, realize = self._block(scope_block)
        kernel = self._kernel(name)
        outputs = set(outputs_of(kernel, realize))
        blocks = child_blocks(kernel.place(realize).path)
        return block_handles(name, (p for p in blocks if outputs & set(outputs_of(kernel, p[-1]))))

    def _siblings(self, name: str, realize: Stmt, paths: Sequence[Path]) -> list[SBlockRV]:
        """The other blocks of a block's scope that the paths lead through."""
        scope = block_around(self._kernel(name).place(realize).path)
        blocks = [path for path in child_blocks(scope) if path[-1] is not realize] if scope else []
        return block_handles(name, (b for b in blocks if any(is_within(p, b[-1]) for p in paths)))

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
        key = self._sch._first_key(self._func_name, self._key) if self._sch else self._key
        return self._sch, self._func_name, key if isinstance(key, str) else id(key)

    def _beside(self, stmt: For | SBlockRealize) -> StmtSRef:
        return StmtSRef(self._sch, self._func_name, key_of(stmt))

    def _path(self) -> Path:
        sch, name = self._sch, self._func_name
        try:
            return find(sch._func(name).body, sch._key_now(name, self._key)) if sch else ()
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


class CachedFlags(NamedTuple):
    """What TVM notes about a block. Each is false where rx cannot prove it."""

    affine_binding: bool  # Its axes only split and fuse its loops.
    region_cover: bool  # What it reads from earlier blocks is all written by one of them.
    stage_pipeline: bool  # That is so for the blocks inside, and none overwrites another's input.


def _is_affine(kernel: Kernel, realize: SBlockRealize) -> bool:
    place = kernel.place(realize)
    scope = block_around(place.path)
    values = [kernel.dimension(axis.var) for axis in realize.block.iter_vars]
    sweep = kernel.sweep(place, len(kernel.place(scope[-1]).loops) if scope else 0, values)
    return sweep.box([new_atom().poly for _ in values]) is not None


def _is_covered(kernel: Kernel, realize: SBlockRealize) -> bool:
    scope = block_around(kernel.place(realize).path)
    own = kernel.within(realize)
    others = [a for a in kernel.within(scope[-1]) if a.is_write and a not in own] if scope else []
    for read in inputs_of(kernel, realize):
        writes = [w for w in others if w.buffer is read.buffer and w.order < read.order]
        if writes and not any(_fills(write, read) for write in writes):
            return False
    return True


def _fills(write: Access, read: Access) -> bool:
    """As `covers`, where threads that share a buffer write it together."""
    shared = write.place.path[: shared_length(write.place.path, read.place.path)]
    threads = {loop.loop_var._atom for loop in shared if is_shared_by(loop, [read])}
    return covers_together(write, read, threads)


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
        if not isinstance(mod, ScheduleBase):
            mod = ScheduleBase(mod, debug_mask=debug_mask, enable_check=enable_check)
        self._sch = mod
        self.debug_mask, self.enable_check = mod._checks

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

    def _get_cached_flags(self, block_sref: StmtSRef) -> CachedFlags:
        sch, path = block_sref._located()
        kernel = sch._kernel(block_sref._func_name)
        kinds = {dependence.kind for dependence in SBlockScope(block_sref)._dependences}
        inside = (_is_covered(kernel, child[-1]) for child in child_blocks(path))
        is_pipeline = DepKind.WAR not in kinds and all(inside)
        return CachedFlags(_is_affine(kernel, path[-1]), _is_covered(kernel, path[-1]), is_pipeline)

    def replace(
        self,
        src_sref: StmtSRef,
        tgt_stmt: Stmt,
        block_sref_reuse: Mapping[SBlock, SBlock] | None = None,
    ) -> None:
        """Put another statement in the place of one. This is no step: nothing checks or traces it.

        A reference follows a block that keeps its first axis, or that `block_sref_reuse` maps.
        """
        sch, path = src_sref._located()
        if isinstance(tgt_stmt, SBlock):
            if not isinstance(path[-1], SBlockRealize):
                raise KindError("a block cannot replace a loop", "wrap it in an `SBlockRealize`")
            tgt_stmt = path[-1]._replace(block=tgt_stmt)
        sch._commit(src_sref._func_name, replaced(path, tgt_stmt), (block_sref_reuse or {}).items())


SBlockDependenceInfo = ScheduleState  # TVM has this part of a state by itself too.
