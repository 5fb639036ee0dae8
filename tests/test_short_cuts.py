"""Each short cut gives what the general walk beside it gives."""

import pickle
from functools import cache

import numpy as np
import pytest

import rx
from rx import transform
from rx.analysis._call_graph import referenced_names
from rx.core import _normalizer
from rx.ir import _quick
from rx.ir._exact import exact_array, exact_number
from rx.ir._node import Node
from rx.ir._walk import post_order, rewrite, trampoline
from rx.printer import _function
from rx.script import R, from_source
from rx.testing import random_module

SEEDS = range(6)
LOWER = transform.Sequential(
    [
        transform.LegalizeOps(),
        transform.AnnotateTIROpPattern(),
        transform.FuseOps(),
        transform.FuseTIR(),
    ]
)


@R.function
def dense(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32")):
    with R.dataflow():
        y = R.nn.softmax(R.matmul(x, w) + R.const(1.0), axis=-1)
        z = R.reshape(y, (x.shape[0] * 2, 2))
        R.output(z)
    return z


@cache
def programs(seed):
    small = rx.IRModule.from_expr(dense)
    return [random_module(seed), *([small, LOWER(small)] if seed == 0 else [])]


def both_ways(monkeypatch, owner, name, general, job):
    quick = job()
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, general)
        return quick, job()


@pytest.fixture
def verdict(monkeypatch):
    """The first difference between two nodes, which the short cut must not change."""

    def compare(a, b, free=False):
        def job():
            return str(rx.get_first_structural_mismatch(a, b, free))

        quick, walked = both_ways(
            monkeypatch, _quick.Correspondence, "settles", lambda *_: False, job
        )
        assert quick == walked
        return quick == "None"

    return compare


def with_field(root, node, name, value):
    def change(old, new):
        if old is not node:
            return new
        changed = object.__new__(type(node))
        for slot in (*node._state, *node._caches):
            object.__setattr__(changed, slot, value if slot == name else getattr(node, slot))
        return changed

    return rewrite(root, change)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.one_in(3)
def test_equality_with_each_field_taken_from_another_node(seed, verdict):
    for module in programs(seed):
        twin = pickle.loads(pickle.dumps(module))
        assert verdict(module, twin)
        assert "main" in module.by_name or _quick.Correspondence().settles(module, twin, False)
        last, verdicts = {}, []
        for node in post_order(twin):
            for name in node._fields:
                donor = last.get((type(node), name), node)
                last[type(node), name] = node
                if getattr(donor, name) is not getattr(node, name) and name != "ndim":
                    try:
                        changed = with_field(twin, node, name, getattr(donor, name))
                    except rx.Error:
                        continue
                    verdicts += [verdict(module, changed), verdict(changed, module, free=True)]
        assert verdicts.count(False) > 10


def test_equality_ends_a_variable_with_its_scope(verdict):
    def kernel(leaks):
        i, j = rx.tir.Var("i", "int32"), rx.tir.Var("j", "int32")
        loop = rx.tir.For(i, 0, 4, 0, rx.tir.Evaluate(i))
        return rx.tir.PrimFunc([j], rx.tir.SeqStmt([loop, rx.tir.Evaluate(i if leaks else j)]))

    assert verdict(kernel(leaks=False), kernel(leaks=False))
    assert not verdict(kernel(leaks=True), kernel(leaks=True))


@pytest.mark.parametrize("base", [rx.tir.PrimExpr, rx.tir.IntImm])
def test_equality_sees_a_new_field(base, verdict):
    class Tagged(base):
        __slots__ = ("tag",)

        def __init__(self, tag):
            self._init(value=1, tag=tag)

    assert _quick.Correspondence().settles(Tagged(1), Tagged(1), False)
    for other in (2, True, 1.0, "1", None, (1,), {"a": 1}):
        assert not verdict(Tagged(1), Tagged(other))
        assert not verdict(Tagged(other), Tagged(1))


def with_subclasses(kind):
    return [kind, *(below for child in kind.__subclasses__() for below in with_subclasses(child))]


