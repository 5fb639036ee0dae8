"""Probes of the operators that make tensors, or move elements without changing them."""

import math

import numpy as np
from op.sweep.probe import EQUAL, STABLE, Probe, in_torch
from op.sweep.values import Values

import rx


def first(x, *_):
    return x


def reshaping(v):
    x = v.mixed(2, 4, 7)
    for name in "memory.view", "memory.ensure_zero_offset", "builtin.stop_lift_params":
        yield Probe(name, first, x)
    yield Probe("to_vdevice", first, x, rx.VDevice("llvm"))
    yield Probe("hint_on_device", first, x, rx.cpu())
    yield Probe("require", first, x, True)
    yield Probe("size", lambda x: np.int64(x.size), x)
    yield Probe("reshape", np.reshape, x, (7, -1))
    yield Probe("reshape/empty", np.reshape, x[:0], (7, 0))
    yield Probe("flatten", np.ravel, x)
    yield Probe("nn.batch_flatten", lambda x: x.reshape(2, -1), x)
    yield Probe("expand_dims", np.expand_dims, x, 1)
    yield Probe("squeeze", np.squeeze, x[:, None], 1)
    yield Probe("permute_dims", np.transpose, x, (2, 0, 1))
    yield Probe("flip", np.flip, x, 1)
    yield Probe("broadcast_to", np.broadcast_to, v.edges, (2, v.edges.size))
    yield Probe("broadcast_to/empty", np.broadcast_to, v.mixed(2, 1), (2, 0))
    yield Probe("layout_transform", lambda x, _: x.T, x, lambda i, j, k: (k, j, i))
    yield Probe("concat", np.concatenate, [x, x[:, :0], x[:, :1]], 1)
    yield Probe("stack", np.stack, [x, x[::-1]], 1)
    yield Probe("split", np.split, x, [1, 1], 1)
    yield Probe("repeat", np.repeat, x, 2, 1)
    yield Probe("tile", np.tile, x, [2, 1, 2])
    yield Probe("meshgrid", lambda xs, _: np.meshgrid(*xs), [v.edges, v.mixed(2)], "xy")
    yield Probe("tril", np.tril, x, 1)
    yield Probe("triu", np.triu, x, 1)
    yield Probe("strided_slice", lambda x, *_: x[..., 6:0:-2], x, [2], [6], [0], [-2])
    bounds = np.array([[0, 3, 1], [2, -9, 9], [1, -1, 2]])
    yield Probe("dynamic_strided_slice", lambda x, *_: x[:, ::-1, 1::2], x, *bounds)
    shuffled = lambda x, _: x.reshape(2, 2, 2, 7).transpose(2, 0, 3, 1).reshape(1, 4, 14)  # noqa: E731
    yield Probe("nn.pixel_shuffle", shuffled, x.reshape(4, 2, 7), 2)
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    for mode, in_numpy in modes.items():
        padded = lambda x, *_, mode=in_numpy: np.pad(x, [(0, 0), (1, 0), (2, 3)], mode)  # noqa: E731
        yield Probe(f"nn.pad/{mode}", padded, x, [0, 0, 1, 0, 2, 3], mode)


def assigned(x, index, values, combine=None):
    x = x.copy()
    if combine is None:
        x[index] = values
    else:
        combine.at(x, index, values)
    return x


def gathering(v, x, i, label="", fails=False):
    """Each operator that takes indices, with `i` on the first axis of the matrix `x`."""
    updates = v.mixed(len(i), x.shape[1], seed=1)
    column, zeros = i[:, None], np.zeros(len(i), "int64")

    def probe(name, reference, *args):
        return Probe(name + label, None if fails else reference, *args)

    def whole(i):
        return i.astype("int64").ravel()

    yield probe("take", lambda x, i, _: x[whole(i)], x, i, 0)
    yield probe("gather_elements", lambda x, i: x[whole(i), :1], x, column)
    yield probe("gather_nd", lambda x, i: x[whole(i)], x, column)
    yield probe("index_tensor", lambda x, i: x[whole(i[0])], x, [i])
    yield probe("scatter_nd", lambda x, i, u: assigned(x, whole(i), u), x, column, updates)
    into_column = lambda x, i, u: assigned(x, (whole(i), 0), u.ravel())  # noqa: E731
    yield probe("scatter_elements", into_column, x, column, updates[:, :1])
    put = lambda x, i, u: into_column(x, i[0], u)  # noqa: E731
    yield probe("index_put", put, x, [i, zeros], updates[:, 0])


