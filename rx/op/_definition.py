"""Defining an operator: what it means is stated once, and the rest follows from that.

Built-in operators and users' own go through the same decorator.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum, IntEnum
from functools import lru_cache, partial, update_wrapper
from typing import Any, NamedTuple, TypeVar, cast

from rx import te, topi
from rx._late import late
from rx._lazy import np
from rx.arith.builders import convert
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    Call,
    Expr,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    as_struct_info,
    convert_to_expr,
    known_struct_info,
)
from rx.ir import (
    ArgumentError,
    DataType,
    Error,
    KindError,
    Op,
    Trait,
    check_callback,
    declare_op,
    defining,
    register_op_attr,
    shared_attrs,
)
from rx.op._arguments import Check, attribute_checks
from rx.op._numeric import in_working, is_of_kind, widened
from rx.op._rule import Context, OperandReader, Scalar, Tensor, fields, keyword_filter

__all__ = [
    "Definition",
    "Fusion",
    "Kind",
    "Trait",
    "call_op",
    "definition_of",
    "make_call",
    "operator",
    "register_gradient",
]

Function = Callable[..., Any]


class Kind(Enum):
    ELEMENTWISE = "One scalar expression"
    STRUCTURED = "A tensor expression: index maps and a body"
    COMPOSITE = "A decomposition into other operators"
    OPAQUE = "Only a NumPy function"


class Fusion(IntEnum):
    """How a kernel's output depends on its input, which decides what it can be fused with."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCTION = 3
    TAKES_EPILOGUE = 4  # Such as matmul: elementwise work on its output can join it.
    OPAQUE = 8


class Definition(NamedTuple):
    """The arguments of `operator`, which describes them."""

    scalar: Function | None
    lower: Function | None
    decompose: Function | None
    run: Function | None
    gradient: Function | None
    dtypes: str
    fusion: Fusion | None
    traits: Trait
    is_built_in: bool  # rx's own keep the rules that a user's are held to.

    @property
    def kind(self) -> Kind:
        if self.scalar or self.decompose:
            return Kind.ELEMENTWISE if self.scalar else Kind.COMPOSITE
        return Kind.STRUCTURED if self.lower else Kind.OPAQUE

    def rule(self) -> Function:
        """The shape rule of an element-wise or composite operator that states none."""

        def of_scalar(ctx: Context, *operands: Tensor | Scalar, **attrs: Any) -> StructInfo:
            if not all(operand.dtype for operand in operands):
                return ctx.elementwise(operands, "")
            for operand in operands:
                if not is_of_kind(operand, self.dtypes):
                    raise KindError(f"{operand} must be {self.dtypes}, not {operand.dtype}")
            values = [ScalarVar(operand.role, operand.dtype) for operand in operands]
            return ctx.elementwise(operands, self.element(ctx.call, *values).dtype)

        def of_parts(ctx: Context, *operands: Expr, **attrs: Any) -> StructInfo | None:
            return known_struct_info(self._parts(ctx.call, ctx.call.args))

        return of_scalar if self.scalar else of_parts

    def element(self, call: Call, *values: PrimExpr) -> PrimExpr:
        """An element of an element-wise call's result, from those of its operands."""

        def formula(*operands: Any) -> Any:
            return self._stated(self.scalar, call, operands, (x.dtype for x in values))

        return topi.rounded_once(formula, *values)

    def decomposed(self, call: Call) -> Expr:
        """A call of a composite operator, as a nest of simpler calls."""
        if self.is_built_in:
            return self._parts(call, call.args)
        wide = [
            _cast(arg, known_struct_info(arg), lambda dtype: dtype.working) for arg in call.args
        ]
        return _cast(self._parts(call, wide), known_struct_info(call), lambda dtype: dtype)

    def _parts(self, call: Call, operands: Sequence[Expr]) -> Expr:
        return convert_to_expr(self._stated(self.decompose, call, operands, ()))

    def _stated(
        self,
        function: Any,
        call: Call,
        operands: Sequence[Any],
        dtypes: Iterable[DataType],
        result: StructInfo | None = None,
    ) -> Any:
        """What a part gives for symbolic operands. A user's Python numbers take `dtypes`."""
        token = defining.set(None if self.is_built_in else frozenset(dtypes))
        try:
            value = applied(function, call, operands, result)
            return convert(value) if function is self.scalar else value
        finally:
            defining.reset(token)

    def in_loops(self, call: Call, operands: Sequence[Any], result: StructInfo) -> Any:
        """The tensor expression of a call, or None if it has none."""
        tensors = [operand for operand in operands if isinstance(operand, te.Tensor)]
        if not all(is_of_kind(tensor, self.dtypes) for tensor in tensors[:1]):
            return None
        if self.scalar is None:
            is_summed = Trait.ACCUMULATES in self.traits
            wide = _each(topi.Widened.of, te.Tensor, operands) if is_summed else operands
            floats = (x.dtype for x in tensors if x.dtype.is_float)  # An integer may be an index.
            return self._stated(self.lower, call, wide, floats, result)
        # The blocks have TVM's names, which schedules look them up by.
        name = f"T_{call.op.name.rpartition('.')[2]}" if tensors[1:] else "compute"
        return topi.broadcast(partial(self.element, call), name, *operands)

    def on_arrays(self, call: Call, operands: Sequence[Any], result: StructInfo | None) -> Any:
        if Trait.ACCUMULATES in self.traits:
            operands = _each(in_working, np.ndarray, operands)
        return applied(self.run, call, operands, result)


