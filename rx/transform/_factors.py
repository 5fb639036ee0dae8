"""The operators that prepare a factor of a product, such as those that unpack weights.

They go into the product's kernel, which computes each element as it needs it. So weights that are
transposed or unpacked never exist whole in memory.
"""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import Any

from rx.analysis import Aliases, bindings_in, uses
from rx.arith import value_at
from rx.core import (
    Binding,
    Call,
    Constant,
    DataflowVar,
    Expr,
    Function,
    Id,
    Rewriter,
    TensorStructInfo,
    Tuple,
    Var,
    VarBinding,
)
from rx.ir import IRModule, Op, Trait
from rx.op import Kind, definition_of
from rx.rewrite import without_unused

_LONGEST_CHAIN = 32
_USUAL_SIZE = 512


def with_own_factors(func: Function, mod: IRModule, aliases: Aliases) -> Function:
    """Give each product its own copy of the calls that unpack or transpose a factor."""
    graph = _Graph(func)
    shared = {
        factor.vid: chain
        for product in graph.products()
        for factor in product.args
        if (chain := graph.preparing(factor)) and graph.is_shared(chain)
    }
    if not shared or aliases.overwritten:
        return func
    return without_unused(_Copier(mod, shared).rewrite(func), aliases)


def preparing_factors(func: Function, least_bytes: int = 0) -> set[Id]:
    """The variables on the way to a factor that is transposed, or unpacked to so many bytes."""
    graph = _Graph(func)
    factors = (factor for product in graph.products() for factor in product.args)
    return {
        binding.var.vid
        for factor in factors
        for binding in graph.preparing(factor)
        if _bytes(factor) >= least_bytes or _has_trait(binding.value, Trait.VIEW)
    }


def _has_trait(value: Expr, trait: Trait) -> bool:
    return isinstance(value, Call) and isinstance(value.op, Op) and value.op.has_trait(trait)


def _is_cheap(value: Any) -> bool:
    if not isinstance(value, Call) or not isinstance(value.op, Op) or not _is_sized(value):
        return False
    definition = definition_of(value.op)
    is_loops = definition is not None and definition.kind in (Kind.ELEMENTWISE, Kind.STRUCTURED)
    is_costly = value.op.has_trait(Trait.ACCUMULATES | Trait.ALIAS | Trait.ON_BLAS)
    return is_loops and not is_costly and (value.op.has_trait(Trait.VIEW) or not _packs(value))


def _packs(call: Any) -> bool:
    """Whether it reduces or quantises a tensor, which is better done once and kept."""
    return any(
        _elements(x) > _elements(call)
        or x.struct_info.dtype.is_float > call.struct_info.dtype.is_float
        for x in _tensors(call)
    )


def _is_sized(expr: Any) -> bool:
    sinfo = expr.struct_info_
    return (
        isinstance(sinfo, TensorStructInfo) and bool(sinfo.dtype) and sinfo._all_dims() is not None
    )


def _elements(tensor: Any) -> int:
    return value_at(prod(tensor.struct_info._normal_dims()), lambda atom: _USUAL_SIZE)


def _bytes(expr: Any) -> int:
    return int(_elements(expr) * expr.struct_info.dtype.itemsize) if _is_sized(expr) else 0


def _tensors(call: Any) -> list[Any]:
    parts = (
        part for arg in call.args for part in (arg.fields if isinstance(arg, Tuple) else [arg])
    )
    return [part for part in parts if isinstance(part, (Var, Constant)) and _is_sized(part)]


class _Graph:
    def __init__(self, func: Function) -> None:
        bindings = [b for b in bindings_in(func) if isinstance(b, VarBinding)]
        self._bindings = {binding.var.vid: binding for binding in bindings}
        self._order = {vid: position for position, vid in enumerate(self._bindings)}
        values = (*(binding.value for binding in bindings), func.body.body)
        self._readers = Counter(var.vid for value in values for var in uses(value))

    def products(self) -> list[Any]:
        values = (binding.value for binding in self._bindings.values())
        return [value for value in values if _has_trait(value, Trait.PRODUCT)]

    def preparing(self, factor: Expr) -> list[Binding]:
        """The calls that lead to a factor, if they only rearrange it or make it larger."""
        size = _bytes(factor)
        for trait in (Trait.NONE, Trait.VIEW):
            chain, sources = self._chain(factor, trait)
            if trait or sum(map(_bytes, sources)) * 1.5 <= size:
                return _without_leading_reshapes(chain)
        return []

    def _chain(self, factor: Expr, trait: Trait) -> tuple[list[Binding], list[Expr]]:
        """The cheap calls, or those with a trait, behind a factor; and what they start from."""
        chain: dict[Id, Binding] = {}
        pending, sources = [factor], {}
        while pending:
            expr = pending.pop()
            binding = self._bindings.get(expr.vid) if isinstance(expr, Var) else None
            if (
                binding is None
                or not _is_cheap(binding.value)
                or len(chain) >= _LONGEST_CHAIN
                or (trait and not _has_trait(binding.value, trait))
            ):
                sources[id(expr)] = expr
            elif binding.var.vid not in chain:
                chain[binding.var.vid] = binding
                pending += _tensors(binding.value)
        in_order = sorted(chain, key=self._order.__getitem__)
        return [chain[vid] for vid in in_order], list(sources.values())

    def is_shared(self, chain: list[Binding]) -> bool:
        inside = Counter(var.vid for binding in chain for var in uses(binding.value))
        inside[chain[-1].var.vid] += 1
        return any(self._readers[b.var.vid] > inside[b.var.vid] for b in chain)


def _without_leading_reshapes(chain: list[Binding]) -> list[Binding]:
    """A reshape of what is in memory already costs nothing."""
    kept: dict[Id, Binding] = {}
    for binding in chain:
        is_free = _has_trait(binding.value, Trait.RESHAPES)
        if not is_free or any(var.vid in kept for var in uses(binding.value)):
            kept[binding.var.vid] = binding
    return list(kept.values())


class _Copier(Rewriter):
    def __init__(self, mod: IRModule, chains: dict[Id, list[Binding]]) -> None:
        super().__init__(mod)
        self._chains = chains
        self._block: set[Id] = set()

    def visit_binding(self, binding: Binding) -> None:
        value: Any = binding.value
        if not _has_trait(value, Trait.PRODUCT) or not isinstance(binding, VarBinding):
            super().visit_binding(binding)
            return
        chains = (self._chains.get(arg.vid, ()) for arg in value.args if isinstance(arg, Var))
        copied = {original.var.vid: original for chain in chains for original in chain}
        if not all(self._is_visible(original.value, copied) for original in copied.values()):
            copied = {}
        before = {vid: self.replacements.get(vid) for vid in copied}
        for vid, original in copied.items():
            self.replacements[vid] = self.builder_.emit(
                self.new_value(original), original.var.name_hint
            )
        super().visit_binding(binding)
        for vid, earlier in before.items():
            self.replacements.pop(vid)
            self.replacements.update({} if earlier is None else {vid: earlier})

    def _is_visible(self, value: Expr, copied: dict[Id, Binding]) -> bool:
        """Whether a call's operands can be named here: none is local to a block that has ended."""
        return all(
            var.vid in copied or not isinstance(var, DataflowVar) or var.vid in self._block
            for var in uses(value)
        )

    def visit_binding_block(self, block: Any) -> Any:
        outer, self._block = self._block, {binding.var.vid for binding in block.bindings}
        result = super().visit_binding_block(block)
        self._block = outer
        return result
