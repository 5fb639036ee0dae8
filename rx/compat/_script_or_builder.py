"""Names under `R` that scripts and an `IRBuilder` share, each for whichever is at work."""

from __future__ import annotations

from typing import Any

from rx.compat import _ir_builder
from rx.script import relax


def __getattr__(name: str) -> Any:
    return getattr(_ir_builder if _ir_builder.is_building() else relax, name)
