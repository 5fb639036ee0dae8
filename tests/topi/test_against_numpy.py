from itertools import product

import numpy as np
import pytest
from support.lowering import check_te, floats

import rx
from rx import topi

A, B, C = floats(2, 3, 4), floats(3, 1), floats(4, 5)
EMPTY = floats(3, 0)
WITH_NAN = np.float32([[3, np.nan, 1, np.nan], [2, 2, 0, 0], [-np.inf] * 4])
INTS = np.int32([-7, -3, 2, 9])
PICKS = np.int64([[2, -1], [0, -3]])

CASES = {
    "add": (topi.add, A + B, A, B),
    "operators": (lambda a, b: -(2 * a - b) / 4, -(2 * A - B) / 4, A, B),
    "minimum_keeps_nan": (lambda x: topi.minimum(2, x), np.minimum(2, WITH_NAN), WITH_NAN),
    "floor_divide": (lambda x: topi.floor_divide(x, 2), INTS // 2, INTS),
    "floor_mod": (lambda x: topi.floor_mod(x, -4), INTS % -4, INTS),
    "mod": (lambda x: topi.mod(x, 4), np.fmod(INTS, 4), INTS),
    "integer_power": (lambda x: topi.power(x, 3), INTS**3, INTS),
    "log_add_exp": (topi.log_add_exp, np.logaddexp(A * 99, B), A * 99, B),
    "where": (lambda a, b: topi.where(topi.less(a, b), a, b), np.minimum(A, B), A, B),
    "sign": (topi.sign, np.sign(WITH_NAN), WITH_NAN),
    "isfinite": (topi.isfinite, np.isfinite(WITH_NAN), WITH_NAN),
    "clip_beyond_dtype": (lambda x: topi.clip(x, -4, 2**40), np.maximum(INTS, -4), INTS),
    "broadcast_to": (lambda b: topi.broadcast_to(b, (2, 3, 4)), B + 0 * A, B),
    "sum": (lambda a: topi.sum(a, (0, -1), True), A.sum((0, 2), keepdims=True), A),
    "sum_of_all": (topi.sum, A.sum(), A),
    "sum_of_none": (lambda x: topi.sum(x, 1), np.zeros(3), EMPTY),
    "prod_of_none": (lambda x: topi.prod(x, 1), np.ones(3), EMPTY),
    "max": (lambda x: topi.max(x, 0), WITH_NAN.max(0), WITH_NAN),
    "any": (lambda a: topi.any(topi.greater(a, 1), 1), (A > 1).any(1), A),
    "argmin": (lambda x: topi.argmin(x, 1), WITH_NAN.argmin(1), WITH_NAN),
    "argmax_last": (lambda x: topi.argmax(x, 1, False, True), np.array([3, 1, 3]), WITH_NAN),
    "argmax_flat": (topi.argmax, A.argmax(), A),
    "collapse_sum": (lambda a: topi.collapse_sum(a, (a.shape[1], 1)), A.sum((0, 2))[:, None], A),
    "reshape": (lambda a: topi.reshape(a, (4, 1, 6)), A.reshape(4, 1, 6), A),
    "reshape_empty": (lambda x: topi.reshape(x, (0, 2, 5)), floats(0, 2, 5), EMPTY),
    "flatten": (topi.nn.flatten, A.reshape(2, 12), A),
    "transpose": (lambda a: topi.transpose(a, (1, -1, 0)), A.transpose(1, 2, 0), A),
    "squeeze": (topi.squeeze, B[:, 0], B),
    "expand_dims": (lambda a: topi.expand_dims(a, 1, 2), A[:, None, None], A),
    "concatenate": (lambda *x: topi.concatenate(x, 1), np.hstack([B, EMPTY, B]), B, EMPTY, B),
    "stack": (lambda *x: topi.stack(x, -1), np.stack([C, -C], -1), C, -C),
    "split": (lambda c: topi.split(c, [1, 4], 1), np.split(C, [1, 4], 1), C),
    "split_unevenly": (lambda c: topi.split(c, 3, 1), np.split(C, [2, 4], 1), C),
    "tile": (lambda b: topi.tile(b, (2, 2, 3)), np.tile(B, (2, 2, 3)), B),
    "repeat": (lambda a: topi.repeat(a, 2, 1), A.repeat(2, 1), A),
    "flip": (lambda a: topi.flip(a, -1), A[..., ::-1], A),
    "trilu": (lambda a: topi.trilu(a, -1, True), np.triu(A, -1), A),
    "take": (lambda a, i: topi.take(a, i, 1), A.take(PICKS, 1), A, PICKS),
    "take_flat": (topi.take, A.take(PICKS), A, PICKS),
    "take_wrap": (lambda a, i: topi.take(a, i, 0, mode="wrap"), A[PICKS % 2], A, PICKS),
    "take_clip": (lambda a, i: topi.take(a, i, 0, mode="clip"), A[PICKS.clip(0, 1)], A, PICKS),
    "gather": (lambda c, i: topi.gather(c, 1, i), np.take_along_axis(C[:2], PICKS, 1), C, PICKS),
    "adv_index": (lambda c, i: topi.adv_index(c, [i, i]), C[PICKS, PICKS], C, PICKS),
    "matmul": (topi.matmul, A @ C, A, C),
    "matmul_vector": (topi.matmul, C[:, 0] @ C, C[:, 0].copy(), C),
    "matmul_empty": (lambda x: topi.matmul(x, x, transp_b=True), np.zeros((3, 3)), EMPTY),
    "tensordot": (lambda a, c: topi.tensordot(a, c, 1), A @ C, A, C),
    "einsum": (lambda a, c: topi.einsum("...k,kj->j...", a, c), np.moveaxis(A @ C, 2, 0), A, C),
    "einsum_trace": (lambda x: topi.einsum("ii", x), np.trace(floats(3, 3)), floats(3, 3)),
    "cumsum": (lambda a: topi.cumsum(a, 1), A.cumsum(1), A),
    "cumprod_exclusive": (
        lambda x: topi.cumprod(x, 0, None, True),
        np.int32([1, -7, 21, 42]),
        INTS,
    ),
    "arange": (lambda c: topi.arange(c.shape[1], -2, -2), np.arange(5, -2, -2), C),
    "arange_float": (lambda: topi.arange(0.5, 2, 0.4), np.arange(0.5, 2, 0.4)),
    "eye": (lambda c: topi.eye(*c.shape, 1), np.eye(4, 5, 1), C),
    "one_hot": (
        lambda i: topi.one_hot(i, 1, 0, 3, -1, "int8"),
        PICKS[..., None] == range(3),
        PICKS,
    ),
    "meshgrid": (lambda *x: topi.meshgrid(x, "xy"), np.meshgrid(INTS, INTS[1:]), INTS, INTS[1:]),
    "mirror_pad": (lambda c: topi.nn.mirror_pad(c, (2, 2)), np.pad(C, 2, "symmetric"), C),
    "reflect_pad": (lambda c: topi.nn.reflect_pad(c, (2, 2)), np.pad(C, 2, "reflect"), C),
    "circular_pad": (lambda c: topi.nn.circular_pad(c, (2, 2)), np.pad(C, 2, "wrap"), C),
    "replicate_pad": (lambda c: topi.nn.replicate_pad(c, (2, 2)), np.pad(C, 2, "edge"), C),
}


@pytest.mark.parametrize("name", CASES)
def test_definition(name):
    check_te(*CASES[name])


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_follow_python(step):
    bounds = list(product([-9, -2, 0, 3, 2**63 - 1], repeat=2))

    def slices(x):
        return [topi.strided_slice(x, [begin], [end], [step], [1]) for begin, end in bounds]

    check_te(slices, [C[:, begin:end:step] for begin, end in bounds], C)


def test_scatters_combine_repeated_indices():
    rows, updates = np.int64([1, -3, 0]), floats(3, 5)
    expected = C.copy()
    np.add.at(expected, rows, updates)
    spread = np.repeat(rows[:, None], 5, 1)
    check_te(lambda c, i, u: topi.index_put(c, [i], u, True), expected, C, rows, updates)
    check_te(lambda c, i, u: topi.scatter_nd(c, i, u, "add"), expected, C, rows[None], updates)
    check_te(lambda c, i, u: topi.scatter_elements(c, i, u, 0, "add"), expected, C, spread, updates)


def test_gather_nd():
    check_te(topi.gather_nd, C[PICKS[0], PICKS[1]], C, PICKS, symbolic=[False])


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(rx.Error, match="index"):
        check_te(lambda a, i: topi.take(a, i, 0), None, A, PICKS)
