"""Random tensors. Drawing is an effect, so no pass merges, folds or reorders the draws."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any

from rx._lazy import np
from rx.core import Call, StructInfo
from rx.ir import ArgumentError, Array, DataType, KindError
from rx.op._arguments import ShapeLike, as_shape
from rx.op._definition import make_call, operator
from rx.op._rule import Context, Shape

__all__ = ["random_normal", "random_uniform"]

Seed = int | None

_SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


class _Stream:
    """A generator that is made at its first draw, so that nothing else waits for NumPy."""

    seed: Seed = None
    _generator: Any = None

    def restart(self, seed: Seed) -> None:
        self.seed, self._generator = None if seed is None else _checked(seed, 64), None

    @property
    def generator(self) -> Any:
        self._generator = self._generator or np.random.default_rng(self.seed)
        return self._generator


_stream = ContextVar("stream", default=_Stream())  # noqa: B039 (All threads share the default.)


def seed(value: Seed) -> None:
    """Restart the draws of `R.random_uniform` and `R.random_normal`: unpredictably, if None."""
    _stream.get().restart(value)


@contextmanager
def seeded(value: int) -> Iterator[None]:
    """Draw as after `seed(value)`, and leave the caller's own draws where they were."""
    token = _stream.set(_Stream())
    try:
        seed(value)
        yield
    finally:
        _stream.reset(token)


def _checked(seed: object, bits: int) -> int:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**bits:
        raise ArgumentError(f"a seed must be an integer from 0 to 2**{bits} - 1, not {seed!r}")
    return int(seed)


def _generator(seed: Seed) -> Any:
    # A seed that is stored in a program needs a stream that NumPy promises never to change.
    return _stream.get().generator if seed is None else np.random.RandomState(seed)


def _infer(ctx: Context, shape: Shape, *, dtype: str, seed: Seed = None) -> StructInfo:
    if dtype not in _SIGNIFICANT_BITS:
        remedy = "draw in float32, and convert with `R.astype`"
        raise KindError(f"it draws floats of 16 bits or more, not {dtype or 'void'}", remedy)
    if seed is not None:
        _checked(seed, 32)
    return ctx.tensor(shape, dtype)


# Both draw in float64, so that a program sees the same numbers at every precision.


def _uniform(shape: tuple[int, ...], *, dtype: str, seed: Seed = None) -> Array:
    steps = 2.0 ** _SIGNIFICANT_BITS[dtype]  # Rounding to the nearest could give 1.
    return np.floor(_generator(seed).random(tuple(shape)) * steps) / steps  # type: ignore[no-any-return]


def _normal(shape: tuple[int, ...], *, seed: Seed = None) -> Array:
    return _generator(seed).standard_normal(tuple(shape))  # type: ignore[no-any-return]


@operator("relax.random_uniform", infer=_infer, run=_uniform, pure=False)
def random_uniform(shape: ShapeLike, dtype: str = "float32", seed: Seed = None) -> Call:
    """Uniform draws from [0, 1). With a `seed` of its own, it draws the same every time."""
    return make_call(random_uniform, as_shape(shape), dtype=DataType(dtype), seed=seed)


@operator("relax.random_normal", infer=_infer, run=_normal, pure=False)
def random_normal(shape: ShapeLike, dtype: str = "float32", seed: Seed = None) -> Call:
    """Draws of mean 0 and variance 1. With a `seed` of its own, it draws the same every time."""
    return make_call(random_normal, as_shape(shape), dtype=DataType(dtype), seed=seed)
