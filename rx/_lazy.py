"""Loading on first use, which keeps `import rx` down to a few milliseconds."""

from __future__ import annotations

import sys
from importlib import import_module
from itertools import takewhile
from types import ModuleType

TYPE_CHECKING = False  # Importing `typing` for this flag would double the cost of `import rx`.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def facade(
    name: str, unchecked: tuple[str, ...] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a module that runs its type checkers' imports on demand.

    As for type checkers, `x as x` and `*` are public. A plain import is for rx's other packages,
    and is left out of `dir`. Modules under `*` are loaded in order until one has the name, so list
    the most used first. `unchecked` are submodules that type checkers are not to follow.
    """
    _FACADES[name] = found = _Facade(sys.modules[name])
    found.named.update(dict.fromkeys(unchecked, name))
    return found.lookup, found.public_names


def is_internal(module: ModuleType, name: str) -> bool:
    """Whether a facade has a name only for rx's other packages."""
    return module.__name__ in _FACADES and name in _FACADES[module.__name__].read().internal


class _Facade:
    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.named: dict[str, str] = {}  # The module that each name comes from.
        self.internal: set[str] = set()
        self.whole: list[str] | None = None

    def read(self) -> _Facade:
        """Read the imports from the source. Splitting it is much quicker than `ast`."""
        if self.whole is None:
            source = self.module.__loader__.get_data(self.module.__file__).decode()  # type: ignore[union-attr]
            below = source.partition("if TYPE_CHECKING:")[2].splitlines()
            block = takewhile(lambda line: not line[:1].strip(), below)
            words = " ".join(line.partition("#")[0].strip(" )") for line in block)
            whole = []
            for statement in f" {words}".split(" from ")[1:]:
                path, _, names = statement.replace("(", "").partition(" import ")
                for name, *alias in filter(None, map(str.split, names.split(","))):
                    if name == "*":
                        whole.append(path)
                    else:
                        self.named[name] = path
                        self.internal.update(() if alias else [name])
            self.whole = whole
        return self

    def public_names(self) -> list[str]:
        starred = (name for path in self.read().whole or () for name in import_module(path).__all__)
        return sorted({*starred, *self.named.keys() - self.internal})

    def lookup(self, name: str) -> Any:
        if name == "__all__":
            return self.public_names()
        path = None if name.startswith("_") else self.read().named.get(name) or self._starred(name)
        if path is None:
            raise AttributeError(f"module {self.module.__name__!r} has no attribute {name!r}")
        if path == self.module.__name__:
            return import_module(f"{path}.{name}")
        return vars(self.module).setdefault(name, getattr(import_module(path), name))

    def _starred(self, name: str) -> str | None:
        return next(
            (path for path in self.whole or () if name in import_module(path).__all__), None
        )


_FACADES: dict[str, _Facade] = {}


class _Deferred(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        value = vars(self)[attribute] = getattr(import_module(self.__name__), attribute)
        return value


if TYPE_CHECKING:
    import numpy as np
else:
    np = _Deferred("numpy")

__all__ = ["facade", "is_internal", "np"]
