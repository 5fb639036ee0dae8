"""The StructInfo of a call, a tuple's field and a branch, from those of their parts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rx.arith import variables_in
from rx.core._expr import Call, Expr, ExternFunc, Id, Tuple, TupleGetItem, Var
from rx.core._struct_info import FuncStructInfo, ObjectStructInfo, StructInfo, as_struct_info
from rx.ir import ArgumentError, GlobalVar, KindError, Op, UnsupportedError

if TYPE_CHECKING:
    from rx.core._builder import BlockBuilder


def infer_call(call: Call, builder: BlockBuilder) -> StructInfo:
    op = call.op
    if type(op) is not Op:
        return derive_call_ret_struct_info(signature_of(op, builder), call, builder)
    rule = op._attrs.get("FInferStructInfo")
    if rule is None:
        remedy = "define it with `@rx.op.operator`"
        raise UnsupportedError(f"the operator {op.name} has no shape rule", remedy)
    sinfo = rule(call, builder)
    return sinfo if isinstance(sinfo, StructInfo) else as_struct_info(sinfo)


def signature_of(callee: Expr, builder: BlockBuilder) -> FuncStructInfo:
    """The StructInfo of what is called. For a name, the module is ahead of the variable."""
    in_module = isinstance(callee, GlobalVar) and builder.module.by_name.get(callee.name_hint)
    sinfo = (in_module or callee).struct_info
    if not isinstance(sinfo, FuncStructInfo):
        raise ArgumentError(f"`{callee}` cannot be called: it is {sinfo}")
    return sinfo


def name_of(expr: Expr, otherwise: str) -> str:
    """How a message refers to a value: by the user's name for it, if it has one."""
    if isinstance(expr, (Var, GlobalVar)):
        return f"`{expr.name_hint}`"
    return f"`{expr.global_symbol}`" if isinstance(expr, ExternFunc) else otherwise


def namesakes_in(call: Call, values: Mapping[Id, Expr]) -> str:
    """Notes that tell apart the call's variables and sizes which have one name."""
    leaves = [x for arg in call.args for x in (arg.fields if isinstance(arg, Tuple) else [arg])]
    found: dict[str, dict[object, str]] = defaultdict(dict)
    for position, leaf in enumerate(leaves, 1):
        if isinstance(leaf, Var):
            place = leaf.span or values.get(leaf.vid, leaf).span
            what = f"operand {position} is {leaf.struct_info_}" + f" from {place}" * bool(place)
            found[f"variables are named `{leaf.name_hint}`"].setdefault(leaf.vid, what)
        for size in variables_in(leaf.struct_info_) if leaf.struct_info_ else ():
            found[f"sizes are named `{size.name}`"].setdefault(size, f"one in operand {position}")
    return "".join(
        f"\nnote: different {what}: {' and '.join(places.values())}"
        for what, places in found.items()
        if len(places) > 1
    )


def argument_names(args: tuple[Expr, ...]) -> list[str]:
    return [name_of(arg, f"argument {index}") for index, arg in enumerate(args)]


def derive_call_ret_struct_info(
    func_sinfo: FuncStructInfo, call: Call, ctx: BlockBuilder
) -> StructInfo:
    """Check a call's arguments against a signature, and return the result in their terms."""
    if func_sinfo.params is None:
        derive = func_sinfo.derive_func
        return func_sinfo.ret if derive is None else as_struct_info(derive(call, ctx))
    callee = name_of(call.op, "function").strip("`")
    args = [arg.struct_info for arg in call.args]
    return ctx.scope.apply(callee, func_sinfo, args, argument_names(call.args))


def reject_item(item: TupleGetItem) -> KindError:
    sinfo = item.tuple_value.struct_info
    remedy = "give it a type with `match_cast`" if isinstance(sinfo, ObjectStructInfo) else ""
    return KindError(f"`{item.tuple_value}` has no field {item.index}: it is {sinfo}", remedy)


def is_impure_call(call: Call) -> bool:
    if type(call.op) is Op:
        return not call.op._attrs.get("FPurity", True)
    sinfo = call.op.struct_info_
    return not (isinstance(sinfo, FuncStructInfo) and sinfo.purity)
