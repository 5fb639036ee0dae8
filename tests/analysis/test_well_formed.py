import pytest
from support.scripts import parse

import rx
from rx.analysis import check_well_formed, requirements, well_formed
from rx.testing import random_module

VECTOR = rx.TensorStructInfo([4], "float32")
x, y, z = (rx.Var(name, VECTOR) for name in "xyz")
local = rx.DataflowVar("local", VECTOR)
flag = rx.Var("flag", rx.TensorStructInfo([], "bool"))
n = rx.tir.Var("n", "int64")


def plain(*pairs):
    return rx.BindingBlock([rx.VarBinding(*pair) for pair in pairs])


def dataflow(*pairs):
    return rx.DataflowBlock(plain(*pairs).bindings)


def function(*blocks, params=(x, flag), **options):
    return rx.Function(params, rx.SeqExpr(blocks, rx.Tuple([])), rx.ObjectStructInfo(), **options)


def sized():
    return function(params=[rx.Var("v", rx.TensorStructInfo([n]))])


def on_device():
    return function(params=[rx.Var("v", rx.TensorStructInfo([1], vdevice=rx.VDevice("cuda")))])


BROKEN = {
    "`y` is not defined": lambda: function(plain((z, y))),
    "`y` is defined twice": lambda: function(plain((y, x), (y, x))),
    r"R.output\(local\)": lambda: function(dataflow((local, x)), plain((y, local))),
    "`local` is defined outside a dataflow": lambda: function(plain((local, x))),
    "`local` is used outside": lambda: function(
        dataflow((local, x), (rx.Var("f"), function(plain((y, local)), params=[])))
    ),
    "`y` is used outside the branch": lambda: function(
        plain((rx.Var("r"), rx.If(flag, rx.SeqExpr([plain((y, x))], y), x)), (z, y))
    ),
    "`if` is inside a dataflow": lambda: function(dataflow((y, rx.If(flag, x, x)))),
    "an argument is a call": lambda: function(plain((y, rx.op.exp(rx.op.exp(x))))),
    "a bound value is a sequence": lambda: function(plain((y, rx.SeqExpr([], x)))),
    "a condition is a tuple selection": lambda: function(
        plain((y, rx.If(rx.TupleGetItem(rx.Tuple([flag]), 0), x, x)))
    ),
    "a result is a call": lambda: rx.Function([x], rx.op.exp(x), VECTOR),
    "a kernel is written inline": lambda: function(
        plain((rx.Var("k"), rx.tir.PrimFunc([], rx.tir.Evaluate(0))))
    ),
    "symbolic variable `n` is not defined": lambda: function(plain((y, rx.ShapeExpr([n])))),
    "`n` stand alone": lambda: function(params=[rx.Var("v", rx.TensorStructInfo([n + 1]))]),
    "`R.print` is inside a pure": lambda: function(plain((rx.Var("p"), rx.op.print(x)))),
    "`R.print` is inside a dataflow": lambda: function(
        dataflow((rx.Var("p"), rx.op.print(x))), is_pure=False
    ),
    "impure function has": lambda: function(is_pure=False, attrs={"relax.force_pure": True}),
    "parameter of two functions": lambda: rx.IRModule({"a": function(), "b": function()}),
    "also belongs to the function `a`": lambda: rx.IRModule({"a": sized(), "b": sized()}),
    "global symbol 'b'": lambda: rx.IRModule({"a": function(attrs={"global_symbol": "b"})}),
    "did you mean `main`": lambda: rx.IRModule(
        {"main": function(plain((y, rx.GlobalVar("mian")(x))))}
    ),
    "not declared in the module": lambda: rx.IRModule({"a": on_device()}),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_rule_is_named(message):
    program = BROKEN[message]()
    assert not check_well_formed(program, check_struct_info=False)
    with pytest.raises(rx.WellFormedError, match=message):
        well_formed(program, check_struct_info=False)


def test_every_broken_rule_is_listed_with_its_line():
    body = """
        k = T.int64()
        a = R.zeros((k,), "float32")
        R.print(a)
        return x
    """
    with pytest.raises(rx.WellFormedError) as caught:
        parse(body)
    text = str(caught.value)
    assert len(caught.value.others) == 1
    assert "4 |     a = R.zeros" in text
    assert "5 |     R.print(a)" in text


def test_forced_purity_and_generated_programs_are_accepted():
    printing = plain((rx.Var("p"), rx.op.print(x)))
    assert well_formed(function(printing, attrs={"relax.force_pure": True}), False)
    assert all(well_formed(random_module(seed)) for seed in range(10))
    assert well_formed(rx.IRModule({"a": on_device()}, None, {"vdevice": [rx.VDevice("cuda")]}))


@pytest.mark.parametrize(
    ("annotation", "is_accepted"),
    [
        (rx.ObjectStructInfo(), True),
        (rx.TensorStructInfo(ndim=1), True),
        (rx.TensorStructInfo([5]), False),
        (rx.TensorStructInfo(ndim=2), False),
        (rx.TensorStructInfo([4], "int32"), False),
    ],
)
def test_an_annotation_may_say_less_but_nothing_false(annotation, is_accepted):
    func = rx.BlockBuilder().normalize(function(plain((rx.Var("v", annotation), rx.op.exp(x)))))
    assert check_well_formed(func) == is_accepted
    assert check_well_formed(func, check_struct_info=False)


def test_missing_struct_info_is_a_fault_until_the_function_is_normalised():
    module = rx.IRModule({"f": function(plain((rx.Var("v"), rx.op.exp(x))))})
    assert not check_well_formed(module)
    assert check_well_formed(rx.transform.Normalize()(module))


def test_an_operator_has_rules_of_its_own():
    def validate(call):
        assert len(call.args) == 1, "one operand"

    def normalize(builder, call):
        return rx.Call(call.op, call.args[0].fields) if isinstance(call.args[0], rx.Tuple) else call

    rx.ir.register_op_attr("tests.ruled", "FValidate", validate)
    rx.ir.register_op_attr("tests.ruled", "FNormalize", normalize)
    op = rx.ir.Op.get("tests.ruled")
    assert well_formed(function(plain((y, op(x)))), False)
    with pytest.raises(rx.WellFormedError, match="one operand"):
        well_formed(function(plain((y, op(x, x)))), False)
    with pytest.raises(rx.WellFormedError, match="not in normal form"):
        well_formed(function(plain((y, op((x,))))), False)


def test_requirements_are_what_inference_left_open():
    params = 'x: R.Tensor((2, "n"), "float32"), w: R.Tensor(("m", 3), "float32")'
    (requirement,) = requirements(parse("y = R.exp(x)\nreturn R.matmul(y, w)", params))
    assert requirement.span.line == 4
    assert str(requirement.condition) in ("n == m", "m == n")
    assert requirements(parse("return x + x")) == []
