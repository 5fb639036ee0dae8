"""Running one call of an operator.

The operator's rule runs again on the real sizes whenever they change. That checks whatever
inference had to leave open, with the same messages, and gives the dtype of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from rx.arith import evaluate, variables_in
from rx.arith.builders import cast
from rx.arith.nodes import PrimExpr
from rx.core import (
    OBJECT,
    BlockBuilder,
    Call,
    Expr,
    PrimStructInfo,
    PrimValue,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    map_struct_info,
    scalars_in,
    shapes_in,
    tensor_info,
)
from rx.ir import Array, Error, RunError, Trait, UnsupportedError, dtype_of
from rx.op import definition_of, display_name
from rx.runtime._check import checked, violation
from rx.runtime._values import ShapeTuple, map_arrays, read_only


class _ShapeOperand:
    """A shape in a call, with its value for the sizes that it last ran on."""

    __slots__ = ("_dims", "_last", "_sizes")

    def __init__(self, shape: ShapeExpr) -> None:
        self._dims = shape.values
        self._sizes = [var for dim in shape.values for var in variables_in(dim)]
        self._last: tuple[Hashable, ShapeTuple] | None = None

    def __call__(self, scope: dict[Any, Any]) -> ShapeTuple:
        key, last = tuple(map(scope.get, self._sizes)), self._last
        if last is None or last[0] != key:
            self._last = last = key, ShapeTuple([evaluate(dim, scope) for dim in self._dims])
        return last[1]


class OperatorCall:
    """A call, with the result's StructInfo for the sizes that it last ran on."""

    __slots__ = (
        "call",
        "_derived",
        "_is_rechecked",
        "_is_static",
        "_last",
        "_operands",
        "_sizes",
        "_may_share",
        "_must_share",
        "_is_foreign",
        "_is_check",
    )

    def __init__(self, call: Call) -> None:
        self.call = call
        self._operands: list[Any] = [
            _ShapeOperand(arg) if type(arg) is ShapeExpr else arg for arg in call.args
        ]
        self._is_rechecked = bool(call.op.get_attr("TCheckedWhenRun"))
        self._is_static = all(_is_static(expr.struct_info_) for expr in (call, *call.args))
        self._sizes = [] if self._is_static or self._is_rechecked else _sizes_in(call.struct_info)
        self._derived: tuple[Hashable, Callable[[list[Any]], Any]] | None = None
        self._last: tuple[object, StructInfo] | None = None
        self._may_share = call.op.has_trait(Trait.VIEW)
        self._must_share = call.op.has_trait(Trait.ALIAS | Trait.ALLOCATES | Trait.CALLS)
        self._is_check = call.op.has_trait(Trait.CHECKS)
        definition = definition_of(call.op)
        self._is_foreign = bool(definition and definition.run and not definition.is_built_in)

    def operands(self, value_of: Callable[[Expr, Any], Any], scope: dict[Any, Any]) -> list[Any]:
        return [
            arg(scope) if type(arg) is _ShapeOperand else value_of(arg, scope)
            for arg in self._operands
        ]

    def own(self, value: Any, operands: list[Any], is_overwritten: bool) -> Any:
        """The result, copied if sharing memory could show or the traits do not allow it."""
        if is_overwritten and self.call.op.has_trait(Trait.ALIAS) and _is_stray(value, operands[0]):
            message = "the tensor is written in place, so a view of it needs a contiguous array"
            raise RunError(message, "pass it through `np.ascontiguousarray`")
        if self._must_share or (self._may_share and not is_overwritten):
            return value
        is_copied = is_overwritten or self._is_foreign  # A user's `run` may reuse its buffer.
        return map_arrays(value, lambda x: x.copy() if is_copied or _shares(x, operands) else x)

    def __call__(self, operands: list[Any], scope: dict[Any, Any]) -> Any:
        call = self.call
        compute = call.op._attrs.get("FCompute", self._by_definition)
        if self._is_check:
            return self._checking(compute, operands, scope)
        if self._is_static:
            result = call.struct_info
        elif self._is_rechecked:
            result = self._reinferred(operands)
        else:
            result = self._declared(scope)
        if self._is_foreign and not self._must_share:
            operands = [map_arrays(operand, read_only) for operand in operands]
        if not self._is_rechecked:  # It may call the user's code, whose errors are its own.
            value = compute(call, operands, result)
            return checked(result, value, f"the result of {display_name(call.op)}", scope)
        try:
            value = _conformed(compute(call, operands, result), result)
            return checked(result, value, "the result", scope) if self._is_foreign else value
        except Error as error:
            error.message = f"{display_name(call.op)}: {error.message}"
            raise
        except (ValueError, IndexError, ArithmeticError, MemoryError) as error:
            raise RunError(f"{display_name(call.op)}: {error}") from error

    def _checking(self, compute: Any, operands: list[Any], scope: dict[Any, Any]) -> Any:
        try:
            return compute(self.call, operands, self.call.struct_info)
        except RunError as error:
            condition = self.call.args[1]
            stated = getattr(condition.struct_info, "value", None)
            why = f"`{condition}` is false" if stated is None else violation(stated, scope)
            parts = display_name(self.call.op), error.message, why
            raise RunError(": ".join(filter(None, parts))) from None

    def _by_definition(self, call: Call, operands: list[Any], _: StructInfo) -> Any:
        key = _signature(operands)
        if self._derived is None or self._derived[0] != key:
            args = map(_described, operands, call.args)
            self._derived = key, _derived_function(Call(call.op, args, call.attrs, call.sinfo_args))
        return self._derived[1](operands)

    def _declared(self, scope: dict[Any, Any]) -> StructInfo:
        key, last = tuple(map(scope.get, self._sizes)), self._last
        if last is None or last[0] != key:
            self._last = last = key, _at_sizes(self.call.struct_info, scope)
        return last[1]

    def _reinferred(self, operands: list[Any]) -> StructInfo:
        key = [(x.shape, x.dtype) if type(x) is np.ndarray else _signature(x) for x in operands]
        last = self._last
        if last is None or last[0] != key:
            call = self.call
            args = list(map(_described, operands, call.args))
            real = BlockBuilder()._infer_in_place(Call(call.op, args, call.attrs, call.sinfo_args))
            assert real is not None
            self._last = last = key, real
        return last[1]


