"""Readable names from those in a model."""

from __future__ import annotations

import re

from rx.printer import as_name


def readable_name(name: str) -> str:
    """An identifier like `name`: "/encoder/layer.0/Add" becomes "encoder_layer_0_Add"."""
    return as_name(re.sub(r"\W+", "_", name).strip("_"))
