"""Every place in a definition that names something, whether or not the parser gets that far.

Variables are scoped as Python's are. A size belongs to the outermost function that mentions it, in
a string such as "n * 2" or by declaring it, and has a namespace of its own there.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any, NamedTuple

from rx.ir import syntax_tree
from rx.lsp._file import Definition
from rx.lsp._lines import Lines
from rx.lsp._meaning import NAMING_SIZES
from rx.lsp._results import Position, Range
from rx.lsp._scopes import (
    SCOPES,
    Scope,
    Site,
    callee_name,
    defaults,
    own_parts,
    parameters,
    targets,
)
from rx.script import assigned_by, tir

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# Which argument holds sizes, if it is not given by one of the keywords.
_SIZES_AT = dict.fromkeys(("Tensor", "Shape", "shape", "Buffer", "buffer"), 0)
_SIZES_AT |= dict.fromkeys(("alloc_buffer", "decl_buffer", "sblock_alloc_buffer"), 0)
_SIZES_AT |= {"match_buffer": 1, "Prim": 1}
_SIZE_KEYWORDS = ("shape", "strides", "value", "values")


class Key(NamedTuple):
    """What is named. The owner is the statement or expression of its scope, or None if outside."""

    owner: Any
    name: str
    is_size: bool = False


@dataclass
class Mention:
    """site: The statement, which for a signature is the function's own, at order -1."""

    key: Key
    range: Range
    site: Site
    binds: bool = False


class _Context(NamedTuple):
    site: Site
    inner: tuple[tuple[ast.AST, frozenset[str]], ...] = ()  # Lambdas and comprehensions.
    is_size: bool = False  # Whether a string here is a size.
    is_quoted: bool = False  # Whether this is inside such a string.


