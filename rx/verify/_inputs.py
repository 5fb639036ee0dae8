"""Choosing the sizes and values to run two programs on, within a budget of work."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import count, cycle, islice
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rx.arith import evaluate, variables_in
from rx.arith.nodes import And, FloatImm, IntImm
from rx.core import (
    Binding,
    Call,
    Constant,
    Function,
    If,
    MatchCast,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    operator_name,
)
from rx.ir import (
    ArgumentError,
    Array,
    Attrs,
    DataType,
    Error,
    Op,
    Trait,
    UnsupportedError,
    post_order,
)
from rx.runtime import ANY_RANK, ANY_SIZE, made_up
from rx.tir import BufferLoad, For, While
from rx.verify._judge import MOST_SHOWN, summary
from rx.verify._programs import CannotCheck, Program
from rx.verify._values import FLOATS, Shape, Values

# Work is counted in elements, and not in time, so that a seed gives the same inputs everywhere.
_WORK, _WORK_OF_A_RUN, _WORK_OF_A_BINDING, _WORK_OF_A_KERNEL = 4_000_000, 400_000, 2_000, 30_000
_FEWEST_TRIALS, _MOST_TRIALS, _FAR_TRIALS = 4, 150, 3
_USUAL_SIZES = (2, 5, 8, 1, 0, 3, 12, 33, 300)
_FARTHEST_FIT = 2_048  # from a size to one that meets a requirement
_ROOM = 1_500  # elements of an input, where its values are what is being tried
_FILLING = 6, len(FLOATS) - 1  # The trials in which bools are all true, and floats ascend.
_LARGEST_COUNT = 40  # of an integer that may become a size, or a number of iterations
_GUARDS = ".isnan", ".isinf", ".isfinite"  # A program that asks is meant for such values.
Sizes = dict[str, int]


class Inputs(NamedTuple):
    sizes: Sizes
    values: dict[str, Any]  # By parameter.
    arrays: list[Array] | None = None  # What the values were made of, unless a user gave them.

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(self.values.values())

    def __str__(self) -> str:
        sizes = [f"{name}={size}" for name, size in self.sizes.items() if name[0] != ANY_SIZE]
        lines = [f"inputs, with {', '.join(sizes)}:" if sizes else "inputs:"]
        lines += (f"  {name} = {summary(value)}" for name, value in self.values.items())
        return "\n".join(lines[: MOST_SHOWN + 1]) if self.values else "inputs: none"


def _labels(function: Function) -> list[str]:
    labels: dict[str, None] = {}
    for name in (param.name_hint for param in function.params):
        labels[f"{name}#{len(labels)}" if name in labels else name] = None
    return list(labels)


def filled(function: Function, sizes: Sizes, fill: Any) -> Inputs | None:
    """Inputs whose arrays come from `fill(shape, dtype)`, or None if the sizes do not fit."""
    arrays: list[Array] = []
    lowest, highest = (function.attrs.get(f"tir_var_{end}_bound", {}) for end in ("lower", "upper"))
    sizes = {name: max(size, int(lowest.get(name, 0))) for name, size in sizes.items()}
    sizes = {name: min(size, int(highest.get(name, size))) for name, size in sizes.items()}

    def noted(shape: Shape, dtype: DataType) -> Array:
        arrays.append(np.asarray(fill(shape, dtype)).astype(dtype.numpy))
        return arrays[-1]

    try:
        values = [made_up(p.name_hint, p.struct_info, sizes, noted) for p in function.params]
    except UnsupportedError as error:
        raise CannotCheck(error.message) from None
    except Error:
        return None  # A dimension such as `n - 4` is negative.
    return Inputs(sizes, dict(zip(_labels(function), values, strict=True)), arrays)


def given_inputs(function: Function, given: Any) -> list[Inputs]:
    """A user's inputs: a tuple or dict of arguments, or a list of those."""
    labels = _labels(function)
    is_one = not isinstance(given, list) or (
        len(given) == len(labels) and not any(isinstance(x, (tuple, list, dict)) for x in given)
    )
    found = []
    for case in [given] if is_one else given:
        if not isinstance(case, Mapping):
            args = case if isinstance(case, (tuple, list)) else [case]
            case = dict(zip(labels, args, strict=True)) if len(args) == len(labels) else {"": 0}
        if case.keys() != set(labels):
            remedy = "give a list with a tuple, or a dict by name, for each run"
            raise ArgumentError(f"`inputs` must have a value for each of {labels}", remedy)
        found.append(Inputs({}, {label: case[label] for label in labels}))
    if not found:
        raise ArgumentError("`inputs` is empty, so nothing would be checked")
    return found


