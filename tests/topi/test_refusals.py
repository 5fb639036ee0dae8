"""A formula refuses operands that do not fit, and options that it does not know."""

import pytest

import rx
from rx import te, topi

ROW, SHORT, WIDE = te.placeholder((3,)), te.placeholder((2, 3)), te.placeholder((2, 4))
IMAGE, FILTER = te.placeholder((1, 4, 5, 5)), te.placeholder((3, 3, 1, 1))
CLASSES = te.placeholder((2,), "int64")
REFUSED = [
    ("broadcasts", lambda: topi.broadcast_to(ROW, [1])),
    ("broadcasts", lambda: topi.broadcast_to(SHORT, [3])),
    ("other axes", lambda: topi.concatenate([SHORT, WIDE])),
    ("shapes", lambda: topi.stack([SHORT, WIDE])),
    ("inner dimensions", lambda: topi.tensordot(SHORT, WIDE, [[1], [1]])),
    ("input channels", lambda: topi.nn.conv2d(IMAGE, FILTER, 1, 0, 1)),
    ("input channels", lambda: topi.nn.conv2d_transpose_nchw(IMAGE, FILTER, 1, 0, None, 0)),
    ("indexing", lambda: topi.meshgrid([ROW, ROW], "yx")),
    ("slice_mode", lambda: topi.strided_slice(ROW, [1], [2], slice_mode="length")),
    ("mode", lambda: topi.nn.mirror_pad(ROW, [1], mode="symmetric")),
    ("reduction", lambda: topi.nn.nll_loss(SHORT, CLASSES, None, "average", -1)),
    ("causal_mask", lambda: topi.nn.attention(IMAGE, IMAGE, IMAGE, causal_mask="bottom")),
    ("takes tensors", lambda: topi.nn.softmax([1.0, 2.0])),
    (
        "rounding_method",
        lambda: topi.image.resize2d(
            IMAGE, [0] * 4, [2, 2], method="nearest_neighbor", rounding_method="up"
        ),
    ),
]


@pytest.mark.parametrize(("named", "build"), REFUSED)
def test_what_cannot_be_honoured_is_refused(named, build):
    with pytest.raises(rx.Error, match=named):
        build()
