"""What a program assumes is checked, whatever passes it goes through."""

import inspect

import numpy as np
import pytest

import rx
from rx import transform
from rx.script import I, R, T


def rows(n):
    return np.arange(n * 4, dtype="float32").reshape(n, 4)


@I.ir_module
class Assuming:
    @R.function(private=True)
    def bounded(x: R.Tensor(("k", 4), "float32"), y: R.Tensor((), "float32")):
        R.func_attr({"tir_var_lower_bound": {"k": 3}})
        return R.exp(y)

    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor(("m", 4), "float32")):
        R.func_attr({"tir_var_upper_bound": {"n": 9}, "num_input": 2})
        n = T.int64()
        with R.dataflow():
            y = R.negative(x)
            _unused = R.require(y, n != 3 and n != 4, "not {that}")
            _called = Assuming.bounded(x, R.const(1.0))
            z = R.require(R.abs(y), n % 7 != 0)
            out = R.concat([z + z, w])
            R.output(out)
        return out


REFUSED = {
    2: "is 2, but must be >= 3",
    4: "not {that}: `n` is 4, but must not be 4",
    7: "`n % 7` is 0, but must not be 0\nnote: `n` is 7",
    10: "`n` is 10, but must be <= 9",
}


def assert_checks(run):
    np.testing.assert_array_equal(run(rows(5), rows(1)), [*rows(5) * 2, *rows(1)])
    for n, reason in REFUSED.items():
        with pytest.raises(rx.RunError) as caught:
            run(rows(n), rows(1))
        assert reason in caught.value.message


def needs_no_argument(name):
    if not (name[0].isupper() and inspect.isfunction(make := getattr(transform, name))):
        return False
    return all(p.default is not p.empty for p in inspect.signature(make).parameters.values())


@pytest.mark.parametrize("name", list(filter(needs_no_argument, dir(transform))))
def test_no_pass_loses_a_check(name):
    if name in ("BundleModelParams", "LiftTransformParams"):
        mod = transform.BindParams("main", {"w": rows(1)})(Assuming)
        mod = getattr(transform, name)()(mod)
        extra = [()] * (len(mod["main"].params) - 1)
        assert_checks(lambda x, w: rx.run(mod, x, *extra))
    elif name in ("LazyGetInput", "LazySetOutput"):
        mod, outputs = getattr(transform, name)()(Assuming), {}

        def run(*args):
            result = rx.run(mod, *args, lambda index, value: outputs.update({index: value}))
            return outputs.get(0, result)

        assert_checks(run)
    else:
        mod = getattr(transform, name)()(Assuming)
        assert_checks(lambda *args: rx.run(mod, *args))
    rx.assert_structural_equal(rx.script.from_source(mod.script()), mod)


@pytest.mark.parametrize("pipeline", ["default", "default_build", "zero"])
def test_a_build_checks(pipeline):
    vm = rx.VirtualMachine(rx.build(Assuming, relax_pipeline=pipeline), rx.cpu())
    assert_checks(lambda *args: vm["main"](*args).numpy())


@R.function
def limited(x: R.Tensor(("n", 4), "float32"), w: R.Tensor(("m", 4), "float32")):
    R.func_attr({"tir_var_upper_bound": {"n": 6, "m": 2}, "num_input": 1})
    with R.dataflow():
        total = R.sum(w)
        y = x + total
        R.output(y)
    return y


def test_a_bound_size_is_checked_when_it_is_bound():
    assert limited.bind_symbolic_vars({"n": 6}).attrs["tir_var_upper_bound"] == {"m": 2}
    with pytest.raises(rx.ShapeError, match="`n` is 7, but must be <= 6"):
        limited.bind_symbolic_vars({"n": 7})
    with pytest.raises(rx.ShapeError, match="`m` is 3, but must be <= 2"):
        limited.bind_params({"w": rows(3)})


def test_a_bound_follows_its_size_and_not_its_name():
    names = {"n": rx.tir.Var("stale", "int64"), "m": rx.tir.Var("n", "int64")}
    func = limited.with_attr("tir_var_upper_bound", {"n": 6, "m": 2, "stale": 1})
    with pytest.warns(UserWarning, match="does not check `stale`, which the signature lacks"):
        func = func.bind_symbolic_vars(names)
    assert func.attrs["tir_var_upper_bound"] == {"stale": 6, "n": 2}


