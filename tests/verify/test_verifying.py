import itertools
import runpy

import numpy as np
import pytest
from support.programs import random_module
from support.scripts import parse

import rx
from rx import transform
from rx.script import relax as R
from rx.transform import NotCheckedWarning, VerificationError, verifying

CHAIN = """
    with R.dataflow():
        a = R.exp(x)
        b = R.subtract(a, x)
        c = R.tanh(b)
        R.output(c)
    return c
"""


def module(body, *params, **options):
    return rx.IRModule({"main": parse(body, *params, **options).with_attr("global_symbol", "main")})


def replacing(op_name, replacement):
    class Mutator(rx.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return replacement(*call.args) if call.op is rx.ir.Op.get(op_name) else call

    rewrite = lambda func, mod, ctx: Mutator(mod).visit_expr(func)  # noqa: E731
    return transform.function_pass(rewrite, opt_level=0, name="Wrong")


def giving(result):
    return transform.module_pass(lambda mod, ctx: result, opt_level=0, name="Wrong")


@pytest.fixture
def failure(tmp_path):
    def run(step, mod):
        with pytest.raises(VerificationError) as caught, verifying(directory=tmp_path):
            step(mod)
        assert caught.value.pass_name == "Wrong"
        return caught.value

    return run


def test_a_wrong_rewrite_is_named_and_reproduced(failure, tmp_path, monkeypatch):
    swap = replacing("relax.subtract", lambda a, b: R.subtract(b, a))
    steps = transform.Sequential([transform.ToNonDataflow(), swap, transform.LegalizeOps()])
    error = failure(steps, module(CHAIN))
    assert (error.function, error.binding) == ("main", "b")
    assert error.inputs["x"].shape == (1, 4)
    for part in ("the pass Wrong", "`b = R.subtract(x, a)`", "n=1", "x = float32", "rx_Wrong"):
        assert part in str(error)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(VerificationError) as again:
        runpy.run_path(error.script_path, run_name="__main__")
    assert again.value.message == error.message


def test_a_rewrite_that_is_wrong_at_one_size_only(failure):
    before = module("y = R.sum(x, axis=0)\nreturn y")
    after = module("y = R.sum(R.strided_slice(x, [0], [0], [6]), axis=0)\nreturn y")
    error = failure(giving(after), before)
    assert (error.binding, len(error.inputs["x"])) == ("y", 7)


def test_both_arms_of_a_branch_run(failure):
    params = 'x: R.Tensor((3,), "float32"), c: R.Tensor((), "bool")'
    mod = module("if c:\n    y = R.exp(x)\nelse:\n    y = R.abs(x)\nreturn y", params)
    assert failure(replacing("relax.exp", R.tanh), mod).inputs["c"]
    assert not failure(replacing("relax.abs", R.tanh), mod).inputs["c"]


def test_a_function_that_now_fails(failure):
    after = module("y = R.reshape(R.reshape(x, (2, 4)), R.shape_of(x))\nreturn y")
    assert "it now fails" in str(failure(giving(after), module("return x")))


def test_a_lost_print_is_noticed_and_nothing_is_printed(failure, capsys):
    before = module('R.print(x, format="seen {}")\nreturn x', decorator="@R.function(pure=False)")
    assert "it printed 'seen" in str(failure(giving(module("return x")), before))
    assert not capsys.readouterr().out


def test_an_ill_formed_result(failure):
    mod = module(CHAIN)
    main = mod["main"]
    escaped = main.body.blocks[0].bindings[0].var
    broken = rx.Function(main.params, rx.SeqExpr(main.body.blocks, escaped), main.ret_struct_info)
    assert "ill formed: " in str(failure(giving(rx.IRModule({"main": broken})), mod))


def test_it_reaches_into_contexts_and_ends_with_its_block(failure):
    wrong = replacing("relax.exp", R.abs)

    def in_a_context(mod):
        with transform.PassContext(opt_level=3):
            return wrong(mod)

    assert failure(in_a_context, module(CHAIN)).binding == "a"
    assert "R.abs" in in_a_context(module(CHAIN)).script()


def test_right_passes_are_checked_once_each():
    with verifying() as report:
        rx.get_pipeline("default_build")(random_module(2))
    assert report.checked.count(("LegalizeOps", "main")) == 1
    assert ("default_build", "main") not in report.checked
    assert not report.not_checked


def test_passes_that_change_signatures():
    params = 'x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32")'
    body = 'R.func_attr({"num_input": 1})\nwith R.dataflow():\n    y = R.matmul(x, R.exp(w))\n    R.output(y)\nreturn y'
    mod = module(body, params)
    with verifying() as report, pytest.warns(NotCheckedWarning, match="changed its parameters"):
        transform.LiftTransformParams()(mod)
        transform.BindSymbolicVars({"n": 7})(mod)
        transform.BindParams("main", {"w": np.eye(4, dtype="float32")})(mod)
        transform.BundleModelParams()(mod)
    assert [name for name, _ in report.checked] == ["LiftTransformParams", "BindSymbolicVars"]


@pytest.mark.parametrize(
    ("callee", "reason"),
    [("tests.absent", "no function is registered"), ("tests.tick", "each time")],
)
def test_what_cannot_be_compared_is_reported(callee, reason):
    ticks = itertools.count()
    rx.register_func("tests.tick", lambda x: x + np.float32(next(ticks)))
    body = f'y = R.call_pure_packed("{callee}", x, sinfo_args=x.struct_info)\nreturn R.negative(y)'
    with verifying() as report, pytest.warns(NotCheckedWarning, match=reason):
        transform.LegalizeOps()(module(body))
    assert [note[:2] for note in report.not_checked] == [("LegalizeOps", "main")]
    assert not report.checked
