"""The order of StructInfo from general to specific."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any

from rx.arith import Facts, normal_form, size, substitute, to_expr, variables_in
from rx.arith.nodes import IntImm, PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core._expr import Var
from rx.core._struct_info import (
    OBJECT,
    Dims,
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_struct_info,
    map_struct_info,
)
from rx.ir import (
    FuncType,
    ObjectType,
    PackedFuncType,
    PrimType,
    ShapeType,
    TensorType,
    TupleType,
    Type,
    VDevice,
    structural_equal,
)


class BaseCheckResult(IntEnum):
    """How a value of one StructInfo fits where another is expected."""

    FAIL_L0 = 0  # It never fits.
    FAIL_L1 = 1  # Its kind, rank or dtype is not known well enough.
    FAIL_L2 = 2  # Only its dimensions are in doubt.
    PASS = 3


_NEVER, _TOO_GENERAL, _UNPROVED, _PASS = BaseCheckResult


def no_facts() -> Facts:
    return Facts(lambda var: True)


def struct_info_base_check(base: StructInfo, derived: StructInfo) -> BaseCheckResult:
    """Check whether every value that `derived` describes is also described by `base`."""
    return base_check(as_struct_info(base), as_struct_info(derived), no_facts())


def is_base_of(base: StructInfo, derived: StructInfo) -> bool:
    return base_check(base, as_struct_info(derived), no_facts()) is _PASS


def base_check(base: StructInfo, derived: StructInfo, facts: Facts) -> BaseCheckResult:
    return min(_checks(base, derived, facts), default=_PASS)


def _checks(base: Any, derived: Any, facts: Facts) -> Iterator[BaseCheckResult]:
    if base is derived or isinstance(base, ObjectStructInfo):
        return
    if type(base) is not type(derived):
        yield _TOO_GENERAL if isinstance(derived, ObjectStructInfo) else _NEVER
    elif isinstance(base, PrimStructInfo):
        yield (
            _check_scalar(base.value, derived.value, facts)
            if base.dtype == derived.dtype
            else _NEVER
        )
    elif isinstance(base, TupleStructInfo):
        yield from _check_each(base.fields, derived.fields, facts)
    elif isinstance(base, FuncStructInfo):
        yield from _check_functions(base, derived, facts)
    else:
        yield _check_property(base.ndim, derived.ndim, unknown=-1)
        if isinstance(base, TensorStructInfo):
            yield _check_property(base.dtype, derived.dtype, unknown="")
            yield _check_property(placement(base), placement(derived), unknown=None)
            if base.shape_var is not None:
                if _same_shape_var(base, derived):
                    return
                if base._all_dims() is None:
                    yield _UNPROVED
        for wanted, given in zip(base.dims or (), derived.dims or (), strict=False):
            yield _check_scalar(wanted, given, facts)


def placement(sinfo: StructInfo) -> VDevice | None:
    """A tensor's device. One without a target says nothing."""
    vdevice = sinfo.vdevice if isinstance(sinfo, TensorStructInfo) else None
    return vdevice if vdevice and vdevice.target else None


def _same_shape_var(a: TensorStructInfo, b: TensorStructInfo) -> bool:
    return (
        a.shape_var is not None and b.shape_var is not None and a.shape_var.vid is b.shape_var.vid
    )


def _check_property(wanted: object, given: object, unknown: object) -> BaseCheckResult:
    if wanted in (unknown, given):
        return _PASS
    return _TOO_GENERAL if given == unknown else _NEVER


def _check_scalar(wanted: PrimExpr | None, given: PrimExpr | None, facts: Facts) -> BaseCheckResult:
    if wanted is None or (given is not None and _provably_equal(wanted, given, facts)):
        return _PASS
    return _NEVER if hasattr(wanted, "_literal") and hasattr(given, "_literal") else _UNPROVED


def _provably_equal(a: PrimExpr, b: PrimExpr, facts: Facts) -> bool:
    return a is b or facts.proves_equal(normal_form(a), normal_form(b))


def _check_each(bases: Any, deriveds: Any, facts: Facts) -> Iterator[BaseCheckResult]:
    if len(bases) != len(deriveds):
        yield _NEVER
    for base, derived in zip(bases, deriveds, strict=False):
        yield from _checks(base, derived, facts)


def _check_functions(
    base: FuncStructInfo, derived: FuncStructInfo, facts: Facts
) -> Iterator[BaseCheckResult]:
    if base.purity and not derived.purity:
        yield _NEVER
    if base.params is None:
        if base.derive_func is not None:
            yield _PASS if structural_equal(base.derive_func, derived.derive_func) else _UNPROVED
        yield from _checks(base.ret, derived.ret, facts)
    elif derived.params is None:
        yield _UNPROVED
    else:
        # Each signature binds variables of its own, so bring them to the same ones.
        own = (definable_variables(side.params or ()) for side in (derived, base))
        renaming = dict(zip(*own, strict=False))
        renamed: Any = substitute_in(derived, renaming)
        for result in _check_each(base.params, renamed.params, facts):
            yield max(result, _UNPROVED) if len(base.params) == len(renamed.params) else _NEVER
        if not all(map(is_base_of, renamed.params, base.params)):
            yield _UNPROVED
        yield from _checks(base.ret, renamed.ret, facts)


def struct_info_lca(lhs: StructInfo, rhs: StructInfo) -> StructInfo:
    """The most specific StructInfo that describes the values of both."""
    return lca(as_struct_info(lhs), as_struct_info(rhs), no_facts())


