"""A verdict on whether two programs compute the same, for every value and every size."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from time import monotonic
from typing import Any

from rx.dpl import PatternMatchingRewriter
from rx.ir import ArgumentError, Error, IRModule, import_extra, structural_equal
from rx.verify._programs import CannotCheck, Program, both_runnable
from rx.verify._refute import Comparison, Options

_FOR_PROVING = 0.8  # of the time. The rest is for finding a counterexample.
_PROVED = "the results are equal for every value and every size at which `before` runs."
_IN_REALS = " Floats are taken as real numbers, so rounding, NaN and infinity may still differ."


@dataclass(frozen=True, repr=False)
class Verdict:
    """kind: "proved", "refuted" or "unknown". inputs: What refutes it, by parameter."""

    kind: str
    explanation: str
    inputs: dict[str, Any] | None = None

    def __bool__(self) -> bool:
        return self.kind == "proved"

    def __repr__(self) -> str:
        return f"{self.kind}: {self.explanation}"


def prove(before: Any, after: Any = None, *, entry: str = "main", seconds: float = 20) -> Verdict:
    """Decide whether `after` gives what `before` does, wherever `before` runs.

    They are functions, or modules with the function `entry`. A rewriter stands for both.
    seconds: How long the solver may take.
    """
    import_extra("z3", "prove")
    if not (isinstance(seconds, Real) and seconds > 0):
        raise ArgumentError(f"`seconds` must be above 0, not {seconds!r}")
    if isinstance(before, PatternMatchingRewriter) != (after is None):
        remedy = "for any other pass, give a module and what the pass makes of it"
        raise ArgumentError("`prove` takes two programs, or one rewriter", remedy)
    pairs = [(before, after)] if after is not None else _rules(before, entry)
    verdicts = [_verdict(*both_runnable(a, b, entry), entry, seconds) for a, b in pairs]
    return min(verdicts, key=lambda verdict: ("refuted", "unknown", "proved").index(verdict.kind))


def _rules(rewriter: Any, entry: str) -> list[tuple[IRModule, IRModule]]:
    if hasattr(rewriter, "lhs"):
        return _rules(rewriter.lhs, entry) + _rules(rewriter.rhs, entry)
    module = getattr(getattr(rewriter, "func", None), "module", None)
    if not isinstance(module, IRModule):
        raise ArgumentError("a rule with a Python callback cannot be proved", "use `@R.rewriter`")
    before, after = module.clone(), module.clone()
    for side, role in ((before, "pattern"), (after, "replacement")):
        del side["pattern"], side["replacement"]
        side[entry] = module[role].with_attr("global_symbol", entry)
    return [(before, after)]


def _verdict(before: IRModule, after: IRModule, entry: str, seconds: float) -> Verdict:
    from rx.verify._solving import suspects

    if structural_equal(before, after):
        return Verdict("proved", "the two are the same program")
    try:
        comparison = Comparison(before, after, entry, Options())
        comparison.signature = before[entry]  # Unlike a pass, a rewrite may not narrow it.
        sides = comparison.before, comparison.after
        # Runs come first, as they also show what real numbers lack: overflow, and NaN.
        if (difference := comparison.sampled()) is None:
            if (reason := _obstacle(*sides, before[entry], seconds * _FOR_PROVING)) is None:
                return Verdict("proved", _PROVED + _IN_REALS * any(map(_has_floats, sides)))
            deadline = monotonic() + seconds * (1 - _FOR_PROVING)
            difference = comparison.first_of(suspects(*sides, comparison.signature, deadline))
    except CannotCheck as problem:
        return Verdict("unknown", f"the two cannot be compared: {problem}")
    if difference is None:
        return Verdict("unknown", f"{reason}, and no input that was tried shows a difference")
    return Verdict("refuted", str(difference), difference.inputs.values)


def _obstacle(before: Program, after: Program, signature: Any, seconds: float) -> str | None:
    """Why there is no proof, or None if there is one."""
    from rx.verify._scalars import NoMeaning
    from rx.verify._solving import LOCK, OutOfTime, Problem

    try:
        with LOCK:
            deadline = monotonic() + seconds
            goal = Problem(before, after, signature).open_goal(deadline)
        if goal and monotonic() >= deadline:
            raise OutOfTime
    except OutOfTime:
        return "the solver ran out of time"
    except NoMeaning as part:
        return f"the prover has no meaning for {part}"
    except Error as error:
        return f"the prover cannot follow the programs: {error.message}"
    except RecursionError:
        return "the programs are too long for the prover"
    return goal and f"the solver could not show that {goal}"


def _has_floats(program: Program) -> bool:
    typed: Any = (node for node in program.nodes if "dtype" in node._state)
    return any(node.dtype.is_float for node in typed)
