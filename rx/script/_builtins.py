"""Python's built-in functions on run-time values.

Those that are not here either only pass values along, as `zip` does, or ask for a truth or a hash
and are refused by `rx.ir._guard`.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from numbers import Number
from typing import Any

from rx.arith import builders
from rx.arith.nodes import PrimExpr
from rx.core import OBJECT, Expr, call_operator, operation
from rx.ir import ScriptError, for_script
from rx.script import _logic
from rx.script._evaluator import BINARY, Evaluator
from rx.script._frame import Role
from rx.script._values import (
    as_sequence,
    dtype_of,
    holds_dynamic,
    inferred,
    is_dynamic,
    is_number,
    is_scalar,
    is_tensor,
    rank_of,
    struct_info_of,
)
from rx.script._watch import package_of

Builtin = Callable[..., Any]


def call_builtin(evaluator: Evaluator, builtin: Any, args: list[Any], keywords: Any) -> Any:
    """Call a function or class that Python itself provides."""
    if builtin is range and not all(hasattr(type(arg), "__index__") for arg in args):
        raise ScriptError(
            "this `range` is not known at compile time, so its loop cannot be unrolled",
            "compare with `<`; to loop, write `for i in range(...)` in a kernel, or recurse",
        )
    evaluator.budget.builtin_call(builtin, args, keywords)
    if args and builtin in _ON_ITEMS:
        return _ON_ITEMS[builtin](evaluator, *args, **keywords)
    is_of_text = isinstance(getattr(builtin, "__self__", None), (str, bytes))
    if is_of_text or builtin in (str, repr, ascii, format, print):
        evaluator.check_text([args, keywords], is_printed=builtin is print)
    elif builtin in _ON_DYNAMIC and holds_dynamic(args):
        return _ON_DYNAMIC[builtin](evaluator, *args, **keywords)
    return for_script(builtin, *args, **keywords)


def _deciding(stop_at: bool, evaluator: Evaluator, items: Any) -> Any:
    if is_tensor(items) and rank_of(items) == 1:
        deciding = operation(
            "not_equal" if stop_at else "equal", items, dtype_of(items) != "bool" and 0
        )
        count = inferred(call_operator("item", call_operator("sum", deciding)))
        return operation("greater" if stop_at else "equal", count, 0)
    return _logic.as_bool(_logic.truths(evaluator, items, _logic.truth, stop_at))


def _folded(
    op: ast.operator, unit: int, evaluator: Evaluator, items: Any, start: Any = None
) -> Any:
    """`sum` or `math.prod`."""
    items, start = list(as_sequence(items)), unit if start is None else start
    if not (unit or holds_dynamic([items, start])):
        return for_script(sum, items, start)  # Since Python 3.12 it is more exact than `+`.
    return reduce(partial(evaluator.binary, op), items, start)


def _extreme(builtin: Builtin, evaluator: Evaluator, *args: Any, **options: Any) -> Any:
    items = list(args if args[1:] else as_sequence(args[0]))
    if not holds_dynamic(items) or options.get("key") or options.keys() - {"key", "default"}:
        return for_script(builtin, *(args if args[1:] else [items]), **options)
    name, op = ("maximum", ast.Gt) if builtin is max else ("minimum", ast.Lt)

    def better(best: Any, item: Any) -> Any:
        if not (is_dynamic(best) or is_dynamic(item)) and is_number(item):
            return builtin(best, item)
        # Python passes over a later NaN, and the operator does not.
        is_ordered = item == item if is_number(item) else not _may_be_nan(item)
        if not is_ordered and isinstance(item, PrimExpr) and item.dtype.bits > 8:
            worst = builders.const(math.inf if builtin is min else -math.inf, item.dtype)
            is_ordered = True  # A choice would hold `best` twice, and so double with each item.
            item = evaluator.like(
                item, builders.if_then_else(builders.equal(item, item), item, worst)
            )
        if not (is_ordered and is_scalar(best) and is_scalar(item)):
            test = _logic.compare(evaluator, op, item, best)
            return evaluator.select(_logic.testable(test), lambda: item, lambda: best)
        if isinstance(best, Expr) or isinstance(item, Expr):
            return operation(name, best, item)
        return evaluator.on_scalars(name, getattr(builders, name), best, item)

    return reduce(better, items)


def _may_be_nan(value: Any) -> bool:
    return bool(getattr(dtype_of(value), "is_float", True))


def _converted(builtin: type, evaluator: Evaluator, value: Any) -> Any:
    if builtin is bool:  # With a rank, this is also the check that there is one element.
        test = _logic.as_bool(_logic.truth(value))
        return evaluator.computed(test) if rank_of(value) else test
    if isinstance(value, PrimExpr):
        return evaluator.as_python_number(value, builtin)
    return inferred(call_operator("item", value, f"{builtin.__name__}64"))


def _applied(name: str, evaluator: Evaluator, value: Any) -> Any:
    """A function of one float, as a scalar."""
    if isinstance(value, PrimExpr):
        from rx.tir import intrinsics

        return evaluator.like(value, getattr(intrinsics, name)(value))
    tensor = call_operator("full", (), _converted(float, evaluator, value))
    return inferred(call_operator("item", call_operator(name, tensor)))


def _rounded(name: str, evaluator: Evaluator, value: Any) -> Any:
    whole = _applied(name, evaluator, value) if _may_be_nan(value) else value
    return _converted(int, evaluator, whole)


def _abs(evaluator: Evaluator, value: Any) -> Any:
    if not isinstance(value, PrimExpr):
        return abs(inferred(value))
    from rx.tir import intrinsics

    return evaluator.on_scalars("abs", lambda x, _: intrinsics.abs(x), value, 0)


def _length(evaluator: Evaluator, value: Any) -> Any:
    evaluator.check_sequence(value)
    return value.shape[0] if is_tensor(value) else len(as_sequence(value))


def _is_instance(evaluator: Evaluator, value: Any, kinds: Any) -> bool:
    """A script may ask which node a value is, but not which of Python's numbers it will be."""
    listed = getattr(kinds, "__args__", kinds if isinstance(kinds, tuple) else (kinds,))
    if is_dynamic(value) and not isinstance(value, kinds):
        if struct_info_of(value) is OBJECT and any(package_of(kind) != "rx" for kind in listed):
            raise _logic.unknown_kind(value)
        if any(kind.__module__ == "numpy" or issubclass(kind, Number) for kind in listed):
            is_array = is_tensor(value) and any(kind.__module__ == "numpy" for kind in listed)
            if is_array or is_scalar(value):
                _check_reflection(evaluator, "isinstance", value)
        elif tuple in listed:
            return isinstance(as_sequence(value), tuple)
    return isinstance(value, kinds)


