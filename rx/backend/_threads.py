"""Sharing the tasks of a routine between threads."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache, partial
from typing import TypeVar

T = TypeVar("T")


def thread_count() -> int:
    """`RX_NUM_THREADS`, or else the number of processors that this process may use."""
    given = os.environ.get("RX_NUM_THREADS", "")
    if given.isdecimal():
        return max(int(given), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@lru_cache(maxsize=1)
def _pool(process: int) -> ThreadPoolExecutor:
    """By process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_count(), "rx-kernel")


def share(run: Callable[[int, int], T], tasks: int, threads: int) -> list[T]:
    """Call `run(start, stop)` on even parts of the tasks, and give the results in order."""
    if threads <= 1:
        return [run(0, tasks)]
    first, *others = (
        partial(run, tasks * part // threads, tasks * (part + 1) // threads)
        for part in range(threads)
    )
    futures = [_pool(os.getpid()).submit(part) for part in others]
    try:
        results = [first()]
        # On a busy machine this thread does what no other has started.
        for future, part in zip(futures, others, strict=True):
            results.append(part() if future.cancel() else future.result())
    except BaseException:  # Not even an interrupt may free arrays that a thread still writes.
        wait([future for future in futures if not future.cancel()])
        raise
    return results
