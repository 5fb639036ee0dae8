"""Two programs: are they the same in structure, in their results, or provably?"""

from __future__ import annotations

from typing import Any

import rx
from rx.core import copy_with_new_vars
from rx_playground._programs import OTHER_FILE, PROGRAM_FILE, Choice, chosen
from rx_playground._replies import cut


def compare(script: str, other: str, entry: str, check: str) -> dict[str, Any]:
    left, right = chosen(script, entry), chosen(other, entry, OTHER_FILE)
    judge = {"structure": _structure, "results": _results, "proof": _proof}[check]
    verdict, explanation = judge(left, right)
    subjects = [
        f"{'the module' if judge is _structure and side.is_in_module else side.name} in {file}"
        for side, file in ((left, PROGRAM_FILE), (right, OTHER_FILE))
    ]
    return {"verdict": verdict, "explanation": cut(explanation), "subjects": subjects}


def _structure(left: Choice, right: Choice) -> tuple[str, str]:
    is_whole = left.is_in_module or right.is_in_module
    sides = (side.module if is_whole else side.program for side in (left, right))
    found = rx.analysis.differences(*sides)
    return "unequal" if found else "equal", "\n\n".join(found)


def _runnable(left: Choice, right: Choice) -> tuple[rx.IRModule, rx.IRModule, str]:
    """The two modules, and a name that the chosen function has in both."""
    name, modules = left.name, (left.module, right.module)
    if right.name != name:
        while any(name in module.by_name for module in modules):
            name += "_"
        for side, module in zip((left, right), modules, strict=True):
            module[name] = copy_with_new_vars(side.function).with_attr("global_symbol", name)
    return modules[0], modules[1], name


def _results(left: Choice, right: Choice) -> tuple[str, str]:
    before, after, name = _runnable(left, right)
    try:
        rx.testing.assert_same_results(after, before, entry=name)
    except rx.FailedAssertionError as error:
        return "refuted", error.message.partition("\n")[2]
    return "agreed", ""


def _proof(left: Choice, right: Choice) -> tuple[str, str]:
    before, after, name = _runnable(left, right)
    verdict = rx.prove(before, after, entry=name)
    return verdict.kind, verdict.explanation
