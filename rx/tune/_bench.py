"""Building, checking and timing the schedules of one kernel. This runs in the worker."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.random import Generator, default_rng

from rx.backend import build
from rx.backend.gpu import emulate_gpu
from rx.ir import ArgumentError, Array, DataType, Device, Error, Tensor, UnsupportedError
from rx.runtime import plan_of, run_kernel, tensor
from rx.tir import LoadOrStore, PrimFunc, walk
from rx.tune._machine import Machine
from rx.tune._tasks import shape_at

_BATCH = 0.002  # Seconds. The clock and the first call's cold caches count for little in it.
_HOPELESS = 1.5  # Times the rival's. Noise does not explain so much twice.
_KEPT = 16  # Built candidates.
_MOST_DRAWN = 65_521  # More repeat. It is prime, so that the rows of a matrix still differ.
_MOST_ROUNDED = 1e-3
_WIDEST = 100  # Of integers, which may count the steps of a loop.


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


class NoValidArguments(ArgumentError):
    """A kernel fails on all that were made up."""


def attempts(kernel: PrimFunc, sizes: Mapping[str, Any], is_signed: bool) -> Iterator[list[Any]]:
    """Arguments with integers from ever narrower ranges, since they may be indices or divisors."""
    kernel = plan_of(kernel).plain  # In which the lanes of a vector dtype are an axis.
    buffers = kernel.buffer_map
    lengths = sorted({n for buffer in buffers.values() for n in shape_at(buffer, sizes) if n > 1})
    ranges = [(-_WIDEST, _WIDEST), *((0, n) for n in reversed(lengths)), (1, 4), (0, 1)]
    for ends in ranges if any(b.dtype.is_int for b in buffers.values()) else ranges[:1]:
        random = default_rng(0)
        yield [
            _array(random, shape_at(buffers[p], sizes), buffers[p].dtype, ends, is_signed)
            if p in buffers
            else sizes[p.name]
            for p in kernel.params
        ]


def _array(
    random: Generator,
    shape: list[int],
    dtype: DataType,
    ends: tuple[int, int],
    is_signed: bool,
) -> Array:
    count = min(prod(shape), _MOST_DRAWN)
    drawn: Array
    if dtype.is_float:  # Odd sixteenths, whose sums of products are exact in any order.
        drawn = np.floor(random.normal(0, 6, count)) / 8 + 1 / 16
        drawn = drawn if is_signed else np.abs(drawn) / 4
    else:
        drawn = random.integers(*((0, 2) if dtype.is_bool else ends), count)
    return np.resize(drawn.astype(dtype.numpy), shape)


def are_finite(arrays: Sequence[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def tolerance_of(kernel: PrimFunc) -> float:
    """Half the digits of its least precise floats, since a schedule may reorder a sum."""
    nodes = walk(plan_of(kernel).plain.body)
    dtypes = {node.buffer.dtype for node in nodes if isinstance(node, LoadOrStore)}
    return max((float(d.finfo.eps) ** 0.5 for d in dtypes if d.is_float), default=0)


def agree(actual: Array, expected: Array, tolerance: float) -> bool:
    """Floats are compared with their own size and the usual one, as terms of a sum may cancel."""
    if np.array_equal(actual, expected):
        return True
    is_whole = expected.dtype.kind in "biu"
    actual, expected = actual.astype("float64"), expected.astype("float64")
    if is_whole:  # Now and then a float's last bit decides how it is rounded.
        steps = np.abs(actual - expected)
        return bool(0 < steps.mean() <= min(tolerance, _MOST_ROUNDED) and steps.max() <= 1)
    finite = np.abs(expected[np.isfinite(expected)])
    usual = finite.mean() if finite.size else 0
    return bool(np.allclose(actual, expected, tolerance, tolerance * usual, equal_nan=True))
