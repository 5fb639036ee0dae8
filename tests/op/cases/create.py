import numpy as np
from support.operators import Case, by_torch, floats, ints

from rx import op
from rx.runtime import ShapeTuple

SCALES = np.array([0.5, 0.01, 2.0], "float32")
ZERO_POINTS = np.array([3, -2, 0], "int8")


def hamming(size, periodic):
    return Case(
        lambda: op.hamming_window(size, periodic, 0.54, 0.46, "float32"),
        reference=by_torch(lambda torch: torch.hamming_window(size, periodic)),
    )


def quantized(x, scale, zero_point, dtype="int8"):
    limits = np.iinfo(dtype)
    return (np.round(x / scale) + zero_point).clip(limits.min, limits.max).astype(dtype)


CASES = [
    Case(op.full, ShapeTuple((2, 3)), floats(), reference=np.full, without=["unranked"]),
    Case(lambda: op.full((2, 0), 7, "uint8"), reference=lambda: np.empty((2, 0), "uint8")),
    Case(lambda: op.full((), True), reference=lambda: np.array(True)),
    Case(
        lambda v: op.full((2,), v, "int32"),
        np.array(2.5, "f"),
        reference=lambda v: np.int32([2, 2]),
        without=["unranked"],
    ),
    Case(
        op.full_like, ints(2, 3), ints(dtype="int8"), reference=np.full_like, without=["unranked"]
    ),
    Case(lambda s: op.zeros(s, "bfloat16"), ShapeTuple((2, 3)), reference=np.zeros),
    Case(lambda: op.ones((4,), "bool"), reference=lambda: np.ones(4, bool)),
    Case(op.zeros_like, ints(2, 3), reference=np.zeros_like),
    Case(lambda x: op.ones_like(x, "int8"), floats(3), reference=lambda x: np.ones(3, "int8")),
    Case(op.eye, 3, 4, -1, reference=lambda *args: np.eye(*args, "float32")),
    Case(lambda: op.eye(2, dtype="int32"), reference=lambda: np.eye(2, dtype="int32")),
    Case(lambda x: op.eye_like(x, 1), ints(3, 4), reference=lambda x: np.eye(3, 4, 1, x.dtype)),
    Case(op.arange, 5, reference=np.arange),
    Case(op.arange, 9, -2, -3, reference=np.arange),
    Case(lambda n: op.arange(n, 0, -2), 7, reference=lambda n: np.arange(n, 0, -2)),
    Case(lambda n: op.arange(9, n), 2, reference=lambda n: np.arange(9, n)),
    Case(lambda: op.arange(0, 0.3, 0.1), reference=lambda: np.arange(0, 0.3, 0.1, dtype="f")),
    Case(lambda n: op.arange(0.5, n), 3, reference=lambda n: np.arange(0.5, n, dtype="f")),
    Case(lambda: op.arange(300, dtype="bfloat16"), reference=lambda: np.arange(300.0)),
    hamming(6, True),
    hamming(6, False),
    hamming(1, False),
    Case(op.tril, floats(2, 3, 4), reference=np.tril),
    Case(op.tril, ints(3, 3), -1, reference=np.tril),
    Case(lambda x: op.triu(x, 1), np.full((3, 4), np.nan), reference=lambda x: np.triu(x, 1)),
    *(
        Case(lambda x, t=t: op.astype(x, t), floats(2, 3) * 9, reference=lambda x, t=t: x.astype(t))
        for t in ("int8", "int64", "bool", "float16", "float64")
    ),
    Case(
        lambda x: op.astype(x, "float16"),
        floats(3, dtype="bfloat16"),
        reference=lambda x: x.astype("f"),
    ),
    Case(lambda x: op.astype(x, "uint8"), ints(6) * 99, reference=lambda x: x.astype("uint8")),
    Case(op.wrap_param, floats(3, dtype="float16"), reference=lambda x: x.astype("float32")),
    Case(op.quantize, floats(4, 3), SCALES, ZERO_POINTS, reference=quantized),
    Case(
        lambda *xs: op.quantize(*xs, axis=0, out_dtype="uint8"),
        floats(3, 2),
        SCALES,
        np.array(4, "int8"),
        reference=lambda x, scale, zero: quantized(x, scale[:, None], zero, "uint8"),
    ),
    Case(
        lambda *xs: op.dequantize(*xs, axis=0),
        np.array([[-128, 127]] * 3, "int8"),
        SCALES,
        ZERO_POINTS,
        reference=lambda x, scale, zero: (x.astype("f") - zero[:, None]) * scale[:, None],
    ),
]
