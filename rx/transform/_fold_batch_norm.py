"""Moving a batch normalisation into the weights of the convolution before it."""

from __future__ import annotations

from rx import op
from rx.core import Call, Expr, const
from rx.dpl import is_const, is_op, is_tuple_get_item, wildcard
from rx.ir.transform import Pass
from rx.transform._algebra import Found, Known, rule_pass

_CONVOLUTION = is_op("relax.nn.conv2d")(wildcard(), is_const())
_NORM = is_op("relax.nn.batch_norm")(_CONVOLUTION, *(is_const() for _ in range(4)))


def FoldBatchnormToConv2D() -> Pass:
    """Turn `batch_norm(conv2d(x, w), ...)[0]` into a convolution and a bias, for `FoldConstant`.

    The weights and statistics must be constants, and the norm must have `training=False`.
    """
    return rule_pass("FoldBatchnormToConv2D", {is_tuple_get_item(_NORM, 0): _folded})


def _folded(found: Found, known: Known) -> Expr | None:
    convolution, norm = found[_CONVOLUTION], found[_NORM]
    (x, weight), (_, gamma, beta, mean, variance) = convolution.args, norm.args
    kernel_layout, layout = convolution.attrs.kernel_layout, convolution.attrs.out_layout
    dtype = weight.struct_info.dtype
    is_plain = len(kernel_layout) == len(layout) == 4 and layout[norm.attrs.axis] == "C"
    # In a narrow dtype the scaled weights would be rounded, where the norm itself is not.
    if norm.attrs.training or not is_plain or {dtype, dtype.working} != {mean.struct_info.dtype}:
        return None

    def along(axis: str, axes: str, vector: Expr) -> Expr:
        return op.reshape(vector, [mean.struct_info.dims[0] if a == axis else 1 for a in axes])

    deviation = op.sqrt(op.add(variance, const(norm.attrs.epsilon, dtype)))
    scale = op.divide(gamma if norm.attrs.scale else const(1, dtype), deviation)
    bias = op.subtract(beta if norm.attrs.center else const(0, dtype), op.multiply(mean, scale))
    scaled = op.multiply(weight, along("O", kernel_layout, scale))
    return op.add(Call(convolution.op, [x, scaled], convolution.attrs), along("C", layout, bias))
