"""Graph-level expressions, bindings and functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from rx._late import late
from rx.arith.builders import convert
from rx.arith.nodes import PrimExpr, int64
from rx.core._operators import ExprWithOp, item_at
from rx.core._struct_info import (
    OBJECT,
    PACKED_FUNC,
    FuncStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TupleStructInfo,
    as_struct_info,
    tensor_info,
)
from rx.ir import (
    NO_ATTRS,
    ArgumentError,
    Attrs,
    BaseFunc,
    BoundsError,
    DataType,
    FormerAttribute,
    GlobalVar,
    KindError,
    Node,
    Op,
    Pair,
    RelaxExpr,
    Span,
    Tensor,
    Type,
    WellFormedError,
    as_attrs,
    exact_array,
    in_place_of,
    is_asked_for_value,
    no_truth,
    same_data,
    set_field,
    setter,
)

if TYPE_CHECKING:
    from typing_extensions import Self

    from rx.ir import Correspondence

__all__ = [
    "Binding",
    "BindingBlock",
    "Call",
    "Constant",
    "DataTypeImm",
    "DataflowBlock",
    "DataflowVar",
    "Expr",
    "ExternFunc",
    "Function",
    "Id",
    "If",
    "MatchCast",
    "PrimValue",
    "SeqExpr",
    "ShapeExpr",
    "StringImm",
    "Tuple",
    "TupleGetItem",
    "Var",
    "VarBinding",
]

Expr = RelaxExpr

_set_span, set_struct_info = setter(Node, "span"), setter(Expr, "struct_info_")


def _checked(value: Any, kind: type | tuple[type, ...], role: str) -> Any:
    if not isinstance(value, kind):
        wanted = "an expression" if kind is Expr else f"a {getattr(kind, '__name__', 'node')}"
        raise KindError(f"{role} must be {wanted}, not {type(value).__name__} `{value}`")
    return value


def _all_checked(values: Iterable[Any], kind: type, role: str) -> tuple[Any, ...]:
    is_plain = type(values) in (list, tuple)  # Asking `Iterable` is slow.
    items = tuple(values if is_plain else _checked(values, Iterable, f"the list of each {role}"))
    for item in items:
        if not isinstance(item, kind):
            _checked(item, kind, f"each {role}")
    return items


class Id:
    """The identity of a variable. Variables that share one are the same variable."""

    __slots__ = ("name_hint",)

    def __init__(self, name_hint: str) -> None:
        self.name_hint = name_hint

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"Id({self.name_hint!r})"


class Var(ExprWithOp):
    """A variable. Its name is only a hint."""

    __slots__ = ("vid",)
    _labels = ("span", "vid")
    _identified_by = "vid"
    vid: Id

    def __init__(
        self, name_hint: str | Id, struct_info: StructInfo | None = None, span: Span | None = None
    ) -> None:
        if type(name_hint) is str:
            name_hint = Id(name_hint)
        elif not isinstance(name_hint, Id):
            name_hint = Id(_checked(name_hint, str, "a variable's name"))
        if not isinstance(struct_info, StructInfo):
            if isinstance(struct_info, (list, tuple, ShapeExpr, Type)) or isinstance(span, Type):
                raise KindError("a variable takes no shape or type", in_place_of("Var(type)"))
            struct_info = None if struct_info is None else as_struct_info(struct_info)
        _set_span(self, span)
        set_struct_info(self, struct_info)
        _set_vid(self, name_hint)

    @property
    def name_hint(self) -> str:
        return self.vid.name_hint

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return type(other) is type(self) and known.to_right.get(self.vid) is other

    def _defines(self, other: Any, known: Correspondence) -> bool:
        sinfo = self.struct_info_
        if type(other) is not type(self) or sinfo is None or self.vid in known.to_right:
            return known.same_fields(self, other, defining=True)
        if other.vid in known.to_left:
            return False
        known.to_right[self.vid], known.to_left[other.vid] = other, self
        return (
            (sinfo is other.struct_info_ and sinfo._is_closed)
            or known.matched.get(id(sinfo), known) is other.struct_info_
            or sinfo._defines(other.struct_info_, known)
        )


_set_vid = setter(Var, "vid")


class DataflowVar(Var):
    """A variable that is visible only inside its dataflow block."""

    __slots__ = ()


class Constant(ExprWithOp):
    """A tensor known at compile time. It shares the memory of `data`; `const` copies."""

    __slots__ = ("data",)
    _labels = ("span",)
    _last = ("struct_info_",)
    data: Tensor

    def __init__(
        self, data: Any, struct_info: StructInfo | None = None, span: Span | None = None
    ) -> None:
        is_tensor = isinstance(data, Tensor)
        data = data._on_host() if is_tensor else Tensor(exact_array(data, None, "the constant"))
        sinfo: Any = tensor_info(data.shape, data.dtype)
        if struct_info:
            actual, sinfo = sinfo, as_struct_info(struct_info)
            if _contradicts(sinfo, actual):
                raise ArgumentError(f"the constant is {actual}, so it cannot be {sinfo}")
        self._init(data=data, struct_info_=sinfo, span=span)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return (
            type(other) is type(self)
            and (self.data is other.data or same_data(self.data, other.data))
            and self.struct_info._matches(other.struct_info_, known)
        )


class PrimValue(ExprWithOp):
    """A scalar expression as a value. A Python int becomes int64."""

    __slots__ = ("value",)
    value: PrimExpr

    def __init__(self, value: Any, span: Span | None = None) -> None:
        if isinstance(value, PrimValue):
            value = value.value
        self._init(value=int64(value) if type(value) is int else convert(value), span=span)

    def _derive(self) -> None:
        set_field(self, "struct_info_", PrimStructInfo(value=self.value))

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return type(other) is type(self) and self.value._matches(other.value, known)


class StringImm(Expr):
    """A string as a value."""

    __slots__ = ("value",)
    value: str

    def __init__(self, value: str, span: Span | None = None) -> None:
        self._init(value=str(_checked(value, str, "a string")), struct_info_=OBJECT, span=span)


class DataTypeImm(Expr):
    """A dtype as a value."""

    __slots__ = ("value",)
    value: DataType

    def __init__(self, value: str, span: Span | None = None) -> None:
        self._init(value=DataType(value), struct_info_=OBJECT, span=span)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return type(other) is type(self) and self.value is other.value


class ShapeExpr(ExprWithOp):
    """A shape made of int64 expressions."""

    __slots__ = ("values",)
    _dimensions = ("values",)
    values: tuple[PrimExpr, ...]

    def __init__(self, values: Iterable[Any], span: Span | None = None) -> None:
        sinfo = ShapeStructInfo(_checked(values, Iterable, "a shape"))
        if sinfo.values is None:
            raise KindError('a shape value cannot have an unknown ("?") extent')
        set_field(self, "span", span)
        set_field(self, "struct_info_", sinfo)
        set_field(self, "values", sinfo.dims)

    def _derive(self) -> None:
        set_field(self, "struct_info_", ShapeStructInfo(self.values))

    def __getitem__(self, index: Any) -> Any:
        return item_at(self.values, index, "a shape")

    def __iter__(self) -> Iterator[PrimExpr]:
        return iter(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return type(other) is type(self) and known.each_matches(self.values, other.values)


class Tuple(ExprWithOp):
    """A tuple of values."""

    __slots__ = ("fields",)
    fields: tuple[Expr, ...]

    def __init__(self, fields: Iterable[Expr], span: Span | None = None) -> None:
        self._init(fields=_all_checked(fields, Expr, "field of a tuple"), span=span)

    def _derive(self) -> None:
        infos = [field.struct_info_ for field in self.fields]
        if self.struct_info_ is None and all(infos):
            set_field(self, "struct_info_", TupleStructInfo(infos))  # type: ignore[arg-type]

    def __getitem__(self, index: Any) -> Any:
        return item_at(self.fields, index, "a tuple")

    def __iter__(self) -> Iterator[Expr]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)


class TupleGetItem(ExprWithOp):
    """One field of a tuple."""

    __slots__ = ("tuple_value", "index")
    tuple_value: Expr
    index: int

    def __init__(self, tuple_value: Expr, index: int, span: Span | None = None) -> None:
        if not hasattr(type(index), "__index__"):
            raise KindError(f"a tuple's index must be a constant integer, not `{index}`")
        self._init(tuple_value=_checked(tuple_value, Expr, "a tuple"), index=int(index), span=span)

    def _derive(self) -> None:
        sinfo = self.tuple_value.struct_info_
        if isinstance(sinfo, TupleStructInfo):
            if not 0 <= self.index < len(sinfo.fields):
                raise BoundsError(
                    f"index {self.index} is out of range: "
                    f"`{self.tuple_value}` is a tuple of {len(sinfo.fields)}"
                )
            set_field(self, "struct_info_", sinfo.fields[self.index])
        elif self.index < 0:
            raise BoundsError(f"index {self.index} needs a tuple of known length")

    def _matches(self, other: Any, known: Correspondence) -> bool:
        is_alike = type(other) is type(self) and self.index == other.index
        return is_alike and self.tuple_value._matches(other.tuple_value, known)


class Call(ExprWithOp):
    """A call of an operator or a function."""

    __slots__ = ("op", "args", "attrs", "sinfo_args")
    op: Any
    args: tuple[Expr, ...]
    attrs: Any  # An Attrs, or None if there are none.
    sinfo_args: tuple[StructInfo, ...]

    def __init__(
        self,
        op: Expr,
        args: Iterable[Expr],
        attrs: Attrs | Mapping[str, Any] | None = None,
        sinfo_args: Iterable[StructInfo] | None = None,
        span: Span | None = None,
    ) -> None:
        if type(op) is not Op:
            callee = _checked(op, Expr, "what is called").struct_info_
            if callee is not None and not isinstance(callee, FuncStructInfo):
                raise ArgumentError(f"`{op}` cannot be called: it is {callee}")
        args = tuple(args)
        for arg in args:
            if not isinstance(arg, Expr):
                _checked(arg, Expr, "each argument of a call")
        if attrs is not None:
            attrs = attrs if type(attrs) is Attrs and attrs.entries else as_attrs(attrs) or None
        _set_span(self, span)
        set_struct_info(self, None)
        _set_op(self, op)
        _set_args(self, args)
        _set_attrs(self, attrs)
        _set_sinfo_args(self, tuple(map(as_struct_info, sinfo_args)) if sinfo_args else ())

    def __bool__(self) -> bool:
        is_ordering = type(self.op) is Op and self.op.name.startswith(
            ("relax.less", "relax.greater")
        )
        if is_ordering or is_asked_for_value():
            raise no_truth(self)
        return True


_set_op, _set_args, _set_attrs, _set_sinfo_args = (setter(Call, name) for name in Call._fields)


class Binding(Node):
    """The definition of a variable."""

    __slots__ = ("var", "value")
    _binders: ClassVar[tuple[str, ...]] = ("var",)
    _last = ("var",)  # A difference in the value explains one in the variable.
    var: Var
    value: Expr

    def _pairs(self, other: Self, defining: bool) -> Iterator[Pair]:
        # A function may call itself, so its variable comes first.
        names = self._fields if isinstance(self.value, Function) else self._order
        for name in names:
            yield name, getattr(self, name), getattr(other, name), name in self._binders


_set_var, _set_value = (setter(Binding, name) for name in Binding._fields)


class VarBinding(Binding):
    """`var = value`"""

    __slots__ = ()

    def __init__(self, var: Var, value: Expr, span: Span | None = None) -> None:
        if not (isinstance(var, Var) and isinstance(value, Expr)):
            _checked(var, Var, "what is bound")
            _checked(value, Expr, "a bound value")
        _set_span(self, span)
        _set_var(self, var)
        _set_value(self, value)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        if type(other) is not type(self) or type(self.value) is Function:
            return known.same_fields(self, other)
        call, twin = self.value, other.value
        if type(call) is not Call or type(twin) is not Call or len(call.args) != len(twin.args):
            return call._matches(twin, known) and self.var._defines(other.var, known)
        position = 0
        arg: Any
        partner: Any
        for arg in call.args:
            partner, kind = twin.args[position], type(arg)
            position += 1
            if kind is not type(partner):
                return False
            if kind is DataflowVar or kind is Var:
                if known.to_right[arg.vid] is not partner:
                    return False
            elif kind is Tuple:
                if not known.each_matches(arg.fields, partner.fields):
                    return False
            elif not arg._matches(partner, known):
                return False
        return (
            ((call.op is twin.op and type(call.op) is Op) or call.op._matches(twin.op, known))
            and (
                (call.attrs is twin.attrs and (call.attrs is None or call.attrs._is_closed))
                or known.same(call.attrs, twin.attrs)
            )
            and (
                not (call.sinfo_args or twin.sinfo_args)
                or known.each_matches(call.sinfo_args, twin.sinfo_args)
            )
            and self.var._defines(other.var, known)
        )


def fresh_binding(kind: type[Var], name: str, value: Expr) -> VarBinding:
    """A new variable bound to a normalised value. Without the constructors' checks it is faster."""
    var, binding, span = object.__new__(kind), object.__new__(VarBinding), value.span
    _set_span(var, span)
    set_struct_info(var, value.struct_info_)
    _set_vid(var, Id(name if type(name) is str else _checked(name, str, "a variable's name")))
    _set_span(binding, span)
    _set_var(binding, var)
    _set_value(binding, value)
    return binding


