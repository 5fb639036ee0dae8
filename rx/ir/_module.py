"""A set of named functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rx.ir._attrs import Attrs, as_attrs
from rx.ir._device import GlobalInfo
from rx.ir._errors import KindError, UnknownNameError, suggest
from rx.ir._expr import BaseFunc, GlobalVar, RelaxExpr
from rx.ir._node import Node, set_field

__all__ = ["IRModule"]


class IRModule(Node):
    """Functions of both levels, by name. Unlike other nodes it is mutable, so passes copy it."""

    __slots__ = ("attrs", "global_infos", "by_name", "_global_vars")
    attrs: Attrs
    global_infos: dict[str, tuple[GlobalInfo, ...]]
    by_name: dict[str, BaseFunc]
    _global_vars: dict[str, GlobalVar]

    def __init__(
        self,
        functions: Mapping[Any, BaseFunc] | None = None,
        attrs: Mapping[str, Any] | Attrs | None = None,
        global_infos: Mapping[str, Sequence[GlobalInfo]] | None = None,
    ) -> None:
        if functions and not hasattr(functions, "items"):
            remedy = 'write `{"main": f}`, or use `IRModule.from_expr(f)`'
            raise KindError(f"expected a dict of functions, not {type(functions).__name__}", remedy)
        infos = {name: tuple(items) for name, items in (global_infos or {}).items()}
        self._init(attrs=as_attrs(attrs), global_infos=infos, by_name={})
        for key, function in (functions or {}).items():
            self[key] = function

    def _derive(self) -> None:
        # A copy must not share the tables that change.
        set_field(self, "by_name", dict(self.by_name))
        set_field(self, "global_infos", dict(self.global_infos))
        set_field(self, "_global_vars", {})

    @staticmethod
    def from_expr(expr: RelaxExpr, functions: Mapping[Any, BaseFunc] | None = None) -> IRModule:
        """A module that holds a function under its `global_symbol`, or else as "main"."""
        if not isinstance(expr, BaseFunc):
            raise KindError(f"a module is made from a function, not a {type(expr).__name__}")
        module = IRModule(functions)
        module[expr.attrs.get("global_symbol", "main")] = expr
        return module

    @property
    def functions(self) -> dict[GlobalVar, Any]:
        """A snapshot of the functions, in order of their names."""
        return dict(self.functions_items())

    @property
    def global_var_map_(self) -> dict[str, GlobalVar]:
        return {var.name_hint: var for var in self.get_global_vars()}

    def functions_items(self) -> list[tuple[GlobalVar, Any]]:
        return [(var, self.by_name[var.name_hint]) for var in self.get_global_vars()]

    def get_global_vars(self) -> list[GlobalVar]:
        return [self.get_global_var(name) for name in sorted(self.by_name)]

    def get_global_var(self, name: str) -> GlobalVar:
        """The variable that refers to a function, with that function's StructInfo."""
        var = self._global_vars.get(name)
        if var is None:
            var = self._global_vars[name] = GlobalVar(name, self[name].struct_info)
        return var

    def __getitem__(self, var: str | GlobalVar) -> Any:
        name = _name(var)
        if name not in self.by_name:
            known = ", ".join(sorted(self.by_name)[:10]) or "no functions"
            remedy = suggest(name, self.by_name) or f"it has {known}"
            raise UnknownNameError(f"the module has no function {name!r}", remedy)
        return self.by_name[name]

    def __setitem__(self, var: str | GlobalVar, func: BaseFunc) -> None:
        name = _name(var)
        if not isinstance(func, BaseFunc):
            raise KindError(f"a module holds functions, but {name!r} is a {type(func).__name__}")
        self.by_name[name] = func
        self._global_vars.pop(name, None)
        if isinstance(var, GlobalVar):
            if var.struct_info_ is None:
                set_field(var, "struct_info_", func.struct_info)
            if var.struct_info_ is func.struct_info_:
                self._global_vars[name] = var

    def __delitem__(self, var: str | GlobalVar) -> None:
        self[var]
        del self.by_name[_name(var)]
        self._global_vars.pop(_name(var), None)

    def __contains__(self, var: str | GlobalVar) -> bool:
        return _name(var) in self.by_name

    def __iter__(self) -> Iterator[GlobalVar]:
        return iter(self.get_global_vars())

    def __getattr__(self, name: str) -> GlobalVar:
        """`Module.f` names a function, as it does inside the class."""
        if name.startswith("_") or name in self._state:
            raise AttributeError(name)
        return self.get_global_var(name)

    def update(self, other: IRModule | Mapping[Any, BaseFunc]) -> None:
        """Add or replace functions."""
        for var, function in (other.functions if isinstance(other, IRModule) else other).items():
            self[var] = function

    def update_func(self, var: str | GlobalVar, func: BaseFunc) -> None:
        self[var] = func

    def update_global_info(self, name: str, global_info: Sequence[GlobalInfo]) -> None:
        self.global_infos[name] = tuple(global_info)

    def clone(self) -> IRModule:
        """A module that can change without changing this one. The functions are shared."""
        return self._with_attrs(self.attrs)

    __copy__ = clone

    def get_attr(self, attr_key: str) -> Any:
        return self.attrs.get(attr_key)

    def with_attr(self, attr_key: str, attr_value: Any) -> IRModule:
        """A copy with one more attribute."""
        return self.with_attrs({attr_key: attr_value})

    def with_attrs(self, attr_map: Mapping[str, Any] | Attrs) -> IRModule:
        """A copy with more attributes."""
        return self._with_attrs(Attrs({**self.attrs, **attr_map}))

    def without_attr(self, attr_key: str) -> IRModule:
        """A copy without an attribute."""
        return self._with_attrs(Attrs({k: v for k, v in self.attrs.items() if k != attr_key}))

    def _with_attrs(self, attrs: Attrs) -> IRModule:
        module = self._replace(attrs=attrs)
        module._global_vars.update(self._global_vars)
        return module


def _name(var: str | GlobalVar) -> str:
    if isinstance(var, GlobalVar):
        return var.name_hint
    if not isinstance(var, str):
        raise KindError(f"a function is named by a string or a GlobalVar, not {var!r}")
    return var
