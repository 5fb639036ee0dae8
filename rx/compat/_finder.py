"""The import hook that serves TVM's module names from the table."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from rx._lazy import is_internal
from rx.compat._absent import advice_on, replacement_of
from rx.compat._table import IMPORTABLE, MODULES, SHADOWED
from rx.ir import Error, Models, UnknownNameError, suggest

_ROOTS = ("tvm", "tvm_ffi")


def _sources(name: str) -> tuple[str, ...] | None:
    """The table's entry, or else the like-named submodule of what the parent stands for."""
    if name in MODULES:
        return MODULES[name]
    parent, _, child = name.rpartition(".")
    package = next((source for source in _sources(parent) or () if ":" not in source), "")
    is_package = package and hasattr(import_module(package), "__path__")
    if is_package and not child.startswith("_") and find_spec(f"{package}.{child}"):
        return (f"{package}.{child}",)
    return () if name in IMPORTABLE else None


class Alias(ModuleType):
    """One of TVM's modules. It looks up each name in rx on first use."""

    def _offers(self) -> Iterator[tuple[str, dict[str, str] | None]]:
        for source in _sources(self.__name__) or ():
            path, colon, listed = source.partition(":")
            pairs = (entry.partition("=") for entry in listed.split())
            yield path, {old: new or old for old, _, new in pairs} if colon else None

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [offered for offered in self._names() if offered.isidentifier()]
        if (child := f"{self.__name__}.{name}") in MODULES and child not in SHADOWED:
            return import_module(child)
        for path, names in self._offers():
            if names is None:
                is_hidden = name.startswith("__") or is_internal(import_module(path), name)
                new = None if is_hidden else name
            else:
                new = next((new for old, new in names.items() if fnmatchcase(name, old)), None)
            if new is not None and hasattr(module := import_module(path), new):
                value = getattr(module, new)  # What its module does not keep may yet change.
                return vars(self).setdefault(name, value) if new in vars(module) else value
        if child in IMPORTABLE:
            return import_module(child)
        raise UnknownNameError(*self._lacks(name))

    def __setattr__(self, name: str, value: Any) -> None:
        if not (isinstance(value, Alias) and value.__name__ in SHADOWED):
            super().__setattr__(name, value)

    def _lacks(self, name: str) -> tuple[str, str]:
        path = f"{self.__name__}.{name}"
        close = "" if name.startswith("__") else suggest(name, self._names(), f"{self.__name__}.")
        remedy = f"{advice_on(path)}; or {close}" if close else advice_on(path)
        return f"rx has no `{path}` (here `tvm` is rx, through rx.compat)", replacement_of(
            path
        ) or remedy

    def _names(self) -> list[str]:
        found: set[str] = set()
        for path, names in self._offers():
            found.update(getattr(import_module(path), "__all__", ()) if names is None else names)
        return sorted(name for name in found if not name.startswith("_"))

    def __dir__(self) -> list[str]:
        paths = (name.rpartition(".") for name in MODULES)
        return [*self._names(), *(child for parent, _, child in paths if parent == self.__name__)]


class Finder:
    """The entry of `sys.meta_path`, and the loader of every alias."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """An alias is in no file, so the name decides, and not `path` or `target`."""
        if name.partition(".")[0] not in _ROOTS:
            return None
        if _sources(name) is not None:
            return ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]
        # Unlike returning None, this keeps the message when the import is `from tvm import x`.
        parent, _, child = name.rpartition(".")
        raise ModuleNotFoundError("; ".join(filter(None, Alias(parent)._lacks(child))))

    @staticmethod
    def create_module(spec: ModuleSpec) -> Alias:
        return Alias(spec.name)

    @staticmethod
    def exec_module(module: Alias) -> None:
        """An alias starts empty."""


def install() -> None:
    """Make `import tvm` and `import tvm_ffi` give rx, even where TVM is installed."""
    if any(not isinstance(sys.modules.get(root, Alias(root)), Alias) for root in _ROOTS):
        raise Error("the real TVM is imported already", "call `rx.compat.install()` before that")
    if Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
    Models.are_for_tvm = True


def uninstall() -> None:
    """Undo `install`. Modules that have imported `tvm` keep what they got."""
    if Finder in sys.meta_path:
        sys.meta_path.remove(Finder)
    Models.are_for_tvm = False
    for name in [name for name, module in sys.modules.items() if type(module) is Alias]:
        del sys.modules[name]
