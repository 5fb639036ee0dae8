"""The C of each scalar operation gives what the reference executor does."""

import random

import numpy as np
import pytest
from support.gpus import build, call
from support.sweep import SWEEP

import rx
from rx import tir
from rx.ir import DataType

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
COMPARISONS = [tir.EQ, tir.NE, tir.LT, tir.LE, tir.GT, tir.GE]
RING = [tir.Add, tir.Sub, tir.Mul, tir.Min, tir.Max]
DIVISIONS = [tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod]
BITWISE = [tir.bitwise_and, tir.bitwise_or, tir.bitwise_xor]
SHIFTS = [tir.shift_left, tir.shift_right]
ROUNDED = """acos acosh asin asinh atan atanh cos cosh erf exp exp2 exp10 log log1p log2 log10 rsqrt
    sigmoid sin sinh tan tanh""".split()


def edge_values(dtype):
    dtype = DataType(dtype)
    if not dtype.is_float:
        whole = dtype._integer_range
        near = [0, 1, 2, 3, 7, 31, 32, 63, 64, 100, 257, 2049, 2**24 + 1, 2**31, 2**53 + 1]
        ends = [whole[0], whole[0] + 1, whole[-1] - 1, whole[-1]]
        return np.array(
            sorted({x for x in [*near, *(-x for x in near), *ends] if x in whole}), dtype
        )
    near = [0, 1e-40, 6e-8, 0.1, 0.5, 1, 1 + 2**-11 + 2**-40, 1.5, 2.5, 3, 200.7, 65519, 65520]
    near += [2.0**31, 3e9, 2.0**63, 1e19, 2.0**64, 3e38, np.inf]
    with np.errstate(over="ignore"):
        return np.array([*near, *(-float(x) for x in near), np.nan]).astype(dtype.numpy)


def exact_operations(a, b):
    dtype, narrowed = a.dtype, lambda x: tir.Cast("int8", x)
    results = {f"as {other}": tir.Cast(other, a) for other in DTYPES}
    binary = [*COMPARISONS, *(op for op in RING if not (dtype.is_bool and op is tir.Sub))]
    unary = []
    if dtype.is_float:
        binary += [*DIVISIONS, tir.copysign, tir.fmod, tir.nextafter]
        unary += [
            tir.abs,
            tir.floor,
            tir.ceil,
            tir.trunc,
            tir.round,
            tir.sqrt,
            tir.isnan,
            tir.isinf,
        ]
        results["fma"] = tir.fma(a, b, a)
        results["ldexp"] = tir.ldexp(a, tir.Cast(dtype, narrowed(b)))
    elif dtype.is_int:
        binary += [*BITWISE, *SHIFTS, tir.pow]
        unary += [tir.abs, tir.bitwise_not, tir.popcount, tir.clz]
        results |= {op.__name__: op(a, tir.Select(b == 0, 1, b)) for op in DIVISIONS}
    else:
        binary += [*BITWISE, tir.And, tir.Or]
        unary += [tir.Not, tir.bitwise_not]
    for other in [*INTEGERS, *FLOATS]:
        if DataType(other).bits == dtype.bits and not dtype.is_bool:
            results[f"bits as {other}"] = tir.reinterpret(other, a)
    for n, number in enumerate(edge_values(dtype).tolist()[:: 1 if SWEEP else 5]):
        results[f"literal {n}"] = tir.Select(a < b, tir.const(number, dtype), a)
    results |= {op.__name__: op(a) for op in unary}
    return results | {op.__name__: op(a, b) for op in binary}


