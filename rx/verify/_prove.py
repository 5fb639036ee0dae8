"""A verdict on whether two programs compute the same, for every value and every size."""

from __future__ import annotations

from numbers import Real
from time import monotonic
from typing import Any, NamedTuple

from rx.dpl import PatternMatchingRewriter
from rx.ir import ArgumentError, Error, IRModule, import_extra, structural_equal
from rx.verify._programs import CannotCheck, runnable
from rx.verify._refute import Comparison, Options

_IN_REALS = "Floats are taken as real numbers, so rounding may still differ."


class Verdict(NamedTuple):
    """kind: "proved", "refuted" or "unknown". inputs: What refutes it, by parameter."""

    kind: str
    explanation: str
    inputs: dict[str, Any] | None = None

    def __bool__(self) -> bool:
        return self.kind == "proved"

    def __str__(self) -> str:
        return f"{self.kind}: {self.explanation}"

    __repr__ = __str__


def prove(before: Any, after: Any = None, *, entry: str = "main", seconds: float = 20) -> Verdict:
    """Decide whether `after` gives what `before` does, wherever `before` runs.

    They are functions, or modules with the function `entry`. A rewriter stands for both.
    seconds: How long the solver may take.
    """
    import_extra("z3", "prove")
    if not (isinstance(seconds, Real) and seconds > 0):
        raise ArgumentError(f"`seconds` must be above 0, not {seconds!r}")
    if isinstance(before, PatternMatchingRewriter) != (after is None):
        raise ArgumentError("`prove` takes two programs, or one rewriter")
    pairs = [(before, after)] if after is not None else _rules(before, entry)
    verdicts = [_verdict(runnable(a, entry), runnable(b, entry), entry, seconds) for a, b in pairs]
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
    from rx.verify._scalars import NoMeaning
    from rx.verify._solving import LOCK, OutOfTime, Problem, suspects

    if structural_equal(before, after):
        return Verdict("proved", "the two are the same program")
    try:
        comparison = Comparison(before, after, entry, Options())
        # Runs come first, as they also show what real numbers lack: overflow, and NaN.
        difference = comparison.sampled()
        sides = comparison.before, comparison.after
        if difference is None:
            try:
                with LOCK:
                    goal = Problem(*sides, before[entry]).open_goal(monotonic() + seconds * 0.8)
                if goal is None:
                    has_floats = any(
                        getattr(getattr(x, "dtype", 0), "is_float", 0)
                        for x in sides[0].nodes + sides[1].nodes
                        if "dtype" in x._state
                    )
                    scope = "the results are equal for every value and size at which `before` runs."
                    return Verdict("proved", f"{scope} {_IN_REALS}" if has_floats else scope)
                reason = f"the solver could not show that {goal}"
            except OutOfTime:
                reason = f"the solver did not finish in {seconds:g} s"
            except (NoMeaning, Error) as problem:
                reason = f"the prover has no meaning for {problem}"
            except RecursionError:
                reason = "the programs are too long for the prover"
            deadline = monotonic() + seconds * 0.2
            difference = comparison.first_of(suspects(*sides, comparison.signature, deadline))
    except CannotCheck as problem:
        return Verdict("unknown", f"the two cannot be compared: {problem}")
    if difference is None:
        return Verdict("unknown", f"{reason}, and no input that was tried shows a difference")
    return Verdict("refuted", str(difference), difference.inputs.values)