def _type(evaluator: Evaluator, value: Any) -> type:
    if is_dynamic(value) and (is_scalar(value) or evaluator.frame.role is not Role.HELPER):
        _check_reflection(evaluator, "type", value)
    return type(value)


def _check_reflection(evaluator: Evaluator, name: str, value: Any) -> None:
    # `isinstance(size, int)` is how a helper asks whether a size is known.
    if not (evaluator.frame.role is Role.HELPER and isinstance(value, PrimExpr)):
        raise ScriptError(
            f"`{name}` would see the node `{value}`, not its value when the program runs",
            "ask for its `dtype`, or test for `rx.Expr`",
        )


def _identity(_: Evaluator, value: Any) -> int:
    _logic.is_identical(value, value)
    return id(value)


def _arithmetic(op: type) -> Builtin:
    return lambda evaluator, a, b: evaluator.binary(op(), a, b)


def _comparison(op: type) -> Builtin:
    return lambda evaluator, a, b: _logic.compare(evaluator, op, a, b)


# These may meet run-time values only as they go through an iterator.
_ON_ITEMS: dict[Any, Builtin] = {
    all: partial(_deciding, False),
    any: partial(_deciding, True),
    max: partial(_extreme, max),
    min: partial(_extreme, min),
    sum: partial(_folded, ast.Add(), 0),
    math.prod: partial(_folded, ast.Mult(), 1),
    pow: lambda e, a, b, *mod: for_script(pow, a, b, *mod) if mod else e.binary(ast.Pow(), a, b),
}
_ON_DYNAMIC: dict[Any, Builtin] = {
    **{kind: partial(_converted, kind) for kind in (bool, int, float)},
    abs: _abs,
    divmod: lambda e, a, b: (e.binary(ast.FloorDiv(), a, b), e.binary(ast.Mod(), a, b)),
    id: _identity,
    isinstance: _is_instance,
    len: _length,
    math.ceil: partial(_rounded, "ceil"),
    math.floor: partial(_rounded, "floor"),
    math.sqrt: lambda e, value: _applied("sqrt", e, _converted(float, e, value)),
    reversed: lambda _, value: reversed(as_sequence(value)),
    type: _type,
    **{getattr(operator, f"__{name}__"): _arithmetic(op) for op, (name, _) in BINARY.items()},
    **{function: _comparison(op) for op, (function, _) in _logic.ORDER.items()},
    operator.is_: _comparison(ast.Is),
    operator.is_not: _comparison(ast.IsNot),
}
