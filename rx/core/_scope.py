"""The symbolic variables in scope while a function is built, and what is known about them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rx.arith import (
    UNKNOWN,
    VARIABLE,
    Claim,
    Condition,
    Dim,
    Facts,
    atoms,
    dims_equal,
    normal_form,
    variables_in,
)
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core._expr import Expr, Var
from rx.core._lattice import (
    BaseCheckResult,
    base_check,
    definable_variables,
    no_facts,
    placement,
    substitute_in,
    substitute_scalar,
)
from rx.core._struct_info import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from rx.ir import ShapeError, Span, WellFormedError, count


class Requirement(NamedTuple):
    """A condition on sizes that was neither proved nor refuted, and is left for run time."""

    condition: Condition
    span: Span | None


class _Aligned(NamedTuple):
    expected: PrimExpr
    actual: PrimExpr | None
    place: str
    is_size: bool


class Scope:
    """Nested levels of symbolic variables: one for each function and each branch."""

    def __init__(self) -> None:
        self._signed = signed = set[object]()  # Values of scalars, which may be negative.
        self.facts = Facts(lambda var: var not in signed)
        self.requirements: list[Requirement] = []
        self.span: Span | None = None  # Of the expression that is being inferred.
        self.generation = 0  # Changes when facts are dropped, for caches to notice.
        # For a size that came from broadcasting symbolic sizes, those sizes.
        self.broadcast_sources: dict[Dim, tuple[Dim, ...]] = {}
        # For each level, what its variables are known to equal outside it, and a mark in the facts.
        self._levels: list[tuple[dict[ScalarVar, PrimExpr | None], int]] = []
        self._origins: dict[ScalarVar, str] = {}

    @property
    def depth(self) -> int:
        return len(self._levels)

    def enter(self, params: Iterable[Var] = ()) -> None:
        self._levels.append(({}, self.facts.mark()))
        aligned: list[_Aligned] = []
        for param in params:
            # Most parameters are weights of constant shape, which define nothing.
            if (sinfo := param.struct_info_) and not sinfo._is_closed:
                aligned += align(sinfo, sinfo, f"`{param.name_hint}`")
        self._define(aligned, remember=False)
        for pair in aligned:
            if pair.is_size and not isinstance(pair.expected, ScalarVar):
                self.facts.assume(normal_form(pair.expected) >= 0)

    def leave(self) -> dict[ScalarVar, PrimExpr | None]:
        """End a level. Return its variables, with what they equal outside it."""
        defined, mark = self._levels.pop()
        self.facts.roll_back(mark)
        self.generation += 1
        self.broadcast_sources.clear()
        for var in defined:
            del self._origins[var]
            self._signed.discard(var)
        return defined

    def resume(self, defined: dict[ScalarVar, PrimExpr | None]) -> None:
        """Enter a level again, with the variables that `leave` gave for it."""
        self._levels.append((defined, self.facts.mark()))
        self._origins.update(dict.fromkeys(defined, "defined in a branch"))
        self._signed.update(defined)

    def is_defined(self, var: ScalarVar) -> bool:
        return var in self._origins

    def _define(self, aligned: list[_Aligned], remember: bool) -> set[int]:
        """Define the new variables that stand alone. Return the positions that defined one."""
        defining = set()
        for position, (expected, actual, place, is_size) in enumerate(aligned):
            var = expected._as_plain_dimension()
            if not isinstance(var, ScalarVar):
                continue
            if var not in self._origins and self._levels:
                defined, _ = self._levels[-1]
                known = remember and actual is not None
                defined[var] = substitute_scalar(actual, defined) if known else None  # type: ignore[arg-type]
                self._origins[var] = place
                self._signed.add(var)
                defining.add(position)
            if is_size:
                self._signed.discard(var)
        return defining

    def require(self, claim: Claim, message: Callable[[], str], about: Iterable[Dim] = ()) -> None:
        """Reject a claim that cannot hold. Keep one that may as a fact, for run time to check.

        The error says where the variables of the claim, and of the dimensions `about`, came from.
        """
        if claim is True or self.facts.proves(claim):
            return
        if self.facts.refutes(claim):
            raise ShapeError(message() + self.explain(claim, about))
        self.assume(claim)

    def assume(self, claim: Claim) -> None:
        """Keep as a fact a claim that run time checks."""
        assert isinstance(claim, Condition)
        # Outside a function, one call says nothing about the next.
        if self._levels and not any(atom.kind == UNKNOWN for atom in claim.atoms):
            self.facts.assume(claim)
            self.requirements.append(Requirement(claim, self.span))

    def explain(self, claim: Claim, about: Iterable[Dim] = ()) -> str:
        """Notes on where the variables came from, and on what is required of them so far."""
        used = frozenset(getattr(claim, "atoms", ())).union(*map(atoms, about))
        mentioned = [atom.source for atom in sorted(used) if atom.kind == VARIABLE]
        notes = [f"`{v.name}` is {self._origins[v]}" for v in mentioned if v in self._origins]
        notes += [
            f"{fact.span or 'an earlier binding'} requires {fact.condition}"
            for fact in self.requirements[-50:]
            if not fact.condition.atoms.isdisjoint(used)
        ][-3:]
        return "".join(f"\nnote: {note}" for note in notes)

    def _require_pair(
        self, expected: Dim, actual: Dim, place: str, context: Callable[[], str]
    ) -> None:
        self.require(
            dims_equal(expected, actual),
            lambda: f"{context()}: {place} is {actual}, not {expected}",
            (expected, actual),
        )

    def check(
        self,
        expected: StructInfo,
        actual: StructInfo,
        subject: str,
        context: Callable[[], str],
        defines: bool = False,
    ) -> None:
        """Reject a value that cannot be what is expected; with `defines`, as `match_cast` does."""
        aligned = _align_or_explain(expected, actual, subject, context)
        defining = self._define(aligned, remember=True) if defines else set()
        for position, (wanted, given, place, _) in enumerate(aligned):
            if given is None:
                continue
            if position in defining:
                self.facts.assume(dims_equal(normal_form(wanted), normal_form(given)))
            elif wanted is not given:
                self._require_pair(normal_form(wanted), normal_form(given), place, context)

    def apply(
        self, callee: str, signature: FuncStructInfo, args: list[StructInfo], names: list[str]
    ) -> StructInfo:
        """Check arguments against a signature, and return its result in the caller's terms."""
        params = signature.params or ()
        if len(params) != len(args):
            raise WellFormedError(
                f"`{callee}` takes {count(len(params), 'argument')}, but is given {len(args)}"
            )
        values: dict[ScalarVar, Any] = dict.fromkeys(definable_variables(params))
        pending = []
        for param, arg, name in zip(params, args, names, strict=True):

            def context(param: StructInfo = param, arg: StructInfo = arg, name: str = name) -> str:
                return f"`{callee}` expects {param}, but {name} is {arg}"

            for pair in _align_or_explain(param, arg, name, context, strict=True):
                var = pair.expected._as_plain_dimension()
                if isinstance(var, ScalarVar) and values.get(var, var) is None:
                    values[var] = pair.actual
                else:
                    pending.append((pair, context))
        for (expected, actual, place, _), context in pending:
            if self._levels and not all(
                var in values or var in self._origins for var in variables_in(expected)
            ):
                continue  # A size of the callee's own, such as a kernel's scalar, differs by call.
            wanted = substitute_scalar(expected, values)
            if wanted is not None and actual is not None and wanted is not actual:
                self._require_pair(normal_form(wanted), normal_form(actual), place, context)
        return substitute_in(signature.ret, values, lambda var: None)