class Sampler:
    """Makes trials. A trial is a series of inputs, each for the case that the last did not run."""

    def __init__(self, function: Function, before: Program, after: Program, seed: int) -> None:
        self._function, self._seed = function, seed % 2**64
        self._old, self._new = before.nodes or after.nodes, after.nodes  # A Python one has none.
        self._nodes = before.nodes + after.nodes
        infos = [param.struct_info for param in function.params]
        self._shaped = [s for info in infos for s in post_order(info) if getattr(s, "dims", None)]
        self._names = list(dict.fromkeys(var.name for s in infos for var in variables_in(s)))
        self._lacks_rank = any(
            getattr(s, "ndim", 0) < 0 for info in infos for s in post_order(info)
        )
        self._good_sizes: Sizes | None = None
        self._sizes_run: list[Sizes] = []
        self._good_axis: int | None = None
        self._latest_axis: int | None = None

    def ran(self, inputs: Inputs) -> None:
        """Learn from the latest inputs, which the first program has accepted."""
        self._good_axis = self._latest_axis or self._good_axis
        self._sizes_run.append(inputs.sizes)
        if all(inputs.sizes.values()) and self._good_sizes is None:
            self._good_sizes = inputs.sizes

    def trials(
        self, sizes: Sequence[int] | None, most: int | None, is_mild: bool
    ) -> Iterator[Iterator[Inputs]]:
        plans = list(self._plans(sizes))
        plans = plans if sizes else [[self._fitted(plan[0]), *plan] for plan in plans]
        fewest, spent = max(_FEWEST_TRIALS, len(sizes or ())), 0
        # The first trials take their sizes in turn. Then every other one has room for rare values.
        turns = cycle(plans)
        for number in range(most or max(_MOST_TRIALS, fewest)):
            is_roomy = sizes is None and number >= _FEWEST_TRIALS and number % 2 and self._roomy
            choices = [self._roomy] if is_roomy else next(turns)
            spent += self._work(choices[0])
            if most is None and number >= fewest and spent > _WORK and self._good_sizes:
                break
            extra = [self._good_sizes] if self._good_sizes and number >= len(plans) else []
            yield self._attempts(number, [*choices, *extra], is_mild)
        if sizes is None and most is None:
            for far in islice(self._far_sizes(), _FAR_TRIALS):
                yield self._attempts(0, [self._fitted(far)], is_mild)
            if not is_mild:
                yield from self._past_new_dtypes()
        has_guard = any(isinstance(x, Op) and x.name.endswith(_GUARDS) for x in self._old)
        if has_guard and sizes is None and most is None and not is_mild:
            for odd in (np.nan, np.inf, -np.inf):
                yield self._changed(partial(_sprinkled, odd), 8)

    def _past_new_dtypes(self) -> Iterator[Iterator[Inputs]]:
        """Values and counts that are too large for a cast that only the new program has."""
        for is_from_float, target in sorted(_to_integers(self._new) - _to_integers(self._old)):
            if is_from_float and target.bits <= 32:
                yield self._changed(partial(np.multiply, 2.0 ** (target.bits + 1)), 32)
            elif target.bits <= 16:
                for name in self._names[:4]:
                    sizes = self._fitted(self._counting_from(3) | {name: 2**target.bits})
                    for number in _FILLING if self._work(sizes) <= _WORK_OF_A_RUN else ():
                        yield self._attempts(number, [sizes], is_mild=False)

    def _changed(self, change: Callable[[Array], Array], least_bits: int) -> Iterator[Inputs]:
        """Mild inputs, with a change to the floats."""

        def fill(shape: Shape, dtype: DataType) -> Any:
            mild = self._fill(0, None, True, positions, flags, shape, dtype)
            is_meant = dtype.is_float and dtype.bits >= least_bits
            return change(mild.astype("float64")) if is_meant else mild

        positions, flags = count(), count()
        for sizes in filter(None, (self._roomy, self._good_sizes)):
            yield from filter(None, [filled(self._function, sizes, fill)])

    # Sizes

    def _counting_from(self, size: int, step: int = 1) -> Sizes:
        rank = {ANY_RANK: (size + 1) % 4 if size <= 12 else 1} if self._lacks_rank else {}
        return {ANY_SIZE: size, **rank} | {
            name: size + step * i for i, name in enumerate(self._names)
        }

    def _plans(self, sizes: Sequence[int] | None) -> Iterator[list[Sizes]]:
        """Sizes that differ show mixed-up axes. Where those do not run, equal ones may."""
        for size in sizes or _USUAL_SIZES:
            plan = [self._counting_from(size, step) for step in ((1, 0) if size > 1 else (0,))]
            if sizes or size == 2 or self._is_affordable(plan[0]):
                yield plan
        mentioned = [int(c) for c in self.constants if 2 <= abs(c) <= 10**5 and c == int(c)]
        around = [abs(c) + more for more in (1, 0, -1) for c in mentioned[:8]]
        extents = [0, 1, 2, *around, *(2 * abs(c) + 2 for c in mentioned[:8]), 300, 2_500, 70_000]
        for size in () if sizes else dict.fromkeys(extents):
            for name in self._names[:4] or [ANY_SIZE]:
                plan = [self._counting_from(3) | {name: size}, self._counting_from(size, 0)]
                if plan := list(filter(self._is_affordable, plan)):
                    yield plan

    def _far_sizes(self) -> Iterator[Sizes]:
        """Sizes just past the constants that the usual trials did not reach."""
        for size in (int(abs(c)) + 2 for c in self.constants if abs(c) > 32 and c == int(c)):
            each = [self._counting_from(3) | {name: size} for name in self._names[:4]]
            for sizes in [*each, *[self._counting_from(size, 0)] * (len(each) > 1)]:
                long = [name for name, extent in sizes.items() if extent == size]
                is_new = not any(all(old[n] >= size for n in long) for old in self._sizes_run)
                if is_new and self._names and self._work(sizes) <= 2 * _WORK:
                    yield sizes

    @cached_property
    def _requirements(self) -> dict[str, list[Any]]:
        """What the old program requires of its sizes, each under the last one that it names."""
        infos = (call.args[1].struct_info_ for call in _calls_of("relax.require", self._old))
        pending = [value for sinfo in infos if (value := getattr(sinfo, "value", None)) is not None]
        found: dict[str, list[Any]] = {name: [] for name in self._names}
        while pending:
            if isinstance(claim := pending.pop(), And):
                pending += claim.a, claim.b
            elif (names := {var.name for var in variables_in(claim)}) and names <= found.keys():
                found[max(names, key=self._names.index)].append(claim)
        return {name: claims for name, claims in found.items() if claims}

    def _fitted(self, sizes: Sizes) -> Sizes:
        """Nearby sizes that meet the requirements, as far as moving one at a time gets there."""
        wanted = sizes
        for name, own in self._requirements.items():
            steps = (sign * step for step in range(_FARTHEST_FIT) for sign in (1, -1))
            near = (sizes | {name: sizes[name] + step} for step in steps if sizes[name] + step >= 0)
            sizes = next((s for s in near if all(_extents(own, s))), sizes)
        return sizes if sizes == wanted or self._work(sizes) <= 2 * _WORK else wanted

    @cached_property
    def _roomy(self) -> Sizes:
        ranks = (sum(not isinstance(dim, IntImm) for dim in sinfo.dims) for sinfo in self._shaped)
        side = int(_ROOM ** (1 / max(*ranks, 1, 1)))
        sizes = self._counting_from(max(side // 12 * 12, side // 4 * 4, 4), 0 if side > 99 else 2)
        sizes = self._fitted(sizes)
        return sizes if self._work(sizes) <= _WORK // 20 else {}

    def _is_affordable(self, sizes: Sizes) -> bool:
        return self._work(sizes) <= max(_WORK_OF_A_RUN, 5 * self._work(self._counting_from(2)))

    @cached_property
    def _tensors(self) -> list[tuple[Any, int]]:
        """Each distinct shape among the programs' values, with how many have it."""
        found: dict[Any, list[Any]] = {}
        bound = (node.var.struct_info_ for node in self._nodes if isinstance(node, Binding))
        for sinfo in (*self._shaped, *bound):
            if isinstance(sinfo, TensorStructInfo):
                found.setdefault(sinfo._normal_dims(), [sinfo.dims or (), 0])[1] += 1
        return [(dims, times) for dims, times in found.values()]

    @cached_property
    def _overhead(self) -> int:
        bindings = [node.value for node in self._nodes if isinstance(node, Binding)]
        ops = (getattr(value, "op", None) for value in bindings)
        kernels = sum(isinstance(op, Op) and op.has_trait(Trait.CALLS) for op in ops)
        return (len(bindings) + 5) * _WORK_OF_A_BINDING + kernels * _WORK_OF_A_KERNEL

    def _work(self, sizes: Sizes) -> int:
        elements = (prod(_extents(dims, sizes)) * times for dims, times in self._tensors)
        return self._overhead + sum(elements)

    # Values

    @cached_property
    def constants(self) -> list[float]:
        found: list[Any] = []
        for node in self._nodes:
            if isinstance(node, (IntImm, FloatImm)):
                found.append(node.value)
            elif isinstance(node, Constant) and prod(node.data.shape) <= 16:
                array = np.asarray(node.data).ravel()
                found += (array.astype("float64") if node.data.dtype.is_float else array).tolist()
            elif isinstance(node, Attrs):
                entries = node.entries.values()
                found += (x for v in entries for x in (v if isinstance(v, tuple) else [v]))
        numbers = (x for x in found if type(x) in (int, float) and abs(x) < 2**64)
        return list(dict.fromkeys(numbers))[:64]

    @cached_property
    def _counts_with_integers(self) -> bool:
        """Whether a large integer could ask for a huge tensor, or for a loop without end."""
        return any(map(_may_count, self._nodes))

    def _axes(self, sizes: Sizes) -> list[int]:
        """The lengths that integers may be indices into, longest first."""
        constants = (node.data.shape for node in self._nodes if isinstance(node, Constant))
        shapes = [*(_extents(sinfo.dims, sizes) for sinfo in self._shaped), *constants]
        lengths = sorted({n for shape in shapes for n in shape if n > 2}, reverse=True)
        return [*lengths[:5], *lengths[5:][-1:], 2, 1]

    def _attempts(self, number: int, choices: list[Sizes], is_mild: bool) -> Iterator[Inputs]:
        for position, sizes in enumerate(choices):
            axes = self._axes(sizes)
            is_long = max(sizes.values()) > 256 and sizes != self._roomy  # So try far indices.
            known = [self._good_axis] * (self._good_axis in axes[:-2])
            order = dict.fromkeys((*axes[:is_long], None, *known, *axes[:-2], 0, *axes[-2:]))
            for axis in order if sizes not in choices[:position] else ():
                self._latest_axis = axis
                fill = partial(self._fill, number, axis, is_mild, count(), count())
                if (inputs := filled(self._function, sizes, fill)) is None:
                    break
                yield inputs
                if not any(array.dtype.kind in "iu" for array in inputs.arrays or ()):
                    break

    def _fill(
        self,
        number: int,
        axis: int | None,
        is_mild: bool,
        positions: Iterator[int],
        flags: Iterator[int],
        shape: Shape,
        dtype: DataType,
    ) -> Any:
        """`axis` is how long an axis integers index, or 0 if they are to be divisors."""
        position, rounds = next(positions), number // len(FLOATS)
        # In some rounds all inputs draw the same numbers, and in others each has its own kind.
        stream = 0 if rounds % 4 == 3 and number % 3 == 0 else position
        values = Values(np.random.default_rng([self._seed, number, stream]), self.constants)
        kind = int(values.random.integers(1000)) if rounds % 2 and stream else number
        if dtype.is_bool and not shape:  # Conditions count through their combinations.
            return (number + number // 8) >> next(flags) % 8 & 1
        if dtype.is_bool:
            return values.between(0, 1, shape) < (0.5, 0.5, 0.1, 0.9, 0.5, 0, 1)[kind % 7]
        if dtype.is_float:
            return values.floats(0 if is_mild else kind, shape, dtype)
        if axis is not None:
            drawn = values.indices(axis, shape) if axis else values.random.integers(1, 4, shape)
        else:
            drawn = values.integers(0 if is_mild else kind, shape, dtype)
        return np.fmod(drawn, _LARGEST_COUNT) if self._counts_with_integers else drawn


def _sprinkled(odd: float, values: Array) -> Array:
    return np.where(values > 0, odd, values) if values.size > 2 else np.full_like(values, odd)


def _extents(dims: Sequence[Any], sizes: Sizes) -> list[int]:
    def extent(dim: Any) -> int:
        if dim is None:
            return sizes[ANY_SIZE]
        values = {var: sizes.get(var.name, sizes[ANY_SIZE]) for var in variables_in(dim)}
        try:
            return max(int(evaluate(dim, values)), 0)
        except Error:  # It divides by a size that is 0.
            return 0

    return list(map(extent, dims))


def _calls_of(name: str, nodes: Sequence[Any]) -> Iterator[Any]:
    return (x for x in nodes if operator_name(x) == name)


def _to_integers(nodes: Sequence[Any]) -> set[tuple[bool, DataType]]:
    """Of each cast to an integer, whether it is from a float, and its dtype."""
    casts = (call for call in _calls_of("relax.astype", nodes) if call.struct_info.dtype.is_int)
    return {(call.args[0].struct_info.dtype.is_float, call.struct_info.dtype) for call in casts}


def _may_count(node: Any) -> bool:
    if isinstance(node, Call) and isinstance(node.op, Op):
        result: Any = node.struct_info_
        operands = (arg.struct_info_ for arg in node.args)
        has_scalar = any(isinstance(x, PrimStructInfo) and x.value is None for x in operands)
        is_sizes = isinstance(result, ShapeStructInfo) and node.op.name != "relax.shape_of"
        is_unknown = hasattr(result, "dims") and result._all_dims() is None
        return is_unknown and (has_scalar or is_sizes or node.op.name == "relax.arange")
    if isinstance(node, If):  # It may end a recursion.
        return any(isinstance(x, Call) and not isinstance(x.op, Op) for x in post_order(node))
    if isinstance(node, For):
        return any(isinstance(part, BufferLoad) for part in post_order(node.extent))
    is_size = isinstance(node, MatchCast) and isinstance(node.struct_info, PrimStructInfo)
    return is_size or isinstance(node, While)
