"""Computing small tensors while importing, so that the arithmetic of shapes leaves no trace."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np

from rx.analysis import has_effect
from rx.arith import (
    Claim,
    Dim,
    Facts,
    as_claim,
    dim_max,
    dim_min,
    is_unknown,
    negate,
    product,
    to_expr,
)
from rx.arith.nodes import PrimExpr
from rx.core import (
    BindingBlock,
    BlockBuilder,
    Call,
    Constant,
    Expr,
    Function,
    Id,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    TensorStructInfo,
    Tuple,
    Var,
    VarBinding,
)
from rx.ir import Array, Error
from rx.op import contents_of
from rx.runtime import run

# Larger results are left to the program, so that weights are not stored twice.
_MOST_ELEMENTS = 1024

_COMPARISONS = {  # Each with its opposite.
    "relax.equal": (operator.eq, operator.ne),
    "relax.not_equal": (operator.ne, operator.eq),
    "relax.less": (operator.lt, operator.ge),
    "relax.less_equal": (operator.le, operator.gt),
    "relax.greater": (operator.gt, operator.le),
    "relax.greater_equal": (operator.ge, operator.lt),
}
_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "relax.abs": lambda a: dim_max(a, -a),
    "relax.maximum": dim_max,
    "relax.minimum": dim_min,
    "relax.where": lambda condition, a, b: a if condition else b,
}
# These round towards zero, and so agree with `Dim`'s operators only where nothing is negative.
_TRUNCATING: dict[str, Callable[[Dim, Dim], Dim]] = {
    "relax.divide": lambda a, b: a // b,
    "relax.mod": lambda a, b: a % b,
}
_LARGEST_WITH_TWIN = 64


def is_small(call: Call) -> bool:
    sinfo = call.struct_info
    dims: Any = sinfo._normal_dims() if isinstance(sinfo, TensorStructInfo) else None
    is_static = dims is not None and all(type(dim) is int for dim in dims)
    return is_static and prod(dims) <= _MOST_ELEMENTS


def folded(call: Call, builder: BlockBuilder) -> Array | None:
    """The result of a call, as numbers or as an object array of `Dim`s. None if it is not known."""
    if not is_small(call) or has_effect(call):
        return None
    if all(map(_is_constant, call.args)):
        return _evaluated(call)
    elements = contents_of(call, builder)
    if elements is None:
        elements = (_product if call.op.name == "relax.prod" else _elementwise)(call, builder)
    if elements is None or any(map(is_unknown, elements.flat)):
        return None
    return np.asarray(np.frompyfunc(builder.scope.facts.simplify, 1, 1)(elements), object)


def _is_constant(operand: Expr) -> bool:
    if isinstance(operand, Tuple):
        return all(map(_is_constant, operand.fields))
    if isinstance(operand, (ShapeExpr, PrimValue)):
        scalars = operand.values if isinstance(operand, ShapeExpr) else [operand.value]
        return all(hasattr(scalar, "_literal") for scalar in scalars)
    return isinstance(operand, Constant)


def _evaluated(call: Call) -> Array | None:
    result = Var("result", call.struct_info)
    body = SeqExpr([BindingBlock([VarBinding(result, call)])], result)
    try:
        return np.array(run(Function([], body, call.struct_info)), order="C")
    except Error:  # It may be in a branch that is never taken.
        return None


def _product(call: Call, builder: BlockBuilder) -> Array | None:
    sizes, sinfo = contents_of(call.args[0], builder), cast(Any, call.struct_info)
    if sizes is None or sizes.ndim != 1 or sinfo.dtype != "int64":
        return None
    return np.full(sinfo._normal_dims(), product(sizes.tolist()), object)


def _elementwise(call: Call, builder: BlockBuilder) -> Array | None:
    """Fold the operators whose result depends on what can be proved about the sizes."""
    name, facts = call.op.name, builder.scope.facts
    if name not in _COMPARISONS and name not in _ARITHMETIC and name not in _TRUNCATING:
        return None
    if (operands := _exact_operands(call, builder)) is None:
        return None

    def element(*values: Any) -> Any:
        if name in _COMPARISONS:
            return _decided(as_claim(_COMPARISONS[name][0](*map(to_expr, values))), facts)
        if name in _ARITHMETIC:
            return _ARITHMETIC[name](*values)
        is_plain = values[1] != 0 and all(facts.proves(value >= 0) for value in values)
        return _TRUNCATING[name](*values) if is_plain else None

    result = np.asarray(np.frompyfunc(element, len(operands), 1)(*operands), object)
    return None if any(value is None for value in result.flat) else result


def _exact_operands(call: Call, builder: BlockBuilder) -> list[Array] | None:
    operands = [
        np.asarray(arg.data) if isinstance(arg, Constant) else contents_of(arg, builder)
        for arg in call.args
    ]
    is_exact = all(operand is not None and operand.dtype.kind in "Obiu" for operand in operands)
    return operands if is_exact else None


def comparison_of_sizes(call: Expr | None, builder: BlockBuilder) -> PrimExpr | None:
    """The formula for a call on tensors of one element, if it compares known sizes."""
    if not isinstance(call, Call) or getattr(call.op, "name", "") not in _COMPARISONS:
        return None
    if (operands := _exact_operands(call, builder)) is None:
        return None
    condition: PrimExpr = _COMPARISONS[call.op.name][0](*(to_expr(x.item()) for x in operands))
    return condition


def truth_unless_empty(
    call: Expr | None, known: Callable[[Expr], list[Dim] | None], facts: Facts
) -> tuple[bool, PrimExpr] | None:
    """What a comparison of two sizes gives whenever every size is positive, and that as a claim."""
    if not isinstance(call, Call) or getattr(call.op, "name", "") not in _COMPARISONS:
        return None
    left, right = map(known, call.args)
    if not (left and right):
        return None
    for truth, compare in zip((True, False), _COMPARISONS[call.op.name], strict=True):
        condition = compare(to_expr(left[0]), to_expr(right[0]))
        if facts.refutes(negate(as_claim(condition))):
            return truth, condition
    return None


def _decided(claim: Claim, facts: Facts) -> bool | None:
    if facts.proves(claim):
        return True
    return False if facts.proves(negate(claim)) else None


class Twin(NamedTuple):
    value: Expr
    weights: tuple[Var, ...]  # It is right as long as these keep their values.


class Twins:
    """What is known from the values of weights that are kept as parameters.

    Exporters store shapes and axes as small integer weights. A caller may pass other values for
    those, so nothing that is computed from them is folded. But each such variable has a twin, which
    is what it would fold to. A converter that needs the twin gets it once the weights are checked.
    """

    def __init__(self) -> None:
        self._by_variable: dict[Id, Twin] = {}

    def __bool__(self) -> bool:
        return bool(self._by_variable)

    def add_weight(self, param: Var, value: Constant) -> None:
        if value.data.dtype in ("int32", "int64") and prod(value.data.shape) <= _LARGEST_WITH_TWIN:
            self.add(param, Twin(value, (param,)))

    def add(self, var: Var, twin: Twin) -> None:
        self._by_variable[var.vid] = twin

    def of(self, expr: Expr) -> Twin:
        """What rests on no weight is its own twin."""
        if isinstance(expr, Tuple):
            fields, weights = self.of_each(expr.fields)
            return Twin(Tuple(fields), weights)
        return (isinstance(expr, Var) and self._by_variable.get(expr.vid)) or Twin(expr, ())

    def of_each(self, exprs: Iterable[Expr]) -> tuple[list[Expr], tuple[Var, ...]]:
        twins = list(map(self.of, exprs))
        weights = {weight.vid: weight for twin in twins for weight in twin.weights}
        return [twin.value for twin in twins], tuple(weights.values())
