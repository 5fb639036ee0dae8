"""The public rewriter, and its short cut against the walk that opens every call."""

import numpy as np
import pytest

import rx
from rx.script import R, T


@R.function
def doubled(x: R.Tensor(("n", 4), "float32")):
    with R.dataflow():
        y = R.exp(x)
        z = R.add(y, y)
        R.output(z)
    return z


X = np.arange(8, dtype="float32").reshape(2, 4) / 8


def squared(value):
    is_sum = isinstance(value, rx.Call) and value.op is rx.ir.Op.get("relax.add")
    return R.multiply(R.abs(value.args[0]), value.args[1]) if is_sum else value


class ByValue(rx.Rewriter):
    def new_value(self, binding):
        return squared(super().new_value(binding))


class ByCall(rx.Rewriter):
    def visit_call_(self, call):
        return squared(super().visit_call_(call))


class ByBinding(rx.Rewriter):
    def visit_var_binding_(self, binding):
        self.emit(binding, squared(self.new_value(binding)))


@pytest.mark.parametrize("kind", [ByValue, ByCall, ByBinding])
def test_each_way_to_override_sees_calls_of_operators(kind):
    after = kind().rewrite(doubled)
    rx.analysis.well_formed(after)
    np.testing.assert_allclose(rx.run(after, X), np.exp(X) ** 2, rtol=1e-6)


def test_a_method_for_a_leaf_sees_the_operands():
    seen = []

    class Watcher(rx.Rewriter):
        def visit_var_(self, var):
            seen.append(var.name_hint)
            return var

    assert Watcher().rewrite(doubled) is doubled
    assert seen == ["x", "y", "y", "z"]


def test_a_method_for_sizes_sees_every_shape():
    class Fixed(rx.Rewriter):
        def visit_prim_expr(self, expr):
            return T.int64(2) if isinstance(expr, rx.tir.Var) else expr

    rx.assert_structural_equal(Fixed().rewrite(doubled), doubled.bind_symbolic_vars({"n": 2}))


def test_a_size_is_replaced_in_a_call_without_a_result(capsys):
    @R.function(pure=False)
    def report(x: R.Tensor(("n",), "float32")):
        R.print(R.prim_value(x.shape[0]), format="{}")
        return x

    rx.run(report.bind_symbolic_vars({"n": 3}), np.ones(3, "float32"))
    assert capsys.readouterr().out == "3\n"


def test_hand_built_nests_are_normalised_first():
    x = rx.Var("x", R.Tensor((2, 4), "float32"))
    func = rx.Function([x], R.exp(R.add(x, x)), x.struct_info)
    np.testing.assert_allclose(rx.run(ByValue().rewrite(func), X), np.exp(X**2), rtol=1e-6)


def test_mistakes_are_named():
    class Forgetful(rx.Rewriter):
        def new_value(self, binding):
            pass

    with pytest.raises(rx.KindError, match=r"`Forgetful.new_value` returned None"):
        Forgetful().rewrite(doubled)
    with pytest.raises(rx.KindError, match="function_pass"):
        rx.Rewriter().rewrite(rx.IRModule.from_expr(doubled))


def test_a_mutator_may_use_the_rewriters_names_for_its_own():
    class Counting(rx.PyExprMutator):
        def __init__(self):
            self.sizes, self.replacements, self.finished = [1], 0, False

        def visit_call_(self, call):
            self.replacements += 1
            return squared(self.visit_expr_post_order(call))

    counting = Counting()
    rx.assert_structural_equal(counting.visit_expr(doubled), ByCall().rewrite(doubled))
    assert counting.replacements == 2
