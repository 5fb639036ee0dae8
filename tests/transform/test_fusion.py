import random

import numpy as np
import pytest
from support import corpus

import rx
from rx.dpl import is_op, make_fused_bias_activation_pattern, wildcard
from rx.script import I, R, T, from_source
from rx.transform import (
    AnnotateTIROpPattern,
    FuseOps,
    FuseOpsByPattern,
    FuseTIR,
    FusionPattern,
    LegalizeOps,
    MergeCompositeFunctions,
    PassContext,
)

Rows = R.Tensor((6, 4), "float32")
Square = R.Tensor((4, 4), "float32")
Vector = R.Tensor((4,), "float32")


def floats(*shape):
    return np.random.default_rng(len(shape)).uniform(-1, 1, shape).astype("float32")


def copied(value):
    return tuple(map(copied, value)) if isinstance(value, tuple) else np.copy(value)


def checked(mod, passes, *args):
    """Run the passes, and check after each that the module prints, parses and computes the same."""
    expected = rx.run(mod, *copied(args))
    for step in passes:
        text = mod.script()
        after = step(mod)
        assert mod.script() == text
        mod = after
        assert rx.analysis.well_formed(mod)
        rx.assert_structural_equal(from_source(mod.script()), mod)
        np.testing.assert_allclose(rx.run(mod, *copied(args)), expected, rtol=1e-4, atol=1e-5)
    return mod


def fused(mod, *args):
    mod = rx.IRModule.from_expr(mod) if isinstance(mod, rx.Function) else mod
    return checked(LegalizeOps()(mod), [AnnotateTIROpPattern(), FuseOps(), FuseTIR()], *args)


def callees(func):
    calls = (v for v in rx.analysis.get_var2val(func).values() if isinstance(v, rx.Call))
    named = (call.args[0] if isinstance(call.op, rx.ir.Op) else call.op for call in calls)
    return [callee.name_hint for callee in named if isinstance(callee, rx.GlobalVar)]


def built(params, compute):
    bb = rx.BlockBuilder()
    variables = [rx.Var(f"p{index}", sinfo) for index, sinfo in enumerate(params)]
    with bb.function("main", variables):
        with bb.dataflow():
            out = bb.emit_output(compute(*variables))
        bb.emit_func_output(out)
    return bb.get()


# The kinds are those that TVM 0.25 gives.
@pytest.mark.parametrize(
    ("compute", "kind"),
    [
        (lambda x, v, i: R.exp(x), 0),
        (lambda x, v, i: R.cumsum(x, axis=1), 8),
        (lambda x, v, i: x + v, 0),
        (lambda x, v, i: R.broadcast_to(v, (4, 4)), 1),
        (lambda x, v, i: R.permute_dims(x), 2),
        (lambda x, v, i: R.sum(x, axis=1), 3),
        (lambda x, v, i: R.matmul(x, x), 4),
        (lambda x, v, i: R.nn.softmax(x), 4),
        (lambda x, v, i: R.take(x, i, axis=0), 8),
    ],
)
def test_kernel_kinds(compute, kind):
    mod = built([Square, Vector, R.Tensor((2,), "int64")], compute)
    mod = AnnotateTIROpPattern()(LegalizeOps()(mod))
    assert [mod[name].attrs["op_pattern"] for name in callees(mod["main"])] == [kind]


def test_an_encoder_is_fused_into_the_kernels_that_tvm_makes_of_it():
    """The names are from TVM 0.25's passes on the same legalized module."""
    embedding = "arange take take1 add layer_norm fused_cast_expand_dims_where"
    layer = """
        transpose fused_matmul_add1 transpose fused_matmul_add1 transpose fused_matmul_add1
        fused_reshape_transpose1 fused_reshape_transpose1_transpose2 fused_reshape_transpose1
        fused_matmul1_multiply_add2 softmax matmul2 fused_transpose3_reshape1 transpose
        fused_matmul_add1_add3 layer_norm transpose4 fused_matmul3_add4_gelu transpose5
        fused_matmul4_add1_add3 layer_norm
    """
    pooler = "mean transpose fused_matmul5_add5_tir_tanh"
    mod = FuseTIR()(FuseOps()(AnnotateTIROpPattern()(corpus.module("encoder_legalized"))))
    assert callees(mod["main"]) == (embedding + 2 * layer + pooler).split()


def test_an_epilogue_joins_its_matmul_and_no_other():
    def layers(x, w, b):
        return R.nn.relu(R.matmul(R.matmul(R.exp(x), w) + b, w))

    mod = fused(built([Rows, Square, Vector], layers), floats(6, 4), floats(4, 4), floats(4))
    assert callees(mod["main"]) == ["tir_exp", "fused_matmul_add", "fused_matmul_relu"]


def test_a_diamond_is_one_kernel():
    def diamond(x):
        top = R.exp(x)
        return R.nn.relu(top) * R.negative(top)

    assert len(callees(fused(built([Rows], diamond), floats(6, 4))["main"])) == 1


