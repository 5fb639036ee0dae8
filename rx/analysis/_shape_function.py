"""Naming every unknown size, so that each shape is a formula in its function's inputs."""

from __future__ import annotations

from typing import Any, NamedTuple

from rx.analysis._variables import as_function
from rx.arith import variables_in
from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    OBJECT,
    Binding,
    BlockBuilder,
    Call,
    Expr,
    Function,
    Id,
    MatchCast,
    PrimStructInfo,
    Rewriter,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    align,
    bounds_of,
    copy_with_new_vars,
    definable_variables,
    keep_if_same,
    substitute_scalar,
    with_bounds,
)
from rx.ir import IRModule, ShapeError


def shape_function(func: Function) -> Function:
    """A function with a shape in place of each tensor that `func` takes and returns.

    If an output's size depends on data, a `ShapeError` names the binding that causes it.
    """
    sizes = NamedSizes(as_function(func))
    params = [Var(p.name_hint, _without_data(sizes.infos[p.vid])) for p in func.params]
    result = _Outputs(sizes, params).shape_of(func.body.body)
    body = BlockBuilder().normalize(SeqExpr((), result))
    return copy_with_new_vars(with_bounds(Function(params, body), bounds_of(func)))


def _without_data(sinfo: StructInfo) -> StructInfo:
    if isinstance(sinfo, TupleStructInfo):
        return TupleStructInfo(map(_without_data, sinfo.fields))
    if isinstance(sinfo, TensorStructInfo):
        return ShapeStructInfo(sinfo.dims)
    return sinfo if isinstance(sinfo, (ShapeStructInfo, PrimStructInfo)) else OBJECT


class _Outputs:
    def __init__(self, sizes: NamedSizes, params: list[Var]) -> None:
        self._sizes = sizes
        self._given = set(definable_variables(param.struct_info for param in params))

    def shape_of(self, output: Any) -> Expr:
        if isinstance(output, Tuple):
            return Tuple(map(self.shape_of, output.fields))
        if not isinstance(output, Var):
            return self._described(output.struct_info, output)
        binding = self._sizes.bindings.get(output.vid)
        if binding is not None and isinstance(binding.value, Tuple):
            return self.shape_of(binding.value)
        return self._described(self._sizes.infos.get(output.vid, output.struct_info), output)

    def _described(self, sinfo: StructInfo, output: Expr) -> Expr:
        if isinstance(sinfo, TupleStructInfo):
            return Tuple([self._described(field, output) for field in sinfo.fields])
        if isinstance(sinfo, PrimStructInfo):
            return ShapeExpr(())
        dims = sinfo._all_dims() if isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) else None
        if dims is None:
            raise self._undetermined(output, output)
        values: list[Any] = [substitute_scalar(dim, self._sizes.cast_values) for dim in dims]
        for size in (size for value in values for size in variables_in(value)):
            if size not in self._given:
                raise self._undetermined(output, self._origin(size))
        return ShapeExpr(values)

    def _origin(self, size: ScalarVar) -> Expr:
        if size in self._sizes.sources:
            return root_of(self._sizes.sources[size].holder)
        casts = (b for b in self._sizes.bindings.values() if isinstance(b, MatchCast))
        return next(cast.var for cast in casts if size in definable_variables([cast.struct_info]))

    def _undetermined(self, output: Expr, suspect: Any) -> ShapeError:
        """The error for an output, which blames the earliest binding that lost its size."""
        cause: Binding | None = None
        while isinstance(suspect, Var):
            if suspect.vid not in self._sizes.bindings:
                return ShapeError(
                    f"the shape of `{output}` depends on `{suspect}: {suspect.struct_info}`",
                    "give that parameter a rank",
                )
            cause = self._sizes.bindings[suspect.vid]
            suspect = next(filter(self._has_unknown_size, _operands(cause.value)), None)
        assert cause is not None
        return ShapeError(
            f"the shape of `{output}` depends on data, through `{cause.var} = {cause.value}`",
            "`outline_shape_computation` gives shape functions that take such a value",
            cause.value.span or cause.span,
        )

    def _has_unknown_size(self, operand: Expr) -> bool:
        return isinstance(operand, Var) and _is_open(self._sizes.infos.get(operand.vid))


def _is_open(sinfo: StructInfo | None) -> bool:
    if isinstance(sinfo, TupleStructInfo):
        return any(map(_is_open, sinfo.fields))
    return isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) and sinfo._all_dims() is None


