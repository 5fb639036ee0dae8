"""Running a function before and after a pass, and finding where its values part."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from rx.analysis import calls_operator_with, input_count
from rx.arith import variables_in
from rx.core import Binding, Function, erase_to_well_defined
from rx.ir import Array, Error, IRModule, Trait, UnknownNameError, UnsupportedError, dtype_of
from rx.runtime import ANY_SIZE, Interpreter, map_arrays, random_value

_MOST_SHOWN = 8
_NUMBER = re.compile(r"\s*-?\d[\d.]*(e[-+]\d+)?\s*")


class CannotCheck(Exception):
    """Why a function's results cannot be compared."""


class Trials(NamedTuple):
    sizes: tuple[int, ...]
    seed: int
    tolerance: float


class Inputs(NamedTuple):
    sizes: dict[str, int]
    values: dict[str, Any]

    def __str__(self) -> str:
        sizes = [f"{name}={size}" for name, size in self.sizes.items() if name != ANY_SIZE]
        lines = [f"inputs, with {', '.join(sizes)}:" if sizes else "inputs:"]
        lines += (f"  {name} = {_summary(value)}" for name, value in self.values.items())
        return "\n".join(lines[: _MOST_SHOWN + 1]) if self.values else "inputs: none"


class Difference(NamedTuple):
    binding: str | None
    description: str
    inputs: Inputs

    def __str__(self) -> str:
        return f"{self.description}\n{self.inputs}"


class _Outcome(NamedTuple):
    result: Any
    printed: str
    error: Exception | None


def first_difference(
    before: IRModule, after: IRModule, name: str, trials: Trials
) -> Difference | None:
    """How a function differs on the first inputs that show it, or None if none do."""
    old, new = before[name], after.by_name.get(name)
    if not isinstance(new, Function):
        if "global_symbol" not in old.attrs:
            return None  # Nothing could call it.
        raise CannotCheck("the pass removed it")
    comparison = _Comparison(before, after, name, trials.tolerance)
    failures = []
    has_run = False
    for number, size in enumerate(trials.sizes):
        for inputs in candidate_inputs(comparison.signature(), size, trials.seed, number):
            expected = _run(before, name, inputs.values.values())
            if expected.error is not None:
                failures.append(expected.error)
                continue
            if difference := comparison.difference(inputs, expected):
                return difference
            has_run = True
            break
    if not has_run:
        raise CannotCheck(_message(failures[0]) if failures else "no size fits its parameters")
    return None


def candidate_inputs(func: Function, size: int, seed: int, number: int) -> Iterator[Inputs]:
    """Inputs whose dimensions differ, which shows mixed-up axes, and then ones where they don't."""
    names = list(dict.fromkeys(v.name for p in func.params for v in variables_in(p.struct_info)))
    lowest, highest = (func.attrs.get(f"tir_var_{end}_bound", {}) for end in ("lower", "upper"))
    for step in (1, 0) if size > 1 and names[1:] else (0,):
        sizes = {ANY_SIZE: size}
        for position, name in enumerate(names):
            wanted = max(size + step * position, int(lowest.get(name, 0)))
            sizes[name] = min(wanted, int(highest.get(name, wanted)))
        random, flags = np.random.default_rng([seed % 2**64, number]), number
        values: dict[str, Any] = {}
        try:
            for param in func.params:
                value = random_value(param.name_hint, param.struct_info, sizes, random)
                if getattr(param.struct_info, "dtype", "") == "bool" and not np.ndim(value):
                    # Conditions count through their combinations, so that both arms run.
                    value, flags = np.array(flags % 2 == 1), flags // 2
                label = param.name_hint
                values[f"{label}#{len(values)}" if label in values else label] = value
        except UnsupportedError as error:
            raise CannotCheck(error.message) from None
        except Error:
            continue  # A dimension such as `n - 4` is negative at this size.
        yield Inputs(sizes, values)


def _run(mod: IRModule, name: str, args: Any, trace: _Trace | None = None) -> _Outcome:
    copies = map_arrays(tuple(args), np.copy)  # A function may overwrite its arguments.
    with redirect_stdout(StringIO()) as printed:
        try:
            result = (Interpreter(mod) if trace is None else _Tracer(mod, trace)).run(
                *copies, entry=name
            )
        except Exception as error:  # Registered functions may raise anything.
            return _Outcome(None, printed.getvalue(), error)
    return _Outcome(result, printed.getvalue(), None)


