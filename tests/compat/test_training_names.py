"""What TVM's tests of gradients and training lean on."""

import numpy as np
import pytest

import rx
from rx.compat._testing import check_numerical_grads


def test_numerical_gradients_tell_right_from_wrong():
    x = np.linspace(-1, 2, 6, dtype="float32").reshape(2, 3)

    def cubes(a):
        return (a**3).sum()

    check_numerical_grads(cubes, [x], [3 * x**2])
    check_numerical_grads(cubes, {"a": x}, {"a": 3 * x**2}, delta=0.5, rtol=1e-4, atol=1e-4)
    for wrong in (2 * x**2, x * np.nan, 3 * x.T**2):
        with pytest.raises(AssertionError, match="input 0"):
            check_numerical_grads(cubes, [x], [wrong])


def test_tvms_modules_have_the_names(tvm):
    from tvm.relax.training import SetupTrainer, loss
    from tvm.relax.training.optimizer import Adam
    from tvm.relax.training.utils import register_te_gradient

    assert SetupTrainer is rx.training.SetupTrainer and loss.L1Loss is rx.training.loss.L1Loss
    assert Adam is rx.training.optimizer.Adam
    assert register_te_gradient is rx.training.register_te_gradient
