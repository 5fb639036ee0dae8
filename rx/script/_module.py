"""Parsing top-level definitions: a function, a kernel, or a class that is a module."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any, TypeVar

from rx.core._expr import Function
from rx.ir._attrs import Attrs
from rx.ir._errors import Error, ScriptError, UnknownNameError, suggest
from rx.ir._expr import BaseFunc, GlobalVar
from rx.ir._module import IRModule
from rx.ir._node import set_field
from rx.ir._walk import post_order
from rx.script._evaluator import Deferred
from rx.script._function import FunctionParser, Signature
from rx.script._parser import Parser
from rx.script._source import Names

F = TypeVar("F", bound=BaseFunc)


def parse_definition(definer: Parser, node: Any, kind: str, options: dict[str, Any]) -> Any:
    """Parse a function or class that stands alone, and check it unless the options say not to."""
    result: Any
    if kind == "ir_module":
        result = ModuleParser(definer, node).parse(_checks(options))
    elif kind == "prim_func":
        result = _parse_kernel(definer, node, options)
    else:
        result = _parse_lone_function(definer, node, options)
    if _checks(options) and kind != "prim_func":
        from rx.analysis._well_formed import well_formed

        try:
            # Everything was inferred just now.
            well_formed(_with_symbols_as_names(result), check_struct_info=False)
        except Error as error:
            raise error.at(definer.source.span(node)) from None
    return result


def _with_symbols_as_names(result: Any) -> Any:
    """What to check. A script may give a function another symbol, as `IRModule` lets it have."""
    if not isinstance(result, IRModule):
        return result
    checked = result.clone()
    for name, function in result.by_name.items():
        if function.attrs.get("global_symbol", name) != name:
            checked[name] = function.with_attr("global_symbol", name)
    return checked


def _checks(options: dict[str, Any]) -> bool:
    return bool(options.get("check_well_formed", True))


def _names_of(definer: Parser, *first: dict[str, Any]) -> Mapping[str, Any]:
    return Names(*first, *reversed(definer.scopes), definer.outer)


def _name(node: ast.FunctionDef, options: dict[str, Any]) -> str:
    return node.name if options.get("name") is None else str(options["name"])


def _with_symbol(function: F, node: ast.FunctionDef, options: dict[str, Any]) -> F:
    """A public function's symbol is its name, unless its attributes give another."""
    is_private, has_symbol = options.get("private"), "global_symbol" in function.attrs
    if is_private and has_symbol and isinstance(function, Function):
        remedy = "leave out one of them"
        raise ScriptError("a private function cannot have a global symbol", remedy, function.span)
    if is_private or has_symbol:
        return function
    return function.with_attr("global_symbol", _name(node, options))


def _parse_kernel(definer: Parser, node: ast.FunctionDef, options: dict[str, Any]) -> BaseFunc:
    from rx.script._kernel import KernelParser

    parser = KernelParser(definer.source, _names_of(definer), definer.supplied, definer.module)
    kernel = _with_symbol(parser.parse(node, None), node, options)
    return kernel._replace(s_tir=True) if options.get("s_tir") else kernel


def _parse_lone_function(
    definer: Parser, node: ast.FunctionDef, options: dict[str, Any]
) -> Function:
    own: dict[str, Any] = {}
    parser = FunctionParser(
        definer.source, _names_of(definer, own), definer.supplied, None, check=_checks(options)
    )
    signature, pure = parser.read_signature(node), options.get("pure", True)
    own[node.name] = GlobalVar(_name(node, options), signature.struct_info(pure))
    function = _with_symbol(parser.read_body(node, signature, pure, None), node, options)
    if parser.builder.get().by_name:
        remedy = "put the function in an `@I.ir_module` class"
        raise ScriptError(f"`{node.name}` makes kernels, but has no module to hold them", remedy)
    return function


