"""Programs whose result has one right shape, which NumPy gives, and programs that never fit."""

import itertools

import numpy as np
import pytest
from support.scripts import parse

import rx
from rx.arith import evaluate

SHAPES = {"v": ["n"], "u": ["m"], "x": ["n", "m"], "y": ["m", "n"]}
SHAPES["image"] = ["1", "1", "n + 2", "m + 2"]
PARAMS = ", ".join(f'{name}: R.Tensor({dims}, "float32")' for name, dims in SHAPES.items())


def function(expression):
    body = f'n, m = T.int64(), T.int64()\nk = R.ones((1, 1, 3, 3), "float32")\nreturn {expression}'
    return parse(body, PARAMS)


# The second of a pair is for NumPy, where `R` is not enough.
FITTING = [
    "R.concat([x, x[:, 1:], x[:, ::2]], axis=1)",
    "R.concat([v, u])[-5:]",
    "R.concat([v[n // 2 :], v[: n // 2]]) + v",
    "R.concat([v[::2], v[1::2]]) * v",
    "v[2:] - v[:-2]",
    "v[::-3]",
    "x[1:-1, -2::-2]",
    "v[1:][::2][1:]",
    "R.matmul(R.concat([x, x]), R.concat([y, y[:, :1]], axis=1))",
    "R.matmul(R.expand_dims(R.stack([x, x]), 1), R.stack([y, y, y]))",
    "R.reshape(R.tile(x, [2, 3]), (-1, 6))",
    "R.reshape(R.repeat(v, 4, axis=0), (2, -1))",
    "R.reshape(x, (-1,))[::2]",
    "R.split(R.concat([x, x, x], axis=1), 3, axis=1)[2] + x",
    ("R.einsum([R.stack([x, x]), y], '...i,ij->...j')", "R.stack([x, x]) @ y"),
    "R.arange(n, m, 2)",
    "R.arange(n + m, 0, -3)",
    "R.expand_dims(v, 1) + u",
    (
        "R.reshape(R.concat([v, R.zeros((-n % 4,), 'float32')]), (-1, 4))",
        "R.pad(v, [0, -n % 4]).reshape(-1, 4)",
    ),
    ("R.nn.conv2d(image, k, strides=2)", "image[..., :-2:2, :-2:2]"),
    ("R.nn.conv2d(image, k, padding=2, dilation=2)", "image"),
    ("R.nn.max_pool2d(image, 2, strides=2, ceil_mode=True)", "image[..., ::2, ::2]"),
    (
        "R.nn.conv2d_transpose(R.nn.conv2d(image, k, strides=2), k, strides=2)",
        "image[..., : n + 1 + n % 2, : m + 1 + m % 2]",
    ),
]
MISFITS = [
    "R.tile(v, [2]) + R.tile(v, [5])",
    "R.repeat(v, 2, axis=0) + R.nn.pad(R.repeat(u, 2, axis=0), [2, 1])",
    "R.nn.pad(v, [1, 1]) * R.nn.pad(v, [2, 1])",
    "R.matmul(x, R.concat([y, y]))",
    "R.reshape(R.tile(x, [1, 4]), (n, m, 3))",
    "R.concat([x, R.nn.pad(x, [0, 1, 0, 0])], axis=1)",
    "R.stack([v, R.concat([v, u])])",
    "R.concat([R.nn.conv2d(image, k), image], axis=1)",
    "R.nn.layer_norm(x, R.tile(u, [3]), u, axes=[-1])",
]


@pytest.mark.parametrize("case", FITTING, ids=str)
def test_the_shape_is_inferred_and_is_numpys(case):
    ours, theirs = (case, case) if isinstance(case, str) else case
    f = function(ours)
    symbols = rx.analysis.defined_symbolic_vars(f)
    for n, m in itertools.product([1, 2, 3, 8, 13], [1, 4, 7]):
        sizes = {"n": n, "m": m}
        arrays = {
            name: np.ones([eval(dim, {}, sizes) for dim in dims], "float32")
            for name, dims in SHAPES.items()
        }
        expected = eval(theirs.replace("R.concat", "R.concatenate"), {"R": np, **sizes, **arrays})
        values = {symbol: sizes[symbol.name] for symbol in symbols}
        assert tuple(evaluate(dim, values) for dim in f.ret_struct_info.shape) == expected.shape
        assert rx.run(f, *arrays.values()).shape == expected.shape


@pytest.mark.parametrize("expression", MISFITS)
def test_what_fits_at_no_size_is_rejected_at_its_line(expression):
    with pytest.raises(rx.ShapeError) as caught:
        function(expression)
    assert caught.value.span.line == 5
