"""The search for several bindings that together match the fields of a tuple pattern."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rx.analysis import uses
from rx.core import Binding, Expr, Id, Var, VarBinding
from rx.dpl._matcher import Match, Matcher
from rx.dpl._pattern import DFPattern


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


class TupleSearch:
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
