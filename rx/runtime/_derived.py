"""Running an operator that has no NumPy function, by its kernel or its decomposition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx.core import BlockBuilder, Call, Expr, Tuple, Var
from rx.ir import UnsupportedError


def derived_function(call: Call) -> Callable[[Sequence[Any]], Any]:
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
    return [
        Tuple(_read_from(builder, whole[i], arg.fields))  # type: ignore[index]
        if isinstance(arg, Tuple)
        else builder.emit(whole[i], arg.name_hint)  # type: ignore[index]
        if isinstance(arg, Var)
        else arg
        for i, arg in enumerate(args)
    ]
