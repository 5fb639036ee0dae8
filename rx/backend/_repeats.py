"""Short cuts for the calls that a model makes again and again on arrays of the same shapes.

The first time, the interpreter makes the call with all its checks. A repeat only compares each
array with what that one had, and declines if any differs. It trusts what an earlier repeat made.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rx.analysis import uses
from rx.arith import variables_in
from rx.backend._executable import Executable
from rx.backend._interpreter import Instrumented
from rx.core import (
    Constant,
    Id,
    ShapeExpr,
    ShapeStructInfo,
    Tuple,
    Var,
    scalars_in,
    shapes_in,
    tensor_info,
)
from rx.ir import Array, Error, GlobalVar, Trait, dtype_of
from rx.op import definition_of
from rx.runtime import Scope, Step, filling
from rx.tir import PrimFunc
from rx.tir.analysis import Filling

_MOST_REPEATS = 64  # For each call.
_PLAIN = 0x101  # NumPy's flags for an array that is aligned and in C order.
Layout = tuple[tuple[int, ...], Any, int]  # A shape, a dtype, and the flags that must be set.


class Repeat(NamedTuple):
    perform: Callable[[Scope], Any]
    reads: Sequence[tuple[Id, Layout]] = ()
    result: Layout | None = None


class _BySizes(dict[tuple[Any, ...], Any]):
    """What has been learnt about some steps, for each value of the sizes in their shapes."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        calls = (step.binding.value for step in steps if step.operator is not None)
        self._sizes = list(dict.fromkeys(size for call in calls for size in _sizes_in(call)))

    def key(self, scope: Scope) -> tuple[Any, ...]:
        return tuple(map(scope.get, self._sizes))

    def keep(self, key: tuple[Any, ...], learnt: Any) -> None:
        if len(self) >= _MOST_REPEATS:
            self.clear()
        if None not in key:
            self[key] = learnt


