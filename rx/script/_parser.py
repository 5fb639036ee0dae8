"""The statements that both levels share."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from rx.arith import builders
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.ir import Error, IRModule, KindError, ScriptError, reader
from rx.script import _branch, _logic
from rx.script._advice import unsupported
from rx.script._branch import UNUSED, Arm, Jump, Slot
from rx.script._calls import Routine, call
from rx.script._evaluator import Evaluator, Thunk
from rx.script._frame import FAILED, Frame, Indirect, Role
from rx.script._log import Log
from rx.script._names import always_jumps, assigned_by, live_after, parts_of, target_names
from rx.script._values import cannot_fail, dtype_of, is_dynamic, is_number
from rx.script._watch import Watch

P = TypeVar("P", bound="Parser")
# The statements after an `if` that returns go into its other arm, up to this depth. Beyond it
# they are guarded by a flag, since Python reads only 100 levels of indentation.
_DEEPEST_REST = 12


def current_parser() -> Parser | None:
    return reader.get()  # type: ignore[no-any-return]


def active(kind: type[P], construct: str) -> P:
    """The parser that a statement such as `R.output(...)` speaks to."""
    parser = reader.get()
    if not isinstance(parser, kind):
        raise ScriptError(f"`{construct}` belongs inside {kind.place}")
    return parser


class Parser(Evaluator):
    """Runs plain Python statements. A subclass adds those that leave something in the IR."""

    place = "a script"

    def __init__(self, frame: Frame, log: Log, module: IRModule | None = None) -> None:
        super().__init__(frame, log)
        self.module = module
        # A node gets its name when it is made. So a call that is assigned as it stands learns the
        # names that await its results.
        self._awaited: dict[ast.expr, list[str]] = {}
        self.awaiting: list[str] = []
        self.exact_names: set[str] = set()  # Those whose arms say exactly what the IR's do.
        self.captured: list[Watch] = []  # On the objects that local functions have read.
        self.refusal: Error | None = None  # The latest of `rx.ir._guard`.
        self._rests = 0

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = reader.set(self)
        try:
            yield
        finally:
            reader.reset(token)

    def plain(self) -> Parser:
        """A parser for the same names, that emits nothing."""
        return Parser(self.frame, self.log, self.module)

    # Blocks

    def run(self, statements: Sequence[ast.stmt]) -> Jump | None:
        jump, position = None, 0

        def run_to_jump() -> Jump | None:
            nonlocal position
            while position < len(statements):
                statement, position = statements[position], position + 1
                if type(statement) is ast.If and self._takes_rest(statement):
                    rest, position = statements[position:], len(statements)
                    return self._statement(statement, partial(self._if, statement, rest))
                if found := self._statement(statement):
                    if type(statement) is ast.Return and statements[position:]:
                        span = self.span(statements[position])
                        self.fail(
                            ScriptError("this comes after `return`, and never runs", span=span)
                        )
                    return found
            return None

        while position < len(statements) and not (jump and jump.skips is True):
            ends = bool(jump) and _runs_to_return(statements, position)
            jump = self.unless(jump, run_to_jump, lambda: statements[position - 1], ends)
        return jump

    def _statement(self, statement: ast.stmt, run: Thunk | None = None) -> Jump | None:
        self.frame.statement = statement
        try:
            jump = run() if run else self.visit(statement)
            for watch in self.watches + self.captured:
                watch.check(is_last=False)
        except Error as error:
            self.fail(error.at(self.span(statement)))
            return self._recover(statement)
        return jump  # type: ignore[no-any-return]

    def fail(self, error: Error) -> None:
        """Note a mistake and go on. A helper or macro leaves that to the caller."""
        if self.frame.role is not Role.DEFINITION:
            raise error from error.__cause__
        self.log.report(error)

    def _recover(self, statement: ast.stmt) -> Jump | None:
        """Mark all that a failed statement might have changed, so that its readers stay silent."""
        frame, parts = self.frame, parts_of(statement)
        names = [part for part in parts if type(part) is ast.Name]
        changed = {n.id for n in names if isinstance(frame.names.get(n.id), (list, dict, set))}
        stored = [name for name in names if type(name.ctx) is not ast.Load]
        # After a mistake at the top of a long function, every statement comes here.
        is_usual = stored == getattr(statement, "targets", [getattr(statement, "target", None)])
        is_usual = is_usual and not hasattr(statement, "body")
        changed.update((name.id for name in stored) if is_usual else assigned_by(statement))
        for name in changed:
            frame.set(name, FAILED)
        self._forget_sizes_in(parts)
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            self.log.unsaid.add(getattr(statement.value.func, "attr", ""))
        is_compound = isinstance(statement, (ast.If, ast.For, ast.While, ast.With))
        if is_compound and frame.statement is statement:  # Its blocks have not been read yet.
            for block in (statement.body, getattr(statement, "orelse", ())):  # type: ignore[attr-defined]
                self.read_for_errors(block)
        leaves_function = isinstance(statement, ast.Return) or (
            isinstance(statement, (ast.If, ast.With)) and always_jumps([statement])
        )
        return Jump(True, True, True, FAILED) if leaves_function else None

    def read_for_errors(self, block: Sequence[ast.stmt]) -> None:
        with _branch.journaled(self, None) as arm, self.emitting(arm):
            self.run(block)

    def forget_sizes(self, node: ast.AST) -> None:
        """Mark the sizes that a failed annotation might have defined."""
        self._forget_sizes_in(parts_of(node))

    def _forget_sizes_in(self, parts: list[ast.AST]) -> None:
        for part in parts:
            name = getattr(part, "value", None)
            if isinstance(name, str) and name.isidentifier() and self.frame.local(name) is None:
                self.frame.set(name, FAILED)

    def unless(
        self, jump: Jump | None, run: Thunk, last: Callable[[], ast.stmt], ends: bool = False
    ) -> Jump | None:
        """Run statements, the last of which is `last()`, unless a jump passes over them.

        ends: Whether they end with `return`.
        """
        if jump is None:
            return run()  # type: ignore[no-any-return]
        rest = 1 if ends and jump.returns is jump.skips else None
        return self._branch(jump.skips, (partial(jump.given, jump.skips), run), last, rest)

    def _branch(
        self, test: Any, runs: Any, last: Callable[[], ast.stmt], rest: int | None = None
    ) -> Jump | None:
        if isinstance(test := _logic.settled(test), bool):
            return runs[not test]()  # type: ignore[no-any-return]
        node, rest = self.frame.node, rest if self.frame.role is Role.DEFINITION else None
        if node is None:
            raise ScriptError(f"{self.place} cannot branch on a run-time value")
        return _branch.branch(
            self, self.computed(test), runs, lambda: live_after(node)[last()], rest
        )

    # Branches. Scalar expressions can choose by themselves; a subclass may emit more.

    def visit_If(self, node: ast.If) -> Jump | None:
        return self._if(node, ())

    def _takes_rest(self, node: ast.If) -> bool:
        return self._rests < _DEEPEST_REST and always_jumps(node.body) != always_jumps(node.orelse)

    def _if(self, node: ast.If, rest: Sequence[ast.stmt]) -> Jump | None:
        """An `if`, with the statements after it if only one arm leads to them."""
        test = self.test(node.test)
        blocks, side = [node.body, node.orelse], int(always_jumps(node.body))
        blocks[side] = [*blocks[side], *rest]
        ends = bool(rest) and all(isinstance(block[-1], ast.Return) for block in blocks)
        self._rests += bool(rest)
        try:
            runs = [partial(self.run, block) for block in blocks]
            return self._branch(
                test, runs, lambda: rest[-1] if rest else node, side if ends else None
            )
        finally:
            self._rests -= bool(rest)

    def select(self, test: Any, then: Thunk, otherwise: Thunk, is_direct: bool = False) -> Any:
        if (known := _logic.decided(test)) is not None:
            return then() if known else otherwise()
        return _branch.select(self, test, then, otherwise, is_direct)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        arms = partial(self.visit, node.body), partial(self.visit, node.orelse)
        return self.select(self.test(node.test), *arms, self.is_bound(self._awaited.get(node, [])))

    def is_bound(self, names: list[str]) -> bool:
        """Whether the value that some names await goes straight into one binding."""
        return len(names) == 1 and bool(names[0]) and self.frame.role is not Role.HELPER

    def emitting(self, arm: Arm) -> AbstractContextManager[None]:
        """Keep apart, in `arm`, what is emitted in a `with` block."""
        return nullcontext()

    def is_local(self, value: Any, arm: Arm) -> bool:
        """Whether a value can be computed only inside `arm`."""
        return not cannot_fail(value)

    def join(self, test: Any, arms: tuple[Arm, Arm], slots: list[Slot], is_direct: bool) -> None:
        """Give each slot its result, from the `arms`; unbound if `is_direct`, where that may be."""
        for slot in slots:
            a, b = (
                self._neutral(other) if own is UNUSED else own
                for own, other in (slot.values, slot.values[::-1])
            )
            if not all(isinstance(value, PrimExpr) or is_number(value) for value in (test, a, b)):
                raise KindError(
                    f"`{test}` cannot choose between `{a}` and `{b}` here",
                    "choose between scalars, or branch inside an `@R.function`",
                )
            slot.result = self._chosen(_logic.truth(test), a, b)

    @staticmethod
    def _neutral(model: Any) -> Any:
        return builders.const(0, model.dtype) if isinstance(model, PrimExpr) else model

    def _chosen(self, test: PrimExpr, a: Any, b: Any) -> Any:
        if all(isinstance(value, bool) or dtype_of(value) == "bool" for value in (a, b)):
            if b is False or b is test:
                return builders.logical_and(test, a)
            if a is True or a is test:
                return builders.logical_or(test, b)
        return self.on_scalars("select", partial(builders.if_then_else, test), a, b)

    # Loops and jumps

    def visit_For(self, node: ast.For) -> Jump | None:
        return self.unroll(node, self.visit(node.iter))

    def unroll(self, node: ast.For, iterable: Any) -> Jump | None:
        def iteration(item: Any) -> Jump | None:
            self.unpack(node.target, item, self.set_name)
            return self.run(node.body)

        items = self.budget.unrolled(self.unpackable(iterable))
        jump = self._repeat(node, (partial(iteration, item) for item in self.fresh(items)))
        items.close()
        if jump and is_dynamic(jump.breaks):
            self.check_not_named(iterable)
        return self._after_loop(node, jump)

    def fresh(self, items: Iterator[Any]) -> Iterator[Any]:
        """The items of a loop, unless an earlier iteration would have changed one in place."""
        return items

    def visit_While(self, node: ast.While) -> Jump | None:
        def iterations() -> Iterator[Thunk]:
            answers = iter(lambda: _logic.decided(self.condition(node.test)), False)
            for answer in self.budget.unrolled(answers):
                if answer is None:
                    raise unsupported(node)
                yield partial(self.run, node.body)

        return self._after_loop(node, self._repeat(node, iterations(), is_bounded=False))

    def _repeat(
        self, node: ast.stmt, iterations: Iterator[Thunk], is_bounded: bool = True
    ) -> Jump | None:
        jump = None
        for iteration in iterations:
            jump = self.unless(jump, iteration, lambda: node)
            jump = jump and jump.after_iteration()
            if jump and jump.breaks is True:
                break
            if jump and not is_bounded:
                raise unsupported(node)
        return jump

    def _after_loop(self, node: ast.For | ast.While, jump: Jump | None) -> Jump | None:
        if jump is None:
            return self.run(node.orelse)
        if not node.orelse:
            return jump.after_loop()
        runs = jump.given(jump.breaks).after_loop, partial(self.run, node.orelse)
        return self._branch(jump.breaks, runs, lambda: node)

    def visit_Return(self, node: ast.Return) -> Jump | None:
        return Jump(True, True, True, node.value and self.visit(node.value), self.span(node))

    def visit_Break(self, node: ast.Break) -> Jump:
        return Jump(True, True, False, span=self.span(node))

    def visit_Continue(self, node: ast.Continue) -> Jump:
        return Jump(True, False, False, span=self.span(node))

    def run_routine(self, frame: Frame, body: Any) -> Any:
        """What the body of a helper, lambda or macro returns."""
        self.callers.append(self.frame)
        try:
            with self.budget, self.inside(frame):
                if isinstance(body, ast.expr):
                    return self.visit(body)
                jump = self.run(body)
                if not (jump and jump.returns is True):
                    jump = self.unless(jump, lambda: Jump(True, True, True, None), lambda: body[-1])
        finally:
            self.callers.pop()
        if jump and jump.returns is not True:  # Only text can have that: Python would not run it.
            raise ScriptError("`break` and `continue` belong inside a loop", span=jump.span)
        value = jump and jump.value
        return value.read("return") if isinstance(value, Indirect) else value

    # Assignment

    def assigned_value(self, target: ast.expr, node: ast.expr) -> Any:
        """The value of an expression that is about to be assigned."""
        outer, names = self._awaited, target_names(target)
        self._awaited = {node: names}
        if isinstance(node, ast.Tuple) and len(node.elts) == len(names) > 1:
            self._awaited = {part: [name] for part, name in zip(node.elts, names, strict=True)}
        try:
            return self.visit(node)
        finally:
            self._awaited = outer

    def next_name(self) -> str:
        """The name that awaits the next node that the running call makes."""
        return self.awaiting.pop(0) if self.awaiting else ""

    def new_size(self, kind: type[ScalarVar], dtype: Any) -> ScalarVar:
        """`n = T.int64()` names the signature's "n" if there is one, and otherwise a new size."""
        name = self.next_name()
        if not name or self.frame.role is Role.HELPER:
            return kind(name, dtype)
        var: ScalarVar = self.symbol(name, dtype, kind)
        if var.dtype != kind("", dtype).dtype:
            raise KindError(f"`{name}` is {var.dtype} already, so it cannot be {dtype}")
        return var

    def assign_name(self, target: ast.Name, value: Any) -> None:
        self.set_name(target, value)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.assigned_value(node.targets[0], node.value)
        for target in node.targets:
            self.unpack(target, value, self.assign_name)
            if isinstance(target, ast.Name) and target is not node.targets[-1]:
                value = self.visit_Name(target)  # What has been bound is not computed again.

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.unpack(node.target, self.assigned_value(node.target, node.value), self.assign_name)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            container, index = self.visit(target.value), self.visit(target.slice)
            old = self.item(container, index, target)
            store = partial(self.set_item, target, container, index)
        else:
            old, store = self.visit(target), partial(self.unpack, target, assign=self.assign_name)
        new = self.binary(node.op, old, self.visit(node.value), in_place=True)
        store(self.placed(new, node))  # type: ignore[arg-type]
        if is_dynamic(new):
            self.changed_in_place(old)

    def changed_in_place(self, value: Any) -> None:
        """Told of the old value after `+=` or its kin."""

    # Other statements

    def visit_Call(self, node: ast.Call) -> Any:
        return self.placed(call(self, node, self._awaited.get(node)), node)

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Assert(self, node: ast.Assert) -> None:
        test = _logic.settled(self.condition(node.test))
        if not isinstance(test, bool):
            self.run_time_assert(node, test, str(self.message(node.msg) or ""))
        elif not test:
            message = self.message(node.msg)
            raise ScriptError(f"the assertion failed{f': {message}' if message else ''}")

    def run_time_assert(self, node: ast.Assert, test: Any, message: str) -> None:
        raise ScriptError("this `assert` depends on a run-time value", "use `R.assert_op`")

    def visit_Raise(self, node: ast.Raise) -> None:
        if self.watches or node.exc is None or self.frame.supplied is not None:
            raise unsupported(node)
        raise self.message(node.exc)

    def visit_Lambda(self, node: ast.Lambda) -> Routine:
        return Routine.defined_in(self, node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        kind, options = self.decorator_of(node)
        name = ast.copy_location(ast.Name(node.name), node)
        self.set_name(name, self.define(node, kind, options))

    def define(self, node: ast.FunctionDef, kind: str, options: dict[str, Any]) -> Any:
        if kind not in ("", "macro"):
            raise ScriptError(f"`{node.name}` cannot be defined inside {self.place}")
        return Routine.defined_in(self, node, Role.MACRO if kind else Role.HELPER, **options)

    def decorator_of(self, node: ast.FunctionDef | ast.ClassDef) -> tuple[str, dict[str, Any]]:
        """Which of the language's decorators a definition has ("" for none), and its options."""
        found: tuple[str, dict[str, Any]] = "", {}
        for decorator in node.decorator_list:
            call = decorator if isinstance(decorator, ast.Call) else None
            function = self.visit(call.func if call else decorator)
            if function is staticmethod:
                continue
            kind = getattr(function, "_defines", None)
            if kind is None or found[0]:
                message = f"`@{ast.unparse(decorator)}` is no decorator of the language"
                raise ScriptError(message, span=self.span(decorator))
            # Given only its options, a decorator checks them and returns itself with them bound.
            found = kind, self.visit(call).keywords if call else {}
        return found


def _runs_to_return(statements: Sequence[ast.stmt], start: int) -> bool:
    """Whether a block goes from a position to its closing `return` with no other way out."""
    later = (statements[position] for position in range(start, len(statements)))
    inner = (part for statement in later for part in ast.walk(statement))
    jumps = (part for part in inner if isinstance(part, (ast.Return, ast.Break, ast.Continue)))
    return next(jumps, None) is statements[-1] and isinstance(statements[-1], ast.Return)
