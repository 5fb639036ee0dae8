"""The subscripts of `einsum`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from rx.ir import ArgumentError, count

Labels = list[str]  # One for each axis. The axes of "..." are "0", "1" and so on from the right.
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def einsum_terms(subscripts: str, operands: int) -> tuple[list[str], str]:
    """The term of each operand and of the output, with "." for an ellipsis."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    for term in (*inputs, output):
        if not _TERM.fullmatch(term):
            raise ArgumentError(f"{term!r} in {subscripts!r} must be letters and at most one '...'")
    if len(inputs) != operands:
        raise ArgumentError(
            f"{subscripts!r} is for {count(len(inputs), 'operand')}, but is given {operands}"
        )
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        output = "..." + "".join(once)
    for label in filter(str.isalpha, output):
        if label not in left or output.count(label) > 1:
            raise ArgumentError(
                f"the output's {label!r} in {subscripts!r} is repeated or in no input"
            )
    return [term.replace("...", ".") for term in inputs], output.replace("...", ".")


def _expanded(term: str, ndim: int) -> Labels:
    before, ellipsis, after = term.partition(".")
    hidden = ndim - len(before) - len(after) if ellipsis else 0
    return [*before, *map(str, reversed(range(hidden))), *after]


def einsum_labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    terms, output = einsum_terms(subscripts, len(ranks))
    inputs = list(map(_expanded, terms, ranks))
    hidden = {label for labels in inputs for label in labels if label.isdigit()}
    return inputs, _expanded(output, len(output) - 1 + len(hidden))


def einsum_steps(inputs: Sequence[Labels], output: Labels) -> Iterator[tuple[int, set[str]]]:
    """Each operand to multiply the first by, in turn, and the labels that are needed after it.

    The order decides where an infinity meets a zero or its opposite.
    """
    held, pending = set(inputs[0]), dict(enumerate(inputs[1:], 1))
    while pending:
        # The operand that shares the most axes comes next, which avoids outer products.
        chosen = max(pending, key=lambda i: len(held.intersection(pending[i])))
        held.update(pending.pop(chosen))
        held &= set(output).union(*pending.values())
        yield chosen, set(held)
