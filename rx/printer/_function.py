"""Bindings, blocks, branches and graph-level functions."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rx.core import (
    OBJECT,
    PACKED_FUNC,
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    ExternFunc,
    Function,
    If,
    MatchCast,
    ObjectStructInfo,
    SeqExpr,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    is_void,
)
from rx.printer._call import as_one_value
from rx.printer._expr import define_annotated, usual_call
from rx.printer._literal import call_text, quote
from rx.printer._options import Dialect
from rx.printer._printer import Printer, Scope, Spelling, call, each, spells

_STATE_THEIR_RESULT = ("relax.call_tir", "relax.call_dps_packed")
_IMPORTS = {
    "I": "# from rx.script import ir as I\n",
    "T": "# from rx.script import tir as T\n",
    "R": "# from rx.script import relax as R\n",
}
_TVM_IMPORTS = {
    "tvm": "# import tvm\n",
    "I": "# from tvm.script import ir as I\n",
    "T": "# from tvm.script import tirx as T\n",
    "R": "# from tvm.script import relax as R\n",
}


@spells(Binding)
def _binding(p: Printer, binding: Binding) -> Spelling[None]:
    var, value = binding.var, binding.value
    if isinstance(binding, MatchCast):
        cast = yield as_one_value(value) if p.dialect.is_tvm else value
        text = f"R.match_cast({cast}, {(yield binding.struct_info)})"
    elif isinstance(value, Function):
        yield _local_function(p, value, p.define(var, var.name_hint))
        return
    elif isinstance(value, If):
        target = define_annotated(p, var)
        if value.struct_info_ not in (None, var.struct_info_) and not p.dialect.is_tvm:
            p.write(target)
        name, colon, annotation = target.partition(":")
        yield branches(p, value, name, colon + annotation)
        return
    elif type(value) is Tuple and len(value.fields) > 1:
        text = p.marked(", ".join((yield from each(value.fields))), id(value))
    elif type(value) is TupleGetItem and type(value.tuple_value) is Tuple and not p.dialect.is_tvm:
        # Python would pick the item while parsing.
        text = yield call("R.TupleGetItem", as_one_value(value.tuple_value), value.index)
    else:
        text = yield value
    _write_binding(p, binding, text)


def _write_binding(p: Printer, binding: Binding, text: str) -> None:
    if is_void(binding.var.struct_info_) and _is_bare_call(p, binding):
        p.unnamed[binding.var.vid] = len(p.lines), p.indent
        p.write(text)
    else:
        p.write(f"{_target(p, binding)} = {text}")


def _target(p: Printer, binding: Binding) -> str:
    var, value = binding.var, binding.value
    states_result = type(value) is Call and getattr(value.op, "name", "") in _STATE_THEIR_RESULT
    if (states_result or not p.options.show_all_struct_info) and _is_inferred(binding):
        return p.define(var, var.name_hint)
    if type(value) is ExternFunc and var.struct_info_ == value.struct_info_ == PACKED_FUNC:
        return f"{p.define(var, var.name_hint)}: R.Callable"
    forgets = type(var.struct_info_) is ObjectStructInfo and type(value) is not Call
    if forgets and value.struct_info_ not in (None, OBJECT):
        return f"{p.define(var, var.name_hint)}: R.Object()"  # Bare, it would say nothing.
    return define_annotated(p, var)


def _is_bare_call(p: Printer, binding: Binding) -> bool:
    var, value = binding.var, binding.value
    if type(binding) is MatchCast or type(value) is not Call or not is_void(value.struct_info_):
        return False
    return p.options.syntax_sugar and var.vid not in p.names.of


def _is_inferred(binding: Binding) -> bool:
    if isinstance(binding, MatchCast):
        return binding.var.struct_info_ == binding.struct_info
    return binding.var.struct_info_ == binding.value.struct_info_


@spells(BindingBlock)
def _block(p: Printer, block: BindingBlock) -> Spelling[None]:
    is_usual = p.options.show_all_struct_info and not p.marks and not p.dialect.is_tvm
    for binding in block.bindings:
        var, value = binding.var, binding.value
        if not (
            is_usual
            and type(value) is Call
            and type(binding) is VarBinding
            and (text := usual_call(p, value))
        ):
            yield binding
        elif type(var.struct_info_) is TensorStructInfo and not value.sinfo_args:
            p.write(f"{define_annotated(p, var)} = {text}")
        else:
            _write_binding(p, binding, text)


@spells(DataflowBlock)
def _dataflow_block(p: Printer, block: DataflowBlock) -> Spelling[None]:
    p.write("with R.dataflow():")
    outer = p.suite
    with p.indented():
        p.suite = outer  # Free variables are declared before the block.
        yield _block(p, block)
        outputs = (b.var for b in block.bindings if not isinstance(b.var, DataflowVar))
        p.write(call_text("R.output", (yield from each(outputs))))


def sequence(p: Printer, seq: SeqExpr, before_result: str = "", after: str = "") -> Spelling[None]:
    start = len(p.lines)
    yield from each(seq.blocks)
    p.write(f"{before_result}{(yield seq.body)}{after}")
    p.mark_lines(start, seq)


def branches(p: Printer, expr: If, name: str = "", annotation: str = "") -> Spelling[None]:
    start = len(p.lines)
    headings = f"if {(yield expr.cond)}:", "else:"
    for heading, arm in zip(headings, (expr.true_branch, expr.false_branch), strict=True):
        p.write(heading)
        # A name that both arms assign and later code reads would parse as a further result.
        with Scope(p, keep_names=True), p.indented():
            if not name:
                yield sequence(p, arm)
            elif isinstance(arm.body, Var) or p.dialect.is_tvm:
                yield sequence(p, arm, f"{name}{annotation} = ")
            else:
                yield sequence(p, arm, f"{name} = R.result(", ")")
    p.mark_lines(start, expr)


# As an operand, which normal form rules out, each of these is bound to a name on earlier lines.


@spells(SeqExpr)
def _nested_sequence(p: Printer, seq: SeqExpr) -> Spelling[str]:
    yield from each(seq.blocks)
    text: str = yield seq.body
    return text


@spells(If)
def _nested_branches(p: Printer, expr: If) -> Spelling[str]:
    name = p.names.define(object(), "branch")
    yield branches(p, expr, name)
    return name


@spells(Function)
def _nested_function(p: Printer, func: Function) -> Spelling[str]:
    name = p.names.define(object(), "function")
    yield _local_function(p, func, name)
    return name


def _local_function(p: Printer, func: Function, name: str) -> Spelling[None]:
    start = len(p.lines)
    p.lines.append("")
    yield function(p, func, name, {}, func.attrs.entries)
    p.lines.append("\n")
    if imitates_tvm() and p.function:
        comments = import_comments("".join(p.lines[start:]), p.dialect).split("\n")
        p.lines[start] = "".join(f"{p.indent}{line}\n" for line in comments)


def decorator_text(name: str, flags: Mapping[str, Any]) -> str:
    texts = [f"{k}={quote(v) if isinstance(v, str) else v}" for k, v in flags.items()]
    return f"@{call_text(name, texts) if texts else name}"


def write_attrs(p: Printer, callee: str, owner: Any, shown: dict[str, Any], *flags: str) -> None:
    """Write those of a function's attributes that its heading does not imply."""
    if shown:
        whole = len(shown) == len(owner.attrs.entries)
        text = p.marked(p.text(owner.attrs if whole else shown), id(owner.attrs))
        p.write(call_text(callee, [text, *flags]))


