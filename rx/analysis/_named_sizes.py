"""Inference with a name for every unknown size, so that each shape is a formula in its sources."""

from __future__ import annotations

from typing import Any, NamedTuple

from rx.arith.nodes import PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    Expr,
    Function,
    Id,
    MatchCast,
    PrimStructInfo,
    Rewriter,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    align,
    keep_if_same,
    substitute_scalar,
)
from rx.ir import IRModule, ShapeError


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
