"""Computing small tensors while importing, so that the arithmetic of shapes leaves no trace."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from rx.arith import Claim, Dim, Facts, dim_max, dim_min, dims_equal, is_unknown, negate
from rx.core import (
    BindingBlock,
    BlockBuilder,
    Call,
    Constant,
    Expr,
    Function,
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

_COMPARISONS: dict[str, Callable[[Dim, Dim], Claim]] = {
    "relax.equal": dims_equal,
    "relax.not_equal": lambda a, b: negate(dims_equal(a, b)),
    "relax.less": lambda a, b: a < b,
    "relax.less_equal": lambda a, b: a <= b,
    "relax.greater": lambda a, b: a > b,
    "relax.greater_equal": lambda a, b: a >= b,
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


def folded(call: Call, builder: BlockBuilder) -> Array | None:
    """The result of a call, as numbers or as an object array of `Dim`s. None if it is not known."""
    sinfo = call.struct_info
    dims: Any = sinfo._normal_dims() if isinstance(sinfo, TensorStructInfo) else None
    if dims is None or any(type(dim) is not int for dim in dims) or prod(dims) > _MOST_ELEMENTS:
        return None
    if all(map(_is_constant, call.args)):
        return _evaluated(call)
    elements = contents_of(call, builder)
    if elements is None:
        elements = _elementwise(call, builder)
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


def _elementwise(call: Call, builder: BlockBuilder) -> Array | None:
    """Fold the operators whose result depends on what can be proved about the sizes."""
    name, facts = call.op.name, builder.scope.facts
    if name not in _COMPARISONS and name not in _ARITHMETIC and name not in _TRUNCATING:
        return None
    if (operands := _exact_operands(call, builder)) is None:
        return None

    def element(*values: Any) -> Any:
        if name in _COMPARISONS:
            return _decided(_COMPARISONS[name](*values), facts)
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


def truth_unless_empty(condition: Expr, builder: BlockBuilder) -> bool | None:
    """What a comparison of two sizes gives whenever every symbolic size is positive."""
    call = builder.lookup_binding(condition)
    if not isinstance(call, Call) or getattr(call.op, "name", "") not in _COMPARISONS:
        return None
    if (operands := _exact_operands(call, builder)) is None:
        return None
    claim = _COMPARISONS[call.op.name](*(operand.item() for operand in operands))
    if builder.scope.facts.refutes(claim):
        return False
    return True if builder.scope.facts.refutes(negate(claim)) else None


def _decided(claim: Claim, facts: Facts) -> bool | None:
    if facts.proves(claim):
        return True
    return False if facts.proves(negate(claim)) else None
