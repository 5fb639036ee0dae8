"""Keeping run-time values from passing for Python's own while a script is read.

To the builder's API, and to rx itself, a node is true and is equal only to itself. A script means
the value that the node will have. So when code that runs for a script asks for a node's truth or
hash, it is refused: `table.get(n)` would otherwise miss, whatever `n` turns out to be.
A user's definition of an operator means values too, and is refused a node's truth. So is a
model's `forward`, where `if n == 1` would otherwise never hold.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from rx.ir._dtype import DataType
from rx.ir._errors import KindError

T = TypeVar("T")
reader: ContextVar[Any] = ContextVar("reader", default=None)  # The parser that is at work.
# While a user's definition of an operator runs, the dtypes that its Python numbers are to take.
defining: ContextVar[frozenset[DataType] | None] = ContextVar("defining", default=None)
tracing: ContextVar[bool] = ContextVar("tracing", default=False)  # Whether `nn` runs a `forward`.


class Models:
    """TVM's models write `if n == 1` to ask whether a size is known to be 1."""

    are_for_tvm = False


def for_script(function: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
    """Call one of Python's own functions as the script would."""
    return function(*args, **keywords)


def is_asked_by_user() -> bool:
    """Whether the special method that calls this was called from outside rx."""
    return _is_asked_from_outside()


def is_asked_by_script() -> bool:
    """Whether the special method that calls this was called by, or for, a user's script."""
    return reader.get() is not None and _is_asked_from_outside()


def is_asked_for_value() -> bool:
    """The same, or by a user's definition of an operator."""
    return (reader.get() is not None or defining.get() is not None) and _is_asked_from_outside()


def is_asked_by_model() -> bool:
    """Whether it was called by a method of a model that is being traced."""
    return tracing.get() and not Models.are_for_tvm and _is_asked_from_outside()


def _is_asked_from_outside() -> bool:
    frame: Any = sys._getframe(3)
    while (package := frame.f_globals.get("__name__", "").partition(".")[0]) != "rx":
        if package not in sys.stdlib_module_names:
            return True
        frame = frame.f_back
    return frame.f_code is for_script.__code__


def no_truth(value: object) -> KindError:
    remedy = "test it with `if`, `==` or `in` in the script itself, or choose with `R.where`"
    if defining.get() is not None:
        remedy = "choose with `T.if_then_else`, or in a decomposition with `R.where`"
    elif tracing.get() and reader.get() is None:
        remedy = "choose with `nn.where`, or ask `isinstance(size, int)` first"
    return _refusal(f"`{value}` has no truth value until the program runs", remedy)


def no_hash(value: object) -> KindError:
    return _refusal(
        f"`{value}` is known only when the program runs, so it cannot be a key or be in a set",
        "compare it with `==` or `in`, and choose with `if`",
    )


def _refusal(message: str, remedy: str) -> KindError:
    """The parser keeps it, to raise it again if a helper catches it."""
    error = KindError(message, remedy)
    if (parser := reader.get()) is not None:
        parser.refusal = error
    return error
