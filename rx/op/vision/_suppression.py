"""Choosing among scored boxes. Each choice depends on the last, so these have no loops to lower."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from rx._lazy import np
from rx.arith import dims_equal, unknown_dim
from rx.core import Call, Expr, StructInfo, TupleStructInfo
from rx.ir import ArgumentError, Array, KindError, RunError, choice
from rx.op._arguments import as_tensor, at_least, real
from rx.op._definition import make_call, operator
from rx.op._numeric import widened
from rx.op._rule import Context, Tensor, show

__all__ = ["all_class_non_max_suppression", "get_valid_counts", "non_max_suppression"]


def _overlaps(boxes: Any, chosen: int, others: Any) -> Any:
    """Intersection over union. A box is any two opposite corners."""
    pairs = boxes[[chosen]].reshape(-1, 2, 2), boxes[others].reshape(-1, 2, 2)
    (low, high), (lows, highs) = ((corners.min(1), corners.max(1)) for corners in pairs)
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(1)
    union = (high - low).prod(1) + (highs - lows).prod(1) - shared
    return np.where(union > 0, shared / union, 0)


def _by_score(scores: Any, least: Any) -> Any:
    """The places of the scores above `least`, from the best down. Ties keep their order."""
    places = np.flatnonzero(scores > least)
    return places[np.argsort(-scores[places], kind="stable")]


def _read_rows(ctx: Context, data: Tensor, **columns: int) -> tuple[Any, ...]:
    data.expect("float")
    dims = data.ranked(3)
    for name, column in columns.items():
        ctx.require(column < dims[2], f"`{name}` reaches column {column}, past those of {data}")
    return dims


def _infer_valid(ctx: Context, data: Tensor, *, id_index: int, score_index: int) -> StructInfo:
    dims = _read_rows(ctx, data, id_index=id_index, score_index=score_index)
    counts, places = ctx.tensor(dims[:1], "int32"), ctx.tensor(dims[:2], "int32")
    return TupleStructInfo([counts, ctx.tensor(dims, data.dtype), places])


def _valid(data: Array, *, score_threshold: float, id_index: int, score_index: int) -> Any:
    rows = widened(data)
    is_valid = (rows[..., score_index] > score_threshold) & (
        id_index < 0 or rows[..., id_index] >= 0
    )
    order = np.argsort(~is_valid, 1, kind="stable")
    is_filled = np.take_along_axis(is_valid, order, 1)
    moved = np.where(is_filled[..., None], np.take_along_axis(rows, order[..., None], 1), -1)
    return is_valid.sum(1), moved, np.where(is_filled, order, -1)


@operator("relax.vision.get_valid_counts", infer=_infer_valid, run=_valid)
def get_valid_counts(
    data: Expr, score_threshold: float = 0, id_index: int = 0, score_index: int = 1
) -> Call:
    """For each image: how many rows are valid, those rows and then -1s, and where each was.

    A row is valid if its score is above the threshold and its class is not negative. With
    `id_index=-1`, rows have no class.
    """
    return make_call(
        get_valid_counts,
        data,
        score_threshold=score_threshold,
        id_index=at_least(-1, id_index, "id_index"),
        score_index=at_least(0, score_index, "score_index"),
    )


def _infer_suppression(
    ctx: Context, data: Tensor, valid_count: Tensor, indices: Tensor, **attrs: Any
) -> StructInfo:
    columns = {name: attrs[name] for name in ("id_index", "score_index")}
    batch, count, width = _read_rows(ctx, data, **columns, coord_start=attrs["coord_start"] + 3)
    for operand, rank in (valid_count, 1), (indices, 2):
        if operand.dtype not in ("", "int32"):
            raise KindError(f"{operand} must be int32, not {operand.dtype}")
        batch = ctx.same(batch, operand.ranked(rank)[0], f"the batch sizes of {data} and {operand}")
    count = ctx.same(count, indices.ranked(2)[1], f"the numbers of boxes in {data} and {indices}")
    rows = ctx.tensor([batch, count, width], data.dtype)
    if not attrs["return_indices"]:
        return rows
    found = [ctx.tensor([batch, count], "int32"), ctx.tensor([batch, 1], "int32")]
    return TupleStructInfo([rows, *found] if attrs["soft_nms_sigma"] > 0 else found)


def _survivors(rows: Any, attrs: dict[str, Any]) -> Iterator[int]:
    """The places of the rows that are kept, in turn. Soft suppression lowers scores in `rows`."""
    scores, sigma = rows[:, attrs["score_index"]], attrs["soft_nms_sigma"]
    boxes = rows[:, attrs["coord_start"] :][:, :4]
    has_classes = attrs["id_index"] >= 0 and not attrs["force_suppress"]
    classes = rows[:, attrs["id_index"]] if has_classes else np.zeros(len(rows))
    left, least = np.arange(len(rows)), attrs["score_threshold"] if sigma > 0 else 0
    while (left := left[scores[left] > least]).size:
        best = left[scores[left].argmax()]
        yield best
        left = left[left != best]
        overlaps, is_rival = _overlaps(boxes, best, left), classes[left] == classes[best]
        if sigma > 0:
            scores[left] *= np.where(is_rival, np.exp(-0.5 / sigma * overlaps**2), 1)
        left = left[~(is_rival & (overlaps >= attrs["iou_threshold"]))]


def _suppression(data: Array, valid_count: Array, indices: Array, **attrs: Any) -> Any:
    data = widened(data)
    out, found = np.full_like(data, -1), np.full_like(indices, -1)
    counts = np.zeros((len(data), 1), np.int32)
    most, top = (attrs[key] if attrs[key] > 0 else None for key in ("max_output_size", "top_k"))
    is_soft = attrs["soft_nms_sigma"] > 0
    for image, valid in enumerate(valid_count):
        if not 0 <= valid <= data.shape[1]:
            raise RunError(f"`valid_count` has {valid}, but there are {data.shape[1]} boxes")
        order = _by_score(data[image, :valid, attrs["score_index"]], -np.inf)[:top]
        rows = data[image, order]
        kept = list(islice(_survivors(rows, attrs), most))
        out[image, range(len(kept)) if is_soft or attrs["invalid_to_bottom"] else kept] = rows[kept]
        found[image, : len(kept)], counts[image] = indices[image, order[kept]], len(kept)
    if not attrs["return_indices"]:
        return out
    return (out, found, counts) if is_soft else (found, counts)


@operator("relax.vision.non_max_suppression", infer=_infer_suppression, run=_suppression)
def non_max_suppression(
    data: Expr,
    valid_count: Expr,
    indices: Expr,
    max_output_size: int = -1,
    iou_threshold: float = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
    soft_nms_sigma: float = 0.0,
    score_threshold: float = 0.0,
) -> Call:
    """Of the results of `get_valid_counts`, drop each box that overlaps a better one of its class.

    It gives the `indices` of the rest and their count, or without `return_indices`, the rows by
    score with -1s for the dropped. With a `soft_nms_sigma`, a lesser overlap lowers a score, a box
    needs more than `score_threshold`, and the rows come first in the result.
    """
    if real(soft_nms_sigma, "soft_nms_sigma") < 0:
        raise ArgumentError(f"`soft_nms_sigma` cannot be negative: {soft_nms_sigma}")
    return make_call(
        non_max_suppression,
        *(data, valid_count, indices),
        max_output_size=max_output_size,
        iou_threshold=iou_threshold,
        force_suppress=force_suppress,
        top_k=top_k,
        coord_start=at_least(0, coord_start, "coord_start"),
        score_index=at_least(0, score_index, "score_index"),
        id_index=at_least(-1, id_index, "id_index"),
        return_indices=return_indices,
        invalid_to_bottom=invalid_to_bottom,
        soft_nms_sigma=soft_nms_sigma,
        score_threshold=score_threshold,
    )


def _infer_all_classes(
    ctx: Context,
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    *,
    output_format: str,
) -> StructInfo:
    max_output_boxes_per_class.expect("int")
    for operand in boxes, scores, iou_threshold, score_threshold:
        operand.expect("float")
    for number in max_output_boxes_per_class, iou_threshold, score_threshold:
        for size in number.dims or ():
            ctx.require(dims_equal(size, 1), f"{number} must be one number: {show(number.dims)}")
    (batch, count, corners), (images, classes, scored) = boxes.ranked(3), scores.ranked(3)
    batch = ctx.same(batch, images, f"the batch sizes of {boxes} and {scores}")
    count = ctx.same(count, scored, f"the numbers of boxes in {boxes} and {scores}")
    ctx.same(corners, 4, f"the last axis of {boxes} and the sides of a box")
    if output_format == "onnx":
        return TupleStructInfo([ctx.tensor([unknown_dim(), 3], "int64"), ctx.tensor([1], "int64")])
    found, counts = ctx.tensor([batch, classes * count, 2], "int64"), ctx.tensor([batch], "int64")
    return TupleStructInfo([found, ctx.tensor([batch, classes * count], scores.dtype), counts])


def _all_classes(boxes: Array, scores: Array, *numbers: Array, output_format: str) -> Any:
    boxes, scores = widened(boxes), widened(scores)
    most, most_overlap, least_score = (widened(number).ravel()[0] for number in numbers)
    chosen = []
    for image, kind in np.ndindex(scores.shape[:2]):
        left, count = _by_score(scores[image, kind], least_score), 0
        while left.size and count < most:
            chosen.append((image, kind, left[0]))
            is_dropped = _overlaps(boxes[image], left[0], left[1:]) > most_overlap
            left, count = left[1:][~is_dropped], count + 1
    rows = np.array(chosen, np.int64).reshape(-1, 3)
    if output_format == "onnx":
        return rows, np.array([len(rows)])
    counts = np.bincount(rows[:, 0], minlength=len(scores))
    is_filled = np.arange(scores.shape[1] * scores.shape[2]) < counts[:, None]
    found, best = np.zeros((*is_filled.shape, 2), np.int64), np.zeros(is_filled.shape, scores.dtype)
    found[is_filled], best[is_filled] = rows[:, 1:], scores[tuple(rows.T)]
    return found, best, counts


@operator("relax.vision.all_class_non_max_suppression", infer=_infer_all_classes, run=_all_classes)
def all_class_non_max_suppression(
    boxes: Expr,
    scores: Expr,
    max_output_boxes_per_class: Expr | int,
    iou_threshold: Expr | float,
    score_threshold: Expr | float,
    output_format: str = "onnx",
) -> Call:
    """ONNX's NonMaxSuppression: a row `(image, class, box)` for each box kept, and their count.

    With "tensorflow", each image has rows `(class, box)` and their scores, padded with zeros, and
    then a count.
    """
    return make_call(
        all_class_non_max_suppression,
        *(boxes, scores, as_tensor(max_output_boxes_per_class, "int64")),
        *(as_tensor(iou_threshold, "float32"), as_tensor(score_threshold, "float32")),
        output_format=choice(output_format, "output_format", ("onnx", "tensorflow")),
    )
