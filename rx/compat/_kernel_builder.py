"""`tvm.script.ir_builder.tirx`: what `T` needs in an `IRBuilder` beyond what it has in a script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from rx.compat._ir_builder import IRBuilder, finish, innermost, opened
from rx.ir import HANDLE, KindError, PrimType, Type, UnsupportedError
from rx.script.tir import Draft, buffer_store, current_draft
from rx.tir import Buffer, Stmt, Var, as_tuple, stmt_seq

__all__ = [
    "add_to_parent",
    "arg",
    "buffer_proxy",
    "frame_scope",
    "func_name",
    "func_ret",
    "prim_func",
]


@dataclass
class _KernelFrame:
    draft: Draft
    name: str | None = None


def _kernel() -> _KernelFrame:
    return innermost(_KernelFrame, "T.prim_func()")


@contextmanager
def prim_func(
    is_private: bool = False,
    s_tir: bool = False,
    persistent: bool = False,
    *,
    private: bool = False,
) -> Iterator[_KernelFrame]:
    """A kernel. It may always contain blocks, whatever `s_tir` says."""
    if persistent:
        raise UnsupportedError("rx has no persistent kernels", "leave out `persistent`")
    with opened(_KernelFrame(Draft())) as frame, frame.draft.by_hand() as body:
        yield frame
    if frame.name is not None and not (is_private or private):
        frame.draft.attrs.setdefault("global_symbol", frame.name)
    if s_tir:
        frame.draft.attrs["s_tir"] = True
    finish(frame.name, frame.draft.kernel(stmt_seq(*body)))


def arg(name: str, obj: Var | Buffer) -> Any:
    """Make a variable or a buffer the next parameter."""
    if not isinstance(obj, (Var, Buffer)):
        raise KindError(f"a kernel's parameter must be a Var or a Buffer, not `{obj}`")
    draft = _kernel().draft
    draft.params.append(obj if isinstance(obj, Var) else Var(f"{name}_handle", HANDLE))
    if isinstance(obj, Buffer):
        draft.match_parameter(draft.params[-1], obj)
    return IRBuilder.name(name, obj)


def func_name(name: str) -> None:
    _kernel().name = name


def func_ret(ret_type: Any) -> Type:
    draft = _kernel().draft
    draft.ret_type = ret_type if isinstance(ret_type, Type) else PrimType(ret_type.dtype)
    return draft.ret_type


def add_to_parent(stmt: Stmt) -> None:
    """Add a finished statement to the scope that is open."""
    current_draft("add_to_parent").add(stmt)


@contextmanager
def frame_scope(frames: Sequence[Any]) -> Iterator[Any]:
    """Several scopes at once, the first outermost."""
    with ExitStack() as stack:
        values = list(map(stack.enter_context, frames))
        yield values[0] if len(values) == 1 else tuple(values)


class buffer_proxy:
    """A buffer that takes `proxy[i] = value`. One index counts through all its elements."""

    def __init__(self, buf: Buffer) -> None:
        self._buffer, self.shape, self.dtype = buf, buf.shape, buf.dtype

    def _indices(self, index: Any) -> list[Any]:
        indices = list(as_tuple(index))
        for extent in self.shape[:0:-1] if len(indices) == 1 else ():
            indices[:1] = indices[0] // extent, indices[0] % extent
        return indices

    def __getitem__(self, index: Any) -> Any:
        return self._buffer[self._indices(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        buffer_store(self._buffer, value, self._indices(index))
