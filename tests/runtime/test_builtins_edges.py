"""Sampling and loading weights, where TVM is no guide: its errors differ, or it has none."""

import json

import numpy as np
import pytest

import rx
from rx.script import R


def call(name, *args):
    return rx.get_global_func(f"vm.builtin.{name}")(*args)


@pytest.mark.parametrize("top_p", [0, 0.3, 0.9, 1])
def test_top_p_draws_each_likely_token_by_its_share(top_p):
    prob = np.random.default_rng(0).dirichlet(np.full(40, 0.3))
    prob[:2] = 0, prob[0] + prob[1]
    kept = np.array([p * (prob[prob > p].sum() < top_p or p == prob.max()) for p in prob])
    samples = np.linspace(0, 1, 500)
    draws = np.bincount([call("sample_top_p_from_prob", prob, top_p, u) for u in samples], None, 40)
    np.testing.assert_allclose(draws / 500, kept / kept.sum(), atol=0.005)
    assert not draws[kept == 0].any()


def test_a_masked_logit_is_never_drawn():
    logits = np.float16([[-np.inf, 60000, 60000, -np.inf]])
    assert [call("sample_top_p_from_logits", logits, 0.01, 1, u) for u in (0, 1)] == [1, 2]


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("apply_repetition_penalty", (np.int32([0, -1]), 2), "no token -1 among 3"),
        ("apply_repetition_penalty", (np.float32([0]), 2), "must be integers"),
        ("apply_repetition_penalty", (np.int32([0]), 0), "must be positive"),
        ("apply_presence_and_frequency_penalty", (np.int32([0, 1]), np.int32([1]), 1, 1), "counts"),
        ("apply_softmax_with_temperature", (-1,), "at least 0"),
        ("sample_top_p_from_logits", (1, 1.5, 0), "`top_p` must be between"),
        ("sample_top_p_from_prob", (1, 0), "probabilities between -2.0 and 3.0"),
    ],
)
def test_bad_input_leaves_the_logits_alone(name, args, message):
    logits = np.float32([1, -2, 3])
    with pytest.raises(rx.Error, match=message):
        call(name, logits, *args)
    assert logits.tolist() == [1, -2, 3]


@pytest.mark.parametrize(
    ("shard", "record", "message"),
    [
        ({}, {}, None),
        ({"nbytes": 9}, {}, "has 8 bytes, and not 9"),
        ({"dataPath": "../w.bin"}, {}, "outside the folder"),
        ({"dataPath": "absent.bin"}, {}, "absent.bin"),
        ({}, {"byteOffset": 6}, "cannot load"),
        ({}, {"shape": [2]}, "cannot load"),
        ({}, {"format": "zip"}, "unknown format 'zip'"),
    ],
)
def test_a_folder_loads_whole_or_not_at_all(tmp_path, shard, record, message):
    usual = {"shape": [1], "dtype": "float32", "format": "raw", "nbytes": 4}
    records = [usual | {"name": f"w_{i}", "byteOffset": 4 * i} for i in range(2)]
    records[1] |= record
    index = {"records": [{"dataPath": "w.bin", "nbytes": 8, "records": records} | shard]}
    (tmp_path / "ndarray-cache.json").write_text(json.dumps(index))
    (tmp_path / "w.bin").write_bytes(np.array([1, 2], "<f4").tobytes())
    call("ndarray_cache.clear")
    if message is None:
        call("ndarray_cache.load", str(tmp_path), 1, 0)
    else:
        with pytest.raises(rx.Error, match=message):
            call("ndarray_cache.load", str(tmp_path), 1, 0)
    found = [x.numpy().item() for x in call("param_array_from_cache", "w", -1)]
    assert found == ([] if message else [1, 2])


def test_a_program_checks_its_sizes_through_the_heap():
    @R.function(pure=False)
    def main(x: R.Tensor):
        heap = R.call_builtin_with_ctx(
            "vm.builtin.alloc_shape_heap", [R.prim_value(1)], sinfo_args=R.Tensor((1,), "int64")
        )
        R.call_packed("vm.builtin.match_shape", x, heap, 2, 1, 0, 3, 0, "x", sinfo_args=R.Tuple())
        return R.call_packed("vm.builtin.make_shape", heap, 2, 1, 0, 0, 7, sinfo_args=R.Shape)

    assert rx.run(main, np.zeros((3, 3))) == (3, 7)
    with pytest.raises(ValueError, match="x: expected 3 in dimension 1, but got 4"):
        rx.run(main, np.zeros((3, 4)))