def _operands(value: Expr) -> tuple[Expr, ...]:
    return value.args if isinstance(value, Call) else (root_of(value),)


class Source(NamedTuple):
    """Where a size can be read: an axis of a tensor or a shape, or with no axis, a scalar."""

    holder: Expr
    axis: int | None


class NamedSizes(Rewriter):
    """What a function's variables would be, had its author named every size.

    infos: The StructInfo of each variable.
    sources: Each new name's source: a parameter, or a tensor whose size no rule could give.
    cast_values: What each variable that a `match_cast` defines equals, where that is known.
    bindings: The binding of each variable.
    """

    def __init__(self, function: Function, mod: IRModule | None = None) -> None:
        super().__init__(mod)
        self.infos: dict[Id, StructInfo] = {}
        self.sources: dict[ScalarVar, Source] = {}
        self.cast_values: dict[ScalarVar, PrimExpr] = {}
        self.bindings: dict[Id, Binding] = {}
        self._params: set[Id] = set()
        self.visit_expr(function)

    def visit_function_(self, op: Function) -> Any:
        self._params.update(param.vid for param in op.params)
        return super().visit_function_(op)

    def visit_var_def_(self, var: Var) -> Var:
        defined = super().visit_var_def_(var)
        if var.vid not in self._params:
            return defined
        self.infos[var.vid] = self._named(defined.struct_info, var)
        return self.with_struct_info(defined, self.infos[var.vid])

    def visit_var_binding_(self, binding: VarBinding) -> None:
        try:
            value = self.visit_expr(binding.value)
        except ShapeError:  # A rule may accept unknown sizes, but not ones that seem to differ.
            value = binding.value
        self._record(binding, self.rebind(binding, value))

    def visit_match_cast_(self, binding: MatchCast) -> None:
        actual = self.visit_expr(binding.value).struct_info
        for wanted, given, *_ in align(binding.struct_info, actual, ""):
            is_new = isinstance(wanted, ScalarVar) and not self.builder_.scope.is_defined(wanted)
            if is_new and given is not None:
                self.cast_values.setdefault(wanted, substitute_scalar(given, self.cast_values))  # type: ignore[arg-type]
        super().visit_match_cast_(binding)
        self._record(binding, self.visit_expr(binding.var), known=actual)

    def _record(self, binding: Binding, var: Var, known: StructInfo | None = None) -> None:
        sinfo = var.struct_info
        # Only tensors: an extent that is computed at run time may be the -1 of a reshape.
        if isinstance(sinfo, TensorStructInfo):
            named = self._named(sinfo, binding.var, getattr(known, "dims", None))
            if named is not sinfo:
                sinfo = named
                self.set_var_remap(binding.var.vid, self.builder_.match_cast(var, named))
        self.infos[binding.var.vid] = sinfo
        self.bindings[binding.var.vid] = binding

    def _named(self, sinfo: StructInfo, holder: Expr, known: Any = None) -> StructInfo:
        if isinstance(sinfo, TupleStructInfo):
            fields = [self._named(f, TupleGetItem(holder, i)) for i, f in enumerate(sinfo.fields)]
            is_same = keep_if_same(sinfo.fields, fields) is sinfo.fields
            return sinfo if is_same else TupleStructInfo(fields)
        if isinstance(sinfo, PrimStructInfo) and sinfo.value is None and sinfo.dtype == "int64":
            return PrimStructInfo(value=self._new_name(Source(holder, None)))
        if not isinstance(sinfo, (TensorStructInfo, ShapeStructInfo)) or sinfo.dims is None:
            return sinfo
        dims = [known[axis] if known and d is None else d for axis, d in enumerate(sinfo.dims)]
        dims = [self._new_name(Source(holder, a)) if d is None else d for a, d in enumerate(dims)]
        if keep_if_same(sinfo.dims, dims) is sinfo.dims:
            return sinfo
        if isinstance(sinfo, ShapeStructInfo):
            return ShapeStructInfo(dims)
        return TensorStructInfo(dims, sinfo.dtype, sinfo.vdevice)

    def _new_name(self, source: Source) -> ScalarVar:
        stem = root_of(source.holder).name_hint
        size = ScalarVar(stem + ("_value" if source.axis is None else f"_{source.axis}"), "int64")
        self.sources[size] = source
        return size


def root_of(holder: Any) -> Var:
    """The variable of which a source's holder is a field, or that it is."""
    while isinstance(holder, TupleGetItem):
        holder = holder.tuple_value
    return holder  # type: ignore[no-any-return]
