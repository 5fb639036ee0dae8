"""The table of hand-written rules, with those for arithmetic. `_movement` adds the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from rx._lazy import np
from rx.arith import normal_form
from rx.arith.builders import convert
from rx.arith.nodes import IntImm
from rx.core import (
    Constant,
    Expr,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    const,
    known_struct_info,
)
from rx.ir import DataType, UnsupportedError
from rx.op._binary import equal, greater, greater_equal, less, logical_and, not_equal, power
from rx.op._cast import astype
from rx.op._create import full, zeros_like
from rx.op._definition import call_op
from rx.op._einsum import einsum
from rx.op._indexing import scatter_elements
from rx.op._linear_algebra import matmul
from rx.op._reshape import broadcast_to, expand_dims, flatten, flip, permute_dims, reshape, squeeze
from rx.op._rule import fields
from rx.op._search import argsort, topk
from rx.op._slicing import strided_slice
from rx.op._statistics import cumprod, cumsum, mean, sum
from rx.op._ternary import where
from rx.op._unary import cos, exp, log, sigmoid, sin
from rx.topi import einsum_terms

# For each operand: its gradient, or None if it has no say in the result.
Partials = Sequence[Expr | None]
# From the gradient of the result, the result, the operands and any attributes. None declines.
Rule = Callable[..., Partials | None]
RULES: dict[str, Rule] = {}
Ints = Sequence[int]
Axes = Ints | None


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({f"relax.{name}": function for name in names.split()})
        return function

    return register


def info(x: Expr) -> Any:
    return known_struct_info(x)


def dims(x: Expr) -> list[Any]:
    sizes = info(x)._all_dims() if isinstance(info(x), TensorStructInfo) else None
    if sizes is None:
        remedy = "give it a shape with `R.match_cast`"
        raise UnsupportedError(f"the sizes of a value are needed, but it is {info(x)}", remedy)
    return [size.value if isinstance(size, IntImm) else size for size in sizes]


def same(a: Any, b: Any) -> bool:
    return bool(normal_form(convert(a)) == normal_form(convert(b)))


def number(value: Any, like: Expr) -> Expr:
    """A number, or a symbolic size, in a tensor's dtype."""
    dtype = info(like).dtype
    return const(value, dtype) if isinstance(value, (int, float)) else full((), value, dtype)


def first(value: Expr) -> Expr:
    """A tensor, or the first of a tuple whose other fields are indices."""
    return fields(value)[0] if isinstance(info(value), TupleStructInfo) else value


def _unless(condition: Any, g: Any) -> Any:
    return where(condition, number(0, g), g)


# These spell the gradients as TVM does. Each gives them in the result's shape.
_FORMULAS: dict[str, Rule] = {
    "add": lambda g, y, a, b: [g, g],
    "subtract": lambda g, y, a, b: [g, -g],
    "multiply": lambda g, y, a, b: [g * b, g * a],
    "divide": lambda g, y, a, b: [g / b, -g * y / b],
    "maximum": lambda g, y, a, b: [_unless(less(a, b), g), _unless(greater_equal(a, b), g)],
    "minimum": lambda g, y, a, b: [_unless(greater_equal(a, b), g), _unless(less(a, b), g)],
    "where": lambda g, y, c, a, b: [None, where(c, g, number(0, g)), _unless(c, g)],
    "abs": lambda g, y, x: [g * where(less(x, number(0, x)), -number(1, x), number(1, x))],  # type: ignore[operator]
    # Their definitions take another route at a tie or at 0, which has a slope of its own.
    "log_add_exp": lambda g, y, a, b: [g * sigmoid(a - b), g * sigmoid(b - a)],
    "sign": lambda g, y, x: [None],
    "negative": lambda g, y, x: [-g],
    "sin": lambda g, y, x: [g * cos(x)],
    "cos": lambda g, y, x: [-g * sin(x)],
    "exp": lambda g, y, x: [g * y],
    "log": lambda g, y, x: [g / x],
    "sqrt": lambda g, y, x: [number(0.5, g) * g / y],
    "sigmoid": lambda g, y, x: [g * y * (number(1, y) - y)],
    "tanh": lambda g, y, x: [g * (number(1, y) - y * y)],
    "nn.relu": lambda g, y, x: [_unless(less(x, number(0, x)), g)],
    "astype": lambda g, y, x: [g],  # The caller casts each gradient to its operand's dtype.
    "wrap_param": lambda g, y, x: [g],
}
RULES.update({f"relax.{name}": formula for name, formula in _FORMULAS.items()})


