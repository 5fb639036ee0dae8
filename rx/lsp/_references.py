"""Where a name is defined and used, and the edits that rename it."""

from __future__ import annotations

import ast
import keyword
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any
from unicodedata import normalize

from rx.ir import ArgumentError, IRModule, UnsupportedError
from rx.lsp._file import Definition, File, Names
from rx.lsp._lines import Lines
from rx.lsp._meaning import keeps_meaning
from rx.lsp._mentions import Key, Mention, Mentions, expression_in
from rx.lsp._results import Edit, Position, Range
from rx.lsp._scopes import IMPORTS, SCOPES, Site, callee_name, own_nodes
from rx.script import FAILED

_DIMENSION = re.compile(r"[\w\s.,()+*/%-]{1,200}")
_CALLS_BY_NAME = re.compile(r"call_\w*(packed|extern)\w*|ExternFunc")
_REWRITER_PARTS = {"pattern", "replacement"}


class References:
    """The names of one definition, and the uses that the Python around it makes of them."""

    def __init__(self, file: File, definition: Definition, lines: Lines) -> None:
        self._file, self._definition, self._lines = file, definition, lines
        self._inside = Mentions(definition, lines)
        self._mentions = sorted([*self._inside, *self._outside()], key=lambda m: m.range)

    def at(self, place: Position) -> Mention | None:
        return next((mention for mention in self._mentions if mention.range.holds(place)), None)

    def of(self, key: Key) -> list[Mention]:
        return [mention for mention in self._mentions if mention.key == key]

    def is_own(self, key: Key) -> bool:
        """Whether the script defines this, so that no Python language server knows all of it."""
        return key.owner is not None and (key.is_size or any(m.binds for m in self.of(key)))

    def definitions(self, mention: Mention) -> list[Range]:
        key, lines = mention.key, self._lines
        if key.owner is None:
            sites = self._definition.names.bindings(key.name) or []
            return [place for site in sites for place in _bound_in(site.node, key.name, lines)]
        mentions = self.of(key)
        if key.is_size:  # It is bound where it first stands alone, as "n" and not "n * 2".
            alone = (m for m in mentions if m.binds or self._stands_alone(m.range))
            return [next(alone, mentions[0]).range]
        if mention.binds:
            return [mention.range]
        binders, scope = [m for m in mentions if m.binds], mention.site.scope
        if scope.node is key.owner and not scope.is_class:
            reaching = [site.node for site in scope.reaching(key.name, mention.site)]
            binders = [m for m in binders if m.site.node in reaching] or binders
        return [binder.range for binder in binders]

    def _stands_alone(self, place: Range) -> bool:
        line = self._lines[place.start.line]
        return line[place.start.column - 1] + line[place.end.column :][:1] in ('""', "''")

    # The Python around the definition

    @cached_property
    def _around(self) -> list[tuple[Site, list[Any]]]:
        """The statements that can see the definition, with all their nodes."""
        home, own = self._definition.site.scope, self._definition
        sites = [site for site in self._file.plain_sites() if home in site.scope.chain()]
        found = [(s, own_nodes(s.node)) for s in sites]
        others = (
            d for d in self._file.definitions if d is not own and home in d.site.scope.chain()
        )
        return found + [
            (other.site, list(ast.walk(other.node)))
            for other in others
            if other.node.name != own.node.name and own.node.name in self._text(other.node)
        ]

    def _text(self, node: ast.AST) -> str:
        return self._lines.part(self._lines.range(node))

    def _is_definition(self, node: Any, site: Site) -> bool:
        if getattr(node, "id", "") != self._definition.node.name:
            return False
        return Names(self._file, site.scope, site).bindings(node.id) == [self._definition.site]

    def _outside(self) -> Iterator[Mention]:
        """`Module.main` and `Module["main"]`, or the keywords of `function(x=...)`."""
        own, lines = self._definition.node, self._lines
        for site, nodes in self._around:
            for node in nodes:
                if isinstance(own, ast.FunctionDef):
                    if isinstance(node, ast.Call) and self._is_definition(node.func, site):
                        for given in (given for given in node.keywords if given.arg):
                            place = lines.word(lines.range(given).start)
                            yield Mention(Key(own, str(given.arg)), place, site)
                elif isinstance(node, ast.Attribute) and self._is_definition(node.value, site):
                    if not hasattr(IRModule, node.attr):
                        place = lines.last_word(lines.range(node).end)
                        yield Mention(Key(own, node.attr), place, site)
                elif isinstance(node, ast.Subscript) and self._is_definition(node.value, site):
                    is_string = isinstance(getattr(node.slice, "value", None), str)
                    name = is_string and expression_in(node.slice, lines)
                    if isinstance(name, ast.Name):
                        yield Mention(Key(own, name.id), lines.range(name), site)

    # Renaming

    def rename(self, key: Key, new: str, unread: Mapping[int, str]) -> list[Edit]:
        """The edits; or an error, if they might miss a use, as in the `unread` lines."""
        old, lines, own = key.name, self._lines, self._definition.node
        is_reserved = keyword.iskeyword(new) or new == "__debug__"
        if not new.isidentifier() or is_reserved or normalize("NFKC", new) != new:
            raise ArgumentError(f"`{new}` is no name in Python")
        if new == old:
            return []
        places = sorted({mention.range for mention in self.of(key)})
        for mention in self._inside:
            if mention.key.name == new and self._share_a_function(key, mention):
                where = lines.label(mention.range.start.line + 1)
                raise ArgumentError(f"`{new}` is in use already, on {where}", "pick another name")
        doubts = [p.start.line for p in places if normalize("NFKC", lines.part(p)) != old]
        is_function = key.owner is own and isinstance(own, ast.ClassDef)
        if is_function and self._definition.is_rewriter and {old, new} & _REWRITER_PARTS:
            raise ArgumentError("a rewriter finds `pattern` and `replacement` by their names")
        if is_function and hasattr(IRModule, new):
            raise ArgumentError(f"`{new}` is in use already, by every module", "pick another name")
        for line, text in unread.items():
            words = re.findall(r"\w+", text)
            if old in words and (is_function or own.name in words or self._definition.holds(line)):
                doubts.append(line)
        for node in self._doubtful(key):
            around = lines.range(node)
            if not any(around.start < place.end <= around.end for place in places):
                doubts.append(around.start.line)
        if doubts:
            raise UnsupportedError(
                f"{lines.label(min(doubts) + 1)} may or may not use this `{old}`",
                "change that line by hand, and then rename",
            )
        if is_function and self._changes_entry(old, new) and (users := self._users(unread)):
            raise UnsupportedError(
                f"{lines.label(min(users) + 1)} may start `{own.name}` from `main`, by default",
                "rename by hand, and name the entry there",
            )
        edits = [Edit(place, new) for place in places]
        if not keeps_meaning(self._file, lines, edits, (own, old, new) if is_function else None):
            raise UnsupportedError(
                f"renaming `{old}` to `{new}` would change the program",
                "a helper, a macro or a computed string may use one of the names",
            )
        return edits

    def _changes_entry(self, old: str, new: str) -> bool:
        """Whether what starts from `main` would find another function, or none."""
        members = [node for node in self._definition.node.body if isinstance(node, ast.FunctionDef)]
        return old == "main" or (new == "main" and len(members) > 1)

    def _users(self, unread: Mapping[int, str]) -> list[int]:
        """The lines that do more with the module than to show it, or to pick a function by name."""
        name = self._definition.node.name
        found = [line for line, text in unread.items() if name in re.findall(r"\w+", text)]
        for site, nodes in self._around:
            harmless = {part for node in nodes for part in _only_looked_into(node)}
            uses = (node for node in nodes if self._is_definition(node, site))
            found += [use.lineno - 1 for use in uses if use not in harmless]
        return found

    def _share_a_function(self, key: Key, other: Mention) -> bool:
        """Whether a mention is in the outermost function that holds what is renamed."""

        def outermost(mention: Mention) -> Any:
            scopes = [s for s in mention.site.scope.chain() if s.node in self._definition.scopes]
            return next((scope for scope in reversed(scopes) if not scope.is_class), None)

        if isinstance(key.owner, ast.ClassDef):
            return True
        return outermost(other) is outermost(next(m for m in self._inside if m.key == key))

    def _doubtful(self, key: Key) -> Iterator[Any]:
        """What may use a name, where neither the text nor the parser can tell."""
        own, name = self._definition.node, key.name
        is_function = isinstance(key.owner, ast.ClassDef)
        is_parameter = any(m.binds and m.site.order < 0 for m in self.of(key))
        if is_function or key.is_size or is_parameter:
            sites = _related_to(self._definition.site, self._file.plain_sites())
            home = self._definition.site.scope
            if is_function:
                sites += [site for site in self._file.plain_sites() if home in site.scope.chain()]
            for site in sites:
                nodes = own_nodes(site.node)
                yield from (node for node in nodes if self._may_name(node, name, site, is_function))
        for call in ast.walk(own) if is_function else ():
            if isinstance(call, ast.Call) and _CALLS_BY_NAME.fullmatch(callee_name(call)):
                yield from (arg for arg in call.args if getattr(arg, "value", None) == name)
        if self._definition.findings.value is FAILED:
            yield from self._unchecked(key)

    def _may_name(self, node: Any, name: str, site: Site, is_function: bool) -> bool:
        if isinstance(node, ast.Constant):
            return bool(node.value == name)
        if not is_function:
            return isinstance(node, ast.keyword) and node.arg == name
        return getattr(node, "attr", "") == name and not self._is_imported(node, site)

    def _is_imported(self, node: Any, site: Site) -> bool:
        """Whether an attribute is one of a library, as in `R.add` or `np.matmul`."""
        while isinstance(node, ast.Attribute):
            node = node.value
        if not isinstance(node, ast.Name):
            return False
        sites = Names(self._file, site.scope, site).bindings(node.id)
        if sites is None:
            return node.id in ("I", "R", "T")
        return all(isinstance(found.node, IMPORTS) for found in sites)

    def _unchecked(self, key: Key) -> Iterator[Any]:
        """What parsing before and after would have caught, if the definition could be read."""
        definition, name = self._definition, key.name
        macros = [
            d.node for d in self._file.definitions if d.kind == "macro" and d is not definition
        ]
        in_macros = [node for macro in macros for node in ast.walk(macro)]
        if isinstance(key.owner, ast.ClassDef):
            attributes = (node for node in self._inside.unplaced if isinstance(node, ast.Attribute))
            yield from (n for n in attributes if self._may_name(n, name, definition.site, True))
        elif not key.is_size:
            seeing = (m for m in macros if "hygienic" in ast.unparse(m.decorator_list[0]))
            yield from (n for m in seeing for n in ast.walk(m) if getattr(n, "id", "") == name)
        else:
            plain = (n for site, nodes in self._around if site.node not in macros for n in nodes)
            for node in (*self._inside.unplaced, *in_macros, *plain):
                text = getattr(node, "value", None)
                is_like = isinstance(text, str) and _DIMENSION.fullmatch(text)
                if is_like and name in re.findall(r"\w+", str(text)):
                    yield node
            for mention in self._inside.in_shapes:
                is_inside = key.owner in (scope.node for scope in mention.site.scope.chain())
                is_outer = is_inside and mention.key.owner is None
                if is_outer and _may_hold_text(definition.names.value(mention.key.name)):
                    yield mention.range


