"""Objects that a `PassContext` tells about each pass that runs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from rx.ir._errors import KindError

if TYPE_CHECKING:
    from rx.ir._module import IRModule
    from rx.ir.transform import PassInfo

__all__ = [
    "DumpIR",
    "PassInstrument",
    "PassPrintingInstrument",
    "PassTimingInstrument",
    "PrintAfterAll",
    "PrintBeforeAll",
    "pass_instrument",
]


class PassInstrument:
    """Watches passes. Override the methods that you need."""

    def enter_pass_ctx(self) -> None:
        """Called when the context is entered."""

    def exit_pass_ctx(self) -> None:
        """Called when the context is left."""

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """Return False to skip a pass. A pass in the context's `required_pass` always runs."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        """Called with the input of each pass."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        """Called with the result of each pass."""


def pass_instrument(pi_cls: type | None = None) -> Any:
    """Make an instrument of a class that has some of the methods of `PassInstrument`."""
    if pi_cls is None:
        return pass_instrument
    if not isinstance(pi_cls, type):
        raise KindError(f"an instrument is made from a class, not {pi_cls!r}")
    if issubclass(pi_cls, PassInstrument):
        return pi_cls
    labels = {"__doc__": pi_cls.__doc__, "__module__": pi_cls.__module__}
    return type(pi_cls.__name__, (pi_cls, PassInstrument), labels)


class _Timing:
    def __init__(self, name: str, depth: int) -> None:
        self.name = name
        self.depth = depth
        self.start = perf_counter()
        self.seconds = 0.0


_timings: ContextVar[list[_Timing] | None] = ContextVar("pass_timings", default=None)


class PassTimingInstrument(PassInstrument):
    """Times each pass. Call `render` before the context ends."""

    def enter_pass_ctx(self) -> None:
        self._timings: list[_Timing] = []
        self._running: list[_Timing] = []
        _timings.set(self._timings)

    def exit_pass_ctx(self) -> None:
        _timings.set(None)

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._running.append(_Timing(info.name, len(self._running)))
        self._timings.append(self._running[-1])

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        timing = self._running.pop()
        timing.seconds = perf_counter() - timing.start

    @staticmethod
    def render() -> str:
        """One line for each pass so far, indented under the sequence that ran it."""
        timings = _timings.get() or ()
        return "".join(f"{'  ' * t.depth}{t.name}: {t.seconds * 1e6:.0f}us\n" for t in timings)


class PassPrintingInstrument(PassInstrument):
    """Prints the module before and after the passes that are named."""

    def __init__(
        self, print_before_pass_names: Iterable[str], print_after_pass_names: Iterable[str]
    ) -> None:
        self.print_before_pass_names = list(print_before_pass_names)
        self.print_after_pass_names = list(print_after_pass_names)

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self.print_before_pass_names:
            print(f"Print IR before: {info.name}\n{mod}\n")

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self.print_after_pass_names:
            print(f"Print IR after: {info.name}\n{mod}\n")


class PrintBeforeAll(PassInstrument):
    """Prints the module before every pass."""

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"Before Running Pass: pass name: {info.name}\n{mod}")


class PrintAfterAll(PassInstrument):
    """Prints the module after every pass."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"After Running Pass: pass name: {info.name}\n{mod}")


class DumpIR(PassInstrument):
    """Writes the module after each pass to a numbered file.

    The numbers go on from those of earlier dumps in the folder, unless `refresh` removes them.
    """

    def __init__(self, dump_dir: Path | str, refresh: bool = False) -> None:
        self.dump_dir = Path(dump_dir)
        if refresh:
            for dump in self._dumps():
                dump.unlink()
        self.counter = 0

    def _dumps(self) -> dict[Path, int]:
        named = (re.fullmatch(r"(\d{3,})_.*", path.name) for path in self.dump_dir.glob("*.py"))
        return {self.dump_dir / match[0]: int(match[1]) for match in named if match}

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        self.dump_dir.mkdir(parents=True, exist_ok=True)
        name = re.sub(r"[^\w.-]", "_", info.name)
        self.counter = max(self.counter, max(self._dumps().values(), default=-1) + 1)
        path = self.dump_dir / f"{self.counter:03d}_{name}.py"
        path.write_text(mod.script(), encoding="utf-8")
        self.counter += 1
