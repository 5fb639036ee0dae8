"""Looking for inputs on which two programs differ, and for the binding where they part."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral, Real
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from rx.core import Function, erase_to_well_defined
from rx.ir import (
    ArgumentError,
    Array,
    IRModule,
    Op,
    UnknownNameError,
    UnsupportedError,
    check_callback,
    dtype_of,
)
from rx.verify._inputs import Inputs, Sampler, filled, given_inputs
from rx.verify._judge import Case, Judge
from rx.verify._programs import CannotCheck, Derive, Outcome, Program, message_of

_NUMBER = re.compile(r"\s*(-?\d[\d.]*(e[-+]\d+)?|-?\binf\b|\bnan\b)\s*")
_MADE_UP = re.compile(r"[gl]v\d*|_")  # Such a name means something else in another program.
_MOST_NODES_FOR_SOLVER = 400
_CHOOSING = re.compile(r"relax\.(.*equal|less|greater)")
_WORK, _WORK_OF_A_NODE = 4_000_000, 400  # in elements


@dataclass(frozen=True)
class Options:
    """The options of `verifying` and `assert_same_results`, which the manual describes."""

    sizes: Sequence[int] | None = None
    seed: int = 0
    tolerance: float = 0.0
    trials: int | None = None
    inputs: Any = None
    aggregate_error: float | None = None
    derive: Derive | None = None

    def __post_init__(self) -> None:
        listed = list(self.sizes) if isinstance(self.sizes, Iterable) else []
        are_sizes = listed and all(isinstance(size, Integral) and size >= 0 for size in listed)
        if not isinstance(self.seed, Integral):
            raise ArgumentError(f"`seed` must be an integer, not {self.seed!r}")
        if not (self.derive is None or callable(self.derive)):
            raise ArgumentError(f"`derive` must be a function, not {self.derive!r}")
        if self.sizes is not None and not are_sizes:
            raise ArgumentError(f"`sizes` must hold some sizes from 0 up, not {self.sizes!r}")
        object.__setattr__(self, "sizes", [*map(int, listed)] or None)  # It may be an iterator.
        if self.trials is not None and not (isinstance(self.trials, Integral) and self.trials > 0):
            raise ArgumentError(f"`trials` must be a count from 1 up, not {self.trials!r}")
        for name in ("tolerance", "aggregate_error"):
            if not (isinstance(bound := getattr(self, name) or 0, Real) and float(bound) >= 0):
                raise ArgumentError(f"`{name}` must be a number from 0 up, not {bound!r}")
        if self.inputs is not None and (self.sizes is not None or self.trials):
            raise ArgumentError("with `inputs`, `sizes` and `trials` have no meaning")
        if self.tolerance and self.aggregate_error is not None:
            raise ArgumentError("give `tolerance` or `aggregate_error`, not both")


class Difference(NamedTuple):
    binding: str | None
    description: str
    inputs: Inputs

    def __str__(self) -> str:
        return f"{self.description}\n{self.inputs}"


def first_difference(
    before: IRModule | Callable[..., Any], after: IRModule, name: str, options: Options
) -> Difference | None:
    """How a function differs, on the simplest inputs that were found to show it; or None."""
    if isinstance(before, IRModule) and not isinstance(after.by_name.get(name), Function):
        if "global_symbol" not in before[name].attrs:
            return None  # Nothing could call it.
        raise CannotCheck("the pass removed it")
    comparison = Comparison(before, after, name, options)
    return comparison.sampled() or comparison.first_of(comparison.suggested())


class Comparison:
    def __init__(
        self, before: IRModule | Callable[..., Any], after: IRModule, name: str, options: Options
    ) -> None:
        self._options, derive = options, options.derive
        self.signature: Function = after[name]  # Its parameters say which inputs both accept.
        lifted = None
        if isinstance(before, IRModule):
            old = before[name]
            if derive:
                check_callback(derive, "`derive`", *(param.name_hint for param in old.params))
            names = (f"{name}_transform_params", "transform_params") * ("num_input" in old.attrs)
            lifted = next(((n, old) for n in names if n in after and n not in before), None)
            if derive or lifted or not _accepts(old, self.signature):
                if not (derive or lifted or _accepts(self.signature, old)):
                    raise CannotCheck("the pass changed its parameters")
                self.signature = old
        elif derive:
            raise ArgumentError("`derive` needs a program to take the old parameters from")
        self.before, self.after = Program(before, name), Program(after, name, derive or lifted)
        bounds = options.tolerance, options.aggregate_error
        self._judge = Judge(self.before, self.after, *bounds, options.inputs is not None)

    def sampled(self) -> Difference | None:
        options, failure, has_run = self._options, None, False
        sampler = Sampler(self.signature, self.before, self.after, options.seed)
        trials: Iterable[Iterable[Inputs]] = (
            sampler.trials(options.sizes, options.trials, options.aggregate_error is not None)
            if options.inputs is None
            else [[inputs] for inputs in given_inputs(self.signature, options.inputs)]
        )
        for attempts in trials:
            for inputs in attempts:
                expected = self._expected(inputs)
                if expected.error is None:
                    sampler.ran(inputs)
                    if self._symptom(inputs, expected):
                        return self._explained(inputs)
                    has_run = True
                    break
                failure = failure or expected.error
                if options.inputs is not None or isinstance(failure, UnknownNameError):
                    raise self._cannot_run(expected.error)
        if not has_run:
            raise self._cannot_run(failure)
        return None

    def _cannot_run(self, error: Exception | None) -> CannotCheck:
        if error is None:
            return CannotCheck("no size fits its parameters")
        return CannotCheck(
            ("" if self.before.nodes else "the reference raised ") + message_of(error)
        )

    def suggested(self) -> Iterator[Inputs]:
        """What the solver finds quickly, where a comparison may single out a rare value."""
        nodes, options = self.before.nodes + self.after.nodes, self._options
        limits = options.sizes, options.trials, options.inputs, options.aggregate_error
        is_plain = all(limit is None for limit in limits)
        is_small = self.before.nodes and len(nodes) <= _MOST_NODES_FOR_SOLVER
        chooses = any(isinstance(node, Op) and _CHOOSING.fullmatch(node.name) for node in nodes)
        if is_plain and is_small and chooses and not self.after.derive and find_spec("z3"):
            from rx.verify._solving import suspects

            yield from suspects(self.before, self.after, self.signature)

    def first_of(self, candidates: Iterable[Inputs]) -> Difference | None:
        return next(map(self._explained, filter(self._differs, candidates)), None)

    def _expected(self, inputs: Inputs) -> Outcome:
        outcome = self.before.run(inputs.args)
        is_value = isinstance(outcome.result, (np.ndarray, np.generic, int, float, tuple, str))
        if not (is_value or outcome.error or self.before.nodes):
            raise CannotCheck(f"the reference returned `{outcome.result!r}`")
        return outcome

    def _differs(self, inputs: Inputs) -> str | None:
        expected = self._expected(inputs)
        return None if expected.error else self._symptom(inputs, expected)

    def _symptom(
        self, inputs: Inputs, expected: Outcome, actual: Outcome | None = None
    ) -> str | None:
        actual = actual or self.after.run(inputs.args)
        if isinstance(actual.error, (UnknownNameError, UnsupportedError)):
            raise CannotCheck(message_of(actual.error))
        if actual.error is not None:
            return f"it now fails: {message_of(actual.error)}"
        if mismatch := Case(self._judge, inputs.args).mismatch(expected.result, actual.result):
            return f"in the result, {mismatch}"
        # Rounding may change the digits, so only the other text counts.
        was, now = (_NUMBER.sub("0", outcome.printed) for outcome in (expected, actual))
        if was != now and self.before.nodes:
            return f"it printed {expected.printed[:200]!r}, and now {actual.printed[:200]!r}"
        return None

    def _explained(self, inputs: Inputs) -> Difference:
        first, second = (self.before.run(inputs.args) for _ in range(2))
        if second.error or not _is_identical(first.result, second.result):
            raise CannotCheck("it gives other results each time that it runs")
        if self._options.aggregate_error is None:  # Of a few elements, that would say little.
            size = len(self.before.nodes) + len(self.after.nodes)
            inputs = _simplest(self.signature, inputs, self._differs, size)
        old, new = (side.run(inputs.args, traced=True) for side in (self.before, self.after))
        if (symptom := self._symptom(inputs, old, new)) is None:
            raise CannotCheck("it gives other results each time that it runs")
        # Variables that a pass has rebuilt pair by name.
        kept = {b.var.vid for b, _ in old.steps} & {b.var.vid for b, _ in new.steps}
        key_of = attrgetter("var.vid" if kept else "var.name_hint")
        case = Case(self._judge, inputs.args, traced=True)
        earlier, later = old.by_key(key_of), new.by_key(key_of)
        tables: dict[int, Any] = {}  # By the `id` of each further run, which `case` keeps alive.
        if not kept and earlier.keys() != later.keys():
            earlier = {key: step for key, step in earlier.items() if not _MADE_UP.fullmatch(key[0])}
        for key, (binding, now) in later.items():

            def pick(run: Outcome, key: Any = key) -> Any:
                if id(run) not in tables:
                    tables[id(run)] = run.by_key(key_of)
                return tables[id(run)][key][1]

            if key in earlier and (mismatch := case.mismatch(earlier[key][1], now, pick)):
                name = binding.var.name_hint
                value = binding.value.script(abbreviate=True).splitlines()[-1]
                cause = f"the first binding that differs is `{name} = {value}`: {mismatch}"
                return Difference(name, f"{cause}\n{symptom}", inputs)
        return Difference(None, symptom, inputs)


def _is_identical(a: Any, b: Any) -> bool:
    if isinstance(a, tuple):
        return isinstance(b, tuple) and len(a) == len(b) and all(map(_is_identical, a, b))
    is_numeric = isinstance(a, (np.ndarray, np.generic, int, float))
    return not is_numeric or np.asarray(a).tobytes() == np.asarray(b).tobytes()


def _accepts(general: Function, special: Function) -> bool:
    """Whether the arguments of one function may do for another."""
    if len(general.params) != len(special.params):
        return False
    return all(
        erase_to_well_defined(a.struct_info).is_base_of(erase_to_well_defined(b.struct_info))
        for a, b in zip(general.params, special.params, strict=True)
    )


def _simplest(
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
            if not (np.isfinite(array) & (rounded != array)).any():
                break
            yield np.asarray(rounded)
    if array.dtype != bool and (largest := np.abs(array.astype("float64")).max(initial=0)) > 2:
        for bound in (4, 16, 100):
            if bound < largest < np.inf:
                yield np.asarray(np.fmod(array, np.array(bound).astype(array.dtype)))
        if largest < np.inf:
            yield np.asarray(np.trunc(array / 2)).astype(array.dtype)
