"""What a call is written as: in full, without its defaults, or as TVM's releases have it."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, TypeAlias

from rx.core import PACKED_FUNC, Call, ExternFunc, PrimValue, Tuple
from rx.ir import Op, structural_equal
from rx.printer._data import listed
from rx.printer._options import Dialect
from rx.printer._printer import call

CallForm: TypeAlias = tuple[Any, Sequence[Any], Mapping[str, Any]]

_TYPE_KEYWORDS = {"out_sinfo": "out_ty", "sinfo_args": "ty_args"}
_NEED_RESULTS = (
    "R.call_pure_packed",
    "R.call_inplace_packed",
    "R.invoke_closure",
    "R.invoke_pure_closure",
)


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


def without_defaults(call: Call, form: CallForm, kept: Container[str]) -> CallForm:
    """Leave out each argument without which the operator's function builds the same call.

    A signature alone cannot tell: `strides=1` is stored as a pair, and `out_layout=None` as the
    layout of the data.
    """
    callee, arguments, named = form
    if type(call.op) is not Op or callee != call.op.name.replace("relax.", "R.", 1):
        return form
    make = call.op.get_attr("FMake")
    for key in named:
        others = {name: value for name, value in named.items() if name != key}
        if key not in kept and _builds(call, make, arguments, others):
            named = others
    while arguments and _builds(call, make, arguments[:-1], named):
        arguments = arguments[:-1]
    return callee, arguments, named


def _builds(
    call: Call, make: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]
) -> bool:
    try:
        made = make(*arguments, **named)
    except Exception:  # It needs the argument. A user's function may say so in any way.
        return False
    if type(made) is not Call or len(made.args) != len(call.args):
        return False
    ours, theirs = ((each.op, each.attrs, each.sinfo_args, *each.args) for each in (call, made))
    return all(a is b or structural_equal(a, b) for a, b in zip(ours, theirs, strict=True))


def as_one_value(value: Any) -> Any:
    """A tuple in the spelling for places where TVM does not take one of Python's."""
    return call("R.tuple", *map(as_one_value, value.fields)) if isinstance(value, Tuple) else value


def tvm_call_form(dialect: Dialect, expr: Call, form: CallForm) -> CallForm:
    """What is called and its arguments, given those in rx's own dialect."""
    callee, arguments, named = form[0], form[1], dict(form[2])
    if not isinstance(callee, str):
        return form
    if type(expr.op) is Op and expr.op.name.startswith("relax.inspect."):  # `R` lacks them.
        return "tvm.relax.Call", (call("tvm.ir.Op.get", expr.op.name), list(expr.args)), {}
    if callee == "R.print":
        arguments = list(map(as_one_value, arguments))
    elif callee == "R.assert_op":
        arguments = expr.args[0], list(map(as_one_value, expr.args[2:]))
    elif callee == "R.call_py_func":
        arguments = arguments[0], *arguments[1].fields
    elif callee in _NEED_RESULTS:
        named.setdefault("sinfo_args", [])
    if dialect.has_struct_info:
        return callee, arguments, named
    if "tir_vars" in named:
        sizes = map(PrimValue, named.pop("tir_vars").struct_info.dims)
        arguments = arguments[0], Tuple([*arguments[1].fields, *sizes])
    for key in ("axis_separators", "input_axis_separators"):
        named.pop(key, None)
    # "void" has become a dtype like any other.
    named |= {key: None for key in ("dtype", "out_dtype") if named.get(key) in ("", "void")}
    return callee, arguments, {_TYPE_KEYWORDS.get(k, k): value for k, value in named.items()}
