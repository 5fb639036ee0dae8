"""Buffers and accesses to them."""

from __future__ import annotations

from collections.abc import Sequence

from rx.arith.nodes import PrimExpr, Range, Var
from rx.printer._literal import call_text, dtype_text, quote, tuple_text
from rx.printer._printer import Printer, Spelling, spells
from rx.printer._scalar import constructor_text, is_constant, leaf_text, scalars
from rx.tir import Buffer, BufferLoad, BufferRegion, IterVar


def define_buffer(p: Printer, buffer: Buffer) -> str:
    """Bring a buffer into scope, and with it its data as `name.data`."""
    name = p.names.define(buffer_key(buffer), buffer.name)
    p.names.of.setdefault(buffer.data._identity(), f"{name}.data")
    return p.marked(name, id(buffer))


def buffer_key(buffer: Buffer) -> object:
    # Views of the same data differ in their layout.
    return buffer.data._atom, buffer.dtype, id(buffer.shape)


def buffer_arguments(p: Printer, buffer: Buffer, with_dtype: bool = False) -> Spelling[list[str]]:
    """The shape and the other arguments that describe a buffer."""
    declare_together(p, (*buffer.shape, *buffer.strides, buffer.elem_offset))
    shape = p.marked(tuple_text((yield from scalars(p, buffer.shape))), id(buffer.shape))
    parts = [p.field(shape, buffer, "shape")]
    if with_dtype or buffer.dtype != "float32":
        parts.append(p.field(dtype_text(buffer.dtype), buffer, "dtype"))
    if buffer.data._identity() in p.names.of:
        parts.append(f"data={(yield buffer.data)}")
    if buffer.strides:
        parts.append(f"strides={(yield buffer.strides)}")
    if buffer.elem_offset is not None:
        parts.append(f"elem_offset={(yield buffer.elem_offset)}")
    if buffer.storage_scope != "global":
        parts.append(f"scope={quote(buffer.storage_scope)}")
    return parts


def declare_together(p: Printer, sizes: Sequence[PrimExpr | None]) -> None:
    """Declare on one line those sizes that are new variables."""
    new = {v._atom: v for v in sizes if isinstance(v, Var) and v._atom not in p.names.of}
    if new:
        names = ", ".join(p.names.define(key, var.name) for key, var in new.items())
        p.write(f"{names} = {', '.join(constructor_text(p, var) for var in new.values())}")


def write_buffer(p: Printer, buffer: Buffer, callee: str, *first: str) -> Spelling[None]:
    """Write the line that defines a buffer."""
    arguments = yield from buffer_arguments(p, buffer)
    p.write(f"{define_buffer(p, buffer)} = {call_text(callee, [*first, *arguments])}")


@spells(Buffer)
def _buffer(p: Printer, buffer: Buffer) -> str:
    key = buffer_key(buffer)
    if key not in p.names.of:
        p.text(write_buffer(p, buffer, "T.Buffer"))
    return p.names.of[key]


def element(p: Printer, buffer: Buffer, indices: Sequence[object]) -> Spelling[str]:
    name = p.marked(_buffer(p, buffer), id(buffer))
    return f"{name}[{', '.join((yield from scalars(p, indices))) or '()'}]"


def _access(p: Printer, buffer: Buffer, indices: Sequence[object]) -> Spelling[str] | str:
    """`element`, without the cost of a generator if the indices are leaves."""
    name = p.names.of.get(buffer_key(buffer))
    texts = [leaf_text(p, index) or "" for index in indices]
    if name and texts and all(texts):
        return f"{name}[{', '.join(texts)}]"
    return element(p, buffer, indices)


@spells(BufferLoad)
def _load(p: Printer, load: BufferLoad) -> Spelling[str] | str:
    return _access(p, load.buffer, load.indices)


@spells(BufferRegion)
def _region(p: Printer, region: BufferRegion) -> Spelling[str] | str:
    parts = [s.min if is_constant(s.extent, 1) else _slice(s) for s in region.region]
    return _access(p, region.buffer, parts)


def _slice(span: Range) -> Spelling[str]:
    return f"{(yield span.min)}:{(yield span.min + span.extent)}"


@spells(IterVar)
def _iter_var(p: Printer, axis: IterVar) -> Spelling[str]:
    text: str = yield axis.var
    return text
