"""Which bindings must come before which, for passes that reorder them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rx.analysis._aliases import Aliases, Memory
from rx.analysis._symbolic import mentioned_symbolic_vars
from rx.analysis._variables import needs
from rx.arith.nodes import Var as ScalarVar
from rx.core import Binding, MatchCast, definable_variables


def prerequisites(
    bindings: Sequence[Binding], aliases: Aliases, known_sizes: Iterable[ScalarVar] = ()
) -> list[list[int]]:
    """For each of some pure bindings, the positions of those that must run before it.

    They define the variables and dimensions that it uses, or share memory that one overwrites.
    """
    position_of = {binding.var.vid: position for position, binding in enumerate(bindings)}
    known = set(known_sizes)
    definer_of: dict[ScalarVar, int] = {}
    readers: dict[Memory, list[int]] = {}
    writer: dict[Memory, int] = {}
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
        if touched := aliases.touched_by(binding.value):
            earlier += sorted(writer[memory] for memory in touched if memory in writer)
            for memory in touched:
                readers.setdefault(memory, []).append(position)
            written = touched & aliases.written_by(binding.value)
            earlier += sorted(other for memory in written for other in readers.pop(memory))
            writer.update(dict.fromkeys(written, position))
        found.append([other for other in earlier if other != position])
    return found
