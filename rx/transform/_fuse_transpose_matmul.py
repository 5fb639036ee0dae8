"""Reading a matrix product's right operand transposed, in place of transposing it first."""

from __future__ import annotations

from typing import Any

from rx import topi
from rx.analysis import Aliases, operand_checks
from rx.core import Binding, Function, Rewriter, operator_name
from rx.ir import IRModule
from rx.ir.transform import Pass, PassInfo
from rx.op import accumulator
from rx.rewrite import without_unused
from rx.te import Tensor
from rx.transform._algebra import is_transposition
from rx.transform._memory import known_dims
from rx.transform._pass import alias_aware_pass


def FuseTransposeMatmul() -> Pass:
    """In dataflow blocks, turn `x @ w.T` into one kernel, "NT_matmul", that reads `w` as it is."""

    def fuse(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        fused = func if "Codegen" in func.attrs else _Fuser(mod, aliases).rewrite(func)
        return func if fused is func else without_unused(fused, aliases)

    return alias_aware_pass(fuse, PassInfo(0, "FuseTransposeMatmul"))


class _Fuser(Rewriter):
    def __init__(self, mod: IRModule, aliases: Aliases) -> None:
        super().__init__(mod)
        self._aliases = aliases

    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if operator_name(call) != "relax.matmul" or not self.builder_.current_block_is_dataflow():
            return call
        x, transpose = call.args[0], self.lookup_binding(call.args[1])
        if transpose is None or not self._can_fuse(call, transpose):
            return call
        dtype = call.struct_info.dtype

        def NT_matmul(a: Tensor, b: Tensor) -> Tensor:
            total = topi.matmul(a, b, transp_b=True, out_dtype=accumulator(dtype))
            return total if total.dtype == dtype else topi.cast(total, dtype)

        return self.builder_.call_te(NT_matmul, x, transpose.args[0])  # type: ignore[attr-defined]

    def _can_fuse(self, call: Any, transpose: Any) -> bool:
        if operator_name(transpose) != "relax.permute_dims" or not is_transposition(transpose):
            return False
        infos = [value.struct_info for value in (call, *call.args)]
        is_known = all(sinfo.dtype and known_dims(sinfo) is not None for sinfo in infos)
        is_written = self._aliases.touched_by(transpose) or self._aliases.touched_by(call.args[1])
        return is_known and not is_written and not operand_checks(call, {})
