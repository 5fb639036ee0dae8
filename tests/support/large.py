"""Programs of any size. Each gives a module whose `main` takes `X`, and what that returns."""

import gc
import random
from functools import cache

import numpy as np

import rx
from rx import op
from rx.dpl import is_op, wildcard
from rx.ir import _attrs

X = np.arange(8, dtype="float32").reshape(2, 4)


def _input():
    return rx.Var("x", rx.TensorStructInfo([rx.tir.Var("n", "int64"), 4], "float32"))


def _module(x, body):
    """A function as it is written by hand, with nothing normalised."""
    result = rx.TensorStructInfo(ndim=2, dtype="float32")
    return rx.IRModule({"main": rx.Function([x], body, result, attrs={"global_symbol": "main"})})


def chain(bindings):
    """One dataflow block of mixed operators, with values that are used long after they are made."""
    choose, x, builder = random.Random(0), _input(), rx.BlockBuilder()
    swap = np.eye(4, dtype="float32")[::-1]
    weight, one = rx.const(swap), rx.const(1, "float32")
    steps = [
        (lambda a, b: op.add(a, one), lambda a, b: a + 1),
        (lambda a, b: op.subtract(one, a), lambda a, b: 1 - a),
        (lambda a, b: op.maximum(a, b), np.maximum),
        (lambda a, b: op.minimum(a, b), np.minimum),
        (lambda a, b: op.abs(a), lambda a, b: abs(a)),
        (lambda a, b: op.matmul(a, weight), lambda a, b: a @ swap),
    ]
    with builder.function("main", [x]):
        with builder.dataflow():
            values = [(x, X)]
            for _ in range(bindings):
                (a, a_value), (b, b_value) = values[-1], choose.choice(values)
                build, compute = choose.choice(steps)
                values.append((builder.emit(build(a, b)), compute(a_value, b_value)))
            result = builder.emit_output(values[-1][0])
        builder.emit_func_output(result)
    return builder.get(), values[-1][1]


def deep(depth):
    """One expression."""
    x = nest = _input()
    one = rx.const(1, "float32")
    for _ in range(depth):
        nest = op.add(nest, one)
    return _module(x, nest), X + depth


def shared(depth):
    """One expression that has 2 ** depth leaves when it is written out."""
    x = nest = _input()
    for _ in range(depth):
        nest = op.maximum(nest, nest)
    return _module(x, op.negative(nest)), -X


def wide(fields):
    """One tuple."""
    x = _input()
    parts = rx.Tuple([op.add(x, rx.const(index, "float32")) for index in range(fields)])
    return _module(x, op.concat(parts)), np.concatenate([X + index for index in range(fields)])


def functions(count):
    """Each calls the one before it."""
    builder, callee = rx.BlockBuilder(), op.abs
    for name in [*(f"f{index}" for index in range(1, count)), "main"]:
        x = _input()
        with builder.function(name, [x], private=name != "main"):
            callee = builder.emit_func_output(op.add(callee(x), rx.const(1, "float32")))
    return builder.get(), X + count


def distinct_function(index):
    """Its names, sizes, attributes and constants are all its own."""
    return f"""
@R.function
def f{index}(x{index}: R.Tensor(("n{index}", 4), "float32"), unused: R.Tensor(("n{index} + {index}",))):
    y = R.nn.leakyrelu(x{index} + {index}, alpha={index}.5)
    return y, R.zeros((n{index} // {index + 1}, {index}), "int8")
"""


def objects_leaked(count):
    """How many more objects are alive after parsing so many different functions."""

    cached = type(cache(len))

    def objects_after(indices):
        for index in indices:
            rx.script.from_source(distinct_function(index))
        # A table of bounded size is no leak, but it would look like one until it was full.
        _attrs._shared.clear()
        for value in gc.get_objects():
            if type(value) is cached and value.cache_info().maxsize:
                value.cache_clear()
        while gc.collect():  # An entry that leaves a weak table may free the next.
            pass
        return len(gc.get_objects())

    before = objects_after(range(100))
    return objects_after(range(100, 100 + count)) - before


def _passes(names):
    return {name: getattr(rx.transform, name)() for name in names.split()}


def graph_passes():
    """The passes that take any of these modules as it is."""
    patterns = [("lib.add", is_op("relax.add")(wildcard(), wildcard()))]
    by_pattern = rx.transform.FuseOpsByPattern(patterns)
    return _passes("""
        Normalize NormalizeGlobalVar CanonicalizeBindings EliminateCommonSubexpr FoldConstant
        DeadCodeElimination TopologicalSort ConvertToDataflow DecomposeOpsForInference
        DecomposeOpsForTraining LambdaLift InlinePrivateFunctions RemoveUnusedOutputs
        RemoveUnusedParameters BundleModelParams LiftTransformParams AnnotateShapes
        OutlineShapeComputation
    """) | {
        "BindParams": rx.transform.BindParams("main", {"x": X}),
        "BindSymbolicVars": rx.transform.BindSymbolicVars({"n": len(X)}, "main"),
        "FuseOpsByPattern": by_pattern,
        "MergeCompositeFunctions": rx.transform.Sequential(
            [by_pattern, rx.transform.MergeCompositeFunctions()]
        ),
    }


def lowering_passes():
    """The passes that each take the result of the one before."""
    return _passes("""
        LegalizeOps AnnotateTIROpPattern FuseOps FuseTIR RewriteDataflowReshape ToNonDataflow
        RemovePurityChecking CallTIRRewrite StaticPlanBlockMemory LowerAllocTensor KillAfterLastUse
        LowerRuntimeBuiltin AttachGlobalSymbol
    """)
