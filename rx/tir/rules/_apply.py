"""Giving each stage of a kernel to the first rule that takes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeAlias

from rx.arith.nodes import Var
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._stmt import SBlock, SBlockRealize, Stmt, stmt_seq
from rx.tir.analysis._stages import as_stage, root_of, steps_of
from rx.tir.rules import cpu
from rx.tir.rules._processor import Processor
from rx.tir.schedule import SBlockRV, Schedule, ScheduleError
from rx.tir.transform._raise import raise_blocks

__all__ = ["apply_rules", "default_schedule"]

# It schedules one block, or raises `ScheduleError` if that is not of its kind.
Rule: TypeAlias = Callable[[Schedule, SBlockRV], None]


def is_scheduled(func: PrimFunc) -> bool:
    """Whether a kernel says that its loops are to run as they are."""
    marks = (func.attrs.get(f"{prefix}.is_scheduled") for prefix in ("tirx", "tir"))
    return bool(func.is_scheduled) or any(marks)


def default_schedule(func: PrimFunc, processor: Processor = Processor()) -> Schedule:  # noqa: B008
    """The steps that `rx.build` takes for a CPU, as a schedule to read or to go on from."""
    sch = Schedule(raise_blocks(func))
    for step in steps_of(sch.mod["main"]):
        if as_stage(step) is not None:
            sch = _first_that_fits(sch, step, cpu.rules(processor))
    return sch


def apply_rules(func: PrimFunc, rules: Iterable[Rule]) -> PrimFunc:
    """Schedule each stage that is still in its plain form, unless the kernel is scheduled."""
    if is_scheduled(func):
        return func
    root = root_of(func := raise_blocks(func))
    assert root is not None
    shared: list[Var | Buffer] = [*func.params, *root.alloc_buffers]

    def scheduled(step: Stmt) -> Stmt:
        if as_stage(step) is None:
            return step
        # Each step of a schedule reads its whole kernel, so a stage is made a kernel by itself.
        body = SBlockRealize((), True, SBlock((), (), (), "", step))
        alone = Schedule(PrimFunc(shared, body, buffer_map=func.buffer_map))
        return stmt_seq(*steps_of(_first_that_fits(alone, step, rules).mod["main"]))

    body = stmt_seq(*map(scheduled, steps_of(func)))
    return func.with_body(func.body._replace(block=root._replace(body=body)))


def _first_that_fits(sch: Schedule, step: Stmt, rules: Iterable[Rule]) -> Schedule:
    stage = as_stage(step)
    assert stage is not None
    outermost = sch.get_sblock(sch.mod["main"].body.block.name_hint)
    blocks = sch.get_child_blocks(outermost)
    block = next(block for block in blocks if sch.get(block) is stage.block)
    for rule in rules:
        with suppress(ScheduleError):
            rule(attempt := sch.copy(), block)
            return attempt
    return sch
