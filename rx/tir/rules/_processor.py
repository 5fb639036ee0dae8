"""What a rule knows of the processor."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from rx.arith import Dim, value_at
from rx.arith.nodes import Var
from rx.ir import DataType

__all__ = ["Processor"]

USUAL_SIZE = 256


class Processor(NamedTuple):
    """A processor, and what to expect of a kernel's symbolic sizes. Only speed depends on it."""

    vector_bytes: int = 32
    registers: int = 16  # For vectors.
    threads: int = 1
    sizes: Mapping[Var, int] = MappingProxyType({})
    adds_bytes: bool = False  # Whether one instruction adds four products of uint8 and int8.

    @property
    def cache_bytes(self) -> int:
        """What stays in a core's own cache beside a stream. Wider vectors came with larger ones."""
        return max(self.vector_bytes, 32) * 8192

    def lanes(self, dtype: DataType) -> int:
        return self.vector_bytes // max(dtype.working.itemsize, 4)

    def expected(self, dim: Dim) -> int:
        return value_at(dim, lambda atom: self.sizes.get(atom.source, USUAL_SIZE))
