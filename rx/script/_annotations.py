"""`R.Tensor` and its kin. Each gives StructInfo when called, and is an annotation when bare."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Callable as Function
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, update_wrapper
from typing import Any as Anything
from typing import Generic, ParamSpec, TypeVar

from rx._late import late
from rx.arith import normal_form
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    OBJECT,
    Expr,
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    as_struct_info,
    tensor_info,
)
from rx.ir import (
    INT64,
    ArgumentError,
    DataType,
    Error,
    KindError,
    ScriptError,
    SourceName,
    Span,
    UnknownNameError,
    VDevice,
)
from rx.script._frame import FollowOnError, Frame
from rx.script._log import Log
from rx.script._parser import Parser, current_parser
from rx.script._source import Lookup, Source

__all__ = ["Any", "Callable", "Object", "Prim", "Shape", "Tensor", "Tuple"]

Parameters = ParamSpec("Parameters")
Info = TypeVar("Info", bound=StructInfo)


class Annotation(Generic[Parameters, Info]):
    def __init__(self, make: Function[Parameters, Info]) -> None:
        self._make = make
        update_wrapper(self, make)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Info:
        try:
            return self._make(*args, **kwargs)
        except Error as error:
            __tracebackhide__ = True
            if current_parser() is not None:
                raise
            # Python evaluates a signature before the decorator sees it.
            raise error.at(_calling_line()).with_traceback(None) from None

    def __getitem__(self, args: Anything) -> Info:
        make: Anything = self._make
        return make(*args) if isinstance(args, tuple) else make(args)  # type: ignore[no-any-return]

    def asobject(self) -> Info:
        return self[()]

    def __repr__(self) -> str:
        return f"R.{self._make.__name__}"


def _calling_line() -> Span:
    frame = sys._getframe(2)
    filename, number = frame.f_code.co_filename, frame.f_lineno
    lines = linecache.getlines(filename, frame.f_globals)
    line = lines[number - 1] if number <= len(lines) else ""
    indent = len(line) - len(line.lstrip())
    return Span(SourceName(filename, lines), number, number, indent, len(line.encode()))


def dimensions(values: Anything) -> Anything:
    """Evaluate the strings among some dimensions, with the script's symbolic variables."""
    if not isinstance(values, (tuple, list)):
        return values
    reader, found = None, []
    for value in values:
        if type(value) is TypeVar:
            value = value.__name__
        if isinstance(value, str) and value != "?":
            reader = reader or size_reader()
            value = dimension(reader, value)
        found.append(value)
    return found


def lookup_vdevice(target_kind: Anything = None, device_index: int = -1) -> VDevice:
    """The module's virtual device for a name such as "llvm", "cuda:1" or "vdevice:0"."""
    if not isinstance(target_kind, str):
        return target_kind if isinstance(target_kind, VDevice) else VDevice(target_kind)
    kind, index, scope = (*target_kind.split(":", 2), "", "")[:3]
    if index and not index.removeprefix("-").isdecimal():
        raise ArgumentError(f"{target_kind!r} names no device", 'write one such as "cuda:0"')
    position, parser = max(int(index or device_index), 0), current_parser()
    if parser is None or parser.module is None:
        return VDevice(None if kind == "vdevice" else kind, position, scope or "global")
    declared: Anything = parser.module.global_infos.get("vdevice", ())
    of_kind = [d for d in declared if kind in ("vdevice", d.target and d.target.kind)]
    if position >= len(of_kind):
        if "module_global_infos" in parser.log.unsaid:
            raise FollowOnError("the devices are unknown, because of an earlier error")
        raise UnknownNameError(
            f"the module declares no device {target_kind!r}",
            f'add `I.module_global_infos({{"vdevice": [I.vdevice("{kind}")]}})`',
        )
    return of_kind[position]  # type: ignore[no-any-return]


@Annotation
def Tensor(
    shape: Anything = None, dtype: Anything = None, vdevice: Anything = None, ndim: int = -1
) -> TensorStructInfo:
    """A tensor. A dimension is an int, an expression, a string such as "n * 2", or "?"."""
    if type(vdevice) is int and ndim == -1:  # The third parameter was `ndim` in early 2023.
        vdevice, ndim = None, vdevice
    if isinstance(shape, str):
        shape, dtype = _named_by(shape, dtype)
    shape = dimensions(shape)
    if isinstance(shape, list) and ndim == len(shape):
        ndim = -1
    if type(shape) is list and ndim == -1 and vdevice is None and all(map(_is_plain, shape)):
        dims = (dim if type(dim) is int else normal_form(dim) for dim in shape)
        return tensor_info(tuple(dims), DataType(dtype))
    return TensorStructInfo(
        shape, dtype, None if vdevice is None else lookup_vdevice(vdevice), ndim
    )


