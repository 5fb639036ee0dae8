"""Kernels and their statements."""

from __future__ import annotations

from typing import Any

from rx import tir as stmts
from rx.arith import variables_in
from rx.arith.nodes import Call, IntImm, PrimExpr, Var
from rx.ir import structural_equal
from rx.printer._buffer import (
    access,
    buffer_arguments,
    define_buffer,
    predicated,
    write_buffer,
)
from rx.printer._function import decorator_text, write_attrs
from rx.printer._literal import call_text, list_text, quote
from rx.printer._printer import Printer, Scope, Spelling, each, spells
from rx.printer._scalar import annotation_text, is_constant, scalars
from rx.tir import Buffer, For, ForKind, IterVar, PrimFunc, SBlock, SBlockRealize, Stmt

_SERIAL = ForKind.SERIAL.value  # An enum is slow to reach.
_LOOPS = ("T.serial", "T.parallel", "T.vectorized", "T.unroll", "T.thread_binding")
_AXES = {IterVar.DataPar: "spatial", IterVar.CommReduce: "reduce", IterVar.Ordered: "scan"}
_REMAPPED = {IterVar.DataPar: "S", IterVar.CommReduce: "R"}


def _same(a: PrimExpr, b: PrimExpr) -> bool:
    return a is b or structural_equal(a, b)


def _suite(p: Printer, heading: str, body: Stmt) -> Spelling[None]:
    p.write(heading)
    with Scope(p), p.indented():
        yield from _whole(p, body)


def _whole(p: Printer, body: Stmt) -> Spelling[None]:
    """All of a suite. A hint or launch that covers it needs no `with`."""
    while isinstance(body, stmts.AttrStmt):
        start = len(p.lines)
        heading, name = _opening(p, body)
        p.write(f"{name} = {heading}" if name else heading)
        p.mark_lines(start, body)
        body = body.body
    yield body


@spells(stmts.SeqStmt)
def _sequence(p: Printer, stmt: stmts.SeqStmt) -> Spelling[None]:
    yield from each(stmt.seq)


@spells(stmts.BufferStore)
def _store(p: Printer, stmt: stmts.BufferStore) -> None:
    is_whole = stmt.predicate is None
    p.write(f"{access(p, stmt)} = {p.text(stmt.value)}" if is_whole else predicated(p, stmt))


@spells(stmts.Bind)
def _bind(p: Printer, stmt: stmts.Bind) -> None:
    value, kind = p.text(stmt.value), annotation_text(p, stmt.var)
    p.write(f"{p.define(stmt.var, stmt.var.name)}: T.let[{kind}] = {value}")


@spells(stmts.AllocBuffer)
def _allocation(p: Printer, stmt: stmts.AllocBuffer) -> None:
    write_buffer(p, stmt.buffer, "T.alloc_buffer", annotations=stmt.annotations)


@spells(stmts.Evaluate)
def _evaluate(p: Printer, stmt: stmts.Evaluate) -> None:
    value = stmt.value
    if not isinstance(value, Call):
        p.write(p.call("T.evaluate", value))
    elif value.op.name == "tirx.ret" and len(value.args) == 1:
        p.write(f"return {p.text(value.args[0])}")
    else:
        p.write(p.text(value))


@spells(stmts.AssertStmt)
def _assertion(p: Printer, stmt: stmts.AssertStmt) -> None:
    p.write(f"assert {p.text(stmt.condition)}, ({quote(stmt.kind.value)}, [{quote(stmt.message)}])")


@spells(stmts.AttrStmt)
def _hint(p: Printer, stmt: stmts.AttrStmt) -> Spelling[None]:
    with Scope(p):
        heading, name = _opening(p, stmt)
        yield from _suite(p, f"with {heading}{name and f' as {name}'}:", stmt.body)


def _opening(p: Printer, stmt: stmts.AttrStmt) -> tuple[str, str]:
    """The call that opens a hint or launch, and the name that it defines, if any."""
    axis = stmt.node
    if not stmts.is_launch(stmt):
        return p.call("T.attr", axis, stmt.attr_key, stmt.value), ""
    heading = p.call("T.launch_thread", axis.thread_tag, stmt.value)
    return heading, _define_axis(p, axis)


@spells(stmts.CommReducer)
def _reducer(p: Printer, reducer: stmts.CommReducer) -> str:
    with Scope(p):
        params = ", ".join(p.define(var, var.name) for var in (*reducer.lhs, *reducer.rhs))
        result = p.text(reducer.result if len(reducer.result) > 1 else reducer.result[0])
    identity = list_text(scalars(p, reducer.identity_element))
    return f"T.comm_reducer(lambda {params}: {result}, {identity})"


