"""Calls of builtins in TVM's own words. It prints their outcomes, under TVM or `rx.compat`.

With TVM 0.25, `python builtin_calls.py` writes the text of tests/runtime/recorded_builtins.json.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn.llm import kv_cache
from tvm_ffi import Shape

# In order. A line that ends in `or x` shows what the call did to `x`.
CALLS = """
match_shape(floats([1, 2, 3], [4, 5, 6]), heap, 2, 0, 2, 1, 1, "here") or heap
match_shape(Shape([9, 3]), heap, 2, 2, 0, 3, 1, "here")
match_shape(Shape([2, 4]), heap, 2, 2, 0, 3, 1, "here")
match_shape(Shape([2, 4]), heap, 2, 0, 3, 2, 1, "here")
match_shape(Shape([2, 4]), heap, 1, 0, 2, "here")
match_shape(1, heap, 1, 0, 2, "here")
match_prim_value(8, heap, 1, 2, "here") or heap
match_prim_value(4, heap, 3, 1, "here")
match_prim_value(4, heap, 0, 4, "here")
make_shape(heap, 2, 0, 7, 1, 1)
make_prim_value(heap, 1, 2)
check_tensor_info(floats(1), 1, "float32", "here")
check_tensor_info(floats(1), -1, "here")
check_tensor_info(floats(1), 1, "void", "here")
check_tensor_info(floats(1), 2, "float32", "here")
check_tensor_info(floats(1), 1, "int32", "here")
check_tensor_info([], 1, "int32", "here")
check_shape_info(Shape([1]), -1, "here")
check_shape_info(Shape([1]), 2, "here")
check_shape_info([1], 1, "here")
check_tuple_info([1], 1, "here")
check_tuple_info([1], 2, "here")
check_tuple_info(Shape([1]), 1, "here")
check_func_info(make_tuple, "here")
check_func_info([1], "here")
check_prim_value_info(1, "float32", "here")
check_prim_value_info(True, "int64", "here")
check_prim_value_info(1.5, "int64", "here")
check_prim_value_info(ints(1), "int64", "here")
[read_if_cond(ints(2)), read_if_cond(0), read_if_cond(True)]
read_if_cond(floats(1))
tuple_getitem(make_tuple(1, 2), 1)
tuple_getitem([1, 2], 2)
tuple_getitem([1, 2], -1)
[tensor_to_shape(ints(1, 2)), shape_of(ints(1, 2)), null_value(), copy(3)]
tensor_to_shape(floats(1, 2))
reshape(ints(1, 2), Shape([2, 1]))
register_py_func("twice", lambda x: 2 * x) or [get_py_func("twice")(2), call_py_func(["twice", [3]])]
clear_py_func_registry() or get_py_func("twice")
[sample_top_p_from_logits(logits, t, p, u) for t in (0.5, 2) for p in (0, 0.6, 1) for u in uniform]
[sample_top_p_from_prob(floats([0.1, 0.35, 0.25, 0.3]), p, u) for p in (0.9, 1) for u in uniform]
sample_top_p_from_logits(floats([1, 3, 2]), 0, 0.9, 0.99)
sample_top_p_from_logits(floats([1, 3], [1, 2]), 1, 0.9, 0.5)
sample_top_p_from_prob(floats([np.nan, np.nan]), 0.9, 0.5)
multinomial_from_uniform(floats([0.5, 0.5], [0.25, 0.75], [0.5, 0.5]), floats([0.5], [1], [0.2]))
apply_repetition_penalty(x := floats([1, -2, 3]), ints(0, 1, 0), 2) or x
apply_presence_and_frequency_penalty(x := floats([1, -2, 3]), ints(0, 1), ints(1, 2), 0.5, 0.25) or x
apply_softmax_with_temperature(x := floats([1, -2, 3]), 2) or x
tensor_cache_get("w_0")
tensor_cache_update("w_0", ints(1)) or tensor_cache_update("w_1", ints(2)) or tensor_cache_get("w_1")
tensor_cache_update("w_0", ints(3))
tensor_cache_update("w_0", ints(3), True) or param_array_from_cache("w", -1)
[param_array_from_cache_by_name(["w_1"]), param_array_from_cache_by_name_unpacked("w_1", "w_0")]
param_module_from_cache("w", 1)["get_params"]()
tensor_cache_remove("w_1") or param_array_from_cache("w", 2)
param_array_from_cache_by_name(["v"])
tensor_cache_load(folder, 1, 0) or param_array_from_cache_by_name(["short", "bytes"])
tensor_cache_clear() or tensor_cache_get("short")
""".strip().splitlines()


def builtin(name):
    return tvm.get_global_func("vm.builtin." + name.replace("tensor_cache_", "tensor_cache."), True)


class Names(dict):
    def __missing__(self, name):
        return builtin(name) or {}[name]


def floats(*values):
    return tvm.runtime.tensor(np.array(values, "float32"))


def ints(*values):
    return tvm.runtime.tensor(np.array(values, "int32"))


def plain(value):
    if hasattr(value, "numpy"):
        return value.numpy().tolist()
    return list(map(plain, value)) if hasattr(value, "__len__") else value


def outcome(function):
    kinds = TypeError, ValueError, IndexError, RuntimeError
    try:
        return plain(function())
    except kinds as error:
        return {"raises": [kind.__name__ for kind in kinds if isinstance(error, kind)]}


def write_shards(folder):
    shard = bytes([0x80, 0x3F, 0x20, 0xC0, 1, 255])
    records = [
        {"name": "short", "shape": [2, 1], "dtype": "float32", "nbytes": 4, "byteOffset": 0},
        {"name": "bytes", "shape": [2], "dtype": "int8", "nbytes": 2, "byteOffset": 4},
    ]
    records = [record | {"format": "f32-to-bf16"} for record in records]
    entry = {"dataPath": "0.bin", "format": "raw-shard", "nbytes": len(shard), "records": records}
    Path(folder, "0.bin").write_bytes(shard)
    Path(folder, "tensor-cache.json").write_text(json.dumps({"records": [entry]}))


def simple_calls(folder):
    write_shards(folder)
    rng = np.random.default_rng(0)
    names = Names(globals(), folder=folder, heap=tvm.runtime.tensor(np.zeros(3, "int64")))
    names |= {"logits": floats(rng.normal(size=50)), "uniform": rng.random(6).tolist()}
    for call in CALLS:
        yield call, outcome(partial(eval, call, names))


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 32}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}


class Model(nn.Module):
    def _cache(self, scaling, slides):
        limits = 4, 200, 64, 16, slides
        shape = relax.ShapeExpr([0, 2]), 2, 4, 2, 8, 8, 0, 0
        rope = kv_cache.RopeMode.NORMAL, 0.5, 100, scaling, relax.PrimValue(0), 8
        target = tvm.target.Target("llvm")
        return kv_cache.TIRPagedKVCache("mha", *limits, *shape, *rope, False, "float32", target)

    def llama3(self, slides):
        return self._cache(LLAMA3, slides)

    def gptj(self, slides):
        return self._cache({"rope_type": "gptj"}, slides)

    def fused(self, qkv, cache):
        return cache.attention_with_fused_qkv(1, qkv, 4, 0.3)

    def in_parts(self, q, k, v, cache):
        own = cache.self_attention(1, q, k, v, 0.3)
        cache = cache.append_mla_kv(1, k)
        merged = cache.merge_attn_output_inplace(*own, *cache.cross_attention(1, q, 6, 0.3))
        return merged, cache.get_query_positions(q.shape[1])


def exported_methods():
    def heads(count, dim):
        return nn.spec.Tensor([2, "n", count, dim], "float16")

    cache = {"cache": nn.spec.Object(kv_cache.PagedKVCache)}
    parts = {"q": heads(4, 8), "k": heads(1, 8), "v": heads(1, 6)}
    return Model().export_tvm({"fused": {"qkv": heads(8, 8), **cache}, "in_parts": parts | cache})[
        0
    ]


def session(cache, slides):
    """Numbers that depend on all of each output. TVM's CPU cache cannot do trees or merge."""
    rng = np.random.default_rng(0)

    def call(name, *args):
        return (builtin(f"kv_state_{name}") or builtin(f"attention_kv_cache_{name}"))(cache, *args)

    def random(*shape):
        return tvm.runtime.tensor(rng.normal(size=shape).astype("float32"))

    def digest(x):
        return float((x.numpy() * random(*x.shape).numpy()).sum())

    def forward(lengths):
        call("begin_forward", Shape(list(lengths)), Shape(list(lengths.values())))
        n = sum(lengths.values())
        found = plain(call("get_query_positions"))[-2:]
        for layer in range(2):
            call("attention_with_fused_qkv", layer, 0.3, random(n, 8, 8), out := random(n, 4, 8))
            found.append(digest(out))
        call("end_forward")
        return [*found, call("get_total_sequence_length")]

    yield call("get_num_available_pages")
    for seq in (0, 1):
        call("add_sequence", seq)
        if slides:
            call("enable_sliding_window_for_seq", seq, 20 + seq, 4 * seq)
    yield from map(forward, [{0: 19, 1: 3}, {1: 30}, {1: 1, 0: 1}, {0: 1}, {0: 1}, {0: 17, 1: 1}])
    call("popn", 0, 2)
    yield forward({0: 3})
    if not slides:
        call("fork_sequence", 0, 2, 18)
        call("fork_sequence", 1, 3, -1)
        yield forward({2: 2, 3: 1, 1: 4})
        yield forward({0: 1, 2: 1})
    call("debug_get_kv", 1, 2, 11, keys := random(2, 9, 2, 8), values := random(2, 9, 2, 8))
    yield digest(keys), digest(values)
    call("begin_forward", Shape([0, 1]), Shape([2, 3]))
    q, own, past = random(5, 4, 8), *[[random(5, 4, 8), random(5, 4)] for _ in range(2)]
    call("self_attention", 1, 0.3, q, random(5, 2, 8), random(5, 2, 8), *own)
    call("cross_attention", 1, 0.3, q, *past)
    yield list(map(digest, own + past))


