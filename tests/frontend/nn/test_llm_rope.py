"""RoPE in kernels and in the cache against `transformers`, and the kernels of plain attention."""

import numpy as np
import pytest
from rx.nn.llm import PagedCache, Rope, kv_cache, position_embedding, tree_attn

import rx
from rx import nn, te
from rx.runtime import ShapeTuple

DIM, TURNED, THETA = 20, 16, 1000.0
TRAINED = {"original_max_position_embeddings": 64}
SMOOTH = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED}
LONG = {"long_factor": [1.0 + i for i in range(8)], "short_factor": [1 + i / 8 for i in range(8)]}
SCALINGS = {
    "default": {},
    "gptj": {"rope_type": "gptj"},
    "linear": {"rope_type": "linear", "factor": 3.0},
    "llama3": {"rope_type": "llama3", **SMOOTH},
    "llama4": {"rope_type": "llama4", **SMOOTH},
    "llama4 with a step": {"rope_type": "llama4", **SMOOTH, "high_freq_factor": 1.0},
    "longrope": {"rope_type": "longrope", "max_position_embeddings": 256, **LONG, **TRAINED},
    "yarn": {"rope_type": "yarn", "factor": 4.0, **TRAINED},
    "yarn as in DeepSeek": {"rope_type": "yarn", "factor": 4.0, "beta_fast": 4, **TRAINED}
    | {"mscale": 0.7, "mscale_all_dim": 1.0, "truncate": False},
}