def _is_stray(view: Any, source: Any) -> bool:
    """Whether a view had to be a copy, which no write would pass to or from."""
    if not (isinstance(view, np.ndarray) and isinstance(source, np.ndarray)):
        return False
    return not (source.flags.c_contiguous or view.size == 0 or np.may_share_memory(view, source))


def _shares(array: Array, operands: Iterable[Any]) -> bool:
    for operand in operands:
        if type(operand) is np.ndarray:
            if operand is array or (array.base is not None and np.may_share_memory(array, operand)):
                return True
        elif type(operand) is tuple and _shares(array, operand):
            return True
    return False


def _is_static(sinfo: StructInfo | None) -> bool:
    if isinstance(sinfo, TupleStructInfo):
        return all(map(_is_static, sinfo.fields))
    if isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)):
        dims = sinfo._normal_dims()
        has_dtype = getattr(sinfo, "dtype", True)
        return bool(has_dtype) and dims is not None and all(type(dim) is int for dim in dims)
    if isinstance(sinfo, PrimStructInfo):
        return hasattr(sinfo.value, "_literal")
    return not any(map(variables_in, scalars_in(sinfo or OBJECT, into_functions=False)))


def _sizes_in(sinfo: StructInfo) -> list[Any]:
    """The keys in a scope that `_at_sizes` reads."""
    scalars = (v for expr in scalars_in(sinfo, into_functions=False) for v in variables_in(expr))
    return [*scalars, *(shape.vid for shape in shapes_in(sinfo) if isinstance(shape, Var))]


def _at_sizes(sinfo: StructInfo, scope: dict[Any, Any]) -> StructInfo:
    def value_of(expr: PrimExpr) -> PrimExpr | None:
        is_bound = all(var in scope for var in variables_in(expr))
        return cast(expr.dtype, evaluate(expr, scope)) if is_bound else None

    def shape_of(var: Var) -> ShapeExpr | None:
        return ShapeExpr(scope[var.vid]) if var.vid in scope else None

    return map_struct_info(sinfo, value_of, shape_of, into_functions=False)


def _signature(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype
    return tuple(map(_signature, value)) if type(value) in (list, tuple) else value


def _described(value: Any, expr: Expr) -> Expr:
    """An expression whose StructInfo says all that there is to say about a value."""
    name = expr.name_hint if isinstance(expr, Var) else "value"
    sinfo = expr.struct_info_
    if isinstance(value, np.ndarray):
        return Var(name, tensor_info(value.shape, dtype_of(value)))
    if isinstance(value, ShapeTuple):
        if isinstance(expr, ShapeExpr) or min(value, default=0) >= 0:
            return ShapeExpr(value)
        return Var(name, ShapeStructInfo(value))
    if isinstance(value, tuple):
        fields = getattr(sinfo, "fields", [OBJECT] * len(value))
        return Tuple([_described(v, Var(name, f)) for v, f in zip(value, fields, strict=True)])
    if isinstance(sinfo, PrimStructInfo):
        return PrimValue(cast(sinfo.dtype, value))
    return Var(name, OBJECT)


def _conformed(value: Any, sinfo: StructInfo) -> Any:
    if isinstance(sinfo, TensorStructInfo):
        array = np.asarray(value)
        return array.astype(sinfo.dtype.numpy, copy=False) if sinfo.dtype else array
    if isinstance(sinfo, TupleStructInfo):
        return tuple(map(_conformed, value or (), sinfo.fields))
    if isinstance(sinfo, ShapeStructInfo):
        return ShapeTuple(map(int, value))
    if isinstance(sinfo, PrimStructInfo):
        return np.asarray(value).astype(sinfo.dtype.numpy).item()
    return value


def _derived_function(call: Call) -> Callable[[Sequence[Any]], Any]:
    """What computes a call whose operands are variables of their real sizes, and constants."""
    from rx.runtime._interpreter import Interpreter

    builder, whole = BlockBuilder(), Var("operands", Tuple(call.args).struct_info)
    with builder.function("main", [whole]):
        args = _read_from(builder, whole, call.args)
        real = builder.normalize(Call(call.op, args, call.attrs, call.sinfo_args))
        lower = call.op.get_attr("FLegalize")
        lowered = lower(builder, real) if lower else real
        if isinstance(lowered, Call) and lowered.op is call.op:
            raise UnsupportedError("it has no implementation for these operands", "give it a `run`")
        builder.emit_func_output(lowered)
    module = builder.get()
    return lambda operands: Interpreter(module).call(module["main"], [tuple(operands)])


def _read_from(builder: BlockBuilder, whole: Expr, args: Sequence[Expr]) -> list[Expr]:
    """The operands, with a field of `whole` for each variable."""

    def read(field: Expr, arg: Expr) -> Expr:
        if isinstance(arg, Tuple):
            return Tuple(_read_from(builder, field, arg.fields))
        return builder.emit(field, arg.name_hint) if isinstance(arg, Var) else arg

    return [read(TupleGetItem(whole, i), arg) for i, arg in enumerate(args)]
