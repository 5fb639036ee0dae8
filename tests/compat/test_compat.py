import importlib
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import rx
from rx.compat._table import MODULES


def test_it_is_off_until_installed():
    assert "tvm" not in sys.modules
    assert "from rx.script" in rx.IRModule().script()


def test_everything_that_the_table_names_exists(tvm):
    for name in MODULES:
        module = importlib.import_module(name)
        listed = (name for _, names in module._offers() for name in names or ())
        assert [offered for offered in listed if not hasattr(module, offered)] == [], name


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("from tvm.relax import Var as it", rx.Var),
        ("from tvm.relax.block_builder import BlockBuilder as it", rx.BlockBuilder),
        ("from tvm.relax.struct_info import TensorStructInfo as it", rx.TensorStructInfo),
        ("from tvm.relax.expr_functor import PyExprMutator as it", rx.PyExprMutator),
        ("from tvm.relax.op.base import call_tir as it", rx.call_tir),
        ("from tvm.relax.op.nn import relu as it", rx.op.nn.relu),
        ("from tvm.relax.dpl import *; it = wildcard", rx.dpl.wildcard),
        ("from tvm.script import tirx as T; it = T.prim_func", rx.script.tir.prim_func),
        ("from tvm.script.parser import relax as R; it = R.function", rx.script.relax.function),
        ("import tvm.script; it = tvm.script.ir_module", rx.script.ir_module),
        ("from tvm.ir.base import assert_structural_equal as it", rx.assert_structural_equal),
        ("from tvm_ffi import structural_hash as it", rx.structural_hash),
        ("import tvm; it = tvm.error.DiagnosticError", rx.Error),
        ("import tvm; it = tvm.nd.array", rx.runtime.tensor),
        ("import tvm; it = tvm.transform.PassContext", rx.transform.PassContext),
        ("from tvm import tir; it = tir.Var", rx.tir.Var),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_imports(tvm, statement, expected):
    names = {}
    exec(statement, names)
    assert names["it"] is expected


def test_a_name_that_rx_lacks_says_so(tvm):
    with pytest.raises(AttributeError, match="rx has no `tvm.rpc.connect`"):
        tvm.rpc.connect
    with pytest.raises(ImportError, match="rx has no `tvm.relax.Varr`.*did you mean"):
        exec("from tvm.relax import Varr")


def test_the_real_tvm_is_not_replaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", types.ModuleType("tvm"))
    with pytest.raises(rx.Error, match="imported already"):
        rx.compat.install()


def test_scripts_carry_tvms_comments(tvm):
    assert rx.IRModule().script().startswith("# from tvm.script import ir as I\n\n@I.ir_module")


def test_the_names_of_scripts_serve_an_ir_builder(tvm):
    from tvm.script import relax as R
    from tvm.script.ir_builder import IRBuilder
    from tvm.script.ir_builder import relax as relax_builder

    with IRBuilder() as builder, relax_builder.function():
        R.func_name("f")
        x = R.arg("x", R.Tensor((2,), "int8"))
        with R.dataflow() as block:
            R.output(R.emit(R.negative(x)))
        R.func_ret_value(*block.output_vars)

        @R.function
        def f(x: R.Tensor((2,), "int8")):
            with R.dataflow():
                y = R.negative(x)
                R.output(y)
            return y

    rx.assert_structural_equal(builder.get(), f)


def test_ir_builder(tvm):
    from tvm.script.ir_builder import IRBuilder
    from tvm.script.ir_builder import ir as I
    from tvm.script.ir_builder import relax as R

    with IRBuilder() as builder, I.ir_module(), R.function():
        R.func_name("f")
        x, c = R.arg("x", R.Tensor((2,), "int8")), R.arg("c", R.Prim("bool"))
        with R.dataflow() as block:
            R.output(IRBuilder.name("y", R.emit(R.add(R.negative(x), x))))
        with R.If(c) as branch:
            with R.Then():
                R.emit(R.abs(*block.output_vars))
            with R.Else():
                R.emit(R.sign(x))
        R.func_ret_value(branch.var)

    expected = """
    @R.function
    def f(x: R.Tensor((2,), "int8"), c: R.Prim("bool")):
        with R.dataflow():
            y = R.add(R.negative(x), x)
            R.output(y)
        if c:
            z = R.abs(y)
        else:
            z = R.sign(x)
        return z
    """
    rx.assert_structural_equal(builder.get()["f"], rx.script.from_source(expected))
    assert "R.output(y)" in builder.get().script()


