"""Putting a few bindings of one program into another, with some of their parts drawn anew."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rx.analysis import reachable, uses
from rx.arith import substitute
from rx.arith.nodes import IntImm, PrimExpr, int64
from rx.core import (
    Call,
    Constant,
    Expr,
    Function,
    Id,
    Tuple,
    TupleStructInfo,
    Var,
    copy_with_new_vars,
    is_impure_call,
    map_struct_info,
    operator_name,
)
from rx.ir import DataType, Error, GlobalVar
from rx.testing._draw import Draw, dims, dtype, is_tensor
from rx.testing._edit import remade
from rx.testing._interests import Fragment
from rx.testing._recipes import Recipe

_LARGEST_KEPT = 8  # A real model's larger extents are made small.


def varied(d: Draw, call: Call, recipes: Mapping[str, Recipe]) -> Call:
    """A call of the same operator, with its operands swapped, or other attributes or operands."""
    recipe, operands = recipes.get(operator_name(call)), uses(call)
    if len(call.args) == 2 and all(map(is_tensor, call.args)) and d.chance(0.3):
        return Call(call.op, call.args[::-1], call.attrs, call.sinfo_args)
    floats = [arg for arg in call.args if is_tensor(arg) and dtype(arg).is_float]
    if recipe and operands and is_tensor(operands[0]) and d.chance(0.3):
        replaced = d.pick(operands[0], *floats)  # Other integers may be indices or divisors.
        args = [d.like(arg) if arg is replaced else arg for arg in call.args]
        return Call(call.op, args, call.attrs, call.sinfo_args)
    if recipe is None or not operands or not recipe.suits(operands[0]):
        return call
    new = recipe.make(d, operands[0])
    if not isinstance(new, Call):
        return call
    is_alike = new.op is call.op and new.attrs is not None
    return Call(call.op, call.args, new.attrs) if is_alike and d.chance(0.5) else new


class Splice:
    def __init__(self, d: Draw, fragment: Fragment, recipes: Mapping[str, Recipe]) -> None:
        self._draw, self._fragment, self._recipes = d, fragment, recipes
        self._rate = d.pick(0.1, 0.3, 0.6)  # At which parts are drawn anew.
        self._sizes = {s: d.pick(*d.symbols, int64(d.between(1, 4))) for s in fragment.sizes}
        self._common_extent = d.pick(0, 0, 0, d.between(2, 4))
        self._shrinks = d.chance(0.8)
        self._extents: dict[int, int] = {}
        self._dtypes = {fragment.dtype: d.any_dtype()} if d.chance(0.3) else {}
        self._new: dict[Id | Expr, Expr] = {}
        self._read: set[Id | Expr] = set()

    def emit(self) -> Var:
        for binding in self._fragment.bindings:
            var = self._new[binding.var.vid] = self._copy(binding.value, self._rate)
        return var

    def _copy(self, old: Expr, rate: float) -> Var:
        d, value = self._draw, remade(old, self._leaf, self._scalar)
        if isinstance(value, Call):
            recipe = self._recipes.get(operator_name(value))
            is_unsuited = recipe and is_tensor(value.args[0]) and not recipe.suits(value.args[0])
            if is_impure_call(value) or (self._dtypes and is_unsuited):
                raise Error("the call does not fit here")
            value = varied(d, value, self._recipes) if d.chance(rate) else value
        return d.emit(value)

    def _scalar(self, scalar: PrimExpr) -> Any:
        if isinstance(scalar, IntImm):
            return IntImm(scalar.dtype, self._extent(scalar.value))
        return substitute(scalar, self._sizes)

    def _extent(self, old: int) -> int:
        if _LARGEST_KEPT < old < 2**20 and self._shrinks:
            return self._extents.setdefault(old, self._common_extent or self._draw.between(2, 6))
        return self._common_extent if self._common_extent and 1 < old <= _LARGEST_KEPT else old

    def _leaf(self, old: Any) -> Any:
        key = old.vid if isinstance(old, Var) else old
        if key not in self._new:
            self._new[key] = self._stand_in(old)
        elif key in self._read and isinstance(old, Var) and self._draw.chance(self._rate / 2):
            # What was shared is so no longer.
            value = next((b.value for b in self._fragment.bindings if b.var.vid is key), None)
            return self._stand_in(old) if value is None else self._copy(value, 1)
        self._read.add(key)
        return self._new[key]

    def _stand_in(self, old: Any) -> Any:
        d, module = self._draw, self._fragment.module
        if isinstance(old, GlobalVar):
            if len(reachable(module, [old.name_hint])) > 1:
                raise Error("only a function that calls no other is copied")
            function = module[old].without_attr("global_symbol")
            is_graph = isinstance(function, Function)
            return d.add_function(copy_with_new_vars(function) if is_graph else function)
        if isinstance(old, Constant):
            name, shape = self._dtypes.get(dtype(old), dtype(old)), [*map(self._extent, dims(old))]
            is_lossy = name != dtype(old) and not DataType(name).is_float
            if is_lossy or shape != dims(old) or d.chance(self._rate):
                return d.constant(shape, name)
            return Constant(old.data.numpy().astype(DataType(name).numpy))
        if isinstance(old, Var):
            return self._value(map_struct_info(old.struct_info, self._scalar, lambda _: None))
        return old

    def _value(self, sinfo: Any) -> Expr:
        d = self._draw
        if isinstance(sinfo, TupleStructInfo):
            return d.emit(Tuple(map(self._value, sinfo.fields)))
        if not is_tensor(model := Var("model", sinfo)):
            raise Error(f"there is no value of {sinfo}")
        make = d.tensor if d.chance(0.3) else d.fresh
        return make(dims(model), self._dtypes.get(sinfo.dtype, sinfo.dtype))
