import random

import numpy as np
import pytest
from support.scripts import bindings

import rx
from rx import op as R
from rx.analysis import post_order_visit, well_formed
from rx.script import from_source
from rx.testing import random_module, reduce


def operators(module):
    names = []

    def note(node):
        if isinstance(node, rx.Call) and isinstance(node.op, rx.ir.Op):
            names.append(node.op.name.removeprefix("relax."))

    for function in module.by_name.values():
        if isinstance(function, rx.Function):
            post_order_visit(function, note)
    return names


def having(*names):
    return lambda module: well_formed(module) and set(names) <= set(operators(module))


def long_module(length, special):
    draw, builder = random.Random(0), rx.BlockBuilder()
    n = rx.tir.Var("n", "int64")
    values = [rx.Var(name, rx.TensorStructInfo([n, 8, 8], "float32")) for name in "xy"]
    steps = [R.add, R.maximum, R.matmul, lambda a, _: R.permute_dims(a, [0, 2, 1])]
    with builder.function("main", list(values)):
        with builder.dataflow():
            for index in range(length - 1):
                step = special.get(index) or draw.choice(steps)
                values.append(builder.emit(step(values[-1], draw.choice(values))))
            result = builder.emit_output(values[-1])
        builder.emit_func_output(result)
    return builder.get()


def test_a_thousand_bindings_come_down_to_the_two_that_matter():
    module = long_module(1000, {123: lambda a, _: R.exp(a), 877: lambda a, _: R.sin(a)})
    tried = []
    small = reduce(module, lambda m: tried.append(m) or having("exp", "sin")(m))
    assert operators(small) == ["exp", "sin"] and len(bindings(small["main"])) == 2
    assert [param.struct_info.ndim for param in small["main"].params] == [0]
    assert len(tried) < 200 and len(bindings(module["main"])) == 1000


def test_a_failure_in_the_values_survives():
    module = long_module(60, {20: lambda a, _: R.log(R.negative(R.exp(R.tanh(a))))})

    def gives_nan(candidate):
        x = np.ones((2, 8, 8), "float32")
        return np.isnan(rx.run(candidate, x, x)).any()  # It raises if the parameters change.

    assert operators(reduce(module, gives_nan)) == ["negative", "log"]


NESTED = """
@I.ir_module
class Module:
    @R.function(private=True)
    def inner(a: R.Tensor(("k", 64), "float32"), unused: R.Tensor((3,), "int32")):
        return R.exp(a), R.concat([a, R.abs(a), a], axis=1)

    @R.function
    def other(x: R.Tensor((2,), "float32")):
        return R.sin(x)

    @R.function(pure=False)
    def main(x: R.Tensor(("n", 64), "float32"), i: R.Tensor((3,), "int32"), c: R.Tensor((), "bool")):
        R.print(x)
        if c:
            y = R.matmul(Module.inner(x, i)[0], R.const(np.eye(64), "float32"))
        else:
            y = R.tanh(x)
        return y, i
"""


@pytest.mark.parametrize(
    ("name", "signature"),
    [("concat", [(1, 1)]), ("tanh", [()]), ("matmul", [(1,)]), ("sin", [()])],
)
def test_functions_branches_operands_and_dimensions_go(name, signature):
    small = reduce(from_source(NESTED, {"np": np}), having(name))
    (function,) = small.by_name.values()
    assert operators(small) == [name] and len(bindings(function)) == 1
    assert [tuple(map(int, p.struct_info.dims)) for p in function.params] == signature


@pytest.mark.parametrize("seed", range(30))
def test_a_generated_program_comes_down_to_any_of_its_operators(seed):
    module = random_module(seed)
    for name in operators(module)[-1:]:
        small = reduce(module, having(name))
        assert (
            len(small.by_name) <= 2
            and sum(
                len(bindings(small[n])) for n in small.by_name if isinstance(small[n], rx.Function)
            )
            <= 2
        )


def test_interrupted_it_keeps_its_best():
    failing = []

    def still_fails(module):
        if len(failing) == 3:
            raise KeyboardInterrupt
        return having("exp")(module) and not failing.append(module)

    best = reduce(long_module(100, {50: lambda a, _: R.exp(a)}), still_fails)
    rx.assert_structural_equal(best, failing[-1])
    assert 1 < len(bindings(best["main"])) < 50


def test_what_cannot_be_reduced_is_refused():
    module = long_module(3, {})
    with pytest.raises(rx.ArgumentError, match="does not fail"):
        reduce(module, having("exp"))
    with pytest.raises(ZeroDivisionError):
        reduce(module, lambda _: 1 / 0)
    with pytest.raises(rx.KindError, match="must be a function"):
        reduce(module, True)
