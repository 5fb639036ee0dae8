"""The kernel language under TVM's names, as programs that inspect and build its nodes use it."""

import importlib

import numpy as np
import pytest

import rx
from rx import te, tir
from rx.ir import AccessPath, assert_structural_equal, load_json, save_json, structural_hash
from rx.script import T, from_source

i, j = tir.Var("i", "int32"), tir.Var("j", "int32")


def test_a_function_imports_from_the_module_that_tvm_files_it_in(tvm):
    from tvm.topi.nn.pad import pad
    from tvm.topi.nn.pooling import pool2d
    from tvm.topi.transform import reshape

    assert (pad, pool2d, reshape) == (rx.topi.nn.pad, rx.topi.nn.pool2d, rx.topi.reshape)
    assert tvm.topi.nn.pad is pad  # The module of that name does not hide it.


def test_a_vendors_intrinsics_fail_only_where_they_are_used(tvm):
    module = importlib.import_module("tvm.backend.cuda.op")
    with pytest.raises(rx.Error, match="out of scope"):
        module.mma_fill()


def test_a_read_of_a_tensor_is_a_producer_load(tvm):
    tensor, buffer, seen = te.placeholder((4,)), tir.decl_buffer((4,)), []
    load = tvm.tirx.ProducerLoad(tensor, [i])
    assert_structural_equal(load, tensor[i])
    assert isinstance(tensor[i], tvm.tirx.ProducerLoad) and load.producer is tensor
    assert not isinstance(buffer[i], tvm.tirx.ProducerLoad)
    with pytest.raises(TypeError, match="BufferLoad"):
        tvm.tirx.ProducerLoad(buffer, [i])

    class Reads(tvm.tirx.expr_functor.ExprVisitor):
        def visit_producer_load_(self, op):
            seen.append("tensor")
            super().visit_producer_load_(op)

        def visit_buffer_load_(self, op):
            seen.append("buffer")

    Reads()(load + buffer[j])
    assert seen == ["tensor", "buffer", "buffer"]


def test_all_and_any_need_a_condition(tvm):
    assert_structural_equal(tvm.tirx.any(i < j, j < 2), tir.Or(i < j, j < 2))
    with pytest.raises(ValueError, match="`all` needs at least one"):
        tvm.tirx.all()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(-(2**31), "int32"), (2**31, "int64"), (3e38, "float32"), (-4e38, "float64")],
)
def test_a_constant_has_32_bits_if_they_hold_it(value, dtype):
    constant = tir.const(value)
    assert (constant.dtype, constant.value) == (dtype, value)
    kernel = tir.PrimFunc([], tir.Evaluate(constant))
    assert_structural_equal(from_source(kernel.script()), kernel)


def test_the_attribute_s_tir_is_the_decorators_flag():
    @T.prim_func(private=True, s_tir=True)
    def written():
        T.evaluate(0)

    built = tir.PrimFunc([], tir.Evaluate(0)).with_attr("s_tir", True)
    assert_structural_equal(built, written)
    assert built.script() == written.script()
    assert built.with_attr("global_symbol", "f").__name__ == "f"
    assert not hasattr(built, "__name__")


def test_an_assertion_takes_its_kind_before_or_after_its_condition():
    kind, parts = tir.StringImm("ValueError"), [tir.StringImm("a"), tir.StringImm("b")]
    expected = tir.AssertStmt(i < j, "ab", error_kind="ValueError")
    assert_structural_equal(tir.AssertStmt(kind, i < j, parts), expected)
    assert_structural_equal(tir.AssertStmt(i < j, kind, parts), expected)


def test_an_allocation_keeps_its_annotations():
    @T.prim_func
    def kernel(A: T.Buffer((1,), "int32")):
        B = T.alloc_buffer((1,), "int32", annotations={"hint": 1})
        with T.sblock("b"):
            B[0] = 7
            A[0] = B[0]

    for copy in (kernel, from_source(kernel.script()), load_json(save_json(kernel))):
        assert dict(copy.body.block.body[0].annotations) == {"hint": 1}
    rx.run(kernel, result := np.zeros(1, "int32"))
    assert result[0] == 7


def test_a_macro_in_a_class_is_a_method(tvm):
    @tvm.script.tirx.meta_class
    class Filler:
        def __init__(self, value):
            self.value = value

        @T.macro
        def fill(self, A):
            for k in range(2):
                A[k] = self.value

    @T.prim_func
    def kernel(A: T.Buffer((2,), "int32")):
        filler = Filler(5)
        filler.fill(A)

    rx.run(kernel, result := np.zeros(2, "int32"))
    assert list(result) == [5, 5]


def test_a_mismatch_says_which_side_lacks_the_item():
    short, long = (tir.SeqStmt([tir.Evaluate(n) for n in range(size)]) for size in (2, 3))
    seq = AccessPath.root().attr("seq")
    paths = seq.array_item_missing(2), seq.array_item(2)
    assert rx.get_first_structural_mismatch(short, long) == paths
    assert rx.get_first_structural_mismatch(long, short) == paths[::-1]
    assert str(paths[0]) == "<root>.seq[<missing:2>]"
    assert rx.get_first_structural_mismatch({"a": 1}, {})[1] == AccessPath().map_item_missing("a")


def test_a_size_that_only_a_product_defines_corresponds_in_the_body():
    def kernel(used):
        sizes = tir.Var("m", "int32"), tir.Var("n", "int32")
        buffers = [tir.decl_buffer((size * 8,)) for size in sizes]
        return tir.PrimFunc(buffers, tir.Evaluate(sizes[used]))

    assert_structural_equal(kernel(0), kernel(0))
    assert structural_hash(kernel(0)) == structural_hash(kernel(0))
    assert not rx.structural_equal(kernel(0), kernel(1))


def test_a_lone_statement_declares_its_free_variables_first():
    branch = tir.IfThenElse(i < 1, tir.Evaluate(j), tir.Evaluate(j + 1))
    assert branch.script().count("T.int32()") == 2
    assert branch.script().splitlines()[2] == "if i < 1:"


def test_an_axis_prints_with_its_range():
    assert str(tir.IterVar((2, 8), i, 0)) == 'T.iter_var(i, T.Range(2, 8), "DataPar", "")'


def test_a_fourth_argument_of_range_is_refused():
    text = "@T.prim_func\ndef f():\n    for i in range(0, 4, 1, 1):\n        T.evaluate(i)"
    with pytest.raises(TypeError, match="1 to 3 arguments, not 4"):
        from_source(text)
