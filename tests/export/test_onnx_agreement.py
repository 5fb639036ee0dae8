"""Where ONNX or its runtime, left alone, would give another answer than `rx.run`."""

from functools import partial

import numpy as np
import pytest
from support.onnx_runtime import flattened, onnx, run_exported, run_model, session_of
from support.operators import Case

import rx
from rx import op
from rx.script import from_source

f32, f16 = np.float32, np.float16


def function(params, body, decorator="@R.function"):
    lines = "".join(f"    {line}\n" for line in body.split("; "))
    return from_source(
        f"{decorator}\ndef main({params}):\n    n, m = T.int64(), T.int64()\n{lines}"
    )


def call(body, *arguments, level="static"):
    return Case(body, *arguments, reference=None).function(level)[0]


def assert_same_bits(program, *arguments):
    pairs = flattened(rx.run(program, *arguments)), run_exported(program, *arguments)
    for ours, theirs in zip(*pairs, strict=True):
        np.testing.assert_array_equal(theirs, ours, strict=True)
        np.testing.assert_array_equal(np.signbit(theirs[ours == 0]), np.signbit(ours[ours == 0]))


def op_types(program):
    return [node.op_type for node in rx.export.to_onnx(program).graph.node]


N, M, ANY = (f'R.Tensor(({size},), "float32")' for size in ('"n"', '"m"', '"?"'))
TWO = f"x: {N}, y: {M}"
# Parameters, body, the lengths of x and y that pass and that fail, and what the failure says.
CHECKS = {
    "one size": (f"x: {N}, y: {N}", "return x + y", (3, 3), (3, 1), "0 of `y` must be n"),
    "a formula": (f'x: {N}, y: R.Tensor(("n * 2",), "float32")', "return x", (2, 4), (2, 3), r"n \* 2"),
    "a cast": (TWO, 'z = R.match_cast(y, R.Tensor((n,), "float32")); return x', (2, 2), (2, 1), "`z`"),
    "a cast to a constant": (TWO, 'z = R.match_cast(y, R.Tensor((2,), "float32")); return z', (1, 2), (1, 3), "must be 2"),
    "a rule": (TWO, "z = R.reshape(x, (m,)); return y", (2, 2), (2, 3), "R.reshape requires"),
    "a rule on unknowns": (f"x: {ANY}, y: {ANY}", "z = R.stack([x, y]); return x", (2, 2), (2, 3), "R.stack"),
    "positions": (TWO, 'return R.argsort(x, dtype="int8")', (128, 1), (129, 1), "R.argsort requires"),
    "positions as floats": (f"x: {ANY}, y: {ANY}", 'return R.topk(x, dtype="float16")', (2049, 1), (2050, 1), "R.topk requires"),
    "a range": (TWO, 'return R.arange(250, 250 + n, dtype="uint8")', (6, 1), (7, 1), "R.arange requires"),
    "a rule on shapes": (f"x: {ANY}, y: {ANY}", "return R.broadcast_to(x, R.shape_of(y))", (1, 3), (3, 1), "R.broadcast_to"),
    "a bound": (TWO, 'R.func_attr({"tir_var_upper_bound": {"m": 4}}); return x', (9, 4), (1, 5), "m <= 4"),
    "a lower bound": (TWO, 'R.func_attr({"tir_var_lower_bound": {"n": 1}}); return x', (1, 0), (0, 1), "n >= 1"),
    "a requirement": (TWO, 'z = R.require((x, y), n < m, "too long"); return x', (1, 2), (2, 2), "too long"),
    "an assertion": (TWO, 'R.assert_op(R.sum(x) > R.sum(y), format="less"); return x', (2, 1), (1, 2), "less"),
    "an arm": (TWO, "if n > 2:;     z = R.require(x, m == 1); else:;     z = x; return y", (1, 5), (3, 2), "m == 1"),
    "an arm without a result": (TWO, "if n > 2:;     R.assert_op(R.sum(y) > 1); return y", (1, 0), (3, 1), "R.assert_op"),
    "a callee": (TWO, "@R.function; def f(a: R.Tensor((n,), 'float32')):;     return a; return f(y)", (2, 2), (2, 1), "`a`"),
}  # fmt: skip


