"""Which bindings must come before which, for passes that reorder them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rx.analysis._effects import overwritten_by
from rx.analysis._symbolic import mentioned_symbolic_vars
from rx.analysis._variables import needs
from rx.arith._expr import Var as ScalarVar
from rx.core._expr import Binding, Id, MatchCast, Var
from rx.core._lattice import definable_variables


def prerequisites(
    bindings: Sequence[Binding], known_sizes: Iterable[ScalarVar] = ()
) -> list[list[int]]:
    """For each of some pure bindings, the positions of those that must run before it.

    They define the variables and dimensions that it uses, or share memory that one overwrites.
    """
    position_of = {binding.var.vid: position for position, binding in enumerate(bindings)}
    known = set(known_sizes)
    definer_of: dict[ScalarVar, int] = {}
    owner: dict[Id, Id] = {}  # For another name of a value, its first one.
    readers: dict[Id, list[int]] = {}
    writer: dict[Id, int] = {}
    found = []
    for position, binding in enumerate(bindings):
        used = [var.vid for var in needs(binding)]
        earlier = [position_of[vid] for vid in used if vid in position_of]
        if definer_of:
            earlier += (definer_of[v] for v in mentioned_symbolic_vars(binding) if v in definer_of)
        if isinstance(binding, MatchCast):
            for size in definable_variables([binding.struct_info]):
                if size not in known:
                    definer_of.setdefault(size, position)
        if isinstance(source := binding.value, Var):
            owner[binding.var.vid] = owner.get(source.vid, source.vid)
        read = [owner.get(vid, vid) for vid in used]
        earlier += (writer[vid] for vid in read if vid in writer)
        for var in overwritten_by(binding.value):
            written = owner.get(var.vid, var.vid)
            earlier += readers.pop(written, ())
            writer[written] = position
        for vid in read:
            readers.setdefault(vid, []).append(position)
        found.append([other for other in earlier if other != position])
    return found
