"""The process in which candidates run, since nothing else can stop native code that is too slow.

It is no `multiprocessing` one, which would run the user's script again.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

from rx.ir import Error, RunError

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Worker:
    """Holds a `Bench` in another process. A call that is not over in time raises `TimeoutError`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self.job: object = None  # What its bench is for, while it has one.

    def __enter__(self) -> Worker:
        self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def call(self, deadline: float, method: str, *args: Any) -> Any:
        """A method of the bench. "prepare" makes a new one, and "wake" waits for the start."""
        if self._process is None:
            self._start()
        self._requests.put(pickle.dumps((method, args)))
        try:
            left = min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)
            reply = self._replies.get(timeout=left)
        except BaseException as error:
            self._stop()
            raise TimeoutError if isinstance(error, Empty) else error from None
        if reply is None:
            self._stop()
            raise RunError("the process that runs the kernel has died")
        result, problem = reply
        if problem is not None:
            raise problem
        return result

    def _start(self) -> None:
        self._process = process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Its threads would spin beside ours.
            start_new_session=True,  # Ctrl-C is for the search to handle.
        )
        self._requests: SimpleQueue[bytes] = SimpleQueue()
        self._replies: SimpleQueue[Any] = SimpleQueue()
        replies = self._replies
        _in_background(_send, self._requests, process.stdin)
        _in_background(_receive, process.stdout, replies, lambda: replies.put(None))

    def _stop(self) -> None:
        process, self._process, self.job = self._process, None, None
        if process is not None:
            process.kill()
            process.wait()
            self._requests.put(b"")


def _in_background(function: Callable[..., None], *args: Any) -> None:
    threading.Thread(target=function, args=args, name="rx.tune", daemon=True).start()


def _send(requests: SimpleQueue[bytes], pipe: IO[bytes]) -> None:
    with suppress(OSError), pipe:
        for request in iter(requests.get, b""):
            pipe.write(request)
            pipe.flush()


def _receive(pipe: IO[bytes], queue: SimpleQueue[Any], at_end: Callable[[], None]) -> None:
    try:
        with pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                queue.put(pickle.load(pipe))
    finally:
        at_end()


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # A kernel may print.
    from rx.tune._bench import Bench

    requests: SimpleQueue[Any] = SimpleQueue()
    # It ends with its parent, even in the middle of a kernel.
    _in_background(_receive, sys.stdin.buffer, requests, lambda: os._exit(0))
    bench = None
    while True:
        method, args = requests.get()
        reply: tuple[Any, Error | None] = None, None
        try:
            if method == "prepare":
                bench = Bench(*args)
            elif method != "wake":
                reply = getattr(bench, method)(*args), None
        except Error as error:
            reply = None, error
        pickle.dump(reply, replies)
        replies.flush()