class _Comparison:
    def __init__(self, before: IRModule, after: IRModule, name: str, tolerance: float) -> None:
        self._before, self._after, self._name, self._tolerance = before, after, name, tolerance
        lifted = (f"{name}_transform_params", "transform_params")
        self._weight_transform = next(
            (other for other in lifted if other in after and other not in before), None
        )

    def signature(self) -> Function:
        """The function whose parameters say which inputs both versions accept."""
        old, new = self._before[self._name], self._after[self._name]
        if self._weight_transform is not None and "num_input" in old.attrs:
            return old  # type: ignore[no-any-return]
        if not _accepts(old, new):
            if _accepts(new, old):
                return old  # type: ignore[no-any-return]
            raise CannotCheck("the pass changed its parameters")
        return new  # type: ignore[no-any-return]

    def difference(self, inputs: Inputs, expected: _Outcome) -> Difference | None:
        args = tuple(inputs.values.values())
        actual = self._run_after(args)
        if isinstance(actual.error, (UnknownNameError, UnsupportedError)):
            raise CannotCheck(_message(actual.error))
        symptom = self._symptom(expected, actual)
        if symptom is None:
            return None
        old, new = _Trace(), _Trace()
        if self._symptom(expected, _run(self._before, self._name, args, old)):
            raise CannotCheck("it gives other results each time that it runs")
        self._run_after(args, new)
        for binding, was, now in new.paired_with(old):
            if mismatch := value_mismatch(was, now, self._tolerance):
                name = binding.var.name_hint
                value = binding.value.script(abbreviate=True).splitlines()[-1]
                cause = f"the first binding that differs is `{name} = {value}`: {mismatch}"
                return Difference(name, f"{cause}\n{symptom}", inputs)
        return Difference(None, symptom, inputs)

    def _run_after(self, args: tuple[Any, ...], trace: _Trace | None = None) -> _Outcome:
        old = self._before[self._name]
        if self._weight_transform is not None and "num_input" in old.attrs:
            split = input_count(old)
            weights = _run(self._after, self._weight_transform, [args[split:]], trace)
            if weights.error is not None:
                return weights
            args = (*args[:split], *weights.result)
        return _run(self._after, self._name, args, trace)

    def _symptom(self, expected: _Outcome, actual: _Outcome) -> str | None:
        if actual.error is not None:
            return f"it now fails: {_message(actual.error)}"
        if mismatch := value_mismatch(expected.result, actual.result, self._tolerance):
            return f"in the result, {mismatch}"
        # Rounding may change the digits, so only the other text counts.
        was, now = (_NUMBER.sub("0", outcome.printed) for outcome in (expected, actual))
        if was != now:
            return f"it printed {expected.printed[:200]!r}, and now {actual.printed[:200]!r}"
        return None


def _accepts(general: Function, special: Function) -> bool:
    """Whether the arguments of one function may do for another."""
    if len(general.params) != len(special.params):
        return False
    return all(
        erase_to_well_defined(a.struct_info).is_base_of(erase_to_well_defined(b.struct_info))
        for a, b in zip(general.params, special.params, strict=True)
    )


class _Tracer(Interpreter):
    def __init__(self, mod: IRModule, trace: _Trace) -> None:
        super().__init__(mod)
        self._trace = trace

    def bind(self, binding: Binding, value: Any) -> Any:
        if not calls_operator_with(Trait.ALLOCATES, binding.value):  # It may hold anything.
            self._trace.steps.append((binding, map_arrays(value, np.copy)))
        return value


class _Trace:
    """The value of each binding, each time that it runs."""

    def __init__(self) -> None:
        self.steps: list[tuple[Binding, Any]] = []

    def paired_with(self, earlier: _Trace) -> Iterator[tuple[Binding, Any, Any]]:
        """Each binding with its earlier value and its own. Rebuilt variables pair by name."""
        ids = [{binding.var.vid for binding, _ in trace.steps} for trace in (self, earlier)]
        kept = ids[0] & ids[1]

        def keyed(trace: _Trace) -> Iterator[tuple[Any, Binding, Any]]:
            times: Counter[object] = Counter()
            for binding, value in trace.steps:
                key = binding.var.vid if kept else binding.var.name_hint
                times[key] += 1
                yield (key, times[key]), binding, value

        old_values = {key: value for key, _, value in keyed(earlier)}
        return ((b, old_values[key], value) for key, b, value in keyed(self) if key in old_values)


def value_mismatch(was: Any, now: Any, tolerance: float) -> str | None:
    if isinstance(was, tuple) and isinstance(now, tuple) and len(was) == len(now):
        for index, pair in enumerate(zip(was, now, strict=True)):
            if mismatch := value_mismatch(*pair, tolerance):
                return f"field {index}: {mismatch}"
        return None
    numeric = (np.ndarray, np.generic, int, float)
    if isinstance(was, numeric) and isinstance(now, numeric):
        old, new = np.asarray(was), np.asarray(now)
        if (old.shape, old.dtype) == (new.shape, new.dtype):
            return _element_mismatch(old, new, tolerance)
    elif not isinstance(was, (*numeric, tuple, str)) or (isinstance(now, str) and was == now):
        return None  # Functions and foreign objects cannot be compared.
    return f"{_summary(was)} became {_summary(now)}"


def _element_mismatch(old: Array, new: Array, tolerance: float) -> str | None:
    if dtype_of(old).is_float:
        last_place = float(ml_dtypes.finfo(old.dtype).eps)  # type: ignore[no-untyped-call]
        relative = max(tolerance, 16 * last_place)
        wide = old.astype("float64")
        finite = np.abs(wide[np.isfinite(wide)])
        # A sum that cancels keeps the error of its terms, which are of about the usual size.
        usual = max(float(np.median(finite)) if finite.size else 0.0, 0.1)
        differs = ~np.isclose(new.astype("float64"), wide, relative, relative * usual, True)
    else:
        differs = old != new
    if not differs.any():
        return None
    index = np.unravel_index(np.argmax(differs), old.shape)
    change = f"{old[index]!s} became {new[index]!s}"
    if not old.ndim:
        return change
    return f"{change} at {list(map(int, index))} ({differs.sum()} of {old.size} elements differ)"


def _summary(value: Any) -> str:
    if isinstance(value, np.ndarray):
        shown = ", ".join(map(str, value.flat[:_MOST_SHOWN]))
        return f"{value.dtype} {value.shape} [{shown}{', ...' * (value.size > _MOST_SHOWN)}]"
    return f"({', '.join(map(_summary, value))})" if isinstance(value, tuple) else repr(value)


def _message(error: Exception) -> str:
    return error.message if isinstance(error, Error) else f"{type(error).__name__}: {error}"