def test_the_context_bounds_the_groups():
    mod = built([Vector], lambda x: R.abs(R.abs(R.abs(R.abs(x)))))
    mod = AnnotateTIROpPattern()(LegalizeOps()(mod))
    with PassContext(config={"relax.FuseOps.max_depth": 2}):
        assert callees(FuseOps()(mod)["main"]) == ["fused_tir_abs_tir_abs"] * 2
    rx.assert_structural_equal(FuseOps(0)(mod), mod)


def test_sizes_that_no_input_defines_are_passed():
    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        n = T.int64()
        with R.dataflow():
            flat = R.call_pure_packed("fusion.flat", x, sinfo_args=R.Tensor((n * 4,), "float32"))
            out = R.exp(flat) + R.const(1.0)
            R.output(out)
        return out

    rx.register_func("fusion.flat", lambda x: np.asarray(x).ravel(), override=True)
    kernel = fused(main, floats(6, 4))["fused_tir_exp_add"]
    assert [param.dtype for param in kernel.params] == ["handle", "handle", "int64"]


def test_a_group_waits_for_the_cast_that_defines_its_size():
    @R.function
    def main(x: Vector):
        k = T.int64()
        with R.dataflow():
            early = R.exp(R.sum(x, keepdims=True))
            cast = R.match_cast(R.unique(x), R.Tensor((k,), "float32"))
            out = early + R.ones((k,), "float32")
            R.output(out)
        return out

    assert "fused_tir_exp_ones_add" in fused(main, floats(4))


def test_a_run_time_shape():
    @R.function
    def main(x: Rows, dims: R.Tensor((2,), "int64")):
        with R.dataflow():
            shape = R.tensor_to_shape(dims)
            out = R.exp(R.exp(R.reshape(R.exp(R.exp(x)), shape)))
            R.output(shape, out)
        return out

    args = floats(6, 4) - 2, np.array([3, 8])
    assert "fused_tir_exp_tir_exp" in fused(main, *args)
    pattern = is_op("relax.exp")(is_op("relax.reshape")(wildcard(), wildcard()))
    checked(rx.IRModule.from_expr(main), [FuseOpsByPattern([("a.reshape", pattern)])], *args)


def test_nested_tuple_selections():
    @R.function
    def main(a: Vector, b: Vector, packed: R.Tuple(Vector, R.Tuple(Vector, Vector))):
        with R.dataflow():
            nest = (a, (b, a))
            selected = nest[1][0]
            out = R.exp(nest[1][0]) + packed[1][1]
            R.output(selected, out)
        return selected, out

    v = floats(4)
    mod = fused(main, v, v + 1, (v + 2, (v + 3, v + 4)))
    assert len(mod["fused_tir_exp_add"].params) == 3


def test_an_impure_call_keeps_its_place_and_its_input():
    seen = []
    rx.register_func("fusion.record", lambda x: seen.append(np.array(x)), override=True)

    @R.function(pure=False)
    def main(x: Vector):
        with R.dataflow():
            a = R.exp(R.negative(x))
            b = R.exp(R.negative(a))
            R.output(a, b)
        R.call_packed("fusion.record", a)
        return b

    fused(main, floats(4))
    np.testing.assert_allclose(seen, [np.exp(-floats(4))] * 4, rtol=1e-6)


@I.ir_module
class InPlace:
    @T.prim_func(private=True)
    def double(x: T.Buffer((4,), "float32")):
        for i in range(4):
            with T.sblock("double"):
                v = T.axis.spatial(4, i)
                x[v] = x[v] * T.float32(2)

    @R.function
    def main(x: Vector):
        with R.dataflow():
            before = R.exp(x)
            twice = R.call_tir_inplace(InPlace.double, (x,), [0], Vector)
            again = R.call_tir_inplace(InPlace.double, (twice,), [0], Vector)
            out = R.add(again, before)
            R.output(out)
        return out


def test_a_read_stays_ahead_of_an_in_place_write():
    mod = fused(InPlace, floats(4))
    assert callees(mod["main"]) == ["fused_tir_exp_double_double_add"]


def test_a_function_whose_check_would_be_lost_is_not_made_a_kernel():
    @I.ir_module
    class Unproved:
        @T.prim_func(private=True)
        def copy(x: T.Buffer((4,), "float32"), y: T.Buffer((4,), "float32")):
            for i in range(4):
                y[i] = x[i]

        @R.function(private=True)
        def group(x: R.Tensor(("n",), "float32")):
            R.func_attr({"Primitive": True})
            return R.call_tir(Unproved.copy, (x,), Vector)

        @R.function
        def main(x: R.Tensor(("n",), "float32")):
            return Unproved.group(x)

    assert isinstance(checked(Unproved, [FuseTIR()], floats(4))["group"], rx.Function)


def single(name, arity=1):
    return is_op(f"relax.{name}")(*(wildcard() for _ in range(arity)))


DENSE = make_fused_bias_activation_pattern("relax.matmul", True, "relax.nn.relu")