def test_dump_ast(tvm):
    call = rx.op.exp(rx.Var("x", rx.TensorStructInfo(ndim=1)))
    assert "".join(tvm.relax.testing.dump_ast(call).split()) == (
        'Call(op=Op(name="relax.exp"),'
        'args=[Var(name_hint="x",struct_info=TensorStructInfo(dtype=float32,ndim=1))])'
    )


SUITE = """
import tvm.testing
from tvm.script import relax as R

size = tvm.testing.parameter(1, 2)
number, square = tvm.testing.parameters((2, 4), (3, 9), (4, 16))

def test_together(size, number, square):
    tvm.testing.assert_allclose([number**2] * size, [square] * size)

class TestInClass:
    word = tvm.testing.parameter(by_dict={"short": "a"})

    def test_word(self, word, dev):
        assert (word, dev) == ("a", tvm.cpu())

@tvm.testing.parametrize_targets("llvm", "metal")
def test_targets(target, dev):
    assert dev.exist

@tvm.testing.requires_metal
def test_gpu():
    assert False

class TestNormalize(tvm.testing.CompareBeforeAfter):
    transform = tvm.relax.transform.Normalize()

    @R.function
    def before(x: R.Object):
        return x

    expected = before

if __name__ == "__main__":
    tvm.testing.main()
"""


def test_a_suite_runs_without_a_conftest(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    command = [sys.executable, "-m", "rx.compat", str(tmp_path / "test_suite.py"), "-q"]
    result = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(rx.__path__[0]).parent
    )
    assert "9 passed, 2 skipped" in result.stdout, result.stdout + result.stderr


def test_a_misspelt_marker_is_an_error(tvm):
    with pytest.raises(rx.Error, match="requires_llvm"):
        tvm.testing.requires_lvm
    assert tvm.testing.requires_cuda_compute_version(8, minor_version=0).args == (True,)
    assert tvm.testing.requires_cuda(support_required="optional").args == (False,)


def test_the_search_refuses_what_it_cannot_do(tvm):
    for options in ({"runner": "rpc"}, {"num_trial_per_iter": 1}, {"space": "union"}):
        with pytest.raises(rx.Error, match=next(iter(options))):
            tvm.meta_schedule.tune_tir(rx.IRModule(), "llvm", "", 1, **options)


def test_const_narrows_an_array_as_tvms_does_if_the_values_fit(tvm):
    for const in (tvm.relax.const, tvm.relax.expr.const, tvm.script.relax.const):
        assert [const(array).data.dtype for array in (np.ones(2), np.arange(2))] == [
            "float32",
            "int32",
        ]
        with pytest.raises(rx.Error, match="does not fit"):
            const(np.array([2**40]))


def test_tvms_modules_and_decorators_are_here_and_not_in_rx(tvm):
    relax = tvm.relax

    @relax.expr_functor.mutator
    class Idle(relax.expr_functor.PyExprMutator):
        pass

    assert Idle._cls is Idle
    assert relax.expr.Call is rx.Call
    assert relax.ty.TupleType is rx.TupleType
    assert relax.utils.copy_with_new_vars is rx.copy_with_new_vars
    assert relax.dpl.pattern.wildcard is rx.dpl.wildcard
    assert tvm.ir.Range is rx.tir.Range
    assert {"expr", "expr_functor", "struct_info", "ty", "utils"}.isdisjoint(dir(rx))
    with pytest.raises(rx.KindError, match="must derive from"):
        relax.expr_functor.visitor(int)
