"""Sharing the tasks of a routine between threads."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import lru_cache, partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


def thread_count() -> int:
    """`RX_NUM_THREADS`, or else the number of processors that this process may use."""
    given = os.environ.get("RX_NUM_THREADS", "")
    if given.isdecimal():
        return max(int(given), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Pool:
    """Daemon threads, since a `ThreadPoolExecutor` takes no work once the main thread has ended."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        for _ in range(thread_count()):
            Thread(target=self._work, name="rx-kernel", daemon=True).start()

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, job))
        return future

    def _work(self) -> None:
        while True:
            future, job = self._jobs.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)


@lru_cache(maxsize=1)
def _pool(process: int) -> _Pool:
    """By process, because a forked child has none of its parent's threads."""
    return _Pool()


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