def indexing(v):
    x = v.mixed(8, 7)
    yield from gathering(v, x, np.array([7, 0, -2, 3]))
    yield Probe("take/empty", np.take, x, np.zeros(0, "int64"), 0)
    between = lambda x, src, *_: assigned(x, np.s_[1:8:3], src)  # noqa: E731
    yield Probe("slice_scatter", between, x, v.mixed(3, 7, seed=1), 1, 8, 3)

    twice = np.array([[0], [1], [0]])
    for name, combine in {"add": np.add, "mul": np.multiply, "max": np.maximum}.items():
        x, updates = ((v.mixed if name == "max" else v.terms)(n, 30) for n in (2, 3))
        combined = lambda x, i, u, *_, f=combine: assigned(x, i[:, 0], u, f)  # noqa: E731
        within = EQUAL if name == "max" else STABLE
        yield Probe(f"scatter_nd/{name}", combined, x, twice, updates, name, within=within)
        operands = x, twice.repeat(30, 1), updates, 0, name
        yield Probe(f"scatter_elements/{name}", combined, *operands, within=within)
    added = lambda x, i, u, _: assigned(x, i[0], u, np.add)  # noqa: E731
    operands = v.of([0, 1]), [np.zeros(3000, "int64")], v.long[0, :3000], True
    yield Probe("index_put/long", added, *operands, within=STABLE, terms=3000)


def indices(v):
    """Here it is the indices that have the dtype."""
    if not v.is_int:
        return
    floats = Values("float32")
    x = floats.usual(300, 2)
    yield from gathering(floats, x, v.of([0, 255, -128 if v.is_signed else 1]), "/indices")
    if v.high > len(x):
        yield from gathering(floats, x, v.of([0, v.high]), "/beyond", fails=True)
    wrapped = lambda x, i, *_: x[(i % len(x)).astype("int64")]  # noqa: E731
    clipped = lambda x, i, *_: x[i.clip(0, len(x) - 1).astype("int64")]  # noqa: E731
    or_nan = lambda x, i, *_: np.where(((i >= 0) & (i < len(x)))[:, None], clipped(x, i), math.nan)  # noqa: E731
    for mode, reference in {"wrap": wrapped, "clip": clipped, "nan": or_nan}.items():
        yield Probe(f"take/{mode}", reference, x, v.edges, 0, mode)


def creation(v):
    dtype, x = v.dtype, v.mixed(2, 3)
    for name, number in ("zeros", 0.0), ("ones", 1.0):
        yield Probe(name, lambda shape, _, n=number: np.full(shape, n), (2, 3), dtype, dtype=dtype)
        yield Probe(f"{name}_like", lambda x, n=number: np.full(x.shape, n), x)
    yield Probe("full", lambda shape, x: np.broadcast_to(x, shape), (2, 3), v.of(v.high))
    yield Probe("full_like", lambda x, low: np.full(x.shape, low, object), x, v.of(v.low))
    number = v.high if v.dtype != "bool" else True
    filled = lambda shape, x, _: np.full(shape, x, object)  # noqa: E731
    yield Probe("full/number", filled, (2,), number, dtype, dtype=dtype)
    yield Probe("eye", lambda *args: np.eye(*args[:3]), 3, 300, 257, dtype, dtype=dtype)
    yield Probe("eye_like", lambda x: np.eye(*x.shape), x)
    counted = lambda *args: np.array(range(*args[:3]), object)  # noqa: E731
    bounds = max(int(v.low), -3000), min(int(v.high), 3000), 7
    yield Probe("arange", counted, *bounds, dtype, dtype=dtype)
    yield Probe("arange/empty", counted, 1, 1, 1, dtype, dtype=dtype)
    window = in_torch(lambda torch, *args: torch.hamming_window(*args[:4], dtype=torch.float64))
    options = {"dtype": dtype, "within": STABLE, "scale": lambda *_: 1}
    yield Probe("hamming_window", window, 3000, True, 0.54, 0.46, dtype, **options)
    marked = lambda i, on, off, depth: np.where(i[:, None] == np.arange(depth), on, off)  # noqa: E731
    yield Probe("one_hot", marked, v.edges, 1.5, -1.0, 300, dtype="float32")


FAMILIES = reshaping, indexing, indices, creation
