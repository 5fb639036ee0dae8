import numpy as np
import pytest
from support.lowering import floats

import rx
from rx import topi
from rx.script import from_source
from rx.transform import LegalizeOps


def module(params, *statements):
    body = "".join(f"        {statement}\n" for statement in statements)
    return from_source(f"@I.ir_module\nclass M:\n    @R.function\n    def main({params}):\n{body}")


def operators(mod):
    calls = [b.value for block in mod["main"].body.blocks for b in block.bindings]
    return {call.op.name for call in calls if isinstance(call, rx.Call)} - {"relax.call_tir"}


def kernels(mod):
    return sorted(var.name_hint for var in mod.get_global_vars() if var.name_hint != "main")


def lowered(mod, *args, **options):
    result = LegalizeOps(*args, **options)(mod)
    assert rx.analysis.check_well_formed(result)
    rx.assert_structural_equal(from_source(result.script()), result)
    return result


PAIR = 'x: R.Tensor(("n", 3), "float32"), y: R.Tensor(("n", 3), "float32")'
X, Y = floats(2, 3), floats(2, 3) + 1


def test_calls_share_kernels_whatever_their_operands():
    mod = lowered(module(PAIR, "a = x - x", "b = y - a", "return R.exp(b - x)"))
    assert (kernels(mod), operators(mod)) == (["subtract", "tir_exp"], set())
    np.testing.assert_allclose(rx.run(mod, X, Y), np.exp(Y - X), rtol=1e-6)


def test_scalar_constants_are_written_into_kernels():
    mod = lowered(module(PAIR, "return x * R.const(2.0) * R.const(3.0)"))
    assert [len(mod[name].params) for name in kernels(mod)] == [2, 2]
    np.testing.assert_allclose(rx.run(mod, X, Y), X * 6, rtol=1e-6)


def test_sizes_known_only_at_run_time_are_named():
    mod = lowered(module('x: R.Tensor(ndim=1, dtype="float32")', "return R.exp(R.unique(x))"))
    assert operators(mod) == {"relax.unique"}
    assert "match_cast" in mod.script()
    np.testing.assert_allclose(rx.run(mod, np.float32([1, 0, 1])), [1, np.e], rtol=1e-6)


def test_a_shape_computed_at_run_time():
    params = 'x: R.Tensor((2, 3), "float32"), s: R.Tensor((2,), "int64")'
    mod = lowered(module(params, "return R.reshape(x, R.tensor_to_shape(s))"))
    assert kernels(mod) == ["reshape"]
    np.testing.assert_array_equal(rx.run(mod, X, np.int64([3, 2])), X.reshape(3, 2))
    with pytest.raises(rx.Error, match="R.reshape requires"):
        rx.run(mod, X, np.int64([2, 2]))


@pytest.mark.parametrize(("n", "m"), [(3, 3), (1, 3), (3, 1), (0, 1), (1, 0)])
def test_broadcasting_is_decided_at_run_time(n, m):
    params = 'x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")'
    mod = lowered(module(params, "return x + y"))
    assert not operators(mod)
    np.testing.assert_array_equal(rx.run(mod, floats(n), floats(m)), floats(n) + floats(m))
    with pytest.raises(rx.Error, match="R.add requires"):
        rx.run(mod, floats(2), floats(3))


def test_tuples_are_taken_apart():
    mod = lowered(module(PAIR, "t = R.split(x, 3, 1)", "return R.concat(t)"))
    assert not operators(mod)
    np.testing.assert_array_equal(rx.run(mod, X, Y), X.T.reshape(6, 1))


@pytest.mark.parametrize("annotation", ['R.Tensor(dtype="float32")', "R.Tensor((2,))"])
def test_an_unknown_rank_or_dtype_is_left(annotation):
    mod = module(f"x: {annotation}", "return R.exp(x)")
    with pytest.warns(UserWarning, match="relax.exp"):
        rx.assert_structural_equal(lowered(mod, enable_warning=True), mod)


def test_custom_rules_and_skipped_operators():
    rules = {
        "relax.add": lambda bb, call: bb.call_te(topi.maximum, *call.args),
        "relax.subtract": lambda bb, call: call.args[0] * bb.emit(rx.op.exp(call.args[1])),
    }
    mod = lowered(module(PAIR, "return R.abs((x + y) - x)"), rules, skip_ops=["relax.abs"])
    assert (kernels(mod), operators(mod)) == (["maximum", "multiply", "tir_exp"], {"relax.abs"})
    np.testing.assert_allclose(rx.run(mod, X, Y), abs(Y * np.exp(X)), rtol=1e-6)


def test_a_rule_may_decline():
    mod = module(PAIR, "return x + y")
    rx.assert_structural_equal(lowered(mod, {"relax.add": lambda bb, call: call}), mod)


def test_the_input_is_unchanged():
    mod = module(PAIR, "return x + y")
    lowered(mod)
    assert not kernels(mod)
