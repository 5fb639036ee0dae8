"""Inference is sound: on random programs and sizes, each binding is as its StructInfo says.

Each program is drawn together with its values in NumPy, so it is known to run at those sizes.
"""

import random

import numpy as np
import pytest
from support.operators import assert_describes

import rx
from rx import op

STEPS = []


def step(draw):
    """Register a function that gives a call and its NumPy value, or raises ValueError."""
    STEPS.append(draw)
    return draw


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sizes = {
            rx.tir.Var(name, "int64"): self.random.choice([0, 1, 1, 2, 3, 4, 6]) for name in "nmk"
        }
        self.values = {}
        n, m, k = self.sizes
        self.params = [self._param(dims) for dims in ([n, m], [m, k], [k, 1, n], [n], [2, 3])]

    def _param(self, dims):
        shape = [self.sizes.get(dim, dim) for dim in dims]
        is_vague = len(self.values) >= 3 and self.random.random() < 0.4
        declared = self.random.choice([None, ["?", *dims[1:]]]) if is_vague else dims
        var = rx.Var("x", rx.TensorStructInfo(declared, "float32"))
        self.values[var] = np.arange(np.prod(shape), dtype="float32").reshape(shape) % 3
        return var

    def tensor(self):
        recent = list(self.values.items())[-self.random.choice([2, 4, 99]) :]
        return self.random.choice(recent)

    def axis(self, array):
        return self.random.randrange(-array.ndim, array.ndim)

    def integer(self):
        """A small integer, perhaps symbolic, and its value."""
        symbol, size = self.random.choice(list(self.sizes.items()))
        number = self.random.randint(-4, 4)
        forms = [lambda n: number, lambda n: n + number, lambda n: n // 2, lambda n: number - n]
        form = self.random.choice(forms)
        return form(symbol), form(size)


@step
def broadcast(p, x, a):
    y, b = p.tensor()
    return op.maximum(x, y), np.maximum(a, b)


@step
def select(p, x, a):
    y, b = p.tensor()
    return op.where(op.less(x, y), y, x), np.where(a < b, b, a)


@step
def multiply_matrices(p, x, a):
    y, b = p.tensor()
    return op.clip(op.matmul(x, y), -3, 3), np.clip(a @ b, -3, 3, dtype="float32")


@step
def reduce(p, x, a):
    axis, keepdims = p.axis(a), p.random.random() < 0.5
    return op.sum(x, axis, keepdims), a.sum(axis, keepdims=keepdims)


@step
def scan(p, x, a):
    return op.astype(op.cumsum(x, dtype="int32"), "float32"), a.cumsum()


@step
def concat(p, x, a):
    (y, b), axis = p.tensor(), p.axis(a)
    return op.concat([x, y], axis), np.concatenate([a, b], axis)


@step
def cut(p, x, a):
    axis, stride = p.axis(a), p.random.choice([1, 1, 2, 3, -1, -2])
    (begin, start), (end, stop) = p.integer(), p.integer()
    kept = np.arange(a.shape[axis])[start:stop:stride]
    return op.strided_slice(x, [axis], [begin], [end], [stride]), a.take(kept, axis)


@step
def split(p, x, a):
    axis, at, part = p.axis(a), p.random.randint(1, 3), p.random.randrange(2)
    return rx.TupleGetItem(op.split(x, [at], axis), part), np.split(a, [at], axis)[part]


@step
def reshape(p, x, a):
    shape = p.random.choice([(-1,), (-1, 2), (3, -1), (1, -1, 1)])
    return op.reshape(x, shape), a.reshape(shape)


@step
def reshape_like(p, x, a):
    y, b = p.tensor()
    if 0 in b.shape:  # In a shape given to `reshape`, 0 can mean "as in the input".
        raise ValueError
    return op.reshape(x, op.tensor_to_shape(op.shape_to_tensor(op.shape_of(y)))), a.reshape(b.shape)


@step
def permute(p, x, a):
    axes = p.random.sample(range(a.ndim), a.ndim)
    return op.permute_dims(x, axes), a.transpose(axes)


@step
def expand(p, x, a):
    axis = p.random.randint(0, a.ndim)
    return op.expand_dims(x, axis), np.expand_dims(a, axis)


@step
def squeeze(p, x, a):
    return op.squeeze(x), a.squeeze()


@step
def repeat(p, x, a):
    axis = p.axis(a)
    return op.repeat(x, 2, axis), a.repeat(2, axis)


@step
def tile(p, x, a):
    return op.tile(x, [2, 1]), np.tile(a, [2, 1])


@step
def pad(p, x, a):
    widths = [p.random.randrange(3) for _ in range(2 * a.ndim)]
    return op.nn.pad(x, widths), np.pad(a, np.int64(widths).reshape(-1, 2))


@step
def count_up(p, x, a):
    (begin, start), (end, stop), stride = p.integer(), p.integer(), p.random.choice([1, 2, -1, -3])
    return op.arange(begin, end, stride, "float32"), np.arange(start, stop, stride, "float32")


@step
def find(p, x, a):
    return op.astype(op.nonzero(op.expand_dims(x, 0)), "float32"), np.float32(a[None].nonzero())


@step
def distinct(p, x, a):
    return op.unique(x), np.unique(a)


@pytest.mark.parametrize("seed", range(150))
@pytest.mark.one_in(3)
def test_every_binding_is_as_inferred(seed):
    p, builder = Program(seed), rx.BlockBuilder()
    with builder.function("main", p.params):
        for _ in range(25):
            try:
                call, value = p.random.choice(STEPS)(p, *p.tensor())
            except rx.Error:
                raise
            except ValueError:  # NumPy says that the step does not apply.
                continue
            if value.size > 2000 or value.ndim > 4:
                continue
            try:
                var = builder.emit(call)
            except rx.ShapeError:
                # A program may be rejected if it runs only where some size is 0.
                assert 0 in p.sizes.values() or any(not v.size for v in p.values.values())
                break
            p.values[var] = np.asarray(value)
        builder.emit_func_output(list(p.values))
    results = rx.run(builder.get(), *(p.values[param] for param in p.params))
    for (var, expected), actual in zip(p.values.items(), results, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert_describes(var.struct_info, actual, p.sizes)
