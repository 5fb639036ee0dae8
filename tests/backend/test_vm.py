from importlib import import_module

import numpy as np
import pytest

import rx
from rx.script import from_source

SOURCE = """
@I.ir_module
class Module:
    @T.prim_func
    def double(a: T.handle, b: T.handle):
        n, m = T.int64(), T.int64()
        A, B = T.match_buffer(a, (n, m)), T.match_buffer(b, (n, m))
        for i, j in T.grid(n, m):
            B[i, j] = A[i, j] * 2

    @R.function
    def main(x: R.Tensor(("n", "m"), "float32"), y: R.Tensor(("m", "n"), "float32")):
        n, m = T.int64(), T.int64()
        z = R.call_tir(Module.double, (R.permute_dims(x),), R.Tensor((m, n), "float32"))
        return R.permute_dims(R.subtract(z, y))

    @R.function
    def parts(x: R.Tensor(("n",), "int64"), k: R.Prim("int64")):
        n = T.int64()
        return (x, (R.shape([n, 2]), k), R.const([1, 2]))

    @R.function
    def total(n: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
        if R.equal(n, R.const(0)):
            r = n
        else:
            r = R.add(n, Module.total(R.subtract(n, R.const(1))))
        return r

    @R.function(private=True)
    def adder(x: R.Tensor((2,), "float32")):
        @R.function
        def add(y: R.Tensor((2,), "float32")):
            return R.add(x, y)

        return add

    @R.function
    def applies(f: R.Callable([R.Tensor((2,))], R.Tensor((2,))), x: R.Tensor((2,))):
        return f(x)

    @R.function
    def discards(x: R.Tensor((2,), "float32"), y: R.Tensor((2,), "float32")):
        unused = R.call_pure_packed("test.vm.identity", x, y, sinfo_args=R.Tensor((2,), "float32"))
        return y

    @R.function
    def calls_back(x: R.Tensor((2,), "float32")):
        return R.call_dps_packed("tests.vm.negate", (x,), R.Tensor((2,), "float32"))
"""
X = np.arange(6, dtype="float32").reshape(2, 3)
Y = np.ones((3, 2), "float32")


@pytest.fixture(scope="module")
def executable():
    return rx.build(from_source(SOURCE), "llvm")


@pytest.fixture
def vm(executable):
    return rx.VirtualMachine(executable, rx.runtime.cpu())


def test_kernels_mix_with_operators(vm):
    result = vm["main"](X, rx.runtime.tensor(Y))
    np.testing.assert_array_equal(result.numpy(), 2 * X - 1)
    assert np.asarray(result).flags.c_contiguous


def test_values_of_every_kind_and_no_copies(vm):
    x = np.arange(3)
    same, (shape, k), constant = vm["parts"](x, 5)
    assert np.asarray(same) is x
    assert vm["parts"](same, 5)[0] == same != rx.runtime.tensor(x)
    assert (type(shape), shape, k) == (rx.runtime.ShapeTuple, (3, 2), 5)
    constant[0] = 9
    assert vm["parts"](x, 5)[2].numpy().tolist() == [1, 2]


def test_dlpack_producer(vm):
    torch = pytest.importorskip("torch")
    x = torch.arange(3)
    assert torch.from_dlpack(vm["parts"](x, 0)[0]).data_ptr() == x.data_ptr()


def test_recursion_and_closures(vm):
    assert vm["total"](np.array(100, "int32")).numpy() == 5050
    closure = vm["adder"](X[0, :2])
    assert vm.invoke_closure(closure, Y[0]).numpy().tolist() == [1, 2]


def test_callback_receives_tensors(vm):
    rx.register_func("tests.vm.negate", lambda x, out: out.copyfrom(-x.numpy()))
    try:
        assert vm["calls_back"](Y[0]).numpy().tolist() == [-1, -1]
    finally:
        rx.remove_global_func("tests.vm.negate")


def test_function_as_an_argument(vm):
    assert vm["applies"](lambda x: x.numpy() * 3, Y[0]).numpy().tolist() == [3, 3]


def test_unused_packed_call_still_runs(vm):
    import_module("rx.compat._testing_vm")
    assert vm["discards"](Y[0], np.zeros(2, "float32")).numpy().tolist() == [1, 1]


def test_stateful_calls(vm):
    with pytest.raises(ValueError, match="set_input"):
        vm.invoke_stateful("main")
    with pytest.raises(ValueError, match="no parameter `z`"):
        vm.set_input("main", X, z=Y)
    vm.set_input("main", Y, x=X)
    with pytest.raises(ValueError, match="invoke_stateful"):
        vm.get_outputs("main")
    vm.invoke_stateful("main")
    np.testing.assert_array_equal(vm.get_outputs("main"), 2 * X - 1)


def test_saved_functions_and_timing(vm):
    vm.save_function("main", "saved", X, y=Y)
    vm.save_function("main", "silent", X, Y, include_return=False)
    np.testing.assert_array_equal(vm["saved"](), 2 * X - 1)
    assert vm["silent"]() is None
    timing = vm.time_evaluator("saved", rx.cpu(), number=2, repeat=3)()
    assert len(timing.results) == 3
    assert timing.min <= timing.median <= timing.max


def test_instrument_sees_and_skips_calls(vm):
    seen = []
    vm.set_instrument(lambda func, name, before, result, *args: seen.append((name, before)))
    vm["main"](X, Y)
    assert seen[:2] == [("double", True), ("double", False)]
    vm.set_instrument(lambda *args: rx.VMInstrumentReturnKind.SKIP_RUN)
    assert vm["calls_back"](Y[0]).shape == (2,)


def test_saving_and_loading(executable, tmp_path):
    path = tmp_path / "model.so"
    executable.export_library(path)
    loaded = rx.runtime.load_module(path)
    assert loaded.as_text() == executable.as_text()
    np.testing.assert_array_equal(rx.VirtualMachine(loaded, rx.cpu())["main"](X, Y), 2 * X - 1)
    rx.save(executable.ir_module, path)
    with pytest.raises(ValueError, match="not an executable"):
        rx.runtime.load_module(path)
    path.write_bytes(b"\x7fELF\xff")
    with pytest.raises(ValueError, match="no saved module"):
        rx.runtime.load_module(path)


def test_params_are_bound():
    vm = rx.VirtualMachine(rx.build(from_source(SOURCE), params={"k": 7}), rx.cpu())
    assert vm["parts"](np.arange(3))[1][1] == 7


def test_gpu_target_gets_one_line():
    with pytest.raises(rx.UnsupportedError, match=r"\A[^\n]*metal[^\n]*export[^\n]*\Z"):
        rx.build(from_source(SOURCE), "metal")


def test_unknown_function(vm):
    with pytest.raises(AttributeError, match="did you mean `main`"):
        vm["mian"]
