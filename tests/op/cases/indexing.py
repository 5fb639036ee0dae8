import numpy as np
from support.operators import Case, by_torch, floats, ints

from rx import op

END = 2**63 - 1
REPEATED = np.array([[0, 2, 0], [0, 1, 2]])


def take(x, indices, axis, mode="fast"):
    return Case(
        lambda x, i: op.take(x, i, axis, mode),
        x,
        indices,
        reference=lambda x, i: np.take(x, i, axis, mode="raise" if mode == "fast" else mode),
    )


def sliced(x, axis, *bounds, assume_inbound=False):
    return Case(
        lambda x: op.strided_slice(
            x, [axis], *([b] for b in bounds), assume_inbound=assume_inbound
        ),
        x,
        reference=lambda x: x.swapaxes(0, axis)[slice(*bounds)].swapaxes(0, axis),
    )


def assigned(x, index, values, ufunc=None):
    x = x.copy()
    if ufunc is None:
        x[index] = values
    else:
        ufunc.at(x, index, values)
    return x


def scatter_elements(reduction, name):
    return Case(
        lambda x, i, u: op.scatter_elements(x, i, u, -1, reduction),
        floats(2, 4),
        REPEATED,
        floats(2, 3),
        reference=by_torch(lambda torch, x, i, u: x.scatter_reduce(1, i, u, name)),
    )


def scatter_nd(reduction, ufunc, indices, updates):
    return Case(
        lambda x, i, u: op.scatter_nd(x, i, u, reduction),
        floats(3, 4),
        np.array(indices),
        updates,
        reference=lambda x, i, u: assigned(x, tuple(i.T), u, ufunc),
    )


CASES = [
    take(floats(3, 4), ints(2, 2, low=-4, high=4, dtype="int8"), -1),
    take(floats(3, 2, dtype="bfloat16"), ints(0), 0),
    take(floats(3, 2), -1, 0),
    take(floats(300), np.array([255, 0], "uint8"), 0),
    take(ints(3, 2), np.array([-7, 9, 1], "int32"), 0, "wrap"),
    take(ints(3, 2), np.array([-7, 9, 1], "int32"), 0, "clip"),
    Case(
        op.take,
        floats(3),
        np.array([2], "uint64"),
        reference=lambda x, i: x[2:],
        without=("unranked",),
    ),
    Case(
        lambda x, i: op.take(x, i, 0, "nan"),
        floats(3),
        np.array([3, -1, -4, 0]),
        reference=lambda x, i: np.array([np.nan, np.nan, np.nan, x[0]], "float32"),
    ),
    sliced(floats(6, 2), 0, 1, -1),
    sliced(floats(2, 7), -1, -100, END, 3),
    sliced(floats(5), 0, -1, -END, -2),
    sliced(floats(6), 0, 5, 1),
    sliced(floats(0), 0, END, -END - 1, -1),
    sliced(floats(6), 0, 1, -2, 2, assume_inbound=True),
    *(
        Case(
            lambda x, begin, end, step: op.strided_slice(x, [0], [begin], [end], [step]),
            floats(6),
            *bounds,
            reference=lambda x, begin, end, step: x[begin:end:step],
        )
        for bounds in [(-4, 9, 2), (4, -9, -3)]
    ),
    Case(
        lambda x, begin, end: op.strided_slice(x, [1], [begin], [end]),
        floats(2, 6),
        -4,
        5,
        reference=lambda x, begin, end: x[:, begin:end],
    ),
    Case(
        op.dynamic_strided_slice,
        floats(4, 5),
        *np.array([[1, -1], [END, -9], [2, -2]]),
        reference=lambda x, *_: x[1::2, ::-2],
    ),
    Case(
        lambda x, src: op.slice_scatter(x, src, 1, END, 2, axis=-1),
        floats(2, 6),
        floats(2, 3),
        reference=lambda x, src: assigned(x, np.s_[:, 1::2], src),
    ),
    Case(
        lambda x, src: op.slice_scatter(x, src, -2, 0, -2),
        floats(6),
        floats(2),
        reference=lambda x, src: assigned(x, np.s_[-2:0:-2], src),
    ),
    Case(
        lambda x, *indices: op.index_tensor(x, indices),
        floats(3, 4, 2),
        ints(2, 1, low=-3, high=3),
        ints(3, low=-4, high=4, dtype="int32"),
        reference=lambda x, i, j: x[i, j],
    ),
    *(
        Case(
            lambda x, i, j, v, ufunc=ufunc: op.index_put(x, [i, j], v, ufunc is not None),
            floats(3, 4),
            np.array([[0], [-1]]),
            np.array(columns),
            floats(3),
            reference=lambda x, i, j, v, ufunc=ufunc: assigned(x, (i, j), v, ufunc),
        )
        for columns, ufunc in [([1, -1, 0], None), ([1, -3, 1], np.add)]
    ),
    Case(
        lambda x, i: op.gather_elements(x, i, -1),
        floats(3, 4),
        ints(2, 5, low=-4, high=4),
        reference=lambda x, i: np.take_along_axis(x[:2], i, -1),
    ),
    Case(
        op.gather_nd,
        floats(3, 4, 2),
        ints(5, 2, low=-3, high=3),
        reference=lambda x, i: x[tuple(i.T)],
    ),
    Case(op.gather_nd, floats(3), ints(2, 0), reference=lambda x, i: np.stack([x, x])),
    Case(
        lambda x, i: op.gather_nd(x, i, batch_dims=1),
        floats(2, 3, 4),
        np.array([[-1], [1]]),
        reference=lambda x, i: x[[0, 1], [2, 1]],
    ),
    Case(
        op.scatter_elements,
        ints(3, 2),
        np.array([[-1, 0]], "int32"),
        ints(1, 2),
        reference=lambda x, i, u: assigned(x, (i, [0, 1]), u),
    ),
    scatter_elements("add", "sum"),
    scatter_elements("mul", "prod"),
    scatter_elements("mean", "mean"),
    scatter_elements("max", "amax"),
    scatter_elements("min", "amin"),
    scatter_nd("update", None, [[-1], [0]], floats(2, 4)),
    scatter_nd("add", np.add, [[1, -1], [1, 3]], floats(2)),
    scatter_nd("max", np.maximum, [[1, 0], [1, 0]], np.array([np.nan, 9], "float32")),
]
