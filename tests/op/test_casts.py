"""A float that an integer dtype cannot hold is cast alike on every route and at every index."""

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
