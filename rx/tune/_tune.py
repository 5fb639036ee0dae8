"""Tuning a kernel, or a model, whose kernels share the search as they share its time."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from random import Random
from time import monotonic
from typing import Any

import numpy as np

from rx.backend import build
from rx.ir import ArgumentError, BaseFunc, Error, IRModule, KindError, UnknownNameError, suggest
from rx.runtime import plan_of
from rx.tir import PrimFunc
from rx.tir.schedule import Schedule
from rx.tune._bench import NoValidArguments
from rx.tune._machine import Machine, TargetLike
from rx.tune._records import NO_STEPS, Records, as_records
from rx.tune._search import Progress, Search, Space, check_budget
from rx.tune._tasks import Task, checked_sizes, sizes_in, tasks_of
from rx.tune._worker import Worker

__all__ = ["tune_kernel", "tune_module"]

_SURVEY_SHARE = 1 / 3  # Of the time, at most.
_FEWEST_SECONDS, _FEWEST_TRIALS = 3, 2  # With less, a search only finds the default again.
_GLANCE = 0.02  # Seconds for which the survey times a kernel.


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


def tune_module(
    mod: IRModule | BaseFunc,
    seconds: float = 60,
    *,
    target: TargetLike = None,
    sizes: Mapping[Any, int] | None = None,
    params: Mapping[Any, Any] | None = None,
    relax_pipeline: Any = "default",
    only: Collection[str] | None = None,
    trials: int | None = None,
    trials_per_kernel: int | None = None,
    records: Records | str | os.PathLike[str] | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> Records:
    """Tune the kernels that `rx.build` makes of a module, and give the records for its `tuning`.

    sizes: The value to tune for, of each symbolic size in the functions' parameters, by name.
    params, relax_pipeline: What `rx.build` will be given, since the kernels depend on them.
    only: The names of the kernels to tune, if not all.
    The other arguments are those of `tune_kernel`. `seconds` and `trials` are for all together.
    """
    check_budget(seconds, trials)
    check_budget(1, trials_per_kernel)
    end, machine, records = monotonic() + seconds, Machine(target), as_records(records)
    shown, random = Progress(progress), Random(seed)
    with Worker() as worker, suppress(KeyboardInterrupt):
        built = build(mod, machine.target, params, relax_pipeline).ir_module
        tasks = _chosen(tasks_of(built, sizes), only, built)
        times = _survey(tasks, machine, worker, shown, seconds * _SURVEY_SHARE)
        pending = sorted(zip(times, tasks, strict=True), key=lambda pair: -pair[0])
        pending = [pair for pair in pending if pair[0]]
        total, left = sum(times), math.inf if trials is None else trials
        while pending and left and (rest := end - monotonic()) > 0:
            share = _share([time for time, _ in pending], rest, left)
            time, task = pending.pop(0)
            task = task._replace(name=f"{time / total:4.0%} {task.name}")
            most = min(left * share, math.inf if trials_per_kernel is None else trials_per_kernel)
            search = Search(task, machine, records, worker, shown, random)
            try:
                search.run(rest * share, None if most == math.inf else math.ceil(most))
            except NoValidArguments as error:
                shown.finish(f"{task.name} is left out: {error.message}")
            left -= search.trials
            if end - monotonic() < _FEWEST_SECONDS / 2:
                break
    return records


def _chosen(tasks: list[Task], only: Collection[str] | None, mod: IRModule) -> list[Task]:
    if not tasks:
        raise KindError("the module calls no kernel whose sizes are known", "apply `LegalizeOps`")
    names = [task.name for task in tasks]
    for name in set(only or ()) - set(names):
        problem = "is not tuned by itself" if name in mod else "is no kernel of the module"
        raise UnknownNameError(f"`{name}` {problem}", suggest(name, names))
    return [task for task in tasks if only is None or task.name in only]


def _survey(
    tasks: Sequence[Task], machine: Machine, worker: Worker, progress: Progress, seconds: float
) -> list[float]:
    """The time of each task's calls, or 0 if it cannot be run on made-up arguments.

    Those for which time runs out are taken to be as quick, for their work, as the others.
    """
    if len(tasks) == 1:
        return [1]
    end, times = monotonic() + seconds, list[float]()
    with suppress(TimeoutError):
        for task in tasks:
            progress.update(f"timing kernel {len(times) + 1} of {len(tasks)}")
            try:
                worker.call(end, "prepare", task.kernel, task.sizes, None, machine, "default")
                (took,) = worker.call(end, "time", {NO_STEPS: task.kernel}, _GLANCE)
            except Error as error:
                progress.finish(f"{task.name} is left out: {error.message}")
                took = 0
            times.append(took * task.calls)
    work = [max(task.work, 1) for task in tasks]
    rate = sum(times) / sum(work[: len(times)]) if any(times) else 1
    return times + [rate * each for each in work[len(times) :]]


def _share(times: Sequence[float], seconds: float, trials: float) -> float:
    """That of the first task, among as many as get enough to find something."""
    least = max(_FEWEST_SECONDS / seconds, _FEWEST_TRIALS / trials)
    counts = (n for n in range(len(times), 1, -1) if times[n - 1] / sum(times[:n]) >= least)
    return times[0] / sum(times[: next(counts, 1)])
