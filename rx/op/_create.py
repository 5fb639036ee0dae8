"""Operators that make a tensor from a shape and a few numbers."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil, isfinite, pi
from typing import Any

from rx import te, tir, topi
from rx._lazy import np
from rx.arith import Dim, ceil_div, dim_max, unknown_dim
from rx.arith.nodes import FloatImm, IntImm
from rx.core import Call, Expr, StructInfo, TensorStructInfo, convert_to_expr
from rx.ir import ArgumentError, DataType, KindError, ShapeError, exact_number
from rx.op._arguments import ScalarLike, ShapeLike, as_shape, as_tensor, scalar_dtype, tensor_dtype
from rx.op._definition import Maker, make_call, operator
from rx.op._rule import Context, Scalar, Shape, Tensor

__all__ = [
    "arange",
    "eye",
    "eye_like",
    "full",
    "full_like",
    "hamming_window",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


def _required(dtype: str) -> str:
    if not dtype:
        raise KindError("it needs a dtype", 'give one, such as "float32"')
    return dtype


def _integer(scalar: Scalar) -> Dim:
    scalar.expect("int", "bool")
    return unknown_dim() if scalar.value is None else scalar.value


def _size(ctx: Context, scalar: Scalar, least: int = 0) -> Dim:
    size = _integer(scalar)
    ctx.require(size >= least, lambda: f"{scalar} must be at least {least}, but is {size}")
    return size


def _fill_dtype(fill_value: Tensor | Scalar | Expr) -> str:
    if isinstance(fill_value, Expr):
        raise ArgumentError(f"the fill value must be one number, not {fill_value.struct_info}")
    if isinstance(fill_value, Tensor) and fill_value.ndim != 0:
        raise ShapeError(f"{fill_value} must have rank 0, but is {fill_value.sinfo}")
    return fill_value.dtype


def _infer_full(
    ctx: Context, shape: Shape, fill_value: Tensor | Scalar | Expr, *, dtype: str = ""
) -> StructInfo:
    own_dtype = _fill_dtype(fill_value)
    return ctx.tensor(shape, dtype or own_dtype)


def _infer_full_like(
    ctx: Context, x: Tensor, fill_value: Tensor | Scalar | Expr, *, dtype: str = ""
) -> StructInfo:
    _fill_dtype(fill_value)
    return x.with_dtype(dtype or x.dtype)


def _infer_filled(ctx: Context, shape: Shape, *, dtype: str) -> StructInfo:
    return ctx.tensor(shape, _required(dtype))


def _infer_like(ctx: Context, x: Tensor, *, dtype: str = "") -> StructInfo:
    return x.with_dtype(dtype or x.dtype)


def _filling(
    name: str, infer: Callable[..., StructInfo], number: int | None = None
) -> Callable[[Maker], Maker]:
    """An operator that repeats one value: `number`, or else its second operand."""

    def filled(model: Any, value: Any, dtype: Any) -> Any:
        return np.full(getattr(model, "shape", model), np.asarray(value).astype(dtype), dtype)

    def lower(model: Any, value: Any = number, *, result: Any) -> Any:
        return topi.full(
            result.dims, result.dtype, value[()] if isinstance(value, te.Tensor) else value
        )

    return operator(
        f"relax.{name}",
        infer=infer,
        run=lambda model, value=number, *, result: filled(model, value, result.dtype.numpy),
        lower=lower,
        contents=lambda model, value=number: filled(model, value, object),
    )


@_filling("full", _infer_full)
def full(shape: ShapeLike, fill_value: Expr | float, dtype: str | None = None) -> Call:
    """A tensor that repeats one value. The dtype defaults to the value's."""
    return make_call(full, as_shape(shape), as_tensor(fill_value, dtype), dtype=DataType(dtype))


@_filling("full_like", _infer_full_like)
def full_like(x: Expr, fill_value: Expr | float, dtype: str | None = None) -> Call:
    """A tensor of the shape of `x` that repeats one value. The dtype defaults to that of `x`."""
    value = as_tensor(fill_value, DataType(dtype) or tensor_dtype(x))
    return make_call(full_like, x, value, dtype=DataType(dtype))


