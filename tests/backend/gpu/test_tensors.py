"""Devices, their targets, and tensors on them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rx
from rx.runtime import empty, tensor


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "int64"])
def test_a_tensor_goes_there_and_back(gpu, shape, dtype):
    data = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape[::-1]).T
    data = data.astype(rx.DataType(dtype).numpy)
    there = tensor(data, gpu)
    assert (there.device, there.shape, there.dtype) == (gpu, shape, dtype)
    others = there.copyto(gpu), tensor(there), there.copyto(empty(shape, dtype, gpu))
    others += there.copyto(empty(shape, dtype)), pickle.loads(pickle.dumps(there))
    there.copyfrom(np.zeros_like(data))
    gpu.sync()
    assert [x.device for x in others] == [gpu, rx.cpu(), gpu, rx.cpu(), gpu]
    assert all(np.array_equal(x.numpy(), data) for x in others) and not there.numpy().any()


def test_a_copy_must_fit(gpu):
    there = tensor(np.arange(3, dtype="int8"), gpu)
    with pytest.raises(rx.ShapeError, match=r"shape \(4,\) into shape \(3,\)"):
        there.copyfrom(empty([4], "int8", gpu))
    with pytest.raises(rx.Error, match="int8"):
        there.copyfrom(np.array([1, 2, 300]))
    with pytest.raises(rx.ShapeError, match="cannot have shape"):
        empty([-1], "int8", gpu)
    assert there.copyfrom(there).numpy().tolist() == [0, 1, 2]


def test_the_cpu_does_not_take_a_tensor_that_is_elsewhere(gpu):
    x = rx.Var("x", rx.TensorStructInfo([2], "float32"))
    there, same = empty([2], "float32", gpu), rx.Function([x], x)
    machine = rx.VirtualMachine(rx.build(same), rx.cpu())
    for use in np.asarray, np.from_dlpack, machine["main"], lambda x: rx.run(same, x):
        with pytest.raises(rx.ArgumentError, match=f"is on {gpu}, but is needed on the CPU"):
            use(there)
    assert rx.const(there).data.device == rx.cpu()


def test_any_thread_can_use_a_device(gpu):
    with ThreadPoolExecutor(3) as pool:
        copies = pool.map(lambda n: tensor(np.full(2, n), gpu).copyto(gpu).numpy()[1], range(9))
        assert list(copies) == list(range(9))


def test_a_target_has_the_limits_of_its_device(gpu):
    target = rx.Target.from_device(gpu)
    assert (target.kind, target.thread_warp_size) == (gpu.type, gpu.warp_size)
    assert target.max_num_threads == gpu.max_threads_per_block >= gpu.max_thread_dimensions[2]
    assert target.max_shared_memory_per_block == gpu.max_shared_memory_per_block >= 16384
    assert ("emulated" in gpu.device_name) == gpu.is_emulated and "\0" not in gpu.device_name
    assert not rx.device(gpu.type, 99).exist


def test_a_tag_has_the_limits_of_its_model():
    target = rx.Target("nvidia/geforce-rtx-2080-ti")
    assert (target.kind, target.arch, target.max_num_threads) == ("cuda", "sm_75", 1024)
    assert target.attrs["max_shared_memory_per_block"] == 49152 and "arch" in target.attrs
    assert rx.Target("nvidia/jetson-nano").attrs["registers_per_block"] == 32768
    assert rx.Target("nvidia/nvidia-a100 -max_num_threads=64").max_num_threads == 64


def test_the_switch_outranks_the_environment(monkeypatch):
    monkeypatch.setenv("RX_EMULATE_GPU", "1")
    assert rx.cuda().is_emulated and rx.opencl().is_emulated and not rx.cpu().is_emulated
    assert not rx.device("metal").exist
    with rx.emulate_gpu(False):
        assert not rx.cuda().is_emulated
    assert rx.cuda().is_emulated
    monkeypatch.setenv("RX_EMULATE_GPU", "yes")
    with pytest.raises(rx.ArgumentError, match="1 or 0"):
        rx.cuda().sync()


@pytest.mark.parametrize("kind", ["cuda", "opencl"])
def test_a_missing_gpu_is_an_error_that_names_it(kind):
    absent = rx.device(kind, 99)
    with rx.emulate_gpu(False):
        for use in absent.sync, lambda: tensor([1], absent), lambda: rx.Target.from_device(absent):
            with pytest.raises(rx.Error, match=f"(?s)no GPU {kind}:99: .*RX_EMULATE_GPU=1"):
                use()


def test_the_builtin_reshape_gives_a_view_on_the_device(gpu):
    flat, reshape = rx.runtime.empty((6,), "int32", gpu), rx.get_global_func("vm.builtin.reshape")
    view = reshape(flat, rx.runtime.ShapeTuple([2, 3]))
    flat.copyfrom(np.arange(6, dtype="int32"))
    assert view.device == gpu and view.numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(rx.Error):
        reshape(flat, rx.runtime.ShapeTuple([7]))
