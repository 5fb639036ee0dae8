"""Python's operators on graph-level expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from typing import TYPE_CHECKING, Any

from rx._late import late
from rx.core._struct_info import (
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from rx.ir import (
    BoundsError,
    KindError,
    Op,
    RelaxExpr,
    is_asked_by_script,
    is_asked_for_value,
    no_hash,
    no_truth,
    reader,
)

if TYPE_CHECKING:
    from rx.core._expr import Call

__all__ = ["ExprWithOp"]


def call_operator(name: str, *args: Any) -> Call:
    """Call the function that builds an operator, loading its family if need be."""
    return Op.get(f"relax.{name}").get_attr("FMake")(*args)  # type: ignore[no-any-return]


def _binary(name: str, reflected: bool = False) -> Callable[[ExprWithOp, Any], Call]:
    def method(self: ExprWithOp, other: Any) -> Call:
        return operation(name, other, self) if reflected else operation(name, self, other)

    return method


def operation(name: str, a: Any, b: Any) -> Call:
    """Python's operator that is named after the operator `name`."""
    if name != "divide" and _is_no_scalar(a) and _is_no_scalar(b):
        return call_operator(name, a, b)
    return late.numbers.operation(name, a, b)  # type: ignore[no-any-return]


def _is_no_scalar(value: object) -> bool:
    return isinstance(value, RelaxExpr) and type(value.struct_info_) is not PrimStructInfo


def _unary(name: str) -> Callable[[ExprWithOp], Call]:
    def method(self: ExprWithOp) -> Any:
        if _is_no_scalar(self):
            return self if name == "positive" else call_operator(name, self)
        return late.numbers.unary_operation(name, self)

    return method


class ExprWithOp(RelaxExpr):
    """An expression with Python's operators. `==` is identity, except inside a script."""

    __slots__ = ()
    __array_ufunc__ = None  # Makes a NumPy value on the left defer to these methods.

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", reflected=True)
    __mod__, __rmod__ = _binary("floor_mod"), _binary("floor_mod", reflected=True)
    __pow__, __rpow__ = _binary("power"), _binary("power", reflected=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", reflected=True)
    __and__, __rand__ = _binary("bitwise_and"), _binary("bitwise_and", reflected=True)
    __or__, __ror__ = _binary("bitwise_or"), _binary("bitwise_or", reflected=True)
    __xor__, __rxor__ = _binary("bitwise_xor"), _binary("bitwise_xor", reflected=True)
    __lshift__, __rlshift__ = _binary("left_shift"), _binary("left_shift", reflected=True)
    __rshift__, __rrshift__ = _binary("right_shift"), _binary("right_shift", reflected=True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")

    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_not")

    def __eq__(self, other: object) -> Any:
        return self._compared("equal", other) if is_asked_for_value() else NotImplemented

    def __ne__(self, other: object) -> Any:
        return self._compared("not_equal", other) if is_asked_for_value() else NotImplemented

    def _compared(self, name: str, other: object) -> Any:
        is_unlike = other is None and not isinstance(self.struct_info_, ObjectStructInfo)
        return NotImplemented if is_unlike else operation(name, self, other)

    def __hash__(self) -> int:
        # An array has no hash, so a tensor as a key can only mean the node.
        if type(self.struct_info_) is not TensorStructInfo and is_asked_by_script():
            raise no_hash(self)
        return object.__hash__(self)

    def __bool__(self) -> bool:
        if is_asked_for_value():
            raise no_truth(self)
        return not isinstance(self, Sized) or len(self) > 0

    def __array_function__(self, *_: object) -> Any:
        return NotImplemented  # NumPy would take the node for an array of one object.

    def astype(self, dtype: str) -> Call:
        return call_operator("astype", self, dtype)

    def __call__(self, *args: Any, attrs: Any = None) -> Call:
        return late.call(self, args, attrs)  # type: ignore[no-any-return]

    def __getitem__(self, index: Any) -> Any:
        """A field of a tuple, an extent of a shape, or NumPy's indexing of a tensor."""
        from rx.core._expr import TupleGetItem

        sinfo = late.known_struct_info(self)
        if isinstance(sinfo, TensorStructInfo):
            return late.tensor_syntax.subscript(self, index)
        if isinstance(sinfo, ShapeStructInfo):
            return late.tensor_syntax.extent(self, index)
        if isinstance(sinfo, TupleStructInfo):
            positions = range(len(sinfo.fields))
            if isinstance(index, slice):
                return tuple(TupleGetItem(self, position) for position in positions[index])
            if hasattr(type(index), "__index__") and -len(positions) <= int(index) < 0:
                index = positions[index]
        return TupleGetItem(self, index)

    def __iter__(self) -> Iterator[Any]:
        sinfo = late.known_struct_info(self)
        if isinstance(sinfo, TupleStructInfo):
            return (self[index] for index in range(len(sinfo.fields)))
        if isinstance(sinfo, ShapeStructInfo) and sinfo.ndim >= 0:
            return (self[index] for index in range(sinfo.ndim))
        raise KindError(
            f"cannot iterate over `{self}`, which is {sinfo or 'not inferred yet'}",
            "only tuples and shapes unpack; index a tensor in a loop over a `range`",
        )

    @property
    def T(self) -> Call:
        """The tensor with its axes reversed."""
        return call_operator("permute_dims", self)

    # Each of these is a Python value where that is known, and an expression where it is not.

    @property
    def shape(self) -> Any:
        """The tensor's dimensions."""
        return late.tensor_syntax.shape(self)

    @property
    def ndim(self) -> Any:
        """The tensor's rank."""
        return late.tensor_syntax.ndim(self)

    @property
    def dtype(self) -> Any:
        """The tensor's element type."""
        return late.tensor_syntax.dtype(self)

    @property
    def strides(self) -> Any:
        """The tensor's strides at run time, in elements."""
        return late.tensor_syntax.strides(self)

    @property
    def byte_offset(self) -> Call:
        """Where the tensor starts in its storage at run time."""
        return call_operator("inspect.tensor_byte_offset", self)

    @property
    def elem_offset(self) -> Call:
        """`byte_offset` in elements."""
        return call_operator("inspect.tensor_elem_offset", self)


def _in_place(self: ExprWithOp, other: object) -> Any:
    """`+=` or its kin in a helper that Python runs. The parser is told, and `+` does the rest."""
    if is_asked_by_script():
        reader.get().changed_in_place(self)
    return NotImplemented


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():
    setattr(ExprWithOp, f"__i{_name}__", _in_place)


class Property:
    """A property of a tensor that is not wholly known until the program runs."""

    _tensor: RelaxExpr

    def __eq__(self, other: object) -> bool:
        raise KindError(
            f"this property of `{self._tensor}` is unknown, so it cannot be compared here",
            "give the tensor a fuller annotation with `R.match_cast`",
        )


def item_at(items: tuple[Any, ...], index: Any, noun: str) -> Any:
    try:
        return items[index]
    except IndexError:
        raise BoundsError(f"index {index} is out of range for {noun} of {len(items)}") from None
