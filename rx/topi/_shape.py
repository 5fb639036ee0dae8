"""Shapes, axes and indices, as the definitions need them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias, TypeVar

from rx.arith import Dim, Facts, normal_form, to_expr
from rx.arith.builders import convert, maximum
from rx.arith.nodes import PrimExpr, ScalarLike
from rx.ir import INT64, ArgumentError, ShapeError, UnsupportedError, exact_number
from rx.te import Tensor, compute
from rx.tir import as_tuple

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])
Index: TypeAlias = tuple[Any, ...]  # A scalar expression for each axis.
Axes: TypeAlias = int | Sequence[int] | None


def tabulate(
    shape: Sequence[ScalarLike],
    element: Callable[[Index], Any],
    name: str,
    attrs: Mapping[str, Any] | None = None,
) -> Tensor:
    """`te.compute` for any rank: `element` takes the indices as one tuple."""
    names = [f"ax{axis}" for axis in range(len(shape))]
    return compute(shape, lambda *index: element(index), name, "", attrs, names)  # type: ignore[no-any-return]


def dim_of(extent: ScalarLike) -> Dim:
    return normal_form(convert(extent))


def shortened(extent: ScalarLike) -> PrimExpr:
    return to_expr(dim_of(extent), convert(extent).dtype)


def element_count(shape: Iterable[ScalarLike]) -> PrimExpr:
    return shortened(reduce(operator.mul, shape, 1))


def require_same(a: Sequence[ScalarLike], b: Sequence[ScalarLike], what: str) -> None:
    """Refuse two lists of extents that surely differ."""
    gaps = (dim_of(x) - dim_of(y) for x, y in zip(a, b, strict=True))
    if len(a) != len(b) or any(isinstance(gap, int) and gap for gap in gaps):
        raise ShapeError(f"{what} must agree: {get_const_tuple(a)} and {get_const_tuple(b)}")


def get_const_tuple(in_tuple: Iterable[ScalarLike]) -> tuple[int | PrimExpr, ...]:
    """A shape with Python ints for its constant dimensions."""
    return tuple(dim if isinstance(dim := dim_of(e), int) else convert(e) for e in in_tuple)


def axis_of(axis: ScalarLike, ndim: int) -> int:
    """An axis counted from 0."""
    number: int = exact_number(axis, INT64, "the axis")
    if not -ndim <= number < ndim:
        raise ArgumentError(f"axis {number} is out of range for rank {ndim}")
    return number % ndim


def axes_of(axes: Axes, ndim: int) -> list[int]:
    """Axes counted from 0, in the order given. None means all."""
    return list(range(ndim)) if axes is None else [axis_of(a, ndim) for a in as_tuple(axes)]


def spliced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """The items, with any number of new ones in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])


def replaced(items: Sequence[T], axes: Iterable[int], new: Iterable[T]) -> tuple[T, ...]:
    """The items, with a new one at each of `axes`."""
    changes = dict(zip(axes, new, strict=True))
    return tuple(changes.get(axis, item) for axis, item in enumerate(items))


def dropped(items: Sequence[T], axes: Sequence[int]) -> tuple[T, ...]:
    return tuple(item for axis, item in enumerate(items) if axis not in axes)


def per_axis(value: Any, ndim: int) -> tuple[Any, ...]:
    """A setting such as a stride for each of `ndim` axes, from one for all or one for each."""
    values = as_tuple(value)
    if len(values) not in (1, ndim):
        raise ArgumentError(f"{values} must give one value, or one for each of {ndim} axes")
    return values * ndim if len(values) == 1 else values


def ravel(index: Index, shape: Sequence[PrimExpr]) -> PrimExpr:
    """An element's position in row-major order."""
    terms = (i * element_count(shape[axis + 1 :]) for axis, i in enumerate(index))
    return convert(reduce(operator.add, terms, 0))


def unravel(position: PrimExpr, shape: Sequence[PrimExpr]) -> Index:
    """The indices of the element at a position in row-major order."""
    if any(dim_of(extent) == 0 for extent in shape):
        return (0,) * len(shape)  # There is no element, and nothing may be divided by zero.
    is_static = isinstance(dim_of(element_count(shape)), int)
    index, period, rest = [], element_count(()), position
    for extent in reversed(shape):
        stride, period = period, period * extent
        is_direct = is_static and dim_of(extent) != 1
        index.append(position % period // stride if is_direct else rest % extent)
        rest //= extent
    return tuple(reversed(index))


def slice_length(start: PrimExpr, stop: PrimExpr, step: PrimExpr) -> PrimExpr:
    """The length of `range(start, stop, step)`."""
    return for_sizes(maximum(-((start - stop) // step), 0))


def for_sizes(expr: PrimExpr, sizes: Sequence[PrimExpr] = ()) -> PrimExpr:
    """The expression in its shortest form, given that `sizes` are not negative."""
    facts = Facts(lambda var: False)
    for size in sizes:
        facts.assume(dim_of(size) >= 0)
    return to_expr(facts.simplify(dim_of(expr)), expr.dtype)


def spatial_axes(layout: str) -> list[int]:
    """Where a layout such as "NHWC" or "NCHW4c" has its depth, height and width."""
    if any(letter in layout for letter in "dhw"):
        raise UnsupportedError(f"the layout {layout!r} splits a spatial axis")
    letters = [letter for letter in layout if letter.isalpha()]
    return [letters.index(letter) for letter in "DHW" if letter in letters]


def named(function: Function, name: str, doc: str | None = None) -> Function:
    """One of a family of functions, under its own name."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or function.__doc__
    return function
