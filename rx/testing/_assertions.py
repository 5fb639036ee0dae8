"""Assertions about passes, printing, results and expected scripts."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rx.analysis import well_formed
from rx.core import Function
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
    dtype_of,
    structural_equal,
)
from rx.runtime import from_host, map_arrays, run
from rx.script import from_source
from rx.storage import replacing
from rx.testing._update import UPDATE_VARIABLE
from rx.transform import CannotCheck, Trials, candidate_inputs, first_difference, value_mismatch

__all__ = ["assert_matches_file", "assert_round_trip", "assert_same_results", "assert_transforms"]

Program = IRModule | BaseFunc


def assert_transforms(
    transform: Callable[[IRModule], IRModule], before: Program, expected: Program
) -> None:
    """Assert that a pass turns `before` into `expected`, and that the result is well formed.

    Lone functions are compared without their names.
    """
    __tracebackhide__ = True
    after = transform(_as_module(before))
    if not isinstance(after, IRModule):
        raise KindError(
            f"the pass returned a {type(after).__name__}, not a module",
            "give an instance, such as `FoldConstant()`",
        )
    well_formed(after)
    if isinstance(expected, IRModule):
        assert_structural_equal(after, expected)
    else:
        assert_structural_equal(*(_as_module(side)["main"] for side in (after["main"], expected)))


def assert_round_trip(node: Program) -> None:
    """Assert that the script of a function or module parses back to an equal one."""
    __tracebackhide__ = True
    assert_structural_equal(from_source(node.script()), node)


def assert_same_results(
    actual: Program,
    expected: Program | Callable[..., Any],
    *,
    entry: str = "main",
    sizes: Sequence[int] = (2, 5, 8, 1),
    seed: int = 0,
    tolerance: float = 1e-4,
) -> None:
    """Assert that a program computes what another does, or a Python function of arrays.

    The inputs and the options are those of `rx.transform.verifying`.
    """
    __tracebackhide__ = True
    module, trials = _runnable(actual, entry), Trials(tuple(sizes), seed, tolerance)
    try:
        if isinstance(expected, Node):
            difference: object = first_difference(_runnable(expected, entry), module, entry, trials)
        else:
            difference = _difference_from_reference(module, entry, expected, trials)
    except CannotCheck as reason:
        raise ArgumentError(f"cannot compare the results of `{entry}`: {reason}") from None
    if difference:
        raise FailedAssertionError(f"the results differ (from expected to actual)\n{difference}")


def _difference_from_reference(
    module: IRModule, entry: str, reference: Callable[..., Any], trials: Trials
) -> str | None:
    reason, has_run = "no size fits its parameters", False
    for number, size in enumerate(trials.sizes):
        for inputs in candidate_inputs(module[entry], size, trials.seed, number):
            args = tuple(inputs.values.values())
            outcomes: list[Any] = []
            for function in (reference, partial(run, module, entry=entry)):
                try:
                    outcomes.append(from_host(function(*map_arrays(args, np.copy))))
                except Exception as error:  # The reference may raise anything.
                    outcomes.append(error)
            wanted, found = outcomes
            if isinstance(wanted, Exception):  # These sizes are outside the function's domain.
                reason = f"the reference raised {type(wanted).__name__}: {wanted}"
                continue
            if isinstance(found, Exception):
                return f"it fails: {found}\n{inputs}"
            if not isinstance(wanted, (np.ndarray, np.generic, int, float, tuple, str)):
                raise CannotCheck(f"the reference returned `{wanted!r}`")
            if mismatch := value_mismatch(_rounded(wanted, found), found, trials.tolerance):
                return f"in the result, {mismatch}\n{inputs}"
            has_run = True
            break
    if not has_run:
        raise CannotCheck(reason)
    return None


def _rounded(wanted: Any, found: Any) -> Any:
    """The reference's result, with float64 rounded to the program's kind of float.

    NumPy widens to float64 at the touch of an `np.sqrt(8)`, and a finer reference is no fault.
    """
    if type(wanted) is type(found) is tuple and len(wanted) == len(found):
        return tuple(map(_rounded, wanted, found))
    is_double = isinstance(wanted, float) or getattr(wanted, "dtype", "bool") == np.float64
    if is_double and isinstance(found, np.ndarray) and dtype_of(found).is_float:
        return np.asarray(wanted).astype(found.dtype)
    return wanted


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


def _as_module(program: Program, name: str = "main") -> IRModule:
    if isinstance(program, IRModule):
        return program.clone()
    if not isinstance(program, BaseFunc):
        raise KindError(f"expected a function or a module, not a {type(program).__name__}")
    return IRModule({name: program.with_attr("global_symbol", name)})


def _runnable(program: Any, entry: str) -> IRModule:
    module = _as_module(program, entry)
    if not isinstance(module[entry], Function):
        raise KindError(f"`{entry}` is no `R.function`", "compare functions that call the kernels")
    return module
