"""Keeping built code from a call in which its threads would race, or read unwritten memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from rx.arith import variables_in
from rx.arith.nodes import Call, Var
from rx.ir import Array, Error, UnsupportedError
from rx.runtime._kernel._lanes import PACKED_CALL
from rx.runtime._threads._executor import Threaded
from rx.tir import BufferStore, PrimFunc, walk
from rx.tir.transform import lower_for_gpu, outlines_of

_CACHED_SIZES = 1024


class Audit:
    """Of a kernel with threads as it is built, which is with the barriers that lowering adds."""

    def __init__(self, func: PrimFunc, lowered: PrimFunc) -> None:
        self._func, self._threaded = func, Threaded(lowered)
        outlines = list(outlines_of(lowered))
        self._outlines = [Threaded(outline) for outline in outlines if outline is not None]
        self._needs_data = len(self._outlines) < len(outlines)
        self._used = {var for each in self._outlines for var in variables_in(each.lowered.body)}
        self._is_clean = lru_cache(_CACHED_SIZES)(self._run_outlines)
        nodes = walk(lowered.body)
        self._written = {node.buffer for node in nodes if isinstance(node, BufferStore)}
        self._is_repeatable = PACKED_CALL not in (n.op.name for n in nodes if isinstance(n, Call))

    def needs_rehearsal(self, values: dict[Var, Any], overlapping: bool) -> bool:
        """Whether these scalars and sizes leave it to the arrays if there is a fault."""
        used = frozenset((var, value) for var, value in values.items() if var in self._used)
        return self._is_repeatable and (overlapping or self._needs_data or not self._is_clean(used))

    def _run_outlines(self, values: frozenset[tuple[Var, Any]]) -> bool:
        try:
            for outline in self._outlines:
                outline.run(dict(values), {})
        except Error:
            return False
        return True

    @cached_property
    def _in_order(self) -> Threaded:
        return Threaded(lower_for_gpu(self._func, overlapping=True), overlapping=True)

    def rehearse(self, values: dict[Var, Any], given: Sequence[Array], overlapping: bool) -> None:
        """Raise what the reference executor does. The arrays are left as they were."""
        threaded = self._in_order if overlapping else self._threaded
        func = threaded.lowered
        buffers = (func.buffer_map[param] for param in func.params if param in func.buffer_map)
        arrays = dict(zip(buffers, given, strict=True))
        saved = [(array, array.copy()) for b, array in arrays.items() if b in self._written]
        try:
            threaded.run(values, arrays)
        except UnsupportedError:
            pass  # It calls native code, or has too many threads to follow.
        finally:
            for array, copy in saved:
                array[...] = copy
