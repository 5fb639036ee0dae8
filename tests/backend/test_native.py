"""What only native code has: compiling, caching, threads and lone kernels."""

import ml_dtypes
import numpy as np
import pytest
from support import corpus
from support.kernels import kernel, run_native

import rx
from rx.backend import _llvm
from rx.script import from_source

pytest.importorskip("llvmlite")

INCREMENT = "for i in range(n):\n  B[i] = A[i] + 1"


def gather(table):
    body = f"for i in range(n):\n  out[i] = {table}[ids[i]]"
    return kernel(body, **{table: "int32[m]"}, ids="int32[n]", out="int32[n]")


def test_equal_kernels_share_code_but_keep_their_names(compiled):
    for name, size in (("premières", 3), ("second", 9)):
        table, out = np.arange(size, dtype="int32"), np.zeros(2, "int32")
        lib = rx.build(gather(name))
        lib(table, np.array([2, 1], "int32"), out)
        assert out.tolist() == [2, 1]
        with pytest.raises(IndexError, match=f"index {size} .*`{name}`"):
            lib(table, np.array([0, size], "int32"), out)
    assert len(compiled) == 1
    assert "premi" not in compiled[0]


def test_proved_indices_are_not_checked(compiled):
    body = "for i in range(n + 2):\n  B[i] = T.if_then_else(0 < i and i <= n, A[i - 1], 0)"
    out = np.ones(5, "int32")
    run_native(kernel(body, A="int32[n]", B="int32[n + 2]"), np.full(3, 7, "int32"), out)
    assert out.tolist() == [0, 7, 7, 7, 0]
    assert "icmp uge" not in compiled[0]


def test_checked_covers_what_cannot_be_proved(compiled):
    func = kernel("for i in range(n):\n  for j in range(i):\n    A[i - j] += 1", A="int32[n]")
    for checked in (False, True):
        a = np.zeros(4, "int32")
        rx.build(func, checked=checked)(a)
        assert a.tolist() == [0, 3, 2, 1]
        assert ("icmp uge" in compiled[-1]) == checked


def test_error_in_another_thread(monkeypatch):
    monkeypatch.setenv("RX_NUM_THREADS", "3")
    ids = np.arange(1 << 20, dtype="int32") % 5
    lib, out = rx.build(gather("table")), np.zeros_like(ids)
    lib(np.arange(5, dtype="int32"), ids, out)
    np.testing.assert_array_equal(out, ids)
    ids[-1] = 77
    with pytest.raises(IndexError, match="index 77"):
        lib(np.arange(5, dtype="int32"), ids, out)


def test_lone_kernel_refuses_a_wrong_layout():
    lib, a = rx.build(kernel(INCREMENT, A="float32[n]", B="float32[n]")), np.zeros(8, "float32")
    with pytest.raises(ValueError, match="`A`.* must be contiguous"):
        lib(a[::2], np.zeros(4, "float32"))
    out = rx.runtime.empty([8])
    lib["f"](rx.runtime.tensor(a), out)
    assert out.numpy().tolist() == [1] * 8
    assert len(lib.time_evaluator(lib.entry_name, rx.cpu(), 2, 3)(a, out).results) == 3


def test_dtype_without_native_code_runs_on_numpy():
    lib = rx.build(kernel(INCREMENT, A="float8_e4m3fn[n]", B="float8_e4m3fn[n]"))
    a, b = (np.arange(4).astype(ml_dtypes.float8_e4m3fn) for _ in range(2))
    lib(a, b)
    assert b.astype(int).tolist() == [1, 2, 3, 4]


def test_without_llvmlite(monkeypatch, compiled):
    monkeypatch.setattr(_llvm, "is_available", lambda: False)
    lib, b = rx.build(kernel(INCREMENT, A="int32[n]", B="int32[n]")), np.zeros(2, "int32")
    lib(np.arange(2, dtype="int32"), b)
    assert (b.tolist(), compiled) == ([1, 2], [])
    assert "on NumPy" in lib.stats()


@pytest.mark.parametrize(
    "name", ["mlp_planned", "resnet18_legalized", "encoder_legalized", "encoder_fused"]
)
def test_lowered_models(name):
    module, args = from_source(corpus.source(name)), corpus.arguments(name)
    executable = rx.build(module, "llvm")
    corpus.assert_reference_outputs(name, rx.VirtualMachine(executable, rx.cpu())["main"](*args))
    assert all(None not in native._launches.values() for native in executable._runners.values())
