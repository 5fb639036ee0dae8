"""A window that slides over the spatial axes of a tensor, for convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith.nodes import PrimExpr, ScalarLike
from rx.ir import UnsupportedError
from rx.te import Tensor
from rx.topi._shape import Index, per_axis, replaced
from rx.topi.nn._pad import pad, split_padding


def spatial_axes(layout: str) -> list[int]:
    """Where a layout such as "NHWC" or "NCHW4c" has its depth, height and width."""
    if any(letter in layout for letter in "dhw"):
        raise UnsupportedError(f"the layout {layout!r} splits a spatial axis")
    letters = [letter for letter in layout if letter.isalpha()]
    return [letters.index(letter) for letter in "DHW" if letter in letters]


class Window:
    """Each attribute has an entry for each spatial axis."""

    def __init__(
        self, layout: str, size: Sequence[ScalarLike], stride: Any, dilation: Any, padding: Any
    ) -> None:
        self.axes = spatial_axes(layout)
        self.size = per_axis(size, len(self.axes))
        self.stride = per_axis(stride, len(self.axes))
        self.dilation = per_axis(dilation, len(self.axes))
        self.span = [(k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True)]
        self.before, self.after = split_padding(padding, self.span)

    def padded(self, data: Tensor, before: Index, after: Index, value: ScalarLike) -> Tensor:
        """The data with padding on its spatial axes."""
        before, after = (replaced([0] * data.ndim, self.axes, side) for side in (before, after))
        return pad(data, before, after, value, "pad_temp")

    def positions(self, padded: Tensor) -> list[PrimExpr]:
        """The number of places at which the window fits."""
        each = zip(self.axes, self.span, self.stride, strict=True)
        return [(padded.shape[axis] - span) // stride + 1 for axis, span, stride in each]

    def source(self, index: Index, offsets: Sequence[ScalarLike]) -> Index:
        """The element of the padded data at `offsets` in the window of the output at `index`."""
        each = zip(self.axes, self.stride, offsets, self.dilation, strict=True)
        return replaced(index, self.axes, (index[a] * s + k * d for a, s, k, d in each))
