"""Planning which tensors of a block share a storage."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from rx.analysis import Aliases
from rx.arith import Dim
from rx.core import Binding, Call, Function, Id, PrimValue, Rewriter, StringImm, Var
from rx.ir import IRModule
from rx.ir.transform import Pass, PassInfo
from rx.transform._lifetimes import Lifetime, Timeline, timelines_of
from rx.transform._memory import emit_storage, known_dims, placed_in, placement
from rx.transform._pass import alias_aware_pass
from rx.transform._size_bounds import SizeBounds

_PLAN_OUTPUTS = "relax.memory_plan_dynamic_func_output"
_WIDEST_MISMATCH = 16  # A tensor takes no storage that is further from its size than this factor.


def StaticPlanBlockMemory() -> Pass:
    """Place the tensors that stay inside their block in storages, reusing those that are free.

    The function's "tir_var_upper_bound" turns symbolic sizes into constant ones.
    """

    def plan(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        bounds = SizeBounds(func)
        plans_outputs = bool(func.attrs.get(_PLAN_OUTPUTS))
        storages: dict[Id, _Storage] = {}
        for timeline in timelines_of(func, aliases):
            storages |= _assign(timeline, bounds, plans_outputs)
        if _PLAN_OUTPUTS in func.attrs:
            func = func.without_attr(_PLAN_OUTPUTS)
        return _Placer(mod, storages).rewrite(func) if storages else func

    return alias_aware_pass(plan, PassInfo(0, "StaticPlanBlockMemory"))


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


def _assign(timeline: Timeline, bounds: SizeBounds, plans_outputs: bool) -> dict[Id, _Storage]:
    pools: dict[Hashable, _Pool] = defaultdict(_Pool)
    storages: dict[Id, _Storage] = {}

    def place(tensor: Lifetime) -> None:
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
