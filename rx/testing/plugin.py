"""The pytest plugin. Every run of pytest loads it, so the rest of rx waits for a failure."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import Any

import pytest

from rx.testing._update import UPDATE_VARIABLE

__all__: list[str] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("rx").addoption(
        "--rx-update",
        action="store_true",
        help="rewrite `Expected` definitions, and files of `assert_matches_file`, that differ",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("rx_update"):
        patch = pytest.MonkeyPatch()
        patch.setenv(UPDATE_VARIABLE, "1")
        config.add_cleanup(patch.undo)
        if not hasattr(config, "workerinput"):  # A worker of xdist sees only some of the tests.
            from rx.ir import witnesses
            from rx.testing._expected import Updater

            updater = Updater()
            config.pluginmanager.register(updater)
            witnesses.append(updater)
            config.add_cleanup(witnesses.pop)  # type: ignore[arg-type]


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, None]:
    """Hide rx's frames from its own errors, and add the whole diff to a failed comparison."""
    failure: Any = call.excinfo
    if failure is None or not _is_instance(failure.value, "rx.ir._errors", "Error"):
        yield
        return
    from rx.ir import MismatchError, is_internal

    if not item.config.getoption("fulltrace", False):
        failure.traceback = failure.traceback.filter(lambda entry: not is_internal(str(entry.path)))
    longrepr = (yield).get_result().longrepr
    if isinstance(failure.value, MismatchError) and hasattr(longrepr, "addsection"):
        from rx.printer import aligned, unified

        longrepr.addsection("structural diff (- left, + right)", unified(aligned(failure.value)))


def pytest_assertrepr_compare(op: str, left: object, right: object) -> list[str] | None:
    """Explain a failed `==` between two nodes."""
    if op != "==" or not all(_is_instance(side, "rx.ir._node", "Node") for side in (left, right)):
        return None
    from rx.ir import MismatchError, assert_structural_equal

    try:
        assert_structural_equal(left, right)
    except MismatchError as error:
        sentence, *rest = str(error).splitlines()
        return [f"left == right, but they are {sentence}", *rest]
    return [
        f"two {type(left).__name__} objects are structurally equal, but `==` asks if they are one",
        "use `rx.assert_structural_equal`",
    ]
