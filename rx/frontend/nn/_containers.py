"""Lists and dicts whose items count as parts of the model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, TypeVar

from rx.frontend.nn._module import Module
from rx.frontend.nn._tensor import Parameter
from rx.ir import KindError

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

Item = TypeVar("Item")


class _Container(Module):
    _items: Any
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._items[key] = self._checked(value)

    def _checked(self, value: Any) -> Any:
        return value

    def __delitem__(self, key: Any) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self._items

    def __len__(self) -> int:
        return len(self._items)

    def _members(self) -> Iterable[tuple[Any, Any]]:
        items = self._items.items() if isinstance(self._items, dict) else enumerate(self._items)
        return [*items, *super()._members()]  # A subclass may have layers of its own.

    def _replace_member(self, key: Any, value: Any) -> None:
        if key in vars(self):
            setattr(self, key, value)
        else:
            self[key] = value


class _List(_Container, MutableSequence[Item]):
    def insert(self, index: int, value: Item) -> None:
        self._items.insert(index, self._checked(value))


class ModuleList(_List[Module]):
    """Layers by position. Calling it applies them in turn."""

    _items = property(lambda self: self.modules)

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.modules = list(modules)

    def forward(self, x: Any) -> Any:
        for module in self.modules:
            x = module(x)
        return x


class Sequential(ModuleList):
    """A `ModuleList` as PyTorch spells it."""

    def __init__(self, *modules: Module) -> None:
        if others := [type(x).__name__ for x in modules if not isinstance(x, Module)]:
            raise KindError(f"each argument of Sequential is a layer, not a {others[0]}")
        super().__init__(modules)


class _OfParameters(_Container):
    _items = property(lambda self: self.params)

    def _checked(self, value: Any) -> Any:
        if not isinstance(value, Parameter):
            items = f"{type(self).__name__} {'values' if isinstance(self, Mapping) else 'elements'}"
            raise KindError(f"{items} must be nn.Parameter, but got {type(value).__name__}")
        return value


class ParameterList(_OfParameters, _List[Parameter]):
    def __init__(self, params: Iterable[Parameter] | None = None) -> None:
        self.params = list(map(self._checked, params or ()))


class ModuleDict(_Container, MutableMapping[str, Module]):
    _items = property(lambda self: self.modules)

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        self.modules = dict(modules or {})


class ParameterDict(_OfParameters, MutableMapping[str, Parameter]):
    def __init__(self, params: Mapping[str, Parameter] | None = None) -> None:
        self.params: dict[str, Parameter] = {}
        self.update(params or {})

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, str):
            raise KindError(f"ParameterDict keys must be strings, but got {type(key).__name__}")
        super().__setitem__(key, value)
