"""Graph-level functions, one binding at a time."""

from __future__ import annotations

from typing import Any

from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Call,
    Expr,
    Function,
    MatchCast,
    PrimStructInfo,
    PrimValue,
    Rewriter,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    VarBinding,
    keep_if_same,
)
from rx.export._tvm._operators import Obstacle, substitute, with_operands
from rx.ir import IRModule, Op
from rx.printer import Dialect, Obstacles


def _named(sinfo: StructInfo, stem: str) -> StructInfo:
    """With a new symbolic variable for each "?" that stands beside a known dimension."""
    if isinstance(sinfo, TupleStructInfo):
        fields = [_named(field, f"{stem}_{i}") for i, field in enumerate(sinfo.fields)]
        is_same = keep_if_same(sinfo.fields, fields) is sinfo.fields
        return sinfo if is_same else TupleStructInfo(fields)
    if not isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) or sinfo.dims is None:
        return sinfo
    if sum(dim is None for dim in sinfo.dims) in (0, sinfo.ndim):
        return sinfo
    dims = [
        ScalarVar(f"{stem}_{axis}", "int64") if dim is None else dim
        for axis, dim in enumerate(sinfo.dims)
    ]
    if isinstance(sinfo, ShapeStructInfo):
        return ShapeStructInfo(dims)
    return TensorStructInfo(dims, sinfo.dtype, sinfo.vdevice)


# These take their scalars only as expressions, and not as variables.
_NEED_VALUES = tuple(f"relax.{name}" for name in "arange clip eye hamming_window one_hot".split())


class Lowerer(Rewriter):
    def __init__(self, mod: IRModule, dialect: Dialect, obstacles: Obstacles) -> None:
        super().__init__(mod.clone())
        self._dialect = dialect
        self._obstacles = obstacles

    def visit_function_(self, op: Function) -> Any:
        for param in op.params:
            named = _named(param.struct_info, param.name_hint)
            self.replacements[param.vid] = self.with_struct_info(param, named)
        return super().visit_function_(op)

    def visit_match_cast_(self, binding: MatchCast) -> None:
        target = _named(binding.struct_info, binding.var.name_hint)
        if target is not binding.struct_info:
            var = self.replacements[binding.var.vid] = self.with_struct_info(binding.var, target)
            binding = MatchCast(var, binding.value, target, binding.span)
        super().visit_match_cast_(binding)

    def visit_var_binding_(self, binding: VarBinding) -> None:
        value = self.visit_expr(binding.value)
        if isinstance(value, Call) and isinstance(value.op, Op):
            value = self._lowered(value, binding.var)
        var = self.rebind(binding, value)
        named = _named(var.struct_info, var.name_hint)
        if named is not var.struct_info:
            cast = type(var)(var.name_hint, named)
            self.builder_.emit_normalized(MatchCast(cast, var, named))
            self.replacements[var.vid] = cast

    def _written_out(self, operand: Expr, call: Any) -> Expr:
        """A variable's known extents or value in its place, as TVM's rules may not look there."""
        if not isinstance(operand, Var):
            return operand
        sinfo = operand.struct_info
        if isinstance(sinfo, ShapeStructInfo) and sinfo.values is not None:
            return ShapeExpr(sinfo.values)
        if not isinstance(sinfo, PrimStructInfo):
            return operand
        value = sinfo.value
        if (
            value is None
            and self._dialect.has_struct_info
            and call.op.name.startswith(_NEED_VALUES)
        ):
            value = ScalarVar(operand.name_hint, sinfo.dtype)
            self.builder_.match_cast(operand, PrimStructInfo(value=value))
        return operand if value is None else PrimValue(value)

    def _lowered(self, call: Call, owner: Var) -> Any:
        operands = [self._written_out(arg, call) for arg in call.args]
        call = with_operands(self.builder_, call, operands)
        try:
            return self.builder_.normalize(substitute(self.builder_, call))
        except Obstacle as obstacle:
            self._obstacles.add(obstacle.problem, owner, call, obstacle.remedy)
            return call
