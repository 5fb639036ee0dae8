"""Distributing a matrix product over a sum."""

from __future__ import annotations

from functools import partial

from rx import op
from rx.core import Expr
from rx.dpl import DFPattern, is_op, same_dims, wildcard
from rx.ir.transform import Pass
from rx.transform._algebra import Found, Known, is_matmul, is_permutation, may_regroup, rule_pass

_SUM = is_op("relax.add")(wildcard(), wildcard())
_PERMUTED = is_permutation(_SUM)


def ExpandMatmulOfSum() -> Pass:
    """Turn `x @ (a + b)` into `x @ a + x @ b`, unless the weights determine the sum."""
    patterns = is_matmul(rhs=_SUM), is_matmul(rhs=_PERMUTED)
    return rule_pass("ExpandMatmulOfSum", {p: partial(_expanded, p) for p in patterns})


def _expanded(pattern: DFPattern, found: Found, known: Known) -> Expr | None:
    product, terms = found[pattern], found[_SUM].args
    is_broadcast = not same_dims(*(term.struct_info.dims for term in terms))
    if is_broadcast or known.is_early(*terms) or not may_regroup(product, found[_SUM]):
        return None
    if _PERMUTED in found:
        terms = [op.permute_dims(term, found[_PERMUTED].attrs.axes) for term in terms]
    return op.add(*(op.matmul(product.args[0], term) for term in terms))
