"""Calling a tensor expression from a graph-level function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rx.arith import substitute
from rx.arith.builders import convert
from rx.arith.nodes import ExprOp, PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    Call,
    DataTypeImm,
    Expr,
    PrimStructInfo,
    PrimValue,
    ShapeExpr,
    ShapeStructInfo,
    StringImm,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    as_dimension,
)
from rx.ir import INT64, ArgumentError, KindError
from rx.op._calls import call_tir
from rx.te import KernelWriter, PlaceholderOp, Tensor, operations_behind
from rx.tir import PrimFunc, Stmt, as_tuple
from rx.topi import identity

__all__ = ["gen_call_tir_inputs", "te_tensor"]

_NAME_THE_SIZES = "give its dimensions names with `match_cast`"

# A kernel, the values to pass it, its outputs, and the sizes that those do not determine.
KernelCall = tuple[PrimFunc, list[Expr], list[StructInfo], ShapeExpr | None]


def te_tensor(
    value: Expr, tir_var_map: Mapping[ScalarVar, PrimExpr], name: str = "rxplaceholder"
) -> Tensor:
    """A placeholder for a tensor of known shape, which keeps the value as `op.value`."""
    sinfo = value.struct_info
    if not isinstance(sinfo, TensorStructInfo):
        raise KindError(f"`{value}` is {sinfo}, not a tensor", "say what it is with `match_cast`")
    dims = sinfo._all_dims()
    if dims is None or not sinfo.dtype:
        raise ArgumentError(
            f"a tensor expression needs a known shape and dtype, but `{value}` is {sinfo}",
            _NAME_THE_SIZES,
        )
    shape = [substitute(dim, tir_var_map) for dim in dims]
    return PlaceholderOp(name, shape, sinfo.dtype, value).output(0)


class Arguments:
    """Turns graph-level values into what a tensor expression takes, and remembers which."""

    def __init__(self, builder: BlockBuilder | None) -> None:
        self._builder = builder
        self.inputs: dict[Tensor | ScalarVar, Expr] = {}
        self.scalars: list[PrimExpr] = []

    def convert(self, arg: Any) -> Any:
        if isinstance(arg, Expr):
            return self._value(arg)
        if isinstance(arg, (list, tuple)):
            return (list if isinstance(arg, list) else tuple)(map(self.convert, arg))
        if isinstance(arg, Mapping):
            return {key: self.convert(item) for key, item in arg.items()}
        if isinstance(arg, ExprOp) and not isinstance(arg, Tensor):
            self.scalars.append(convert(arg))
        return arg

    def _value(self, value: Expr) -> Any:
        if isinstance(value, (StringImm, DataTypeImm)):
            return value.value
        if isinstance(value, Tuple):
            return self.convert(list(value.fields))
        if value.struct_info_ is None:
            value = (self._builder or BlockBuilder()).normalize(value)
        sinfo = value.struct_info
        if isinstance(sinfo, TupleStructInfo):
            return self.convert([TupleGetItem(value, i) for i in range(len(sinfo.fields))])
        if isinstance(sinfo, ShapeStructInfo):
            if sinfo.values is None:
                raise ArgumentError(f"the shape `{value}` is not known", _NAME_THE_SIZES)
            return self.convert(list(sinfo.values))
        if isinstance(sinfo, PrimStructInfo) and sinfo.value is not None:
            return self.convert(sinfo.value)
        name = value.name_hint if isinstance(value, Var) else chr(ord("A") + len(self.inputs) % 26)
        is_scalar = isinstance(sinfo, PrimStructInfo)
        stand_in = ScalarVar(name, sinfo.dtype) if is_scalar else te_tensor(value, {}, name)  # type: ignore[attr-defined]
        self.inputs[stand_in] = value
        return stand_in

    def kernel_call(self, results: Any, checks: Sequence[Stmt] = ()) -> KernelCall:
        """The kernel that computes `results` from the inputs, after running `checks`."""
        outputs: list[Tensor] = []
        for result in as_tuple(results):
            if not isinstance(result, Tensor):
                raise KindError(f"a tensor expression must return te.Tensors, not `{result!r}`")
            is_taken = isinstance(result.op, PlaceholderOp) or result in set(outputs)
            outputs.append(identity(result) if is_taken else result)
        tensors = [*(x for x in self.inputs if isinstance(x, Tensor)), *outputs]
        writer = KernelWriter(tensors, INT64)
        prologue = list(map(writer.translated, checks))
        for scalar in self.scalars:
            writer.translated(scalar)
        bound = {*self.inputs, *(dim for tensor in tensors for dim in tensor.shape)}
        unbound = [var for var in writer.free if var not in bound]
        sizes = [var for var in unbound if var.dtype is INT64]
        inputs = self.inputs | {var: PrimValue(var) for var in unbound if var.dtype is not INT64}
        infos = (value.struct_info for value in inputs.values())
        vdevice = next(filter(None, (getattr(sinfo, "vdevice", None) for sinfo in infos)), None)
        return (
            writer.kernel([*inputs, *outputs, *sizes], prologue),
            list(inputs.values()),
            [TensorStructInfo(list(map(_dimension, t.shape)), t.dtype, vdevice) for t in outputs],
            ShapeExpr(sizes) if sizes else None,
        )

    def drop_unread(self, results: Sequence[Tensor]) -> None:
        """Keep only the tensors that `results` depend on, and no scalar for its own sake."""
        read = set(operations_behind(results))
        self.inputs = {
            x: value
            for x, value in self.inputs.items()
            if not isinstance(x, Tensor) or x.op in read
        }
        self.scalars = []


def _dimension(extent: PrimExpr) -> PrimExpr | None:
    return as_dimension(extent.astype(INT64))


def _prepare(
    builder: BlockBuilder | None, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> KernelCall:
    attrs, declared = kwargs.pop("primfunc_attrs", None), kwargs.pop("sinfo_args", None)
    arguments = Arguments(builder)
    results = func(*arguments.convert(args), **arguments.convert(kwargs))
    kernel, inputs, outputs, sizes = arguments.kernel_call(results)
    return kernel.with_attrs(attrs or {}), inputs, list(declared or outputs), sizes


def gen_call_tir_inputs(func: Callable[..., Any], *args: Any, **kwargs: Any) -> KernelCall:
    """The kernel of a tensor expression, with the arguments, outputs and sizes for `call_tir`."""
    return _prepare(BlockBuilder.current(), func, args, kwargs)


def call_te(builder: BlockBuilder, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Call:
    name = kwargs.pop("primfunc_name_hint", None) or getattr(func, "__name__", "")
    kernel, inputs, outputs, sizes = _prepare(builder, func, args, kwargs)
    callee = builder.add_func(kernel, name if name.isidentifier() else "compute")
    return call_tir(callee, inputs, outputs, sizes)
