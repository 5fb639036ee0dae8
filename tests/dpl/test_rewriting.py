import numpy as np
import pytest

import rx
from rx.analysis._variables import bindings_in
from rx.dpl import PatternContext, is_op, rewrite_bindings, rewrite_call, wildcard
from rx.script import I, R, T

Vector = R.Tensor((4,), "float32")


def calls(func):
    values = (binding.value for binding in bindings_in(func))
    return [v.op.name.removeprefix("relax.") for v in values if isinstance(v, rx.Call)]


def assert_same_numbers(before, after, *shapes):
    random = np.random.default_rng(0)
    args = [random.standard_normal(shape).astype("float32") for shape in shapes]
    rx.analysis.well_formed(after)
    np.testing.assert_allclose(rx.run(after, *args), rx.run(before, *args), rtol=1e-5, atol=1e-6)


@R.function(private=True)
def quadruple(x: Vector):
    with R.dataflow():
        double = R.add(x, x)
        out = R.add(double, double)
        R.output(out)
    return out


def test_every_match_is_replaced():
    @R.function(private=True)
    def expected(x: Vector):
        with R.dataflow():
            double = R.multiply(x, R.const(2.0))
            out = R.multiply(double, R.const(2.0))
            R.output(out)
        return out

    x = wildcard()
    after = rewrite_call(is_op("relax.add")(x, x), lambda _, m: m[x] * R.const(2.0), quadruple)
    rx.assert_structural_equal(after, expected)


def test_a_declined_arm_leaves_the_next_its_turn():
    x = wildcard()
    anything, double = wildcard(), is_op("relax.add")(x, x)

    def rewriter(expr, matches):
        return expr if anything in matches else R.exp(matches[x])

    assert rewrite_call(anything, rewriter, quadruple) is quadruple
    assert calls(rewrite_call(anything | double, rewriter, quadruple)) == ["exp", "exp"]


def test_one_rewrite_exposes_the_next():
    @R.function(private=True)
    def before(x: Vector):
        a = R.negative(R.negative(x))
        return R.subtract(R.exp(a), R.exp(x))

    x = wildcard()
    negated, cancelled = (
        is_op("relax.negative")(is_op("relax.negative")(x)),
        is_op("relax.subtract")(x, x),
    )

    def rewriter(_, matches):
        return matches[x] if negated in matches else R.zeros((4,), "float32")

    assert calls(rewrite_call(negated | cancelled, rewriter, before)) == ["zeros"]


def test_users_follow_a_new_dtype():
    @R.function(private=True)
    def before(x: Vector):
        return R.negative(R.exp(x))

    x = wildcard()
    after = rewrite_call(is_op("relax.exp")(x), lambda _, m: m[x].astype("float16"), before)
    assert after.ret_struct_info.dtype == "float16"


def test_a_rule_that_feeds_itself_is_reported():
    @R.function(private=True)
    def before(x: Vector, y: Vector):
        return R.add(x, y)

    a, b = wildcard(), wildcard()
    with pytest.raises(rx.Error, match="never settles"):
        rewrite_call(is_op("relax.add")(a, b), lambda _, m: R.add(m[b], m[a]), before)


def test_a_long_chain():
    bb, x = rx.BlockBuilder(), rx.Var("x", Vector)
    with bb.function("main", [x]):
        value = x
        for _ in range(1500):
            value = bb.emit(rx.op.add(value, value))
        bb.emit_func_output(value)
    x = wildcard()
    after = rewrite_call(is_op("relax.add")(x, x), lambda _, m: R.abs(m[x]), bb.get()["main"])
    assert calls(after) == ["abs"] * 1500


def merged_projections(func):
    with PatternContext() as ctx:
        x, weights = wildcard(), [wildcard(), wildcard()]
        products = [is_op("relax.matmul")(x, weight) for weight in weights]

    def rewriter(matched, _):
        parts = R.split(R.matmul(matched[x], R.concat([matched[w] for w in weights], axis=1)), 2, 1)
        return {matched[p]: rx.TupleGetItem(parts, index) for index, p in enumerate(products)}

    return rewrite_bindings(ctx, rewriter, func)


def test_a_binding_waits_for_inputs_that_come_later():
    @R.function(private=True)
    def before(x: R.Tensor((3, 4), "float32"), a: R.Tensor((4, 4), "float32")):
        k = T.int64()
        with R.dataflow():
            first = R.matmul(x, a)
            found = R.match_cast(R.unique(first), R.Tensor((k,), "float32"))
            ones = R.ones((k,), "float32")
            second = R.matmul(x, R.exp(a))
            out = R.sum(ones) + R.sum(found) + second
            R.output(out)
        return out

    after = merged_projections(before)
    assert calls(after)[:6] == ["exp", "concat", "matmul", "split", "unique", "ones"]
    assert_same_numbers(before, after, (3, 4), (4, 4))


def test_a_rewrite_that_needs_its_own_result_is_reported():
    @R.function(private=True)
    def before(x: R.Tensor((4, 4), "float32"), a: R.Tensor((4, 4), "float32")):
        return R.matmul(x, R.exp(R.matmul(x, a)))

    with pytest.raises(rx.Error, match="its own value"):
        merged_projections(before)


