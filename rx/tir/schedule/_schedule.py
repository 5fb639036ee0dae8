"""The schedule: handles, the trace, and a method for each step."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from random import Random
from typing import Any, TypeAlias, TypeVar, cast

from rx.arith import substitute
from rx.arith.builders import convert
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.ir import Attrs, IRModule, KindError, count, suggest
from rx.tir._buffer import Buffer, BufferRegion
from rx.tir._function import PrimFunc
from rx.tir._inspect import jumps_in
from rx.tir._stmt import For, ForKind, SBlock, SBlockRealize, Stmt
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._paths import Path, is_within, paths_from
from rx.tir.schedule import _cache, _compute_at, _inline, _loops, _reduction, _sampling
from rx.tir.schedule._scope import scope_of
from rx.tir.schedule._stages import inputs_of, outputs_of, readers_of
from rx.tir.schedule._trace import Handle, Instruction, LoopRV, SBlockRV, Trace
from rx.tir.schedule._tree import (
    ScheduleError,
    block_around,
    child_blocks,
    find,
    key_of,
    name_of,
    replaced,
)

__all__ = ["Schedule"]

Block: TypeAlias = SBlockRV | str
Method = TypeVar("Method", bound=Callable[..., Any])


def _step(method: Method) -> Method:
    """Enter a method's calls in the trace, and its name in the errors that it raises."""
    signature = inspect.signature(method)

    @wraps(method)
    def traced(self: Schedule, *args: Any, **kwargs: Any) -> Any:
        try:
            result = method(self, *args, **kwargs)
        except ScheduleError as error:
            raise ScheduleError(f"{method.__name__}: {error.message}", error.remedy) from None
        named = signature.bind(self, *args, **kwargs).arguments
        listed = named.pop("loops", None) or named.pop("ordered_loops", ())
        given = {key: value for key, value in named.items() if key not in ("self", "decision")}
        self._insts.append(Instruction(method.__name__, listed, given, result))
        if self._decision is not None:
            self._decisions[self._insts[-1]], self._decision = self._decision, None
        return result

    return cast(Method, traced)


