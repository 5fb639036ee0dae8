"""Verifying a pass on generated programs."""

from __future__ import annotations

import ast
import linecache
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from random import Random
from tempfile import TemporaryDirectory
from time import monotonic
from traceback import extract_tb
from types import FrameType
from typing import Any

from rx import transform
from rx.analysis import well_formed
from rx.core import Function
from rx.ir import (
    ArgumentError,
    Error,
    IRModule,
    KindError,
    Node,
    UnsupportedError,
    check_callback,
    structural_equal,
    syntax_tree,
)
from rx.ir.transform import Pass, module_pass
from rx.rewrite import canonicalize
from rx.testing._assertions import Program, assert_same_results
from rx.testing._generate import generate
from rx.testing._interests import Interests
from rx.testing._reduce import reduce
from rx.verify import NotCheckedWarning, VerificationError, as_module, verifying

__all__ = ["FuzzReport", "IdleWarning", "fuzz"]

Transform = Callable[[IRModule], IRModule]
_CASE = """\
{imports}import rx
from rx.script import I, R, T


def test_{name}():
{definition}

    with rx.transform.verifying({options}):
        {application}
"""


class IdleWarning(UserWarning):
    """A run of the fuzzer compared no results, so it shows nothing about the pass."""


@dataclass
class FuzzReport:
    """A run that found no failure."""

    pass_name: str
    programs: int = 0
    changed: int = 0  # Programs that the pass changed.
    tidied: int = 0  # Those of them in which it only dropped dead code or aliases.
    checked: int = 0  # The changed ones whose results could be compared.
    declined: int = 0  # Programs for which it raised `rx.UnsupportedError`.
    seconds: float = 0
    operators: Counter[str] = field(default_factory=Counter)  # How many calls it changed.
    not_checked: Counter[str] = field(default_factory=Counter)  # The reasons.

    @property
    def is_idle(self) -> bool:
        return not self.checked

    def __str__(self) -> str:
        work = f"{self.pass_name} changed {self.changed} of {self.programs} programs"
        lines = [f"{work} in {self.seconds:.1f} s"]
        if self.tidied:
            lines.append(f"in {self.tidied} of them it only dropped dead code or aliases")
        if self.declined:
            lines.append(f"it declined {self.declined}")
        for reason, _ in self.not_checked.most_common(1):
            lines.append(f"{self.changed - self.checked} were not checked, mostly since {reason}")
        if self.is_idle:
            lines.append("the run was idle, and shows nothing: give examples that the pass changes")
        else:
            most = ", ".join(name for name, _ in self.operators.most_common(5))
            lines.append(
                f"{self.checked} kept their results" + f"; it changed most {most}" * bool(most)
            )
        return "\n".join(lines)


def fuzz(
    a_pass: Transform,
    seconds: float = 60,
    seed: int = 0,
    *,
    programs: int | None = None,
    examples: Iterable[Program] = (),
    **options: Any,
) -> FuzzReport:
    """Verify a pass on generated programs, for some `seconds` or a number of `programs`.

    `examples` are tried first, and parts of them go into the others. `options` are those of
    `rx.transform.verifying`. A failure is a `VerificationError` with a reduced `module` and a
    `test_case`. One seed gives one sequence of programs, for a pass that is deterministic.
    """
    __tracebackhide__ = True
    spelling = _spelling_in(sys._getframe(1), a_pass)
    report = Fuzzer(a_pass, spelling, options).run(seconds, seed, programs, examples)
    if report.is_idle:
        warnings.warn(str(report), IdleWarning, stacklevel=2)
    return report