@pytest.mark.parametrize("name", CHECKS)
def test_what_rx_refuses_to_run_fails_in_the_model(name):
    params, body, good, bad, message = CHECKS[name]
    program = function(params, body, "@R.function(pure=False)")
    assert_same_bits(program, *(np.ones(size, f32) for size in good))
    arguments = [np.ones(size, f32) for size in bad]
    with pytest.raises(rx.Error):
        rx.run(program, *arguments)
    with pytest.raises(Exception, match=f"check: .*{message}"):
        run_exported(program, *arguments)


@pytest.mark.parametrize(
    "value",
    [
        'R.argsort(x, dtype="int8")',
        'R.topk(x, ret_type="indices", dtype="int8")',
        'R.multinomial_from_uniform(x, R.const([[0.5]]), R.const([[0]]), "int8")',
        'R.arange(0, -130, -1, dtype="int8")',
        'R.arange(0.5, 3.0, dtype="int64")',
    ],
)
@pytest.mark.parametrize("export", [rx.export.to_onnx, lambda f: f.script(dialect="tvm-0.25")])
def test_integers_that_their_dtype_cannot_hold_are_not_exported(export, value):
    with pytest.raises(rx.UnsupportedError, match="may not hold"):
        export(function('x: R.Tensor((1, 129), "float32")', f"return {value}"))


def test_scalars_that_only_the_run_knows():
    clip = function(f'x: {N}, low: R.Prim("float32")', "return R.clip(x, low, 1.0)")
    for low in 0.5, 2.0, np.nan:
        assert_same_bits(clip, f32([0, 3]), low)
    downwards = function('end: R.Prim("int64")', 'return R.arange(1, end, -1, "uint8")')
    assert_same_bits(downwards, -1)
    with pytest.raises(Exception, match=r"check: R\.arange"):
        run_exported(downwards, -2)


@pytest.mark.parametrize(
    ("dtype", "value", "good", "bad"),
    [
        ("int64", 'R.arange(2**31 - 3, 2**31 + 2, s, "int32")', [5, -1], [1, 4]),
        ("int8", 'R.arange(1, -2, s, "uint32")', [-3, 1], [-1, -2]),
        ("int32", 'R.arange(s, 2, dtype="uint8")', [0, 9], [-1]),
        ("int8", "R.eye(s)", [2], [-1]),
        ("float32", "R.clip(x, 0, s)", [2.0, np.inf], [2.5, np.nan]),
        ("int64", "R.slice_scatter(x, x[1:], 1, 3, s, 0)", [1], [2, -1]),
        ("int64", "R.slice_scatter(x, x[:0], -9, -9, s, 0)", [1, -1], []),
        ("int64", 'R.hamming_window(3, s, 0.5, 0.25, "float16")', [0, 3], []),
    ],
)  # fmt: skip
def test_a_scalar_is_checked_when_the_model_runs(dtype, value, good, bad):
    program = function(f'x: R.Tensor((3,), "int8"), s: R.Prim("{dtype}")', f"return {value}")
    x = np.int8([1, 2, 3])
    for scalar in good:
        assert_same_bits(program, x, scalar)
    for scalar in bad:
        with pytest.raises(rx.Error):
            rx.run(program, x, scalar)
        with pytest.raises(Exception, match=r"check: R\."):
            run_exported(program, x, scalar)


@pytest.mark.parametrize("value", ['R.arange(s, 3, dtype="int64")', "R.clip(R.const([1]), 0, s)"])
def test_tvm_gets_no_float_that_may_be_a_fraction(value):
    with pytest.raises(rx.UnsupportedError, match="float"):
        function('s: R.Prim("float32")', f"return {value}").script(dialect="tvm-0.27")


