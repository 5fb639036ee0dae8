"""Checking a function's gradients against finite differences, both in float64."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from rx import op
from rx.analysis import function_in
from rx.arith import variables_in
from rx.core import (
    DataflowBlock,
    Expr,
    Function,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    builder_over,
)
from rx.ir import ArgumentError, Array, IRModule, dtype_of
from rx.runtime import ANY_SIZE, from_host, map_arrays
from rx.transform import grad, wanted_variables
from rx.verify._inputs import Inputs, filled, given_inputs
from rx.verify._programs import Program, epsilon, in_float64, message_of, precise
from rx.verify._refute import Options

_MOST_ELEMENTS = 16  # of each input, in each trial
_RANGES = ((-2, 2), (0.1, 0.9), (1.1, 3))
_HOLDERS = (TensorStructInfo, TupleStructInfo)


def assert_gradients(
    function: Function | IRModule | type,
    wrt: Any = None,
    *,
    entry: str | None = None,
    inputs: Any = None,
    sizes: Sequence[int] = (2, 3),
    seed: int = 0,
    tolerance: float | None = None,
) -> None:
    """Assert that `rx.grad` agrees with how the results move when an input does.

    Results of any shape are summed with random weights. A point on a kink is passed over.

    wrt: Parameters, as `rx.grad` takes them. By default, all that hold floats.
    inputs: As for `assert_same_results`. By default, sizes count up from each of `sizes`.
    tolerance: Relative to the largest element of a gradient.
    """
    __tracebackhide__ = True
    module, func = function_in(function, entry)
    options = Options(sizes, seed, tolerance or 0)  # It checks them.
    params = list(func.params)
    if wrt is None:
        wrt = [at for at, param in enumerate(params) if op.may_be_float(param.struct_info)]
        wrt = [at for at in wrt if isinstance(params[at].struct_info, _HOLDERS)]
    positions = {param.vid: at for at, param in enumerate(params)}
    places = [positions.get(var.vid, -1) for var in wanted_variables(func, wrt)]
    if -1 in places:
        raise ArgumentError("only parameters can be moved, so `wrt` may name no other variable")
    check = _Check(module, func, places, np.random.default_rng(seed))
    trials = check.made_up(options.sizes or ()) if inputs is None else given_inputs(func, inputs)
    compared = sum(check.compare(trial, places, tolerance) for trial in trials)
    if not compared:
        remedy = "give `inputs` at which it runs, and is finite and smooth"
        raise ArgumentError(f"no gradient could be checked{check.failure}", remedy)


def _float_tensors(value: Expr) -> Iterator[Expr]:
    sinfo = op.info(value)
    if isinstance(sinfo, TupleStructInfo):
        for field in op.fields(value):
            yield from _float_tensors(field)
    elif isinstance(sinfo, TensorStructInfo) and sinfo.dtype.is_float:
        yield value


def _float_arrays(value: Any) -> list[Array]:
    found: list[Array] = []
    map_arrays(value, found.append)
    return [array for array in found if dtype_of(array).is_float]


def _weighted(module: IRModule, func: Function) -> IRModule:
    """The module with `weighted`, which sums the float results, each times a parameter."""
    module = module.clone()
    bb, results = builder_over(module), list(_float_tensors(func.body.body))
    if not results:
        raise ArgumentError("the function returns no floats, so it has no gradient")
    weights = [Var("w", TensorStructInfo(None, "float64", ndim=op.info(x).ndim)) for x in results]
    with bb.function("weighted", [*func.params, *weights], pure=func.is_pure):
        for block in func.body.blocks:
            with bb.dataflow() if isinstance(block, DataflowBlock) else nullcontext():
                for binding in block.bindings:
                    bb.append(binding)
        terms = []
        for result, weight in zip(results, weights, strict=True):
            wide = op.with_named_sizes(bb, bb.emit(op.astype(result, "float64")))
            terms.append(op.sum(op.multiply(wide, bb.match_cast(weight, wide.struct_info))))
        bb.emit_func_output(op.sum(op.stack(terms)))
    return module


def _is_finite(arrays: Sequence[Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


class _Check:
    def __init__(self, module: IRModule, func: Function, wrt: Sequence[Any], random: Any) -> None:
        self._func, self._random, self.failure = func, random, ""
        plain = Program(IRModule({**module.by_name, "plain": func}), "plain")
        dtypes: Any = (getattr(getattr(x, "struct_info_", x), "dtype", "") for x in plain.nodes)
        self._working = {dtype for dtype in dtypes if dtype and dtype.is_float}
        gradient = grad(_weighted(module, func), list(wrt), entry="weighted")
        programs = [plain, Program(gradient, "weighted")]
        wide = [found for program in programs if (found := precise(program, self._working))]
        self._is_wide = len(wide) == len(programs)
        self._value, self._gradient = wide if self._is_wide else programs

    def made_up(self, sizes: Sequence[int]) -> Iterator[Inputs]:
        infos = (param.struct_info for param in self._func.params)
        names = list(dict.fromkeys(var.name for sinfo in infos for var in variables_in(sinfo)))
        for size in sizes:
            plans = (
                {n: size + step * i for i, n in enumerate([*names, ANY_SIZE])} for step in (1, 0)
            )
            attempts = (filled(self._func, plan, self._fill(*r)) for plan in plans for r in _RANGES)
            runs = [
                (x, found) for x in attempts if x and (found := self._results(x.args)) is not None
            ]
            if runs:  # The first that is inside the function's domain, if any is.
                yield max(runs, key=lambda run: _is_finite(run[1]))[0]

    def _fill(self, low: float, high: float) -> Any:
        random = self._random
        return lambda shape, dtype: (
            random.uniform(low, high, shape) if dtype.is_float else random.integers(2, size=shape)
        )

    def _results(self, args: Sequence[Any]) -> list[Array] | None:
        outcome = self._value.run(args)
        self.failure = f": {message_of(outcome.error)}" if outcome.error else self.failure
        return None if outcome.error else _float_arrays(in_float64(outcome.result))

    def compare(self, inputs: Inputs, places: Sequence[int], tolerance: float | None) -> int:
        """How many elements' gradients were compared."""
        __tracebackhide__ = True
        args = map_arrays(from_host(inputs.args), np.array)
        args = in_float64(args) if self._is_wide else args
        if (results := self._results(args)) is None:
            return 0
        weights = [np.where(np.isfinite(x), self._random.normal(size=x.shape), 0) for x in results]
        outcome = self._gradient.run((*args, *weights))
        if outcome.error:
            raise outcome.error
        coarsest = max((epsilon(dtype.numpy) for dtype in self._working), default=0)
        step = 1e-6 if self._is_wide else coarsest ** (1 / 3)
        tolerance = tolerance or max(1e-5, 16 * coarsest, 0 if self._is_wide else 10 * step)

        def total(array: Array, index: Any, by: float) -> float:
            old = array[index].copy()
            array[index] = old + by
            moved, array[index] = self._results(args), old
            pairs = zip(moved or (), results, weights, strict=False)
            return (
                sum((new[w != 0] - was[w != 0]) @ w[w != 0] for new, was, w in pairs)
                if moved
                else np.nan
            )

        compared = 0
        for place, gradients in zip(places, outcome.result, strict=True):
            name = self._func.params[place].name_hint
            for array, found in zip(*map(_float_arrays, (args[place], gradients)), strict=True):
                if found.shape != array.shape:
                    raise AssertionError(
                        f"`{name}` is {array.shape}, and its gradient {found.shape}"
                    )
                allowed = tolerance * np.abs(found[np.isfinite(found)]).max(initial=0) + 1e-7
                for flat in self._random.permutation(array.size)[:_MOST_ELEMENTS]:
                    index = np.unravel_index(flat, array.shape)
                    is_defined = np.isfinite(found[index]) or _is_finite(results)
                    if not (is_defined and np.isfinite(array[index])):
                        continue
                    by = step * max(1, abs(float(array[index])))
                    right, left = total(array, index, by) / by, total(array, index, -by) / -by
                    slope, bend = (right + left) / 2, abs(right - left)
                    if not bend <= max(0.01, 10 * step) * abs(slope) + 100 * step:
                        continue
                    if not abs(found[index] - slope) <= allowed + tolerance * abs(slope) + bend:
                        if abs(total(array, index, by / 2) / by) > 0.9 * abs(right) > 0:
                            continue  # Half the step rises as far: it is a jump, as in `sign`.
                        raise AssertionError(
                            f"the gradient of `{name}` at {list(map(int, index))} is "
                            f"{found[index]:.6g}, but finite differences give {slope:.6g}\n{inputs}"
                        )
                    compared += 1
        return compared
