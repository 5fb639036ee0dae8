"""A kernel for some values of its parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rx.arith import builders, normal_form, substitute, to_expr, variables_in
from rx.arith.nodes import FloatImm, IntImm, PrimExpr, Var
from rx.ir import HANDLE, ArgumentError, KindError, ShapeError
from rx.tir._buffer import Buffer
from rx.tir._inspect import strides_of
from rx.tir._stmt import Bind, Stmt, stmt_list, stmt_seq


def specialized(func: Any, given: Mapping[Var, Any]) -> Any:
    """See `PrimFunc.specialize`."""
    params, buffers, body = func.params, func.buffer_map, func.body
    known = {*params, *(var for buffer in buffers.values() for var in variables_in(buffer))}
    pairs: list[tuple[PrimExpr, PrimExpr]] = []
    for var, value in given.items():
        if not isinstance(var, Var) or var not in known:
            raise ArgumentError(f"`{var}` is no parameter of the kernel", "take one from `params`")
        if isinstance(value, Buffer) != (var in buffers):
            wanted = "a buffer" if var in buffers else "a scalar"
            raise KindError(f"the parameter `{var.name}` takes {wanted}, not `{value}`")
        if isinstance(value, Buffer):
            pairs += _layout_pairs(buffers[var], value)
            pairs += [(buffers[var].data, value.data)] if value.data in known else []
        else:
            pairs.append((var, _as_value_of(var, value)))
    values = {own: value for own, value in reversed(pairs) if isinstance(own, Var)}
    for own, value in pairs:
        found = substitute(own, values)
        if found is not value and normal_form(found) != normal_form(value):
            raise ShapeError(f"`{own}` cannot be `{value}`, since it is `{found}`")
    remaining = tuple(var for var in params if values.get(var, var) is var)
    for var, value in list(values.items()):
        if var.dtype == HANDLE and not isinstance(value, Var):  # A buffer's data is a variable.
            body = _bound_before_use(var, values.pop(var), body)
    return substitute(func._replace(params=remaining, body=body, struct_info_=None), values)


def _as_value_of(var: Var, value: Any) -> PrimExpr:
    expr = builders.const(value, var.dtype) if type(value) is int else builders.convert(value)
    is_constant = isinstance(expr, IntImm) or (isinstance(expr, FloatImm) and var.dtype.is_float)
    if not (is_constant or expr.dtype == var.dtype or (expr.dtype.is_int and var.dtype.is_int)):
        raise KindError(f"`{var.name}` is {var.dtype}, so it cannot be `{expr}`")
    if isinstance(expr, IntImm):
        return builders.const(expr.value, var.dtype)
    return builders.cast(var.dtype, expr)


def _layout_pairs(own: Buffer, given: Buffer) -> Iterator[tuple[PrimExpr, PrimExpr]]:
    if (own.dtype, len(own.shape)) != (given.dtype, len(given.shape)):
        raise ShapeError(
            f"`{own.name}` is {own.dtype} of rank {len(own.shape)}, "
            f"not {given.dtype} of rank {len(given.shape)}"
        )
    sides = [
        (*b.shape, *(_strides(b) if own.strides or given.strides else ()), _offset(b))
        for b in (own, given)
    ]
    for size, value in zip(*sides, strict=True):
        yield size, _as_value_of(size, value) if isinstance(size, Var) else value


def _strides(buffer: Buffer) -> tuple[PrimExpr, ...]:
    return buffer.strides or tuple(map(to_expr, strides_of(buffer)))


def _offset(buffer: Buffer) -> PrimExpr:
    return builders.const(0) if buffer.elem_offset is None else buffer.elem_offset


def _bound_before_use(var: Var, value: PrimExpr, body: Stmt) -> Stmt:
    parts = stmt_list(body)
    first = next((n for n, part in enumerate(parts) if var in set(variables_in(part))), len(parts))
    return stmt_seq(*parts[:first], Bind(var, value), *parts[first:])
