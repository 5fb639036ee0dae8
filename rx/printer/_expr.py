"""Graph-level expressions that fit on a line."""

from __future__ import annotations

from collections.abc import Iterable

from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    PACKED_FUNC,
    Call,
    Constant,
    DataTypeImm,
    ExternFunc,
    Function,
    If,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StringImm,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    Var,
)
from rx.ir import GlobalVar, Op
from rx.printer._concise import without_defaults
from rx.printer._data import constant_arguments, listed
from rx.printer._literal import as_name, call_text, is_name, list_text, quote, tuple_text
from rx.printer._nests import nesting
from rx.printer._printer import Printer, Spelling, call, spells
from rx.printer._struct_info import dimension, remembered
from rx.printer._tvm_calls import CallForm, tvm_call_form

_CALL_TIR = "relax.call_tir"
_PLAIN = frozenset((bool, int, type(None)))
_NOT_LEAVES = frozenset((Call, Function, If, SeqExpr, TupleGetItem))


def define_annotated(p: Printer, var: Var) -> str:
    """Bring a variable into scope, and give its name with its annotation."""
    name, sinfo = p.define(var, var.vid.name_hint), var.struct_info_
    if not p.dialect.has_struct_info:
        _stand_for_value(p, var)
    known = p.memo.get(id(sinfo))
    return name if sinfo is None else f"{name}: {known[0] if known else remembered(p, sinfo)}"


def _stand_for_value(p: Printer, var: Var) -> None:
    """Let a scalar's name stand for the symbolic variable that it defines."""
    value = getattr(var.struct_info_, "value", None)
    if isinstance(value, ScalarVar) and value._identity() not in p.names.of:
        p.names.of[value._identity()] = p.names.of[var.vid]
        if p.new_symbols is not None:
            p.new_symbols.add(value._identity())


@spells(Var)
def _variable(p: Printer, var: Var) -> str:
    if var.vid not in p.names.of:
        target = define_annotated(p, var)
        if var.vid in p.unnamed:  # The result of a bare call turns out to be used.
            line, indent = p.unnamed.pop(var.vid)
            p.lines[line] = p.lines[line].replace(indent, f"{indent}{target} = ", 1)
        else:
            p.declare(p.suite, target)
    return p.names.of[var.vid]


@spells(GlobalVar)
def _global_variable(p: Printer, var: GlobalVar) -> str:
    name, alias = var.name_hint, p.options.module_alias
    if name not in p.function_names:
        p.outside[var] = None
        return p.names.of.get(var) or as_name(name)
    if not alias or p.function is None:
        return p.names.class_name + p.function_names[name]
    if not p.has_module_alias:
        p.has_module_alias = True
        p.declare(p.function, f"{alias} = {p.names.class_name}")
    return alias + p.function_names[name]


@spells(Op)
def _operator(p: Printer, op: Op) -> str:
    return f"I.Op({quote(op.name)})"


@spells(ExternFunc)
def _extern_func(p: Printer, func: ExternFunc) -> Spelling[str]:
    sinfo = [] if func.struct_info == PACKED_FUNC else [func.struct_info]
    return call("R.ExternFunc", func.global_symbol, *sinfo)


@spells(Constant)
def _constant(p: Printer, constant: Constant) -> Spelling[str]:
    parts = constant_arguments(p, constant.data)
    vdevice = getattr(constant.struct_info, "vdevice", None)
    if vdevice is not None:
        parts.append(f"vdevice={(yield vdevice)}")
    return call_text("R.const", parts)


@spells(PrimValue)
def _prim_value(p: Printer, expr: PrimValue) -> str:
    return f"R.prim_value({dimension(p, expr.value)})"


@spells(StringImm)
def _string(p: Printer, expr: StringImm) -> str:
    return f"R.str({quote(expr.value)})"


@spells(DataTypeImm)
def _dtype(p: Printer, expr: DataTypeImm) -> Spelling[str]:
    return call("R.dtype", expr.value)


@spells(ShapeExpr)
def _shape(p: Printer, expr: ShapeExpr) -> str:
    return f"R.shape({list_text([dimension(p, value) for value in expr.values])})"


@spells(Tuple)
@nesting
def _tuple(p: Printer, expr: Tuple) -> Spelling[str]:
    return tuple_text((yield from _operands(p, expr.fields))) if expr.fields else "R.tuple()"


def _operands(p: Printer, operands: Iterable[object]) -> Spelling[list[str]]:
    """`each`, for what is nearly all variables in scope."""
    names, texts = p.names.of, []
    for operand in operands:
        name = names.get(operand.vid) if isinstance(operand, Var) and not p.marks else None
        texts.append(name or (yield operand))
    return texts


