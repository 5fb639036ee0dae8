"""Large programs, at sizes that show recursion or blow-up. benchmarks/scale.py has full sizes."""

import copy
import pickle
import sys

import numpy as np
import pytest
from support import large
from support.large import X
from support.scripts import bindings, parse

import rx
from rx.script import from_source

PAST_THE_STACK = sys.getrecursionlimit() + 100
normalize = rx.transform.Normalize()


def assert_returns(module, expected, args=(X,)):
    np.testing.assert_array_equal(rx.run(module, *args), expected)


def test_an_expression_ten_thousand_deep():
    (module, expected), (twin, _) = large.deep(10_000), large.deep(10_000)
    assert rx.structural_equal(module, twin)
    assert rx.structural_hash(module) == rx.structural_hash(twin)
    visited = []
    rx.analysis.post_order_visit(module["main"], visited.append)
    assert sum(isinstance(node, rx.Call) for node in visited) == 10_000
    assert module.script().count("R.add(") == 10_000
    normal = normalize(module)
    assert len(bindings(normal["main"])) == 10_000
    assert_returns(normal, expected)


@pytest.mark.parametrize("program", [large.deep, large.shared, large.wide, large.functions])
def test_a_large_program_is_run_copied_and_saved(program, tmp_path):
    module, expected = program(PAST_THE_STACK)
    assert_returns(module, expected)
    rx.assert_structural_equal(pickle.loads(pickle.dumps(module)), module)
    rx.assert_structural_equal(rx.ir.load_json(rx.ir.save_json(module)), module)
    rx.save(module, tmp_path / "large.rx")
    loaded, normal = rx.load(tmp_path / "large.rx"), normalize(module)
    rx.assert_structural_equal(loaded, normal)
    assert rx.structural_hash(loaded) == rx.structural_hash(normal)


def test_copies_of_deep_nodes_still_share_their_parts():
    function = large.shared(PAST_THE_STACK)[0]["main"]
    parts = [function.body, function.params[0], function]
    for body, x, whole in (copy.deepcopy(parts), pickle.loads(pickle.dumps(parts))):
        assert whole.body is body and whole.params[0] is x is not function.params[0]
        rx.assert_structural_equal(whole, function)


def test_a_difference_at_the_bottom_is_reported():
    with pytest.raises(rx.MismatchError) as caught:
        rx.assert_structural_equal(*(large.shared(PAST_THE_STACK + more)[0] for more in (0, 1)))
    assert len(str(caught.value)) < 10_000


def test_a_visitor_takes_any_depth():
    @rx.expr_functor.visitor
    class Counter(rx.PyExprVisitor):
        uses = 0

        def visit_var_(self, var):
            self.uses += 1

    counter = Counter()
    counter.visit_expr(large.deep(PAST_THE_STACK)[0]["main"])
    assert counter.uses == 1


@pytest.mark.parametrize("name", large.graph_passes())
def test_each_pass_takes_a_deep_nest_of_shared_calls(name):
    module, expected = large.shared(PAST_THE_STACK // 2)
    result = large.graph_passes()[name](module)
    assert_returns(result, expected, [X][: len(result["main"].params)])


@pytest.mark.parametrize("program", [large.shared, large.wide, large.functions])
def test_a_large_program_is_lowered(program):
    module, expected = program(PAST_THE_STACK // 3)
    assert_returns(rx.transform.Sequential([*large.lowering_passes().values()])(module), expected)


def test_a_tuple_of_ten_thousand_fields():
    function = parse(f"t = ({'x, ' * 9_999}R.negative(x))\nreturn t, t[9_999]")
    rx.assert_structural_equal(from_source(function.script()), function)
    fields, last = function(X)
    assert len(fields) == 10_000
    np.testing.assert_array_equal([fields[0], fields[-1], last], [X, -X, -X])


@pytest.mark.parametrize(
    ("step", "compute"),
    [
        ("x = x[1:]", lambda x, y: x[1:]),
        ("x = x[:-1]", lambda x, y: x[:-1]),
        ("x = x[1:-1][::-1]", lambda x, y: x[1:-1][::-1]),
        ("x = R.concat([x, y])", lambda x, y: np.concatenate([x, y])),
        ("x = R.concat([x[1:], y])", lambda x, y: np.concatenate([x[1:], y])),
        ("x = R.reshape(R.reshape(x, (2, -1)), (-1, 4))", lambda x, y: x),
    ],
)
def test_dimensions_stay_short_and_right(step, compute):
    params = 'x: R.Tensor(("n", 4), "int8"), y: R.Tensor(("m", 4), "int8")'
    function = parse(f"for _ in range(1000):\n    {step}\nreturn x", params)
    assert max(len(str(binding.var.struct_info)) for binding in bindings(function)) < 200
    for n, m in [(0, 0), (700, 1), (2500, 2)]:
        x, y = np.empty((n, 4), "int8"), np.empty((m, 4), "int8")
        for _ in range(1000):
            x = compute(x, y)
        sizes = dict(zip((p.struct_info.dims[0] for p in function.params), (n, m), strict=True))
        rows = function.ret_struct_info.dims[0]
        assert rows is None or rx.arith.Analyzer().simplify(
            rx.tir.stmt_functor.substitute(rows, sizes)
        ).value == len(x)
