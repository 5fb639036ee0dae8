"""Small ONNX models written as text, and stock architectures as PyTorch exports them."""

import warnings
from typing import NamedTuple

import numpy as np
import pytest

import rx


def parse(text, opset=18, **initializers):
    """A model from ONNX's text syntax, without its header."""
    onnx = pytest.importorskip("onnx")
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, array in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def run(mod, *inputs):
    outputs = rx.run(mod, *inputs)
    return [np.asarray(o) for o in (outputs if isinstance(outputs, tuple) else [outputs])]


def operators(mod):
    """The operator of each call in `main`, in order."""
    values = [b.value for block in mod["main"].body.blocks for b in block.bindings]
    return [v.op.name.removeprefix("relax.") for v in values if isinstance(v, rx.Call)]


class Architecture(NamedTuple):
    pretrained: str | None
    model: str
    config: str
    small: dict


_LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 24}  # fmt: skip
ARCHITECTURES = {
    "resnet": Architecture(
        "microsoft/resnet-50",
        "ResNetForImageClassification",
        "ResNetConfig",
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    ),
    "bert": Architecture(
        "google-bert/bert-base-uncased", "BertModel", "BertConfig", {**_LAYERS, "vocab_size": 99}
    ),
    "gpt2": Architecture(
        "distilbert/distilgpt2",
        "GPT2LMHeadModel",
        "GPT2Config",
        {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 99},
    ),
    "vit": Architecture(
        "google/vit-base-patch16-224",
        "ViTForImageClassification",
        "ViTConfig",
        {**_LAYERS, "image_size": 32},
    ),
    "whisper": Architecture(
        "openai/whisper-tiny",
        "WhisperModel",
        "WhisperConfig",
        {
            "d_model": 12,
            "encoder_layers": 1,
            "decoder_layers": 1,
            "encoder_ffn_dim": 24,
            "max_source_positions": 10,
        },
    ),
    "llama": Architecture(
        None,
        "LlamaForCausalLM",
        "LlamaConfig",
        {**_LAYERS, "num_key_value_heads": 2, "vocab_size": 99},
    ),
}


def load(name, pretrained=False):
    """A module from tensors to one tensor, and a function from batch and length to its inputs."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    architecture = ARCHITECTURES[name]
    kind = getattr(transformers, architecture.model)
    torch.manual_seed(0)
    if pretrained:
        model = kind.from_pretrained(architecture.pretrained)
    else:
        model = kind(getattr(transformers, architecture.config)(**architecture.small))
    config = model.config
    config.use_cache = False

    def inputs(batch, length):
        if name == "whisper":
            frames = 2 * config.max_source_positions
            return {"input_features": torch.randn(batch, config.num_mel_bins, frames)}
        if name in ("resnet", "vit"):
            side = getattr(config, "image_size", 224 if pretrained else 32)
            return {"pixel_values": torch.randn(batch, 3, side, side)}
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[0, -2:] = 0
        return {"input_ids": torch.randint(99, (batch, length)), "attention_mask": mask}

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model.encoder if name == "whisper" else model

        def forward(self, x, attention_mask=None):
            masks = {} if attention_mask is None else {"attention_mask": attention_mask}
            return self.model(x, **masks)[0]

    return FirstOutput().eval(), inputs


def export(module, inputs, path, dynamo):
    """Write the module with a symbolic batch and, for text, a symbolic sequence."""
    import torch

    axes = {0: "batch", 1: "sequence"} if "input_ids" in inputs else {0: "batch"}
    if dynamo:
        pytest.importorskip("onnxscript")
        options = {"dynamic_shapes": [axes] * len(inputs), "verbose": False}
    else:
        options = {"dynamic_axes": dict.fromkeys(inputs, axes)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arguments = tuple(inputs.values())
        torch.onnx.export(module, arguments, path, input_names=[*inputs], dynamo=dynamo, **options)


def check_against_torch(name, path, dynamo, pretrained=False):
    """Export at one size, import, and compare at another. Return the imported module."""
    pytest.importorskip("onnx")
    module, inputs = load(name, pretrained)
    export(module, inputs(2, 7), path, dynamo)
    mod = rx.frontend.onnx.from_onnx(path)
    arguments = inputs(3, 11).values()
    (result,) = run(mod, *(argument.numpy() for argument in arguments))
    np.testing.assert_allclose(result, module(*arguments).detach(), rtol=1e-3, atol=2e-3)
    return mod