class Check:
    """One application of a pass, and its verdict."""

    def __init__(self, a_pass: Pass, module: IRModule, options: dict[str, Any]) -> None:
        self.after, self.is_changed, self.is_declined = module, False, False
        self.error: Exception | None = None
        self.has_crashed = False
        self.not_checked: list[str] = []
        self.is_compared = False
        try:
            self.after = a_pass(module)
        except UnsupportedError:
            self.is_declined = True
        except Exception as error:  # A pass may fail in any way.
            # To refuse a program that could never run is no fault.
            self.is_declined = isinstance(error, Error) and not _runs(module)
            self.error, self.has_crashed = (None, False) if self.is_declined else (error, True)
        self.is_changed = not structural_equal(module, self.after)
        if self.is_changed:
            # The result stands in for the pass, which thus runs once, and is judged as a whole.
            self._verify(module_pass(lambda *_: self.after, 0, a_pass.info.name), module, options)

    def _verify(self, replay: Pass, module: IRModule, options: dict[str, Any]) -> None:
        with warnings.catch_warnings(), verifying(**options) as verifier:
            warnings.simplefilter("ignore", NotCheckedWarning)
            try:
                replay(module)
            except VerificationError as error:
                self.error = error
        self.is_compared = bool(verifier.checked)
        self.not_checked = [note.reason for note in verifier.not_checked]

    @property
    def failure(self) -> object:
        """What two failures share if they are the same one, or None."""
        if self.has_crashed and self.error:
            place = extract_tb(self.error.__traceback__)[-1]
            return type(self.error), place.filename, place.lineno
        if isinstance(self.error, VerificationError):
            return "ill formed" if self.error.function is None else "other results"
        return None


def _runs(module: IRModule) -> bool:
    """False if its `main` fails on all the inputs that are tried."""
    try:
        if isinstance(module.by_name.get("main"), Function):
            assert_same_results(module, module, trials=4)
    except ArgumentError:
        return False
    return True


class Fuzzer:
    def __init__(self, a_pass: Transform, spelling: str, options: dict[str, Any]) -> None:
        self._pass, self._spelling, self._options = as_pass(a_pass), spelling, options
        self._is_wrapped = self._pass is not a_pass
        self._interests = Interests()
        self._interests.read_code(a_pass)
        self.report = FuzzReport(self._pass.info.name, operators=self._interests.touched)
        if "inputs" in options:
            raise ArgumentError("no `inputs` fit every generated program", "leave them out")
        with verifying(**options):
            pass  # It refuses wrong options, also in a run that turns out idle.

    def run(
        self, seconds: float, seed: int, programs: int | None, examples: Iterable[Program]
    ) -> FuzzReport:
        __tracebackhide__ = True
        if not (isinstance(seconds, (int, float)) and seconds > 0):
            raise ArgumentError(f"`seconds` must be a number above 0, not {seconds!r}")
        if programs is not None and not (isinstance(programs, int) and programs > 0):
            raise ArgumentError(f"`programs` must be an integer above 0, not {programs!r}")
        if not isinstance(seed, int):
            raise KindError(f"`seed` must be an integer, not {seed!r}")
        start = monotonic()
        with TemporaryDirectory(prefix="rx-fuzz-") as scratch:
            for number, module in enumerate(islice(self._programs(seed, examples), programs)):
                # Most programs get a few inputs, and some get many, in about equal shares of time.
                trials = min(4 * ((number + 1) & -(number + 1)), 128)
                options = {"seed": number, "trials": trials, **self._options}
                searching = options | {"directory": scratch}
                check = Check(self._pass, module, searching)
                self.report.programs += 1
                self.report.seconds = monotonic() - start
                if check.failure:
                    with suppress(ArgumentError):  # It may not fail a second time.
                        module = reduce(module, failing_like(self._pass, check, searching))
                    raise self._error(module, check, options, seed)
                self._count(module, check)
                if self.report.seconds >= seconds:
                    break
        return self.report

    def _programs(self, seed: int, examples: Iterable[Program]) -> Iterator[IRModule]:
        listed: Any = [examples] if isinstance(examples, Node) else examples
        given = [as_module(each) for each in listed]
        for module in given:
            well_formed(module)
            self._interests.add_example(module)
        yield from given
        for number in count():
            yield generate(Random(f"{seed} {number}"), self._interests)

    def _count(self, module: IRModule, check: Check) -> None:
        report = self.report
        report.changed += check.is_changed
        report.checked += check.is_compared
        report.declined += check.is_declined
        report.not_checked.update(() if check.is_compared else check.not_checked[:1])
        # Most programs have some dead code, whose loss says nothing of the pass's own rules.
        sides = (module, check.after) if check.is_changed else ()
        before, after = map(_tidied, sides) if sides else (module, module)
        report.tidied += check.is_changed and structural_equal(before, after)
        self._interests.learn(before, after)

    def _error(
        self, module: IRModule, first: Check, options: dict[str, Any], seed: int
    ) -> VerificationError:
        check = first  # A pass may fail only now and then.
        for attempt in (self._options, options):  # The plainer makes the stronger test.
            if (again := Check(self._pass, module, attempt)).failure:
                check, options = again, attempt
                break
        cause, name, report = check.error, self._pass.info.name, self.report
        case = _pytest_case(module, name, self._spelling, self._is_wrapped, options)
        if isinstance(cause, VerificationError) and not check.has_crashed:
            symptom, details = cause.message, vars(cause)
        else:
            symptom = f"the pass {name} raised {type(cause).__name__}: {cause}"
            details = {"pass_name": name}
        found = f"program {report.programs} of seed {seed} showed it, after {report.seconds:.1f} s"
        error = VerificationError(f"{symptom}\n{found}. Reduced, as a test:\n\n{case}")
        own = {"module": module, "test_case": case, "report": report}
        vars(error).update({**details, **vars(error), **own})
        error.__cause__ = cause if check.has_crashed else None
        return error


