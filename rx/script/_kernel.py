"""Parsing a kernel."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple

from rx.arith._build import cast, ceildiv, const, convert, intrinsic, unify
from rx.arith._evaluate import variables_in
from rx.arith._expr import ExprOp, IntImm, PrimExpr, Range, Var
from rx.arith._normal import normal_form, to_expr
from rx.ir._dtype import HANDLE, DataType
from rx.ir._errors import Error, KindError, ScriptError
from rx.ir._node import set_field
from rx.ir._type import PrimType
from rx.script._parser import Jump, Parser
from rx.script._scalars import ScalarType
from rx.tir._buffer import Buffer, BufferLoad, BufferRegion, IterVar
from rx.tir._function import PrimFunc
from rx.tir._inspect import jump_of
from rx.tir._regions import infer_regions
from rx.tir._stmt import (
    AllocBuffer,
    AssertStmt,
    AttrStmt,
    Bind,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    MatchBufferRegion,
    SBlock,
    SBlockRealize,
    Stmt,
    While,
    stmt_seq,
)


class Loop(NamedTuple):
    start: PrimExpr
    extent: PrimExpr
    step: PrimExpr | None
    kind: ForKind
    thread: str | None
    annotations: Mapping[str, Any] | None

    @staticmethod
    def between(
        start: Any,
        stop: Any = None,
        step: Any = None,
        kind: ForKind = ForKind.SERIAL,
        thread: str | None = None,
        annotations: Mapping[str, Any] | None = None,
    ) -> Loop:
        start, stop = unify(0, start) if stop is None else unify(start, stop)
        if not start.dtype.is_int:
            raise KindError(f"a loop's bounds must be integers, but `{stop}` is {stop.dtype}")
        extent = stop - start
        if not isinstance(start, IntImm) or start.value:
            extent = to_expr(normal_form(extent), extent.dtype)
        if step is None or (isinstance(step, int) and step == 1):
            return Loop(start, extent, None, kind, thread, annotations)
        is_downward = isinstance(step, int) and step < 0
        steps = ceildiv(-extent, -step) if is_downward else ceildiv(extent, step)
        return Loop(start, steps, convert(step), kind, thread, annotations)


class Loops(NamedTuple):
    loops: list[Loop]


class Attribute(NamedTuple):
    node: Any
    hints: dict[str, Any]

    def _around(self, body: Stmt) -> Stmt:
        for key, value in reversed(self.hints.items()):
            body = AttrStmt(self.node, key, value, body)
        return body


class Alias(NamedTuple):
    value: Any


class Init:
    pass


class Let(NamedTuple):
    """`T.let` or `T.let[dtype]`, the annotation of a name that keeps its value."""

    dtype: str | None = None

    def __getitem__(self, kind: Any) -> Let:  # type: ignore[override]
        return Let(DataType(kind))


class Unset(NamedTuple):
    """A scalar that has no value yet."""

    dtype: str


class Block:
    """What the statements of a block have declared about it so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.axes: list[tuple[IterVar, PrimExpr]] = []
        self.predicate: PrimExpr = const(True)
        self.reads: list[BufferRegion] | None = None
        self.writes: list[BufferRegion] | None = None
        self.init: Stmt | None = None
        self.buffers: list[Buffer] = []
        self.matches: list[MatchBufferRegion] = []
        self.annotations: dict[str, Any] = {}
        self.depth = 0  # Of the list of statements that is its body.

    def _realize(self, body: Stmt) -> SBlockRealize:
        reads, writes = self.reads, self.writes
        if reads is None or writes is None:
            inferred = infer_regions(body, self.init, self.buffers, self.matches)
            reads, writes = (
                inferred[0] if reads is None else reads,
                inferred[1] if writes is None else writes,
            )
        axes = [axis for axis, _ in self.axes]
        block = SBlock(
            axes,
            reads,
            writes,
            self.name,
            body,
            self.init,
            self.buffers,
            self.matches,
            self.annotations,
        )
        return SBlockRealize([value for _, value in self.axes], self.predicate, block)


