"""The paged cache against plain attention, which keeps a list of tokens for each sequence."""

import numpy as np
import pytest
from rx.nn.llm import PagedCache, PagedKVCache, Rope, RopeMode, TIRPagedKVCache

import rx
from rx import nn
from rx.runtime import ShapeTuple

LAYERS, HEADS, KV_HEADS, DIM, TURNED, THETA, SCALE = 2, 4, 2, 8, 6, 100.0, 0.4


def builtin(name):
    return rx.get_global_func(f"vm.builtin.{name}")


def turned(x, position):
    """By complex multiplication, with the second half as the imaginary part."""
    half = TURNED // 2
    angles = position * THETA ** (-np.arange(half) / half)
    z = (x[:, :half] + 1j * x[:, half:TURNED]) * np.exp(1j * angles)
    return np.concatenate([z.real, z.imag, x[:, TURNED:]], 1)


def softmax_mix(q, keys, values):
    group = len(q) // keys.shape[1]
    weights = np.exp(np.einsum("hd,thd->ht", q, keys.repeat(group, 1)) * SCALE)
    return np.einsum("ht,thd->hd", weights / weights.sum(1, keepdims=True), values.repeat(group, 1))


def plain_attention(tokens, with_rope, window=None):
    """For the last of some tokens, each of which is one layer's fused heads."""
    turn = turned if with_rope else lambda x, _: x
    keys = np.array([turn(x[HEADS:-KV_HEADS], at) for at, x in enumerate(tokens)])
    values, last = np.array(tokens)[:, -KV_HEADS:], slice(-window if window else 0, None)
    return softmax_mix(turn(tokens[-1][:HEADS], len(tokens) - 1), keys[last], values[last])


def new_tokens(rng, count, dtype="float32"):
    return rng.normal(size=(LAYERS, count, HEADS + 2 * KV_HEADS, DIM)).astype(dtype)


def attend(cache, qkv):
    out = np.zeros((*qkv.shape[:2], HEADS, DIM), qkv.dtype)
    for layer in range(LAYERS):
        cache.attention_with_fused_qkv(layer, SCALE, qkv[layer], out[layer])
    return out


def small_cache(capacity=16, dtype="float32", **options):
    options = {"page_size": 4, "rope": Rope(TURNED, THETA)} | options
    return PagedCache(LAYERS, KV_HEADS, DIM, capacity, dtype, **options)