def computed(device, operations, *arrays):
    """For each expression that `operations` makes of a counter and the arrays: got and expected."""
    n = len(arrays[0])
    inputs = [tir.Buffer([n], array.dtype.name, "X") for array in arrays]
    block, thread = tir.Var("block", "int32"), tir.Var("thread", "int32")
    i = block * 16 + thread
    exprs = operations(i, *(buffer[i] for buffer in inputs))
    rows = {dtype: [k for k in exprs if exprs[k].dtype == dtype] for dtype in DTYPES}
    outputs = {d: tir.Buffer([len(names), n], d, "Y") for d, names in rows.items() if names}
    stores = [
        tir.BufferStore(buffer, exprs[name], [row, i])
        for dtype, buffer in outputs.items()
        for row, name in enumerate(rows[dtype])
    ]
    body = tir.IfThenElse(i < n, tir.stmt_seq(*stores))
    for var, extent, tag in (thread, 16, "threadIdx.x"), (block, -(-n // 16), "blockIdx.x"):
        body = tir.For(var, 0, extent, tir.ForKind.THREAD_BINDING, body, tag)
    func = tir.PrimFunc([*inputs, *outputs.values()], body)
    got, expected = (
        [np.zeros((len(rows[d]), n), DataType(d).numpy) for d in outputs] for _ in "ab"
    )
    call(build(func, device), device, *arrays, *got)
    rx.run(func, *arrays, *expected)
    return {
        name: (exprs[name], mine[row], theirs[row])
        for dtype, mine, theirs in zip(outputs, got, expected, strict=True)
        for row, name in enumerate(rows[dtype])
    }


def pairs(dtype):
    values = edge_values(dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


@pytest.mark.parametrize("dtype", DTYPES if SWEEP else ["int32"])
def test_exact_operations_on_edge_values(real, dtype):
    a, b = pairs(dtype)
    results = computed(real, lambda i, *xs: exact_operations(*xs), a, b)
    for name, (expr, got, expected) in results.items():
        is_same = got == expected
        if expr.dtype.is_float:
            is_same &= (np.signbit(got) == np.signbit(expected)) | (name in ("Min", "Max"))
            is_same |= (got != got) & (expected != expected)
        wrong = [(a[n], b[n], got[n], expected[n]) for n in np.flatnonzero(~is_same)[:3]]
        assert not wrong, name


@pytest.mark.parametrize("dtype", FLOATS if SWEEP else [])
def test_functions_on_edge_values(real, dtype):
    def operations(i, a, b):
        unary = {name: getattr(tir, name)(a) for name in ROUNDED}
        return unary | {op.__name__: op(a, b) for op in (tir.pow, tir.atan2, tir.hypot, tir.ldexp)}

    tolerance = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-6, "float64": 1e-14}[dtype]
    least = 2e-7 if dtype == "float16" else 2e-38
    for name, (_, *both) in computed(real, operations, *pairs(dtype)).items():
        got, expected = (x.astype("float64") for x in both)
        np.testing.assert_allclose(got, expected, tolerance, least, err_msg=name)


def random_integer(pick, dtype, leaves, depth):
    """Counters and constants have known intervals, by which the emitter chooses its C."""

    def part(dtype=dtype):
        return random_integer(pick, dtype, leaves, depth - 1)

    if depth == 0:
        constant = tir.const(pick(edge_values(dtype).tolist()), dtype)
        return pick(
            [constant, tir.const(pick([1, 2, 5, 64]), dtype), tir.Cast(dtype, pick(leaves))]
        )
    op = pick(
        [*RING, *RING[:3], *DIVISIONS, *BITWISE, *SHIFTS, tir.Cast, tir.Select, tir.bitwise_not]
    )
    if op is tir.Cast:
        return tir.Cast(dtype, part(pick(INTEGERS)))
    if op is tir.Select:
        return tir.Select(pick(COMPARISONS)(part(), part()), part(), part())
    if op in DIVISIONS:
        b = part()
        return op(
            part(), pick([tir.Select(tir.EQ(b, 0), 3, b), tir.Max(b, 1), tir.const(7, dtype)])
        )
    operands = [part() for _ in range(1 if op is tir.bitwise_not else 2)]
    return op(*operands) if op in RING else tir.call_intrin(dtype, f"tirx.{op.__name__}", *operands)


@pytest.mark.parametrize("seed", range(2 if SWEEP else 1))
def test_generated_integer_expressions(real, seed):
    pick = random.Random(seed).choice

    def operations(i, a):
        leaves, dtypes = [i, i, i - 9, a], [*INTEGERS, *["int64", "int32"] * 4]
        count = 150 if SWEEP else 40
        return {
            n: random_integer(pick, pick(dtypes), leaves, pick([2, 3, 4])) for n in range(count)
        }

    for expr, got, expected in computed(real, operations, edge_values("int64")).values():
        assert got.tolist() == expected.tolist(), expr
