"""Gradients through branches, calls, tuples and users' operators; and what is refused."""

import numpy as np
import pytest
from support.scripts import assert_round_trips, parse

import rx
from rx import te
from rx.script import R, T, from_source
from rx.testing import assert_gradients

VECTORS = 'x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")'
X, Y = np.float32([1, -2, 3]), np.float32([0.5, 4, -1])
MODULE = """
@I.ir_module
class Module:
    @R.function(private=True)
    def power(x: R.Tensor(("n",), "float32"), times: R.Tensor((), "int64")) -> R.Tensor(("n",), "float32"):
        if times <= 0:
            r = R.sin(x)
        else:
            r = Module.power(x, times - 1) * x
        return r

    @R.function(private=True)
    def pair(t: R.Tuple(R.Tensor(("m",), "float32"), R.Shape(["m"]))):
        return R.exp(t[0]), t[1], R.argmax(t[0])

    @R.function
    def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")):
        return R.sum(Module.power(x, R.const(3, "int64")) * Module.pair((y, R.shape_of(y)))[0])
"""
BODIES = {
    "branch": "if R.sum(x) > 0.0:\n    r = x * y\nelse:\n    r = R.exp(x)\nreturn R.sum(r * r)",
    "nested branches": "r = x\nif x[0] > 0.0:\n    r = r * y\n    if y[0] > 0.0:\n        r = R.sin(r)\nreturn R.sum(r * x)",
    "two blocks": "with R.dataflow():\n    a = R.exp(x) * y\n    R.output(a)\nb = a * a\nwith R.dataflow():\n    c = R.sum(b * a)\n    R.output(c)\nreturn c",
    "match_cast": 'm = T.int64()\na = R.match_cast(R.concat([x, y])[1:], R.Tensor((m,), "float32"))\nreturn R.mean(a * a)',
    "a mask": "return R.mean(R.exp(x[y > -0.5]))",
    "a closure": '@R.function\ndef scaled(z: R.Tensor(("n",), "float32")):\n    return z * y\nreturn R.sum(scaled(scaled(x)))',
    "a closure in a branch": '@R.function\ndef scaled(z: R.Tensor(("n",), "float32")):\n    return z * y\nr = x\nif x[0] > 0.0:\n    r = scaled(x)\nreturn R.sum(r)',
    "a checkpoint": "a = R.grad.start_checkpoint(x)\nb = R.sin(a * y)\nreturn R.sum(R.exp(R.grad.end_checkpoint(b)))",
    "a repeated operand": "return R.sum(R.nn.layer_norm(x, x, x, 0) * R.einsum([y, y], 'a,a->a'))",
}  # fmt: skip


def program(name):
    return from_source(MODULE) if name == "calls" else parse(BODIES[name], VECTORS)


def as_module(found):
    return (
        found
        if isinstance(found, rx.IRModule)
        else rx.IRModule({"main": found.with_attr("global_symbol", "main")})
    )


