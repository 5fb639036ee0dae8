"""The base of every IR node.

A class lists its fields once, in `__slots__`. Equality, hashing, traversal, copying and
pickling all derive from that list and from the class attributes of `Node`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeAlias

from rx._late import late
from rx.ir._errors import UnknownNameError
from rx.ir._path import Step

if TYPE_CHECKING:
    from typing_extensions import Self

    from rx.ir._span import Span

__all__ = ["Node"]

# The step that leads to two parts, the parts, and whether they may define variables.
Pair: TypeAlias = tuple[Step, Any, Any, bool]

set_field = object.__setattr__


def setter(kind: type, name: str) -> Callable[[Any, Any], None]:
    """`set_field` for one slot. It takes half the time."""
    return getattr(kind, name).__set__  # type: ignore[no-any-return]


class Node:
    """An immutable piece of IR."""

    __slots__ = ("span",)
    span: Span | None

    # Slots that travel with the node but are no part of its structure. Slots that start with an
    # underscore are caches: they are neither compared nor copied.
    _labels: ClassVar[tuple[str, ...]] = ("span",)
    # Fields in which the first sight of a variable defines it.
    _binders: ClassVar[tuple[str, ...]] = ()
    # Fields that hold dimensions, which compare by value and not by spelling.
    _dimensions: ClassVar[tuple[str, ...]] = ()
    # Fields that hold one integer, which is equal to another of its spelling or its value.
    _lengths: ClassVar[tuple[str, ...]] = ()
    # Fields that are compared after the others.
    _last: ClassVar[tuple[str, ...]] = ()
    # Whether the variables defined inside the node end with it.
    _is_scope: ClassVar[bool] = False
    # For a variable, the attribute that makes it the same variable.
    _identified_by: ClassVar[str] = ""
    # Whether variables of one identity may differ in their fields, as views of one memory do.
    _has_views: ClassVar[bool] = False
    # The values of the slots that files from before their time lack.
    _added: ClassVar[dict[str, object]] = {}
    # Whether free variables may correspond when the node is the whole of what is compared.
    _is_open: ClassVar[bool] = False
    # Whether the node plainly has no variables, and so equals itself. It may be a slot.
    _is_closed: bool | None = False

    # Derived by `__init_subclass__`, with a base class's slots first.
    _kind: ClassVar[type]  # Nodes of different kinds are never equal.
    _is_variable: ClassVar[bool] = False
    _key: Any = None  # The attribute that `_identified_by` names.
    _fields: ClassVar[tuple[str, ...]] = ()
    _order: ClassVar[tuple[str, ...]] = ()
    _state: ClassVar[tuple[str, ...]] = ()
    _caches: ClassVar[tuple[str, ...]] = ()
    _setters: ClassVar[tuple[tuple[str, Callable[[Any, Any], None]], ...]] = ()

    def __init_subclass__(cls, same_kind: bool = False) -> None:
        if not same_kind:
            cls._kind = cls
        if path := cls._identified_by:
            cls._is_variable, cls._key = True, getattr(cls, path, property(attrgetter(path)))
        slots = [slot for base in reversed(cls.__mro__) for slot in vars(base).get("__slots__", ())]
        cls._caches = tuple(slot for slot in slots if slot[0] == "_" and slot[1] != "_")
        cls._state = tuple(slot for slot in slots if slot[0] != "_")
        cls._setters = tuple((slot, setter(cls, slot)) for slot in cls._state + cls._caches)
        cls._fields = tuple(slot for slot in cls._state if slot not in cls._labels)
        cls._order = tuple(sorted(cls._fields, key=cls._last.__contains__))
        if set(cls._fields) & set(vars(cls).get("__slots__", ())):
            for short_cut in {"_matches", "_defines"} - vars(cls).keys():  # It would miss a field.
                setattr(cls, short_cut, getattr(Node, short_cut))

    def _init(self, **state: object) -> None:
        """Fill every slot; those that are not given start as None."""
        for name, set_slot in self._setters:
            set_slot(self, state.get(name))
        self._derive()

    def _derive(self) -> None:
        """Compute whatever follows from the fields."""

    def _replace(self, **changes: object) -> Self:
        """A copy with some fields changed."""
        node = object.__new__(type(self))
        for name, set_slot in self._setters:
            if name in changes:
                set_slot(node, changes[name])
            else:
                set_slot(node, None if name[0] == "_" else getattr(self, name))
        node._derive()
        return node

    def _identity(self) -> object:
        """What makes a variable the same variable."""
        return self._key

    def _pairs(self, other: Self, defining: bool) -> Iterator[Pair]:
        """The parts to compare with those of `other`, in order."""
        for name in self._order:
            yield name, getattr(self, name), getattr(other, name), defining or name in self._binders

    def _matches(self, other: Any, known: Any) -> bool:
        """Whether the nodes are surely equal, given the `Correspondence` of their variables."""
        return known.same_fields(self, other)  # type: ignore[no-any-return]

    def _defines(self, other: Any, known: Any) -> bool:
        """The same, in a place where new variables come to correspond."""
        return known.same_fields(self, other, defining=True)  # type: ignore[no-any-return]

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise UnknownNameError(
            f"cannot set `{name}`: a {type(self).__name__} is immutable", "build a new node"
        )

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __getstate__(self) -> dict[str, object]:
        from rx.ir._pickling import parts_first

        return {"": parts_first(self), **{name: getattr(self, name) for name in self._state}}

    def __setstate__(self, state: dict[str, object]) -> None:
        self._init(**state)

    def __copy__(self) -> Self:
        return self

    def same_as(self, other: object) -> bool:
        """Whether `other` is this very node."""
        return self is other

    is_ = same_as

    def script(self, **options: Any) -> str:
        """Text that parses back to an equal node. `rx.printer.Options` lists the options."""
        return str(late.script(self, **options))

    def show(
        self, style: str | None = None, black_format: bool | None = None, **options: Any
    ) -> None:
        """Print the script without default arguments, needless digits or large constants' data.

        The layout is always the printer's own, whatever `black_format` says.
        """
        late.show(self, style, **options)

    def __repr__(self) -> str:
        return self.script(abbreviate=True)

    def _repr_html_(self) -> str:
        return str(late.script_html(self._shown()))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self._shown())

    def _shown(self) -> str:
        has_own_text = type(self).__repr__ is not Node.__repr__
        return repr(self) if has_own_text else str(late.shown(self))