@_filling("zeros", _infer_filled, 0)
def zeros(shape: ShapeLike, dtype: str) -> Call:
    """A tensor of zeros."""
    return make_call(zeros, as_shape(shape), dtype=_required(DataType(dtype)))


@_filling("zeros_like", _infer_like, 0)
def zeros_like(x: Expr, dtype: str | None = None) -> Call:
    """Zeros in the shape of `x`."""
    return make_call(zeros_like, x, dtype=DataType(dtype))


@_filling("ones", _infer_filled, 1)
def ones(shape: ShapeLike, dtype: str) -> Call:
    """A tensor of ones."""
    return make_call(ones, as_shape(shape), dtype=_required(DataType(dtype)))


@_filling("ones_like", _infer_like, 1)
def ones_like(x: Expr, dtype: str | None = None) -> Call:
    """Ones in the shape of `x`."""
    return make_call(ones_like, x, dtype=DataType(dtype))


def _infer_eye(ctx: Context, n: Scalar, m: Scalar, k: Scalar, *, dtype: str) -> StructInfo:
    _integer(k)
    return ctx.tensor((_size(ctx, n), _size(ctx, m)), _required(dtype))


@operator(
    "relax.eye",
    infer=_infer_eye,
    run=lambda n, m, k: np.eye(n, m, k, bool),
    lower=lambda n, m, k, *, dtype: topi.eye(n, m, k, dtype),
)
def eye(
    n: ScalarLike, m: ScalarLike | None = None, k: ScalarLike = 0, dtype: str = "float32"
) -> Call:
    """An `n` by `m` matrix with ones on the diagonal `k` places above the main one."""
    return make_call(eye, n, n if m is None else m, k, dtype=DataType(dtype))


def _infer_eye_like(ctx: Context, x: Tensor, k: Scalar, *, dtype: str = "") -> StructInfo:
    _integer(k)
    dims, dtype = x.ranked(2), dtype or x.dtype
    return ctx.tensor(dims, dtype) if x.dims is None else x.with_dtype(dtype)


@operator(
    "relax.eye_like",
    infer=_infer_eye_like,
    run=lambda x, k: np.eye(x.shape[0], x.shape[1], k, bool),
    lower=lambda x, k, *, result: topi.eye(x.shape[0], x.shape[1], k, result.dtype),
)
def eye_like(x: Expr, k: ScalarLike = 0, dtype: str | None = None) -> Call:
    """`eye` in the shape of a matrix."""
    return make_call(eye_like, x, k, dtype=DataType(dtype))


def _range_bound(scalar: Scalar) -> Dim | float | None:
    literal = scalar.sinfo.value
    if not isinstance(literal, FloatImm):
        return scalar.value
    if not isfinite(literal.value):
        raise ArgumentError(f"{scalar} must be finite, not {literal.value}")
    return literal.value if literal.value % 1 else int(literal.value)


def _range_length(ctx: Context, start: Any, end: Any, step: Any) -> Dim:
    bounds = start, end, step
    if step == 0:
        raise ArgumentError("`step` cannot be 0")
    if any(isinstance(bound, float) for bound in bounds):
        is_known = all(isinstance(bound, (int, float)) for bound in bounds)
        return max(ceil((end - start) / step), 0) if is_known else unknown_dim()
    if None not in bounds:
        for sign in (1, -1):
            # A step of 0 fails when it runs, so `>= 0` is enough to tell the direction.
            if ctx.proves(step * sign >= 0):
                ctx.require(step * sign >= 1, "`step` cannot be 0")
                return dim_max(ceil_div((end - start) * sign, step * sign), 0)
    return unknown_dim()


def _infer_arange(
    ctx: Context, start: Scalar, end: Scalar, step: Scalar, *, dtype: str
) -> StructInfo:
    length = _range_length(ctx, *map(_range_bound, (start, end, step)))
    return ctx.tensor((length,), _required(dtype))


