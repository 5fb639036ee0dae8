"""Conditions read as a person would write them, and mean what they meant."""

import itertools
import random
from types import SimpleNamespace

import pytest

import rx
from rx import tir
from rx.arith import Condition, as_claim, evaluate

n, m, x = tir.Var("n", "int64"), tir.Var("m", "int64"), tir.Var("x", "float32")

WORDINGS = {
    "n <= 512": [tir.max(n - 512, 0) == 0, tir.min(n, 512) == n, n < 513],
    "n >= 4": [tir.min(n, 4) == 4, n // 4 >= 1, (n - 4) // 2 + 1 > 0, n * 3 >= 10],
    "n <= 7": [n // 4 <= 1, tir.any(tir.min(n, 7) == n, tir.min(n, 7) == 1)],
    "n % 4 == 0": [n // 4 * 4 == n, n * 6 // 8 * 8 == n * 6, (n + 3) // 4 * 4 == n],
    "n % 4 == 1": [n % 4 == 1],
    "n % 4 != 0": [n % 4 != 0],
    "n * m % 3 == 0": [n * m // 3 * 3 == n * m],
    "n + m == 6": [n * 3 + m * 3 == 18],
    "n != 1": [n != 1, tir.Not(n * 2 == 2)],
    "n > m": [n >= m + 1],
    "n != m and n >= 2": [tir.all(n != m, n > 1)],
    "n >= 3 and m >= 3": [tir.min(n, m) >= 3],
    "n == m or n == 1": [tir.any(n == m, n == 1)],
    "x < T.float32(0.5)": [x < 0.5],
    "not x < T.float32(0.5)": [tir.Not(x < 0.5)],
}


@pytest.mark.parametrize("text", WORDINGS)
def test_wording(text):
    assert {str(as_claim(condition)) for condition in WORDINGS[text]} == {text}


def test_what_a_slice_of_positions_requires():
    func = rx.script.from_source(
        '@R.function\ndef main(x: R.Tensor(("seq", 4)), p: R.Tensor((512, 4))):\n'
        "    seq = T.int64()\n    return x + p[:seq]"
    )
    assert [str(each.condition) for each in rx.analysis.requirements(func)] == ["seq <= 512"]


def test_the_text_means_what_the_condition_does():
    rng = random.Random(0)

    def size(depth):
        if not depth:
            return rng.choice([n, n, m]) + rng.randint(-3, 3)
        a, k = size(depth - 1), rng.randint(2, 5)
        return rng.choice([a * k, a // k, a % k, tir.min(a, k), tir.max(a, m), a - size(0)])

    def comparison():
        a, b = size(rng.randint(1, 2)), rng.choice([size(0), rng.randint(0, 4)])
        return rng.choice([a == b, a != b, a < b, a >= b])

    names = {"T": SimpleNamespace(min=min, max=max)}
    for _ in range(120):
        join = rng.choice([tir.all, tir.any])
        condition = join(*(comparison() for _ in range(rng.randint(1, 2))))
        if isinstance(claim := as_claim(condition), Condition):
            code = compile(str(claim), "wording", "eval")
            for a, b in itertools.product(range(-7, 14), range(-3, 7, 2)):
                expected = evaluate(condition, {n: a, m: b})
                assert eval(code, names, {"n": a, "m": b}) == expected, (condition, claim, a, b)
