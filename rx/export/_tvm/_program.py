"""Whole modules, and their graph-level functions one binding at a time."""

from __future__ import annotations

from typing import Any

from rx.analysis import bindings_in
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
from rx.export._agreement import conditions_of
from rx.export._tvm import (  # noqa: F401  (they fill the table of converters)
    _numerics,
)
from rx.export._tvm._checks import check, stated_value
from rx.export._tvm._kernels import (
    in_plain_terms,
    with_exact_scalars,
    with_plain_sizes,
    with_sizes_before_outputs,
    with_starts_apart,
)
from rx.export._tvm._operators import substitute, with_operands
from rx.ir import IRModule, Op, UnsupportedError, VDevice, post_order
from rx.op import as_expr, with_named_sizes
from rx.printer import Dialect, Obstacles, is_name
from rx.tir import PrimFunc
from rx.transform import LambdaLift


def _with_devices_declared(mod: IRModule) -> IRModule:
    """TVM looks up each virtual device in the module."""
    declared = list(mod.global_infos.get("vdevice", ()))
    used = (part for part in post_order(mod) if isinstance(part, VDevice))
    if missing := [device for device in dict.fromkeys(used) if device not in declared]:
        mod.update_global_info("vdevice", declared + missing)
    return mod


def _has_local_function(function: Any) -> bool:
    """TVM's pipelines compile none. Those that mark a pattern are for its own passes."""
    if not isinstance(function, Function):
        return False
    values = (binding.value for binding in bindings_in(function))
    return any(isinstance(x, Function) and "Composite" not in x.attrs for x in values)


def lower_for_tvm(node: Any, dialect: Dialect) -> Any:
    """A program that computes the same. A function that needs kernels or devices gets a module."""
    if isinstance(node, Function):
        name = str(node.attrs.get("global_symbol", "main"))
        mod = lower_for_tvm(IRModule({name: node}), dialect)
        return mod if len(mod.by_name) > 1 or mod.global_infos else mod[name]
    if not isinstance(node, IRModule):
        return node
    if any(map(_has_local_function, node.by_name.values())):
        lifted, closure = LambdaLift()(node), Op.get("relax.make_closure")
        # TVM 0.25 makes closures itself, but parses none.
        if not (dialect.has_struct_info and any(part is closure for part in post_order(lifted))):
            node = lifted
    obstacles = Obstacles()
    lowerer = Lowerer(node, dialect, obstacles)
    for name, function in node.by_name.items():
        var = node.get_global_var(name)
        if not is_name(name):
            problem = "a function whose name Python cannot define"
            obstacles.add(problem, var, function, "rename the function")
        if isinstance(function, Function):
            lowerer.builder_.update_func(var, lowerer.visit_expr(function))
    mod = lowerer.builder_.get()
    for name, kernel in list(mod.by_name.items()):
        if isinstance(kernel, PrimFunc):
            try:
                kernel = in_plain_terms(kernel, node)
                mod[name] = with_exact_scalars(with_plain_sizes(with_starts_apart(kernel)))
            except UnsupportedError as error:
                obstacles.add(error.message, mod.get_global_var(name), kernel, error.remedy)
    if not dialect.has_struct_info:
        mod = with_sizes_before_outputs(mod, obstacles)
    obstacles.raise_if_any(f"{dialect.title} cannot read this program")
    return _with_devices_declared(mod)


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
        is_needed = self._dialect.has_struct_info and call.op.name.startswith(_NEED_VALUES)
        if sinfo.value is None and not is_needed:
            return operand
        return PrimValue(stated_value(self.builder_, operand, operand.name_hint))

    def _lowered(self, call: Call, owner: Var) -> Any:
        operands = [self._written_out(arg, call) for arg in call.args]
        if call.op.get_attr("FLegalize"):
            operands = [self._sized(operand) for operand in operands]
        call = with_operands(self.builder_, call, operands)
        try:
            for condition in (each for each in conditions_of(call) if each not in self._checked):
                self._checked.add(condition)
                check(self.builder_, as_expr(condition), str(condition))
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
