"""The registry of converters, which write operators and scalar expressions as ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from rx.arith import nodes, variables_in
from rx.core import Call, StructInfo, TupleStructInfo
from rx.export._graph import Graph, Value
from rx.ir import UnsupportedError, children, post_order
from rx.op import keyword_filter, operator_for
from rx.tir import BufferLoad

F = TypeVar("F", bound=Callable[..., Any])
_DIVISIONS = nodes.Div, nodes.Mod, nodes.FloorDiv, nodes.FloorMod


class _Converter(NamedTuple):
    function: Callable[..., Any]
    select: Callable[[Any], Any]
    widens: bool


_converters: dict[str, _Converter] = {}


def converts(names: str, widens: bool = True) -> Callable[[F], F]:
    """Register a converter for the operators with these names under `R`.

    It gets the graph, the operands by position, and by keyword the attributes that it names. The
    keyword `call` gets the call, and `result` its StructInfo, to whose dtype the output is cast.
    Unless `widens` is False, operands arrive in a dtype that ONNX can compute in. It may return
    None, to leave the call to the operator's definition.
    """

    def register(function: F) -> F:
        converter = _Converter(function, keyword_filter(function), widens)
        _converters.update({f"relax.{name}": converter for name in names.split()})
        return function

    return register


def convert(g: Graph, call: Call, operands: Sequence[Any]) -> Any:
    if call.op.name not in _converters:
        return None
    function, select, widens = _converters[call.op.name]
    attrs = select({**(call.attrs or {}), "result": call.struct_info, "call": call})
    output = function(g, *(_prepared(x, widens) for x in operands), **attrs)
    return None if output is None else _in_dtype(output, call.struct_info)


def elementwise(g: Graph, name: str, operands: Sequence[Value]) -> Value | None:
    """The operator of a name under `R` that has no attributes, if ONNX has it."""
    converter = _converters.get(f"relax.{name}")
    return converter and converter.function(g, *(_prepared(x, converter.widens) for x in operands))


def _prepared(operand: Any, widens: bool) -> Any:
    if isinstance(operand, tuple):
        return tuple(_prepared(item, widens) for item in operand)
    if not isinstance(operand, Value):
        return operand
    return widened(operand) if widens or operand.is_tiny else operand


def widened(value: Value) -> Value:
    """ONNX or its runtime lacks most arithmetic in narrow dtypes. Casting back wraps integers."""
    if value.dtype.bits >= 32 or value.dtype in ("", "float16"):
        return value.cast("int64") if value.dtype == "uint32" else value
    return value.cast("float32" if value.dtype.is_float else "int32")


def filled(g: Graph, shape: Value, value: Any, dtype: str) -> Value:
    element = value if isinstance(value, Value) else g.constant(value)
    return widened(element.cast(dtype)).expand(shape)


def _in_dtype(output: Any, sinfo: StructInfo) -> Any:
    if isinstance(sinfo, TupleStructInfo):
        return tuple(map(_in_dtype, output, sinfo.fields))
    return output.cast(getattr(sinfo, "dtype", "")) if isinstance(output, Value) else output


def leaves(value: Any) -> Iterator[Any]:
    """What nested tuples hold, in order."""
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def scalar(
    g: Graph,
    expr: nodes.PrimExpr,
    scope: Mapping[Any, Any],
    load: Callable[[BufferLoad], Value] | None = None,
) -> Value:
    """The value of an expression, given those of its variables and of what it loads."""
    values: dict[int, Value] = {}
    for node in post_order(expr, _operands):
        if isinstance(node, (nodes.IntImm, nodes.FloatImm)):
            value = g.constant(node.value, node.dtype)
        elif isinstance(node, nodes.Var) and node in scope:
            value = scope[node]
        elif isinstance(node, BufferLoad) and load:
            value = load(node)
        elif found := elementwise(g, _operator(node), [values[id(x)] for x in _operands(node)]):
            value = found
        else:
            raise UnsupportedError(f"ONNX cannot compute the scalar `{node}`")
        values[id(node)] = value.cast(node.dtype)
    return values[id(expr)]


def applied(g: Graph, formula: Callable[..., Any], operands: Sequence[Value]) -> Value:
    """A scalar formula's value for each element of the operands."""
    elements = {nodes.Var("x", operand.dtype): operand for operand in operands}
    expr = formula(*elements)
    value, read = scalar(g, expr, elements), set(variables_in(expr))
    for operand in (x for var, x in elements.items() if var not in read):
        value = value.expand(operand.shape)
    return value


def _operator(node: nodes.PrimExpr) -> str:
    """The name under `R` of what computes a node, or ""."""
    # `Where` computes both sides of an `if_then_else`, so neither may fail.
    name = operator_for(node)
    parts = post_order(node) if name == "where" and isinstance(node, nodes.Call) else ()
    return "" if any(type(x) in _DIVISIONS and not x.dtype.is_float for x in parts) else name


def _operands(node: nodes.PrimExpr) -> list[Any]:
    if isinstance(node, nodes.Call):
        return list(node.args)
    return children(node) if operator_for(node) else []
