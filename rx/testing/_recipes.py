"""For each operator, how to draw a valid call of it on a given tensor."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from math import prod
from typing import Any, NamedTuple

from rx import op
from rx.core import PrimValue, TensorStructInfo
from rx.ir import Op
from rx.testing._draw import Draw, dims, dtype, is_static, is_tensor, kind_of, same_dims

Make = Callable[[Draw, Any], Any]
ANY, NUMBER, FLOAT, INTEGER, BITS = "bool int float", "int float", "float", "int", "bool int"
HIGHEST_RANK = 5
_ALL_RANKS, _WITH_AXES, _MATRICES = (range(least, HIGHEST_RANK + 1) for least in range(3))


class Recipe(NamedTuple):
    make: Make  # It may raise an `rx.Error`, if the tensor does not suit it after all.
    kinds: str = ANY
    ranks: Container[int] = _ALL_RANKS
    weight: float = 1  # Simplifiers have most rules for the everyday operators.

    def suits(self, x: Any) -> bool:
        return is_tensor(x) and kind_of(dtype(x)) in self.kinds and len(dims(x)) in self.ranks


RECIPES: dict[str, Recipe] = {}  # By the operator's name.


def _add(names: str, make: Callable[..., Any], *options: Any, **keywords: Any) -> None:
    """`make(f, d, x)` gets the function that builds the operator's calls."""
    for name in (f"relax.{name}" for name in names.split()):
        RECIPES[name] = Recipe(_with_function(name, make), *options, **keywords)


def _with_function(name: str, make: Callable[..., Any]) -> Make:
    return lambda d, x: make(Op.get(name).get_attr("FMake"), d, x)


