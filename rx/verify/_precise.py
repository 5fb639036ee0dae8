"""A program as it would run in float64, to tell rounding from a real difference."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rx.arith.nodes import Add, Cast, Div, FloatImm, Mul, Sub
from rx.arith.nodes import Call as Intrinsic
from rx.core import Call, Constant, DataTypeImm, ExternFunc, Function
from rx.ir import Array, Attrs, DataType, IRModule, Op, Trait, post_order, rewrite
from rx.verify._programs import Program

FLOAT64 = DataType("float64")
# Of the last operand.
CASTS = "relax.astype", "relax.wrap_param", "relax.full", "relax.full_like"
_SEEING_BYTES = (
    "tirx.reinterpret",
    "tirx.tvm_call_packed",
    "relax.inspect.",
    "relax.call_py_func",
    "relax.memory.view",
)
_MOVING = Trait.VIEW | Trait.CALLS
Nudge = Callable[[Array], Array]


def epsilon(dtype: Any) -> float:
    return float(DataType(dtype).finfo.eps)


def working_dtypes(program: Program) -> set[DataType]:
    """The floats that a program takes or computes in. A cast to any other is meant to round."""
    found: set[Any] = set()
    for node in program.nodes:
        op = node.op if isinstance(node, Call) else None
        if isinstance(node, (Add, Sub, Mul, Div, Intrinsic)):
            found.add(node.dtype)
        elif isinstance(node, Function) and "global_symbol" in node.attrs:
            infos = (part for param in node.params for part in post_order(param.struct_info))
            found.update(getattr(sinfo, "dtype", "") for sinfo in infos)
        elif isinstance(op, Op) and not (op.name in CASTS or op.has_trait(_MOVING)):
            found.add(getattr(node.struct_info_, "dtype", ""))  # type: ignore[attr-defined]
    return {dtype for dtype in found if dtype and dtype.is_float}


def nudging(shared: Iterable[bytes], random: np.random.Generator) -> Nudge:
    """Moves each constant that a rewrite may have rounded, by as much as rounding could have."""
    same = set(shared)

    def nudged(array: Array) -> Array:
        wide = array.astype("float64")
        if array.tobytes() in same:
            return wide
        step = epsilon(array.dtype)
        # As 6 and 0.5 are.
        is_short = np.frexp(wide)[0] / 2.0 ** np.ceil(np.log2(step) / 2) % 1 == 0
        by = random.uniform(0.25, 0.5, wide.shape) * random.choice([-step, step], wide.shape)
        return np.where(is_short, wide, wide * (1 + by))

    return nudged


def precise(program: Program, working: set[DataType], nudge: Nudge | None = None) -> Program | None:
    """The program in float64, or None if it depends on how its floats are stored."""
    if not isinstance(program.code, IRModule):
        return Program(program.code, program.entry, program.derive, is_precise=True)
    if any(map(_sees_bytes, program.nodes)):
        return None
    rounded: dict[int, DataType] = {}
    widen = nudge or (lambda array: array.astype("float64"))

    def changed(old: Any, node: Any) -> Any:
        if isinstance(node, Constant) and node.data.dtype.is_float:
            return Constant(np.asarray(widen(np.asarray(node.data))))
        if isinstance(node, FloatImm):
            return FloatImm(FLOAT64, float(widen(np.array(node.value, node.dtype.numpy))))
        if isinstance(node, Attrs):
            return node._replace(entries={k: _wider(v) for k, v in node.entries.items()})
        if isinstance(node, DataTypeImm):
            return node._replace(value=_wider(node.value))
        if isinstance(node, Call) and getattr(node.op, "name", "") in CASTS:
            if _is_narrow(dtype := old.struct_info.dtype) and dtype not in working:
                rounded[id(node)] = dtype
        elif "dtype" in node._state and _is_narrow(node.dtype):
            if isinstance(node, Cast) and node.dtype not in working:
                return Cast(FLOAT64, node)
            return node._replace(dtype=_wider(node.dtype))
        return node

    module = program.code.clone()
    with np.errstate(all="ignore"):
        for name, function in program.code.by_name.items():
            module[name] = rewrite(function, changed)
    return Program(module, program.entry, program.derive, True, rounded)


def _is_narrow(dtype: object) -> bool:
    return isinstance(dtype, DataType) and dtype.is_float and dtype.bits < 64


def _wider(value: Any) -> Any:
    return FLOAT64.with_lanes(value.lanes) if _is_narrow(value) else value


def _sees_bytes(node: object) -> bool:
    if isinstance(node, Op):
        return node.name.startswith(_SEEING_BYTES)
    return isinstance(node, ExternFunc)
