"""Parsing a graph-level function, by emitting each statement through a `BlockBuilder`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rx.arith.builders import cast
from rx.arith.nodes import PrimExpr
from rx.core import (
    OBJECT,
    PACKED_FUNC,
    BindingBlock,
    BlockBuilder,
    Call,
    DataflowVar,
    Expr,
    FuncStructInfo,
    Function,
    MatchCast,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    call_operator,
    const,
    convert_to_expr,
    is_impure_call,
    is_void,
    known_struct_info,
    operator_name,
)
from rx.ir import Error, Op, ScriptError, Trait, WellFormedError
from rx.script import _logic
from rx.script._advice import Reannotation
from rx.script._aliases import Storage, hide_aliases, hide_closures, may_overlap
from rx.script._branch import UNUSED, Arm, Jump, Slot, journaled
from rx.script._dataflow import Dataflow, replace_variables
from rx.script._frame import FAILED, Role
from rx.script._join import Code, as_logic, make_if
from rx.script._names import captured_by
from rx.script._signature import Signature, SignatureParser
from rx.script._values import (
    cannot_fail,
    inferred,
    is_array,
    is_number,
    is_tensor,
    rank_of,
    struct_info_of,
)
from rx.script._watch import Watch


class Cast(NamedTuple):
    """The value of an `R.match_cast` that is about to be bound to a name."""

    value: Expr
    struct_info: StructInfo


class Unbound(NamedTuple):
    """The value of `R.result`, which a name stands for without a binding."""

    value: Expr


class FunctionParser(SignatureParser):
    """Parses one function and those nested in it."""

    place = "an `@R.function`"

    def __init__(self, *args: Any, check: bool) -> None:
        super().__init__(*args)
        self.builder = BlockBuilder()
        self.builder.checks_declarations = check
        if self.log.values is not None:
            self.log.scopes.append(self.builder.scope)
        if self.module is not None:
            self.builder.module = self.module  # Not a copy: `R.emit_te` adds kernels to it.
        self.attrs: dict[str, Any] = {}
        self.dataflow: Dataflow | None = None
        self._declared: dict[str, StructInfo] = {}  # From annotations that have no value.
        self._blocks: list[BindingBlock] = []
        self._agreeing: dict[tuple[int, int], tuple[StructInfo, StructInfo]] = {}
        self._storage = Storage(self.builder)
        self._captures: dict[str, set[str]] = {}  # The names that each local function captures.

    def read_body(self, node: ast.FunctionDef, signature: Signature, pure: bool) -> Function:
        """The function. After a mistake it has only the bindings that could be made."""
        saved = self.attrs, self.dataflow, self._captures, self.captured
        self.attrs, self.dataflow, self._captures, self.captured = {}, None, {}, []
        builder, declared, failures = self.builder, signature.result, self.log.failures
        try:
            with self.activated(), builder.activated(), self.inside(signature.frame):
                builder.scope.enter(signature.params)
                with self._sequence() as blocks:
                    jump = self.run(node.body)
                    result = self._result(node, jump, self.log.failures > failures)
                    # Scripts for TVM write a bare `R.Tuple` for the empty tuple and for any tuple.
                    is_any_tuple = getattr(node.returns, "attr", "") == "Tuple"
                    if is_any_tuple and isinstance(struct_info_of(result), TupleStructInfo):
                        declared = None
                    if result is not None and declared is not None:
                        self._check_result(declared, result, jump and jump.span)
                body = builder.end_sequence(blocks, Tuple(()) if result is None else result)
            return Function(signature.params, body, declared, pure, self.attrs, self.span(node))
        except Error as error:
            raise error.at(self.span(node)) from error.__cause__
        finally:
            self.attrs, self.dataflow, self._captures, self.captured = saved

    def _result(self, node: ast.FunctionDef, jump: Jump | None, has_failed: bool) -> Expr | None:
        if jump is not None and jump.returns is True:
            return None if jump.value is FAILED else self.operand(jump.value)
        if not has_failed:
            remedy = "end it with `return`, or `return R.tuple()` if it has no result"
            problem = "returns nothing" if jump is None else "returns in only one arm of an `if`"
            self.fail(ScriptError(f"`{node.name}` {problem}", remedy, self.span(node)))
        return None

    def _check_result(self, declared: StructInfo, result: Expr, span: Any) -> None:
        try:
            self._check_annotation("the result", declared, result.struct_info)
        except Error as error:
            self.fail(error.at(span))

    def visit_Return(self, node: ast.Return) -> Jump:
        value = node.value and self.visit(node.value)
        value = self.operand(value) if self.frame.role is Role.DEFINITION else value
        return Jump(True, True, True, value, self.span(node))

    def _check_annotation(self, subject: str, declared: StructInfo, actual: StructInfo) -> None:
        if not self.builder.checks_declarations:
            return
        try:
            self.builder.scope.check(
                declared,
                actual,
                subject,
                lambda: f"{subject} is declared as {declared}, but its value is {actual}",
            )
        except Error as error:
            error.remedy = error.remedy or "correct the annotation, or leave it out"
            error.fix = Reannotation(actual)
            raise

    @contextmanager
    def _sequence(self) -> Iterator[list[BindingBlock]]:
        """Collect the blocks that are emitted, in a scope that the caller must leave."""
        outer, self._blocks = self._blocks, []
        self.builder.scope.enter()
        self.builder.begin_block()
        try:
            yield self._blocks
        finally:
            self._blocks.append(self.builder.end_block())
            self._blocks = outer

    # Bindings

    def operand(self, value: Any) -> Expr:
        return self.builder.normalize_operand(convert_to_expr(() if value is None else value))

    def unpackable(self, value: Any) -> Any:
        return self.operand(value) if isinstance(value, Expr) else value

    def emit(self, name: str, value: Any, declared: StructInfo | None, span: Any) -> Var:
        builder = self.builder
        kind = DataflowVar if builder.current_block_is_dataflow() else Var
        is_cast = type(value) is Cast
        expr = builder.normalize(value.value if is_cast else value)
        sinfo = value.struct_info if is_cast else expr.struct_info
        builder.scope.span = span
        if is_cast:
            builder.check_cast(expr, sinfo)
        if declared is not None and declared is not sinfo:
            sinfo = self._annotated(name, declared, sinfo)
        var = kind(name, sinfo, span)
        if is_cast:
            builder.open_bindings.append(MatchCast(var, expr, value.struct_info, span))
            self._storage.casts[var.vid] = expr
        else:
            builder.append(VarBinding(var, expr, span))
        return var

    def _annotated(self, name: str, declared: StructInfo, inferred: StructInfo) -> StructInfo:
        """The annotation, once checked; or the inferred StructInfo itself if it says the same."""
        if inferred is PACKED_FUNC and declared == FuncStructInfo.opaque_func():
            return inferred  # A bare `R.Callable` is how TVM prints a packed function.
        key = id(declared), id(inferred)
        if key not in self._agreeing:
            if declared != inferred:
                self._check_annotation(f"`{name}`", declared, inferred)
                return declared
            self._agreeing[key] = declared, inferred  # Held, so that the ids stay theirs.
        return inferred

    def set_name(self, target: ast.Name, value: Any) -> None:
        if self._captures and self.frame.role is Role.DEFINITION:
            self._captures.pop(target.id, None)
            hide_closures(self.frame, target.id, self._captures)
        super().set_name(target, value)

    def assign_name(self, target: ast.Name, value: Any) -> None:
        if type(value) is Unbound:
            value = self.operand(value.value)
            self.exact_names.add(target.id)
        elif self.frame.role is Role.HELPER:
            pass
        elif isinstance(value, (Expr, Cast)) or (type(value) is tuple and _is_graph_value(value)):
            declared = self._declared.pop(target.id, None)
            value = self.emit(target.id, value, declared, self.span(target))
        elif type(value) is list:  # A list stays Python's, but what it holds is computed here.
            value[:] = [self.operand(item) if isinstance(item, Expr) else item for item in value]
        self.set_name(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        target, annotation = node.target, getattr(node.annotation, "like", node.annotation)
        is_pythons = getattr(annotation, "id", "") in ("int", "float", "bool")
        if is_pythons or self.frame.role is Role.HELPER:
            super().visit_AnnAssign(node)
            return
        if not isinstance(target, ast.Name):
            raise ScriptError("only a name can be annotated")
        if self.watches:
            self.exact_names.add(target.id)
        if node.value is None:
            self._declared[target.id] = self.annotation(node.annotation)
            return
        value = self.assigned_value(target, node.value)
        declared: StructInfo | None = self.annotation(node.annotation)
        if declared is OBJECT and not (isinstance(annotation, ast.Call) or type(value) is Call):
            # As in TVM, a bare `R.Object` says nothing except of a call. `R.Object()` insists.
            declared = None
        elif isinstance(declared, TensorStructInfo):
            if isinstance(value, (int, float)):
                value = const(value, declared.dtype or None)
            elif declared.dtype == "bool" and type(value) is Call:
                value = _reducing_bools(value)
        self.set_name(target, self.emit(target.id, value, declared, self.span(node)))

    def changed_in_place(self, value: Any) -> None:
        if is_tensor(value) or is_array(value):
            hide_aliases(self._storage, value, [self.frame, *self.callers])

    def fresh(self, items: Iterator[Any]) -> Iterator[Any]:
        changes, start = self._storage.changes, len(self._storage.changes)
        for item in items:
            regions = self._storage.of(item) if len(changes) > start else set()
            for changed, hidden in changes[start:] if regions else ():
                if may_overlap(changed, regions):
                    raise ScriptError(f"an item of this loop {hidden.reason}", hidden.remedy)
            yield item

    def item(self, container: Any, index: Any, node: ast.Subscript) -> Any:
        self.check_sequence(container)
        return super().item(container, index, node)

    def check_sequence(self, value: Any) -> None:
        if self._storage.is_bare_section(value):
            raise ScriptError(
                "`R.split` into one section gives the tensor itself, where NumPy gives a list",
                "leave the split out when there is one section",
            )

    def visit_Expr(self, node: ast.Expr) -> None:
        value = self.assigned_value(_UNNAMED, node.value)
        if type(value) is Cast:
            self.emit("_", value, None, self.span(node))
        elif isinstance(value, Expr):
            has_effect = isinstance(value, Call) and is_impure_call(value)
            is_check = type(op := getattr(value, "op", None)) is Op and op.has_trait(Trait.CHECKS)
            if has_effect or is_check or is_void(known_struct_info(value)):
                if not isinstance(value, Var):
                    self.emit("_", value, None, self.span(node))
            elif self.frame.role is not Role.HELPER:
                raise ScriptError(
                    f"this value, of {self.builder.normalize(value).struct_info}, is never used",
                    "assign it to a name: no operator changes its operands",
                )

    def run_time_assert(self, node: ast.Assert, test: Any, message: str) -> None:
        text = message.replace("{", "{{").replace("}", "}}")
        check = call_operator("assert_op", convert_to_expr(test), [], text)
        self.emit("_", self.placed(check, node.test), None, self.span(node))

    # Scalars

    def on_scalars(self, name: str, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        """Sizes, and what is computed from them, are Python's numbers."""
        are_typed = isinstance(a, PrimExpr) and isinstance(b, PrimExpr)
        dtypes = {getattr(side, "dtype", type(side)) for side in (a, b)}
        if name not in ("divide", "power", "select") and dtypes <= {"int64", int}:
            return function(a, b)
        from rx.op import check_invertible, common_dtype, result_dtype

        if name == "bitwise_not":
            check_invertible(a, a.dtype)
        dtype = result_dtype(name, a, b) if name in _ARITHMETIC else common_dtype((a, b))
        if are_typed and dtype in dtypes:
            return function(a, b)
        return function(cast(dtype, a), cast(dtype, b))

    def binary(self, op: ast.operator, a: Any, b: Any, in_place: bool = False) -> Any:
        return super().binary(op, inferred(a), inferred(b), in_place)

    # Branches

    @contextmanager
    def emitting(self, arm: Arm) -> Iterator[None]:
        saved = self._declared, self.dataflow
        self._declared, self.dataflow = {}, None
        try:
            with self._sequence() as blocks:
                yield
                if not isinstance(arm.value, Jump):
                    struct_info_of(arm.value)  # What it requires is a fact only in this arm.
        finally:
            arm.code = Code(blocks, self.builder.scope.leave())
            self._declared, self.dataflow = saved

    def computed(self, value: Any) -> Any:
        return self.operand(value) if isinstance(value, Expr) else value

    def is_local(self, value: Any, arm: Arm) -> bool:
        return arm.code.is_needed_by(value)  # type: ignore[no-any-return]

    def join(self, test: Any, arms: tuple[Arm, Arm], slots: list[Slot], is_direct: bool) -> None:
        codes = [arm.code for arm in arms]
        # A branch is also the check that its condition can be computed, and has one element.
        if all(code.is_empty() for code in codes) and (
            slots or (cannot_fail(test) and not rank_of(test))
        ):
            values = [value for slot in slots for value in slot.values if value is not UNUSED]
            if all(isinstance(value, PrimExpr) or is_number(value) for value in (test, *values)):
                super().join(test, arms, slots, is_direct)
                return
            for slot in slots:
                slot.result = as_logic(test, slot)
            slots = [slot for slot in slots if slot.result is None]
            if not slots:
                return
        if self.builder.current_block_is_dataflow():
            raise WellFormedError(
                "a dataflow block cannot branch on a run-time value",
                "move this out of the block, or work elementwise with `R.where`, `&` and `|`",
            )
        span = self.span(self.frame.statement) if self.frame.statement else None
        condition = self.operand(_logic.truth(test) if isinstance(test, PrimExpr) else test)
        branch = make_if(self.builder, condition, codes, slots, span)
        if is_direct:
            slots[0].result = branch
        elif len(slots) == 1:
            slots[0].result = self._bind_result(slots[0].name, branch, span)
        else:
            results = self.emit("_", branch, None, span)
            for index, slot in enumerate(slots):
                slot.result = self._bind_result(slot.name, TupleGetItem(results, index), span)

    def _bind_result(self, name: str, value: Expr, span: Any) -> Expr:
        if not name:
            return self.operand(value)
        if not self.watches:
            self.exact_names.discard(name)
        return self.emit(name, value, self._declared.pop(name, None), span)

    # Blocks and local functions

    def visit_With(self, node: ast.With) -> Jump | None:
        item, *others = node.items
        block = None if others or item.optional_vars else self.visit(item.context_expr)
        if not isinstance(block, Dataflow):
            raise ScriptError("the only `with` in a function is `with R.dataflow():`")
        builder, block = self.builder, Dataflow()
        if builder.current_block_is_dataflow():
            raise WellFormedError("a dataflow block cannot be inside another", "leave one out")
        self._blocks.append(builder.end_block())
        builder.begin_block(dataflow=True)
        self.dataflow, failures = block, self.log.failures
        try:
            with journaled(self, None) as arm:
                jump = self.run(node.body)
        finally:
            self.dataflow, bindings = None, builder.end_block()
            builder.begin_block()
        self._blocks.append(block.finish(bindings, builder))
        block.release(self.frame, arm.names, has_failed=self.log.failures > failures)
        if late := block.late_binding(bindings):
            self.fail(ScriptError("this comes after `R.output`", "move `R.output` last", late.span))
        if jump is None:
            return None
        word = jump.keyword
        remedy = f"pass the value to `R.output`, and `{word}` after the block"
        self.fail(ScriptError(f"`{word}` cannot leave a dataflow block", remedy, self.span(node)))
        return Jump(True, True, True, FAILED) if jump.returns is True else None

    def define(self, node: ast.FunctionDef, kind: str, options: dict[str, Any]) -> Any:
        if kind != "function":
            return super().define(node, kind, options)
        pure, failures = options.get("pure", True), self.log.failures
        signature, span = self.read_signature(node), self.span(node)
        var_kind = DataflowVar if self.builder.current_block_is_dataflow() else Var
        own = var_kind(node.name, signature.struct_info(pure), span)
        signature.frame.names.setdefault(node.name, own)  # It may call itself.
        function = self.read_body(node, signature, pure)
        var = var_kind(own.vid, function.struct_info, span)
        if node.name in captured_by(node):
            function = replace_variables(function, {var.vid: var})
        self.builder.append(VarBinding(var, function, span))
        return FAILED if self.log.failures > failures else var

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        if self.decorator_of(node)[0] != "function":
            super().visit_FunctionDef(node)
            return
        frame, watch = self.frame, Watch(f"the reach of `{node.name}`, which has read it")
        names, outer, self.reads = captured_by(node) - {node.name}, self.reads, []
        for name in names:
            watch.read(name, frame.local(name), None)
        try:
            super().visit_FunctionDef(node)
        finally:
            reads, self.reads = self.reads, outer
        for name, value in reads:  # Helpers may have read more than the text shows.
            if name != node.name and frame.local(name) is value:
                names.add(name)
                watch.read(name, value, None)
        if outer is not None:
            outer += reads
        self.captured.append(watch)
        if isinstance(frame.names[node.name], Var) and frame.role is Role.DEFINITION:
            self._captures[node.name] = names & frame.names.keys()


_COUNTING = [f"relax.{name}" for name in "sum prod mean variance std".split()]
_UNNAMED = ast.Name("_")
_ARITHMETIC = """add subtract multiply divide floor_divide floor_mod power left_shift right_shift
    abs""".split()


def _is_graph_value(items: tuple[Any, ...]) -> bool:
    """Whether a tuple is a value of the program, and not a compile-time one such as a shape."""
    pending, has_expr = list(items), not items
    while pending:
        part = pending.pop()
        if type(part) is tuple:
            pending += part
        elif isinstance(part, Expr):
            has_expr = True
        elif not (
            isinstance(part, (str, PrimExpr)) or is_number(part) or hasattr(type(part), "asobject")
        ):
            return False
    return has_expr


def _reducing_bools(call: Call) -> Call:
    """A reduction such as `R.sum` counts bools, unless its result is annotated as bool.

    That is how TVM, where the result has the operand's dtype, prints one.
    """
    inner: Any = call.args[0] if operator_name(call) in _COUNTING else None
    is_counted = operator_name(inner) == "relax.astype" and inner.span is None
    return Call(call.op, inner.args, call.attrs, span=call.span) if is_counted else call
