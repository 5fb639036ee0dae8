"""The sliding window that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from rx._lazy import np
from rx.arith import Dim, dim_min
from rx.ir import Array
from rx.op._rule import Context, Tensor


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: Any  # A `Dim` in a rule, and an int when the operator runs.
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> Any:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: Dim, ceil_mode: bool = False) -> Any:
        """How many places the window takes on an axis of this length."""
        overhang = self.after - self.span
        if ceil_mode:
            # A last window may stick out, but as in PyTorch, it may not start past the data.
            overhang = dim_min(overhang + self.stride - 1, max(overhang, -1))
        return (length + self.before + overhang) // self.stride + 1

    def tap(self, offset: int, count: int) -> slice:
        """What one element of the window meets on the padded axis, over `count` places."""
        start = offset * self.dilation
        return slice(start, start + count * self.stride, self.stride)


def slides(
    sizes: Sequence[Any], strides: Sequence[int], dilation: Sequence[int], padding: Sequence[int]
) -> list[Slide]:
    rank = len(strides)
    return list(map(Slide, sizes, strides, dilation, padding[:rank], padding[rank:]))


def infer_counts(
    ctx: Context,
    data: Tensor,
    lengths: Sequence[Dim],
    window: Sequence[Slide],
    ceil_mode: bool = False,
) -> list[Dim]:
    """The output's spatial dimensions. The window must fit at least once."""

    def infer(length: Dim, slide: Slide) -> Dim:
        count: Dim = slide.count(length, ceil_mode)
        ctx.require(
            count >= 1,
            lambda: (
                f"a window that spans {slide.span} does not fit an axis of {data} that has "
                f"{length} elements and {slide.before + slide.after} of padding"
            ),
        )
        return count

    return list(map(infer, lengths, window))


def padded(array: Array, window: Sequence[Slide], counts: Sequence[int], fill: Any) -> Any:
    """An array whose trailing axes are padded as far as the window goes."""
    lengths = array.shape[-len(window) :]
    needed = [
        max(slide.before + length, (count - 1) * slide.stride + slide.span)
        for slide, length, count in zip(window, lengths, counts, strict=True)
    ]
    if tuple(needed) == lengths:
        return array
    result = np.full((*array.shape[: -len(window)], *needed), fill, array.dtype)
    result[interior(window, lengths)] = array
    return result


def interior(window: Sequence[Slide], lengths: Sequence[int]) -> tuple[Any, ...]:
    """The index of what is not padding."""
    return (..., *(slice(s.before, s.before + n) for s, n in zip(window, lengths, strict=True)))


def taps(window: Sequence[Slide], counts: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """For each element of the window in turn, the index of what it meets in a padded array."""
    by_axis = (
        [slide.tap(offset, count) for offset in range(slide.size)]
        for slide, count in zip(window, counts, strict=True)
    )
    return ((..., *index) for index in product(*by_axis))