@spells(stmts.IfThenElse)
def _branches(p: Printer, stmt: stmts.IfThenElse) -> Spelling[None]:
    yield from _suite(p, f"if {p.text(stmt.condition)}:", stmt.then_case)
    if stmt.else_case is not None:
        yield from _suite(p, "else:", stmt.else_case)


@spells(stmts.While)
def _while(p: Printer, stmt: stmts.While) -> Spelling[None]:
    yield from _suite(p, f"while {p.text(stmt.condition)}:", stmt.body)


@spells(For)
def _loop(p: Printer, loop: For) -> Spelling[None]:
    nest = _grid(loop) if p.options.syntax_sugar else []
    if len(nest) > 1:
        iterable = call_text("T.grid", scalars(p, [inner.extent for inner in nest]))
    else:
        nest, iterable = [loop], _iterable(p, loop)
    with Scope(p):
        names = []
        for inner in nest:
            names.append(p.define(inner.loop_var, inner.loop_var.name))
            p.loops[inner.loop_var._atom] = inner
        p.write(f"for {', '.join(names)} in {iterable}:")
        with p.indented():
            yield from _whole(p, nest[-1].body)


def _grid(loop: Stmt) -> list[For]:
    """The plain loops from this one inward whose extents do not depend on each other."""
    nest: list[For] = []
    variables: set[object] = set()
    while type(loop) is For and loop.kind == _SERIAL and not loop.annotations.entries:
        used = () if type(loop.extent) is IntImm else [v._atom for v in variables_in(loop.extent)]
        if not (is_constant(loop.min, 0) and variables.isdisjoint(used)):
            break
        nest.append(loop)
        variables.add(loop.loop_var._atom)
        loop = loop.body
    return nest


def _iterable(p: Printer, loop: For) -> str:
    bounds = [loop.extent] if is_constant(loop.min, 0) else [loop.min, loop.min + loop.extent]
    named: dict[str, Any] = {"thread": loop.thread_binding} if loop.thread_binding else {}
    if loop.annotations:
        named["annotations"] = loop.annotations
    is_wide = loop.loop_var.dtype in ("int32", "int64")  # `range` would widen its bounds.
    is_plain = loop.kind == _SERIAL and is_wide and not named
    return p.call("range" if is_plain else _LOOPS[loop.kind], *bounds, **named)


@spells(SBlock, SBlockRealize)
def _block(p: Printer, stmt: SBlock | SBlockRealize) -> Spelling[None]:
    realize, block = (stmt, stmt.block) if isinstance(stmt, SBlockRealize) else (None, stmt)
    p.write(f"with T.sblock({quote(block.name_hint)}{'' if realize else ', no_realize=True'}):")
    with Scope(p), p.indented():
        _axes(p, block.iter_vars, realize.iter_values if realize else None)
        if realize and not is_constant(realize.predicate, 1):
            p.write(p.call("T.where", realize.predicate))
        for role, regions in (("reads", block.reads), ("writes", block.writes)):
            p.write(p.field(f"T.{role}({', '.join(scalars(p, regions))})", block, role))
        if block.annotations.entries:
            p.write(p.call("T.sblock_attr", block.annotations))
        yield from _block_body(p, block)


def _block_body(p: Printer, block: SBlock) -> Spelling[None]:
    for buffer in block.alloc_buffers:
        write_buffer(p, buffer, "T.sblock_alloc_buffer")
    for view in block.match_buffers:
        p.text(view)
    if block.init is not None:
        yield from _suite(p, "with T.init():", block.init)
    yield from _whole(p, block.body)


@spells(stmts.MatchBufferRegion)
def _view(p: Printer, view: stmts.MatchBufferRegion) -> None:
    write_buffer(p, view.buffer, "T.match_buffer", p.text(view.source))


def _axes(p: Printer, axes: tuple[IterVar, ...], values: Any) -> None:
    run: list[tuple[IterVar, Any]] = []  # Neighbours that each follow a loop.
    for axis, value in zip(axes, values or [None] * len(axes), strict=True):
        if _follows_loop(p, axis, value):
            run.append((axis, value))
        else:
            _write_axes(p, run)
            _write_axes(p, [(axis, value)])
            run = []
    _write_axes(p, run)


