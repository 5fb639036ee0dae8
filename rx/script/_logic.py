"""Python's truth, equality, order and membership, for values that may be known only at run time.

Each function gives a bool if the answer is known, and otherwise a run-time boolean. Tests are
passed as functions, because Python does not compute those that come after the deciding one.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from rx.arith import BINARY, builders, normal_form
from rx.arith.nodes import CmpExpr, ExprOp, FloatImm, IntImm, PrimExpr
from rx.core import (
    OBJECT,
    Expr,
    FuncStructInfo,
    Property,
    TensorStructInfo,
    call_operator,
    convert_to_expr,
    operation,
    operator_name,
)
from rx.ir import KindError, ScriptError, for_script
from rx.script._values import (
    RUN_TIME,
    are_scalar_operands,
    as_sequence,
    dtype_of,
    holds_dynamic,
    inferred,
    is_array,
    is_dynamic,
    is_number,
    is_scalar,
    is_tensor,
    rank_of,
    struct_info_of,
)

if TYPE_CHECKING:
    from rx.script._evaluator import Evaluator

Test = Callable[[], Any]
ORDER: dict[type, tuple[Callable[[Any, Any], Any], str]] = {
    ast.Eq: (operator.eq, "equal"),
    ast.NotEq: (operator.ne, "not_equal"),
    ast.Lt: (operator.lt, "less"),
    ast.LtE: (operator.le, "less_equal"),
    ast.Gt: (operator.gt, "greater"),
    ast.GtE: (operator.ge, "greater_equal"),
}
_END = object()


def testable(value: Any) -> Any:
    """A bool, or a run-time value of one element that is true unless it is 0."""
    if not isinstance(value, RUN_TIME):
        return for_script(bool, value)
    if isinstance(value, ExprOp):
        return value.asobject()
    value, sinfo = as_sequence(value), struct_info_of(value)
    if isinstance(value, (tuple, Property)) or isinstance(sinfo, FuncStructInfo):
        return bool(value)
    if isinstance(sinfo, TensorStructInfo):
        if any(isinstance(size, int) and size != 1 for size in sinfo._normal_dims() or ()):
            raise KindError(
                f"a condition must be one boolean, but this is {sinfo}",
                "reduce it to a scalar, or work elementwise with `R.where`, `&`, `|` and `~`",
            )
    elif operator_name(value) == "relax.item":
        is_same = dtype_of(value) == dtype_of(value.args[0]) and rank_of(value.args[0]) == 0
        return value.args[0] if is_same else value
    return value


def truth(value: Any) -> Any:
    """A bool, or a run-time scalar or tensor of rank 0 whose dtype is bool."""
    test = testable(value)
    if rank_of(test) != 0:
        test = inferred(call_operator("item", test, "bool"))
    if isinstance(test, bool) or dtype_of(test) == "bool":
        return test
    if isinstance(test, PrimExpr):
        return builders.not_equal(test, 0)
    if is_tensor(test) and not dtype_of(test):
        return call_operator("astype", test, "bool")
    return operation("not_equal", test, 0)


def as_bool(test: Any) -> Any:
    """A truth as Python gives it: a scalar, where NumPy's own would be an array."""
    if hasattr(type(test), "buffer"):
        return builders.not_equal(test, False)
    return inferred(call_operator("item", test)) if is_tensor(test) else test


def decided(test: Any) -> bool | None:
    """What a test gives, if it is a constant."""
    is_constant = isinstance(test, (bool, IntImm, FloatImm))
    return bool(getattr(test, "value", test)) if is_constant else None


def settled(test: Any) -> Any:
    """A bool for a test of sizes that gives the same for all, as `n < n + 1` does."""
    if isinstance(test, CmpExpr) and test.a.dtype == "int64":
        difference = normal_form(test.a) - normal_form(test.b)
        return BINARY[type(test)][1](difference, 0) if isinstance(difference, int) else test
    return test if decided(test) is None else decided(test)


def negation(test: Any) -> Any:
    if is_tensor(test):
        return call_operator("logical_not", test)
    if isinstance(test, Expr):
        return operation("equal", test, False)
    return not test if isinstance(test, bool) else builders.logical_not(test)


def first_deciding(evaluator: Evaluator, tests: Iterable[Test], stop_at: bool) -> Any:
    """`any` of some truths if `stop_at` is true, and otherwise `all`."""
    result: Any = not stop_at
    for test in tests:
        arms = (lambda: stop_at, test) if stop_at else (test, lambda: stop_at)
        result = evaluator.select(result, *arms)
        if decided(result) is stop_at:
            return stop_at
    return result


