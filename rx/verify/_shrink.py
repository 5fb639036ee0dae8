"""Making inputs that show a difference as small and plain as they can be."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from rx.core import Function
from rx.ir import Array, dtype_of
from rx.verify._inputs import Inputs, filled

_WORK, _WORK_OF_A_NODE = 4_000_000, 400  # in elements


def simplest(
    function: Function, inputs: Inputs, still_differs: Callable[[Inputs], object], nodes: int
) -> Inputs:
    """`nodes` is the size of the programs, which bounds how often they may run."""
    spent = 0
    while inputs.arrays is not None:
        for candidate in filter(None, _simpler(function, inputs)):
            spent += nodes * _WORK_OF_A_NODE + sum(array.size for array in candidate.arrays or ())
            if spent > _WORK:
                return inputs
            if still_differs(candidate):
                inputs = candidate
                break
        else:
            break
    return inputs


def _simpler(function: Function, inputs: Inputs) -> Iterator[Inputs | None]:
    arrays = inputs.arrays or []

    def made_of(parts: list[Array], sizes: dict[str, int], at_end: bool) -> Inputs | None:
        remaining = iter(parts)

        def cropped(shape: tuple[int, ...], _: object) -> Array:
            array = next(remaining)
            pairs = zip(array.shape, shape, strict=True)
            return array[
                tuple(slice(old - new, None) if at_end else slice(new) for old, new in pairs)
            ]

        found = filled(function, sizes, cropped)
        is_smaller = found and sum(x.size for x in found.arrays or ()) < sum(x.size for x in arrays)
        return found if is_smaller or sizes is inputs.sizes else None

    for name, size in inputs.sizes.items():
        for smaller in dict.fromkeys(
            (1, (size + 1) // 2, size * 3 // 4, size * 15 // 16, size - 1)
        ):
            for at_end in (False, True) if 0 < smaller < size else ():
                yield made_of(arrays, inputs.sizes | {name: smaller}, at_end)
    for position, array in enumerate(arrays):
        for plainer in _plainer(array):
            parts = [*arrays[:position], plainer, *arrays[position + 1 :]]
            yield made_of(parts, inputs.sizes, False)


def _plainer(array: Array) -> Iterator[Array]:
    """Arrays that are surely plainer, so that the search ends."""
    used = np.flatnonzero(array)
    for part in (used, *np.array_split(used, 2)) if used.size > 1 else [used] * used.size:
        zeroed = array.copy()
        zeroed.flat[part] = 0
        yield zeroed
    if (array.flat[used] != 1).any():
        yield np.asarray(array != 0).astype(array.dtype)
    if dtype_of(array).is_float:
        for digits in (0, 1, 3):
            rounded = np.round(array.astype("float64"), digits).astype(array.dtype)
            if (rounded == array).all():
                break
            yield np.asarray(rounded)
    if array.dtype != bool and (largest := np.abs(array.astype("float64")).max(initial=0)) > 2:
        for bound in (4, 16, 100):
            if bound < largest < np.inf:
                yield np.asarray(np.fmod(array, np.array(bound).astype(array.dtype)))
        if largest < np.inf:
            yield np.asarray(np.trunc(array / 2)).astype(array.dtype)
