"""Functions of each element, with NumPy's broadcasting. Any operand may be a scalar."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from rx.arith import builders
from rx.arith.nodes import IntImm, PrimExpr, ScalarLike, Select
from rx.ir import ShapeError
from rx.te import Tensor, compute
from rx.tir import intrinsics
from rx.topi._precision import compared, extremes, rounded_once, saturated
from rx.topi._shape import Index, dim_of, get_const_tuple, named, require_same, tabulate

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "broadcast",
    "broadcast_to",
    "cast",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "divide",
    "elemwise_sum",
    "equal",
    "erf",
    "exp",
    "floor",
    "floor_divide",
    "floor_mod",
    "greater",
    "greater_equal",
    "identity",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log2",
    "log10",
    "log_add_exp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "not_equal",
    "power",
    "reinterpret",
    "right_shift",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]


def broadcast_shape(*shapes: Sequence[PrimExpr]) -> list[PrimExpr]:
    result: list[PrimExpr] = []
    for shape in shapes:
        result[:0] = shape[: max(len(shape) - len(result), 0)]
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            a, b = dim_of(result[axis]), dim_of(extent)
            if a == b or b == 1:
                continue
            if a != 1 and isinstance(a, int) and isinstance(b, int):
                listed = " with ".join(str(get_const_tuple(shape)) for shape in shapes)
                raise ShapeError(f"cannot broadcast {listed}")
            if a == 1 or isinstance(b, int):
                result[axis] = extent
            elif not isinstance(a, int):  # Either may be 1, and against 1 a size of 0 wins.
                smaller = builders.minimum(builders.minimum(result[axis], extent), 1)
                result[axis] = builders.maximum(result[axis], extent) * smaller
    return result


def broadcast_index(own: Sequence[PrimExpr], shape: Sequence[PrimExpr], index: Index) -> Index:
    """Where an operand of shape `own` holds the element that it gives at `index` of `shape`."""

    def along(extent: PrimExpr, full: PrimExpr, i: PrimExpr) -> ScalarLike:
        if dim_of(extent) == dim_of(full):
            return i
        # A symbolic extent may turn out to be either 1 or the full one.
        return 0 if dim_of(extent) == 1 else builders.minimum(i, extent - 1)

    skipped = len(shape) - len(own)
    return tuple(map(along, own, shape[skipped:], index[skipped:]))


def broadcast(function: Callable[..., PrimExpr], name: str, *operands: Any) -> Any:
    """Apply a scalar function to the elements of tensors and scalars."""
    shapes = [x.shape for x in operands if isinstance(x, Tensor)]
    if not shapes:
        return rounded_once(function, *operands)
    shape = broadcast_shape(*shapes)

    def element(x: Any, index: Index) -> Any:
        return x[broadcast_index(x.shape, shape, index)] if isinstance(x, Tensor) else x

    def at(*index: Any) -> PrimExpr:
        return rounded_once(function, *(element(x, index) for x in operands))

    prefix = "i" if name == "compute" else "ax"  # As TVM names them.
    return compute(shape, at, name, varargs_names=[f"{prefix}{n}" for n in range(len(shape))])


def _in_one_dtype(function: Callable[[Any, Any], PrimExpr], a: Any, b: Any) -> PrimExpr:
    return function(*builders.unify(a, b))


def _shifted(name: str, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    if isinstance(b, IntImm) and not 0 <= b.value < a.dtype.bits:
        return builders.intrinsic(name, a.dtype, a, b)  # It shifts all out, which folding refuses.
    return getattr(builders, name)(a, b)  # type: ignore[no-any-return]


def _binary(
    name: str, function: Callable[[Any, Any], PrimExpr], mixed: Any = _in_one_dtype
) -> Callable[[Any, Any], Any]:
    def apply(lhs: Tensor | ScalarLike, rhs: Tensor | ScalarLike) -> Any:
        return broadcast(partial(mixed, function), f"T_{name}", lhs, rhs)

    return named(apply, name, f"`{name}` of each pair of elements, with broadcasting.")


def truth(x: ScalarLike) -> PrimExpr:
    """Whether a value is not zero."""
    expr = builders.convert(x)
    return expr if expr.dtype.is_bool else builders.not_equal(expr, 0)


add = _binary("add", builders.add)
subtract = _binary("subtract", builders.subtract)
multiply = _binary("multiply", builders.multiply)
divide = _binary("divide", builders.div)
floor_divide = _binary("floor_divide", builders.floordiv)
mod = _binary("mod", builders.truncmod)
floor_mod = _binary("floor_mod", builders.floormod)
power = _binary("power", intrinsics.pow)
maximum = _binary("maximum", builders.maximum)
minimum = _binary("minimum", builders.minimum)
atan2 = _binary("atan2", intrinsics.atan2)
log_add_exp = _binary("log_add_exp", intrinsics.logaddexp)
equal = _binary("equal", builders.equal, compared)
not_equal = _binary("not_equal", builders.not_equal, compared)
greater = _binary("greater", builders.greater, compared)
greater_equal = _binary("greater_equal", builders.greater_equal, compared)
less = _binary("less", builders.less, compared)
less_equal = _binary("less_equal", builders.less_equal, compared)
logical_and = _binary("logical_and", lambda a, b: builders.logical_and(truth(a), truth(b)))
logical_or = _binary("logical_or", lambda a, b: builders.logical_or(truth(a), truth(b)))
logical_xor = _binary("logical_xor", lambda a, b: truth(a) ^ truth(b))
bitwise_and = _binary("bitwise_and", builders.bitwise_and)
bitwise_or = _binary("bitwise_or", builders.bitwise_or)
bitwise_xor = _binary("bitwise_xor", builders.bitwise_xor)
left_shift = _binary("left_shift", partial(_shifted, "shift_left"))
right_shift = _binary("right_shift", partial(_shifted, "shift_right"))


def where(condition: Any, x: Tensor | ScalarLike, y: Tensor | ScalarLike) -> Any:
    """`x` where the condition is not zero, and `y` elsewhere."""
    return broadcast(lambda c, a, b: Select(truth(c), a, b), "T_where", condition, x, y)


def broadcast_to(data: Tensor, shape: Sequence[ScalarLike]) -> Tensor:
    """The data, repeated along its axes of size 1 and along new leading ones."""
    target = list(map(builders.convert, shape))
    whole = broadcast_shape(data.shape, target)
    require_same(whole, target, "what the data broadcasts to and `shape`")
    return tabulate(
        target, lambda i: data[broadcast_index(data.shape, target, i)], "T_broadcast_to"
    )


def elementwise(x: Any, function: Callable[[Any], Any]) -> Any:
    """A scalar function of each element of a tensor, or of a scalar."""
    return broadcast(function, "compute", x if isinstance(x, Tensor) else builders.convert(x))


def _unary(name: str, function: Callable[[Any], Any] | None = None) -> Callable[[Any], Any]:
    def apply(x: Tensor | ScalarLike) -> Any:
        return elementwise(x, function or getattr(intrinsics, name))

    return named(apply, name, f"`{name}` of each element.")


def _sign(x: PrimExpr) -> PrimExpr:
    # Zero and NaN are their own sign.
    return Select(x > 0, 1, x if x.dtype.is_unsigned else Select(x < 0, -1, x))


abs, sign, negative = _unary("abs"), _unary("sign", _sign), _unary("negative", operator.neg)
acos, asin, atan = _unary("acos"), _unary("asin"), _unary("atan")
acosh, asinh, atanh = _unary("acosh"), _unary("asinh"), _unary("atanh")
cos, sin, tan = _unary("cos"), _unary("sin"), _unary("tan")
cosh, sinh, tanh = _unary("cosh"), _unary("sinh"), _unary("tanh")
exp, log, log2, log10 = _unary("exp"), _unary("log"), _unary("log2"), _unary("log10")
ceil, floor, trunc = _unary("ceil"), _unary("floor"), _unary("trunc")
round = _unary("round", intrinsics.nearbyint)
sqrt, rsqrt, erf, sigmoid = _unary("sqrt"), _unary("rsqrt"), _unary("erf"), _unary("sigmoid")
isfinite, isinf, isnan = _unary("isfinite"), _unary("isinf"), _unary("isnan")
square = _unary("square", lambda x: x * x)
identity = _unary("identity", lambda x: x)
bitwise_not = _unary("bitwise_not", operator.invert)
logical_not = _unary("logical_not", lambda x: builders.logical_not(truth(x)))


def cast(x: Tensor | ScalarLike, dtype: str) -> Any:
    """The elements, or the scalar, converted to a dtype."""
    return broadcast(lambda value: builders.cast(dtype, value), "compute", x)


def cast_to(x: Tensor, dtype: str) -> Tensor:
    """`cast`, with no stage if it changes nothing."""
    return x if x.dtype == dtype else cast(x, dtype)


def reinterpret(x: Tensor, dtype: str) -> Any:
    """The elements' bits, read as another dtype of the same width."""
    return elementwise(x, lambda value: intrinsics.reinterpret(dtype, value))


