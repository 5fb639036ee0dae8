"""TVM's releases read rx's text and compute from it. `RX_TVM25` and `RX_TVM27` turn these on."""

import os

import numpy as np
import pytest
from support import corpus
from support.awkward import AWKWARD, X, awkward_module
from support.operators import all_cases
from support.programs import random_arguments, random_module
from support.scripts import parse
from support.tvm_peer import VARIABLES, Peer

import rx
from rx.script import from_source

MODELS = "encoder encoder_v027 gpt2 resnet18 resnet18_v027 encoder_fused mlp_planned".split()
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
""".split()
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