@contextmanager
def _function_body(p: Printer) -> Iterator[None]:
    """The outermost function declares the symbolic variables of the local ones too."""
    with Scope(p), p.indented() as body:
        if p.function is not None:
            yield
            return
        p.function, p.new_symbols, p.has_module_alias = body, set(), False
        p.names.given_up.clear()
        yield
        p.function = None
        p.symbols.clear()


def function(
    p: Printer, func: Function, name: str, flags: dict[str, Any], attrs: dict[str, Any]
) -> Spelling[None]:
    start = len(p.lines)
    decorator = decorator_text("R.function", flags if func.is_pure else {"pure": False} | flags)
    p.write(p.field(decorator, func, "is_pure"))
    p.write("def ")
    with _function_body(p):
        p.memo.clear()
        params = p.field(", ".join([define_annotated(p, v) for v in func.params]), func, "params")
        result = yield func.ret_struct_info
        p.new_symbols = None
        p.memo.clear()
        p.lines[start + 1] = f"{p.lines[start + 1][:-1]}{name}({params}) -> {result}:\n"
        write_attrs(p, "R.func_attr", func, attrs)
        # The variables that the body defines are declared after the attributes.
        p.suite.line = len(p.lines)
        p.lines.append("")
        yield sequence(p, func.body, "return ")
    p.mark_lines(start, func)


def imitates_tvm() -> bool:
    """Whether `tvm` is the one that `rx.compat` provides, which brings its own comments."""
    return hasattr(sys.modules.get("tvm"), "__script_imports__")


def import_comments(text: str, dialect: Dialect) -> str:
    """The lines above a script that say where `I`, `T` and `R` come from."""
    lines = sys.modules["tvm"].__script_imports__ if imitates_tvm() else _IMPORTS
    lines = _TVM_IMPORTS if dialect.is_tvm else lines
    # Looking behind only after a match keeps the search fast.
    return "".join(line for x, line in lines.items() if re.search(rf"{x}\.(?<![\w.]{x}.)", text))
