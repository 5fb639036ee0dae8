"""Running a kernel in every way that must agree."""

from importlib.util import find_spec

import numpy as np

import rx
from rx.ir import IRModule, assert_structural_equal, load_json, save_json
from rx.script import from_source
from rx.tir.transform import desugared, linked


def assert_survives(node):
    """Its text and its JSON give it back."""
    assert_structural_equal(from_source(node.script()), node)
    assert_structural_equal(load_json(save_json(node)), node)


def results(program, *args):
    """The arrays after a run of a kernel or a module's `main`, on NumPy and as native code."""
    module = program if isinstance(program, IRModule) else IRModule({"main": program})
    assert_survives(program)
    lowered = desugared(linked(module["main"], module.by_name))
    runners = [
        lambda *values: rx.run(module, *values),
        lambda *values: rx.run(from_source(lowered.script()), *values),
    ]
    built = rx.build(module) if find_spec("llvmlite") else None
    outcomes = []
    for run in runners + ([built["main"]] if built else []):
        values = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
        run(*values)
        outcomes.append([value for value in values if isinstance(value, np.ndarray)])
    assert not built or "ran on NumPy" not in built.stats(), built.stats()
    for outcome in outcomes[1:]:
        for got, first in zip(outcome, outcomes[0], strict=True):
            assert got.tobytes() == first.tobytes(), (got, first)
    return outcomes[0]