@spells(TupleGetItem)
@nesting
def _tuple_item(p: Printer, expr: TupleGetItem) -> Spelling[str]:
    return f"{(yield expr.tuple_value)}[{p.field(str(expr.index), expr, 'index')}]"


@spells(Call)
@nesting
def _call(p: Printer, expr: Call) -> Spelling[str]:
    callee, arguments, named = form = call_form(expr)
    if p.dialect.is_tvm:
        callee, arguments, named = tvm_call_form(p.dialect, expr, form)
    elif p.options.concise:
        pointed_at = [key for key in named if (id(expr.attrs), key) in p.marks]
        callee, arguments, named = without_defaults(expr, form, pointed_at)
    if not isinstance(callee, str):
        callee = yield callee
    elif p.marks:
        callee = p.field(callee, expr, "op")
    texts = yield from _operands(p, arguments)
    for key, value in named.items():
        text = str(value) if _is_plain(value) else (yield value)
        text = f"{key}={text}" if is_name(key) else f"**{{{quote(key)}: {text}}}"
        texts.append(p.field(text, expr.attrs, key))
    return f"{callee}({', '.join(texts)})"


def usual_call(p: Printer, expr: Call) -> str | None:
    """The text of a call, if all but its operands is the same as in others of its kind.

    A model is mostly such calls, and this spells them several times faster than `_call`.
    """
    if expr.sinfo_args:
        return _usual_kernel_call(p, expr) if getattr(expr.op, "name", "") == _CALL_TIR else None
    if p.options.concise:  # A default may depend on the operands.
        return None
    key = id(expr.op), id(expr.attrs)
    if key not in p.call_frames:
        p.call_frames[key] = _frame(p, expr), expr.attrs
    frame, names, texts = p.call_frames[key][0], p.names.of, []
    if frame is None or not expr.args:
        return None
    for argument in expr.args:
        name = isinstance(argument, Var) and names.get(argument.vid)
        if not name and type(argument) in _NOT_LEAVES:
            return None
        texts.append(name or p.text(argument))
    return f"{frame[0]}({', '.join(texts)}{frame[1]})"


def _usual_kernel_call(p: Printer, expr: Call) -> str | None:
    """The text of a `call_tir` of variables with one result, of which a lowered model is made."""
    if len(expr.args) != 2 or len(expr.sinfo_args) != 1 or expr.attrs is not None:
        return None
    (kernel, inputs), (result,), names = expr.args, expr.sinfo_args, p.names.of
    if not (
        type(kernel) is GlobalVar and type(inputs) is Tuple and type(result) is TensorStructInfo
    ):
        return None
    texts = [names.get(x.vid, "") if isinstance(x, Var) else "" for x in inputs.fields]
    if not texts or not all(texts):
        return None
    callee = _global_variable(p, kernel)
    return f"R.call_tir({callee}, {tuple_text(texts)}, out_sinfo={remembered(p, result)})"


def _frame(p: Printer, expr: Call) -> tuple[str, str] | None:
    """What comes before a call's operands and after them, unless that depends on the place."""
    if type(expr.op) is not Op or expr.op.has_attr("FSpell"):
        return None
    callee, arguments, named = call_form(expr)
    texts = []
    for key, value in named.items():
        if not (is_name(key) and (_is_plain(value) or isinstance(value, (str, float)))):
            return None
        texts.append(f", {key}={value if _is_plain(value) else p.text(value)}")
    return (callee, "".join(texts)) if arguments is expr.args else None


def _is_plain(value: object) -> bool:
    """Whether Python's own text for a value is the script's, as for most attributes."""
    if type(value) is list:
        return _PLAIN.issuperset(map(type, value))
    return type(value) in _PLAIN


def call_form(expr: Call) -> CallForm:
    """What is called, and its arguments by position and by name."""
    op = expr.op
    named = {k: listed(v) for k, v in expr.attrs.entries.items()} if expr.attrs is not None else {}
    if type(op) is Op:
        if (spell := op.get_attr("FSpell")) is not None:
            if (form := spell(expr)) is not None:
                return f"R.{form[0]}", form[1], form[2]
        elif op.name.startswith("relax.") and op.has_attr("FMake") and not expr.sinfo_args:
            return f"R{op.name[5:]}", expr.args, named
    declared = {"sinfo_args": expr.sinfo_args} if expr.sinfo_args else {}
    if type(op) is Op:
        return "R.call_op", (op.name, *expr.args), declared | named
    if isinstance(op, ExternFunc) and op.struct_info == PACKED_FUNC:
        kind = {"attrs_type_key": "ir.DictAttrs"} if named else {}
        return "R.call_packed", (op.global_symbol, *expr.args), kind | named | declared
    return op, expr.args, named | declared
