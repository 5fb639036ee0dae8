"""Stock models through PyTorch's ONNX exporters, into rx, and back out to ONNX Runtime."""

import numpy as np
import pytest
from support import models
from support.onnx_models import export, on_request, operators
from support.onnx_runtime import run_exported, session_of

import rx


def round_trip(case, path, exporter):
    """Export at one size and compare with PyTorch at another. Return the imported module."""
    export(case, path, dynamo=exporter == "dynamo")
    mod = rx.frontend.onnx.from_onnx(path)
    assert rx.analysis.well_formed(mod)
    arguments = [tensor.numpy() for tensor in case.other]
    with models.torch.no_grad():
        expected = case.module(*case.other).numpy()
    results = {"rx.run": rx.run(mod, *arguments), "to_onnx": run_exported(mod, *arguments)[0]}
    for way, result in results.items():
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=2e-3)
        print(f"{way}: the largest error is {np.abs(np.asarray(result) - expected).max():.0e}")
    return mod


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", models.NAMES)
def test_small(name, exporter, tmp_path):
    case = models.small(name)
    mod = round_trip(case, tmp_path / "model.onnx", exporter)
    assert [param.name_hint for param in mod["main"].params] == case.input_names
    sizes = [str(dim) for dim in mod["main"].ret_struct_info.shape if not hasattr(dim, "value")]
    assert sizes == list(case.dynamic_axes[case.input_names[0]].values())
    assert not {"shape_of", "tensor_to_shape", "dynamic_strided_slice"} & set(operators(mod))


@on_request
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", models.PRETRAINED)
def test_pretrained(name, exporter, tmp_path):
    if (name, exporter) == ("llama", "dynamo"):
        pytest.skip("PyTorch takes many minutes to write it")
    round_trip(models.pretrained(name), tmp_path / "model.onnx", exporter)


@on_request
def test_a_piper_voice():
    hub = pytest.importorskip("huggingface_hub")
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = hub.hf_hub_download("rhasspy/piper-voices", voice)
    mod = rx.frontend.onnx.from_onnx(path)
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    # The scales are of the noise, of the length, and of the noise in the lengths.
    feed = {"input": phonemes, "input_lengths": np.array([15]), "scales": np.float32([0, 1, 0])}
    speech, (expected,) = rx.run(mod, **feed), session_of(path).run(None, feed)
    np.testing.assert_allclose(speech, expected, atol=1e-3, strict=True)
    print(f"{speech.size} samples: the largest error is {np.abs(speech - expected).max():.0e}")

    def spoken(seed):
        rx.seed(seed)
        return rx.run(mod, **feed | {"scales": np.float32([0.667, 1, 0.8])}).tolist()

    assert spoken(0) == spoken(0) != spoken(1)
