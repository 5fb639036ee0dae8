"""Probes of the operators that work on each element alone."""

import math
import operator

import numpy as np
from op.sweep.probe import BITS, CLOSE, EQUAL, STABLE, Probe, each, functional, quotient
from op.sweep.values import DTYPES, Values

erfc = np.vectorize(math.erfc, otypes="d")


def real(function):
    return lambda *xs: function(*(x.astype("float64") for x in xs))


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x.astype("longdouble"))).astype("float64")


def truth(function):
    """A logical function, whose result has its operands' dtype."""
    return lambda *xs: function(*(x != 0 for x in xs)).astype("float64")


def unary(v):
    smooth = {name: getattr(np, name) for name in "exp log sqrt sin cos tan sinh cosh tanh".split()}
    smooth |= {
        f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh".split()
    }
    smooth |= {"erf": np.vectorize(math.erf), "rsqrt": lambda x: 1 / np.sqrt(x), "sigmoid": sigmoid}
    for name, function in smooth.items():
        yield Probe(name, real(function), v.edges, within=CLOSE)
    for name in "ceil", "floor", "round", "trunc":
        yield Probe(name, getattr(np, name) if v.is_float else np.copy, v.edges)
    for name in "isnan", "isinf", "isfinite":
        yield Probe(name, real(getattr(np, name)), v.edges)
    for name in "abs", "negative", "square":
        yield Probe(name, getattr(np, name), v.edges)
    yield Probe("sign", np.sign, v.edges, within=EQUAL)
    yield Probe("logical_not", truth(np.logical_not), v.edges)
    yield Probe("bitwise_not", on_bits(np.invert, v), v.edges)
    yield Probe("clip", np.clip, v.edges, max(v.low, -2), min(v.high, 7), within=EQUAL)
    yield Probe("clip/open", lambda x, *_: np.maximum(x, 1), v.edges, 1, math.inf, within=EQUAL)
    yield Probe("negative/empty", np.negative, v.mixed(2, 0))


def on_bits(function, v):
    def reference(*xs):
        bits = f"u{np.dtype(v.dtype).itemsize}" if v.is_float else v.dtype
        return function(*(x.astype(v.dtype).view(bits) for x in xs)).view(v.dtype)

    return reference


def whole_power(base, exponent):
    if exponent >= 0:
        return pow(base, exponent, 2**64)
    return base ** (exponent % 2) if abs(base) == 1 else 0


