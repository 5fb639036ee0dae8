"""A number that an integer dtype cannot hold is cast alike on every route and at every index."""

import math

import numpy as np
import pytest
from support.scripts import parse

import rx

VALUES = [
    0.9,
    -0.9,
    -1.5,
    255.9,
    300,
    -7e4,
    2.0**31,
    -(2.0**31),
    3e9,
    -5e9,
    2.0**63,
    1.5e19,
    2.0**64,
    1e30,
]


def expected(value, dtype):
    info = np.iinfo(dtype)
    end = 2**31 if info.max < 2**31 else 2**63
    fits = math.isfinite(value) and -end <= value < max(end, info.max + 1)
    return ((int(value) if fits else -end) - info.min) % 2**info.bits + info.min


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_out_of_range(source, dtype):
    main = parse(f"return R.astype(x, '{dtype}')", f"x: R.Tensor(('n',), '{source}')")
    with np.errstate(over="ignore"):
        x = np.array([*VALUES, np.nan, np.inf, -np.inf] * 3).astype(rx.DataType(source).numpy)
    wanted = [expected(float(value), dtype) for value in x]
    module = rx.IRModule({"main": main.with_attr("global_symbol", "main")})
    assert rx.run(module, x).tolist() == wanted
    assert rx.run(rx.transform.LegalizeOps()(module), x).tolist() == wanted
    assert rx.VirtualMachine(rx.build(module), rx.cpu())["main"](x).numpy().tolist() == wanted


@pytest.mark.parametrize("source", ["int64", "int32", "uint8", "float32", "float64"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_a_bound_that_is_known_late_does_not_wrap(source, dtype):
    params = f"x: R.Tensor((3,), '{dtype}'), low: R.Prim('{source}'), high: R.Prim('{source}')"
    module = rx.IRModule({"main": parse("return R.clip(x, low, high)", params)})
    lowered, info = rx.transform.LegalizeOps()(module), np.iinfo(dtype)
    assert "R.clip" not in lowered.script()
    x, is_float = np.array([info.min, 5, info.max], dtype), "float" in source
    ends = (-(2**70), 2**70) if is_float else (np.iinfo(source).min, np.iinfo(source).max)
    for low, high in (ends, (0, 200), (200, 255), (2, 4)):
        wanted = [max(min(max(value, low), high, info.max), info.min) for value in x.tolist()]
        bounds = [*map(float if is_float else int, (low, high))]
        for program in (module, lowered):
            assert rx.run(program, x, *bounds).tolist() == wanted


@pytest.mark.parametrize("name", ["tril", "triu"])
@pytest.mark.parametrize("dtype", ["int64", "uint64", "int8"])
def test_a_far_diagonal_does_not_wrap(name, dtype):
    params = f"x: R.Tensor((2, 3), 'int8'), k: R.Prim('{dtype}')"
    module = rx.IRModule({"main": parse(f"return R.{name}(x, k)", params)})
    lowered, x = rx.transform.LegalizeOps()(module), np.ones((2, 3), "int8")
    for k in np.iinfo(dtype).min, 1, np.iinfo(dtype).max:
        near = min(max(k, -9), 9)
        assert rx.run(lowered, x, k).tolist() == getattr(np, name)(x, near).tolist()