def _only_looked_into(node: Any) -> list[ast.expr]:
    if isinstance(node, ast.Attribute):
        is_harmless = node.attr in ("script", "show") or not hasattr(IRModule, node.attr)
        return [node.value] if is_harmless else []
    if isinstance(node, ast.Subscript):
        return [node.value] if isinstance(node.slice, ast.Constant) else []
    return node.args if callee_name(node) == "print" else []


def _may_hold_text(value: Any) -> bool:
    items = value if isinstance(value, (tuple, list)) else [value]
    return any(item is FAILED or isinstance(item, str) for item in items)


def _bound_in(statement: Any, name: str, lines: Lines) -> Iterator[Range]:
    if getattr(statement, "name", None) == name and hasattr(statement, "decorator_list"):
        yield lines.name_of(statement)
    for node in own_nodes(statement):
        is_stored = isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
        if (is_stored or isinstance(node, ast.arg)) and name == getattr(node, node._fields[0]):
            yield lines.word(lines.range(node).start)


# The statements that may handle a definition, under its own name or under another


def _related_to(definition: Site, sites: Iterable[Site]) -> list[Site]:
    """Those that a chain of shared variables joins to a definition."""
    users = defaultdict(list)
    for site in sites:
        for name in _names_used(site):
            users[name].append(site)
    found: dict[ast.AST, Site] = {}
    pending = [*_names_of(definition)]
    for name in pending:
        for site in users.pop(name, ()):
            if site.node not in found:
                found[site.node] = site
                pending += _names_joined(site)
    return list(found.values())


def _names_of(site: Site) -> Iterator[Any]:
    """Those of a function or class. A member or a fixture is also reached without its scope."""
    yield site.scope, site.node.name
    if site.scope.is_class or any("fixture" in ast.unparse(d) for d in site.node.decorator_list):
        yield site.node.name


def _names_used(site: Site) -> Iterator[Any]:
    for node in own_nodes(site.node):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Name):
            yield node.id
            yield next((s for s in site.scope.chain() if node.id in s.bindings), None), node.id


def _names_joined(site: Site) -> Iterator[Any]:
    """Those that a statement may pass a value to, or take one from. Libraries join nothing."""
    if isinstance(site.node, ast.Return) or isinstance(getattr(site.node, "value", 0), ast.Yield):
        yield from _names_of(site.scope.site) if site.scope.site else ()
    for node in own_nodes(site.node):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
    for scope, name in (name for name in _names_used(site) if isinstance(name, tuple)):
        binder = scope and scope.bindings[name][0].node
        if binder and not isinstance(binder, IMPORTS + SCOPES):
            yield scope, name
