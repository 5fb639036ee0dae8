"""What only native code has: compiling, caching, threads and lone kernels."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from support import corpus
from support.kernels import kernel, on_both, run_native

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
    func = kernel(
        "for i in range(n - 1):\n  for j in range(i):\n    A[(i * j * j) - j * j * j] += 1",
        A="int32[n]",
    )
    for checked in (False, True):
        a = np.zeros(5, "int32")
        rx.build(func, checked=checked)(a)
        assert a.tolist() == [3, 1, 1, 0, 1]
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
    assert "`f` ran on NumPy: there is no native code for dtype float8_e4m3fn" in lib.stats()


def test_without_llvmlite(monkeypatch, compiled):
    monkeypatch.setattr(_llvm, "is_available", lambda: False)
    lib, b = rx.build(kernel(INCREMENT, A="int32[n]", B="int32[n]")), np.zeros(2, "int32")
    lib(np.arange(2, dtype="int32"), b)
    assert (b.tolist(), compiled) == ([1, 2], [])
    assert "on NumPy" in lib.stats()


@pytest.mark.parametrize(
    "name", ["mlp_planned", "encoder_fused", "resnet_legalized", "encoder_legalized"]
)
@pytest.mark.one_in(4)
def test_lowered_models(name):
    module, args = from_source(corpus.source(name)), corpus.arguments(name)
    executable = rx.build(module, "llvm")
    corpus.assert_reference_outputs(name, rx.VirtualMachine(executable, rx.cpu())["main"](*args))
    assert "ran on NumPy" not in executable.stats()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@on_both
def test_floats_divide_as_in_numpy(run, dtype):
    edges = [0, 0.1, 0.2, 1, 3, 6, 1e-7, 6e4, 2.0**23 + 3, 1e30, np.inf, np.nan]
    drawn = np.exp(np.random.default_rng(0).uniform(-9, 9, 100))
    with np.errstate(all="ignore"):
        values = np.concatenate([edges, drawn]).astype(rx.DataType(dtype).numpy)
        a, b = (x.ravel() for x in np.meshgrid(*[np.concatenate([values, -values])] * 2))
        expected = a // b, a % b
    func = kernel(
        "for i in range(n):\n  Q[i] = A[i] // B[i]\n  M[i] = A[i] % B[i]",
        **dict.fromkeys("ABQM", f"{dtype}[n]"),
    )
    results = np.empty_like(a), np.empty_like(a)
    run(func, a, b, *results)
    for ours, theirs in zip(results, expected, strict=True):
        ours, theirs = ours.astype("float64"), theirs.astype("float64")
        np.testing.assert_array_equal(ours, theirs)
        assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(theirs)].all()


def indexing(call):
    signature = 'x: R.Tensor(("n",), "float32"), i: R.Tensor((1,), "uint64")'
    func = from_source(f"@R.function\ndef main({signature}):\n  return R.{call}")
    return rx.VirtualMachine(rx.build(func), rx.cpu())["main"]


@pytest.mark.parametrize("call", ["take(x, i)", "gather_elements(x, i)", "gather_nd(x, i)"])
@pytest.mark.parametrize("index", [2**63, 2**64 - 1])
def test_a_huge_unsigned_index_is_out_of_range(call, index):
    with pytest.raises(rx.BoundsError):
        indexing(call)(np.float32([1, 2, 3]), np.uint64([index]))


@pytest.mark.parametrize(("mode", "expected"), [("clip", 3), ("wrap", 1)])
def test_a_huge_unsigned_index_is_brought_into_range(mode, expected):
    taken = indexing(f"take(x, i, mode={mode!r})")(np.float32([1, 2, 3]), np.uint64([2**64 - 1]))
    assert taken.numpy().tolist() == [expected]


def test_a_saved_executable_keeps_its_checks(tmp_path):
    func = kernel("for i in range(n):\n  if i > 0:\n    A[i + 1] = 1", A="int32[n]")
    rx.build(func).export_library(tmp_path / "lib.so")
    memory = np.zeros(8, "int32")
    with pytest.raises(rx.BoundsError):
        rx.runtime.load_module(tmp_path / "lib.so")(memory[:4])
    assert not memory[4:].any()


@pytest.mark.parametrize("size", ["4", "n"])
@on_both
def test_a_temporary_starts_as_zeros_each_time(run, size):
    body = f"""
        outer = T.alloc_buffer(({size},), "int32")
        for i in range(n):
            with T.sblock("inner"):
                inner = T.alloc_buffer(({size},), "int32")
                inner[1] += A[i]
                outer[1] += inner[1]
        A[0] = outer[1]
    """
    for _ in range(3):
        a = np.int32([1, 2, 3, 4])
        run(kernel(body, A="int32[n]"), a)
        assert a[0] == 10


THREADED = """
import os, threading, numpy as np, rx
from rx.backend._llvm import _compiling
def run(n):
    text = f'@R.function\\ndef main(x: R.Tensor(({n},), "int32")):\\n  return x + 1'
    machine = rx.VirtualMachine(rx.build(rx.script.from_source(text)), rx.cpu())
    return machine["main"](np.ones(n, "int32")).numpy().sum() // n
"""
AFTER_MAIN = """
threading.Thread(target=lambda: (threading.main_thread().join(), print(run(1 << 20)))).start()
"""
FORKED = """
run(1 << 20)
threading.Thread(target=lambda: [run(n) for n in range(2, 20)]).start()
while not _compiling.locked(): pass
if not os.fork():
    print(run(1 << 21), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize("code", [AFTER_MAIN, FORKED], ids=["after main", "forked"])
def test_threads_are_there(code, monkeypatch):
    monkeypatch.setenv("RX_NUM_THREADS", "2")
    command = [sys.executable, "-c", THREADED + code]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout == "2\n", done.stderr


@on_both
def test_a_double_rounds_once_to_float16(run):
    halves = np.arange(0x7C00, dtype="uint16").view("float16").astype("float64")
    ties = (halves + np.append(halves[1:], 65536)) / 2
    a = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [np.nan, 1e300]])
    func = kernel(
        "for i in range(n):\n  B[i] = T.Cast('float16', A[i])", A="float64[n]", B="float16[n]"
    )
    run(func, a, b := np.empty(a.shape, "float16"))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(b, a.astype("float16"))


@on_both
@pytest.mark.parametrize(
    ("dtype", "loop", "value", "steps"),
    [
        ("int8", "T.vectorized(x)", 127, 127),
        ("uint8", "T.vectorized(x)", 250, 250),
        ("uint64", "range(x, 5)", 9, 0),
        ("int32", "range(0, x, 1000000000)", 2**31 - 1, 3),
        ("int32", "range(1, x * 31 % 7)", 14 * 10**8, 434 * 10**8 % 2**32 % 7 - 1),
    ],
)
def test_loops_near_the_end_of_their_dtype(run, dtype, loop, value, steps):
    index = "i // 1000000000" if "0000" in loop else "i"
    func = kernel(f"for i in {loop}:\n  B[{index}] = 1", B="int32[250]", x=dtype)
    run(func, b := np.zeros(250, "int32"), value)
    assert b.sum() == steps
    rx.assert_structural_equal(from_source(func.script()), func)


@on_both
def test_a_temporary_may_be_too_large(run):
    body = "X = T.alloc_buffer((k, k, k), 'int32')\nX[0, 0, 0] = 1\nB[0] = X[0, 0, 0]"
    with pytest.raises(rx.Error, match="no memory for the temporary `X`"):
        run(kernel(body, B="int32[1]", k="int64"), np.zeros(1, "int32"), 2**22)
