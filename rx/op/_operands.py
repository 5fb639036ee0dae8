"""Checking a call's operands against what its rule's signature asks for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx.core import (
    Expr,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
)
from rx.ir import ArgumentError, KindError, count
from rx.op._rule import Context, Pair, Scalar, Shape, Tensor

_VIEWS: dict[str, tuple[type, Any]] = {
    "Tensor": (TensorStructInfo, Tensor),
    "Shape": (ShapeStructInfo, Shape),
    "Scalar": (PrimStructInfo, Scalar),
    "Pair": (TupleStructInfo, Pair),
}
_HAS_VARARGS, _HAS_KEYWORDS = 4, 8  # Flags of a code object.


class _Parameter:
    def __init__(self, name: str, annotation: Any) -> None:
        text = annotation.__name__ if type(annotation) is type else str(annotation)
        self.name = name
        self.is_list = text.startswith("list[")
        self.kinds = [kind for kind in _VIEWS if kind in text]
        self.takes_anything = "Expr" in text
        self.is_raw = self.takes_anything and not self.kinds
        self.views = dict(_VIEWS[kind] for kind in self.kinds)

    def view(self, ctx: Context, expr: Expr, role: str) -> Any:
        sinfo: Any = expr.struct_info_
        view = self.views.get(type(sinfo))
        if view is None:
            if self.takes_anything:
                return expr
            wanted = " or ".join(f"a {kind.lower()}" for kind in self.kinds)
            raise KindError(f"`{role}` must be {wanted}, but `{expr}` is {sinfo}")
        if view is Tensor and sinfo.vdevice is not None:
            if ctx.vdevice is not None and ctx.vdevice != sinfo.vdevice:
                raise ArgumentError(
                    f"`{role}` is on {sinfo.vdevice}, but another operand is on {ctx.vdevice}",
                    "move one with `R.to_vdevice`",
                )
            ctx.vdevice = sinfo.vdevice
        return view(role, expr, sinfo)

    def view_each(self, ctx: Context, expr: Expr) -> list[Any]:
        sinfo = expr.struct_info
        if not isinstance(sinfo, TupleStructInfo):
            raise KindError(f"`{self.name}` must be a tuple, but `{expr}` is {sinfo}")
        positions = range(len(sinfo.fields))
        fields = (
            expr.fields if isinstance(expr, Tuple) else [TupleGetItem(expr, i) for i in positions]
        )
        return [self.view(ctx, fields[i], f"{self.name}[{i}]") for i in positions]


class OperandReader:
    """Reads a rule's positional parameters once, then turns each call's operands into views."""

    def __init__(self, rule: Callable[..., Any]) -> None:
        code = rule.__code__
        names = list(code.co_varnames[1 : code.co_argcount])
        self.least = len(names) - len(rule.__defaults__ or ())
        self.most = len(names)
        if code.co_flags & _HAS_VARARGS:
            names.append(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
            self.most = -1
        self.parameters = [_Parameter(n, rule.__annotations__.get(n, "Tensor")) for n in names]
        self.sees_expressions = any(parameter.is_raw for parameter in self.parameters)

    def read(self, ctx: Context, args: tuple[Expr, ...]) -> list[Any]:
        if len(args) < self.least or 0 <= self.most < len(args):
            names = ", ".join(parameter.name for parameter in self.parameters)
            wanted = count(self.least, "operand") + ("" if self.most == self.least else " or more")
            raise ArgumentError(f"it takes {wanted} ({names}), but is given {len(args)}")
        parameters = self.parameters
        if len(args) > len(parameters):
            parameters = parameters + parameters[-1:] * (len(args) - len(parameters))
        return [
            p.view_each(ctx, arg) if p.is_list else p.view(ctx, arg, p.name)
            for p, arg in zip(parameters, args, strict=False)
        ]


def keyword_filter(function: Callable[..., Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A function that keeps those attributes for which `function` has a parameter."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_flags & _HAS_KEYWORDS:
        return lambda attrs: attrs
    names = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return lambda attrs: {name: value for name, value in attrs.items() if name in names}
