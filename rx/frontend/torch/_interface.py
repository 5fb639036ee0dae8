"""How a model is called: the names of its nested inputs and results, and the guards on them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

Path: TypeAlias = tuple[Any, ...]
Tree: TypeAlias = "dict[Any, Tree] | None"  # A leaf is None.


class Interface(NamedTuple):
    inputs: list[Path]  # Each starts with the name of an argument.
    outputs: list[Path]
    guards: list[str]  # Python text, which is never executed.

    @staticmethod
    def of(program: Any) -> Interface:
        """`read_archive` leaves it beside the graph, out of PyTorch's reach."""
        if stored := program.graph_module.meta.get(Interface):
            return stored  # type: ignore[no-any-return]
        call = program.module_call_graph[0].signature
        in_tree, out_tree = _tree(call.in_spec), _tree(call.out_spec)
        return Interface.from_trees(in_tree, call.forward_arg_names, out_tree, program._guards_code)

    @staticmethod
    def from_trees(inputs: Any, names: Any, outputs: Tree, guards: list[str]) -> Interface:
        arguments = [*inputs[0].values(), *inputs[1].values()]  # By position, and by name.
        named = dict(zip(names or range(len(arguments)), arguments, strict=True))
        return Interface(_paths(named), _paths(outputs), guards)


def branches(context: Any, children: list[Tree]) -> Tree:
    """The children of a `TreeSpec` by what its context calls them, or else by position."""
    keys = context
    if isinstance(context, list):
        # A dataclass and a `defaultdict` have their keys in a list within the context.
        keys = next((item for item in context if isinstance(item, list)), context)
    is_named = isinstance(keys, (list, tuple)) and len(keys) == len(children)
    is_named = is_named and all(isinstance(key, Hashable) for key in keys)
    return dict(zip(keys, children, strict=True) if is_named else enumerate(children))


def _tree(spec: Any) -> Tree:
    if spec.is_leaf():
        return None
    context = getattr(spec.context or spec.type, "__match_args__", spec.context)  # Named tuples.
    return branches(context, list(map(_tree, spec.children())))


def _paths(tree: Tree) -> list[Path]:
    if tree is None:
        return [()]
    return [(key, *path) for key, child in tree.items() for path in _paths(child)]


def has_names(paths: Iterable[Path]) -> bool:
    return any(isinstance(key, str) for path in paths for key in path)


def output_name(path: Path) -> str:
    """Such as "logits", "hidden_states.2", or "output_0" where there is only a position."""
    first, *rest = path or (0,)
    return ".".join(map(str, [first if isinstance(first, str) else f"output_{first}", *rest]))


def distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)
