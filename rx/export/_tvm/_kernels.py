"""Kernels, in the forms in which TVM can check their calls and computes what rx does."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from operator import mul
from typing import Any

from rx import tir
from rx.arith import Facts, builders, nodes, normal_form
from rx.arith.nodes import FloorDiv, FloorMod, Max, Min, PrimExpr, Select, Var
from rx.core import Call, Function, TupleStructInfo
from rx.ir import GlobalVar, IRModule, Op, UnsupportedError, post_order, rewrite
from rx.printer import Obstacles
from rx.tir import PrimFunc, SBlock, Schedule, ScheduleError, walk
from rx.tir.calls import NATIVE_CALLS
from rx.tir.pointers import REGION, name_called
from rx.tir.special import truncating_dtype
from rx.tir.transform import linked, lower_vectors, resolve_views

_HIGHEST_POWER = 16


def in_plain_terms(kernel: PrimFunc, mod: IRModule) -> PrimFunc:
    """Without calls that pass regions, and with vectors only where native code takes them.

    TVM has no such calls, and its vectors would not take the scalars' exact spellings.
    """
    called = set(map(name_called, walk(kernel.body)))
    if REGION in called:
        kernel = resolve_views(linked(kernel, mod.by_name))
    return lower_vectors(kernel) if called.isdisjoint(NATIVE_CALLS) else kernel


def with_plain_sizes(kernel: PrimFunc) -> PrimFunc:
    """With a new variable for each size of a parameter that is no polynomial.

    TVM refuses a call unless it proves each size equal to the argument's, which it often cannot
    where the two are written differently.
    """

    def plain(size: Any) -> Any:
        parts = post_order(size)
        is_hard = any(isinstance(part, (FloorDiv, FloorMod, Max, Min)) for part in parts)
        return Var("size", size.dtype) if is_hard else size

    shapes = {id(buffer): tuple(map(plain, buffer.shape)) for buffer in kernel.buffer_map.values()}

    def resized(old: Any, new: Any) -> Any:
        return new._replace(shape=shapes[id(old)]) if id(old) in shapes else new

    return rewrite(kernel, resized)._replace(struct_info_=None)  # type: ignore[no-any-return]


def with_starts_apart(kernel: PrimFunc) -> PrimFunc:
    """With a loop of its own for each `T.init` whose reduction may be empty, as TVM skips those."""
    blocks = [part for part in walk(kernel.body) if isinstance(part, SBlock) and part.init]
    if not (names := [block.name_hint for block in blocks if _may_be_empty(block)]):
        return kernel
    schedule = Schedule(kernel)
    for name in names:
        try:
            block = schedule.get_sblock(name)
            schedule.decompose_reduction(block, schedule.get_loops(block)[0])
        except ScheduleError as error:
            raise UnsupportedError(
                f"a reduction that may be empty and cannot be decomposed ({error.message})",
                "give it a loop for its first value in place of `T.init`",
            ) from None
    return kernel._replace(body=schedule.mod["main"].body)


def _may_be_empty(block: SBlock) -> bool:
    extents = (axis.dom.extent for axis in block.iter_vars if axis.iter_type == axis.CommReduce)
    return not all(Facts(lambda var: True).proves(normal_form(extent) >= 1) for extent in extents)


def is_kernel_call(call: Call) -> bool:
    return isinstance(call.op, Op) and call.op.name.startswith("relax.call_tir")


def _moved_outputs(call: Call) -> range:
    """The positions of the outputs that stand before sizes among a kernel's parameters."""
    if not is_kernel_call(call) or len(call.args) < 3:
        return range(0)
    result, first = call.struct_info, len(call.args[1].struct_info.fields)  # type: ignore[attr-defined]
    count = len(result.fields) if isinstance(result, TupleStructInfo) else 1
    in_place = sum(index >= 0 for index in (call.attrs or {}).get("inplace_indices", ()))
    return range(first, first + count - in_place)


