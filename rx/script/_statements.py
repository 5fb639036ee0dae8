"""The parts of `R` that speak to the parser, and the spellings of plain values."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from rx import core
from rx._lazy import np
from rx.core import (
    BlockBuilder,
    Call,
    Constant,
    DataTypeImm,
    Expr,
    PrimValue,
    ShapeExpr,
    StringImm,
    TensorStructInfo,
    Tuple,
    Var,
)
from rx.ir import ArgumentError, DataType, Device, Op, ScriptError
from rx.script._annotations import as_annotation, dimensions, lookup_vdevice
from rx.script._dataflow import Dataflow
from rx.script._function import Cast, FunctionParser, Unbound
from rx.script._parser import active, current_parser

__all__ = [
    "const",
    "cpu",
    "cuda",
    "dataflow",
    "device",
    "dtype",
    "emit",
    "emit_te",
    "emit_with_sinfo",
    "func_attr",
    "match_cast",
    "output",
    "prim_value",
    "result",
    "shape",
    "str",
    "tuple",
]


def dataflow() -> Dataflow:
    """Start a block of pure bindings, whose variables are local unless given to `R.output`."""
    return Dataflow()


def output(*vars: Expr) -> None:
    """Let variables outlive their dataflow block."""
    parser = active(FunctionParser, "R.output")
    if parser.dataflow is None:
        raise ScriptError("`R.output` belongs at the end of a `with R.dataflow():` block")
    parser.dataflow.output(parser.builder, vars)


def func_attr(attrs: Mapping[builtins.str, Any]) -> None:
    """Give the function attributes."""
    known = active(FunctionParser, "R.func_attr").attrs
    for key in attrs:
        if key in known:
            raise ScriptError(f"the attribute {key!r} is given twice")
    known.update(attrs)


def match_cast(value: Any, struct_info: Any) -> Any:
    """The value, checked at run time against an annotation that may define new sizes."""
    parser, cast = current_parser(), Cast(core.convert_to_expr(value), as_annotation(struct_info))
    if parser is not None and parser.is_bound(parser.awaiting):
        return cast
    return _builder("R.match_cast").match_cast(cast.value, cast.struct_info)


def result(value: Any) -> Any:
    """In the last statement of an arm of `if`: make a value the arm's result without binding it."""
    return Unbound(core.convert_to_expr(value))


def _builder(construct: builtins.str) -> BlockBuilder:
    builder = BlockBuilder.current()
    if builder is None:
        raise ScriptError(f"`{construct}` belongs inside a function")
    return builder


def emit(value: Any, annotate_struct_info: Any = None) -> Var:
    """Bind a value to a new variable, from a plain Python helper."""
    if annotate_struct_info is None:
        return _builder("R.emit").emit(value)
    return _builder("R.emit").match_cast(value, as_annotation(annotate_struct_info))


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Call:
    """Make a kernel of the module from a tensor expression, and call it."""
    parser = current_parser()
    with parser.plain().activated() if parser else nullcontext():  # Its scalars are a kernel's.
        return _builder("R.emit_te").call_te(func, *args, **kwargs)


def emit_with_sinfo(op: builtins.str, args: Any, sinfo_args: Any = None) -> Call:
    """The call of an operator, by its name under `R`, with `sinfo_args`."""
    listed = sinfo_args if isinstance(sinfo_args, Sequence) else [sinfo_args] if sinfo_args else []
    operands = args if isinstance(args, Sequence) else [args]
    return Call(Op.get(f"relax.{op}"), operands, None, map(as_annotation, listed))


def const(
    value: Any, dtype: Any = None, *, shape: Sequence[int] | None = None, vdevice: Any = None
) -> Constant:
    """A constant tensor. With `shape`, the value is a flat list, or its bytes in base64."""
    if shape is not None and isinstance(value, builtins.str):
        from base64 import b64decode

        value = np.frombuffer(b64decode(value, validate=True), DataType(dtype).numpy)
    constant = core.const(value, dtype)
    if shape is not None:
        try:
            constant = Constant(np.reshape(constant.data, shape))
        except ValueError as error:
            raise ArgumentError(f"the values do not fill the shape: {error}") from None
    if vdevice is None:
        return constant
    data = constant.data
    return Constant(data, TensorStructInfo(data.shape, data.dtype, lookup_vdevice(vdevice)))


def shape(value: Iterable[Any]) -> ShapeExpr:
    """A shape."""
    return ShapeExpr(dimensions(value))


def tuple(*fields: Any) -> Tuple:
    """A tuple. `R.tuple()` is the result of a function that has none."""
    return Tuple(map(core.convert_to_expr, fields))


def prim_value(value: Any) -> PrimValue:
    """A scalar."""
    return PrimValue(value)


def str(value: builtins.str) -> StringImm:
    """A string."""
    return StringImm(value)


def dtype(value: builtins.str) -> DataTypeImm:
    """A dtype."""
    return DataTypeImm(value)


def device(device_type: int | builtins.str, index: int = 0) -> Device:
    """A physical device, for `R.hint_on_device`."""
    return Device(device_type, index)


def cpu(dev_id: int = 0) -> Device:
    return Device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    """A GPU, to name in a program."""
    return Device("cuda", dev_id)