def _recipe(names: str, *options: Any, **keywords: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda make: _add(names, make, *options, **keywords)


def guessed_recipe(operator: Op) -> Recipe:
    """For a user's own operator: tensors of one kind, and its attributes' defaults."""

    def make(d: Draw, x: Any) -> Any:
        others = (d.tensor(dims(x), dtype(x)) for _ in range(operator.num_inputs - 1))
        try:
            return operator.get_attr("FMake")(x, *others)
        except TypeError:  # It has an attribute without a default, which only an example can give.
            return x

    return Recipe(make)


# Element by element


def _unary(f: Any, d: Draw, x: Any) -> Any:
    return f(x)


def _binary(f: Any, d: Draw, x: Any) -> Any:
    other = d.beside(x)
    return f(x, other) if d.chance(0.7) else f(other, x)


_add("negative abs square", _unary, NUMBER, weight=3)
_add("sign", _unary, NUMBER)
_add("exp log sqrt rsqrt tanh sigmoid nn.relu", _unary, FLOAT, weight=3)
_add("acos acosh asin asinh atan atanh cos cosh erf sin sinh tan", _unary, FLOAT, weight=0.5)
_add("ceil floor round trunc isfinite isinf isnan", _unary, FLOAT)
_add("nn.gelu nn.gelu_tanh nn.selu nn.silu", _unary, FLOAT)
_add("bitwise_not", _unary, INTEGER)
_add("logical_not", _unary, "bool", weight=2)
_add("add multiply subtract", _binary, NUMBER, weight=8)
_add("maximum minimum", _binary, NUMBER, weight=3)
_add("equal not_equal greater greater_equal less less_equal", _binary, NUMBER)
_add("atan2 log_add_exp", _binary, FLOAT, weight=0.5)
_add("bitwise_and bitwise_or bitwise_xor", _binary, BITS)
_add("logical_and logical_or logical_xor", _binary, "bool")
_add("ewise_fma", lambda f, d, x: f(x, d.like(x), d.like(x)), NUMBER)
_add("nn.leakyrelu", lambda f, d, x: f(x, d.pick(0.01, 0.5, 2.0, 0.0, -1.0)), FLOAT)
_add("nn.softplus", lambda f, d, x: f(x, d.pick(1.0, 2.0), d.pick(20.0, 1.0)), FLOAT)
_add("nn.dropout", lambda f, d, x: f(x, 0.0), FLOAT, weight=0.5)
_add("astype", lambda f, d, x: f(x, d.other_dtype()), weight=6)


def _division(f: Any, d: Draw, x: Any) -> Any:
    if dtype(x).is_float:
        return _binary(f, d, x)
    divisors = (1, 2, 3, 4, 8, 7) + (() if dtype(x).is_unsigned else (-2, -3))  # Never zero.
    return f(x, d.constant(d.broadcastable(x), dtype(x), divisors))


_add("divide", _division, NUMBER, weight=5)
_add("floor_divide floor_mod mod", _division, NUMBER)


@_recipe("power", NUMBER, weight=2)
def _power(f: Any, d: Draw, x: Any) -> Any:
    exponents = (0, 1, 2, 2, 3) + ((0.5, -0.5, -1, -2) if dtype(x).is_float else ())
    return f(x, d.constant((), dtype(x), exponents))


@_recipe("left_shift right_shift", INTEGER)
def _shift(f: Any, d: Draw, x: Any) -> Any:
    return f(x, d.constant((), dtype(x), (0, 1, 2, 3, 5, dtype(x).bits // 2, dtype(x).bits - 1)))


@_recipe("clip", NUMBER, weight=3)
def _clip(f: Any, d: Draw, x: Any) -> Any:
    return f(x, *sorted(d.number(dtype(x)) for _ in range(2)))


@_recipe("where", weight=3)
def _where(f: Any, d: Draw, x: Any) -> Any:
    if dtype(x).is_bool:
        chosen = d.tensor(dims(x), d.main_dtype)
        return f(x, chosen, d.beside(chosen))
    return f(d.tensor(d.broadcastable(x), "bool"), *d.shuffled([x, d.beside(x)]))


@_recipe("quantize dequantize", FLOAT, _WITH_AXES)
def _quantization(f: Any, d: Draw, x: Any) -> Any:
    def grid() -> tuple[Any, Any]:
        return d.constant((), "float32", (0.5, 0.1, 2)), d.constant((), "int8", (0, 0, 3, -5))

    first = grid()
    quantized = op.quantize(x, *first)
    return quantized if f is op.quantize else f(d.emit(quantized), *d.pick(first, grid()))


# Creation

_add("zeros_like ones_like", lambda f, d, x: f(x, d.pick(None, None, d.other_dtype())))
_add("zeros ones", lambda f, d, x: f(dims(x), dtype(x)))
_add("full", lambda f, d, x: f(dims(x), d.constant((), dtype(x))))
_add("full_like", lambda f, d, x: f(x, d.constant((), dtype(x))))
_add("arange", lambda f, d, x: f(0, dims(x)[-1], d.pick(1, 1, 2), dtype(x)), NUMBER, _WITH_AXES)
_add("eye_like", lambda f, d, x: f(x, d.between(-1, 1)), NUMBER, [2], 0.5)
_add("tril triu", lambda f, d, x: f(x, d.between(-2, 2)), ANY, _MATRICES)


@_recipe("shape_to_tensor", ANY, _WITH_AXES)
def _shape_to_tensor(f: Any, d: Draw, x: Any) -> Any:
    return f(d.emit(op.shape_of(x)))


# Movement

_add("flatten", _unary, weight=2)
_add("nn.batch_flatten", _unary, ANY, _MATRICES, 0.5)
_add("flip", lambda f, d, x: f(x, d.axis(x)), ANY, _WITH_AXES, 2)
_add("expand_dims", lambda f, d, x: f(x, d.between(-len(dims(x)) - 1, len(dims(x)))), weight=3)
_add("repeat", lambda f, d, x: f(x, d.between(1, 3), d.pick(None, d.axis(x))), ANY, _WITH_AXES)
_add("tile", lambda f, d, x: f(x, [d.between(1, 2) for _ in range(d.between(1, 3))]))
_add("collapse_sum_to", lambda f, d, x: f(x, d.broadcastable(x)), NUMBER, weight=0.5)
_add("nn.pixel_shuffle", lambda f, d, x: f(d.tensor([4, *dims(x)], dtype(x)), 2), ANY, [2], 0.5)
_add("meshgrid", lambda f, d, x: f([x, d.like(x)], d.pick("ij", "xy")), ANY, [1], 0.5)


@_recipe("permute_dims", ANY, _MATRICES, 8)
def _permute_dims(f: Any, d: Draw, x: Any) -> Any:
    axes = d.shuffled(range(len(dims(x))))
    return f(x, d.pick(None, axes, axes, axes, [d.spelled(axis, x) for axis in axes]))


@_recipe("reshape", weight=6)
def _reshape(f: Any, d: Draw, x: Any) -> Any:
    factors = [f for dim in dims(x) for f in _factors(dim)]
    factors = d.shuffled(factors) if d.chance(0.5) else factors
    cuts = sorted(d.between(0, len(factors)) for _ in range(d.between(0, 3)))
    shape = [prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    earlier = [dims(v) for v in d.tensors() if same_dims([prod(dims(v))], [prod(dims(x))])]
    return f(x, d.pick(shape, shape, dims(x), *earlier[-2:]))


def _factors(dim: Any) -> list[Any]:
    return [2, dim // 2] if isinstance(dim, int) and dim > 2 and dim % 2 == 0 else [dim]


@_recipe("squeeze", weight=2)
def _squeeze(f: Any, d: Draw, x: Any) -> Any:
    ones = [axis for axis, dim in enumerate(dims(x)) if isinstance(dim, int) and dim == 1]
    if not ones:
        ones = [d.between(0, len(dims(x)))]
        x = d.emit(op.expand_dims(x, ones))
    return f(x, None if is_static(dims(x)) and d.chance(0.3) else d.spelled(d.pick(*ones), x))


@_recipe("broadcast_to", weight=2)
def _broadcast_to(f: Any, d: Draw, x: Any) -> Any:
    shape = [d.extent() if isinstance(dim, int) and dim == 1 else dim for dim in dims(x)]
    return f(x, d.shape(d.between(0, 1)) + shape)


@_recipe("strided_slice", ANY, _WITH_AXES, 6)
def _strided_slice(f: Any, d: Draw, x: Any) -> Any:
    def window(extent: Any) -> tuple[Any, Any, int]:
        size = extent if isinstance(extent, int) else 4
        begin = d.pick(0, d.between(0, size // 2))
        end = d.pick(extent, extent, d.between(min(begin + 1, size), size), -1, 2**31)
        if d.chance(0.1):
            return d.pick(-1, size - 1), d.pick(0, -(2**31)), d.pick(-1, -2)
        return begin - size if begin and d.chance(0.2) else begin, end, d.pick(1, 1, 1, 2, 3)

    axes = d.axes(x) if d.chance(0.3) else [d.axis(x)]
    begin, end, strides = zip(*(window(dims(x)[axis]) for axis in axes), strict=True)
    return f(x, axes, begin, end, None if set(strides) == {1} and d.chance(0.5) else strides)


@_recipe("dynamic_strided_slice", ANY, _WITH_AXES, 0.5)
def _dynamic_strided_slice(f: Any, d: Draw, x: Any) -> Any:
    bounds = ((0, 1), (2, 3, 9), (1, 2))
    return f(x, *(d.constant([len(dims(x))], "int64", values) for values in bounds))


@_recipe("slice_scatter", ANY, _WITH_AXES, 0.5)
def _slice_scatter(f: Any, d: Draw, x: Any) -> Any:
    axis, start, step = d.axis(x) % len(dims(x)), d.between(0, 1), d.between(1, 2)
    part = d.emit(op.strided_slice(x, [axis], [start], [dims(x)[axis]], [step]))
    return f(x, d.like(part), start, dims(x)[axis], step, axis)


@_recipe("concat", ANY, _WITH_AXES, 5)
def _concat(f: Any, d: Draw, x: Any) -> Any:
    axis = d.axis(x)
    if d.chance(0.25) and (parts := d.siblings(x)):
        return f(d.pick(parts, parts, d.shuffled(parts), parts[:-1] or parts), axis)
    shapes = (
        _with(dims(x), axis, d.pick(dims(x)[axis], d.extent()))
        for _ in range(d.pick(0, 1, 1, 1, 2))
    )
    return f(d.shuffled([x, *(d.tensor(shape, dtype(x)) for shape in shapes)]), axis)


@_recipe("stack")
def _stack(f: Any, d: Draw, x: Any) -> Any:
    return f([x, *(d.like(x) for _ in range(d.between(0, 2)))], d.between(-1, len(dims(x))))


@_recipe("split", ANY, _WITH_AXES, 3)
def _split(f: Any, d: Draw, x: Any) -> Any:
    return f(x, d.pick(1, 2, 2, 3, [1], [1, 2], [2]), d.axis(x))


@_recipe("nn.pad", NUMBER, _WITH_AXES, 3)
def _pad(f: Any, d: Draw, x: Any) -> Any:
    spared = 2 * d.pick(0, min(2, len(dims(x)) - 1))  # As before a convolution.
    widths = [0 if i < spared else d.pick(0, 1, 1, 2) for i in range(2 * len(dims(x)))]
    mode = d.mode("constant", "constant", "constant", "reflect", "replicate", "circular")
    return f(x, widths, mode, d.pick(0, d.number(dtype(x))) if mode == "constant" else 0)


def _with(shape: Sequence[Any], axis: int, extent: Any) -> list[Any]:
    changed = list(shape)
    changed[axis] = extent
    return changed


# Indexing


@_recipe("take", ANY, _WITH_AXES, 3)
def _take(f: Any, d: Draw, x: Any) -> Any:
    axis = d.axis(x)
    if d.chance(0.15):
        return f(x, PrimValue(0), axis)
    if d.chance(0.3):
        return f(x, d.tensor(d.shape(1), "int32"), axis, d.mode("clip", "wrap"))
    return f(x, d.indices([d.between(1, 4) for _ in range(d.between(0, 2))], dims(x)[axis]), axis)


@_recipe("gather_elements scatter_elements", NUMBER, _WITH_AXES)
def _by_elements(f: Any, d: Draw, x: Any) -> Any:
    axis = d.axis(x)
    indices = d.emit(op.argsort(d.like(x), axis, dtype="int64"))
    if f is op.gather_elements:
        return f(x, indices, axis)
    return f(x, indices, d.like(x), axis, d.mode("update", "add", "mul", "max", "min"))


_add("gather_nd", lambda f, d, x: f(x, d.indices([2, 1], dims(x)[0])), ANY, _WITH_AXES, 0.5)
_add("index_tensor", lambda f, d, x: f(x, [d.indices([3], dims(x)[0])]), ANY, _WITH_AXES, 0.5)


@_recipe("scatter_nd", NUMBER, _WITH_AXES, 0.5)
def _scatter_nd(f: Any, d: Draw, x: Any) -> Any:
    updates = d.tensor([1, *dims(x)[1:]], dtype(x))
    return f(x, d.indices([1, 1], dims(x)[0]), updates, d.mode("update", "add", "mul"))


@_recipe("one_hot", INTEGER, weight=0.5)
def _one_hot(f: Any, d: Draw, x: Any) -> Any:
    return f(x, PrimValue(1.0), PrimValue(d.pick(0.0, -1.0)), d.between(1, 3), d.pick(-1, 0))


# Reductions and searches


def _reduction(f: Any, d: Draw, x: Any) -> Any:
    return f(x, d.pick(None, d.axis(x), d.axis(x), d.axes(x)), d.chance(0.4))


_add("sum", _reduction, NUMBER, _WITH_AXES, 5)
_add("max min prod", _reduction, NUMBER, _WITH_AXES, 1.5)
_add("mean", _reduction, FLOAT, _WITH_AXES, 3)
_add("std variance", _reduction, FLOAT, _WITH_AXES)
_add("argmax argmin", lambda f, d, x: f(x, d.axis(x), d.chance(0.4)), NUMBER, _WITH_AXES)
_add("sort argsort", lambda f, d, x: f(x, d.axis(x), d.chance(0.5)), NUMBER, _WITH_AXES)
_add("cumsum cumprod", lambda f, d, x: f(x, d.axis(x), None, d.chance(0.3)), NUMBER, _WITH_AXES)
_add("nn.softmax nn.log_softmax", lambda f, d, x: f(x, d.axis(x)), FLOAT, _WITH_AXES, 2)
_add("unique nonzero", _unary, NUMBER, _WITH_AXES, 0.5)


@_recipe("topk", NUMBER, _WITH_AXES)
def _topk(f: Any, d: Draw, x: Any) -> Any:
    return f(x, d.between(1, 2), d.axis(x), d.pick("both", "values", "indices"), d.chance(0.7))


# Products


@_recipe("matmul", NUMBER, _WITH_AXES, 6)
def _matmul(f: Any, d: Draw, x: Any) -> Any:
    shape = dims(x)
    batch = d.pick([], shape[:-2])
    if len(shape) > 1 and d.chance(0.3):
        return f(d.tensor([*batch, d.extent(), shape[-2]], dtype(x)), x)
    if d.chance(0.1):
        return f(x, d.tensor(shape[-1:], dtype(x)))
    columns = d.pick(d.extent(), shape[-1])
    if d.chance(0.25):  # As in a linear layer.
        weight = d.tensor([*batch, columns, shape[-1]], dtype(x))
        axes = [*range(len(batch)), len(batch) + 1, len(batch)]
        return f(x, d.emit(op.permute_dims(weight, axes if batch else d.pick(None, axes))))
    wider = "int32" if dtype(x).is_int and dtype(x).bits < 32 else dtype(x).working
    return f(x, d.tensor([*batch, shape[-1], columns], dtype(x)), d.pick(None, wider))


_add("outer", lambda f, d, x: f(x, d.tensor(d.shape(1), dtype(x))), NUMBER, [1], 0.5)


@_recipe("einsum", NUMBER, range(1, 4))
def _einsum(f: Any, d: Draw, x: Any) -> Any:
    extents = dict(zip("ijk", dims(x), strict=False))
    first = "".join(extents)
    extents["l"] = d.extent()
    second = d.shuffled(extents)[: d.between(1, 2)]
    result = d.shuffled(dict.fromkeys([*first, *second]))[: d.between(0, 3)]
    other = d.tensor([extents[label] for label in second], dtype(x))
    return f([x, other], f"{first},{''.join(second)}->{''.join(result)}")


# Layers


def _layout(d: Draw, x: Any) -> tuple[str, Any, list[Any]]:
    """A way to read a batch of images, with the channels and the spatial sizes that it gives."""
    _, *sizes = dims(x)
    layout = d.mode("NC{}", "NC{}", "N{}C").format("DHW"[1 - len(sizes) :])
    return layout, sizes.pop(layout.index("C") - 1), sizes


def _window(d: Draw, spatial: list[Any]) -> tuple[list[int], dict[str, Any]]:
    """The sizes of a window that fits, and how it moves."""
    sizes = [d.between(1, min(dim, 3) if isinstance(dim, int) and dim else 2) for dim in spatial]
    padding = [d.between(0, size // 2) for size in sizes]
    return sizes, {
        "strides": [d.pick(1, 1, 2) for _ in sizes],
        "padding": padding + d.pick(padding, [0] * len(sizes)),
        "dilation": [d.pick(1, 1, 1, 2) for _ in sizes],
    }


def _convolution(f: Any, d: Draw, x: Any) -> Any:
    layout, channels, spatial = _layout(d, x)
    sizes, options = _window(d, spatial)
    options["data_layout"] = layout
    if isinstance(channels, int) and channels and d.chance(0.25):
        return f(x, d.tensor([channels, 1, *sizes], dtype(x)), groups=channels, **options)
    ends = [d.pick(d.between(1, 3), channels), channels]
    shape = ends[::-1] if f.__name__.endswith("transpose") else ends
    return f(x, d.tensor([*shape, *sizes], dtype(x)), **options)


def _pool(f: Any, d: Draw, x: Any) -> Any:
    layout, _, spatial = _layout(d, x)
    sizes, options = _window(d, spatial)
    if f.__name__.startswith("avg"):
        options["count_include_pad"] = d.chance(0.5)
    return f(x, sizes, ceil_mode=d.chance(0.2), layout=layout, **options)


def _adaptive_pool(f: Any, d: Draw, x: Any) -> Any:
    layout, _, spatial = _layout(d, x)
    return f(x, [d.between(1, 3) for _ in spatial], layout)


for _n, _weight in ((1, 0.7), (2, 2), (3, 0.2)):
    _add(f"nn.conv{_n}d", _convolution, FLOAT, [_n + 2], 2 * _weight)
    _add(f"nn.conv{_n}d_transpose", _convolution, FLOAT, [_n + 2], _weight / 2)
    _add(f"nn.max_pool{_n}d nn.avg_pool{_n}d", _pool, FLOAT, [_n + 2], _weight)
    _add(f"nn.adaptive_avg_pool{_n}d", _adaptive_pool, FLOAT, [_n + 2], _weight / 2)


def _per_channel(d: Draw, x: Any, axis: int, count: int) -> list[Any]:
    return [d.tensor([dims(x)[axis]], dtype(x)) for _ in range(count)]


def _norm_options(d: Draw) -> dict[str, Any]:
    return {"epsilon": d.pick(1e-5, 0.1), "center": d.chance(0.8), "scale": d.chance(0.8)}


@_recipe("nn.layer_norm", FLOAT, _WITH_AXES, 2)
def _layer_norm(f: Any, d: Draw, x: Any) -> Any:
    axis = d.pick(-1, d.axis(x))
    return f(x, *_per_channel(d, x, axis, 2), axis, **_norm_options(d))


@_recipe("nn.batch_norm", FLOAT, _MATRICES, 2)
def _batch_norm(f: Any, d: Draw, x: Any) -> Any:
    axis = d.pick(1, 1, d.axis(x))
    *others, spread = _per_channel(d, x, axis, 4)
    return f(x, *others, d.emit(op.abs(spread)), axis, training=d.chance(0.3), **_norm_options(d))


@_recipe("nn.group_norm nn.instance_norm", FLOAT, [3, 4], 0.5)
def _group_norm(f: Any, d: Draw, x: Any) -> Any:
    groups = [d.pick(1, 2) if is_static(dims(x)) else 1] if f is op.nn.group_norm else []
    axes = list(range(2, len(dims(x))))
    return f(x, *_per_channel(d, x, 1, 2), *groups, 1, axes, **_norm_options(d))


@_recipe("nn.rms_norm", FLOAT, _WITH_AXES)
def _rms_norm(f: Any, d: Draw, x: Any) -> Any:
    return f(x, *_per_channel(d, x, -1, 1), -1, d.pick(1e-5, 0.1))


@_recipe("nn.attention", FLOAT, [4])
def _attention(f: Any, d: Draw, x: Any) -> Any:
    mask = d.pick(None, "TopLeft", "BottomRight")
    return f(x, d.like(x), d.like(x), scale=d.pick(None, 0.5), causal_mask=mask)


@_recipe("nn.nll_loss", FLOAT, [2], 0.5)
def _nll_loss(f: Any, d: Draw, x: Any) -> Any:
    return f(x, d.emit(op.argmax(d.like(x), 1)), reduction=d.pick("mean", "sum", "none"))


@_recipe("image.resize2d", FLOAT, [4])
def _resize(f: Any, d: Draw, x: Any) -> Any:
    layout, _, spatial = _layout(d, x)
    size = d.pick(spatial, [d.between(1, 6), d.between(1, 6)])
    mode = d.mode("half_pixel", "align_corners", "asymmetric")
    method = d.mode("nearest_neighbor", "linear", "cubic")
    rounding = d.mode("round", "round", "floor", "ceil")
    return f(x, size, None, layout, method, mode, rounding)


_add("nn.prelu", lambda f, d, x: f(x, *_per_channel(d, x, 1, 1)), FLOAT, _MATRICES, 0.5)
_add("nn.cross_entropy_with_logits", lambda f, d, x: f(x, d.like(x)), FLOAT, [1, 2], 0.5)


@_recipe("vision.roi_align vision.roi_pool", FLOAT, [4], 0.5)
def _regions(f: Any, d: Draw, x: Any) -> Any:
    boxes = d.constant((2, 4), "float32", (-2, 0, 0.75, 1, 2.25, 5))
    rois = op.concat([op.zeros((2, 1), "float32"), boxes], 1)
    options: dict[str, Any] = {"sample_ratio": d.pick(-1, 2), "aligned": d.chance(0.5)}
    options["mode"] = d.mode("avg", "max")
    bins = d.between(1, 2), d.between(1, 3)
    return f(x, rois, bins, d.pick(1.0, 0.5), **(options if f is op.vision.roi_align else {}))


# Checks


@_recipe("require")
def _require(f: Any, d: Draw, x: Any) -> Any:
    """Many inputs meet the condition, so that the program still runs."""
    sizes = [dim for dim in dims(x) if not isinstance(dim, int)]
    if sizes and d.chance(0.7):
        size = d.pick(*sizes)
        return f(x, d.pick(size >= 2, size <= 12, size % 2 == 0))
    if not d.takes_params:
        return f(x, True)
    return f(x, d.emit(op.logical_not(d.param(TensorStructInfo([], "bool")))))