@pytest.mark.parametrize("name", [*BODIES, "calls"])
def test_the_gradient_is_right_and_is_ordinary_ir(name):
    function = program(name)
    assert_gradients(function, inputs=[(X, Y), (-X, Y), (X, -Y)])
    gradient = as_module(rx.grad(function, ["x", "y"]))
    rx.analysis.well_formed(gradient)
    assert_round_trips(gradient)
    assert_gradients(gradient, inputs=[(X, Y), (-X, Y)])
    built = rx.VirtualMachine(rx.build(gradient), rx.cpu())["main"]
    for actual, wanted in zip(built(X, Y), rx.run(gradient, X, Y), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def test_a_gradient_exports():
    onnxruntime = pytest.importorskip("onnxruntime")
    body = "return R.sum(R.nn.gelu(R.nn.max_pool2d(R.nn.conv2d(x, w), 2)[:, 1:]))"
    function = parse(
        body, 'x: R.Tensor(("n", 2, 5, 5), "float32"), w: R.Tensor((3, 2, 2, 2), "float32")'
    )
    gradient, random = rx.grad(function, ["x", "w"]), np.random.default_rng(0)
    x, w = (random.normal(size=shape).astype("float32") for shape in ((2, 2, 5, 5), (3, 2, 2, 2)))
    session = onnxruntime.InferenceSession(rx.export.to_onnx(gradient).SerializeToString())
    for actual, wanted in zip(session.run(None, {"x": x, "w": w}), gradient(x, w), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def test_a_size_that_is_one_only_at_run_time_is_summed_over():
    function = parse("return R.sum(x * y)", VECTORS.replace('"n"', '"k"', 1))
    of_x, of_y = rx.run(rx.grad(function, [0, 1]), X[:1], Y)
    assert of_x.tolist() == [3.5] and of_y.tolist() == [1, 1, 1]


def test_the_short_way():
    function = parse("return R.sum(x * x * y)", VECTORS)
    np.testing.assert_array_equal(rx.grad(function)(X, Y), 2 * X * Y)
    value, of_y = rx.grad(function, "y", with_value=True)(X, Y)
    assert value == 7.5 and of_y.tolist() == [1, 4, 9]


def test_the_pass_leaves_the_other_functions_as_they_are():
    module = from_source(MODULE)
    after = rx.transform.Gradient("main", "y")(module)
    rx.analysis.well_formed(after)
    assert all(after[name] is module[name] for name in module.by_name)
    value, (of_y,) = rx.run(after, X, Y, entry="main_adjoint")
    np.testing.assert_allclose(of_y, np.sin(X) * X**3 * np.exp(Y), rtol=1e-6)
    np.testing.assert_allclose(value, of_y.sum(), rtol=1e-6)


def test_an_effect_happens_once(capsys):
    body = "r = x\nif x[0] > 0.0:\n    R.print(format='here')\n    r = x * x\nreturn R.sum(r)"
    gradient = rx.grad(parse(body, VECTORS, decorator="@R.function(pure=False)"))
    assert gradient(X, Y).tolist() == [2, -4, 6] and capsys.readouterr().out == "here\n"


def test_a_draw_is_the_same_on_the_way_back():
    body = "return R.sum(x * R.random_normal(R.shape_of(x), 'float32'))"
    function = parse(body, VECTORS, decorator="@R.function(pure=False)")
    value, noise = rx.grad(function, with_value=True)(X, Y)
    np.testing.assert_allclose(value, X @ noise, rtol=1e-5)


def user_operator(name, **meaning):
    @rx.op.operator(f"tests.gradient.{name}", **meaning)
    def make(x):
        return rx.op.make_call(make, x)

    return parse("return R.sum(make(x) * y)", VECTORS, make=make)


def same_info(ctx, x):
    return x.sinfo


def neighbours(x):
    (n,), k = x.shape, te.reduce_axis((0, 2))
    return te.compute(x.shape, lambda i: te.sum(T.if_then_else(i + k < n, x[i + k] * x[i], 0.0), k))


@pytest.mark.parametrize(
    "meaning",
    [
        {"scalar": lambda x: x * T.tanh(T.log1p(T.exp(x)))},
        {"decompose": lambda x: R.nn.softmax(x) * x},
        {"infer": same_info, "lower": neighbours},
        {"infer": same_info, "run": lambda x: x**3, "gradient": lambda g, x: g * 3 * x * x},
    ],
    ids=lambda meaning: list(meaning)[-1],
)
def test_a_users_operator_gets_its_gradient(meaning):
    assert_gradients(user_operator(list(meaning)[-1], **meaning))


def test_a_wrong_rule_is_caught():
    function = user_operator("wrong", scalar=lambda x: x * x, gradient=lambda g, x: g * x)
    with pytest.raises(AssertionError, match="the gradient of `x` at .* finite differences give"):
        assert_gradients(function)
    misshapen = user_operator("short", infer=same_info, run=np.sin, gradient=lambda g, x: R.sum(g))
    with pytest.raises(rx.ShapeError, match="its rule gives"):
        rx.grad(misshapen)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "a = R.call_pure_packed('outside', x, sinfo_args=R.Tensor((3,), 'float32'))",
            "it has no rule",
        ),
        ("a = R.unique(x)", "it has no rule"),
        ("a = R.full((3,), R.item(x[0]), 'float32')", "no tensor"),
        ("a = R.clip(y, R.item(x[0]), 9.0)", "no tensor"),
        ("a = x * x; R.call_packed('outside', a, sinfo_args=R.Tuple())", "in place"),
        ("a = x * R.random_uniform(R.shape_of(x), 'float32') if x[0] > 0.0 else x", "effect"),
    ],
)
def test_what_has_no_gradient_is_an_error_at_its_line(line, message):
    function = parse(f"{line}\nreturn R.sum(a)", VECTORS, decorator="@R.function(pure=False)")
    with pytest.raises(rx.UnsupportedError, match=message) as caught:
        rx.grad(function)
    assert caught.value.span.line == 3


def test_what_has_no_gradient_is_no_error_off_the_path():
    function = parse(
        "return R.sum(x * R.sum(R.unique(y)) * R.grad.no_grad(R.sum(R.unique(x))))", VECTORS
    )
    assert rx.grad(function)(X, Y).tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("body", "wrt", "message"),
    [
        ("return x", 0, "float of rank 0"),
        ("return R.sum(x), R.sum(y)", 0, "2 results"),
        ("return R.sum(x)", "z", "no variable `z`"),
        ("return R.sum(x)", ["x", 0], "twice"),
        ("i = R.argmax(x)\nreturn R.sum(x)", "i", "has no gradient"),
    ],
)
def test_mistaken_requests(body, wrt, message):
    with pytest.raises(rx.Error, match=message):
        rx.grad(parse(body, VECTORS), wrt)


def test_a_kernel_takes_the_gradient_that_it_names():
    @rx.transform.register_te_gradient("tests.scaled_product")
    def gradient(g, a, b, by):
        return [te.compute(a.shape, lambda i: g[i] * other[i] * by) for other in (b, a)]  # noqa: B023

    bb, (x, y) = rx.BlockBuilder(), parse("return x", VECTORS).params
    with bb.function("main", [x, y]):
        names = {"te_grad_name": "tests.scaled_product", "te_grad_kwargs": {"by": 2}}
        bb.emit_func_output(R.sum(bb.call_te_with_grad(lambda a, b: a * b * 2, x, y, **names)))
    assert_gradients(bb.get())
