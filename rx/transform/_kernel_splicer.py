"""Putting the bodies of kernels one after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from rx.arith import builders, refolded, substitute
from rx.arith.nodes import PrimExpr, Var, int64
from rx.dpl import same_scalar
from rx.ir import ArgumentError, rewrite, structural_equal
from rx.runtime import Origin
from rx.tir import (
    DIVISIONS,
    AssertStmt,
    Buffer,
    BufferRegion,
    LoadOrStore,
    PrimFunc,
    SBlock,
    SBlockRealize,
    Stmt,
    stmt_seq,
)


class Unfusable(Exception):
    """A kernel could compute something else when inlined, or lose a check on its arguments."""


class KernelSplicer:
    """Collects copies of kernels, each applied to buffers and scalars, under one root block."""

    def __init__(self) -> None:
        self.arguments: dict[Buffer | PrimExpr, None] = {}  # In order of first use.
        self.temporaries: list[Buffer] = []
        self._statements: list[Stmt] = []
        self._block_names = {"root"}
        self._origin_count = 0

    def append(
        self,
        kernel: PrimFunc,
        arguments: Sequence[Any],
        outputs: Sequence[Buffer],
        origins: Sequence[Origin],
    ) -> None:
        """Run a kernel next. `outputs` are those of the arguments that are yet to be allocated."""
        values = _bind(kernel, arguments)
        parts = [Origin(o.operator, o.place, n) for n, o in enumerate(origins, self._origin_count)]
        self._origin_count += len(parts)
        body = kernel.body
        root = (
            body.block if isinstance(body, SBlockRealize) and _is_plain_root(body.block) else None
        )

        def change(old: Any, new: Any) -> Any:
            if isinstance(old, Var):
                return builders.cast(old.dtype, values[old]) if old in values else old._replace()
            if isinstance(old, Buffer):
                return values.get(old, new)
            return new if old is root else self._tidied(new if new is old else refolded(new), parts)

        try:
            body = rewrite(body, change)
        except ArgumentError:  # These sizes make a divisor 0, perhaps where it is never reached.
            raise Unfusable from None
        if root is not None:
            self.temporaries += body.block.alloc_buffers
            body = body.block.body
        self._statements.append(body)
        self.temporaries += outputs
        self.arguments.update(dict.fromkeys(arguments))

    def _tidied(self, node: Any, parts: Sequence[Origin]) -> Any:
        can_fail = isinstance(node, (LoadOrStore, AssertStmt, *DIVISIONS))
        if can_fail and (node.span is None or isinstance(node.span, Origin)):
            return node._replace(span=parts[min(getattr(node.span, "position", 0), len(parts) - 1)])
        if not isinstance(node, SBlock):
            return node
        name = node.name_hint
        if name in self._block_names:
            stem = name.rstrip("0123456789")
            numbered = (f"{stem}{n}" for n in count(int(name[len(stem) :] or 0) + 1))
            name = next(other for other in numbered if other not in self._block_names)
        self._block_names.add(name)
        # A buffer that was passed twice is now listed twice.
        return node._replace(name_hint=name, reads=_once(node.reads), writes=_once(node.writes))

    def root_block(self, outputs: Sequence[Buffer]) -> SBlockRealize:
        """All that was appended. Temporaries are allocated, except those that are `outputs`."""
        allocated = [buffer for buffer in self.temporaries if buffer not in outputs]
        block = SBlock((), (), (), "root", stmt_seq(*self._statements), alloc_buffers=allocated)
        return SBlockRealize((), True, block)


def _is_plain_root(block: SBlock) -> bool:
    return block.name_hint == "root" and not (block.iter_vars or block.match_buffers or block.init)


def _once(regions: Sequence[BufferRegion]) -> tuple[BufferRegion, ...]:
    distinct: list[BufferRegion] = []
    for region in regions:
        if not any(r.buffer is region.buffer and structural_equal(r, region) for r in distinct):
            distinct.append(region)
    return tuple(distinct)


def _bind(kernel: PrimFunc, arguments: Sequence[Any]) -> dict[Any, Any]:
    """The value of each buffer and variable in a kernel's signature."""
    if len(arguments) != len(kernel.params):
        raise Unfusable
    values: dict[Any, Any] = {}
    scalars: list[tuple[PrimExpr, PrimExpr]] = []
    for param, argument in zip(kernel.params, arguments, strict=True):
        buffer = kernel.buffer_map.get(param)
        if buffer is None and isinstance(argument, PrimExpr):
            scalars.append((param, argument))
        elif buffer is not None and isinstance(argument, Buffer):
            if (buffer.dtype, len(buffer.shape)) != (argument.dtype, len(argument.shape)):
                raise Unfusable
            values |= {buffer: argument, buffer.data: argument.data}
            scalars += _layouts(buffer, argument)
        else:
            raise Unfusable
    for wanted, given in scalars:
        if isinstance(wanted, Var):
            values.setdefault(wanted, given)
    for wanted, given in scalars:
        value = values[wanted] if isinstance(wanted, Var) else substitute(wanted, values)
        if not same_scalar(value, given):
            raise Unfusable
    return values


def _layouts(declared: Buffer, dense: Buffer) -> Iterator[tuple[PrimExpr, PrimExpr]]:
    """The extents, strides and offset that a kernel declares, each with its real value."""
    yield from zip(declared.shape, dense.shape, strict=True)
    stride: PrimExpr = int64(1)
    for wanted, extent in zip(reversed(declared.strides), reversed(dense.shape), strict=False):
        yield wanted, stride
        stride *= extent
    if declared.elem_offset is not None:
        yield declared.elem_offset, int64(0)
