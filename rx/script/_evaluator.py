"""Evaluating a script's expressions by walking their syntax tree."""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any, ClassVar, TypeVar

from rx.arith import builders
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import Call, Expr, set_struct_info
from rx.ir import (
    BoundsError,
    Error,
    GlobalVar,
    KindError,
    ScriptError,
    UnknownNameError,
    for_script,
)
from rx.script import _logic
from rx.script._advice import lacks_attribute, not_defined, note_caller, remedy_for, unsupported
from rx.script._frame import Frame, Indirect, NotExecutedError, Role
from rx.script._limits import LimitError
from rx.script._log import Log
from rx.script._pieces import Repeated, written_out
from rx.script._text import check_readable
from rx.script._values import (
    RUN_TIME,
    are_scalar_operands,
    as_sequence,
    holds_dynamic,
    inferred,
    is_array,
    is_dynamic,
    is_scalar,
    leaves,
)
from rx.script._watch import UNCHANGING, Watch

Thunk = Callable[[], Any]
# The name in Python's `operator`, and that of the IR's operator.
BINARY: dict[type, tuple[str, str]] = {
    ast.Add: ("add", "add"),
    ast.Sub: ("sub", "subtract"),
    ast.Mult: ("mul", "multiply"),
    ast.Div: ("truediv", "divide"),
    ast.FloorDiv: ("floordiv", "floor_divide"),
    ast.Mod: ("mod", "floor_mod"),
    ast.Pow: ("pow", "power"),
    ast.MatMult: ("matmul", "matmul"),
    ast.BitAnd: ("and", "bitwise_and"),
    ast.BitOr: ("or", "bitwise_or"),
    ast.BitXor: ("xor", "bitwise_xor"),
    ast.LShift: ("lshift", "left_shift"),
    ast.RShift: ("rshift", "right_shift"),
}
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}


class Members:
    """A value whose attributes are its items, whatever their names."""

    def __getitem__(self, name: str) -> Any:
        raise NotImplementedError


