"""Stock architectures through `torch.export`, at sizes other than the exported ones."""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import models

import rx
from rx.frontend.torch import from_exported_program

torch = pytest.importorskip("torch")

WHOLE = {
    "resnet": ["conv2d", "batch_norm", "max_pool2d"],
    "bert": ["attention_bias", "layer_norm", "gelu"],
    "gpt2": ["attention_bias", "layer_norm"],
    "vit": ["conv2d", "attention", "layer_norm"],
    "whisper": ["conv1d", "attention", "layer_norm"],
    "llama": ["attention_bias", "silu"],
}


def imported(case):
    program = torch.export.export(case.module, case.example, dynamic_shapes=case.dynamic_shapes)
    mod = from_exported_program(program, unwrap_unit_return_tuple=True)
    assert rx.analysis.well_formed(mod)
    assert [param.name_hint for param in mod["main"].params] == case.input_names
    assert str(mod["main"].ret_struct_info.shape[0]) == "batch"
    return mod


def results(mod, arrays):
    yield "rx.run", rx.run(mod, *arrays)
    yield "rx.build", rx.VirtualMachine(rx.build(mod), rx.runtime.cpu())["main"](*arrays).numpy()
    from support.onnx_runtime import run_exported  # It skips the rest without ONNX Runtime.

    yield "to_onnx", run_exported(mod, *arrays)[0]


@pytest.mark.parametrize("name", models.NAMES)
def test_small(name):
    case = models.small(name)
    mod = imported(case)
    text = mod.script()
    assert all(f"R.nn.{operator}" in text for operator in WHOLE[name])
    assert not any(word in text for word in ("match_cast", "shape_of", "get_extent", '"?"'))
    rx.assert_structural_equal(rx.script.from_source(text), mod)

    arrays, expected = [x.numpy() for x in case.other], case.module(*case.other).detach()
    # PyTorch traces as if no size were 1.
    lone = rx.run(mod, *(array[:1] for array in arrays))
    np.testing.assert_allclose(lone, expected[:1], rtol=1e-4, atol=1e-4)
    for way, result in results(mod, arrays):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, err_msg=way)


@pytest.mark.skipif(os.environ.get("RX_PRETRAINED") != "1", reason="RX_PRETRAINED=1")
@pytest.mark.parametrize("name", models.PRETRAINED)
def test_pretrained(name):
    case = models.pretrained(name)
    with torch.no_grad():
        expected = case.module(*case.other).numpy()
    for way, result in results(imported(case), [x.numpy() for x in case.other]):
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=2e-3, err_msg=way)
        print(f"{name}, {way}: the largest error is {np.abs(result - expected).max():.0e}")


def test_a_small_decoder_generates_with_a_cache():
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    model, prompt = models.small("gpt2").module.model, torch.tensor([[5, 9, 3, 7]])
    model.generation_config.eos_token_id = None
    expected = model.generate(prompt, max_new_tokens=12, do_sample=False)[0].tolist()
    model.generation_config.update(use_cache=True, cache_implementation="static")
    decoder = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=40)
    seq = torch.export.Dim("seq", max=39)
    program = torch.export.export(
        decoder,
        (),
        {"input_ids": prompt, "cache_position": torch.arange(prompt.shape[1])},
        dynamic_shapes={"input_ids": {1: seq}, "cache_position": {0: seq}},
    )
    mod = from_exported_program(program)
    main = partial(rx.run, mod)
    if os.environ.get("RX_SWEEP") == "1":
        main = rx.VirtualMachine(rx.build(mod), rx.cpu())["main"]
    tokens, seen, state = prompt[0].tolist(), 0, rx.frontend.initial_state(mod)
    while len(tokens) < len(expected):
        logits, *state = main(np.array([tokens[seen:]]), np.arange(seen, len(tokens)), *state)
        seen = len(tokens)
        tokens.append(int(np.asarray(logits)[0, -1].argmax()))
    assert tokens == expected
    assert len(set(expected[4:])) > 3


@pytest.mark.skipif(os.environ.get("RX_PRETRAINED") != "1", reason="RX_PRETRAINED=1")
def test_pretrained_gpt2_generates_as_the_manual_shows():
    page = (Path(__file__).parents[2] / "docs/pytorch.md").read_text()
    (code,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    exec(code, names := {})  # It compares the tokens with PyTorch's.
    assert names["tokenizer"].decode(names["tokens"]) in " ".join(page.split())
