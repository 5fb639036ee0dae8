import rx
from rx import tir
from rx.script import tir as T


@T.prim_func
def kernel(a: T.handle, I: T.Buffer((4,), "int32"), B: T.Buffer((16, 16))):  # noqa: E741
    n = T.int32()
    A = T.match_buffer(a, (n, 16))
    for i in range(4):
        with T.sblock("loops"):
            vi = T.axis.spatial(4, i)
            for j in range(8):
                if j < 4:
                    B[vi * 4 + j, j // 2] = A[vi + 1, I[j]] + A[vi - 1, 0]
    for i, k in T.grid(4, 16):
        with T.sblock("reduction"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi, 0] = 0.0
            row: T.let = vi * 2
            B[vi, 0] = B[vi, 0] + A[row, vk]
    for i in range(4):
        with T.sblock("nested"):
            vi = T.axis.spatial(4, i)
            own = T.sblock_alloc_buffer((4,))
            view = T.match_buffer(B[vi, 2:6], (4,))
            for j in range(4):
                with T.sblock("inner"):
                    vj = T.axis.spatial(4, j)
                    own[vj] = A[vi, vj]
                    view[vj] = own[vj]


def test_inferred_regions():
    lines = [line.strip() for line in kernel.script().splitlines()]
    assert [line for line in lines if line.startswith(("T.reads", "T.writes"))] == [
        "T.reads(A[vi - 1:vi - 1 + 3, 0:16], I_1[0:4])",
        "T.writes(B[vi * 4:vi * 4 + 4, 0:2])",
        "T.reads(A[vi * 2, vk])",
        "T.writes(B[vi, 0])",
        "T.reads(A[vi, 0:4])",
        "T.writes(B[vi, 2:6])",
        "T.reads(A[vi, vj], own[vj])",
        "T.writes(own[vj], view[vj])",
    ]


def test_undefined_vars():
    assert tir.analysis.undefined_vars(kernel) == []
    assert "n" in [var.name for var in tir.analysis.undefined_vars(kernel.body, kernel.params)]


def test_visiting_orders():
    inner_first, outer_only = [], []
    tir.stmt_functor.post_order_visit(kernel.body, inner_first.append)
    names = [node.name_hint for node in inner_first if isinstance(node, tir.SBlock)]
    assert names == ["loops", "reduction", "inner", "nested", "root"]

    def stop_at_loops(node):
        outer_only.append(node)
        return not isinstance(node, tir.For)

    tir.stmt_functor.pre_order_visit(kernel.body, stop_at_loops)
    assert sum(isinstance(node, tir.For) for node in outer_only) == 3


def test_substitute():
    i, j = tir.Var("i", "int32"), tir.Var("j", "int32")
    rx.assert_structural_equal(tir.stmt_functor.substitute(i * 2 + j, {i: 3}), 6 + j)
