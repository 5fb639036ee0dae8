"""Random loop programs must do what Python does, whatever order the executors choose."""

import os
from functools import partial

import numpy as np
import pytest
from support.kernels import kernel, on_both
from support.random_kernels import SHAPES, Program

import rx


class Strict(np.ndarray):
    """An array without negative indices."""

    def __getitem__(self, index):
        return super().__getitem__(self.checked(index))

    def __setitem__(self, index, value):
        super().__setitem__(self.checked(index), value)

    @staticmethod
    def checked(index):
        if np.min(index) < 0:
            raise IndexError(index)
        return index


@on_both
@pytest.mark.parametrize("seed", range(40))
@pytest.mark.one_in(2)
def test_random_program(run, seed):
    text = Program(seed).text
    func = kernel(text, **{name: f"int64[{shape}]" for name, shape in SHAPES.items()})
    for n, m in [(3, 5), (18, 17)][: 1 + (text.count("for") < 4)]:
        draw = np.random.default_rng(seed).integers
        arrays = {"A": draw(-3, 4, (n, m)), "B": draw(-3, 4, (m, n)), "C": draw(-3, 4, n * m)}
        scope = {name: array.copy().view(Strict) for name, array in arrays.items()}
        try:
            with np.errstate(all="ignore"):
                exec(text.replace("T.int64", ""), {"n": n, "m": m}, scope)
        except IndexError:
            with pytest.raises(rx.BoundsError):
                run(func, *arrays.values())
        else:
            run(func, *arrays.values())
            for name, array in arrays.items():
                np.testing.assert_array_equal(array, np.asarray(scope[name]), text)


GUARD = 1 << 12  # Elements on each side of a buffer.


@pytest.mark.parametrize("seed", range(100, 100 + 40 * int(os.environ.get("RX_FUZZ", 1))))
@pytest.mark.one_in(3)
def test_a_default_build_stays_inside_its_buffers(seed):
    text = Program(seed).text
    func = kernel(text, **{name: f"int64[{shape}]" for name, shape in SHAPES.items()})
    for n, m in [(3, 5), (1, 4), (2, 0)]:
        outcomes = []
        for run in (partial(rx.run, func), rx.build(func)):
            memory = np.full((3, GUARD + n * m + GUARD), 1 << 40)
            inside = memory[:, GUARD:-GUARD]
            inside[...] = np.random.default_rng(seed).integers(-3, 4, inside.shape)
            try:
                run(inside[0].reshape(n, m), inside[1].reshape(m, n), inside[2])
                outcomes.append(inside.tolist())
            except (rx.BoundsError, rx.RunError):
                outcomes.append(None)
            inside[...] = 1 << 40
            assert (memory == 1 << 40).all(), text
        assert outcomes[0] == outcomes[1], text
