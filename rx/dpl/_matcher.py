"""The state of a match, and the search that every kind of pattern takes part in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from rx.arith import normal_form, variables_in
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Expr,
    Id,
    SeqExpr,
    StructInfo,
    Var,
    align,
    is_base_of,
    map_struct_info,
    no_facts,
    substitute_scalar,
)
from rx.ir import structural_equal

if TYPE_CHECKING:
    from rx.dpl._pattern import DFPattern


class Match(NamedTuple):
    """What has matched so far. It is never changed, so that backtracking has nothing to undo."""

    exprs: Mapping[DFPattern, Expr] = {}
    sizes: Mapping[ScalarVar, PrimExpr] = {}
    # Pairs of a wanted and a given dimension, where the first uses a variable with no value yet.
    postponed: tuple[tuple[PrimExpr, PrimExpr], ...] = ()

    def with_struct_info(self, wanted: StructInfo, given: StructInfo) -> Match | None:
        """Bind the symbolic variables of `wanted` so that it describes `given`, if possible."""
        if not is_base_of(map_struct_info(wanted, lambda _: None, into_functions=False), given):
            return None
        sizes, compound = dict(self.sizes), list(self.postponed)
        for want, have, *_ in align(wanted, given, ""):
            if have is None:
                return None
            if isinstance(want, ScalarVar) and want not in sizes:
                sizes[want] = have
            else:
                compound.append((want, have))
        postponed = []
        for want, have in compound:
            if any(var not in sizes for var in variables_in(want)):
                postponed.append((want, have))
            elif not same_scalar(substitute_scalar(want, sizes), have):
                return None
        return Match(self.exprs, sizes, tuple(postponed))

    def is_settled(self) -> bool:
        """Whether the postponed dimensions agree, taking each unbound variable as itself."""
        return all(
            same_scalar(substitute_scalar(want, self.sizes), have) for want, have in self.postponed
        )


def same_scalar(a: PrimExpr | None, b: PrimExpr | None) -> bool:
    """Whether both are known, and provably equal."""
    if a is None or b is None:
        return False
    if a.dtype.is_int and b.dtype.is_int:
        return a is b or no_facts().proves_equal(normal_form(a), normal_form(b))
    return structural_equal(a, b)


def same_dims(a: Iterable[PrimExpr | None] | None, b: Iterable[PrimExpr | None] | None) -> bool:
    if a is None or b is None:
        return False
    a, b = tuple(a), tuple(b)
    return len(a) == len(b) and all(map(same_scalar, a, b))


class Matcher:
    """Matches patterns against expressions, looking through the variables in `values`."""

    def __init__(self, values: Mapping[Id, Expr], explains: bool = False) -> None:
        self.values = values
        self.explains = explains
        self.objections: list[str] = []  # Those of the attempts that got furthest.
        self.progress = -1

    def resolve(self, expr: Expr) -> Expr:
        """The value behind any variables and empty sequences."""
        while True:
            if isinstance(expr, Var) and expr.vid in self.values:
                expr = self.values[expr.vid]
            elif isinstance(expr, SeqExpr) and not expr.blocks:
                expr = expr.body
            else:
                return expr

    def matches(self, pattern: DFPattern, expr: Expr, found: Match = Match()) -> Iterator[Match]:  # noqa: B008
        """Every way in which the pattern matches, as an extension of `found`."""
        return Site(self, expr).match(pattern, found)

    def first(self, pattern: DFPattern, expr: Expr) -> Match | None:
        for found in self.matches(pattern, expr):
            if found.is_settled():
                return found
            if self.explains:
                wanted = ", ".join(f"`{want}` to be {have}" for want, have in found.postponed)
                Site(self, expr).refuse(found, lambda wanted=wanted: f"cannot show {wanted}")  # type: ignore[misc]
        return None


class Site:
    """An expression that is being matched, and how it was reached."""

    __slots__ = ("expr", "index", "matcher", "parent", "role", "value")

    def __init__(
        self,
        matcher: Matcher,
        expr: Expr,
        parent: Site | None = None,
        role: str = "",
        index: int | None = None,
    ) -> None:
        self.matcher = matcher
        self.expr = expr
        self.value: Any = matcher.resolve(expr)
        self.parent = parent
        self.role = role
        self.index = index

    def part(self, expr: Expr, role: str, index: int | None = None) -> Site:
        return Site(self.matcher, expr, self, role, index)

    def parts(self, exprs: Iterable[Expr], role: str) -> list[Site]:
        return [self.part(expr, role, index) for index, expr in enumerate(exprs)]

    @property
    def struct_info(self) -> StructInfo | None:
        """The more specific of what the variable and its value say."""
        declared, inferred = self.expr.struct_info_, self.value.struct_info_
        if declared is None or (inferred is not None and is_base_of(declared, inferred)):
            return inferred  # type: ignore[no-any-return]
        return declared

    def match(self, pattern: DFPattern, found: Match) -> Iterator[Match]:
        earlier = found.exprs.get(pattern)
        if earlier is None:
            for extended in pattern._extend(self, found):
                yield extended._replace(exprs={**extended.exprs, pattern: self.value})
        elif _identity(earlier) is _identity(self.value):
            yield found
        else:
            self.refuse(
                found,
                lambda: f"{pattern} matched `{earlier}` already, so it cannot match {self} too",
            )

    def refuse(self, found: Match, reason: Callable[[], str]) -> Iterator[Match]:
        """No matches, with the reason kept for `explain`."""
        matcher, progress = self.matcher, len(found.exprs)
        if matcher.explains and progress >= matcher.progress:
            if progress > matcher.progress:
                matcher.progress, matcher.objections = progress, []
            matcher.objections.append(f"{self._place()}: {reason()}")
        return iter(())

    def expected(self, found: Match, wanted: object) -> Iterator[Match]:
        return self.refuse(found, lambda: f"expected {wanted}, found {self}")

    def _place(self) -> str:
        if self.parent is None:
            return "the expression"
        role = self.role if self.index is None else f"{self.role} {self.index}"
        outer = self.parent.expr
        return f"{role} of {f'`{outer}`' if isinstance(outer, Var) else self.parent._place()}"

    def __str__(self) -> str:
        is_named = isinstance(self.expr, Var) and self.expr is not self.value
        return f"`{self.expr} = {self.value}`" if is_named else f"`{self.value}`"


def _identity(expr: Expr) -> object:
    return expr.vid if isinstance(expr, Var) else expr


def match_each(
    patterns: Iterable[DFPattern], sites: Iterable[Site], found: Match
) -> Iterator[Match]:
    """Every way to match the patterns against the sites, pair by pair."""
    pairs = list(zip(patterns, sites, strict=False))
    choices = [iter((found,))]
    while choices:
        partial = next(choices[-1], None)
        if partial is None:
            choices.pop()
        elif len(choices) > len(pairs):
            yield partial
        else:
            pattern, site = pairs[len(choices) - 1]
            choices.append(site.match(pattern, partial))
