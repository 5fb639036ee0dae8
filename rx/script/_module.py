"""Parsing top-level definitions: a function, a kernel, or a class that is a module."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar
from weakref import WeakMethod

from rx.core import FuncStructInfo, Function, PrimStructInfo, TupleStructInfo
from rx.ir import (
    Attrs,
    BaseFunc,
    Error,
    GlobalVar,
    IRModule,
    ScriptError,
    post_order,
    set_field,
)
from rx.script._advice import misspelt
from rx.script._evaluator import Members
from rx.script._frame import FAILED, Frame, Hidden, Indirect, Role
from rx.script._function import FunctionParser
from rx.script._log import Log
from rx.script._parser import Parser
from rx.script._signature import Signature
from rx.script._source import Names
from rx.script._values import is_same

F = TypeVar("F", bound=BaseFunc)


def parse_definition(home: Frame, log: Log, node: Any, kind: str, options: dict[str, Any]) -> Any:
    """A function or class that stands alone; or `FAILED`, with its mistakes in the log."""
    failures = log.failures
    result: Any = None
    try:
        if kind == "ir_module":
            result = ModuleParser(home, log, node).parse(_checks(options))
        elif kind == "prim_func":
            result = _parse_kernel(home, log, None, node, options)
        else:
            result = _parse_lone_function(home, log, node, options)
        if _checks(options) and kind != "prim_func":
            _check_rules(result, log, has_failed=log.failures > failures)
    except Error as error:
        log.report(error.at(home.source.span(node)))
    for fault in log.errors:
        fault.at(home.source.span(node))
    return FAILED if log.failures > failures else result


def _check_rules(result: Any, log: Log, has_failed: bool) -> None:
    from rx.analysis import broken_rules

    if isinstance(result, IRModule):
        # A script may give a function another symbol, as `IRModule` lets it have.
        result = result.clone()
        for name, function in list(result.by_name.items()):
            if function.attrs.get("global_symbol", name) != name:
                result[name] = function.with_attr("global_symbol", name)
    # What is missing after a mistake may be what that statement would have defined.
    excused = ["defined", "no function", "outside"] + ["impure"] * ("func_attr" in log.unsaid)
    for fault in broken_rules(result, check_struct_info=False):  # All was inferred just now.
        if not (has_failed and any(word in fault.message for word in excused)):
            log.report(fault)


def _checks(options: dict[str, Any]) -> bool:
    return bool(options.get("check_well_formed", True))


def _around(home: Frame, *first: Mapping[str, Any]) -> Frame:
    """A frame from which a definition sees some names, and then all that `home` sees."""
    names = Names(*first, *(frame.names for frame in home.chain()), home.outer)
    return Frame(home.source, names, home.supplied)


def name_of(node: ast.FunctionDef | ast.ClassDef, options: dict[str, Any]) -> str:
    return node.name if options.get("name") is None else str(options["name"])


def _with_symbol(function: F, node: ast.FunctionDef, options: dict[str, Any]) -> F:
    """A public function's symbol is its name, unless its attributes give another."""
    is_private, has_symbol = options.get("private"), "global_symbol" in function.attrs
    if is_private and has_symbol and isinstance(function, Function):
        remedy = "leave out one of them"
        raise ScriptError("a private function cannot have a global symbol", remedy, function.span)
    if is_private or has_symbol:
        return function
    return function.with_attr("global_symbol", name_of(node, options))


def _parse_kernel(
    home: Frame, log: Log, module: IRModule | None, node: ast.FunctionDef, options: dict[str, Any]
) -> BaseFunc:
    from rx.script._kernel import parse_kernel

    kernel = _with_symbol(parse_kernel(_around(home), log, module, node), node, options)
    return kernel._replace(s_tir=True) if options.get("s_tir") else kernel


def _parse_lone_function(
    home: Frame, log: Log, node: ast.FunctionDef, options: dict[str, Any]
) -> Function:
    own: dict[str, Any] = {}
    parser = FunctionParser(_around(home, own), log, None, check=_checks(options))
    signature, pure = parser.read_signature(node), options.get("pure", True)
    own[node.name] = GlobalVar(name_of(node, options), signature.struct_info(pure))
    function = _with_symbol(parser.read_body(node, signature, pure), node, options)
    if parser.builder.get().by_name:
        remedy = "put the function in an `@I.ir_module` class"
        raise ScriptError(f"`{node.name}` makes kernels, but has no module to hold them", remedy)
    return function


class ModuleReference(Members):
    """What the class's name, and so `cls`, stands for inside a module."""

    def __init__(self, functions: dict[str, Any], ahead: Callable[[str], Any]) -> None:
        # The parser holds this. A cycle would keep all that it has read until the next scan.
        self._functions, self._ahead = functions, WeakMethod(ahead)

    def __getitem__(self, name: str) -> GlobalVar:
        if name not in self._functions:
            if (ahead := self._ahead()) and (kernel := ahead(name)):
                return kernel  # type: ignore[no-any-return]
            raise misspelt(f"the module has no function `{name}`", name, self._functions)
        var = self._functions[name]
        return var.read(name) if var is FAILED else var  # type: ignore[no-any-return]

    __getattr__ = __getitem__