class Evaluator:
    """Gives Python's expressions their usual meaning, whenever their operands are known."""

    _methods: ClassVar[dict[type, Callable[[Any, Any], Any]]] = {}
    prefixes: ClassVar[str] = "RTI"  # The order in which a bare name is sought, for advice.

    def __init_subclass__(cls) -> None:
        kinds = (kind for kind in vars(ast).items() if hasattr(cls, f"visit_{kind[0]}"))
        cls._methods = {kind: getattr(cls, f"visit_{name}") for name, kind in kinds}
        cls._methods[Repeated] = lambda self, node: self.visit(written_out(node))

    def __init__(self, frame: Frame, log: Log) -> None:
        self.frame = frame
        self.binder = frame  # The innermost frame that is no helper's. It holds the named sizes.
        self.callers: list[Frame] = []
        self.log, self.budget = log, log.budget
        self.watches: list[Watch] = []  # One for each open arm.
        self.reads: list[tuple[str, Any]] | None = None  # While set, the names looked up.
        self.is_in_message = False
        self._readable: set[tuple[int, str]] = set()

    def select(self, test: Any, then: Thunk, otherwise: Thunk) -> Any:
        """`then() if test else otherwise()`"""
        raise NotImplementedError

    def on_scalars(self, name: str, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        """The operator `name` on scalar expressions or numbers. Each level has its own dtypes."""
        return function(a, b)

    def as_python_number(self, value: PrimExpr, kind: type) -> Any:
        """`int(value)` or `float(value)`"""
        return builders.cast(f"{kind.__name__}64", value)

    def computed(self, value: Any) -> Any:
        """A value that is computed now, however often it is used."""
        return value

    def like(self, model: Any, value: Any) -> Any:
        """A scalar, which is one of Python's numbers if `model` is."""
        return value

    def span(self, node: ast.AST) -> Any:
        return self.frame.source.span(node)

    def visit(self, node: Any) -> Any:
        try:
            method = self._methods.get(type(node))
            if method is None:
                raise unsupported(node)
            if not self.log.is_detailed:
                return method(self, node)
            return self.recorded(node, method(self, node))
        except Error as error:
            if type(node) is ast.Call:
                note_caller(error, self.span(node))
            raise error.at(self.span(node)) from error.__cause__
        except RecursionError:
            raise LimitError("this is nested too deeply", span=self.span(node)) from None
        except Exception as error:
            kinds = ((TypeError, KindError), (IndexError, BoundsError))
            kind = next((ours for theirs, ours in kinds if isinstance(error, theirs)), ScriptError)
            message = f"{type(error).__name__}: {error}"
            raise kind(message, remedy_for(error), self.span(node)) from error

    def recorded(self, node: ast.AST, value: Any) -> Any:
        if self.log.values is not None and isinstance(node, (ast.expr, ast.arg)):
            self.log.values.append((self.span(node), value))
        return value

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        outer = self.frame, self.binder
        self.frame = frame
        self.binder = self.binder if frame.role is Role.HELPER else frame
        try:
            yield
        finally:
            self.frame, self.binder = outer

    # Names

    def symbol(self, name: str, dtype: Any = "int64", kind: type[ScalarVar] = ScalarVar) -> Any:
        """The symbolic variable of a name, made on first use."""
        key = f"'{name}"  # Kept apart, because a tensor may have the same name.
        var = self.binder.local(key)
        if var is None:
            var = kind(name, dtype)
            self.binder.set(key, var)
            if isinstance(self.binder.local(name), (Indirect, type(None))):
                self.binder.set(name, var)
        if self.reads is not None:
            self.reads.append((key, var))
        return var.read(name) if isinstance(var, Indirect) else var

    def visit_Name(self, node: ast.Name) -> Any:
        name = node.id
        frame: Frame | None = self.frame
        while frame is not None:
            if name in frame.names:
                held = frame.names[name]
                break
            frame = frame.parent
        else:
            held = self._outer_value(name)
        if self.reads is not None:
            self.reads.append((name, held))
        value = self.read(held, node) if isinstance(held, Indirect) else held
        if self.watches and not isinstance(value, UNCHANGING):
            for watch in self.watches:
                watch.read(name, value, frame)
        return value

    def read(self, held: Indirect, node: ast.Name) -> Any:
        return held.read(node.id)

    def _outer_value(self, name: str) -> Any:
        try:
            value = self.frame.outer[name]
        except KeyError:
            return self.undefined(name)
        if type(value) is ModuleType:
            return value
        if isinstance(value, Indirect):
            value = value.read(name)
        if type(value) is TypeVar:
            return self.symbol(value.__name__)
        self.frame.read_outside.add(name)
        return value

    def undefined(self, name: str) -> Any:
        known = [key for frame in self.frame.chain() for key in frame.names if key.isidentifier()]
        message = f"`{name}` is not defined"
        if hasattr(builtins, name) and name != "_":  # A prompt keeps its last result there.
            remedy = "text has only some of Python's built-ins: give this one in `extra_vars`"
            raise UnknownNameError(message, remedy)
        if name == "metadata":
            remedy = "TVM left out the constants: print the script with `show_meta=True`"
            raise UnknownNameError(message, remedy)
        raise not_defined(name, known, self.prefixes, self.binder.node)

    def set_name(self, target: ast.Name, value: Any) -> None:
        if target.id in self.frame.read_outside:
            raise ScriptError(
                f"`{target.id}` was read from outside, but assigning it here makes it local",
                "give the new value another name",
            )
        self.budget.keep(value)
        self.frame.set(target.id, self.recorded(target, value))

    def check_not_named(self, items: Any) -> None:
        """Refuse an iterator that later code could go on with, from a place that is not known."""
        if isinstance(items, Iterator) and any(
            value is items for frame in self.frame.chain() for value in frame.names.values()
        ):
            raise ScriptError(
                "how much of this iterator is used depends on a run-time value", "make it a list"
            )

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner, name, supplied = self.visit(node.value), node.attr, self.frame.supplied
        if isinstance(owner, Members):
            return owner[name]
        is_supplied = supplied is not None and id(owner) in supplied
        if supplied is not None and (id(owner), name) not in self._readable:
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
            supplied.add(id(value))  # type: ignore[union-attr]
        if self.watches and type(owner) is ModuleType and owner.__name__[:3] != "rx.":
            for watch in self.watches:
                watch.read(name, value, None)
        return value

    # Displays

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def items(self, nodes: list[ast.expr]) -> list[Any]:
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
        return tuple(self.items(node.elts))

    def visit_List(self, node: ast.List) -> Any:
        return self.items(node.elts)

    def visit_Set(self, node: ast.Set) -> Any:
        return for_script(set, self.items(node.elts))

    def visit_Dict(self, node: ast.Dict) -> Any:
        return for_script(dict, self.entries(node))

    def entries(self, node: ast.Dict) -> list[tuple[Any, Any]]:
        entries: list[tuple[Any, Any]] = []
        for key, value in zip(node.keys, node.values, strict=True):
            entries += [(self.visit(key), self.visit(value))] if key else self.visit(value).items()
        return entries

    def visit_GeneratorExp(self, node: Any) -> Iterator[Any]:
        """As in Python, only the first iterable is computed before an item is asked for."""
        frame = self.frame.inner(Role.HELPER)
        is_dict = isinstance(node, ast.DictComp)
        element = (
            ast.copy_location(ast.Tuple([node.key, node.value]), node) if is_dict else node.elt
        )

        def generate(generators: list[ast.comprehension], iterable: Any) -> Iterator[Any]:
            first, *others = generators
            for item in self.budget.unrolled(iterable):
                with self.inside(frame):
                    self.unpack(first.target, item, self.set_name)
                    if not all(map(self._is_kept, first.ifs)):
                        continue
                    value = self.visit(others[0].iter if others else element)
                yield from generate(others, value) if others else [value]

        return self.budget.lazily(generate(node.generators, self.visit(node.generators[0].iter)))

    def _is_kept(self, test: ast.expr) -> bool:
        is_kept = _logic.decided(_logic.settled(self.condition(test)))
        if is_kept is None:
            raise ScriptError(
                "the number of items would depend on a run-time value",
                "keep them all, and choose in the element: `a if test else b`",
                self.span(test),
            )
        return is_kept

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        return list(self.visit_GeneratorExp(node))

    def visit_SetComp(self, node: ast.SetComp) -> Any:
        return for_script(set, self.visit_GeneratorExp(node))

    def visit_DictComp(self, node: ast.DictComp) -> Any:
        return for_script(dict, self.visit_GeneratorExp(node))

    # Text

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        text = "".join(self.items(node.values))
        self.budget.spend(len(text))
        return text

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.visit(node.value)
        spec = self.visit(node.format_spec) if node.format_spec else ""
        if len(spec) > 6:
            raise ScriptError(f"the format {spec!r} is too long")
        self.check_text(value)
        return format(_CONVERSIONS[node.conversion](value) if node.conversion > 0 else value, spec)

    def check_text(self, value: Any, is_printed: bool = False) -> None:
        """Refuse the text of a run-time value, which would be its name, except to describe it."""
        is_described = self.is_in_message or (is_printed and self.frame.role is Role.HELPER)
        for leaf in () if is_described else filter(is_dynamic, leaves(value)):
            raise ScriptError(
                f"this would be the text `{leaf}`, not the value when the program runs",
                "use `R.print`, with a `{}` in its `format` for each value",
            )

    def message(self, node: ast.expr | None) -> Any:
        outer, self.is_in_message = self.is_in_message, True
        try:
            return node and self.visit(node)
        finally:
            self.is_in_message = outer

    # Operators

    def placed(self, value: Any, node: ast.expr) -> Any:
        """A call with its place in the text. The call itself may be shared, so this is a copy."""
        if type(value) is not Call or value.span is not None:
            return value
        if self.callers and self.frame.role is Role.HELPER and self.frame.supplied is None:
            return value  # In a user's own function, the script's line says more.
        call = Call(value.op, value.args, value.attrs, value.sinfo_args, self.span(node))
        set_struct_info(call, value.struct_info_)
        return call

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        chain = [node]  # A long sum leans left, and should cost no recursion.
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.visit(chain[-1].left)
        for link in reversed(chain):
            value = self.placed(self.binary(link.op, value, self.visit(link.right)), link)
        return value

    def binary(self, op: ast.operator, a: Any, b: Any, in_place: bool = False) -> Any:
        python_name, name = BINARY[type(op)]
        function = getattr(operator, f"__{python_name}__")
        a, b = self.as_operand(a), self.as_operand(b)
        if are_scalar_operands(a, b):
            self.budget.arithmetic(op, a, b)
            return self.on_scalars(name, function, a, b)
        if isinstance(a, RUN_TIME) or isinstance(b, RUN_TIME):
            self.budget.convert((a, b))
            a, b = as_sequence(a), as_sequence(b)
        if isinstance(a, (str, bytes)) and isinstance(op, ast.Mod):
            if self.frame.supplied is not None:
                raise NotExecutedError(
                    "a script read from text cannot format with `%`", "use an f-string"
                )
            self.check_text(b)
        self.budget.arithmetic(op, a, b)
        if in_place and not (is_dynamic(a) or (is_dynamic(b) and is_array(a))):
            function = getattr(operator, f"__i{python_name}__")
        return for_script(function, a, b)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.placed(_logic.as_bool(self.condition(node)), node)
        value, function = self.as_operand(self.visit(node.operand)), _UNARY[type(node.op)]
        if isinstance(value, PrimExpr):
            if function is operator.invert and value.dtype.is_bool and self.is_numpys(node.operand):
                return builders.logical_not(value)
            if function is operator.invert:
                return self.on_scalars("bitwise_not", lambda x, _: ~x, value, value)
            if function is operator.neg and value.dtype.is_unsigned:
                return 0 - value
            return self.on_scalars("multiply", operator.mul, value, function(1))
        return self.placed(function(inferred(value)), node)

    def as_operand(self, value: Any) -> Any:
        """What a value stands for beside an operator. In a kernel, a slice is a vector."""
        return value

    def as_callee(self, name: GlobalVar) -> Any:
        """What builds a call of a function of the module."""
        return name

    def is_numpys(self, node: ast.expr) -> bool:
        """Whether a scalar expression is surely computed from an array's element, by operators."""
        return False

    def condition(self, node: ast.expr) -> Any:
        """The truth of an expression, where nothing else about its value matters."""
        try:
            if isinstance(node, ast.BoolOp):
                tests = (partial(self.condition, part) for part in node.values)
                return _logic.first_deciding(self, tests, stop_at=isinstance(node.op, ast.Or))
            if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
                return _logic.negation(self.condition(node.operand))
            return self.placed(_logic.truth(self.visit(node)), node)
        except Error as error:
            raise error.at(self.span(node)) from error.__cause__

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        value = self.visit(node.values[0])
        for part in node.values[1:]:
            value = self._joined(value, partial(self.visit, part), isinstance(node.op, ast.Or))
        return self.placed(value, node)

    def _joined(self, value: Any, other: Thunk, is_or: bool) -> Any:
        """`value or other()`, or else `value and other()`."""
        test = _logic.truth(value)
        kept = is_or if test is value and is_scalar(test) and is_dynamic(test) else value
        return self.select(test, *((lambda: kept, other) if is_or else (other, lambda: kept)))

    def visit_Compare(self, node: ast.Compare) -> Any:
        return self.placed(self._compared(self.visit(node.left), node, 0), node)

    def _compared(self, left: Any, node: ast.Compare, position: int) -> Any:
        """A chain of comparisons, from one of its links on."""
        op, written = node.ops[position], node.comparators[position]
        is_searched = isinstance(written, ast.Set) and isinstance(op, (ast.In, ast.NotIn))
        right = self.items(written.elts) if is_searched else self.visit(written)  # type: ignore[attr-defined]
        if is_dynamic(left) or is_dynamic(right):
            self.budget.convert([left, right])
        value = self.placed(_logic.compare(self, type(op), left, right), node)
        if position + 1 == len(node.ops):
            return value
        return self._joined(value, partial(self._compared, right, node, position + 1), is_or=False)

    def test(self, node: ast.expr) -> Any:
        """`condition`, except that a number stays one: a branch takes it as it is."""
        if isinstance(node, (ast.BoolOp, ast.UnaryOp)):
            return self.condition(node)
        return _logic.testable(self.visit(node))

    # Items

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        container, index = self.visit(node.value), self.visit(node.slice)
        return self.placed(self.item(container, index, node), node)

    def item(self, container: Any, index: Any, node: ast.Subscript) -> Any:
        if isinstance(container, (tuple, list, str, range)) and holds_dynamic(_bounds(index)):
            raise KindError(
                f"`{ast.unparse(node.value)}` needs an index that is known at compile time",
                "choose with `if`, or index a tensor",
            )
        if is_dynamic(container):
            self.budget.convert((index,))
        return for_script(operator.getitem, container, index)

    def check_sequence(self, value: Any) -> None:
        """Refuse a tensor that the script takes for a list of tensors."""

    def visit_Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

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
                    break  # A second star is no Python, and is refused below.
            if len(items) != len(targets):
                raise ScriptError(f"cannot unpack {len(items)} values into {len(targets)} names")
            for part, item in zip(targets, items, strict=True):
                self.unpack(part, item, assign)
        elif isinstance(target, ast.Starred):
            raise ScriptError("a star belongs on one part of a tuple of targets")
        else:
            raise ScriptError("a script cannot assign to an attribute", "assign to a name")

    def unpackable(self, value: Any) -> Any:
        return value

    def set_item(self, target: ast.Subscript, container: Any, index: Any, value: Any) -> None:
        is_own = self.frame.supplied is None and not isinstance(container, (Expr, tuple, str))
        if not (is_own or isinstance(container, (list, dict))):
            kind = ScriptError if isinstance(container, (Expr, tuple, str)) else NotExecutedError
            raise kind(
                f"cannot assign to an item of `{ast.unparse(target.value)}`: values are immutable",
                "make a new tensor with `R.where`, `R.slice_scatter` or `R.index_put`",
            )
        for_script(operator.setitem, container, index, value)
        self.budget.keep(container if isinstance(index, slice) else value)


def _bounds(index: Any) -> Any:
    return (index.start, index.stop, index.step) if isinstance(index, slice) else index
