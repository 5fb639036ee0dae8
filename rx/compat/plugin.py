"""`pytest -p rx.compat.plugin` runs tests in which `import tvm` gives rx."""

from __future__ import annotations

import pytest

from rx.compat import install
from rx.ir import Device, Target, device

__all__ = ["dev", "target"]

install()


@pytest.fixture
def target() -> str:
    return "llvm"


@pytest.fixture
def dev(target: str) -> Device:
    return device(Target(target).kind)
