"""Marks for `Gradient`, and the gradients that TVM has operators for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rx.core import (
    Call,
    Constant,
    Expr,
    PrimStructInfo,
    PrimValue,
    ShapeExpr,
    StructInfo,
    Tuple,
    Var,
    known_struct_info,
)
from rx.ir import KindError, Op
from rx.op._arguments import Ints
from rx.op._create import full, zeros_like
from rx.op._definition import Maker, Trait, call_op, make_call, operator
from rx.op._gradient._pull import derived
from rx.op._indexing import scatter_nd
from rx.op._reshape import expand_dims, flatten, permute_dims, reshape
from rx.op._rule import Context
from rx.op.nn._losses import nll_loss
from rx.op.nn._pooling import avg_pool2d, max_pool2d

__all__ = [
    "avg_pool2d_backward",
    "end_checkpoint",
    "max_pool2d_backward",
    "nll_loss_backward",
    "no_grad",
    "start_checkpoint",
    "take_backward",
]


def _infer_same(ctx: Context, input: Expr) -> StructInfo:
    return input.struct_info


_mark = partial(
    operator, infer=_infer_same, decompose=lambda x: x, run=lambda x: x, traits=Trait.VIEW
)


@_mark("relax.grad.no_grad")
def no_grad(input: Expr) -> Call:
    """The value itself, through which no gradient passes."""
    return make_call(no_grad, input)


@_mark("relax.grad.start_checkpoint")
def start_checkpoint(input: Expr) -> Call:
    """The value itself. What follows from it is computed again for the gradient, and not kept."""
    return _checkpoint(start_checkpoint, input)


@_mark("relax.grad.end_checkpoint")
def end_checkpoint(input: Expr) -> Call:
    """The value itself. What follows from it is kept again."""
    return _checkpoint(end_checkpoint, input)


def _checkpoint(function: Callable[..., Call], input: Expr) -> Call:
    call = make_call(function, input)
    if isinstance(call.args[0], (Constant, PrimValue, ShapeExpr, Tuple)):
        raise KindError(f"a checkpoint marks a variable, not `{input}`", "bind it to one first")
    return call


def _only_on_variables(builder: Any, call: Call) -> Expr:
    """A checkpoint marks a variable, so it goes when a pass puts its value there."""
    return call if isinstance(call.args[0], Var) else call.args[0]


for _name in ("start", "end"):
    Op.get(f"relax.grad.{_name}_checkpoint").set_attr("FNormalize", _only_on_variables)


def _infer_backward(ctx: Context, output_grad: Expr, x: Expr, *others: Expr) -> StructInfo:
    return x.struct_info


def _backward(name: str) -> Callable[[Maker], Maker]:
    """The gradient of an operator's first operand, as its definition gives it."""

    def decompose(output_grad: Expr, *operands: Expr, **attrs: Any) -> Any:
        return derived(call_op(f"relax.nn.{name}", *operands, **attrs), output_grad)[0]

    return operator(f"relax.grad.{name}_backward", infer=_infer_backward, decompose=decompose)


def _after(function: Callable[..., Call], output_grad: Expr, forward: Call) -> Call:
    return make_call(function, output_grad, *forward.args, **forward.attrs.entries)


@_backward("nll_loss")
def nll_loss_backward(
    output_grad: Expr,
    predictions: Expr,
    targets: Expr,
    weights: Expr | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Call:
    """The gradient of the predictions of `R.nn.nll_loss`."""
    forward = nll_loss(predictions, targets, weights, reduction, ignore_index)
    return _after(nll_loss_backward, output_grad, forward)


@_backward("max_pool2d")
def max_pool2d_backward(
    output_grad: Expr,
    data: Expr,
    pool_size: Ints = (1, 1),
    strides: Ints = (1, 1),
    padding: Ints = (0, 0, 0, 0),
    dilation: Ints = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCHW",
    out_layout: str | None = None,
) -> Call:
    """The gradient of the data of `R.nn.max_pool2d`."""
    window = pool_size, strides, padding, dilation
    forward = max_pool2d(data, *window, ceil_mode, count_include_pad, layout, out_layout)
    return _after(max_pool2d_backward, output_grad, forward)


@_backward("avg_pool2d")
def avg_pool2d_backward(
    output_grad: Expr,
    data: Expr,
    pool_size: Ints = (1, 1),
    strides: Ints = (1, 1),
    padding: Ints = (0, 0, 0, 0),
    dilation: Ints = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCHW",
    out_layout: str | None = None,
) -> Call:
    """The gradient of the data of `R.nn.avg_pool2d`."""
    window = pool_size, strides, padding, dilation
    forward = avg_pool2d(data, *window, ceil_mode, count_include_pad, layout, out_layout)
    return _after(avg_pool2d_backward, output_grad, forward)


def _added_at(g: Any, x: Any, indices: Any, *, axis: int | None) -> Any:
    if axis is None:
        return reshape(_added_at(g, flatten(x), indices, axis=0), x.shape)
    if isinstance(known_struct_info(indices), PrimStructInfo):
        indices = full((), indices, "int64")
    axis, taken = axis % x.ndim, indices.ndim
    if not axis:
        return scatter_nd(zeros_like(x), expand_dims(indices, -1), g, "add")
    rows = permute_dims(g, [*range(axis, axis + taken), *range(axis), *range(axis + taken, g.ndim)])
    moved = permute_dims(x, [axis, *range(axis), *range(axis + 1, x.ndim)])
    order = [*range(1, axis + 1), 0, *range(axis + 1, x.ndim)]
    return permute_dims(_added_at(rows, moved, indices, axis=0), order)


@operator("relax.grad.take_backward", infer=_infer_backward, decompose=_added_at)
def take_backward(
    output_grad: Expr, x: Expr, indices: Expr, axis: int | None = None, mode: str = ""
) -> Call:
    """The gradient of the data of `R.take`. TVM prints a `mode`, which must be empty."""
    if mode:
        raise KindError(f"`mode` must be empty, not {mode!r}")
    return make_call(take_backward, output_grad, x, indices, axis=axis, mode=mode)