def _is_plain(dim: object) -> bool:
    """Whether a dimension has only one spelling, so that its StructInfo can be shared."""
    return type(dim) is int or (isinstance(dim, ScalarVar) and dim.dtype is INT64)


def _named_by(name: str, dtype: Anything) -> tuple[Var | None, Anything]:
    """The shape and dtype, where a string stands first. It names a variable, or else the dtype."""
    parser = current_parser()
    variable = parser and parser.binder.local(name)
    if isinstance(variable, Var):
        if parser.reads is not None:  # type: ignore[union-attr]
            parser.reads.append((name, variable))  # type: ignore[union-attr]
        return variable, dtype
    with suppress(ArgumentError):
        if dtype is None:
            return None, DataType(name)
    if parser is None:
        return None, dtype
    remedy = f'for one dimension, write `("{name}",)`'
    raise KindError(f"the shape of a tensor cannot be {name!r}", remedy)


@Annotation
def Shape(values: Iterable[Anything] | None = None, ndim: int = -1) -> ShapeStructInfo:
    """A shape, with extents written as the dimensions of `R.Tensor` are."""
    return ShapeStructInfo(dimensions(values), ndim)


@Annotation
def Prim(dtype: Anything = None, value: Anything = None) -> PrimStructInfo:
    """A scalar. `value="n"` names it for use in dimensions."""
    if isinstance(value, str) and value.isidentifier() and dtype is not None:
        value = size_reader().symbol(value, dtype)
    return PrimStructInfo(dtype, dimensions([value])[0])


@Annotation
def Tuple(*fields: Anything) -> TupleStructInfo:
    """A tuple of the given fields."""
    is_listed = len(fields) == 1 and isinstance(fields[0], (tuple, list))
    return TupleStructInfo(map(as_annotation, fields[0] if is_listed else fields))


@Annotation
def Callable(
    params: Anything = None,
    ret: Anything = None,
    purity: bool | None = None,
    derive_func: Anything = None,
) -> FuncStructInfo:
    """A function. Without parameters it is opaque, and impure unless `purity` says otherwise."""
    result = None if ret is None else as_annotation(ret)
    if params is None:
        return FuncStructInfo.opaque_func(ret=result, derive_func=derive_func, purity=bool(purity))
    listed = params if isinstance(params, (tuple, list)) else [params]
    return FuncStructInfo([as_annotation(p) for p in listed], result or OBJECT, purity is not False)


@Annotation
def Object() -> ObjectStructInfo:
    """Any value."""
    return OBJECT


Any = Object


def as_annotation(value: Anything) -> StructInfo:
    """The StructInfo for anything that may stand after a colon."""
    if isinstance(value, StructInfo):
        return value
    for extra in getattr(value, "__metadata__", ()):  # `Annotated[rx.Expr, R.Tensor(...)]`
        if isinstance(extra, (StructInfo, Annotation)):
            return as_struct_info(extra)
    if isinstance(value, type) and issubclass(value, Expr):  # It is only for a type checker.
        return OBJECT
    return TupleStructInfo(()) if value is None else as_struct_info(value)


# Dimensions that are written as strings, such as "n * 2"


def size_reader() -> Parser:
    """The parser that knows the named sizes; outside a script, a new one."""
    return current_parser() or Parser(Frame(_source("0"), {}, set()), Log())


def dimension(parser: Parser, text: str) -> Anything:
    """The value of a string in which every name is one of a parser's symbolic variables."""
    if text.isidentifier():
        return parser.symbol(text)
    source = _source(text)
    calls = (node for node in ast.walk(source.statements[0]) if isinstance(node, ast.Call))
    called = {getattr(call.func, "id", "") for call in calls}  # Otherwise they name sizes.
    known = {"T": late.language.tir} | {f.__name__: f for f in (min, max) if f.__name__ in called}
    names = Lookup(lambda name: known.get(name) or parser.symbol(name))
    try:
        return Parser(Frame(source, names, set()), Log()).visit(source.statements[0].value)  # type: ignore[attr-defined]
    except FollowOnError:
        raise
    except Error as error:
        raise ScriptError(f"in the dimension {text!r}: {error.message}", error.remedy) from None


@lru_cache(maxsize=256)
def _source(text: str) -> Source:
    try:
        source = Source(text.strip(), "<dimension>")
        if [type(statement) for statement in source.statements] == [ast.Expr]:
            return source
    except ScriptError:
        pass
    remedy = 'write one such as "n * 2 + 1", or "?" for a size that is unknown'
    raise ScriptError(f"the dimension {text!r} is no expression", remedy)
