"""Kernels on a GPU: statements, faults, names, limits and files."""

import os
import re
from functools import partial
from itertools import pairwise, product

import numpy as np
import pytest
from support.gpus import build, call
from support.kernels import kernel
from support.random_kernels import SHAPES, Program
from support.sweep import SWEEP, in_sweep

import rx
from rx import tir
from rx.runtime import empty, tensor
from rx.script import T

THREADS = 'for tx in T.thread_binding(8, thread="threadIdx.x"):'
BLOCKS = 'for bx in T.thread_binding(2, thread="blockIdx.x"):'
PARAMS = {"A": "int32[n]", "B": "int32[n]", "k": "int32"}

# Each is run for several values of `k`, and does what the reference executor does.
CASES = {
    "gather": """
        for i in range(n):
            B[i] = A[A[i] + k]""",
    "divide": """
        for i in range(n):
            B[i] = T.if_then_else(A[i] > 3, 100 // (A[i] - k), 0)""",
    "share": """
        for i in range(n):
            B[i] = A[i] % (k * 2)""",
    "scan": """
        total = 0
        for i in range(n):
            total += A[i]
            B[i] = total
            assert total < 1000 * k, "too much\"""",
    "search": """
        for i in range(n):
            B[i] = 1
            if A[i] == k:
                return i
        return T.int64(-1)""",
    "rotate": f"""
        {BLOCKS}
            {THREADS}
                S = T.alloc_buffer([8], "int32", scope="shared")
                own = A[bx * 8 + tx]
                S[tx] = own
                T.tvm_storage_sync("shared")
                B[bx * 8 + tx + k // 9] = S[(tx + 1) % 8] - own + A[own + k % 9]""",
    "steps": f"""
        for step in range(k):
            if A[step] > 2:
                {THREADS}
                    B[tx] = B[tx] * 2 + step""",
    "settle": f"""
        {THREADS}
            S = T.alloc_buffer([1], "int32", scope="shared")
            at = 0
            while A[at + k * 4] != 15:
                if tx == 0:
                    S[0] = at
                T.tvm_storage_sync("shared")
                at = S[0] + 1
                T.tvm_storage_sync("shared")
            B[tx] = at""",
    "vectors": f"""
        {THREADS}
            B[T.Ramp(tx * 2, 1, 2)] = A[T.Ramp(tx + k, 2, 2)] * T.Broadcast(k, 2)""",
    "histogram": """
        for i in range(n):
            counts = T.alloc_buffer([n], "int32")
            for j in range(i):
                counts[A[j] % 4] = counts[A[j] % 4] + 1
            B[i] = counts[k % 4]""",
    "large": f"""
        {THREADS}
            L = T.alloc_buffer([20000], "int32")
            L[A[k] * 1000] = tx
            L[19999] = k
            B[tx] = L[A[k] * 1000] + L[19999]""",
}


def outcome(run, k):
    a, b = np.arange(16, dtype="int32") * 5 % 16, np.zeros(16, "int32")
    try:
        return run(a, b, k), b.tolist()
    except rx.Error as error:
        return type(error), re.sub(r"index \d+", "index", error.message), error.span.line


@pytest.fixture
def unaudited(monkeypatch):
    """The device itself is to meet each fault, and not a run on NumPy before it."""
    monkeypatch.setattr("rx.backend.Executable._audit", lambda *args: None)


def test_statements_and_faults(gpu, unaudited):
    names = list(CASES) if SWEEP or gpu.type == "cuda" else ["gather", "rotate"]
    names = names[:1] if gpu.is_emulated and not SWEEP else names
    mod = rx.IRModule(
        {name: kernel(CASES[name], **PARAMS).without_attr("global_symbol") for name in names}
    )
    lib = build(mod, gpu)
    for name in names:
        for k in 0, 1, 5, 9:
            expected = outcome(lambda *args: rx.run(mod[name], *args), k)  # noqa: B023
            assert outcome(lambda *args: call(lib[name], gpu, *args), k) == expected, (name, k)  # noqa: B023


@in_sweep
def test_random_loop_programs(real):
    params = {name: f"int64[{shape}]" for name, shape in SHAPES.items()}
    texts = {f"f{n}": Program(n).text for n in range(12 * int(os.environ.get("RX_FUZZ", 1)))}
    kernels = {n: kernel(text, **params).with_attr("global_symbol", n) for n, text in texts.items()}
    lib = build(rx.IRModule(kernels), real)

    def result(run, n, m):
        arrays = [np.random.default_rng(0).integers(-3, 4, s) for s in [(n, m), (m, n), n * m]]
        try:
            run(*arrays)
        except (rx.BoundsError, rx.RunError):
            return None
        return [array.tolist() for array in arrays]

    for (name, func), sizes in product(kernels.items(), [(3, 5), (1, 4), (2, 0)]):
        got = result(partial(call, lib[name], real), *sizes)
        assert got == result(partial(rx.run, func), *sizes), texts[name]


