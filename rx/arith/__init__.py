"""Scalar expressions, their normal form, and the prover. The nodes are public under `rx.tir`."""

from typing import TYPE_CHECKING

from rx._lazy import facade

# These modules refer to each other, and this is the order in which they load.
from rx.arith import _poly, _expr  # isort: skip

if TYPE_CHECKING:
    from rx.arith._poly import *
    from rx.arith._condition import *
    from rx.arith._normal import *
    from rx.arith._evaluate import *
    from rx.arith._analyzer import *
else:
    __getattr__, __dir__ = facade(__name__)
