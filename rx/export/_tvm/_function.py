"""Graph-level functions, one binding at a time."""

from __future__ import annotations

from typing import Any

from rx.analysis import operand_checks
from rx.arith import Condition
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BindingBlock,
    Call,
    Expr,
    Function,
    MatchCast,
    PrimStructInfo,
    PrimValue,
    Rewriter,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    VarBinding,
    bounds_of,
    keep_if_same,
)
from rx.export._tvm import _numerics
from rx.export._tvm._checks import check
from rx.export._tvm._operators import substitute, with_operands
from rx.ir import IRModule, Op, UnsupportedError
from rx.op import as_expr, with_named_sizes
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


_FAMILIES = (_numerics,)
# These take their scalars only as expressions, and not as variables.
_NEED_VALUES = tuple(f"relax.{name}" for name in "arange clip eye hamming_window one_hot".split())


class Lowerer(Rewriter):
    def __init__(self, mod: IRModule, dialect: Dialect, obstacles: Obstacles) -> None:
        super().__init__(mod.clone())
        self._dialect = dialect
        self._obstacles = obstacles
        self._checked: set[Condition] = set()

    def visit_seq_expr_(self, op: SeqExpr) -> Any:
        outer, self._checked = self._checked, set(self._checked)
        result = super().visit_seq_expr_(op)
        self._checked = outer
        return result

    def visit_function_(self, op: Function) -> Any:
        for param in op.params:
            named = _named(param.struct_info, param.name_hint)
            self.replacements[param.vid] = self.with_struct_info(param, named)
        if checks := [bound.as_binding() for bound in bounds_of(op)]:  # To TVM they are only hints.
            body = op.body._replace(blocks=(BindingBlock(checks), *op.body.blocks))
            op = op._replace(body=body)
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
            if isinstance(value, Tuple) and not value.fields:  # A check that guards no value.
                self.replacements[binding.var.vid] = value
                return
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
        if call.op.get_attr("FLegalize"):
            operands = [self._sized(operand) for operand in operands]
        call = with_operands(self.builder_, call, operands)
        found = (each for each in operand_checks(call, {}) if isinstance(each, Condition))
        for condition in sorted(set(found) - self._checked, key=str):
            self._checked.add(condition)
            check(self.builder_, as_expr(condition), str(condition))
        try:
            return self.builder_.normalize(substitute(self.builder_, call))
        except UnsupportedError as error:
            self._obstacles.add(error.message, owner, call, error.remedy)
            return call

    def _sized(self, operand: Expr) -> Expr:
        """TVM makes a kernel only if it has an expression for each size of a tensor."""
        sinfo = operand.struct_info
        if not (
            isinstance(operand, Var) and isinstance(sinfo, TensorStructInfo) and sinfo.ndim > 0
        ):
            return operand
        return with_named_sizes(self.builder_, operand)
