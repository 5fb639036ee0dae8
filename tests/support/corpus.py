"""Whole models as scripts, with their arguments and the outputs that NumPy gives.

A name is that of a function in `networks`, alone or with a form: "encoder", "encoder_fused".
Tests get small models, and benchmarks ask for the full ones.
"""

from functools import cache

import numpy as np
from support import networks
from support.drawing import draw
from support.layers import Arrays, Graph
from support.passes import LOWERING

import rx

SIZES, MOST = {"batch": 2, "length": 8}, 32
SMALL = {
    "mlp": {"widths": (20, 16, 8, 10)},
    "resnet": {"side": 16, "widths": (8, 16), "blocks": 1, "classes": 10},
    "encoder": {"width": 16, "heads": 2, "layers": 2},
    "gpt2": {"width": 16, "heads": 2, "layers": 1},
}
PASSES = {
    "legalized": LOWERING[:1],
    "fused": LOWERING[:4],
    "planned": LOWERING[:1] + LOWERING[4:-2],
}
DIALECTS = {"v025": "tvm-0.25", "v027": "tvm-0.27"}


def _outputs(name, layers, is_full):
    network = name.partition("_")[0]
    return getattr(networks, network)(layers, **{} if is_full else SMALL[network])


def module(name, is_full=False):
    builder = rx.BlockBuilder()
    graph = Graph(SIZES, builder)
    with builder.function("main"):
        with builder.dataflow():
            outputs = _outputs(name, graph, is_full)
            result = builder.emit(rx.Tuple(outputs)) if outputs[1:] else outputs[0]
            result = builder.emit_output(result)  # An alias, as importers leave one.
        builder.emit_func_output(result, graph.params)
    mod, form = builder.get(), name.partition("_")[2]
    if form == "planned":
        mod["main"] = mod["main"].with_attr("tir_var_upper_bound", {"batch": MOST})
    return rx.transform.Sequential(PASSES[form] if form and form not in DIALECTS else [])(mod)


@cache
def source(name):
    return module(name).script(dialect=DIALECTS.get(name.partition("_")[2], "rx"))


@cache
def reference(name, is_full=False):
    """What describes each argument, and the outputs."""
    arrays = Arrays(SIZES)
    return arrays.args, _outputs(name, arrays, is_full)


def arguments(name):
    return [draw(seed, arg) for seed, arg in enumerate(reference(name)[0])]


def assert_reference_outputs(name, result):
    results = result if isinstance(result, (tuple, list)) else [result]
    for actual, expected in zip(results, reference(name)[1], strict=True):
        actual = np.asarray(actual)
        assert (actual.shape, actual.dtype) == (expected.shape, "float32")
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)
