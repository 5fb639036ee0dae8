"""Parsing a kernel."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from rx import tir
from rx.arith.builders import cast, convert
from rx.arith.nodes import PrimExpr, Var
from rx.ir import HANDLE, DataType, Error, IRModule, KindError, PrimType, ScriptError, Span
from rx.script._branch import Jump, journaled
from rx.script._cells import Plan
from rx.script._evaluator import Thunk
from rx.script._frame import FAILED, Frame, Role
from rx.script._kernel_draft import Alias, Block, Let, Loop, Loops, Opening, Scope, Unset
from rx.script._kernel_state import Region, StatefulParser
from rx.script._log import Log
from rx.script._names import assigned_by, target_names
from rx.script._scalars import ScalarType
from rx.script._values import is_dynamic
from rx.script._watch import Watch
from rx.tir import (
    AssertStmt,
    Bind,
    Buffer,
    Evaluate,
    IfThenElse,
    PrimFunc,
    Stmt,
    While,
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
    prefixes = "TRI"

    def __init__(self, *args: Any, plan: Plan) -> None:
        super().__init__(*args, plan=plan)
        self._is_in_loop = False  # Whether the innermost loop is one of the kernel's.
        self._openings: list[tuple[Opening, int]] = []  # Each with where in its body it starts.
        self._declared: set[int] = set()  # The ids of new variables that await their names.

    def here(self) -> Span | None:
        return self.span(self.frame.statement) if self.frame.statement else None

    def is_at_top_of_block(self) -> bool:
        return super().is_at_top_of_block() and not self._openings

    def _can_jump(self) -> bool:
        return self._is_in_loop or super()._can_jump()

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
            self.params = [params[arg.arg] for arg in args]
            returns = node.returns and self.visit(node.returns)
            self.frame.read_outside.clear()  # Python reads a signature outside its function.
            body = self._body(node.body)
        self.ret_type = PrimType(returns.dtype) if isinstance(returns, ScalarType) else None
        return self.kernel(body, self.span(node))

    def _parameter(self, arg: ast.arg) -> Var:
        var, value = Var(f"{arg.arg}_handle", HANDLE), FAILED
        try:
            annotation = arg.annotation and self.assigned_value(ast.Name(arg.arg), arg.annotation)
            if isinstance(annotation, Buffer):
                value = self.buffer_map[var] = _renamed(annotation, arg.arg)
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
        return stmt_seq(*self._statements(statements))

    def _statements(self, statements: Sequence[ast.stmt], run: Thunk | None = None) -> list[Stmt]:
        """What some statements add. `run` reads them, if they are inside further scopes."""
        body: list[Stmt] = []
        self.bodies.append(body)
        outer, self._openings = self._openings, []
        depth, scopes, blocks = len(self.bodies), len(self.scopes), len(self.blocks)
        try:
            if jump := run() if run else self.run(statements):
                self._leave(jump)
            if len(self.scopes) != scopes:
                message = "a scope such as `T.If` must end in the block that opens it"
                self.fail(ScriptError(message, span=self.span(statements[-1])))
            for opening, start in reversed(self._openings):
                body[start:] = opening._around(self, body[start:], None)
        finally:
            self._openings = outer
            del self.bodies[depth - 1 :], self.scopes[scopes:], self.blocks[blocks:]
        return body

    def _leave(self, jump: Jump) -> None:
        """End a body with the statement that makes a jump."""
        try:
            if not jump.returns:
                self.emit(Evaluate(tir.break_loop() if jump.breaks else tir.continue_loop()))
            elif self.frame.role is not Role.DEFINITION:
                raise ScriptError(
                    "a macro cannot return from inside a loop, branch or block of the kernel",
                    "assign the result there, and return after it",
                )
            elif jump.value is not FAILED and (jump.value is not None or len(self.bodies) > 1):
                value = convert(0 if jump.value is None else jump.value)
                self.emit(Evaluate(tir.ret(value), jump.span), value)
        except Error as error:
            self.fail(error.at(jump.span))

    @contextmanager
    def _jumping(self, can_jump: bool) -> Iterator[None]:
        outer, self._is_in_loop = self._is_in_loop, can_jump
        try:
            yield
        finally:
            self._is_in_loop = outer

    def read_for_errors(self, block: Sequence[ast.stmt]) -> None:
        self.blocks.append(Block(""))
        with journaled(self, None), self._jumping(True):
            self._body(block)
        self.blocks.pop()

    # Declarations

    def new_size(self, kind: type[Var], dtype: Any) -> Var:
        return self.declared(super().new_size(kind, dtype))

    def declared(self, var: Var) -> Var:
        """Note a new variable, which the name that awaits it stands for without a binding."""
        self._declared.add(id(var))
        return var

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        value = super().visit_Attribute(node)
        return convert(0) if value is None and node.attr == "elem_offset" else value

    def visit_Call(self, node: ast.Call) -> Any:
        value = super().visit_Call(node)
        is_constructor = getattr(node.func, "attr", "") in ("Var", "SizeVar")
        return self.declared(value) if is_constructor and isinstance(value, Var) else value

    def _open_for_the_rest(self, opening: Opening) -> Any:
        value = opening._open(self)
        self._openings.append((opening, len(self.bodies[-1])))
        return value

    def assign_name(self, target: ast.Name, value: Any) -> None:
        if isinstance(value, Unset):
            self.declare_scalar(target, DataType(value.dtype))
        elif isinstance(value, Opening):
            self.set_name(target, value := self._open_for_the_rest(value))
            self._declared.discard(id(value))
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
            if isinstance(annotation, Var) and annotation.pointer_type:
                var = self.declared(Var(target.id, annotation.pointer_type))
                self.emit(Bind(var, value, self.span(node)))
                value = var
        self.assign_name(target, value)

    # Statements

    def visit_Expr(self, node: ast.Expr) -> None:
        value = self.visit(node.value)
        last = self.bodies[-1][-1] if self.bodies[-1] else None
        if isinstance(last, Bind) and value is last.var:
            return  # `T.bind` gives back the variable that it has bound.
        if isinstance(value, PrimExpr):
            self.emit(Evaluate(value, self.span(node)), value)
            self.memory_changes()
        elif isinstance(value, Stmt):
            self.emit(value._replace(span=self.span(node)), getattr(value, "value", None))
            self.memory_changes()
        elif isinstance(value, Opening):
            self._open_for_the_rest(value)
        elif isinstance(value, Scope):
            raise ScriptError(f"`{ast.unparse(node)}` needs a body", "put it in `with` or `for`")
        elif callable(value) and isinstance(node.value, (ast.Name, ast.Attribute)):
            text = ast.unparse(node)
            raise ScriptError(
                f"`{text}` is not called, and so does nothing", f"write `{text}(...)`"
            )

    def run_time_assert(self, node: ast.Assert, test: Any, message: str) -> None:
        self.add(AssertStmt(test, message, self.span(node)), test)

    def visit_Assert(self, node: ast.Assert) -> None:
        if self.frame.role is Role.HELPER:
            super().visit_Assert(node)
            return
        test, is_in_parts = self.condition(node.test), isinstance(node.msg, ast.Tuple)
        if test is not True or is_in_parts:
            message = self.message(node.msg) or ""
            if test is False and not is_in_parts:
                raise ScriptError(f"the assertion failed{f': {message}' if message else ''}")
            if not is_in_parts:
                self.run_time_assert(node, test, str(message))
            elif len(message) == 2:  # TVM 0.25 gives the kind of error, and the text in parts.
                self.add(AssertStmt(test, message[1], self.span(node), error_kind=message[0]), test)
            else:
                raise ScriptError('a message in parts is written `("ValueError", ["a", "b"])`')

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

    def _loop_body(self, node: ast.For | ast.While | ast.With) -> Stmt:
        if getattr(node, "orelse", None):
            raise ScriptError("a kernel's loop cannot have an `else`", "set a flag before `break`")
        with self._jumping(True):
            return self._body(node.body)

    def visit_For(self, node: ast.For) -> Jump | None:
        call = node.iter
        is_own, earlier = self.frame.role is not Role.HELPER, self.readings_so_far()
        if is_own and isinstance(call, ast.Call) and self.visit(call.func) is range:
            if call.keywords:
                raise KindError("`range` takes no keywords", "use `T.serial`")
            if not 1 <= len(bounds := self.items(call.args)) <= 3:
                raise KindError(f"`range` takes 1 to 3 arguments, not {len(bounds)}")
            loops = Loops([Loop.between(*map(self._as_bound, bounds))])
        else:
            loops = self.visit(call)
            if not isinstance(loops, Loops):
                with self._jumping(False):
                    return self.unroll(node, loops)
        self._loop(node, loops, node.target, earlier)
        return None

    def _loop(self, node: ast.For | ast.With, loops: Loops, target: ast.expr, earlier: int) -> None:
        """earlier: How many readings there were before those of the bounds."""
        is_one = len(loops.loops) == 1 and isinstance(target, ast.Name)
        indices = loops._indices(self, target_names(target))
        with self.region(
            node, is_loop=True, reads=[loops.loops[0].extent] if loops.loops else []
        ) as region:
            self.computes(*(loop.start for loop in loops.loops[:1]))  # In each iteration.
            self.read_again(earlier)  # A grid's inner loops start afresh, as if written out.
            self.computes(*(bound for loop in loops.loops[1:] for bound in loop[:2]))
            region.variables.update(assigned_by(target))
            with self.arm(region, "a loop of the kernel"):
                self.unpack(target, indices[0] if is_one else indices, self.set_name)
                body = self._loop_body(node)
        self.emit(*loops._around(self, [body], self.span(node)))

    def _as_bound(self, value: Any) -> Any:
        """`range` counts in Python's integers, unless it is given a constant of some dtype."""
        is_narrow = isinstance(value, PrimExpr) and value.dtype.is_int and is_dynamic(value)
        return self.as_python_number(value, int) if is_narrow else value

    def visit_With(self, node: ast.With) -> None:
        self._with(node, node.items)

    def _with(self, node: ast.With, items: Sequence[ast.withitem]) -> None:
        item, *others = items
        target, earlier = item.optional_vars, self.readings_so_far()
        scope = self.assigned_value(target or ast.Name(""), item.context_expr)
        if not isinstance(scope, Scope) or (target and not isinstance(scope, (Opening, Loops))):
            raise ScriptError(
                "a kernel's `with` takes a scope, such as `T.sblock`, `T.init` or `T.attr`"
            )
        if isinstance(scope, Loops) and not others:
            self._loop(node, scope, target or ast.copy_location(ast.Name("_"), node), earlier)
            return
        if scope._takes_jumps:
            raise ScriptError("this loop needs a statement of its own", "write `for` or `while`")
        with self.region(node, is_loop=scope._repeats) as region, self._inside(scope) as value:
            with self.arm(region, None):
                if target:
                    region.variables.update(assigned_by(target))
                    self.unpack(target, value, self.set_name)
                body = self._statements(
                    node.body, partial(self._with, node, others) if others else None
                )
            if scope._may_be_skipped:
                region.arms.append({})
            region.variables.update(axis.var.name for axis, _ in getattr(scope, "axes", ()))
        for stmt in scope._around(self, body, self.span(node)):
            self.emit(stmt)

    @contextmanager
    def _inside(self, scope: Scope) -> Iterator[Any]:
        blocks, value = len(self.blocks), scope._open(self)
        self._declared.discard(id(value))
        self.scopes.append(scope)
        try:
            yield value
        finally:
            del self.scopes[-1], self.blocks[blocks:]


def _renamed(buffer: Buffer, name: str) -> Buffer:
    """A parameter's own buffer, where its annotation was made elsewhere and may be shared."""
    if buffer.name == name:
        return buffer
    return buffer._replace(name=name, data=Var(name, buffer.data.type_annotation))