@in_sweep
def test_a_fault_writes_nothing_outside(gpu, unaudited):
    """The kernel gets the middle of a larger block."""
    lib = build(kernel(CASES["rotate"], **PARAMS), gpu)
    whole = tensor(np.full(48, 7, "int32"), gpu)
    middle = type(whole)(whole.array.view(64, [16], np.dtype("int32")))
    with pytest.raises(rx.BoundsError, match="writes `B`, whose axis 0 has size 16"):
        lib(empty([16], "int32", gpu), middle, 9 * 4)
    assert (whole.numpy()[:16] == 7).all() and (whole.numpy()[32:] == 7).all()
    if not gpu.is_emulated:
        with pytest.raises(rx.UnsupportedError, match="views that overlap"):
            lib(middle, middle, 0)


@in_sweep
def test_arguments_that_share_memory_keep_the_order_of_the_loops(gpu):
    func = kernel("for i in range(n):\n  B[i] = A[n - 1 - i] + 1", A="int32[n]", B="int32[n]")
    lib, there, here = (
        build(func, gpu),
        tensor(np.arange(600, dtype="int32"), gpu),
        np.arange(600, dtype="int32"),
    )
    with pytest.warns(RuntimeWarning, match="one thread, since its arguments share memory"):
        lib(there, there)
    rx.run(func, here, here)
    assert there.numpy().tolist() == here.tolist() and "one thread" in lib.stats()


@in_sweep
def test_scalars_sizes_and_narrow_sums(gpu):
    body = """
        for i in range(n):
            B[i] = T.float16(0)
            for j in range(m):
                B[i] = B[i] + A[i, j] * T.if_then_else(flag, scale, T.float16(0))"""
    func = kernel(body, A="float16[n, m]", B="float16[n]", flag="bool", scale="float16")
    lib = build(func, gpu)
    for n, m in (300, 4100), (0, 3), (2, 0):
        result = np.ones(n, "float16")
        call(lib, gpu, np.ones((n, m), "float16"), result, True, 0.5)
        assert (result == m / 2).all()


def test_no_name_breaks_out_of_the_text(real):
    names = [
        "float4",
        "kernel",
        "x; } //",
        "rx_fault",
        "NAN",
        "expf",
        "exp",
        "é",
        "",
        "1",
        "__a",
        "a",
    ]
    names += ["threadIdx", "cl_khr_fp64", "a\\", "get_local_id", "class", "M_PI", "a" * 300] * 2
    buffers = [tir.Buffer([1], "float32", name) for name in names]
    stores = [tir.BufferStore(b, tir.exp(a[0] * 0) + a[0], [0]) for a, b in pairwise(buffers)]
    check = tir.AssertStmt(buffers[0][0] >= 0, '"); /* \\')
    body = tir.For(
        tir.Var("for", "int32"),
        0,
        1,
        tir.ForKind.THREAD_BINDING,
        tir.stmt_seq(check, *stores),
        "threadIdx.x",
    )
    lib = build(rx.IRModule({"*/ enqueue": tir.PrimFunc(buffers, body)}), real)
    arrays = [np.zeros(1, "float32") for _ in names]
    call(lib, real, *arrays)
    assert [x[0] for x in arrays] == list(range(len(names)))


ADD = kernel("for i in range(1000):\n  C[i] = A[i] + B[i]", **dict.fromkeys("ABC", "float32[1000]"))


@pytest.mark.parametrize(
    ("target", "thread"), [("opencl", "get_local_id(0)"), ("cuda", "threadIdx.x")]
)
def test_building_needs_no_device_and_shows_plain_text(target, thread, tmp_path):
    lib = rx.build(ADD, target)
    text = lib.source()
    assert (
        thread in text and "rx_" not in text and re.search(r"C\[(.*)\] = A\[\1\] \+ B\[\1\];", text)
    )
    assert lib.imported_modules[0].get_source() == lib.mod.imports[0].inspect_source() == text
    assert "thread_binding" in lib.source("kernel") and "lower_for_gpu" in lib.lowering_steps()
    lib.export_library(tmp_path / "add.so")
    assert rx.runtime.load_module(tmp_path / "add.so").source() == text