def definition_of(op: Op) -> Definition | None:
    """What `operator` was told of an operator. One that was only registered has none."""
    return op.get_attr("TDefinition")  # type: ignore[no-any-return]


def applied(function: Any, call: Call, operands: Sequence[Any], result: Any = None) -> Any:
    """Call a part of a definition with the attributes that it names, and `result` if it does."""
    select, wants_result = _keywords(function)
    attrs = {} if call.attrs is None else select(call.attrs.entries)
    if wants_result:
        return function(*operands, **attrs, result=result or call.struct_info)
    return function(*operands, **attrs)


@lru_cache(maxsize=1024)
def _keywords(function: Function) -> tuple[Function, bool]:
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    return keyword_filter(function), "result" in names


def _cast(value: Expr, like: StructInfo | None, choose: Callable[[DataType], DataType]) -> Expr:
    """The value, with each tensor in the dtype that is chosen for that of its like."""
    if isinstance(like, TupleStructInfo):
        old = fields(value)
        new = [_cast(item, field, choose) for item, field in zip(old, like.fields, strict=True)]
        return value if all(map(Expr.same_as, new, old)) else Tuple(new)
    if not (isinstance(like, TensorStructInfo) and like.dtype):
        return value
    dtype = choose(like.dtype)
    is_kept = getattr(known_struct_info(value), "dtype", None) == dtype
    return value if is_kept else value.astype(dtype)  # type: ignore[attr-defined]


def _each(change: Function, kind: type, values: Sequence[Any]) -> Any:
    def changed(value: Any) -> Any:
        if type(value) in (tuple, list):
            return _each(change, kind, value)
        return change(value) if isinstance(value, kind) else value

    return type(values)(map(changed, values))  # type: ignore[call-arg]


def vectorized(scalar: Function) -> Function:
    """The NumPy function that computes a scalar expression of one operand."""

    @lru_cache(maxsize=64)
    def compiled(dtype: DataType, attrs: tuple[tuple[str, Any], ...]) -> Function:
        from rx.tir import on_arrays, special

        var = ScalarVar("x", dtype)
        return partial(special.in_chunks, on_arrays(convert(scalar(var, **dict(attrs))), var))

    def run(x: Any, **attrs: Any) -> Any:
        x = widened(x)
        return compiled(DataType(x.dtype), tuple(attrs.items()))(x)

    return run