@I.ir_module
class Dense:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: Square):
        with R.dataflow():
            out = R.nn.relu(R.matmul(x, w) + R.const(1.0))
            R.output(out)
        return out


@pytest.mark.parametrize(("bind_constants", "count"), [(True, 2), (False, 3)])
def test_a_match_becomes_a_composite_function(bind_constants, count):
    patterns = [("blas.dense", DENSE), ("blas.matmul", single("matmul", 2))]
    mod = checked(Dense, [FuseOpsByPattern(patterns, bind_constants)], floats(6, 4), floats(4, 4))
    (name,) = callees(mod["main"])
    assert name == "fused_relax_matmul_relax_add_relax_nn_relu"
    assert dict(mod[name].attrs) == {"Composite": "blas.dense", "Primitive": True}
    assert len(mod[name].params) == count


def test_annotate_codegen_wraps_it():
    step = FuseOpsByPattern([("blas.matmul", single("matmul", 2))], annotate_codegen=True)
    mod = checked(Dense, [step], floats(6, 4), floats(4, 4))
    assert [var.name_hint for var in mod] == ["fused_relax_matmul_blas", "main"]
    assert mod["fused_relax_matmul_blas"].attrs["Codegen"] == "blas"


def test_a_check_sees_the_match_and_may_refuse_it():
    weight, seen = wildcard(), []
    product = is_op("relax.matmul")(wildcard(), weight)
    pattern = is_op("relax.add")(product, wildcard())

    def rule(verdict):
        def check(context):
            seen.append(context)
            return verdict

        def attrs(parts):
            return {"weight": parts["weight"].name_hint}

        return FusionPattern("a.b", pattern, {"weight": weight, "product": product}, check, attrs)

    rx.assert_structural_equal(FuseOpsByPattern([rule(False)])(Dense), Dense)
    assert FuseOpsByPattern([rule(True)])(Dense)["fused_relax_matmul_relax_add"].attrs.weight == "w"
    context = seen[0]
    inner = context.value_to_bound_var[context.annotated_expr["product"]]
    assert [inner, *context.var_usages[inner]] == list(context.matched_bindings)


def test_an_inner_value_that_is_used_outside_is_returned_too():
    def compute(x):
        inner = R.exp(x)
        return R.subtract(R.abs(inner), R.negative(inner))

    step = FuseOpsByPattern([("a.b", is_op("relax.negative")(single("exp")))])
    mod = checked(built([Vector], compute), [step], floats(4))
    assert len(mod["fused_relax_exp_relax_negative"].ret_struct_info.fields) == 2


def test_a_match_that_needs_its_own_result_is_reported():
    def compute(x):
        inner = R.exp(x)
        return R.subtract(inner, R.abs(inner))

    step = FuseOpsByPattern([("a.b", is_op("relax.subtract")(single("exp"), wildcard()))])
    with pytest.raises(rx.Error, match="cyclic dependency"):
        step(built([Vector], compute))


OFFLOADED = [
    ("a.dense", DENSE),
    ("a.exp", single("exp")),
    ("a.add", single("add", 2)),
    ("b.reshape", single("reshape", 2)),
    ("b.split", single("split")),
]


def test_merging_stops_short_of_a_cycle():
    def compute(x):
        top = R.exp(R.exp(x))
        return R.exp(top) + R.abs(top)

    steps = [FuseOpsByPattern(OFFLOADED), MergeCompositeFunctions()]
    mod = checked(built([Vector], compute), steps, floats(4) - 2)
    assert callees(mod["main"]) == ["fused_relax_exp_relax_exp_relax_exp_a", "fused_relax_add1_a"]
    assert len(mod.functions) == 3


def random_program(seed):
    choose, n = random.Random(seed).choice, rx.tir.Var("n", "int64")

    def halves(value):
        pair = R.split(value, 2, axis=1)
        return R.concat([rx.TupleGetItem(pair, 1), R.exp(rx.TupleGetItem(pair, 0))], axis=1)

    def compute(x, w, b):
        values = [x]
        steps = [
            lambda a: R.exp(R.negative(R.abs(a))),
            lambda a: a + choose(values),
            lambda a: R.nn.relu(R.matmul(a, w) + b),
            lambda a: choose(values) - R.sum(a, axis=1, keepdims=True),
            lambda a: R.reshape(R.abs(R.reshape(a, (n * 4,))), (n, 4)),
            lambda a: halves(R.nn.softmax(a)),
        ]
        for _ in range(6):
            values.append(choose(steps)(choose(values[-2:])))
        return rx.Tuple([values[-1], choose(values)])

    return built([R.Tensor((n, 4), "float32"), Square, Vector], compute)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_keep_their_values(seed):
    mod, args = random_program(seed), (floats(seed % 4, 4), floats(4, 4), floats(4))
    fused(mod, *args)
    checked(mod, [FuseOpsByPattern(OFFLOADED), MergeCompositeFunctions()], *args)
