"""Sharing the tasks of a loop between threads.

Kernels are often done sooner than Python could wake a thread, so the pool is native code. A worker
spins for a moment after each job, and then sleeps on a lock. The caller takes tasks too, and never
waits for a worker that has not begun.
"""

from __future__ import annotations

import ctypes
import os
from functools import cache
from threading import Thread

import numpy as np

from rx.backend._cache import cached_code
from rx.backend._llvm import MachineCode, compile_text, host
from rx.backend._writer import Writer

_WORK_PER_THREAD = 1 << 16  # As `work_of` counts.
# More parts even out the threads, but break streams.
_WORK_PER_PART, _PARTS_PER_THREAD = 1 << 20, 8
_SPINS = 1 << 14  # About half a millisecond.
# The words of a pool. Those that threads fight over have a line of the cache each.
_SHARE, _THREADS, _ACQUIRE, _RELEASE, _SHUT = range(5)
_BUSY, _LEFT, _DONE = 8, 16, 24
_TASK, _FRAME, _TASKS, _PARTS, _OUTCOMES = range(32, 37)
_WORKERS = 40  # Then for each, whether it sleeps, and its lock.


def thread_count() -> int:
    """`RX_NUM_THREADS`, or else the number of processors that this process may use."""
    given = os.environ.get("RX_NUM_THREADS", "")
    if given.isdecimal():
        return max(int(given), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def pool(threads: int) -> int:
    """The address of a pool. Its first word is the function that shares a job."""
    code, python = (
        MachineCode(cached_code("pool", lambda: compile_text(_PoolWriter().text()))),
        ctypes.pythonapi,
    )
    words = (ctypes.c_uint64 * (_WORKERS + 2 * threads))(code.address("share"), threads)
    for word, name in ((_ACQUIRE, "acquire_lock_timed"), (_RELEASE, "release_lock")):
        words[word] = ctypes.cast(python[f"PyThread_{name}"], ctypes.c_void_p).value or 0
    # After it has freed a block so large, glibc keeps smaller ones, and their pages, for reuse.
    np.empty(30 << 20, "uint8")
    words[_SHUT] = _held_lock()
    serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(code.address("serve"))
    address = ctypes.addressof(words)
    python.Py_IncRef(ctypes.py_object((code, words)))  # Workers outlive the interpreter.
    for own in range(_WORKERS, _WORKERS + 2 * (threads - 1), 2):
        words[own + 1] = _held_lock()
        Thread(target=serve, args=(address, address + 8 * own), name="rx", daemon=True).start()
    return address


if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=pool.cache_clear)


