"""The symbolic values that a module's methods compute with, and the trace that binds them."""

from __future__ import annotations

import linecache
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from types import CodeType, FrameType, TracebackType
from typing import Any, NoReturn

from rx import op as R
from rx._lazy import np
from rx.arith.nodes import IntImm, PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    Call,
    Expr,
    ObjectStructInfo,
    TensorStructInfo,
    TupleGetItem,
    TupleStructInfo,
    Var,
    const,
)
from rx.frontend._importing import readable_name
from rx.ir import (
    ArgumentError,
    Array,
    DataType,
    Error,
    KindError,
    ShapeError,
    SourceName,
    Span,
    is_internal,
    set_field,
)
from rx.ir import Tensor as Data
from rx.runtime import from_host

__all__ = [
    "IntExpr",
    "Object",
    "Parameter",
    "Tensor",
    "get_default_dtype",
    "set_default_dtype",
    "wrap_nested",
]

IntExpr = int | PrimExpr
Dims = Sequence[int | str | PrimExpr]
_default_dtype = "float32"
_NARROWED = {"float64": "float32", "int64": "int32"}


def get_default_dtype() -> str:
    """The dtype of a parameter that is given none."""
    return _default_dtype


def set_default_dtype(dtype: str) -> None:
    global _default_dtype
    _default_dtype = str(DataType(dtype))


