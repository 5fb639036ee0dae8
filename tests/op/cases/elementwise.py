import math

import numpy as np
from support.operators import Case, bools, by_torch, floats, ints, is_narrow

from rx import op

NAN, INF = float("nan"), float("inf")
SPECIAL = np.array([NAN, INF, -INF, 0.0, 1.5, -2.5, 0.5], "float32")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
LARGE = np.array([2**62 + 1, -(2**62) - 1])


def wide(function):
    return lambda *xs: function(*(x.astype("float32") if is_narrow(x) else x for x in xs))


def in_dtype(function):
    return lambda *xs: np.asarray(function(*xs)).astype(xs[0].dtype)


OF_FLOATS = {
    op.exp: np.exp,
    op.log: np.log,
    op.sqrt: np.sqrt,
    op.rsqrt: lambda x: np.reciprocal(np.sqrt(x)),
    op.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    op.erf: in_dtype(np.vectorize(math.erf, otypes="d")),
    op.sin: np.sin,
    op.cos: np.cos,
    op.tan: np.tan,
    op.asin: np.arcsin,
    op.acos: np.arccos,
    op.atan: np.arctan,
    op.sinh: np.sinh,
    op.cosh: np.cosh,
    op.tanh: np.tanh,
    op.asinh: np.arcsinh,
    op.acosh: np.arccosh,
    op.atanh: np.arctanh,
}
ROUNDING = {op.ceil: np.ceil, op.floor: np.floor, op.round: np.round, op.trunc: np.trunc}
OF_NUMBERS = {
    op.abs: np.abs,
    op.negative: np.negative,
    op.sign: np.sign,
    op.square: np.square,
    op.isnan: np.isnan,
    op.isinf: np.isinf,
    op.isfinite: np.isfinite,
    op.logical_not: in_dtype(np.logical_not),
}
ARITHMETIC = {
    op.add: np.add,
    op.subtract: np.subtract,
    op.multiply: np.multiply,
    op.floor_divide: np.floor_divide,
    op.mod: np.fmod,
    op.floor_mod: np.mod,
    op.maximum: np.maximum,
    op.minimum: np.minimum,
    op.equal: np.equal,
    op.not_equal: np.not_equal,
    op.less: np.less,
    op.less_equal: np.less_equal,
    op.greater: np.greater,
    op.greater_equal: np.greater_equal,
}
FLOAT_ARITHMETIC = {op.divide: np.divide, op.atan2: np.arctan2, op.log_add_exp: np.logaddexp}
LOGICAL = {
    op.logical_and: np.logical_and,
    op.logical_or: np.logical_or,
    op.logical_xor: np.logical_xor,
}
BITWISE = {
    op.bitwise_and: np.bitwise_and,
    op.bitwise_or: np.bitwise_or,
    op.bitwise_xor: np.bitwise_xor,
}
SHIFTS = {op.left_shift: np.left_shift, op.right_shift: np.right_shift}
DIVISORS = np.array([-3, 2, 5], "int32")
truncating = by_torch(lambda torch, a, b: torch.div(a, b, rounding_mode="trunc"))

