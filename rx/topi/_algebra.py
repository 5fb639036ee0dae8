"""Composite operators: one formula, which serves as kernel, NumPy function and decomposition.

A formula uses Python's operators and those of an `Algebra`. The operands that it is called on
choose the algebra: tensor expressions, arrays, or graph-level expressions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from inspect import signature
from math import prod
from typing import Any

from rx import tir
from rx._lazy import np
from rx.arith import builders
from rx.arith.nodes import PrimExpr
from rx.ir import INT64, DataType, KindError, Op, RelaxExpr
from rx.te import Tensor
from rx.tir import intrinsics
from rx.topi._elementwise import broadcast_index
from rx.topi._linear import matmul
from rx.topi._reduction import reduce_over
from rx.topi._shape import Index, axes_of, dim_of, dropped, tabulate
from rx.topi._transform import reshape


class Algebra:
    """Operators with the names and arguments of `rx.op`, on one kind of tensor."""

    def __getattr__(self, name: str) -> Any:
        return Op.get(f"relax.{name}").get_attr("FMake")

    def holds(self, value: object) -> bool:
        return isinstance(value, RelaxExpr)

    def centred(self, x: Any, axes: Sequence[int]) -> Any:
        """`x` less its mean, as a value that the caller may change in place."""
        return x - self.mean(x, axes, True)

    def over_root(self, x: Any, y: Any) -> Any:
        """`x / sqrt(y)`. It may change `x` in place."""
        return x / self.sqrt(y)

    def log1p(self, x: Any) -> Any:
        """`log(1 + x)`, with what the sum loses of a small `x` added back."""
        total = x + 1
        return self.log(total) + (x - (total - 1)) / total

    def kept(self, x: Any, **annotations: Any) -> Any:
        """A hint that `x` is better stored than computed again, in a block with `annotations`."""
        return x

    def operand(self, x: Any) -> Any:
        return x

    def result(self, x: Any) -> Any:
        return x


class _Direct(Algebra):
    """An algebra that computes, and so needs its statistics spelled out."""

    def __init__(self) -> None:
        self._centred: tuple[Any, Any] = None, None

    def mean(self, x: Any, axes: Sequence[int], keepdims: bool = False) -> Any:
        return self.sum(x, axes, keepdims) / self.count(x, axes)

    def over_root(self, x: Any, y: Any) -> Any:
        x *= self.rsqrt(y)
        return x

    def count(self, x: Any, axes: Sequence[int]) -> Any:
        return self.full((), prod(x.shape[axis] for axis in axes), x.dtype)

    def centred(self, x: Any, axes: Sequence[int]) -> Any:
        if self._centred[0] is not x:
            self._centred = x, super().centred(x, axes)
        return self._centred[1]

    def variance(self, x: Any, axes: Sequence[int], keepdims: bool = False) -> Any:
        centred = self.centred(x, axes)  # Two passes avoid the cancellation of one.
        return _Direct.mean(self, centred * centred, axes, keepdims)


class _OnArrays(_Direct):
    def __getattr__(self, name: str) -> Any:
        return getattr(np, {"permute_dims": "transpose"}.get(name, name))

    def holds(self, value: object) -> bool:
        return isinstance(value, (np.ndarray, np.generic))

    def astype(self, x: Any, dtype: DataType) -> Any:
        return x.astype(DataType(dtype).numpy)

    def sum(self, x: Any, axes: Sequence[int], keepdims: bool = False) -> Any:
        return x.sum(tuple(axes), keepdims=keepdims)

    def max(self, x: Any, axes: Sequence[int], keepdims: bool = False) -> Any:
        return x.max(tuple(axes), keepdims=keepdims, initial=-np.inf)

    def rsqrt(self, x: Any) -> Any:
        return np.reciprocal(np.sqrt(x))

    def log1p(self, x: Any) -> Any:
        return np.log1p(x)


def _combining(function: Callable[..., PrimExpr], reflected: bool = False) -> Any:
    def method(*operands: Any) -> _Lazy:
        operands = operands[::-1] if reflected else operands
        shapes = sorted((x.shape for x in operands if isinstance(x, _Lazy)), key=len, reverse=True)
        shape = list(shapes[0])
        for other in shapes[1:]:  # The rule has checked them, so any extent but 1 is the result's.
            for axis, extent in enumerate(other, len(shape) - len(other)):
                shape[axis] = extent if dim_of(shape[axis]) == 1 else shape[axis]

        def element(x: Any, index: Index) -> Any:
            return x.at(broadcast_index(x.shape, shape, index)) if isinstance(x, _Lazy) else x

        return _Lazy(shape, lambda index: function(*(element(x, index) for x in operands)))

    return method


class _Lazy:
    """A tensor as the formula of its element. It gets a stage only if that is asked for."""

    def __init__(
        self, shape: Sequence[Any], at: Callable[[Index], Any], stage: Tensor | None = None
    ) -> None:
        self.shape, self.ndim, self.at, self.stage = tuple(shape), len(shape), at, stage

    @staticmethod
    def of(tensor: Tensor) -> _Lazy:
        return _Lazy(tensor.shape, lambda index: tensor(*index), tensor)

    @property
    def dtype(self) -> DataType:
        return self.at((0,) * self.ndim).dtype  # type: ignore[no-any-return]

    __add__, __sub__ = _combining(builders.add), _combining(builders.subtract)
    __mul__, __rmul__ = _combining(builders.multiply), _combining(builders.multiply, reflected=True)
    __truediv__, __neg__ = _combining(builders.div), _combining(PrimExpr.__neg__)
    __lt__, __gt__ = _combining(builders.less), _combining(builders.greater)


class _InLoops(_Direct):
    exp, log1p, sqrt, rsqrt = (
        staticmethod(_combining(getattr(intrinsics, f))) for f in ("exp", "log1p", "sqrt", "rsqrt")
    )
    equal = staticmethod(_combining(builders.equal))
    maximum = staticmethod(_combining(builders.maximum))
    where = staticmethod(_combining(builders.if_then_else))

    def __init__(self, name: str, stages: Iterator[str]) -> None:
        super().__init__()
        self._name, self._stages, self._inputs = name, stages, set[Tensor]()

    def holds(self, value: object) -> bool:
        return isinstance(value, Tensor)

    def operand(self, x: Tensor) -> _Lazy:
        self._inputs.add(x)
        return _Lazy.of(x)

    def result(self, x: _Lazy) -> Tensor:
        return self._stage(x if x.stage not in self._inputs else _Lazy(x.shape, x.at), "")

    def kept(self, x: _Lazy, **annotations: Any) -> _Lazy:
        return _Lazy.of(self._stage(x, "_part", annotations))

    def _stage(self, x: _Lazy, suffix: str = "_part", annotations: Any = None) -> Tensor:
        return x.stage or tabulate(
            x.shape, x.at, next(self._stages, self._name + suffix), annotations
        )

    def _reduce(self, reducer: Any, x: _Lazy, axes: Sequence[int], keepdims: bool = False) -> _Lazy:
        if not (axes := axes_of(list(axes), x.ndim)):
            return x
        name = next(self._stages, f"{self._name}_red")
        total = _Lazy.of(reduce_over(x.shape, axes, lambda i, k: reducer(x.at(i), k), name))
        return self.expand_dims(total, axes) if keepdims else total

    def sum(self, *arguments: Any) -> _Lazy:
        return self._reduce(tir.sum, *arguments)

    def max(self, *arguments: Any) -> _Lazy:
        return self._reduce(tir.max, *arguments)

    def mean(self, x: _Lazy, axes: Sequence[int], keepdims: bool = False) -> _Lazy:
        mean = self.kept(super().mean(x, axes))
        return self.expand_dims(mean, axes_of(list(axes), x.ndim)) if keepdims else mean

    def count(self, x: _Lazy, axes: Sequence[int]) -> Any:
        return prod(builders.cast(x.dtype, x.shape[axis]) for axis in axes)

    def astype(self, x: _Lazy, dtype: DataType) -> _Lazy:
        return _Lazy(x.shape, lambda index: builders.cast(dtype, x.at(index)))

    def full(self, shape: Sequence[Any], value: Any, dtype: DataType) -> _Lazy:
        return _Lazy(shape, lambda _: builders.cast(dtype, value))

    def arange(self, start: Any, end: Any) -> _Lazy:
        return _Lazy([end - start], lambda index: builders.cast(INT64, index[0] + start))

    def expand_dims(self, x: _Lazy, axes: Sequence[int]) -> _Lazy:
        extents = iter(x.shape)
        shape = [
            builders.const(1) if a in axes else next(extents) for a in range(x.ndim + len(axes))
        ]
        return _Lazy(shape, lambda index: x.at(dropped(index, axes)))

    def permute_dims(self, x: _Lazy, axes: Sequence[int]) -> _Lazy:
        def at(index: Index) -> Any:
            return x.at(tuple(index[axes.index(axis)] for axis in range(x.ndim)))

        return _Lazy([x.shape[axis] for axis in axes], at)

    def reshape(self, x: _Lazy, shape: Sequence[Any]) -> _Lazy:
        return _Lazy.of(reshape(self._stage(x), shape))

    def matmul(self, a: _Lazy, b: _Lazy) -> _Lazy:
        return _Lazy.of(matmul(self._stage(a), self._stage(b)))


def composite(stages: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a formula `(algebra, *arguments)` into a function of the arguments.

    stages: The names of the kernel's blocks, where schedules for TVM expect certain ones.
    """

    def define(formula: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(formula)
        def apply(*args: Any, **kwargs: Any) -> Any:
            first = args[0] if args else next(iter(kwargs.values()))
            loops = _InLoops(f"T_{formula.__name__}", iter(stages.split()))
            ops = next((ops for ops in (loops, Algebra(), _OnArrays()) if ops.holds(first)), None)
            if ops is None:
                raise KindError(f"`{formula.__name__}` takes tensors, not {type(first).__name__}")

            def widened(value: Any) -> Any:
                if not ops.holds(value):
                    return value
                return _in_dtype(ops, ops.operand(value), DataType(value.dtype).working)

            def narrowed(value: Any) -> Any:
                return ops.result(_in_dtype(ops, value, DataType(first.dtype)))

            found = formula(ops, *map(widened, args), **{k: widened(v) for k, v in kwargs.items()})
            return list(map(narrowed, found)) if isinstance(found, list) else narrowed(found)

        apply.__signature__ = signature(partial(formula, None))  # type: ignore[attr-defined]
        return apply

    return define


def _in_dtype(ops: Algebra, x: Any, dtype: DataType) -> Any:
    return x if DataType(x.dtype) == dtype else ops.astype(x, dtype)
