"""Branching on a run-time value: both arms are read, and what they leave is merged.

What is the same in both arms stays as it is. Numbers, tensors and other run-time values that
differ become the results of the branch. Tuples merge field by field. Nothing else can differ.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from rx.core import Expr
from rx.ir import ScriptError, Span
from rx.script._frame import FAILED, UNDEFINED, Frame, Hidden, Indirect, Role
from rx.script._values import as_sequence, dtype_of, is_same, is_scalar, is_tensor
from rx.script._watch import Watch

if TYPE_CHECKING:
    from rx.script._parser import Parser

UNUSED: Any = Indirect()  # The value on a path that never reads it.
_ONE_ARM = Hidden("is assigned in only one arm of an `if`", "assign it in both, or before the `if`")
_MISSED = Hidden("was assigned in an arm of an `if`", "read it in the function that assigns it")


class Jump(NamedTuple):
    """How far `return`, `break` or `continue` leads. Each flag is a bool or a run-time boolean.

    Once a flag may be true, what it passes over becomes the other arm of a branch on it. So no
    statement is read twice, however many ways lead to it.
    """

    skips: Any  # The rest of the loop's body, or outside a loop that of the function.
    breaks: Any  # The rest of the loop.
    returns: Any
    value: Any = UNUSED
    span: Span | None = None

    @property
    def keyword(self) -> str:
        """The statement that may lead furthest."""
        if self.returns is not False:
            return "return"
        return "continue" if self.breaks is False else "break"

    def given(self, flag: Any) -> Jump:
        """The jump where a flag is true."""
        skips, breaks, returns = (True if own is flag else own for own in self[:3])
        return Jump(skips, breaks, returns, self.value, self.span)

    def after_iteration(self) -> Jump | None:
        return None if self.breaks is False else self._replace(skips=self.breaks)

    def after_loop(self) -> Jump | None:
        return self._replace(breaks=self.returns).after_iteration()


_NO_JUMP = Jump(False, False, False)


class Arm:
    """What one arm gave, assigned and emitted."""

    def __init__(self) -> None:
        self.value: Any = None
        self.names: dict[str, Any] = {}
        self.code: Any = None  # The parser's own record of what it emitted.


class Slot:
    """One result of a branch."""

    def __init__(self, values: tuple[Any, Any], name: str, is_exact: bool) -> None:
        self.values, self.name = values, name
        self.is_exact = is_exact  # Whether the values must not be brought to one dtype.
        self.result: Any = None


class _Differ(Exception):
    pass


@contextmanager
def journaled(parser: Parser, place: str | None) -> Iterator[Arm]:
    """Run an arm, and then undo its assignments. It may not change objects, given a `place`."""
    arm, frames = Arm(), dict.fromkeys((parser.binder, parser.frame))
    watches = [Watch(place)] if place else []
    for frame in frames:
        for watch in watches:
            watch.covers(frame)
        frame.journals.append({})
    parser.watches += watches
    try:
        yield arm
        for watch in watches:
            watch.check()
    finally:
        del parser.watches[len(parser.watches) - len(watches) :]
        for frame in frames:
            arm.names = frame.undo()


def _read_arm(parser: Parser, run: Callable[[], Any], may_change: bool = False) -> Arm:
    place = None if may_change else "a branch on a run-time value"
    with journaled(parser, place) as arm, parser.emitting(arm):
        arm.value = run()
    return arm


def select(
    parser: Parser,
    test: Any,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    is_direct: bool,
) -> Any:
    """The value of one of two expressions. If `is_direct`, it is about to be bound to a name."""
    arms = _read_arm(parser, then), _read_arm(parser, otherwise)
    merger = _Merger(parser, test, arms)
    try:
        value = merger.merge(arms[0].value, arms[1].value, "")
    except _Differ:
        raise ScriptError(
            f"a run-time value cannot choose between {_kinds(arms[0].value, arms[1].value)}",
            "choose between numbers, tensors or tuples of them",
        ) from None
    parser.join(test, arms, merger.slots, is_direct and isinstance(value, Slot))
    return _filled(value)


def branch(
    parser: Parser,
    test: Any,
    runs: tuple[Callable[[], Jump | None], Callable[[], Jump | None]],
    live: Callable[[], Container[str]],
    rest: int | None = None,
) -> Jump | None:
    """Run one of two blocks. `rest` says which one goes on to the end of the function, if any.

    live: Gives the names that may be read after the branch, once the arms have been read.
    """
    frame = parser.frame
    # Nothing comes after the rest of the function, so it may change what it likes, if read last.
    order = (1, 0) if rest == 0 else (0, 1)
    read = {side: _read_arm(parser, runs[side], may_change=side == rest) for side in order}
    arms = read[0], read[1]
    jumps = [arm.value or _NO_JUMP for arm in arms]
    merger = _Merger(parser, test, arms)
    flags = [merger.merge(a, b, "left") for a, b in zip(jumps[0][:3], jumps[1][:3], strict=True)]
    result = merger.held(jumps[0].value, jumps[1].value, "", frame.role is Role.DEFINITION)
    names = {}
    for name, (a, b) in _differences(frame, arms, jumps):
        if name in live() or is_same(a, b):
            names[name] = merger.held(a, b, name, name in parser.exact_names)
        else:
            names[name] = _ONE_ARM if a is UNDEFINED or b is UNDEFINED else _MISSED
    if not merger.slots and frame.role is not Role.HELPER:
        # In the IR a branch has a value, even if it is never read: the last that both arms bind.
        for name in list(arms[0].names)[-1:]:
            values = arms[0].names[name], arms[1].names.get(name)
            if all(isinstance(value, Expr) for value in values):
                names[name] = merger.slot(*values, name, is_exact=True)
    parser.join(test, arms, merger.slots, False)
    for name, value in names.items():
        frame.set(name, _filled(value))
    flags = [_filled(flag) for flag in flags]
    span = jumps[0].span or jumps[1].span
    return None if flags[0] is False else Jump._make([*flags, _filled(result), span])


def _differences(
    frame: Frame, arms: tuple[Arm, Arm], jumps: list[Jump]
) -> Iterator[tuple[str, list[Any]]]:
    for name in arms[0].names | arms[1].names:
        before = frame.names.get(name, UNDEFINED)
        values = [
            UNUSED if jump.returns is True else arm.names.get(name, before)
            for arm, jump in zip(arms, jumps, strict=True)
        ]
        # A size that an arm names is its own.
        if name[0] != "'" and not all(value is before or value is UNUSED for value in values):
            yield name, values


class _Merger:
    def __init__(self, parser: Parser, test: Any, arms: tuple[Arm, Arm]) -> None:
        self._parser, self._test, self._arms = parser, test, arms
        self.slots: list[Slot] = []
        self._merged: dict[tuple[int, int], tuple[Any, ...]] = {}  # Holding values keeps their ids.

    def held(self, a: Any, b: Any, name: str, is_exact: bool) -> Any:
        """What a name holds after the branch. A failure matters only if it is read."""
        if a is FAILED or b is FAILED:
            return FAILED
        for value in (a, b):
            if isinstance(value, Indirect) and value is not UNUSED:
                return _ONE_ARM if value is UNDEFINED else value
        count, merged = len(self.slots), dict(self._merged) if isinstance(a, tuple) else None
        try:
            if is_exact and isinstance(a, Expr) and isinstance(b, Expr):
                return self.slot(a, b, name, is_exact)
            return self.merge(a, b, name)
        except _Differ:
            del self.slots[count:]
            self._merged = self._merged if merged is None else merged
            return Hidden(
                f"differs between the arms of an `if` on a run-time value: {_kinds(a, b)}",
                "only numbers, tensors and tuples of them can differ; use it inside the arms",
            )

    def merge(self, a: Any, b: Any, name: str) -> Any:
        if is_same(a, b):
            return a
        key = id(a), id(b)
        if key not in self._merged:
            self._merged[key] = self._merge(a, b, name), a, b
        return self._merged[key][0]

    def _merge(self, a: Any, b: Any, name: str) -> Any:
        if a is UNUSED or b is UNUSED:
            return self._only(b if a is UNUSED else a, int(a is UNUSED), name)
        if a is True and b is False and dtype_of(self._test) == "bool" and is_scalar(self._test):
            return self._test
        is_whole = isinstance(a, Expr) and isinstance(b, Expr)
        parts = _fields_of(a), _fields_of(b)
        if all(isinstance(part, tuple) for part in parts) and len(parts[0]) == len(parts[1]):
            if not (is_whole and _dtypes(a) == _dtypes(b)):
                fields = [self.merge(x, y, name) for x, y in zip(*parts, strict=True)]
                return _Fields(type(a) if type(a) is type(b) else tuple, fields)
        elif not is_whole and not all(is_scalar(value) or is_tensor(value) for value in (a, b)):
            raise _Differ
        return self.slot(a, b, name, is_exact=False)

    def _only(self, value: Any, side: int, name: str) -> Any:
        """A value that only one arm leads on with. What the arm itself computed is passed out."""
        if isinstance(value, tuple):
            return _Fields(type(value), [self._only(field, side, name) for field in value])
        if isinstance(value, (list, dict)):
            keys = list(value) if isinstance(value, dict) else range(len(value))
            return _Updated(value, {key: self._only(value[key], side, name) for key in keys})
        if not self._parser.is_local(value, self._arms[side]):
            return value
        return self.slot(*((UNUSED, value) if side else (value, UNUSED)), name, is_exact=True)

    def slot(self, a: Any, b: Any, name: str, is_exact: bool) -> Slot:
        self.slots.append(Slot((a, b), name, is_exact))
        return self.slots[-1]


class _Updated(NamedTuple):
    """A list or dict that keeps its identity, with new items."""

    container: Any
    items: dict[Any, Any]


def _filled(value: Any) -> Any:
    if isinstance(value, Slot):
        return value.result
    if isinstance(value, _Updated):
        for key, item in value.items.items():
            value.container[key] = _filled(item)
        return value.container
    if isinstance(value, _Fields):
        return getattr(value.kind, "_make", tuple)(map(_filled, value.fields))
    return value


class _Fields(NamedTuple):
    """A tuple, which may be a named one."""

    kind: type
    fields: list[Any]


def _fields_of(value: Any) -> Any:
    is_ranked = getattr(getattr(value, "struct_info_", None), "ndim", 0) >= 0
    return as_sequence(value) if is_ranked else value


def _dtypes(value: Any) -> Any:
    parts = _fields_of(value)
    if isinstance(parts, tuple):
        return list(map(_dtypes, parts))
    return dtype_of(value), is_tensor(value)


def _kinds(a: Any, b: Any) -> str:
    def kind(value: Any) -> str:
        if isinstance(value, tuple):
            return f"a tuple of {len(value)}"
        if value is None or isinstance(value, str):
            return repr(value)
        return "a run-time value" if isinstance(value, Expr) else f"a {type(value).__name__}"

    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return "tuples whose fields cannot all be merged"
    return f"{kind(a)} and {kind(b)}"
