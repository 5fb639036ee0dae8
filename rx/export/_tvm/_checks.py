"""What `rx.run` checks and TVM does not, as casts of shapes. TVM runs each, and drops none."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from math import prod
from typing import Any

from rx import op, te, tir
from rx.arith import as_claim, builders, dims_equal, to_expr
from rx.arith.nodes import FloatImm, IntImm
from rx.core import (
    BlockBuilder,
    Constant,
    DataflowVar,
    Expr,
    MatchCast,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    Tuple,
    Var,
)
from rx.export._tvm._gaps import PRODUCTS, known_dims, product_depth
from rx.ir import UnsupportedError
from rx.op import as_expr

_ONE_ZERO = IntImm("int64", 1), IntImm("int64", 0)
_INDEXING = """
    take gather_elements scatter_elements gather_nd scatter_nd index_tensor index_put nn.nll_loss
""".split()
_LONGEST_NAME = 60
_WORDS = {"<=": "at_most", ">=": "at_least", "==": "is", "!=": "is_not", "<": "below", ">": "above"}
_WORDS |= {"+": "plus", "-": "minus", "*": "times", "//": "over", "%": "mod"}


def check(builder: BlockBuilder, condition: Any, claim: str) -> None:
    """Make a run fail unless a scalar or a tensor of rank 0 is true."""
    if isinstance(condition, Expr) and isinstance(condition.struct_info, PrimStructInfo):
        condition = stated_value(builder, condition, "holds")
    if isinstance(condition, IntImm) and condition.value:
        return
    if isinstance(condition, Expr):
        check_each(builder, condition, lambda element, _: element, claim)
    else:
        _expect_one(builder, ShapeExpr([tir.Select(condition, *_ONE_ZERO)]), claim)


def _expect_one(builder: BlockBuilder, shape: Expr, claim: str) -> None:
    words = (_WORDS.get(word, word) for word in re.findall(r"[<>=!]=|//|[-+*%<>]|\w+", claim, re.A))
    name = "_".join(["requires", *words])[:_LONGEST_NAME]
    one, value = ShapeStructInfo([1]), builder.emit(shape)
    var = (DataflowVar if builder.current_block_is_dataflow() else Var)(name, one)
    builder.emit_normalized(MatchCast(var, value, one))


def stated_value(builder: BlockBuilder, scalar: Any, name: str = "s") -> Any:
    """A scalar's expression, which is a new variable if it had none."""
    sinfo = scalar.struct_info
    if sinfo.value is None:
        sinfo = PrimStructInfo(value=tir.Var(name, sinfo.dtype))
        builder.match_cast(scalar, sinfo)
    return sinfo.value


def check_each(builder: BlockBuilder, x: Any, holds: Callable[..., Any], claim: str) -> None:
    """Check `holds(element, index)` for a whole tensor, or for a scalar."""
    if isinstance(x.struct_info, PrimStructInfo):
        condition = holds(stated_value(builder, x), ())
        if not builder.scope.facts.proves(as_claim(condition)):
            check(builder, condition, claim)
        return

    def all_hold(tensor: te.Tensor) -> Any:
        axes = [te.reduce_axis((0, size), f"k{i}") for i, size in enumerate(tensor.shape)]
        flag = tir.Select(holds(tensor(*axes), axes), *_ONE_ZERO)
        least = te.compute((), lambda: te.min(flag, axes) if axes else flag, "least")
        return te.compute([1], lambda _: tir.Select(least() > 0, *_ONE_ZERO), "all_hold")

    _expect_one(builder, op.tensor_to_shape(builder.emit_te(all_hold, x)), claim)


def check_operands(builder: BlockBuilder, call: Any) -> None:
    """TVM goes outside a tensor, divides by 0, and leaves an empty product unwritten."""
    name = call.op.name.removeprefix("relax.")
    for indices, sizes in _indices_in(builder, call):
        if isinstance(indices.struct_info, PrimStructInfo) or known_dims(indices) is not None:
            _check_indices(builder, call, indices, sizes)
    if name in ("divide", "floor_divide", "floor_mod", "mod"):
        divisor = call.args[1]
        is_whole = (
            isinstance(divisor.struct_info, TensorStructInfo) and divisor.struct_info.dtype.is_int
        )
        is_safe = isinstance(divisor, Constant) and divisor.data.numpy().all()
        if is_whole and not is_safe and known_dims(divisor) is not None:
            check_each(builder, divisor, lambda x, _: builders.not_equal(x, 0), "divisor != 0")
    if name == "clip" and call.struct_info.dtype.is_int:
        for bound in (x for x in call.args[1:] if x.struct_info.dtype.is_float):
            if not isinstance(bound.struct_info.value, FloatImm):
                remedy = "give it an integer dtype"
                raise UnsupportedError("a float that the run gives, as a bound of integers", remedy)
    depth, result = product_depth(call), known_dims(call) if name in PRODUCTS else None
    if depth is not None and result is not None and not isinstance(depth, int):
        claim = (depth >= 1) | dims_equal(prod(result), 0)
        if not builder.scope.facts.proves(claim) and claim is not True:
            check(builder, as_expr(claim), f"{depth} >= 1")


def _check_indices(builder: BlockBuilder, call: Any, indices: Any, sizes: list[Any]) -> None:
    is_loss = call.op.name == "relax.nn.nll_loss"
    if isinstance(indices, Constant) and not is_loss:
        values = indices.data.numpy().astype(object).reshape(-1, len(sizes))
        for column, size in zip(values.T, sizes, strict=True):
            needed = max((max(index + 1, -index) for index in column), default=0)
            if not builder.scope.facts.proves(size >= needed):
                check(builder, to_expr(size) >= needed, f"{size} >= {needed}")
        return

    def is_inside(element: Any, index: Any) -> Any:
        size, wide = to_expr(sizes[0]), element.astype("int64")
        for axis, other in enumerate(sizes[1:], 1):
            size = tir.Select(builders.equal(index[-1], axis), to_expr(other), size)
        holds = (wide < size) & (wide >= (0 if is_loss or element.dtype.is_unsigned else -size))
        return holds | builders.equal(wide, call.attrs.ignore_index) if is_loss else holds

    check_each(builder, indices, is_inside, "indices in range")


def _indices_in(builder: BlockBuilder, call: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each tensor of indices, with the sizes that the entries of its last axis index."""
    name, attrs = call.op.name.removeprefix("relax."), call.attrs
    if name not in _INDEXING or (name == "take" and attrs.mode != "fast"):
        return
    dims, indices = known_dims(call.args[0]), call.args[1]
    if dims is None:
        return
    if name in ("index_tensor", "index_put"):
        count = len(indices.struct_info.fields)
        fields = (
            indices.fields if isinstance(indices, Tuple) else map(indices.__getitem__, range(count))
        )
        yield from ((builder.normalize(x), [size]) for x, size in zip(fields, dims, strict=False))
    elif name in ("gather_nd", "scatter_nd"):
        depth = (known_dims(indices) or [None])[-1]
        if isinstance(depth, int) and depth:
            yield indices, list(dims[attrs.get("batch_dims", 0) :][:depth])
    else:
        axis = min(1, len(dims) - 1) if name == "nn.nll_loss" else attrs.axis or 0
        yield indices, [dims[axis]]
