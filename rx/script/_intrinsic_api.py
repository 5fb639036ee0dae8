"""The parts of `T` that build scalar expressions, in the spellings that scripts use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from inspect import signature
from typing import Any

from rx import tir
from rx.arith import builders, nodes
from rx.arith.nodes import PrimExpr, ScalarLike, Var
from rx.ir import VOID, ArgumentError, DataType, KindError, Target, UnsupportedError
from rx.tir import calls, intrinsics, pointers, threads, vectors


def _taking_dtype(function: Callable[..., PrimExpr]) -> Callable[..., PrimExpr]:
    """Older scripts give every intrinsic `dtype=`, which most now work out by themselves."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]

    @wraps(function)
    def call(*args: Any, dtype: str | None = None, **kwargs: Any) -> PrimExpr:
        if dtype is not None and "dtype" in names[1:]:
            return function(*args, dtype=dtype, **kwargs)
        first = [dtype] if dtype is not None and "dtype" in names else []
        result = function(*first, *args, **kwargs)
        if dtype and result.dtype not in (VOID, DataType(dtype)):
            raise KindError(
                f"`{result}` is {result.dtype}, not {dtype}",
                "leave out `dtype`, and convert with `T.Cast`",
            )
        return result

    return call


_FUNCTIONS: dict[str, Any] = {
    name: getattr(module, name)
    for module in (intrinsics, calls, pointers, threads, vectors)
    for name in module.__all__
    if name != "KernelCall"
}
_FUNCTIONS |= {
    "bitwise_and": builders.bitwise_and,
    "bitwise_not": builders.bitwise_not,
    "bitwise_or": builders.bitwise_or,
    "bitwise_xor": builders.bitwise_xor,
    "call_cpacked": calls.call_packed,
    "call_cpacked_lowered": vars(calls)["tvm_call_cpacked_lowered"],
    "call_packed_lowered": vars(calls)["tvm_call_packed_lowered"],
    "fabs": intrinsics.abs,
    "if_then_else": builders.if_then_else,
    "shift_left": builders.shift_left,
    "shift_right": builders.shift_right,
    "tvm_call_cpacked": calls.call_packed,
    "tvm_call_packed": calls.call_packed,
}
globals().update({name: _taking_dtype(function) for name, function in _FUNCTIONS.items()})

target = Target


def Let(expr: ScalarLike, where: Mapping[Var, ScalarLike]) -> PrimExpr:
    """An expression in which variables have the given values."""
    result = builders.convert(expr)
    for var, value in reversed(list(where.items())):
        result = nodes.Let(var, value, result)
    return result


def comm_reducer(combiner: Callable[..., Any], identity: Any, name: str = "reduce") -> Any:
    """The reducer that starts from a list of values. Given a function, it is `te.comm_reducer`."""
    if callable(identity):
        return tir.comm_reducer(combiner, identity, name)
    starts, names = list(map(builders.convert, identity)), signature(combiner).parameters
    if len(names) != 2 * len(starts):
        raise ArgumentError(f"the combiner needs {2 * len(starts)} parameters, not {len(names)}")
    params = [Var(name, start.dtype) for name, start in zip(names, starts * 2, strict=True)]
    sides = params[: len(starts)], params[len(starts) :]
    return tir.CommReducer(*sides, tir.as_tuple(combiner(*params)), starts)


def ignore_loop_partition(predicate: ScalarLike) -> PrimExpr:
    """The condition itself. Its hint is for a pass of TVM's."""
    return builders.condition(predicate)


def tvm_stack_make_array(
    data: Var,
    shape: Any,
    strides: Any,
    ndim: Any,
    arr_dtype: Any,
    elem_offset: Any,
    dtype: str = "handle",
) -> Var:
    """The whole buffer that `data` belongs to, as the argument of `call_packed`.

    `shape`, `strides`, `ndim` and `arr_dtype` repeat what that buffer declares, and `dtype` is
    what older scripts say of every call.
    """
    if isinstance(elem_offset, (int, nodes.IntImm)) and elem_offset:
        raise UnsupportedError("a packed function takes a whole buffer, so the offset must be 0")
    return data


def tvm_stack_make_shape(*extents: ScalarLike, dtype: str = "handle") -> tuple[ScalarLike, ...]:
    """The shape in a `tvm_stack_make_array`, whatever `dtype` an older script gives it."""
    return extents


__all__ = [
    "Let",
    "comm_reducer",
    "ignore_loop_partition",
    "target",
    "tvm_stack_make_array",
    "tvm_stack_make_shape",
]
__all__ += _FUNCTIONS
