"""Calls of C functions and of LLVM's intrinsics, and the pointers that they take, as LLVM text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rx.arith.nodes import Call, IntImm, PrimExpr, StringImm, Var
from rx.backend import _llvm
from rx.backend._arithmetic import memory_type
from rx.backend._foreign import PREFIX, Definition, name_of
from rx.backend._memory import Memory
from rx.ir import HANDLE, INT64, DataType, KindError, Steps, UnsupportedError
from rx.tir import Buffer
from rx.tir.calls import C_CALLS, NATIVE_CALLS
from rx.tir.pointers import ACCESS, MOVED, name_called

_ON_POINTERS = (*MOVED, ACCESS, "tirx.isnullptr", "tirx.load_vector", "tirx.store_vector")


def is_foreign(expr: PrimExpr) -> bool:
    """Whether it is a pointer, or a call that takes one or leaves the kernel."""
    is_leaf = isinstance(expr, (Var, StringImm)) and expr.dtype is HANDLE
    return is_leaf or name_called(expr) in (*NATIVE_CALLS, *_ON_POINTERS)


def _passed_type(dtype: DataType) -> str:
    """How a value travels to and from a function."""
    if not dtype or dtype is HANDLE:
        return "ptr" if dtype else "void"
    kind = "i1" if dtype.is_bool else memory_type(dtype.element)
    return kind if dtype.lanes == 1 else f"<{dtype.lanes} x {kind}>"


class ForeignCalls:
    """Writes one such expression. `value` writes any other."""

    def __init__(
        self,
        out: Memory,
        value: Callable[[PrimExpr], Steps[str]],
        pointers: Mapping[Buffer, str],
        definitions: Mapping[str, Definition],
    ) -> None:
        self._out, self._value = out, value
        self._pointers, self._definitions = pointers, definitions

    def write(self, expr: Any, is_used: bool) -> Steps[str]:
        out, name = self._out, name_called(expr)
        if isinstance(expr, StringImm):
            return out.string(expr.value)
        if isinstance(expr, Var):
            return (yield self._data(expr))  # type: ignore[no-any-return]
        if name in NATIVE_CALLS:
            return (yield self._call(expr, is_used))  # type: ignore[no-any-return]
        pointer = expr.args[name == ACCESS]
        if pointer.dtype is not HANDLE:
            raise KindError(f"`{pointer}` is no pointer", span=expr.span)
        address = yield self._value(pointer)
        if name == "tirx.isnullptr":
            return out.op("icmp eq", "ptr", address, "null")
        if name == "tirx.load_vector":
            with out.across(expr.dtype.lanes):
                loaded = out.load(expr.dtype.element, address)
                return out.from_memory(expr.dtype.element, loaded) if expr.dtype.is_bool else loaded
        if name == "tirx.store_vector":
            dtype, vector = expr.args[1].dtype, (yield self._value(expr.args[1]))
            with out.across(dtype.lanes):
                stored = out.to_memory(dtype.element, vector) if dtype.is_bool else vector
                out.store(dtype.element, address, stored)
            return ""
        if name == ACCESS:
            return (yield self._moved(address, expr.args[2], expr.args[0].dtype.itemsize))  # type: ignore[no-any-return]
        return (yield self._moved(address, expr.args[1], 1))  # type: ignore[no-any-return]

    def _moved(self, address: str, steps: PrimExpr, size: int) -> Steps[str]:
        out = self._out
        count = out.cast(steps.dtype, INT64, (yield self._value(steps)))
        return out.element("i8", address, out.op("mul", "i64", count, size))

    def _data(self, var: Var) -> Steps[str]:
        for buffer, first in self._pointers.items():
            if buffer.data is var and buffer.elem_offset is None:
                return first
            if buffer.data is var and buffer.elem_offset is not None:
                return (yield self._moved(first, buffer.elem_offset, -buffer.dtype.itemsize))  # type: ignore[no-any-return]
        raise UnsupportedError(f"native code cannot take the handle `{var.name}`", span=var.span)

    def _call(self, call: Call, is_used: bool) -> Steps[str]:
        out, name, result = self._out, name_of(call), _passed_type(call.dtype)
        args = []
        for arg in call.args[1:]:
            value = yield self._value(arg)
            is_narrow = arg.dtype in ("float16", "bfloat16")
            args.append((arg.dtype, out.to_memory(arg.dtype, value) if is_narrow else value))
        if call.op.name in C_CALLS:
            result = self._checked_result(call, name, result, is_used)
            out.declare(f'declare void @"{PREFIX}{name}"()')  # A call says its own types.
            text = _call_text(result, PREFIX + name, (f"{_widened(d)} {v}" for d, v in args))
        else:
            text = _intrinsic_text(call, name, result, [(_passed_type(d), v) for d, v in args])
        if result == "void":
            out.do(text)
            return ""
        value, is_narrow = out.value(text), call.dtype in ("float16", "bfloat16")
        return out.from_memory(call.dtype, value) if is_narrow and is_used else value

    def _checked_result(self, call: Call, name: str, result: str, is_used: bool) -> str:
        """The type of the result, once the call is known to fit an imported definition."""
        if (known := self._definitions.get(name)) is None:
            return result
        given = [_passed_type(arg.dtype) for arg in call.args[1:]]
        if given != known.params or (is_used and result != known.result):
            raise KindError(
                f"`{name}` takes ({', '.join(known.params)}) and gives {known.result}, "
                f"but is called with ({', '.join(given)}) for {result}",
                "convert with `T.Cast`",
                call.span,
            )
        return known.result


def _widened(dtype: DataType) -> str:
    """C's callers fill the register of a short integer."""
    kind = _passed_type(dtype)
    if kind not in ("i1", "i8", "i16") or dtype.is_float:
        return kind
    return f"{kind} {'signext' if dtype.is_int and not dtype.is_unsigned else 'zeroext'}"


def _call_text(result: str, name: str, args: Iterable[str]) -> str:
    return f'call {result} @"{name}"({", ".join(args)})'


def _intrinsic_text(call: Call, name: str, result: str, args: Sequence[tuple[str, str]]) -> str:
    """LLVM declares an intrinsic by itself, so it is asked whether it knows the call."""
    # Older scripts give a count first.
    has_count = bool(args) and isinstance(call.args[1], IntImm) and call.args[1].dtype.is_int
    problems = []
    for given in (args, args[1:])[: 1 + has_count]:
        alone = (f"{kind} {'poison' if value[0] == '%' else value}" for kind, value in given)
        trial = f"define void @f() {{\n{_call_text(result, name, alone)}\nret void\n}}"
        if not (problem := _llvm.problem_in(trial)):
            return _call_text(result, name, map(" ".join, given))
        problems.append(problem)
    types = ", ".join(kind for kind, _ in args)
    raise KindError(
        f"LLVM has no `{name}` that takes ({types}) and gives {result}: {problems[0]}",
        span=call.span,
    )
