"""Maps from the indices of one layout to those of another."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from rx._lazy import np
from rx.arith import (
    BINARY,
    Analyzer,
    Atom,
    Dim,
    Poly,
    atoms,
    builders,
    normal_form,
    product,
    replace,
    substitute,
    terms_of,
    to_expr,
    value_at,
    variables_in,
)
from rx.arith.nodes import (
    Add,
    BinaryOpExpr,
    FloorDiv,
    FloorMod,
    IntImm,
    Mul,
    PrimExpr,
    Range,
    ScalarLike,
    Sub,
    Var,
)
from rx.ir import (
    INT64,
    ArgumentError,
    Node,
    ShapeError,
    Tensor,
    UnsupportedError,
    count,
    dtype_of,
    exact_array,
    post_order,
    rewrite,
)
from rx.tir._buffer import as_tuple
from rx.tir.analysis._hull import Interval, Ranges, is_usually_non_negative
from rx.tir.intrinsics import all as all_of
from rx.tir.intrinsics import any as any_of
from rx.tir.special import on_arrays

__all__ = ["IndexMap"]


_MOST_TRIED = 1 << 22  # An inverse that defeats the prover is tried on up to this many elements.


class IndexMap(Node):
    """A function from `initial_indices` to `final_indices`."""

    __slots__ = ("initial_indices", "final_indices", "inverse_index_map")
    _labels = ("span", "inverse_index_map")
    _binders = ("initial_indices",)
    _is_scope = True
    AXIS_SEPARATOR = "axis_separator"
    initial_indices: tuple[Var, ...]
    final_indices: tuple[PrimExpr, ...]
    inverse_index_map: IndexMap | None

    def __init__(
        self,
        initial_indices: Sequence[Var],
        final_indices: Sequence[ScalarLike],
        inverse_index_map: IndexMap | Callable[..., Any] | None = None,
    ) -> None:
        if callable(inverse_index_map):
            inverse_index_map = IndexMap.from_func(
                inverse_index_map,
                len(final_indices),
                index_dtype=initial_indices[0].dtype if initial_indices else INT64,
            )
        self._init(
            initial_indices=tuple(initial_indices),
            final_indices=tuple(map(_as_index, final_indices)),
            inverse_index_map=inverse_index_map,
        )

    @staticmethod
    def from_func(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: IndexMap | Callable[..., Any] | None = None,
        *,
        index_dtype: str = INT64,
    ) -> IndexMap:
        """The map that a function such as `lambda i: (i // 4, i % 4)` computes."""
        index_map, separators = IndexMap.from_func_with_separators(
            mapping_function, ndim, inverse_index_map, index_dtype=index_dtype
        )
        if separators:
            raise ArgumentError("the map has axis separators", "use `from_func_with_separators`")
        return index_map

    @staticmethod
    def from_func_with_separators(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: IndexMap | Callable[..., Any] | None = None,
        *,
        index_dtype: str = INT64,
    ) -> tuple[IndexMap, list[int]]:
        """The map, and the places at which the function returned `AXIS_SEPARATOR`."""
        spec = inspect.getfullargspec(mapping_function)
        names = list(spec.args)
        if spec.varargs:
            if ndim is None:
                raise ArgumentError(f"`*{spec.varargs}` has no known length", "pass `ndim`")
            more = ndim - len(names) - len(spec.kwonlyargs)
            names += (f"{spec.varargs}_{i}" for i in range(more))
        initial = [Var(name, index_dtype) for name in names]
        named = {name: Var(name, index_dtype) for name in spec.kwonlyargs}
        final: list[ScalarLike] = []
        separators = []
        for index in as_tuple(mapping_function(*initial, **named)):
            if isinstance(index, str) and index == IndexMap.AXIS_SEPARATOR:
                separators.append(len(final))
            else:
                final.append(_as_index(index, index_dtype))
        return IndexMap([*initial, *named.values()], final, inverse_index_map), separators

    def is_equivalent_to(self, other_map: IndexMap, analyzer: Analyzer | None = None) -> bool:
        """Whether both maps can be proved to give the same indices."""
        ranks = {(len(m.initial_indices), len(m.final_indices)) for m in (self, other_map)}
        return len(ranks) == 1 and all(
            map(
                (analyzer or Analyzer()).can_prove_equal,
                self.final_indices,
                other_map.map_indices(self.initial_indices),
            )
        )

    def map_indices(
        self, indices: Sequence[ScalarLike], analyzer: Analyzer | None = None
    ) -> list[PrimExpr]:
        """The new indices of one element, simplified by what an analyzer knows."""
        given = [*map(_as_index, self._one_each(indices), (v.dtype for v in self.initial_indices))]
        wide = self._widened(given)
        values = dict(zip(wide.initial_indices, given, strict=True))
        results = [substitute(index, values) for index in wide.final_indices]
        return list(map(analyzer.simplify, results)) if analyzer else results

    def map_shape(
        self, shape: Sequence[ScalarLike], analyzer: Analyzer | None = None
    ) -> list[PrimExpr]:
        """The new shape of a tensor, with padding where a split is uneven."""
        dims = zip(self._map_dims(shape), self._widened(shape).final_indices, strict=True)
        results = [to_expr(dim, index.dtype) for dim, index in dims]
        return list(map(analyzer.simplify, results)) if analyzer else results

    def _map_dims(self, shape: Sequence[Any]) -> list[Dim]:
        extents = self._extents(shape)
        return [_extent(index, extents) for index in self.final_indices]

    def _widened(self, values: Sequence[Any]) -> IndexMap:
        """The same map, computed in int64 if any of the values needs that."""
        narrow = [var for var in self.initial_indices if var.dtype != INT64]
        if not narrow or INT64 not in (getattr(value, "dtype", None) for value in values):
            return self
        wide = {var: Var(var.name, INT64) for var in narrow}

        def widen(old: Any, new: Any) -> Any:
            if isinstance(new, BinaryOpExpr):
                return BINARY[type(new)][0](new.a, new.b)
            return wide.get(old, new) if isinstance(old, Var) else new

        return rewrite(self, widen)  # type: ignore[no-any-return]

    def map_tensor(self, arr_src: Any, pad_value: float = 0) -> Any:
        """The array in the new layout: a `Tensor` for a `Tensor`."""
        source = np.asarray(arr_src)
        shape: Any = self._map_dims(source.shape)
        places = _on_grid(self.final_indices, self.initial_indices, source.shape)
        result = np.full(shape, exact_array(pad_value, dtype_of(source), "the padding"))
        is_filled = np.zeros(shape, bool)
        result[places], is_filled[places] = source, True
        if np.count_nonzero(is_filled) < source.size:
            raise ShapeError(
                f"`{self}` moves two elements of the shape {source.shape} to one place"
            )
        return Tensor(result) if isinstance(arr_src, Tensor) else result

    def inverse(
        self, shape: Sequence[Range | ScalarLike], analyzer: Analyzer | None = None
    ) -> IndexMap:
        """The map back, for a shape that needs no padding."""
        inverse, is_padding = self.non_surjective_inverse(shape, analyzer)
        if not isinstance(is_padding, IntImm):
            raise ShapeError(
                f"the map pads the shape {tuple(shape)} where `{is_padding}`",
                "use `non_surjective_inverse`",
            )
        return inverse

    def non_surjective_inverse(
        self, shape: Sequence[Range | ScalarLike], analyzer: Analyzer | None = None
    ) -> tuple[IndexMap, PrimExpr]:
        """The map back, and the condition on its indices that holds in the padding.

        A map that permutes, shifts, splits and fuses axes is inverted. Any other needs an
        `inverse_index_map`. Either way, the result is checked.
        """
        analyzer, extents = analyzer or Analyzer(), self._extents(shape)
        inverse = self.inverse_index_map
        if inverse is None:
            new = [Var(f"axis{i}", index.dtype) for i, index in enumerate(self.final_indices)]
            old = _solve(list(zip(self.final_indices, new, strict=True)), extents)
            inverse = IndexMap(new, old, self)
        self._check_undone_by(inverse, extents, analyzer)
        sizes = inverse._extents(self._map_dims(shape))
        if product(sizes.values()) == product(extents.values()):
            return inverse, builders.const(False)
        with _within(sizes, analyzer):
            pairs = zip(inverse.final_indices, extents.values(), strict=True)
            outside = [c for pair in pairs for c in _out_of_range(*pair, sizes, analyzer)]
            back = zip(self.map_indices(inverse.final_indices), sizes, strict=True)
            gaps = [index != var for index, var in back if not analyzer.can_prove_equal(index, var)]
        return inverse, any_of(*outside, *gaps)

    def _check_undone_by(
        self, inverse: IndexMap, extents: dict[Var, Dim], analyzer: Analyzer
    ) -> None:
        back = self._one_each(inverse.map_indices(self.final_indices))
        with _within(extents, analyzer):
            if all(map(analyzer.can_prove_equal, map(analyzer.simplify, back), extents)):
                return
        shape: Any = list(extents.values())
        is_small = isinstance(size := product(shape), int) and size <= _MOST_TRIED
        if not (
            is_small
            and all(var in extents for index in back for var in variables_in(index))
            and all(map(np.array_equal, _on_grid(back, extents, shape), np.indices(shape)))
        ):
            raise ShapeError(
                f"rx can prove no inverse of `{self}` for the shape {tuple(shape)}",
                "put no two elements in one place, or pass the right `inverse_index_map`",
            )

    def _one_each(self, values: Sequence[Any]) -> Sequence[Any]:
        if len(values) != len(self.initial_indices):
            raise ShapeError(
                f"the index map takes {count(len(self.initial_indices), 'dimension')}, "
                f"but is given {len(values)}"
            )
        return values

    def _extents(self, shape: Sequence[Range | ScalarLike]) -> dict[Var, Dim]:
        if any(isinstance(dim, Range) and normal_form(dim.min) != 0 for dim in shape):
            raise UnsupportedError("the ranges of an index map start at 0")
        dims = (dim.extent if isinstance(dim, Range) else dim for dim in self._one_each(shape))
        sizes = (d if isinstance(d, Poly) else normal_form(_as_index(d)) for d in dims)
        return dict(zip(self.initial_indices, sizes, strict=True))

    def __repr__(self) -> str:
        initial = ", ".join(var.name for var in self.initial_indices)
        final = ", ".join(index.script(int_dtype=index.dtype) for index in self.final_indices)
        return f"T.index_map(lambda {initial}: ({final}{',' * (len(self.final_indices) == 1)}))"


def _as_index(value: ScalarLike, dtype: str = INT64) -> PrimExpr:
    return IntImm(dtype, value) if isinstance(value, int) else builders.convert(value)


def _extent(index: PrimExpr, extents: dict[Var, Dim]) -> Dim:
    """The size of the axis that an index runs along. A remainder takes all of its range."""
    intervals: dict[Atom, Interval] = {var._atom: (0, n - 1) for var, n in extents.items()}

    def as_digit(old: Any, new: Any) -> Any:
        if not isinstance(new, FloorMod):
            return new
        digit = Var("digit", new.dtype)
        intervals[digit._atom] = 0, normal_form(new.b) - 1
        return digit

    dim = normal_form(rewrite(index, as_digit))
    ends = Ranges(intervals, is_usually_non_negative).hull(dim)
    if ends is None or any(not atoms(end).isdisjoint(intervals) for end in ends):
        raise UnsupportedError(f"rx cannot tell how far the index `{index}` reaches")
    if isinstance(ends[0], int) and ends[0] < 0 and 0 not in extents.values():
        raise ShapeError(f"the index `{index}` goes down to {ends[0]}")
    return ends[1] + 1


def _on_grid(indices: Sequence[PrimExpr], variables: Iterable[Var], shape: Any) -> tuple[Any, ...]:
    """The value of each index for all elements of a shape."""
    grid = np.indices(shape, sparse=True)
    return tuple(np.broadcast_to(on_arrays(i, *variables)(*grid), shape) for i in indices)


# Undoing indices that permute, shift, split and fuse axes


def _within(extents: dict[Var, Dim], analyzer: Analyzer) -> AbstractContextManager[None]:
    """A scope in which each variable is known to be in its range."""
    limits = (c for var, n in extents.items() for c in (var >= 0, var < to_expr(n)))
    return analyzer.constraint_scope(all_of(*limits))


def _out_of_range(
    index: PrimExpr, extent: Dim, sizes: dict[Var, Dim], analyzer: Analyzer
) -> list[PrimExpr]:
    """When an index is below 0, and when it reaches `extent`, leaving out what cannot happen.

    As in TVM, `i * 4 + j >= 14` is written `i == 3 and 2 <= j`.
    """
    dim, dtype, found = normal_form(index), index.dtype, []
    slopes = {var: terms_of(dim).get((var._atom,), 0) for var in sizes}
    lead = max(slopes, key=slopes.__getitem__, default=None)
    for is_above, test in enumerate((index < 0, index >= to_expr(extent, dtype))):
        if analyzer.can_prove(builders.logical_not(test)):
            continue
        edge = sizes[lead] - 1 if is_above and lead is not None else 0
        if lead is not None and isinstance(edge, int) and isinstance(extent, int):
            rest = replace(dim, {lead._atom: edge})
            start = terms_of(rest).get((), 0)
            offset, bound = to_expr(rest - start, dtype), extent * is_above - start
            if analyzer.can_prove(builders.logical_or(builders.logical_not(test), lead == edge)):
                is_last = is_above and analyzer.can_prove(offset <= bound)
                above = offset == bound if is_last else builders.less_equal(bound, offset)
                test = builders.logical_and(lead == edge, above if is_above else offset < bound)
        found.append(test)
    return found


def _digits(index: PrimExpr, extents: dict[Var, Dim]) -> tuple[list[tuple[PrimExpr, Dim]], Dim]:
    """Write an index as a sum of `digit * stride`, plus an offset."""

    def is_fixed(expr: PrimExpr) -> bool:
        return extents.keys().isdisjoint(variables_in(expr))

    digits: list[tuple[PrimExpr, Dim]] = []
    offset: Dim = 0
    pending: list[tuple[PrimExpr, Dim]] = [(index, 1)]
    while pending:
        expr, stride = pending.pop()
        if is_fixed(expr):
            offset += normal_form(expr) * stride
        elif isinstance(expr, (Add, Sub)):
            pending += (expr.b, stride if isinstance(expr, Add) else -stride), (expr.a, stride)
        elif isinstance(expr, Mul) and (is_fixed(expr.a) or is_fixed(expr.b)):
            factor, rest = (expr.a, expr.b) if is_fixed(expr.a) else (expr.b, expr.a)
            pending.append((rest, stride * normal_form(factor)))
        elif isinstance(expr, Var) or (isinstance(expr, (FloorDiv, FloorMod)) and is_fixed(expr.b)):
            digits.append((expr, stride))
        else:
            raise UnsupportedError(f"`{index}` does more than permute, split and fuse axes")
    return digits, offset


def _solve(known: list[tuple[PrimExpr, PrimExpr]], extents: dict[Var, Dim]) -> list[PrimExpr]:
    """The old indices, given the value of each new one. Outer expressions are undone first."""
    totals: dict[Dim, PrimExpr] = {}  # What is known so far of each expression that was split.
    pending: dict[Dim, PrimExpr] = {}

    def learn(index: PrimExpr, value: PrimExpr) -> None:
        while isinstance(index, (FloorDiv, FloorMod)):
            index, value = index.a, value * index.b if isinstance(index, FloorDiv) else value
        key = normal_form(index)
        totals[key] = totals[key] + value if key in totals else value
        if not (isinstance(index, Var) and index in extents):
            pending[key] = index

    for index, value in known:
        learn(index, value)
    while pending:
        key = max(pending, key=lambda key: len(list(post_order(pending[key]))))
        digits, offset = _digits(pending.pop(key), extents)
        total = totals.pop(key)
        rest = total - to_expr(offset, total.dtype)
        if all(isinstance(stride, int) and stride < 0 for _, stride in digits):
            rest = to_expr(offset, total.dtype) - total
            digits = [(digit, -stride) for digit, stride in digits]
        for digit, stride in sorted(
            digits, key=lambda d: value_at(d[1], lambda _: 2), reverse=True
        ):
            learn(digit, rest // to_expr(stride, rest.dtype))
            rest = rest % to_expr(stride, rest.dtype)
    return [totals.get(normal_form(var), builders.const(0, var.dtype)) for var in extents]