@R.rewriter
class Doubling:
    @R.function
    def pattern(x: R.Tensor(("n",), "float32")):
        return x + x

    @R.function
    def replacement(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        return x * R.full((n,), R.const(2.0))


@R.rewriter
class SharedOperand:
    @R.function
    def pattern(a: R.Tensor(("p", "k")), b: R.Tensor(("q", "k")), x: R.Tensor(("k",))):
        return R.matmul(a, x), R.matmul(b, x)

    @R.function
    def replacement(a: R.Tensor(("p", "k")), b: R.Tensor(("q", "k")), x: R.Tensor(("k",))):
        p, q = T.int64(), T.int64()
        both = R.matmul(R.concat([a, b]), x)
        return R.strided_slice(both, [0], [0], [p]), R.strided_slice(both, [0], [p], [p + q])


def test_a_rule_of_two_functions_binds_sizes():
    @R.function(private=True)
    def before(x: R.Tensor(("m",), "float32"), y: R.Tensor(("m",), "float32")):
        joined = R.concat([x, x + y])
        return joined + joined

    @R.function(private=True)
    def expected(x: R.Tensor(("m",), "float32"), y: R.Tensor(("m",), "float32")):
        m = T.int64()
        joined = R.concat([x, x + y])
        return joined * R.full((m * 2,), R.const(2.0))

    rx.assert_structural_equal(Doubling(before), expected)


def test_the_fields_of_a_pattern_need_not_be_in_a_tuple():
    @R.function(private=True)
    def before(a: R.Tensor((2, 4), "float32"), b: R.Tensor((3, 4), "float32"), x: Vector):
        first = R.matmul(a, x)
        other = R.matmul(a, R.exp(x))
        second = R.matmul(R.exp(b), x)
        return R.concat([first, other, second])

    after = SharedOperand(before)
    assert calls(after).count("matmul") == 2
    assert after.ret_struct_info == before.ret_struct_info
    assert_same_numbers(before, after, (2, 4), (3, 4), (4,))


def test_a_returned_tuple_gives_way_to_the_replacement():
    @R.rewriter
    class Halves:
        @R.function
        def pattern(a: Vector, b: Vector):
            return R.exp(a), R.exp(b)

        @R.function
        def replacement(a: Vector, b: Vector):
            return R.split(R.exp(R.concat([a, b])), 2)

    @R.function(private=True)
    def before(a: Vector, b: Vector):
        return R.exp(a), R.exp(b)

    @R.function(private=True)
    def expected(a: Vector, b: Vector):
        return R.split(R.exp(R.concat([a, b])), 2)

    rx.assert_structural_equal(Halves(before), expected)


def test_no_match_reaches_across_an_effect_or_feeds_itself():
    @R.function(private=True, pure=False)
    def apart(a: R.Tensor((4, 4), "float32"), b: R.Tensor((4, 4), "float32"), x: Vector):
        first = R.matmul(a, x)
        R.print(first)
        return first + R.matmul(b, x)

    @R.function(private=True)
    def chained(a: R.Tensor((4, 4), "float32"), x: Vector):
        return R.matmul(a + R.matmul(a, x), x)

    assert SharedOperand(apart) is apart
    assert SharedOperand(chained) is chained


def test_branches_are_rewritten():
    @R.function(private=True)
    def before(x: Vector, flag: R.Prim("bool")):
        if flag:  # noqa: SIM108
            out = x + x
        else:
            out = R.exp(x)
        return out

    assert calls(Doubling(before)) == ["full", "multiply", "exp"]


def test_attributes_must_agree():
    @R.rewriter
    class RowSum:
        @R.function
        def pattern(x: R.Tensor((4, 4), "float32")):
            return R.sum(x, axis=1)

        @R.function
        def replacement(x: R.Tensor((4, 4), "float32")):
            return R.matmul(x, R.ones((4,), "float32"))

    @R.function(private=True)
    def before(x: R.Tensor((4, 4), "float32")):
        return R.sum(x, axis=0) - R.sum(x, axis=1)

    assert calls(RowSum(before)) == ["sum", "ones", "matmul", "subtract"]


def through_helper(op, equivalent):
    @R.rewriter
    class Rule:
        @R.function
        def pattern(x: Vector):
            return op(x)

        @R.function
        def replacement(x: Vector):
            return Rule.helper(x)

        @R.function(private=True)
        def helper(x: Vector) -> Vector:
            return equivalent(x)

    return Rule


def test_composed_rules_bring_the_helpers_that_they_use():
    @I.ir_module
    class Before:
        @R.function
        def main(x: Vector):
            return R.square(R.negative(R.square(x)))

    rules = (
        through_helper(R.square, lambda x: x * x)
        | through_helper(R.negative, lambda x: R.const(0.0) - x)
        | through_helper(R.abs, lambda x: R.maximum(x, -x))
    )
    after = rx.transform.Sequential([rules])(Before)
    assert [var.name_hint for var in after] == ["helper", "helper_1", "main"]
    assert_same_numbers(Before, after, (4,))
    with pytest.raises(ValueError, match="IRModule"):
        rules(Before["main"])


def test_mistakes_in_a_rule():
    pattern = quadruple.with_attr("global_symbol", "pattern")

    @R.function
    def other(x: R.Tensor((5,), "float32")):
        return x

    with pytest.raises(KeyError, match="replacement"):
        R.rewriter(rx.IRModule({"pattern": pattern}))
    with pytest.raises(ValueError, match="same signature"):
        R.rewriter(rx.IRModule({"pattern": pattern, "replacement": other}))
    with pytest.raises(ValueError, match="private=True"):
        R.rewriter(rx.IRModule({"pattern": pattern, "replacement": pattern, "other": other}))
