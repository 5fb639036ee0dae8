"""What a schedule's steps take and give."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from rx.arith.nodes import PrimExpr, Var
from rx.tir._stmt import SBlock
from rx.tir.analysis._paths import Path
from rx.tir.schedule._tree import Key, key_of

__all__ = ["BlockRV", "ExprRV", "LoopRV", "SBlockRV"]

# What `sample_compute_location` may choose in place of a loop.
INLINE, ROOT = "inline", "root"


class Handle:
    """A loop or block of one of a schedule's kernels, which stays valid as the kernel changes.

    One that is made without arguments is only a name, for the instructions of a `Trace`.
    """

    def __init__(self, func_name: str = "", key: Key = "", name: str = "") -> None:
        self._func_name, self._key, self._name = func_name, key, name

    @property
    def _is_mark(self) -> bool:
        return isinstance(self, LoopRV) and self._key in {INLINE, ROOT}

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name!r})"


class LoopRV(Handle):
    """A loop. It ends when the loop is split or fused."""


class SBlockRV(Handle):
    """A block. It ends when the block is inlined."""


BlockRV = SBlockRV  # The name before TVM 0.25.
ExprRV = PrimExpr
Block: TypeAlias = SBlockRV | str


def loop_handle(func_name: str, var: Var) -> LoopRV:
    return LoopRV(func_name, var, var.name)


def block_handle(func_name: str, block: SBlock) -> SBlockRV:
    return SBlockRV(func_name, key_of(block), block.name_hint)


def block_handles(func_name: str, paths: Iterable[Path]) -> list[SBlockRV]:
    return [block_handle(func_name, path[-1].block) for path in paths]