def _held_lock() -> int:
    """One of Python's own locks, which need no GIL and exist on every system."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(("PyThread_acquire_lock", ctypes.pythonapi))(lock := allocate(), 1)
    return int(lock)


class _PoolWriter(Writer):
    def __init__(self) -> None:
        super().__init__()
        with self.function("internal void @help(ptr %pool)"):
            self._help()
        with self.function("void @serve(ptr %pool, ptr %own)"):
            self._serve()
        job = "ptr %task, ptr %frame, i64 %tasks, i64 %work, ptr %report"
        with self.function(f"i64 @share(ptr %pool, {job})"):
            self._share()

    def _int(self, instruction: str, a: object, b: object) -> str:
        return self.op(instruction, "i64", a, b)

    def _read(self, word: object) -> str:
        address = self.element("i64", "%pool", word)
        return self.value(f"load atomic i64, ptr {address} acquire, align 8")

    def _change(self, how: str, address: str, value: object) -> str:
        """Gives what was there before."""
        return self.value(f"atomicrmw {how} ptr {address}, i64 {value} seq_cst")

    def _word(self, word: object) -> str:
        return self.element("i64", "%pool", word)

    def _wait_on(self, lock: str, microseconds: int) -> None:
        acquire = self.load_word("ptr", "%pool", _ACQUIRE)
        self.value(f"call i32 {acquire}(ptr {lock}, i64 {microseconds}, i32 0)")

    def _spin_until(self, test: str, word: int, value: object, label: str) -> None:
        is_x86 = host().triple.startswith("x86")
        with self.loop(0, _SPINS if is_x86 else _SPINS * 32, "unroll.disable"):
            with self.when(self._int(test, self._read(word), value)):
                self.jump(label)
            if is_x86:
                self.call("void", "llvm.x86.sse2.pause")

    def _help(self) -> None:
        """Run parts of the job until none is left. The job stays put while one is under way."""
        again = self.enter(self.label())
        left = self._read(_LEFT)
        with self.when(self._int("icmp sgt", left, 0)):
            less = self._int("sub", left, 1)
            swap = f"cmpxchg ptr {self._word(_LEFT)}, i64 {left}, i64 {less} acq_rel acquire"
            with self.when(self.value(f"extractvalue {{i64, i1}} {self.value(swap)}, 1")):
                task, frame, outcomes = (
                    self.load_word("ptr", "%pool", word) for word in (_TASK, _FRAME, _OUTCOMES)
                )
                tasks, parts = (self.load_word("i64", "%pool", word) for word in (_TASKS, _PARTS))
                part = self._int("sub", parts, left)
                start, stop = (
                    self._int("udiv", self._int("mul", tasks, n), parts)
                    for n in (part, self._int("add", part, 1))
                )
                report = self.element("[3 x i64]", outcomes, part)
                args = f"ptr {frame}, i64 {start}, i64 {stop}, ptr {report}"
                self.store_word("i64", self.value(f"call i64 {task}({args})"), report, 2)
                self._change("add", self._word(_DONE), 1)
            self.jump(again)
        self.do("ret void")

    def _serve(self) -> None:
        """A wake-up may be missed. The caller then does that job by itself."""
        awake = self.enter(self.label())
        self.do("call void @help(ptr %pool)")
        self._spin_until("icmp sgt", _LEFT, 0, awake)
        self._change("xchg", "%own", 1)
        self._wait_on(self.load_word("ptr", "%own", 1), -1)
        self.do(f"br label %{awake}")

    def _share(self) -> None:
        """Gives the status of the first part that failed, as one thread would have."""
        alone, threads = self.label(), self.load_word("i64", "%pool", _THREADS)
        for bound in ("%tasks", self._int("sdiv", "%work", _WORK_PER_THREAD)):
            threads = self.builtin("smin", "i64", threads, bound)
        with self.when(self._int("icmp sle", threads, 1)):
            self.jump(alone)
        with self.when(self._int("icmp ne", self._change("xchg", self._word(_BUSY), 1), 0)):
            self.jump(alone)
        each = self._int("sdiv", self._int("sdiv", "%work", _WORK_PER_PART), threads)
        each = self.builtin("smin", "i64", self._int("add", each, 1), _PARTS_PER_THREAD)
        most = self._int("mul", threads, each)
        is_few = self._int("icmp sle", "%tasks", self._int("mul", most, 3))
        parts = self.select(is_few, "i64", "%tasks", most)
        outcomes = self.value(f"alloca [3 x i64], i64 {parts}")
        for word, value in ((_TASK, "%task"), (_FRAME, "%frame"), (_OUTCOMES, outcomes)):
            self.store_word("ptr", value, "%pool", word)
        for word, value in ((_TASKS, "%tasks"), (_PARTS, parts), (_DONE, "0")):
            self.store_word("i64", value, "%pool", word)
        self._change("xchg", self._word(_LEFT), parts)
        self._wake(self._int("sub", threads, 1))
        self.do("call void @help(ptr %pool)")
        done, waiting = self.label(), self.enter(self.label())
        self._spin_until("icmp eq", _DONE, parts, done)
        self._wait_on(self.load_word("ptr", "%pool", _SHUT), 50)  # A worker needs the processor.
        self.do(f"br label %{waiting}")
        self.begin(done)
        self._change("xchg", self._word(_BUSY), 0)
        with self.loop(0, parts, "unroll.disable") as part:
            outcome = self.element("[3 x i64]", outcomes, part)
            status = self.load_word("i64", outcome, 2)
            with self.when(self._int("icmp ne", status, 0)):
                self.store_word("i128", self.load_word("i128", outcome), "%report")
                self.do(f"ret i64 {status}")
                self.begin(self.label())
        self.do("ret i64 0")
        self.begin(alone)
        self.do(
            f"ret i64 {self.value('call i64 %task(ptr %frame, i64 0, i64 %tasks, ptr %report)')}"
        )

    def _wake(self, workers: str) -> None:
        with self.loop(0, workers, "unroll.disable") as worker:
            word = self._int("add", self._int("mul", worker, 2), _WORKERS)
            with self.when(self._int("icmp ne", self._read(word), 0)):
                self._change("xchg", own := self._word(word), 0)
                release = self.load_word("ptr", "%pool", _RELEASE)
                self.do(f"call void {release}(ptr {self.load_word('ptr', own, 1)})")