@pytest.mark.parametrize("state", [{"x": 1}, {"x": -1}, {"x": "y"}, {"y": 0}, ["x"], 1])
def test_state_must_pair_parameters_with_results(state):
    with pytest.raises(rx.ArgumentError, match='"state"'):
        rx.export.to_onnx(function(f"x: {N}", "return x + x").with_attr("state", state))


def test_what_the_runtime_would_get_wrong_is_an_error():
    with pytest.raises(Exception, match=r"check: R\.unique"):
        run_exported(function(f"x: {N}", "return R.unique(x)"), f32([np.nan, 1]))
    padded = function('x: R.Tensor((1,), "int8")', 'return R.nn.pad(x, [1, 1], "constant", 300)')
    with pytest.raises(rx.Error, match="300"):
        rx.export.to_onnx(padded)


def test_a_loop_checks_each_turn():
    program = from_source("""@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32"), k: R.Tensor((), "int64")) -> R.Tensor(ndim=1, dtype="float32"):
        R.func_attr({"tir_var_upper_bound": {"n": 8}})
        if k > 0:
            y = Module.main(R.concat([x, x]), k - 1)
        else:
            y = x
        return y
""")
    assert_same_bits(program, f32([1]), 3)
    with pytest.raises(Exception, match="n <= 8"):
        run_exported(program, f32([1]), 4)


@pytest.mark.parametrize("name", CHECKS)
def test_checks_come_back_from_a_model(name):
    params, body, good, bad, _ = CHECKS[name]
    program = function(params, body, "@R.function(pure=False)")
    again = rx.frontend.onnx.from_onnx(rx.export.to_onnx(program))
    good, bad = ([np.ones(size, f32) for size in sizes] for sizes in (good, bad))
    np.testing.assert_equal(rx.run(again, *good), rx.run(program, *good))
    with pytest.raises(rx.RunError):
        rx.run(again, *bad)


def test_a_check_comes_back_as_it_was_written():
    program = function(f"x: {N}", "return -x").with_attr("tir_var_upper_bound", {"n": 4})
    again = rx.frontend.onnx.from_onnx(rx.export.to_onnx(program))["main"]
    assert str(again.ret_struct_info) == str(program.ret_struct_info)
    assert rx.summary(again).operators.keys() == {"negative", "require"}
    with pytest.raises(rx.RunError, match="n <= 4"):
        rx.run(again, np.ones(5, f32))


def test_what_needs_no_check_gets_none():
    body = "@R.function; def f(a: R.Tensor(('k',), 'float32'), b: R.Tensor(('k',), 'float32')):;     return a * b; "
    body += 'z = R.match_cast(R.exp(x), R.Tensor((n,), "float32")); return f(z, x)'
    assert op_types(function(f"x: {N}", body)) == ["Exp", "Mul", "Identity"]


@pytest.mark.parametrize(
    "body",
    [
        lambda x: (x + 2048) - 2048,
        lambda x: x * x / x,
        lambda x: op.reshape(x + 2048, (2, -1)) - 2048,
        lambda x: op.astype(x / 3, "float32"),
        lambda x: op.floor(op.astype(op.astype(x, "float32") + 2048, "float16")) - 2048,
    ],
)
def test_float16_rounds_after_each_operator(body):
    x = f16([0.3, 0.7, 1.5, 300])
    assert_same_bits(call(body, x), x)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, c: op.where(c, x, -x),
        lambda x, c: op.where(c, x, rx.const(1.0)),
        lambda x, c: op.where(op.logical_not(c), rx.const(1.0), x),
        lambda x, c: op.where(c, rx.const(-0.0), rx.const(2.0)),
        lambda x, c: op.where(op.reshape(c, (4, 1)), x, op.reshape(x, (4, 1))),
        lambda x, c: -(-x + 0.0),
        lambda x, c: -(-x - -0.0),
    ],
)
def test_a_zero_keeps_its_sign(body):
    arguments = f32([0, -0.0, 0, -0.0]), np.array([True, True, False, False])
    assert_same_bits(call(body, *arguments), *arguments)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_a_float_that_an_integer_cannot_hold(dtype):
    x = f32([-1.5, 300, -7e4, 2**31, 3e9, -5e9, 2**63, 1.5e19, 2**64, np.inf, -np.inf, np.nan] * 3)
    assert_same_bits(call(lambda x: op.astype(x, dtype), x), x)
    assert_same_bits(call(lambda x: op.astype(op.astype(x, "int64"), dtype), x), x)