def test_a_bound_on_a_formula_becomes_a_requirement():
    m = limited.params[1].struct_info.shape[0]
    func = limited.bind_symbolic_vars({"n": m * 4})
    assert rx.analysis.well_formed(func)
    assert func(rows(4), rows(1)).shape == (4, 4)
    with pytest.raises(rx.RunError, match=r"`m \* 4` is 8, but must be <= 6"):
        func(rows(8), rows(2))


def test_a_bound_on_a_weight_moves_with_the_weight():
    mod = transform.LiftTransformParams()(rx.IRModule({"main": limited}))
    with pytest.raises(rx.RunError, match="`m` is 3, but must be <= 2"):
        rx.run(mod, (rows(3),), entry="main_transform_params")
    assert mod["main"].attrs["tir_var_upper_bound"] == {"n": 6}


def test_a_size_that_only_a_bound_value_can_give_is_checked_when_it_runs():
    value = rx.Var("w", rx.TensorStructInfo(None, "float32", ndim=2))
    func = limited.bind_params({"w": value})
    func = rx.Function([*func.params, value], func.body, attrs=func.attrs)
    assert rx.analysis.well_formed(func) and func(rows(1), rows(2)).shape == (1, 4)
    with pytest.raises(rx.RunError, match="`m` is 3, but must be <= 2"):
        func(rows(1), rows(3))


def test_a_local_function_keeps_its_bound_when_it_is_lifted_and_inlined():
    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        @R.function
        def inner(y: R.Tensor(("k", 4), "float32")):
            R.func_attr({"tir_var_upper_bound": {"k": 2, "n": 0}})
            return y

        return inner(x)

    mod = rx.IRModule({"main": main})
    for step in transform.Normalize(), transform.LambdaLift(), transform.InlinePrivateFunctions():
        mod = step(mod)
        assert rx.run(mod, rows(2)).shape == (2, 4)
        with pytest.raises(rx.RunError, match="is 3, but must be <= 2"):
            rx.run(mod, rows(3))


def test_a_shape_function_checks_bounds():
    with pytest.raises(rx.RunError, match="`n` is 7, but must be <= 6"):
        rx.analysis.shape_function(limited)((7, 4), (1, 4))


def requiring(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return rx.script.from_source(
        '@R.function\ndef main(x: R.Tensor(("n", 4), "float32"), k: R.Prim("float32")):\n'
        f"    n = T.int64()\n{body}"
    )


def test_a_requirement_is_a_fact():
    func = requiring("y = R.require(x, n <= 512)", "return y[:512]")
    assert str(func.ret_struct_info) == 'R.Tensor((n, 4), dtype="float32")'
    assert [str(r.condition) for r in rx.analysis.requirements(func)] == ["n <= 512"]


@pytest.mark.parametrize("condition", ["n < 0", "n * 2 == 7", "n > 9", "False"])
def test_what_can_never_hold_is_refused(condition):
    with pytest.raises(rx.ShapeError, match="can never hold"):
        requiring("y = R.require(x, n <= 9)", f"return R.require(y, {condition})")


def test_a_size_may_be_required_to_be_zero():
    assert requiring("return R.require(x, n == 0)")(rows(0), 0.0).shape == (0, 4)


@pytest.mark.parametrize("condition", ["k > 0.5", "R.sum(x) > 10.0"])
def test_a_condition_may_depend_on_data(condition):
    func = requiring(f'R.require(x, {condition}, "too small")', "return x")
    func = rx.analysis.remove_all_unused(func)
    assert func(rows(2), 1.0).shape == (2, 4)
    with pytest.raises(rx.RunError, match="too small"):
        func(rows(1), 0.0)


@pytest.mark.parametrize("condition", ["n", "x > 0.0"])
def test_a_condition_is_one_boolean(condition):
    with pytest.raises(rx.KindError, match="must be one boolean"):
        requiring(f"return R.require(x, {condition})")


def test_an_unused_branch_stays_for_what_it_requires():
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), strict: R.Prim("bool")):
        n = T.int64()
        if strict:  # noqa: SIM108
            y = R.require(x, n <= 2)
        else:
            y = x
        return x

    mod = rx.transform.DeadCodeElimination()(rx.IRModule({"main": main}))
    assert rx.run(mod, rows(3), False).shape == (3, 4)
    with pytest.raises(rx.RunError, match="n <= 2"):
        rx.run(mod, rows(3), True)
