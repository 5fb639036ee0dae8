"""Tuples, branches, stops of gradients, assertions, and scalars that come from data."""

from __future__ import annotations

from collections.abc import Container
from functools import partial
from typing import Any

from rx import op
from rx.analysis import uses
from rx.core import Id, If, Tuple, TupleGetItem, Var
from rx.frontend._tensors import Tensor, cast, reshape
from rx.frontend.torch._importer import FAILED, Importer
from rx.frontend.torch._registry import converts
from rx.frontend.torch._sizes import is_symbolic
from rx.ir import UnsupportedError, post_order


@converts("python.getitem")
def _getitem(g: Importer, results: Any, index: int) -> Any:
    if isinstance(results, Tensor):
        return TupleGetItem(results, index)
    if index >= len(results):
        raise UnsupportedError(f"result {index} of {g.node.args[0].target}")
    return results[index]


@converts("higher_order.cond")
def _cond(g: Importer, predicate: Any, if_true: Any, if_false: Any, operands: list[Any]) -> Tensor:
    def arm(module: Any) -> Tensor:
        results = g.convert_nested(module, operands)
        return Tuple([op.null_value() if result is FAILED else result for result in results])

    then, otherwise = (g.block_builder.branch(partial(arm, each)) for each in (if_true, if_false))
    return If(g.emit(reshape(cast(predicate, "bool"), [])), then, otherwise)


@converts("higher_order.wrap_with_set_grad_enabled")
def _with_gradient_mode(g: Importer, is_enabled: bool, body: Any, *operands: Any) -> list[Any]:
    return g.convert_nested(body, operands)


def varies(g: Importer, x: Tensor, weights: Container[Id] = ()) -> bool:
    """Whether floats lead to a value from the function's parameters, or from some other weights."""
    bound = g.block_builder.lookup_binding

    def sources(value: Any) -> list[Var]:
        read = uses(bound(value) or value)
        return [var for var in read if var is not value and op.may_be_float(var.struct_info)]

    reached = post_order(x, sources) if op.may_be_float(op.info(x)) else ()
    return any(isinstance(v, Var) and (bound(v) is None or v.vid in weights) for v in reached)


@converts("detach detach_")
def _detach(g: Importer, x: Tensor) -> Tensor:
    """A value that no gradient could reach is left unmarked."""
    return op.grad.no_grad(x) if varies(g, x, g.block_builder.learned) else x


@converts("_local_scalar_dense item")
def _item(g: Importer, x: Tensor) -> Any:
    """An integer gets a variable, since it may become a size. Other scalars stay tensors."""
    traced = g.node.meta["val"]
    if (traced.node.pytype if is_symbolic(traced) else type(traced)) is not int:
        return reshape(x, [])
    g.size_from(x, traced)
    return g.sizes.scalar(traced)


@converts("_assert_async _assert_async.msg")
def _assert(g: Importer, truth: Tensor, message: str = "an assertion failed") -> None:
    g.require(reshape(cast(truth, "bool"), []), message)


@converts("_assert_scalar")
def _assert_scalar(g: Importer, truth: Any, message: str) -> None:
    # PyTorch's own message spells the condition in symbols that mean nothing outside it.
    g.require(truth, "an assertion failed" if "Runtime assertion" in message else message)


@converts("sym_constrain_range sym_constrain_range_for_size")
def _constrain(g: Importer, size: Any, min: int | None, max: int | None) -> None:
    low = (min or 0) if "for_size" in str(g.node.target) else min
    g.require(low is None or size >= low)
    g.require(max is None or size <= max)


@converts("python.sym_ite")
def _choice(g: Importer, truth: Any, if_true: Any, if_false: Any) -> Tensor:
    """PyTorch turns a boolean from data into an integer this way."""
    dtype = {bool: "bool", int: "int64", float: "float64"}[g.node.meta["val"].node.pytype]
    return op.where(cast(truth, "bool"), cast(if_true, dtype), cast(if_false, dtype))


def _register_scalar_operator(name: str, function: Any, dtype: str = "float64") -> None:
    @converts(f"python.{name}")
    def convert(g: Importer, *operands: Any) -> Any:
        return function(*(cast(operand, dtype) for operand in operands))


for _name, _function in {
    "add": op.add,
    "sub": op.subtract,
    "mul": op.multiply,
    "truediv": op.divide,
    "pow": op.power,
    "neg": op.negative,
    "eq": op.equal,
    "ne": op.not_equal,
    "lt": op.less,
    "le": op.less_equal,
    "gt": op.greater,
    "ge": op.greater_equal,
}.items():
    _register_scalar_operator(_name, _function)
_register_scalar_operator("and_", op.logical_and, "bool")
_register_scalar_operator("or_", op.logical_or, "bool")
_register_scalar_operator("sym_not", op.logical_not, "bool")