class Schedule:
    """Changes the loops of a module's kernels, one step at a time. `mod` is the result so far.

    A step that could change what a kernel computes raises `ScheduleError`, and changes nothing.
    """

    def __init__(
        self,
        mod: PrimFunc | IRModule,
        *,
        seed: int | None = None,
        debug_mask: str | int = "none",
        error_render_level: str = "detail",
        enable_check: bool = True,
    ) -> None:
        """A lone kernel becomes "main".

        Every step is checked and every error is given in full, whatever `debug_mask`,
        `enable_check` and `error_render_level` say.
        """
        if not isinstance(mod, (PrimFunc, IRModule)):
            raise KindError(f"a schedule needs a kernel or a module, not a {type(mod).__name__}")
        self._mod = mod.clone() if isinstance(mod, IRModule) else IRModule({"main": mod})
        names = [name for name, f in self._mod.by_name.items() if isinstance(f, PrimFunc)]
        self._working_on = "main" if "main" in names else names[0] if len(names) == 1 else None
        self._kernels: dict[str, Kernel] = {}
        self._insts: list[Instruction] = []
        self._decisions: dict[Instruction, Any] = {}
        self._decision: Any = None  # Of the step under way.
        self._samples: dict[Var, int] = {}
        self.seed(seed)

    @property
    def mod(self) -> IRModule:
        """The module as it is now. Later steps leave it alone."""
        return self._mod.clone()

    @property
    def trace(self) -> Trace:
        """The steps so far."""
        return Trace(self._insts, self._decisions)

    @property
    def func_working_on(self) -> Any:
        """The kernel in which `get_block` looks by default, or None."""
        return self._working_on and self._mod.get_global_var(self._working_on)

    def work_on(self, func_name: str) -> None:
        """Choose the kernel in which `get_block` looks by default."""
        self._kernel(func_name)
        self._working_on = func_name

    def copy(self) -> Schedule:
        """A schedule that goes on by itself from here. Handles are valid in both."""
        other = copy.copy(self)
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        other.seed(self.fork_seed())
        return other

    def seed(self, seed: int | None) -> None:
        """Restart the random choices. None and -1 choose a seed at random."""
        self._random = Random(None if seed == -1 else seed)

    def fork_seed(self) -> int:
        """A seed for another schedule."""
        return self._random.randrange(1, 2**31)

    def show(self, *args: Any, **kwargs: Any) -> None:
        """Print the module and the trace."""
        self._mod.show(*args, **kwargs)
        self.trace.show()

    def get(self, rand_var_or_sref: SBlockRV | LoopRV | PrimExpr) -> Any:
        """The block, loop or number that a handle stands for now."""
        if not isinstance(rand_var_or_sref, Handle):
            value = self._value(rand_var_or_sref)
            return value.value if isinstance(value, IntImm) else value
        stmt = self._resolve(rand_var_or_sref, Handle)[1]
        return stmt.block if isinstance(stmt, SBlockRealize) else stmt

    @_step
    def get_sblock(self, name: str, func_name: str | None = None) -> SBlockRV:
        """The block of this name, in the kernel `func_name` or the one being worked on."""
        return self._named(name, func_name)

    get_block = get_sblock  # The name before TVM 0.25.

    @_step
    def get_loops(self, block: Block) -> list[LoopRV]:
        """The loops between a block and the block around it, from the outside in."""
        name, realize = self._block(block)
        path = self._kernel(name).place(realize).path
        loops = (stmt for stmt in path[len(block_around(path)) :] if isinstance(stmt, For))
        return [_loop_handle(name, loop.loop_var) for loop in loops]

    @_step
    def get_child_blocks(self, block_or_loop: SBlockRV | LoopRV) -> list[SBlockRV]:
        """The outermost blocks inside a block or loop."""
        name, stmt = self._resolve(block_or_loop, Handle)
        return _block_handles(name, child_blocks(self._kernel(name).place(stmt).path))

    @_step
    def get_producers(self, block: Block) -> list[SBlockRV]:
        """The earlier blocks beside this one that write what it reads."""
        name, realize = self._block(block)
        kernel = self._kernel(name)
        reads = inputs_of(kernel, realize)
        writes = [w for r in reads for w in kernel.writes(r.buffer) if w.order < r.order]
        return self._siblings(name, realize, [write.place.path for write in writes])

    @_step
    def get_consumers(self, block: Block) -> list[SBlockRV]:
        """The blocks beside this one that read what it writes."""
        name, realize = self._block(block)
        reads = readers_of(self._kernel(name), realize)
        return self._siblings(name, realize, [read.place.path for read in reads])

    @_step
    def get_output_blocks(self, scope_block: Block) -> list[SBlockRV]:
        """The blocks just inside one that write buffers from outside it."""
        name, realize = self._block(scope_block)
        kernel = self._kernel(name)
        outputs = set(outputs_of(kernel, realize))
        blocks = child_blocks(kernel.place(realize).path)
        return _block_handles(name, (p for p in blocks if outputs & set(outputs_of(kernel, p[-1]))))

    @_step
    def sample_perfect_tile(
        self,
        loop: LoopRV,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int] | None = None,
    ) -> list[PrimExpr]:
        """`n` random factors for `split`, whose product is the loop's extent."""
        stmt = self._resolve(loop, LoopRV)[1]
        self._decision = _sampling.perfect_tile(
            self._random, stmt, n, max_innermost_factor, decision
        )
        return list(map(self._sample, self._decision))

    @_step
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> PrimExpr:
        """One of the candidates at random. A decision is a position among them."""
        self._decision = _sampling.categorical(self._random, len(candidates), probs, decision)
        return self._sample(candidates[self._decision])

    @_step
    def split(
        self,
        loop: LoopRV,
        factors: Sequence[int | PrimExpr | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        """Make nested loops of these extents out of one. One factor may be None, for the rest.

        If they overshoot, blocks get a predicate, unless `disable_predication` promises that a
        symbolic extent divides evenly.
        """
        name, stmt = self._resolve(loop, LoopRV)
        if not isinstance(factors, (list, tuple)):
            raise KindError(f"the factors must be a list such as [None, 4], not {factors!r}")
        values = list(map(self._factor, factors))
        options = preserve_unit_iters, not disable_predication
        body, variables = _loops.split(self._kernel(name), stmt, values, *options)
        self._commit(name, body)
        return [_loop_handle(name, var) for var in variables]

    @_step
    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        """Make one loop out of directly nested ones, listed from the outside in."""
        name, stmts = self._loops(loops)
        body, var = _loops.fuse(self._kernel(name), stmts, preserve_unit_iters)
        self._commit(name, body)
        return _loop_handle(name, var)

    @_step
    def reorder(self, *ordered_loops: LoopRV) -> None:
        """Put loops of one nest in this order. Those that are not listed keep their places."""
        if ordered_loops:
            name, stmts = self._loops(ordered_loops)
            scope, path = scope_of(self._kernel(name), *stmts)
            self._commit(name, replaced(path, _loops.reorder(scope, stmts)))

    @_step
    def parallel(self, loop: LoopRV) -> None:
        """Share a loop between threads. Its iterations must be independent."""
        self._mark(loop, ForKind.PARALLEL)

    @_step
    def vectorize(self, loop: LoopRV) -> None:
        """Run a loop in the lanes of vector instructions. Its iterations must be independent."""
        self._mark(loop, ForKind.VECTORIZED)

    @_step
    def unroll(self, loop: LoopRV) -> None:
        """Write out a loop's body once for each iteration."""
        self._mark(loop, ForKind.UNROLLED)

    @_step
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """Make a loop run over a GPU's threads or blocks. Its iterations must be independent."""
        self._mark(loop, ForKind.THREAD_BINDING, thread_axis)

    @_step
    def compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a block into a loop of its consumers, to compute what each iteration reads.

        `index` is its position in the loop: -1 for the last possible, -2 for the first.
        """
        self._move(_compute_at.compute_at, block, loop, preserve_unit_loops, index)

    @_step
    def reverse_compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a block into a loop of its producers, to use what each iteration finishes."""
        self._move(_compute_at.reverse_compute_at, block, loop, preserve_unit_loops, index)

    @_step
    def compute_inline(self, block: Block) -> None:
        """Remove a block that defines a temporary, and use its formula wherever that is read."""
        name, realize = self._block(block)
        self._commit(name, _inline.compute_inline(self._kernel(name), realize))

    @_step
    def reverse_compute_inline(self, block: Block) -> None:
        """Remove an element-wise block, and let its only producer compute its result."""
        name, realize = self._block(block)
        self._commit(name, _inline.reverse_compute_inline(self._kernel(name), realize))

    @_step
    def decompose_reduction(self, block: Block, loop: LoopRV) -> SBlockRV:
        """Move a block's `init` into a block of its own just before the loop, and give that."""
        name, realize, stmt = self._pair(block, loop)
        scope, path = scope_of(self._kernel(name), realize, stmt)
        body, start = _reduction.decompose_reduction(scope, realize, stmt)
        self._commit(name, replaced(path, body))
        return _block_handle(name, start.block)

    @_step
    def cache_read(
        self,
        block: Block,
        read_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> SBlockRV:
        """Read one of a block's inputs from a new copy, and give the block that makes the copy."""
        return self._cached("reads", block, read_buffer_index, storage_scope, consumer_blocks)

    @_step
    def cache_write(
        self,
        block: Block,
        write_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> SBlockRV:
        """Write one of a block's outputs to a new buffer, and give the block that copies back."""
        return self._cached("writes", block, write_buffer_index, storage_scope, consumer_blocks)

    @_step
    def annotate(self, block_or_loop: SBlockRV | LoopRV, ann_key: str, ann_val: Any) -> None:
        """Attach a note to a block or loop, for whatever reads the kernel later."""
        value = self.get(ann_val) if isinstance(ann_val, PrimExpr) else ann_val
        self._annotated(block_or_loop, {**self.get(block_or_loop).annotations, ann_key: value})

    @_step
    def storage_align(
        self, block: Block, buffer_index: int, axis: int, factor: int, offset: int
    ) -> None:
        """Note for a GPU's compiler that a stride of an output should be `offset` mod `factor`."""
        handle = self._named(block, None) if isinstance(block, str) else block
        realize = self._block(handle)[1]
        buffer = _chosen(realize.block.writes, buffer_index, f"{name_of(realize)} writes")
        if axis not in range(-len(buffer.shape), len(buffer.shape)) or factor <= 0:
            raise ScheduleError(f"`{buffer.name}` cannot be aligned to {factor} on axis {axis}")
        notes, place = realize.block.annotations, (buffer_index, axis % len(buffer.shape))
        others = [note for note in notes.get("buffer_dim_align", ()) if note[:2] != place]
        self._annotated(handle, {**notes, "buffer_dim_align": [*others, (*place, factor, offset)]})

    @_step
    def unannotate(self, block_or_loop: SBlockRV | LoopRV, ann_key: str) -> None:
        """Remove a note."""
        notes = dict(self.get(block_or_loop).annotations.items())
        if notes.pop(ann_key, None) is None:
            raise ScheduleError(f"there is no annotation {ann_key!r}", suggest(ann_key, notes))
        self._annotated(block_or_loop, notes)

    def _kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            if not isinstance(self._mod[name], PrimFunc):
                raise KindError(f"`{name}` is a graph-level function, which has no loops")
            if jumps := jumps_in(self._mod[name].body):
                raise ScheduleError(f"`{name}` has a `{min(jumps)}`, which ties it to its loops")
            self._kernels[name] = Kernel(self._mod[name])
        return self._kernels[name]

    def _commit(self, name: str, body: Stmt) -> None:
        confused = _loops.confused_threads(body)
        if confused and len(confused) > len(_loops.confused_threads(self._mod[name].body)):
            outer, inner = confused[-1]
            raise ScheduleError(
                f"{name_of(inner)} would depend on {name_of(outer)}, though both are "
                f"{inner.thread_binding}",
                'bind the outer loop before `compute_at`, and make the copy "shared"',
            )
        self._mod[name] = self._kernels.pop(name).func.with_body(body)

    def _named(self, name: str, func_name: str | None) -> SBlockRV:
        func_name = func_name or self._working_on
        if func_name is None:
            raise ScheduleError(
                "the module does not have just one kernel", "pass `func_name`, or call `work_on`"
            )
        stmts = (path[-1] for path in paths_from((self._kernel(func_name).func.body,)))
        blocks = [stmt for stmt in stmts if isinstance(stmt, SBlockRealize)]
        found = [realize for realize in blocks if realize.block.name_hint == name]
        if len(found) != 1:
            names = [realize.block.name_hint for realize in blocks]
            raise ScheduleError(
                f"`{func_name}` has {count(len(found), 'block')} named {name!r}",
                f"its blocks are {', '.join(names)}" if names else "write `with T.sblock(name)`",
            )
        return _block_handle(func_name, found[0].block)

    def _resolve(self, handle: Any, kind: type[Handle]) -> tuple[str, Any]:
        if not isinstance(handle, kind):
            wanted = {LoopRV: "a loop from `get_loops`", SBlockRV: "a block or its name"}
            raise KindError(f"expected {wanted.get(kind, 'a block or loop')}, got {handle!r}")
        return handle._func_name, find(self._kernel(handle._func_name).func.body, handle._key)[-1]

    def _block(self, block: Block) -> tuple[str, Any]:
        return self._resolve(
            self._named(block, None) if isinstance(block, str) else block, SBlockRV
        )

    def _loops(self, loops: Sequence[LoopRV]) -> tuple[str, list[For]]:
        found = [self._resolve(loop, LoopRV) for loop in loops]
        if len({name for name, _ in found}) != 1:
            raise ScheduleError("give one or more loops, all of the same kernel")
        return found[0][0], [stmt for _, stmt in found]

    def _pair(self, block: Block, loop: LoopRV) -> tuple[str, SBlockRealize, For]:
        (name, realize), (other, stmt) = self._block(block), self._resolve(loop, LoopRV)
        if name != other:
            raise ScheduleError(f"the block is in `{name}`, but the loop is in `{other}`")
        return name, realize, stmt

    def _siblings(self, name: str, realize: Stmt, paths: Sequence[Path]) -> list[SBlockRV]:
        """The other blocks of a block's scope that the paths lead through."""
        scope = block_around(self._kernel(name).place(realize).path)
        blocks = [path for path in child_blocks(scope) if path[-1] is not realize] if scope else []
        return _block_handles(name, (b for b in blocks if any(is_within(p, b[-1]) for p in paths)))

    def _sample(self, value: int) -> Var:
        var = Var(f"v{len(self._samples)}", "int32")
        self._samples[var] = value
        return var

    def _value(self, expr: Any) -> PrimExpr:
        return substitute(convert(expr), self._samples)  # type: ignore[no-any-return]

    def _factor(self, factor: Any) -> PrimExpr | None:
        if factor is None or (isinstance(factor, Var) and self._samples.get(factor) == -1):
            return None
        if not (value := self._value(factor)).dtype.is_int:
            raise KindError(f"a factor must be an integer or None, not {factor!r}")
        return value

    def _mark(self, loop: LoopRV, kind: ForKind, thread: str | None = None) -> None:
        name, stmt = self._resolve(loop, LoopRV)
        scope, path = scope_of(self._kernel(name), stmt)
        self._commit(name, replaced(path, _loops.mark(scope, stmt, kind, thread)))

    def _move(self, step: Callable[..., Stmt], block: Block, loop: LoopRV, *options: Any) -> None:
        name, realize, stmt = self._pair(block, loop)
        scope, path = scope_of(self._kernel(name), realize, stmt)
        self._commit(name, replaced(path, step(scope, realize, stmt, *options)))

    def _annotated(self, handle: SBlockRV | LoopRV, notes: dict[str, Any]) -> None:
        name, stmt = self._resolve(handle, Handle)
        new = self.get(handle)._replace(annotations=Attrs(notes))
        new = stmt._replace(block=new) if isinstance(new, SBlock) else new
        self._commit(name, replaced(self._kernel(name).place(stmt).path, new))

    def _cached(
        self, side: str, block: Block, which: Any, scope: str, consumers: Sequence[Block] | None
    ) -> SBlockRV:
        name, realize = self._block(block)
        buffer = _chosen(getattr(realize.block, side), which, f"{name_of(realize)} {side}")
        users = [self._block(consumer)[1] for consumer in consumers or ()]
        make = _cache.cache_read if side == "reads" else _cache.cache_write
        body, copier = make(self._kernel(name), realize, buffer, scope, users)
        self._commit(name, body)
        return _block_handle(name, copier)


def _chosen(regions: Sequence[BufferRegion], which: Any, subject: str) -> Buffer:
    """The buffer of one of the regions, by its position, by its name or as itself."""
    buffers = [region.buffer for region in regions]
    for position, buffer in enumerate(buffers):
        if which is buffer or which in (position, buffer.name):
            return buffer
    listed = ", ".join(f"{n}: {buffer.name}" for n, buffer in enumerate(buffers))
    raise ScheduleError(f"{subject} no buffer {which!r}", listed and f"choose from {listed}")


def _loop_handle(func_name: str, var: Var) -> LoopRV:
    return LoopRV(func_name, var, var.name)


def _block_handle(func_name: str, block: SBlock) -> SBlockRV:
    return SBlockRV(func_name, key_of(block), block.name_hint)


def _block_handles(func_name: str, paths: Iterable[Path]) -> list[SBlockRV]:
    return [_block_handle(func_name, path[-1].block) for path in paths]
