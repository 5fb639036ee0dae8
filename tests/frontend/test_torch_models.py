"""Stock architectures, at sizes other than the exported ones."""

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


@pytest.mark.parametrize("name", models.NAMES)
def test_architecture(name):
    case = models.small(name)
    program = torch.export.export(case.module, case.example, dynamic_shapes=case.dynamic_shapes)
    mod = from_exported_program(program)

    assert rx.analysis.well_formed(mod)
    assert [param.name_hint for param in mod["main"].params] == case.input_names
    text = mod.script()
    assert all(f"R.nn.{operator}" in text for operator in WHOLE[name])
    assert not any(word in text for word in ("match_cast", "shape_of", "get_extent", '"?"'))
    assert str(mod["main"].ret_struct_info.fields[0].shape[0]) == "batch"
    rx.assert_structural_equal(rx.script.from_source(text), mod)

    for inputs in (case.other, [x[:1] for x in case.other]):
        (result,) = rx.run(mod, *(x.numpy() for x in inputs))
        np.testing.assert_allclose(result, case.module(*inputs).detach(), rtol=1e-4, atol=1e-4)