def expected(x, positions, scaling):
    """`x` is (tokens, heads, features)."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from transformers.models.gptj.modeling_gptj import rotate_every_two
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, rotate_half

    kind = scaling.get("rope_type", "default")
    theirs = {"gptj": "default", "llama4": "llama3"}.get(kind, kind)
    settings = {key: value for key, value in scaling.items() if key != "max_position_embeddings"}
    config = transformers.LlamaConfig(
        head_dim=TURNED,
        max_position_embeddings=256,
        rope_parameters=settings | {"rope_type": theirs, "rope_theta": THETA},
    )
    head = torch.from_numpy(x[..., :TURNED].astype("float32"))
    cos, sin = (
        y[0, :, None] for y in LlamaRotaryEmbedding(config)(head, torch.tensor([positions]))
    )
    if kind == theirs:
        turned = head * cos + rotate_half(head) * sin
    else:
        cos, sin = (y[..., : TURNED // 2].repeat_interleave(2, -1) for y in (cos, sin))
        turned = head * cos + rotate_every_two(head[None])[0] * sin
    return np.concatenate([turned.numpy(), x[..., TURNED:]], -1)


def fused(tokens, dtype="float32"):
    return np.random.default_rng(0).normal(size=(tokens, 4, DIM)).astype(dtype)


def assert_split(parts, qkv, positions, scaling, error=1e-4):
    turned = expected(qkv[:, :3], list(positions), scaling)
    np.testing.assert_allclose(np.concatenate(parts[:2], 1), turned, atol=error)
    np.testing.assert_array_equal(parts[2], qkv[:, 3:])


class Split(nn.Module):
    def __init__(self, scaling):
        self.scaling = scaling

    def forward(self, qkv, total):
        return nn.llm.llama_rope(qkv, total, THETA, 1, 2, 1, self.scaling, TURNED)


@pytest.mark.parametrize("name", SCALINGS)
def test_the_kernels_and_the_cache_turn_as_transformers_does(name):
    scaling = SCALINGS[name]
    spec = {"forward": {"qkv": nn.spec.Tensor([1, "n", 4, DIM], "float32"), "total": int}}
    mod, _ = Split(scaling).export_tvm(spec)
    rx.ir.assert_structural_equal(rx.script.from_source(mod.script()), mod)
    make = position_embedding.llama_rope_with_position_map
    kernel = make(THETA, 1, DIM, 2, 1, "float32", scaling, TURNED)
    last = np.float32(LONG["long_factor"] + LONG["short_factor"]) if name == "longrope" else 1
    for total in (64, 65):  # The long factors start between them.
        qkv, positions = fused(total), np.arange(total, dtype="int32")
        parts = rx.run(mod, qkv[None, -3:], ShapeTuple([total]), entry="forward")
        assert_split([x[0] for x in parts], qkv[-3:], positions[-3:], scaling)

        parts = [np.zeros((total, heads, DIM), "float32") for heads in (2, 1, 1)]
        rx.run(kernel, qkv, positions[::-1].copy(), *parts, last)
        assert_split(parts, qkv, positions[::-1], scaling)

        cache = PagedCache(1, 1, DIM, total, rope=Rope(TURNED, THETA, scaling))
        cache.add_sequence(0)
        with cache.forward({0: total}):
            cache.attention_with_fused_qkv(0, 1.0, qkv, parts[0])
        turned = expected(qkv[:, 2:3], list(positions), scaling)
        np.testing.assert_allclose(cache.get_kv(0)[0][0], turned, atol=1e-4)


def test_an_exported_cache_takes_the_factors_of_longrope_as_a_tensor():
    scaling = {key: value for key, value in SCALINGS["longrope"].items() if key not in LONG}
    factors = rx.const(LONG["long_factor"] + LONG["short_factor"], "float32")
    limits, shape = (1, 80, 80, 16, 0), (rx.ShapeExpr([0, 1]), 1, 2, 1, DIM, DIM, 0, 0)
    rope = kv_cache.RopeMode.NORMAL, 1.0, THETA, scaling, factors, TURNED
    bb = rx.BlockBuilder()
    with bb.function("main", []):  # Outside a Module, as in a pass.
        made = kv_cache.TIRPagedKVCache("mha", *limits, *shape, *rope, False, "float32", None)
        bb.emit_func_output(made._expr)
    cache, qkv = rx.run(bb.get()), fused(70)
    cache.add_sequence(0)
    for start, stop in [(0, 60), (60, 70)]:
        with cache.forward({0: stop - start}):
            cache.attention_with_fused_qkv(0, 1.0, qkv[start:stop], qkv[start:stop, :2].copy())
        turned = expected(qkv[start:stop, 2:3], list(range(start, stop)), SCALINGS["longrope"])
        np.testing.assert_allclose(cache.get_kv(0, start)[0][0], turned, atol=1e-4)


def test_a_built_kernel_scales_positions_and_pairs_neighbours_for_llama4():
    pytest.importorskip("llvmlite")
    make = position_embedding.llama4_rope_with_position_map
    kernel = rx.build(rx.IRModule({"main": make(THETA, 0.5, DIM, 2, 1, "float16", {}, TURNED)}))
    qkv, parts = fused(3, "float16"), [np.zeros((3, h, DIM), "float16") for h in (2, 1, 1)]
    kernel["main"](qkv, np.int32([0, 8, 200]), *parts, 1)
    assert_split(parts, qkv, [0, 4, 100], SCALINGS["gptj"], 2e-3)
    kernel["main"](qkv, np.int32([0, 8, 200]), *parts, 0)
    np.testing.assert_array_equal(np.concatenate(parts, 1), qkv)


@pytest.mark.parametrize(
    ("name", "settings", "changes"),
    [
        ("default", (), {}),
        ("gptj", (), {}),
        ("llama3", SMOOTH.values(), {}),
        ("llama4", SMOOTH.values(), {}),
        ("longrope", (256, 64), {"short_factor": [1.0] * 8}),
        ("yarn", (64, 4.0, 32, 1), {"attention_factor": 1.0}),
    ],
)
def test_each_frequency_function(name, settings, changes):
    function = getattr(position_embedding, f"rope_freq_{name}")
    sines = te.compute((TURNED,), lambda d: function(9, d, TURNED, THETA, "float32", *settings)[1])
    rx.run(te.create_prim_func([sines]), found := np.zeros(TURNED, "float32"))
    is_first = np.arange(TURNED) % 2 == 0 if name in ("gptj", "llama4") else np.arange(TURNED) < 8
    turned = expected(np.float32([[is_first]]), [9], SCALINGS[name] | changes)[0, 0]
    np.testing.assert_allclose([found[is_first], found[~is_first]], [turned[~is_first]] * 2, 1e-4)


def test_the_range_that_yarn_blends():
    found = position_embedding.yarn_find_correction_range(32, 1, 64, 4096, 0.054)
    assert found == pytest.approx((10.416913, 22.394497))  # As TVM gives it.
    assert position_embedding.yarn_find_correction_dim(32, 64, 4096, 0.054) == found[0]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Rope(7), "cannot turn 7"),
        (lambda: Rope(8, scaling={"type": "dynamic"}), 'unsupported RoPE scaling type "dynamic"'),
        (lambda: Rope(8, scaling={"rope_type": "linear"}).frequency(0), 'needs "factor"'),
        (lambda: Rope(8, scaling=SCALINGS["longrope"]).stretches(), "must be 4 each"),
        (lambda: PagedCache(1, 1, 4, 16, rope=Rope(8)), "at most 4, but is 8"),
        (lambda: kv_cache.FlashInferPagedKVCache(), "use `TIRPagedKVCache`"),
        (lambda: tree_attn.tree_attn_cpu(1, 1, 8, "float32", {}), "begin_forward"),
    ],
)
def test_refusals(misuse, message):
    with pytest.raises(rx.Error, match=message):
        misuse()


@pytest.mark.parametrize("mode", ["all", "causal", "padded", "causal_padded_left"])
def test_attention_without_a_cache(mode):
    rng, (row, column) = np.random.default_rng(0), np.ogrid[:5, :5]
    q, k, v = (rng.normal(size=(2, 5, heads, 3)).astype("float32") for heads in (4, 2, 2))
    lengths = np.int32([5, 2])
    valid = lengths[:, None, None, None]
    sees = {
        "all": True,
        "causal": column <= row,
        "padded": (column < valid) & (row < valid),
        "causal_padded_left": (column <= row) & (column >= 5 - valid),
    }[mode]
    sizes, out, lse = (2, 4, 3, "float32", None), np.zeros_like(q), np.zeros((2, 5, 4), "float32")
    if "padded" in mode:
        kernel = kv_cache._attention_sequence_prefill_with_mask(*sizes, 0.5, mask_mode=mode)
        rx.run(kernel, q, k, v, lengths, out, lse)
    else:
        rx.run(
            kv_cache._attention_sequence_prefill(*sizes, mode == "causal", 0.5), q, k, v, out, lse
        )
    weights = np.exp(np.einsum("bihd,bjhd->bhij", q, k.repeat(2, 2)) * 0.5) * sees
    totals = weights.sum(3).swapaxes(1, 2)
    mixed = np.einsum("bhij,bjhd->bihd", weights, v.repeat(2, 2))
    np.testing.assert_allclose(out, mixed / np.where(totals, totals, 1)[..., None], atol=1e-5)
    np.testing.assert_allclose(np.exp2(lse), totals, 1e-5)


def test_mlc_llm_finds_its_imports_and_subclasses_the_cache():
    rx.compat.install()
    try:
        from tvm.relax.frontend.nn.llm.kv_cache import PagedKVCache, _attention_sequence_prefill
        from tvm.relax.frontend.nn.llm.position_embedding import llama_rope
        from tvm.relax.frontend.nn.llm.tree_attn import tree_attn as make_kernel
    finally:
        rx.compat.uninstall()
    assert (llama_rope, make_kernel) == (nn.llm.llama_rope, tree_attn.tree_attn)
    assert _attention_sequence_prefill is kv_cache._attention_sequence_prefill

    class Cache(PagedKVCache):
        pass

    class Model(nn.Module):
        def create(self):
            call = rx.op.call_pure_packed("mlc.create", sinfo_args=rx.ObjectStructInfo())
            return Cache(_expr=call, _name="paged_kv_cache")

    assert 'R.call_pure_packed("mlc.create"' in Model().export_tvm({"create": {}})[0].script()