def _require_whole_range(start: float, step: float, result: Any) -> None:
    """In an integer dtype, all the values fit if the first two and the last do."""
    positions = range(0 if result.dtype.is_float else result.dims[0].value)
    for position in (*positions[:2], *positions[-1:]):
        exact_number(start + position * step, result.dtype, "the range")


def _arange(start: Any, end: Any, step: Any, *, result: Any) -> Any:
    _require_whole_range(start, step, result)
    return np.arange(result.dims[0].value) * step + start


def _lower_arange(start: Any, end: Any, step: Any, *, result: Any) -> Any:
    if all(isinstance(term, (IntImm, FloatImm)) for term in (start, step, *result.dims)):
        _require_whole_range(start.value, step.value, result)
    elif result.dtype.is_int and (result.dtype.bits < 32 or result.dtype.is_unsigned):
        return None  # Only the operator checks that the values fit. Sizes fit an int32.
    exact = "float64" if start.dtype.is_float or step.dtype.is_float else "int64"
    start, step = start.astype(exact), step.astype(exact)
    return te.compute(
        result.dims, lambda i: (i.astype(exact) * step + start).astype(result.dtype), "T_arange"
    )


@operator(
    "relax.arange",
    infer=_infer_arange,
    run=_arange,
    lower=_lower_arange,
    contents=lambda start, end, step, *, result: [
        start + index * step for index in range(result.dims[0].value)
    ],
)
def arange(
    start: ScalarLike, end: ScalarLike | None = None, step: ScalarLike = 1, dtype: str | None = None
) -> Call:
    """Evenly spaced values short of `end`: int64 by default, or float32 if a bound is a float."""
    bounds = [convert_to_expr(b) for b in ((0, start, step) if end is None else (start, end, step))]
    default = "float32" if any(scalar_dtype(bound).is_float for bound in bounds) else "int64"
    return make_call(arange, *bounds, dtype=DataType(dtype) or DataType(default))


def _infer_window(
    ctx: Context, window_size: Scalar, periodic: Scalar, alpha: Scalar, beta: Scalar, *, dtype: str
) -> StructInfo:
    if not DataType(dtype).is_float:
        raise KindError(f"a window must be of floats, not of {dtype or 'unknown dtype'}")
    return ctx.tensor((_size(ctx, window_size, least=1),), dtype)


def _lower_window(size: Any, periodic: Any, alpha: Any, beta: Any, *, dtype: str) -> Any:
    period = tir.Select(periodic.astype("bool"), size, size - 1).astype("float64")

    def element(i: Any) -> Any:
        angle = i.astype("float64") * tir.const(2 * pi, "float64") / tir.max(period, 1)
        value = alpha.astype("float64") - beta.astype("float64") * tir.cos(angle)
        return tir.Select(size > 1, value, tir.const(1, "float64")).astype(dtype)

    return te.compute([size], element, "hamming_window")


@operator("relax.hamming_window", infer=_infer_window, lower=_lower_window)
def hamming_window(
    window_size: ScalarLike, periodic: ScalarLike, alpha: ScalarLike, beta: ScalarLike, dtype: str
) -> Call:
    """`alpha - beta * cos(2 pi i / n)`, where n is the size, less one unless it is periodic."""
    return make_call(hamming_window, window_size, periodic, alpha, beta, dtype=DataType(dtype))


def _infer_triangle(ctx: Context, x: Tensor, k: Scalar) -> TensorStructInfo:
    _integer(k)
    x.require_rank(2)
    return x.sinfo


@operator(
    "relax.tril",
    infer=_infer_triangle,
    run=lambda x, k: np.tril(x, k),
    lower=lambda x, k: topi.trilu(x, k, upper=False),
)
def tril(x: Expr, k: ScalarLike = 0) -> Call:
    """Zero what lies above diagonal `k` of the last two axes."""
    return make_call(tril, x, k)


@operator(
    "relax.triu",
    infer=_infer_triangle,
    run=lambda x, k: np.triu(x, k),
    lower=lambda x, k: topi.trilu(x, k, upper=True),
)
def triu(x: Expr, k: ScalarLike = 0) -> Call:
    """Zero what lies below diagonal `k` of the last two axes."""
    return make_call(triu, x, k)
