"""What is derived from an operator's one definition, for built-in operators and users' own."""

from operator import attrgetter

import numpy as np
import pytest
from support.operators import all_cases
from support.scripts import assert_round_trips, parse

import rx
from rx.op import Fusion, Kind, Trait, definition_of, make_call, operator
from rx.script import R, T

COMPOSITES = {
    name: case
    for name, case in all_cases().items()
    if name.startswith("nn-") and definition_of(case.operators[-1]).kind is Kind.COMPOSITE
}


@pytest.mark.parametrize("level", ["static", "symbolic", "partial"])
@pytest.mark.parametrize("name", COMPOSITES)
def test_a_decomposition_agrees_with_the_reference(name, level):
    case = COMPOSITES[name]
    function, args, _ = case.function(level)
    rules = {
        op.name: lambda _, call: definition_of(call.op).decomposed(call)
        for op in case.operators[-1:]
    }
    others = [name for name in rx.ir.Op.list_op_names() if name not in rules]
    module = rx.transform.LegalizeOps(rules, others)(rx.IRModule({"main": function}))
    assert case.operators[-1].name.removeprefix("relax") + "(" not in module.script()
    case.check(rx.run(module, *args))


@operator(
    "tests.hypot", scalar=lambda a, b, *, scale: T.sqrt(a * a + b * b) * scale, dtypes="float"
)
def hypot(a, b, scale=1.0):
    return make_call(hypot, a, b, scale=scale)


@operator("tests.unit", decompose=lambda x, *, axis: x / R.sqrt(R.sum(x * x, axis, keepdims=True)))
def unit(x, axis=-1):
    return make_call(unit, x, axis=axis)


@operator(
    "tests.squares",
    infer=lambda ctx, x: ctx.tensor(x.ranked(2)[:1], x.dtype),
    lower=lambda x: rx.topi.sqrt(rx.topi.sum(x * x, 1)),
    traits=Trait.ACCUMULATES,
)
def length(x):
    return make_call(length, x)


def on_ort(module, *args):
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(rx.export.to_onnx(module).SerializeToString())
    return session.run(
        None, {i.name: arg for i, arg in zip(session.get_inputs(), args, strict=True)}
    )[0]


def natively(module, *args):
    pytest.importorskip("llvmlite")
    return rx.VirtualMachine(rx.build(module), rx.cpu())["main"](*args).numpy()


ROUTES = {
    "run": rx.run,
    "lowered": lambda module, *args: rx.run(rx.transform.LegalizeOps()(module), *args),
    "built": natively,
    "exported": on_ort,
}
X = np.array([[300, 400], [-0.5, 0]])
USES = {
    "hypot(x, x[0], 2.0)": ("float16", np.hypot(X, X[0]) * 2),  # The squares overflow float16.
    "unit(x)": ("float32", X / np.hypot(*X.T)[:, None]),
    "length(x)": ("float16", np.hypot(*X.T)),
}


@pytest.mark.parametrize(
    ("use", "route"), [(u, r) for u in USES for r in ROUTES if (u, r) != ("length(x)", "exported")]
)
def test_one_statement_gives_a_users_operator_every_route(use, route):
    dtype, expected = USES[use]
    names = {"hypot": hypot, "unit": unit, "length": length}
    function = parse(f"return {use}", f'x: R.Tensor(("n", 2), "{dtype}")', **names)
    assert_round_trips(function)
    assert function.ret_struct_info.dtype == dtype
    module = rx.IRModule({"main": function.with_attr("global_symbol", "main")})
    np.testing.assert_allclose(ROUTES[route](module, X.astype(dtype)), expected, rtol=1e-3)


def test_a_derived_rule_rejects_what_the_definition_cannot_take():
    with pytest.raises(rx.KindError, match="tests.hypot.*must be float"):
        parse("return hypot(x, x)", 'x: R.Tensor((2,), "int32")', hypot=hypot)
    with pytest.raises(rx.ArgumentError, match="tests.unit.*axis 3"):
        parse("return unit(x, 3)", unit=unit)


@pytest.mark.parametrize(("fusion", "kernels"), [(None, 1), (Fusion.OPAQUE, 3)])
def test_fusion_follows_the_kernel_unless_the_definition_says(fusion, kernels):
    @operator(f"tests.twice{kernels}", scalar=lambda x: x + x, fusion=fusion)
    def twice(x):
        return make_call(twice, x)

    body = "with R.dataflow():\n    y = R.exp(twice(R.sin(x)))\n    R.output(y)\nreturn y"
    module = rx.IRModule({"f": parse(body, twice=twice)})
    for name in ("LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"):
        module = getattr(rx.transform, name)()(module)
    assert module.script().count("R.call_tir") == kernels


@pytest.mark.parametrize(
    "parts", [{}, {"run": abs}, {"scalar": abs, "decompose": abs}, {"decompose": abs, "fusion": 0}]
)
def test_a_definition_says_once_what_it_computes(parts):
    with pytest.raises(rx.ArgumentError):
        operator("tests.vague", **parts)


def test_an_operand_that_is_not_read_still_shapes_the_exported_result():
    pytest.importorskip("onnxruntime")
    from support.onnx_runtime import run_exported

    @operator("tests.first", scalar=lambda a, b: a)
    def first(a, b):
        return make_call(first, a, b)

    @R.function
    def main(a: R.Tensor((2,), "float32"), b: R.Tensor(("n", 1), "float32")):
        return first(a, b)

    (result,) = run_exported(main, np.array([1, 2], "float32"), np.zeros((3, 1), "float32"))
    assert result.tolist() == [[1, 2]] * 3


def same(ctx, x):
    return x.sinfo


def defined(**definition):
    @operator("tests.defined", **definition)
    def function(x):
        return make_call(function, x)

    return function


