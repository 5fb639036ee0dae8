"""What must hold for every pass, alone and in any order."""

import random
import sys
from functools import partial

import numpy as np
import pytest
from support import corpus
from support.awkward import AWKWARD, X, awkward_module
from support.passes import CLEAN_UP, FUSION_AND_PLANNING, LOWERING, PASSES
from support.programs import random_arguments, random_module
from support.scripts import assert_round_trips, bindings

import rx
from rx import transform
from rx.script import from_source

CORPUS = "encoder encoder_fused gpt2 mlp_planned resnet resnet_legalized".split()


def outcome(run, args, capsys):
    """The values that a program returns, and what it prints."""
    result = run(*(arg.copy() for arg in args))
    results = result if isinstance(result, (tuple, list)) else [result]
    return [np.asarray(value) for value in results], capsys.readouterr().out


def assert_same(actual, expected):
    assert actual[1] == expected[1]
    for ours, theirs in zip(actual[0], expected[0], strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def assert_kept_by(steps, module, args, capsys):
    """Apply passes in turn. Each leaves its input alone, and the program well formed and right."""
    expected = outcome(partial(rx.run, module), args, capsys)
    for step in steps:
        functions = dict(module.by_name)
        before, module = module, step(module)
        assert before.by_name == functions, step
        if module.by_name != functions:
            rx.analysis.well_formed(module)
            assert_same(outcome(partial(rx.run, module), args, capsys), expected)
    return module


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.one_in(2)
def test_an_awkward_program_keeps_its_value(name, capsys):
    module = awkward_module(name)
    np.testing.assert_allclose(rx.run(module, X.copy()), AWKWARD[name][1])
    capsys.readouterr()
    for step in PASSES:
        assert_kept_by([step], module, [X], capsys)
    assert_kept_by([transform.Sequential(CLEAN_UP), *FUSION_AND_PLANNING], module, [X], capsys)


def test_the_results_of_a_callee_are_selected_where_they_are_written():
    module = awkward_module("one nested field of a callee's result")
    assert_round_trips(transform.RemoveUnusedOutputs()(module))


@pytest.mark.parametrize("seed", range(10))
def test_passes_in_any_order_keep_a_random_program(seed, capsys):
    steps = random.Random(seed).sample(PASSES, 8)
    args = random_arguments(seed, n=seed % 4)
    assert_round_trips(assert_kept_by(steps, random_module(seed, length=4), args, capsys))


@pytest.mark.parametrize("name", CORPUS)
def test_a_real_model_keeps_its_outputs(name):
    module = transform.Sequential(CLEAN_UP + LOWERING)(from_source(corpus.source(name)))
    corpus.assert_reference_outputs(name, rx.run(module, *corpus.arguments(name)))


SMALL = rx.TensorStructInfo([2], "float32")


def test_passes_take_a_deep_nest_of_shared_calls():
    x = nest = rx.Var("x", SMALL)
    for _ in range(sys.getrecursionlimit()):
        nest = rx.op.maximum(nest, nest)
    module = rx.IRModule({"main": rx.Function([x], nest, SMALL, attrs={"global_symbol": "main"})})
    for step in (transform.CanonicalizeBindings(), transform.DeadCodeElimination()):
        assert len(bindings(step(module)["main"])) == sys.getrecursionlimit()


def test_a_long_chain_of_calls_is_inlined():
    builder, callee, length = rx.BlockBuilder(), rx.op.negative, sys.getrecursionlimit() // 2
    for index in range(length, -1, -1):
        x = rx.Var("x", SMALL)
        with builder.function(f"f{index}", [x], private=index > 0):
            callee = builder.emit_func_output(callee(x))
    (function,) = transform.InlinePrivateFunctions()(builder.get()).functions.values()
    assert [binding.value.op.name for binding in bindings(function)] == ["relax.negative"]
