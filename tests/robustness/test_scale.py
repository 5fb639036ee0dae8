"""Large programs, at sizes that show recursion or blow-up. benchmarks/scale.py has full sizes."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from threading import Barrier

import numpy as np
import pytest
from support import large
from support.capped import run_capped
from support.large import X
from support.scripts import bindings, parse
from support.sweep import in_sweep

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
@pytest.mark.one_in(2)
def test_a_large_program_is_run_copied_and_saved(program, tmp_path):
    module, expected = program(PAST_THE_STACK // 2)  # Recursion would take several frames a level.
    assert_returns(module, expected)
    rx.assert_structural_equal(pickle.loads(pickle.dumps(module)), module)
    rx.assert_structural_equal(rx.ir.load_json(rx.ir.save_json(module)), module)
    rx.save(module, tmp_path / "large.rx")
    rx.assert_structural_equal(rx.load(tmp_path / "large.rx"), module)
    parsed, normal = rx.script.from_source(module.script()), normalize(module)
    rx.assert_structural_equal(parsed, normal)
    assert rx.structural_hash(parsed) == rx.structural_hash(normal)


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
    module, expected = program(100)
    assert_returns(rx.transform.Sequential([*large.lowering_passes().values()])(module), expected)


@pytest.mark.parametrize("join", ["concat", "stack"])
def test_many_tensors_are_joined_by_a_shallow_kernel(join):
    function = parse(f"return R.{join}([x + k for k in range(70)])")
    module = rx.transform.LegalizeOps()(rx.IRModule({"main": function}))
    depths = accumulate({"(": 1, ")": -1}.get(character, 0) for character in module.script())
    assert max(depths) < 30
    numpy_join = np.concatenate if join == "concat" else np.stack
    assert_returns(module, numpy_join([X + k for k in range(70)]))


@in_sweep
def test_a_module_of_five_thousand_functions():
    module, expected = large.functions(5_000)
    assert len(rx.transform.DeadCodeElimination()(module).functions) == 5_000
    assert_returns(module, expected)


def test_a_tuple_of_ten_thousand_fields():
    function = parse(f"t = ({'x, ' * 9_999}R.negative(x))\nreturn t, t[9_999]")
    rx.assert_structural_equal(from_source(function.script()), function)
    fields, last = function(X)
    assert len(fields) == 10_000
    np.testing.assert_array_equal([fields[0], fields[-1], last], [X, -X, -X])


@pytest.mark.parametrize(
    ("step", "times", "rows"),
    [
        ("x[1:]", 1000, lambda n, m: max(n - 1, 0)),
        ("x[1:-1][::-1]", 100, lambda n, m: max(n - 2, 0)),
        ("x[::2]", 60, lambda n, m: (n + 1) // 2),
        ("R.concat([x, y])", 1000, lambda n, m: n + m),
        ("R.concat([x[1:], y])", 20, lambda n, m: max(n - 1, 0) + m),
        ("R.reshape(R.reshape(x, (2, -1)), (-1, 4))", 500, lambda n, m: n),
    ],
)
def test_dimensions_stay_short_and_right(step, times, rows):
    params = 'x: R.Tensor(("n", 4), "int8"), y: R.Tensor(("m", 4), "int8")'
    function = parse(f"for _ in range({times}):\n    x = {step}\nreturn x", params)
    formula = function.ret_struct_info.dims[0]
    assert len(str(formula)) < 100
    variables = [param.struct_info.dims[0] for param in function.params]
    for n, m in [(0, 0), (70, 1), (2500, 2)]:
        known = rx.tir.stmt_functor.substitute(formula, dict(zip(variables, (n, m), strict=True)))
        for _ in range(times):
            n = rows(n, m)
        assert rx.arith.Analyzer().simplify(known).value == n


def test_the_steps_of_many_slices_do_not_overflow():
    function = parse("for _ in range(100):\n    x = x[::2]\nreturn x")
    np.testing.assert_array_equal(function(X), X[:1])


def test_parsing_many_functions_leaks_nothing():
    code = "from support.large import objects_leaked; print(objects_leaked(300))"
    assert int(run_capped(code)) < 300 / 2


def test_threads_parse_build_and_run_at_once():
    shared, shared_value = large.chain(30)
    start = Barrier(4)

    def work(thread):
        start.wait()
        for index in range(thread * 5, thread * 5 + 5):
            parsed = from_source(large.distinct_function(index))
            rx.assert_structural_equal(from_source(parsed.script()), parsed)
            np.testing.assert_array_equal(parsed(X, np.zeros(2 + index))[0], X + index)
            built, expected = large.chain(index)
            assert_returns(rx.transform.LegalizeOps()(built), expected)
            rows = index % 2 + 1  # Each change of size makes the shared module check again.
            assert_returns(shared, shared_value[:rows], [X[:rows]])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
