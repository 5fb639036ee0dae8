import numpy as np
import pytest
from support.lowering import floats

import rx
from rx import te, tir, topi
from rx.op._emit_te import te_tensor
from rx.script import ir as I
from rx.script import relax as R
from rx.script import tir as T

n, m = tir.Var("n", "int64"), tir.Var("m", "int64")


def tensor(*shape):
    return rx.Var("x", rx.TensorStructInfo(shape, "float32"))


def build(params, body):
    builder = rx.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(body(builder, *params))
    module = builder.get()
    assert rx.analysis.check_well_formed(module)
    rx.assert_structural_equal(rx.script.from_source(module.script()), module)
    return module


def last_call(module):
    return module["main"].body.blocks[-1].bindings[-1].value


def test_te_tensor_remembers_its_value():
    x = tensor(n, 4)
    placeholder = te_tensor(x, {n: m})
    assert placeholder.op.value is x
    assert placeholder.shape[0] is m
    assert te_tensor(rx.const([[1, 2]], "int8"), {}).dtype == "int8"
    with pytest.raises(rx.Error, match="match_cast"):
        te_tensor(rx.Var("x", rx.TensorStructInfo(ndim=2)), {})


def test_nested_arguments():
    def combine(pair, named, shape, scale):
        return te.compute(shape, lambda i: (pair[0][i] + pair[1][i]) * named["c"][i] * scale)

    def body(builder, a, b, c):
        return builder.emit_te(combine, [a, b], {"c": c}, rx.ShapeExpr([n - 1]), scale=n)

    x = floats(4)
    result = rx.run(build([tensor(n), tensor(n), tensor(n)], body), x, x + 1, x + 2)
    np.testing.assert_allclose(result, ((2 * x + 1) * (x + 2) * 4)[:3], rtol=1e-5)


def test_compound_dimensions_pass_tir_vars():
    def body(builder, x, y):
        return builder.emit_te(lambda a: te.compute(a.shape, lambda i: a[i] + n), y)

    module = build([tensor(n), tensor(n * 2)], body)
    assert last_call(module).args[2].values[0] is n
    np.testing.assert_allclose(rx.run(module, floats(3), floats(6)), floats(6) + 3)


def test_a_scalar_without_a_name_is_an_argument():
    scale = rx.Var("scale", rx.PrimStructInfo("float32"))
    module = build([tensor(3), scale], lambda bb, x, s: bb.emit_te(topi.multiply, x, s))
    np.testing.assert_allclose(rx.run(module, floats(3), 2.0), floats(3) * 2)


def test_equal_kernels_are_stored_once():
    def body(builder, x, y):
        first, second = builder.emit_te(topi.exp, x), builder.emit_te(topi.exp, y)
        third = builder.emit_te(topi.exp, x, primfunc_name_hint="own", primfunc_attrs={"a": 1})
        return first, second, third

    module = build([tensor(n), tensor(m)], body)
    assert sorted(var.name_hint for var in module.get_global_vars()) == ["exp", "main", "own"]
    assert module["own"].attrs["a"] == 1


def test_an_input_may_be_returned():
    module = build([tensor(n)], lambda builder, x: builder.emit_te(lambda a: (a, a), x))
    np.testing.assert_array_equal(rx.run(module, floats(2)), [floats(2)] * 2)


def test_in_a_script():
    @I.ir_module
    class Written:
        @R.function
        def main(x: R.Tensor((2, 3), "float32")):
            y = R.emit_te(topi.add, x, x)
            return y

    @I.ir_module
    class Expected:
        @T.prim_func(private=True)
        def add(
            a: T.Buffer((T.int64(2), T.int64(3))),
            b: T.Buffer((T.int64(2), T.int64(3))),
            out: T.Buffer((T.int64(2), T.int64(3))),
        ):
            T.func_attr({"tirx.noalias": True})
            for i, j in T.grid(T.int64(2), T.int64(3)):
                with T.sblock("T_add"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    out[vi, vj] = a[vi, vj] + b[vi, vj]

        @R.function
        def main(x: R.Tensor((2, 3), "float32")):
            y = R.call_tir(Expected.add, (x, x), R.Tensor((2, 3), "float32"))
            return y

    rx.assert_structural_equal(Written, Expected)


def test_a_result_must_be_a_tensor():
    with pytest.raises(rx.Error, match="must return te.Tensors"):
        build([tensor(n)], lambda builder, x: builder.emit_te(lambda a: a[0], x))
