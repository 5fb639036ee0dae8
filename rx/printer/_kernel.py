"""Kernels and their statements."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from rx import tir as stmts
from rx.arith import variables_in
from rx.arith.nodes import Call, IntImm, PrimExpr, Var
from rx.ir import HANDLE, structural_equal
from rx.printer._buffer import (
    buffer_arguments,
    define_buffer,
    element,
    predicated,
    sliced,
    write_buffer,
)
from rx.printer._function import decorator_text, write_attrs
from rx.printer._literal import call_text, list_text, quote
from rx.printer._printer import Printer, Spelling, call, each, spells
from rx.printer._scalar import is_constant, scalars
from rx.tir import Buffer, For, ForKind, IterVar, PrimFunc, SBlock, SBlockRealize, Stmt

_LOOPS = ("T.serial", "T.parallel", "T.vectorized", "T.unroll", "T.thread_binding")
_AXES = {IterVar.DataPar: "spatial", IterVar.CommReduce: "reduce", IterVar.Ordered: "scan"}
_REMAPPED = {IterVar.DataPar: "S", IterVar.CommReduce: "R"}


def _same(a: PrimExpr, b: PrimExpr) -> bool:
    return a is b or structural_equal(a, b)


def _suite(p: Printer, heading: str, body: Stmt) -> Spelling[None]:
    p.write(heading)
    with p.scope(), p.indented():
        yield _whole(p, body)


def _whole(p: Printer, body: Stmt) -> Spelling[None]:
    """All of a suite. A hint or launch that covers it needs no `with`."""
    while isinstance(body, stmts.AttrStmt):
        start = len(p.lines)
        heading, name = yield from _opening(p, body)
        p.write(f"{name} = {heading}" if name else heading)
        p.mark_lines(start, body)
        body = body.body
    yield body


@spells(stmts.SeqStmt)
def _sequence(p: Printer, stmt: stmts.SeqStmt) -> Spelling[None]:
    yield from each(stmt.seq)


@spells(stmts.BufferStore)
def _store(p: Printer, stmt: stmts.BufferStore) -> Spelling[None]:
    if stmt.predicate is not None:
        p.write((yield predicated(p, stmt)))
    else:
        p.write(f"{(yield element(p, stmt.buffer, sliced(stmt.indices)))} = {(yield stmt.value)}")


@spells(stmts.Bind)
def _bind(p: Printer, stmt: stmts.Bind) -> Spelling[None]:
    value, kind = (yield stmt.value), (yield stmt.var.type_annotation)
    p.write(f"{p.define(stmt.var, stmt.var.name)}: T.let[{kind}] = {value}")


@spells(stmts.AllocBuffer)
def _allocation(p: Printer, stmt: stmts.AllocBuffer) -> Spelling[None]:
    return write_buffer(p, stmt.buffer, "T.alloc_buffer")


@spells(stmts.Evaluate)
def _evaluate(p: Printer, stmt: stmts.Evaluate) -> Spelling[None]:
    value = stmt.value
    if not isinstance(value, Call):
        p.write((yield call("T.evaluate", value)))
    elif value.op.name == "tirx.ret" and len(value.args) == 1:
        p.write(f"return {(yield value.args[0])}")
    else:
        p.write((yield value))


@spells(stmts.AssertStmt)
def _assertion(p: Printer, stmt: stmts.AssertStmt) -> Spelling[None]:
    p.write(f"assert {(yield stmt.condition)}, ({quote(stmt.kind.value)}, [{quote(stmt.message)}])")


@spells(stmts.AttrStmt)
def _hint(p: Printer, stmt: stmts.AttrStmt) -> Spelling[None]:
    with p.scope():
        heading, name = yield from _opening(p, stmt)
        yield _suite(p, f"with {heading}{name and f' as {name}'}:", stmt.body)


def _opening(p: Printer, stmt: stmts.AttrStmt) -> Spelling[tuple[str, str]]:
    """The call that opens a hint or launch, and the name that it defines, if any."""
    axis = stmt.node
    if not stmts.is_launch(stmt):
        if isinstance(axis, IterVar):
            kind = stmts.ITER_TYPES[axis.iter_type]
            axis = call("T.iter_var", axis.var, axis.dom, kind, axis.thread_tag)
        return (yield call("T.attr", axis, stmt.attr_key, stmt.value)), ""
    heading = yield call("T.launch_thread", axis.thread_tag, stmt.value)
    return heading, _define_axis(p, axis)


@spells(stmts.CommReducer)
def _reducer(p: Printer, reducer: stmts.CommReducer) -> Spelling[str]:
    with p.scope():
        params = ", ".join(p.define(var, var.name) for var in (*reducer.lhs, *reducer.rhs))
        result = yield (reducer.result if len(reducer.result) > 1 else reducer.result[0])
    identity = list_text((yield from each(reducer.identity_element)))
    return f"T.comm_reducer(lambda {params}: {result}, {identity})"


@spells(stmts.IfThenElse)
def _branches(p: Printer, stmt: stmts.IfThenElse) -> Spelling[None]:
    yield _suite(p, f"if {(yield stmt.condition)}:", stmt.then_case)
    if stmt.else_case is not None:
        yield _suite(p, "else:", stmt.else_case)


@spells(stmts.While)
def _while(p: Printer, stmt: stmts.While) -> Spelling[None]:
    yield _suite(p, f"while {(yield stmt.condition)}:", stmt.body)


@spells(For)
def _loop(p: Printer, loop: For) -> Spelling[None]:
    nest = _grid(loop) if p.options.syntax_sugar else []
    if len(nest) > 1:
        iterable = call_text("T.grid", (yield from scalars(p, [inner.extent for inner in nest])))
    else:
        nest, iterable = [loop], (yield _iterable(loop))
    with p.scope():
        names = [p.define(inner.loop_var, inner.loop_var.name) for inner in nest]
        p.loops.update({inner.loop_var._atom: inner for inner in nest})
        p.write(f"for {', '.join(names)} in {iterable}:")
        with p.indented():
            yield _whole(p, nest[-1].body)


def _grid(loop: Stmt) -> list[For]:
    """The plain loops from this one inward whose extents do not depend on each other."""
    nest: list[For] = []
    variables: set[Var] = set()
    while isinstance(loop, For) and loop.kind == ForKind.SERIAL and not loop.annotations:
        if not is_constant(loop.min, 0) or variables.intersection(variables_in(loop.extent)):
            break
        nest.append(loop)
        variables.add(loop.loop_var)
        loop = loop.body
    return nest


def _iterable(loop: For) -> Spelling[str]:
    bounds = [loop.extent] if is_constant(loop.min, 0) else [loop.min, loop.min + loop.extent]
    named: dict[str, Any] = {"thread": loop.thread_binding} if loop.thread_binding else {}
    if loop.annotations:
        named["annotations"] = loop.annotations
    is_wide = loop.loop_var.dtype in ("int32", "int64")  # `range` would widen its bounds.
    is_plain = loop.kind == ForKind.SERIAL and is_wide and not named
    return call("range" if is_plain else _LOOPS[loop.kind], *bounds, **named)


@spells(SBlock, SBlockRealize)
def _block(p: Printer, stmt: SBlock | SBlockRealize) -> Spelling[None]:
    realize, block = (stmt, stmt.block) if isinstance(stmt, SBlockRealize) else (None, stmt)
    p.write(f"with T.sblock({quote(block.name_hint)}{'' if realize else ', no_realize=True'}):")
    with p.scope(), p.indented():
        yield _axes(p, block.iter_vars, realize.iter_values if realize else None)
        if realize and not is_constant(realize.predicate, 1):
            p.write((yield call("T.where", realize.predicate)))
        for access, regions in (("reads", block.reads), ("writes", block.writes)):
            p.write(p.field(call_text(f"T.{access}", (yield from each(regions))), block, access))
        if block.annotations:
            p.write((yield call("T.sblock_attr", block.annotations)))
        yield _block_body(p, block)


def _block_body(p: Printer, block: SBlock) -> Spelling[None]:
    for buffer in block.alloc_buffers:
        yield write_buffer(p, buffer, "T.sblock_alloc_buffer")
    yield from each(block.match_buffers)
    if block.init is not None:
        yield _suite(p, "with T.init():", block.init)
    yield _whole(p, block.body)


@spells(stmts.MatchBufferRegion)
def _view(p: Printer, view: stmts.MatchBufferRegion) -> Spelling[None]:
    yield write_buffer(p, view.buffer, "T.match_buffer", (yield view.source))


def _axes(p: Printer, axes: tuple[IterVar, ...], values: Any) -> Spelling[None]:
    def follows_loop(pair: tuple[IterVar, Any]) -> bool:
        axis, value = pair
        loop = p.loops.get(value._atom) if isinstance(value, Var) else None
        if loop is None or axis.iter_type not in _REMAPPED or not p.options.syntax_sugar:
            return False
        same_bounds = _same(loop.min, axis.dom.min) and _same(loop.extent, axis.dom.extent)
        return same_bounds and axis.var.dtype == value.dtype

    pairs = zip(axes, values or [None] * len(axes), strict=True)
    for remappable, group in groupby(pairs, follows_loop):
        run = list(group)
        if remappable and len(run) > 1:
            kinds = "".join(_REMAPPED[axis.iter_type] for axis, _ in run)
            loops = list_text((yield from scalars(p, [value for _, value in run])))
            names = ", ".join([_define_axis(p, axis) for axis, _ in run])
            p.write(f'{names} = T.axis.remap("{kinds}", {loops})')
            continue
        for axis, value in run:
            start, extent = axis.dom.min, axis.dom.extent
            domain = extent if is_constant(start, 0) else (start, start + extent)
            callee = f"T.axis.{_AXES.get(axis.iter_type, 'opaque')}"
            text = yield call(callee, domain, *([] if value is None else [value]))
            p.write(f"{_define_axis(p, axis)} = {text}")


def _define_axis(p: Printer, axis: IterVar) -> str:
    return p.marked(p.define(axis.var, axis.var.name), id(axis))


def _has_blocks(stmt: Stmt) -> bool:
    return any(isinstance(part, SBlock) for part in stmts.statements_in(stmt))


def _implied_root(body: Stmt) -> SBlock | None:
    """The block around a kernel's whole body, if the parser would add it by itself."""
    if not isinstance(body, SBlockRealize) or not is_constant(body.predicate, 1):
        return None
    root = body.block
    if any((root.iter_vars, root.reads, root.writes, root.match_buffers, root.annotations)):
        return None
    if isinstance(root.body, SBlockRealize):
        needed = bool(root.body.block.iter_vars)
    else:
        needed = _has_blocks(root.body)
    return root if root.init is None and (needed or root.alloc_buffers) else None