class Repeating(Instrumented):
    def __init__(self, executable: Executable) -> None:
        super().__init__(executable)
        # For each plan, the runs of steps in which no size gets a value; and for each step, itself.
        self._runs: dict[int, list[_BySizes]] = {}
        self._alone: dict[int, _BySizes] = {}

    def _steps(self, plan: Any, scope: Scope) -> Iterator[Step]:
        if self.instrument is not None:
            yield from plan.steps
            return
        if id(plan) not in self._runs:
            self._alone |= {id(step): _BySizes([step]) for step in plan.steps}
            self._runs[id(plan)] = list(map(_BySizes, _runs_of(plan.steps)))
        for run in self._runs[id(plan)]:
            repeats = run.get(key := run.key(scope))
            if repeats is not None:
                yield from self._declined(run.steps, repeats, scope)
            else:
                run.keep(key, (yield from self._learning(run.steps, scope)))

    def _declined(
        self, steps: Sequence[Step], repeats: Sequence[Repeat | None], scope: Scope
    ) -> Iterator[Step]:
        """Take the steps that can be repeated, and yield the others."""
        for step, repeat in zip(steps, repeats, strict=True):
            if repeat is None or (repeat.reads and not _all_fit(repeat.reads, scope)):
                yield step
                continue
            try:
                scope[step.binding.var.vid] = repeat.perform(scope)
            except Error as error:
                raise self._at_step(error, step) from error.__cause__
            for vid in step.last_uses:
                scope.pop(vid, None)

    def _learning(self, steps: Sequence[Step], scope: Scope) -> Any:
        """Yield steps, but for those that their own sizes allow to repeat. Give all repeats."""
        repeats = []
        made: dict[Id, Layout | None] = {}
        for step in steps:
            known, vid = self._alone[id(step)], step.binding.var.vid
            if (
                (key := known.key(scope)) in known
                or step.operator is None
                or step.claim is not None
            ):
                repeat = known.get(key)
                yield from self._declined([step], [repeat], scope)
            else:
                operands = {var.vid: scope.get(var.vid) for var in uses(step.binding.value)}
                yield step
                repeat = self._learn(step, ChainMap(operands, scope), scope.get(vid))
                known.keep(key, repeat)
            if repeat is not None:
                doubts = [read for read in repeat.reads if made.get(read[0]) != read[1]]
                # Should it decline, the interpreter gives the same layout, unless that is a view's.
                is_sure = not doubts or not step.binding.value.op.has_trait(Trait.RESHAPES)  # type: ignore[attr-defined]
                made[vid] = repeat.result if is_sure else None
                repeat = repeat._replace(reads=doubts)
            repeats.append(repeat)
        return repeats

    def _learn(self, step: Step, scope: Any, value: Any) -> Repeat | None:
        call: Any = step.binding.value
        if value is None or step.binding.var.vid in self._overwritten:
            return None
        if call.op.name == "relax.call_tir" and isinstance(call.args[1], Tuple):
            return self._kernel_call(call, scope, value)
        if call.op.name == "relax.call_dps_packed" and type(value) is np.ndarray:
            return self._packed_call(call, value.shape, value.dtype)
        is_view = call.op.has_trait(Trait.VIEW) and not call.op.has_trait(Trait.ALIAS)
        if is_view and type(value) is np.ndarray and not any(map(uses, call.args[1:])):
            return self._view(call, scope, value)
        return None

    def _view(self, call: Any, scope: Scope, value: Array) -> Repeat | None:
        source, shape, definition = call.args[0], value.shape, definition_of(call.op)
        if not (isinstance(source, Var) and shape and definition and definition.is_built_in):
            return None
        vid, before = source.vid, _layout(scope[source.vid])
        if call.op.has_trait(Trait.RESHAPES):
            after = shape, *before[1:]
            return Repeat(lambda scope: scope[vid].reshape(shape), [(vid, before)], after)
        fixed = [self._value(arg, scope) for arg in call.args[1:]]
        result, run = tensor_info(shape, dtype_of(value)), definition.on_arrays
        return Repeat(lambda scope: run(call, [scope[vid], *fixed], result), [(vid, before)])

    def _packed_call(self, call: Any, shape: tuple[int, ...], dtype: Any) -> Repeat:
        callee, given = call.args

        def perform(scope: Scope) -> Array:
            self._value(callee, scope)(*self._value(given, scope), out := np.zeros(shape, dtype))
            return out

        return Repeat(perform)

    def _kernel_call(self, call: Any, scope: Scope, value: Any) -> Repeat | None:
        callee, given, *rest = call.args
        kernel, is_tuple = self.module[callee], isinstance(value, tuple)
        is_simple = all(isinstance(field, (Var, Constant)) for field in given.fields)
        if not is_simple or not all(isinstance(shape, ShapeExpr) for shape in rest):
            return None
        inputs = [self._value(field, scope) for field in given.fields]
        outputs = list(value) if is_tuple else [value]
        if not isinstance(kernel, PrimFunc) or not all(map(_is_plain, inputs)):
            return None
        sizes = [size for shape in rest for size in self._value(shape, scope)]
        launch = self.executable.launch_for(kernel := self._linked(kernel), inputs, outputs, sizes)
        if launch is None:
            return None
        pairs = list(zip(given.fields, inputs, strict=True))
        fixed = [None if isinstance(field, Var) else array for field, array in pairs]
        places = [(n, field.vid) for n, field in enumerate(given.fields) if isinstance(field, Var)]
        writes = [
            (np.empty if filling(kernel, n) is Filling.WHOLE else np.zeros, x.shape, x.dtype)
            for n, x in enumerate(outputs, len(inputs))
        ]

        def perform(scope: Scope) -> Any:
            arrays = fixed.copy()
            for position, vid in places:
                arrays[position] = scope[vid]
            for make, shape, dtype in writes:
                arrays.append(make(shape, dtype))
            launch(arrays)
            return tuple(arrays[len(fixed) :]) if is_tuple else arrays[-1]

        reads = [(vid, _layout(inputs[position])) for position, vid in places]
        return Repeat(perform, reads, None if is_tuple else _layout(value))


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and value.flags.num & _PLAIN == _PLAIN


def _layout(array: Array) -> Layout:
    return array.shape, array.dtype, _PLAIN * _is_plain(array)


def _all_fit(reads: Sequence[tuple[Id, Layout]], scope: Scope) -> bool:
    for vid, (shape, dtype, flags) in reads:
        array = scope[vid]
        if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
            return False
        if array.flags.num & flags != flags:
            return False
    return True


def _runs_of(steps: Sequence[Step]) -> list[list[Step]]:
    runs: list[list[Step]] = [[]]
    for step in steps:
        runs[-1].append(step)
        if step.claim is not None or isinstance(step.binding.var.struct_info_, ShapeStructInfo):
            runs.append([])
    return [run for run in runs if run]


def _sizes_in(call: Any) -> list[Any]:
    """The keys in a scope of all the sizes that a call's shapes depend on."""
    sinfos = [expr.struct_info for expr in (call, *call.args) if not isinstance(expr, GlobalVar)]
    scalars = (expr for sinfo in sinfos for expr in scalars_in(sinfo, into_functions=False))
    held = (shape.vid for sinfo in sinfos for shape in shapes_in(sinfo) if isinstance(shape, Var))
    return [*(var for expr in scalars for var in variables_in(expr)), *held]