class Twins:
    """A cache and its plain twin, which random operations change together."""

    def __init__(self, seed, mode):
        self.rng, self.mode = np.random.default_rng(seed), mode
        self.by_layer = [None, 5 if seed % 2 else None]
        page_size = (1, 3, 4)[seed % 3]
        self.cache = small_cache(60, rope_mode=mode, page_size=page_size, windows=self.by_layer)
        self.tokens, self.windows, self.next_id = {}, {}, 0

    def pick(self):
        return int(self.rng.choice(list(self.tokens)))

    def add(self):
        self.next_id += 1
        self.cache.add_sequence(self.next_id)
        self.tokens[self.next_id] = []

    def remove(self):
        self.cache.remove_sequence(seq := self.pick())
        del self.tokens[seq]

    def fork(self):
        parent, self.next_id = self.pick(), self.next_id + 1
        at = int(self.rng.choice([-1, self.rng.integers(len(self.tokens[parent]) + 1)]))
        self.cache.fork_sequence(parent, self.next_id, at)
        self.tokens[self.next_id] = self.tokens[parent][: None if at < 0 else at]

    def pop(self):
        tokens = self.tokens[seq := self.pick()]
        self.cache.popn(seq, n := int(self.rng.integers(min(len(tokens), 6) + 1)))
        del tokens[len(tokens) - n :]

    def slide(self):
        if self.mode != RopeMode.NORMAL:
            seq = self.pick()
            self.windows[seq] = int(self.rng.integers(4, 9)), seq % 4
            self.cache.enable_sliding_window(seq, *self.windows[seq])

    def batch(self, longest, seqs):
        chosen = self.rng.permutation(seqs)[: self.rng.integers(1, 4)]
        return {int(seq): int(self.rng.integers(1, longest + 1)) for seq in chosen}

    def run(self, lengths, parents=None):
        """Each new token and its output, or None if the cache is full."""
        qkv = new_tokens(self.rng, sum(lengths.values()))
        try:
            with self.cache.forward(lengths, parents):
                return zip(qkv.swapaxes(0, 1), attend(self.cache, qkv).swapaxes(0, 1), strict=True)
        except rx.Error as error:
            if "is full" in str(error):
                return None
            raise

    def expect(self, out, tokens):
        for layer, window in enumerate(self.by_layer):
            expected = plain_attention([x[layer] for x in tokens], self.mode, window)
            assert abs(out[layer] - expected).max() < 2e-5

    def prefill(self, longest=7):
        lengths = self.batch(longest, list(self.tokens))
        if (results := self.run(lengths)) is None:
            self.remove()
            return
        for seq, length in lengths.items():
            tokens = self.tokens[seq]
            for _ in range(length):
                token, out = next(results)
                tokens.append(token)
                self.expect(out, tokens)
            window, sinks = self.windows.get(seq, (len(tokens), 0))
            del tokens[sinks : sinks + max(len(tokens) - window, 0)]

    def decode(self):
        self.prefill(1)

    def fail(self):
        lengths = self.batch(7, list(self.tokens))
        with pytest.raises(RuntimeError, match=r"is full|gave up"), self.cache.forward(lengths):
            attend(self.cache, new_tokens(self.rng, sum(lengths.values())))
            raise RuntimeError("the model gave up")

    def speculate(self):
        """Grow trees in two passes, and accept a path of each."""
        seqs = list(self.batch(1, list(self.tokens.keys() - self.windows.keys())))
        trees, paths = {seq: [] for seq in seqs}, {seq: [] for seq in seqs}
        for _ in range(2 if seqs else 0):
            lengths = {seq: int(self.rng.integers(1, 4)) for seq in seqs}
            for seq, tree in trees.items():
                tree += [self.rng.integers(-1, len(tree) + i) for i in range(lengths[seq])]
            if (results := self.run(lengths, [p for t in trees.values() for p in t])) is None:
                break
            for seq in seqs:
                for parent in trees[seq][len(paths[seq]) :]:
                    token, out = next(results)
                    paths[seq].append([*(paths[seq][parent] if parent >= 0 else []), token])
                    self.expect(out, self.tokens[seq] + paths[seq][-1])
        leaves = [self.rng.integers(-1, len(paths[seq])) for seq in seqs]
        self.cache.commit_accepted_token_tree_nodes(seqs, leaves)
        for seq, leaf in zip(seqs, leaves, strict=True):
            self.tokens[seq] += paths[seq][leaf] if leaf >= 0 else []

    def check(self):
        assert self.cache.lengths == {seq: len(tokens) for seq, tokens in self.tokens.items()}
        for seq, tokens in self.tokens.items():
            values = self.cache.get_kv(seq)[1].swapaxes(0, 1)
            assert values.tobytes() == b"".join(x[:, -KV_HEADS:].tobytes() for x in tokens)


@pytest.mark.parametrize("mode", RopeMode)
@pytest.mark.parametrize("seed", range(6))
def test_random_operations_agree_with_plain_attention(seed, mode):
    twins = Twins(seed, mode)
    pages = twins.cache.available_pages
    names = "add remove fork fork pop slide prefill prefill prefill decode decode fail speculate"
    for name in twins.rng.choice(names.split(), 120):
        getattr(twins, name if twins.tokens else "add")()
        twins.check()
    twins.cache.clear()
    assert twins.cache.available_pages == pages


@pytest.mark.parametrize(
    ("dtype", "error"), [("float32", 1e-4), ("float16", 5e-3), ("bfloat16", 4e-2)]
)
def test_a_long_prefill_in_each_dtype(dtype, error):
    cache = small_cache(300, dtype)
    qkv = new_tokens(np.random.default_rng(0), 300, rx.DataType(dtype).numpy)
    cache.add_sequence(0)
    with cache.forward({0: 300}):
        out = attend(cache, qkv)[1].astype("float64")
    for at in (0, 127, 128, 299):
        expected = plain_attention(qkv[1, : at + 1].astype("float64"), True)
        np.testing.assert_allclose(out[at], expected, atol=error)


