"""Evaluating a script's expressions by walking their syntax tree."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, reduce
from types import BuiltinFunctionType, ModuleType
from typing import Any, ClassVar, NamedTuple, TypeVar

from rx.arith import _build
from rx.arith._expr import ExprOp, PrimExpr
from rx.arith._expr import Var as ScalarVar
from rx.core._convert import convert_to_expr
from rx.core._expr import Call, Expr, Function, If
from rx.core._operators import call_operator
from rx.ir._errors import BoundsError, Error, KindError, ScriptError, UnknownNameError, suggest
from rx.ir._node import Node, set_field
from rx.ir._span import Span
from rx.script._advice import lacks_attribute, list_parameters, note_caller, unsupported
from rx.script._limits import Budget
from rx.script._source import Source
from rx.script._text import check_readable

_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


class Hidden(NamedTuple):
    """Stands for a name that may not be used, and says why."""

    reason: str
    remedy: str


class Deferred(NamedTuple):
    """A value in text that is computed only if it is used."""

    compute: Callable[[], Any]


def is_dynamic(value: Any) -> bool:
    """Whether a value is known only when the program runs."""
    return isinstance(value, (Expr, ExprOp))


class Evaluator:
    """Gives Python's expressions their usual meaning, and operators on IR values theirs."""

    _methods: ClassVar[dict[type, Callable[[Any, Any], Any]]] = {}

    def __init_subclass__(cls) -> None:
        kinds = (kind for kind in vars(ast).items() if hasattr(cls, f"visit_{kind[0]}"))
        cls._methods = {kind: getattr(cls, f"visit_{name}") for name, kind in kinds}

    def __init__(
        self, source: Source, outer: Mapping[str, Any], supplied: set[int] | None = None
    ) -> None:
        self.source = source
        self.outer = outer
        # For text, the ids of the values that the caller gave it. None for the user's own Python.
        self.supplied = supplied
        self.scopes: list[dict[str, Any]] = [{}]
        self.reads: list[tuple[str, Any]] | None = None  # While set, the local names looked up.
        self._readable: set[tuple[int, str]] = set()
        self.budget = Budget()

    def visit(self, node: Any) -> Any:
        try:
            method = self._methods.get(type(node))
            if method is None:
                raise unsupported(node)
            return method(self, node)
        except Error as error:
            if type(node) is ast.Call:
                note_caller(error, self.source.span(node))
            raise error.at(self.source.span(node)) from error.__cause__
        except RecursionError:
            raise ScriptError("this is nested too deeply", span=self.source.span(node)) from None
        except Exception as error:
            kinds = ((TypeError, KindError), (IndexError, BoundsError))
            kind = next((ours for theirs, ours in kinds if isinstance(error, theirs)), ScriptError)
            raise kind(f"{type(error).__name__}: {error}", span=self.source.span(node)) from error

    @contextmanager
    def scope(self) -> Iterator[dict[str, Any]]:
        self.scopes.append({})
        try:
            yield self.scopes[-1]
        finally:
            self.scopes.pop()

    def local(self, name: str) -> Any:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        return None

    def symbol(self, name: str, dtype: str = "int64") -> ScalarVar:
        """The symbolic variable of a name, made on first use."""
        key = f"'{name}"  # Kept apart, because a tensor may have the same name.
        var = self.local(key)
        if var is None:
            var = self.scopes[-1][key] = ScalarVar(name, dtype)
            if self.local(name) is None:
                self.scopes[-1][name] = var
        if self.reads is not None:
            self.reads.append((key, var))
        return var  # type: ignore[no-any-return]

    def dimension(self, text: str) -> Any:
        """The value of a string such as "n * 2", in which every name is a symbolic variable."""
        if text.isidentifier():
            return self.symbol(text)
        from rx.script import tir

        source = _dimension_source(text)
        names = _Symbols(self, {"T": tir, "min": min, "max": max})
        try:
            return _Expressions(source, names, set()).visit(source.statements[0].value)  # type: ignore[attr-defined]
        except Error as error:
            raise ScriptError(f"in the dimension {text!r}: {error.message}", error.remedy) from None

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        name = node.id
        for scope in reversed(self.scopes):
            if name in scope:
                value = scope[name]
                break
        else:
            value = self._outer_value(name)
        if type(value) is Hidden:
            raise UnknownNameError(f"`{name}` {value.reason}", value.remedy)
        if self.reads is not None:
            self.reads.append((name, self.local(name)))
        return value

    def _outer_value(self, name: str) -> Any:
        try:
            value = self.outer[name]
        except KeyError:
            return self.undefined(name)
        if type(value) is Deferred:
            value = value.compute()
        return self.symbol(value.__name__) if type(value) is TypeVar else value

    def undefined(self, name: str) -> Any:
        known = [known for scope in self.scopes for known in scope if known.isidentifier()]
        remedy = suggest(name, known) or f"if it is a size, declare it: `{name} = T.int64()`"
        if name == "metadata":
            remedy = "TVM left out the constants: print the script with `show_meta=True`"
        raise UnknownNameError(f"`{name}` is not defined", remedy)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.visit(node.value), node.attr
        is_supplied = self.supplied is not None and id(owner) in self.supplied
        if self.supplied is not None and (id(owner), name) not in self._readable:
            check_readable(owner, name, is_supplied)
            if type(owner) is ModuleType:
                self._readable.add((id(owner), name))
        try:
            value = getattr(owner, name)
        except AttributeError as error:
            if isinstance(error, Error):
                raise
            raise lacks_attribute(owner, node) from None
        if is_supplied:
            self.supplied.add(id(value))  # type: ignore[union-attr]
        return value

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items = []
        for node in nodes:
            if type(node) is ast.Constant:
                items.append(node.value)
            elif type(node) is ast.Starred:
                items += self.budget.unrolled(self.visit(node.value))
            else:
                items.append(self.visit(node))
        return items

    def visit_Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._items(node.elts))

    def visit_List(self, node: ast.List) -> Any:
        return self._items(node.elts)

    def visit_Dict(self, node: ast.Dict) -> Any:
        entries: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            entries.update(
                self.visit(value) if key is None else {self.visit(key): self.visit(value)}
            )
        return entries

    def visit_Call(self, node: ast.Call) -> Any:
        callee, args = self.visit(node.func), self._items(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                keywords.update(self.visit(keyword.value))
            else:
                keywords[keyword.arg] = self.visit(keyword.value)
        if type(callee) is Function:
            callee = _as_local_function(callee)
        elif type(callee) is BuiltinFunctionType or type(callee) is type:
            callee = _checked_builtin(callee, args)
            self.budget.builtin_call(callee, args, keywords)
            return self._placed(_without_stray_argument(callee(*args, **keywords)), node)
        try:
            return self._placed(callee(*args, **keywords), node)
        except TypeError as error:
            list_parameters(callee, error)
            raise

    def _placed(self, value: Any, node: ast.expr) -> Any:
        if type(value) is Call and value.span is None:
            set_field(value, "span", self.source.span(node))
        return value

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        chain = [node]  # A long sum leans left, and should cost no recursion.
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.visit(chain[-1].left)
        for link in reversed(chain):
            value = self._placed(self.binary(link.op, value, self.visit(link.right)), link)
        return value

    def binary(self, op: ast.operator, a: Any, b: Any) -> Any:
        if isinstance(a, (str, bytes)) and isinstance(op, ast.Mod) and self.supplied is not None:
            raise ScriptError("a script read from text cannot format with `%`", "use an f-string")
        self.budget.arithmetic(op, a, b)
        return _BINARY[type(op)](a, b)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self.visit(node.operand)
        if not isinstance(node.op, ast.Not):
            return self._placed(_UNARY[type(node.op)](value), node)
        if isinstance(value, Expr):
            return self._placed(call_operator("logical_not", value), node)
        return _build.logical_not(value) if isinstance(value, ExprOp) else not value

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._join(isinstance(node.op, ast.And), map(self.visit, node.values))

    def _join(self, is_and: bool, values: Iterator[Any]) -> Any:
        name, result = "logical_and" if is_and else "logical_or", next(values)
        while is_dynamic(result) or bool(result) == is_and:
            for value in values:
                if not is_dynamic(result):
                    result = value
                elif isinstance(result, Expr) or isinstance(value, Expr):
                    result = call_operator(name, result, value)
                else:
                    result = getattr(_build, name)(result, value)
                break
            else:
                break
        return result

    def visit_Compare(self, node: ast.Compare) -> Any:
        def comparisons() -> Iterator[Any]:
            left = self.visit(node.left)
            for op, right in zip(node.ops, map(self.visit, node.comparators), strict=True):
                is_equality = isinstance(op, (ast.Eq, ast.NotEq))
                if is_equality and (isinstance(left, Expr) or isinstance(right, Expr)):
                    yield call_operator(
                        "equal" if isinstance(op, ast.Eq) else "not_equal", left, right
                    )
                else:
                    if isinstance(right, (list, tuple, str)):
                        self.budget.spend(len(right))
                    yield _COMPARISONS[type(op)](left, right)
                left = right

        return self._placed(self._join(True, comparisons()), node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        test = self.visit(node.test)
        if not is_dynamic(test):
            return self.visit(node.body if test else node.orelse)
        values = test, self.visit(node.body), self.visit(node.orelse)
        if any(isinstance(value, Expr) for value in values):
            return If(*map(convert_to_expr, values))  # type: ignore[arg-type]
        return _build.if_then_else(*values)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        return self._placed(self.visit(node.value)[self.visit(node.slice)], node)

    def visit_Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        text = "".join(self._items(node.values))
        self.budget.spend(len(text))
        return text

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value, spec = (
            self.visit(node.value),
            self.visit(node.format_spec) if node.format_spec else "",
        )
        if len(spec) > 6:
            raise ScriptError(f"the format {spec!r} is too long")
        return format(repr(value) if node.conversion == ord("r") else value, spec)

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        with self.scope():
            return [self.visit(node.elt) for _ in self._generate(node.generators)]

    visit_GeneratorExp = visit_ListComp

    def visit_DictComp(self, node: ast.DictComp) -> Any:
        with self.scope():
            return {
                self.visit(node.key): self.visit(node.value)
                for _ in self._generate(node.generators)
            }

    def _generate(self, generators: list[ast.comprehension]) -> Iterator[None]:
        for item in self.budget.unrolled(self.visit(generators[0].iter)):
            self.unpack(generators[0].target, item, self.set_name)
            if all(self.compile_time(test, "a comprehension's `if`") for test in generators[0].ifs):
                yield from self._generate(generators[1:]) if generators[1:] else [None]

    def compile_time(self, node: ast.expr, construct: str) -> Any:
        value = self.visit(node)
        if is_dynamic(value):
            message = f"{construct} needs a value that is known at compile time, not `{value}`"
            raise ScriptError(message, span=self.source.span(node))
        return value

    def set_name(self, target: ast.Name, value: Any) -> None:
        self.budget.keep(value)
        self.scopes[-1][target.id] = value

    def unpack(self, target: ast.expr, value: Any, assign: Callable[[ast.Name, Any], None]) -> None:
        """Assign to a name, an item, or a tuple of those."""
        if isinstance(target, ast.Name):
            assign(target, value)
        elif isinstance(target, ast.Subscript):
            self.set_item(target, self.visit(target.value), self.visit(target.slice), value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            targets, items = list(target.elts), list(self.budget.unrolled(self.unpackable(value)))
            for position, part in enumerate(targets):
                if isinstance(part, ast.Starred) and len(items) >= len(targets) - 1:
                    stop = position + len(items) - len(targets) + 1
                    targets[position], items[position:stop] = part.value, [items[position:stop]]
            if len(items) != len(targets):
                raise ScriptError(f"cannot unpack {len(items)} values into {len(targets)} names")
            for part, item in zip(targets, items, strict=True):
                self.unpack(part, item, assign)
        else:
            raise ScriptError("a script cannot assign to an attribute", "assign to a name")

    def unpackable(self, value: Any) -> Any:
        return value

    def set_item(self, target: ast.Subscript, container: Any, index: Any, value: Any) -> None:
        if not isinstance(container, (list, dict)):
            raise ScriptError(
                f"cannot assign to an item of `{ast.unparse(target.value)}`: values are immutable",
                "make a new tensor with `R.where`, `R.slice_scatter` or `R.index_put`",
            )
        container[index] = value
        self.budget.keep(container if isinstance(index, slice) else value)


class _Expressions(Evaluator):
    """An evaluator for text that has no statements."""


class _Symbols(dict[str, Any]):
    def __init__(self, owner: Evaluator, names: dict[str, Any]) -> None:
        super().__init__(names)
        self._owner = owner

    def __missing__(self, name: str) -> PrimExpr:
        return self._owner.symbol(name)


def detached_evaluator() -> Evaluator:
    """An evaluator for the dimension strings of an annotation outside any script."""
    return _Expressions(_dimension_source("0"), {}, set())


@lru_cache(maxsize=256)
def _dimension_source(text: str) -> Source:
    try:
        source = Source(text.strip(), "<dimension>")
        if [type(statement) for statement in source.statements] == [ast.Expr]:
            return source
    except ScriptError:
        pass
    raise ScriptError(f"the dimension {text!r} is no expression", 'write one such as "n * 2 + 1"')


def _as_local_function(function: Function) -> Function:
    """A function from outside the script, to be bound inside it."""
    from rx.core._copy import copy_with_new_vars

    return copy_with_new_vars(function.without_attr("global_symbol"))


def _without_stray_argument(value: Any) -> Any:
    """The last parameter of a node's class is its span, where one argument too many would land."""
    if isinstance(value, Node) and value.span is not None and type(value.span) is not Span:
        raise KindError(f"`{type(value).__name__}` is given too many arguments")
    return value


def _checked_builtin(builtin: Any, args: list[Any]) -> Any:
    if builtin is range and not all(hasattr(type(arg), "__index__") for arg in args):
        raise ScriptError(
            "this `range` is not known at compile time, so its loop cannot be unrolled",
            "write a recursive function or a kernel",
        )
    if builtin in (min, max) and len(args) > 1 and any(map(is_dynamic, args)):
        name = "minimum" if builtin is min else "maximum"
        if any(isinstance(arg, Expr) for arg in args):
            return lambda *values: reduce(lambda a, b: call_operator(name, a, b), values)
        return lambda *values: reduce(getattr(_build, name), values)
    if builtin is print and any(isinstance(arg, Node) for arg in args):
        raise ScriptError("`print` would run once, while parsing", "use `R.print`")
    return builtin
