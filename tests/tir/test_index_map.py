from itertools import product
from random import Random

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


def random_index(random, variables):
    index = random.randint(0, 3)
    for var in random.sample(variables, random.randint(1, len(variables))):
        index += var * random.choice((1, 1, 2, 3, 4, 12, -1))
    return index


def test_an_inverse_and_its_padding_are_right_or_refused():
    random, accepted = Random(0), 0
    for _ in range(120):
        variables, final = [tir.Var(name, "int64") for name in "ij"], []
        shape = [random.randint(1, 5) for _ in variables]
        for group in random.choice(([variables], [variables[:1], variables[1:]])):
            index, factor = random_index(random, group), random.randint(2, 4)
            final += random.choice(([index], [index // factor, index % factor], [index // factor]))
        forward = IndexMap(variables, random.sample(final, len(final)))
        try:
            back, is_padding = forward.non_surjective_inverse(shape)
        except rx.Error:
            continue
        accepted += 1
        sources = {tuple(map(int, forward.map_indices(at))): at for at in np.ndindex(*shape)}
        assert len(sources) == np.prod(shape)
        for place in np.ndindex(*map(int, forward.map_shape(shape))):
            values = dict(zip(back.initial_indices, place, strict=True))
            found = tuple(evaluate(index, values) for index in back.final_indices)
            assert sources.pop(place, None) == (None if evaluate(is_padding, values) else found)
        assert not sources
    assert accepted > 30


def test_padding_on_both_sides_is_spelled_as_in_tvm():
    forward = IndexMap.from_func(lambda i: ((i + 1) // 4, (i + 1) % 4), index_dtype="int32")
    back, is_padding = forward.non_surjective_inverse([13])
    i, j = back.initial_indices
    expected = tir.any(tir.all(i == 0, j < 1), tir.all(i == 3, tir.LE(2, j)))
    rx.ir.assert_structural_equal(is_padding, expected)
    assert forward.map_indices([tir.const(2**40, "int64")])[0].value == 2**38


def test_a_given_inverse_is_checked():
    def rotation(undo):
        return IndexMap.from_func(lambda i, j: (i, (i + j) % 4), inverse_index_map=undo)

    assert rotation(lambda i, j: (i, (j - i) % 4)).inverse([4, 4]).map_indices([1, 0])[1].value == 3
    with pytest.raises(rx.Error, match="no inverse"):
        rotation(lambda i, j: (i, j)).inverse([4, 4])


@pytest.mark.parametrize(
    ("function", "message"), [(lambda i: i // 2, "to one place"), (lambda i: i - 1, "down to -1")]
)
def test_a_map_that_loses_elements_is_refused(function, message):
    with pytest.raises(rx.Error, match=message):
        IndexMap.from_func(function).map_tensor(np.arange(4))
