"""Reading a graph-level function's annotations."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from rx.core import OBJECT, FuncStructInfo, StructInfo, Var
from rx.ir import Error, Node, ScriptError, syntax_tree
from rx.script._annotations import as_annotation
from rx.script._frame import FAILED, Frame, Role
from rx.script._names import assigned_by
from rx.script._parser import Parser

T = TypeVar("T")

# A shape or tensor that calls nothing else, and so depends on its names alone.
_PLAIN_SHAPE = re.compile(r"R\.(shape|Tensor)\(\(?[^(]*")
_LASTING = (Node, int, str, ModuleType)


class Signature(NamedTuple):
    params: list[Var]
    result: StructInfo | None
    frame: Frame  # With the parameters and their sizes, for the body to run in.

    def struct_info(self, pure: bool) -> FuncStructInfo:
        return FuncStructInfo([p.struct_info for p in self.params], self.result or OBJECT, pure)


class SignatureParser(Parser):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._in_signature = False
        self._evaluated: dict[str, tuple[Any, Frame, list[tuple[str, Any]]]] = {}

    def read_signature(self, node: ast.FunctionDef) -> Signature:
        args, frame = node.args, self.frame.inner(Role.DEFINITION, node)
        if args.vararg or args.kwarg or args.kwonlyargs or args.defaults:
            raise ScriptError(
                f"`{node.name}` may have only plain parameters",
                "leave out defaults, `*` and `**`; a tuple parameter holds several values",
                self.span(node),
            )
        self._in_signature = True
        try:
            with self.activated(), self.inside(frame):
                for size in getattr(node, "type_params", ()):
                    self.symbol(size.name)
                params = [self._parameter(arg) for arg in (*args.posonlyargs, *args.args)]
                result = self._or_failed(node.returns) if node.returns else None
        finally:
            self._in_signature = False
        frame.read_outside.clear()  # Python reads a signature outside its function.
        return Signature(params, result, frame)

    def _parameter(self, arg: ast.arg) -> Var:
        if arg.annotation is None:
            remedy = f'write `{arg.arg}: R.Tensor((4, "n"), "float32")`, or `R.Object`'
            message = f"the parameter `{arg.arg}` has no annotation"
            self.fail(ScriptError(message, remedy, self.span(arg)))
        sinfo = arg.annotation and self._or_failed(arg.annotation)
        var = self.recorded(arg, Var(arg.arg, sinfo or OBJECT, self.span(arg)))
        self.frame.set(arg.arg, FAILED if sinfo is None else var)
        return var  # type: ignore[no-any-return]

    def _or_failed(self, node: ast.expr) -> StructInfo | None:
        try:
            return self.annotation(node)
        except Error as error:
            self.fail(error)
            self.forget_sizes(node)
            return None

    def undefined(self, name: str) -> Any:
        """A signature may use a size that the body declares."""
        body = getattr(self.frame.node, "body", ()) if self._in_signature else ()
        if any(isinstance(line, ast.Assign) and name in assigned_by(line) for line in body):
            return self.symbol(name)
        return super().undefined(name)

    def annotation(self, node: ast.expr) -> StructInfo:
        return self._remembered(node, self._read_annotation)

    def _read_annotation(self, node: ast.expr) -> StructInfo:
        try:
            value = self.visit(node)
            if isinstance(value, str):  # A quoted annotation.
                value = self.visit(_parse_quoted(value, node))
            return as_annotation(value)
        except Error as error:
            raise error.at(self.span(node)) from error.__cause__

    def visit_Call(self, node: ast.Call) -> Any:
        may_repeat = getattr(node.func, "attr", "") in ("shape", "Tensor") and self.reads is None
        if may_repeat and _PLAIN_SHAPE.fullmatch(self._text(node)):
            return self._remembered(node, super().visit_Call)
        return super().visit_Call(node)

    def _text(self, node: ast.expr) -> str:
        line = self.frame.source.name.lines[node.lineno - 1]
        is_plain = node.lineno == node.end_lineno and line.isascii()
        return line[node.col_offset : node.end_col_offset] if is_plain else ""

    def _remembered(self, node: Any, evaluate: Callable[[Any], T]) -> T:
        """A model repeats a few annotations and shapes many times, so each is evaluated once."""
        text, frame = self._text(node), self.frame
        known = self._evaluated.get(text)
        if known is not None and known[1] is frame:
            for name, value in known[2]:
                if frame.local(name) is not value:
                    break
            else:
                return known[0]  # type: ignore[no-any-return]
        outer, self.reads = self.reads, []
        try:
            result, reads = evaluate(node), dict(self.reads)
        finally:
            self.reads = outer
        is_lasting = all(isinstance(value, _LASTING) for value in reads.values())
        if text and is_lasting and not self.log.is_detailed:  # A tool wants to see every part.
            self._evaluated[text] = result, frame, [(name, frame.local(name)) for name in reads]
        return result


def _parse_quoted(text: str, place: ast.expr) -> ast.expr:
    try:
        tree = syntax_tree(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise ScriptError(f"the annotation {text!r} is no expression") from None
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return tree  # type: ignore[no-any-return]
