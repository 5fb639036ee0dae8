"""What a function computes, as a term for each element. Operators give their own definitions."""

from __future__ import annotations

from collections.abc import Sequence
from math import log2
from typing import Any, NamedTuple

import numpy as np
import z3

from rx import core as graph
from rx.arith import nodes, substitute, variables_in
from rx.core import (
    OBJECT,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from rx.ir import GlobalVar, IRModule, Op, Trait, post_order, structural_equal
from rx.op import definition_of, display_name, formulas
from rx.verify import _reals
from rx.verify._formulas import OpaqueCall, Stages, Tensor, World
from rx.verify._programs import CASTS, epsilon
from rx.verify._reals import Z3
from rx.verify._scalars import (
    NoMeaning,
    Term,
    Translator,
    as_element,
    both,
    chosen,
    number,
    sort_of,
)

_LARGEST_TABLE, _DEEPEST_CALL = 256, 20


class _Frame(NamedTuple):
    values: dict[Any, Any]  # By `vid`: a `Tensor`, a tuple, or an expression such as a shape.
    sizes: dict[Any, Any]  # The function's own sizes, in those of the world.
    depth: int


class Meaning:
    """One side. `needs` gathers what must hold for it to run.

    The second side takes the result of an opaque call from one of the first. `borrowed` has each
    such call, with the operands that must equal its own.
    """

    def __init__(self, world: World, module: IRModule, is_first: bool) -> None:
        self.world, self.module, self._is_first = world, module, is_first
        self.borrowed: list[tuple[OpaqueCall, tuple[Any, ...]]] = []
        self.needs: list[Z3] = []
        self._path: list[Z3] = []

    def need(self, claim: Z3) -> None:
        self.needs.append(z3.Implies(both(*self._path), claim) if self._path else claim)

    def call(self, function: Any, args: Sequence[Any], depth: int = 0) -> Any:
        if not isinstance(function, graph.Function) or depth > _DEEPEST_CALL:
            raise NoMeaning("a call of a kernel or an external function, or recursion")
        frame = _Frame({}, {}, depth)
        self._match([param.struct_info for param in function.params], args, frame)
        frame.values.update(zip((param.vid for param in function.params), args, strict=True))
        result = self._value(function.body, frame)
        self._match([function.ret_struct_info], [result], frame)
        return result

    def _match(self, infos: Sequence[StructInfo], values: Sequence[Any], frame: _Frame) -> None:
        pairs = [pair for both_ in zip(infos, values, strict=True) for pair in _dimensions(*both_)]
        for declared, actual in pairs:
            if isinstance(declared, nodes.Var):
                frame.sizes.setdefault(declared, actual)
        for declared, actual in pairs:
            declared = self._in_world(declared, frame)
            if not self.world.are_alike([declared], [actual]):
                self.need(Translator(self.world.values)(nodes.EQ(declared, actual)).value)

    def _in_world(self, expr: Any, frame: _Frame) -> Any:
        if not frame.sizes.keys() >= set(variables_in(expr)):
            raise NoMeaning(f"the size `{expr}`, which no dimension gives by itself")
        return substitute(expr, frame.sizes)

    def _value(self, expr: Any, frame: _Frame) -> Any:
        if isinstance(expr, graph.Var):
            return frame.values[expr.vid]
        if isinstance(expr, graph.SeqExpr):
            for binding in graph.bindings_of(expr):
                value = frame.values[binding.var.vid] = self._value(binding.value, frame)
                if isinstance(binding, graph.MatchCast):
                    self._match([binding.struct_info], [value], frame)
                if binding.var.struct_info is not binding.value.struct_info_:
                    self._match([binding.var.struct_info], [value], frame)
            return self._value(expr.body, frame)
        if isinstance(expr, graph.Tuple):
            return tuple(self._value(field, frame) for field in expr.fields)
        if isinstance(expr, graph.TupleGetItem):
            return self._value(expr.tuple_value, frame)[expr.index]
        if isinstance(expr, graph.ShapeExpr):
            return graph.ShapeExpr([self._in_world(dim, frame) for dim in expr.values])
        if isinstance(expr, graph.PrimValue):
            return graph.PrimValue(self._in_world(expr.value, frame))
        if isinstance(expr, (graph.Constant, graph.StringImm, graph.DataTypeImm)):
            return expr
        if isinstance(expr, graph.If):
            return self._branch(expr, frame)
        if not isinstance(expr, graph.Call):
            raise NoMeaning("a function as a value")
        if isinstance(expr.op, Op) and not expr.op.name.startswith("relax.call_"):
            operands = [self._value(arg, frame) for arg in expr.args]
            if expr.op.name == "relax.require":
                self.need(self.as_tensor(operands[1]).at(()).value)
                return operands[0]
            return self._operator(expr, operands, frame)
        callee = self.module[expr.op] if isinstance(expr.op, GlobalVar) else None
        args = [self._value(arg, frame) for arg in expr.args] if callee else []
        return self.call(callee, args, frame.depth + 1)

    def _branch(self, branch: graph.If, frame: _Frame) -> Any:
        condition = self.as_tensor(self._value(branch.cond, frame))
        if condition.dims:
            raise NoMeaning("a condition that is no scalar")
        value, is_real = condition.at(())
        test, arms = Term(value if z3.is_bool(value) else value != 0, is_real), []
        for claim, arm in zip(
            (test.value, z3.Not(test.value)), (branch.true_branch, branch.false_branch), strict=True
        ):
            self._path.append(claim)
            arms.append(self._value(arm, frame._replace(sizes=dict(frame.sizes))))
            self._path.pop()

        def merged(a: Any, b: Any) -> Any:
            if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
                return tuple(map(merged, a, b))
            if all(isinstance(x, (Tensor, graph.Constant)) for x in (a, b)):
                a, b = self.as_tensor(a), self.as_tensor(b)
                if a.dtype == b.dtype and self.world.are_alike(a.dims, b.dims):
                    return Tensor(
                        a.dims, a.dtype, lambda i: chosen(test, a.at(i), b.at(i), a.dtype)
                    )
            raise NoMeaning("a branch whose arms give no tensors of one shape")

        return merged(*arms)

    def as_tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if isinstance(value, graph.PrimValue):
            return Tensor(
                (), value.value.dtype, lambda _: Translator(self.world.values)(value.value)
            )
        if not isinstance(value, graph.Constant):
            raise NoMeaning(f"`{value}` as a result")
        array, dtype = np.asarray(value.data), value.data.dtype

        def table(part: Any, index: Sequence[Z3]) -> Z3:
            if (part == part.flat[0]).all():
                return as_element(number(part.flat[0], dtype), dtype)
            rows = [table(part[row, ...], index[1:]) for row in range(len(part))]
            for row in reversed(range(len(part) - 1)):
                rows[-1] = z3.If(index[0] == row, rows[row], rows[-1])
            return rows[-1]

        def element(index: Sequence[Z3]) -> Term:
            is_finite = not dtype.is_float or np.isfinite(array).all()
            if array.size and (
                array.size <= _LARGEST_TABLE or not is_finite or (array == array.flat[0]).all()
            ):
                return Term(table(array, index))
            tables, key = self.world.tables, (dtype, array.shape, array.tobytes())
            name = tables.setdefault(key, f"constant {len(tables)}")
            return Term(_reals.opaque(name, sort_of(dtype), *index))

        return Tensor(value.struct_info.dims or (), dtype, element)  # type: ignore[attr-defined]

    def _operator(self, call: graph.Call, operands: list[Any], frame: _Frame) -> Any:
        held: dict[Any, Any] = {}

        def operand(value: Any) -> Any:
            if isinstance(value, tuple):
                return graph.Tuple(map(operand, value))
            if not isinstance(value, Tensor):
                return value
            var = graph.Var("operand", TensorStructInfo(value.dims, value.dtype))
            held[var.vid] = value
            return var

        found = formulas(graph.Call(call.op, map(operand, operands), call.attrs, call.sinfo_args))
        for claim in found.requirements:
            self.need(Translator(self.world.values)(claim).value)
        try:
            return self._defined(found, operands, held, frame)
        except NoMeaning:
            if (result := self._opaque(found.call, tuple(operands))) is None:
                raise
            return result

    def _opaque(self, call: graph.Call, operands: tuple[Any, ...]) -> Any:
        """A result of which only the shape is known, or None if not even that."""
        sinfo, calls = call.struct_info, self.world.opaque_calls
        outputs: Any = sinfo.fields if isinstance(sinfo, TupleStructInfo) else [sinfo]
        is_known = all(
            isinstance(x, TensorStructInfo) and x._all_dims() is not None for x in outputs
        )
        if self._path or graph.is_impure_call(call) or not (is_known and outputs):
            return None
        if call.op.has_trait(Trait.ALIAS | Trait.ALLOCATES | Trait.CALLS):
            return None
        if not self._is_first:
            alike = [other for other in calls if _are_alike(other.call, call)]
            if not alike:
                return None
            taken = sum(_are_alike(other.call, call) for other, _ in self.borrowed)
            self.borrowed.append((twin := alike[min(taken, len(alike) - 1)], operands))
            return twin.result
        tensors = [_unknown(f"result {i} of call {len(calls)}", x) for i, x in enumerate(outputs)]
        result = tuple(tensors) if isinstance(sinfo, TupleStructInfo) else tensors[0]
        calls.append(OpaqueCall(call, operands, result))
        return result

    def _defined(self, found: Any, operands: list[Any], held: dict[Any, Any], frame: _Frame) -> Any:
        def tensor_for(operand: Any) -> Tensor:
            return self.as_tensor(held.get(getattr(operand, "vid", None), operand))

        result, definition = found.call.struct_info, definition_of(found.call.op)
        if found.tensors is not None:
            later = (part for x in found.call.args[1:] for part in post_order(x.struct_info))
            is_indexed = any(isinstance(x, TensorStructInfo) and x.dtype.is_int for x in later)
            is_indexed = is_indexed and not (definition and definition.scalar)
            stages = Stages(self.world, tensor_for, self.need, is_indexed)
            tensors = [stages.of(tensor) for tensor in found.tensors]
            if found.call.op.name in CASTS:
                tensors = [_rounded(self.as_tensor(operands[-1]), tensors[0])]
            return tuple(tensors) if isinstance(result, TupleStructInfo) else tensors[0]
        if isinstance(result, ShapeStructInfo) and result.values is not None:
            return graph.ShapeExpr(result.values)
        if isinstance(result, PrimStructInfo) and result.value is not None:
            return graph.PrimValue(result.value)
        if definition is None or definition.decompose is None or definition.lower:
            raise NoMeaning(
                f"`{display_name(found.call.op)}`, which has no formula for these operands"
            )
        sizes = {var: var for var in self.world.values}
        return self._value(definition.decomposed(found.call), _Frame(held, sizes, frame.depth))


def _are_alike(a: graph.Call, b: graph.Call) -> bool:
    """Whether two calls differ in their operands at most."""
    return structural_equal(a._replace(args=()), b._replace(args=()))


def _unknown(name: str, sinfo: Any) -> Tensor:
    def element(index: Sequence[Z3]) -> Term:
        value = _reals.opaque(name, sort_of(sinfo.dtype), *index)
        is_real = not sinfo.dtype.is_float or _reals.opaque(
            f"{name} is real", z3.BoolSort(), *index
        )
        return Term(value, is_real)

    return Tensor(sinfo.dims, sinfo.dtype, element)


def _rounded(operand: Tensor, result: Tensor) -> Tensor:
    """A cast to a float that cannot hold all of the operand's values is meant to round."""
    if not result.dtype.is_float:
        return result
    source = operand.dtype
    digits = 1 - log2(epsilon(result.dtype.numpy))
    if source.is_float:
        is_exact = source == result.dtype or (
            result.dtype.bits >= 32 and result.dtype.bits > source.bits
        )
    else:
        is_exact = source.is_bool or source.bits <= digits
    if is_exact or operand.fits == result.dtype:
        is_widened = source.is_float and source.bits < result.dtype.bits
        result.fits = source if is_widened else result.dtype
        return result

    def element(index: Sequence[Z3]) -> Term:
        value, is_real = result.at(index)
        if z3.is_rational_value(constant := z3.simplify(value)):
            return Term(number(float(constant.as_fraction()), result.dtype), is_real)
        return Term(_reals.opaque(f"to {result.dtype}", value.sort(), value), is_real)

    return Tensor(result.dims, result.dtype, element)


def _dimensions(sinfo: StructInfo, value: Any) -> list[tuple[Any, Any]]:
    """Each dimension or scalar that an annotation states, with the value's own."""
    if isinstance(sinfo, TupleStructInfo) and isinstance(value, tuple):
        if len(sinfo.fields) == len(value):
            return [p for pair in zip(sinfo.fields, value, strict=True) for p in _dimensions(*pair)]
    elif isinstance(sinfo, PrimStructInfo) and isinstance(value, graph.PrimValue):
        if sinfo.dtype == value.value.dtype:
            return [] if sinfo.value is None else [(sinfo.value, value.value)]
    elif isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) and not isinstance(value, tuple):
        own = (
            TensorStructInfo(value.dims, value.dtype)
            if isinstance(value, Tensor)
            else value.struct_info
        )
        is_alike = type(own) is type(sinfo) and sinfo.ndim in (-1, own.ndim)
        has_dtype = is_alike and getattr(sinfo, "dtype", "") in ("", getattr(own, "dtype", ""))
        if has_dtype and getattr(sinfo, "shape_var", None) is None:
            pairs = zip(sinfo.dims or (), own.dims or (), strict=False)
            return [pair for pair in pairs if pair[0] is not None]
    elif sinfo == OBJECT:
        return []
    raise NoMeaning(f"the annotation {sinfo}")
