"""Random choices of shapes, dtypes, numbers and operands, while a function is built."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count
from math import prod
from random import Random
from typing import Any, TypeVar

import numpy as np

from rx import op
from rx.arith import Dim, normal_form, variables_in
from rx.arith.nodes import IntImm
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BlockBuilder,
    Constant,
    Expr,
    TensorStructInfo,
    TupleGetItem,
    TupleStructInfo,
    Var,
)
from rx.ir import BaseFunc, DataType, GlobalVar, ShapeError

T = TypeVar("T")

DTYPES = {
    "float32": 24,
    "float64": 2,
    "float16": 2,
    "bfloat16": 1,
    "bool": 2,
    "int32": 6,
    "int64": 3,
    "int8": 2,
    "int16": 1,
    "uint8": 2,
    "uint16": 0.5,
    "uint32": 0.5,
    "uint64": 0.5,
}
_INTEGERS = (0, 0, 1, 1, 1, 2, 2, -1, -1, 3, 4, -2, 5, 6, 8, -7, 100)
_FRACTIONS = (0.5, 0.5, -0.5, 0.25, 0.1, 1.5, -2.5, 1e-3)
_MOST_ELEMENTS = 2000  # In a tensor, if each symbolic size is 4.


def dims(tensor: Any) -> list[Any]:
    return [dim.value if isinstance(dim, IntImm) else dim for dim in tensor.struct_info.dims]


def dtype(tensor: Any) -> DataType:
    return tensor.struct_info.dtype  # type: ignore[no-any-return]


def kind_of(name: str) -> str:
    return "float" if DataType(name).is_float else "int" if DataType(name).is_int else "bool"


def is_static(shape: Iterable[Any]) -> bool:
    return all(isinstance(dim, int) for dim in shape)


def same_dims(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return list(map(_normal, first)) == list(map(_normal, second))


def _normal(dim: Any) -> Dim:
    return dim if isinstance(dim, int) else normal_form(dim)


def is_tensor(value: Expr) -> bool:
    """Whether it is a tensor of which all is known."""
    sinfo = value.struct_info_
    return (
        isinstance(sinfo, TensorStructInfo) and bool(sinfo.dtype) and sinfo._all_dims() is not None
    )


class Draw:
    """The choices for one function. Each function has a style, so that its parts fit together."""

    def __init__(self, random: Random, builder: BlockBuilder, numbers: Sequence[float]) -> None:
        self.random, self.builder, self._numbers = random, builder, numbers
        self.params: list[Var] = []
        self.takes_params = True
        self.values: list[Var] = []  # Those in scope, oldest first.
        self.symbols = [ScalarVar(name, "int64") for name in "nm"]
        self.main_dtype = self.any_dtype()
        self._extents: Sequence[Any] = self.pick(
            [2, 3, 4, 5],
            [1, 2, 3, 4, 6],
            [self.between(2, 4)],  # With equal extents, a mixed-up axis gives no error.
            [*self.symbols, 2, 3, 4],
            [self.symbols[0], 1, 4],
        )
        self._favourite_axis = self.between(-2, 2)
        self._favourites: dict[tuple[str, ...], str] = {}
        self._serials = count()

    def pick(self, *options: T) -> T:
        return self.random.choice(options)

    def mode(self, *options: str) -> str:
        """Mostly the same throughout the function, since rules join calls that agree in theirs."""
        drawn = self.pick(*options)
        return self._favourites.setdefault(options, drawn) if self.chance(0.8) else drawn

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def shuffled(self, items: Iterable[T]) -> list[T]:
        listed = list(items)
        return self.random.sample(listed, len(listed))

    def recent(self, items: Sequence[T]) -> T:
        return items[-1 - int(self.random.expovariate(0.5)) % len(items)]

    # Types

    def any_dtype(self, kinds: str = "bool int float") -> str:
        names = [name for name in DTYPES if kind_of(name) in kinds]
        return self.random.choices(names, [DTYPES[name] for name in names])[0]

    def other_dtype(self) -> str:
        """One to cast to, which is often the way back."""
        return self.pick(self.main_dtype, self.any_dtype(), self.pick(*DTYPES))

    def extent(self) -> Any:
        return self.pick(*self._extents)

    def shape(self, rank: int) -> list[Any]:
        return [self.extent() for _ in range(rank)]

    def broadcastable(self, x: Expr) -> list[Any]:
        """A shape that broadcasts to that of `x`."""
        shape = dims(x)
        trailing = shape[self.between(0, len(shape)) :]
        return self.pick(shape, shape, [], [self.pick(dim, dim, 1) for dim in trailing])

    def axis(self, x: Expr) -> int:
        rank = len(dims(x))
        axis = self._favourite_axis % rank if self.chance(0.5) else self.between(0, rank - 1)
        return self.spelled(axis, x)

    def axes(self, x: Expr) -> list[int]:
        rank = len(dims(x))
        chosen = self.shuffled(range(rank))[: self.between(1, rank)]
        return [self.spelled(axis, x) for axis in self.pick(chosen, sorted(chosen))]

    def spelled(self, axis: int, x: Expr) -> int:
        return axis - len(dims(x)) if self.chance(0.2) else axis

    # Values

    def number(self, name: str) -> Any:
        kind = DataType(name)
        if kind.is_bool:
            return self.chance(0.5)
        usual = _INTEGERS + _FRACTIONS if kind.is_float else _INTEGERS
        number = (
            self.pick(*self._numbers) if self._numbers and self.chance(0.3) else self.pick(*usual)
        )
        if kind.is_float:
            return float(number)
        limits = np.iinfo(kind.numpy)
        return max(limits.min, min(int(abs(number) if kind.is_unsigned else number), limits.max))

    def constant(self, shape: Sequence[Any], name: str, among: Sequence[Any] = ()) -> Constant:
        """A constant that broadcasts to a shape. Half of them hold one number throughout."""
        shape = [dim if isinstance(dim, int) else 1 for dim in shape]
        different = self.pick(1, min(prod(shape), 23) or 1)
        numbers = [self.pick(*among) if among else self.number(name) for _ in range(different)]
        with np.errstate(over="ignore"):
            return Constant(np.resize(np.array(numbers).astype(DataType(name).numpy), shape))

    def indices(self, shape: Sequence[int], extent: Any) -> Constant:
        return self.constant(shape, "int64", range(extent if isinstance(extent, int) else 1))

    def tensors(self) -> list[Var]:
        return [value for value in self.values if is_tensor(value)]

    def tensor(self, shape: Sequence[Any], name: str) -> Expr:
        """A value of a given type: an earlier one, a constant or a new parameter."""
        earlier = [v for v in self.tensors() if dtype(v) == name and same_dims(dims(v), shape)]
        if earlier and self.chance(0.6):
            return self.recent(earlier)
        if is_static(shape) and self.chance(0.35):
            return self.constant(shape, name)
        return self.fresh(shape, name)

    def fresh(self, shape: Sequence[Any], name: str) -> Var:
        """A new parameter, or a filled tensor where none can have that shape."""
        sinfo = _modest(TensorStructInfo(shape, name))
        if self.takes_params and set(variables_in(sinfo)) <= set(self.symbols):
            return self.param(sinfo)
        filling = self.constant(shape, name)
        return self.emit(filling if is_static(shape) else op.broadcast_to(filling, shape))

    def param(self, sinfo: Any) -> Var:
        self.params.append(Var(self.name("x"), sinfo))
        self.values.insert(0, self.params[-1])
        return self.params[-1]

    def like(self, x: Expr) -> Expr:
        return self.tensor(dims(x), dtype(x))

    def beside(self, x: Expr) -> Expr:
        """A second operand for element-wise work."""
        if self.chance(0.3):
            return self.constant(self.pick([], [], self.broadcastable(x)), dtype(x))
        if self.chance(0.1):  # It may be the larger of the two.
            wider = [self.extent() if same_dims([dim], [1]) else dim for dim in dims(x)]
            return self.tensor(self.shape(self.between(0, 1)) + wider, dtype(x))
        return self.tensor(self.pick(dims(x), self.broadcastable(x)), dtype(x))

    def siblings(self, x: Var) -> list[Var]:
        """All the fields of the tuple that `x` is taken from, if it is."""
        item = self.builder.lookup_binding(x)
        if not isinstance(item, TupleGetItem):
            return []
        return self.fields(item.tuple_value)

    def fields(self, value: Expr) -> list[Var]:
        sinfo = value.struct_info
        length = len(sinfo.fields) if isinstance(sinfo, TupleStructInfo) else 0
        return [self.emit(TupleGetItem(value, index)) for index in range(length)]

    def name(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._serials)}"

    def add_function(self, function: BaseFunc) -> GlobalVar:
        module = self.builder.module
        name = f"helper{len(module.by_name)}"
        module[name] = function
        return module.get_global_var(name)

    def emit(self, value: Any) -> Var:
        builder = self.builder
        value = builder.normalize(value)
        _modest(value.struct_info)
        is_output = builder.current_block_is_dataflow() and self.chance(0.1)
        self.values.append((builder.emit_output if is_output else builder.emit)(value, self.name()))
        return self.values[-1]


def _modest(sinfo: T) -> T:
    if isinstance(sinfo, TensorStructInfo) and sinfo.dims:
        elements = prod(dim.value if isinstance(dim, IntImm) else 4 for dim in sinfo.dims)
        if elements > _MOST_ELEMENTS or sinfo.ndim > 5:
            raise ShapeError(f"{sinfo} would take too long to check")
    return sinfo
