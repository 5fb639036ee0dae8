"""How much memory a function allocates, and how much of it is in use at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

from rx.analysis._aliases import callee_and_arguments
from rx.analysis._effects import calls_operator_with
from rx.analysis._flops import in_callers_terms, sizes_passed
from rx.analysis._interface import described_leaves
from rx.analysis._variables import bindings_in, named_functions, uses
from rx.arith import VARIABLE, Atom, Dim, atoms, product, replace, terms_of
from rx.core import (
    Binding,
    Call,
    Function,
    Id,
    If,
    SeqExpr,
    StructInfo,
    TensorStructInfo,
    Var,
    bindings_of,
    operator_name,
)
from rx.ir import BaseFunc, IRModule, Trait, count

__all__ = ["estimate_memory_usage"]

_LONGEST_FORMULA = 170
_STORAGES = "relax.memory.alloc_storage", "relax.vm.alloc_storage"
_IN_STORAGE = "relax.memory.alloc_tensor", "relax.vm.alloc_tensor"


def estimate_memory_usage(mod: IRModule | Function) -> str:
    """A report on each function's allocations, with and without its memory plan, and their peak.

    The sums are of all that the function's own calls allocate, whichever branch they are in.
    """
    functions = mod.by_name if isinstance(mod, IRModule) else {}
    reports = (_report(name or "main", func, functions) for name, func in named_functions(mod))
    return "".join(["Memory usage estimation:\n", *reports])


def _report(name: str, func: Function, functions: Mapping[str, BaseFunc]) -> str:
    unplanned: list[Dim | None] = []
    planned: list[Dim | None] = []
    for binding in bindings_in(func):
        planned += (allocated := _allocated(binding))
        if operator_name(binding.value) in _IN_STORAGE:
            unplanned.append(bytes_of(binding.var.struct_info))
        elif operator_name(binding.value) not in _STORAGES:
            unplanned += allocated
    return (
        f"- Function {name}:\n"
        f" * Unplanned: {_sum_text(unplanned)}.\n"
        f" * Planned: {_sum_text(planned)}.\n"
        f" * Peak: {peak_memory(func, functions)}.\n"
    )


def _sum_text(sizes: list[Dim | None]) -> str:
    known = [size for size in sizes if size is not None]
    unknown = f", and {len(sizes) - len(known)} of unknown size" if None in sizes else ""
    return f"{amount(sum(known))} bytes in {count(len(known), 'allocation')}{unknown}"


def amount(*candidates: Dim) -> str:
    """The text of a count, or of the greatest of several."""
    texts = ", ".join(map(_formula, candidates))
    if len(texts) <= _LONGEST_FORMULA:
        return f"max({texts})" if candidates[1:] else texts
    used = sorted({atom for each in candidates for atom in atoms(each) if atom.kind == VARIABLE})
    return f"(a formula in {first_few([atom.source.name for atom in used])})"


def first_few(texts: Sequence[str]) -> str:
    return ", ".join(texts[:3]) + f" and {len(texts) - 3} more" * (len(texts) > 3)


def _formula(number: Dim) -> str:
    """A count as it is easiest to read: `n * (1,024 * n + 3)`."""
    terms = terms_of(number)
    if isinstance(number, int) or any(atom.args for atom in atoms(number)):
        return f"{number:,}" if isinstance(number, int) else str(number)
    shared = reduce(and_, map(Counter, terms)) if len(terms) > 1 else Counter()

    def powers(factors: Counter[Atom]) -> list[str]:
        return [f"{atom.poly}{f'**{n}' * (n > 1)}" for atom, n in factors.items()]

    def term(monomial: tuple[Atom, ...]) -> str:
        factors = powers(Counter(monomial) - shared)
        return " * ".join([f"{terms[monomial]:,}"] * (terms[monomial] != 1) + factors) or "1"

    text = " + ".join(map(term, sorted(terms, key=len, reverse=True))).replace("+ -", "- ")
    return " * ".join([*powers(shared), f"({text})"]) if shared else text


def elements_of(sinfo: Any) -> Dim | None:
    dims = sinfo._normal_dims()
    return None if dims is None or None in dims else product(dims)


def bytes_of(tensor: Any) -> Dim | None:
    elements = elements_of(tensor)
    return None if elements is None or not tensor.dtype else elements * tensor.dtype.itemsize


def tensors_in(sinfo: StructInfo) -> list[TensorStructInfo]:
    return [leaf for leaf in described_leaves(sinfo) if isinstance(leaf, TensorStructInfo)]


def _shares_operands(binding: Binding) -> bool:
    value = binding.value
    if type(value) is not Call:
        return not isinstance(value, If)
    is_in_place = max((value.attrs or {}).get("inplace_indices", [-1])) >= 0
    is_view = calls_operator_with(Trait.VIEW, value) or operator_name(binding.value) in _IN_STORAGE
    return is_in_place or is_view


def _allocated(binding: Binding) -> list[Dim | None]:
    """The bytes of each new tensor or storage that a call gives."""
    call = binding.value
    if type(call) is not Call:
        return []
    if operator_name(binding.value) in _STORAGES:
        return [elements_of(call.args[0].struct_info)]
    sizes = list(map(bytes_of, tensors_in(binding.var.struct_info)))
    if reused := (call.attrs or {}).get("inplace_indices"):
        return [size for size, index in zip(sizes, reused, strict=False) if index < 0]
    return [] if _shares_operands(binding) else sizes


class Peak(NamedTuple):
    """The most bytes in use at once are the greatest of the candidates, which the sizes decide."""

    candidates: Sequence[Dim]
    unknown: int  # How many values of unknown size are left out.

    def __str__(self) -> str:
        text = f"{amount(*self.candidates)} bytes"
        if not self.unknown:
            return text
        left_out = f"{count(self.unknown, 'value')} of unknown size"
        return f"{text}, and {left_out}" if any(self.candidates) else f"unknown, with {left_out}"


def peak_memory(func: Function, functions: Mapping[str, BaseFunc]) -> Peak:
    """The peak of what calls give, if each value is freed after its last use and views are free."""
    return _Timeline(functions).peak(func)


class _Timeline:
    def __init__(self, functions: Mapping[str, BaseFunc]) -> None:
        self._functions = functions
        self._peaks: dict[int, Peak] = {}

    def peak(self, func: Function) -> Peak:
        if id(func) not in self._peaks:
            self._peaks[id(func)] = Peak([0], unknown=1)  # What a recursive call finds.
            self._peaks[id(func)] = self._of_sequence(func.body)
        return self._peaks[id(func)]

    def _of_sequence(self, seq: SeqExpr) -> Peak:
        bindings = bindings_of(seq)
        owners: dict[Id, set[int]] = {}  # The positions of the bindings whose memory each holds.
        last_use = list(range(len(bindings)))
        for position, binding in enumerate(bindings):
            read = set().union(*(owners.get(var.vid, ()) for var in uses(binding.value)))
            owners[binding.var.vid] = {position, *(read if _shares_operands(binding) else ())}
            for owner in read:
                last_use[owner] = position
        for owner in set().union(*(owners.get(var.vid, ()) for var in uses(seq.body))):
            last_use[owner] = len(bindings)
        freed: list[Dim] = [0] * (len(bindings) + 1)
        live: Dim = 0
        moments, unknown = [live], 0
        for position, binding in enumerate(bindings):
            sizes, inner = _allocated(binding), list(self._peaks_inside(binding))
            if isinstance(binding.value, If):
                sizes = list(map(bytes_of, tensors_in(binding.var.struct_info)))
            moments += (live + candidate for peak in inner for candidate in peak.candidates)
            unknown += sizes.count(None) + sum(peak.unknown for peak in inner)
            size = sum(size for size in sizes if size is not None)
            moments.append(live + size)
            freed[last_use[position]] += size
            live += size - freed[position]
        return Peak(greatest(moments), unknown)

    def _peaks_inside(self, binding: Binding) -> Iterator[Peak]:
        value = binding.value
        if isinstance(value, If):
            yield from map(self._of_sequence, (value.true_branch, value.false_branch))
        callee, args = callee_and_arguments(value, self._functions)
        if isinstance(callee, Function):
            sizes = sizes_passed(*([x.struct_info for x in xs] for xs in (callee.params, args)))
            peak = self.peak(callee)
            passed = [in_callers_terms(candidate, sizes) for candidate in peak.candidates]
            yield Peak([p for p in passed if p is not None], peak.unknown + (None in passed))
        elif isinstance(callee, Var):
            yield Peak([], unknown=1)


def greatest(amounts: Iterable[Dim]) -> list[Dim]:
    """The amounts, without those that another plainly reaches at all sizes from 1."""
    kept: list[Dim] = []
    for each in dict.fromkeys(amounts):
        if not any(_reaches(other, each) for other in kept):
            kept = [*(other for other in kept if not _reaches(each, other)), each]
    return kept


def _reaches(a: Dim, b: Dim) -> bool:
    from_one = {atom: atom.poly + 1 for atom in atoms(a - b) if atom.kind == VARIABLE}
    return min(terms_of(replace(a - b, from_one)).values(), default=0) >= 0
