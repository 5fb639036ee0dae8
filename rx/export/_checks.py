"""What `rx.run` checks about sizes, as nodes that fail. Runtimes check only constant sizes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from rx.arith import normal_form
from rx.arith.nodes import IntImm, PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    OBJECT,
    Call,
    Expr,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    keep_if_same,
)
from rx.export._agreement import conditions_of
from rx.export._converter import converts, scalar
from rx.export._graph import Graph, Value
from rx.op import as_expr, display_name

# The value of each symbolic variable, and of each variable by its `Id`. A condition that has been
# checked is a key too.
Scope: TypeAlias = ChainMap[Any, Any]


def described(value: Any, sinfo: StructInfo) -> Any:
    """The value with the rank and the constant sizes that it is known to have."""
    if isinstance(sinfo, TupleStructInfo) and type(value) is tuple:
        return tuple(described(*pair) for pair in zip(value, sinfo.fields, strict=True))
    if not isinstance(value, Value):
        return value
    if isinstance(sinfo, PrimStructInfo):
        return replace(value, dims=())
    if not isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) or sinfo.dims is None:
        return value
    sizes = tuple(dim.value if isinstance(dim, IntImm) else None for dim in sinfo.dims)
    return replace(value, dims=(sinfo.ndim,) if isinstance(sinfo, ShapeStructInfo) else sizes)


class Matcher:
    """Binds the symbolic variables of values that belong together, and checks their other sizes.

    What is known of a value is in the variables of `source`, what is expected in those of `scope`.
    """

    def __init__(self, g: Graph, scope: Scope, source: Scope) -> None:
        self._g, self._scope, self._source = g, scope, source
        self._pending: list[tuple[PrimExpr, Value, str]] = []

    def accept(self, value: Any, sinfo: StructInfo, known: StructInfo, subject: str) -> Any:
        """The value as `sinfo` describes it. `finish` completes the check."""
        if isinstance(sinfo, TupleStructInfo) and type(value) is tuple:
            knowns = getattr(known, "fields", [OBJECT] * len(value))
            rows = enumerate(zip(value, sinfo.fields, knowns, strict=True))
            return tuple(self.accept(*row, f"field {i} of {subject}") for i, row in rows)
        if not isinstance(value, Value):
            return value
        if getattr(sinfo, "dtype", "") not in ("", value.dtype):
            self._g.require(self._g.constant(False), f"{subject} must be {sinfo}")
        if isinstance(sinfo, PrimStructInfo) and sinfo.value is not None:
            self._match(sinfo.value, getattr(known, "value", None), value, subject)
        elif isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)):
            self._dims(value, sinfo, known, subject)
        return described(value, sinfo)

    def _dims(self, value: Value, sinfo: Any, known: Any, subject: str) -> None:
        g, is_shape = self._g, isinstance(sinfo, ShapeStructInfo)
        extents = value if is_shape else value.shape
        if sinfo.ndim not in (-1, getattr(known, "ndim", -1)):
            is_ranked = g.op("Size", extents).equals(sinfo.ndim)
            g.require(is_ranked, f"the rank of {subject} must be {sinfo.ndim}")
        holder = getattr(sinfo, "shape_var", None)
        if holder is not None and holder is not getattr(known, "shape_var", None):
            held = self._scope[holder.vid]
            is_same = g.op("ReduceMin", extents.equals(held).cast("int32"), keepdims=0) > 0
            is_same &= g.op("Size", extents).equals(g.op("Size", held))
            g.require(is_same, f"the shape of {subject} must be `{holder}`")
        knowns = dict(enumerate(getattr(known, "dims", None) or ()))
        for axis, dim in enumerate(sinfo.dims or ()):
            if dim is not None:
                actual = value.at(axis) if is_shape else value.size(axis)
                self._match(dim, knowns.get(axis), actual, f"dimension {axis} of {subject}")

    def _match(self, expected: PrimExpr, known: PrimExpr | None, actual: Value, place: str) -> None:
        var = expected._as_plain_dimension()
        if known is not None:
            if self._scope is self._source and _is_same(known, expected):
                return
            actual = scalar(self._g, known, self._source)  # Equal formulas give one node.
        if isinstance(var, ScalarVar) and var not in self._scope:
            self._scope[var] = actual.cast(var.dtype)
        else:
            self._pending.append((expected, actual, place))

    def finish(self) -> None:
        """Check the dimensions that could not be until all variables were bound."""
        for expected, actual, place in self._pending:
            wanted = scalar(self._g, expected, self._scope).cast(actual.dtype)
            if wanted.name != actual.name:
                self._g.require(wanted.equals(actual), f"{place} must be {spelled(expected)}")


def _is_same(a: PrimExpr, b: PrimExpr) -> bool:
    return a is b or (not a.dtype.is_float and normal_form(a) == normal_form(b))


def spelled(expr: PrimExpr) -> str:
    return expr.script(int_dtype="int64")


def check_operands(g: Graph, call: Call, operands: Sequence[Any], scope: Scope) -> None:
    """Check what an operator's rule requires of sizes, and could not prove."""
    inner = scope.new_child()
    args = [_with_named_sizes(*pair, inner) for pair in zip(call.args, operands, strict=True)]
    if call.op.name == "relax.reshape":  # Its shape may have a -1, which is no size.
        args[1] = call.args[1]
    if keep_if_same(call.args, args) is not call.args:
        call = Call(call.op, args, call.attrs, call.sinfo_args)
    for condition in (each for each in conditions_of(call) if each not in scope):
        scope[condition] = True
        message = f"{display_name(call.op)} requires {condition}"
        g.require(scalar(g, as_expr(condition), inner), message)


