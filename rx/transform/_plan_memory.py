"""Planning which tensors of a block share a storage."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from math import inf
from typing import Any, TypeAlias

from rx.analysis import (
    Aliases,
    Memory,
    callee_and_arguments,
    calls_operator_with,
    collect_non_negative_expressions,
    known_dims,
    tir_vars_in_struct_info,
    uses,
)
from rx.arith import (
    POSITIVE_PART,
    Dim,
    Facts,
    as_claim,
    atoms,
    normal_form,
    product,
    terms_of,
    to_expr,
    variables_in,
)
from rx.core import (
    LOWER_BOUND,
    Binding,
    Call,
    Expr,
    ExternFunc,
    Function,
    Id,
    If,
    PrimValue,
    Rewriter,
    SeqExpr,
    StringImm,
    TupleStructInfo,
    Var,
    bounds_of,
    operator_name,
)
from rx.ir import IRModule, Op, Trait
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.runtime import filling
from rx.tir import PrimFunc
from rx.tir.analysis import Filling
from rx.transform._memory import ALLOC_TENSOR, emit_storage, placed_in, placement
from rx.transform._pass import StandardFunctionPass

_PLAN_OUTPUTS = "relax.memory_plan_dynamic_func_output"
_WIDEST_MISMATCH = 16  # A tensor takes no storage that is further from its size than this factor.
_LARGEST_SOUGHT = 2**31
_LARGEST_UNDECLARED = 1024  # The end of `x[:1000000]` bounds a size too, but far above its use.


@makes_pass
def StaticPlanBlockMemory() -> Pass:
    """Place the tensors that stay inside their block in storages, reusing those that are free.

    The function's "tir_var_upper_bound" turns symbolic sizes into constant ones.
    """

    def plan(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        bounds = _SizeBounds(func)
        plans_outputs = bool(func.attrs.get(_PLAN_OUTPUTS))
        storages: dict[Id, _Storage] = {}
        for timeline in _timelines_of(func, aliases):
            storages |= _assign(timeline, bounds, plans_outputs)
        if _PLAN_OUTPUTS in func.attrs:
            func = func.without_attr(_PLAN_OUTPUTS)
        return _Placer(mod, storages).rewrite(func) if storages else func

    return StandardFunctionPass(plan, PassInfo(0, "StaticPlanBlockMemory"))


class _Storage:
    def __init__(self, size: Dim, pool: _Pool) -> None:
        self.size = size  # In bytes.
        self.pool = pool
        self.var: Var | None = None


class _Pool:
    """The free storages of one dtype, device and scope."""

    def __init__(self) -> None:
        self._constant: list[_Storage] = []  # By size, and then by time of release.
        self._symbolic: dict[Dim, list[_Storage]] = defaultdict(list)

    def take(self, size: Dim) -> _Storage:
        """The smallest storage that is enough, or else the largest, enlarged, or else a new one."""
        if not isinstance(size, int):
            return self._symbolic[size].pop(0) if self._symbolic[size] else _Storage(size, self)
        free = self._constant
        place = bisect_left(free, size, key=_size_of)
        if place < len(free) and _size_of(free[place]) <= size * _WIDEST_MISMATCH:
            return free.pop(place)
        if place > 0 and _size_of(free[place - 1]) >= size // _WIDEST_MISMATCH:
            free[place - 1].size = size
            return free.pop(place - 1)
        return _Storage(size, self)

    def release(self, storage: _Storage) -> None:
        if isinstance(storage.size, int):
            insort(self._constant, storage, key=_size_of)
        else:
            self._symbolic[storage.size].append(storage)


def _size_of(storage: _Storage) -> int:
    assert isinstance(storage.size, int)
    return storage.size


def _pool_key(allocation: Call) -> Hashable:
    """What must agree for two tensors to share a storage."""
    device, scope = placement(allocation)
    return (
        allocation.struct_info.dtype,  # type: ignore[attr-defined]
        str(device.value) if isinstance(device, PrimValue) else device,
        scope.value if isinstance(scope, StringImm) else scope,
    )


def _assign(timeline: _Timeline, bounds: _SizeBounds, plans_outputs: bool) -> dict[Id, _Storage]:
    pools: dict[Hashable, _Pool] = defaultdict(_Pool)
    storages: dict[Id, _Storage] = {}

    def place(tensor: _Lifetime) -> None:
        sinfo: Any = tensor.allocation.struct_info
        dims = known_dims(sinfo)
        if dims is None or not sinfo.dtype:
            return
        size = bounds.most_elements(dims) * sinfo.dtype.itemsize
        if not tensor.escapes:
            pool = pools[_pool_key(tensor.allocation)]
            # What a kernel leaves unwritten must be zeros, as it is without a plan.
            storages[tensor.vid] = pool.take(size) if tensor.is_filled else _Storage(size, pool)
        elif plans_outputs and not all(isinstance(dim, int) for dim in dims):
            storages[tensor.vid] = _Storage(size, _Pool())

    for time, tensor in enumerate(timeline):
        if time == tensor.start:
            place(tensor)
        elif time == tensor.end and not tensor.escapes and tensor.vid in storages:
            storages[tensor.vid].pool.release(storages[tensor.vid])
    return storages


class _Placer(Rewriter):
    def __init__(self, mod: IRModule, storages: dict[Id, _Storage]) -> None:
        super().__init__(mod)
        self._storages = storages

    def new_value(self, binding: Binding) -> Any:
        call, storage = super().new_value(binding), self._storages.get(binding.var.vid)
        if storage is None:
            return call
        if storage.var is None:
            storage.var = emit_storage(self.builder_, call, storage.size, call.args[1])
        return self.builder_.normalize(placed_in(storage.var, call))


@dataclass(eq=False)
class _Lifetime:
    """One call of `R.builtin.alloc_tensor`. Times are places in its block's timeline."""

    vid: Id
    allocation: Call
    timeline: _Timeline
    start: int
    end: int = -1  # The last time that a kernel is given it.
    escapes: bool = False  # Whether it may be used where the timeline does not show it.
    is_filled: bool = True  # Whether its first kernel leaves nothing of the earlier contents.


