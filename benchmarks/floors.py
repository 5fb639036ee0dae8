"""Native code beside BLAS, ONNX Runtime and PyTorch, with the floor and the goal of each ratio.

    python benchmarks/floors.py [JOB ...]

rx and its peer take turns, each with all its threads, and a time is the least median of a turn.
Every result is checked. It fails if a floor does not hold. The jobs "distilbert", "minilm" and
"smollm" download their models, and need the `all` extra and `transformers`. With llama.cpp's
programs on the path, and its package `gguf`, decoding is set beside that too.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

for halving in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # Either can halve BLAS's speed.
    os.environ.pop(halving, None)
sys.path[:0] = [str(Path(__file__).parents[1] / part) for part in ("", "examples")]

import numpy as np  # noqa: E402

import rx  # noqa: E402
from rx import op, te  # noqa: E402

RANDOM = np.random.default_rng(0)
SHAPES = (1024, 1024, 1024), (1000, 1001, 999), (127, 509, 257), (384, 3072, 768)
WEIGHTS = (4096, 4096), (11008, 4096)


def times(*calls, rounds=5, seconds=0.15):
    medians = [[] for _ in calls]
    for _ in range(rounds):
        for call, found in zip(calls, medians, strict=True):
            time.sleep(0.25)  # The threads of the last system spin for a while before they sleep.
            call()
            turn, start = [], time.perf_counter()
            while len(turn) < 3 or time.perf_counter() - start < seconds:
                before = time.perf_counter()
                call()
                turn.append(time.perf_counter() - before)
            found.append(statistics.median(turn))
    return list(map(min, medians))


def speed(ours, peer):
    mine, theirs = times(ours, peer)
    return theirs / mine


def draw(*shape):
    return RANDOM.standard_normal(shape, "float32")


def module_of(formula, arrays):
    params = [rx.Var(f"x{n}", rx.TensorStructInfo(x.shape, x.dtype)) for n, x in enumerate(arrays)]
    builder = rx.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(formula(*params))
    return builder.get()


def built(module):
    return rx.VirtualMachine(rx.build(module), rx.cpu())["main"]


def against_blas(formula, arrays, a, b):
    """The speed of a built formula, as a share of that of BLAS on its two factors in float32."""
    ours = partial(built(module_of(formula, arrays)), *arrays)
    np.testing.assert_allclose(ours(), a @ b, rtol=1e-3, atol=1e-2 * np.abs(a @ b).mean())
    return speed(ours, lambda: a @ b)


def products(schedule):
    for rows, columns, depth in SHAPES:
        A, B, k = (
            te.placeholder((rows, depth)),
            te.placeholder((depth, columns)),
            te.reduce_axis((0, depth)),
        )
        C = te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))  # noqa: B023
        lib = rx.build(schedule(te.create_prim_func([A, B, C])))
        a, b, c = draw(rows, depth), draw(depth, columns), draw(rows, columns)
        lib(a, b, c)
        np.testing.assert_allclose(c, a @ b, atol=1e-2)
        yield (
            f"{rows} by {columns} by {depth}",
            speed(partial(lib, a, b, c), partial(np.matmul, a, b, c)),
        )


def tuned():
    return products(lambda kernel: rx.tune.tune_kernel(kernel, seconds=10).mod)


def default():
    return products(lambda kernel: kernel)


def half():
    for rows, depth in WEIGHTS:
        x, w = draw(1, depth), draw(rows, depth).astype("float16")
        for name, stored, turn in (
            ("rows", w, op.permute_dims),
            ("columns", w.T.copy(), lambda w: w),
        ):
            dense = stored.astype("float32")
            yield f"{rows} by {depth}, by {name}", against_blas(
                lambda x, w: op.matmul(x, turn(op.astype(w, "float32"))),  # noqa: B023
                [x, stored], x, dense.T if name == "rows" else dense,
            )  # fmt: skip


def four_bits():
    shifts = np.arange(0, 32, 4, dtype="uint32")
    for rows, depth in WEIGHTS:
        x, scales = draw(1, depth), draw(rows, depth // 32, 1)
        words = RANDOM.integers(0, 2**32, (rows, depth // 8), "uint32")
        levels = ((words[..., None] >> shifts) & 15).astype("float32") - 8
        dense = (levels.reshape(rows, -1, 32) * scales).reshape(rows, depth)

        def formula(x, words, scales, rows=rows, depth=depth):
            codes = op.right_shift(op.expand_dims(words, -1), rx.const(shifts))
            levels = op.astype(op.bitwise_and(codes, rx.const(15, "uint32")), "float32")
            groups = op.reshape(op.subtract(levels, rx.const(8.0)), (rows, depth // 32, 32))
            return op.linear(x, op.reshape(op.multiply(groups, scales), (rows, depth)))

        yield f"{rows} by {depth}", against_blas(formula, [x, words, scales], x, dense.T)


def int8():
    for rows, columns, depth in SHAPES:
        a, b = (RANDOM.integers(-128, 128, s, "int8") for s in ((rows, depth), (depth, columns)))
        ratio = against_blas(
            partial(op.matmul, out_dtype="int32"), [a, b], a.astype("float32"), b.astype("float32")
        )
        yield f"{rows} by {columns} by {depth}", ratio


def against_onnx_runtime(module, model, inputs, error):
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    feed = {info.name: array for info, array in zip(session.get_inputs(), inputs, strict=True)}
    ours, peer = partial(built(module), *inputs), partial(session.run, None, feed)
    result, expected = ours(), peer()[0]
    result = np.asarray(result[0] if isinstance(result, tuple) else result)
    assert np.linalg.norm(result - expected) <= error * np.linalg.norm(expected)
    return 1 / speed(ours, peer)


def distilbert():
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased").eval()
    tokens = torch.from_numpy(RANDOM.integers(model.config.vocab_size, size=(1, 128)))
    tensors, length = (tokens, torch.ones_like(tokens)), {1: torch.export.Dim("tokens", max=512)}
    with torch.no_grad():
        program = torch.export.export(model, tensors, dynamic_shapes=(length, length))
    module = rx.frontend.torch.from_exported_program(program)
    exported, inputs = rx.export.to_onnx(module).SerializeToString(), [x.numpy() for x in tensors]
    yield "128 tokens", against_onnx_runtime(module, exported, inputs, error=1e-4)


def minilm():
    import onnx
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    module = rx.frontend.onnx.from_onnx(onnx.load(path))
    for length in (16, 128):
        tokens = RANDOM.integers(1000, 20000, (1, length))
        inputs = [tokens, np.ones_like(tokens), np.zeros_like(tokens)]
        # Each layer quantises again, so a last bit may move a value by a whole level.
        # With and without its own optimisations, ONNX Runtime's results differ by a tenth.
        yield f"{length} tokens", against_onnx_runtime(module, path, inputs, error=0.2)


def decoding(is_quantized):
    import llama
    import llama_cpp
    import torch
    from decoding import by_pytorch, timed
    from quantize import Quantize
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder, most = llama.folder_of(llama.DEFAULT_MODEL), 32
    prompt = llama.chat_prompt(AutoTokenizer.from_pretrained(folder), "Why is the sky blue?")
    peer, model = (
        AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32),
        llama.load(folder),
    )
    model = Quantize().visit("", model) if is_quantized else model

    def by_rx(forward):
        return timed(llama.generate(forward, model.new_cache(len(prompt) + most), prompt, most))

    forward = llama.as_function(model, build=True)
    rounds = [(by_rx(forward), timed(by_pytorch(peer, prompt, most))) for _ in range(8)]
    expected = by_rx(llama.as_function(model)) if is_quantized else rounds[0][1]
    assert all(ours[0] == expected[0] for ours, _ in rounds)
    ours, theirs = (max(run[2] for run in side) for side in zip(*rounds, strict=True))
    case = f"{ours:.0f} tokens a second"
    if shutil.which("llama-bench"):
        best = llama_cpp.tokens_a_second(peer, is_quantized, len(prompt), most)
        case += f", which is {ours / best:.2f} of llama.cpp's"
    yield case, ours / theirs


CHAIN = """
import random, time, numpy as np, rx
steps = random.Random(0).choices(["x + N.5", "R.tanh(x)", "x * 0.N", "R.abs(x)"], k=1000)
lines = [f"x = {step}".replace("N", str(n)) for n, step in enumerate(steps)]
func = rx.script.from_source('@R.function\\ndef main(x: R.Tensor((64, 256), "float32")):\\n  ' + "\\n  ".join([*lines, "return x"]))
x, start = np.ones((64, 256), "float32"), time.perf_counter()
result = rx.VirtualMachine(rx.build(func), rx.cpu())["main"](x)
print(time.perf_counter() - start)
np.testing.assert_allclose(result, rx.run(func, x), rtol=1e-4)
"""  # noqa: E501


def chain():
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"RX_CACHE_DIR": cache, "PYTHONPATH": sys.path[0]}
        for process in ("first process", "second process"):
            yield (
                process,
                float(subprocess.check_output([sys.executable, "-c", CHAIN], env=environment)),
            )


def beside_run():
    formulas = {
        "one sum": (op.add, [draw(4), draw(4)]),
        "a small layer": (
            lambda x, w, b: op.nn.relu(op.matmul(x, w) + b),
            [draw(1, 8), draw(8, 8), draw(8)],
        ),
        "a softmax": (op.nn.softmax, [draw(2, 10)]),
        "a transpose": (op.permute_dims, [draw(3, 4)]),
        "a large product": (op.matmul, [draw(512, 512), draw(512, 512)]),
        "a convolution": (op.nn.conv2d, [draw(1, 32, 28, 28), draw(64, 32, 3, 3)]),
    }
    for name, (formula, arrays) in formulas.items():
        module = module_of(formula, arrays)
        yield name, speed(partial(built(module), *arrays), partial(rx.run, module, *arrays))


# What each job measures, its floor and its goal. Where the goal is the lower, less is better.
# Decoding's goal is llama.cpp's speed.
JOBS = {
    "tuned": (tuned, "Tuned float32 product, as a share of BLAS's speed", 0.7, 0.95),
    "default": (default, "The default schedule on the same", 0.85, 1),
    "half": (half, "A vector times float16 weights, against BLAS on float32", 1.2, 1.9),
    "4-bit": (four_bits, "The same with 4-bit weights", 1.2, 4),
    "int8": (int8, "An int8 product, against BLAS on float32", 0.8, 2),
    "distilbert": (distilbert, "DistilBERT's time, against ONNX Runtime's", 1.05, 0.85),
    "minilm": (minilm, "MiniLM in int8, against ONNX Runtime's time", 3, 1),
    "smollm": (partial(decoding, False), "SmolLM2's tokens a second, against PyTorch", 1.5, None),
    "smollm-4-bit": (partial(decoding, True), "The same at 4 bits", 3, None),
    "chain": (chain, "Seconds to build and call 1,000 element-wise operators", 5, 1),
    "run": (beside_run, "Speed against `rx.run`", 1, 1),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    jobs = parser.parse_args().jobs or JOBS
    if unknown := set(jobs) - set(JOBS):
        parser.error(f"there is no job {min(unknown)}")
    print("| Job | Case | Ratio | Floor | Goal |\n| --- | --- | ---: | ---: | ---: |")
    missed = []
    for job, title, floor, goal in map(JOBS.get, jobs):
        for case, ratio in job():
            print(f"| {title} | {case} | {ratio:.2f} | {floor} | {goal or ''} |", flush=True)
            missed += [f"{title}: {case}"] * (
                ratio > floor if (goal or floor) < floor else ratio < floor
            )
    sys.exit("\n".join(["Short of the floor:", *missed]) if missed else 0)


if __name__ == "__main__":
    main()
