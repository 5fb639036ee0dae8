"""Saving IR as JSON.

A document is `{"format": "rx", "version": 1, "root": VALUE, "objects": [OBJECT, ...]}`. An object
is `[class, {slot: VALUE}]`, and refers only to earlier ones, so what is shared stays shared. A
value is a JSON scalar, a list for a tuple, or a one-entry dict whose key says what it is.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from functools import cache
from math import isfinite
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from rx._late import late
from rx.ir._attrs import Attrs
from rx.ir._device import TargetKind
from rx.ir._dtype import DataType
from rx.ir._errors import ArgumentError, Error, KindError, as_text
from rx.ir._expr import RelaxExpr
from rx.ir._node import Node
from rx.ir._op import Op, declare_op
from rx.ir._tensor import Tensor, from_base64, to_base64
from rx.ir._walk import nodes_in, post_order

__all__ = ["load_json", "save_json"]

_VERSION = 1
_SYMPTOMS = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError
# A class is named by its package and its own name, so that it can move between private modules.
_PACKAGES = {"ir": "ir", "arith": "tir", "tir": "tir", "core": "core"}
_SAVED_AS = {bool: int, TargetKind: str}
# A call's fields are annotated loosely, to spare its users casts.
_BEHIND_ANY = {"op": RelaxExpr, "attrs": Attrs | None}

Check = Callable[[Any], bool]


def _saved_slots(node: Node) -> dict[str, Any]:
    if isinstance(node, Op):
        return {}
    return {name: getattr(node, name) for name in node._state if name != "span"}


def save_json(node: Any) -> str:
    """The JSON text of a node, or of a list or dict of nodes. Spans are left out."""
    return to_json(node, lambda tensor: None)


def to_json(node: Any, key_of: Callable[[Tensor], str | None]) -> str:
    """`save_json`, with a key in place of the data of each tensor that has one."""
    objects: list[Any] = []
    numbers: dict[int, int] = {}  # The place in `objects`, by `id`.
    identities: dict[int, int] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, Op):
            return {"op": value.name}
        if isinstance(value, Node):
            return {"object": numbers[id(value)]}
        if isinstance(value, DataType):
            return {"dtype": value}
        if isinstance(value, float) and not isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, (str, int, float)):
            return value
        if isinstance(value, (tuple, list)):
            return list(map(encode, value))
        if isinstance(value, dict):
            return {"dict": encode(list(value.items()))}
        if isinstance(value, Tensor):
            if key := key_of(value):
                return {"stored": key}
            return {"tensor": [to_base64(value), value.dtype, value.shape]}
        if isinstance(value, late.core.Id):
            return {"id": [identities.setdefault(id(value), len(identities)), value.name_hint]}
        raise KindError(f"a {type(value).__name__} cannot be saved as JSON")

    for root in nodes_in(node):
        for part in post_order(root, lambda whole: nodes_in(list(_saved_slots(whole).values()))):
            if id(part) not in numbers and not isinstance(part, Op):
                numbers[id(part)] = len(objects)
                slots = {k: encode(v) for k, v in _saved_slots(part).items() if v is not None}
                objects.append([_class_name(type(part)), slots])
    document = {"format": "rx", "version": _VERSION, "root": encode(node), "objects": objects}
    return json.dumps(document, separators=(",", ":"))


def _class_name(kind: type) -> str:
    name = f"{kind.__module__.removeprefix('rx.').partition('.')[0]}.{kind.__name__}"
    if _class_named(name) is not kind:
        raise KindError(f"a {kind.__name__} cannot be saved as JSON")
    return name


@cache
def _class_named(name: str) -> type[Node] | None:
    package, _, class_name = name.partition(".")
    kind = package in _PACKAGES and getattr(getattr(late, _PACKAGES[package]), class_name, None)
    return kind if isinstance(kind, type) and issubclass(kind, Node) and kind is not Op else None


def load_json(json_str: str) -> Any:
    """What `save_json` saved. Variables come back as new ones, even those that are free."""
    return from_json(json_str, {})


def from_json(json_str: str, stored: Mapping[str, Tensor]) -> Any:
    """`load_json`, given the tensors that were saved as keys."""
    try:
        document = json.loads(json_str)
        if not isinstance(document, dict) or document.get("format") != "rx":
            remedy = "JSON from TVM cannot be read; exchange the text of `script()` instead"
            raise ArgumentError("this JSON was not written by `rx.ir.save_json`", remedy)
        if document["version"] > _VERSION:
            message = f"this JSON has version {document['version']}, newer than {_VERSION}"
            raise ArgumentError(message, "upgrade rx")
        return _restore(document, stored)
    except Error:
        raise
    except _SYMPTOMS as error:
        raise ArgumentError(f"the JSON is damaged: {type(error).__name__}: {error}") from None


def _restore(document: dict[str, Any], stored: Mapping[str, Tensor]) -> Any:
    objects: list[Node] = []
    identities: dict[int, Any] = {}
    new_id = late.core.Id
    readers: dict[str, Any] = {
        "object": objects.__getitem__,
        "op": lambda name: declare_op(name) if name.startswith("tirx.") else Op.get(name),
        "dtype": DataType,
        "float": float,
        "dict": lambda items: dict(decode(items)),
        "tensor": lambda parts: from_base64(*parts),
        "stored": stored.__getitem__,
        "id": lambda parts: identities.setdefault(parts[0], new_id(as_text(parts[1], "a name"))),
    }

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(decode, value))
        if isinstance(value, dict):
            ((tag, content),) = value.items()
            return readers[tag](content)
        return value

    for name, slots in document["objects"]:
        kind = _class_named(name)
        if kind is None:
            raise ArgumentError(f"the JSON holds a {name!r}, which is no kind of node")
        state = kind._added | {slot: decode(value) for slot, value in slots.items()}
        for slot, accepts in _slot_checks(kind).items():  # type: ignore[arg-type]
            if not accepts(state.get(slot)):
                found = type(state.get(slot)).__name__
                raise ArgumentError(f"the JSON is damaged: a {found} is the `{slot}` of a {name}")
        node = object.__new__(kind)
        node._init(**state | {"span": None})
        objects.append(node)
    return decode(document["root"])


@cache
def _slot_checks(kind: type[Node]) -> dict[str, Check]:
    """For each slot that is saved, whether its annotation lets a value be in it."""
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__[:-2]):  # All but Node, whose span is not saved.
        annotations = {k: v for k, v in base.__annotations__.items() if k in kind._state}
        names = {"Var": late.core.Var} | vars(sys.modules[base.__module__])
        hints |= get_type_hints(SimpleNamespace(__annotations__=annotations), names)
    hints |= {slot: hint for slot, hint in _BEHIND_ANY.items() if hints.get(slot) is Any}
    return {slot: _check_for(hint) for slot, hint in hints.items()}


def _check_for(hint: Any) -> Check:
    origin, parts = get_origin(hint), [_check_for(a) for a in get_args(hint) if a is not ...]
    if origin in (Union, UnionType):
        return lambda value: any(check(value) for check in parts)
    if origin is tuple:
        return lambda value: type(value) is tuple and all(map(parts[0], value))
    if origin is dict:
        is_key, is_entry = parts
        return lambda value: (
            type(value) is dict and all(map(is_key, value)) and all(map(is_entry, value.values()))
        )
    classes = object if hint is Any else _SAVED_AS.get(hint, hint)
    return lambda value: isinstance(value, classes)
