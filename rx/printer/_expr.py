"""Graph-level expressions that fit on a line."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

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
from rx.ir import GlobalVar, Op, post_order
from rx.printer._call import call_form, tvm_call_form, without_defaults
from rx.printer._data import constant_arguments
from rx.printer._literal import (
    as_name,
    call_text,
    dtype_text,
    is_name,
    list_text,
    quote,
    tuple_text,
)
from rx.printer._printer import Printer, Spelling, spells
from rx.printer._struct_info import dimension, remembered

_CALL_TIR = "relax.call_tir"
_PLAIN = frozenset((bool, int, type(None)))
_NOT_LEAVES = frozenset((Call, Function, If, SeqExpr, TupleGetItem))
_NESTING = frozenset((Call, Tuple, TupleGetItem))
_DEEPEST = 32
_MOST_REPEATS = 64

Speller = Callable[[Printer, Any], Spelling[str]]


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
    if isinstance(value, ScalarVar) and value._atom not in p.names.of:
        p.names.of[value._atom] = p.names.of[var.vid]
        if p.new_symbols is not None:
            p.new_symbols.add(value._atom)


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
def _extern_func(p: Printer, func: ExternFunc) -> str:
    sinfo = [] if func.struct_info == PACKED_FUNC else [func.struct_info]
    return p.call("R.ExternFunc", func.global_symbol, *sinfo)


@spells(Constant)
def _constant(p: Printer, constant: Constant) -> str:
    parts = constant_arguments(p, constant.data)
    vdevice = getattr(constant.struct_info, "vdevice", None)
    if vdevice is not None:
        parts.append(f"vdevice={p.text(vdevice)}")
    return call_text("R.const", parts)


@spells(PrimValue)
def _prim_value(p: Printer, expr: PrimValue) -> str:
    return f"R.prim_value({dimension(p, expr.value)})"


@spells(StringImm)
def _string(p: Printer, expr: StringImm) -> str:
    return f"R.str({quote(expr.value)})"


@spells(DataTypeImm)
def _dtype(p: Printer, expr: DataTypeImm) -> str:
    return f"R.dtype({dtype_text(expr.value)})"


@spells(ShapeExpr)
def _shape(p: Printer, expr: ShapeExpr) -> str:
    return f"R.shape({list_text([dimension(p, value) for value in expr.values])})"


# Nests that would be too deep for Python to read, or exponentially long, on one line


def _nesting(speller: Speller) -> Speller:
    """Make a speller bind the inner calls of such a nest on earlier lines, as parsing would."""

    def spell(p: Printer, expr: Any) -> Spelling[str]:
        if id(expr) in p.nested or _is_unwieldy(p, expr):
            return _unnested(p, expr, speller)
        return speller(p, expr)

    return spell


def _is_unwieldy(p: Printer, root: Any) -> bool:
    level, repeats = _unnamed_parts(p, root), 0
    seen: set[int] = set()
    for _ in range(_DEEPEST):
        if not level:
            return False
        repeats += len(level) + len(seen)
        seen.update(map(id, level))
        repeats -= len(seen)
        if repeats > _MOST_REPEATS:
            break
        level = [part for whole in level for part in _unnamed_parts(p, whole)]
    return True


def _unnamed_parts(p: Printer, expr: Any) -> list[Any]:
    kind = type(expr)
    parts = expr.args if kind is Call else expr.fields if kind is Tuple else (expr.tuple_value,)
    return [part for part in parts if type(part) in _NESTING and id(part) not in p.nested]


def _unnested(p: Printer, root: Any, speller: Speller) -> Spelling[str]:
    if id(root) in p.nested:
        return p.nested[id(root)]
    count = len(p.nested)
    for part in list(post_order(root, partial(_unnamed_parts, p)))[:-1]:
        text = yield part
        if type(part) is not Tuple:  # In normal form, a tuple stays where it is.
            name = p.names.define(object(), "nested")
            p.write(f"{name} = {text}")
            text = name
        p.nested[id(part)] = text
    text = yield from speller(p, root)
    while len(p.nested) > count:
        p.nested.popitem()
    return text


@spells(Tuple)
@_nesting
def _tuple(p: Printer, expr: Tuple) -> Spelling[str]:
    return tuple_text((yield from _operands(p, expr.fields))) if expr.fields else "R.tuple()"


def _operands(p: Printer, operands: Iterable[object]) -> Spelling[list[str]]:
    """`each`, for what is nearly all variables in scope."""
    texts = []
    for operand in operands:
        texts.append(
            (isinstance(operand, Var) and p.bare_names.get(operand.vid)) or (yield operand)
        )
    return texts


@spells(TupleGetItem)
@_nesting
def _tuple_item(p: Printer, expr: TupleGetItem) -> Spelling[str]:
    return f"{(yield expr.tuple_value)}[{p.field(str(expr.index), expr, 'index')}]"


@spells(Call)
@_nesting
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
    if type(expr.op) is GlobalVar:
        frame = (_global_variable(p, expr.op), "") if expr.attrs is None else None
    else:
        known = p.call_frames.get(key := (id(expr.op), id(expr.attrs)))
        frame, _ = known or p.call_frames.setdefault(key, (_frame(p, expr), expr.attrs))
    if frame is None or not expr.args:
        return None
    names, texts = p.names.of, []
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
