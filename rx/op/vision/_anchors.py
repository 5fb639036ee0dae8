"""Decoding a detector's predictions against its anchors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx import op
from rx.core import Call, Expr, StructInfo, TupleStructInfo
from rx.ir import ArgumentError
from rx.op._arguments import listed, real
from rx.op._definition import make_call, operator
from rx.op._rule import Context, Tensor

__all__ = ["multibox_transform_loc"]


def _infer(ctx: Context, cls_pred: Tensor, loc_pred: Tensor, anchor: Tensor) -> StructInfo:
    cls_pred.expect("float")
    dtype = ctx.same_dtype(cls_pred, loc_pred, anchor)
    (batch, classes, count), (images, offsets) = cls_pred.ranked(3), loc_pred.ranked(2)
    sets, anchors, corners = anchor.ranked(3)
    batch = ctx.same(batch, images, f"the batch sizes of {cls_pred} and {loc_pred}")
    count = ctx.same(count, anchors, f"the numbers of anchors in {cls_pred} and {anchor}")
    ctx.same(offsets, 4 * count, f"the columns of {loc_pred} and four for each anchor")
    ctx.same(sets, 1, f"the first axis of {anchor} and the one set of anchors")
    ctx.same(corners, 4, f"the last axis of {anchor} and the sides of a box")
    shapes = [batch, count, 4], [batch, classes, count]
    return TupleStructInfo([ctx.tensor(dims, dtype) for dims in shapes])


def _decoded(cls_pred: Any, loc_pred: Any, anchor: Any, **attrs: Any) -> Any:
    dtype = cls_pred.struct_info.dtype

    def cast(x: Any, to: str) -> Any:
        return x if dtype == dtype.working else op.astype(x, to)

    logits, offsets, sides = (cast(x, dtype.working) for x in (cls_pred, loc_pred, anchor))
    known = cls_pred.struct_info.dims or [None] * 3
    sizes: list[Any] = [op.dim(logits, i) if n is None else n for i, n in enumerate(known)]
    batch, classes, count = sizes
    offsets = op.reshape(offsets, [batch, count, 4])

    def column(x: Any, index: int) -> Any:
        return op.strided_slice(x, [2], [index], [index + 1])

    def ends(axis: int) -> tuple[Any, Any]:
        low, high = column(sides, axis), column(sides, axis + 2)
        shift, growth = (column(offsets, i) * attrs["variances"][i] for i in (axis, axis + 2))
        centre = shift * (high - low) + (low + high) * 0.5
        half = op.exp(growth) * (high - low) * 0.5
        return centre - half, centre + half

    (left, right), (top, bottom) = ends(0), ends(1)
    boxes = op.concat([top, left, bottom, right], 2)
    scores = op.nn.softmax(logits, 1)
    scores = op.where(op.less(scores, attrs["threshold"]), 0, scores)
    if not attrs["keep_background"]:
        kinds = op.expand_dims(op.arange(0, classes, dtype="int64"), 1)
        scores = op.where(op.equal(kinds, 0), 0, scores)
    return cast(op.clip(boxes, 0, 1) if attrs["clip"] else boxes, dtype), cast(scores, dtype)


@operator("relax.vision.multibox_transform_loc", infer=_infer, decompose=_decoded)
def multibox_transform_loc(
    cls_pred: Expr,
    loc_pred: Expr,
    anchor: Expr,
    clip: bool = False,
    threshold: float = 0.0,
    variances: Sequence[float] = (1.0, 1.0, 1.0, 1.0),
    keep_background: bool = True,
) -> Call:
    """SSD's boxes `(y1, x1, y2, x2)`, and its classes' probabilities, with 0 under `threshold`.

    `loc_pred` has `(x, y, w, h)` for each anchor `(x1, y1, x2, y2)`, in units of `variances`.
    `cls_pred` has the axes: image, class, anchor. The background is class 0.
    """
    scales = [real(x, "variances") for x in listed(variances)]
    if len(scales) != 4:
        raise ArgumentError(f"`variances` needs one value for each of x, y, w and h: {variances}")
    return make_call(
        multibox_transform_loc,
        *(cls_pred, loc_pred, anchor),
        clip=clip,
        threshold=threshold,
        variances=scales,
        keep_background=keep_background,
    )
