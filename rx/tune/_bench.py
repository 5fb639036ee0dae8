"""Building, checking and timing the schedules of one kernel. This runs in the worker."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rx.backend import build
from rx.backend.gpu import emulate_gpu
from rx.ir import Array, Device, Error, Tensor, UnsupportedError
from rx.runtime import plan_of, run_kernel, tensor
from rx.tir import PrimFunc
from rx.tune._inputs import NoValidArguments, agree, are_finite, attempts, tolerance_of
from rx.tune._machine import Machine

_BATCH = 0.002  # Seconds. The clock and the first call's cold caches count for little in it.
_HOPELESS = 1.5  # Times the rival's. Noise does not explain so much twice.
_KEPT = 16  # Built candidates.


class Bench:
    """`reference` gives the right results: "numpy", or the native code of the kernel "as written"
    or of its "default" schedule.
    """

    def __init__(
        self,
        kernel: PrimFunc,
        sizes: Mapping[str, Any],
        args: Sequence[Any] | None,
        machine: Machine,
        reference: str,
    ) -> None:
        emulate_gpu(machine.is_emulated)
        self._target, self._device = machine.target, Device(machine.target.kind)
        self._outputs, self._tolerance = plan_of(kernel).signature.outputs, tolerance_of(kernel)
        self._built: dict[Any, Callable[..., Any]] = {}
        run: Callable[[list[Any]], Any] = partial(run_kernel, kernel)
        if reference != "numpy":
            as_written = kernel.with_attr("tirx.is_scheduled", True)
            native = build(kernel if reference == "default" else as_written, "llvm")
            run = lambda args: native(*args)  # noqa: E731
        if args is not None:
            self._args, self._expected = args, self._results(run, args)
        else:
            for is_signed in (True, False):  # A root or logarithm would give NaN, which hides all.
                self._args, self._expected = self._valid(run, kernel, sizes, is_signed)
                if are_finite(self._expected[:-1]):
                    break
        self._placed = [
            tensor(x, self._device) if isinstance(x, np.ndarray) else x for x in self._args
        ]

    def _results(self, run: Callable[[list[Any]], Any], args: Sequence[Any]) -> list[Array]:
        """The outputs, and then what the kernel returns."""
        args = [arg.copy() if n in self._outputs else arg for n, arg in enumerate(args)]
        returned = run(args)
        return [*(args[n] for n in self._outputs), np.asarray(returned or 0)]

    def _valid(
        self, run: Callable[..., Any], kernel: PrimFunc, sizes: Mapping[str, Any], is_signed: bool
    ) -> tuple[Sequence[Any], list[Array]]:
        for args in attempts(kernel, sizes, is_signed):
            try:
                return args, self._results(run, args)
            except UnsupportedError:
                raise
            except Error as error:
                problem = error.message
        remedy = "give it some with `args=`"
        raise NoValidArguments(f"the kernel fails on all made-up arguments: {problem}", remedy)

    def _restore(self) -> None:
        for position in self._outputs:
            self._placed[position].copyfrom(self._args[position])

    def check(self, name: str, kernel: PrimFunc) -> bool:
        """Build a candidate, and say whether its results are right."""
        call = build(kernel, self._target)
        self._restore()
        returned = call(*self._placed)
        outputs: list[Tensor] = [self._placed[position] for position in self._outputs]
        results = [*(output.numpy() for output in outputs), np.asarray(returned or 0)]
        if len(self._built) >= _KEPT:
            del self._built[next(iter(self._built))]
        self._built[name] = partial(call[call.entry_name], *self._placed)
        return all(map(partial(agree, tolerance=self._tolerance), results, self._expected))

    def time(self, kernels: Mapping[str, PrimFunc], seconds: float) -> list[float]:
        """The least time of a call of each, taken in turns so that all meet the same noise."""
        for name, kernel in kernels.items():
            if name not in self._built:
                self.check(name, kernel)
            self._built[name] = self._built.pop(name)
        least, end, rounds = dict.fromkeys(kernels, np.inf), time.monotonic() + seconds, 0
        while not rounds or time.monotonic() < end:
            for name in kernels:
                least[name] = min(least[name], self._batch(self._built[name]))
            first, *rivals = least.values()
            if (rounds := rounds + 1) > 1 and len(rivals) == 1 and first > rivals[0] * _HOPELESS:
                break
        return list(least.values())

    def _batch(self, call: Callable[[], Any]) -> float:
        self._restore()
        times: list[float] = []
        total = 0.0
        while total < _BATCH or (len(times) < 2 and total < 10 * _BATCH):
            start = time.perf_counter()
            call()
            self._device.sync()
            times.append(time.perf_counter() - start)
            total += times[-1]
        return min(times)
