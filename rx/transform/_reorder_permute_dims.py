"""Permuting once after a concatenation, in place of each of its parts."""

from __future__ import annotations

from rx import op
from rx.core import Expr, Tuple
from rx.dpl import is_op, wildcard
from rx.ir.transform import Pass
from rx.transform._algebra import Found, Known, is_permutation, permutation_of, rule_pass

_CONCAT = is_op("relax.concat")(wildcard())
_PART = is_permutation()


def ReorderPermuteDimsAfterConcat() -> Pass:
    """Turn `concat([permute_dims(a), permute_dims(b)])` into `permute_dims(concat([a, b]))`."""
    return rule_pass("ReorderPermuteDimsAfterConcat", {_CONCAT: _reordered})


def _reordered(found: Found, known: Known) -> Expr | None:
    joined = known.value_of(found[_CONCAT].args[0])
    fields = joined.fields if isinstance(joined, Tuple) else ()
    if len(fields) < 2 or not all(known.match(_PART, field) for field in fields):
        return None
    parts = list(map(known.value_of, fields))
    axes = permutation_of(parts[0])
    if not axes or any(permutation_of(part) != axes for part in parts):
        return None
    whole = op.concat([part.args[0] for part in parts], axes[found[_CONCAT].attrs.axis or 0])
    return op.permute_dims(whole, parts[0].attrs.axes)
