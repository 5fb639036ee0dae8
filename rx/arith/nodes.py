"""Scalar expressions: dimensions, indices and the arithmetic inside kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import copysign, inf
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from rx.arith._poly import VARIABLE, Atom, Dim
from rx.ir import (
    BOOL,
    HANDLE,
    INT32,
    INT64,
    ArgumentError,
    DataType,
    KindError,
    Node,
    Op,
    PointerType,
    PrimType,
    Span,
    Type,
    as_text,
    is_asked_by_model,
    is_asked_by_script,
    is_asked_for_value,
    no_hash,
    no_truth,
    same_leaf,
    set_field,
)

if TYPE_CHECKING:
    from rx.ir import Comparer, Correspondence

__all__ = [
    "EQ",
    "GE",
    "GT",
    "LE",
    "LT",
    "NE",
    "Add",
    "And",
    "BinaryOpExpr",
    "Broadcast",
    "Call",
    "Cast",
    "CmpExpr",
    "Div",
    "ExprOp",
    "FloatImm",
    "FloorDiv",
    "FloorMod",
    "IntImm",
    "Let",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Not",
    "Or",
    "PrimExpr",
    "Ramp",
    "Range",
    "Select",
    "Shuffle",
    "SizeVar",
    "StringImm",
    "Sub",
    "Var",
]

# Anything that `convert` accepts: a PrimExpr, a Python or NumPy number, or an `ExprOp`.
ScalarLike: TypeAlias = Any


def _operator(name: str, reflected: bool = False) -> Callable[[ExprOp, ScalarLike], PrimExpr]:
    def method(self: ExprOp, other: ScalarLike) -> PrimExpr:
        if not builders.is_scalar(other):
            return NotImplemented  # type: ignore[no-any-return]
        build: Callable[..., PrimExpr] = getattr(builders, name)
        return build(other, self) if reflected else build(self, other)

    return method


class ExprOp:
    """Python's operators, for scalar expressions and for whatever stands for one."""

    __slots__ = ()
    __array_ufunc__ = None  # Makes a NumPy scalar on the left defer to these methods.

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("true_divide"), _operator("true_divide", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", reflected=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", reflected=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", reflected=True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", reflected=True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    def __hash__(self) -> int:
        if is_asked_by_script():
            raise no_hash(self)
        return object.__hash__(self)

    def __neg__(self) -> PrimExpr:
        return builders.multiply(self, -1)

    def __invert__(self) -> PrimExpr:
        return builders.bitwise_not(self)

    def __bool__(self) -> bool:
        raise ArgumentError(
            f"`{self}` has no truth value until the program runs",
            "use `T.if_then_else`, `tir.all` or `tir.any`, or ask `rx.arith.Analyzer().can_prove`",
        )

    def equal(self, other: ScalarLike, span: Span | None = None) -> PrimExpr:
        """The expression `self == other`. It may fold to a shared node, so `span` is not kept."""
        return builders.equal(self, other)

    def astype(self, dtype: str, span: Span | None = None) -> PrimExpr:
        """The value in another dtype. It may fold to a shared node, so `span` is not kept."""
        return builders.cast(dtype, self)

    def asobject(self) -> PrimExpr:
        """The expression that this stands for."""
        raise NotImplementedError


class PrimExpr(ExprOp, Node):
    """A scalar expression. `==` builds a comparison; `same_as` tests identity."""

    __slots__ = ("dtype", "_normal")
    dtype: DataType
    _normal: Dim | None

    def asobject(self) -> PrimExpr:
        return self

    # Equality and hash, which lie a layer below, compare dimensions by value through these.

    def _as_plain_dimension(self) -> PrimExpr | None:
        return _normal.as_plain(self)

    def _same_dimension(self, other: PrimExpr, comparer: Comparer, pair_new: bool) -> bool:
        return _normal.same_dimension(self, other, comparer, pair_new)

    def _hash_dimension(self, number: Callable[[Var], int]) -> int:
        return _normal.hash_dimension(self, number)


class Var(PrimExpr):
    """A scalar variable. Its name is only a hint."""

    __slots__ = ("name", "pointer_type", "_atom")
    _labels = ("span", "name", "pointer_type")
    _identified_by = "_atom"
    name: str
    pointer_type: PointerType | None
    _atom: Atom

    def __init__(self, name: str, dtype: str | Type = "int64", span: Span | None = None) -> None:
        name = as_text(name, "a variable's name")
        if isinstance(dtype, PointerType):
            self._init(name=name, dtype=HANDLE, pointer_type=dtype, span=span)
        else:
            self._init(name=name, dtype=DataType(dtype), span=span)

    def _derive(self) -> None:
        set_field(self, "_atom", Atom(VARIABLE, source=self))

    @property
    def type_annotation(self) -> Type:
        return self.pointer_type or PrimType(self.dtype)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return isinstance(other, Var) and known.to_right.get(self._atom) is other

    def _defines(self, other: Any, known: Correspondence) -> bool:
        if type(other) is not type(self) or self._atom in known.to_right:
            return known.same_fields(self, other, defining=True)
        if other._atom in known.to_left:
            return False
        known.to_right[self._atom], known.to_left[other._atom] = other, self
        return self.dtype is other.dtype


class SizeVar(Var, same_kind=True):
    """A variable that the prover knows to be at least 0. It compares like any other."""

    __slots__ = ()


class IntImm(PrimExpr):
    """An integer or boolean constant."""

    __slots__ = ("value",)
    _is_closed = True
    value: int

    def __init__(self, dtype: str, value: int, span: Span | None = None) -> None:
        dtype = DataType(dtype)
        if not (dtype.is_int or dtype.is_bool) or not hasattr(type(value), "__index__"):
            raise KindError(f"{value!r} cannot be an integer constant of dtype {dtype or 'void'}")
        value = int(value)
        if value not in dtype._integer_range:
            shown = value if value.bit_length() < 200 else f"a number of {value.bit_length()} bits"
            raise ArgumentError(f"{shown} does not fit in {dtype}")
        set_field(self, "span", span)
        set_field(self, "dtype", dtype)
        set_field(self, "value", value)
        set_field(self, "_normal", value)

    def _literal(self) -> int:
        return bool(self.value) if self.dtype.is_bool else self.value

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0

    def __hash__(self) -> int:
        return hash(self.value)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return self is other or (
            type(other) is type(self) and self.value == other.value and self.dtype is other.dtype
        )


@lru_cache(maxsize=4096)
def int64(value: int) -> IntImm:
    return IntImm(INT64, value)


@lru_cache(maxsize=4096)
def shared_int(dtype: DataType, value: int) -> IntImm:
    """Most constants are the same few, and one object is quick to make and to compare."""
    return int64(value) if dtype is INT64 else IntImm(dtype, value)


class FloatImm(PrimExpr):
    """A floating-point constant. It keeps all the digits that it was given."""

    __slots__ = ("value",)
    value: float

    def __init__(self, dtype: str, value: float | str, span: Span | None = None) -> None:
        dtype = DataType(dtype)
        if not dtype.is_float or dtype.lanes > 1:
            raise KindError(f"{value!r} cannot be a float constant of dtype {dtype or 'void'}")
        self._init(dtype=dtype, value=float(value), span=span)

    def _literal(self) -> float:
        return self.value

    def __float__(self) -> float:
        return self.value

    def _matches(self, other: Any, known: Correspondence) -> bool:
        is_alike = type(other) is type(self) and self.dtype is other.dtype
        return is_alike and same_leaf(self.value, other.value)


def round_to(dtype: DataType, value: float) -> float:
    """The nearest value that float32 or float16 holds. Other types are left as they are."""
    import struct

    code = {"float32": "f", "float16": "e"}.get(dtype)
    try:
        return struct.unpack(code, struct.pack(code, value))[0] if code else value
    except OverflowError:
        return copysign(inf, value)


class StringImm(PrimExpr):
    """A string, as the argument of an intrinsic."""

    __slots__ = ("value",)
    value: str

    def __init__(self, value: str, span: Span | None = None) -> None:
        self._init(dtype=HANDLE, value=as_text(value, "the value"), span=span)

    def _literal(self) -> str:
        return self.value

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return self.value == (other.value if isinstance(other, StringImm) else other)

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not self == other

    def __hash__(self) -> int:
        return hash(self.value)


class BinaryOpExpr(PrimExpr):
    """An operation on two operands of one dtype. The constructors do not fold constants."""

    __slots__ = ("a", "b")
    _result: ClassVar[DataType | None] = None
    a: PrimExpr
    b: PrimExpr

    def __init__(self, a: ScalarLike, b: ScalarLike, span: Span | None = None) -> None:
        a, b = builders.unify(a, b)
        set_field(self, "span", span)
        set_field(self, "dtype", a.dtype.mask if self._result else a.dtype)
        set_field(self, "a", a)
        set_field(self, "b", b)
        set_field(self, "_normal", None)

    def _derive(self) -> None:
        set_field(self, "dtype", self.a.dtype.mask if self._result else self.a.dtype)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return type(other) is type(self) and (
            known.matched.get(id(self)) is other
            or (
                self.dtype is other.dtype
                and self.a._matches(other.a, known)
                and self.b._matches(other.b, known)
                and known.remember(self, other)
            )
        )


class Add(BinaryOpExpr):
    """`a + b`"""

    __slots__ = ()


class Sub(BinaryOpExpr):
    """`a - b`"""

    __slots__ = ()


class Mul(BinaryOpExpr):
    """`a * b`"""

    __slots__ = ()


class Div(BinaryOpExpr):
    """`a / b`, rounded toward zero for integers."""

    __slots__ = ()


class Mod(BinaryOpExpr):
    """The remainder of `Div`, with the sign of `a`."""

    __slots__ = ()


class FloorDiv(BinaryOpExpr):
    """`a // b`"""

    __slots__ = ()


class FloorMod(BinaryOpExpr):
    """`a % b`, with the sign of `b`."""

    __slots__ = ()


class Min(BinaryOpExpr):
    """The smaller operand."""

    __slots__ = ()


class Max(BinaryOpExpr):
    """The larger operand."""

    __slots__ = ()


class CmpExpr(BinaryOpExpr):
    """A comparison."""

    __slots__ = ()
    _result = BOOL


class EQ(CmpExpr):
    """`a == b`. As a Python condition it tests identity, so that `in` works on lists."""

    __slots__ = ()

    def __bool__(self) -> bool:
        if self.a is not self.b and (is_asked_for_value() or is_asked_by_model()):
            raise no_truth(self)
        return self.a is self.b


class NE(CmpExpr):
    """`a != b`. As a Python condition it tests identity."""

    __slots__ = ()

    def __bool__(self) -> bool:
        if self.a is not self.b and (is_asked_for_value() or is_asked_by_model()):
            raise no_truth(self)
        return self.a is not self.b


class LT(CmpExpr):
    """`a < b`"""

    __slots__ = ()


class LE(CmpExpr):
    """`a <= b`"""

    __slots__ = ()


class GT(CmpExpr):
    """`a > b`"""

    __slots__ = ()


class GE(CmpExpr):
    """`a >= b`"""

    __slots__ = ()


class _LogicalExpr(BinaryOpExpr):
    __slots__ = ()

    def __init__(self, a: ScalarLike, b: ScalarLike, span: Span | None = None) -> None:
        super().__init__(builders.mask(a), builders.mask(b), span)


class And(_LogicalExpr):
    """`a and b`"""

    __slots__ = ()


class Or(_LogicalExpr):
    """`a or b`"""

    __slots__ = ()


class Not(PrimExpr):
    """`not a`"""

    __slots__ = ("a",)
    a: PrimExpr

    def __init__(self, a: ScalarLike, span: Span | None = None) -> None:
        a = builders.mask(a)
        self._init(dtype=a.dtype, a=a, span=span)


class Cast(PrimExpr):
    """A value converted to another dtype."""

    __slots__ = ("value",)
    value: PrimExpr

    def __init__(self, dtype: str, value: ScalarLike, span: Span | None = None) -> None:
        dtype, value = DataType(dtype), builders.convert(value)
        if (dtype is HANDLE) != (value.dtype is HANDLE):
            raise KindError(f"`{value}` cannot be cast to {dtype}: only a handle is a handle")
        if dtype.lanes != value.dtype.lanes:
            raise KindError(
                f"`{value}` is {value.dtype}, so it cannot be {dtype}: their lanes differ",
                "use `T.Broadcast` for more lanes, or `T.Shuffle` for fewer",
            )
        self._init(dtype=dtype, value=value, span=span)


class Select(PrimExpr):
    """One of two values, lane by lane. Both may be evaluated; `if_then_else` evaluates only one."""

    __slots__ = ("condition", "true_value", "false_value")
    condition: PrimExpr
    true_value: PrimExpr
    false_value: PrimExpr

    def __init__(
        self,
        condition: ScalarLike,
        true_value: ScalarLike,
        false_value: ScalarLike,
        span: Span | None = None,
    ) -> None:
        true_value, false_value = builders.unify(true_value, false_value)
        condition = builders.mask(condition)
        if condition.dtype.lanes not in (1, true_value.dtype.lanes):
            raise KindError(f"a {condition.dtype} cannot choose between {true_value.dtype} values")
        self._init(
            dtype=true_value.dtype,
            condition=condition,
            true_value=true_value,
            false_value=false_value,
            span=span,
        )


def _one_lane(value: ScalarLike) -> PrimExpr:
    expr = builders.convert(value)
    if expr.dtype.lanes > 1 or expr.dtype in ("", "handle"):
        raise KindError(f"a lane holds one number, but `{expr}` is {expr.dtype or 'void'}")
    return expr


def _lane_count(lanes: ScalarLike) -> IntImm:
    count = builders.convert(lanes)
    if not isinstance(count, IntImm) or count.value < 2:
        raise ArgumentError(f"a vector has a constant number of lanes, 2 or more, not `{count}`")
    return shared_int(INT32, count.value)


class Ramp(PrimExpr):
    """The vector `base, base + stride, base + 2 * stride, ...`"""

    __slots__ = ("base", "stride", "lanes")
    base: PrimExpr
    stride: PrimExpr
    lanes: IntImm

    def __init__(
        self, base: ScalarLike, stride: ScalarLike, lanes: ScalarLike, span: Span | None = None
    ) -> None:
        base, stride = map(_one_lane, builders.unify(base, stride))
        lanes = _lane_count(lanes)
        dtype = base.dtype.with_lanes(lanes.value)
        self._init(dtype=dtype, base=base, stride=stride, lanes=lanes, span=span)


class Broadcast(PrimExpr):
    """A vector with one value in every lane."""

    __slots__ = ("value", "lanes")
    value: PrimExpr
    lanes: IntImm

    def __init__(self, value: ScalarLike, lanes: ScalarLike, span: Span | None = None) -> None:
        value, lanes = _one_lane(value), _lane_count(lanes)
        self._init(dtype=value.dtype.with_lanes(lanes.value), value=value, lanes=lanes, span=span)


class Shuffle(PrimExpr):
    """The lanes at some indices, of vectors laid end to end. One index gives a scalar."""

    __slots__ = ("vectors", "indices")
    vectors: tuple[PrimExpr, ...]
    indices: tuple[PrimExpr, ...]

    def __init__(
        self, vectors: Sequence[ScalarLike], indices: Sequence[ScalarLike], span: Span | None = None
    ) -> None:
        vectors, indices = tuple(map(builders.convert, vectors)), tuple(map(_one_lane, indices))
        elements = {vector.dtype.element for vector in vectors}
        if len(elements) != 1 or not indices or not all(index.dtype.is_int for index in indices):
            raise KindError("`Shuffle` takes vectors of one element type, and integer indices")
        dtype = elements.pop().with_lanes(len(indices))
        self._init(dtype=dtype, vectors=vectors, indices=indices, span=span)


class Let(PrimExpr):
    """`body`, with `var` bound to `value`."""

    __slots__ = ("value", "var", "body")
    _binders = ("var",)
    _is_scope = True
    value: PrimExpr
    var: Var
    body: PrimExpr

    def __init__(
        self, var: Var, value: ScalarLike, body: ScalarLike, span: Span | None = None
    ) -> None:
        if not isinstance(var, Var):
            raise KindError(f"`Let` binds a variable, not a {type(var).__name__}")
        body = builders.convert(body)
        value = builders.cast(var.dtype, value)
        self._init(dtype=body.dtype, var=var, value=value, body=body, span=span)


class Call(PrimExpr):
    """A call of an intrinsic such as "tirx.exp"."""

    __slots__ = ("op", "args")
    op: Op
    args: tuple[PrimExpr, ...]

    def __init__(
        self, dtype: str, op: Op | str, args: Sequence[ScalarLike], span: Span | None = None
    ) -> None:
        op = op if isinstance(op, Op) else Op.get(as_text(op, "an intrinsic's name"))
        self._init(dtype=DataType(dtype), op=op, args=tuple(map(builders.convert, args)), span=span)


class Range(Node):
    """The integers from `min` up to, but without, `min + extent`."""

    __slots__ = ("min", "extent")
    _lengths = ("extent",)  # Text gives both ends, and so keeps no spelling of it.
    min: PrimExpr
    extent: PrimExpr

    def __init__(self, begin: ScalarLike, end: ScalarLike = None, span: Span | None = None) -> None:
        begin, end = builders.unify(0, begin) if end is None else builders.unify(begin, end)
        self._init(min=begin, extent=builders.subtract(end, begin), span=span)

    @staticmethod
    def from_min_extent(
        min_value: ScalarLike, extent: ScalarLike, span: Span | None = None
    ) -> Range:
        self = object.__new__(Range)
        min_value, extent = builders.unify(min_value, extent)
        self._init(min=min_value, extent=extent, span=span)
        return self

    def _matches(self, other: Any, known: Correspondence) -> bool:
        if type(other) is not type(self):
            return False
        start, extent = self.min, self.extent
        if type(start) is Var is type(other.min):
            is_same = known.to_right[start._atom] is other.min
        else:
            is_same = (start is other.min and type(start) is IntImm) or start._matches(
                other.min, known
            )
        return is_same and (
            (extent is other.extent and type(extent) is IntImm)
            or extent._matches(other.extent, known)
        )


def same_indices(
    lefts: Sequence[PrimExpr], rights: Sequence[PrimExpr], known: Correspondence
) -> bool:
    """`known.each_matches`, for what are mostly variables."""
    if len(lefts) != len(rights):
        return False
    position = 0
    for lhs in lefts:
        rhs = rights[position]
        position += 1
        if type(lhs) is Var is type(rhs):
            if known.to_right[lhs._atom] is not rhs:
                return False
        elif not lhs._matches(rhs, known):
            return False
    return True


# Last, because these modules build on the classes above.
from rx.arith import _normal, builders  # noqa: E402
