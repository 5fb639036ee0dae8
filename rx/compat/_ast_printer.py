"""`tvm.relax.testing.dump_ast`: a node as nested constructor calls, with nothing implied."""

from __future__ import annotations

from textwrap import indent
from typing import Any

from rx.arith.nodes import PrimExpr
from rx.core import (
    Call,
    Expr,
    ExternFunc,
    Function,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    Var,
)
from rx.ir import Attrs, DataType, Node, Steps, trampoline

__all__ = ["ASTPrinter", "dump_ast"]

_UNSHOWN = ("derive_func", "struct_info_")


class ASTPrinter:
    """Writes out any node. Every `visit_...` method is `visit_expr`."""

    def __init__(
        self,
        indent_str: str = "    ",
        include_struct_info_annotations: bool = True,
        include_call_attrs: bool = True,
    ) -> None:
        self.indent_str = indent_str
        self.include_struct_info_annotations = include_struct_info_annotations
        self.include_call_attrs = include_call_attrs

    def visit_expr(self, expr: Any) -> str:
        return trampoline(self._text(expr))

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("visit_"):
            raise AttributeError(name)
        return self.visit_expr

    def _fields(self, node: Node) -> dict[str, Any]:
        fields = {name: getattr(node, name) for name in node._fields if name not in _UNSHOWN}
        if isinstance(node, Var):
            fields = {"name_hint": node.name_hint}
        elif isinstance(node, TensorStructInfo):
            known = {"shape": node.shape} if node.shape else {"ndim": node.ndim}
            fields = {"dtype": node.dtype} | known
        elif isinstance(node, ShapeStructInfo):
            fields = {"ndim": node.ndim, "values": node.values}
        elif isinstance(node, PrimStructInfo):
            fields = {"dtype": node.dtype}
        elif isinstance(node, Call):
            attrs = node.attrs if self.include_call_attrs else None
            fields = {"op": node.op, "args": node.args, "sinfo_args": node.sinfo_args or None}
            fields["attrs"] = attrs
        elif isinstance(node, (Function, ExternFunc)):
            fields["attrs"] = node.attrs or None
        if self.include_struct_info_annotations and not isinstance(node, ExternFunc):
            fields.setdefault("struct_info", getattr(node, "struct_info_", None))
        return {name: value for name, value in fields.items() if value is not None}

    def _text(self, value: Any) -> Steps[str]:
        if isinstance(value, PrimExpr):
            return f"PrimExpr(value=`{value}`)"
        if isinstance(value, tuple):
            opening, closing, labelled = "[", "]", [("", item) for item in value]
        elif isinstance(value, Attrs):
            opening, closing, labelled = "{", "}", [(f'"{k}": ', v) for k, v in value.items()]
        elif isinstance(value, Node):
            opening, closing = f"{type(value).__name__}(", ")"
            labelled = [(f"{name}=", part) for name, part in self._fields(value).items()]
        else:
            is_text = isinstance(value, str) and not isinstance(value, DataType)
            return f'"{value}"' if is_text else str(value)
        parts = []
        for label, part in labelled:
            parts.append(label + (yield self._text(part)))
        if len(parts) <= 1 and "\n" not in "".join(parts):
            return opening + "".join(parts) + closing
        return "\n".join([opening, indent(",\n".join(parts), self.indent_str), closing])


def dump_ast(
    exp: Expr,
    indent_str: str = "    ",
    include_struct_info_annotations: bool = True,
    include_call_attrs: bool = True,
) -> str:
    """The text of an expression's tree."""
    printer = ASTPrinter(indent_str, include_struct_info_annotations, include_call_attrs)
    return printer.visit_expr(exp)
