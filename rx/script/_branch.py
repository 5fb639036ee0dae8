"""Parsing an `if` on a run-time value.

In the IR a branch is an expression. Its value is what the arms return, if they do; otherwise it
is the names that they assign and later code reads.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from rx.core._expr import Expr, SeqExpr, Tuple, TupleGetItem, Var, VarBinding
from rx.core._struct_info import OBJECT, PrimStructInfo, TensorStructInfo
from rx.ir._errors import KindError, ScriptError
from rx.script._evaluator import Hidden
from rx.script._parser import Jump

if TYPE_CHECKING:
    from rx.script._function import FunctionParser


def parse_branch(parser: FunctionParser, node: ast.If, condition: Expr) -> Jump | None:
    _check_condition(condition)
    if any(isinstance(statement, ast.Return) for statement in _statements(node)):
        return Jump("return", _returning_branch(parser, node, condition), parser.source.span(node))
    declared, parser.declared = parser.declared, {}
    names = _results(parser, node)
    arms = [_assigning_arm(parser, arm, names) for arm in (node.body, node.orelse)]
    branch = parser.builder._make_if(condition, arms[0], arms[1], parser.source.span(node))
    for name in _assigned(node.body) | _assigned(node.orelse):
        if parser.local(name) is None:
            reason = "is assigned in only one arm of an `if`"
            parser.scopes[-1][name] = Hidden(reason, "assign it in both, or before the `if`")
    if len(names) == 1:
        parser.scopes[-1][names[0]] = parser.emit(names[0], branch, declared.get(names[0]), node)
    else:
        results = parser.emit("_", branch, None, node)
        for index, name in enumerate(names):
            parser.scopes[-1][name] = parser.emit(name, TupleGetItem(results, index), None, node)
    return None


def _check_condition(condition: Expr) -> None:
    sinfo = condition.struct_info
    if isinstance(sinfo, TensorStructInfo):
        sizes = [dim for dim in sinfo._normal_dims() or () if isinstance(dim, int)]
        is_fit = set(sizes) <= {1}
    else:
        is_fit = sinfo == OBJECT or isinstance(sinfo, PrimStructInfo)
    if not is_fit:
        raise KindError(
            f"a condition must be one boolean, but this is {sinfo}",
            "reduce it to a scalar, or choose elementwise with `R.where`",
        )


def _returning_branch(parser: FunctionParser, node: ast.If, condition: Expr) -> Expr:
    """An arm that does not return goes on with the rest of the function."""
    rest = parser.remaining_statements()
    if rest is None:
        raise ScriptError(
            "a `return` that depends on a run-time value cannot be inside a loop",
            "assign the result in both arms, or write a recursive function",
        )

    def arm(statements: list[ast.stmt]) -> SeqExpr:
        def run_to_result() -> Expr:
            with parser.budget, parser.scope():
                jump = parser.run_body(statements if _returns(statements) else statements + rest)
            if jump is None:
                raise ScriptError("only one arm of this `if` returns", "return after it too")
            return parser.returned(jump)

        return parser.sequence(run_to_result)

    return parser.builder._make_if(condition, arm(node.body), arm(node.orelse))


def _returns(statements: list[ast.stmt]) -> bool:
    return any(isinstance(statement, ast.Return) for statement in statements)


def _assigning_arm(parser: FunctionParser, body: list[ast.stmt], names: list[str]) -> SeqExpr:
    def run_to_result() -> Expr:
        with parser.scope():
            if jump := parser.run_enclosed(body):
                raise ScriptError(f"a `{jump.kind}` cannot depend on a run-time value")
            values = [_value_of(parser, name) for name in names]
        if len(values) != 1:
            return Tuple(values)
        # A closing `y = z` only names the result.
        bindings = parser.builder._blocks[-1].bindings
        last = bindings[-1] if bindings else None
        if isinstance(last, VarBinding) and last.var is values[0] and isinstance(last.value, Var):
            return bindings.pop().value
        return values[0]

    return parser.sequence(run_to_result)


def _value_of(parser: FunctionParser, name: str) -> Expr:
    value = parser.local(name)
    if isinstance(value, Hidden):
        raise ScriptError(f"`{name}` {value.reason}", value.remedy)
    return parser.operand(value)


def _results(parser: FunctionParser, node: ast.If) -> list[str]:
    then, otherwise = _assigned(node.body), _assigned(node.orelse)
    defined = [
        name
        for name in then | otherwise
        if (name in then and name in otherwise) or isinstance(parser.local(name), Expr)
    ]
    live = _read_after(parser.function_node).get(node) if parser.function_node else None
    if live is None:  # Part of a macro, whose later statements are not at hand.
        return defined
    return [n for n in defined if n in live] or [n for n in list(then)[-1:] if n in otherwise]


def _statements(node: Any) -> Iterator[ast.stmt]:
    """The statements inside a block, but not those of a nested function."""
    for statement in (*getattr(node, "body", ()), *getattr(node, "orelse", ())):
        yield statement
        if not isinstance(statement, ast.FunctionDef):
            yield from _statements(statement)


def _assigned(body: Sequence[ast.stmt]) -> dict[str, None]:
    """The names that statements assign, in order of their last assignment."""
    names: dict[str, None] = {}
    for statement in _statements(ast.Module(list(body), [])):
        found = [statement.name] if isinstance(statement, ast.FunctionDef) else []
        if isinstance(statement, (ast.Assign, ast.AnnAssign, ast.AugAssign)):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            parts = (part for target in targets for part in ast.walk(target))
            found = [p.id for p in parts if isinstance(p, ast.Name) and type(p.ctx) is ast.Store]
        for name in found:
            names[name] = names.pop(name, None)
    return names


def _reads(node: ast.AST) -> set[str]:
    names = {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and type(n.ctx) is ast.Load}
    updates = (n.target for n in ast.walk(node) if isinstance(n, ast.AugAssign))
    return names | {target.id for target in updates if isinstance(target, ast.Name)}


@lru_cache(maxsize=1)
def _read_after(function: ast.FunctionDef) -> dict[ast.stmt, set[str]]:
    """For each `if`, the names that later code may read before it assigns them."""
    found: dict[ast.stmt, set[str]] = {}

    def live_before(statements: list[ast.stmt], after: set[str]) -> set[str]:
        live = set(after)
        for statement in reversed(statements):
            if isinstance(statement, ast.If):
                found[statement] = live
                arms = live_before(statement.body, live) | live_before(statement.orelse, live)
                live = arms | _reads(statement.test)
            elif isinstance(statement, ast.For):  # Its body runs any number of times.
                live |= _reads(statement)
                live_before(statement.body, live)
            elif isinstance(statement, ast.With):
                live = live_before(statement.body, live)
            else:
                live.difference_update(_assigned([statement]))
                live |= _reads(statement)
        return live

    live_before(function.body, set())
    return found