@rule("nn.silu")
def _silu(g: Any, y: Any, x: Any) -> Partials:
    gate: Any = sigmoid(x)
    return [g * (gate + y * (number(1, x) - gate))]


@rule("power")
def _power(g: Any, y: Any, base: Any, exponent: Any) -> Partials:
    """Where a constant is 0, the plain formulas would multiply 0 by an infinity."""

    def nonzero(x: Any) -> Any:
        has_zero = isinstance(x, Constant) and not np.all(np.asarray(x.data))
        return where(not_equal(x, number(0, x)), x, number(1, x)) if has_zero else x

    lowered = power(base, nonzero(exponent) - number(1, base))
    return [g * exponent * lowered, g * y * log(nonzero(base))]


def _axes(x: Any, axis: Axes) -> list[int]:
    rank = len(dims(x))
    return list(range(rank)) if axis is None else [each % rank for each in axis]


def _count(x: Any, axis: Axes) -> Any:
    return prod(dims(x)[each] for each in _axes(x, axis))


def _kept(reduced: Any, axis: Axes, keepdims: bool) -> Any:
    """A reduction's result, in a shape that broadcasts to its operand's."""
    return reduced if keepdims or not axis else expand_dims(reduced, axis)


def _over(g: Any, count: Any) -> Any:
    """`g / count`, where a narrow float may not hold the count."""
    dtype = info(g).dtype
    if dtype.working == dtype or (isinstance(count, int) and count <= 256):
        return g / number(count, g)
    return astype(_over(astype(g, dtype.working), count), dtype)