class Mentions(list[Mention]):
    """unplaced: The strings and attributes that name nothing here, as far as the text shows.
    in_shapes: The names that are read where a string would be a size.
    """

    def __init__(self, definition: Definition, lines: Lines) -> None:
        self._definition, self._lines, self._scopes = definition, lines, definition.scopes
        self.unplaced: list[ast.AST] = []
        self.in_shapes: list[Mention] = []
        self._declarations: list[Mention] = []
        self._pending: list[tuple[Any, _Context]] = []
        self._signature(definition.site)
        for scope in self._scopes.values():
            for site in scope.sites:
                self._statement(site)
        while self._pending:
            node, context = self._pending.pop()
            getattr(self, f"_visit_{type(node).__name__}", self._visit_parts)(node, context)
        self.sort(key=lambda mention: mention.range)
        self._gather_sizes()

    def _add(self, key: Key, start: Position, site: Site, binds: bool = False) -> Mention:
        self.append(Mention(key, self._lines.word(start), site, binds))
        return self[-1]

    def _start(self, node: Any) -> Position:
        return self._lines.position(node.lineno, node.col_offset)

    def _later(self, nodes: Any, context: _Context) -> None:
        self._pending += [(node, context) for node in nodes if node is not None]

    def _key(self, name: str, context: _Context) -> Key:
        for owner, names in reversed(context.inner):
            if name in names:
                return Key(owner, name)
        site = context.site
        for scope in site.scope.chain():
            if scope.node not in self._scopes:
                break
            sites = scope.bindings.get(name)
            # A signature sees a name of the body only if there is none around the function.
            is_early = sites and scope is site.scope and site.order < 0 <= sites[0].order
            if sites and not (is_early and self._is_around(name, scope)):
                return Key(scope.node, name)
        return Key(None, name)

    def _is_around(self, name: str, scope: Any) -> bool:
        is_inside = self._key(name, _Context(scope.site)).owner is not None
        return is_inside or self._definition.names.bindings(name) is not None

    # Statements

    def _statement(self, site: Site) -> None:
        node, context = site.node, _Context(site)
        if isinstance(node, SCOPES):
            self._add(Key(site.scope.node, node.name), self._lines.name_of(node).start, site, True)
            self._signature(site)
            return
        for part in own_parts(node):
            if part is getattr(node, "annotation", None):
                self._annotation(part, context)
            else:
                self._later([part], context)
        if isinstance(node, (ast.Assign, ast.AnnAssign)):
            for target in targets(node):
                values = getattr(node.value, "elts", [node.value])
                for name, value in zip(getattr(target, "elts", [target]), values, strict=False):
                    if isinstance(name, ast.Name) and self._declares(value):
                        self._declare(name.id, name, site)

    def _signature(self, site: Site) -> None:
        node, scope = site.node, self._scopes[site.node]
        self._later(node.decorator_list, _Context(site))
        if scope.is_class:
            return
        self._later(defaults(node), _Context(site))
        own, kind = Site(node.args, scope, -1, (), ()), self._definition.kind_of(node)
        for size in getattr(node, "type_params", ()):
            self._add(Key(node, size.name, is_size=True), self._start(size), own, True)
        for arg in parameters(node):
            self._add(Key(node, arg.arg), self._start(arg), own, True)
            self._annotation(arg.annotation, _Context(own))
            if kind == "prim_func" and isinstance(arg.annotation, ast.Attribute):
                self._declare(arg.arg, arg, own)
        self._annotation(node.returns, _Context(own))

    def _annotation(self, node: Any, context: _Context) -> None:
        self._later([self._unquoted(node) if _is_string(node) else node], context)

    def _declares(self, value: Any) -> bool:
        """Whether this is like `T.int64()`, which is the size of the name that it is given."""
        if not (isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute)):
            return False
        is_of_scalars = self._definition.value(value.func.value) is tir
        return is_of_scalars and (not value.args or value.func.attr == "var")

    def _declare(self, name: str, node: Any, site: Site) -> None:
        place = self._lines.word(self._start(node))
        self._declarations.append(Mention(Key(site.scope.node, name), place, site, True))

    # Expressions

    def _visit_parts(self, node: Any, context: _Context) -> None:
        holds_sizes = isinstance(node, (ast.Tuple, ast.List, ast.BinOp, ast.Starred, ast.IfExp))
        context = context if holds_sizes else context._replace(is_size=False)
        if isinstance(node, _COMPREHENSIONS):
            self._later([node.generators[0].iter], context)
            names = frozenset(name for part in node.generators for name in assigned_by(part.target))
            context = context._replace(inner=(*context.inner, (node, names)))
            parts = [part for loop in node.generators for part in (loop.target, *loop.ifs)]
            parts += [loop.iter for loop in node.generators[1:]]
            self._later(parts + own_parts(node)[: -len(node.generators)], context)
        else:
            self._later(ast.iter_child_nodes(node), context)

    def _visit_Lambda(self, node: ast.Lambda, context: _Context) -> None:
        self._later(defaults(node), context)
        args = parameters(node)
        for arg in args:
            self._add(Key(node, arg.arg), self._start(arg), context.site, True)
        inner = (*context.inner, (node, frozenset(arg.arg for arg in args)))
        self._later([node.body], _Context(context.site, inner))

    def _visit_Name(self, node: ast.Name, context: _Context) -> None:
        site, binds = context.site, not isinstance(node.ctx, ast.Load)
        size = Key(site.scope.node, node.id, is_size=True)
        key = size if context.is_quoted else self._key(node.id, context)
        mention = self._add(key, self._start(node), site, binds)
        self.in_shapes += [mention] * (context.is_size and not context.is_quoted)

    def _visit_Attribute(self, node: ast.Attribute, context: _Context) -> None:
        if self._is_module(node.value, context):
            start = self._lines.last_word(self._lines.range(node).end).start
            self._add(Key(self._definition.node, node.attr), start, context.site)
        else:
            self.unplaced.append(node)
        self._later([node.value], context._replace(is_size=False))

    def _is_module(self, node: Any, context: _Context, depth: int = 0) -> bool:
        """Whether this is the module's name, or a name such as `cls` that holds only that."""
        if not isinstance(node, ast.Name) or self._definition.kind != "ir_module" or depth > 3:
            return False
        scope = self._scopes.get(self._key(node.id, context).owner)
        if scope is None:
            return bool(node.id == self._definition.node.name)
        return all(
            type(site.node) is ast.Assign
            and self._is_module(site.node.value, _Context(site), depth + 1)
            for site in scope.bindings[node.id]
        )

    def _visit_Subscript(self, node: ast.Subscript, context: _Context) -> None:
        index: Any = node.slice
        if _is_string(index) and self._is_module(node.value, context):
            self._named_by(index, Key(self._definition.node, index.value), context)
            self._later([node.value], context)
        elif callee_name(node) in _SIZES_AT:
            items = getattr(index, "elts", [index])
            has_dtype = callee_name(node) == "Tensor" or (len(items) == 2 and _is_string(items[1]))
            self._arguments(node.value, items if has_dtype else [index], [], context)
        else:
            self._later([node.value], context)
            self._later([index], context._replace(is_size=False))

    def _visit_Call(self, node: ast.Call, context: _Context) -> None:
        self._arguments(node.func, node.args, node.keywords, context)

    def _arguments(self, callee: Any, args: list[Any], keywords: Any, context: _Context) -> None:
        name = getattr(callee, "attr", None) or getattr(callee, "id", "")
        plain, sized = context._replace(is_size=False), context._replace(is_size=True)
        self._later([] if context.is_quoted else [callee], plain)
        for position, arg in [*enumerate(args), *((k.arg, k.value) for k in keywords)]:
            is_sizes = name in _SIZES_AT and position in (_SIZES_AT[name], *_SIZE_KEYWORDS)
            if is_sizes and name == "Tensor" and _is_string(arg):  # A variable, or else a dtype.
                if (key := self._key(arg.value, context)).owner is not None:
                    self._named_by(arg, key, context)
            else:
                self._later([arg], sized if is_sizes else plain)
        for function in self._functions_named(callee, context) if keywords else ():
            for keyword in keywords:
                sites = self._scopes[function].bindings.get(keyword.arg)
                if sites and sites[0].order < 0:
                    self._add(Key(function, keyword.arg), self._start(keyword), context.site)

    def _functions_named(self, callee: Any, context: _Context) -> list[Any]:
        if not isinstance(callee, ast.Name):
            return []
        scope = self._scopes.get(self._key(callee.id, context).owner)
        sites = scope.bindings[callee.id] if scope else []
        return [site.node for site in sites if site.node in self._scopes]

    def _visit_Dict(self, node: ast.Dict, context: _Context) -> None:
        function = context.site.scope.node
        for key, value in zip(node.keys, node.values, strict=True):
            parts: list[Any] = [value]
            if (attribute := getattr(key, "value", None)) in NAMING_SIZES:
                parts = list(ast.iter_child_nodes(value))
                for name in filter(_is_string, parts):
                    self._named_by(name, Key(function, name.value, is_size=True), context)
            elif attribute == "global_symbol" and getattr(value, "value", None) == function.name:
                self._named_by(value, self._key(function.name, context), context)
            else:
                self._later([key, value], context._replace(is_size=False))
                continue
            self._later([part for part in parts if not _is_string(part)], _Context(context.site))

    # Strings

    def _visit_Constant(self, node: ast.Constant, context: _Context) -> None:
        if _is_string(node) and not context.is_quoted:
            if context.is_size:
                self._later([self._unquoted(node)], context._replace(is_quoted=True))
            else:
                self.unplaced.append(node)

    def _named_by(self, string: Any, key: Key, context: _Context) -> None:
        if isinstance(name := self._unquoted(string), ast.Name):
            self._add(key, self._start(name), context.site)

    def _unquoted(self, string: Any) -> ast.expr | None:
        """The expression in a string, with each part at its true place in the text."""
        tree = expression_in(string, self._lines)
        self.unplaced += [string] * (tree is None)
        return tree

    # Sizes

    def _gather_sizes(self) -> None:
        """Give each size its owner, and the plain names that stand for it its key."""
        sizes = [*self._declarations, *(mention for mention in self if mention.key.is_size)]
        first: dict[tuple[Any, str], Position] = {}
        for mention in sorted(sizes, key=lambda mention: mention.range):
            first.setdefault((mention.site.scope.node, mention.key.name), mention.range.start)
        declared = {mention.key for mention in self._declarations}
        for mention in self:
            name, scope = mention.key.name, mention.site.scope
            owners = [s.node for s in scope.chain() if (s.node, name) in first and not s.is_class]
            if owners and (
                mention.key.is_size
                or mention.key in declared
                or (
                    first[owners[-1], name] < mention.range.start and self._is_free(mention, owners)
                )
            ):
                mention.key = Key(owners[-1], name, is_size=True)

    def _is_free(self, mention: Mention, owners: list[Any]) -> bool:
        """Whether a name has no value of its own in a function, so that the size shows through."""
        owner, scope = mention.key.owner, mention.site.scope
        if owner is scope.node:
            return not (mention.binds or scope.reaching(mention.key.name, mention.site))
        home: Scope | None = self._scopes.get(owner)
        return owner is None or (home is not None and home.is_class)


def _is_string(node: Any) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def expression_in(string: Any, lines: Lines) -> ast.expr | None:
    """The tree of a string's text, at its place. None if it is no Python, or has escapes."""
    text, written = string.value, lines.part(lines.range(string))
    if "\n" in written or written[1:-1] != text:
        return None
    try:
        tree: ast.expr = syntax_tree(f"({text})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, (ast.expr, ast.keyword, ast.arg)):
            node.lineno = node.end_lineno = string.lineno
            node.col_offset += string.col_offset
            node.end_col_offset += string.col_offset
    return tree
