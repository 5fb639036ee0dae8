"""What programs for TVM's virtual machine count on."""

import numpy as np
import pytest
from support.kernels import kernel

import rx
from rx.script import from_source

SOURCE = """
@I.ir_module
class Module:
    @R.function
    def pair(x: R.Tuple(R.Tensor(dtype="float32"), R.Shape(ndim=1))):
        return x[1]

    @R.function
    def is_zero(x: R.Tensor((1,), "float32")):
        test = R.call_pure_packed("test.vm.equal_zero", x, sinfo_args=R.Tensor((1,), "float32"))
        if test:
            answer = R.prim_value(1)
        else:
            answer = R.prim_value(0)
        return answer

    @R.function
    def mistyped(x: R.Tensor((1,), "float32")):
        return R.call_pure_packed("test.vm.equal_zero", x, sinfo_args=R.Tensor((1,), "float32"))

    @R.function
    def sample(p: R.Tensor((2, 3), "float32"), u: R.Tensor((2, 1), "float32")):
        return R.call_pure_packed(
            "vm.builtin.multinomial_from_uniform", p, u, sinfo_args=R.Tensor((2, 1), "int64")
        )
"""
ONE = np.ones(1, "float32")


@pytest.fixture
def vm(tvm):
    tvm.relax.testing.vm.move  # Registers the functions.
    return rx.VirtualMachine(tvm.compile(from_source(SOURCE)), tvm.cpu())


@pytest.mark.parametrize(
    ("argument", "error"),
    [
        (([], (1,)), TypeError),
        ((1.0, (1,)), TypeError),
        ((ONE, [1]), TypeError),
        (ONE, TypeError),
        ((ONE,), ValueError),
        ((ONE, (1, 2)), ValueError),
    ],
)
def test_bad_arguments(vm, argument, error):
    assert vm["pair"]((ONE, (3,))) == (3,)
    with pytest.raises(error, match="`x`"):
        vm["pair"](argument)


def test_a_packed_result_is_checked_unless_it_is_only_a_condition(vm):
    assert [vm["is_zero"](x) for x in (ONE, ONE * 0)] == [0, 1]
    with pytest.raises(ValueError, match="must be float32"):
        vm["mistyped"](ONE)


def test_sampling(vm):
    picked = vm["sample"](np.float32([[0.5, 0.25, 0.25]] * 2), np.float32([[0.1], [0.8]]))
    assert picked.numpy().tolist() == [[0], [2]]


def test_comparing_with_another_build(tvm):
    from tvm.relax.testing.lib_comparator import LibCompareVMInstrument

    def machine(formula):
        bb, x = rx.BlockBuilder(), rx.Var("x", rx.TensorStructInfo((1,), "float32"))
        func = kernel(f"B[0] = {formula}", A="float32[1]", B="float32[1]")
        with bb.function("main", [x]):
            bb.emit_func_output(rx.call_tir(bb.add_func(func, "f"), [x], x.struct_info))
        return rx.VirtualMachine(rx.build(bb.get()), rx.cpu())

    vm, same, other = map(machine, ["A[0] * 2", "A[0] + A[0]", "A[0] * 3"])
    vm.set_instrument(LibCompareVMInstrument(same.module.imports[0], rx.cpu()))
    assert vm["main"](ONE).numpy() == 2
    vm.set_instrument(LibCompareVMInstrument(other.module.imports[0], rx.cpu()))
    with pytest.raises(AssertionError, match="in `f`"):
        vm["main"](ONE)