Maker = TypeVar("Maker", bound=Callable[..., Expr])
Spelling = tuple[str, list[Any], dict[str, Any]]  # A name under `R`, with arguments and keywords.

_defined_by: dict[Function, tuple[Op, dict[str, Check]]] = {}


class _Redefined(partial[Any]):
    """A later function of an operator, as from a cell that runs again. Sets take it for that."""

    def __new__(cls, function: Function, op: Op) -> Any:
        self = super().__new__(cls, function)
        vars(self)["_op"] = op
        return update_wrapper(self, function)

    def __hash__(self) -> int:
        return hash(vars(self)["_op"])


def operator(
    name: str,
    *,
    infer: Function | None = None,
    scalar: Function | None = None,
    lower: Function | None = None,
    decompose: Function | None = None,
    run: Function | None = None,
    gradient: Function | None = None,
    dtypes: str = "bool int float",
    contents: Function | None = None,
    spell: Callable[[Call], Spelling | None] | None = None,
    fusion: Fusion | None = None,
    traits: Trait = Trait.NONE,
    pure: bool = True,
) -> Callable[[Maker], Maker]:
    """Define an operator. The decorated function builds its calls, with `make_call`.

    One of `scalar`, `lower` and `decompose` says what it means, and the rest is derived. Each
    function gets the operands by position, and by keyword those attributes that it names; the
    keyword `result` gets the call's StructInfo. A name that starts with "relax." is also under `R`.

    infer: `(ctx, *operands)` to StructInfo. Each operand's annotation says what it must be:
        `Tensor` (the default), `Shape`, `Scalar`, a union or `list[...]` of those, or any `Expr`.
        With `scalar` or `decompose` it is optional.
    scalar: An element of the result, from scalar expressions for those of the operands.
    lower: The result as a tensor expression, from `te.Tensor`s. It may return None to decline.
    decompose: The result as calls of other operators. With `lower` too, that gives one kernel.
    run: The result from NumPy arrays: a faster route, or the only one. Operands have passed
        `infer` at their real sizes, and the output is cast to the inferred dtype.
    gradient: `(grad, *operands)` to the gradient of each operand, or None for one that has none.
        Without it, the gradient follows from `scalar`, `decompose` or `lower`.
    dtypes: The kinds of dtype, of the first tensor, that `scalar` or `lower` is for.
    contents: The result from object arrays of dimensions, so that shapes can be followed.
    spell: How a call prints, if not as the function applied to its operands and attributes.
    fusion: What its kernel may be fused with, in place of what the kernel's accesses show.
    """
    if not (scalar or decompose or (infer and (lower or run))) or (scalar and (lower or decompose)):
        remedy = "give `scalar`, or `decompose`, or `infer` with `lower` or `run`"
        raise ArgumentError(f"the definition of {name} must say once what it computes", remedy)
    if fusion is not None and decompose and not lower:
        raise ArgumentError("a decomposition fuses as its parts do", "leave out `fusion`")
    op = declare_op(name)

    def register(function: Maker) -> Maker:
        op.set_attr("FMake", function)
        if hash(op) != hash(function):
            function = cast(Maker, _Redefined(function, op))
        is_built_in = str(function.__module__).startswith("rx.op.")
        meaning = scalar, lower, decompose, run, gradient
        definition = Definition(*meaning, dtypes, fusion, traits, is_built_in)
        rule = _Rule(op, infer or definition.rule())
        _defined_by[function] = op, attribute_checks(function) if is_built_in else {}
        attrs = {
            "TDefinition": definition,
            "TTraits": traits,
            "TCheckedWhenRun": not rule.reader.sees_expressions,
            "FMake": function,
            "FInferStructInfo": rule.apply,
            "FPurity": pure,
            "FCompute": run and definition.on_arrays,
            "FLegalize": (scalar or lower or decompose) and partial(_legalize, definition),
            "FContents": contents and partial(applied, contents),
            "FPrimalGradient": default_gradient,
            "FSpell": spell,
        }
        for key, value in attrs.items():
            if value is None:
                op.reset_attr(key)  # A notebook may define the operator again, in another way.
            else:
                op.set_attr(key, value)
        op.set_num_inputs(rule.reader.most if rule.reader.most == rule.reader.least else -1)
        return function

    return register


