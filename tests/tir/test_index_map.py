from itertools import product

import numpy as np
import pytest

import rx
from rx import tir
from rx.arith import evaluate
from rx.tir import IndexMap

MAPS = {
    "permute": (lambda a, b, c: (c, a, b), (8, 2, 3)),
    "split": (lambda a, b, c: (a, c // 4, b, c % 4), (2, 2, 3, 4)),
    "split_twice": (lambda a, b, c: (a, b, c // 4, c % 4 // 2, c % 2), (2, 3, 2, 2, 2)),
    "fuse": (lambda a, b, c: (a * 3 + b, c), (6, 8)),
    "fuse_then_split": (lambda a, b, c: (a, (b * 8 + c) // 6, (b * 8 + c) % 6), (2, 4, 6)),
    "reverse": (lambda a, b, c: (a, 2 - b, c), (2, 3, 8)),
}


@pytest.mark.parametrize("name", MAPS)
def test_shape_and_inverse(name):
    function, shape = MAPS[name]
    forward = IndexMap.from_func(function)
    assert tuple(map(int, forward.map_shape((2, 3, 8)))) == shape
    back = forward.inverse((2, 3, 8))
    for index in product(range(2), range(3), range(8)):
        assert tuple(map(int, back.map_indices(forward.map_indices(index)))) == index


def test_an_uneven_split_pads():
    forward = IndexMap.from_func(lambda i: (i // 4, i % 4))
    assert forward.map_tensor(np.arange(1, 7)).tolist() == [[1, 2, 3, 4], [5, 6, 0, 0]]
    back, is_padding = forward.non_surjective_inverse([6])
    last_row = [dict(zip(back.initial_indices, (1, j), strict=True)) for j in range(4)]
    assert [bool(evaluate(is_padding, at)) for at in last_row] == [False, False, True, True]
    with pytest.raises(rx.Error, match="pads"):
        forward.inverse([6])


def test_symbolic_shape():
    n = tir.Var("n", "int64")
    shape = IndexMap.from_func(lambda *i: (i[0] // 4, i[1], i[0] % 4), ndim=2).map_shape([n, 3])
    assert [evaluate(dim, {n: 9}) for dim in shape] == [3, 3, 4]