def _operator(apply: Callable[[Any, Any], Expr], name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: wrap(apply(self._expr, unwrap(other)), name)


def _reflected(apply: Callable[[Any, Any], Expr], name: str) -> Callable[[Tensor, Any], Tensor]:
    return _operator(lambda a, b: apply(b, a), name)


class Tensor:
    """A tensor with a known rank and dtype and no values. An operator on it emits a binding."""

    __array_ufunc__ = None  # So that `array + tensor` comes here.

    def __init__(self, *, _expr: Expr) -> None:
        sinfo = _expr.struct_info
        if not isinstance(sinfo, TensorStructInfo) or sinfo.ndim < 0:
            raise KindError(f"`{_expr}` must be a tensor of known rank, but is {sinfo}")
        self._expr = _expr

    @staticmethod
    def from_const(data: Any, dtype: str | None = None) -> Tensor:
        """Without a `dtype`, NumPy's default ones become float32 and int32, as layers have."""
        if isinstance(data := from_host(data), (np.ndarray, np.generic)):
            dtype = dtype or _NARROWED.get(data.dtype.name)
        return Tensor(_expr=const(data, dtype))

    @staticmethod
    def from_scalar(data: float, dtype: str) -> Tensor:
        return Tensor(_expr=const(data, dtype))

    @staticmethod
    def from_struct_info(struct_info: TensorStructInfo, name: str = "tensor") -> Tensor:
        return Tensor(_expr=Var(name, struct_info))

    @staticmethod
    def placeholder(shape: Dims, dtype: str, name: str = "tensor") -> Tensor:
        """A stand-in that only has a shape and dtype. A string is a new symbolic size."""
        return Tensor.from_struct_info(TensorStructInfo(dimensions(shape, {}), dtype), name)

    @property
    def _sinfo(self) -> TensorStructInfo:
        return self._expr.struct_info  # type: ignore[return-value]

    @property
    def shape(self) -> list[Any]:
        dims = self._sinfo._all_dims()
        if dims is None:
            raise ShapeError(f"some sizes of `{self._expr}` are unknown: it is {self._sinfo}")
        return [dim.value if isinstance(dim, IntImm) else dim for dim in dims]

    @property
    def ndim(self) -> int:
        return self._sinfo.ndim

    @property
    def dtype(self) -> DataType:
        return self._sinfo.dtype

    @property
    def T(self) -> Tensor:
        return self.permute_dims()

    def __repr__(self) -> str:
        dims = (
            "?" if dim is None else getattr(dim, "value", dim) for dim in self._sinfo.dims or ()
        )
        return f'Tensor([{", ".join(map(str, dims))}], "{self.dtype}")'

    __add__ = __radd__ = _operator(operator.add, "add")
    __mul__ = __rmul__ = _operator(operator.mul, "mul")
    __sub__, __rsub__ = _operator(operator.sub, "subtract"), _reflected(operator.sub, "subtract")
    __truediv__ = _operator(operator.truediv, "divide")
    __rtruediv__ = _reflected(operator.truediv, "divide")
    __floordiv__ = _operator(operator.floordiv, "floor_divide")
    __rfloordiv__ = _reflected(operator.floordiv, "floor_divide")
    __mod__, __rmod__ = _operator(operator.mod, "floor_mod"), _reflected(operator.mod, "floor_mod")
    __pow__, __rpow__ = _operator(operator.pow, "power"), _reflected(operator.pow, "power")
    __matmul__, __rmatmul__ = _operator(R.matmul, "matmul"), _reflected(R.matmul, "matmul")
    __and__ = __rand__ = _operator(operator.and_, "and")
    __or__ = __ror__ = _operator(operator.or_, "or")
    __xor__ = __rxor__ = _operator(operator.xor, "xor")
    __lshift__ = _operator(operator.lshift, "left_shift")
    __rshift__ = _operator(operator.rshift, "right_shift")
    __lt__, __le__ = _operator(R.less, "less"), _operator(R.less_equal, "less_equal")
    __gt__, __ge__ = _operator(R.greater, "greater"), _operator(R.greater_equal, "greater_equal")
    __getitem__ = _operator(operator.getitem, "getitem")
    maximum, minimum = _operator(R.maximum, "maximum"), _operator(R.minimum, "minimum")
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return self._compared(other, R.equal, "equal")

    def __ne__(self, other: object) -> Any:
        return self._compared(other, R.not_equal, "not_equal")

    def _compared(self, other: object, compare: Callable[[Any, Any], Expr], name: str) -> Any:
        """Parameters are looked up in lists, so among themselves they compare by identity."""
        are_parameters = isinstance(self, Parameter) and isinstance(other, Parameter)
        values = Tensor, int, float, PrimExpr, np.ndarray, np.generic
        if are_parameters or not isinstance(other, values):
            return NotImplemented
        return _operator(compare, name)(self, other)

    def __bool__(self) -> bool:
        """`if self.bias` asks whether there is one, but `if x > 0` asks for a value."""
        is_single = all(getattr(dim, "value", None) == 1 for dim in self._sinfo.dims or ())
        if not isinstance(self, Parameter) and (self.dtype.is_bool or is_single):
            raise KindError("a tensor has no value while it is traced", "choose with `nn.where`")
        return True

    def __iter__(self) -> NoReturn:
        raise KindError("a tensor cannot be unpacked or looped over", "use `nn.split`")

    def __neg__(self) -> Tensor:
        return wrap(R.negative(self._expr), "neg")

    def __abs__(self) -> Tensor:
        return wrap(R.abs(self._expr), "abs")

    def __invert__(self) -> Tensor:
        return wrap(operator.invert(unwrap(self)), "invert")

    def astype(self, dtype: str, name: str = "astype") -> Tensor:
        return self if self.dtype == dtype else wrap(R.astype(self._expr, dtype), name)

    def reshape(self, *shape: Any) -> Tensor:
        return wrap(R.reshape(self._expr, _listed(shape)), "reshape")

    def permute_dims(self, *axes: Any) -> Tensor:
        return wrap(R.permute_dims(self._expr, _listed(axes) or None), "permute_dims")

    def repeat(self, repeats: int, axis: int | None = None) -> Tensor:
        return wrap(R.repeat(self._expr, repeats, axis), "repeat")


class Parameter(Tensor):
    """A weight. It needs values only to run, and `attrs` is free for its user's notes."""

    def __init__(self, shape: Dims, dtype: str | None = None) -> None:
        dtype = _default_dtype if dtype in (None, "") else DataType(dtype)
        super().__init__(_expr=Tensor.placeholder(shape, dtype, "param")._expr)
        self._data: Data | None = None
        self.attrs: dict[str, Any] = {}

    @property
    def data(self) -> Data | None:
        """The values. Setting them makes a copy, unless they are an `rx.runtime.Tensor`."""
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        if data is not None:
            data = data if isinstance(data, Data) else Data(np.array(as_array(data), order="C"))
            if not self.fits(data.shape):
                raise ShapeError(f"the shape must be {tuple(self.shape)}, but is {data.shape}")
            if data.dtype != self.dtype:
                raise ArgumentError(f"the dtype must be {self.dtype}, but is {data.dtype}")
        self._data = data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """The values, so that NumPy can save a `state_dict`."""
        if self._data is None:
            raise ArgumentError("the Parameter has no values", "load some, or set its `data`")
        return self._data.__array__(dtype, copy)

    def fits(self, shape: Sequence[int]) -> bool:
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == self.ndim and all(type(a) is not int or a == b for a, b in pairs)

    def to(self, dtype: str | None = None) -> None:
        if dtype is not None and dtype != self.dtype:
            if self._data is not None:
                remedy = "call `to` before you load the weights"
                raise ArgumentError("a Parameter that has values keeps its dtype", remedy)
            self._expr = Tensor.placeholder(self.shape, dtype, "param")._expr


class Object:
    """A value that is no tensor, such as a cache."""

    def __init__(self, *, _expr: Expr, _name: str) -> None:
        self._expr = _expr if isinstance(_expr, Var) else emit(_expr, _name)
        if not isinstance(self._expr.struct_info, ObjectStructInfo):
            raise KindError(f"`{self._expr}` must be an R.Object, not {self._expr.struct_info}")


def dimensions(shape: Dims, named: dict[str, ScalarVar]) -> list[Any]:
    """Each string stands for the variable of that name, which is made if there is none."""
    if isinstance(shape, (int, str, PrimExpr)):
        raise KindError(f"a shape is a list of sizes, not {shape!r}", f"write `[{shape!r}]`")
    for dim in shape:
        if not isinstance(dim, (int, np.integer, str, PrimExpr)):
            raise KindError(f"a size must be an integer or a name, but {list(shape)} has {dim!r}")
        if isinstance(dim, str) and dim not in named:
            named[dim] = ScalarVar(dim, "int64")
    return [named[dim] if isinstance(dim, str) else dim for dim in shape]


def as_array(data: Any) -> Array:
    array = from_host(data)
    if not isinstance(array, (np.ndarray, np.generic)):
        raise KindError(f"expected an array or a tensor with values, not a {type(data).__name__}")
    return np.asarray(array)


def _listed(items: tuple[Any, ...]) -> list[Any]:
    return list(items[0] if len(items) == 1 and isinstance(items[0], (list, tuple)) else items)


def unwrap(value: Any) -> Any:
    """A value as operators take it."""
    if isinstance(value, (Tensor, Object)):
        return value._expr
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def wrap(expr: Expr, name: str) -> Tensor:
    return Tensor(_expr=expr if isinstance(expr, Var) else emit(expr, name))


def wrap_nested(expr: Expr, name: str) -> Any:
    """Bind the result of any operator, and give it as a Tensor or as a tuple of them."""
    var = expr if isinstance(expr, Var) else emit(expr, name)
    if not isinstance(var.struct_info, TupleStructInfo):
        return Tensor(_expr=var)
    indices = range(len(var.struct_info.fields))
    return tuple(wrap_nested(TupleGetItem(var, index), f"{name}.{index}") for index in indices)


def leaves(nest: Any) -> Iterator[Any]:
    if type(nest) in (list, tuple, dict):
        for item in nest.values() if type(nest) is dict else nest:
            yield from leaves(item)
    else:
        yield nest


def map_leaves(change: Callable[[Any], Any], nest: Any) -> Any:
    if type(nest) is dict:
        return {key: map_leaves(change, item) for key, item in nest.items()}
    if type(nest) in (list, tuple):
        return type(nest)(map_leaves(change, item) for item in nest)
    return change(nest)


# Where a trace is: in which builder, in which layer, and at which of the user's lines


@dataclass
class Trace:
    paths: Mapping[int, str]  # By the `id` of each layer: its place in the model.
    io: Any = None  # The effect that debugging calls are ordered by.
    externs: list[Any] = field(default_factory=list)
    layer: str = ""


current: ContextVar[Trace | None] = ContextVar("trace", default=None)
_is_own = cache(is_internal)


def builder() -> BlockBuilder:
    if (found := BlockBuilder.current()) is None:
        remedy = "do this in a Module's `forward`, and call the module on arrays or export it"
        raise Error("no function is being built", remedy)
    return found


def emit(value: Expr, name: str) -> Var:
    """Bind a value, with the name of its layer and the user's line."""
    if isinstance(value, Call) and value.span is None:
        set_field(value, "span", _calling_line(sys._getframe()))
    trace = current.get()
    return builder().emit(value, readable_name(f"{trace.layer if trace else ''}.{name}"))


@contextmanager
def inside(layer: object) -> Iterator[None]:
    """Trace a layer's code. An error gets the innermost layer's name and the innermost line."""
    trace = current.get() or Trace({})
    outer, trace.layer = trace.layer, trace.paths.get(id(layer), trace.layer)
    try:
        yield
    except Error as error:
        if not hasattr(error, "layer"):
            vars(error)["layer"], kind = trace.layer, type(layer).__name__
            is_named = trace.layer and id(layer) in trace.paths
            error.message += f"\nin `{trace.layer}`, a {kind}" if is_named else f"\nin {kind}"
        error.at(_failing_line(error.__traceback__))
        raise
    finally:
        trace.layer = outer


def _calling_line(frame: FrameType | None) -> Span | None:
    while frame and _is_own(frame.f_code.co_filename):
        frame = frame.f_back
    return frame and _span(frame.f_code, frame.f_lineno, frame.f_lasti)


def _failing_line(step: TracebackType | None) -> Span | None:
    found = None
    while step:
        if not _is_own((code := step.tb_frame.f_code).co_filename):
            found = _span(code, step.tb_lineno, step.tb_lasti)
        step = step.tb_next
    return found


def _span(code: CodeType, line: int, offset: int) -> Span:
    lines = linecache.getlines(code.co_filename)
    text = linecache.getline(code.co_filename, line)
    place: tuple[Any, ...] = line, line, len(text) - len(text.lstrip()), len(text.rstrip().encode())
    if sys.version_info >= (3, 11):
        exact = next(islice(code.co_positions(), offset // 2, None))
        place = place if None in exact else exact
    return Span(SourceName(code.co_filename, lines), *place)
