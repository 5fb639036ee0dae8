"""The calls of TVM's own operators that it refuses, or for which it computes something else."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from math import prod
from typing import Any

from rx.analysis import described_leaves
from rx.arith import normal_form
from rx.arith.nodes import IntImm
from rx.arith.nodes import Var as ScalarVar
from rx.core import BlockBuilder, Constant, Expr, TensorStructInfo, Tuple
from rx.export._agreement import only_repeats
from rx.ir import DataType, Trait
from rx.op import Kind, definition_of, unproved_agreements

Test = Callable[[BlockBuilder, Any], bool]

PRODUCTS = "matmul nn.attention nn.attention_bias nn.conv1d nn.conv2d nn.conv3d".split()
_COMPARISONS = "equal greater greater_equal less less_equal not_equal".split()
_ROUND_ONCE = [*"abs add clip divide maximum minimum multiply negative nn.relu subtract".split()]
_ROUND_ONCE += _COMPARISONS
_ALIKE_ON_INTEGERS = """
    abs add bitwise_and bitwise_not bitwise_or bitwise_xor cumprod cumsum einsum matmul maximum
    minimum multiply negative nn.conv1d nn.conv2d nn.conv3d nn.relu prod square subtract sum
""".split()
_ALSO_COMPUTE = "cumprod cumsum collapse_sum_like collapse_sum_to".split()

_tests: dict[str, list[Test]] = {}


def _gap_in(names: str) -> Callable[[Test], Test]:
    def register(test: Test) -> Test:
        for name in names.split():
            _tests.setdefault(f"relax.{name}", []).append(test)
        return test

    return register


def falls_in_gap(builder: BlockBuilder, call: Any) -> bool:
    is_elementwise = getattr(definition_of(call.op), "kind", None) is Kind.ELEMENTWISE
    if is_elementwise and (_sizes_may_differ(builder, call) or _has_scalar_operand(call)):
        return True
    if _computes(call) and not _suits_its_dtypes(call):
        return True
    return any(test(builder, call) for test in _tests.get(call.op.name, ()))


def _dtypes(call: Any) -> list[DataType]:
    """Those of a call's tensors, as far as they are known."""
    infos = (leaf for x in (*call.args, call) for leaf in described_leaves(x.struct_info))
    return [x.dtype for x in infos if isinstance(x, TensorStructInfo) and x.dtype]


def _name(call: Any) -> str:
    return str(call.op.name.removeprefix("relax."))


def _computes(call: Any) -> bool:
    kind = getattr(definition_of(call.op), "kind", None)
    is_formula = kind in (Kind.ELEMENTWISE, Kind.COMPOSITE)
    return is_formula or call.op.has_trait(Trait.ACCUMULATES) or _name(call) in _ALSO_COMPUTE


def _suits_its_dtypes(call: Any) -> bool:
    name, operands = _name(call), _dtypes(call)[:-1]
    if name in ("astype", "where", "wrap_param") or not operands:
        return True
    if name in _COMPARISONS:
        return len(set(operands)) == 1
    if operands[0].is_float:
        return not name.startswith(("bitwise", "logical")) and not name.endswith("shift")
    if operands[0].is_bool:
        return name.startswith(("bitwise", "logical"))
    return name in _ALIKE_ON_INTEGERS


def _has_scalar_operand(call: Any) -> bool:
    is_tensor = [isinstance(x.struct_info, TensorStructInfo) for x in call.args]
    return _name(call) != "clip" and any(is_tensor) and not all(is_tensor)


def needs_widening(call: Any) -> bool:
    """TVM rounds to a narrow float after each step of a formula or a sum."""
    name, dtypes = _name(call), _dtypes(call)
    if "out_dtype" in (call.attrs or ()):
        dtypes = dtypes[-1:]
    if name in _ROUND_ONCE and all(dtype.bits >= 16 for dtype in dtypes if dtype.is_float):
        return False
    is_exact = name in ("astype", "where", "wrap_param") or name.startswith("bitwise")
    return _computes(call) and not is_exact and any(dtype != dtype.working for dtype in dtypes)


def product_depth(call: Any) -> Any:
    """How many terms each element of a product has, if that is known."""
    name = _name(call)
    dims = known_dims(call.args[1]) if name in PRODUCTS else None
    if dims is None:
        return None
    if name.startswith("nn.conv"):
        axes = zip(call.attrs.kernel_layout, dims, strict=False)
        return prod(size for axis, size in axes if axis != "O")
    return dims[-2:][0] if name == "matmul" else dims[1]


def known_dims(value: Expr) -> Any:
    """The dimensions, if there is an expression for each."""
    dims = value.struct_info._normal_dims()  # type: ignore[attr-defined]
    return None if dims is None or None in dims else dims


def known_integer(scalar: Any) -> Any:
    value = scalar.struct_info.value
    return None if value is None or value.dtype.is_float else normal_form(value)


