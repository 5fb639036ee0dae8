import numpy as np
from support.operators import Case, bools, floats, ints

from rx import op
from rx.runtime import ShapeTuple


def both(function, reference, x, *args, **options):
    return Case(lambda x: function(x, *args), x, reference=lambda x: reference(x, *args), **options)


def joined(function, reference, axis, *tensors):
    return Case(lambda *xs: function(xs, axis), *tensors, reference=lambda *xs: reference(xs, axis))


def split(x, where, axis, edges):
    return Case(lambda x: op.split(x, where, axis), x, reference=lambda x: np.split(x, edges, axis))


def meshgrid(indexing, *vectors):
    return Case(
        lambda *xs: op.meshgrid(xs, indexing),
        *vectors,
        reference=lambda *xs: np.meshgrid(*xs, indexing=indexing),
    )


def blocked(x):
    return np.pad(x, [(0, 0), (0, 2)], constant_values=7).reshape(3, 2, 4).transpose(1, 0, 2)


CASES = [
    both(op.reshape, np.reshape, floats(2, 3, 4), (4, -1)),
    both(op.reshape, np.reshape, floats(0, 6), (-1, 2, 3)),
    both(op.reshape, np.reshape, ints(1, 1, dtype="uint8"), ()),
    Case(op.reshape, floats(2, 6, dtype="bfloat16"), ShapeTuple((3, 4)), reference=np.reshape),
    Case(op.reshape, floats(0, 3), ShapeTuple((3, 0)), reference=np.reshape),
    Case(op.flatten, bools(2, 3, 2), reference=np.ravel),
    Case(op.flatten, floats(), reference=np.ravel),
    both(op.expand_dims, np.expand_dims, floats(2, 3), (-1, 1)),
    both(op.expand_dims, np.expand_dims, ints(), 0),
    both(op.squeeze, np.squeeze, floats(1, 3, 1), -1),
    Case(op.squeeze, floats(1, 0, 1, 2), reference=np.squeeze),
    both(op.permute_dims, np.transpose, floats(2, 3, 4, dtype="float16"), (1, -1, 0)),
    Case(op.permute_dims, ints(2, 0, 3), reference=np.transpose),
    both(op.flip, np.flip, ints(2, 3, dtype="int16"), -1),
    both(op.broadcast_to, np.broadcast_to, floats(3, 1), (2, 3, 4)),
    Case(op.broadcast_to, ints(1), ShapeTuple((2, 0)), reference=np.broadcast_to),
    Case(
        lambda x: op.collapse_sum_to(x, (1, 1)),
        floats(2, 3, 4),
        reference=lambda x: x.sum().reshape(1, 1),
    ),
    Case(
        op.collapse_sum_like,
        ints(2, 3, 4, dtype="int32"),
        floats(3, 1),
        reference=lambda x, _: x.sum((0, 2), "int32")[:, None],
        without=("symbolic",),
    ),
    Case(
        lambda x: op.layout_transform(x, lambda i, j: (j, i)), floats(2, 3), reference=np.transpose
    ),
    Case(
        lambda x: op.layout_transform(x, lambda i, j: (j // 4, i, j % 4), pad_value=7),
        floats(3, 6),
        reference=blocked,
        without=("untyped",),
    ),
    joined(op.concat, np.concatenate, -1, floats(2, 1), floats(2, 0), floats(2, 3)),
    joined(
        op.concat,
        np.concatenate,
        None,
        ints(2, dtype="uint64", low=0),
        ints(1, dtype="uint64", low=0),
    ),
    Case(op.concat, (floats(1, 2), floats(3, 2)), reference=np.concatenate),
    joined(op.stack, np.stack, -1, floats(2, 3), floats(2, 3)),
    joined(op.stack, np.stack, 0, ints(), ints(), ints()),
    split(floats(2, 6), 3, -1, [2, 4]),
    split(floats(4, 2), 5, 0, [1, 2, 3, 4]),
    split(floats(5), [-1, 2, 9], 0, [0, 2, 9]),
    split(floats(5), [3, 1], 0, [3, 1]),
    Case(lambda x: op.split(x, 1), floats(3), reference=lambda x: x),
    both(op.repeat, np.repeat, floats(2, 3), 2, -1),
    both(op.repeat, np.repeat, ints(2, 2), 3),
    both(op.repeat, np.repeat, ints(2), 0, 0),
    both(op.tile, np.tile, floats(2, 3), [2, 1, 2]),
    both(op.tile, np.tile, floats(2, 0), 3),
    Case(op.tile, ints(2, 3), ShapeTuple((2, 2)), reference=np.tile),
    meshgrid("ij", floats(2), floats(3)),
    meshgrid("xy", ints(2), ints(3), ints(4)),
    Case(
        lambda i: op.one_hot(i, 1.5, -1.0, 3, axis=0),
        np.array([2, 0, 3, -1], "int8"),
        reference=lambda i: np.array([[-1, 1.5, -1, -1], [-1] * 4, [1.5, -1, -1, -1]], "float32"),
    ),
]