class KernelParser(Parser):
    """Parses one `@T.prim_func`."""

    place = "a `@T.prim_func`"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.attrs: dict[str, Any] = {}
        self._params: list[Var] = []
        self._buffer_map: dict[Var, Buffer] = {}
        self._ranges: dict[Var, Range] = {}
        self._bodies: list[list[Stmt]] = []
        self._blocks = [Block("root")]
        self._blocks[0].reads, self._blocks[0].writes, self._blocks[0].depth = [], [], 1
        self._has_blocks = False
        self._can_jump = False  # Whether the innermost loop is one of the kernel's.
        self._attributes: list[tuple[Attribute, int]] = []  # Each with where in its body it starts.
        self._outermost: Block | None = None  # The block that ended last.
        self._scalars: set[BufferLoad] = set()  # What the names of changing scalars stand for.
        self._changed: dict[ast.stmt, dict[str, int]] = {}

    @property
    def block(self) -> Block:
        return self._blocks[-1]

    def written_block(self, construct: str) -> Block:
        """The current block, which must not be the implied root."""
        if len(self._blocks) == 1:
            raise ScriptError(f"`T.{construct}` belongs inside `with T.sblock(...)`")
        return self.block

    def parse(self, node: ast.FunctionDef, symbol: str | None) -> PrimFunc:
        self.attrs = {"global_symbol": symbol} if symbol else {}
        with self.activated():
            # Scalars first, because a buffer's shape may use one that comes after it.
            args = sorted(node.args.args, key=lambda arg: isinstance(arg.annotation, ast.Call))
            params = {arg.arg: self._parameter(arg) for arg in args}
            self._params = [params[arg.arg] for arg in node.args.args]
            returns = node.returns and self.visit(node.returns)
            try:
                body = self._body(node.body)
            except Error as error:
                raise error.at(self.source.span(node)) from error.__cause__
        root = self.block
        is_rooted = isinstance(body, SBlockRealize) and not body.iter_values
        if root.buffers or root.matches or root.annotations or (self._has_blocks and not is_rooted):
            body = root._realize(body)
        elif is_rooted and self._outermost is not None:
            # Regions are not inferred for a root block, whether it is written out or implied.
            root = self._outermost
            root.reads, root.writes = root.reads or [], root.writes or []
            body = root._realize(body.block.body)  # type: ignore[attr-defined]
        ret_type = PrimType(returns.dtype) if isinstance(returns, ScalarType) else None
        span = self.source.span(node)
        return PrimFunc(self._params, body, ret_type, self._buffer_map, self.attrs, span)

    def _parameter(self, arg: ast.arg) -> Var:
        annotation = arg.annotation and self.visit(arg.annotation)
        if isinstance(annotation, Buffer):
            var = Var(f"{arg.arg}_handle", HANDLE)
            self._buffer_map[var] = self.scopes[-1][arg.arg] = _named(annotation, arg.arg)
        elif isinstance(annotation, ScalarType):
            var = self.symbol(arg.arg, annotation.dtype)
        elif isinstance(annotation, Var):
            var = self.scopes[-1][arg.arg] = Var(arg.arg, annotation.type_annotation)
        else:
            raise ScriptError(
                f"the parameter `{arg.arg}` needs a type",
                'write `T.Buffer((4, 4), "float32")`, `T.handle` or a scalar such as `T.int64`',
                self.source.span(arg),
            )
        return var

    def _body(self, statements: Sequence[ast.stmt]) -> Stmt:
        body: list[Stmt] = []
        self._bodies.append(body)
        outer, self._attributes = self._attributes, []
        with self.scope():
            jump = self.run_enclosed(statements)
        if jump and jump.kind != "return":
            body.append(self._checked(Evaluate(intrinsic(f"{jump.kind}_loop", "int32"))))
        elif jump and jump.value is not None:
            value = convert(jump.value)
            body.append(Evaluate(intrinsic("ret", value.dtype, value)))
        for attribute, start in reversed(self._attributes):
            body[start:] = [attribute._around(stmt_seq(*body[start:]))]
        self._attributes = outer
        return stmt_seq(*self._bodies.pop())

    def _checked(self, stmt: Stmt) -> Stmt:
        if (jump := jump_of(stmt)) and not self._can_jump:
            raise ScriptError(
                f"this `{jump}` is not directly in a loop that runs with the kernel",
                "loop over `range`, not over a Python list",
            )
        return stmt

    @contextmanager
    def _jumping(self, can_jump: bool) -> Iterator[None]:
        outer, self._can_jump = self._can_jump, can_jump
        yield
        self._can_jump = outer

    def emit(self, stmt: Stmt, place: ast.AST) -> None:
        set_field(stmt, "span", self.source.span(place))
        self._bodies[-1].append(stmt)

    def match_parameter(self, param: Var, buffer: Buffer) -> Buffer:
        if not any(param is known for known in self._params) or param in self._buffer_map:
            raise ScriptError(f"`{param.name}` is no handle parameter that still needs a buffer")
        self._buffer_map[param] = buffer
        return buffer

    def match_region(self, region: BufferRegion, buffer: Buffer) -> Buffer:
        self.block.matches.append(MatchBufferRegion(buffer, region))
        return buffer

    def allocate(self, buffer: Buffer) -> Buffer:
        if len(self._bodies) == self.block.depth:
            self.block.buffers.append(buffer)
        else:
            self._bodies[-1].append(AllocBuffer(buffer))
        return buffer

    def range_of(self, loop_var: Var) -> Range:
        if not isinstance(loop_var, Var) or loop_var not in self._ranges:
            remedy = "use `T.axis.spatial(extent, value)` or `T.axis.reduce`"
            raise ScriptError(f"`{loop_var}` is not the variable of a loop", remedy)
        return self._ranges[loop_var]

    def assign_name(self, target: ast.Name, value: Any) -> None:
        name, earlier = target.id, self.local(target.id)
        if isinstance(value, Alias):
            value = value.value
        elif isinstance(value, Buffer):
            value = _named(value, name)
        elif isinstance(value, Var) and not value.name:
            if any(value is axis.var for axis, _ in self.block.axes):
                set_field(value, "name", name)
        elif isinstance(value, Unset):
            value = self._new_scalar(name, value.dtype)
        elif self._is_scalar(earlier):
            self.emit(BufferStore(earlier.buffer, value, ()), target)
            value = earlier
        elif isinstance(value, ExprOp) or (isinstance(value, Real) and self._will_change(name)):
            value = convert(value)
            is_outer = isinstance(earlier, Var) and name not in self.scopes[-1]
            if is_outer and earlier in set(variables_in(value)):
                remedy = f"copy it first, as in `{name}_now = {name}`, and change the copy"
                raise ScriptError(f"`{name}` cannot change inside a loop or branch", remedy)
            value = self._define(target, value, self._will_change(name))
        super().assign_name(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        annotation, target = self.visit(node.annotation), node.target
        if not isinstance(target, ast.Name) or not isinstance(annotation, (ScalarType, Let, Var)):
            raise ScriptError("only a name with a scalar type such as `T.int32` can be annotated")
        value = self.visit(node.value) if node.value else Unset(annotation.dtype or "")
        if isinstance(value, Unset) or (isinstance(value, Var) and not value.name):
            self.assign_name(target, value)
            return
        value = cast(annotation.dtype, value) if annotation.dtype else convert(value)
        can_change = not isinstance(annotation, Let) and self._will_change(target.id)
        self.set_name(target, self._define(target, value, can_change))

    def visit_Assign(self, node: ast.Assign) -> None:
        target = node.targets[0]
        places = target.elts if isinstance(target, ast.Tuple) else ()
        if not any(map(self._is_stored, places)):
            super().visit_Assign(node)
            return
        # As in Python, every value is read before any is written: `a, b = b, a` swaps.
        values = [
            self._define(ast.copy_location(ast.Name("held"), target), value, can_change=False)
            if isinstance(value, PrimExpr)
            else value
            for value in self.unpackable(self.visit(node.value))
        ]
        for target in node.targets:
            self.unpack(target, values, self.assign_name)

    def _is_scalar(self, value: object) -> bool:
        return isinstance(value, BufferLoad) and value in self._scalars

    def _is_stored(self, place: ast.expr) -> bool:
        if isinstance(place, ast.Name):
            return self._is_scalar(self.local(place.id))
        return isinstance(place, ast.Subscript)

    def _define(self, target: ast.Name, value: PrimExpr, can_change: bool) -> PrimExpr:
        """What a new name stands for: a variable, or if it can change, a buffer's one element."""
        if can_change:
            scalar = self._new_scalar(target.id, value.dtype)
            self.emit(BufferStore(scalar.buffer, value, ()), target)
            return scalar
        var = Var(target.id, value.dtype)
        self.emit(Bind(var, value), target)
        return var

    def _new_scalar(self, name: str, dtype: str) -> BufferLoad:
        scalar = BufferLoad(self.allocate(Buffer((), dtype, name)), ())
        self._scalars.add(scalar)
        return scalar

    def _will_change(self, name: str) -> bool:
        """Whether a loop, branch or block later in the name's scope assigns to it."""
        for suite in reversed(self._following):
            if suite is None:
                break
            statements, position = suite
            if statements[0] not in self._changed:
                self._changed[statements[0]] = _nested_assignments(statements)
            if self._changed[statements[0]].get(name, -1) >= position:
                return True
        return False

    def set_item(self, target: ast.Subscript, container: Any, index: Any, value: Any) -> None:
        if isinstance(container, Buffer):
            indices = index if isinstance(index, (tuple, list)) else (index,)
            self.emit(BufferStore(container, value, indices), target)
        else:
            super().set_item(target, container, index, value)

    def visit_Expr(self, node: ast.Expr) -> None:
        value = self.visit(node.value)
        if isinstance(value, (Stmt, PrimExpr)):
            self.emit(self._checked(value if isinstance(value, Stmt) else Evaluate(value)), node)
        elif isinstance(value, Attribute):
            self._attributes.append((value, len(self._bodies[-1])))

    def run_time_assert(self, node: ast.Assert, test: Any, message: str) -> None:
        self.emit(AssertStmt(test, message), node)

    def visit_Assert(self, node: ast.Assert) -> None:
        message = node.msg and self.visit(node.msg)
        if isinstance(message, tuple):  # TVM 0.25 gives the kind of error, and the text in parts.
            self.run_time_assert(node, self.visit(node.test), "".join(message[-1]))
        else:
            super().visit_Assert(node)

    def run_time_if(self, node: ast.If, test: Any) -> None:
        then = self._body(node.body)
        self.emit(IfThenElse(test, then, self._body(node.orelse) if node.orelse else None), node)

    def visit_While(self, node: ast.While) -> None:
        test = convert(self.visit(node.test))
        self.emit(While(test if test.dtype.is_bool else test != 0, self._loop_body(node)), node)

    def _loop_body(self, node: ast.For | ast.While) -> Stmt:
        if node.orelse:
            raise ScriptError("a kernel's loop cannot have an `else`", "set a flag before `break`")
        with self._jumping(True):
            return self._body(node.body)

    def visit_For(self, node: ast.For) -> Jump | None:
        call = node.iter
        if isinstance(call, ast.Call) and self.visit(call.func) is range:
            loops = Loops([Loop.between(*self._items(call.args))])
        else:
            loops = self.visit(call)
            if not isinstance(loops, Loops):
                with self._jumping(False):
                    return self.unroll(node, loops)
        variables = [Var("", loop.extent.dtype) for loop in loops.loops]
        indices: list[PrimExpr] = []
        for var, loop in zip(variables, loops.loops, strict=True):
            self._ranges[var] = Range.from_min_extent(loop.start, loop.extent)
            indices.append(var if loop.step is None else loop.start + var * loop.step)
        is_one = len(indices) == 1 and isinstance(node.target, ast.Name)
        with self.scope() as names:
            self.unpack(node.target, indices[0] if is_one else indices, self.set_name)
            for position, (var, index) in enumerate(zip(variables, indices, strict=True)):
                given = (name for name, value in names.items() if value is index)
                set_field(var, "name", next(given, f"i{position}"))
            body = self._loop_body(node)
        span = self.source.span(node)
        for var, loop in reversed(list(zip(variables, loops.loops, strict=True))):
            start = loop.start if loop.step is None else 0
            body = For(
                var, start, loop.extent, loop.kind, body, loop.thread, loop.annotations, span
            )
        self._bodies[-1].append(body)
        return None

    def visit_With(self, node: ast.With) -> None:
        frame = self.visit(node.items[0].context_expr) if len(node.items) == 1 else None
        if isinstance(frame, Block):
            frame.depth, self._has_blocks = len(self._bodies) + 1, True
            self._blocks.append(frame)
            body = self._body(node.body)
            self._outermost = self._blocks.pop()
            self.emit(frame._realize(body), node)
        elif isinstance(frame, Init):
            self.written_block("init").init = self._body(node.body)
        elif isinstance(frame, Attribute):
            self.emit(frame._around(self._body(node.body)), node)
        else:
            raise ScriptError("a kernel's `with` takes `T.sblock`, `T.init` or `T.attr`")


def _nested_assignments(statements: Sequence[ast.stmt]) -> dict[str, int]:
    """For each name, the position of the last compound statement that assigns to it."""
    found: dict[str, int] = {}
    for position, statement in enumerate(statements):
        if isinstance(statement, (ast.For, ast.While, ast.If, ast.With)):
            for node in ast.walk(statement):
                if isinstance(node, (ast.Assign, ast.AugAssign)):
                    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                    places = (place for t in targets for place in getattr(t, "elts", [t]))
                    found |= {place.id: position for place in places if isinstance(place, ast.Name)}
    return found


def _named(buffer: Buffer, name: str) -> Buffer:
    """A buffer takes the first name that it is assigned to."""
    if not buffer.name:
        set_field(buffer, "name", name)
        set_field(buffer.data, "name", buffer.data.name or name)
    return buffer
