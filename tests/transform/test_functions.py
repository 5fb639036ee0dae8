import numpy as np
import pytest
from support.scripts import assert_round_trips, parse

import rx
from rx import transform
from rx.script import from_source

X = np.arange(8, dtype="float32").reshape(2, 4)
TWO = 'x: R.Tensor(("n", 4), "float32"), w: R.Tensor(("n", 4), "float32")'


def checked(module):
    rx.analysis.well_formed(module)
    assert_round_trips(module)
    return module


def test_binding_a_parameter_binds_its_sizes():
    func = parse("return x * w", TWO)
    for key in ("w", func.params[1]):
        bound = checked(func.bind_params({key: X}))
        assert bound.ret_struct_info == rx.TensorStructInfo([2, 4], "float32")
        np.testing.assert_array_equal(bound(X), X * X)
    module = transform.BindParams("f", {"w": rx.runtime.tensor(X)})(rx.IRModule.from_expr(func))
    rx.assert_structural_equal(module["f"], bound)


def test_shapes_and_scalars_can_be_bound():
    body = 'a, b = T.int64(), T.int64()\nreturn R.zeros((a, b), "int32")'
    func = parse(body, 's: R.Shape(["a"]), p: R.Prim(value="b")')
    bound = func.bind_params({"s": rx.ShapeExpr([2]), "p": 3})
    rx.assert_structural_equal(bound, parse('return R.zeros((2, 3), "int32")', ""))


def test_a_size_can_be_bound_to_an_expression():
    outer = rx.tir.Var("outer", "int64")
    func = parse("return R.flatten(x)", 'x: R.Tensor(("m", "n"), "float32")')
    expected = parse("return R.flatten(x)", 'x: R.Tensor(("k * 2", "k"), "float32")')
    rx.assert_structural_equal(func.bind_symbolic_vars({"m": outer * 2, "n": outer}), expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda f: f.bind_params({"ww": X}), "no parameter `ww`"),
        (lambda f: f.bind_params({"w": X[:, :3]}), "dimension 1 of the value for `w` is 3, not 4"),
        (lambda f: f.bind_params({"w": X.astype("int32")}), "int32, not float32"),
        (lambda f: f.bind_params({"w": X, "x": X[:1]}), "is 2, not n"),
        (lambda f: f.bind_params({"w": X, f.params[1]: X}), "two values"),
        (lambda f: f.bind_symbolic_vars({"k": 1}), "no symbolic variable `k`"),
        (lambda f: f.bind_symbolic_vars({"n": -1}), "cannot be -1"),
        (lambda f: f.bind_symbolic_vars({"n": 1.5}), "must be an integer"),
        (lambda f: transform.BindSymbolicVars({"k": 1})(rx.IRModule.from_expr(f)), "`k`"),
    ],
)
def test_wrong_bindings_are_explained(mistake, message):
    with pytest.raises(rx.Error, match=message):
        mistake(parse("return x * w", TWO))


CALLS = """
@I.ir_module
class M:
    @R.function(private=True)
    def pick(a: R.Tensor(("k", 4), "float32"), unused: R.Tensor(("j", 4), "float32")):
        R.func_attr({"relax.force_pure": True})
        j = T.int64()
        R.assert_op(R.const(True))
        if R.sum(a) > 0:
            r = a + R.sum(R.ones((j,), "float32"))
        else:
            r = a
        return (R.exp(a), r)

    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        with R.dataflow():
            y = R.negative(x)
            p = M.pick(x, y)[1]
            q = M.pick(y, R.concat([x, x]))[1]
            z = p + q + y
            R.output(z)
        return z
"""


@pytest.mark.parametrize(
    "name", ["InlinePrivateFunctions", "RemoveUnusedParameters", "RemoveUnusedOutputs"]
)
def test_a_callee_with_branches_and_effects_is_called_from_a_dataflow_block(name):
    before = from_source(CALLS)
    after = checked(getattr(transform, name)()(before))
    assert not rx.structural_equal(after, before)
    np.testing.assert_array_equal(rx.run(after, X), 2 - X)


def test_a_function_that_is_used_as_a_value_keeps_its_signature():
    module = from_source("""
@I.ir_module
class M:
    @R.function(private=True)
    def first(a: R.Tensor((2, 4), "float32"), b: R.Tensor((2, 4), "float32")):
        return a

    @R.function
    def main(x: R.Tensor((2, 4), "float32")):
        f = R.make_closure(M.first, (x,))
        return R.invoke_pure_closure(f, (x + x,), sinfo_args=R.Tensor((2, 4), "float32"))
""")
    for step in (transform.InlinePrivateFunctions(), transform.RemoveUnusedParameters()):
        np.testing.assert_array_equal(rx.run(checked(step(module)), X), 2 * X)


def test_inlining_by_method():
    module = from_source(CALLS)
    inlined = module["main"].inline_functions({"pick": module["pick"]})
    np.testing.assert_array_equal(inlined(X), 2 - X)
    with pytest.raises(rx.Error, match="takes 1 argument, but is given 2"):
        module["main"].inline_functions({"pick": module["main"]})
    x = rx.Var("x", rx.TensorStructInfo([2], "float32"))
    endless = rx.GlobalVar("endless", rx.FuncStructInfo([x.struct_info], x.struct_info))
    func = rx.BlockBuilder().normalize(rx.Function([x], endless(x), x.struct_info))
    with pytest.raises(rx.Error, match="recursive"):
        func.inline_functions({endless: func})
    with pytest.raises(rx.Error, match="`main` refers to it"):
        transform.BindParams("pick", {"a": X})(module)


@pytest.mark.parametrize("consume", [False, True])
def test_lifted_weights_give_the_same_numbers(consume):
    body = """
        R.func_attr({"num_input": 1})
        k = T.int64()
        with R.dataflow():
            u = R.match_cast(R.unique(w), R.Tensor((k,), "float32"))
            total = R.sum(u) + R.sum(w)
            y = R.sum(R.full((k,), R.sum(x))) + total
            R.output(total, y)
        return (y, total)
    """
    before = rx.IRModule.from_expr(parse(body, TWO))
    config = {"relax.lift_transform_params.consume_params": consume}
    with transform.PassContext(config=config):
        after = checked(transform.LiftTransformParams()(before))
    weights = rx.run(after, (X // 2,), entry="f_transform_params")
    assert rx.run(after, X, *weights, entry="f") == (130, 18)


def test_functions_with_different_weights_cannot_share_a_transform():
    body = 'R.func_attr({"num_input": 0})\nreturn x'
    module = rx.IRModule({"a": parse(body), "b": parse(body, TWO)})
    with pytest.raises(rx.Error, match="`a` and `b` cannot share"):
        transform.LiftTransformParams(shared_transform=True)(module)


def test_kernels_take_the_library_prefix():
    module = from_source("""
@I.ir_module
class M:
    I.module_attrs({"system_lib_prefix": "lib_"})

    @T.prim_func(private=True)
    def one(b: T.Buffer((1,), "float32")):
        b[0] = T.float32(1)

    @R.function(private=True)
    def main():
        return R.call_tir(M.one, (), R.Tensor((1,), "float32"))
""")
    after = checked(transform.AttachGlobalSymbol()(module))
    assert [f.attrs["global_symbol"] for f in after.functions.values()] == ["lib_one", "main"]
    assert rx.run(after) == [1]