class _Conflict(Exception):
    pass


def _align_or_explain(
    expected: StructInfo,
    actual: StructInfo,
    subject: str,
    context: Callable[[], str],
    strict: bool = False,
) -> list[_Aligned]:
    try:
        return list(align(expected, actual, subject, strict))
    except _Conflict as conflict:
        raise WellFormedError(f"{context()}: {conflict.args[0]}", *conflict.args[1:]) from None


def align(expected: Any, actual: Any, subject: str, strict: bool = False) -> Iterator[_Aligned]:
    """Pair up the dimensions and scalar values, after checking all that is not one.

    With `strict`, a kind, rank or dtype that is expected must be known, not merely possible.
    """

    def agree(noun: str, wanted: object, given: object, unknown: object) -> None:
        if wanted not in (unknown, given):
            if given != unknown:
                raise _Conflict(f"the {noun} of {subject} is {given}, not {wanted}")
            if strict:
                raise _Conflict(f"the {noun} of {subject} is unknown", "check it with `match_cast`")

    if isinstance(expected, ObjectStructInfo):
        return
    agree("kind", _kind(expected), _kind(actual), "Object")
    if isinstance(expected, TupleStructInfo):
        fields = getattr(actual, "fields", (actual,) * len(expected.fields))
        agree("length", len(expected.fields), len(fields), None)
        for index, (wanted, given) in enumerate(zip(expected.fields, fields, strict=True)):
            yield from align(wanted, given, f"field {index} of {subject}", strict)
    elif isinstance(expected, FuncStructInfo):
        if base_check(expected, actual, no_facts()) is BaseCheckResult.FAIL_L0:
            raise _Conflict("the signatures differ")
    elif isinstance(expected, PrimStructInfo):
        agree("dtype", expected.dtype, getattr(actual, "dtype", ""), "")
        if expected.value is not None:
            yield _Aligned(expected.value, getattr(actual, "value", None), subject, is_size=False)
    else:
        agree("rank", expected.ndim, getattr(actual, "ndim", -1), -1)
        if isinstance(expected, TensorStructInfo):
            agree("dtype", expected.dtype, getattr(actual, "dtype", ""), "")
            if placement(actual) is not None:
                agree("device", placement(expected), placement(actual), None)
        dims = getattr(actual, "dims", None) or (None,) * max(expected.ndim, 0)
        for axis, (wanted, given) in enumerate(zip(expected.dims or (), dims, strict=False)):
            if wanted is not None:
                yield _Aligned(wanted, given, f"dimension {axis} of {subject}", is_size=True)


def _kind(sinfo: StructInfo) -> str:
    return type(sinfo).__name__.removesuffix("StructInfo")


def sizes_given_by(
    patterns: Sequence[StructInfo], values: Sequence[Expr], names: Sequence[str]
) -> dict[ScalarVar, PrimExpr]:
    """What is known of the patterns' symbolic variables if the values match them."""
    scope = Scope()
    scope.enter()
    for pattern, value, name in zip(patterns, values, names, strict=True):
        actual = value.struct_info
        scope.check(
            pattern,
            actual,
            f"the value for `{name}`",
            lambda: f"`{name}` is {pattern}, but is given {actual}",  # noqa: B023
            defines=True,
        )
    return {var: size for var, size in scope.leave().items() if size is not None}
