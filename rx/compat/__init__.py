"""TVM's module names for rx, so that code written for TVM runs unchanged. Off until installed."""

from rx.compat._finder import install, uninstall

__all__ = ["install", "uninstall"]
