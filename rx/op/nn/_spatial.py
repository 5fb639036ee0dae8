"""The spatial axes of images: where a layout has them, and how a window slides along them.

Operators are written for one plain order of axes. A `Layout` such as "NHWC" or "NCHW16c" converts
to that order and back.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from rx import topi
from rx._lazy import np
from rx.arith import Dim, ceil_div, dim_min, normal_form, to_expr
from rx.ir import ArgumentError, Array, KindError
from rx.op._rule import Context, Tensor

_AXIS = re.compile(r"([A-Z])|([1-9]\d*)([a-z])")


def spatial_axes(rank: int) -> str:
    return "DHW"[-rank:]


class Layout:
    """Where the axes of a plain order, such as "NCHW", lie in a tensor that has this layout."""

    __slots__ = ("factors", "name", "ndim", "order", "outer", "parts", "plain", "split")

    def __init__(self, name: str, plain: str) -> None:
        axes = _AXIS.findall(name)
        self.name, self.plain, self.ndim = name, plain, len(axes)
        letters = [outer or inner for outer, _, inner in axes]
        if (
            _AXIS.sub("", name)
            or len(set(letters)) < len(letters)
            or not set(plain) <= set(letters) <= set(plain + plain.lower())
        ):
            raise ArgumentError(
                f"the layout {name!r} does not arrange the axes {plain!r}",
                f'name each once, in any order; "{plain}4{plain[1].lower()}" splits one by 4',
            )
        # For each axis of the tensor: its place in the plain order, and its size if it is a block.
        self.parts = [(plain.index(a or b.upper()), int(size or 0)) for a, size, b in axes]
        self.outer = [letters.index(letter) for letter in plain]
        # For each axis that is split: its place in the plain order, to that of its inner part.
        self.split = {plain.index(a.upper()): i for i, a in enumerate(letters) if a.islower()}
        self.factors = [
            int(axes[self.split[axis]][1]) if axis in self.split else 1
            for axis in range(len(plain))
        ]
        # The tensor's axes in plain order, each inner part after its outer one.
        self.order = sorted(range(self.ndim), key=lambda i: _rank_of(letters[i], plain))

    def read(self, ctx: Context, operand: Tensor) -> list[Dim]:
        """An operand's dimensions in plain order."""
        dims = operand.ranked(self.ndim)
        for axis, inner in self.split.items():
            describe = f"axis {inner} of {operand} and the factor in {self.name!r}"
            ctx.same(dims[inner], self.factors[axis], describe)
        return self._joined(dims)

    def _joined(self, dims: Sequence[Any]) -> list[Any]:
        return [dims[i] * factor for i, factor in zip(self.outer, self.factors, strict=True)]

    def arrange(self, plain_dims: Sequence[Dim]) -> list[Any]:
        """Dimensions in plain order, as this layout has them. A last block may be partly empty."""
        dims: list[Dim] = [0] * self.ndim
        for axis, (dim, factor) in enumerate(zip(plain_dims, self.factors, strict=True)):
            dims[self.outer[axis]] = dim if factor == 1 else ceil_div(dim, factor)
            if axis in self.split:
                dims[self.split[axis]] = factor
        return dims

    def unpack(self, array: Array) -> Any:
        """An array of this layout, in plain order."""
        return array.transpose(self.order).reshape(self._joined(array.shape))

    def pack(self, array: Array) -> Any:
        """An array in plain order, in this layout. Zeros fill a last block."""
        if self.name == self.plain:
            return array
        shape = self.arrange(array.shape)
        fill = [(0, -size % f) for size, f in zip(array.shape, self.factors, strict=True)]
        if any(after for _, after in fill):
            array = np.pad(array, fill)
        return array.reshape([shape[i] for i in self.order]).transpose(np.argsort(self.order))

    def unpack_in_loops(self, tensor: Any) -> Any:
        """`unpack` for a tensor expression."""
        if self.name == self.plain:
            return tensor
        return topi.reshape(topi.transpose(tensor, self.order), self._joined(tensor.shape))

    def pack_in_loops(self, tensor: Any) -> Any:
        """`pack` for a tensor expression."""
        if self.name == self.plain:
            return tensor
        dims = list(map(normal_form, tensor.shape))
        shape = self.arrange(dims)
        fill = [to_expr(whole - dim) for whole, dim in zip(self._joined(shape), dims, strict=True)]
        padded = topi.nn.pad(tensor, [0] * len(dims), fill)
        blocked = topi.reshape(padded, [to_expr(shape[i]) for i in self.order])
        return topi.transpose(blocked, np.argsort(self.order).tolist())


def _rank_of(letter: str, plain: str) -> tuple[int, bool]:
    return plain.index(letter.upper()), letter.islower()


@lru_cache(maxsize=256)
def layout_of(name: str, leading: str, rank: int) -> Layout:
    """A layout of the `leading` axes, such as "NC", and `rank` spatial ones."""
    if not isinstance(name, str):
        raise KindError(f'a layout is a string such as "NCHW", not {name!r}')
    return Layout(name, leading + spatial_axes(rank))


def image_layout(name: str, rank: int) -> Layout:
    return layout_of(name, "NC", rank)


def lower_spatial(data: Any, source: Layout, target: Layout, stage: Callable[..., Any]) -> Any:
    """`stage(tensor, layout)`, which keeps its layout and needs the spatial axes whole."""
    if source.name == target.name and max(source.split, default=0) < 2:
        return stage(data, source.name)
    return target.pack_in_loops(stage(source.unpack_in_loops(data), source.plain))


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
