"""Giving each stage of a kernel to the first rule that takes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

from rx.arith.nodes import Var
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._stmt import Bind, SBlock, SBlockRealize, Stmt, statements_in, stmt_seq
from rx.tir.analysis._limits import cut_down
from rx.tir.analysis._stages import as_stage, root_of, steps_of
from rx.tir.rules import cpu
from rx.tir.rules._nest import is_plain, plain_blocks
from rx.tir.rules._processor import Processor
from rx.tir.schedule import SBlockRV, Schedule, ScheduleError
from rx.tir.transform._raise import raise_blocks

__all__ = ["apply_rules", "default_schedule", "take_stages"]

# It schedules one block, or raises `ScheduleError` if that is not of its kind.
Rule: TypeAlias = Callable[[Schedule, SBlockRV], None]


def is_scheduled(func: PrimFunc) -> bool:
    """Whether a kernel says that its loops are to run as they are."""
    marks = (func.attrs.get(f"{prefix}.is_scheduled") for prefix in ("tirx", "tir"))
    return bool(func.is_scheduled) or any(marks)


def default_schedule(func: PrimFunc, processor: Processor = Processor()) -> Schedule:  # noqa: B008
    """The steps that `rx.build` takes for a CPU, as a schedule to read or to go on from."""
    (sch := Schedule(func)).prepare_stages()
    return take_stages(sch, cpu.rules(processor))


def take_stages(sch: Schedule, rules: Sequence[Rule]) -> Schedule:
    """A schedule in which each plain stage went to a rule, which may take later ones with it."""
    for block in plain_blocks(sch):
        sch = first_that_fits(sch, block, rules) or sch
    return sch


def first_that_fits(sch: Schedule, block: SBlockRV, rules: Sequence[Rule]) -> Schedule | None:
    """A copy of the schedule after the first rule that takes a stage, if that is still plain."""
    for rule in rules if is_plain(sch, block) else ():
        with suppress(ScheduleError):
            rule(attempt := sch.copy(), block)
            return attempt
    return None


def apply_rules(func: PrimFunc, rules: Sequence[Rule]) -> PrimFunc:
    """Schedule each stage that is still in its plain form, unless the kernel is scheduled."""
    if is_scheduled(func):
        return func
    root = root_of(func := raise_blocks(func))
    assert root is not None
    shared: list[Var | Buffer] = [*func.params, *root.alloc_buffers]

    temporaries = list(root.alloc_buffers)
    binds = [step for step in steps_of(func) if isinstance(step, Bind)]

    def scheduled(step: Stmt) -> Stmt:
        if as_stage(step) is None or cut_down([*binds, *statements_in(step)]):
            return step
        # Each step of a schedule reads its whole kernel, so a stage is made a kernel by itself.
        body = SBlockRealize((), True, SBlock((), (), (), "", step))
        alone = Schedule(PrimFunc(shared, body, buffer_map=func.buffer_map))
        result: SBlock = take_stages(alone, rules).mod["main"].body.block
        temporaries.extend(result.alloc_buffers)
        return result.body

    body = stmt_seq(*map(scheduled, steps_of(func)))
    block = root._replace(body=body, alloc_buffers=tuple(temporaries))
    return func.with_body(func.body._replace(block=block))
