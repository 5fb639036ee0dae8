"""Catching the pass that breaks a program."""

from __future__ import annotations

import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rx.analysis import broken_rules, referenced_names
from rx.ir import Error, IRModule
from rx.ir.instrument import PassInstrument
from rx.ir.transform import PassInfo, watching
from rx.tir import PrimFunc
from rx.transform import graph_functions
from rx.verify._programs import CannotCheck, Derive, both_runnable
from rx.verify._refute import Difference, Options, first_difference

_SCRIPT = '''\
"""Run this file to see how a pass broke `Before`. Register any external functions first."""

import numpy as np

import rx
from rx.script import I, R, T

{after}

{before}

if __name__ == "__main__":
    # The recorded result stands in for the pass. Put the pass itself here to try a fix.
    replay = rx.transform.module_pass(lambda mod, ctx: After, opt_level=0, name={name!r})
    with rx.transform.verifying({options}):
        replay(Before)
'''


class VerificationError(Error, AssertionError):
    """A pass left a module ill formed, or changed what it computes."""

    pass_name: str
    script_path: str | None = None
    function: str | None = None
    binding: str | None = None
    inputs: dict[str, object] | None = None


class NotCheckedWarning(UserWarning):
    """The verifying mode could not run a function."""


class NotChecked(NamedTuple):
    pass_name: str
    function: str
    reason: str

    def __str__(self) -> str:
        return f"`{self.function}` was not checked after {self.pass_name}: {self.reason}"


@contextmanager
def verifying(
    sizes: Sequence[int] | None = None,
    seed: int = 0,
    tolerance: float = 0.0,
    directory: str | os.PathLike[str] | None = None,
    *,
    trials: int | None = None,
    inputs: Any = None,
    aggregate_error: float | None = None,
    derive: Derive | None = None,
) -> Iterator[Verifier]:
    """A `with` block in which every pass must keep its module well formed and its results alike.

    A failure is a `VerificationError`, and saves a script in `directory` or the temporary one.
    """
    options = Options(sizes, seed, tolerance, trials, inputs, aggregate_error, derive)
    verifier = Verifier(options, directory)
    with watching(verifier):
        yield verifier


@dataclass
class _RunningPass:
    info: PassInfo
    given: IRModule
    trusted: IRModule  # The same, or what the passes inside it have made of that so far.


class Verifier(PassInstrument):
    """Checks each pass. `checked` lists passes with functions, and `not_checked` adds a reason."""

    def __init__(self, options: Options, directory: str | os.PathLike[str] | None) -> None:
        self.checked: list[tuple[str, str]] = []
        self.not_checked: list[NotChecked] = []
        self._options, self._directory = options, directory
        self._running: list[_RunningPass] = []

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        given = mod.clone()
        self._running.append(_RunningPass(info, given, given))

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        while (finished := self._running.pop()).info is not info:
            pass  # An inner pass raised an error, which this one caught.
        if not _is_same(finished.trusted, mod):
            self._check(info.name, finished.trusted, mod)
        if self._running and _is_same(self._running[-1].trusted, finished.given):
            self._running[-1].trusted = mod.clone()

    def _check(self, pass_name: str, before: IRModule, after: IRModule) -> None:
        faults = broken_rules(after, check_struct_info=True)
        if faults and not broken_rules(before, check_struct_info=True):
            message = f"the pass {pass_name} left the module ill formed: {faults[0].message}"
            raise self._failure(pass_name, message, before, after) from faults[0]
        for name in (*_entry_points(before), *_lone_kernels(before, after)):
            try:
                if faults:
                    raise CannotCheck("the module was ill formed already")
                sides = before, after
                if isinstance(before[name], PrimFunc):
                    sides = both_runnable(before, after, name)
                difference = first_difference(*sides, name, self._options)
            except CannotCheck as reason:
                self._skip(NotChecked(pass_name, name, str(reason)))
                continue
            if difference is not None:
                raise self._changed(pass_name, name, difference, before, after)
            self.checked.append((pass_name, name))

    def _skip(self, note: NotChecked) -> None:
        if all(note[1:] != earlier[1:] for earlier in self.not_checked):
            warnings.warn(str(note), NotCheckedWarning, stacklevel=5)
        self.not_checked.append(note)

    def _changed(
        self, pass_name: str, name: str, difference: Difference, before: IRModule, after: IRModule
    ) -> VerificationError:
        message = f"the pass {pass_name} changed what `{name}` computes\n{difference}"
        error = self._failure(pass_name, message, before, after)
        error.function, error.binding = name, difference.binding
        error.inputs = difference.inputs.values
        return error

    def _failure(
        self, pass_name: str, message: str, before: IRModule, after: IRModule
    ) -> VerificationError:
        script = _SCRIPT.format(
            name=pass_name,
            before=_definition(before, "Before"),
            after=_definition(after, "After"),
            options=_spelled(self._options),
        )
        if self._directory is not None:
            os.makedirs(self._directory, exist_ok=True)
        prefix = "rx_" + re.sub(r"\W", "_", pass_name)[:40] + "_"
        descriptor, path = tempfile.mkstemp(".py", prefix, self._directory)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(script)
        error = VerificationError(message, f"`python {path}` reproduces this")
        error.pass_name, error.script_path = pass_name, path
        return error


def _is_same(first: IRModule, second: IRModule) -> bool:
    functions = second.by_name
    return len(first.by_name) == len(functions) and all(
        functions.get(name) is function for name, function in first.by_name.items()
    )


def _entry_points(mod: IRModule) -> list[str]:
    """A private function is checked through its callers, since a pass may change its signature."""
    functions = graph_functions(mod)
    called = {callee for name, f in functions for callee in referenced_names(f) if callee != name}
    return [name for name, f in functions if "global_symbol" in f.attrs or name not in called]


def _lone_kernels(before: IRModule, after: IRModule) -> list[str]:
    """The kernels that a pass has rewritten, and that no caller would check."""
    called = {callee for func in before.by_name.values() for callee in referenced_names(func)}
    return [
        name
        for name, old in sorted(before.by_name.items())
        if isinstance(old, PrimFunc) and name not in called
        if isinstance(new := after.by_name.get(name), PrimFunc) and new.body is not old.body
    ]


def _spelled(options: Options) -> str:
    """The options as arguments. A function has no text, so the user must put it back."""

    def spelled(value: Any) -> str:
        if isinstance(value, (np.ndarray, np.generic)):
            return (
                f"np.frombuffer({value.tobytes()!r}, {value.dtype.name!r}).reshape({value.shape})"
            )
        if isinstance(value, Mapping):
            return "{" + "".join(f"{key!r}: {spelled(x)}, " for key, x in value.items()) + "}"
        if isinstance(value, (tuple, list, range)):
            items = "".join(f"{spelled(item)}, " for item in value)
            return f"({items})" if isinstance(value, tuple) else f"[{items}]"
        if isinstance(value, float):
            return f"float({str(value)!r})"
        return "your_function" if callable(value) else repr(value)

    given = ((name, value) for name, value in vars(options).items() if value is not None)
    return ", ".join(f"{name}={spelled(value)}" for name, value in given)


def _definition(mod: IRModule, name: str) -> str:
    text = mod.script(name=name).partition("@I.ir_module")[2]
    return f"\n@I.ir_module(check_well_formed=False){text}"
