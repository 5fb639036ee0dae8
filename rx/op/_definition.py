"""What an operator means, stated once, and what follows from that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, IntEnum
from functools import lru_cache, partial
from typing import Any, NamedTuple

from rx import te, topi
from rx._lazy import np
from rx.arith.builders import convert
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Call,
    Expr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    convert_to_expr,
    known_struct_info,
)
from rx.ir import DataType, KindError, Op, Trait, defining
from rx.op._numeric import in_working, is_of_kind, widened
from rx.op._operands import keyword_filter
from rx.op._rule import Context, Scalar, Tensor
from rx.tir.special import in_chunks

__all__ = ["Definition", "Fusion", "Kind", "definition_of"]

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
        items = (TupleGetItem(value, index) for index in range(len(like.fields)))
        old = list(value.fields if isinstance(value, Tuple) else items)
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
        from rx.tir import on_arrays

        var = ScalarVar("x", dtype)
        return partial(in_chunks, on_arrays(convert(scalar(var, **dict(attrs))), var))

    def run(x: Any, **attrs: Any) -> Any:
        x = widened(x)
        return compiled(DataType(x.dtype), tuple(attrs.items()))(x)

    return run