class _Member(Indirect):
    """A function of the module under its bare name."""

    def __init__(self, module: ModuleReference, names: dict[str, str]) -> None:
        self._module, self._names = module, names

    def read(self, name: str) -> Any:
        return self._module[self._names[name]]


class ModuleParser(Parser):
    """Parses a class. Its functions may call each other in any order."""

    place = "an `@I.ir_module` class"

    def __init__(self, home: Frame, log: Log, node: ast.ClassDef) -> None:
        self._vars: dict[str, Any] = {}
        self._reference, self.result = ModuleReference(self._vars, self._kernel_ahead), IRModule()
        super().__init__(_around(home, {node.name: self._reference}), log, self.result)
        self._node = node
        self._pending: dict[str, tuple[ast.FunctionDef, dict[str, Any]]] = {}
        self._names: set[str] = set()

    def parse(self, check: bool) -> IRModule:
        with self.activated():
            self.run(self._node.body)
        self._vars |= {name: FAILED for name, held in self.frame.names.items() if held is FAILED}
        parsers: dict[str, tuple[FunctionParser, Signature]] = {}
        for name, (node, options) in self._pending.items():
            parser = FunctionParser(
                _around(self.frame), self.log, self.result, check=check and _checks(options)
            )
            self._vars[name] = self._attempt(partial(self._declare, name, parser, parsers), node)
        for name in self._callees_first():
            if name in parsers:
                node, declared = self._pending[name][0], self._vars[name]
                var = self._attempt(partial(self._complete, name, *parsers.pop(name)), node)
                # Callers can go by the signature of a function whose body has a mistake.
                self._vars[name] = declared if var is FAILED and node.returns else var
        return self.result

    def _kernel_ahead(self, name: str) -> GlobalVar | None:
        """A kernel that another calls before it is read. Only the dtype of its result is known."""
        for node in self._node.body:
            if not (isinstance(node, ast.FunctionDef) and node.name == name):
                continue
            if any("prim_func" in ast.unparse(mark) for mark in node.decorator_list):
                dtype = getattr(node.returns and self.visit(node.returns), "dtype", "")
                result = PrimStructInfo(dtype) if dtype else TupleStructInfo(())
                return GlobalVar(name, FuncStructInfo.opaque_func(ret=result))
        return None

    def _attempt(self, step: Callable[[], GlobalVar], node: ast.FunctionDef) -> Any:
        failures = self.log.failures
        try:
            var = step()
        except Error as error:
            self.fail(error.at(self.span(node)))
        return FAILED if self.log.failures > failures else var

    def _declare(self, name: str, parser: FunctionParser, parsers: dict[str, Any]) -> GlobalVar:
        node, options = self._pending[name]
        parsers[name] = parser, parser.read_signature(node)
        return GlobalVar(name, parsers[name][1].struct_info(options.get("pure", True)))

    def _complete(self, name: str, parser: FunctionParser, signature: Signature) -> GlobalVar:
        node, options = self._pending[name]
        function = parser.read_body(node, signature, options.get("pure", True))
        var = GlobalVar(name, function.struct_info)
        self.result[var] = _with_symbol(function, node, options)
        return var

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
        return self._vars[name]  # type: ignore[no-any-return]

    def define(self, node: ast.FunctionDef, kind: str, options: dict[str, Any]) -> Any:
        name = name_of(node, options)
        if kind == "prim_func":
            parse = partial(_parse_kernel, self.frame, self.log, self.module, node, options)
            self._vars[name] = self._attempt(lambda: self._add(name, parse()), node)
        elif kind == "function":
            self._claim(name)
            self._pending[name] = node, options
        else:
            return super().define(node, kind, options)
        return _Member(self._reference, {node.name: name})

    def assign_name(self, target: ast.Name, value: Any) -> None:
        self.frame.read_outside.discard(target.id)  # A class may read a name and then assign it.
        if isinstance(value, BaseFunc):
            value = self._add(target.id, value)
        elif self.frame.role is Role.DEFINITION and self._is_shadowing(target.id, value):
            reason = "is set both in the class and outside it, and Python's functions see only one"
            value = Hidden(reason, "rename one of them")
        self.set_name(target, value)

    def _is_shadowing(self, name: str, value: Any) -> bool:
        outer = self.frame.outer.get(name, value)
        outer = outer.read(name) if isinstance(outer, Indirect) else outer
        is_equal = is_same(outer, value) or (type(outer) in (tuple, list) and outer == value)
        return not (is_equal or callable(outer))

    def set_item(self, target: ast.Subscript, container: Any, index: Any, value: Any) -> None:
        if isinstance(container, ModuleReference):
            self._add(index, value)
        else:
            super().set_item(target, container, index, value)

    def set_attrs(self, attrs: Mapping[str, Any]) -> None:
        set_field(self.result, "attrs", Attrs({**self.result.attrs, **attrs}))
