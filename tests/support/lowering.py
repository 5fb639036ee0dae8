"""Running tensor expressions on arrays."""

import numpy as np

import rx
from rx import tir


def build_te(function, arrays, symbolic=False):
    """A module that applies a tensor expression. If symbolic, equal sizes above 1 share a name."""
    names = {}

    def dim(size):
        if not symbolic or size == 1:
            return size
        return names.setdefault(size, tir.Var(f"n{size}", "int64"))

    params = [
        rx.Var(f"x{i}", rx.TensorStructInfo(list(map(dim, array.shape)), str(array.dtype)))
        for i, array in enumerate(arrays)
    ]
    builder = rx.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(builder.emit_te(function, *params))
    return builder.get()


def check_te(function, expected, *arrays, symbolic=(False, True), tolerance=1e-5):
    """Compare a tensor expression's results with the expected arrays."""
    for is_symbolic in symbolic:
        actual = rx.run(build_te(function, arrays, is_symbolic), *arrays)
        is_tuple = isinstance(expected, (list, tuple))
        for got, want in zip(actual, expected, strict=True) if is_tuple else [(actual, expected)]:
            assert np.shape(got) == np.shape(want)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def floats(*shape):
    return np.random.default_rng([1, *shape]).standard_normal(shape).astype("float32")
