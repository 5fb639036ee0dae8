"""Points and programs at which a plausible rule gives a wrong number, a NaN or a silent zero."""

import numpy as np
import pytest
from support.scripts import parse

import rx
from rx.script import R

VECTOR = 'x: R.Tensor(("n",), "float32")'
ROOT_AND_DOUBLE = f"@R.function\ndef both(z: {VECTOR[3:]}):\n    return R.sqrt(z), z * 2.0\n"


@pytest.mark.parametrize(
    ("body", "wrt", "x", "expected"),
    [
        ("return R.sum(R.log_add_exp(x, R.zeros_like(x)))", "x", [0, 1e4], [0.5, 1]),
        ("return R.sum(R.sign(x))", "x", [0, 1], [0, 0]),
        ("return R.max(x)", "x", [1, np.nan], [np.nan, np.nan]),
        ("a = R.grad.start_checkpoint(x)\nreturn R.sum(a * x * x)", "a", [2, 3], [4, 9]),
        ("b = x * x\na = R.grad.end_checkpoint(b)\nreturn R.sum(a * b)", "a", [2, 3], [4, 9]),
        ("return R.sum(x * R.item(R.grad.no_grad(x)[0]))", "x", [2, 3], [2, 2]),
        ("t = (R.sqrt(x), x * 2.0)\nreturn R.sum(t[1])", "x", [0, 1], [2, 2]),
        ("t = (R.unique(x), x * 2.0)\nreturn R.sum(t[1])", "x", [0, 1], [2, 2]),
        (ROOT_AND_DOUBLE + "return R.sum(both(x)[1] + both(x + 1.0)[0])", "x", [0, 3], [2.5, 2.25]),
        ("t = (R.sqrt(x), x * 2.0) if x[1] > 0.0 else (x, x)\nreturn R.sum(t[1])", "x", [0, 1], [2, 2]),
    ],
)  # fmt: skip
def test_values(body, wrt, x, expected):
    np.testing.assert_array_equal(
        rx.run(rx.grad(parse(body, VECTOR), wrt), np.float32(x)), expected
    )


def test_another_result_in_a_bound_tuple_has_no_say():
    body = "with R.dataflow():\n    t = (R.sum(x), R.sqrt(x))\n    R.output(t)\nreturn t"
    mod = rx.transform.Gradient("f")(rx.IRModule({"f": parse(body, VECTOR)}))
    assert rx.run(mod, np.float32([0, 1]), entry="f_adjoint")[1][0].tolist() == [1, 1]


def test_the_last_sums_of_a_narrow_float_are_kept():
    function = parse("return R.sum(R.cumsum(x))", VECTOR.replace("float32", "bfloat16"))
    x = np.zeros(3000, rx.DataType("bfloat16").numpy)
    assert rx.grad(function)(x)[-3:].tolist() == [3, 2, 1]


def test_a_float_that_becomes_a_symbolic_variable_is_refused():
    cast = "m = T.float32()\na = R.match_cast(R.item(x[0]), R.Prim(value=m))"
    with pytest.raises(rx.UnsupportedError, match="`m`: it is no tensor") as caught:
        rx.grad(parse(f"{cast}\nreturn R.sum(R.full((3,), m, 'float32'))", VECTOR))
    assert caught.value.span.line == 4


def test_a_weights_gradient_is_one_product():
    params = 'w: R.Tensor((3, 5), "float32"), x: R.Tensor(("n", 2, 3), "float32")'
    function = parse("return R.sum(R.sin(x @ w))", params)
    assert "collapse_sum" not in rx.grad(function).script()
    rx.testing.assert_gradients(function)


def test_an_einsum_of_three_with_an_ellipsis():
    params = 'x: R.Tensor((2, "n", 3), "float32"), y: R.Tensor((3, 4), "float32")'
    rx.testing.assert_gradients(parse("return R.einsum([x, y, y], '...i,ij,kj')", params))


def test_a_trailing_scalar_gets_no_entry_as_in_tvm():
    bb, (x,) = rx.BlockBuilder(), parse("return x", 'x: R.Tensor((2, 2), "float32")').params
    with bb.function("main", [x]):
        call = R.triu(x)
        found = call.op.get_attr("FPrimalGradient")(bb.emit(call), call, x, bb)
        bb.emit_func_output(found)
    assert [g.tolist() for g in rx.run(bb.get(), np.ones((2, 2), "float32"))] == [[[1, 1], [0, 1]]]


@pytest.mark.parametrize("mark", ["start_checkpoint", "end_checkpoint"])
def test_a_checkpoint_on_what_becomes_a_constant(mark):
    body = f"c = R.const([2.0, 3.0])\nk = R.grad.{mark}(c)\nreturn R.sum(k * x)"
    module = rx.IRModule({"main": parse(body, VECTOR).with_attr("global_symbol", "main")})
    x = np.ones(2, "float32")
    assert rx.VirtualMachine(rx.build(module), rx.cpu())["main"](x).numpy() == 5
    for program in (module, rx.transform.CanonicalizeBindings()(module)):
        rx.testing.assert_round_trip(program)
        assert rx.run(rx.grad(program), x).tolist() == [2, 3]
    with pytest.raises(rx.KindError, match="marks a variable"):
        getattr(R.grad, mark)(rx.const(1.0))


IGNORING = f"@R.function\ndef first(a: {VECTOR[3:]}, b: {VECTOR[3:]}):\n    return a * 2.0\n"
NORM = "norm = R.sqrt(R.sum(x * x))\n"
EITHER = "if {}:\n    {name} = {}\nelse:\n    {name} = {}\n"


@pytest.mark.parametrize(
    "body",
    [
        NORM + EITHER.format("norm > 1.0", "x / norm", "x * 2.0", name="r"),
        NORM + EITHER.format("x.shape[0] > 1 and norm < 1.0", "x * 2.0", "x / norm", name="r"),
        NORM
        + "t = (norm, R.log(norm))\n"
        + EITHER.format("norm > 1.0", "x * t[1]", "x + x", name="r"),
        NORM
        + EITHER.format("norm > 1.0", "x / norm", "x * 2.0", name="y")
        + EITHER.format("norm > 2.0", "y * norm * norm", "y", name="r"),
        NORM
        + EITHER.format("x[0] > 1.0", "x * norm", "x / norm", name="y")
        + EITHER.format("norm > 2.0", "y", "x * 2.0", name="r"),
        IGNORING + "r = first(x, R.sqrt(x))\n",
    ],
)
def test_what_a_branch_or_callee_leaves_unread_has_no_say(body):
    function = parse(body + "return R.sum(r)", VECTOR)
    assert rx.run(rx.grad(function), np.zeros(2, "float32")).tolist() == [2, 2]
    rx.testing.assert_gradients(function, inputs=[(np.float32([3, 4]),), (np.float32([1, 1]),)])


def test_a_checkpoint_on_a_shape_is_folded():
    module = rx.IRModule.from_expr(parse("s = R.shape([2])\nreturn R.grad.end_checkpoint(s)", ""))
    assert tuple(rx.run(rx.transform.FoldConstant()(module), entry="f")) == (2,)
