"""Kernels that are compiled together, since a compiler for a GPU is slow to start."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rx.arith.nodes import Var
from rx.backend.gpu._dialects import DIALECTS
from rx.backend.gpu._driver import RealDriver
from rx.backend.gpu._emitter import Source
from rx.backend.gpu._host import Host, entries_of
from rx.backend.gpu._lowering import Lowering, limits_of
from rx.ir import DeviceArray, Error, Target
from rx.tir import PrimFunc


class Program:
    def __init__(
        self, kernels: Mapping[PrimFunc, str], target: Target, checked: bool, overlap: bool = False
    ) -> None:
        self.limits, self.lowerings = limits_of(target), dict[PrimFunc, Lowering]()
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
        host = Host(driver, self._loaded.get(driver), entries, self.limits, dict(values), buffers)
        return host.run(func.body)
