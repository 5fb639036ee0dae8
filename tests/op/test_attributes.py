"""The checks that a built-in operator's attributes get from its annotations."""

import numpy as np
import pytest

import rx
from rx import op
from rx.script import R

X = rx.Var("x", R.Tensor((1, 2, 1, 2), "float32"))
REFUSED = [
    ("axis", lambda: op.sum(X, 1.5)),
    ("axis", lambda: op.mean(X, [0, "1"])),
    ("axis", lambda: op.cumsum(X, 0.5)),
    ("axis", lambda: op.quantize(X, X, X, axis=None)),
    ("axis", lambda: op.grad.take_backward(X, X, X, axis=[0])),
    ("in_group", lambda: op.ccl.allreduce(X, in_group="no")),
    ("align_corners", lambda: op.image.affine_grid(X, 2, align_corners="no")),
    ("output_padding", lambda: op.nn.conv2d_transpose(X, X, output_padding=None)),
    ("pad_mode", lambda: op.nn.pad(X, [0] * 8, pad_mode=["reflect"])),
    ("subscripts", lambda: op.einsum([X], None)),
    ("twice", lambda: op.call_packed("f", sinfo_args=R.Object, ty_args=R.Shape)),
]


@pytest.mark.parametrize(("named", "build"), REFUSED)
def test_an_attribute_of_the_wrong_kind_is_refused_by_name(named, build):
    with pytest.raises(rx.Error, match=named):
        build()


@pytest.mark.parametrize("axis", [np.int8(1), np.array(1), np.array([1]), range(1, 2)])
def test_an_axis_has_one_stored_form(axis):
    rx.assert_structural_equal(op.sum(X, axis, 1), op.sum(X, [1], True))


def test_a_causal_mask_of_false_hides_no_key():
    @R.function
    def attend(x: R.Tensor((1, 2, 1, 1), "float32")):
        return R.nn.attention(R.zeros_like(x), x, x, causal_mask=False)

    assert attend(np.float32([1, 3]).reshape(1, 2, 1, 1)).ravel().tolist() == [2, 2]


def test_indices_that_their_dtype_cannot_hold_are_refused_at_the_real_size():
    @R.function
    def order(x: R.Tensor(("n",), "float32")):
        return R.argsort(x, dtype="int8")

    assert order(np.arange(128, dtype="float32"))[-1] == 127
    with pytest.raises(rx.Error, match="128 does not fit in int8"):
        order(np.arange(129, dtype="float32"))


def test_a_stored_program_with_such_indices_opens_and_is_refused_when_it_runs(tmp_path):
    @R.function
    def best(x: R.Tensor((3000,), "float32")):
        return R.topk(x, dtype="float16")

    rx.save(best, tmp_path / "best.rx")
    opened = rx.load(tmp_path / "best.rx")
    with pytest.raises(rx.Error, match="2999 does not fit in float16"):
        rx.run(opened, np.zeros(3000, "float32"))


def test_the_annotations_of_a_users_operator_check_nothing():
    @op.operator("tests.shifted", scalar=lambda x, *, by: x + by)
    def shifted(x, by: "int" = 1):
        return op.make_call(shifted, x, by=by)

    assert shifted(X, 0.5).attrs.by == 0.5
