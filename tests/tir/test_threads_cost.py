"""`rx.gpu_cost` against figures worked out by hand, and the picture of threads."""

from xml.etree import ElementTree

import numpy as np
import pytest

import rx

SVG = "{http://www.w3.org/2000/svg}"


def kernel(body, threads=64, dtype="float32", shared=(2048,)):
    return rx.script.from_source(f"""
@T.prim_func
def f(A: T.Buffer(4096, "{dtype}"), B: T.Buffer(4096, "{dtype}")):
 for bx in T.thread_binding(2, thread="blockIdx.x"):
  for tx in T.thread_binding({threads}, thread="threadIdx.x"):
   S = T.alloc_buffer({shared}, "{dtype}", scope="shared")
   g = bx * {threads} + tx
   {body}
""")


@pytest.mark.parametrize(
    ("body", "requests", "asked", "useful", "moved"),
    [
        # Four warps, each of which wants 128 bytes.
        ("B[g] = A[g]", 4, 512, 512, 4 * 4 * 32),
        ("B[g] = A[g + 1]", 4, 512, 512, 4 * 5 * 32),
        ("B[g] = A[g * 2]", 4, 512, 512, 4 * 8 * 32),
        ("B[g] = A[g * 32]", 4, 512, 512, 4 * 32 * 32),
        ("B[g] = A[0]", 4, 512, 4 * 4, 4 * 32),
        ("if g < 40: B[g] = A[g]", 2, 160, 160, 5 * 32),
        ("for k in range(4): B[g * 4 + k] = A[g * 4 + k]", 16, 2048, 2048, 16 * 16 * 32),
        ("for k in T.vectorized(4): B[g * 4 + k] = A[g * 4 + k]", 4, 2048, 2048, 4 * 16 * 32),
        ("for k in T.vectorized(8): B[g * 8 + k] = A[g * 8 + k]", 8, 4096, 4096, 8 * 32 * 32),
        ("for k in T.vectorized(2): B[g * 2 + k] = A[k * 128 + g]", 8, 1024, 1024, 8 * 4 * 32),
    ],
)
def test_global_traffic(body, requests, asked, useful, moved):
    read = rx.gpu_cost(kernel(body)).accesses[0]
    assert (read.buffer, read.scope, read.is_write, read.line) == ("A", "global", False, 8)
    assert (read.requests, read.bytes) == (requests, asked)
    assert (read.useful_bytes, read.moved_bytes) == (useful, moved)


@pytest.mark.parametrize(
    ("index", "dtype", "passes"),
    [
        ("tx", "float32", 1),
        ("tx * 2", "float32", 2),
        ("tx * 3", "float32", 1),
        ("tx * 32", "float32", 32),
        ("tx % 32 * 33", "float32", 1),
        ("tx // 8 * 32", "float32", 4),  # Threads that want one word share it.
        ("tx", "float16", 1),
        ("tx * 4", "float16", 2),
        ("tx", "float64", 1),  # Two passes, but no fewer would do.
        ("tx * 2", "float64", 3),  # Four in place of two.
    ],
)
def test_bank_conflicts(index, dtype, passes):
    cost = rx.gpu_cost(kernel(f"S[{index}] = A[0]", dtype=dtype))
    assert cost.bank_conflicts == 4 * (passes - 1)


def test_the_totals_and_their_table():
    body = 'S[tx * 2] = A[g * 2]; T.tvm_storage_sync("shared"); B[g] = S[0]'
    a, b = np.ones(4096, "float32"), np.zeros(4096, "float32")
    cost = rx.gpu_cost(rx.IRModule({"f": kernel(body, threads=48, shared=(96,))}), a, b)
    assert not b.any()
    # A block has one whole warp, and half of another, whose words are all in different banks.
    assert repr(cost).splitlines() == [
        "2 blocks of 48 threads",
        "global memory: 384 bytes read, 384 written, 1,152 moved, 67% coalesced",
        "shared memory: 384 bytes a block, 2 bank conflicts",
        "",
        "access   line  memory  requests  bytes  coalescing  bank conflicts",
        "read A      8  global         4    384         50%",
        "write S     8  shared         4    384                           2",
        "read S      8  shared         4    384                           0",
        "write B     8  global         4    384        100%",
    ]


def test_what_has_no_cost_is_refused():
    with pytest.raises(rx.RunError, match="race"):
        rx.gpu_cost(kernel("B[0] += A[g]"))
    plain = rx.script.from_source('@T.prim_func\ndef f(A: T.Buffer(1, "int32")):\n A[0] = 1')
    with pytest.raises(rx.ArgumentError, match="has no threads"):
        rx.gpu_cost(plain)
    with pytest.raises(rx.KindError, match="not a str"):
        rx.gpu_cost("f")


def texts(picture, tag):
    return [node.text for node in ElementTree.fromstring(picture.svg()).iter(SVG + tag)]


def test_the_picture_shows_each_element_with_its_threads_even_in_a_race(tmp_path):
    picture = rx.viz.threads(kernel("B[bx] = A[bx * 4 + 3 - tx]", threads=4), block=1)
    assert texts(picture, "title") == [
        *(f"[{4 + n}]: thread {3 - n}" for n in range(4)),
        "[1]: threads 0, 1, 2, 3",
    ]
    assert "block 1 reads A (global): [4] to [7]" in texts(picture, "text")
    picture.save(tmp_path / "threads.svg")
    assert (tmp_path / "threads.svg").read_text() == picture._repr_svg_()
    with pytest.raises(rx.ArgumentError, match="no block 2: the kernel launches 2 blocks"):
        rx.viz.threads(kernel("B[g] = A[g]"), block=2)


def test_a_large_picture_is_cut_and_a_name_stays_text():
    func = kernel("for k in range(32): B[k * 64 + tx] = 1.0")
    (old,) = [buffer for buffer in func.buffer_map.values() if buffer.name == "B"]
    picture = rx.viz.threads(rx.arith.substitute(func, {old: old._replace(name="<b>&")}))
    assert texts(picture, "text")[0] == (
        "block 0 writes <b>& (global): [0] to [2047], of which 1024 of 2048 elements are shown"
    )
