"""The operators of object detectors."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.op.vision._anchors import *
    from rx.op.vision._regions import *
    from rx.op.vision._suppression import *
else:
    __getattr__, __dir__ = facade(__name__)
