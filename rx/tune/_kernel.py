"""Tuning one kernel."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from random import Random
from typing import Any

import numpy as np

from rx.ir import ArgumentError, IRModule, KindError
from rx.runtime import plan_of
from rx.tir import PrimFunc
from rx.tir.schedule import Schedule
from rx.tune._inputs import checked_sizes, sizes_in
from rx.tune._machine import Machine, TargetLike
from rx.tune._progress import Progress
from rx.tune._proposers import Space
from rx.tune._records import Records, as_records
from rx.tune._search import Search, check_budget
from rx.tune._tasks import Task
from rx.tune._worker import Worker

__all__ = ["tune_kernel"]


def tune_kernel(
    kernel: PrimFunc | IRModule,
    seconds: float = 60,
    *,
    target: TargetLike = None,
    sizes: Mapping[Any, Any] | None = None,
    args: Sequence[Any] | None = None,
    space: Space | None = None,
    trials: int | None = None,
    records: Records | str | os.PathLike[str] | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> Schedule:
    """The fastest schedule that a search finds within `seconds`, or before Ctrl-C.

    sizes: The value to tune for, of each symbolic size and scalar parameter, by name.
    args: Arguments to check and time with, in place of `sizes` and made-up arrays. They stay as is.
    space: A function that takes random steps on a schedule, to search in place of rx's own space.
    trials: The most new schedules to time.
    records: Where to keep what is timed, and resume from. By default that is in rx's cache.
    """
    check_budget(seconds, trials)
    kernel = _only_kernel(kernel)
    if space is not None and not callable(space):
        raise KindError(f"a space is a function of a schedule, not a {type(space).__name__}")
    if args is not None:
        if sizes is not None:
            raise ArgumentError("`args` give the sizes", "leave out `sizes`")
        args = plan_of(kernel).signature.convert(args)
        args = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
        sizes = sizes_in(kernel, args)
    name = str(kernel.attrs.get("global_symbol", "main"))
    task = Task(name, kernel, checked_sizes(kernel, sizes or {}))
    machine, records = Machine(target), as_records(records)
    with Worker() as worker:
        search = Search(
            task, machine, records, worker, Progress(progress), Random(seed), space, args
        )
        with suppress(KeyboardInterrupt):
            search.run(seconds, trials)
    return search.best()


def _only_kernel(given: object) -> PrimFunc:
    functions = list(given.by_name.values()) if isinstance(given, IRModule) else [given]
    if len(functions) != 1 or not isinstance(functions[0], PrimFunc):
        remedy = "pass `mod[name]`, or tune a model with `tune_module`"
        raise KindError("`tune_kernel` takes one kernel", remedy)
    return functions[0]