def lca(lhs: Any, rhs: Any, facts: Facts) -> StructInfo:
    if lhs is rhs:
        return lhs  # type: ignore[no-any-return]
    if type(lhs) is not type(rhs) or isinstance(lhs, ObjectStructInfo):
        return OBJECT
    if isinstance(lhs, PrimStructInfo):
        if lhs.dtype != rhs.dtype:
            return OBJECT
        return PrimStructInfo(lhs.dtype, _common_scalar(lhs.value, rhs.value, facts))
    if isinstance(lhs, TupleStructInfo):
        fields = _common_each(lhs.fields, rhs.fields, facts)
        return OBJECT if fields is None else TupleStructInfo(fields)
    if isinstance(lhs, FuncStructInfo):
        return _common_function(lhs, rhs, facts)
    dims: Dims | None = None
    if lhs.ndim == rhs.ndim >= 0:
        dims = tuple(_common_scalar(a, b, facts) for a, b in zip(lhs.dims, rhs.dims, strict=True))
    if isinstance(lhs, ShapeStructInfo):
        return ShapeStructInfo(dims)
    return TensorStructInfo(
        lhs.shape_var if _same_shape_var(lhs, rhs) else dims,
        lhs.dtype if lhs.dtype == rhs.dtype else "",
        lhs.vdevice if lhs.vdevice == rhs.vdevice else None,
    )


def _common_scalar(a: PrimExpr | None, b: PrimExpr | None, facts: Facts) -> PrimExpr | None:
    if a is None or b is None or not _provably_equal(a, b, facts):
        return None
    return min((a, b), key=lambda expr: size(normal_form(expr)))


def _common_each(lhs: Any, rhs: Any, facts: Facts) -> list[StructInfo] | None:
    if lhs is None or rhs is None or len(lhs) != len(rhs):
        return None
    return [lca(a, b, facts) for a, b in zip(lhs, rhs, strict=True)]


def _common_function(lhs: FuncStructInfo, rhs: FuncStructInfo, facts: Facts) -> StructInfo:
    purity = lhs.purity and rhs.purity
    if lhs._replace(purity=purity) == rhs._replace(purity=purity):
        return lhs._replace(purity=purity)
    params, ret = _common_each(lhs.params, rhs.params, facts), lca(lhs.ret, rhs.ret, facts)
    if params is None:
        return FuncStructInfo.opaque_func(ret=ret, purity=purity)
    return FuncStructInfo(params, ret, purity)


def scalars_in(sinfo: StructInfo, into_functions: bool = True) -> list[PrimExpr]:
    """Every dimension and scalar value, in order."""
    if isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)):
        is_held = isinstance(sinfo, TensorStructInfo) and sinfo.shape_var is not None
        return [] if is_held else [dim for dim in sinfo.dims or () if dim is not None]
    if isinstance(sinfo, PrimStructInfo):
        return [] if sinfo.value is None else [sinfo.value]
    parts: Iterable[StructInfo] = ()
    if isinstance(sinfo, TupleStructInfo):
        parts = sinfo.fields
    elif isinstance(sinfo, FuncStructInfo) and into_functions:
        parts = (*(sinfo.params or ()), sinfo.ret)
    return [scalar for part in parts for scalar in scalars_in(part, into_functions)]


def definable_variables(sinfos: Iterable[StructInfo]) -> list[ScalarVar]:
    """The symbolic variables that stand alone as a dimension or value, and so can be bound."""
    plain = (s._as_plain_dimension() for sinfo in sinfos for s in scalars_in(sinfo, False))
    found = (var for s in plain if s is not None for var in variables_in(s)[:1])
    return list(dict.fromkeys(found))


def substitute_scalar(expr: PrimExpr, values: Mapping[ScalarVar, Any]) -> PrimExpr | None:
    """Substitute and shorten. A variable whose value is None makes the result unknown."""
    used = {var: values[var] for var in variables_in(expr) if var in values}
    if not used:
        return expr
    if any(value is None for value in used.values()):
        return None
    result: PrimExpr = substitute(expr, used)
    if isinstance(expr, ScalarVar) or isinstance(result, IntImm) or not result.dtype.is_int:
        return result
    return to_expr(normal_form(result), result.dtype)


def substitute_in(
    sinfo: StructInfo,
    values: Mapping[ScalarVar, Any],
    on_shape_var: Callable[[Var], Any] = lambda var: var,
) -> StructInfo:
    return map_struct_info(sinfo, lambda expr: substitute_scalar(expr, values), on_shape_var)


def erase_to_well_defined(
    sinfo: StructInfo,
    shape_var_map: Mapping[ScalarVar, Any] | None = None,
    var_map: Mapping[Var, Any] | None = None,
) -> StructInfo:
    """Replace variables as the maps say, and forget each dimension that uses any other."""
    values = shape_var_map or {}

    def on_scalar(expr: PrimExpr) -> PrimExpr | None:
        return substitute_scalar(expr, {var: values.get(var) for var in variables_in(expr)})

    sinfo = as_struct_info(sinfo)
    return map_struct_info(sinfo, on_scalar, (var_map or {}).get, into_functions=False)


def get_static_type(sinfo: StructInfo) -> Type:
    """The StructInfo without its dimensions."""
    sinfo = as_struct_info(sinfo)
    if isinstance(sinfo, TensorStructInfo):
        return TensorType(sinfo.ndim, sinfo.dtype)
    if isinstance(sinfo, ShapeStructInfo):
        return ShapeType(sinfo.ndim)
    if isinstance(sinfo, PrimStructInfo):
        return PrimType(sinfo.dtype)
    if isinstance(sinfo, TupleStructInfo):
        return TupleType([get_static_type(field) for field in sinfo.fields])
    if not isinstance(sinfo, FuncStructInfo):
        return ObjectType()
    if sinfo.params is None:
        return PackedFuncType()
    return FuncType([get_static_type(p) for p in sinfo.params], get_static_type(sinfo.ret))
