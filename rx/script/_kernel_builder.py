"""The parts of `T` with which a plain function adds statements to the kernel that calls it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith.builders import condition
from rx.ir import ScriptError
from rx.script._kernel import KernelParser
from rx.script._parser import active
from rx.tir import Buffer, BufferStore, IfThenElse, Stmt, as_tuple, stmt_seq

__all__ = ["Else", "If", "Then", "buffer_store"]


def buffer_store(buffer: Buffer, value: Any, indices: Sequence[Any]) -> None:
    """`buffer[indices] = value`"""
    parser = active(KernelParser, "T.buffer_store")
    store = BufferStore(buffer, value, as_tuple(indices))
    parser.add(store, store.value, *store.indices)
    parser.memory_changes()


class If:
    """A branch, for use in `with`. It holds a `Then`, and may hold an `Else` after that."""

    def __init__(self, cond: Any) -> None:
        self._condition = condition(cond)

    def __enter__(self) -> None:
        parser = active(KernelParser, "T.If")
        parser.computes(self._condition)
        self._arms: list[Stmt] = []
        _open(parser, self)

    def __exit__(self, kind: Any, *error: object) -> None:
        parser = active(KernelParser, "T.If")
        stray = _close(parser, self, kind)
        if kind is None:
            if stray or not self._arms:
                raise ScriptError("`T.If` holds one `T.Then`, at most one `T.Else`, and no more")
            then, *otherwise = self._arms
            parser.add(IfThenElse(self._condition, then, otherwise[0] if otherwise else None))


class _Arm:
    _position: int

    def __enter__(self) -> None:
        parser = active(KernelParser, name := f"T.{type(self).__name__}")
        branch = parser.frames[-1] if parser.frames else None
        if not isinstance(branch, If) or len(branch._arms) != self._position:
            raise ScriptError(f"`{name}` is out of place", "write `T.If`, `T.Then`, `T.Else`")
        self._arms = branch._arms
        _open(parser, self)

    def __exit__(self, kind: Any, *error: object) -> None:
        self._arms.append(stmt_seq(*_close(active(KernelParser, "T.If"), self, kind)))


class Then(_Arm):
    """What runs if the condition of the `If` around it holds."""

    _position = 0


class Else(_Arm):
    """What runs otherwise."""

    _position = 1


def _open(parser: KernelParser, frame: object) -> None:
    parser.frames.append(frame)
    parser.bodies.append([])


def _close(parser: KernelParser, frame: object, failure: Any) -> list[Stmt]:
    if parser.frames[-1:] == [frame]:
        parser.frames.pop()
        return parser.bodies.pop()
    if failure is None:
        raise ScriptError(f"this `T.{type(frame).__name__}` is not the innermost that is open")
    return []
