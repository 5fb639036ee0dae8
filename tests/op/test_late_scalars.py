"""A scalar at the edge of what an operator takes means the same once it is lowered."""

import math

import numpy as np
import pytest
from support.scripts import parse

import rx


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


def on_each_route(body, params, *args):
    """The result or the error of the operator, of its kernel, and of native code."""
    module = rx.IRModule({"main": parse(f"return {body}", params)})
    lowered = rx.transform.LegalizeOps()(module)
    routes = (
        lambda: rx.run(module, *args),
        lambda: rx.run(lowered, *args),
        lambda: rx.VirtualMachine(rx.build(lowered), rx.cpu())["main"](*args).numpy(),
    )
    for route in routes:
        try:
            yield route().tolist()
        except rx.Error as error:
            yield error


@pytest.mark.parametrize("s", [2**63 - 1, -(2**63), 2])
@pytest.mark.parametrize("body", ["x[s::-1]", "x[:s:-1]", "x[1:s:2]", "x[:s]"])
def test_a_far_bound_gives_the_slice_or_an_error(body, s):
    x = np.arange(1, 4, dtype="int32")
    results = on_each_route(body, "x: R.Tensor(('n',), 'int32'), s: R.Prim('int64')", x, s)
    for result in results:
        assert result == eval(body).tolist() or (s != 2 and isinstance(result, rx.RunError))


@pytest.mark.parametrize(
    "body", ["R.arange(n, dtype='int8')", "R.slice_scatter(x, x[:3], 0, 2, s, 0)"]
)
def test_what_an_operator_refuses_is_not_computed_once_lowered(body):
    params = "x: R.Tensor(('n',), 'int8'), s: R.Prim('int64')"
    results = on_each_route(body, params, np.zeros(200, "int8"), 1)
    assert all(isinstance(result, rx.Error) for result in results)


def test_padding_with_a_size_is_a_clear_error():
    body = "return R.layout_transform(x, lambda i: (i // 3, i % 3), pad_value=n)"
    with pytest.raises(rx.ArgumentError, match="must be a number"):
        rx.run(parse(body, "x: R.Tensor(('n',), 'int64')"), np.zeros(4, "int64"))


@pytest.mark.parametrize("body", ["x + 0.0", "0.0 + x", "x - -0.0"])
def test_adding_zero_takes_the_sign_off_a_zero(body):
    results = on_each_route(f"1 / ({body})", "x: R.Tensor((1,), 'float32')", np.float32([-0.0]))
    assert list(results) == [[math.inf]] * 3
