"""What `DataflowUseInplaceCalls` may overwrite."""

import numpy as np
import pytest
from support.rules import program

import rx
from rx.compat import _testing_transform as steps


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        (["y = R.exp(x)", "R.nn.silu(y * y - x)"], 3),
        (["y = R.exp(x)", "z = y", "z / x"], 1),
        (["x + x"], 0),
        (["b = x > x * x", "R.add(b, b)"], 0),
        (["c = R.const([[1.0, 2.0], [3.0, 4.0]])", "c + x"], 0),
        (["R.permute_dims(x) + x"], 0),
        (["y = R.exp(x)", "y + R.permute_dims(y)"], 0),
        (["y = R.exp(x)", "t = (y,)", "(y + x, t[0])"], 0),
        (["R.sum(x, axis=0) + x"], 0),
    ],
)
def test_only_what_is_dead_and_its_own_is_overwritten(lines, count):
    module = program("x[2, 2]", *lines)
    after = rx.transform.DataflowUseInplaceCalls()(module)
    assert after.script().count("R.call_tir_inplace") == count
    x = np.float32([[1, -2], [0.5, 3]])
    built = rx.VirtualMachine(rx.build(after), rx.cpu())["main"]
    for result in (rx.run(after, x), built(x), built(x)):
        np.testing.assert_allclose(np.asarray(result), rx.run(module, x), rtol=1e-5)
    assert x.tolist() == [[1, -2], [0.5, 3]]


def test_the_steps_are_numbered_as_in_tvm():
    module = program("x[2]", "a = R.exp(x)", "t = (a, x)", "b = t[1]", "R.exp(b) + x")
    (block,), params = module["main"].body.blocks, module["main"].params

    def by_name(table, names="xatb"):
        return [value for name in names for var, value in table.items() if var.name_hint == name]

    held, fields = steps.dataflow_alias_analysis(block, params)
    assert (by_name(held), fields) == ([{0}, {1}, {2}, {0}], {2: [{1}, {0}]})
    assert by_name(steps.dataflow_liveness_analysis(block), "xab") == [(-1, 5), (0, 1), (2, 3)]
    assert steps.dataflow_inplace_analysis(block, params, module)[1] == [(4, {0})]
    call, after = steps.dataflow_single_inplace_call(module, block.bindings[4].value, [0])
    assert len(after[call.args[0]].params) == 2
    rx.assert_structural_equal(steps.ApplyEmptyCppMutator()(module), module)
