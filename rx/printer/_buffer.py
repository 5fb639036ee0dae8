"""Buffers and accesses to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rx.arith.nodes import Call, IntImm, PrimExpr, Ramp, Var
from rx.ir import FLOAT32, structural_equal
from rx.printer._literal import call_text, dtype_text, quote, tuple_text
from rx.printer._printer import Printer, spells
from rx.printer._scalar import constructor_text, is_constant, scalars
from rx.tir import (
    ITER_TYPES,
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
    if (name := p.names.of.get(view := _view_of(buffer))) is None:
        name = p.names.of[id(buffer)] = p.names.define(view, buffer.name or "buffer")
    p.names.of.setdefault(buffer.data._atom, f"{name}.data")
    if isinstance(buffer.elem_offset, Var):
        p.names.of.setdefault(buffer.elem_offset._atom, f"{name}.elem_offset")
    return p.marked(name, id(buffer))


def _view_of(buffer: Buffer) -> object:
    """The same for the copies of a buffer. Views of the same data differ in their layout."""
    layout = id(buffer.shape), id(buffer.strides), id(buffer.elem_offset)
    return buffer.data._atom, buffer.dtype, layout


def _has_own_offset(p: Printer, buffer: Buffer) -> bool:
    """Whether the offset is the new variable that `offset_factor` makes."""
    offset, dtype = buffer.elem_offset, buffer.shape[0].dtype if buffer.shape else "int32"
    is_new = type(offset) is Var and offset._atom not in p.names.of and offset.dtype == dtype
    return is_new and not mentions(offset, *buffer.shape, *buffer.strides)  # type: ignore[arg-type]


def buffer_arguments(p: Printer, buffer: Buffer, with_dtype: bool = False) -> list[str]:
    """The shape and the other arguments that describe a buffer."""
    has_own_offset = buffer.elem_offset is not None and _has_own_offset(p, buffer)
    offset = None if has_own_offset else buffer.elem_offset
    _declare_together(p, (*buffer.shape, *buffer.strides, offset))
    shape = tuple_text(scalars(p, buffer.shape))
    parts = [p.field(p.marked(shape, id(buffer.shape)), buffer, "shape") if p.marks else shape]
    if with_dtype or buffer.dtype is not FLOAT32:
        parts.append(p.field(dtype_text(buffer.dtype), buffer, "dtype"))
    if buffer.data._atom in p.names.of:
        parts.append(f"data={p.text(buffer.data)}")
    if buffer.strides:
        parts.append(f"strides={p.text(buffer.strides)}")
    if not has_own_offset and (offset is not None or buffer.offset_factor > 1):
        parts.append(f"elem_offset={0 if offset is None else p.text(offset)}")
    if buffer.storage_scope != "global":
        parts.append(f"scope={quote(buffer.storage_scope)}")
    if buffer.data_alignment != USUAL_ALIGNMENT:
        parts.append(f"align={buffer.data_alignment}")
    if has_own_offset or buffer.offset_factor > 1:
        parts.append(f"offset_factor={buffer.offset_factor}")
    if buffer.axis_separators:
        parts.append(f"axis_separators={list(buffer.axis_separators)}")
    return parts


def _declare_together(p: Printer, sizes: Sequence[PrimExpr | None]) -> None:
    """Declare on one line those sizes that are new variables."""
    names, constructors = [], []
    for size in sizes:
        if isinstance(size, Var) and size._atom not in p.names.of:
            names.append(p.names.define(size._atom, size.name))
            constructors.append(constructor_text(p, size))
    if names:
        p.write(f"{', '.join(names)} = {', '.join(constructors)}")


def write_buffer(p: Printer, buffer: Buffer, callee: str, *first: str, **last: Any) -> None:
    """Write the line that defines a buffer."""
    named = [f"{key}={p.text(value)}" for key, value in last.items() if value]
    text = call_text(callee, [*first, *buffer_arguments(p, buffer), *named])
    p.write(f"{define_buffer(p, buffer)} = {text}")


@spells(Buffer)
def _buffer(p: Printer, buffer: Buffer) -> str:
    if (view := _view_of(buffer)) not in p.names.of:
        write_buffer(p, buffer, "T.Buffer")
    return p.names.of[view]


@spells(slice)
def _slice(p: Printer, index: slice) -> str:
    return f"{p.text(index.start)}:{p.text(index.stop)}{f':{index.step}' * (index.step > 1)}"


def element(p: Printer, buffer: Buffer, indices: Sequence[object]) -> str:
    name = p.bare_names.get(id(buffer)) or p.text(buffer)
    return f"{name}[{', '.join(scalars(p, indices)) or '()'}]"


def access(p: Printer, node: LoadOrStore) -> str:
    """The element or lanes that are read or written, with a slice for a ramp if one can be."""
    last = node.indices[-1] if node.indices else None
    if type(last) is Ramp and last.base.dtype in ("int32", "int64"):
        start, step = (x.value if isinstance(x, IntImm) else 0 for x in (last.base, last.stride))
        reach = step * last.lanes.value
        if 0 < reach < 2**31 - max(start, 0):
            lanes = slice(last.base, last.base + reach, step)
            return element(p, node.buffer, [*node.indices[:-1], lanes])
    return element(p, node.buffer, node.indices)


def predicated(p: Printer, node: LoadOrStore) -> str:
    name, indices = p.text(node.buffer), list(node.indices)
    if isinstance(node, BufferLoad):
        return p.call(f"{name}.vload", indices, predicate=node.predicate)
    return p.call(f"{name}.vstore", indices, node.value, predicate=node.predicate)


@spells(BufferLoad)
def _load(p: Printer, load: BufferLoad) -> str:
    return access(p, load) if load.predicate is None else predicated(p, load)


@spells(DeclBuffer)
def _declaration(p: Printer, stmt: DeclBuffer) -> None:
    p.text(stmt.buffer.data)  # Declares it, if it is free.
    write_buffer(p, stmt.buffer, "T.decl_buffer", annotations=stmt.annotations)


@spells("KernelCall")
def _kernel_call(p: Printer, expr: KernelCall) -> str:
    return call_text(p.text(expr.callee), [_argument(p, arg) for arg in expr.args])


def _argument(p: Printer, arg: PrimExpr) -> str:
    """In a call of a kernel, a slice is a region and never a vector."""
    if isinstance(arg, BufferLoad) and arg.predicate is None:
        return element(p, arg.buffer, arg.indices)
    if not (isinstance(arg, Call) and arg.op.name == "tirx.region"):
        return p.text(arg)
    first, *extents = arg.args
    assert isinstance(first, BufferLoad)
    if all(is_constant(i, 0) for i in first.indices) and structural_equal(
        tuple(extents), first.buffer.shape
    ):
        return _buffer(p, first.buffer)
    parts = [
        start if is_constant(n, 1) and axis < len(extents) else slice(start, start + n, 1)
        for axis, (start, n) in enumerate(zip(first.indices, extents, strict=True), 1)
    ]
    return element(p, first.buffer, parts)


@spells(BufferRegion)
def _region(p: Printer, region: BufferRegion) -> str:
    parts: list[object] = []
    for span in region.region:
        is_point = type(span.extent) is IntImm and span.extent.value == 1
        parts.append(span.min if is_point else slice(span.min, span.min + span.extent, 1))
    return element(p, region.buffer, parts)


@spells(IterVar)
def _iter_var(p: Printer, axis: IterVar) -> str:
    var, dom = p.text(axis.var), axis.dom
    ends = p.call("T.Range", dom.min, dom.min + dom.extent) if dom else "None"
    kind, tag = quote(ITER_TYPES[axis.iter_type]), quote(axis.thread_tag)
    return call_text("T.iter_var", [var, ends, kind, tag])