_Timeline: TypeAlias = list[_Lifetime]  # An entry for each allocation and each use, in order.


def _timelines_of(func: Function, aliases: Aliases) -> list[_Timeline]:
    """A timeline for each block of a function, its branches and its local functions."""
    scanner = _Scanner(aliases)
    scanner.scan(func.body)
    return scanner.timelines


class _Scanner:
    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._tensors: dict[Memory, list[_Lifetime]] = defaultdict(list)
        self.timelines: list[_Timeline] = []

    def scan(self, seq: SeqExpr) -> None:
        for block in seq.blocks:
            timeline: _Timeline = []
            self.timelines.append(timeline)
            for binding in block.bindings:
                value = binding.value
                if isinstance(value, If):
                    self._let_escape(value.cond)
                    self.scan(value.true_branch)
                    self.scan(value.false_branch)
                elif isinstance(value, Function):
                    self.scan(value.body)
                elif isinstance(value, Call) and operator_name(value) == ALLOC_TENSOR:
                    timeline.append(_Lifetime(binding.var.vid, value, timeline, len(timeline)))
                    for memory in self._aliases.memory_of(binding.var):
                        self._tensors[memory].append(timeline[-1])
                elif isinstance(value, Call) and not calls_operator_with(Trait.VIEW, value):
                    self._call(value, timeline)
        self._let_escape(seq.body)

    def _call(self, call: Call, timeline: _Timeline) -> None:
        callee, args = callee_and_arguments(call, self._aliases.functions)
        is_direct = type(call.op) is not Op or operator_name(call) == "relax.vm.call_tir_dyn"
        if not (is_direct and isinstance(callee, (PrimFunc, ExternFunc))):
            self._let_escape(call)
            return
        for position, arg in enumerate(args):
            for tensor in self._held_by(arg):
                if tensor.timeline is not timeline:
                    tensor.escapes = True
                    continue
                if tensor.end < 0 and isinstance(callee, PrimFunc):
                    is_whole = arg.struct_info_ == tensor.allocation.struct_info
                    tensor.is_filled = is_whole and filling(callee, position) is Filling.WHOLE
                tensor.end = len(timeline)
                timeline.append(tensor)

    def _held_by(self, value: Expr) -> list[_Lifetime]:
        memories = (memory for var in uses(value) for memory in self._aliases.memory_of(var))
        held = (tensor for memory in memories for tensor in self._tensors[memory])
        return sorted(held, key=lambda tensor: tensor.start)

    def _let_escape(self, value: Expr) -> None:
        for tensor in self._held_by(value):
            tensor.escapes = True


class _SizeBounds:
    """What the signature and the "tir_var_..._bound" attributes of a function imply."""

    def __init__(self, func: Function) -> None:
        signature = TupleStructInfo(param.struct_info for param in func.params)
        self._facts = Facts(is_size=lambda var: False)
        self._known: dict[Dim, Dim] = {}
        for extent in collect_non_negative_expressions(signature):
            self._facts.assume(normal_form(extent) >= 0)
        bounds = bounds_of(func)
        caps = (bound.size for bound in bounds if bound.key != LOWER_BOUND)
        self._capped = {var for size in caps for var in variables_in(size)}
        for bound in bounds:
            self._facts.assume(as_claim(bound.condition))
        from_zero = {*func.attrs.get("tir_non_negative_var", ()), *(b.name for b in bounds)}
        from_zero -= {bound.name for bound in bounds if bound.key == LOWER_BOUND}
        for var in tir_vars_in_struct_info(signature):
            if var.name in from_zero:
                self._facts.assume(normal_form(var) >= 0)

    def most_elements(self, dims: Iterable[Dim]) -> Dim:
        """The most elements that a tensor can have. It is symbolic where no bound is declared."""
        return product(map(self._largest, dims))

    def _largest(self, dim: Dim) -> Dim:
        if dim not in self._known:
            constant = self._constant_bound(dim)
            is_declared = type(dim) is int or self._capped & {*variables_in(to_expr(dim))}
            if not is_declared and (constant or 0) > _LARGEST_UNDECLARED:
                constant = None
            self._known[dim] = self._symbolic_bound(dim) if constant is None else constant
        return self._known[dim]

    def _constant_bound(self, dim: Dim) -> int | None:
        _, high = self._facts.bounds(dim)
        if not any(atom.kind == POSITIVE_PART for atom in atoms(dim)):
            return None if high == inf else max(int(high), 0)
        # Intervals are loose around a minimum or a maximum, and the prover is not.
        if high == inf and not self._facts.proves(dim <= _LARGEST_SOUGHT):
            return None
        candidates = range(_LARGEST_SOUGHT if high == inf else max(int(high), 0))
        return bisect_left(candidates, True, key=lambda k: self._facts.proves(dim <= k))

    def _symbolic_bound(self, dim: Dim) -> Dim:
        """The dimension with each bounded factor at its largest, if it grows with every one."""
        terms = terms_of(dim)
        ranges = {atom: self._facts.bounds(atom.poly) for monomial in terms for atom in monomial}
        if any(c < 0 for m, c in terms.items() if m) or any(low < 0 for low, _ in ranges.values()):
            return dim
        largest = {a: a.poly if high == inf else int(high) for a, (_, high) in ranges.items()}
        return sum(c * product(largest[atom] for atom in m) for m, c in terms.items())
