"""The error hierarchy. Each class is also the built-in that TVM's users catch in that place."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from rx._late import late

if TYPE_CHECKING:
    from rx.ir._path import AccessPath
    from rx.ir._span import Span

__all__ = [
    "ArgumentError",
    "BoundsError",
    "Error",
    "FailedAssertionError",
    "KindError",
    "MismatchError",
    "MissingExtraError",
    "RunError",
    "ScriptError",
    "ShapeError",
    "UnknownNameError",
    "UnsupportedError",
    "WellFormedError",
]


class Error(RuntimeError):
    """A mistake in a program or in a use of rx, with its place and a remedy where known."""

    fix: object = None  # The remedy as data, where an editor can apply it.

    def __init__(self, message: str, remedy: str = "", span: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.span = span
        self.others: list[Error] = []  # Further mistakes in the same script.

    def with_others(self, others: Iterable[Error]) -> Error:
        self.others = list(others)
        return self

    def with_fix(self, fix: object) -> Error:
        self.fix = fix
        return self

    def at(self, span: Span | None) -> Error:
        """Give the error a place, unless it has a more exact one already."""
        if self.span is None:
            self.span = span
        return self

    def __str__(self) -> str:
        parts = [self.message]
        if self.span is not None:
            parts.append(self.span.excerpt())
        if self.remedy:
            parts.append(f"help: {self.remedy}")
        return "\n".join(parts) + "".join(f"\n\nerror: {other}" for other in self.others)

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of the full traceback."""
        from rx.ir._notebook import short_traceback

        return short_traceback(self, str(self))


class ArgumentError(Error, ValueError):
    """An argument has the right kind but a wrong value, or the count is wrong."""


class ShapeError(Error, ValueError):
    """Ranks or dimensions conflict."""


class KindError(Error, TypeError):
    """A value has the wrong kind or dtype."""


class BoundsError(Error, IndexError):
    """An index is out of range."""


class UnknownNameError(Error, AttributeError, KeyError, ValueError):
    """A variable, function, operator or attribute does not exist."""


class ScriptError(Error, ValueError):
    """A script uses Python that has no meaning in the language."""


class WellFormedError(Error, ValueError, TypeError):
    """A program breaks a rule of the IR."""


class MismatchError(Error, ValueError):
    """Two nodes that should be structurally equal are not."""

    lhs: object = None
    rhs: object = None
    path: AccessPath | None = None
    _displayed_for: object = None  # IPython asks twice for each traceback.

    def _repr_html_(self) -> str:
        return str(late.mismatch_html(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _render_traceback_(self) -> list[str]:
        from rx.ir._notebook import display_in_notebook, in_notebook, short_traceback

        if not in_notebook():
            return super()._render_traceback_()
        if self._displayed_for is not self.__traceback__:
            self._displayed_for = self.__traceback__
            display_in_notebook(self._repr_html_(), str(self))
        return short_traceback(self, self.message.partition("\n")[0])


class RunError(Error, ValueError):
    """A check failed while a program ran."""


class FailedAssertionError(Error, AssertionError):
    """An assertion in a running program was false."""


class UnsupportedError(Error, NotImplementedError):
    """The input is valid, but rx does not handle it."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


def closest(name: str, candidates: Iterable[str]) -> str:
    """The candidate that a misspelt name is nearest to, or "" when none is close.

    Dotted candidates also match on their last part, so "relu" finds "nn.relu".
    """
    from difflib import SequenceMatcher, get_close_matches

    by_tail = {c.rpartition(".")[2]: c for c in sorted(candidates, key=lambda c: (-len(c), c))}
    word = name.rpartition(".")[2]

    def likeness(tail: str) -> tuple[float, bool]:  # A typist seldom misses the first letter.
        return SequenceMatcher(None, tail, word).ratio(), tail[:1] == word[:1]

    close = get_close_matches(word, by_tail, cutoff=0.7)
    return by_tail[max(close, key=likeness)] if close else ""


def suggest(name: str, candidates: Iterable[str], prefix: str = "") -> str:
    """Return "did you mean ...?" for the closest candidate, or "" when none is close."""
    found = closest(name, candidates)
    return found and f"did you mean `{prefix}{found}`?"


def refuse_misspelt(
    unknown: Iterable[str],
    candidates: Collection[str],
    role: str,
    stem: Callable[[str], str] = str.casefold,
    likeness: float = 0.8,
) -> None:
    """Refuse a name that means nothing, if its stem is nearly that of a candidate."""
    for name in unknown:
        from difflib import get_close_matches

        by_stem = {stem(candidate): candidate for candidate in candidates}
        if close := get_close_matches(stem(name), by_stem, n=1, cutoff=likeness):
            remedy = f"did you mean `{by_stem[close[0]]}`?"
            raise UnknownNameError(f"`{role}` has the unknown name `{name}`", remedy)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def as_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise KindError(f"{what} must be a string, not {type(value).__name__}")
    return value


def check_callback(function: Any, role: str, *given: str) -> None:
    """Refuse what cannot be called with the arguments that are named in `given`."""
    from inspect import signature

    wanted = f"{role} must be a function of `({', '.join(given)})`"
    if not callable(function):
        raise KindError(f"{wanted}, not {type(function).__name__}")
    try:
        (own := signature(function, follow_wrapped=False)).bind(*given)
    except TypeError:
        raise KindError(f"{wanted}, but takes `({', '.join(own.parameters)})`") from None
    except ValueError:
        pass  # Some of Python's own functions do not tell.


def choice(value: str, name: str, options: Iterable[str]) -> str:
    """An argument that must be one of a few strings."""
    if value not in (listed := list(options)):
        raise ArgumentError(f"`{name}` is {value!r}, but must be one of {listed}")
    return value


def namesake(name: str, defined: Iterable[object]) -> str:
    """A note for an undefined variable, if a defined one could be taken for it."""
    names = (getattr(var, "name_hint", None) or getattr(var, "name", None) for var in defined)
    return f"\nnote: another variable named `{name}` is defined here" if name in names else ""


# What each extra of pyproject.toml installs. Advice names that, since no index has rx itself.
EXTRAS = {
    "compare": "onnxruntime>=1.23",
    "cuda": "cuda-bindings[all]>=13",
    "llvm": "llvmlite>=0.45",
    "lsp": "pygls>=2.0",
    "onnx": "onnx>=1.19",
    "opencl": "pyopencl>=2024.1",
    "prove": "z3-solver>=4.13",
    "torch": "torch>=2.13",
    "viz": "graphviz>=0.20",
}


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say in one line how to install it."""
    return _import_or_refuse(module, f'this needs {module}: pip install "{EXTRAS[extra]}"')


def import_compiled(module: str, feature: str) -> ModuleType:
    """Import a dependency that is installed with rx everywhere but in a browser."""
    message = f"{feature} needs {module}, which is not installed"
    return _import_or_refuse(module, message, "rx comes with it, except in a browser")


def _import_or_refuse(module: str, message: str, remedy: str = "") -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # It is installed, and lacks something of its own.
        raise MissingExtraError(message, remedy) from None