def ascends(builder: BlockBuilder, *values: Any) -> bool:
    facts = builder.scope.facts
    return None not in values and all(facts.proves(a <= b) for a, b in pairwise(values))


def may_be_negative(indices: Any) -> bool:
    """TVM reads outside the tensor for an index that counts from the end."""
    if isinstance(indices, Tuple):
        return any(map(may_be_negative, indices.fields))
    if isinstance(indices, Constant):
        return bool((indices.data.numpy() < 0).any())
    literal = getattr(getattr(indices.struct_info, "value", None), "value", None)
    if isinstance(literal, int):
        return literal < 0
    return not getattr(indices.struct_info, "dtype", "").startswith("uint")


@_gap_in("gather_elements gather_nd index_put index_tensor scatter_elements scatter_nd")
def _indices_from_the_end(builder: BlockBuilder, call: Any) -> bool:
    is_mean = (call.attrs or {}).get("reduction") == "mean"  # TVM divides by 2 for each update.
    return is_mean or may_be_negative(call.args[1])


@_gap_in("broadcast_to dequantize index_put nn.prelu quantize scatter_nd")
def _sizes_may_differ(builder: BlockBuilder, call: Any) -> bool:
    """TVM does not wait for the run to see whether two sizes are equal, or one is 1."""
    return bool(unproved_agreements(builder, call))


@_gap_in("slice_scatter")
def _unusual_scatter(builder: BlockBuilder, call: Any) -> bool:
    dims, (begin, end, step) = known_dims(call.args[0]), map(known_integer, call.args[2:])
    size = dims and dims[call.attrs.axis]
    return not (ascends(builder, 0, begin, end, size) and ascends(builder, 1, step))


@_gap_in("arange")
def _descending_range(builder: BlockBuilder, call: Any) -> bool:
    start, end, step = bounds = list(map(known_integer, call.args))
    if None in bounds:
        return bool(known_dims(call) == (0,))
    return not (ascends(builder, start, end) and ascends(builder, 1, step))


@_gap_in("split")
def _unusual_cuts(builder: BlockBuilder, call: Any) -> bool:
    cuts = call.attrs.indices_or_sections
    dims = known_dims(call.args[0])
    size = dims and dims[call.attrs.axis]
    if isinstance(cuts, int):
        return size is not None and size % cuts != 0
    is_inside = size is None or ascends(builder, *cuts[-1:], size)
    return not is_inside or any(a >= b for a, b in pairwise((0, *cuts)))


@_gap_in("reshape")
def _empty_shape(builder: BlockBuilder, call: Any) -> bool:
    """To TVM a 0 means "as before"."""
    return 0 in (known_dims(call) or ())


@_gap_in("nn.adaptive_avg_pool1d nn.adaptive_avg_pool2d nn.adaptive_avg_pool3d")
def _uneven_windows(builder: BlockBuilder, call: Any) -> bool:
    dims, sizes, layout = known_dims(call.args[0]), call.attrs.output_size, call.attrs.layout
    if dims is None or sizes is None or len(dims) != len(layout):
        return False
    lengths = (dims[layout.index(axis)] for axis in "DHW"[-len(sizes) :])
    pairs = zip(lengths, sizes, strict=True)
    return any(size and (n % size != 0 or not ascends(builder, 1, n)) for n, size in pairs)


@_gap_in("nn.batch_norm nn.layer_norm")
def _ignored_flags(builder: BlockBuilder, call: Any) -> bool:
    return not (call.attrs.center and call.attrs.scale)


@_gap_in("nn.attention nn.attention_bias")
def _more_queries_than_keys(builder: BlockBuilder, call: Any) -> bool:
    query, key = map(known_dims, call.args[:2])
    return call.attrs.causal_mask == "BottomRight" and not ascends(builder, query[1], key[1])


@_gap_in("image.resize2d image.resize3d")
def _other_pixels(builder: BlockBuilder, call: Any) -> bool:
    """TVM computes places in float32."""
    dtype = call.args[0].struct_info.dtype
    if call.struct_info.dtype != dtype:
        return True
    if call.attrs.method != "nearest_neighbor":
        return dtype not in ("", "float32") or call.attrs.coordinate_transformation_mode.startswith(
            "tf"
        )
    return not only_repeats(call)


@_gap_in("floor_divide floor_mod max min not_equal sign")
@_gap_in("nn.max_pool1d nn.max_pool2d nn.max_pool3d")
def _nan_or_infinity(builder: BlockBuilder, call: Any) -> bool:
    return any(dtype.is_float for dtype in _dtypes(call))


@_gap_in("take")
def _symbolic_index(builder: BlockBuilder, call: Any) -> bool:
    index = getattr(call.args[1].struct_info, "value", None)
    return not (index is None or isinstance(index, IntImm))


@_gap_in("full full_like")
def _scalar_fill(builder: BlockBuilder, call: Any) -> bool:
    return not isinstance(call.args[1].struct_info, TensorStructInfo)


