"""Arrays whose bits are not their numbers, or that NumPy cannot read or make."""

import numpy as np
import pytest
from support.kernels import kernel

import rx
from rx.script import R, T

COPY = "for i in range(n):\n  B[i] = A[i]"


@R.function
def bits(x: R.Tensor((2,), "float32")):
    return R.memory.view(x, R.shape([2]), R.dtype("int32"))


def test_the_other_byte_order_is_read_by_its_numbers_and_never_written():
    x = np.float32([1, -2])
    swapped = x.astype(x.dtype.newbyteorder())
    assert rx.run(bits, swapped).tolist() == x.view("int32").tolist()
    with pytest.raises(rx.ArgumentError, match="read-only"):
        rx.run(kernel(COPY, A="float32[n]", B="float32[n]"), x, swapped)


def test_a_torch_tensor_that_is_negated_lazily_keeps_its_sign():
    torch = pytest.importorskip("torch")
    negated = (torch.ones(2) * 1j).conj().imag
    assert negated.is_neg() and rx.runtime.tensor(negated).numpy().tolist() == [-1, -1]


def test_a_built_kernel_takes_the_torch_tensors_that_a_run_does():
    torch = pytest.importorskip("torch")
    lib = rx.build(kernel(COPY, A="bfloat16[n]", B="bfloat16[n]"))
    a = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    lib(a, b := torch.zeros(2, dtype=torch.bfloat16))
    assert b.tolist() == [1, 1]
    for unreadable in torch.ones(2).to_sparse(), torch.ones(2, device="meta"):
        with pytest.raises(rx.UnsupportedError, match="dense tensor that is on the CPU"):
            rx.run(bits, unreadable)


@pytest.mark.parametrize("shape", [3, [-1], [1 << 40] * 2])
def test_an_impossible_shape_is_an_error(shape):
    with pytest.raises(rx.Error, match="shape"):
        rx.runtime.empty(shape)


def test_a_tiny_scalar_must_be_the_one_that_is_stated():
    @R.function
    def main(x: R.Prim(value=T.float64(1e-9))):
        return x

    assert rx.run(main, 1e-9) == 1e-9
    with pytest.raises(rx.RunError, match="must be 1e-09"):
        rx.run(main, 5e-9)