def _tidied(module: IRModule) -> IRModule:
    """Out of sight of the instruments, which watch the pass that is fuzzed."""
    module = module.clone()
    for name, func in transform.graph_functions(module):
        module[name] = canonicalize(func, module)
    return transform.eliminate_dead_code(module, module.by_name.keys() & {"main"})


def failing_like(a_pass: Pass, first: Check, options: dict[str, Any]) -> Callable[[IRModule], bool]:
    return lambda module: Check(a_pass, module, options).failure == first.failure


def as_pass(a_pass: Any) -> Pass:
    if isinstance(a_pass, Pass):
        return a_pass
    name = getattr(a_pass, "__name__", type(a_pass).__name__)
    is_maker = isinstance(a_pass, type) or getattr(transform, name, None) is a_pass
    if is_maker or not callable(a_pass) or isinstance(a_pass, Node):
        remedy = f"call it: `{name}()`" if is_maker else "give a pass, or a function of a module"
        raise KindError(f"`{name}` is not a pass", remedy)
    check_callback(a_pass, f"`{name}`, which is no pass,", "module")
    return module_pass(lambda module, _: a_pass(module), 0, name)  # type: ignore[no-any-return]


def _spelling_in(caller: FrameType, a_pass: object) -> str:
    """An expression for a pass that holds in the file from which it was given to `fuzz`."""
    names = (name for name, value in caller.f_globals.items() if value is a_pass)
    if name := next((name for name in names if name.isidentifier() and name.strip("_")), None):
        return name
    text = "".join(linecache.getlines(caller.f_code.co_filename, caller.f_globals))
    try:
        calls = [node for node in ast.walk(syntax_tree(text)) if isinstance(node, ast.Call)]
    except SyntaxError:  # A notebook's cell, or a file that has changed since.
        calls = []
    for call in calls:
        is_here = call.lineno <= caller.f_lineno <= (call.end_lineno or 0)
        if is_here and call.args and ast.unparse(call.func).endswith("fuzz"):
            return ast.unparse(call.args[0])
    return "a_pass"


def _pytest_case(
    module: IRModule, pass_name: str, spelling: str, is_function: bool, options: dict[str, Any]
) -> str:
    definition = "@I.ir_module" + module.script(name="Before").partition("@I.ir_module")[2]
    callee = syntax_tree(spelling, mode="eval").body
    application = ast.unparse(ast.Call(callee, [ast.Name("mod" if is_function else "Before")], []))
    if is_function:  # The verifying mode sees only passes.
        application = f"rx.transform.module_pass(lambda mod, _: {application}, 0)(Before)"
    names = {node.id for node in ast.walk(callee) if isinstance(node, ast.Name)}
    return _CASE.format(
        imports="".join(f"import {name}\n" for name in ("importlib", "runpy") if name in names),
        name=re.sub(r"\W+", "_", pass_name, flags=re.ASCII).strip("_") + "_keeps_results",
        definition=re.sub(r"(?m)^(?=.)", "    ", definition),
        options=", ".join(f"{k}={_spelled(v)}" for k, v in options.items() if k != "directory"),
        application=application,
    )


def _spelled(option: object) -> str:
    return (
        re.sub(r"\W", "_", getattr(option, "__name__", "derive"))
        if callable(option)
        else repr(option)
    )
