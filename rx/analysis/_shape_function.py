"""A function's output shapes, from its input shapes alone."""

from __future__ import annotations

from typing import Any

from rx.analysis._named_sizes import NamedSizes, root_of
from rx.arith import variables_in
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    OBJECT,
    Binding,
    BlockBuilder,
    Call,
    Expr,
    Function,
    MatchCast,
    PrimStructInfo,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    bounds_of,
    copy_with_new_vars,
    definable_variables,
    substitute_scalar,
    with_bounds,
)
from rx.ir import KindError, ShapeError


def shape_function(func: Function) -> Function:
    """A function with a shape in place of each tensor that `func` takes and returns.

    If an output's size depends on data, a `ShapeError` names the binding that causes it.
    """
    if not isinstance(func, Function):
        remedy = 'choose a function of a module with `mod["main"]`'
        raise KindError(f"expected a graph-level function, got {type(func).__name__}", remedy)
    sizes = NamedSizes(func)
    params = [Var(p.name_hint, _without_data(sizes.infos[p.vid])) for p in func.params]
    result = _Outputs(sizes, params).shape_of(func.body.body)
    body = BlockBuilder().normalize(SeqExpr((), result))
    return copy_with_new_vars(with_bounds(Function(params, body), bounds_of(func)))


def _without_data(sinfo: StructInfo) -> StructInfo:
    if isinstance(sinfo, TupleStructInfo):
        return TupleStructInfo(map(_without_data, sinfo.fields))
    if isinstance(sinfo, TensorStructInfo):
        return ShapeStructInfo(sinfo.dims)
    return sinfo if isinstance(sinfo, (ShapeStructInfo, PrimStructInfo)) else OBJECT


class _Outputs:
    def __init__(self, sizes: NamedSizes, params: list[Var]) -> None:
        self._sizes = sizes
        self._given = set(definable_variables(param.struct_info for param in params))

    def shape_of(self, output: Any) -> Expr:
        if isinstance(output, Tuple):
            return Tuple(map(self.shape_of, output.fields))
        if not isinstance(output, Var):
            return self._described(output.struct_info, output)
        binding = self._sizes.bindings.get(output.vid)
        if binding is not None and isinstance(binding.value, Tuple):
            return self.shape_of(binding.value)
        return self._described(self._sizes.infos.get(output.vid, output.struct_info), output)

    def _described(self, sinfo: StructInfo, output: Expr) -> Expr:
        if isinstance(sinfo, TupleStructInfo):
            return Tuple([self._described(field, output) for field in sinfo.fields])
        if isinstance(sinfo, PrimStructInfo):
            return ShapeExpr(())
        dims = sinfo._all_dims() if isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) else None
        if dims is None:
            raise self._undetermined(output, output)
        values: list[Any] = [substitute_scalar(dim, self._sizes.cast_values) for dim in dims]
        for size in (size for value in values for size in variables_in(value)):
            if size not in self._given:
                raise self._undetermined(output, self._origin(size))
        return ShapeExpr(values)

    def _origin(self, size: ScalarVar) -> Expr:
        if size in self._sizes.sources:
            return root_of(self._sizes.sources[size].holder)
        casts = (b for b in self._sizes.bindings.values() if isinstance(b, MatchCast))
        return next(cast.var for cast in casts if size in definable_variables([cast.struct_info]))

    def _undetermined(self, output: Expr, suspect: Any) -> ShapeError:
        """The error for an output, which blames the earliest binding that lost its size."""
        cause: Binding | None = None
        while isinstance(suspect, Var):
            if suspect.vid not in self._sizes.bindings:
                return ShapeError(
                    f"the shape of `{output}` depends on `{suspect}: {suspect.struct_info}`",
                    "give that parameter a rank",
                )
            cause = self._sizes.bindings[suspect.vid]
            suspect = next(filter(self._has_unknown_size, _operands(cause.value)), None)
        assert cause is not None
        return ShapeError(
            f"the shape of `{output}` depends on data, through `{cause.var} = {cause.value}`",
            "`outline_shape_computation` gives shape functions that take such a value",
            cause.value.span or cause.span,
        )

    def _has_unknown_size(self, operand: Expr) -> bool:
        return isinstance(operand, Var) and _is_open(self._sizes.infos.get(operand.vid))


def _is_open(sinfo: StructInfo | None) -> bool:
    if isinstance(sinfo, TupleStructInfo):
        return any(map(_is_open, sinfo.fields))
    return isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) and sinfo._all_dims() is None


def _operands(value: Expr) -> tuple[Expr, ...]:
    return value.args if isinstance(value, Call) else (root_of(value),)
