"""The bounds that a function's attributes put on the sizes in its signature.

The attributes go by name, so whatever changes a signature reads them first and writes them back.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rx.arith import builders, variables_in
from rx.arith.nodes import IntImm, PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core._expr import (
    BindingBlock,
    Call,
    Function,
    MatchCast,
    PrimValue,
    SeqExpr,
    StringImm,
    Tuple,
    Var,
    VarBinding,
)
from rx.core._lattice import definable_variables
from rx.core._struct_info import VOID
from rx.ir import KindError, Op, ShapeError, as_attrs, set_field, suggest

LOWER_BOUND, UPPER_BOUND = _KEYS = "tir_var_lower_bound", "tir_var_upper_bound"


class Bound(NamedTuple):
    name: str  # As it was declared, which stays when the size is replaced.
    size: PrimExpr
    key: str
    limit: int

    @property
    def condition(self) -> PrimExpr:
        """PyTorch traces sizes from 2 up but accepts 1, and TVM's importer records that 2."""
        limit = 1 if (self.key, self.limit) == (LOWER_BOUND, 2) else self.limit
        compare = builders.less_equal if self.key == UPPER_BOUND else builders.greater_equal
        is_narrow = self.limit not in self.size.dtype._integer_range
        return compare(builders.cast("int64", self.size) if is_narrow else self.size, limit)

    def as_binding(self) -> VarBinding:
        """The same check, for a function's body."""
        operands = Tuple(()), PrimValue(self.condition), StringImm(f"the bound on `{self.name}`")
        call = Call(Op.get("relax.require"), operands)
        set_field(call, "struct_info_", VOID)
        return VarBinding(Var("_", VOID), call)


def bounds_of(func: Function) -> list[Bound]:
    """The bounds that are checked on entry."""
    if LOWER_BOUND not in func.attrs and UPPER_BOUND not in func.attrs:
        return []
    limits, sizes = {key: _declared(func, key) for key in _KEYS}, _signature_sizes(func)
    for key in _KEYS:
        _warn_of_unused(key, limits[key], [size.name for size in sizes])
    return [
        Bound(size.name, size, key, limits[key][size.name])
        for size in sizes
        for key in _KEYS
        if size.name in limits[key]
    ]


def _warn_of_unused(key: str, bounded: Iterable[str], names: Sequence[str]) -> None:
    """It is no error, since programs for TVM give all their functions the same bounds."""
    for name in bounded:
        if name not in names:
            remedy = suggest(name, names) or "`R.require` checks a size from the body"
            message = f'"{key}" does not check `{name}`, which the signature lacks; {remedy}'
            warnings.warn(message, stacklevel=1)


def _declared(func: Function, key: str) -> Mapping[str, int]:
    limits = func.attrs.get(key, {})
    if not isinstance(limits, Mapping) or not all(
        isinstance(name, str) and type(limit) is int for name, limit in limits.items()
    ):
        raise KindError(
            f'"{key}" must map names to integers, but it is {limits!r}', 'write {"n": 1024}'
        )
    return limits


def _signature_sizes(func: Function) -> Sequence[ScalarVar]:
    return list(definable_variables(param.struct_info for param in func.params))


def with_bounds(func: Function, bounds: Iterable[Bound]) -> Function:
    """The function with just these bounds. What no attribute can say becomes an `R.require`."""
    sizes = _signature_sizes(func)
    namesakes = Counter(size.name for size in sizes)
    nameable = {size for size in sizes if namesakes[size.name] == 1}
    limits: dict[str, dict[str, int]] = {key: {} for key in _KEYS}
    for bound in bounds:
        size, known = bound.size, limits[bound.key]
        if isinstance(size, ScalarVar) and size in nameable:
            tighter = min if bound.key == UPPER_BOUND else max
            known[size.name] = tighter(bound.limit, known.get(size.name, bound.limit))
        elif not isinstance(condition := bound.condition, IntImm):
            func = _checking(func, bound, set(variables_in(size)).difference(sizes))
        elif not condition.value:
            relation = "<=" if bound.key == UPPER_BOUND else ">="
            value = size.script(int_dtype="int64")
            raise ShapeError(f"`{bound.name}` is {value}, but must be {relation} {bound.limit}")
    others = {key: value for key, value in func.attrs.items() if key not in _KEYS}
    return func._replace(attrs=as_attrs(others | {k: v for k, v in limits.items() if v}))


def _checking(func: Function, bound: Bound, undefined: set[ScalarVar]) -> Function:
    """The function with a check of the bound, as soon as its casts have defined the size."""
    blocks, block, position = list(func.body.blocks) or [BindingBlock(())], 0, 0
    for index, candidate in enumerate(blocks):
        for after, binding in enumerate(candidate.bindings, 1):
            casts = [binding.struct_info] if isinstance(binding, MatchCast) else []
            if defined := undefined.intersection(definable_variables(casts)):
                undefined, block, position = undefined - defined, index, after
    bindings = blocks[block].bindings
    checked = (*bindings[:position], bound.as_binding(), *bindings[position:])
    blocks[block] = blocks[block]._replace(bindings=checked)
    body = SeqExpr(blocks, func.body.body, func.body.span)
    set_field(body, "struct_info_", func.body.struct_info_)
    return func._replace(body=body)