CASES = [
    *(Case(f, SPECIAL, reference=r) for f, r in (OF_FLOATS | ROUNDING | OF_NUMBERS).items()),
    *(Case(f, ints(2, 3, dtype="int8"), reference=r) for f, r in OF_NUMBERS.items()),
    *(Case(f, LARGE, reference=lambda x: x) for f in ROUNDING),
    *(
        Case(f, floats(2, 3, dtype=dtype), reference=wide(OF_FLOATS[f]))
        for f in (op.exp, op.erf, op.sigmoid)
        for dtype in ("float16", "bfloat16", "float64")
    ),
    Case(op.tanh, floats(), reference=np.tanh),
    Case(op.erf, floats(0, 3), reference=np.copy),
    Case(op.bitwise_not, ints(4, dtype="int16"), reference=np.invert),
    Case(op.bitwise_not, bools(4), reference=np.invert),
    Case(op.logical_not, bools(4), reference=np.logical_not),
    Case(lambda x: op.clip(x, -1, 2), SPECIAL, reference=lambda x: np.clip(x, -1, 2)),
    Case(lambda x: op.clip(x, -1, 0.75), SPECIAL, reference=lambda x: np.clip(x, -1, 0.75)),
    Case(lambda x: op.clip(x, 0, 1000), ints(8, dtype="int8"), reference=lambda x: x * (x > 0)),
    Case(lambda x: op.clip(x, -INF, 3), ints(8), reference=lambda x: np.minimum(x, 3)),
    Case(
        op.clip,
        floats(8, dtype="bfloat16"),
        0,
        1,
        reference=lambda x, *b: wide(np.copy)(x).clip(*b),
    ),
    *(
        Case(f, floats(2, 1, 3), floats(4, 1), reference=r)
        for f, r in (ARITHMETIC | FLOAT_ARITHMETIC).items()
    ),
    *(Case(f, ints(4, 3, dtype="int32"), DIVISORS, reference=r) for f, r in ARITHMETIC.items()),
    *(
        Case(f, SPECIAL[:, None], SPECIAL, reference=(ARITHMETIC | FLOAT_ARITHMETIC)[f])
        for f in (op.maximum, op.minimum, op.not_equal, op.less_equal, op.divide, op.log_add_exp)
    ),
    *(Case(f, bools(2, 4), bools(4), reference=r) for f, r in (LOGICAL | BITWISE).items()),
    *(Case(f, ints(9, low=-1, high=3), ints(9), reference=in_dtype(r)) for f, r in LOGICAL.items()),
    *(Case(f, ints(2, 4), ints(4, low=0), reference=r) for f, r in (BITWISE | SHIFTS).items()),
    *(
        Case(
            op.multiply, ints(4, high=99, dtype=t), ints(4, high=99, dtype=t), reference=np.multiply
        )
        for t in INTEGERS
    ),
    *(
        Case(op.divide, floats(3, dtype=t), floats(3, low=1, dtype=t), reference=wide(np.divide))
        for t in ("float16", "bfloat16")
    ),
    Case(op.divide, ints(4, 3, dtype="int32"), DIVISORS, reference=truncating),
    Case(op.divide, LARGE, np.array(3), reference=truncating),
    Case(op.power, floats(2, 3, low=0.1), floats(3), reference=np.power),
    Case(lambda x: op.power(x, 3), SPECIAL, reference=lambda x: x**3, without=["untyped"]),
    Case(op.power, ints(5, 1, low=-3, high=4), np.arange(4), reference=np.power),
    Case(
        op.power,
        np.array([-1, -1, 1, 2, -3]),
        np.array([-3, -2, -5, -1, 3]),
        reference=by_torch(lambda torch, a, b: torch.pow(a, b)),
    ),
    Case(
        op.bitwise_and,
        floats(3),
        floats(3),
        reference=lambda a, b: (a.view("i") & b.view("i")).view("f"),
    ),
    Case(op.add, floats(0, 3), floats(1, 1), reference=np.add),
    Case(op.add, floats(), floats(), reference=np.add),
    Case(op.add, bools(6), bools(6), reference=np.logical_or),
    Case(op.subtract, 7, 9, reference=lambda a, b: a - b),
    Case(op.multiply, ints(3), 4, reference=np.multiply),
    Case(op.less, 7, 9, reference=lambda a, b: a < b),
    Case(op.equal, ints(9, low=0, high=2), bools(9), reference=np.equal),
    Case(
        lambda x: 1 - x * 0.5,
        floats(3, dtype="float16"),
        reference=lambda x: 1 - x / 2,
        without=["untyped"],
    ),
    Case(
        op.ewise_fma, floats(2, 3), floats(2, 3), floats(2, 3), reference=lambda a, b, c: a * b + c
    ),
    Case(op.where, bools(2, 1), floats(3), floats(), reference=np.where, without=["untyped"]),
    Case(
        lambda x, mask: op.masked_fill(x, mask, -INF),
        floats(2, 3),
        bools(3),
        reference=by_torch(lambda torch, x, mask: x.masked_fill(mask, -INF)),
        without=["untyped"],
    ),
]
