"""Scalar expressions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from math import isfinite
from typing import TYPE_CHECKING, Any

from rx.arith import nodes
from rx.arith.nodes import FloatImm, IntImm, PrimExpr
from rx.ir import INT64, NAMED_LANES, SCALAR_DTYPES, DataType
from rx.printer._literal import call_text, dtype_text, float_text, quote
from rx.printer._printer import Printer, Scope, spells

if TYPE_CHECKING:
    from rx.tir import IndexMap

_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _ATOM = range(7)
# The symbol, its precedence, and the operands that Python's operator would fold away on the left
# and on the right.
_INFIX: dict[type, tuple[str, int, tuple[int, ...], tuple[int, ...]]] = {
    nodes.Add: ("+", _SUM, (0,), (0,)),
    nodes.Sub: ("-", _SUM, (), (0,)),
    nodes.Mul: ("*", _PRODUCT, (0, 1), (0, 1)),
    nodes.Div: ("/", _PRODUCT, (), (1,)),
    nodes.FloorDiv: ("//", _PRODUCT, (), (0, 1)),
    nodes.FloorMod: ("%", _PRODUCT, (), (0, 1)),
    nodes.EQ: ("==", _COMPARISON, (), ()),
    nodes.NE: ("!=", _COMPARISON, (), ()),
    nodes.LT: ("<", _COMPARISON, (), ()),
    nodes.LE: ("<=", _COMPARISON, (), ()),
    nodes.GT: (">", _COMPARISON, (), ()),
    nodes.GE: (">=", _COMPARISON, (), ()),
    nodes.And: ("and", _AND, (0, 1), (0, 1)),
    nodes.Or: ("or", _OR, (0, 1), (0, 1)),
}
_LITERALS = (IntImm, FloatImm)
_FUNCTIONS: dict[type, str] = {nodes.Min: "min", nodes.Max: "max", nodes.Mod: "truncmod"}
# Intrinsics whose dtype does not follow from their arguments.
_DTYPE_FIRST = frozenset(
    """
    call_extern call_pure_extern call_llvm_intrin call_llvm_pure_intrin get_active_lane_mask
    load_vector reinterpret type_annotation vectorcombine vectorhigh vectorlow
    """.split()
)


def is_literal(expr: PrimExpr) -> bool:
    return type(expr) in _LITERALS


def is_constant(expr: PrimExpr, value: int) -> bool:
    return type(expr) is IntImm and expr.value == value


def _precedence(expr: Any) -> int:
    """How tightly the text of an expression binds. One that `a + b` would fold is `T.Add(a, b)`."""
    kind = type(expr)
    if kind is nodes.Not:
        return _ATOM if is_literal(expr.a) or expr.dtype.lanes > 1 else _NOT
    if kind not in _INFIX:
        return _ATOM
    _, precedence, folds_left, folds_right = _INFIX[kind]
    if precedence < _NOT and expr.dtype.lanes > 1:
        return _ATOM  # Python's own words take one condition.
    a = expr.a.value if type(expr.a) in _LITERALS else None
    b = expr.b.value if type(expr.b) in _LITERALS else None
    if (a is not None and b is not None) or a in folds_left or b in folds_right:
        return _ATOM
    return _ATOM if kind is nodes.Div and not expr.dtype.is_float else precedence


def scalars(p: Printer, exprs: Iterable[Any]) -> list[str]:
    """The texts of what are mostly variables in scope."""
    texts = []
    for expr in exprs:
        texts.append((type(expr) is nodes.Var and p.bare_names.get(expr._atom)) or p.text(expr))
    return texts


def _operand(p: Printer, expr: PrimExpr, weakest: int) -> str:
    if type(expr) is nodes.Var:
        return p.bare_names.get(expr._atom) or p.text(expr)
    return f"({p.text(expr)})" if _precedence(expr) < weakest else p.text(expr)


def _function(p: Printer, name: str, args: Sequence[PrimExpr], *first: str) -> str:
    # `T.max(1, 2)` would be int32 at either level: only an operand beside it types a bare number.
    typed = p.at_graph_level and not any(a.dtype is INT64 and not is_literal(a) for a in args)
    texts = list(first)
    for arg in args:
        text = p.text(arg)
        # TVM's `Select` does not convert a number to the other operand's type.
        is_bare = typed or (p.at_graph_level and name == "Select" and is_literal(arg))
        texts.append(f"T.int64({text})" if is_bare and arg.dtype is INT64 else text)
    return call_text(f"T.{name}", texts)


def _has_trivial_divisor(expr: nodes.BinaryOpExpr) -> bool:
    return isinstance(expr, nodes.Mod) and (is_constant(expr.b, 0) or is_constant(expr.b, 1))


@spells(nodes.BinaryOpExpr)
def _binary(p: Printer, expr: nodes.BinaryOpExpr) -> str:
    kind, precedence = type(expr), _precedence(expr)
    if precedence == _ATOM:
        folds = is_literal(expr.b) and (is_literal(expr.a) or _has_trivial_divisor(expr))
        name = kind.__name__ if folds else _FUNCTIONS.get(kind, kind.__name__)
        return _function(p, name, (expr.a, expr.b))
    # Python chains comparisons, so one inside another needs parentheses on either side.
    left = _operand(p, expr.a, precedence + (precedence == _COMPARISON))
    right = _operand(p, expr.b, precedence + 1)
    if precedence == _COMPARISON and is_literal(expr.a) and "T." not in left:
        left = f"T.{expr.a.dtype}({left})"  # Python would turn `1 < n` into `n > 1`.
    return f"{left} {_INFIX[kind][0]} {right}"


@spells(nodes.Not)
def _not(p: Printer, expr: nodes.Not) -> str:
    if _precedence(expr) == _ATOM:
        return f"T.Not({p.text(expr.a)})"
    return f"not {_operand(p, expr.a, _NOT)}"


@cache
def type_text(dtype: DataType) -> str:
    """The annotation of a scalar or vector."""
    is_named = dtype.element in SCALAR_DTYPES and dtype.lanes in NAMED_LANES
    return f"T.{dtype or 'void'}" if dtype.lanes == 1 or is_named else f'T.var("{dtype}")'


def annotation_text(p: Printer, var: nodes.Var) -> str:
    return type_text(var.dtype) if var.pointer_type is None else p.text(var.pointer_type)


def constructor_text(p: Printer, var: nodes.Var) -> str:
    """The call that makes a variable like this one."""
    is_size = isinstance(var, nodes.SizeVar) and p.dialect.has_struct_info
    kind = annotation_text(p, var)
    return kind if kind.endswith(")") else f"{kind}({'is_size_var=True' if is_size else ''})"


@spells(nodes.Var)
def _variable(p: Printer, var: nodes.Var) -> str:
    key = var._atom
    name = p.names.of.get(key)
    if name is not None:
        return name
    if not (p.at_graph_level or (p.is_fragment and p.suite is not p.top)):
        if key in p.handles:
            p.handles[key] = True
        name = p.names.define(key, var.name)
        p.write(f"{name} = {constructor_text(p, var)}")
        return name
    # It is declared atop the function, where the local functions that have ended see it too.
    name = p.names.define(key, var.name, avoiding=p.names.given_up)
    p.symbols.add(key)
    p.declare(p.function or p.top, f"{name} = {constructor_text(p, var)}")
    if p.new_symbols is not None:
        p.new_symbols.add(key)
    return name


@spells(IntImm)
def _integer(p: Printer, expr: IntImm) -> str:
    dtype, value = expr.dtype, expr.value
    if dtype is (INT64 if p.at_graph_level else p.bare_integers):
        return str(value)
    return f"{type_text(dtype)}({bool(value) if dtype.is_bool else value})"


@spells(FloatImm)
def _float(p: Printer, expr: FloatImm) -> str:
    if expr.dtype == p.options.float_dtype:
        return float_text(expr.value, p.options.concise)
    text = float_text(expr.value, p.options.concise) if isfinite(expr.value) else f'"{expr.value}"'
    return f"T.{expr.dtype}({text})"


@spells(nodes.StringImm)
def _string(p: Printer, expr: nodes.StringImm) -> str:
    return quote(expr.value)


@spells(nodes.Cast)
def _cast(p: Printer, expr: nodes.Cast) -> str:
    return _function(p, "Cast", [expr.value], dtype_text(expr.dtype))


@spells(nodes.Select)
def _select(p: Printer, expr: nodes.Select) -> str:
    return _function(p, "Select", (expr.condition, expr.true_value, expr.false_value))


@spells(nodes.Ramp)
def _ramp(p: Printer, expr: nodes.Ramp) -> str:
    return p.call("T.Ramp", expr.base, expr.stride, expr.lanes.value)


@spells(nodes.Broadcast)
def _broadcast(p: Printer, expr: nodes.Broadcast) -> str:
    return p.call("T.Broadcast", expr.value, expr.lanes.value)


@spells(nodes.Shuffle)
def _shuffle(p: Printer, expr: nodes.Shuffle) -> str:
    return p.call("T.Shuffle", list(expr.vectors), list(expr.indices))


@spells(nodes.Let)
def _let(p: Printer, expr: nodes.Let) -> str:
    value, var = p.text(expr.value), p.text(expr.var)
    return f"T.Let({p.text(expr.body)}, where={{{var}: {value}}})"


@spells(nodes.Call)
def _intrinsic(p: Printer, expr: nodes.Call) -> str:
    name = expr.op.name.removeprefix("tirx.").replace("tvm_call_packed", "call_packed")
    if name == "tvm_access_ptr" and expr.dtype != "handle":
        return _function(p, "call_intrin", expr.args, dtype_text(expr.dtype), quote(expr.op.name))
    if name == "tvm_struct_get":
        return p.call(f"T.{name}", *expr.args, expr.dtype)
    dtype = [dtype_text(expr.dtype)] if name in _DTYPE_FIRST else []
    return _function(p, name, expr.args, *dtype)


@spells("IndexMap")
def _index_map(p: Printer, index_map: IndexMap) -> str:
    with Scope(p):
        indices = ", ".join(p.define(var, var.name) for var in index_map.initial_indices)
        results = p.text(index_map.final_indices)
    dtypes = {var.dtype for var in index_map.initial_indices} - {INT64}
    dtype = f", index_dtype={dtype_text(dtypes.pop())}" if dtypes else ""
    return f"T.index_map(lambda {indices}: {results}{dtype})"


@spells(nodes.Range)
def _range(p: Printer, span: nodes.Range) -> str:
    return p.call("I.Range", span.min, span.min + span.extent)
