"""What the lazy passes share: fetching weights at their first use, and handing results over."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rx.analysis import FORCE_PURE, Aliases, mentioned_symbolic_vars, needs, shape_vars_in, uses
from rx.arith import variables_in
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    OBJECT,
    Binding,
    BindingBlock,
    BlockBuilder,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    bindings_of,
    bounds_of,
    definable_variables,
    map_struct_info,
    replace_variables,
    with_bounds,
)
from rx.ir import IRModule, UnsupportedError
from rx.transform._pass import graph_functions, require_no_callers


def uncalled(
    mod: IRModule, is_chosen: Callable[[str, Function], bool]
) -> list[tuple[str, Function]]:
    """The functions to make lazy. No caller could supply their callbacks."""
    chosen = [(name, func) for name, func in graph_functions(mod) if is_chosen(name, func)]
    for name, _ in chosen:
        require_no_callers(mod, name)
    return chosen


def fetching(func: Function, params: Sequence[Var], sources: Mapping[Var, Expr]) -> Function:
    """A function of `params`, which computes each other variable from its source when needed."""
    sizes = set(definable_variables(param.struct_info for param in params))
    for param in params:
        if not sizes.issuperset(variables_in(param.struct_info)):
            raise UnsupportedError(f"the shape of `{param}` needs a size that only a weight gives")
    fetcher, blocks = _Fetcher(sources, sizes), []
    for block in func.body.blocks:
        bindings: list[Binding] = []
        local = DataflowVar if isinstance(block, DataflowBlock) else Var
        for binding in block.bindings:
            bindings += fetcher.fetch(needs(binding), mentioned_symbolic_vars(binding), local)
            bindings.append(binding)
        blocks.append(type(block)(bindings, block.span))
    result = func.body.body
    blocks.append(
        BindingBlock([*fetcher.fetch(uses(result), mentioned_symbolic_vars(result), Var)])
    )

    def if_defined(dim: PrimExpr) -> PrimExpr | None:
        return dim if sizes.issuperset(variables_in(dim)) else None

    declared = map_struct_info(func.ret_struct_info, if_defined, lambda _: None)
    lazy = Function(params, SeqExpr(blocks, result), declared, func.is_pure, func.attrs, func.span)
    lazy = replace_variables(BlockBuilder().normalize(lazy), _confined(sources, blocks, result))
    return with_bounds(lazy, [bound for bound in bounds_of(func) if bound.size in fetcher.defined])


def _confined(weights: Iterable[Var], blocks: Sequence[BindingBlock], result: Expr) -> Any:
    """A DataflowVar for each weight that only one dataflow block binds and reads."""
    readers: dict[Var, set[BindingBlock | None]] = {var: {None} for var in uses(result)}
    for block in blocks:
        for binding in block.bindings:
            is_captured = isinstance(binding.value, Function)
            for var in (*needs(binding), binding.var):  # One may be fetched early, for its size.
                readers.setdefault(var, set()).add(None if is_captured else block)
    confined = (w for w in weights if list(map(type, readers.get(w, ()))) == [DataflowBlock])
    return {w.vid: DataflowVar(w.vid, w.struct_info, w.span) for w in confined}


class _Fetcher:
    def __init__(self, sources: Mapping[Var, Expr], sizes: set[ScalarVar]) -> None:
        self.defined = set(sizes)
        self._pending = dict(sources)
        self._definer = {s: w for w in reversed([*sources]) for s in _sizes_of(w)}

    def fetch(
        self, variables: Iterable[Var], sizes: Iterable[ScalarVar], local: type[Var]
    ) -> Iterator[Binding]:
        """The bindings that are missing for these variables, and then for these sizes."""
        for weight in variables:
            if weight in self._pending:
                source, sinfo = self._pending.pop(weight), weight.struct_info
                others = [size for size in variables_in(sinfo) if size not in _sizes_of(weight)]
                yield from self.fetch(shape_vars_in(sinfo), others, local)
                self.defined.update(_sizes_of(weight))
                untyped = local(f"{weight.name_hint}_untyped", OBJECT)
                yield from (VarBinding(untyped, source), MatchCast(weight, untyped, sinfo))
        for size in sizes:
            if size in self._definer and size not in self.defined:
                yield from self.fetch([self._definer[size]], (), local)


def _sizes_of(var: Var) -> Sequence[ScalarVar]:
    return definable_variables([var.struct_info])


class Results(NamedTuple):
    """What a function returns: each field of a tuple, or else the one value."""

    final: dict[Var, list[int]]  # The variables that nothing overwrites, with their positions.
    others: list[tuple[int, Expr]]  # What must wait for the end.
    packing: Binding | None  # The binding of their tuple, if only the `return` reads it.

    @staticmethod
    def of(func: Function, aliases: Aliases) -> Results:
        result, packing = func.body.body, None
        bindings = bindings_of(func.body)
        for binding in bindings:
            if (
                binding.var is result
                and type(binding) is VarBinding
                and type(binding.value) is Tuple
            ):
                is_read = any(result in set(needs(other)) for other in bindings)
                result, packing = binding.value, None if is_read else binding
        values: Sequence[Expr] = [result]
        if isinstance(result, Tuple):
            values = result.fields
        elif isinstance(sinfo := result.struct_info, TupleStructInfo):
            values = [TupleGetItem(result, index) for index in range(len(sinfo.fields))]
        results = Results({}, [], packing)
        for index, value in enumerate(values):
            if isinstance(value, Var) and not aliases.touched_by(value):
                results.final.setdefault(value, []).append(index)
            else:
                results.others.append((index, value))
        return results


def without_result(func: Function, params: Sequence[Var], bindings: Sequence[Binding]) -> Function:
    """An impure function with these bindings and `func`'s attributes, which returns nothing."""
    body = SeqExpr([BindingBlock(bindings)], Tuple([]))
    lazy = Function(params, body, TupleStructInfo([]), False, func.attrs, func.span)
    return BlockBuilder().normalize(lazy.without_attr(FORCE_PURE))  # type: ignore[no-any-return]
