"""The buffers and index maps that the steps on layouts are given."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from rx.arith import (
    Analyzer,
    all_of,
    builders,
    normal_form,
    refolded,
    substitute,
    to_expr,
    variables_in,
)
from rx.arith.nodes import IntImm, PrimExpr, Var
from rx.ir import KindError, ShapeError, UnsupportedError, count, rewrite
from rx.tir._buffer import Buffer
from rx.tir._index_map import IndexMap
from rx.tir._inspect import is_stable, operands, widest
from rx.tir._stmt import SBlockRealize
from rx.tir.analysis._accesses import Kernel
from rx.tir.analysis._sweep import Loop, Sweep
from rx.tir.schedule._base import chosen_buffer
from rx.tir.schedule._indices import conjunction
from rx.tir.schedule._tree import ScheduleError, name_of

MapLike: TypeAlias = IndexMap | Callable[..., Any]
WhichBuffer: TypeAlias = tuple[str, int] | str | Buffer


def named_buffer(realize: SBlockRealize, which: WhichBuffer) -> tuple[Buffer, tuple[str, int]]:
    """The buffer that a block uses, with its side ("read" or "write") and its position there."""
    sides = {"read": realize.block.reads, "write": realize.block.writes}
    if isinstance(which, (tuple, list)):
        if len(which) != 2 or which[0] not in sides:
            raise KindError(f'expected ("read", position) or ("write", position), got {which!r}')
        return chosen_buffer(realize, f"{which[0]}s", which[1])[0], (which[0], which[1])
    places = {
        region.buffer: (side, position)
        for side, regions in sides.items()
        for position, region in enumerate(regions)
    }
    found = [buffer for buffer in places if which is buffer or which == buffer.name]
    if len(found) != 1:
        raise ScheduleError(
            f"{name_of(realize)} uses {count(len(found), 'buffer')} known as "
            f"{getattr(which, 'name', which)!r}",
            f"choose from {', '.join(f'{place}: {b.name}' for b, place in places.items())}",
        )
    return found[0], places[found[0]]


def as_map(given: MapLike, extents: Sequence[PrimExpr]) -> tuple[IndexMap, list[int]]:
    """A map over these extents, in their dtype, and its axis separators."""
    separators: list[int] = []
    if not isinstance(given, IndexMap):
        if not callable(given):
            raise KindError(f"expected a function such as `lambda i, j: (j, i)`, got {given!r}")
        given, separators = IndexMap.from_func_with_separators(
            given, len(extents), index_dtype=widest(extents)
        )
    if len(given.initial_indices) != len(extents):
        raise ScheduleError(
            f"`{given}` takes {count(len(given.initial_indices), 'dimension')}, "
            f"but there are {len(extents)}"
        )
    return given, separators


def map_over(
    kernel: Kernel, given: MapLike, extents: Sequence[PrimExpr], samples: Mapping[Var, int]
) -> tuple[IndexMap, list[int]]:
    """As `as_map`, with the samples written out, and fitted to the kernel."""
    index_map, separators = as_map(given, extents)
    return _fitted(kernel, substitute(index_map, samples), widest(extents)), separators


def _fitted(kernel: Kernel, index_map: IndexMap, dtype: str) -> IndexMap:
    """A map that computes integers in this dtype, from its indices and the kernel's sizes."""

    def change(old: Any, new: Any) -> Any:
        if isinstance(new, IntImm) and new.dtype.is_int:
            return builders.const(new.value, dtype)
        return new if new is old else refolded(new)

    own = [Var(var.name, dtype) for var in index_map.initial_indices]
    indices = [rewrite(index, change, operands) for index in values_at(kernel, index_map, own)]
    if not is_stable(*indices) or not all(index.dtype.is_int for index in indices):
        raise ScheduleError(f"`{index_map}` must compute integers from its indices and sizes")
    inverse = index_map.inverse_index_map
    inverse = inverse and _fitted(kernel, inverse._replace(inverse_index_map=None), dtype)
    return IndexMap(own, indices, inverse)


def values_at(kernel: Kernel, index_map: IndexMap, point: Sequence[Var]) -> list[PrimExpr]:
    """What a map gives. Its free variables are the kernel's sizes, which a trace knows by name."""
    func, given = kernel.func, dict(zip(index_map.initial_indices, point, strict=True))
    sizes = [
        *func.params,
        *(v for buffer in func.buffer_map.values() for v in variables_in(buffer)),
    ]

    def change(old: Any, new: Any) -> Any:
        if isinstance(old, Var):
            return given[old] if old in given else _namesake(old, sizes)
        return new if new is old else refolded(new)

    return [rewrite(index, change, operands) for index in index_map.final_indices]


def _namesake(var: Var, known: Sequence[Var]) -> Var:
    found = {v for v in known if v is var} or {v for v in known if v.name == var.name}
    if len(found) != 1:
        raise ScheduleError(f"`{var.name}` is not one of the kernel's sizes")
    return found.pop()


def inverted(
    kernel: Kernel, index_map: IndexMap, extents: Sequence[PrimExpr], remedy: str = ""
) -> tuple[IndexMap, PrimExpr]:
    """The proved inverse of a map, and the condition on its indices that holds in the padding."""
    analyzer = Analyzer()
    sizes = conjunction(to_expr(size) >= 0 for size in kernel.sizes)
    with analyzer.constraint_scope(sizes), _as_refusal(remedy):
        return index_map.non_surjective_inverse(extents, analyzer)


def mapped_shape(
    kernel: Kernel, index_map: IndexMap, extents: Sequence[PrimExpr]
) -> list[PrimExpr]:
    """The new shape, once it is proved to hold every index."""
    with _as_refusal():
        shape = index_map.map_shape(extents)
    counters = (var._atom for var in index_map.initial_indices)
    loops = list(map(Loop, counters, map(normal_form, extents)))
    for index, size in zip(index_map.final_indices, shape, strict=True):
        sweep = Sweep((), loops, [normal_form(index)], (), kernel.sizes)
        (value,), facts = sweep.values, sweep.facts()
        bounds = filter(None, [(value, value), sweep.hull(value)])
        if not any(facts.proves(all_of([a >= 0, b < normal_form(size)])) for a, b in bounds):
            raise ScheduleError(f"the index `{index}` may not stay from 0 to below `{size}`")
    return shape


@contextmanager
def _as_refusal(remedy: str = "") -> Iterator[None]:
    try:
        yield
    except (ShapeError, UnsupportedError) as error:
        raise ScheduleError(error.message, remedy) from None
