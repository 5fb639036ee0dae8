"""Probes of statistics, searches and products of tensors."""

import math

import numpy as np
from op.sweep.probe import EQUAL, STABLE, Probe, each, quotient
from op.sweep.values import LONG


def mean(x, axis):
    return quotient(x.sum(axis), x.shape[axis])


def variance(x, axis):
    if x.dtype != object:
        return mean((x - np.expand_dims(mean(x, axis), axis)) ** 2, axis)
    count = x.shape[axis]
    return (count * (x * x).sum(axis) - x.sum(axis) ** 2) // count**2


def std(x, axis):
    return (each(math.isqrt) if x.dtype == object else np.sqrt)(variance(x, axis))


def statistics(v):
    rows, empty = v.rows(6), v.mixed(2, 0)
    is_bool = v.dtype == "bool"
    summed = {"within": STABLE, "dtype": "int64" if is_bool else None}
    yield Probe("sum", np.sum, rows, 1, **summed)
    yield Probe("sum/long", np.sum, v.long, 1, terms=LONG, **summed)
    yield Probe("sum/empty", np.sum, empty, 1, **summed)
    yield Probe("prod", np.prod, v.rows(2), 1, **summed)
    yield Probe("prod/empty", np.prod, empty, 1, **summed)
    yield Probe("prod/returns", np.prod, v.of([[300, 300, 300, 0.002, 0.002, 0.02]]), 1, **summed)
    yield Probe("cumsum", np.cumsum, rows, 1, **summed)
    yield Probe("cumsum/long", np.cumsum, v.long[1, :5000], 0, terms=5000, **summed)
    yield Probe("cumsum/empty", np.cumsum, empty, 1, **summed)
    yield Probe("cumprod", np.cumprod, v.rows(2), 1, **summed)
    yield Probe("cumprod/returns", np.cumprod, v.of([300, 300, 0.002, 0.02]), 0, **summed)

    for name, function in {"mean": mean, "variance": variance, "std": std}.items():
        if is_bool:
            counted = lambda x, axis, f=function: f(x.astype("float64"), axis)  # noqa: E731
            yield Probe(name, counted, rows, 1, dtype="float32", within=STABLE)
            continue
        # The variance of integers at the extremes fits in no dtype.
        fits = v.is_float or name == "mean"
        yield Probe(name, function, rows if fits else v.usual(9, 6, high=11), 1, within=STABLE)
        long = v.long if fits else v.long % 16
        yield Probe(f"{name}/long", function, long, 1, within=STABLE, terms=LONG)
        if v.is_float:
            yield Probe(f"{name}/empty", function, empty, 1)

    lowest, highest = v.of([-math.inf, math.inf]).widened()
    if lowest != lowest:  # The dtype has no infinities.
        lowest, highest = v.low, v.high
    for name, function, start in ("max", np.max, lowest), ("min", np.min, highest):
        extreme = lambda x, axis, f=function, start=start: f(x, axis, initial=start)  # noqa: E731
        yield Probe(name, extreme, rows, 1, within=EQUAL)
        yield Probe(f"{name}/wide", extreme, v.rows(37), 1, within=EQUAL)
        yield Probe(f"{name}/empty", extreme, empty, 1)

    def median(x, axes):
        x = x.reshape(len(x), -1)
        middle = np.sort(x, 1)[:, (x.shape[1] - 1) // 2]
        return np.where((x != x).any(1), math.nan, middle) if v.is_float else middle

    yield Probe("median", median, v.rows(2, 3), (1, 2), within=EQUAL)
    yield Probe("median/empty", None, empty, 1)
    summed["dtype"] = v.dtype
    total = lambda x, _: x.sum(1, keepdims=True)  # noqa: E731
    yield Probe("collapse_sum_to", total, rows, (len(rows), 1), **summed)
    yield Probe("collapse_sum_to/long", total, v.long, (2, 1), terms=LONG, **summed)
    yield Probe("collapse_sum_like", total, rows, rows[:, :1], **summed)


def order(x, descending=False):
    """The stable order of a vector, in which NaN is largest."""
    keys = [(number != number, number if number == number else 0) for number in x.tolist()]
    return np.array(sorted(range(len(x)), key=keys.__getitem__, reverse=descending), "int32")


def searches(v):
    x = v.mixed(2 * v.edges.size)
    for name in "argmax", "argmin":
        yield Probe(name, getattr(np, name), v.rows(6), 1)
        yield Probe(f"{name}/empty", None, v.mixed(2, 0), 1)
    last = v.of([0, 1]).repeat([2100, 1])
    yield Probe("argmax/long", np.argmax, last, 0)
    for label, descending in ("", False), ("/descending", True):
        yield Probe(f"argsort{label}", lambda x, _, down: order(x, down), x, 0, descending)
        ordered = lambda x, _, down: x[order(x, down)]  # noqa: E731
        yield Probe(f"sort{label}", ordered, x, 0, descending, within=EQUAL)
    yield Probe("sort/empty", np.copy, v.mixed(2, 0))
    yield Probe("topk", lambda x, k: (x[(top := order(x, True)[:k])], top), x, 4, within=EQUAL)
    numbers = x[x == x]
    yield Probe("unique", np.unique, numbers, within=EQUAL)
    yield Probe("nonzero", lambda x: np.argwhere(x != 0).T, x)
    bounds = v.of(np.unique(numbers.widened())[::2])
    yield Probe("bucketize", lambda x, bounds: np.searchsorted(bounds, x), x, bounds)

    def draws(weights, samples, rows):
        return (weights.cumsum(1)[rows[:, 0], :-1] <= samples).sum(1, keepdims=True)

    weights, samples = v.of([[0, 0.25, 0.75], [0.5, 0.5, 0]]), v.of([[0], [0.25], [0.5], [0.875]])
    yield Probe("multinomial_from_uniform", draws, weights, samples, np.array([[0], [0], [1], [1]]))


def products(v):
    linear = lambda x, weight, bias: x @ weight.T + bias  # noqa: E731
    rows, weights = v.rows(6), v.terms(6, 3)
    yield Probe("matmul", np.matmul, rows, weights, within=STABLE)
    yield Probe("matmul/long", np.matmul, v.long, v.long[1], within=STABLE, terms=LONG)
    yield Probe("matmul/empty", np.matmul, v.mixed(2, 0), v.mixed(0, 3))
    wide = "float64" if v.is_float else "int64"
    widening = lambda a, b, _: a @ b  # noqa: E731
    yield Probe("matmul/widens", widening, rows, weights, wide, dtype=wide, within=STABLE)
    yield Probe("linear", linear, v.terms(3, 6), weights.T, v.terms(3), within=STABLE)
    yield Probe("outer", lambda a, b: a[:, None] * b, v.edges, v.edges, within=EQUAL)
    contracted = lambda xs, _: xs[0] @ xs[1]  # noqa: E731
    yield Probe("einsum", contracted, [rows, weights], "ij,jk->ik", within=STABLE)
    long = [v.long, v.long[1]]
    yield Probe("einsum/long", contracted, long, "ij,j->i", within=STABLE, terms=LONG)


FAMILIES = statistics, searches, products
