"""From kernels to launches in one C text, since a compiler for a GPU is slow to start."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from rx.arith.nodes import Var
from rx.backend.gpu._dialects import DIALECTS
from rx.backend.gpu._driver import RealDriver
from rx.backend.gpu._emitter import MOST_BLOCKS, Source
from rx.backend.gpu._host import Host, entries_of, is_launch, on_host
from rx.ir import DeviceArray, Error, Target, rewrite
from rx.runtime import execute
from rx.tir import For, PrimFunc, While, statements_in, substatements, transform
from rx.tir.analysis import doubtful_indices
from rx.tir.rules import apply_rules, gpu
from rx.tir.threads import tag_of
from rx.tir.transform import Launch, LaunchLimits, check_launch, has_threads

Step = Callable[[PrimFunc], PrimFunc]


class Program:
    def __init__(
        self, kernels: Mapping[PrimFunc, str], target: Target, checked: bool, overlap: bool = False
    ) -> None:
        self.limits, self.lowerings = _limits_of(target), dict[PrimFunc, Lowering]()
        self._entries, self._loaded = {}, dict[RealDriver, Any]()
        source = Source(DIALECTS[target.kind])
        for kernel, name in kernels.items():
            try:
                self.lowerings[kernel] = lowering = Lowering(kernel, target, checked, overlap)
                self._entries[kernel] = entries_of(lowering.result, name, source, overlap)
            except Error as error:
                error.message += f"\nnote: this is in the kernel `{name}`"
                raise error.at(kernel.span) from None
        self.text = source.text()

    def run(
        self,
        kernel: PrimFunc,
        driver: RealDriver,
        values: dict[Var, Any],
        arrays: list[DeviceArray],
    ) -> Any:
        """With the value of each scalar and size, and the arrays in the parameters' order."""
        func, entries = self.lowerings[kernel].result, self._entries[kernel]
        if entries and driver not in self._loaded:
            self._loaded[driver] = driver.load(self.text)
        buffers = dict(zip(func.buffer_map.values(), arrays, strict=True))
        host = partial(Host, driver, self._loaded.get(driver), entries, self.limits, buffers)
        return execute(func.body, values, {}, host)


def _limits_of(target: Target) -> LaunchLimits:
    threads = int(target.attrs.get("max_threads_per_block", target.max_num_threads))
    limits = LaunchLimits(threads, shared_bytes=target.max_shared_memory_per_block)
    if target.kind == "cuda":
        return limits
    return limits._replace(threads_along=(threads,) * 3, blocks_along=(MOST_BLOCKS,) * 3)


class Lowering:
    """`overlap` tells whether the arguments share memory, so that each access keeps its place."""

    def __init__(self, func: PrimFunc, target: Target, checked: bool, overlap: bool) -> None:
        self.steps: dict[str, PrimFunc] = {}  # The kernel after each.
        self._checked = checked
        self.result = func if has_threads(func) else _unmarked(func)
        if has_threads(func):
            is_doubtful = True
        else:
            self._apply(partial(transform.desugared, overlapping=overlap))
            is_doubtful = bool(doubtful_indices(self.result))
            if not overlap:
                self._apply(*_default_schedule(target, is_doubtful))
        self.scheduled = self.result  # What an emulator takes. The CPU has the later steps too.
        self._apply(partial(transform.lower_for_gpu, overlapping=overlap))
        check_launch(self.result, _limits_of(target))
        self._apply(transform.check_barriers)
        self._apply(*[self.check_indices] * is_doubtful, *[accumulate_in_registers] * (not overlap))

    def has_serial_loops(self) -> bool:
        launches = filter(is_launch, on_host(self.result.body))
        alone = (stmt for stmt in launches if not tag_of(stmt))
        return any(isinstance(part, (For, While)) for stmt in alone for part in statements_in(stmt))

    def _apply(self, *steps: Step) -> None:
        for step in steps:
            self.steps[getattr(step, "func", step).__name__] = self.result = step(self.result)

    def check_indices(self, func: PrimFunc) -> PrimFunc:
        doubts = doubtful_indices(func)
        sites = [site for site, why in doubts if transform.needs_check(func, why, self._checked)]
        return transform.check_indices(func, sites)


def _unmarked(func: PrimFunc) -> PrimFunc:
    """A kernel without threads was not scheduled for a GPU, whatever it says."""
    func = func.without_attr("tirx.is_scheduled").without_attr("tir.is_scheduled")
    return func._replace(is_scheduled=None)


def _default_schedule(target: Target, is_doubtful: bool) -> Iterator[Step]:
    """A wrong index must not be inlined away, or land on another element of a tile."""
    yield transform.raise_blocks
    if is_doubtful:
        yield partial(apply_rules, rules=[partial(gpu.fallback, target=target)])
    else:
        yield transform.inline_temporaries
        yield partial(gpu.with_default_schedule, target=target)


def accumulate_in_registers(func: PrimFunc) -> PrimFunc:
    """In each thread by itself."""

    def change(old: Any, new: Any) -> Any:
        if not is_launch(old):
            return new
        launch = Launch.at(old)
        return launch.around(transform.accumulate_in_registers(func.with_body(launch.body)).body)

    def outside(stmt: Any) -> Any:
        return [] if is_launch(stmt) else substatements(stmt)

    return func.with_body(rewrite(func.body, change, outside))