def _follows_loop(p: Printer, axis: IterVar, value: Any) -> bool:
    loop = p.loops.get(value._atom) if isinstance(value, Var) else None
    if loop is None or axis.iter_type not in _REMAPPED or not p.options.syntax_sugar:
        return False
    same_bounds = _same(loop.min, axis.dom.min) and _same(loop.extent, axis.dom.extent)
    return same_bounds and axis.var.dtype is value.dtype


def _write_axes(p: Printer, run: list[tuple[IterVar, Any]]) -> None:
    if not run:
        return
    if len(run) > 1:
        kinds = "".join([_REMAPPED[axis.iter_type] for axis, _ in run])
        text = f'T.axis.remap("{kinds}", {list_text(scalars(p, [value for _, value in run]))})'
    else:
        ((axis, value),) = run
        start, extent = axis.dom.min, axis.dom.extent
        domain = extent if is_constant(start, 0) else (start, start + extent)
        callee = f"T.axis.{_AXES.get(axis.iter_type, 'opaque')}"
        text = p.call(callee, domain, *([] if value is None else [value]))
    p.write(f"{', '.join([_define_axis(p, axis) for axis, _ in run])} = {text}")


def _define_axis(p: Printer, axis: IterVar) -> str:
    name = p.define(axis.var, axis.var.name)
    return p.marked(name, id(axis)) if p.marks else name


def _has_blocks(stmt: Stmt) -> bool:
    return not {SBlock, SBlockRealize}.isdisjoint(map(type, stmts.statements_in(stmt)))


def _implied_root(body: Stmt) -> SBlock | None:
    """The block around a kernel's whole body, if the parser would add it by itself."""
    if not isinstance(body, SBlockRealize) or not is_constant(body.predicate, 1):
        return None
    root = body.block
    if any((root.iter_vars, root.reads, root.writes, root.match_buffers, root.annotations.entries)):
        return None
    if isinstance(root.body, SBlockRealize):
        needed = bool(root.body.block.iter_vars)
    else:
        needed = _has_blocks(root.body)
    return root if root.init is None and (needed or root.alloc_buffers) else None


def _fits_signature(p: Printer, buffer: Buffer, handle: Var) -> bool:
    is_dense = not buffer.strides and buffer.elem_offset is None
    is_static = {IntImm}.issuperset(map(type, buffer.shape))
    is_own = buffer.storage_scope == "global" and buffer.data._atom not in p.names.of
    is_used = p.handles.get(handle._atom) or handle is buffer.data
    return is_dense and is_static and is_own and not is_used


def kernel(
    p: Printer, func: PrimFunc, name: str, flags: dict[str, Any], attrs: dict[str, Any]
) -> Spelling[None]:
    start, outer_level = len(p.lines), p.at_graph_level
    p.at_graph_level = False
    buffers = {var._key: buffer for var, buffer in func.buffer_map.items()}
    memories = [buffer.data._atom for buffer in buffers.values()]
    with Scope(p):
        params, matched = [], []
        for var in func.params:
            buffer = buffers.get(var._key)
            if (
                buffer
                and memories.count(buffer.data._atom) == 1
                and _fits_signature(p, buffer, var)
            ):
                p.handles[var._atom] = False
                arguments = buffer_arguments(p, buffer, with_dtype=True)
                params.append(f"{define_buffer(p, buffer)}: {call_text('T.Buffer', arguments)}")
                continue
            params.append(f"{p.define(var, var.name)}: {annotation_text(p, var)}")
            if buffer is not None:
                matched.append((var, buffer))
        result = "" if func.ret_type is None else f" -> {p.text(func.ret_type)}"
        blocks = {"s_tir": True} if func.s_tir or _has_blocks(func.body) else {}
        p.write(decorator_text("T.prim_func", flags | blocks))
        p.write(f"def {name}({p.field(', '.join(params), func, 'params')}){result}:")
        with p.indented():
            has_old_key = not p.dialect.is_tvm and any(key.startswith("tir.") for key in attrs)
            write_attrs(p, "T.func_attr", func, attrs, *["verbatim=True"] * has_old_key)
            for var, buffer in matched:
                write_buffer(p, buffer, "T.match_buffer", p.text(var))
            root = _implied_root(func.body) if p.options.syntax_sugar else None
            if root is None:
                yield from _whole(p, func.body)
            else:
                p.write('# with T.sblock("root"):')
                yield from _block_body(p, root)
    p.at_graph_level = outer_level
    p.mark_lines(start, func)
