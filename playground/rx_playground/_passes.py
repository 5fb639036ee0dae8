"""Passes, one step at a time. This alone executes a user's Python."""

from __future__ import annotations

import linecache
import warnings
from tempfile import TemporaryDirectory
from typing import Any

import rx
from rx.ir import suggest
from rx.transform import Pass, pass_maker, pass_summaries
from rx_playground._programs import chosen
from rx_playground._replies import PASS_FILE, described, script_of

OWN_PASS = "my_pass"


def catalogue() -> dict[str, str]:
    return pass_summaries()


def steps(
    script: str, entry: str, passes: list[str], verify: bool, python: str | None
) -> list[dict[str, str]]:
    """The module before the passes and after each, up to one that fails.

    python: The text that defines the user's own pass, or None while it may not run.
    """
    module = chosen(script, entry).module
    done = [{"outcome": "start", "text": script_of(module, abbreviate=True), "note": ""}]
    for name in passes:
        if name == OWN_PASS and python is None:
            return [*done, {"outcome": "waiting", "text": "", "note": ""}]
        text = ""
        try:
            step = _own_pass(python) if name == OWN_PASS and python is not None else _built_in(name)
            before, module = module, step(module.clone())
            rx.analysis.well_formed(module)
            text = script_of(module, abbreviate=True)
            is_same = rx.structural_equal(before, module) and text == done[-1]["text"]
            note = _verified(name, before, module) if verify and not is_same else ""
        except BaseException as error:  # The user's code may raise anything, or call `exit`.
            return [*done, {"outcome": "failed", "text": text, "note": described(error)}]
        done.append({"outcome": "same" if is_same else "changed", "text": text, "note": note})
    return done


def _built_in(name: str) -> Pass:
    if maker := pass_maker(name):
        return maker()
    raise rx.UnknownNameError(f"no pass is named {name!r}", suggest(name, pass_summaries()))


def _own_pass(python: str) -> Pass:
    # The parser of decorated functions, and tracebacks, find their lines here.
    linecache.cache[PASS_FILE] = len(python), None, python.splitlines(True), PASS_FILE
    names: dict[str, Any] = {"__name__": OWN_PASS}
    exec(compile(python, PASS_FILE, "exec", dont_inherit=True), names)
    found = names.get(OWN_PASS)
    own = found() if isinstance(found, type) else found
    if not callable(own):
        remedy = "make it a pass, a rewriter, or a function from a module to a module"
        raise rx.UnknownNameError(f"{PASS_FILE} defines no `{OWN_PASS}` to call", remedy)
    step: Pass = rx.transform.module_pass(lambda mod, _: own(mod), opt_level=0, name=OWN_PASS)
    return step


def _verified(name: str, before: rx.IRModule, after: rx.IRModule) -> str:
    """What the verifying mode says of a step. It is replayed, so that its diff shows either way."""
    replay = rx.transform.module_pass(lambda *_: after, opt_level=0, name=name)
    with TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", rx.transform.NotCheckedWarning)
        try:
            with rx.transform.verifying(directory=folder) as verifier:
                replay(before)
        except rx.transform.VerificationError as error:
            raise rx.Error(error.message) from None  # Its remedy is a file that no one can reach.
    checked = [f"`{function}` gave the same results." for _, function in verifier.checked]
    return " ".join([*checked, *(f"{skipped}." for skipped in verifier.not_checked)])
