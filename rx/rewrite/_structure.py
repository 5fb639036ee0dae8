"""Rearranging the bindings of a function in ways that change no StructInfo."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from rx.core import Binding, BindingBlock, Function, If, SeqExpr, keep_if_same, merge_blocks
from rx.ir import Steps, set_field, trampoline

Block = TypeVar("Block", bound=BindingBlock)
BlockChange: TypeAlias = Callable[[Sequence[BindingBlock]], Iterable[BindingBlock]]


def with_parts(node: Any, **parts: Any) -> Any:
    """An expression with some parts replaced by others that have the same StructInfo."""
    if all(getattr(node, name) is part for name, part in parts.items()):
        return node
    node, sinfo = node._replace(**parts), node.struct_info_
    set_field(node, "struct_info_", sinfo)
    return node


def with_bindings(block: Block, bindings: Sequence[Binding]) -> Block:
    is_same = keep_if_same(block.bindings, bindings) is block.bindings
    return block if is_same else type(block)(bindings, block.span)


def with_blocks(seq: SeqExpr, blocks: Iterable[BindingBlock]) -> SeqExpr:
    return with_parts(seq, blocks=keep_if_same(seq.blocks, merge_blocks(blocks)))  # type: ignore[no-any-return]


def with_sequences(binding: Binding, change: Callable[[SeqExpr], Steps[SeqExpr]]) -> Steps[Binding]:
    """A binding of a function or an `if`, with its body or each of its branches changed."""
    names = ("body",) if isinstance(binding.value, Function) else ("true_branch", "false_branch")
    parts = {}
    for name in names:
        parts[name] = yield change(getattr(binding.value, name))
    value = with_parts(binding.value, **parts)
    return binding if value is binding.value else binding._replace(value=value)


def map_blocks(func: Function, change: BlockChange) -> Function:
    """Replace the blocks of a function's body, and first those of every sequence inside it."""

    def sequence(seq: SeqExpr) -> Steps[SeqExpr]:
        blocks = []
        for block in seq.blocks:
            bindings = list(block.bindings)
            for index, binding in enumerate(bindings):
                if isinstance(binding.value, (If, Function)):
                    bindings[index] = yield with_sequences(binding, sequence)
            blocks.append(with_bindings(block, bindings))
        return with_blocks(seq, change(blocks))

    return with_parts(func, body=trampoline(sequence(func.body)))  # type: ignore[no-any-return]
