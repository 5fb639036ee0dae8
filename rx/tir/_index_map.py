"""Maps from the indices of one layout to those of another."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from rx._lazy import np
from rx.arith import (
    BINARY,
    Analyzer,
    Dim,
    Poly,
    builders,
    normal_form,
    product,
    substitute,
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
    UnsupportedError,
    count,
    dtype_of,
    exact_array,
    post_order,
)
from rx.tir._reduce import as_tuple
from rx.tir.intrinsics import any as any_of

__all__ = ["IndexMap"]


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
            inverse_index_map = IndexMap.from_func(inverse_index_map, len(final_indices))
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
            names += (f"{spec.varargs}_{i}" for i in range(ndim - len(names)))
        initial = [Var(name, index_dtype) for name in names]
        final: list[ScalarLike] = []
        separators = []
        for index in as_tuple(mapping_function(*initial)):
            if isinstance(index, str) and index == IndexMap.AXIS_SEPARATOR:
                separators.append(len(final))
            else:
                final.append(_as_index(index, index_dtype))
        return IndexMap(initial, final, inverse_index_map), separators

    def is_equivalent_to(self, other_map: IndexMap) -> bool:
        """Whether both maps can be proved to give the same indices."""
        if len(self.initial_indices) != len(other_map.initial_indices):
            return False
        theirs = other_map.map_indices(self.initial_indices)
        return list(map(normal_form, self.final_indices)) == list(map(normal_form, theirs))

    def map_indices(self, indices: Sequence[ScalarLike]) -> list[PrimExpr]:
        """The new indices of one element."""
        values = dict(zip(self.initial_indices, self._one_each(indices), strict=True))
        return [substitute(index, values) for index in self.final_indices]

    def map_shape(self, shape: Sequence[ScalarLike]) -> list[PrimExpr]:
        """The new shape of a tensor, with padding where a split is uneven."""
        dims = zip(self._map_dims(shape), self.final_indices, strict=True)
        return [to_expr(dim, index.dtype) for dim, index in dims]

    def _map_dims(self, shape: Sequence[Any]) -> list[Dim]:
        extents = self._extents(shape)
        return [_extent(index, extents) for index in self.final_indices]

    def map_tensor(self, arr_src: Any, pad_value: float = 0) -> Any:
        """The array in the new layout."""
        source = np.asarray(arr_src)
        shape = [normal_form(dim) for dim in self.map_shape(source.shape)]
        values: dict[int, Any] = dict(
            zip(map(id, self.initial_indices), np.indices(source.shape), strict=True)
        )
        for node in post_order(self):
            if isinstance(node, BinaryOpExpr):
                values[id(node)] = BINARY[type(node)][1](values[id(node.a)], values[id(node.b)])
            elif isinstance(node, IntImm):
                values[id(node)] = np.full(source.shape, node.value)
        result = np.full(shape, exact_array(pad_value, dtype_of(source), "the padding"))  # type: ignore[arg-type]
        result[tuple(values[id(index)] for index in self.final_indices)] = source
        return result

    def inverse(self, shape: Sequence[Range | ScalarLike]) -> IndexMap:
        """The map back, for a shape that needs no padding."""
        inverse, is_padding = self.non_surjective_inverse(shape)
        if not isinstance(is_padding, IntImm):
            raise ShapeError(
                f"the map pads the shape {tuple(shape)} where `{is_padding}`",
                "use `non_surjective_inverse`",
            )
        return inverse

    def non_surjective_inverse(
        self, shape: Sequence[Range | ScalarLike]
    ) -> tuple[IndexMap, PrimExpr]:
        """The map back, and the condition on its indices that holds in the padding.

        The map may permute, split and fuse axes.
        """
        extents = self._extents(shape)
        new = [Var(f"axis{i}", index.dtype) for i, index in enumerate(self.final_indices)]
        inverse = self.inverse_index_map
        if inverse is None:
            old = _solve(list(zip(self.final_indices, new, strict=True)), extents)
            inverse = IndexMap(new, old, self)
        analyzer = Analyzer()
        new_shape = self.map_shape(shape)
        for var, extent in zip(inverse.initial_indices, new_shape, strict=True):
            analyzer.bind(var, Range(extent))
        limits = zip(inverse.final_indices, extents.values(), strict=True)
        outside = [analyzer.simplify(index >= extent) for index, extent in limits]
        if product(map(normal_form, new_shape)) != product(extents.values()):
            back = zip(
                self.map_indices(inverse.final_indices), inverse.initial_indices, strict=True
            )
            outside += (index != var for index, var in back if not analyzer.can_prove(index == var))
        return inverse, any_of(*outside)

    def _one_each(self, values: Sequence[Any]) -> Sequence[Any]:
        if len(values) != len(self.initial_indices):
            raise ShapeError(
                f"the index map takes {count(len(self.initial_indices), 'dimension')}, "
                f"but is given {len(values)}"
            )
        return values

    def _extents(self, shape: Sequence[Range | ScalarLike]) -> dict[Var, Dim]:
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
    """The size of the axis that an index runs along."""
    if isinstance(index, Var) and index in extents:
        return extents[index]
    if isinstance(index, FloorMod):
        return normal_form(index.b)
    if isinstance(index, FloorDiv):
        return (_extent(index.a, extents) - 1) // normal_form(index.b) + 1
    digits, largest = _digits(index, extents)
    for digit, stride in digits:
        if not (isinstance(stride, int) and stride < 0):
            largest += (_extent(digit, extents) - 1) * stride
    return largest + 1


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
        rest = totals.pop(key) - to_expr(offset)
        if all(isinstance(stride, int) and stride < 0 for _, stride in digits):
            rest, digits = -rest, [(digit, -stride) for digit, stride in digits]
        for digit, stride in sorted(
            digits, key=lambda d: value_at(d[1], lambda _: 2), reverse=True
        ):
            learn(digit, rest // to_expr(stride))
            rest = rest % to_expr(stride)
    return [totals.get(normal_form(var), _as_index(0)) for var in extents]