def truths(evaluator: Evaluator, items: Any, test: Callable[[Any], Any], stop_at: bool) -> Any:
    """`first_deciding` for a test of each item. A generator computes an item only if it counts."""
    iterator, is_over = evaluator.budget.unrolled(as_sequence(items)), False

    def test_next() -> Any:
        nonlocal is_over
        item = next(iterator, _END)
        is_over = item is _END
        return not stop_at if is_over else test(item)

    def tests() -> Iterator[Test]:
        while not is_over:
            yield test_next

    result = first_deciding(evaluator, tests(), stop_at)
    iterator.close()
    if is_dynamic(result):
        evaluator.check_not_named(items)
    return result


def compare(evaluator: Evaluator, op: type, a: Any, b: Any) -> Any:
    """One link of a chain of comparisons."""
    if op in (ast.Is, ast.IsNot):
        return is_identical(a, b) == (op is ast.Is)
    if isinstance(b, (list, tuple, str)):
        evaluator.budget.spend(len(b))
    if op in (ast.In, ast.NotIn):
        found = _contains(evaluator, b, a)
        return as_bool(found if op is ast.In else negation(found))
    function, name = ORDER[op]
    a, b = evaluator.as_operand(a), evaluator.as_operand(b)
    if are_scalar_operands(a, b):
        if isinstance(b, PrimExpr):
            function = getattr(builders, name)  # Python would turn `1 < n` around.
        return evaluator.on_scalars(name, function, a, b)
    if not (
        holds_dynamic(a) or holds_dynamic(b) or isinstance(a, PrimExpr) or isinstance(b, PrimExpr)
    ):
        return for_script(function, a, b)
    a, b = as_sequence(a), as_sequence(b)
    if any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list)):
        return as_bool(_compare_sequences(evaluator, op, a, b))
    if _may_be_array(a) or _may_be_array(b) or (is_scalar(a) and is_scalar(b)):
        if a is not None and b is not None:
            return operation(name, *(x if is_number(x) else convert_to_expr(x) for x in (a, b)))
        return for_script(function, a, b)
    if op in (ast.Eq, ast.NotEq) and is_scalar(a) != is_scalar(b):
        return op is ast.NotEq  # A number equals nothing but a number.
    return for_script(function, a, b)


def _may_be_array(value: Any) -> bool:
    return is_array(value) or (isinstance(value, Expr) and not is_scalar(value))


def _are_equal(evaluator: Evaluator, a: Any, b: Any) -> Any:
    """As inside a sequence, where a value equals itself unasked."""
    return a is b or settled(truth(compare(evaluator, ast.Eq, a, b)))


def _compare_sequences(evaluator: Evaluator, op: type, a: Any, b: Any) -> Any:
    if op in (ast.Eq, ast.NotEq):
        tests = (partial(_are_equal, evaluator, *pair) for pair in zip(a, b, strict=False))
        is_equal = len(a) == len(b) and first_deciding(evaluator, tests, stop_at=False)
        return is_equal if op is ast.Eq else negation(is_equal)
    if not (a and b):
        return ORDER[op][0](len(a), len(b))
    return evaluator.select(
        _are_equal(evaluator, a[0], b[0]),
        lambda: _compare_sequences(evaluator, op, a[1:], b[1:]),
        lambda: truth(compare(evaluator, op, a[0], b[0])),
    )


def _contains(evaluator: Evaluator, container: Any, item: Any) -> Any:
    container = as_sequence(container)
    is_known = not (holds_dynamic(item) or holds_dynamic(container))
    if isinstance(container, str) or (is_known and not isinstance(container, Iterator)):
        return for_script(operator.contains, container, item)
    if isinstance(container, range) and container and getattr(dtype_of(item), "is_int", False):
        low, high = sorted((container[0], container[-1]))
        tests: list[Test] = [
            lambda: truth(compare(evaluator, ast.GtE, item, low)),
            lambda: truth(compare(evaluator, ast.LtE, item, high)),
            lambda: _are_equal(evaluator, item % container.step, low % container.step),
        ]
        return first_deciding(evaluator, tests, stop_at=False)
    if is_tensor(container) or is_array(container):
        raise ScriptError("`in` cannot search a tensor", "write `R.sum(tensor == value) > 0`")
    return truths(evaluator, container, partial(_are_equal, evaluator, item), stop_at=True)


def is_identical(a: Any, b: Any) -> bool:
    """`a is b`. Of a run-time value, all that is known is what kind of thing it is not."""
    for value, other in ((a, b), (b, a)):
        is_alike = is_dynamic(other) or is_number(other) or isinstance(other, tuple)
        if struct_info_of(value) is OBJECT:
            raise unknown_kind(value)
        if is_dynamic(value) and is_alike:
            raise ScriptError(
                f"`is` cannot tell which object `{value}` will be when the program runs",
                "compare with `==`",
            )
    return a is b


def unknown_kind(value: Any) -> ScriptError:
    return ScriptError(
        f"`{value}` is `R.Object`, so what kind of thing it is cannot be tested",
        "say what it is with `R.match_cast`, and pass a flag for the other case",
    )
