"""The state of a schedule, on which each family of steps builds, and what no step may do to it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any, TypeAlias, TypeVar

from rx.arith import substitute, variables_in
from rx.arith.builders import convert
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.ir import ArgumentError, IRModule, KindError, count, suggest
from rx.tir._buffer import SCOPES, Buffer
from rx.tir._function import PrimFunc
from rx.tir._inspect import LoadOrStore, jumps_in, mentions, walk
from rx.tir._stmt import For, SBlock, SBlockRealize, Stmt, statements_in
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._dependence import carried_buffer
from rx.tir.analysis._paths import Path, is_within, paths_from
from rx.tir.schedule._instruction import KINDS, Instruction, InstructionKind, plain, step
from rx.tir.schedule._trace import Trace
from rx.tir.schedule._tree import (
    Block,
    Handle,
    HandleError,
    Key,
    LoopRV,
    NoSuchBuffer,
    SBlockRV,
    ScheduleError,
    block_handle,
    find,
    key_of,
    name_of,
    replaced,
)
from rx.tir.threads import tag_of

Derived = TypeVar("Derived", bound="ScheduleBase")
AnyBlock: TypeAlias = SBlockRealize | SBlock


class ScheduleBase:
    """The module, the trace, and what handles stand for."""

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
        if error_render_level not in ("detail", "fast", "none"):
            raise ArgumentError(f"there is no `error_render_level` {error_render_level!r}")
        if not isinstance(mod, (PrimFunc, IRModule)):
            raise KindError(f"a schedule needs a kernel or a module, not a {type(mod).__name__}")
        self._checks = _as_mask(debug_mask), enable_check
        self._original = mod.clone() if isinstance(mod, IRModule) else IRModule({"main": mod})
        names = [name for name, f in self._original.by_name.items() if isinstance(f, PrimFunc)]
        self._working_on = "main" if "main" in names else names[0] if len(names) == 1 else None
        self._changed: dict[str, PrimFunc] = {}
        self._kernels: dict[str, Kernel] = {}
        self._trace = Trace()
        self._removed: dict[Any, None] = {}
        self._arguments: dict[str, Any] | None = None  # Of the step under way.
        self._next: list[Callable[[], object]] = []  # Steps to enter in the trace after that one.
        self._samples: dict[Var, int] = {}
        self._renamed: dict[tuple[str, Key], Key] = {}
        self.seed(seed)

    @classmethod
    def _create_non_traced(cls: type[Derived], mod: PrimFunc | IRModule, **options: Any) -> Derived:
        """TVM's way to spare the cost of a trace. Here that is small, so there is one anyway."""
        return cls(mod, **options)

    @property
    def mod(self) -> IRModule:
        """The module as it is now. Later steps leave it alone."""
        mod = self._original.clone()
        for name, func in self._changed.items():
            mod[name] = func
        return mod

    @property
    def trace(self) -> Trace:
        """The steps so far."""
        return Trace(self._trace.insts, self._trace.decisions)

    @property
    def func_working_on(self) -> Any:
        """The kernel in which `get_block` looks by default, or None."""
        return self._working_on and self._original.get_global_var(self._working_on)

    def work_on(self, func_name: str) -> None:
        """Choose the kernel in which `get_block` looks by default."""
        self._kernel(func_name)
        self._working_on = func_name

    def copy(self: Derived) -> Derived:
        """A schedule that goes on by itself from here. Handles are valid in both."""
        other = self._twin()
        other.seed(self.fork_seed())
        return other

    def _twin(self: Derived) -> Derived:
        other = copy.copy(self)
        vars(other).update({k: dict(v) for k, v in vars(self).items() if isinstance(v, dict)})
        other._trace, other._next = self.trace, []
        return other

    def seed(self, seed: int | None) -> None:
        """Restart the random choices. None and -1 choose a seed at random."""
        if not isinstance(seed := plain(seed), int | None):
            raise KindError(f"a seed must be an integer or None, not {seed!r}")
        self._random = Random(None if seed == -1 else seed)

    def fork_seed(self) -> int:
        """A seed for another schedule."""
        return self._random.randrange(1, 2**31)

    def show(self, *args: Any, **kwargs: Any) -> None:
        """Print the module and the trace."""
        self.mod.show(*args, **kwargs)
        self.trace.show()

    def get(self, rand_var_or_sref: Handle | PrimExpr) -> Any:
        """The block, loop or number that a handle stands for now."""
        if not isinstance(rand_var_or_sref, Handle):
            value = self._value(rand_var_or_sref)
            return value.value if isinstance(value, IntImm) else value
        stmt = self._resolve(rand_var_or_sref, Handle)[1]
        return stmt.block if isinstance(stmt, SBlockRealize) else stmt

    def remove_rv(self, rand_var: Handle | PrimExpr) -> None:
        """Make a handle or sample invalid from here on."""
        self.get(rand_var)
        self._removed[rand_var] = None

    @step("EnterPostproc")
    def enter_postproc(self) -> None:
        """Mark the steps that follow as ones that a tuner takes again after each new decision."""

    def _take(self, kind: InstructionKind, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Take a step and enter it in the trace, or else leave everything as it was."""
        outer, arguments = self._arguments, kind.named(args, kwargs)
        try:
            with self._all_or_nothing():
                for name in kind.input_names:
                    if "block" in name:
                        arguments[name] = self._looked_up(arguments[name])
                if not (scope := arguments.get("storage_scope") or "global").startswith(SCOPES):
                    raise ScheduleError(f"{scope!r} is no scope", suggest(scope, SCOPES))
                args, kwargs = kind.call(arguments)
                self._arguments = arguments
                result = kind.method(self, *args, **kwargs)
        except ScheduleError as error:
            if outer is not None:
                raise
            raise type(error)(f"{kind.method.__name__}: {error.message}", error.remedy) from None
        finally:
            self._arguments = outer
        if outer is None:
            inst = Instruction(kind, *kind.laid_out(arguments), kind.outputs_in(result))
            self._trace.append(inst, arguments.get("decision"))
            while self._next:
                self._next.pop(0)()
        return result

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        length, before = len(self._trace.insts), (dict(self._changed), dict(self._renamed))
        try:
            yield
        except BaseException:
            self._changed, self._renamed = before
            while len(self._trace.insts) > length:
                self._trace.pop()
            raise

    def _allows(self, name: str, *args: Any) -> bool:
        """Whether a step of this kind would be taken."""
        try:
            self._twin()._take(KINDS[name], args, {})
        except ScheduleError:
            return False
        return True

    def _record(self, **arguments: Any) -> None:
        """Enter these in the trace, in place of what the step under way was given."""
        assert self._arguments is not None
        self._arguments.update(arguments)

    def _looked_up(self, blocks: Any) -> Any:
        if isinstance(blocks, (list, tuple)):
            return list(map(self._looked_up, blocks))
        return self._take(KINDS["GetSBlock"], [blocks], {}) if isinstance(blocks, str) else blocks

    def _main(self, remedy: str) -> str:
        if self._working_on is None:
            raise ScheduleError("the module does not have just one kernel", remedy)
        return self._working_on

    def _func(self, name: str) -> Any:
        return self._changed[name] if name in self._changed else self._original[name]

    def _kernel(self, name: str) -> Kernel:
        func = self._func(name)
        if name not in self._kernels or self._kernels[name].func is not func:
            if not isinstance(func, PrimFunc):
                raise KindError(f"`{name}` is a graph-level function, which has no loops")
            if jumps := jumps_in(func.body):
                raise ScheduleError(f"`{name}` has a `{min(jumps)}`, which ties it to its loops")
            if any(isinstance(n, LoadOrStore) and n.predicate is not None for n in walk(func.body)):
                raise ScheduleError(f"`{name}` has an access with a predicate: use `LowerVectors`")
            self._kernels[name] = Kernel(func)
        return self._kernels[name]

    def _commit(
        self, name: str, body: Stmt, renamed: Iterable[tuple[AnyBlock, AnyBlock]] = ()
    ) -> None:
        """Give a kernel its new body. Handles follow the blocks that got other axes."""
        func = self._func(name)._replace(body=body, is_scheduled=True)
        _check_threads(self._func(name), func)
        self._changed[name] = func
        for old, new in ((key_of(old), key_of(new)) for old, new in renamed):
            earlier = [key for key, now in self._renamed.items() if key[0] == name and now in {old}]
            self._renamed |= dict.fromkeys([*earlier, (name, old)], new)

    def _put(self, name: str, old: Stmt, new: Stmt) -> None:
        """Commit a kernel with one statement in the place of another."""
        self._commit(name, replaced(self._kernel(name).place(old).path, new))

    def _named(self, name: str, func_name: str | None) -> SBlockRV:
        func_name = func_name or self._main("pass `func_name`, or call `work_on`")
        stmts = (path[-1] for path in paths_from((self._kernel(func_name).func.body,)))
        blocks = [stmt for stmt in stmts if isinstance(stmt, SBlockRealize)]
        found = [realize for realize in blocks if realize.block.name_hint == name]
        if len(found) != 1:
            names = [realize.block.name_hint for realize in blocks]
            for_bare_loops = "write `with T.sblock(name)`, or let `prepare_stages()` add blocks"
            raise ScheduleError(
                f"`{func_name}` has {count(len(found), 'block')} named {name!r}",
                f"its blocks are {', '.join(names)}" if names else for_bare_loops,
            )
        return block_handle(func_name, found[0].block)

    def _resolve(self, handle: Any, kind: type[Handle]) -> tuple[str, Any]:
        if not isinstance(handle, kind):
            wanted = {LoopRV: "a loop from `get_loops`", SBlockRV: "a block or its name"}
            raise KindError(f"expected {wanted.get(kind, 'a block or loop')}, got {handle!r}")
        if handle._is_mark:
            raise HandleError(f"`sample_compute_location` chose {handle._key!r}, which is no loop")
        if handle in self._removed or handle._func_name not in self._original.by_name:
            raise HandleError(f"{handle!r} was removed, or is not of this schedule")
        name = handle._func_name
        return name, find(self._kernel(name).func.body, self._key_now(name, handle._key))[-1]

    def _key_now(self, func_name: str, key: Key) -> Key:
        return self._renamed.get((func_name, key), key)

    def _first_key(self, func_name: str, key: Key) -> Key:
        """What a block was known by before any step gave it other axes."""
        now = {self._key_now(func_name, key)}
        earlier = (old for old, new in self._renamed.items() if old[0] == func_name and new in now)
        return next(earlier, (func_name, key))[1]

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

    def _sizes(self) -> dict[str, Var]:
        """The kernels' variables by name. Those of the kernel being worked on take precedence."""
        names = sorted(self._original.by_name, key=lambda name: name == self._working_on)
        kernels = [func for func in map(self._func, names) if isinstance(func, PrimFunc)]
        parts = (part for func in kernels for part in (*func.params, *func.buffer_map.values()))
        return {var.name: var for part in parts for var in variables_in(part) if var.dtype.is_int}

    def _value(self, expr: Any) -> PrimExpr:
        expr = convert(expr)
        if self._removed and not self._removed.keys().isdisjoint(variables_in(expr)):
            raise HandleError(f"a sample in `{expr}` was removed")
        return substitute(expr, self._samples)  # type: ignore[no-any-return]

    def _factor(self, factor: Any) -> PrimExpr | None:
        if factor is None or (isinstance(factor, Var) and self._samples.get(factor) == -1):
            return None
        if not (value := self._value(factor)).dtype.is_int:
            raise KindError(f"a factor must be an integer or None, not {factor!r}")
        return value


def _as_mask(debug_mask: str | int) -> int:
    mask = {"none": 0, "all": 3}.get(debug_mask) if isinstance(debug_mask, str) else debug_mask
    if not isinstance(mask, int) or mask < -1:
        raise ArgumentError(f'`debug_mask` must be "all", "none" or flags, not {debug_mask!r}')
    return mask


def chosen_buffer(realize: SBlockRealize, side: str, which: Any) -> tuple[Buffer, int]:
    """One that a block "reads" or "writes", and its position. `which` may also be its name."""
    buffers: list[Buffer] = [region.buffer for region in getattr(realize.block, side)]
    for position, buffer in enumerate(buffers):
        if which is buffer or which in (position, buffer.name):
            return buffer, position
    listed = ", ".join(f"{n}: {buffer.name}" for n, buffer in enumerate(buffers))
    problem = f"{name_of(realize)} {side} no buffer {which!r}"
    raise NoSuchBuffer(problem, listed and f"choose from {listed}")


def _check_threads(before: PrimFunc, after: PrimFunc) -> None:
    """Refuse a step that adds to what is wrong with a kernel's threads."""
    if (found := list(_mistakes(after))) and len(found) > len(list(_mistakes(before))):
        raise found[-1]


def _mistakes(func: PrimFunc) -> Iterator[ScheduleError]:
    if not any(map(tag_of, statements_in(func.body))):
        return
    for path in paths_from((func.body,)):
        if not (tag := tag_of(inner := path[-1])):
            continue
        launch = path[next(n for n, stmt in enumerate(path) if tag_of(stmt)) :]
        for outer in launch[:-1]:
            is_block = tag.startswith("blockIdx")
            if tag_of(outer) == tag and (is_block or mentions(outer.loop_var, inner)):
                yield ScheduleError(
                    f"{name_of(inner)} would depend on {name_of(outer)}, though both are {tag}",
                    'bind the outer loop before `compute_at`, and make the copy "shared"',
                )
        if tag.startswith("blockIdx") and not all(map(tag_of, launch)):
            yield from _waiting_blocks(Kernel(func), launch)


def _waiting_blocks(kernel: Kernel, launch: Path) -> Iterator[ScheduleError]:
    """Blocks cannot wait for each other, nor for what else their launch does."""
    loop, accesses = launch[-1], kernel.within(launch[0])
    written = {access.buffer for access in accesses if access.is_write}
    outside = {access.buffer for access in accesses if not is_within(access.place.path, loop)}
    passed = (access.buffer for access in kernel.within(loop) if access.buffer in written & outside)
    fixed = len(kernel.place(launch[0]).loops)
    if (buffer := next(passed, None) or carried_buffer(kernel, loop, fixed)) is not None:
        yield ScheduleError(
            f"the blocks of {name_of(loop)} would race on `{buffer.name}`",
            f"bind {tag_of(loop)} to a loop that is outside {name_of(launch[0])}",
        )
