"""Short cuts for the calls that a model makes again and again on arrays of the same shapes.

The first time, the interpreter makes the call with all its checks. A repeat only compares each
array with what that one had, and declines if any differs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rx.arith import variables_in
from rx.backend._executable import Executable
from rx.backend._interpreter import Instrumented
from rx.core import Call, Constant, ShapeExpr, Tuple, Var, scalars_in, shapes_in
from rx.ir import Array, GlobalVar, Trait
from rx.runtime import Scope, Step, filling
from rx.tir import PrimFunc
from rx.tir.analysis import Filling

_MOST_REPEATS = 64  # For each call.
_PLAIN = 0x101  # NumPy's flags for an array that is aligned and in C order.
Repeat = Callable[[Scope], Any]  # It gives None to decline.


class Repeating(Instrumented):
    def __init__(self, executable: Executable) -> None:
        super().__init__(executable)
        self._repeats: dict[int, tuple[list[Any], dict[Any, Repeat | None]]] = {}  # By step.

    def _operate(self, step: Step, scope: Scope) -> Any:
        known = self._repeats.get(id(step))
        if known is None:
            known = self._repeats[id(step)] = _sizes_in(step.binding.value), {}  # type: ignore[arg-type]
        sizes, repeats = known
        repeat = repeats.get(key := tuple(map(scope.get, sizes)) if sizes else ())
        if repeat is not None and self.instrument is None and (value := repeat(scope)) is not None:
            return value
        value = super()._operate(step, scope)
        if key not in repeats and self.instrument is None:
            if len(repeats) >= _MOST_REPEATS:
                repeats.clear()
            repeats[key] = self._learn(step, scope, value)
        return value

    def _learn(self, step: Step, scope: Scope, value: Any) -> Repeat | None:
        call: Any = step.binding.value
        if step.binding.var.vid in self._overwritten:
            return None
        if call.op.name == "relax.call_tir" and isinstance(call.args[1], Tuple):
            return self._kernel_call(call, scope, value)
        if call.op.name == "relax.call_dps_packed" and type(value) is np.ndarray:
            return self._packed_call(call, value.shape, value.dtype)
        is_fixed = all(isinstance(arg, ShapeExpr) for arg in call.args[1:])
        if call.op.has_trait(Trait.RESHAPES) and is_fixed and isinstance(call.args[0], Var):
            return _reshape(call.args[0], scope[call.args[0].vid], value)
        return None

    def _packed_call(self, call: Call, shape: tuple[int, ...], dtype: Any) -> Repeat:
        callee, given = call.args

        def repeat(scope: Scope) -> Array:
            self._value(callee, scope)(*self._value(given, scope), out := np.zeros(shape, dtype))
            return out

        return repeat

    def _kernel_call(self, call: Call, scope: Scope, value: Any) -> Repeat | None:
        callee, given, *rest = call.args
        assert isinstance(callee, GlobalVar) and isinstance(given, Tuple)
        kernel, is_tuple = self.module[callee], isinstance(value, tuple)
        inputs = [self._value(field, scope) for field in given.fields]
        outputs = list(value) if is_tuple else [value]
        if not isinstance(kernel, PrimFunc) or not all(map(_is_plain, inputs)):
            return None
        if not all(isinstance(x, (Var, Constant)) for x in given.fields) or not all(
            isinstance(x, ShapeExpr) for x in rest
        ):
            return None
        sizes = [size for shape in rest for size in self._value(shape, scope)]
        launch = self.executable.launch_for(kernel := self._linked(kernel), inputs, outputs, sizes)
        if launch is None:
            return None
        pairs = list(zip(given.fields, inputs, strict=True))
        fixed = [None if isinstance(field, Var) else array for field, array in pairs]
        reads = [
            (n, f.vid, x.shape, x.dtype) for n, (f, x) in enumerate(pairs) if isinstance(f, Var)
        ]
        writes = [
            (np.empty if filling(kernel, n) is Filling.WHOLE else np.zeros, x.shape, x.dtype)
            for n, x in enumerate(outputs, len(inputs))
        ]
        first = len(inputs)

        def repeat(scope: Scope) -> Any:
            arrays = fixed.copy()
            for position, vid, shape, dtype in reads:
                arrays[position] = array = scope[vid]
                if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                    return None
                if array.flags.num & _PLAIN != _PLAIN:
                    return None
            for make, shape, dtype in writes:
                arrays.append(make(shape, dtype))
            launch(arrays)
            return tuple(arrays[first:]) if is_tuple else arrays[first]

        return repeat


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and value.flags.num & _PLAIN == _PLAIN


def _reshape(source: Var, before: Array, after: Array) -> Repeat:
    vid, old, dtype, new = source.vid, before.shape, before.dtype, after.shape

    def repeat(scope: Scope) -> Array | None:
        array = scope[vid]
        is_alike = type(array) is np.ndarray and array.shape == old and array.dtype == dtype
        return array.reshape(new) if is_alike else None

    return repeat


def _sizes_in(call: Call) -> list[Any]:
    """The keys in a scope of all the sizes that a call's shapes depend on."""
    sinfos = [expr.struct_info for expr in (call, *call.args) if not isinstance(expr, GlobalVar)]
    scalars = (expr for sinfo in sinfos for expr in scalars_in(sinfo, into_functions=False))
    held = (shape.vid for sinfo in sinfos for shape in shapes_in(sinfo) if isinstance(shape, Var))
    return list(dict.fromkeys([*(var for expr in scalars for var in variables_in(expr)), *held]))
