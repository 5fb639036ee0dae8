"""Grouping a product of three matrices in the cheaper way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product, zip_longest
from math import prod
from typing import Any

from rx import op
from rx.arith import evaluate, variables_in
from rx.core import UPPER_BOUND, Expr
from rx.dpl import DFPattern
from rx.ir import RunError
from rx.ir.transform import Pass
from rx.transform._algebra import (
    Found,
    Known,
    is_matmul,
    is_permutation,
    is_transposition,
    may_regroup,
    rule_pass,
    transposition,
)

_LARGE = 2**31  # Stands for a size that has no upper bound.
_INNER = is_matmul()
_TRANSPOSED = is_permutation(_INNER)


def AdjustMatmulOrder() -> Pass:
    """Choose between `(a @ b) @ c` and `a @ (b @ c)`, also through a transposed product.

    Two weights go together. Otherwise a grouping changes if the other one takes fewer
    multiplications at every size that "tir_var_lower_bound" and "tir_var_upper_bound" allow.
    """
    sides = {is_matmul(lhs=inner): True for inner in (_INNER, _TRANSPOSED)}
    sides |= {is_matmul(rhs=inner): False for inner in (_INNER, _TRANSPOSED)}
    rules = {outer: partial(_regrouped, outer, is_left) for outer, is_left in sides.items()}
    return rule_pass("AdjustMatmulOrder", rules)


def _regrouped(pattern: DFPattern, is_left: bool, found: Found, known: Known) -> Expr | None:
    outer, inner = found[pattern], found[_INNER]
    pair = [(x, x.struct_info.dims) for x in inner.args]
    other = outer.args[is_left]
    if not (may_regroup(outer, inner) and all(x.struct_info.dims for x in (*inner.args, other))):
        return None
    if _TRANSPOSED in found:  # (a @ b).T == b.T @ a.T
        if not is_transposition(found[_TRANSPOSED]) or any(len(dims) < 2 for _, dims in pair):
            return None
        pair = [_transposed(*factor) for factor in reversed(pair)]
    third = other, other.struct_info.dims
    (a, b, c), shapes = zip(*([*pair, third] if is_left else [third, *pair]), strict=True)
    ranks = list(map(len, shapes))
    if ranks[1] < 2 or (1 in ranks and ranks[1] > 2):
        return None  # A vector drops an axis, and the batch would be taken for rows or columns.
    if known.is_early(*inner.args) or any(dim is None for shape in shapes for dim in shape):
        return None
    # An empty sum is 0 whatever its factors are. Regrouped, that 0 could meet a NaN or an infinity.
    if _may_be_zero(shapes[1][-1 if is_left else -2], known):
        return None
    is_better = known.is_early(other, b) or _saves_work(shapes, is_left, known)
    if not is_better:
        return None
    return op.matmul(a, op.matmul(b, c)) if is_left else op.matmul(op.matmul(a, b), c)


def _transposed(x: Expr, dims: Sequence[Any]) -> tuple[Expr, list[Any]]:
    axes = transposition(len(dims))
    return op.permute_dims(x, None if len(dims) == 2 else axes), [dims[axis] for axis in axes]


def _may_be_zero(dim: Any, known: Known) -> bool:
    return any(_extent(dim, sizes) <= 0 for sizes in _extremes([dim], known, least=0))


def _extent(dim: Any, sizes: dict[Any, int]) -> int:
    try:
        return int(evaluate(dim, sizes))
    except RunError:  # It divides by a size that is 0 there.
        return 0


def _saves_work(shapes: Sequence[Sequence[Any]], is_left: bool, known: Known) -> bool:
    """Work is linear in each size, so the ends of their ranges decide."""
    for sizes in _extremes([dim for shape in shapes for dim in shape], known, least=1):
        a, b, c = ([max(_extent(dim, sizes), 1) for dim in shape] for shape in shapes)
        a, c = [1, *a] if len(a) == 1 else a, [*c, 1] if len(c) == 1 else c
        left, right = _work(a, b) + _work(_shape(a, b), c), _work(b, c) + _work(a, _shape(b, c))
        if left <= right if is_left else right <= left:
            return False
    return True


def _extremes(dims: Sequence[Any], known: Known, least: int) -> Iterator[dict[Any, int]]:
    """Each way to put the sizes in some dimensions at the ends of their ranges."""
    ranges: dict[Any, list[int]] = {v: [least, _LARGE] for dim in dims for v in variables_in(dim)}
    for bound in known.bounds:
        if bound.size in ranges:
            ranges[bound.size][bound.key == UPPER_BOUND] = max(bound.limit, least)
    return (dict(zip(ranges, corner, strict=True)) for corner in product(*ranges.values()))


def _shape(a: list[int], b: list[int]) -> list[int]:
    batch = [max(pair) for pair in zip_longest(a[-3::-1], b[-3::-1], fillvalue=1)]
    return [*reversed(batch), a[-2], b[-1]]


def _work(a: list[int], b: list[int]) -> int:
    return prod(_shape(a, b)) * a[-1]
