"""Views and pointers, against NumPy's views."""

from itertools import permutations

import numpy as np
import pytest
from support.executors import assert_survives, results

import rx
from rx import tir
from rx.ir import BoundsError, ShapeError, UnsupportedError, structural_equal
from rx.script import from_source
from rx.script import ir as I
from rx.script import relax as R
from rx.script import tir as T

GRID = np.arange(24, dtype="int32").reshape(4, 6)


def kernel(*lines, a="(4, 6), 'int32'", b="(4,), 'int32'"):
    body = "".join(f"    {line}\n" for line in lines)
    return from_source(f"@T.prim_func\ndef main(A: T.Buffer({a}), B: T.Buffer({b})):\n{body}")


def copied(*lines, **types):
    """What a view `V` of four elements holds."""
    func = kernel(*lines, "for i in range(4):", "    B[i] = V[i]", **types)
    return results(func, GRID, np.zeros(4, "int32"))[1].tolist()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("data=A.data, elem_offset=5", [5, 6, 7, 8]),
        ("data=A.data, strides=[7]", [0, 7, 14, 21]),
        ("data=A.data, strides=[0], elem_offset=3", [3] * 4),
        ("data=T.address_of(A[2, 1])", [13, 14, 15, 16]),
        ("data=A.access_ptr('r', offset=2), elem_offset=1", [3, 4, 5, 6]),
        ("data=T.handle_add_byte_offset(A.ptr_to([1, 0]), 8)", [8, 9, 10, 11]),
    ],
)
def test_where_a_view_lies(arguments, expected):
    assert copied(f"V = T.decl_buffer((4,), 'int32', {arguments})") == expected


@pytest.mark.parametrize("place", ["T.address_of(A[0, A[0, 2]])", "A.data, elem_offset=A[0, 2]"])
def test_a_view_stays_where_it_was_declared(place):
    assert copied(f"V = T.decl_buffer((4,), 'int32', {place})", "A[0, 2] = 0") == [0, 3, 4, 5]


def test_the_offset_of_a_parameter_counts_from_its_data():
    view = "V = T.decl_buffer((4,), 'int32', data=A.data, elem_offset=9)"
    assert copied(view, a="(4, 6), 'int32', elem_offset=8") == [1, 2, 3, 4]


def test_a_view_of_a_strided_temporary_sees_its_gaps():
    lines = "C = T.alloc_buffer((2, 2), 'int32', strides=[3, 1])", "for i, j in T.grid(2, 2):"
    lines += "    C[i, j] = A[1 + i, j]", "V = T.decl_buffer((4,), 'int32', data=C.data)"
    assert copied(*lines) == [6, 7, 0, 12]


def test_a_view_of_a_strided_parameter():
    lines = "V = T.decl_buffer((9,), 'int32', data=A.data)", "B[0] = V[B[0]]"
    func, out = kernel(*lines, a="(4, 2), 'int32', strides=[6, 1]"), np.int32([7, 0, 0, 0])
    rx.run(func, GRID[:, :2], out)
    assert out[0] == 7
    with pytest.raises(BoundsError):
        rx.run(func, GRID[:, :2], np.int32([3, 0, 0, 0]))


@pytest.mark.parametrize(
    ("memory", "view"),
    [*permutations(["uint8", "int16", "float32", "int64"], 2), ("float32", "int32")],
)
def test_views_of_another_dtype(memory, view):
    array = np.random.default_rng(0).integers(1, 100, 32, "uint8").view(memory)
    out = np.zeros(4, view)
    lines = f"V = T.decl_buffer((4,), '{view}', data=A.data)", "for i in range(3):"
    lines += "    B[i] = V[i + 1]", "    V[i + 1] = V[i]"
    got, out = results(kernel(*lines, a=f"{array.shape}, '{memory}'", b=f"4, '{view}'"), array, out)
    assert out[:3].tolist() == array.view(view)[1:4].tolist()
    array.view(view)[1:4] = array.view(view)[0]
    assert got.tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_bytes_keep_their_bits_in_memory_of_floats(dtype):
    data = np.uint16([0x7C01, 0x7F81, 0xFFFF, 0x8000]).view("uint8")
    memory = np.zeros(8, "uint8").view(rx.DataType(dtype).numpy)
    lines = (
        "V = T.decl_buffer((8,), 'uint8', data=A.data)",
        "V[:] = B[:]",
        "B[:] = V[T.Ramp(7, -1, 8)]",
    )
    func = kernel(*lines, a=f"{memory.shape}, '{dtype}'", b="(8,), 'uint8'")
    assert results(func, memory, data)[1].tolist() == data[::-1].tolist()


def test_an_output_that_is_written_byte_by_byte():
    @I.ir_module
    class Bytes:
        @T.prim_func
        def fill(B: T.Buffer((2,), "int32")):
            V = T.decl_buffer((8,), "int8", data=B.data)
            for i in range(8):
                V[i] = i

        @R.function
        def main():
            return R.call_tir(Bytes.fill, (), R.Tensor((2,), "int32"))

    assert rx.run(Bytes).view("int8").tolist() == list(range(8))


