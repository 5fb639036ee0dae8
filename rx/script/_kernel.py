"""Parsing a kernel."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rx.arith.builders import cast, convert, intrinsic
from rx.arith.nodes import IntImm, PrimExpr, Range, Var
from rx.ir import HANDLE, DataType, Error, IRModule, KindError, PrimType, ScriptError
from rx.script._branch import Jump, journaled
from rx.script._cells import Plan
from rx.script._frame import FAILED, Frame, Role
from rx.script._kernel_parts import Alias, Attribute, Block, Init, Launch, Let, Loop, Loops, Unset
from rx.script._kernel_state import Region, StatefulParser
from rx.script._log import Log
from rx.script._names import assigned_by, target_names
from rx.script._scalars import ScalarType
from rx.script._values import is_dynamic
from rx.script._watch import Watch
from rx.tir import (
    AllocBuffer,
    AssertStmt,
    Buffer,
    BufferRegion,
    Evaluate,
    For,
    IfThenElse,
    MatchBufferRegion,
    PrimFunc,
    SBlockRealize,
    Stmt,
    While,
    jump_of,
    stmt_seq,
)


def parse_kernel(home: Frame, log: Log, module: IRModule | None, node: ast.FunctionDef) -> PrimFunc:
    """Read a kernel until its plan is complete. Only the last reading counts."""
    plan, mark = Plan(), log.mark()
    while True:
        parser = KernelParser(home.inner(Role.DEFINITION, node), log, module, plan=plan)
        watch = parser.outside = Watch("a kernel whose scalars change")
        kernel = parser.parse(node)
        if not plan.has_grown:
            return kernel
        plan.has_grown = False
        log.rewind(mark)
        watch.check()


class KernelParser(StatefulParser):
    """Parses one `@T.prim_func`."""

    place = "a `@T.prim_func`"

    def __init__(self, *args: Any, plan: Plan) -> None:
        super().__init__(*args, plan=plan)
        self.attrs: dict[str, Any] = {}
        self._params: list[Var] = []
        self._buffer_map: dict[Var, Buffer] = {}
        self._ranges: dict[int, Range] = {}  # By the id of a loop's variable.
        self._blocks = [Block("root")]
        self._blocks[0].reads, self._blocks[0].writes, self._blocks[0].depth = [], [], 1
        self._has_blocks = False
        self._can_jump = False  # Whether the innermost loop is one of the kernel's.
        # Each with where in its body it starts.
        self._attributes: list[tuple[Attribute | Launch, int]] = []
        self.threads: dict[Var, str] = {}  # The tag of each `T.env_thread`.
        self.frames: list[object] = []  # The open `T.If`, `T.Then` and `T.Else`.
        self._outermost: Block | None = None  # The block that ended last.
        self._declared: set[int] = set()  # The ids of new variables that await their names.

    @property
    def block(self) -> Block:
        return self._blocks[-1]

    def written_block(self, construct: str) -> Block:
        """The current block, which must not be the implied root."""
        if len(self._blocks) == 1:
            raise ScriptError(f"`T.{construct}` belongs inside `with T.sblock(...)`")
        return self.block

    def parse(self, node: ast.FunctionDef) -> PrimFunc:
        args = [*node.args.posonlyargs, *node.args.args]
        if node.args.vararg or node.args.kwarg or node.args.kwonlyargs or node.args.defaults:
            remedy = "leave out defaults, `*` and `**`"
            raise ScriptError(
                f"`{node.name}` may have only plain parameters", remedy, self.span(node)
            )
        with self.activated():
            # Scalars first, because a buffer's shape may use one that comes after it.
            ordered = sorted(args, key=lambda arg: isinstance(arg.annotation, ast.Call))
            params = {arg.arg: self._parameter(arg) for arg in ordered}
            self._params = [params[arg.arg] for arg in args]
            returns = node.returns and self.visit(node.returns)
            self.frame.read_outside.clear()  # Python reads a signature outside its function.
            body = self._body(node.body)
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
        return PrimFunc(self._params, body, ret_type, self._buffer_map, self.attrs, self.span(node))

    def _parameter(self, arg: ast.arg) -> Var:
        var, value = Var(f"{arg.arg}_handle", HANDLE), FAILED
        try:
            annotation = arg.annotation and self.assigned_value(ast.Name(arg.arg), arg.annotation)
            if isinstance(annotation, Buffer):
                value = self._buffer_map[var] = _renamed(annotation, arg.arg)
            elif isinstance(annotation, ScalarType):
                value = var = self.symbol(arg.arg, annotation.dtype)
            elif isinstance(annotation, Var):
                is_own = id(annotation) in self._declared
                value = var = annotation if is_own else Var(arg.arg, annotation.type_annotation)
                self._declared.discard(id(annotation))
            else:
                raise ScriptError(
                    f"the parameter `{arg.arg}` needs a type",
                    'write `T.Buffer((4, 4), "float32")`, `T.handle` or a scalar such as `T.int64`',
                )
        except Error as error:
            self.fail(error.at(self.span(arg)))
            self.forget_sizes(arg)
        self.frame.set(arg.arg, self.recorded(arg, value))
        return var

    def _body(self, statements: Sequence[ast.stmt]) -> Stmt:
        body: list[Stmt] = []
        self.bodies.append(body)
        outer, self._attributes = self._attributes, []
        depth, frames = len(self.bodies), len(self.frames)
        try:
            if jump := self.run(statements):
                self._leave(jump)
            if len(self.frames) != frames:
                message = "a `T.If` must end in the block that opens it"
                self.fail(ScriptError(message, span=self.span(statements[-1])))
            for attribute, start in reversed(self._attributes):
                body[start:] = [attribute._around(stmt_seq(*body[start:]))]
        finally:
            self._attributes = outer
            del self.bodies[depth - 1 :], self.frames[frames:]
        return stmt_seq(*body)

    def _leave(self, jump: Jump) -> None:
        """End a body with the statement that makes a jump."""
        try:
            if not jump.returns:
                name = "break_loop" if jump.breaks else "continue_loop"
                self.emit(self._checked(Evaluate(intrinsic(name, "int32"))))
            elif self.frame.role is not Role.DEFINITION:
                raise ScriptError(
                    "a macro cannot return from inside a loop, branch or block of the kernel",
                    "assign the result there, and return after it",
                )
            elif jump.value is not FAILED and (jump.value is not None or len(self.bodies) > 1):
                value = convert(0 if jump.value is None else jump.value)
                self.emit(Evaluate(intrinsic("ret", value.dtype, value)), value)
        except Error as error:
            self.fail(error.at(jump.span))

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
        try:
            yield
        finally:
            self._can_jump = outer

    def read_for_errors(self, block: Sequence[ast.stmt]) -> None:
        self._blocks.append(Block(""))
        with journaled(self, None), self._jumping(True):
            self._body(block)
        self._blocks.pop()

    # Declarations

    def new_size(self, kind: type[Var], dtype: Any) -> Var:
        return self.declared(super().new_size(kind, dtype))

    def declared(self, var: Var) -> Var:
        """Note a new variable, which the name that awaits it stands for without a binding."""
        self._declared.add(id(var))
        return var

    def visit_Call(self, node: ast.Call) -> Any:
        value = super().visit_Call(node)
        is_constructor = getattr(node.func, "attr", "") in ("Var", "SizeVar")
        return self.declared(value) if is_constructor and isinstance(value, Var) else value

    def match_parameter(self, param: Var, buffer: Buffer) -> Buffer:
        if not any(param is known for known in self._params) or param in self._buffer_map:
            raise ScriptError(f"`{param.name}` is no handle parameter that still needs a buffer")
        self._buffer_map[param] = buffer
        return buffer

    def match_region(self, region: BufferRegion, buffer: Buffer) -> Buffer:
        self.block.matches.append(MatchBufferRegion(buffer, region))
        return buffer

    def allocate(self, buffer: Buffer) -> Buffer:
        if len(self.bodies) == self.block.depth and not self._attributes:
            self.block.buffers.append(buffer)
        else:
            self.bodies[-1].append(AllocBuffer(buffer))
        return buffer

    def range_of(self, loop_var: Var) -> Range:
        if id(loop_var) not in self._ranges:
            remedy = "use `T.axis.spatial(extent, value)` or `T.axis.reduce`"
            raise ScriptError(f"`{loop_var}` is not the variable of a loop", remedy)
        return self._ranges[id(loop_var)]

    def assign_name(self, target: ast.Name, value: Any) -> None:
        if isinstance(value, Unset):
            self.declare_scalar(target, DataType(value.dtype))
        elif isinstance(value, Launch):
            self._attributes.append((value, len(self.bodies[-1])))
            self.set_name(target, value.var)
        elif isinstance(value, Alias) or id(value) in self._declared:
            self._declared.discard(id(value))
            self.set_name(target, value.value if isinstance(value, Alias) else value)
        else:
            super().assign_name(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if (
            getattr(node.annotation, "id", "") in ("int", "float", "bool")
            or self.frame.role is Role.HELPER
        ):
            super().visit_AnnAssign(node)
            return
        annotation, target = self.visit(node.annotation), node.target
        if not isinstance(target, ast.Name) or not isinstance(annotation, (ScalarType, Let, Var)):
            raise ScriptError("only a name with a scalar type such as `T.int32` can be annotated")
        value = (
            self.assigned_value(target, node.value) if node.value else Unset(annotation.dtype or "")
        )
        if not (isinstance(value, Unset) or id(value) in self._declared):
            self.computes(value)
            value = cast(annotation.dtype, value) if annotation.dtype else convert(value)
        self.assign_name(target, value)

    # Statements

    def visit_Expr(self, node: ast.Expr) -> None:
        value = self.visit(node.value)
        if isinstance(value, PrimExpr):
            self.emit(self._checked(Evaluate(value, self.span(node))), value)
            self.memory_changes()
        elif isinstance(value, Stmt):
            self.emit(
                self._checked(value._replace(span=self.span(node))), getattr(value, "value", None)
            )
            self.memory_changes()
        elif isinstance(value, (Attribute, Launch)):
            self._attributes.append((value, len(self.bodies[-1])))

    def run_time_assert(self, node: ast.Assert, test: Any, message: str) -> None:
        self.computes(test)
        self.bodies[-1].append(AssertStmt(test, message, self.span(node)))

    def visit_Assert(self, node: ast.Assert) -> None:
        if self.frame.role is Role.HELPER:
            super().visit_Assert(node)
            return
        test, is_in_parts = self.condition(node.test), isinstance(node.msg, ast.Tuple)
        if test is not True or is_in_parts:
            message = self.message(node.msg) or ""
            if test is False and not is_in_parts:
                raise ScriptError(f"the assertion failed{f': {message}' if message else ''}")
            # TVM 0.25 gives the kind of error, and the text in parts.
            self.run_time_assert(node, test, "".join(message[-1]) if is_in_parts else str(message))

    def _takes_rest(self, node: ast.If) -> bool:
        return self.frame.role is Role.HELPER and super()._takes_rest(node)

    def visit_If(self, node: ast.If) -> Jump | None:
        if self.frame.role is Role.HELPER:
            return super().visit_If(node)
        test = self.condition(node.test)
        if isinstance(test, bool):
            return self.run(node.body if test else node.orelse)
        with self.region(node, is_loop=False, reads=[test]) as region:
            then, otherwise = (self._arm(region, block) for block in (node.body, node.orelse))
        self.emit(IfThenElse(test, then, otherwise if node.orelse else None, self.span(node)))
        return None

    def _arm(self, region: Region, block: Sequence[ast.stmt]) -> Stmt:
        with self.arm(region, "a branch on a run-time value"):
            return self._body(block)

    def visit_While(self, node: ast.While) -> Jump | None:
        if self.frame.role is Role.HELPER:
            return super().visit_While(node)
        with self.region(node, is_loop=True) as region:
            count, test = len(self.bodies[-1]), convert(self.condition(node.test))
            if len(self.bodies[-1]) > count:
                remedy = "write `while True:`, and `break` inside it"
                raise ScriptError("a loop's condition cannot run statements", remedy)
            self.computes(test)
            with self.arm(region, "a loop of the kernel"):
                body = self._loop_body(node)
        self.emit(While(test, body, self.span(node)))
        return None

    def _loop_body(self, node: ast.For | ast.While) -> Stmt:
        if node.orelse:
            raise ScriptError("a kernel's loop cannot have an `else`", "set a flag before `break`")
        with self._jumping(True):
            return self._body(node.body)

    def visit_For(self, node: ast.For) -> Jump | None:
        call = node.iter
        is_own, earlier = self.frame.role is not Role.HELPER, self.readings_so_far()
        if is_own and isinstance(call, ast.Call) and self.visit(call.func) is range:
            if call.keywords:
                raise KindError("`range` takes no keywords", "use `T.serial`")
            loops = Loops([Loop.between(*map(self._as_bound, self.items(call.args)))])
        else:
            loops = self.visit(call)
            if not isinstance(loops, Loops):
                with self._jumping(False):
                    return self.unroll(node, loops)
        is_one = len(loops.loops) == 1 and isinstance(node.target, ast.Name)
        names = target_names(node.target)
        variables, indices = [], []
        for position, loop in enumerate(loops.loops):
            is_named = len(names) == len(loops.loops) and names[position] and loop.step is None
            var = Var(names[position] if is_named else f"i{position}", loop.extent.dtype)
            self._ranges[id(var)] = Range.from_min_extent(loop.start, loop.extent)
            variables.append(var)
            indices.append(var if loop.step is None else loop.start + var * loop.step)
        with self.region(
            node, is_loop=True, reads=[loops.loops[0].extent] if loops.loops else []
        ) as region:
            self.computes(*(loop.start for loop in loops.loops[:1]))  # In each iteration.
            self.read_again(earlier)  # A grid's inner loops start afresh, as if written out.
            self.computes(*(bound for loop in loops.loops[1:] for bound in loop[:2]))
            region.variables.update(assigned_by(node.target))
            with self.arm(region, "a loop of the kernel"):
                self.unpack(node.target, indices[0] if is_one else indices, self.set_name)
                body = self._loop_body(node)
        span = self.span(node)
        for var, loop in reversed(list(zip(variables, loops.loops, strict=True))):
            start = loop.start if loop.step is None else 0
            body = For(
                var, start, loop.extent, loop.kind, body, loop.thread, loop.annotations, span
            )
        self.emit(body)
        return None

    def _as_bound(self, value: Any) -> Any:
        """`range` counts in Python's integers, unless it is given a constant of some dtype."""
        is_narrow = isinstance(value, PrimExpr) and value.dtype.is_int and is_dynamic(value)
        return self.as_python_number(value, int) if is_narrow else value

    def visit_With(self, node: ast.With) -> None:
        item, *others = node.items
        target = item.optional_vars
        frame = None if others else self.assigned_value(target or ast.Name(""), item.context_expr)
        if not isinstance(frame, Launch if target else (Block, Init, Attribute, Launch)):
            raise ScriptError(
                "a kernel's `with` takes `T.sblock`, `T.init`, `T.attr` or `T.launch_thread`"
            )
        owner, depth = (
            self.written_block("init") if isinstance(frame, Init) else None,
            len(self._blocks),
        )
        with self.region(node, is_loop=isinstance(frame, Launch)) as region:
            if isinstance(frame, Block):
                frame.depth, self._has_blocks = len(self.bodies) + 1, True
                self._blocks.append(frame)
            try:
                with self.arm(region, None):
                    if target and isinstance(frame, Launch):
                        region.variables.update(assigned_by(target))
                        self.unpack(target, frame.var, self.set_name)
                    body = self._body(node.body)
            finally:
                del self._blocks[depth:]
            is_block = isinstance(frame, Block)
            if owner is not None or (is_block and not isinstance(frame.predicate, IntImm)):  # type: ignore[union-attr]
                region.arms.append({})  # It may not run.
            region.variables.update(axis.var.name for axis, _ in getattr(frame, "axes", ()))
        if isinstance(frame, Block):
            self._outermost = frame
            self.emit(frame._realize(body, self.span(node)))
        elif isinstance(frame, (Attribute, Launch)):
            self.emit(frame._around(body, self.span(node)))
        else:
            owner.init = body  # type: ignore[union-attr]


def _renamed(buffer: Buffer, name: str) -> Buffer:
    """A parameter's own buffer, where its annotation was made elsewhere and may be shared."""
    if buffer.name == name:
        return buffer
    return buffer._replace(name=name, data=Var(name, buffer.data.type_annotation))
