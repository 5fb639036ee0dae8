"""Rewriting a program so that it uses only what a release of TVM has."""

from rx.export._tvm._program import lower_for_tvm

__all__ = ["lower_for_tvm"]
