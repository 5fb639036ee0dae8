"""Scalar expressions, their normal form, and the prover. The nodes are public under `rx.tir`."""

from typing import TYPE_CHECKING

from rx._lazy import facade

# These modules refer to each other, and this is the order in which they load.
from rx.arith import _poly, nodes

if TYPE_CHECKING:
    from rx.arith._poly import *
    from rx.arith._condition import *
    from rx.arith._normal import *
    from rx.arith._evaluate import *
    from rx.arith._analyzer import *

    # For rx's other packages.
    from rx.arith import builders
    from rx.arith._analyzer import as_claim
    from rx.arith._condition import ALL, ANY, NON_NEGATIVE, Claim
    from rx.arith._evaluate import BINARY, refolded, scalar_operands
    from rx.arith._facts import Facts
    from rx.arith._poly import OPAQUE, POSITIVE_PART, QUOTIENT, UNKNOWN, VARIABLE, Atom, as_atom
    from rx.arith._poly import atoms, from_terms, is_unknown, map_atoms, product
    from rx.arith._poly import rebuilt, replace, size, terms_of, value_at, without
    from rx.arith._wording import wording
else:
    __getattr__, __dir__ = facade(__name__)
