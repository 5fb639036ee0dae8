"""Pretrained models, through both of PyTorch's exporters. They download, so they run on request."""

import os

import pytest

from support.onnx_models import ARCHITECTURES, check_against_torch

pytestmark = pytest.mark.skipif(os.environ.get("RX_PRETRAINED") != "1", reason="RX_PRETRAINED=1")


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_matches_pytorch_at_another_size(name, exporter, tmp_path):
    pretrained = ARCHITECTURES[name].pretrained is not None
    check_against_torch(name, tmp_path / "model.onnx", exporter == "dynamo", pretrained)