def test_equality_that_is_spelled_out_names_every_field():
    programs(0)  # Loads the classes of kernels.
    methods = {rx.Call: rx.VarBinding._matches, rx.Tuple: rx.VarBinding._matches}
    methods[rx.SeqExpr] = rx.Function._matches
    for kind in with_subclasses(Node):
        method = kind._defines if kind._is_variable else kind._matches
        if method not in (Node._defines, Node._matches) and kind is not rx.ir.Attrs:
            methods[kind] = method
    assert rx.tir.SBlock in methods
    for kind, method in methods.items():
        assert set(kind._fields) <= set(method.__code__.co_names), kind


@pytest.mark.parametrize("seed", SEEDS)
def test_printing(seed, monkeypatch):
    for module in programs(seed):
        quick, walked = both_ways(
            monkeypatch, _function, "usual_call", lambda *_: None, module.script
        )
        assert quick == walked


@pytest.mark.parametrize("seed", SEEDS)
def test_normalising(seed, monkeypatch):
    def general(builder, expr):
        return trampoline(builder._expression(expr))

    def job():
        return [from_source(module.script()).script() for module in programs(seed)]

    quick, walked = both_ways(monkeypatch, _normalizer.Normalizer, "_normalize", general, job)
    assert quick == walked


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "name",
    [
        "CanonicalizeBindings",
        "EliminateCommonSubexpr",
        "FoldConstant",
        "LegalizeOps",
        "ToNonDataflow",
    ],
)
def test_rewriting(name, seed, monkeypatch):
    step = getattr(transform, name)()
    quick = [step(module).script() for module in programs(seed)]
    for kind in with_subclasses(rx.Rewriter):
        monkeypatch.setattr(kind, "watches_operands", True)
    assert [step(module).script() for module in programs(seed)] == quick


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int64", "uint64", "float32", "float64"]
)
@pytest.mark.parametrize(
    "value", [0, 1, True, -1, 2, 127, 128, 255, 256, 2**24, 2**63, -(2**63), 0.5]
)
def test_fitting_a_number_into_a_dtype(value, dtype):
    def outcome(fit):
        try:
            return np.asarray(fit(value, rx.DataType(dtype), "it")).item()
        except rx.ArgumentError:
            return "refused"

    assert outcome(exact_number) == outcome(exact_array)


@pytest.mark.parametrize("seed", SEEDS)
def test_finding_the_functions_that_one_names(seed):
    for module in programs(seed):
        for func in module.by_name.values():
            named = {node.name_hint for node in post_order(func) if isinstance(node, rx.GlobalVar)}
            assert set(referenced_names(func)) == named


@pytest.mark.parametrize("first", ["n * m", "m * n", "n * n", "n * 2", "n + 0", "n", "4"])
@pytest.mark.parametrize("second", ['"n", "m"', '"m", "n"', '"n", "n"'])
def test_equality_of_sizes_that_a_later_parameter_defines(first, second, verdict):
    def function(first, second):
        params = f'x: R.Tensor(("{first}",), "int8"), y: R.Tensor(({second}), "int8")'
        text = f"@R.function\ndef f({params}):\n    return x"
        return from_source(text, check_well_formed=False)

    is_same = first in ("n * m", "m * n") and second != '"n", "n"'
    assert verdict(function("n * m", '"n", "m"'), function(first, second)) == is_same


def test_cse_finds_every_repeat_among_the_look_alikes(monkeypatch):
    modules = [random_module(seed) for seed in range(60)]
    eliminate = rx.transform.EliminateCommonSubexpr()
    quick = list(map(eliminate, modules))
    assert not all(map(rx.structural_equal, modules, quick))
    everything = lambda bindings: {binding.var.vid for binding in bindings}  # noqa: E731
    monkeypatch.setattr("rx.rewrite._common_subexpr._look_alikes", everything)
    for module, result in zip(modules, quick, strict=True):
        rx.assert_structural_equal(eliminate(module), result)
