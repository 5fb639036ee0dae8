"""The calls that TVM's releases write otherwise than rx."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from rx.core import Call, PrimValue, Tuple
from rx.ir import Op
from rx.printer._dialect import Dialect
from rx.printer._printer import call

CallForm: TypeAlias = tuple[Any, Sequence[Any], Mapping[str, Any]]

_TYPE_KEYWORDS = {"out_sinfo": "out_ty", "sinfo_args": "ty_args"}
_NEED_RESULTS = (
    "R.call_pure_packed",
    "R.call_inplace_packed",
    "R.invoke_closure",
    "R.invoke_pure_closure",
)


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
