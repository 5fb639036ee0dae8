"""Putting the bindings of dataflow blocks in a chosen order."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence

from rx.analysis import Aliases, bindings_in, needs, prerequisites, uses, walk
from rx.core import BindingBlock, DataflowBlock, Function, definable_variables
from rx.ir import ArgumentError, IRModule
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.rewrite import map_blocks, with_bindings
from rx.transform._pass import StandardFunctionPass

_INPUT, _OUTPUT = "input", "output"
Edges = defaultdict[Hashable, list[Hashable]]


@makes_pass
def TopologicalSort(order: str = "depth-first", direction: str = "from-inputs") -> Pass:
    """Sort dataflow blocks "depth-first" or "breadth-first", "from-inputs" or "from-outputs"."""
    for name, given, allowed in (
        ("order", order, ("depth-first", "breadth-first")),
        ("direction", direction, ("from-inputs", "from-outputs")),
    ):
        if given not in allowed:
            raise ArgumentError(f"`{name}` must be {allowed[0]!r} or {allowed[1]!r}, not {given!r}")

    def sort(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        upstream, downstream = _dependencies(func, aliases)
        is_deep = order == "depth-first"
        if direction == "from-inputs":
            nodes = list(_traverse(_INPUT, downstream, upstream, is_deep))
        else:
            nodes = list(_traverse(_OUTPUT, upstream, downstream, is_deep))[::-1]
        rank = {node: position for position, node in enumerate(nodes)}

        def reorder(blocks: Sequence[BindingBlock]) -> Iterator[BindingBlock]:
            for block in blocks:
                if isinstance(block, DataflowBlock):
                    yield with_bindings(
                        block, sorted(block.bindings, key=lambda b: rank[b.var.vid])
                    )
                else:
                    yield block

        return map_blocks(func, reorder)

    return StandardFunctionPass(sort, PassInfo(0, "TopologicalSort"))


def _dependencies(func: Function, aliases: Aliases) -> tuple[Edges, Edges]:
    """What each variable needs and what needs it. Every path runs from `_INPUT` to `_OUTPUT`."""
    upstream: Edges = defaultdict(list, {param.vid: [_INPUT] for param in func.params})
    known_sizes = definable_variables(param.struct_info for param in func.params)
    within_block = {
        binding.var.vid: [block.bindings[position].var.vid for position in earlier]
        for block in walk(func)
        if isinstance(block, DataflowBlock)
        for binding, earlier in zip(
            block.bindings, prerequisites(block.bindings, aliases, known_sizes), strict=True
        )
    }
    for binding in bindings_in(func):
        # Operands go first, since their order breaks ties. Those not seen yet are its own locals.
        operands = [var.vid for var in needs(binding) if var.vid in upstream]
        upstream[binding.var.vid] = [*operands, *within_block.get(binding.var.vid, ())] or [_INPUT]
    results = [var.vid for var in uses(func.body.body)]
    used = {node for nodes in upstream.values() for node in nodes}
    upstream[_OUTPUT] = results + [node for node in upstream if node not in used] or [_INPUT]

    downstream: Edges = defaultdict(list)
    for node, nodes in upstream.items():
        upstream[node] = list(dict.fromkeys(nodes))
        for source in upstream[node]:
            downstream[source].append(node)
    return upstream, downstream


def _traverse(start: Hashable, ahead: Edges, behind: Edges, is_deep: bool) -> Iterator[Hashable]:
    waiting_for = {node: len(nodes) for node, nodes in behind.items()}
    ready = deque([start])
    while ready:
        node = ready.pop() if is_deep else ready.popleft()
        yield node
        is_reversed = is_deep and start == _INPUT  # So that the stack gives ties in order.
        for follower in reversed(ahead[node]) if is_reversed else ahead[node]:
            waiting_for[follower] -= 1
            if not waiting_for[follower]:
                ready.append(follower)
