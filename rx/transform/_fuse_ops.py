"""Grouping kernel calls that can run as one.

A binding joins its post-dominator, the nearest binding through which all its uses flow, together
with everything between the two. So each group has one output, and no value is computed twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from rx.analysis import Aliases, input_count, prerequisites
from rx.core import Binding, DataflowVar, Expr, Function, Id, TupleGetItem, Var
from rx.ir import INT64, IRModule, exact_number
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.op import Fusion
from rx.transform._outline import (
    DisjointSets,
    Group,
    kernel_called_by,
    movable,
    outline_groups,
    unfused_functions,
)
from rx.transform._pass import StandardModulePass

_DEFAULT_MAX_DEPTH = 256


@makes_pass
def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Move each group of fusable `call_tir`s in a dataflow block into a "Primitive" function.

    It follows the kernels' "op_pattern". Level 0 fuses nothing, and -1 takes the `PassContext`'s
    level. That context's "relax.FuseOps.max_depth" bounds the bindings in a group.
    """
    return fuser(exact_number(fuse_opt_level, INT64, "`fuse_opt_level`"), with_operands=False)


def fuser(fuse_opt_level: int, with_operands: bool) -> Pass:
    """`with_operands`: What only computes an operand of a product or reduction joins it too."""

    def fuse(mod: IRModule, context: PassContext) -> IRModule:
        if (context.opt_level if fuse_opt_level == -1 else fuse_opt_level) == 0:
            return mod
        max_depth = context.config.get("relax.FuseOps.max_depth", _DEFAULT_MAX_DEPTH)
        max_depth = exact_number(max_depth, INT64, "the setting `max_depth`")
        partition = partial(_partition, mod, Aliases(mod.by_name), max_depth, with_operands)
        return outline_groups(mod, unfused_functions(mod), partition)

    return StandardModulePass(fuse, PassInfo(0, "FuseOps"))


def _partition(
    mod: IRModule,
    aliases: Aliases,
    max_depth: int,
    with_operands: bool,
    func: Function,
    bindings: Sequence[Binding],
) -> list[Group]:
    weights = {param.vid for param in func.params[input_count(func) :]}
    kinds = [
        _kind(binding.value, mod, weights) if is_movable else Fusion.OPAQUE
        for binding, is_movable in zip(bindings, movable(bindings), strict=True)
    ]
    return [
        Group(positions, {})
        for positions in _Graph(bindings, aliases, kinds, max_depth)
        .fused(with_operands)
        .members()
        .values()
        if len(positions) > 1 and any(kernel_called_by(bindings[p].value) for p in positions)
    ]


def _kind(value: Expr, mod: IRModule, weights: set[Id]) -> int:
    if isinstance(value, TupleGetItem):
        # A field of the packed weights is a weight, and is not worth a place in a kernel.
        is_weight = isinstance(value.tuple_value, Var) and value.tuple_value.vid in weights
        return Fusion.OPAQUE if is_weight else Fusion.INJECTIVE
    kernel = kernel_called_by(value)
    if kernel is None:
        return Fusion.OPAQUE
    return int(mod[kernel].attrs.get("op_pattern", Fusion.OPAQUE))


class _Graph:
    """The bindings of a block by position, with their users and their post-dominators."""

    def __init__(
        self, bindings: Sequence[Binding], aliases: Aliases, kinds: list[int], max_depth: int
    ) -> None:
        self._kinds = kinds  # At the root of a set, the kind of the whole set.
        self._max_depth = max_depth
        self._sets = DisjointSets(len(bindings))
        self._users: list[list[int]] = [[] for _ in bindings]
        # A write counts as a user of the reads before it, so that fusion cannot delay one past it.
        for position, earlier in enumerate(prerequisites(bindings, aliases)):
            for other in set(earlier):
                self._users[other].append(position)

        # The post-dominator of each binding that could fuse, and the highest kind on the way.
        self._dominators: dict[int, tuple[int, int]] = {}
        for position in reversed(range(len(bindings))):
            is_local = isinstance(bindings[position].var, DataflowVar)
            if is_local and kinds[position] < Fusion.OPAQUE and self._users[position]:
                self._find_dominator(position)

    def _find_dominator(self, position: int) -> None:
        """Advance the earliest user to its own dominator, until all have met."""
        frontier = set(self._users[position])
        kind = max(self._kinds[user] for user in frontier)
        for _ in range(self._max_depth):
            if len(frontier) == 1:
                self._dominators[position] = frontier.pop(), kind
                return
            earliest = min(frontier)
            if earliest not in self._dominators:
                return
            dominator, on_the_way = self._dominators[earliest]
            frontier.remove(earliest)
            frontier.add(dominator)
            kind = max(kind, on_the_way)

    def fused(self, with_operands: bool) -> DisjointSets:
        # Injective bindings wait for the second sweep, so that a matmul gets its epilogue first.
        for is_first_sweep in (True, False):
            for position, (sink, on_the_way) in reversed(self._dominators.items()):
                kind = self._kinds[position]
                if kind == Fusion.TAKES_EPILOGUE:
                    if is_first_sweep and on_the_way == Fusion.ELEMENTWISE:
                        self._try_fusing(position, sink, Fusion.BROADCAST, Fusion.BROADCAST)
                elif kind <= Fusion.BROADCAST:
                    if on_the_way <= Fusion.REDUCTION:
                        self._try_fusing(position, sink, Fusion.INJECTIVE, Fusion.TAKES_EPILOGUE)
                elif kind == Fusion.INJECTIVE and not is_first_sweep:
                    self._try_fusing(position, sink, Fusion.INJECTIVE, Fusion.INJECTIVE)
        for position, (sink, _) in self._dominators.items() if with_operands else ():
            if self._sets.root(position) == position and self._kinds[position] <= Fusion.INJECTIVE:
                self._try_fusing(position, sink, Fusion.INJECTIVE, Fusion.TAKES_EPILOGUE)
        return self._sets

    def _try_fusing(self, source: int, sink: int, highest_between: int, highest_sink: int) -> None:
        sets, kinds = self._sets, self._kinds
        target = sets.root(sink)
        if sets.root(source) == target or kinds[target] > highest_sink:
            return
        path, pending, size = {source}, [source], sets.sizes[target] + sets.sizes[source]
        while pending and size <= self._max_depth:
            for user in self._users[pending.pop()]:
                if user != sink and user not in path:
                    if kinds[sets.root(user)] > highest_between:
                        return
                    path.add(user)
                    pending.append(user)
                    size += sets.sizes[user]
        if size <= self._max_depth:
            if kinds[sets.root(source)] == Fusion.TAKES_EPILOGUE:
                kinds[target] = Fusion.TAKES_EPILOGUE
            for position in path:
                sets.merge(position, into=target)