def _fits_signature(p: Printer, buffer: Buffer) -> bool:
    is_dense = not buffer.strides and buffer.elem_offset is None
    is_static = all(isinstance(dim, IntImm) for dim in buffer.shape)
    is_own = buffer.storage_scope == "global" and buffer._identity() not in p.names.of
    return is_dense and is_static and is_own


def _handles_passed_on(body: Stmt) -> set[Var]:
    """The handles that statements give to other functions, and that therefore need a name."""
    values = (getattr(stmt, "value", None) for stmt in stmts.statements_in(body))
    calls = (value for value in values if isinstance(value, Call))
    return {a for value in calls for a in value.args if isinstance(a, Var) and a.dtype == HANDLE}


def kernel(
    p: Printer, func: PrimFunc, name: str, flags: dict[str, Any], attrs: dict[str, Any]
) -> Spelling[None]:
    start, outer_level = len(p.lines), p.at_graph_level
    p.at_graph_level = False
    buffers = {var._identity(): buffer for var, buffer in func.buffer_map.items()}
    handles = _handles_passed_on(func.body)
    with p.scope():
        params, matched = [], []
        for var in func.params:
            buffer = buffers.get(var._identity())
            if buffer is not None and var not in handles and _fits_signature(p, buffer):
                arguments = yield buffer_arguments(p, buffer, with_dtype=True)
                params.append(f"{define_buffer(p, buffer)}: {call_text('T.Buffer', arguments)}")
                continue
            params.append(f"{p.define(var, var.name)}: {(yield var.type_annotation)}")
            if buffer is not None:
                matched.append((var, buffer))
        result = "" if func.ret_type is None else f" -> {(yield func.ret_type)}"
        blocks = {"s_tir": True} if func.s_tir or _has_blocks(func.body) else {}
        p.write(decorator_text("T.prim_func", flags | blocks))
        p.write(f"def {name}({p.field(', '.join(params), func, 'params')}){result}:")
        with p.indented():
            has_old_key = not p.dialect.is_tvm and any(key.startswith("tir.") for key in attrs)
            yield write_attrs(p, "T.func_attr", func, attrs, *["verbatim=True"] * has_old_key)
            for var, buffer in matched:
                yield write_buffer(p, buffer, "T.match_buffer", (yield var))
            root = _implied_root(func.body) if p.options.syntax_sugar else None
            if root is None:
                yield _whole(p, func.body)
            else:
                p.write('# with T.sblock("root"):')
                yield _block_body(p, root)
    p.at_graph_level = outer_level
    p.mark_lines(start, func)