def test_the_default_schedule_gives_threads_to_any_symbolic_box():
    body = "for i, j, k in T.grid(n, m + 6, p + 6):\n  B[i, j, k] = A[i] + T.int8(1)"
    lib = rx.build(kernel(body, A="int8[n]", B="int8[n, m + 6, p + 6]"), "cuda")
    assert "threadIdx.x" in lib.source() and "one thread" not in lib.stats()
    scan = kernel("for i in range(1, n):\n  A[i] = A[i - 1] + A[i]", A="int8[n]")
    assert "`f` has loops that run on one thread" in rx.build(scan, "cuda").stats()


def test_nvrtc_compiles_for_the_architecture_of_a_tag():
    pytest.importorskip("cuda.bindings")
    assert ".target sm_86" in rx.build(ADD, "nvidia/geforce-rtx-3070").source("ptx")
    with pytest.raises(rx.UnsupportedError, match="not for sm_37"):
        rx.build(ADD, "nvidia/tesla-k80").source("ptx")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("nvidia/geforce-rtx-2080-t", "did you mean `nvidia/geforce-rtx-2080-ti`"),
        ("cuda -max_num_thread=64", "did you mean `max_num_threads`"),
        ("cuda -max_num_threads=many", "must be a positive integer"),
        ("vulkan", "export the module"),
    ],
)
def test_a_wrong_target_is_refused(target, message):
    with pytest.raises(rx.Error, match=message):
        rx.build(ADD, target)


def test_a_launch_beyond_the_limits_is_refused(gpu):
    body = 'for i in T.thread_binding({}, thread="threadIdx.x"):\n  A[i] = 1'
    with pytest.raises(rx.UnsupportedError, match="2000 threads in a block"):
        rx.build(kernel(body.format(2000), A="int8[2000]"), gpu.type)
    with pytest.raises(rx.UnsupportedError, match="2000 threads in a block"):
        rx.build(kernel(body.format("n"), A="int8[n]"), gpu.type)(empty([2000], "int8", gpu))


@in_sweep
def test_more_shared_memory_than_a_kernel_can_declare(gpu):
    body = f"""
        {THREADS}
            S = T.alloc_buffer([3], "int8", scope="shared")
            W = T.alloc_buffer([8000], "float64", scope="shared.dyn")
            if tx < 3:
                S[tx] = T.int8(tx)
            W[7999 - tx] = T.float64(tx)
            T.tvm_storage_sync("shared")
            A[tx] = W[7992 + tx] + T.float64(S[tx % 3])"""
    func, result = kernel(body, A="float64[8]"), np.zeros(8)
    with pytest.raises(rx.UnsupportedError, match="64003 bytes of shared memory"):
        rx.build(func, gpu.type)
    call(rx.build(func, f"{gpu.type} -max_shared_memory_per_block=65536"), gpu, result)
    assert result.tolist() == [7 - n + n % 3 for n in range(8)]


def test_timing_and_wrong_devices(gpu):
    lib, here = build(ADD, gpu), np.ones(1000, "float32")
    a, b, c = (tensor(here, gpu) for _ in "abc")
    times = lib.time_evaluator(lib.entry_name, gpu, number=2)(a, b, c)
    assert times.mean > 0 and (c.numpy() == 2).all()
    assert (
        times.emulated
        == gpu.is_emulated
        == ("emulated" in str(times))
        == ("emulated" in lib.stats())
    )
    with pytest.raises(
        rx.ArgumentError, match=f"`B` of `f` is on cpu:0, but must be on {gpu.type}"
    ):
        lib(a, here, c)
    with pytest.raises(rx.ShapeError, match="must be 1000, but it is 3"):
        lib(a, b, empty([3], "float32", gpu))
    with pytest.raises(rx.ArgumentError, match="cannot run on cpu:0"):
        lib.time_evaluator("f", rx.cpu())
    with pytest.raises(rx.ArgumentError, match="is needed on the CPU"):
        rx.build(ADD)(a, b, c)
    with pytest.raises(rx.ArgumentError, match=f"is on .*{gpu}, but must be on"):
        rx.build(ADD, "opencl" if gpu.type == "cuda" else "cuda")(a, b, c)


def test_the_host_computes_between_launches(gpu):
    def double(tensor):
        np.asarray(tensor)[0] *= 2
        return 1

    rx.register_func("test.double", double, override=True)

    @T.prim_func
    def kernel(A: T.Buffer((4,), "int32")) -> T.int32:
        while A[0] < 10:
            for t in T.thread_binding(4, thread="threadIdx.x"):
                A[t] += t + 1
            index = T.call_packed("test.double", A.data)
            A[A[index] % 2 + 2] = T.call_packed("test.double", A.data) + A[2]
        return A[0]

    a = np.zeros(4, "int32")
    assert call(build(kernel, gpu), gpu, a) == 20
    assert a.tolist() == [20, 4, 8, 8]