@pytest.mark.parametrize(
    "mode", ["half_pixel", "asymmetric", "align_corners", "tf_half_pixel_for_nn"]
)
@pytest.mark.parametrize("rounding", ["round", "floor", "ceil", "round_prefer_floor"])
def test_a_nearest_resize_picks_the_same_pixels(mode, rounding):
    x = np.arange(6 * 84, dtype=f32).reshape(1, 1, 6, 84)
    for size in (12, 168), (4, 20), (6, 84), (11, 42):
        options = {"coordinate_transformation_mode": mode, "rounding_method": rounding}
        body = partial(op.image.resize2d, size=size, method="nearest_neighbor", **options)
        assert_same_bits(call(body, x), x)


@pytest.mark.parametrize("method", ["nearest_neighbor", "linear", "cubic"])
def test_an_ordinary_resize_is_onnx_s_and_spreads_nan_as_rx_does(method):
    x = np.arange(12, dtype=f32).reshape(1, 1, 3, 4)
    program = call(partial(op.image.resize2d, size=(6, 8), method=method), x)
    assert "Resize" in op_types(program)
    x[0, 0, 1, 1] = np.nan
    np.testing.assert_allclose(run_exported(program, x)[0], rx.run(program, x), atol=1e-5)


def test_an_einsum_multiplies_in_rx_s_order():
    arguments = f32([1, 0]), f32([np.inf]), f32([1, 1])
    assert_same_bits(call(lambda *xs: op.einsum(xs, "i,j,i->j"), *arguments), *arguments)


@pytest.mark.parametrize(("right", "counts"), [(False, [3, 0, 2, 3]), (True, [4, 1, 2, 3])])
def test_buckets_in_any_order(right, counts):
    arguments = f32([np.nan, 1, 2.5, np.inf]), f32([3, np.nan, 1, 2])
    program = call(partial(op.bucketize, right=right), *arguments)
    lowered = rx.transform.LegalizeOps()(rx.IRModule({"main": program}))
    assert rx.run(lowered, *arguments).tolist() == counts
    assert rx.run(program, *arguments).tolist() == counts
    assert_same_bits(program, *arguments)


def test_sums_of_nothing():
    a, b = np.ones((2, 0), f32), np.ones((3, 0), f32)
    assert_same_bits(call(lambda *xs: op.einsum(xs, "ij,kj"), a, b, level="symbolic"), a, b)
    c = np.ones((0, 3, 2), f32), np.ones((3, 3, 2), f32)
    assert_same_bits(call(lambda *xs: op.einsum(xs, "jik,ilk->ijl"), *c, level="symbolic"), *c)
    a, b = a.astype("int8"), b.T.astype("int8")
    assert_same_bits(call(lambda *xs: op.matmul(*xs, "int32"), a, b, level="symbolic"), a, b)
    x, weight = np.ones((1, 1, 4), f32), np.ones((1, 1, 0), f32)
    with pytest.raises(Exception, match="empty window"):
        run_exported(call(op.nn.conv1d, x, weight, level="symbolic"), x, weight)


