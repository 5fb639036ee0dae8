"""Whole programs on a GPU."""

import warnings

import numpy as np
import pytest
from support import corpus
from support.gpus import build
from support.sweep import in_sweep

import rx
from rx.runtime import empty, tensor
from rx.script import from_source

X = np.arange(-3, 9, dtype="float32").reshape(3, 4)


def module(body, x='R.Tensor(("n", 4), "float32")', head="", pure=True):
    lines = "\n        ".join(
        line.strip(" ") if "\n" not in body else line[8:] for line in body.strip("\n").splitlines()
    )
    return from_source(
        f"@I.ir_module\nclass M:\n    {head}\n    @R.function(pure={pure})\n"
        f"    def main(x: {x}):\n        n = T.int64()\n        {lines}"
    )


@pytest.fixture
def transfers(gpu, monkeypatch):
    """The direction and the size of each copy between the host and the device."""
    driver, log = empty([1], "int8", gpu).array.driver, []
    for name in "read", "write":

        def spy(block, offset, data, name=name, copy=getattr(driver, name)):  # noqa: B008
            log.append((name, len(data)))
            copy(block, offset, data)

        monkeypatch.setattr(driver, name, spy)
    return log


def test_values_stay_on_the_device_and_constants_go_there_once(gpu, transfers):
    mod = module("""
        y = R.matmul(x, R.const([[1, 2], [3, 4], [5, 6], [7, 8]], "float32"))
        return R.reshape(R.nn.relu(y), (n * 2,)), R.shape_of(y)""")
    lib, x = build(mod, gpu), tensor(X, gpu)
    machine = rx.VirtualMachine(lib, gpu)
    transfers.clear()
    results = [machine["main"](x) for _ in range(2)]
    assert transfers == [("write", 32)]
    assert results[1][0].device == gpu and results[1][1] == (3, 2)
    np.testing.assert_array_equal(results[1][0].numpy(), rx.run(mod, X)[0])
    assert "CPU" not in lib.stats() and "one thread" not in lib.stats()


def test_a_tensor_or_a_device_of_the_wrong_kind_is_refused(gpu):
    lib = build(module("return x"), gpu)
    machine = rx.VirtualMachine(lib, [gpu, rx.cpu()])
    for here in X, tensor(X):
        with pytest.raises(rx.ArgumentError, match=f"`x` is on cpu:0, but must be on .*{gpu}"):
            machine["main"](here)
    with pytest.raises(rx.RunError, match="dimension 1 of `x` is 3"):
        machine["main"](tensor(X.T, gpu))
    with pytest.raises(rx.ArgumentError, match="cannot run on cpu:0"):
        rx.VirtualMachine(lib, rx.cpu())
    with pytest.raises(rx.UnsupportedError, match="built for the CPU"):
        rx.VirtualMachine(rx.build(module("return x")), gpu)
    machine.set_input("main", X)  # As in TVM, this one copies.
    machine.invoke_stateful("main")
    assert machine.get_outputs("main").device == gpu
    assert machine.time_evaluator("main", gpu)(tensor(X, gpu)).emulated == gpu.is_emulated


