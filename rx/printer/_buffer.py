"""Buffers and accesses to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rx.arith.nodes import Call, IntImm, PrimExpr, Ramp, Var
from rx.ir import structural_equal
from rx.printer._literal import call_text, dtype_text, quote, tuple_text
from rx.printer._printer import Printer, Spelling, call, spells
from rx.printer._scalar import constructor_text, is_constant, leaf_text, scalars
from rx.tir import (
    USUAL_ALIGNMENT,
    Buffer,
    BufferLoad,
    BufferRegion,
    DeclBuffer,
    IterVar,
    LoadOrStore,
    mentions,
)

if TYPE_CHECKING:
    from rx.tir import KernelCall


def define_buffer(p: Printer, buffer: Buffer) -> str:
    """Bring a buffer into scope, and with it its data as `name.data`."""
    name = p.names.define(buffer_key(buffer), buffer.name)
    p.names.of.setdefault(buffer.data._identity(), f"{name}.data")
    if isinstance(buffer.elem_offset, Var):
        p.names.of.setdefault(buffer.elem_offset._atom, f"{name}.elem_offset")
    return p.marked(name, id(buffer))


def buffer_key(buffer: Buffer) -> object:
    # Views of the same data differ in their layout.
    return (
        buffer.data._atom,
        buffer.dtype,
        id(buffer.shape),
        id(buffer.strides),
        id(buffer.elem_offset),
    )


def _has_own_offset(p: Printer, buffer: Buffer) -> bool:
    """Whether the offset is the new variable that `offset_factor` makes."""
    offset, dtype = buffer.elem_offset, buffer.shape[0].dtype if buffer.shape else "int32"
    is_new = type(offset) is Var and offset._atom not in p.names.of and offset.dtype == dtype
    return is_new and not mentions(offset, *buffer.shape, *buffer.strides)  # type: ignore[arg-type]


def buffer_arguments(p: Printer, buffer: Buffer, with_dtype: bool = False) -> Spelling[list[str]]:
    """The shape and the other arguments that describe a buffer."""
    has_own_offset = _has_own_offset(p, buffer)
    offset = None if has_own_offset else buffer.elem_offset
    declare_together(p, (*buffer.shape, *buffer.strides, offset))
    shape = p.marked(tuple_text((yield from scalars(p, buffer.shape))), id(buffer.shape))
    parts = [p.field(shape, buffer, "shape")]
    if with_dtype or buffer.dtype != "float32":
        parts.append(p.field(dtype_text(buffer.dtype), buffer, "dtype"))
    if buffer.data._identity() in p.names.of:
        parts.append(f"data={(yield buffer.data)}")
    if buffer.strides:
        parts.append(f"strides={(yield buffer.strides)}")
    if not has_own_offset and (offset is not None or buffer.offset_factor > 1):
        parts.append(f"elem_offset={0 if offset is None else (yield offset)}")
    if buffer.storage_scope != "global":
        parts.append(f"scope={quote(buffer.storage_scope)}")
    if buffer.data_alignment != USUAL_ALIGNMENT:
        parts.append(f"align={buffer.data_alignment}")
    if has_own_offset or buffer.offset_factor > 1:
        parts.append(f"offset_factor={buffer.offset_factor}")
    if buffer.axis_separators:
        parts.append(f"axis_separators={list(buffer.axis_separators)}")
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


def sliced(indices: Sequence[PrimExpr]) -> Sequence[object]:
    """The indices, with a slice in place of a ramp that one can stand for."""
    last = indices[-1] if indices else None
    if type(last) is not Ramp or last.base.dtype not in ("int32", "int64"):
        return indices
    start, step = (x.value if isinstance(x, IntImm) else 0 for x in (last.base, last.stride))
    reach = step * last.lanes.value
    if not 0 < reach < 2**31 - max(start, 0):
        return indices
    return [*indices[:-1], _steps(last.base, last.base + reach, step)]


def _steps(start: PrimExpr, stop: PrimExpr, step: int) -> Spelling[str]:
    return f"{(yield start)}:{(yield stop)}{f':{step}' * (step > 1)}"


def predicated(p: Printer, access: LoadOrStore) -> Spelling[str]:
    name, indices = p.marked(_buffer(p, access.buffer), id(access.buffer)), list(access.indices)
    if isinstance(access, BufferLoad):
        return call(f"{name}.vload", indices, predicate=access.predicate)
    return call(f"{name}.vstore", indices, access.value, predicate=access.predicate)


@spells(BufferLoad)
def _load(p: Printer, load: BufferLoad) -> Spelling[str] | str:
    if load.predicate is not None:
        return predicated(p, load)
    if load.dtype is load.buffer.dtype:
        return _access(p, load.buffer, load.indices)
    return element(p, load.buffer, sliced(load.indices))


@spells(DeclBuffer)
def _declaration(p: Printer, stmt: DeclBuffer) -> Spelling[None]:
    yield stmt.buffer.data  # Declares it, if it is free.
    yield write_buffer(p, stmt.buffer, "T.decl_buffer")


@spells("KernelCall")
def _kernel_call(p: Printer, expr: KernelCall) -> Spelling[str]:
    callee = yield expr.callee
    return (yield from call(callee, *(_argument(p, arg) for arg in expr.args)))


def _argument(p: Printer, arg: PrimExpr) -> Spelling[str]:
    """In a call of a kernel, a slice is a region and never a vector."""
    if isinstance(arg, BufferLoad) and arg.predicate is None:
        return (yield element(p, arg.buffer, arg.indices))  # type: ignore[no-any-return]
    if not (isinstance(arg, Call) and arg.op.name == "tirx.region"):
        return (yield arg)  # type: ignore[no-any-return]
    first, *extents = arg.args
    assert isinstance(first, BufferLoad)
    if all(is_constant(i, 0) for i in first.indices) and structural_equal(
        tuple(extents), first.buffer.shape
    ):
        return _buffer(p, first.buffer)
    parts = [
        start if is_constant(n, 1) and axis < len(extents) else _steps(start, start + n, 1)
        for axis, (start, n) in enumerate(zip(first.indices, extents, strict=True), 1)
    ]
    return (yield element(p, first.buffer, parts))  # type: ignore[no-any-return]


@spells(BufferRegion)
def _region(p: Printer, region: BufferRegion) -> Spelling[str] | str:
    parts = [
        s.min if is_constant(s.extent, 1) else _steps(s.min, s.min + s.extent, 1)
        for s in region.region
    ]
    return _access(p, region.buffer, parts)


@spells(IterVar)
def _iter_var(p: Printer, axis: IterVar) -> Spelling[str]:
    text: str = yield axis.var
    return text