def recurrent_session():
    """Each state counts the passes that made it. The kernels are Python's."""

    def get(stored, rows, places, out):
        out.copyfrom(stored.numpy()[rows.numpy(), places.numpy()])

    def put(stored, rows, places, values):
        changed = stored.numpy()
        changed[rows.numpy(), (places.numpy() + 1) % 3] = values.numpy()
        stored.copyfrom(changed)

    state = builtin("rnn_state_create")(2, 3, 3, [get], [put], [floats(10)])

    def call(name, *args):
        return (builtin(f"kv_state_{name}") or builtin(f"rnn_state_{name}"))(state, *args)

    def forward(lengths):
        call("begin_forward", Shape(list(lengths)), Shape(list(lengths.values())))
        call("get", 1, 0, out := floats(*[[0]] * len(lengths)))
        call("set", 1, 0, floats(*out.numpy() + 1))
        call("end_forward")
        return plain(out)

    call("add_sequence", 5)
    call("add_sequence", 6)
    yield from map(forward, [{5: 4}, {6: 1, 5: 1}, {5: 1}, {5: 1}])
    call("fork_sequence", 5, 7, -1)
    call("popn", 5, 2)
    yield forward({5: 2, 6: 1, 7: 1})
    yield outcome(lambda: call("popn", 5, 1))
    yield outcome(lambda: call("popn", 7, 3))
    yield outcome(lambda: call("add_sequence", 8))
    call("remove_sequence", 6)
    call("add_sequence", 8)
    yield [plain(call("debug_get", 1, 0, seq)) for seq in (5, 7, 8)]


def maker(name):
    mod, _ = Model().export_tvm({name: {"slides": int}})
    return relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())[name]


def outcomes():
    with tempfile.TemporaryDirectory() as folder:
        found = dict(simple_calls(folder))
    llama3, gptj = maker("llama3"), maker("gptj")
    caches = {
        "gptj": gptj(Shape([0])),
        "llama3": llama3(Shape([0])),
        "sliding": llama3(Shape([1])),
    }
    sessions = {name: session(cache, name == "sliding") for name, cache in caches.items()}
    for name, steps in (sessions | {"recurrent": recurrent_session()}).items():
        found |= {f"{name}, step {number}": step for number, step in enumerate(steps)}
    return found | {"exported": exported_methods().script()}


if __name__ == "__main__":
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in outcomes().items())
    print("{\n" + ",\n".join(lines) + "\n}")
