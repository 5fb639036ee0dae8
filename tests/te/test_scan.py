"""`te.scan`, against loops in NumPy."""

import numpy as np
import pytest

import rx
from rx import te

m, n = te.var("m"), te.var("n")
X, state = te.placeholder((m, n), name="X"), te.placeholder((m, n), name="state")
first = te.compute((1, n), lambda _, i: X[0, i])


@pytest.mark.parametrize("rows", [1, 5])
def test_a_running_sum(rows):
    total = te.scan(first, te.compute((m, n), lambda t, i: state[t - 1, i] + X[t, i]), state, X)
    kernel = te.create_prim_func([X, total])
    rx.ir.assert_structural_equal(rx.script.from_source(kernel.script()), kernel)
    x = np.arange(rows * 3, dtype="float32").reshape(rows, 3)
    for run in (lambda *args: rx.run(kernel, *args), rx.build(kernel)):
        run(x, result := np.zeros_like(x))
        np.testing.assert_array_equal(result, x.cumsum(0))


def test_a_cell_of_several_stages_with_two_states():
    def recurrence(x, w):
        h, c = (te.placeholder(x.shape, name=name) for name in "hc")
        k = te.reduce_axis((0, 3), "k")
        mixed = te.compute(x.shape, lambda t, i: te.sum(h[t - 1, k] * w[k, i], axis=k))
        new_c = te.compute(x.shape, lambda t, i: c[t - 2, i] + mixed[t, i])
        new_h = te.compute(x.shape, lambda t, i: te.tanh(new_c[t, 2 - i] + x[t, i]))
        start = te.compute((2, 3), lambda t, i: x[t, i])
        hs, cs = te.scan([start, start], [new_h, new_c], [h, c])
        return hs + cs

    builder = rx.BlockBuilder()
    shapes = {"x": (rx.tir.Var("n"), 3), "w": (3, 3)}
    params = [rx.Var(name, rx.TensorStructInfo(s, "float32")) for name, s in shapes.items()]
    with builder.function("main", params):
        builder.emit_func_output(builder.emit_te(recurrence, *params))
    x, w = (np.random.default_rng(0).normal(size=(rows, 3)).astype("float32") for rows in (6, 3))
    h, c = x.copy(), x.copy()
    for t in range(2, 6):
        c[t] = c[t - 2] + h[t - 1] @ w
        h[t] = np.tanh(c[t, ::-1] + x[t])
    np.testing.assert_allclose(rx.run(builder.get(), x, w), h + c, rtol=1e-5, atol=1e-6)


def test_what_has_no_meaning_is_refused():
    step = te.compute((m, n), lambda t, i: state[t - 1, i])
    for formula in (lambda t, i: state[t, i], lambda t, i: step[t - 1, i]):
        with pytest.raises(rx.Error, match="may not be computed"):
            te.scan(first, te.compute((m, n), formula), state)
    with pytest.raises(rx.Error, match="does not fit"):
        te.scan(first, te.compute((m, 2), lambda t, i: state[t - 1, i]), state)
    with pytest.raises(rx.Error, match="used outside"):
        te.create_prim_func([X, te.scan(first, step, state), step])
