"""The command `rx`. It reads scripts as text and never executes them."""

from rx.cli._main import main

__all__ = ["main"]
