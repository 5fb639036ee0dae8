"""Parsing a graph-level function, by emitting each statement through a `BlockBuilder`."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from rx.core._builder import BlockBuilder, known_struct_info
from rx.core._convert import const, convert_to_expr
from rx.core._expr import (
    BindingBlock,
    Call,
    DataflowVar,
    Expr,
    Function,
    MatchCast,
    SeqExpr,
    Var,
    VarBinding,
)
from rx.core._infer import is_impure_call
from rx.core._operators import call_operator
from rx.core._struct_info import (
    OBJECT,
    PACKED_FUNC,
    FuncStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    is_void,
    map_struct_info,
)
from rx.ir._errors import Error, ScriptError, WellFormedError
from rx.ir._node import set_field
from rx.ir._walk import post_order
from rx.script._annotations import as_annotation
from rx.script._evaluator import Hidden
from rx.script._parser import Jump, Parser

T = TypeVar("T")

# A shape or tensor that calls nothing else, and so depends on its names alone.
_PLAIN_SHAPE = re.compile(r"R\.(shape|Tensor)\(\(?[^(]*")


class Cast:
    """The value of `R.match_cast`, which becomes a binding."""

    def __init__(self, value: Expr, struct_info: StructInfo) -> None:
        self.value = value
        self.struct_info = struct_info

    def asobject(self) -> Var:
        builder = BlockBuilder.current()
        if builder is None:
            raise ScriptError("`R.match_cast` belongs inside a function", "use `bb.match_cast`")
        return builder.match_cast(self.value, self.struct_info)


class Unbound(NamedTuple):
    """The value of `R.result`, which a name stands for without a binding."""

    value: Expr


class Dataflow:
    """The value of `R.dataflow()`. Only the parser can enter it."""

    def __enter__(self) -> None:
        raise ScriptError(
            "`with R.dataflow()` belongs in an `@R.function` or `@R.macro`", "use `bb.dataflow()`"
        )

    def __exit__(self, *exception: object) -> None:
        pass


class Signature(NamedTuple):
    params: list[Var]
    result: StructInfo | None
    names: dict[str, Any]

    def struct_info(self, pure: bool) -> FuncStructInfo:
        return FuncStructInfo([p.struct_info for p in self.params], self.result or OBJECT, pure)


class FunctionParser(Parser):
    """Parses one function and those nested in it."""

    place = "an `@R.function`"

    def __init__(self, *args: Any, check: bool) -> None:
        super().__init__(*args)
        self.builder = BlockBuilder()
        self.builder._checks_declarations = check
        if self.module is not None:
            self.builder._module = self.module  # Not a copy: `R.emit_te` adds kernels to it.
        self.attrs: dict[str, Any] = {}
        self.function_node: ast.FunctionDef | None = None
        self.declared: dict[str, StructInfo] = {}  # From annotations that have no value.
        self._blocks: list[BindingBlock] = []
        self._bindings_at_output: int | None = None  # In the current dataflow block.
        self._in_signature = False
        self._evaluated: dict[str, tuple[Any, list[tuple[str, Any]]]] = {}
        self._agreeing: dict[tuple[int, int], tuple[StructInfo, StructInfo]] = {}

    def read_signature(self, node: ast.FunctionDef) -> Signature:
        args = node.args
        if args.vararg or args.kwarg or args.kwonlyargs or args.defaults:
            raise ScriptError(
                f"`{node.name}` may have only plain parameters",
                "leave out defaults, `*` and `**`; a tuple parameter holds several values",
                self.source.span(node),
            )
        outer, self.function_node, self._in_signature = self.function_node, node, True
        with self.activated(), self.scope() as names:
            for size in getattr(node, "type_params", ()):
                self.symbol(size.name)
            params = []
            for arg in (*args.posonlyargs, *args.args):
                span = self.source.span(arg)
                if arg.annotation is None:
                    remedy = f'write `{arg.arg}: R.Tensor((4, "n"), "float32")`, or `R.Object`'
                    raise ScriptError(f"the parameter `{arg.arg}` has no annotation", remedy, span)
                params.append(Var(arg.arg, self.annotation(arg.annotation), span))
                names[arg.arg] = params[-1]
            result = self.annotation(node.returns) if node.returns else None
        self.function_node, self._in_signature = outer, False
        return Signature(params, result, names)

    def undefined(self, name: str) -> Any:
        if self._in_signature and self.function_node and _declares(self.function_node, name):
            return self.symbol(name)
        return super().undefined(name)

    def annotation(self, node: ast.expr) -> StructInfo:
        return self._remembered(node, self._read_annotation)

    def _read_annotation(self, node: ast.expr) -> StructInfo:
        try:
            value = self.visit(node)
            if isinstance(value, str):  # A quoted annotation.
                value = self.visit(ast.copy_location(_parse_quoted(value, node), node))
            return as_annotation(value)
        except Error as error:
            raise error.at(self.source.span(node)) from error.__cause__

    def visit_Call(self, node: ast.Call) -> Any:
        may_repeat = getattr(node.func, "attr", "") in ("shape", "Tensor") and self.reads is None
        if may_repeat and _PLAIN_SHAPE.fullmatch(self._text(node)):
            return self._remembered(node, super().visit_Call)
        return super().visit_Call(node)

    def _text(self, node: ast.expr) -> str:
        line = self.source.name.lines[node.lineno - 1]
        is_plain = node.lineno == node.end_lineno and line.isascii()
        return line[node.col_offset : node.end_col_offset] if is_plain else ""

    def _remembered(self, node: Any, evaluate: Callable[[Any], T]) -> T:
        """A model repeats a few annotations and shapes many times, so each is evaluated once."""
        text = self._text(node)
        known = self._evaluated.get(text)
        if known is not None:
            for name, value in known[1]:
                if self.local(name) is not value:
                    break
            else:
                return known[0]  # type: ignore[no-any-return]
        reads: list[tuple[str, Any]] = []
        self.reads = reads
        try:
            result = evaluate(node)
        finally:
            self.reads = None
        if text and not any(isinstance(value, (list, dict)) for _, value in reads):
            self._evaluated[text] = result, list(dict(reads).items())
        return result

    def read_body(
        self, node: ast.FunctionDef, signature: Signature, pure: bool, symbol: str | None
    ) -> Function:
        saved = self.function_node, self.attrs
        self.function_node, self.attrs = node, {"global_symbol": symbol} if symbol else {}
        builder, declared = self.builder, signature.result
        # Scripts for TVM write a bare `R.Tuple` both for the empty tuple and for any tuple.
        is_any_tuple = isinstance(node.returns, ast.Attribute) and node.returns.attr == "Tuple"

        def run_to_result() -> Expr:
            nonlocal declared
            jump = self.run_body(node.body)
            if jump is None:
                remedy = "end it with `return`, or `return R.tuple()` if it has no result"
                raise ScriptError(f"`{node.name}` returns nothing", remedy)
            result = self.returned(jump)
            if is_any_tuple and isinstance(result.struct_info, TupleStructInfo):
                declared = None
            return self.returned(jump._replace(value=result), declared)

        try:
            with self.activated(), builder._activated(), self.scope() as names:
                names.update(signature.names)
                builder._scope.enter(signature.params)
                body = self.sequence(run_to_result)
            span = self.source.span(node)
            return Function(signature.params, body, declared, pure, self.attrs, span)
        except Error as error:
            raise error.at(self.source.span(node)) from error.__cause__
        finally:
            self.function_node, self.attrs = saved

    def returned(self, jump: Jump, declared: StructInfo | None = None) -> Expr:
        try:
            result = self.operand(jump.value)
            if declared is not None:
                self._check_annotation("the result", declared, result.struct_info)
        except Error as error:
            raise error.at(jump.span) from error.__cause__
        return result

    def _check_annotation(self, subject: str, declared: StructInfo, actual: StructInfo) -> None:
        if not self.builder._checks_declarations:
            return
        try:
            self.builder._scope.check(
                declared,
                actual,
                subject,
                lambda: f"{subject} is declared as {declared}, but its value is {actual}",
            )
        except Error as error:
            error.remedy = error.remedy or "correct the annotation, or leave it out"
            raise

    def sequence(self, run_to_result: Callable[[], Expr]) -> SeqExpr:
        """Collect what some statements emit, in a scope of their own."""
        with self.open_sequence() as blocks:
            result = run_to_result()
        return self.builder._close_sequence(blocks, result)

    @contextmanager
    def open_sequence(self) -> Iterator[list[BindingBlock]]:
        outer, self._blocks = self._blocks, []
        self.builder._scope.enter()
        self.builder._begin_binding_block()
        yield self._blocks
        self._blocks.append(self.builder._end_block())
        self._blocks = outer

    def operand(self, value: Any) -> Expr:
        return self.builder._normalize_operand(convert_to_expr(() if value is None else value))

    def unpackable(self, value: Any) -> Any:
        return self.operand(value) if isinstance(value, (Expr, Cast)) else value

    def emit(self, name: str, value: Any, declared: StructInfo | None, place: ast.AST) -> Var:
        builder, span = self.builder, self.source.span(place)
        kind = DataflowVar if builder._blocks[-1].is_dataflow else Var
        is_cast = type(value) is Cast
        expr = builder._normalize(convert_to_expr(value.value if is_cast else value))
        sinfo = value.struct_info if is_cast else expr.struct_info
        builder._scope.span = span
        if is_cast:
            builder._check_cast(expr, sinfo)
        if declared is not None and declared is not sinfo:
            sinfo = self._annotated(name, declared, sinfo)
        var = kind(name, sinfo, span)
        if is_cast:
            builder._blocks[-1].bindings.append(MatchCast(var, expr, value.struct_info, span))
        else:
            builder._append(VarBinding(var, expr, span))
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

    def assign_name(self, target: ast.Name, value: Any) -> None:
        if type(value) is Unbound:
            value = self.operand(value.value)
        elif isinstance(value, (Expr, Cast)) or (type(value) is tuple and _is_graph_value(value)):
            value = self.emit(target.id, value, self.declared.pop(target.id, None), target)
        elif type(value) is list:  # A list stays Python's, but what it holds is computed here.
            value[:] = [self.operand(item) if isinstance(item, Expr) else item for item in value]
        super().assign_name(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        target = node.target
        if not isinstance(target, ast.Name):
            raise ScriptError("only a name can be annotated")
        if node.value is None:
            self.declared[target.id] = self.annotation(node.annotation)
            return
        value = self.visit(node.value)
        if isinstance(node.annotation, ast.Name) and node.annotation.id in ("int", "float", "bool"):
            self.assign_name(target, value)
            return
        declared = self.annotation(node.annotation)
        if declared is OBJECT and not (
            isinstance(node.annotation, ast.Call) or type(value) is Call
        ):
            # As in TVM, a bare `R.Object` says nothing except of a call. `R.Object()` insists.
            self.set_name(target, self.emit(target.id, value, None, node))
            return
        if isinstance(value, (int, float)) and isinstance(declared, TensorStructInfo):
            value = const(value, declared.dtype or None)
        self.set_name(target, self.emit(target.id, value, declared, node))

    def visit_Expr(self, node: ast.Expr) -> None:
        value = self.visit(node.value)
        if type(value) is Cast:
            self.emit("_", value, None, node)
        elif isinstance(value, Expr):
            has_effect = isinstance(value, Call) and is_impure_call(value)
            if not (has_effect or is_void(known_struct_info(value))):
                raise ScriptError(
                    f"this value, of {self.builder._normalize(value).struct_info}, is never used",
                    "assign it to a name: no operator changes its operands",
                )
            if not isinstance(value, Var):
                self.emit("_", value, None, node)

    def run_time_assert(self, node: ast.Assert, test: Any, message: str) -> None:
        check = call_operator("assert_op", convert_to_expr(test), [], message.replace("{}", "{ }"))
        self.emit("_", check, None, node)

    def run_time_if(self, node: ast.If, test: Any) -> Jump | None:
        from rx.script._branch import parse_branch

        if self.builder.current_block_is_dataflow():
            raise WellFormedError(
                "a dataflow block cannot branch on a run-time value",
                "move the `if` out of the block, or choose elementwise with `R.where`",
            )
        return parse_branch(self, node, self.operand(test))

    def visit_With(self, node: ast.With) -> None:
        item, *others = node.items
        if others or item.optional_vars or not isinstance(self.visit(item.context_expr), Dataflow):
            raise ScriptError("the only `with` in a function is `with R.dataflow():`")
        builder = self.builder
        if builder.current_block_is_dataflow():
            raise WellFormedError("a dataflow block cannot be inside another", "leave one out")
        self._blocks.append(builder._end_block())
        builder._begin_dataflow_block()
        outer_count, self._bindings_at_output = self._bindings_at_output, None
        with self.scope() as names:
            if jump := self.run_enclosed(node.body):
                raise ScriptError(
                    f"`{jump.kind}` cannot leave a dataflow block",
                    f"pass the value to `R.output`, and `{jump.kind}` after the block",
                )
        late = builder._blocks[-1].bindings[self._bindings_at_output :]
        if late and self._bindings_at_output is not None:
            raise ScriptError("this comes after `R.output`", "move `R.output` last", late[0].span)
        self._bindings_at_output = outer_count
        self._blocks.append(builder._end_block())
        builder._begin_binding_block()
        for name, value in names.items():
            if type(value) is DataflowVar:
                reason = "is local to the dataflow block that defines it"
                # As in TVM, a name that the block only shadowed keeps its earlier meaning.
                value = self.local(name) or Hidden(reason, f"add it to `R.output({name})`")
            elif type(value) is Var and value.struct_info_:
                _forget_local_shapes(value)
            self.scopes[-1][name] = value

    def output(self, values: tuple[Any, ...]) -> None:
        """Let variables outlive the current dataflow block."""
        if not self.builder.current_block_is_dataflow() or self._bindings_at_output is not None:
            raise ScriptError("one `R.output` belongs at the end of a `with R.dataflow():` block")
        self._bindings_at_output = len(self.builder._blocks[-1].bindings)
        for value in dict.fromkeys(values):
            if not isinstance(value, DataflowVar):
                raise ScriptError(f"`{value}` is no variable of this block", "bind it in the block")
            # Only now is its kind known. Nothing outside this parser has seen the variable yet.
            set_field(value, "__class__", Var)

    def define(self, node: ast.FunctionDef, kind: str, options: dict[str, Any]) -> Any:
        if kind != "function":
            return super().define(node, kind, options)
        pure, signature = options.get("pure", True), self.read_signature(node)
        is_local, span = self.builder.current_block_is_dataflow(), self.source.span(node)
        var = (DataflowVar if is_local else Var)(node.name, signature.struct_info(pure), span)
        self.scopes[-1][node.name] = var  # It may call itself.
        function = self.read_body(node, signature, pure, None)
        set_field(var, "struct_info_", function.struct_info)
        self.builder._append(VarBinding(var, function, span))
        return var


def _is_graph_value(items: tuple[Any, ...]) -> bool:
    """Whether a tuple is a value of the program, and not a compile-time one such as a shape."""
    parts = post_order(items, lambda part: part if type(part) is tuple else ())  # type: ignore[arg-type]
    return not items or any(isinstance(part, (Expr, Cast)) for part in parts)


def _forget_local_shapes(var: Var) -> None:
    def visible(shape: Var) -> Var | None:
        return None if type(shape) is DataflowVar else shape

    set_field(var, "struct_info_", map_struct_info(var.struct_info, lambda dim: dim, visible))


def _declares(function: ast.FunctionDef, name: str) -> bool:
    return any(
        isinstance(statement, ast.Assign)
        and any(isinstance(n, ast.Name) and n.id == name for n in ast.walk(statement.targets[0]))
        for statement in function.body
    )


def _parse_quoted(text: str, place: ast.expr) -> ast.expr:
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise ScriptError(f"the annotation {text!r} is no expression") from None
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return tree