def filled(length, **options):
    cache = small_cache(**options)
    cache.add_sequence(0)
    with cache.forward({0: length}):
        attend(cache, new_tokens(np.random.default_rng(0), length))
    return cache


def test_forks_share_pages_until_they_write():
    cache = filled(10)
    for child in range(1, 9):
        cache.fork_sequence(0, child)
    assert cache.available_pages == 1
    with pytest.raises(rx.Error, match="full: this needs 2 more pages of 4 tokens"):
        cache.begin_forward([1, 2], [1, 1])
    for child in range(2, 9):
        cache.remove_sequence(child)
    cache.begin_forward([0, 1], [2, 2])  # One copies the last page, and the other keeps it.
    assert (cache.available_pages, cache.lengths) == (0, {0: 12, 1: 12})


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda c: c.add_sequence(0), "has a sequence 0 already"),
        (lambda c: c.fork_sequence(0, 0), "has a sequence 0 already"),
        (lambda c: c.fork_sequence(0, 1, 6), "at most 5, but is 6"),
        (lambda c: c.remove_sequence(7), "no sequence 7"),
        (lambda c: c.popn(0, 6), "at most 5, but is 6"),
        (lambda c: c.popn(0, -1), "at least 0"),
        (lambda c: c.begin_forward([0, 7], [1, 1]), "no sequence 7"),
        (lambda c: c.begin_forward([0, 0], [1, 1]), "twice"),
        (lambda c: c.begin_forward([0], [1, 1]), "1 sequence got 2 lengths"),
        (lambda c: c.begin_forward([0], [0]), "at least 1"),
        (lambda c: c.begin_forward([0], [1.5]), "must be an integer"),
        (lambda c: c.begin_forward([0], [12]), "is full"),
        (lambda c: c.begin_forward([0], [2], [-1, 1]), "parent of node 1"),
        (lambda c: c.begin_forward([0], [2], [-1]), "have 2 nodes"),
        (lambda c: c.commit_accepted_token_tree_nodes([0], [0]), "accepted node"),
        (lambda c: c.enable_sliding_window(0, 4), "cannot slide"),
        (lambda c: c.query_positions(), "call `begin_forward` first"),
        (lambda c: c.get_kv(0, 2, 9), "at most 5"),
    ],
)
def test_misuse_is_refused_and_loses_nothing(misuse, message):
    cache = filled(5)
    before = cache.get_kv(0)
    with pytest.raises(rx.Error, match=message):
        misuse(cache)
    assert (cache.lengths, cache.available_pages) == ({0: 5}, 2)
    np.testing.assert_array_equal(cache.get_kv(0), before)


def test_tokens_that_no_pass_stored_are_never_read():
    cache, rng = filled(5), np.random.default_rng(1)
    cache.popn(0, 2)
    cache.begin_forward([0], [2])
    with pytest.raises(rx.Error, match="announced 2 tokens, but the model has 3"):
        attend(cache, new_tokens(rng, 3))
    with pytest.raises(rx.Error, match="must be float32, but is float16"):
        attend(cache, new_tokens(rng, 2, "float16"))
    cache.begin_forward([0], [1])
    with pytest.raises(rx.Error, match="layer 0 stored nothing for 2 tokens of sequence 0"):
        attend(cache, new_tokens(rng, 1))


def test_a_tree_must_be_committed():
    cache = filled(5)
    cache.begin_forward([0], [3], [-1, 0, 0])
    assert cache.query_positions().tolist() == [5, 6, 6]
    for misuse in (lambda: cache.fork_sequence(0, 1), lambda: cache.begin_forward([0], [1])):
        with pytest.raises(rx.Error, match="ends in a tree"):
            misuse()


