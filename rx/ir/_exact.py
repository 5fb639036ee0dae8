"""Giving a user's numbers a dtype, which loses nothing or fails.

A fraction may round to the nearest value of a float dtype, if that is neither zero nor infinite.
Every other value must stay exactly as it is. Casts inside a program, which wrap and truncate as
the machine does, are not made here.
"""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

from rx._lazy import np
from rx.ir._dtype import DataType
from rx.ir._errors import ArgumentError, KindError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"

_HALF_A_STEP = 0.51  # A little more, since narrow floats round twice, by way of float32.


def exact_number(value: Any, dtype: DataType, subject: str) -> Any:
    """One value as a Python number that `dtype` holds. A fraction keeps all its digits."""
    value = value._literal() if hasattr(type(value), "_literal") else value
    # The usual numbers plainly fit, and need not wait for NumPy to load.
    if type(value) in (int, bool) and (dtype.is_int or dtype.is_bool):
        if value not in dtype._integer_range:
            raise _does_not_fit(value, dtype, subject)
        return bool(value) if dtype.is_bool else int(value)
    is_moderate = type(value) in (int, float) and (not value or 2**-24 <= abs(value) <= 2**24)
    if is_moderate and dtype in ("float32", "float64"):
        return float(value)
    array = exact_array(value, dtype.with_lanes(1), subject)
    if array.ndim:
        raise KindError(f"{subject} must be one number, but has shape {array.shape}")
    return float(value.real) if dtype.is_float and hasattr(value, "real") else array.item()


def exact_array(value: Any, dtype: DataType | None, subject: str) -> Array:
    """Numbers as an array of `dtype`, or else of their own. An array that has it is not copied."""
    given = _numbers(value, subject)
    target = dtype.numpy if dtype else given.dtype
    if isinstance(value, (list, tuple)) and given.dtype.kind == "f":
        given = np.array(value, object)  # NumPy has rounded the integers among the fractions.
    if target.kind == "O":
        raise ArgumentError(f"no dtype holds all of {subject} as it is", "give one")
    if given.dtype == target:
        return given
    if given.dtype.kind == "c":
        if given.imag.any():
            raise _does_not_fit(given[given.imag != 0][0], target, subject)
        given = given.real
    with np.errstate(all="ignore"):
        try:
            # Only NumPy's own dtypes convert from every kind of number.
            result = (given if target.isbuiltin == 1 else given.astype("float64")).astype(target)
            is_lost = _losses(given.ravel(), result.ravel())
        except (OverflowError, ValueError) as error:  # Python's numbers refuse by themselves.
            raise ArgumentError(f"{subject} does not fit in {target}: {error}") from None
    if is_lost.any():
        raise _does_not_fit(given.ravel()[is_lost][0], target, subject)
    return result


def unmasked(value: Any, subject: str) -> Any:
    """The value, unless it is an array with elements that `np.asarray` would uncover."""
    if isinstance(value, (list, tuple)):
        for item in value:
            unmasked(item, subject)
    elif isinstance(value, np.ndarray) and hasattr(value, "mask") and value.mask.any():
        raise ArgumentError(
            f"{subject} has masked elements, which a tensor cannot have",
            "give them a value with `.filled(...)`",
        )
    return value


def _numbers(value: Any, subject: str) -> Array:
    unmasked(value, subject)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"{subject} must be numbers of one shape: {error}") from None
    if array.dtype.kind in "OSUMm":
        for item in array.flat:
            is_number = hasattr(type(item), "__float__") or hasattr(type(item), "__index__")
            if array.dtype.kind != "O" or not is_number:
                raise KindError(f"{subject} must be numbers, not {type(item).__name__}")
    return array


def _losses(given: Array, result: Array) -> Array:
    wide = given.dtype if given.dtype == np.longdouble else "float64"
    before, after = given.astype(wide), result.astype(wide)
    is_lost: Array = (before != after) & ((before == before) | (after == after))
    is_integer = np.full(given.shape, given.dtype.kind in "biu")
    if given.dtype == object:
        is_integer[:] = [isinstance(item, Integral) for item in given]
    if is_lost.any() and DataType(result.dtype).is_float:
        is_lost &= is_integer | ~_is_rounding(before, after, result.dtype)
    large = is_integer & (abs(before) >= 2**53)  # Only Python compares these exactly.
    is_lost[large] |= given[large].astype(object) != result[large].astype(object)
    return is_lost


def _is_rounding(before: Array, after: Array, dtype: Any) -> Array:
    limits = DataType(dtype).finfo
    size = np.minimum(abs(before), abs(after))
    step = np.maximum(size * float(limits.eps), float(limits.smallest_subnormal))
    return (after != 0) & (abs(after - before) <= step * _HALF_A_STEP)  # type: ignore[no-any-return]


def _does_not_fit(number: Any, dtype: Any, subject: str) -> ArgumentError:
    is_huge = isinstance(number, int) and number.bit_length() > 200
    shown = f"a number of {number.bit_length()} bits" if is_huge else number
    return ArgumentError(
        f"{shown} does not fit in {dtype}, the dtype of {subject}",
        "use a dtype that holds it, or accept the loss by converting with `astype` first",
    )
