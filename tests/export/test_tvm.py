"""Text for TVM's releases. rx reads it back here, and TVM itself does in `test_tvm_peers.py`."""

import numpy as np
import pytest
from support.operators import all_cases
from support.programs import random_arguments, random_module
from support.scripts import parse
from support.tvm_edges import CHECKED, EDGES, at_the_edge, checked
from support.tvm_peer import VARIABLES

import rx
from rx.script import from_source

on_both = pytest.mark.parametrize("dialect", VARIABLES)
X = np.arange(8, dtype="float32").reshape(2, 4)
# The families in which calls are rewritten.
CASES = {
    name: case
    for name, case in all_cases().items()
    if name.startswith(("indexing", "manipulate", "shape_values", "nn-nn.attention"))
}


def text(body, dialect="tvm-0.25", **options):
    return parse(body, **options).script(dialect=dialect)


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
@pytest.mark.one_in(3)
def test_a_rewritten_call_computes_the_same(case):
    function, arguments, _ = case.function()
    try:
        written = function.script(dialect="tvm-0.25")
    except rx.UnsupportedError:
        pytest.skip("the call is refused by name")
    case.check(rx.run(from_source(written), *arguments))


@on_both
@pytest.mark.parametrize("seed", range(4))
def test_a_random_program_computes_the_same(dialect, seed):
    module, arguments = random_module(seed), random_arguments(seed, 3)
    read = from_source(module.script(dialect=dialect))
    np.testing.assert_allclose(rx.run(read, *arguments), rx.run(module, *arguments), rtol=1e-6)


@pytest.mark.parametrize("name", EDGES)
def test_a_call_that_tvm_would_get_wrong_is_written_otherwise_and_means_the_same(name):
    function, arguments = at_the_edge(name)
    written = function.script(dialect="tvm-0.25")
    assert any(form in written for form in ("R.where(", "R.call_tir(", '="float32")'))
    actual = rx.run(from_source(written), *arguments)
    np.testing.assert_array_equal(actual, rx.run(function, *arguments), strict=True)


@on_both
@pytest.mark.parametrize("name", CHECKED)
def test_checks_are_written_as_casts(dialect, name):
    function, good, bad = checked(name)
    read = from_source(function.script(dialect=dialect))
    np.testing.assert_array_equal(rx.run(read, *good), rx.run(function, *good))
    with pytest.raises(rx.Error, match="`requires_|must be <= 3"):
        rx.run(read, *bad)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ('R.astype(x, "float8_e5m2")', "a result in float8_e5m2"),
        ('R.power(R.astype(x, "int32"), R.astype(x, "int32"))', "a power of integers"),
        ("R.item(R.sum(x))", "`R.item`"),
    ],
)
def test_what_tvm_cannot_compute_is_refused(value, message):
    with pytest.raises(rx.UnsupportedError, match=message):
        text(f"y = {value}\nreturn y")


def test_each_release_gets_its_own_keywords():
    function = parse("return R.ones((n + 1,), 'float32')")
    module = rx.transform.LegalizeOps()(rx.IRModule({"f": function}))
    old, new = (module.script(dialect=dialect) for dialect in VARIABLES)
    assert "out_sinfo=" in old
    assert "tir_vars=" in old
    assert "out_ty=" in new
    assert "tir_vars=" not in new
    for written in (old, new):
        np.testing.assert_array_equal(rx.run(from_source(written), X, entry="f"), np.ones(3))


@on_both
@pytest.mark.parametrize("shape", [(0, 2), (3,), (300,)])
def test_constants_keep_their_data(dialect, shape):
    data = np.random.RandomState(0).normal(size=shape).astype("float16")
    written = text("return data", dialect, data=rx.const(data))
    assert "shape=" not in written
    np.testing.assert_array_equal(rx.run(from_source(written), X), data, strict=True)


@on_both
def test_unknown_dimensions_get_names(dialect):
    written = text("return R.nonzero(x)", dialect, params='x: R.Tensor(("?", 4), "float32")')
    assert '"?"' not in written
    np.testing.assert_array_equal(rx.run(from_source(written), X), np.nonzero(X))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("R.take(x, R.const([0, 1]), axis=1)", 'mode="fast"'),
        ("R.take(x, R.const([0, -1]), axis=1)", 'mode="wrap"'),
        ("R.strided_slice(x, [0], [0], [2**63 - 1])", "(R.prim_value(n),), assume_inbound=True)"),
        ("R.strided_slice(x, [0], [0], [2])", "R.call_tir("),
        ("R.strided_slice(x, [1], [3], [1])", "R.zeros("),
        ("R.gather_elements(x, R.const([[0]]), axis=1)", "R.gather_elements("),
        ("R.gather_elements(x, R.const([[-1]]), axis=1)", "R.call_tir("),
        ("R.match_cast((x, x), R.Tuple(R.Tensor, R.Tensor))", "R.match_cast(R.tuple(x, x)"),
    ],
)
def test_a_call_stays_unless_tvm_would_get_it_wrong(value, expected):
    assert expected in text(f"y = {value}\nreturn y")


def test_a_local_function_becomes_one_of_the_module():
    body = '@R.function\ndef shifted(y: R.Tensor((n, 4), "float32")):\n    return x + y\nreturn shifted(x)'
    module = from_source(text(body, "tvm-0.27"))
    assert len(module.functions) == 2
    np.testing.assert_array_equal(rx.run(module, X, entry="f"), 2 * X)


def test_a_lone_function_on_a_device_gets_a_module_that_declares_it():
    module = from_source(text("return x", params='x: R.Tensor((2,), "int8", "cuda:1")'))
    assert module.global_infos["vdevice"] == (rx.VDevice("cuda", 1),)


def users_operator(name, **lowering):
    @rx.op.operator(name, infer=lambda ctx, x: x.sinfo, run=lambda x: x + x, **lowering)
    def twice(x):
        return rx.op.make_call(twice, x)

    return twice


def test_a_users_operator_becomes_a_kernel():
    twice = users_operator("tests.tvm.twice", lower=lambda x: rx.topi.add(x, x))
    written = text("return twice(x)", twice=twice)
    assert "tests.tvm" not in written
    np.testing.assert_array_equal(rx.run(from_source(written), X, entry="f"), X + X)


@on_both
def test_all_that_cannot_be_written_is_named_at_once(dialect):
    body = "a = twice(x)\nb = R.stack([u, u])\nreturn (a, b)"
    params = 'x: R.Tensor((2,), "float32"), u: R.Tensor'
    with pytest.raises(rx.UnsupportedError) as caught:
        text(body, dialect, params=params, twice=users_operator(f"tests.{dialect}.opaque"))
    assert "opaque`, at `a` (line 3)" in str(caught.value)
    assert "`R.stack` on an unknown rank, at `b` (line 4)" in str(caught.value)


def test_an_unknown_dialect_lists_the_known_ones():
    with pytest.raises(rx.ArgumentError, match="tvm-0.27"):
        text("return x", "tvm")


def test_a_script_without_its_constants_says_how_to_get_them():
    with pytest.raises(rx.UnknownNameError, match="show_meta=True"):
        parse('return x + metadata["relax.expr.Constant"][0]')