class ModuleReference:
    """What the class's name, and so `cls`, stands for inside a module."""

    def __init__(self, functions: dict[str, GlobalVar]) -> None:
        self._functions = functions

    def __getitem__(self, name: str) -> GlobalVar:
        if name not in self._functions:
            remedy = suggest(name, self._functions)
            raise UnknownNameError(f"the module has no function `{name}`", remedy)
        return self._functions[name]

    __getattr__ = __getitem__


class ModuleParser(Parser):
    """Parses a class. Its functions may call each other in any order."""

    place = "an `@I.ir_module` class"

    def __init__(self, definer: Parser, node: ast.ClassDef) -> None:
        self._vars: dict[str, GlobalVar] = {}
        names = _names_of(definer, {node.name: ModuleReference(self._vars)})
        self.result = IRModule()
        super().__init__(definer.source, names, definer.supplied, self.result)
        self._node = node
        self._pending: dict[str, tuple[ast.FunctionDef, dict[str, Any]]] = {}
        self._names: set[str] = set()

    def parse(self, check: bool) -> IRModule:
        with self.activated():
            self.run_body(self._node.body)
        parsers: dict[str, tuple[FunctionParser, Signature]] = {}
        for name, (node, options) in self._pending.items():
            parser = FunctionParser(
                self.source,
                _names_of(self),
                self.supplied,
                self.result,
                check=check and _checks(options),
            )
            parsers[name] = parser, parser.read_signature(node)
            self._vars[name] = GlobalVar(
                name, parsers[name][1].struct_info(options.get("pure", True))
            )
        for name in self._callees_first():
            (node, options), (parser, signature) = self._pending[name], parsers.pop(name)
            pure = options.get("pure", True)
            function = _with_symbol(parser.read_body(node, signature, pure, None), node, options)
            # Callers that were parsed earlier hold this variable, and may learn more through it.
            set_field(self._vars[name], "struct_info_", function.struct_info)
            self.result[self._vars[name]] = function
        return self.result

    def _callees_first(self) -> list[str]:
        """An order in which a result without an annotation is inferred before it is needed."""
        nodes = {name: node for name, (node, _) in self._pending.items()}
        inferred = {node.name: name for name, node in nodes.items() if node.returns is None}
        if not inferred or len(nodes) == 1:
            return list(nodes)

        def callees(name: str | None) -> list[str]:
            if name is None:
                return list(nodes)
            used = (
                getattr(n, "attr", None) or getattr(n, "id", None) for n in ast.walk(nodes[name])
            )
            return [inferred[word] for word in used if word in inferred]

        return list(post_order(None, callees))[:-1]  # type: ignore[arg-type]

    def _claim(self, name: str) -> None:
        if name in self._names:
            raise ScriptError(f"the module defines `{name}` twice", "rename one")
        self._names.add(name)

    def _add(self, name: str, function: BaseFunc) -> GlobalVar:
        self._claim(name)
        self.result[name] = function
        self._vars[name] = self.result.get_global_var(name)
        return self._vars[name]

    def define(self, node: ast.FunctionDef, kind: str, options: dict[str, Any]) -> Any:
        name = _name(node, options)
        if kind == "prim_func":
            return self._add(name, _parse_kernel(self, node, options))
        if kind != "function":
            return super().define(node, kind, options)
        self._claim(name)
        self._pending[name] = node, options
        return Deferred(lambda: self._vars[name])

    def assign_name(self, target: ast.Name, value: Any) -> None:
        super().assign_name(
            target, self._add(target.id, value) if isinstance(value, BaseFunc) else value
        )

    def set_item(self, target: ast.Subscript, container: Any, index: Any, value: Any) -> None:
        if isinstance(container, ModuleReference):
            self._add(index, value)
        else:
            super().set_item(target, container, index, value)

    def set_attrs(self, attrs: Mapping[str, Any]) -> None:
        set_field(self.result, "attrs", Attrs({**self.result.attrs, **attrs}))