def _with_named_sizes(operand: Expr, value: Any, scope: Scope) -> Expr:
    """The operand, or a stand-in with a new variable in `scope` for each unknown integer."""
    name = getattr(operand, "name_hint", "operand")

    def named(sinfo: StructInfo, value: Any) -> StructInfo:
        if isinstance(sinfo, TupleStructInfo) and type(value) is tuple:
            fields = keep_if_same(sinfo.fields, list(map(named, sinfo.fields, value)))
            return sinfo if fields is sinfo.fields else TupleStructInfo(fields)
        if isinstance(sinfo, PrimStructInfo) and sinfo.value is None and sinfo.dtype.is_int:
            scope[var := ScalarVar(name, "int64")] = value.as_index()
            return PrimStructInfo(value=var)
        if not isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)):
            return sinfo
        dims, is_shape = list(sinfo.dims or ()), isinstance(sinfo, ShapeStructInfo)
        if all(dim is not None for dim in dims):
            return sinfo
        for axis in (axis for axis, dim in enumerate(dims) if dim is None):
            dims[axis] = ScalarVar(f"{name}_{axis}", "int64")
            scope[dims[axis]] = value.at(axis) if is_shape else value.size(axis)
        if isinstance(sinfo, ShapeStructInfo):
            return ShapeStructInfo(dims)
        return TensorStructInfo(dims, sinfo.dtype, sinfo.vdevice)

    sinfo = named(operand.struct_info, value)
    return operand if sinfo is operand.struct_info else Var(name, sinfo)


@converts("require", widens=False)
def _require(g: Graph, x: Any, condition: Value, message: Any, *, call: Call) -> Any:
    stated = getattr(call.args[1].struct_info, "value", None)
    claim = f"`{call.args[1]}`" if stated is None else spelled(stated)
    g.require(condition, ": ".join(filter(None, [message.value, f"R.require needs {claim}"])))
    return x


@converts("assert_op", widens=False)
def _assert(g: Graph, condition: Value, format: Any, *values: Any) -> tuple[()]:
    g.require(condition.reshape([]), getattr(format, "value", "") or "R.assert_op")
    return ()
