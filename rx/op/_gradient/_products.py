"""Rules for products, whose definitions have more terms than would fit in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.core import Tuple
from rx.ir import DataType
from rx.op._cast import astype
from rx.op._definition import call_op
from rx.op._einsum import einsum
from rx.op._gradient._rules import Partials, dims, fields, info, rule, same
from rx.op._linear_algebra import matmul
from rx.op._reshape import expand_dims, permute_dims, reshape, squeeze
from rx.op._slicing import strided_slice
from rx.topi import einsum_terms

Ints = Sequence[int]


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
            padded = shape[2 + axis] + sum(self.padding[axis :: len(self.strides)])
            beyond = padded - gap * (dims(w)[2 + axis] - 1) - 1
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
