"""Calling kernels and registered functions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rx import op as R
from rx.arith.nodes import FloatImm, PrimExpr
from rx.core import Expr, ObjectStructInfo, PrimValue, ShapeExpr, Tuple, convert_to_expr
from rx.frontend.nn._tensor import Tensor, builder, current, emit, unwrap, wrap_nested
from rx.ir import Error, KindError, UnknownNameError, suggest
from rx.tir import PrimFunc, as_tuple

__all__ = [
    "debug_func",
    "extern",
    "print_",
    "tensor_expr_op",
    "tensor_ir_inplace_op",
    "tensor_ir_op",
]

Outputs = Tensor | Sequence[Tensor]


def tensor_expr_op(
    tensor_expr_func: Callable[..., Any],
    name_hint: str,
    args: Sequence[Any],
    *,
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Call a kernel that is made from a tensor expression, and has `attrs`."""
    options = {"primfunc_name_hint": name_hint, "primfunc_attrs": attrs}
    return wrap_nested(builder().call_te(tensor_expr_func, *unwrap([*args]), **options), name_hint)


def tensor_ir_op(func: PrimFunc, name_hint: str, args: Any, out: Outputs) -> Any:
    """Call a kernel on the tensors of `args`, new ones like `out`, and the sizes of `args`."""
    tensors, sizes = _kernel_arguments(args)
    call = R.call_tir(builder().add_func(func, name_hint), tensors, _infos(out), sizes)
    return wrap_nested(call, name_hint)


def tensor_ir_inplace_op(
    func: PrimFunc, name_hint: str, args: Any, inplace_indices: int | Sequence[int], out: Outputs
) -> Any:
    """As `tensor_ir_op`. Each output overwrites the tensor at its index, or is new for -1."""
    tensors, sizes = _kernel_arguments(args)
    kernel = builder().add_func(func, name_hint)
    call = R.call_tir_inplace(kernel, tensors, inplace_indices, _infos(out), sizes)
    return wrap_nested(call, name_hint)


def extern(name: str, args: Sequence[Any], out: Outputs) -> Any:
    """Call a registered function on `args`, and on new tensors like `out` for it to fill."""
    return wrap_nested(R.call_dps_packed(name, _argument(list(args), "float64"), _infos(out)), name)


class ExternModule:
    """symbols: By name, a function from the arguments to placeholders for the outputs."""

    def __init__(self, symbols: Mapping[str, Callable[..., Any]]) -> None:
        self.symbols = dict(symbols)

    def __getitem__(self, func_name: str) -> Callable[..., Any]:
        if func_name not in self.symbols:
            raise UnknownNameError(f"there is no `{func_name}`", suggest(func_name, self.symbols))

        def call(*args: Any) -> Any:
            add_extern(self)
            return extern(func_name, args, self.symbols[func_name](*args))

        return call


def add_extern(mod: ExternModule) -> None:
    """Have `export_tvm` return a module among those that the model needs."""
    if (trace := current.get()) is None:
        raise Error("no model is being exported", "call this in a method of the model")
    if mod not in trace.externs:
        trace.externs.append(mod)


def debug_func(name: str, *args: Any, _line_info: str | None = None) -> None:
    """When the model runs, call a registered function on "file:line" and these values."""
    trace = current.get()
    if trace is None or trace.io is None:
        raise Error("debugging calls need the effect that orders them", "pass `debug=True`")
    place = _line_info or _place_of_caller()
    call = R.call_pure_packed(
        "vm.builtin.invoke_debug_func",
        trace.io.state,
        *(_argument(x, "float32") for x in (name, place, *args)),
        sinfo_args=ObjectStructInfo(),
    )
    trace.io.set_state([emit(call, "io")])


def print_(tensor: Tensor) -> None:
    """Print a tensor when the model runs."""
    debug_func("vm.builtin.debug_print", tensor, _line_info=_place_of_caller())


def _place_of_caller() -> str:
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _infos(out: Outputs) -> list[Any]:
    for tensor in as_tuple(out):
        if not isinstance(tensor, Tensor):
            raise KindError(f"`out` has {tensor!r}", "use `nn.Tensor.placeholder(shape, dtype)`")
    return [tensor._sinfo for tensor in as_tuple(out)]


def _kernel_arguments(args: Any) -> tuple[list[Expr], list[Any] | None]:
    tensors: list[Expr] = []
    sizes: list[Any] = []
    for arg in as_tuple(args):
        if isinstance(arg, Tensor):
            tensors.append(arg._expr)
        elif isinstance(arg, (ShapeExpr, PrimExpr, int)):
            sizes += arg.values if isinstance(arg, ShapeExpr) else [arg]
        else:
            raise KindError(f"a kernel takes tensors and sizes, not a {type(arg).__name__}")
    return tensors, sizes or None


def _argument(value: Any, floats: str) -> Expr:
    if isinstance(value, (list, tuple)):
        return Tuple([_argument(item, floats) for item in value])
    if isinstance(value, float):
        return PrimValue(FloatImm(floats, value))
    return convert_to_expr(unwrap(value))