class MatchCast(Binding):
    """`var = value`, checked at run time against StructInfo that may define symbolic variables."""

    __slots__ = ("struct_info",)
    _binders = ("struct_info", "var")
    struct_info: StructInfo

    def __init__(
        self, var: Var, value: Expr, struct_info: StructInfo, span: Span | None = None
    ) -> None:
        self._init(
            var=_checked(var, Var, "what is bound"),
            value=_checked(value, Expr, "a bound value"),
            struct_info=as_struct_info(struct_info),
            span=span,
        )


class BindingBlock(Node):
    """Bindings that run in order."""

    __slots__ = ("bindings",)
    bindings: tuple[Binding, ...]

    def __init__(self, bindings: Iterable[Binding], span: Span | None = None) -> None:
        self._init(bindings=_all_checked(bindings, Binding, "binding"), span=span)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return type(other) is type(self) and known.each_matches(self.bindings, other.bindings)


class DataflowBlock(BindingBlock):
    """Pure bindings without control flow. Its `DataflowVar`s end with it."""

    __slots__ = ()


class SeqExpr(ExprWithOp):
    """Blocks of bindings, and then a result."""

    __slots__ = ("blocks", "body")
    _is_scope = True
    blocks: tuple[BindingBlock, ...]
    body: Expr

    def __init__(
        self, blocks: Iterable[BindingBlock], body: Expr, span: Span | None = None
    ) -> None:
        blocks = _all_checked(blocks, BindingBlock, "block")
        self._init(blocks=blocks, body=_checked(body, Expr, "a result"), span=span)

    def _derive(self) -> None:
        if not self.blocks and self.struct_info_ is None:
            set_field(self, "struct_info_", self.body.struct_info_)


