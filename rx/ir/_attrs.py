"""Named compile-time values on calls, functions and modules."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

from rx.ir._dtype import INT64
from rx.ir._errors import KindError, UnknownNameError, suggest
from rx.ir._exact import exact_number
from rx.ir._node import Node, set_field
from rx.ir._quick import PLAIN, Correspondence
from rx.ir._tensor import Tensor

__all__ = ["Attrs", "DictAttrs", "make_node"]

_MOST_SHARED = 4096
_shared: dict[tuple[object, ...], Attrs] = {}


def attr_value(value: Any) -> Any:
    """The one form that an attribute is stored in, so that equal values compare equal."""
    if type(value) in PLAIN:
        return value
    if isinstance(value, (list, tuple, range)):
        return tuple(map(attr_value, value))
    if isinstance(value, Node):
        literal = getattr(type(value), "_literal", None)
        return literal(value) if literal else value
    if isinstance(value, Mapping):
        return {attr_value(key): attr_value(item) for key, item in value.items()}
    for plain in (str, int, float):
        if isinstance(value, plain):
            return plain(value)
    if isinstance(value, Tensor):
        return value
    if hasattr(value, "__array_interface__"):
        return Tensor(value) if value.ndim else value.item()
    raise KindError(
        f"an attribute cannot hold a {type(value).__name__}",
        "use numbers, strings, lists, dicts, arrays or IR nodes",
    )


class _Values(tuple[Any, ...]):
    """A sequence as users read it from an attribute. Like TVM's arrays, it may equal a list."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, (list, tuple)) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class Attrs(Node):
    """Attributes, read as `attrs.axis` or `attrs["axis"]`."""

    __slots__ = ("entries", "_is_closed")
    entries: dict[str, Any]

    def __init__(self, entries: Mapping[str, Any] | Attrs | None = None, /, **more: Any) -> None:
        merged = {**entries, **more} if entries else more
        self._init(entries={str(key): attr_value(value) for key, value in merged.items()})

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return (self is other and self._is_closed) or known.same_fields(self, other)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "entries":
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Any:
        try:
            value = self.entries[name]
        except KeyError:
            raise UnknownNameError(f"no attribute {name!r}", suggest(name, self.entries)) from None
        return _Values(value) if type(value) is tuple else value

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def get(self, key: str, default: Any = None) -> Any:
        return self.entries.get(key, default)

    def keys(self) -> KeysView[str]:
        return self.entries.keys()

    def values(self) -> ValuesView[Any]:
        return self.entries.values()

    def items(self) -> ItemsView[str, Any]:
        return self.entries.items()

    def get_int(self, key: str) -> int:
        return exact_number(self[key], INT64, f"`{key}`")  # type: ignore[no-any-return]

    def get_int_tuple(self, key: str) -> tuple[int, ...]:
        return tuple(exact_number(item, INT64, f"`{key}`") for item in self[key])

    def get_str(self, key: str) -> str:
        return str(self[key])


DictAttrs = Attrs


def shared_attrs(entries: dict[str, Any]) -> Attrs:
    """Attributes of plain values are mostly the same few, so recent ones are one object."""
    key: list[object] = [*entries]
    for value in entries.values():
        kind = type(value)
        if kind is list or kind is tuple:
            if not {int}.issuperset(map(type, value)):
                return Attrs(entries)
            value = tuple(value)
        elif kind not in PLAIN:
            return Attrs(entries)
        key += kind, repr(value) if kind is float else value  # Python has 1 == True, 0.0 == -0.0.
    attrs = _shared.get(whole := tuple(key))
    if attrs is None:
        if len(_shared) >= _MOST_SHARED:
            _shared.clear()
        attrs = _shared[whole] = Attrs(entries)
        set_field(attrs, "_is_closed", True)
    return attrs


NO_ATTRS = shared_attrs({})


def as_attrs(attrs: Mapping[str, Any] | Attrs | None) -> Attrs:
    if isinstance(attrs, Attrs):
        return attrs
    if attrs is not None and not isinstance(attrs, Mapping):
        raise KindError(f"attributes must be a dict, not {type(attrs).__name__}")
    return shared_attrs(dict(attrs)) if attrs else NO_ATTRS


def make_node(type_key: str, **kwargs: Any) -> Attrs:
    """Make attributes from the name of one of TVM's attribute classes, such as "ir.DictAttrs"."""
    if not type_key.endswith("Attrs"):
        raise UnknownNameError(f"cannot make a {type_key!r} by name", "call the node's class")
    return Attrs(kwargs)
