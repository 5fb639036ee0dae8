"""Measuring how long a function takes."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from rx.ir import ArgumentError, Device, get_global_func

__all__ = ["BenchmarkResult"]


class BenchmarkResult:
    """The seconds that one call took in each repeat, and their statistics.

    Times that are `emulated` are the CPU's, and say nothing of a GPU's.
    """

    def __init__(self, results: Sequence[float], emulated: bool = False) -> None:
        self.results, self.emulated = tuple(results), emulated
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.min, self.max, self.std = min(results), max(results), statistics.pstdev(results)

    def _figures(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("mean", "median", "min", "max", "std")}

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value}" for name, value in self._figures().items())
        return (
            f"BenchmarkResult({figures}, results={self.results}{', emulated=True' * self.emulated})"
        )

    def __str__(self) -> str:
        figures = (f"{name} {value * 1e3:.4f} ms" for name, value in self._figures().items())
        return ", ".join(figures) + " (emulated on the CPU)" * self.emulated


def time_evaluator(
    function: Callable[..., Any],
    device: Device,
    number: int,
    repeat: int,
    min_repeat_ms: float,
    cooldown_interval_ms: float,
    repeats_to_cooldown: int,
    f_preproc: str,
) -> Callable[..., BenchmarkResult]:
    if min(number, repeat, repeats_to_cooldown) < 1:
        raise ArgumentError(
            f"number={number}, repeat={repeat} and repeats_to_cooldown={repeats_to_cooldown} "
            "must all be at least 1"
        )
    prepare = get_global_func(f_preproc) if f_preproc else None

    def measure(*args: Any) -> BenchmarkResult:
        function(*args)  # The first call compiles.
        results = []
        for done in range(1, repeat + 1):
            if prepare is not None:
                prepare(*args)
            device.sync()
            calls, seconds, start = 0, 0.0, time.perf_counter()
            while not calls or seconds * 1e3 < min_repeat_ms:
                for _ in range(number):
                    function(*args)
                device.sync()
                calls, seconds = calls + number, time.perf_counter() - start
            results.append(seconds / calls)
            if done % repeats_to_cooldown == 0:
                time.sleep(cooldown_interval_ms / 1e3)
        return BenchmarkResult(results, device.is_emulated)

    return measure