class Model(nn.Module):
    def __init__(self, kind="mha", mode=RopeMode.NORMAL, dims=(DIM, DIM)):
        self.kind, self.mode, self.dims = kind, mode, dims

    def create(self, capacity):
        layers = rx.ShapeExpr([0, LAYERS])
        shape = LAYERS, HEADS, KV_HEADS, *self.dims, 0, 0
        rope = self.mode, 1, THETA, {}, rx.PrimValue(0), TURNED
        limits = 2, capacity, 9, 4, 0
        return TIRPagedKVCache(self.kind, *limits, layers, *shape, *rope, False, "float32", None)

    def fused(self, qkv, cache):
        out = cache.attention_with_fused_qkv(1, qkv, HEADS, SCALE)
        return out, cache.get_query_positions(qkv.shape[1])

    def extend(self, q, kv, cache):
        cache = cache.append_mla_kv(1, kv)
        own = cache.self_attention(1, q, kv, kv[:, :, :, :5], SCALE)
        return cache.merge_attn_output_inplace(*own, *cache.cross_attention(1, q, 5, SCALE))[0]

    def decode(self, q, kv, cache):
        return cache.append_mla_kv(1, kv).cross_attention(1, q, 5, SCALE)[0]

    def exported(self):
        def heads(count):
            return nn.spec.Tensor([1, "n", count, DIM], "float32")

        cache = {"cache": nn.spec.Object(PagedKVCache)}
        latent = {"q": heads(HEADS), "kv": heads(1), **cache}
        fused = {"qkv": heads(HEADS + 2 * KV_HEADS), **cache}
        spec = {"create": {"capacity": int}, "fused": fused, "extend": latent, "decode": latent}
        return self.export_tvm(spec)[0]


@pytest.fixture(params=["run", "build"])
def runner(request):
    def make(mod):
        rx.ir.assert_structural_equal(rx.script.from_source(mod.script()), mod)
        if request.param == "run":
            return lambda name, *args: rx.run(mod, *args, entry=name)
        pytest.importorskip("llvmlite")
        vm = rx.VirtualMachine(rx.build(mod, "llvm"), rx.cpu())
        return lambda name, *args: vm[name](*args)

    return make


def test_a_model_prefills_in_chunks_and_decodes(runner):
    run = runner(Model().exported())
    cache, qkv = run("create", ShapeTuple([16])), new_tokens(np.random.default_rng(0), 11)[:1]
    builtin("kv_state_add_sequence")(cache, 3)
    with pytest.raises(rx.Error, match="tokens in a batch must be at most 9"):
        builtin("kv_state_begin_forward")(cache, ShapeTuple([3]), ShapeTuple([10]))
    for start, stop in [(0, 6), (6, 9), (9, 10), (10, 11)]:
        builtin("kv_state_begin_forward")(cache, ShapeTuple([3]), ShapeTuple([stop - start]))
        out, positions = map(np.asarray, run("fused", qkv[:, start:stop], cache))
        builtin("kv_state_end_forward")(cache)
        assert positions.tolist() == list(range(start, stop))
        expected = [plain_attention(qkv[0, : at + 1], True) for at in positions]
        np.testing.assert_allclose(out[0], expected, atol=1e-5)
    assert builtin("attention_kv_cache_get_total_sequence_length")(cache) == 11


def test_latent_attention_counts_each_token_once(runner):
    run = runner(Model("mla", RopeMode.NONE, (DIM, 5)).exported())
    cache, rng = run("create", ShapeTuple([16])), np.random.default_rng(0)
    q, kv = (rng.normal(size=(1, 9, heads, DIM)).astype("float32") for heads in (HEADS, 1))
    cache.add_sequence(0)
    passes = [("extend", 0, 4), ("extend", 4, 7), ("extend", 7, 8), ("decode", 8, 9)]
    for name, start, stop in passes:
        with cache.forward({0: stop - start}):
            out = np.asarray(run(name, q[:, start:stop], kv[:, start:stop], cache))
        for at in range(start, stop):
            expected = softmax_mix(q[0, at], kv[0, : at + 1], kv[0, : at + 1, :, :5])
            np.testing.assert_allclose(out[0, at - start], expected, atol=1e-5)
