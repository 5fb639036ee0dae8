"""TVM's releases read rx's text and compute from it. `RX_TVM25` and `RX_TVM27` turn these on."""

import os
from functools import partial

import numpy as np
import pytest
from support import corpus
from support.awkward import AWKWARD, X, awkward_module
from support.operators import all_cases
from support.programs import random_arguments, random_module
from support.scripts import parse
from support.tvm_edges import CHECKED, EDGES, at_the_edge, checked
from support.tvm_peer import VARIABLES, Peer

import rx
from rx.script import from_source

MODELS = "encoder gpt2 resnet encoder_fused mlp_planned".split()
# One for each way of writing around what TVM lacks or computes otherwise.
STATIC = """
    basics-assert_op-0 basics-to_vdevice-0 elementwise-logical_xor-1
    image-image.grid_sample-0 indexing-gather_nd-0 indexing-index_put-0 indexing-scatter_nd-0
    indexing-slice_scatter-1 indexing-strided_slice-3 manipulate-concat-1 manipulate-meshgrid-1
    manipulate-reshape-4 nn-nn.adaptive_avg_pool2d-0 nn-nn.attention-0 nn-nn.attention-5
    nn-nn.layer_norm-3 shape_values-get_extent-0 statistics-mean-3
""".split()
SYMBOLIC = """
    create-quantize-0 indexing-index_tensor-0 indexing-strided_slice-2 indexing-strided_slice-5
    indexing-take-0 linear_algebra-add-0 manipulate-broadcast_to-0 manipulate-split-2
    gradients-grad.max_pool2d_backward-0 gradients-grad.take_backward-0
""".split()
# These are for TVM's other passes and devices.
NO_CPU = "builtin.", "ccl.", "hint_on_device", "memory.", "to_vdevice"
CALLS = [
    *((name, "static") for name in STATIC),
    *((name, "symbolic") for name in SYMBOLIC),
    ("manipulate-reshape-0", "rank"),
    ("nn-nn.conv2d-0", "partial"),
]


@pytest.fixture(scope="module", params=VARIABLES)
def peer(request):
    if not os.environ.get(VARIABLES[request.param]):
        pytest.skip(f"{VARIABLES[request.param]} is not set")
    peer = Peer(request.param)
    yield peer
    peer.close()


@pytest.mark.parametrize("name", MODELS)
def test_models(peer, name):
    result = peer.run(from_source(corpus.source(name)), *corpus.arguments(name))
    corpus.assert_reference_outputs(name, result)


@pytest.mark.parametrize(("name", "level"), CALLS)
def test_operators(peer, name, level):
    case = all_cases()[name]
    function, arguments, _ = case.function(level)
    case.check(peer.run(function, *arguments))


@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize("passes", [[], [rx.transform.LegalizeOps()]], ids=["graph", "kernels"])
def test_programs_with_branches_casts_and_calls(peer, passes, seed):
    module, arguments = random_module(seed), random_arguments(seed, 3)
    actual = peer.run(rx.ir.transform.Sequential(passes)(module), *arguments)
    np.testing.assert_allclose(actual, rx.run(module, *arguments), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["a dimension is the only link", "a cast of a tuple"])
def test_sizes_that_only_the_run_knows(peer, name):
    np.testing.assert_allclose(peer.run(awkward_module(name), X), AWKWARD[name][1])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bool"])
@pytest.mark.parametrize("count", [5, 300])
def test_constants(peer, dtype, count):
    data = np.random.RandomState(0).uniform(0, 9, count).astype(dtype)
    actual = peer.run(
        parse("return data", data=rx.const(data)).with_attr("global_symbol", "main"), X
    )
    np.testing.assert_array_equal(actual, data, strict=True)


def test_slices_of_a_symbolic_size_still_combine(peer):
    body = """
        y = R.concat([R.ones((1, 4), "float32"), x])
        return R.strided_slice(y, [0], [1], [2**63 - 1]) - R.strided_slice(y, [-2], [0], [-1])
    """
    actual = peer.run(parse(body).with_attr("global_symbol", "main"), X)
    np.testing.assert_array_equal(actual, np.diff(X, axis=0, prepend=1))


CACHED = 'q: R.Tensor(("b", "n", 4, 8), "float32"), past: R.Tensor(("b", "m", 4, 8), "float32")'


@pytest.mark.parametrize(
    "value",
    [
        "R.nn.attention(q, k, k)",
        "R.nn.attention(q, k, k, causal_mask='BottomRight')",
        "R.nn.attention(k, k, k, window_size=2, causal_mask='TopLeft')",
        "R.nn.attention(q, k[:, :, :2], k[:, :, :2])",
        "R.mean(k, 1)",
        "R.sort(k, 1)",
    ],
)
def test_operands_whose_sizes_are_formulas(peer, value):
    text = f"@R.function\ndef main({CACHED}):\n    k = R.concat([past, q], 1)\n    return {value}"
    function, random = from_source(text), np.random.RandomState(0)
    inputs = [[random.randn(2, n, 4, 8).astype("float32") for n in (3, m)] for m in (5, 0)]
    for actual, arguments in zip(peer.run_each(function, inputs), inputs, strict=True):
        np.testing.assert_allclose(actual, rx.run(function, *arguments), atol=1e-5)


@pytest.mark.parametrize("name", CHECKED)
def test_what_rx_refuses_to_run_fails_there(peer, name):
    function, good, bad = checked(name)
    passed, failed = peer.run_each(function, [good, bad])
    np.testing.assert_array_equal(passed, rx.run(function, *good))
    assert "match_cast" in failed


@pytest.mark.parametrize("name", EDGES)
def test_nan_empty_axes_and_narrow_sums(peer, name):
    function, arguments = at_the_edge(name)
    np.testing.assert_array_equal(peer.run(function, *arguments), rx.run(function, *arguments))


def test_a_local_function(peer):
    body = """
        @R.function
        def shifted(y: R.Tensor((n, 4), "float32")):
            return x + y
        return shifted(x)
    """
    np.testing.assert_array_equal(
        peer.run(parse(body).with_attr("global_symbol", "main"), X), 2 * X
    )


@pytest.mark.skipif(not os.environ.get("RX_SWEEP"), reason="RX_SWEEP is not set")
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_every_operator_on_edge_values(peer, dtype, monkeypatch):
    from op import test_sweep

    monkeypatch.setattr(test_sweep.routes, "tvm", partial(test_sweep.routes.in_tvm, peer), False)
    probes = (
        p for found in test_sweep.probes_by_operator().values() for d, p in found if d == dtype
    )
    outcomes = (
        (p.name, test_sweep.outcome(p, "tvm")[1]) for p in probes if not p.name.startswith(NO_CPU)
    )
    assert [pair for pair in outcomes if pair[1]] == []
