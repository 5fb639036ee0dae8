"""A kernel's calls of other kernels, as copies of their bodies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rx.arith import normal_form, substitute, to_expr, variables_in
from rx.arith.builders import cast, equal
from rx.arith.nodes import PrimExpr, Range, Var
from rx.ir import (
    HANDLE,
    ArgumentError,
    BaseFunc,
    Error,
    KindError,
    ShapeError,
    UnknownNameError,
    UnsupportedError,
    count,
    rewrite,
    set_field,
    suggest,
)
from rx.tir._buffer import Buffer, BufferRegion, as_region
from rx.tir._edit import flattened
from rx.tir._function import PrimFunc
from rx.tir._inspect import returned_value, strides_of, substatements, walk
from rx.tir._stmt import (
    AllocBuffer,
    AssertStmt,
    Bind,
    BufferStore,
    DeclBuffer,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    MatchBufferRegion,
    SBlock,
    SBlockRealize,
    Stmt,
    While,
    statements_in,
    stmt_list,
    stmt_seq,
)
from rx.tir.analysis._memory import owners, windows_in
from rx.tir.analysis._regions import with_inferred_regions
from rx.tir.calls import KernelCall
from rx.tir.intrinsics import break_loop
from rx.tir.pointers import REGION, address_of, name_called
from rx.tir.transform._hoisting import held, hoisted

_DEEPEST = 32
_MOST_STATEMENTS = 50_000


def linked(
    func: PrimFunc, functions: Mapping[str, BaseFunc], callers: tuple[PrimFunc, ...] = ()
) -> PrimFunc:
    """The kernel with the bodies of those that it calls, which are among `functions`."""
    if func._linked is not None:
        used, result = func._linked
        if all(functions.get(name) is callee for name, callee in used.items()):
            return result or func
    nodes = walk(func.body)
    used, callees = {}, {}
    for call in filter(_is_call, nodes):
        name, chain = call.callee.name_hint, (*callers, func)
        callee = used[name] = _callee(call, functions, chain)
        callees[name] = linked(callee, functions, chain)
        used |= callee._linked[0]
    result = _with_bodies(func, nodes, callees) if callees else None
    set_field(func, "_linked", (used, result))
    return result or func


def _is_call(node: Any) -> bool:
    return isinstance(node, KernelCall)


def _callee(call: KernelCall, functions: Mapping[str, Any], chain: tuple[Any, ...]) -> PrimFunc:
    name = call.callee.name_hint
    if name not in functions:
        remedy = suggest(name, functions) or "run the kernel as part of its module"
        raise UnknownNameError(
            f"the kernel calls `{name}`, which is not at hand", remedy, call.span
        )
    if not isinstance(callee := functions[name], PrimFunc):
        raise KindError(f"a kernel can call only kernels, and `{name}` is none", span=call.span)
    if callee in chain:
        raise UnsupportedError(f"the kernel `{name}` calls itself", "write a loop", call.span)
    if len(chain) > _DEEPEST:
        raise UnsupportedError(f"calls of kernels nest over {_DEEPEST} deep", span=call.span)
    return callee


def _with_bodies(func: PrimFunc, nodes: list[Any], callees: dict[str, PrimFunc]) -> PrimFunc:
    sizes = {name: len(list(statements_in(f.body))) for name, f in callees.items()}
    if sum(sizes[call.callee.name_hint] for call in filter(_is_call, nodes)) > _MOST_STATEMENTS:
        raise UnsupportedError(
            f"with those that it calls, the kernel has over {_MOST_STATEMENTS:,} statements",
            "call them in a loop, or from a graph-level function",
            func.span,
        )
    arrays = owners(func, nodes) | {data: w.buffer for data, w in windows_in(nodes).items()}
    arrays |= func.buffer_map

    def change(_: Stmt, stmt: Any) -> Stmt:
        if not (isinstance(stmt, (Bind, Evaluate)) and isinstance(stmt.value, KernelCall)):
            return flattened(stmt)
        call, result = stmt.value, getattr(stmt, "var", None)
        try:
            return _Copy(call, callees[call.callee.name_hint], arrays).statement(result)
        except Error as error:
            raise error.at(call.span or stmt.span) from None

    return func.with_body(rewrite(hoisted(func.body, _is_call), change, substatements))


class _Copy:
    """The body of a kernel, with variables of its own, for one call."""

    def __init__(self, call: KernelCall, callee: PrimFunc, arrays: Mapping[Var, Buffer]) -> None:
        self._call, self._name, self._arrays = call, call.callee.name_hint, arrays
        self._callee: PrimFunc = substitute(callee, {v: v._replace() for v in variables_in(callee)})
        self._values: dict[Any, Any] = {}  # Of the callee's variables and buffers.
        self._before: list[Stmt] = []
        self._windows: list[MatchBufferRegion] = []

    def statement(self, result: Var | None) -> Stmt:
        params, buffers = self._callee.params, self._callee.buffer_map
        if len(params) != len(self._call.args):
            raise ArgumentError(
                f"`{self._name}` takes {count(len(params), 'argument')}, "
                f"but got {len(self._call.args)}"
            )
        pairs = [(p, self._argument(arg)) for p, arg in zip(params, self._call.args, strict=True)]
        for param, arg in pairs:
            if param not in buffers:
                self._pass_scalar(param, arg)
        placed = {p: self._place(buffers[p], arg) for p, arg in pairs if p in buffers}
        for param, place in placed.items():
            self._pass_array(buffers[param], place)
            self._values[param] = buffers[param].data
        body, after = substitute(self._callee.body, self._values), []
        if result is not None:
            cell = Buffer((), result.dtype, "result", scope="local")
            self._before.append(AllocBuffer(cell))
            after.append(Bind(result, cell[()]))
        body = self._without_returns(body, None if result is None else cell)
        if self._windows:
            block = SBlock((), (), (), self._name, body, match_buffers=self._windows)
            body = SBlockRealize((), True, with_inferred_regions(block), self._call.span)
        return stmt_seq(*self._before, body, *after)

    def _argument(self, arg: Any) -> PrimExpr | BufferRegion:
        if name_called(arg) != REGION:
            return arg  # type: ignore[no-any-return]
        first, *extents = arg.args
        starts, sizes = ([held(x, self._before) for x in xs] for xs in (first.indices, extents))
        return BufferRegion(first.buffer, list(map(Range.from_min_extent, starts, sizes)))

    def _pass_scalar(self, param: Var, arg: Any) -> None:
        if isinstance(arg, BufferRegion):
            arg = address_of(arg) if param.dtype == HANDLE else arg.as_vector()
        is_lossy = arg.dtype.is_float and not param.dtype.is_float
        if is_lossy or (arg.dtype == HANDLE) != (param.dtype == HANDLE):
            raise KindError(f"`{param.name}` of `{self._name}` is {param.dtype}, unlike `{arg}`")
        if param.dtype == HANDLE:
            self._before.append(Bind(param, arg))
        else:
            self._values[param] = held(cast(param.dtype, arg), self._before, param.name)

    def _place(self, buffer: Buffer, arg: Any) -> PrimExpr | BufferRegion:
        """The region or address of an array, from which the callee's sizes take their values."""
        where = f"`{buffer.name}` of `{self._name}`"
        if not isinstance(arg, BufferRegion):
            if arg.dtype != HANDLE:
                raise KindError(f"{where} is an array, unlike `{arg}`", "pass a buffer or a slice")
            is_sized = not self._unknowns(*buffer.shape, *buffer.strides)
            owner = self._arrays.get(arg) if isinstance(arg, Var) else None
            if owner is None or (is_sized and owner.data is arg):
                return arg  # type: ignore[no-any-return]
            arg = as_region(owner)
        dropped = len(arg.region) - len(buffer.shape)
        if arg.buffer.dtype != buffer.dtype:
            raise KindError(f"{where} holds {buffer.dtype}, but `{arg}` holds {arg.buffer.dtype}")
        if dropped < 0 or any(normal_form(span.extent) != 1 for span in arg.region[:dropped]):
            raise ShapeError(f"{where} has {count(len(buffer.shape), 'dimension')}, unlike `{arg}`")
        for size, span in zip(buffer.shape, arg.region[dropped:], strict=True):
            if isinstance(size, Var):
                self._values.setdefault(size, span.extent)
        return arg  # type: ignore[no-any-return]

    def _unknowns(self, *sizes: PrimExpr) -> list[Var]:
        return [var for size in sizes for var in variables_in(size) if var not in self._values]

    def _pass_array(self, declared: Buffer, place: PrimExpr | BufferRegion) -> None:
        is_region = isinstance(place, BufferRegion)
        if unknown := self._unknowns(*declared.shape, *(() if is_region else declared.strides)):
            raise ShapeError(
                f"the arguments do not tell `{unknown[0]}` of `{self._name}`",
                "pass a buffer or a slice, or make it a parameter",
            )
        if not is_region and isinstance(declared.elem_offset, Var):
            self._values.setdefault(declared.elem_offset, 0)
        buffer: Buffer = substitute(declared, self._values)
        if isinstance(place, BufferRegion):
            for size, span in zip(buffer.shape[::-1], place.region[::-1], strict=False):
                self._require_equal(size, span.extent, buffer)
            if not buffer.strides:  # Spelled out, they are checked where a pointer relies on them.
                buffer = buffer._replace(strides=tuple(map(to_expr, strides_of(buffer))))
            self._windows.append(MatchBufferRegion(buffer, place))
        else:
            self._before += Bind(buffer.data, place), DeclBuffer(buffer)
        self._values[declared] = buffer

    def _require_equal(self, size: PrimExpr, given: PrimExpr, buffer: Buffer) -> None:
        problem = f"`{buffer.name}` of `{self._name}` needs a size of {size}, but is given {given}"
        gap = normal_form(size) - normal_form(given)
        if not isinstance(gap, int):
            self._before.append(AssertStmt(equal(size, given), problem, self._call.span))
        elif gap:
            raise ShapeError(problem)

    def _without_returns(self, body: Stmt, result: Buffer | None) -> Stmt:
        """A `return` stores its value, and then breaks out of every loop, and one around all."""
        returns = [stmt for stmt in statements_in(body) if returned_value(stmt) is not None]
        if result is not None and not returns:
            raise KindError(f"`{self._name}` never returns a value")
        if not returns:
            return body

        def kept(stmt: Stmt) -> Stmt:
            value = returned_value(stmt)
            return Evaluate(value) if result is None else BufferStore(result, value, ())

        *first, last = stmt_list(body)
        if len(returns) == 1 and returns[0] is last:
            return stmt_seq(*first, kept(last))
        done, leave = Buffer((), "bool", "has_returned", scope="local"), Evaluate(break_loop())

        def change(old: Stmt, new: Stmt) -> Stmt:
            if returned_value(old) is not None:
                return stmt_seq(kept(old), BufferStore(done, True, ()), leave)
            if isinstance(old, (For, While)) and new is not old:
                return stmt_seq(new, IfThenElse(done[()], leave))
            return flattened(new)

        body = rewrite(body, change, substatements)
        steps = [For(Var("once", "int32"), 0, 1, ForKind.SERIAL, body)]
        check = AssertStmt(done[()], f"`{self._name}` ends without a value", self._call.span)
        start = AllocBuffer(done), BufferStore(done, False, ())
        return stmt_seq(*start, *steps, *[check] * (result is not None))