def results(body, x):
    """What a function of one vector gives, as it stands and built."""
    builder = rx.BlockBuilder()
    param = rx.Var("x", R.Tensor((rx.tir.Var("n", "int64"),), x.dtype.name))
    with builder.function("main", [param]):
        builder.emit_func_output(body(param))
    module = builder.get()
    yield rx.run(module, x)
    yield rx.VirtualMachine(rx.build(module), rx.cpu())["main"](x).numpy()


def halved_if_two(x):
    return rx.te.compute(x.shape, lambda i: x[i] / 2 if x.shape[0] == 2 else x[i])


@pytest.mark.parametrize(
    "definition",
    [
        {"scalar": lambda x: 1.0 if x == 0 else x},
        {"scalar": lambda x: x if x != 0 else 1.0},
        {"infer": same, "lower": halved_if_two},
        {"decompose": lambda x: -x if x.struct_info.shape[0] == 2 else x},
        {"decompose": lambda x: -x if x == 0 else x},
    ],
)
def test_a_definition_cannot_branch_on_a_symbolic_value(definition):
    with pytest.raises(rx.Error, match="no truth value"):
        list(results(defined(**definition), np.float32([0, 4])))


@pytest.mark.parametrize(
    ("definition", "x", "expected"),
    [
        ({"decompose": lambda x: R.sqrt(R.sum(x * x))}, np.float16([300, 400]), 500),
        ({"decompose": lambda x: x * x / R.const(300, x.dtype)}, np.float16([300]), [300]),
        ({"scalar": lambda x: T.if_then_else(x > 0, 0.1, 0.2) * x}, np.float64([1]), [0.1]),
        ({"scalar": lambda x: x / T.sqrt(2) / T.sqrt(3.0)}, np.float64([2**0.5]), [1 / 3**0.5]),
        ({"scalar": lambda x: T.if_then_else(x > -1, x, 0)}, np.uint8([1]), [1]),
    ],
)
def test_a_users_operator_follows_the_rules_on_numbers(definition, x, expected):
    for result in results(defined(**definition), x):
        assert (result.tolist(), result.dtype) == (expected, x.dtype)


def test_each_result_of_a_decomposition_has_its_own_dtype():
    pair = defined(decompose=lambda x: (x * x / x, R.astype(x, "float32") * 300))
    for index, expected in enumerate([np.float16([300]), np.float32([90000])]):
        for result in results(lambda x, index=index: pair(x)[index], np.float16([300])):
            assert (result.tolist(), result.dtype) == (expected.tolist(), expected.dtype)


@pytest.mark.parametrize("number", [300, 0.5])
def test_a_number_does_not_widen_an_integer_operand(number):
    with pytest.raises(rx.Error, match=f"{number} is no int8"):
        next(results(defined(scalar=lambda x: x * number), np.int8([1])))


@pytest.mark.parametrize(
    ("run", "message"), [(lambda x: np.add(x, 1, out=x), "read-only"), (lambda x: x[:1], "result")]
)
def test_a_run_may_not_write_its_operand_or_change_its_shape(run, message):
    x = np.float32([1, 2])
    with pytest.raises(rx.Error, match=message):
        next(results(defined(infer=same, run=run), x))
    assert x.tolist() == [1, 2]


def test_a_run_may_reuse_its_buffer():
    buffer = np.zeros(2, "float32")
    double = defined(infer=same, run=lambda x: np.multiply(x, 2, out=buffer))
    for result in results(lambda x: double(x) + double(x + x), np.float32([1, 2])):
        assert result.tolist() == [6, 12]


def test_an_operator_equals_the_function_that_builds_its_calls():
    x = rx.Var("x", R.Tensor((2,), "float32"))
    add, relu = R.add(x, x).op, R.nn.relu(x).op
    assert add == R.add and R.add == add and add != R.subtract and not add != R.add  # noqa: SIM202
    assert add != relu and add != x and add != None and add != "sum"  # noqa: E711
    assert relu in (R.add, R.nn.relu) and relu in {R.add, R.nn.relu} and relu not in {R.add}
    assert {R.add: 1, relu: 2}[add] == 1 and {add: 1}[R.add] == 1


def test_an_operator_that_is_defined_again_stays_in_its_tables():
    def define():
        @operator("tests.again", scalar=lambda x: -x)
        def again(x):
            return make_call(again, x)

        return again

    first, op = define(), rx.ir.Op.get("tests.again")
    table = {op: 1}
    second = define()
    assert op == second and op == first and table[op] == 1
    assert op in {first} and op in {second} and table[second] == 1
    function = parse("return again(x)", 'x: R.Tensor((1,), "int32")', again=second)
    assert function([2]).tolist() == [-2]


def test_each_operator_is_found_in_a_set_of_its_name_under_r():
    for op in map(rx.ir.Op.get, rx.ir.Op.list_op_names()):
        if op.name.startswith("relax.") and getattr(definition_of(op), "is_built_in", False):
            assert op in {attrgetter(op.name.removeprefix("relax."))(R)}


@pytest.mark.parametrize("other", ["relax.add", R.nn.relu6, R.call_packed, T.exp])
def test_what_only_looks_like_an_operator_is_not_compared(other):
    with pytest.raises(rx.KindError, match="call.op.name"):
        rx.ir.Op.get("relax.add") == other  # noqa: B015


@pytest.mark.parametrize("shape", [(), (1,), (3, 1)])
def test_the_power_of_a_half_is_not_a_square_root(shape):
    x, half = np.float32([-np.inf, -0.0, 4] * 3), np.full(shape, 0.5, "float32")
    for result in results(lambda x: R.power(x, rx.const(half)), x):
        assert (result == [np.inf, 0, 2] * 3).all() and not np.signbit(result).any()