def test_a_window_gives_values_to_its_strides_and_offset():
    lines = (
        "s, t = T.int32(), T.int32()",
        "with T.sblock('outer'):",
        "    W = T.match_buffer(A[1:4, 2:6], (3, 4), strides=[s, t], offset_factor=1)",
        "    with T.sblock('inner'):",
        "        X = T.match_buffer(W[1, 1:3], (2,), offset_factor=1)",
        "        F = T.decl_buffer((24,), 'int32', data=X.data)",
        "        B[0:4] = T.Shuffle([s, t, X.elem_offset, F[X.elem_offset + 1]], [0, 1, 2, 3])",
    )
    assert results(kernel(*lines), GRID, np.zeros(4, "int32"))[1].tolist() == [6, 1, 15, 16]


def test_one_variable_may_measure_several_windows():
    lines = ["n = T.int32()"]
    for i, row in enumerate(["A[0, 0:2]", "A[1, 1:6]"]):
        lines += "with T.sblock('b'):", f"    W = T.match_buffer({row}, (n,))", f"    B[{i}] = n"
    assert results(kernel(*lines), GRID, np.zeros(4, "int32"))[1][:2].tolist() == [2, 5]


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        ("strides=[2, 1]", "stride 0 of `W` is 6, and not 2"),
        ("offset_factor=4", "no multiple of 4"),
    ],
)
def test_what_a_pointer_relies_on_is_checked(layout, words):
    lines = "with T.sblock('b'):", f"    W = T.match_buffer(A[1:3, 0:2], (2, 2), {layout})"
    lines += "    F = T.decl_buffer((4,), 'int32', data=W.data)", "    B[0] = F[3]"
    with pytest.raises(ShapeError, match=words):
        rx.run(kernel(*lines), GRID, np.zeros(4, "int32"))


def test_a_view_between_elements_is_refused():
    view = "V = T.decl_buffer((4,), 'int32', data=T.handle_add_byte_offset(A.data, {}))"
    with pytest.raises(UnsupportedError, match="between two elements"):
        copied(view.format(2))
    with pytest.raises(BoundsError):
        copied(view.format("A[0, 2]"))


@pytest.mark.parametrize("other", [("elem_offset=2", "V[0]"), ("elem_offset=1", "A[0]")])
def test_views_of_one_memory_are_told_apart(other):
    def with_view(layout, value):
        view = f"V = T.decl_buffer((4,), 'int32', data=A.data, {layout})"
        return kernel(view, f"B[0] = {value}", a="(4,), 'int32'")

    for _ in range(30):  # Equality takes a short cut once it has been used for a while.
        assert structural_equal(
            with_view("elem_offset=1", "V[0]"), with_view("elem_offset=1", "V[0]")
        )
        assert not structural_equal(with_view("elem_offset=1", "V[0]"), with_view(*other))


def test_layouts_print():
    layouts = "align=16, offset_factor=4, axis_separators=[1]", "elem_offset=0, offset_factor=2"
    func = kernel("B[0] = A.elem_offset", a=f"(4, 6), 'int32', {layouts[0]}", b=f"4, {layouts[1]}")
    assert_survives(func)
    assert layouts[0] in func.script()


def test_pointers_reach_all_of_a_buffer_in_inferred_regions():
    lines = "with T.sblock('root'):", "    with T.sblock('b'):"
    call = "        T.call_extern('int32', 'f', A.access_ptr('r'), B.data)"
    block = kernel(*lines, call).body.block.body.block
    assert [str(r).splitlines()[-1] for r in (*block.reads, *block.writes)] == [
        *("A[0:4, 0:6]", "B[0:4]", "B[0:4]")
    ]


def test_methods_of_a_buffer():
    n = tir.Var("n", "int32")
    dense = tir.decl_buffer((2, 3, n), elem_offset=100, axis_separators=[2])
    strided = tir.decl_buffer((2, n), strides=[n + 1, 1])
    assert structural_equal(dense.offset_of([1, 1, 2]), (n * 4 + 102,))
    assert structural_equal(dense.get_flattened_buffer().shape, (tir.const(6), n))
    assert dense.get_flattened_buffer().data is dense.data
    _, data, offset, extent, mask = strided.access_ptr("w", offset=3).args
    assert (data is strided.data, offset.value, mask.value) == (True, 3, tir.Buffer.WRITE)
    assert structural_equal(extent, (n + 1) * 2 - 3)


def test_what_only_tvm_can_run_prints_and_is_refused():
    lines = "p: T.let[T.handle('int8')] = T.tvm_struct_get(A.data, 0, 1, dtype='handle')"
    func = kernel(lines, "T.tvm_fill_fragment(p, 16, 16, 16, 0, 0.0)")
    assert_survives(func)
    with pytest.raises(UnsupportedError, match="tvm_struct_get"):
        rx.run(func, GRID, np.zeros(4, "int32"))


@pytest.mark.parametrize("step", ["LowerBlocks", "FlattenBuffer", "Simplify", "RemoveNoOp"])
def test_passes_keep_the_meaning_of_pointers_and_vectors(step):
    view = "V = T.decl_buffer((4,), 'int32', data=T.address_of(A[3, 1]))"
    lines = "A[3, 0:6:2] = A[1, T.Ramp(5, -1, 3)]", "B[0] = B.vload([0], predicate=A[0, 0] > 0)"
    for func in (kernel(*lines), kernel(view, *lines, "B[1:4] = V[0:3]")):
        after = getattr(tir.transform, step)()(rx.IRModule({"main": func}))
        ones = np.ones(4, "int32")
        np.testing.assert_equal(results(after, GRID, ones), results(func, GRID, ones))
