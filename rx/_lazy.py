"""Loading on first use, which keeps `import rx` down to a few milliseconds."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType

TYPE_CHECKING = False  # Importing `typing` for this flag would double the cost of `import rx`.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any


def facade(
    name: str, *sources: str, submodules: str = ""
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a module that re-exports others on demand.

    A source is "module", for its whole `__all__`, or "module: some names". Whole modules are
    loaded in the order given until one has the name, so list the most used first.
    """
    module = sys.modules[name]
    children = submodules.split()
    parts = [source.partition(":") for source in sources]
    named = {export: path for path, _, exports in parts for export in exports.split()}
    whole = [path for path, colon, _ in parts if not colon]

    def load(path: str) -> ModuleType:
        return import_module(path, module.__package__)

    def public_names() -> list[str]:
        return sorted({*children, *named, *(n for path in whole for n in load(path).__all__)})

    def providers(attribute: str) -> Iterator[ModuleType]:
        if attribute in named:
            yield load(named[attribute])
        elif not attribute.startswith("_"):
            yield from (source for source in map(load, whole) if attribute in source.__all__)

    def lookup(attribute: str) -> Any:
        if attribute == "__all__":
            return public_names()
        if attribute in children:
            return import_module(f"{name}.{attribute}")
        for provider in providers(attribute):
            value = vars(module)[attribute] = getattr(provider, attribute)
            return value
        raise AttributeError(f"module {name!r} has no attribute {attribute!r}")

    return lookup, public_names


class _Deferred(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        value = vars(self)[attribute] = getattr(import_module(self.__name__), attribute)
        return value


if TYPE_CHECKING:
    import numpy as np
else:
    np = _Deferred("numpy")

__all__ = ["facade", "np"]