def with_sizes_before_outputs(mod: IRModule, obstacles: Obstacles) -> IRModule:
    """For a release without `tir_vars`, where a call's sizes are among its inputs."""
    moves: dict[str, range] = {}
    functions = (f for f in mod.by_name.values() if isinstance(f, Function))
    for call in (n for f in functions for n in post_order(f) if isinstance(n, Call)):
        callee = call.args[0] if is_kernel_call(call) else call.op
        if isinstance(callee, GlobalVar):
            outputs = _moved_outputs(call)
            if moves.setdefault(callee.name_hint, outputs) != outputs:
                problem = "a kernel whose calls disagree on which parameters are `tir_vars`"
                obstacles.add(problem, callee, call, "call it in one way")
    for name, outputs in moves.items():
        if outputs and isinstance(kernel := mod.by_name.get(name), PrimFunc):
            old, start, stop = kernel.params, outputs.start, outputs.stop
            params = (*old[:start], *old[stop:], *old[start:stop])
            mod[name] = kernel._replace(params=params, struct_info_=None)
    return mod


# Arithmetic, spelled so that TVM agrees with rx on NaN and at the extremes


def with_exact_scalars(kernel: PrimFunc) -> PrimFunc:
    return rewrite(kernel, lambda _, node: _respelled(node))  # type: ignore[no-any-return]


def _respelled(node: Any) -> Any:
    match node:
        case nodes.Max() | nodes.Min() if node.dtype.is_float:
            return _extreme(node)
        case nodes.NE() if node.a.dtype.is_float:
            return (node.a < node.b) | (node.b < node.a) | _is_nan(node.a) | _is_nan(node.b)
        case nodes.Not() if any(map(_compares_floats, post_order(node))):
            return tir.bitwise_not(node.a)  # TVM would turn `not a < b` into `b <= a`.
        case nodes.Mul() | nodes.Div() if _is_zero(node.a) or _is_zero(node.b):
            return type(node)(*map(_opaque_if_zero, (node.a, node.b)))
        case nodes.FloorDiv() | nodes.FloorMod() if node.dtype.is_float:
            return _floored(node)
        case nodes.Div() | nodes.Mod() | nodes.FloorDiv() | nodes.FloorMod() if _is_data(node.b):
            return _without_overflow(node)
        case nodes.Cast() if node.dtype.is_float and node.dtype.bits < 16:
            raise narrow_rounding(node.dtype)
        case nodes.Cast() if node.value.dtype.is_float and node.dtype.is_int:
            return _truncated(node) if _loads(node) else node  # Otherwise it is a position.
        case nodes.Cast() if node.value.dtype.is_float and node.dtype.is_bool:
            return tir.bitwise_not(builders.equal(_wide(node.value), 0))
        case nodes.Call() if (
            name := node.op.name.removeprefix("tirx.")
        ) in _ON_FLOATS | _ON_INTEGERS:
            formula = (_ON_FLOATS if node.dtype.is_float else _ON_INTEGERS).get(name)
            return formula(*map(_wide, node.args)).astype(node.dtype) if formula else node
    return node


def narrow_rounding(dtype: str) -> UnsupportedError:
    problem = f"a result in {dtype}, to which TVM rounds in a way of its own"
    return UnsupportedError(problem, "compute in a wider float")


def _is_zero(x: PrimExpr) -> bool:
    return isinstance(x, nodes.FloatImm) and x.value == 0


def _opaque_if_zero(x: Any) -> Any:
    """TVM takes any float times 0 for 0, and refuses to divide by it."""
    return tir.sqrt(_wide(x)).astype(x.dtype) if _is_zero(x) else x


def _loads(x: PrimExpr) -> bool:
    return any(isinstance(part, tir.BufferLoad) for part in post_order(x))


def _is_data(x: PrimExpr) -> bool:
    """Whether an integer is an element, and may be negative."""
    is_signed = x.dtype.is_int and not x.dtype.is_unsigned
    return is_signed and _loads(x)


