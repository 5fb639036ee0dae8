"""Passes that change what a function takes or returns, and what becomes of its callers."""

import numpy as np
import pytest
from support.rules import program

import rx
from rx import transform
from rx.script import from_source

CALLED = """
@I.ir_module
class Module:
    @R.function
    def model(x: R.Tensor(("n",), "float32"), w: R.Tensor(("n",), "float32")):
        R.func_attr({"num_input": 1})
        return x * R.exp(w)

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return Module.model(x, R.negative(x))
"""
X = np.float32([1, 2])


def three_for_n(param):
    is_n = isinstance(param.struct_info.shape[0], rx.tir.Var)
    return rx.TensorStructInfo([3], "float32") if is_n else None


def of_two(param):
    return rx.TensorStructInfo([2], "float32")


@pytest.mark.parametrize(
    "step",
    [
        transform.BundleModelParams(),
        transform.BindSymbolicVars({"n": 2}),
        transform.BindSymbolicVars({"n": 2}, "model"),
        transform.UpdateParamStructInfo(of_two),
        transform.Sequential([transform.AnnotateShapes(), transform.OutlineShapeComputation()]),
    ],
)
def test_a_caller_follows_its_callee(step):
    after = step(from_source(CALLED))
    rx.analysis.well_formed(after)
    rx.assert_structural_equal(from_source(after.script()), after)
    np.testing.assert_allclose(rx.run(after, X), X * np.exp(-X))


@pytest.mark.parametrize(
    "step",
    [
        transform.BindParams("model", {"w": X}),
        transform.LiftTransformParams(),
        transform.LazyGetInput(),
        transform.LazySetOutput(),
    ],
)
def test_a_callee_is_refused_where_its_caller_cannot_follow(step):
    with pytest.raises(rx.Error, match="`main` refers to it"):
        step(from_source(CALLED))


@pytest.mark.parametrize(
    "step",
    [
        transform.BindSymbolicVars({"n": 3}),
        transform.UpdateParamStructInfo(three_for_n),
    ],
)
def test_a_call_that_no_longer_fits_is_an_error(step):
    with pytest.raises(rx.Error, match="3"):
        step(from_source(CALLED))


def test_a_function_value_is_not_bundled():
    module = from_source(CALLED.replace("Module.model(x, R.negative(x))", "(x, Module.model)"))
    with pytest.raises(rx.Error, match="`model`, which is used as a value"):
        transform.BundleModelParams()(module)


def test_a_size_that_the_new_parameters_lack_is_an_error():
    module = program("x[n]", "R.zeros((n,), 'float32')")
    with pytest.raises(rx.Error, match="`n`"):
        transform.UpdateParamStructInfo(of_two)(module)


def test_lazy_callbacks_alternate():
    module = program("a[n], b[n], unused[2]", "(R.exp(a), R.negative(b))")
    lazy, events = transform.LazySetOutput()(transform.LazyGetInput()(module)), []
    rx.run(lazy, lambda i, name: events.append(name) or X, lambda i, value: events.append(i))
    assert events == ["a", 0, "b", 1]


def test_a_lazy_weight_is_fetched_for_its_size_and_keeps_its_bound():
    attrs = {"num_input": 0, "tir_var_upper_bound": {"n": 2}}
    lazy = transform.LazyGetInput()(program("a[n]", "R.ones((n,), 'int8')", attrs=attrs))
    assert rx.run(lazy, lambda *_: X).tolist() == [1, 1]
    with pytest.raises(rx.Error, match="bound"):
        rx.run(lazy, lambda *_: np.zeros(3, "float32"))


def test_lifted_weights_are_transformed_one_at_a_time():
    module = program("x[2], a[2], b[2]", "x * R.negative(a) + R.square(b)", attrs={"num_input": 1})
    events = []
    rx.register_func("lazy.load", lambda index: events.append(index) or X)
    rx.register_func("lazy.store", lambda index, value: events.append(value.tolist()))
    steps = [
        transform.LiftTransformParams(),
        transform.LazyTransformParams("lazy.load", "lazy.store"),
    ]
    rx.run(transform.Sequential(steps)(module), entry="main_transform_params")
    assert events == [0, [-1, -2], 1, [1, 4]]


def test_a_result_that_is_overwritten_is_handed_over_last():
    rx.register_func("lazy.clear", lambda array: array.fill(0))
    main = from_source("""
@R.function(pure=False)
def main(x: R.Tensor((2,), "float32")):
    y = R.exp(x)
    R.call_packed("lazy.clear", y, sinfo_args=R.Tuple())
    return y
""")
    results = []
    lazy = transform.LazySetOutput()(rx.IRModule.from_expr(main))
    rx.run(lazy, X, lambda index, value: results.append(value.tolist()))
    assert results == [[0, 0]]


def test_a_device_that_the_module_lacks_is_an_error():
    module = program("x[2]", "R.hint_on_device(x, R.device(2, 0))")
    with pytest.raises(rx.Error, match="no virtual device for cuda:0"):
        transform.RealizeVDevice()(module)
    with pytest.raises(rx.Error, match="there are 0 virtual devices"):
        transform.UpdateVDevice(rx.VDevice("llvm"), 0)(module)


def test_the_inputs_are_counted_again_when_one_is_removed():
    module = rx.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return Module.inner(x, x, x)

    @R.function(private=True)
    def inner(unused: R.Tensor((2,)), x: R.Tensor((2,)), weight: R.Tensor((2,))):
        R.func_attr({"num_input": 2})
        return x * weight
""")
    assert rx.transform.RemoveUnusedParameters()(module)["inner"].attrs["num_input"] == 1