def as_seq(expr: Expr) -> SeqExpr:
    return expr if isinstance(expr, SeqExpr) else SeqExpr((), expr)


class If(ExprWithOp):
    """One of two branches, chosen by a boolean scalar."""

    __slots__ = ("cond", "true_branch", "false_branch")
    cond: Expr
    true_branch: SeqExpr
    false_branch: SeqExpr

    def __init__(
        self, cond: Expr, true_branch: Expr, false_branch: Expr, span: Span | None = None
    ) -> None:
        self._init(
            cond=_checked(cond, Expr, "a condition"),
            true_branch=as_seq(true_branch),
            false_branch=as_seq(false_branch),
            span=span,
        )


class Function(BaseFunc):
    """A graph-level function. Calling it on arrays runs it; on expressions, it builds a call."""

    __slots__ = ("params", "body", "ret_struct_info", "is_pure", "attrs", "_plan", "__weakref__")
    _binders = ("params",)
    _is_scope = True
    params: tuple[Var, ...]
    body: SeqExpr
    ret_struct_info: StructInfo
    is_pure: bool
    _plan: Any  # What the interpreter prepared.
    ret_type, ret_shape = FormerAttribute(), FormerAttribute()

    def __init__(
        self,
        params: Iterable[Var],
        body: Expr,
        ret_struct_info: StructInfo | None = None,
        is_pure: bool = True,
        attrs: Attrs | Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        params = _all_checked(params, Var, "parameter")
        for param in params:
            if param.struct_info_ is None:
                raise WellFormedError(f"the parameter `{param}` has no StructInfo", "annotate it")
        body = as_seq(body)
        declared = None if ret_struct_info is None else as_struct_info(ret_struct_info)
        inferred = body.struct_info_
        if declared is None and inferred is None:
            remedy = "normalise the body, or give `ret_struct_info`"
            raise WellFormedError("nothing is known about the function's result", remedy)
        if declared is None or (inferred is not None and _says_more(inferred, declared)):
            declared = inferred
        self._init(
            params=params,
            body=body,
            ret_struct_info=declared,
            is_pure=bool(is_pure),
            attrs=as_attrs(attrs),
            span=span,
        )

    def _derive(self) -> None:
        params = [param.struct_info for param in self.params]
        set_field(self, "struct_info_", FuncStructInfo(params, self.ret_struct_info, self.is_pure))

    @staticmethod
    def create_empty(
        params: Iterable[Var],
        ret_struct_info: StructInfo,
        is_pure: bool = True,
        attrs: Attrs | Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> Function:
        """A function that has a signature, and a placeholder for its body."""
        output = Var("output", ret_struct_info)
        block = BindingBlock([VarBinding(output, Call(ExternFunc("_dummy_function"), ()))])
        return Function(params, SeqExpr([block], output), ret_struct_info, is_pure, attrs, span)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        args = late.in_order(self, args, named) if named else args
        if any(isinstance(arg, Expr) for arg in args) or late.BlockBuilder.current() is not None:
            return late.call(self, args)
        return late.run(self, *args)

    def bind_symbolic_vars(self, binding_map: Mapping[Any, Any]) -> Function:
        """A copy with symbolic variables, given by name or as variables, replaced."""
        return late.bind_symbolic_vars(self, binding_map)  # type: ignore[no-any-return]

    def bind_params(self, binding_map: Mapping[Any, Any]) -> Function:
        """A copy with parameters, given by name or as variables, replaced by values."""
        return late.bind_params(self, binding_map)  # type: ignore[no-any-return]

    def inline_functions(self, function_map: Mapping[str | GlobalVar, Function]) -> Function:
        """A copy with the calls of some functions replaced by their bodies."""
        return late.inline_functions(self, function_map)  # type: ignore[no-any-return]

    def _matches(self, other: Any, known: Correspondence) -> bool:
        scope = known.mark()  # That of the body ends with it.
        return (
            type(other) is type(self)
            and known.each_defines(self.params, other.params)
            and self.ret_struct_info._matches(other.ret_struct_info, known)
            and self.is_pure is other.is_pure
            and self.attrs._matches(other.attrs, known)
            and known.settle_dimensions(scope)
            and known.each_matches(self.body.blocks, other.body.blocks)
            and self.body.body._matches(other.body.body, known)
            and known.end_scope(scope)
        )


def _contradicts(declared: StructInfo, actual: StructInfo) -> bool:
    from rx.core._lattice import BaseCheckResult, struct_info_base_check

    return struct_info_base_check(declared, actual) is BaseCheckResult.FAIL_L0


def _says_more(inferred: StructInfo, declared: StructInfo) -> bool:
    return inferred is declared or (declared.is_base_of(inferred) and declared != inferred)


class ExternFunc(BaseFunc, ExprWithOp):
    """A function given to `rx.register_func`."""

    __slots__ = ("global_symbol", "attrs")
    global_symbol: str

    def __init__(
        self, global_symbol: str, struct_info: StructInfo | None = None, span: Span | None = None
    ) -> None:
        sinfo = PACKED_FUNC if struct_info is None else as_struct_info(struct_info)
        self._init(
            global_symbol=str(_checked(global_symbol, str, "a function's name")),
            attrs=NO_ATTRS,
            struct_info_=_checked(sinfo, FuncStructInfo, "a function's StructInfo"),
            span=span,
        )


def bindings_of(seq: SeqExpr) -> Sequence[Binding]:
    return [binding for block in seq.blocks for binding in block.bindings]


def operator_name(value: object) -> str:
    """The name of the operator that a value calls, or ""."""
    return value.op.name if type(value) is Call and type(value.op) is Op else ""