@_gap_in("arange hamming_window")
def _narrow_result(builder: BlockBuilder, call: Any) -> bool:
    return any(dtype != dtype.working for dtype in _dtypes(call))


@_gap_in("astype")
def _float_to_another_kind(builder: BlockBuilder, call: Any) -> bool:
    source, target = call.args[0].struct_info.dtype, call.attrs.dtype
    return bool(target.bits < 16 if target.is_float else source.is_float) and source != target


@_gap_in("max mean min prod std sum variance")
def _empty_axis(builder: BlockBuilder, call: Any) -> bool:
    """TVM leaves the result of an empty reduction unwritten."""
    dims, axes = known_dims(call.args[0]) or (), call.attrs.axis
    reduced = dims if axes is None or not dims else [dims[axis] for axis in axes]
    return not all(ascends(builder, 1, size) for size in reduced)


@_gap_in("collapse_sum_like collapse_sum_to einsum nn.cross_entropy_with_logits nn.nll_loss")
def _empty_operand(builder: BlockBuilder, call: Any) -> bool:
    if (call.attrs or {}).get("reduction") == "none":
        return False
    tensors = described_leaves(call.args[0].struct_info)
    sizes = (size for x in tensors for size in x._normal_dims() or ())  # type: ignore[attr-defined]
    return not all(ascends(builder, 1, size) for size in sizes)


@_gap_in("gather_nd nn.prelu")
def _symbolic_count(builder: BlockBuilder, call: Any) -> bool:
    """TVM wants a constant number of coordinates, or of slopes."""
    return not all(isinstance(size, int) for size in (known_dims(call.args[1]) or ())[-1:])


@_gap_in("nn.attention nn.attention_bias")
def _masked_rows(builder: BlockBuilder, call: Any) -> bool:
    """TVM has no windows, and gives NaN to a query that sees no key."""
    return len(call.args) > 3 or call.attrs.window_size is not None


@_gap_in("nn.attention")
def _keys_of_computed_size(builder: BlockBuilder, call: Any) -> bool:
    """TVM finds no formula, such as `past + new`, equal to itself."""
    return not all(
        isinstance(size, (IntImm, ScalarVar)) for size in call.args[1].struct_info.dims[:2]
    )


@_gap_in("divide multiply")
def _by_zero(builder: BlockBuilder, call: Any) -> bool:
    numbers = (x.data for x in call.args if isinstance(x, Constant) and not x.data.shape)
    return any(number.dtype.is_float and number.numpy() == 0 for number in numbers)


@_gap_in("clip")
def _crossed_bounds(builder: BlockBuilder, call: Any) -> bool:
    """In TVM the lower one wins."""
    low, high = (getattr(bound.struct_info.value, "value", None) for bound in call.args[1:])
    return not (isinstance(low, int | float) and isinstance(high, int | float) and low <= high)


@_gap_in("nn.pad")
def _padding_that_may_not_fit(builder: BlockBuilder, call: Any) -> bool:
    return bool(call.attrs.pad_value) and not all(dtype.is_float for dtype in _dtypes(call))


@_gap_in("nn.pad")
def _wide_padding(builder: BlockBuilder, call: Any) -> bool:
    """TVM reflects or wraps only once."""
    dims, widths = known_dims(call.args[0]) or (), call.attrs.pad_width
    sides = zip(dims, map(max, widths[::2], widths[1::2]), strict=False)
    fits = all(width <= 0 or ascends(builder, width + 1, size) for size, width in sides)
    return min(widths, default=0) < 0 or not (fits or call.attrs.pad_mode == "constant")


# TVM's formulas lose digits, miss an extreme or cover few layouts; or it has none.
_gap_in("""
    argmax argmin atanh bucketize ewise_fma image.affine_grid
    grad.avg_pool2d_backward grad.max_pool2d_backward grad.nll_loss_backward grad.take_backward
    log_add_exp nn.conv1d_transpose nn.conv2d_transpose
    nn.conv3d_transpose nn.group_norm nn.instance_norm nn.pixel_shuffle nn.selu nn.softplus quantize
    tanh
""")(lambda builder, call: True)
_gap_in(" ".join(PRODUCTS))(lambda builder, call: product_depth(call) == 0)
_gap_in("nn.batch_norm")(lambda builder, call: call.attrs.training)
_gap_in("concat")(lambda builder, call: call.attrs.axis is None)
_gap_in("meshgrid")(lambda builder, call: call.attrs.indexing == "xy")
# Its kernel wants the coordinates on the grid's second axis, and not on the last.
_gap_in("image.grid_sample")(lambda builder, call: True)
# It cannot compile some of their attributes, and misstates how many boxes the last one keeps.
_gap_in("vision.roi_align vision.roi_pool vision.all_class_non_max_suppression")(
    lambda builder, call: True
)
