"""`requires_cuda`, `has_cuda` and their kin, for any feature. rx has only those of the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest

__all__: list[str] = []

_PRESENT = ("cpu", "llvm", "llvm_minimum_version")


class Requirement:
    """A decorator that skips a test if a feature is absent."""

    def __init__(self, feature: str) -> None:
        reason = f"rx has no {feature}"
        self._mark = pytest.mark.skipif(feature not in _PRESENT, reason=reason)

    def __call__(self, test: Any = None, *details: Any, **options: Any) -> Any:
        """Mark a test. Anything else, such as a version, only refines the feature."""
        return self._mark(test) if callable(test) else self

    def marks(self, **options: Any) -> list[pytest.MarkDecorator]:
        return [self._mark]


def __getattr__(name: str) -> Callable[..., Any]:
    verb, _, feature = name.partition("_")
    if verb in ("requires", "uses"):
        return Requirement(feature if verb == "requires" else "cpu")
    if verb == "has":
        return lambda *details, **options: feature in _PRESENT
    raise AttributeError(name)
