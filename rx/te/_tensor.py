"""Tensors, which are buffers that know how their contents are computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from rx._late import late
from rx.arith.nodes import ExprOp, PrimExpr, ScalarLike
from rx.ir import ShapeError, set_field
from rx.tir import Buffer, BufferLoad, as_tuple

if TYPE_CHECKING:
    from rx.te._operation import Operation

__all__ = ["Tensor", "TensorSlice"]


def _broadcasting(name: str, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        function = getattr(late.topi, name)
        return function(other, self) if reflected else function(self, other)

    return method


class Tensor(ExprOp, Buffer, same_kind=True):
    """An output of an operation. Index it for an element; one of rank 0 is a scalar as it is."""

    __slots__ = ("op", "value_index")
    _labels: ClassVar[Any] = ("span", "name", "op", "value_index")
    op: Operation
    value_index: int

    def __init__(self, shape: Any, dtype: str | None, name: str, op: Operation, index: int) -> None:
        super().__init__(shape, dtype, name)
        set_field(self, "op", op)
        set_field(self, "value_index", index)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: ScalarLike) -> PrimExpr:
        return BufferLoad(self, indices)

    def __getitem__(self, indices: Any) -> Any:
        indices = as_tuple(indices)
        return TensorSlice(self, indices) if len(indices) < self.ndim else self(*indices)

    def asobject(self) -> PrimExpr:
        if self.shape:
            raise ShapeError(f"`{self.name}` has rank {self.ndim}, so it is no scalar", "index it")
        return self()

    __add__, __radd__ = _broadcasting("add"), _broadcasting("add", reflected=True)
    __sub__, __rsub__ = _broadcasting("subtract"), _broadcasting("subtract", reflected=True)
    __mul__, __rmul__ = _broadcasting("multiply"), _broadcasting("multiply", reflected=True)
    __truediv__, __rtruediv__ = _broadcasting("divide"), _broadcasting("divide", reflected=True)
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__  # type: ignore[assignment]

    def __neg__(self) -> Any:
        return self * -1

    def __bool__(self) -> bool:
        return True

    def astype(self, dtype: str, span: object = None) -> Any:
        """The tensor in another dtype. A tensor has no place in a source, so `span` is not kept."""
        return late.topi.cast(self, dtype)

    def __repr__(self) -> str:
        shape = ", ".join(dim.script(int_dtype=dim.dtype) for dim in self.shape)
        return f"Tensor(shape=[{shape}], op.name={self.op.name})"


class TensorSlice(ExprOp):
    """A tensor with its first indices given, so that `a[i][j]` is `a[i, j]`."""

    __slots__ = ("tensor", "indices")

    def __init__(self, tensor: Tensor, indices: tuple[ScalarLike, ...]) -> None:
        self.tensor = tensor
        self.indices = indices

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    def __getitem__(self, indices: Any) -> Any:
        return self.tensor[self.indices + as_tuple(indices)]

    def asobject(self) -> PrimExpr:
        return self.tensor(*self.indices)
