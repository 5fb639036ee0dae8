"""Tensor intrinsics: what a small computation means, and a quicker way to do it."""

from __future__ import annotations

from typing import Any

from rx.arith import normal_form
from rx.ir import ArgumentError, KindError, Node, UnknownNameError, suggest
from rx.tir._buffer import Buffer
from rx.tir._function import PrimFunc
from rx.tir._inspect import returned_value
from rx.tir._stmt import statements_in

__all__ = ["TensorIntrin"]


class TensorIntrin(Node):
    """Two kernels over the same buffers. `tensorize` puts `impl` where it finds `desc`.

    Whoever registers one vouches that they compute the same.
    """

    __slots__ = ("desc", "impl")
    desc: PrimFunc
    impl: PrimFunc

    def __init__(self, desc: PrimFunc, impl: PrimFunc) -> None:
        for func in (desc, impl):
            if not isinstance(func, PrimFunc) or len(func.buffer_map) < len(func.params):
                raise KindError("a tensor intrinsic is two kernels that take only buffers")
            if any(returned_value(stmt) is not None for stmt in statements_in(func.body)):
                raise KindError("a tensor intrinsic cannot return: it is part of a kernel")
        described, implemented = ([*map(_kind, f.buffer_map.values())] for f in (desc, impl))
        if described != implemented:
            raise ArgumentError(
                f"the description takes {', '.join(described)}, "
                f"but the implementation takes {', '.join(implemented)}"
            )
        self._init(desc=desc, impl=impl)

    @staticmethod
    def register(name: str, desc: PrimFunc, impl: PrimFunc, override: bool = True) -> None:
        """Give an intrinsic the name by which schedules and traces know it.

        A later one replaces an earlier one, so that a notebook cell can run twice. With
        `override=False` that is an error.
        """
        if not override and name in _registered:
            raise ArgumentError(f"{name!r} is registered already", "pass `override=True`")
        _registered[name] = TensorIntrin(desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> Any:
        """The intrinsic that is registered under a name, or with `allow_missing` maybe None."""
        if name not in _registered and not allow_missing:
            remedy = suggest(name, _registered) or "call `TensorIntrin.register` first"
            raise UnknownNameError(f"no tensor intrinsic is registered as {name!r}", remedy)
        return _registered.get(name)


_registered: dict[str, TensorIntrin] = {}


def _kind(buffer: Buffer) -> str:
    extents = (n if isinstance(n, int) else "?" for n in map(normal_form, buffer.shape))
    return f"{buffer.dtype}[{', '.join(map(str, extents))}]"
