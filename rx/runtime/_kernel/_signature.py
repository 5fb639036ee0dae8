"""Checking the arguments of a kernel, and finding its symbolic sizes from them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from rx.arith import evaluate, normal_form, variables_in
from rx.arith.nodes import PrimExpr, Var
from rx.ir import (
    HANDLE,
    ArgumentError,
    Array,
    KindError,
    RunError,
    ShapeError,
    Tensor,
    count,
    exact_number,
    unmasked,
)
from rx.runtime._values import from_host
from rx.tir import Buffer, PrimFunc, linear_in, on_arrays


class Signature:
    """The parameters of a kernel, of which it writes the arrays in `written`.

    Another function gets the pointers in `lent`, and may or may not write through them.
    """

    def __init__(
        self, func: PrimFunc, written: Collection[Buffer], lent: Collection[Var] = ()
    ) -> None:
        name = func.attrs.get("global_symbol")
        self._kernel = f"kernel `{name}`" if name else "the kernel"
        self._span = func.span
        self.params = [func.buffer_map.get(param, param) for param in func.params]
        self.buffers = {i: p for i, p in enumerate(self.params) if isinstance(p, Buffer)}
        self.outputs = [i for i, b in self.buffers.items() if b in written or b.data in lent]
        self._written, self._is_tuned = written, bool(func.attrs.get("tuned"))
        self._pairs = [(a, b) for a in self.outputs for b in self.buffers if a != b]
        self._strided = [i for i in self.outputs if self.buffers[i].strides]

    def convert(self, args: Sequence[Any]) -> list[Any]:
        """The arguments as NumPy arrays, which share their memory, and Python numbers."""
        if len(args) != len(self.params):
            names = ", ".join(param.name for param in self.params)
            raise ArgumentError(
                f"{self._kernel} takes {count(len(self.params), 'argument')} ({names}), "
                f"but got {len(args)}",
                span=self._span,
            )
        values = list(args)
        for position, param in enumerate(self.params):
            if isinstance(param, Var):
                values[position] = self._number(param, args[position])
            elif type(args[position]) is not np.ndarray:
                values[position] = self._array(param, args[position])
        for position in self.outputs:
            if values[position].flags.writeable:
                continue
            if self.params[position] not in self._written:  # A constant must stay as it is.
                values[position] = values[position].copy()
            else:
                raise ArgumentError(
                    f"{self._name(self.params[position])} is written, but its array is read-only",
                    "pass a copy",
                    self._span,
                )
        return values

    def sizes(self, args: Sequence[Any]) -> dict[Var, Any]:
        """Check the converted arguments, and give each scalar and symbolic size its value."""
        pairs = zip(self.params, args, strict=True)
        values = {param: arg for param, arg in pairs if isinstance(param, Var)}
        claims = [c for i, buffer in self.buffers.items() for c in self._claims(buffer, args[i])]
        # Lone variables come first, as they define what compound dimensions mention.
        for buffer, what, declared, actual in sorted(
            claims, key=lambda c: not isinstance(c[2], Var)
        ):
            _solve(declared, actual, values)
            is_known = all(var in values for var in variables_in(declared))
            expected = evaluate(declared, values) if is_known else None
            if expected != actual:
                shown = declared.script(int_dtype=declared.dtype)
                if is_known and shown != str(expected):
                    shown += f" = {expected}"
                raise ShapeError(
                    f"{what} of {self._name(buffer)} must be {shown}, but it is {actual}",
                    span=buffer.span or self._span,
                )
            if _wraps(declared, values, actual):
                raise RunError(
                    f"{what} of {self._name(buffer)} overflows {declared.dtype} at these values",
                    "pass a number that is nearer to the sizes",
                    buffer.span or self._span,
                )
        for buffer in self.buffers.values():
            for var in () if buffer.elem_offset is None else variables_in(buffer.elem_offset):
                values.setdefault(var, 0)
        return values

    def check_layouts(self, args: Sequence[Any]) -> None:
        """Refuse an array that native code cannot address without a copy."""
        for position, buffer in self.buffers.items():
            if not is_addressable(buffer, array := args[position]):
                raise ArgumentError(
                    f"{self._name(buffer)} must be contiguous and aligned, but its array "
                    f"of shape {array.shape} has strides {array.strides}",
                    "pass a copy in C order",
                    self._span,
                )

    def overlaps(self, args: Sequence[Any]) -> bool:
        """Whether an array that the kernel writes may share memory with another, or itself."""
        overlaps = any(np.may_share_memory(args[a], args[b]) for a, b in self._pairs)
        for position in self._strided:
            overlaps |= _may_repeat(args[position])
        if overlaps and self._is_tuned:  # Its accesses are not in the order that its author wrote.
            raise ArgumentError(
                f"{self._kernel} was tuned for arrays that share no memory, but these do",
                "pass a copy, or build it without `tuning`",
                self._span,
            )
        return overlaps

    def _name(self, param: Buffer | Var) -> str:
        return f"`{param.name}` in {self._kernel}"

    def _array(self, buffer: Buffer, arg: Any) -> Array:
        if isinstance(arg, (Tensor, np.ndarray, np.generic)):
            return np.asarray(unmasked(arg, self._name(buffer)))
        if hasattr(arg, "__dlpack__"):
            return from_host(arg)  # type: ignore[no-any-return]
        raise KindError(
            f"{self._name(buffer)} must be a tensor, but got {type(arg).__name__}", span=self._span
        )

    def _number(self, var: Var, arg: Any) -> Any:
        if var.dtype == HANDLE:
            return arg
        number = arg.item() if isinstance(arg, np.generic) else getattr(arg, "value", arg)
        if not isinstance(number, (int, float) if var.dtype.is_float else int):
            raise KindError(
                f"{self._name(var)} must be a scalar of dtype {var.dtype}, "
                f"but got {type(arg).__name__}",
                span=self._span,
            )
        return exact_number(number, var.dtype, self._name(var))

    def _claims(self, buffer: Buffer, array: Array) -> Iterator[tuple[Buffer, str, PrimExpr, int]]:
        """Each extent and stride that the buffer declares, with what the array has there."""
        span = buffer.span or self._span
        if array.dtype != buffer.dtype.numpy:
            raise KindError(
                f"{self._name(buffer)} must have dtype {buffer.dtype}, but it has {array.dtype}",
                span=span,
            )
        if array.ndim != len(buffer.shape):
            raise ShapeError(
                f"{self._name(buffer)} must have {count(len(buffer.shape), 'dimension')}, "
                f"but it has shape {array.shape}",
                span=span,
            )
        for axis, extent in enumerate(buffer.shape):
            yield buffer, f"dimension {axis}", extent, array.shape[axis]
        for axis, stride in enumerate(buffer.strides):
            if isinstance(stride, Var) or (array.size and array.shape[axis] > 1):
                yield buffer, f"stride {axis}", stride, array.strides[axis] // array.itemsize


def is_addressable(buffer: Buffer, array: Array) -> bool:
    flags = array.flags
    return flags.aligned and (flags.c_contiguous or bool(buffer.strides))


def _may_repeat(array: Array) -> bool:
    """Whether two indices may reach one element, as in a broadcast or in sliding windows."""
    covered = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < covered:
            return bool(array.size)
        covered += stride * (length - 1)
    return False


def _wraps(size: PrimExpr, values: dict[Var, Any], exact: int) -> bool:
    """Whether the kernel would get another value for a size than exact integers give."""
    used = [] if isinstance(size, Var) else variables_in(size)
    if all(abs(values[var]) < 2 ** (var.dtype.bits // 2) for var in used):
        return False
    with np.errstate(over="ignore"):
        return bool(on_arrays(size, *used)(*(v.dtype.numpy.type(values[v]) for v in used)) != exact)


def _solve(declared: PrimExpr, actual: int, values: dict[Var, Any]) -> None:
    """Give a value to the one unknown of a dimension such as `n` or `2 * n + 1`."""
    unknown = [var for var in variables_in(declared) if var not in values]
    if len(unknown) == 1 and linear_in(normal_form(declared), unknown):
        (var,) = unknown
        base, next_one = (evaluate(declared, values | {var: guess}) for guess in (0, 1))
        value = (actual - base) // (next_one - base) if next_one != base else 0
        if value in var.dtype._integer_range:
            values[var] = value
