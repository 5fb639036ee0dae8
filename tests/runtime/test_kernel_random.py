"""Random loop programs must do what Python does, whatever order the executors choose."""

import os
import random
from functools import partial

import numpy as np
import pytest
from support.kernels import kernel, on_both

import rx

SHAPES = {"A": "n, m", "B": "m, n", "C": "n * m"}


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


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.text = "\n".join(self.statement({}, self.random.choice([2, 3, 3, 4])))

    def pick(self, *options):
        return self.random.choice(options)

    def index(self, loops, extent):
        a, b = self.pick("0", *loops, *loops), self.pick("1", *loops, *loops)
        fitting = [var for var in loops if loops[var] == extent]
        if extent == "n * m":
            fitting += [f"{i} * {loops[j]} + {j}" for i in loops for j in loops if i < j]
        if fitting and self.random.random() < 0.8:
            return self.pick(*fitting)
        wrapped = (f"({x}) % ({extent})" for x in (f"{a} + {b}", f"{a} // 2", f"C[{a}]"))
        return self.pick("0", a, f"{extent} - 1 - {a}", f"{a} * 2 + {b}", f"{a} - 1", *wrapped)

    def element(self, loops):
        name = self.pick(*SHAPES)
        return f"{name}[{', '.join(self.index(loops, n) for n in SHAPES[name].split(', '))}]"

    def value(self, loops):
        a, b, var = self.element(loops), self.element(loops), self.pick("n", *loops)
        return self.pick(a, a, f"{a} * {b}", f"{a} - {b}", f"{a} + {var}", f"{a} // ({var} + 1)")

    def statement(self, loops, depth):
        kind = self.pick("for", "for", "for", "for", "if", "two") if loops else "for"
        if depth == 0:
            return [f"{self.element(loops)} {self.pick('=', '+=')} {self.value(loops)}"]
        if kind == "two":
            return self.statement(loops, depth - 1) + self.statement(loops, depth - 1)
        if kind == "if":
            left = self.pick(self.element(loops), *loops, *loops)
            head = f"if {left} {self.pick('<', '>=', '!=', '==')} {self.pick('0', '2', *loops)}:"
        else:
            var, extent = f"i{len(loops)}", self.pick("n", "m", "n", "m", "2", *list(loops)[:1])
            head, loops = f"for {var} in range(T.int64(0), {extent}):", loops | {var: extent}
        return [head, *(f"  {line}" for line in self.statement(loops, depth - 1))]


@on_both
@pytest.mark.parametrize("seed", range(40))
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