@pytest.mark.parametrize("left", ["int8", "uint8"])
@pytest.mark.parametrize("right", ["int8", "uint8"])
def test_quantised_products_stay_such(left, right):
    def extremes(dtype, *shape):
        limits = np.iinfo(dtype)
        return np.random.RandomState(0).choice([limits.min, limits.max], shape).astype(dtype)

    products = {
        "MatMulInteger": (lambda a, b: op.matmul(a, b, "int32"), (2, 3, 64), (64, 5)),
        "ConvInteger": (
            lambda x, w: op.nn.conv2d(x, w, 2, 1, groups=2, out_dtype="int32"),
            (1, 16, 5, 5),
            (4, 8, 3, 3),
        ),
    }
    for name, (body, *shapes) in products.items():
        arguments = extremes(left, *shapes[0]), extremes(right, *shapes[1])
        program = call(body, *arguments)
        assert_same_bits(program, *arguments)
        # Only uint8 by uint8 is exact on every processor, whatever this one does.
        graph = onnx.shape_inference.infer_shapes(rx.export.to_onnx(program)).graph
        kinds = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info)}
        (node,) = (node for node in graph.node if node.op_type == name)
        assert {kinds[x] for x in node.input[:2]} == {onnx.TensorProto.UINT8}


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_draws(dtype):
    body = f'return R.random_uniform((n,), "{dtype}"), R.random_uniform((n,), "{dtype}"), R.random_normal((n,), "{dtype}")'
    program = function(f"x: {N}", body, "@R.function(pure=False)")
    first, second, normal = (x.astype("f8") for x in run_exported(program, np.ones(50_000, f32)))
    assert (first.min() >= 0, first.max() < 1) == (True, True)
    measured = first.mean(), np.corrcoef(first, second)[0, 1], normal.mean(), normal.std()
    np.testing.assert_allclose(measured, [0.5, 0, 0, 1], atol=0.04)


def test_draws_with_a_seed_are_rx_s():
    body = 'return R.random_normal((5,), "float32", seed=1)'
    assert_same_bits(function(f"x: {N}", body, "@R.function(pure=False)"), f32([1]))


def test_names_of_inputs_and_results():
    attrs = {"input_names": {"x": "input.1"}, "output_names": ["logits", "y", "a/b:0"]}
    model = rx.export.to_onnx(function(TWO, "return -x, (y, x)").with_attrs(attrs))
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == ["input.1", "y"]
    assert [value.name for value in model.graph.output] == ["logits", "y", "a/b:0"]
    assert [x.tolist() for x in run_model(model, f32([1]), f32([2]))] == [[-1], [2], [1]]


def test_a_weight_in_a_dtype_that_the_opset_lacks():
    weight = rx.const(np.ones(100, rx.DataType("float4_e2m1fn").numpy))
    with pytest.raises(rx.UnsupportedError, match="float4_e2m1fn"):
        rx.export.to_onnx(call(lambda x: x * op.astype(weight, "float32"), f32([1])))


@pytest.mark.parametrize("dtype", ["int4", "uint4", "float8_e4m3fnuz"])
def test_a_model_of_a_tiny_dtype_loads(dtype):
    x = np.ones(3, rx.DataType(dtype).numpy)
    program = call(lambda x: rx.Tuple([x, op.reshape(x, (-1, 1))]), x, level="symbolic")
    assert len(session_of(rx.export.to_onnx(program).SerializeToString()).get_outputs()) == 2


def test_an_imported_model_keeps_its_interface():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = "input.1"
    model.graph.output[0].name = model.graph.node[0].output[0] = "head/out:0"
    graph = rx.export.to_onnx(rx.frontend.onnx.from_onnx(model)).graph
    assert (graph.input[0].name, graph.output[0].name) == ("input.1", "head/out:0")


@pytest.mark.parametrize("subscripts", ["i,i", "i,i->i"])
def test_an_einsum_over_nothing_ignores_the_infinity_that_it_broadcasts(subscripts):
    arrays = np.float32([np.inf]), np.float32([])
    assert_same_bits(
        call(lambda *xs: op.einsum(xs, subscripts), *arrays, level="symbolic"), *arrays
    )
