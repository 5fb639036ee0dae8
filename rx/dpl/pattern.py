"""Patterns, under TVM's module name."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.dpl._constructors import *  # noqa: F403
    from rx.dpl._context import *  # noqa: F403
    from rx.dpl._pattern import *  # noqa: F403

__getattr__, __dir__ = facade(__name__, "._constructors", "._pattern", "._context")