def test_an_operator_without_a_kernel_says_that_it_ran_on_the_cpu(gpu):
    lib = build(module("return R.unique(x)"), gpu)
    machine = rx.VirtualMachine(lib, gpu)
    with pytest.warns(RuntimeWarning, match="unique` has no kernel, and ran on the CPU"):
        result = machine["main"](tensor(X // 4, gpu))
    assert result.device == gpu and result.numpy().tolist() == [-1, 0, 1, 2]
    assert "unique` has no kernel" in lib.stats()


def test_registered_functions_get_tensors_on_the_device(gpu):
    seen = []

    @rx.register_func("test.double", override=True)
    def double(x, out):
        seen.extend([x.device, out.device])
        out.copyfrom(x.numpy() * 2)

    mod = module('return R.call_dps_packed("test.double", (x,), R.Tensor((n, 4), "float32"))')
    machine = rx.VirtualMachine(build(mod, gpu), gpu)
    machine.set_instrument(lambda f, name, before, result, x, out: seen.append(x.device))
    np.testing.assert_array_equal(machine["main"](tensor(X, gpu)).numpy(), X * 2)
    assert seen == [gpu] * 4


PROGRAMS = {
    "branch": """
        if R.sum(x) > R.const(0, "float32"):
            y = R.negative(x)
        else:
            y = x
        return y, R.const([1, 2])""",
    "shapes": """
        R.assert_op(R.sum(x) > R.const(0, "float32"))
        return R.add(R.shape_to_tensor(R.shape_of(x)), R.const(1, "int64"))""",
    "view": """
        y = R.memory.view(x, R.shape([2]), R.dtype("int32"), R.prim_value(20))
        return R.add(y, y), y""",
    "stages": "return R.nn.softmax(x), R.cumsum(x, axis=1), R.sort(-x), R.argmax(x), R.split(x, 2, 1)",
}


@in_sweep
@pytest.mark.parametrize(
    ("name", "pipeline"), [*((name, "default") for name in PROGRAMS), ("view", "default_build")]
)
def test_programs_give_what_they_do_on_the_cpu(gpu, name, pipeline, tmp_path):
    mod = module(PROGRAMS[name], pure=False)
    build(mod, gpu, relax_pipeline=pipeline).export_library(tmp_path / "lib")
    machine = rx.VirtualMachine(rx.runtime.load_module(tmp_path / "lib"), gpu)

    def compare(got, expected):
        if isinstance(expected, tuple):
            return [compare(*pair) for pair in zip(got, expected, strict=True)]
        assert got.device == gpu
        return np.testing.assert_allclose(got.numpy(), expected, rtol=1e-5)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if name == "stages" else "error")
        compare(machine["main"](tensor(X, gpu)), rx.run(mod, X))


@in_sweep
def test_a_program_puts_its_tensors_where_it_says(gpu):
    head = f'I.module_global_infos({{"vdevice": [I.vdevice("llvm"), I.vdevice("{gpu.type}")]}})'
    body = f"""
        y = R.to_vdevice(R.add(x, x), "{gpu.type}")
        z = R.multiply(y, y)
        return z, R.to_vdevice(z, "llvm")"""
    mod = module(body, 'R.Tensor(("n", 4), "float32", "llvm")', head)
    there, here = rx.VirtualMachine(build(mod, gpu), [rx.cpu(), gpu])["main"](X)
    assert (there.device, here.device) == (gpu, rx.cpu())
    np.testing.assert_array_equal(here.numpy(), 4 * X * X)


@in_sweep
def test_a_module_with_planned_memory(gpu):
    machine = rx.VirtualMachine(build(from_source(corpus.source("mlp_planned")), gpu), gpu)
    result = machine["main"](*(tensor(x, gpu) for x in corpus.arguments("mlp_planned")))
    corpus.assert_reference_outputs("mlp_planned", result.numpy())


@in_sweep
def test_a_model_is_jitted_for_a_device(gpu):
    model, spec = rx.nn.Linear(4, 2), {"forward": {"x": rx.nn.spec.Tensor([3, 4], "float32")}}
    model.weight.data, model.bias.data = X[:2], X[0, :2]
    result = model.jit(spec, gpu, out_format="numpy")["forward"](X)
    np.testing.assert_array_equal(result, X @ X[:2].T + X[0, :2])


REVERSING = """@T.prim_func(private=True)
    def add(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
        for i in range(4):
            A[i] += B[3 - i] + 1"""
IN_PLACE = 'R.call_tir_inplace(M.add, ({}), [0], R.Tensor((4,), "int32"))'


def test_a_write_passes_through_a_view_at_any_byte(gpu):
    body = f"""
        view = R.memory.view(x, R.shape([4]), relative_byte_offset=2)
        return {IN_PLACE.format("view, R.ones_like(view)")}, x"""
    mod, x = module(body, 'R.Tensor((6,), "int32")', REVERSING, pure=False), np.zeros(6, "int32")
    _, result = rx.VirtualMachine(build(mod, gpu), gpu)["main"](tensor(x, gpu))
    assert result.numpy().tolist() == [2 << 16] * 4 + [0, 0]


@pytest.mark.filterwarnings("ignore:.*has no kernel")
def test_views_of_what_the_host_made_are_not_taken_for_separate_tensors(gpu):
    body = f"""
        y = R.sort(x)
        return {IN_PLACE.format("y, R.memory.view(y, R.shape([4]))")}"""
    mod = module(body, 'R.Tensor((4,), "int32")', REVERSING, pure=False)
    with pytest.raises(rx.UnsupportedError, match="gets a view of it too"):
        rx.VirtualMachine(build(mod, gpu), gpu)["main"](tensor(np.int32([3, 1, 2, 0]), gpu))
