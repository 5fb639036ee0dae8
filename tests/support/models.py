"""Stock architectures from `transformers`, small with random weights or pretrained.

    case = models.small("bert")
    program = torch.export.export(case.module, case.example, dynamic_shapes=case.dynamic_shapes)
    expected = case.module(*case.other)

Importing this module skips the test file if PyTorch or `transformers` is missing.
"""

from dataclasses import dataclass

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PRETRAINED = {
    "resnet": "microsoft/resnet-50",
    "bert": "google-bert/bert-base-uncased",
    "gpt2": "distilbert/distilgpt2",
    "vit": "google/vit-base-patch16-224",
    "whisper": "openai/whisper-tiny",
    "llama": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
NAMES = list(PRETRAINED)

_CLASSES = {
    "resnet": "ResNetForImageClassification",
    "bert": "BertModel",
    "gpt2": "GPT2LMHeadModel",
    "vit": "ViTForImageClassification",
    "whisper": "WhisperModel",
    "llama": "LlamaForCausalLM",
}
_LAYERS = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "intermediate_size": 24,
    "initializer_range": 0.2,
}
_TOKENS = {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_SMALL = {
    "resnet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1], "num_labels": 5},
    "bert": {**_LAYERS, **_TOKENS},
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 4, "initializer_range": 0.2, **_TOKENS},
    "vit": {**_LAYERS, "image_size": 16, "patch_size": 8, "num_labels": 5},
    "whisper": {
        **{f"{half}coder_layers": 1 for half in ("en", "de")},
        **{f"{half}coder_attention_heads": 4 for half in ("en", "de")},
        **{f"{half}coder_ffn_dim": 24 for half in ("en", "de")},
        "d_model": 16,
        "num_mel_bins": 8,
        "max_source_positions": 10,
        "init_std": 0.2,
        **_TOKENS,
    },
    "llama": {**_LAYERS, **_TOKENS, "num_key_value_heads": 2, "tie_word_embeddings": True},
}


@dataclass
class Case:
    module: torch.nn.Module  # It takes tensors by position and returns one tensor.
    input_names: list[str]
    example: tuple  # Inputs to export with.
    other: tuple  # Inputs of other sizes.
    dynamic_axes: dict[str, dict[int, str]]  # For the TorchScript ONNX exporter.

    @property
    def dynamic_shapes(self):
        """The same axes, for `torch.export` and the ONNX exporter built on it."""
        dims = {name: torch.export.Dim(name, max=512) for name in ("batch", "seq")}
        return tuple(
            {axis: dims[name] for axis, name in axes.items()} for axes in self.dynamic_axes.values()
        )


class _Wrapper(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model


class _Text(_Wrapper):
    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


class _Image(_Wrapper):
    def forward(self, pixel_values):
        return self.model(pixel_values)[0]


class _Audio(_Wrapper):
    def forward(self, input_features):
        return self.model(input_features)[0]


def _tokens(config, batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    return torch.randint(config.vocab_size, (batch, length)), mask


def _case(name, model, image_size):
    config = model.config
    config.use_cache = False
    if name in ("bert", "gpt2", "llama"):
        names = ["input_ids", "attention_mask"]
        axes = {name: {0: "batch", 1: "seq"} for name in names}
        return Case(_Text(model).eval(), names, _tokens(config, 2, 7), _tokens(config, 3, 11), axes)
    if name == "whisper":
        module, input_name = _Audio(model.encoder), "input_features"
        shape = config.num_mel_bins, 2 * config.max_source_positions
    else:
        module, input_name, shape = _Image(model), "pixel_values", (3, image_size, image_size)
    example, other = ((torch.randn(batch, *shape),) for batch in (2, 3))
    return Case(module.eval(), [input_name], example, other, {input_name: {0: "batch"}})


def small(name):
    """The architecture with one narrow layer and seeded random weights."""
    torch.manual_seed(0)
    model_class = getattr(transformers, _CLASSES[name])
    model = model_class(model_class.config_class(**_SMALL[name]))
    # Biases and running statistics start at 0 and 1, which would hide a converter that drops them.
    for tensor in model.state_dict().values():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor += 0.2 * torch.rand_like(tensor)
    return _case(name, model, image_size=16)


def pretrained(name):
    """The model of `PRETRAINED[name]`, downloaded from Hugging Face."""
    torch.manual_seed(0)
    model_class = getattr(transformers, _CLASSES[name])
    return _case(name, model_class.from_pretrained(PRETRAINED[name], dtype=torch.float32), 224)
