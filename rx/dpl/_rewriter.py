"""Rewriting by patterns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from rx.analysis import as_function, uses
from rx.core import (
    Binding,
    Call,
    Expr,
    Function,
    Id,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    convert_to_expr,
)
from rx.dpl._apply import Proposal, rewrite_until_settled
from rx.dpl._context import GraphSearch, PatternContext
from rx.dpl._matcher import Match, Matcher
from rx.dpl._pattern import DFPattern, OrPattern, TuplePattern, as_pattern
from rx.dpl._template import Template
from rx.ir import ArgumentError, IRModule, KindError, check_callback, children, post_order
from rx.ir.transform import Pass, PassContext, PassInfo

__all__ = [
    "ExprPatternRewriter",
    "OrRewriter",
    "PatternMatchingRewriter",
    "TupleRewriter",
    "rewrite_bindings",
    "rewrite_call",
]

Callback: TypeAlias = Callable[[Expr, dict[DFPattern, Expr]], Any]
Target = TypeVar("Target", Function, IRModule)


class PatternMatchingRewriter(Pass):
    """A rule to call on a function or a module, or to use as a pass. `a | b` prefers `a`.

    It is applied until nothing matches. No match reaches across an impure call or an `if`.
    """

    def __init__(self) -> None:
        super().__init__(PassInfo(0, "PatternMatchingRewriter"))

    @staticmethod
    def from_pattern(pattern: DFPattern, func: Callback) -> PatternMatchingRewriter:
        """Replace each match by `func(expr, matches)`, which returns `expr` to decline."""
        return ExprPatternRewriter(pattern, func)

    @staticmethod
    def from_module(mod: IRModule) -> PatternMatchingRewriter:
        """Replace what the function "pattern" computes by the function "replacement"."""
        template = Template(mod)
        if isinstance(template.pattern, TuplePattern):
            return TupleRewriter(template.pattern.fields, template)
        return ExprPatternRewriter(template.pattern, template)

    def __call__(self, obj: Target) -> Target:
        if isinstance(obj, IRModule):
            return super().__call__(obj)
        return rewrite_until_settled(as_function(obj), self._proposal(None), None)

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        for name, func in sorted(mod.by_name.items()):
            if isinstance(func, Function):
                mod[name] = rewrite_until_settled(func, self._proposal(mod), mod)
        return mod

    def _proposal(self, mod: IRModule | None) -> Proposal:
        """The rule, for a module to which it may add the functions that it needs."""
        raise ArgumentError("a bare rewriter has no rule", "use `from_pattern` or `from_module`")

    def __or__(self, other: PatternMatchingRewriter) -> PatternMatchingRewriter:
        return OrRewriter(self, other)


class OrRewriter(PatternMatchingRewriter):
    """Two rules. The second is tried wherever the first has nothing left to do."""

    def __init__(self, lhs: PatternMatchingRewriter, rhs: PatternMatchingRewriter) -> None:
        super().__init__()
        for side in (lhs, rhs):
            if not isinstance(side, PatternMatchingRewriter):
                raise KindError(f"a rewriter combines with another, not a {type(side).__name__}")
        self.lhs, self.rhs = lhs, rhs

    def _proposal(self, mod: IRModule | None) -> Proposal:
        first, second = self.lhs._proposal(mod), self.rhs._proposal(mod)
        return lambda run: first(run) or second(run)


class _CallbackRewriter(PatternMatchingRewriter):
    def __init__(self, func: Callback | Template) -> None:
        super().__init__()
        if not isinstance(func, Template):
            check_callback(func, "the rewriter", "expr", "matches")
        self.func = func

    def _proposal(self, mod: IRModule | None) -> Proposal:
        return lambda bindings: dict(self._replacements(_Run(bindings, self.func, mod)))

    def _replacements(self, run: _Run) -> Iterator[tuple[Id, Expr]]:
        raise NotImplementedError


class _Run:
    """Some pure bindings, and the means to ask for the replacement of a match among them."""

    def __init__(
        self, bindings: Sequence[Binding], func: Callback | Template, mod: IRModule | None
    ) -> None:
        self.bindings = bindings
        plain = [binding for binding in bindings if isinstance(binding, VarBinding)]
        self.matcher = Matcher({binding.var.vid: binding.value for binding in plain})
        self._variable_of = {
            id(binding.value): binding.var
            for binding in reversed(plain)
            if isinstance(binding.value, (Call, TupleGetItem))
        }
        self._func, self._mod = func, mod

    def replacement(self, expr: Expr, found: Match) -> Expr | None:
        """What to put in the place of `expr`, or None if the callback declines."""
        if isinstance(self._func, Template):
            arguments = [self._with_variables(found.exprs[p]) for p in self._func.parameters]
            return self._func.instantiate(arguments, found.sizes, self._mod)
        result = self._func(expr, dict(found.exprs))
        if result is None or result is expr:
            return None
        return self._with_variables(convert_to_expr(result))

    def _with_variables(self, expr: Expr) -> Expr:
        """Put back the variables of the values in a match, so that none is computed twice."""

        def operands(node: Expr) -> list[Any]:
            is_open = isinstance(node, (Call, Tuple, TupleGetItem))
            return children(node) if is_open and id(node) not in self._variable_of else []

        done: dict[int, Any] = {}
        for node in post_order(expr, operands):
            new = self._variable_of.get(id(node), node)
            if any(done[id(part)] is not part for part in operands(node)):
                if isinstance(node, TupleGetItem):
                    new = node._replace(tuple_value=done[id(node.tuple_value)])
                else:
                    field = "args" if isinstance(node, Call) else "fields"
                    new = node._replace(**{field: tuple(done[id(p)] for p in getattr(node, field))})
            done[id(node)] = new
        return done[id(expr)]  # type: ignore[no-any-return]


class ExprPatternRewriter(_CallbackRewriter):
    """Replaces the value of each binding that matches."""

    def __init__(self, pattern: DFPattern, func: Callback | Template) -> None:
        super().__init__(func)
        self.pattern = as_pattern(pattern)

    def _replacements(self, run: _Run) -> Iterator[tuple[Id, Expr]]:
        alternatives = list(_alternatives(self.pattern))
        for binding in run.bindings:
            for pattern, enclosing in () if isinstance(binding.value, Var) else alternatives:
                if (found := run.matcher.first(pattern, binding.value)) is None:
                    continue
                exprs = {**found.exprs, **dict.fromkeys(enclosing, binding.value)}
                value = run.replacement(binding.value, found._replace(exprs=exprs))
                if value is not None and value is not binding.var:
                    yield binding.var.vid, value
                    break


def _alternatives(pattern: DFPattern) -> Iterator[tuple[DFPattern, tuple[DFPattern, ...]]]:
    """The arms of a top-level `|`, each with the `|`s around it. One may match and be declined."""
    pending: list[tuple[DFPattern, tuple[DFPattern, ...]]] = [(pattern, ())]
    while pending:
        pattern, enclosing = pending.pop()
        if isinstance(pattern, OrPattern):
            pending += ((arm, (*enclosing, pattern)) for arm in (pattern.right, pattern.left))
        else:
            yield pattern, enclosing


class TupleRewriter(_CallbackRewriter):
    """Replaces several bindings at once, by the fields of a tuple. They need not be in a tuple."""

    def __init__(self, patterns: Sequence[DFPattern], func: Callback | Template) -> None:
        super().__init__(func)
        self.patterns = TuplePattern(patterns).fields

    def _replacements(self, run: _Run) -> Iterator[tuple[Id, Expr]]:
        search = _TupleSearch(self.patterns, run.bindings, run.matcher)
        for chosen, found in search.matches():
            result = run.replacement(Tuple([binding.value for binding in chosen]), found)
            if result is not None and search.take(chosen, uses(result)):
                for index, binding in enumerate(chosen):
                    is_inline = isinstance(result, Tuple)
                    field = result[index] if is_inline else TupleGetItem(result, index)  # type: ignore[index]
                    yield binding.var.vid, field


def rewrite_call(pattern: DFPattern, rewriter: Callback, func: Function) -> Function:
    """Replace each match in a function by `rewriter(expr, matches)`, until none is left.

    `matches` has the value that each part of the pattern matched. Return `expr` to decline.
    """
    return ExprPatternRewriter(pattern, rewriter)(func)


def rewrite_bindings(
    ctx: PatternContext,
    rewriter: Callable[[dict[DFPattern, Var], dict[Var, Expr]], Mapping[Var, Expr]],
    func: Function,
) -> Function:
    """Rewrite each match of a graph pattern, until none is left.

    `rewriter(matches, values)` gets the variable of each pattern and the value of each variable,
    and returns the new values of some variables.
    """
    if not isinstance(ctx, PatternContext):
        remedy = "use `rewrite_call` for the pattern of an expression"
        raise KindError(f"expected a PatternContext, got {type(ctx).__name__}", remedy)
    check_callback(rewriter, "the rewriter", "matches", "values")

    def propose(run: Sequence[Binding]) -> dict[Id, Expr]:
        values = {binding.var: binding.value for binding in run}
        replacements: dict[Id, Expr] = {}
        for matched in GraphSearch(ctx._edges, ctx._constraints, run).matches():
            if not isinstance(returned := rewriter(matched, values), Mapping | None):
                remedy = "return a dict from variables to their new values"
                raise KindError(f"the rewriter returned {type(returned).__name__}", remedy)
            proposed = {
                var: convert_to_expr(value)
                for var, value in (returned or {}).items()
                if value is not var and value is not values.get(var)
            }
            for var in proposed.keys() - values.keys():
                remedy = "give new values only to variables that are bound there"
                raise ArgumentError(f"`{var}` is not bound in the block that matched", remedy)
            if not any(var.vid in replacements for var in proposed):
                replacements |= {var.vid: value for var, value in proposed.items()}
        return replacements

    return rewrite_until_settled(as_function(func), propose, None)


class _FieldIndex:
    """The bindings that match one field on their own, by what each part of the field matched."""

    def __init__(self) -> None:
        self._all: list[Binding] = []
        self._by_part: dict[tuple[DFPattern, Expr], list[Binding]] = {}
        self._parts: set[DFPattern] = set()  # Those in every match: not the arms of a `|`.

    def add(self, binding: Binding, ways: Sequence[Match]) -> None:
        for found in ways:
            self._parts = self._parts & found.exprs.keys() if self._parts else set(found.exprs)
        for key in {item for found in ways for item in found.exprs.items()}:
            self._by_part.setdefault(key, []).append(binding)
        self._all += [binding] if ways else []

    def candidates(self, found: Match) -> list[Binding]:
        """Bindings among which are all that agree with `found`."""
        shared = self._parts & found.exprs.keys()
        lists = (self._by_part.get((part, found.exprs[part]), []) for part in shared)
        return min(lists, key=len, default=self._all)


class _TupleSearch:
    """Completes each binding with the nearest earlier ones that agree on the shared patterns."""

    def __init__(
        self, patterns: Sequence[DFPattern], bindings: Sequence[Binding], matcher: Matcher
    ) -> None:
        self._patterns = patterns
        self._matcher = matcher
        self._bindings = bindings
        self._position = {binding.var.vid: index for index, binding in enumerate(bindings)}
        self._inputs = {binding.var.vid: uses(binding.value) for binding in bindings}
        self._taken: set[Id] = set()
        self._seen = [_FieldIndex() for _ in patterns]

    def matches(self) -> Iterator[tuple[list[Binding], Match]]:
        """A different binding for each field, leaving out those that `take` has been given."""
        fields = range(len(self._patterns))
        for last in self._bindings:
            if not isinstance(last, VarBinding) or isinstance(last.value, Var):
                continue
            alone = [list(self._matcher.matches(field, last.value)) for field in self._patterns]
            for field in reversed(fields):
                for found in alone[field]:
                    for chosen, complete in self._complete({field: last}, found):
                        yield [chosen[index] for index in fields], complete
            for seen, ways in zip(self._seen, alone, strict=True):
                seen.add(last, ways)

    def _complete(
        self, chosen: dict[int, Binding], found: Match
    ) -> Iterator[tuple[dict[int, Binding], Match]]:
        field = max(set(range(len(self._patterns))) - chosen.keys(), default=None)
        if field is None:
            if found.is_settled() and not self._has_taken(chosen.values()):
                yield chosen, found
            return
        for binding in reversed(self._seen[field].candidates(found)):
            if self._has_taken(chosen.values()):
                return
            if binding.var.vid not in self._taken and binding not in chosen.values():
                for extended in self._matcher.matches(self._patterns[field], binding.value, found):
                    yield from self._complete({**chosen, field: binding}, extended)

    def _has_taken(self, bindings: Iterable[Binding]) -> bool:
        return any(binding.var.vid in self._taken for binding in bindings)

    def take(self, chosen: Sequence[Binding], inputs: list[Var]) -> bool:
        """Claim bindings to compute from `inputs`, unless one of those is computed from them."""
        outputs = {binding.var.vid for binding in chosen}
        start = min(self._position[vid] for vid in outputs)
        pending, visited = [var.vid for var in inputs], set()
        while pending:
            vid = pending.pop()
            if vid in outputs:
                return False
            # What comes before all the outputs cannot need them, unless it is being replaced too.
            if vid not in visited and (self._position.get(vid, -1) > start or vid in self._taken):
                visited.add(vid)
                pending += (var.vid for var in self._inputs[vid])
        self._taken |= outputs
        self._inputs |= dict.fromkeys(outputs, inputs)
        return True
