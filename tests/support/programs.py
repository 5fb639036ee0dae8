"""Random well-formed programs, with symbolic sizes, tuples, branches, casts and effects."""

import random

import numpy as np

import rx
from rx.script import relax as R

rx.register_func("tests.observe", lambda value: None)


class _Generator:
    def __init__(self, seed, names):
        self.random = random.Random(seed)
        self.names = names
        self.builder = rx.BlockBuilder()
        self.n = rx.tir.Var(next(names), "int64")
        self.sinfo = rx.TensorStructInfo([self.n, 4], "float32")

    def emit(self, value):
        return self.builder.emit(value, next(self.names))

    def pure_value(self, values):
        """A new value of shape (n, 4)."""
        a, b = self.random.choice(values), self.random.choice(values)
        number = self.random.choice([0.5, -0.0, 2.0, -3.0])
        steps = [
            lambda: a + b,
            lambda: R.tanh(a) * b,
            lambda: a,
            lambda: R.maximum(a, rx.const(number, "float32")),
            lambda: a - (rx.const(np.arange(4) * number, "float32") + rx.const(1.0)),
            lambda: R.nn.softmax(a, axis=-1),
            lambda: R.matmul(a, rx.const(np.eye(4)[::-1] * number, "float32")),
            lambda: R.reshape(R.reshape(a, (self.n * 2, 2)), (self.n, 4)),
            lambda: R.permute_dims(R.permute_dims(a)),
            lambda: a + R.sum(R.tanh(b), axis=1, keepdims=True),
            lambda: self.emit((a, (b, a)))[1][self.random.randrange(2)],
            lambda: R.split(R.concat([a, b], axis=1), 2, axis=1)[1],
            lambda: self.through_a_cast(a),
            lambda: self.through_a_run_time_shape(a),
            lambda: self.through_a_function(a, b),
        ]
        return self.emit(self.random.choice(steps)())

    def through_a_cast(self, value):
        rows = rx.tir.Var(next(self.names), "int64")
        self.builder.match_cast(value, R.Tensor((rows, 4), "float32"), next(self.names))
        ones = R.reshape(R.ones((rows * 4,), "float32"), (self.n, 4))
        return value + ones

    def through_a_run_time_shape(self, value):
        shape = self.emit(R.tensor_to_shape(R.shape_to_tensor(R.shape_of(value))))
        shaped = R.reshape(R.negative(R.flatten(value)), shape)
        return self.builder.match_cast(shaped, self.sinfo, next(self.names))

    def through_a_function(self, a, b):
        """A call of a private function, with a parameter and a result that go unused."""
        inner = rx.BlockBuilder()
        sinfo = R.Tensor((rx.tir.Var(next(self.names), "int64"), 4), "float32")
        used, unused = (rx.Var(next(self.names), sinfo) for _ in range(2))
        with inner.function("helper", [used, unused], private=True):
            inner.emit_func_output((R.abs(used), R.sigmoid(used)))
        helper = self.builder.add_func(inner.get()["helper"], "helper")
        return self.emit(helper(a, b))[1]

    def arm(self, values):
        a, b = self.random.choice(values), self.random.choice(values)
        return self.random.choice([lambda: a, lambda: R.tanh(a), lambda: R.abs(a - b)])()

    def module(self, length):
        bb = self.builder
        x, y = (rx.Var(next(self.names), self.sinfo) for _ in range(2))
        flag = rx.Var(next(self.names), R.Tensor((), "bool"))
        values = [x, y]
        with bb.function("main", [x, y, flag], pure=False):
            for _ in range(length):
                kind = self.random.randrange(6)
                if kind == 0:
                    values.append(self.emit(rx.If(flag, self.arm(values), self.arm(values))))
                elif kind == 1:
                    self.emit(R.call_packed("tests.observe", self.random.choice(values)))
                elif kind == 2:
                    values.append(self.pure_value(values))
                else:
                    with bb.dataflow():
                        local = list(values)
                        for _ in range(self.random.randint(1, 4)):
                            local.append(self.pure_value(local))
                        values.append(bb.emit_output(local[-1], next(self.names)))
            bb.emit_func_output((values[-1], self.random.choice(values)))
        return bb.get()


def random_module(seed, length=5, prefix="v"):
    """The same seed gives the same program, whatever prefix its names have."""
    return _Generator(seed, (f"{prefix}{index}" for index in range(10**6))).module(length)


def random_arguments(seed, n):
    draw = np.random.RandomState(seed)
    x, y = (draw.uniform(-1, 1, (n, 4)).astype("float32") for _ in range(2))
    return x, y, np.array(seed % 2 == 0)
