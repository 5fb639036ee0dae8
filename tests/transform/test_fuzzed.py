"""The standard passes, pipelines and `build` on generated programs, and what those have found."""

import os
from functools import partial, reduce
from math import inf

import numpy as np
import pytest
from support import fuzzed_passes
from support.passes import CLEAN_UP, LOWERING, PASSES, PATTERNS
from support.scripts import parse

import rx
from rx import transform
from rx.script import from_source
from rx.testing import assert_same_results, fuzz, random_module

SCALE = int(os.environ.get("RX_FUZZ", "1"))
# These do as they are told where the fuzzer would object: they choose the mode of `batch_norm`, and
# refuse a pattern whose match has a cycle.
OPINIONATED = ("DecomposeOpsFor", "FuseOpsByPattern")


def lenient(step):
    def apply(module):
        try:
            if "batch_norm" not in module.script():
                return step(module)
        except rx.WellFormedError as error:
            if "cyclic dependency" not in error.message:
                raise
        raise rx.UnsupportedError("it is told to")

    return apply


# What a pass needs before it, to find anything to do.
PREPARATIONS = {
    **{p.info.name: LOWERING[:i] for i, p in enumerate(LOWERING[:-1])},
    "MergeCompositeFunctions": [lenient(transform.FuseOpsByPattern(PATTERNS))],
    "OutlineShapeComputation": [transform.AnnotateShapes()],
}


def prepared(step):
    name = step.info.name
    steps = [*PREPARATIONS.get(name, ()), lenient(step) if name.startswith(OPINIONATED) else step]
    return steps[0] if len(steps) == 1 else partial(reduce, lambda module, f: f(module), steps)


STEPS = {
    **{
        f"{i} {p.info.name}": prepared(p)
        for i, p in enumerate(PASSES)
        if p.info.name not in fuzzed_passes.STEPS
    },
    "clean-up": lenient(transform.Sequential(CLEAN_UP)),
    "lowering": transform.Sequential(LOWERING),
    **{name: rx.get_pipeline(name) for name in ("zero", "default", "default_build")},
}


@pytest.mark.filterwarnings("ignore::rx.testing.IdleWarning")
@pytest.mark.parametrize("name", STEPS)
@pytest.mark.one_in(4)
def test_a_pass_keeps_the_results_of_generated_programs(name):
    programs = 12 * SCALE
    assert fuzz(STEPS[name], inf, len(name), programs=programs, trials=4).programs == programs


@pytest.mark.parametrize("name", fuzzed_passes.STEPS)
@pytest.mark.one_in(3)
def test_a_choosy_pass_changes_generated_programs_and_keeps_their_results(name):
    step, examples = fuzzed_passes.STEPS[name], fuzzed_passes.EXAMPLES[name]
    report = fuzz(step, inf, programs=len(examples) + 16 * SCALE, examples=examples, trials=4)
    assert report.checked > len(examples)


@pytest.mark.parametrize("seed", range(12 * SCALE))
def test_a_generated_program_is_built(seed):
    module = random_module(seed)
    built = rx.VirtualMachine(rx.build(module), rx.cpu())["main"]
    assert_same_results(module, lambda *args: as_numpy(built(*args)), trials=1, tolerance=0.02)


def as_numpy(value):
    return tuple(map(as_numpy, value)) if isinstance(value, (tuple, list)) else np.asarray(value)


@pytest.mark.parametrize(
    ("name", "bits", "wanted"), [("right", 33, -1), ("left", 32, 0), ("left", -7, 0)]
)
def test_constants_shifted_by_more_than_their_width(name, bits, wanted):
    module = rx.IRModule.from_expr(
        from_source(f"@R.function\ndef main(): return R.{name}_shift(R.const(-5), R.const({bits}))")
    )
    assert rx.run(module) == rx.run(transform.LegalizeOps()(module)) == wanted


def test_a_weight_whose_shape_uses_the_size_of_an_input_is_lifted():
    main = from_source("""
@R.function
def main(x: R.Tensor(("n",), "float32"), w: R.Tensor(("n * 2",), "float32"), b: R.Tensor((), "float32")):
    R.func_attr({"num_input": 1})
    with R.dataflow():
        y = R.concat([x, x]) * R.abs(w) + R.negative(b) + R.sum(w)
        R.output(y)
    return y
""")
    lifted = transform.LiftTransformParams()(rx.IRModule.from_expr(main))
    rx.analysis.well_formed(lifted)
    weights = rx.run(lifted, (np.float32([-1, 3]), np.float32(1)), entry="main_transform_params")
    np.testing.assert_array_equal(rx.run(lifted, np.float32([2]), *weights), [3, 7])


def lone(params, body):
    return rx.IRModule({"main": parse(body, params).with_attr("global_symbol", "main")})


def test_a_division_by_a_constant_zero_fails_only_where_it_is_reached():
    body = "y = x\nif c:\n    y = R.divide(x, R.const(0))\nreturn y"
    lowered = transform.LegalizeOps()(
        lone('x: R.Tensor((), "int32"), c: R.Tensor((), "bool")', body)
    )
    assert rx.run(lowered, 3, False) == 3
    with pytest.raises(rx.RunError, match="divided by zero"):
        rx.run(lowered, 3, True)


def test_an_unused_call_of_a_local_function_keeps_its_check():
    body = "@R.function\ndef inner(y: R.Tensor((4, 4))):\n    return y @ x\nunused = inner(w)\nreturn w"
    module = lone('x: R.Tensor(("n", "k"), "float32"), w: R.Tensor((4, 4), "float32")', body)
    with pytest.raises(rx.Error, match="must agree"):
        rx.run(
            transform.DeadCodeElimination()(module), np.ones((1, 2), "f4"), np.ones((4, 4), "f4")
        )


def test_a_weight_that_is_fetched_for_its_size_outlives_its_block():
    body = "m = T.int64()\nz = R.zeros((m,), 'float32')\nwith R.dataflow():\n    y = w * w\n    R.output(y)\nreturn y + z"
    lazy = transform.LazyGetInput()(lone('w: R.Tensor(("m",), "float32")', body))
    assert rx.run(lazy, lambda index, name: np.float32([2, 3])).tolist() == [4, 9]
