"""Assertions about passes, printing, results and expected scripts."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rx import transform as passes
from rx.analysis import well_formed
from rx.ir import (
    ArgumentError,
    BaseFunc,
    Error,
    FailedAssertionError,
    IRModule,
    KindError,
    MismatchError,
    Node,
    assert_structural_equal,
    check_callback,
    structural_equal,
)
from rx.script import from_source
from rx.storage import replacing
from rx.testing._update import UPDATE_VARIABLE
from rx.verify import (
    CannotCheck,
    Options,
    as_module,
    both_runnable,
    first_difference,
    prove,
    runnable,
)

__all__ = [
    "assert_equivalent",
    "assert_matches_file",
    "assert_round_trip",
    "assert_same_results",
    "assert_transforms",
]

Program = IRModule | BaseFunc


def assert_transforms(
    transform: Callable[[IRModule], IRModule], before: Program, expected: Program
) -> None:
    """Assert that a pass turns `before` into `expected`, and that the result is well formed.

    Lone functions are compared without their names.
    """
    __tracebackhide__ = True
    if getattr(passes, name := getattr(transform, "__name__", ""), None) is transform:
        raise KindError(f"`{name}` is not a pass", f"give an instance: `{name}()`")
    check_callback(transform, "what is no pass", "module")
    after = transform(as_module(before))
    if not isinstance(after, IRModule):
        raise KindError(
            f"the pass returned a {type(after).__name__}, not a module",
            "give an instance, such as `FoldConstant()`",
        )
    well_formed(after)
    if isinstance(expected, IRModule):
        assert_structural_equal(after, expected)
    else:
        as_module(expected)  # It must be a function.
        actual, symbol = after["main"], expected.attrs.get("global_symbol")
        actual = (
            actual.with_attr("global_symbol", symbol)
            if symbol
            else actual.without_attr("global_symbol")
        )
        assert_structural_equal(actual, expected)


def assert_round_trip(node: Program) -> None:
    """Assert that the script of a function or module parses back to an equal one."""
    __tracebackhide__ = True
    if not isinstance(node, Node):
        raise KindError(f"expected a function or a module, not a {type(node).__name__}")
    assert_structural_equal(from_source(node.script()), node)


def assert_same_results(
    actual: Program,
    expected: Program | Callable[..., Any],
    *,
    entry: str = "main",
    sizes: Sequence[int] | None = None,
    seed: int = 0,
    tolerance: float = 0.0,
    trials: int | None = None,
    inputs: Any = None,
    aggregate_error: float | None = None,
    derive: Callable[..., Sequence[Any]] | None = None,
) -> None:
    """Assert that a program or kernel computes what another does, or a Python function of arrays.

    The options are those of `rx.transform.verifying`.
    """
    __tracebackhide__ = True
    options = Options(sizes, seed, tolerance, trials, inputs, aggregate_error, derive)
    before: Any = expected
    if callable(expected) and not isinstance(expected, Node):
        after = runnable(actual, entry)
    else:
        before, after = both_runnable(expected, actual, entry)
    try:
        difference = first_difference(before, after, entry, options)
    except CannotCheck as reason:
        raise ArgumentError(f"cannot compare the results of `{entry}`: {reason}") from None
    if difference:
        raise FailedAssertionError(f"the results differ (from expected to actual)\n{difference}")


def assert_equivalent(before: Any, after: Program | None = None, **options: Any) -> None:
    """Assert that `rx.prove`, which has the options, proves two programs or a rewriter."""
    __tracebackhide__ = True
    verdict = prove(before, after, **options)
    if verdict.kind != "proved":
        raise FailedAssertionError(str(verdict))


def assert_matches_file(node: Program, path: str | os.PathLike[str]) -> None:
    """Assert that a function or module is structurally equal to the script in a file.

    Under `pytest --rx-update`, write the file instead if it differs or is missing.
    """
    __tracebackhide__ = True
    path, remedy = Path(path), f"if this is right, `pytest --rx-update` writes it to {path}"
    if os.environ.get(UPDATE_VARIABLE) == "1" and not _holds(path, node):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(f"{node.script()}\n", encoding="utf-8")
    if not path.exists():
        raise FailedAssertionError(f"there is no expected script yet for\n{node!r}", remedy)
    try:
        assert_structural_equal(node, _read(path))
    except MismatchError as error:
        error.remedy = f"if the left is right, `pytest --rx-update` writes it to {path}"
        raise


def _read(path: Path) -> Any:
    return from_source(path.read_text(encoding="utf-8"), filename=str(path))


def _holds(path: Path, node: Program) -> bool:
    try:
        return structural_equal(node, _read(path))
    except (Error, FileNotFoundError, UnicodeError):
        return False