def clip(x: Any, a_min: ScalarLike, a_max: ScalarLike) -> Any:
    """Each element, brought within the bounds. If they cross, the upper one wins, as in NumPy."""
    high = _bound(a_max, x)
    low = builders.minimum(_bound(a_min, x), high)
    return elementwise(x, lambda value: builders.maximum(builders.minimum(value, high), low))


def _bound(bound: ScalarLike, x: Tensor) -> PrimExpr:
    """A bound in the dtype of `x`. Beyond its range, a cast would wrap around or give NaN."""
    if not (x.dtype.is_int or "fn" in x.dtype):
        return builders.cast(x.dtype, bound)
    if isinstance(number := getattr(bound, "value", bound), (int, float)):
        return builders.const(saturated(number, x.dtype), x.dtype)
    result, sides = builders.cast(x.dtype, bound), (operator.le, operator.ge)
    for reaches, end, own in zip(sides, extremes(x.dtype), extremes(bound.dtype), strict=True):
        if not reaches(end, own):
            last = builders.const(end, x.dtype)
            result = Select(reaches(bound, builders.cast(bound.dtype, last)), last, result)
    return result


def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    """The sum of several tensors."""
    return broadcast(lambda *values: reduce(operator.add, values), "T_elemwise_sum", *xs)  # type: ignore[no-any-return]
