"""The layers of `networks`, twice: as rx's operators, and in NumPy alone as their reference."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support.drawing import draw

import rx
from rx import op

EPSILON = 1e-5


class Layers:
    """`args` describes the inputs and then the weights, in the order in which they are asked for.

    A dimension of an input may be a name from `sizes`.
    """

    def __init__(self, sizes):
        self.sizes, self.args = sizes, []

    def input(self, name, dims, low, high, dtype="float32"):
        shape = [self.sizes.get(dim, dim) for dim in dims]
        self.args.append({"name": name, "shape": shape, "dtype": dtype, "low": low, "high": high})
        return self.argument(self.args[-1], dims)

    def weight(self, name, shape):
        limit = math.sqrt(3 / math.prod(shape[1:]))
        return self.input(f"{name}_weight", shape, -limit, limit)

    def scale(self, name, width):
        return self.input(name, [width], 0.8, 1.2)

    def shift(self, name, width):
        return self.input(name, [width], -0.2, 0.2)

    def linear(self, name, x, width):
        weight = self.weight(name, [width, int(self.shape(x)[-1])])
        product = self.matmul(x, self.permute_dims(weight, [1, 0]))
        return self.add(product, self.shift(f"{name}_bias", width))

    def norm(self, name, x):
        width = int(self.shape(x)[-1])
        return self.layer_norm(
            x, self.scale(f"{name}_gamma", width), self.shift(f"{name}_beta", width)
        )

    def normed_convolution(self, name, x, width, window, stride):
        x = self.conv2d(
            x, self.weight(name, [width, int(self.shape(x)[1]), window, window]), stride
        )
        gamma, beta = self.scale(f"{name}_gamma", width), self.shift(f"{name}_beta", width)
        mean, variance = self.shift(f"{name}_mean", width), self.scale(f"{name}_variance", width)
        return self.batch_norm(x, gamma, beta, mean, variance)


class Graph(Layers):
    def __init__(self, sizes, builder):
        super().__init__(sizes)
        self.emit, self.params = builder.emit, []
        self.symbols = {name: rx.tir.SizeVar(name, "int64") for name in sizes}

    def __getattr__(self, name):
        """The operators that NumPy spells alike."""
        operator = getattr(op.nn if name in ("gelu", "relu", "softmax") else op, name)
        return lambda *args, **attrs: self.emit(operator(*args, **attrs))

    def argument(self, arg, dims):
        sinfo = rx.TensorStructInfo([self.symbols.get(dim, dim) for dim in dims], arg["dtype"])
        self.params.append(rx.Var(arg["name"], sinfo))
        return self.params[-1]

    def shape(self, x):
        return x.struct_info.dims

    def number(self, value):
        return rx.const(value, "float32")

    def split(self, x, parts):
        fields = self.emit(op.split(x, parts, axis=-1))
        return [self.emit(fields[index]) for index in range(parts)]

    def conv2d(self, x, weight, stride):
        padding = int(self.shape(weight)[-1]) // 2
        return self.emit(op.nn.conv2d(x, weight, strides=stride, padding=padding))

    def max_pool(self, x):
        return self.emit(op.nn.max_pool2d(x, 3, strides=2, padding=1))

    def batch_norm(self, x, *weights):
        normed = op.nn.batch_norm(x, *weights, axis=1, epsilon=EPSILON, training=False)
        return self.emit(self.emit(normed)[0])

    def layer_norm(self, x, gamma, beta):
        return self.emit(op.nn.layer_norm(x, gamma, beta, axes=[-1], epsilon=EPSILON))


class Arrays(Layers):
    """In float64."""

    def __getattr__(self, name):
        return getattr(np, {"permute_dims": "transpose"}.get(name, name))

    def argument(self, arg, dims):
        array = draw(len(self.args) - 1, arg)
        return array.astype("float64") if array.dtype.kind == "f" else array

    def number(self, value):
        return value

    def astype(self, x, dtype):
        return x.astype(dtype)

    def split(self, x, parts):
        return np.split(x, parts, axis=-1)

    def relu(self, x):
        return np.maximum(x, 0)

    def gelu(self, x):
        return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2

    def softmax(self, x):
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def windows(self, x, size, stride, outside):
        x = np.pad(x, [(0, 0)] * 2 + [(size // 2,) * 2] * 2, constant_values=outside)
        return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]

    def conv2d(self, x, weight, stride):
        windows = self.windows(x, weight.shape[-1], stride, 0)
        return np.einsum("nchwij,ocij->nohw", windows, weight, optimize=True)

    def max_pool(self, x):
        return self.windows(x, 3, 2, -np.inf).max((-2, -1))

    def batch_norm(self, x, *weights):
        gamma, beta, mean, variance = (weight[:, None, None] for weight in weights)
        return (x - mean) / np.sqrt(variance + EPSILON) * gamma + beta

    def layer_norm(self, x, gamma, beta):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + EPSILON) * gamma + beta
