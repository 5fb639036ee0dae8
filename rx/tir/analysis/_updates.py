"""The reducer that a block applies, so that its steps can be regrouped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rx.arith import BINARY, substitute, variables_in
from rx.arith.nodes import Add, FloatImm, IntImm, Max, Min, PrimExpr, Select, Var
from rx.ir import rewrite, structural_equal
from rx.tir._buffer import BufferLoad
from rx.tir._inspect import as_accumulation, is_stable, operands, walk
from rx.tir._reduce import CommReducer, identity_of
from rx.tir._stmt import Bind, BufferStore, SBlock, stmt_list


class Update(NamedTuple):
    """`elements = reducer(elements, terms)`. The elements need not start at its identity."""

    elements: list[BufferLoad]
    terms: list[PrimExpr]
    reducer: CommReducer


def update_of(block: SBlock) -> Update | None:
    """Sums, products, extremes and logical folds, and choices such as an index of the maximum."""
    names: dict[Var, PrimExpr] = {}
    stores: list[BufferStore] = []
    for stmt in stmt_list(block.body):
        if isinstance(stmt, Bind) and not stores:
            names[stmt.var] = substitute(stmt.value, names)
        elif isinstance(stmt, BufferStore) and not _reads(stores, stmt.value):
            stores.append(substitute(stmt, names))
        else:
            return None
    elements = [BufferLoad(store.buffer, store.indices, span=store.span) for store in stores]
    starts = [_constant_start(block, element) for element in elements]
    lhs, rhs = ([Var(side, element.dtype) for element in elements] for side in "xy")
    folds = [fold for store in stores if (fold := as_accumulation(store))]
    if len(folds) == len(stores):
        terms = [fold.term for fold in folds]
        results = [BINARY[f.combine][0](x, y) for f, x, y in zip(folds, lhs, rhs, strict=True)]
        starts = [
            _neutral(fold.combine, fold.term, x) for fold, x in zip(folds, starts, strict=True)
        ]
    else:
        terms = [_alternative(store.value, x) for store, x in zip(stores, elements, strict=True)]
        pairs = list(zip((*elements, *terms), (*lhs, *rhs), strict=True))
        results = [_with_names(store.value, pairs) for store in stores]
        used = {var for result in results for var in variables_in(result)}
        if (
            any(x is None for x in (*terms, *starts))
            or not is_stable(*results)
            or used - {*lhs, *rhs}
        ):
            return None
    if not stores or _reads(stores, *terms):
        return None
    return Update(elements, terms, CommReducer(lhs, rhs, results, starts))


def _reads(stores: Sequence[BufferStore], *exprs: PrimExpr) -> bool:
    return any(node is store.buffer for node in walk(*exprs) for store in stores)


def _constant_start(block: SBlock, element: BufferLoad) -> Any:
    for stmt in stmt_list(block.init) if block.init else ():
        if isinstance(stmt, BufferStore) and stmt.buffer is element.buffer:
            return stmt.value if isinstance(stmt.value, (IntImm, FloatImm)) else None
    return None


def _neutral(combine: type, term: PrimExpr, start: PrimExpr | None) -> PrimExpr:
    """A start does no harm if an extreme takes it in twice, and nor does either zero in a sum."""
    is_harmless = combine in (Min, Max) or (combine is Add and getattr(start, "value", 1) == 0)
    return start if start is not None and is_harmless else identity_of(combine, term.dtype)


def _alternative(value: PrimExpr, element: BufferLoad) -> Any:
    """What a choice takes if it does not keep the element."""
    arms = [value.true_value, value.false_value] if isinstance(value, Select) else []
    others = [arm for arm in arms if not structural_equal(arm, element)]
    return others[0] if len(others) == 1 else None


def _with_names(value: PrimExpr, pairs: Sequence[tuple[Any, Var]]) -> PrimExpr:
    def change(old: Any, new: Any) -> Any:
        alike = (
            var for part, var in pairs if type(part) is type(old) and structural_equal(part, old)
        )
        return next(alike, new)

    return rewrite(value, change, operands)  # type: ignore[no-any-return]