def binary(v):
    a, b = v.pairs
    for name in "add", "subtract", "multiply":
        yield Probe(name, getattr(np, name), a, b)
    yield Probe("add/empty", np.add, v.mixed(0, 3), v.mixed(1, 1))
    for name in "maximum", "minimum":
        yield Probe(name, getattr(np, name), a, b, within=EQUAL)
    for name in "equal", "not_equal", "less", "less_equal", "greater", "greater_equal":
        yield Probe(name, getattr(np, name), a, b)
    for other in "int64", "float32":  # Python compares any two numbers exactly.
        right = Values(other).edges
        yield Probe(f"less/with_{other}", each(operator.lt), a, right, dtype="bool")
    if v.is_int and v.high > 2**24:  # Neighbours that a float cannot tell apart.
        close = v.of([2**24, 2**24 + 1, v.high // 2, v.high // 2 + 1, v.high // 2 + 2, v.high])
        floats = Values("float32").of([2.0**24, v.high // 2 + 1, v.high + 1])[:, None]
        for name, compare in ("equal", operator.eq), ("greater", operator.gt):
            yield Probe(f"{name}/with_rounded", each(compare), floats, close, dtype="bool")
    if v.is_int:
        near = Values("uint64").of([0, 2**53, 2**63 - 1, 2**63, 2**64 - 1])
        yield Probe("equal/with_uint64", each(operator.eq), a, near, dtype="bool")
    for name in "and", "or", "xor":
        yield Probe(f"logical_{name}", truth(getattr(np, f"logical_{name}")), a, b)
        yield Probe(f"bitwise_{name}", on_bits(getattr(np, f"bitwise_{name}"), v), a, b)
    yield Probe("atan2", np.arctan2 if v.is_float else None, a, b, within=CLOSE)
    yield Probe("log_add_exp", np.logaddexp if v.is_float else None, a, b, within=STABLE)
    if v.is_float:
        yield Probe("power", np.power, a, b, within=CLOSE)
    else:
        yield Probe("power", each(whole_power), a, b)
    for exponent in (2, 3) if v.dtype != "bool" else ():
        yield Probe(f"power/{exponent}", np.power, b, exponent, within=CLOSE)

    width = 8 * np.dtype(v.dtype).itemsize
    for name, shift in ("left_shift", operator.lshift), ("right_shift", operator.rshift):
        yield Probe(name, None if v.is_float else shift, a, v.of([0, 1, 3, width - 1]))
        if v.is_int:  # As in NumPy and PyTorch, every bit leaves.
            yield Probe(f"{name}/beyond", shift, a, v.of([width, width + 1, 127]))


def division(v):
    a, b = v.pairs
    divisions = {
        "divide": quotient,
        "mod": np.fmod if v.is_float else lambda a, b: a - b * quotient(a, b),
        "floor_divide": np.floor_divide,
        "floor_mod": np.mod,
    }
    for name, function in divisions.items():
        if v.is_float and name == "floor_divide":
            # A quotient too large to be exact in the accumulator may be a rounding off.
            yield Probe(name, function, a, b, within=CLOSE)
            exact = v.of([1, -1, 7, 0.5, 6])[:, None], v.of([0.1, -0.1, 0.2, 0.3, 3])
            yield Probe(f"{name}/near_whole", function, *exact, within=EQUAL)
        elif v.is_float:
            yield Probe(name, function, a, b, within=EQUAL if name == "floor_mod" else BITS)
        else:
            yield Probe(name, function, a, b[b != 0])
            yield Probe(f"{name}/by_zero", None, v.of([7, 7]), v.of([1, 0]))


def ternary(v):
    mask = np.arange(v.edges.size) % 3 == 0
    yield Probe("where", np.where, mask, *v.pairs)
    yield Probe("masked_fill", lambda x, mask, one: np.where(mask, one, x), v.edges, mask, 1)
    factors = (v.terms(40, seed=seed) for seed in range(3))
    yield Probe("ewise_fma", lambda a, b, c: a * b + c, *factors, within=STABLE)
    if v.dtype == "float16":
        operands = v.of([300, 33]), v.of([300, 63]), v.of([-60000, -2078])
        yield Probe("ewise_fma/cancels", lambda a, b, c: a * b + c, *operands, within=STABLE)


def casts(v):
    for target in map(Values, DTYPES):
        x = v.edges
        if v.is_float and target.is_int:  # A float outside the integer's range has no value.
            x = x[[target.low - 1 < number < target.high + 1 for number in x.widened().tolist()]]
        yield Probe(f"astype/{target.dtype}", lambda x, _: x, x, target.dtype, dtype=target.dtype)
    yield Probe("wrap_param", np.copy, v.edges, dtype="float32")

    def quantized(x, scale, zero, axis, dtype):
        limits = np.iinfo(dtype)
        return each(lambda x: min(max(x, limits.min), limits.max))(np.rint(x / scale) + zero)

    numbers = v.edges[v.edges == v.edges]
    for dtype in "int8", "uint16", "int32":
        operands = numbers, v.of(0.5), np.array(3, "int8"), -1, dtype
        yield Probe(f"quantize/{dtype}", quantized, *operands, dtype=dtype)
    operands = v.edges, Values("float32").of(0.25), np.array(-3, "int8")
    restored = real(lambda x, scale, zero: (x - zero) * scale)
    yield Probe("dequantize", restored, *operands, dtype="float32", within=CLOSE)


def activations(v):
    def gelu_tanh(x):
        return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))

    def softplus(x, beta=1, threshold=20):
        return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)

    x = v.edges
    gated = x[x != -math.inf] if v.is_float else x  # Where PyTorch gives NaN, and the limit is 0.
    yield Probe("nn.relu", lambda x: np.maximum(x, 0), x, within=EQUAL)
    yield Probe("nn.relu6", lambda x: np.clip(x, 0, 6), x, within=EQUAL)
    yield Probe("nn.gelu", lambda x: x * (erfc(-x / 2**0.5) / 2), gated, within=CLOSE, scale=abs)
    yield Probe("nn.gelu_tanh", gelu_tanh, gated, within=CLOSE, scale=abs)
    yield Probe("nn.silu", lambda x: x * sigmoid(x), gated[gated != -710], within=CLOSE)
    yield Probe("nn.selu", functional(lambda F, x: F.selu(x)), x, within=CLOSE)
    yield Probe("nn.softplus", softplus, x, within=CLOSE)
    yield Probe("nn.softplus/steep", softplus, x, 4.0, 100.0, within=CLOSE)
    leaky = lambda x, slope: np.where(x > 0, x, x * slope)  # noqa: E731
    yield Probe("nn.leakyrelu", leaky, x, 0.01, within=CLOSE)
    yield Probe("nn.prelu", leaky, x[:, None].repeat(3, 1), v.of([0.25, -3, 1]), within=EQUAL)
    yield Probe("nn.dropout", lambda x: (x, np.ones_like(x)), x)


FAMILIES = unary, binary, division, ternary, casts, activations