def _without_overflow(node: Any) -> Any:
    """The lowest integer over -1 would end the process."""
    is_quotient, by_minus_one = (
        isinstance(node, (nodes.Div, nodes.FloorDiv)),
        builders.equal(node.b, -1),
    )
    by_other = type(node)(node.a, Select(by_minus_one, builders.const(1, node.dtype), node.b))
    return Select(by_minus_one, 0 - by_other, by_other) if is_quotient else by_other


def _wide(x: PrimExpr) -> Any:
    return x.astype(x.dtype.working)


def _is_nan(x: PrimExpr) -> Any:
    return tir.isnan(_wide(x))


def _compares_floats(node: Any) -> bool:
    return isinstance(node, nodes.CmpExpr) and node.a.dtype.is_float


def _extreme(node: Any) -> PrimExpr:
    """TVM's own drop a NaN."""
    a, b = (node.b, node.a) if isinstance(node.b, nodes.FloatImm) else (node.a, node.b)
    a_wins = b < a if isinstance(node, nodes.Max) else a < b
    is_number = isinstance(a, nodes.FloatImm) and a.value == a.value
    return Select(a_wins if is_number else a_wins | _is_nan(a), a, b)


def _floored(node: Any) -> Any:
    """As in NumPy. TVM rounds the quotient first, and so gives 10 for `1 // 0.1`."""
    a, b = _wide(node.a), _wide(node.b)
    rest = nodes.Mod(a, b)
    has_wrong_sign = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    if isinstance(node, nodes.FloorMod):
        return Select(has_wrong_sign, rest + b, rest).astype(node.dtype)
    whole = tir.nearbyint((a - rest) / b) - has_wrong_sign.astype(a.dtype)
    return Select(builders.equal(b, 0), a / b, whole).astype(node.dtype)


def _truncated(node: Any) -> Any:
    """As `special.cast`. TVM leaves a float that does not fit undefined."""
    x, whole = _wide(node.value), truncating_dtype(node.dtype)
    end = builders.const(2.0 ** (whole.bits - 1), x.dtype)
    if node.dtype == "uint64":
        x = Select((x >= end) & (x < end * 2), x - end * 2, x)
    return Select(tir.abs(x) < end, x, -end).astype(whole).astype(node.dtype)


def _whole_power(base: Any, exponent: Any) -> Any:
    if not (isinstance(exponent, nodes.IntImm) and 0 <= exponent.value <= _HIGHEST_POWER):
        raise UnsupportedError(
            "a power of integers", f"cast to a float, or use an exponent from 0 to {_HIGHEST_POWER}"
        )
    return reduce(mul, [base] * exponent.value, builders.const(1, base.dtype))


def _shift(is_left: bool, x: Any, count: Any) -> Any:
    """TVM leaves a shift by the width or more undefined."""
    shifted = partial(tir.shift_left if is_left else tir.shift_right, x)
    is_beyond = isinstance(count, nodes.IntImm) and not 0 <= count.value < x.dtype.bits
    if not (is_beyond or _loads(count)):
        return shifted(count)
    is_within = (count >= 0) & (count < x.dtype.bits)
    last = builders.const(x.dtype.bits - 1, count.dtype)
    if is_left or x.dtype.is_unsigned:
        return Select(is_within, shifted(count & last), builders.const(0, x.dtype))
    return shifted(Select(is_within, count, last))


def _near_zero(function: Any, coefficients: Sequence[float], x: Any) -> Any:
    """An odd function, by its series where TVM's formula cancels."""
    square, series = x * x, coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        series = coefficient + square * series
    return Select(tir.abs(x) < (0.2 if x.dtype.bits == 32 else 0.05), x * series, function(x))


_TANH = 1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925
_ATANH = 1, 1 / 3, 1 / 5, 1 / 7, 1 / 9, 1 / 11
_ON_FLOATS: dict[str, Any] = {
    "atanh": partial(_near_zero, tir.atanh, _ATANH),
    "fmod": nodes.Mod,
    "tanh": partial(_near_zero, tir.tanh, _TANH),
}
_ON_INTEGERS: dict[str, Any] = {
    "pow": _whole_power,
    "shift_left": partial(_shift, True),
    "shift_right": partial(_shift, False),
}
