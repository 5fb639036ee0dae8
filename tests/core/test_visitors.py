import pytest
from support.scripts import parse

import rx
from rx.script import relax as R
from rx.testing import random_module


def test_a_visitor_sees_definitions_after_their_values():
    class Log(rx.PyExprVisitor):
        def __init__(self):
            self.entries = []

        def visit_call_(self, call):
            super().visit_call_(call)
            self.entries.append(call.op.name)

        def visit_var_def_(self, var):
            self.entries.append(var.name_hint)

    log = Log()
    log.visit_expr(parse("a = R.exp(x)\nb = a + x\nreturn b"))
    assert log.entries == ["x", "relax.exp", "a", "relax.add", "b"]


@pytest.mark.parametrize("seed", range(5))
def test_a_mutator_that_changes_nothing_returns_its_input(seed):
    function = random_module(seed)["main"]
    assert rx.PyExprMutator().visit_expr(function) is function


def test_a_mutator_infers_again_what_it_changed():
    class Doubled(rx.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            if call.op.name != "relax.exp":
                return call
            return R.concat([R.abs(call.args[0])] * 2)

    after = Doubled().visit_expr(parse("a = R.exp(x)\nreturn R.tanh(a)"))
    rx.assert_structural_equal(after, parse("a = R.abs(x)\nreturn R.tanh(R.concat([a, a]))"))


def test_a_misspelt_hook_is_an_error():
    with pytest.raises(rx.Error, match="did you mean `visit_call_`"):

        class Typo(rx.PyExprMutator):
            def visit_call(self, call):
                return call


def test_post_order_visit_gives_operands_first():
    names = []
    x = rx.Var("x", R.Tensor())
    rx.analysis.post_order_visit(R.exp(R.abs(x)), lambda e: names.append(type(e).__name__))
    assert names == ["Op", "Op", "Var", "Call", "Call"]


def test_a_visitor_of_shapes_sees_those_that_were_inferred():
    seen = []

    class Shapes(rx.PyExprVisitor):
        def visit_shape_expr_(self, op):
            seen.append([int(value) for value in op.values])

    x = rx.Var("x", rx.TensorStructInfo((2, 3), "float32"))
    Shapes().visit_expr(rx.BlockBuilder().normalize(rx.op.permute_dims(x)))
    assert seen == [[3, 2]]
