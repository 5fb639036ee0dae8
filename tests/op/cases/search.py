import numpy as np
from support.operators import Case, bools, by_torch, floats, ints

import rx
from rx import op

WITH_NAN = np.array([[3, np.nan, 1, 3], [2, 5, 2, -np.inf]], "float32")
NARROW = WITH_NAN.astype(rx.DataType("bfloat16").numpy)
EXTREMES = np.array([0, -128, 127, -128, 5], "int8")


def arg_reduction(name, x, axis=None, keepdims=False):
    return Case(
        lambda x: getattr(op, name)(x, axis, keepdims),
        x,
        reference=lambda x: getattr(np, name)(x.astype("float64"), axis, keepdims=keepdims),
    )


def sorts(x, axis, descending):
    def reference(field):
        return by_torch(
            lambda torch, x: x.sort(dim=axis, descending=descending, stable=True)[field]
        )

    yield Case(lambda x: op.sort(x, axis, descending), x, reference=reference(0))
    yield Case(lambda x: op.argsort(x, axis, descending, "int64"), x, reference=reference(1))


def bucketize(right):
    return Case(
        lambda x, edges: op.bucketize(x, edges, out_int32=right, right=right),
        WITH_NAN,
        np.array([1, 3, 4], "float32"),
        reference=by_torch(lambda torch, *xs: torch.bucketize(*xs, out_int32=right, right=right)),
    )


def unique_rows(x):
    values, firsts, groups, counts = np.unique(x, True, True, True, axis=0)
    return values, firsts, groups.ravel(), counts


CASES = [
    *(arg_reduction(name, x, -1) for name in ("argmax", "argmin") for x in (WITH_NAN, NARROW)),
    arg_reduction("argmax", ints(2, 3, dtype="int8"), None, True),
    arg_reduction("argmin", floats(2, 3)),
    arg_reduction("argmin", floats(0, 3), 1),
    bucketize(right=False),
    bucketize(right=True),
    *sorts(WITH_NAN, -1, False),
    *sorts(NARROW, -1, True),
    *sorts(EXTREMES, 0, True),
    *sorts(floats(0, 2), 0, False),
    Case(
        lambda x: op.topk(x, 2, 0, dtype="int64"),
        floats(4, 3),
        reference=by_torch(lambda torch, x: tuple(x.topk(2, 0))),
    ),
    Case(
        lambda x: op.topk(x, 0, ret_type="indices", largest=False),
        EXTREMES,
        reference=lambda x: np.array([1, 3, 0, 4, 2], "int32"),
    ),
    Case(
        lambda x: op.topk(x, 1, ret_type="values"), WITH_NAN, reference=lambda x: x.max(1)[:, None]
    ),
    Case(op.unique, ints(3, 4, low=0, high=5), reference=np.unique),
    Case(op.unique, floats(0), reference=np.unique),
    Case(op.unique, floats(), reference=np.unique),
    Case(
        lambda x: op.unique(x, True, True, True, True, 0),
        ints(9, 2, low=0, high=2),
        reference=unique_rows,
    ),
    Case(
        lambda x: op.unique(x, False, True, True, True),
        np.array([7, 3, 7, 5]),
        reference=lambda x: ([7, 3, 5], [0, 1, 3], [0, 1, 0, 2], [2, 1, 1]),
    ),
    Case(op.nonzero, bools(3, 4), reference=lambda x: np.argwhere(x).T),
    Case(op.nonzero, NARROW, reference=lambda x: np.argwhere(WITH_NAN).T),
    Case(op.nonzero, floats(2, 0), reference=lambda x: np.argwhere(x).T),
    Case(
        op.multinomial_from_uniform,
        np.array([[0, 0.25, 0.75], [0.5, 0.25, 0.25]], "float32"),
        np.array([[0], [0.3], [0.6], [0.99]], "float32"),
        np.array([[0], [0], [1], [1]]),
        reference=lambda *_: np.array([[1], [2], [1], [2]]),
    ),
]
