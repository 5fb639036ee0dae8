"""Computing with shapes as values. Whatever is known of an extent flows through."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from operator import add, floordiv, mul, sub
from typing import Any

from rx.arith import Dim, ceil_div, is_unknown, to_expr, unknown_dim
from rx.core import Call, Expr, PrimStructInfo, StructInfo, TupleStructInfo
from rx.ir import ArgumentError, RunError, ShapeError
from rx.op._arguments import ShapeLike, as_shape, integers
from rx.op._definition import Maker, Trait, make_call, operator
from rx.op._reshape import with_dims
from rx.op._rule import Context, Pair, Scalar, Shape, Tensor, show

__all__ = [
    "add_shape",
    "concat_shape",
    "const_shape",
    "dim",
    "div_ceil_shape",
    "div_floor_shape",
    "from_extents",
    "get_extent",
    "mul_shape",
    "sub_shape",
    "value_of",
    "with_shape",
]


def _shape_result(ctx: Context, extents: Sequence[Dim]) -> StructInfo:
    for extent in extents:
        ctx.require(extent >= 0, lambda: f"an extent cannot be negative: {show(extents)}")
    return ctx.shape(extents)


def _infer_const_shape(ctx: Context, *, values: Sequence[int]) -> StructInfo:
    return _shape_result(ctx, [unknown_dim() if value == -1 else value for value in values])


def _run_const_shape(*, values: Sequence[int]) -> Sequence[int]:
    if -1 in values:
        raise RunError(
            f"extent {values.index(-1)} of {list(values)} is still unknown, so it cannot run",
            "give it a size, or compute one with `R.dim` or `R.from_extents`",
        )
    return values


@operator(
    "relax.const_shape",
    infer=_infer_const_shape,
    run=_run_const_shape,
    spell=lambda call: ("const_shape", [list(call.attrs.entries["values"])], {}),
)
def const_shape(values: Sequence[int]) -> Call:
    """A shape of constants. -1 is an unknown extent, which can be inferred with but not run."""
    return make_call(const_shape, values=integers(values, "values", "use `R.from_extents`"))


def _infer_dim(ctx: Context, x: Tensor, *, axis: int) -> StructInfo:
    return ctx.shape(None, 1) if x.dims is None else ctx.shape([x.dims[x.axis(axis)]])


@operator("relax.dim", infer=_infer_dim, run=lambda x, *, axis: [x.shape[axis]])
def dim(x: Expr, axis: int) -> Call:
    """One dimension of a tensor, as a shape with one extent."""
    return make_call(dim, x, axis=axis)


def _extentwise(
    name: str, combine: Callable[[Any, Any], Any], divides: bool = False
) -> Callable[[Maker], Maker]:
    def infer(ctx: Context, a: Shape, b: Shape) -> StructInfo:
        rank = max(a.ndim, b.ndim)
        if rank < 0:
            return ctx.shape(None)
        if min(a.ndim, b.ndim) not in (-1, rank):
            raise ShapeError(f"{a} has rank {a.ndim}, but {b} has rank {b.ndim}")
        right = b.ranked(rank)
        for divisor in right if divides else ():
            ctx.require(divisor >= 1, lambda: f"cannot divide by {b}, which is {show(right)}")
        return _shape_result(ctx, list(map(combine, a.ranked(rank), right)))

    return operator(name, infer=infer, run=lambda a, b: map(combine, a, b))


@_extentwise("relax.add_shape", add)
def add_shape(a: ShapeLike, b: ShapeLike) -> Call:
    """`a + b`, extent by extent."""
    return make_call(add_shape, as_shape(a), as_shape(b))


@_extentwise("relax.sub_shape", sub)
def sub_shape(a: ShapeLike, b: ShapeLike) -> Call:
    """`a - b`, extent by extent. A negative difference is an error."""
    return make_call(sub_shape, as_shape(a), as_shape(b))


@_extentwise("relax.mul_shape", mul)
def mul_shape(a: ShapeLike, b: ShapeLike) -> Call:
    """`a * b`, extent by extent."""
    return make_call(mul_shape, as_shape(a), as_shape(b))


@_extentwise("relax.div_floor_shape", floordiv, divides=True)
def div_floor_shape(a: ShapeLike, b: ShapeLike) -> Call:
    """`a / b` rounded down, extent by extent."""
    return make_call(div_floor_shape, as_shape(a), as_shape(b))


@_extentwise("relax.div_ceil_shape", ceil_div, divides=True)
def div_ceil_shape(a: ShapeLike, b: ShapeLike) -> Call:
    """`a / b` rounded up, extent by extent."""
    return make_call(div_ceil_shape, as_shape(a), as_shape(b))


def _infer_concat_shape(ctx: Context, *shapes: Shape) -> StructInfo:
    if any(shape.dims is None for shape in shapes):
        return ctx.shape(None)
    return ctx.shape([extent for shape in shapes for extent in shape.dims or ()])


@operator("relax.concat_shape", infer=_infer_concat_shape, run=lambda *shapes: chain(*shapes))
def concat_shape(*shapes: ShapeLike) -> Call:
    """The extents of several shapes, one after another."""
    return make_call(concat_shape, *map(as_shape, shapes))


def _integer_value(operand: Scalar | Tensor) -> Dim | None:
    operand.expect("int")
    if isinstance(operand, Scalar):
        return operand.value
    operand.ranked(0)
    return None


def _infer_get_extent(ctx: Context, shape: Shape, index: Scalar | Tensor) -> StructInfo:
    position, candidates = _integer_value(index), set(shape.dims or ())
    if shape.dims is not None and isinstance(position, int):
        if not -shape.ndim <= position < shape.ndim:
            raise ArgumentError(f"{shape} has rank {shape.ndim}, and so no extent {position}")
        candidates = {shape.dims[position]}
    is_known = len(candidates) == 1 and not any(map(is_unknown, candidates))
    return PrimStructInfo("int64", to_expr(candidates.pop()) if is_known else None)


@operator("relax.get_extent", infer=_infer_get_extent, run=lambda shape, index: shape[index])
def get_extent(shape: ShapeLike, index: Any) -> Call:
    """One extent as an int64 scalar. The index may be computed at run time."""
    return make_call(get_extent, as_shape(shape), index)


def _infer_from_extents(ctx: Context, *extents: Scalar | Tensor) -> StructInfo:
    values = map(_integer_value, extents)
    return _shape_result(ctx, [unknown_dim() if value is None else value for value in values])


def _run_from_extents(*extents: Any) -> Sequence[int]:
    shape = tuple(map(int, extents))
    if min(shape, default=0) < 0:  # The rule does not see the value of a tensor.
        raise RunError(f"an extent cannot be negative: {shape}")
    return shape


@operator("relax.from_extents", infer=_infer_from_extents, run=_run_from_extents)
def from_extents(*extents: Any) -> Call:
    """A shape made of scalars and ints."""
    return make_call(from_extents, *extents)


def _infer_with_shape(ctx: Context, x: Tensor | Pair, shape: Shape) -> StructInfo:
    rank = max(x.ndim, shape.ndim)
    if rank < 0:
        return TupleStructInfo([x.sinfo, shape.sinfo])
    if min(x.ndim, shape.ndim) not in (-1, rank):
        raise ShapeError(f"{x} has rank {x.ndim}, but {shape} has rank {shape.ndim}")
    dims = []
    for axis, (own, given) in enumerate(zip(x.ranked(rank), shape.ranked(rank), strict=True)):
        ctx.same(own, given, f"axis {axis} of {x} and of {shape}")
        dims.append(given if is_unknown(own) and not is_unknown(given) else own)
    ctx.vdevice = x.sinfo.vdevice
    return TupleStructInfo([with_dims(ctx, x, dims), ctx.shape(dims)])


def _run_with_shape(x: Any, shape: Sequence[int]) -> Any:
    return x[0] if isinstance(x, tuple) else x, shape


@operator(
    "relax.with_shape",
    infer=_infer_with_shape,
    run=_run_with_shape,
    traits=Trait.VIEW | Trait.ALIAS,
)
def with_shape(x: Expr, shape: ShapeLike) -> Call:
    """The tuple of a tensor and a shape, which is checked to be its own. `x` may be such a pair."""
    return make_call(with_shape, x, as_shape(shape))


def _infer_value_of(ctx: Context, pair: Pair) -> StructInfo:
    return pair.sinfo


@operator(
    "relax.value_of",
    infer=_infer_value_of,
    run=lambda pair: pair[0],
    traits=Trait.VIEW | Trait.ALIAS,
)
def value_of(pair: Expr) -> Call:
    """The tensor that `with_shape` paired with a shape."""
    return make_call(value_of, pair)