def composite(
    name: str, infer: Function, formula: Function, traits: Trait = Trait.NONE
) -> Callable[[Maker], Maker]:
    """Define an operator by a formula of `topi`, which takes any kind of tensor."""
    return operator(name, infer=infer, decompose=formula, lower=formula, run=formula, traits=traits)


def register_gradient(op_name: str, fgradient: Function | None = None, level: int = 10) -> Any:
    """Replace an operator's gradient by `f(result, call, grad, builder)`. Also a decorator."""
    if fgradient is None:
        return partial(register_gradient, op_name, level=level)
    check_callback(fgradient, f"the gradient of {op_name}", "result", "call", "grad", "builder")
    return register_op_attr(op_name, "FPrimalGradient", fgradient, level)


def default_gradient(*args: Any) -> Any:
    return late.primal_gradient(*args)


def make_call(function: Callable[..., Any], /, *operands: Any, **attrs: Any) -> Call:
    """The call of the operator that `function` defines.

    A built-in one's attributes are checked against the annotations of its parameters.
    """
    for operand in operands:
        if not isinstance(operand, Expr):
            operands = tuple(map(convert_to_expr, operands))
            break
    op, checks = _defined_by[function]
    for name in attrs:
        if name in checks:
            attrs[name] = checks[name](attrs[name], name)
    return Call(op, operands, shared_attrs(attrs) if attrs else None)


def call_op(name: str, /, *operands: Any, sinfo_args: Sequence[Any] = (), **attrs: Any) -> Call:
    """The call of any operator, by its full name, with exactly these operands and attributes."""
    return Call(Op.get(name), map(convert_to_expr, operands), attrs, sinfo_args)


def display_name(op: Op) -> str:
    return f"R.{op.name[6:]}" if op.name.startswith("relax.") else op.name


class _Rule:
    def __init__(self, op: Op, infer: Callable[..., Any]) -> None:
        self.op = op
        self.infer = infer
        self.reader = OperandReader(infer)
        self.select = keyword_filter(infer)
        code = infer.__code__
        keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        self.required = frozenset(keywords).difference(infer.__kwdefaults__ or ())

    def apply(self, call: Call, builder: BlockBuilder) -> StructInfo:
        key: tuple[Hashable, ...] = ()
        if not self.reader.sees_expressions:
            # All that a rule can learn from its call, short of asking for an operand's contents.
            key = self, builder.scope.generation, id(call.attrs)
            for arg in call.args:
                sinfo = arg.struct_info_
                key += (id(sinfo) if type(sinfo) is TensorStructInfo else _cache_key(arg),)
            if known := builder.inferred.get(key):
                return known[0]  # type: ignore[no-any-return]
        ctx = Context(call, builder)
        attrs = {} if call.attrs is None else self.select(call.attrs.entries)
        try:
            if missing := self.required.difference(attrs):
                raise ArgumentError(f"the attribute `{min(missing)}` is missing")
            result = as_struct_info(self.infer(ctx, *self.reader.read(ctx, call.args), **attrs))
        except Error as error:
            error.message = f"{display_name(self.op)}: {error.message}"
            raise
        if key and ctx.is_cacheable:
            builder.inferred[key] = result, call  # The call keeps the ids in the key alive.
        return result


def _cache_key(operand: Expr) -> Hashable:
    return operand.struct_info_._normal_dims() if type(operand) is ShapeExpr else id(operand)  # type: ignore[union-attr]


def _legalize(definition: Definition, builder: BlockBuilder, call: Call) -> Expr:
    from rx.op._lowering import lower_call

    if definition.scalar or definition.lower:
        return lower_call(builder, call, definition)
    return definition.decomposed(call)
