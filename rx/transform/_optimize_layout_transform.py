"""Removing layout transforms that undo each other."""

from __future__ import annotations

from typing import Any

from rx.analysis import Aliases
from rx.arith import Analyzer, to_expr
from rx.arith.nodes import Range
from rx.core import Binding, Call, DataflowVar, Expr, Function, Rewriter, Tuple, operator_name
from rx.ir import IRModule
from rx.ir.transform import Pass, PassInfo
from rx.rewrite import canonicalize, eliminate_common_subexpr, without_unused
from rx.transform._alter_op_impl import REMOVE_PAD, kernel_kind
from rx.transform._memory import known_dims
from rx.transform._pass import alias_aware_pass

_TRANSFORM = "relax.layout_transform"


def OptimizeLayoutTransform() -> Pass:
    """Remove each pair of `R.layout_transform`s that is proved to put every element back.

    Between two kernels of `AlterOpImpl`, padding that is removed and added again stays in place.
    """

    def optimize(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        shorter = _RoundTrips(mod, aliases).rewrite(func)
        if shorter is func:
            return func
        shorter = eliminate_common_subexpr(canonicalize(shorter, mod), aliases, mod)
        return without_unused(canonicalize(shorter, mod), aliases)

    return alias_aware_pass(optimize, PassInfo(0, "OptimizeLayoutTransform"))


class _RoundTrips(Rewriter):
    def __init__(self, mod: IRModule, aliases: Aliases) -> None:
        super().__init__(mod)
        self._mod, self._aliases = mod, aliases

    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if operator_name(call) == _TRANSFORM and not self._aliases.touched_by(binding.var):
            return self._origin(call, self._definition(call.args[0])) or call
        if operator_name(call) == "relax.call_tir" and kernel_kind(call, self._mod):
            inputs = [self._still_padded(tensor) or tensor for tensor in call.args[1].fields]
            if not all(map(Expr.same_as, inputs, call.args[1].fields)):
                operands = [call.args[0], Tuple(inputs), *call.args[2:]]
                return Call(call.op, operands, call.attrs, call.sinfo_args, call.span)
        return call

    def _definition(self, tensor: Expr) -> Any:
        """The call that gives a tensor, if computing it here would give the same."""
        while (value := self.lookup_binding(tensor)) is not None:
            if self._aliases.touched_by(tensor) or self._aliases.touched_by(value):
                break
            if isinstance(value, Call):
                return value
            tensor = value
        return None

    def _still_padded(self, tensor: Expr) -> Expr | None:
        """What has the same elements as a padded tensor, but for any values in the padding."""
        back = self._definition(tensor)
        if operator_name(back) != _TRANSFORM or back.attrs.get("pad_value") is not None:
            return None
        cropping = self._definition(back.args[0])
        if kernel_kind(cropping, self._mod) != REMOVE_PAD:
            return None
        return self._origin(back, self._definition(cropping.args[1].fields[0]))

    def _origin(self, back: Any, there: Any) -> Expr | None:
        """The operand of `there`, if `back` returns each of its elements to its place."""
        if operator_name(there) != _TRANSFORM or not self._is_visible(source := there.args[0]):
            return None
        dims = known_dims(source.struct_info)
        if dims is None or dims != known_dims(self.builder_.normalize(back).struct_info):
            return None
        first, analyzer = there.attrs.index_map, Analyzer()
        for index, dim in zip(first.initial_indices, dims, strict=True):
            analyzer.bind(index, Range(to_expr(dim)))
        final = back.attrs.index_map.map_indices(first.final_indices)
        pairs = zip(first.initial_indices, final, strict=True)
        return source if all(analyzer.can_prove(old == new) for old, new in pairs) else None

    def _is_visible(self, tensor: Expr) -> bool:
        """False for the own variable of a dataflow block that has ended."""
        if type(tensor) is not DataflowVar:
            return True
        return any(
            binding.var.vid is tensor.vid for binding in reversed(self.builder_.open_bindings)
        )
