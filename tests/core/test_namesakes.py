"""An error inside a pass tells two variables of one name apart."""

import numpy as np
import pytest
from support.scripts import bindings

import rx
from rx.script import R


@R.function
def main(x: R.Tensor(("n", 3), "float32"), w: R.Tensor((3, 5), "float32")):
    y = R.exp(x)
    y = R.matmul(y, w)
    return R.multiply(y, y)


def with_product(replace):
    class Replacer(rx.PyExprMutator):
        def visit_call_(self, call):
            return replace(call.args[0]) if call.op.name == "relax.multiply" else call

    return Replacer().visit_expr(main)


def zeros(columns):
    return rx.op.zeros((rx.tir.Var("n", "int64"), columns), "float32")


def test_operands_of_one_name():
    with pytest.raises(rx.ShapeError, match=r"named `y`: operand 1 .* from .*:13:.* and .*:14:"):
        with_product(lambda y: rx.op.add(bindings(main)[0].var, y))


def test_sizes_of_one_name():
    with pytest.raises(rx.ShapeError, match="sizes are named `n`: one in operand 1 and one in"):
        with_product(lambda y: rx.op.add(y, zeros(4)))


@pytest.mark.parametrize(
    "stranger", [lambda y: y + rx.Var("y", y.struct_info), lambda y: y + zeros(5)]
)
def test_an_undefined_variable_with_the_name_of_a_defined_one(stranger):
    broken = with_product(stranger)
    with pytest.raises(rx.Error, match="another variable named"):
        rx.analysis.well_formed(broken)
    with pytest.raises(rx.Error, match="another variable named"):
        broken(np.ones((2, 3), "float32"), np.ones((3, 5), "float32"))