@rule("sum")
def _sum(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials:
    return [broadcast_to(_kept(g, axis, keepdims), dims(x))]


@rule("mean")
def _mean(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials | None:
    return _sum(_over(g, _count(x, axis)), y, x, axis=axis, keepdims=keepdims)


@rule("variance")
def _variance(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials:
    count, dtype = _count(x, axis), info(x).dtype
    if isinstance(count, int) and count and dtype.working == dtype:
        slope = number(2 / count, x) * x - number(2 / count**2, x) * sum(x, axis, True)
        return [_kept(g, axis, keepdims) * slope]
    wide: Any = x if dtype.working == dtype else astype(x, dtype.working)
    slope = _over((wide - mean(wide, axis, True)) * 2, count)
    return [_kept(g, axis, keepdims) * (slope if wide is x else astype(slope, dtype))]


@rule("std")
def _std(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials | None:
    """Equal elements have no spread to divide by, and get 0."""
    root = where(equal(y, number(0, y)), number(float("inf"), y), y)
    return _variance(number(0.5, g) * g / root, y, x, axis=axis, keepdims=keepdims)


@rule("max min median")
def _selected(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials:
    """Elements that tie share the gradient. None equals a NaN, which thus passes back to all."""
    working = info(x).dtype.working
    chosen: Any = astype(equal(x, _kept(first(y), axis, keepdims)), working)
    return [astype(_kept(first(g), axis, keepdims), working) / sum(chosen, axis, True) * chosen]


@rule("prod")
def _prod(g: Any, y: Any, x: Any, *, axis: Axes, keepdims: bool) -> Partials:
    """The product of the others, without dividing by an element that may be 0."""
    reduced = _axes(x, axis)
    order = [*(each for each in _axes(x, None) if each not in reduced), *reduced]
    moved = permute_dims(x, order)
    rows = reshape(moved, [*dims(moved)[: len(order) - len(reduced)], _count(x, axis)])
    after = flip(cumprod(flip(rows, -1), -1, exclusive=True), -1)
    others = reshape(cumprod(rows, -1, exclusive=True) * after, dims(moved))
    return [_kept(g, axis, keepdims) * permute_dims(others, list(map(order.index, sorted(order))))]


def _from_here_on(terms: Any, axis: int, exclusive: bool) -> Any:
    return flip(cumsum(flip(terms, axis), axis, exclusive=exclusive), axis)


@rule("cumsum")
def _cumsum(g: Any, y: Any, x: Any, *, axis: int | None, exclusive: bool) -> Partials:
    if exclusive or info(g).dtype.working != info(g).dtype:
        later: Any = _from_here_on(g, axis or 0, exclusive)
    else:  # TVM's formula, whose subtraction would leave nothing of a narrow float's last sums.
        later = sum(g, axis, True) - cumsum(g, axis) + (flatten(g) if axis is None else g)
    return [astype(reshape(later, dims(x)) if axis is None else later, info(x).dtype)]


@rule("cumprod")
def _cumprod(g: Any, y: Any, x: Any, *, axis: int | None, exclusive: bool) -> Partials:
    """A row's first zero is left out of the products. The elements after it have no say."""
    values: Any = astype(flatten(x) if axis is None else x, info(g).dtype)
    along, zero, one = axis or 0, number(0, g), number(1, g)
    is_zero = equal(values, zero)
    is_late = greater(cumsum(astype(is_zero, "int64"), along, exclusive=True), 0)
    is_first = logical_and(is_zero, ~is_late)
    without = cumprod(where(is_first, one, values), along, exclusive=exclusive)
    early = _from_here_on(g * y, along, exclusive) / where(is_zero, one, values)
    at_zero = _from_here_on(g * without, along, exclusive)
    partial = where(is_first, at_zero, where(is_late, zero, early))
    return [reshape(partial, dims(x))]


@rule("sort")
def _sort(g: Any, y: Any, x: Any, *, axis: int, descending: bool) -> Partials:
    return [scatter_elements(zeros_like(x), argsort(x, axis, descending, "int64"), g, axis)]


@rule("topk")
def _topk(g: Any, y: Any, x: Any, *, k: int, axis: int, largest: bool) -> Partials:
    places = topk(x, k, axis, "indices", largest, "int64")
    return [scatter_elements(zeros_like(x), places, first(g), axis)]


@rule("nn.cross_entropy_with_logits")
def _cross_entropy(g: Any, y: Any, predictions: Any, labels: Any) -> Partials:
    g = _over(g, dims(labels)[0]) if len(dims(labels)) > 1 else g
    return [-g * labels, -g * predictions]


RULES["relax.nn.softmax"] = lambda g, y, x, *, axis: [(g - sum(g * y, axis, True)) * y]
RULES["relax.nn.log_softmax"] = lambda g, y, x, *, axis: [g - sum(g, axis, True) * exp(y)]


# The definitions of products have more terms than would fit in memory.


def _like(g: Any, x: Any) -> Any:
    """An operand in the result's dtype, which `out_dtype` may have made another."""
    return x if info(x).dtype == info(g).dtype else astype(x, info(g).dtype)


def transposed(x: Any) -> Any:
    *batch, rows, columns = range(info(x).ndim)
    return permute_dims(x, [*batch, columns, rows])


@rule("matmul")
def _matmul(g: Any, y: Any, a: Any, b: Any) -> Partials:
    a, b = _like(g, a), _like(g, b)
    is_row, is_column = len(dims(a)) == 1, len(dims(b)) == 1
    if is_row and is_column:
        return [g * b, g * a]
    if is_row:
        g = expand_dims(g, -2)
        return [matmul(g, transposed(b)), matmul(expand_dims(a, 1), g)]
    if is_column:
        g = expand_dims(g, -1)
        return [matmul(g, expand_dims(b, 0)), squeeze(matmul(transposed(a), g), -1)]
    return [matmul(g, transposed(b)), matmul(transposed(a), g)]


@rule("einsum")
def _einsum(g: Any, y: Any, tensors: Any, *, subscripts: str) -> Partials | None:
    """An operand swaps places with the result, if its axes differ and each is found elsewhere."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms, operands = [*inputs.split(","), output], [*fields(tensors), g]
    if not arrow or "." in subscripts or any(len(set(term)) < len(term) for term in terms):
        return None
    sizes: dict[str, list[Any]] = {}
    for term, operand in zip(terms, operands, strict=True):
        for letter, size in zip(term, dims(operand), strict=True):
            sizes.setdefault(letter, []).append(size)
    if not all(others and all(same(size, x) for x in others) for size, *others in sizes.values()):
        return None

    def partial(at: int) -> Any:
        others = ",".join(terms[:at] + terms[at + 1 :])
        return einsum(operands[:at] + operands[at + 1 :], f"{others}->{terms[at]}")

    return [Tuple([partial(at) for at in range(len(terms) - 1)])]


def in_pairs(operands: Sequence[Any], subscripts: str) -> Any:
    """An einsum as a chain of products of two, which is as many as its definition covers."""
    terms, output = einsum_terms(subscripts, len(operands))
    product, held = operands[0], terms[0]
    for at in range(1, len(operands)):
        later, both = "".join(terms[at + 1 :]) + output, held + terms[at]
        kept = "".join(x for x in dict.fromkeys(both) if x in later)
        result = kept if at + 1 < len(operands) else output
        spelled = f"{held},{terms[at]}->{result}".replace(".", "...")
        product, held = einsum([product, operands[at]], spelled), result
    return product


def _cropped(x: Any, shape: Sequence[Any]) -> Any:
    if all(map(same, dims(x), shape)):
        return x
    return strided_slice(x, list(range(len(shape))), [0] * len(shape), shape)


def _moved(x: Any, old: str, new: str) -> Any:
    return x if old == new else permute_dims(x, list(map(old.index, new)))


class _Convolution:
    """The three products among data, weights and result, with the channels second."""

    def __init__(self, strides: Ints, padding: Ints, dilation: Ints, groups: int) -> None:
        self.strides, self.padding, self.dilation, self.groups = strides, padding, dilation, groups
        self.space = "DHW"[-len(strides) :]

    def _call(self, kind: str, x: Any, w: Any, layouts: str, **attrs: Any) -> Any:
        data, kernel = (layout + self.space for layout in layouts.split())
        own: dict[str, Any] = {
            "strides": self.strides,
            "padding": self.padding,
            "dilation": self.dilation,
        }
        own |= {"data_layout": data, "kernel_layout": kernel, "out_layout": data}
        name = f"relax.nn.conv{len(self.strides)}d{kind}"
        return call_op(name, x, w, **own | attrs, groups=self.groups, out_dtype=DataType(""))

    def result(self, x: Any, w: Any, shape: Sequence[Any]) -> Any:
        return _cropped(self._call("", x, w, "NC OI"), shape)

    def data(self, y: Any, w: Any, shape: Sequence[Any]) -> Any:
        """The last rows may be in no window. If sizes are symbolic, add the most and crop."""
        extra = []
        for axis, (step, gap) in enumerate(zip(self.strides, self.dilation, strict=True)):
            before, after = self.padding[axis :: len(self.strides)]
            beyond = shape[2 + axis] + (before + after) - gap * (dims(w)[2 + axis] - 1) - 1
            extra.append(beyond % step if isinstance(beyond, int) else step - 1)
        return _cropped(self._call("_transpose", y, w, "NC IO", output_padding=tuple(extra)), shape)

    def weights(self, x: Any, y: Any, shape: Sequence[Any]) -> Any:
        """The batch is what is summed over, so it takes the place of the channels."""
        if self.groups > 1:
            batch, channels, *space = dims(x)
            x = reshape(x, [batch, self.groups, channels // self.groups, *space])
            x = permute_dims(x, [1, 0, *range(2, len(space) + 3)])
            x = reshape(x, [self.groups * batch, channels // self.groups, *space])
        swapped = {"strides": self.dilation, "dilation": self.strides}
        return _cropped(self._call("", x, y, "CN IO", **swapped), shape)


@rule(" ".join(f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")))
def _convolution(g: Any, y: Any, x: Any, w: Any, **attrs: Any) -> Partials | None:
    product = _Convolution(*(attrs[key] for key in ("strides", "padding", "dilation", "groups")))
    is_transposed = "output_padding" in attrs
    data, kernel = "NC" + product.space, ("IO" if is_transposed else "OI") + product.space
    given = attrs["data_layout"], attrs["kernel_layout"], attrs["out_layout"]
    if any(len(layout) != len(data) for layout in given):
        return None
    x, w, g = map(_moved, (_like(g, x), _like(g, w), g), given, (data, kernel, data))
    if is_transposed:
        of_x, of_w = product.result(g, w, dims(x)), product.weights(g, x, dims(w))
    else:
        of_x, of_w = product.data(g, w, dims(x)), product.weights(x, g, dims(w))
    return [_moved(of_x, data, given[0]), _moved(of_w, kernel, given[1])]
