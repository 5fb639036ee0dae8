"""Stating each dynamic tensor's shape with `with_shape`, as the operators' rules give it."""

from __future__ import annotations

from typing import Any

from rx.analysis import NamedSizes, Source, root_of
from rx.arith import Dim, normal_form, variables_in
from rx.arith.nodes import IntImm, PrimExpr
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    BindingBlock,
    DataflowVar,
    Expr,
    Function,
    Id,
    PrimValue,
    Rewriter,
    ShapeExpr,
    TensorStructInfo,
    TupleGetItem,
    Var,
    VarBinding,
    call_operator,
)
from rx.ir import IRModule, post_order
from rx.ir.transform import PassInfo, makes_pass
from rx.op import from_extents, get_extent, value_of, with_shape
from rx.transform._outline_shape_computation import calls
from rx.transform._pass import FunctionPass, StandardFunctionPass

_OPERATOR_OF_NODE = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "FloorDiv": "floor_divide",
    "FloorMod": "floor_mod",
    "Min": "minimum",
    "Max": "maximum",
}


@makes_pass
def AnnotateShapes() -> FunctionPass:
    """Pass each tensor of dynamic shape through `with_shape` and `value_of`, ready to outline."""

    def annotate(func: Function, mod: IRModule, _: object) -> Any:
        return _Annotator(NamedSizes(func, mod), mod).visit_expr(func)

    return StandardFunctionPass(annotate, PassInfo(0, "AnnotateShapes"))


class _Annotator(Rewriter):
    def __init__(self, sizes: NamedSizes, mod: IRModule) -> None:
        super().__init__(mod)
        self._sizes = sizes
        self._annotated = {
            getattr(b.value.args[0], "vid", None)  # type: ignore[attr-defined]
            for b in sizes.bindings.values()
            if calls(b.value, "with_shape")
        }
        self._sources = {size: [source] for size, source in sizes.sources.items()}
        # Both are of the current block: its variables, and the shapes and sizes computed in it.
        self._local: set[Id] = set()
        self._computed: dict[Any, Expr] = {}

    def visit_binding_block(self, block: BindingBlock) -> Any:
        outer = self._local, self._computed
        self._local, self._computed = set(), {}
        result = super().visit_binding_block(block)
        self._local, self._computed = outer
        return result

    def visit_binding(self, binding: Binding) -> None:
        super().visit_binding(binding)
        vid, sinfo = binding.var.vid, binding.var.struct_info
        self._local.add(vid)
        if not isinstance(sinfo, TensorStructInfo) or vid in self._annotated:
            return
        is_static = sinfo.dims is not None and all(isinstance(d, IntImm) for d in sinfo.dims)
        root = root_of(binding.value) if isinstance(binding.value, TupleGetItem) else None
        is_input = isinstance(root, Var) and root.vid not in self._sizes.bindings
        if is_static or is_input or calls(binding.value, "value_of"):
            return
        var, builder = self.visit_expr(binding.var), self.builder_
        pair = builder.emit(with_shape(var, self._shape(binding.var)), f"{var.name_hint}_shaped")
        value = builder.normalize(value_of(pair))
        checked = type(var)(f"{var.name_hint}_value", value.struct_info)
        builder.emit_normalized(VarBinding(checked, value))
        self.set_var_remap(vid, checked)

    def _shape(self, var: Var) -> Expr:
        dims = self._sizes.infos[var.vid]._all_dims()  # type: ignore[attr-defined]
        if dims is None:
            return self._shape_of(var)
        needed = [size for dim in dims for size in variables_in(dim) if size in self._sources]
        if not needed:
            return ShapeExpr(dims)
        for axis, dim in enumerate(dims):
            if isinstance(dim, ScalarVar) and dim in self._sources:
                self._sources[dim].append(Source(var, axis))
        key = _key(dims)
        if key not in self._computed:
            self._computed[key] = self._computed_shape(var, dims, list(map(self._source, needed)))
        return self._computed[key]

    def _computed_shape(self, var: Var, dims: Any, sources: list[Source | None]) -> Expr:
        if any(source is None for source in sources):
            return self._shape_of(var)
        holder = sources[0].holder  # type: ignore[union-attr]
        held = self._sizes.infos[holder.vid] if isinstance(holder, Var) else None
        if isinstance(held, TensorStructInfo) and _key(held.dims) == _key(dims):
            return self._shape_of(holder)
        return self.builder_.emit(from_extents(*map(self._extent, dims)), "shape")

    def _source(self, size: ScalarVar) -> Source | None:
        """The earliest place in scope to read a size. Outlining follows it to that value."""
        for source in self._sources[size]:
            root = root_of(source.holder)
            if root.vid in self._local or not isinstance(root, DataflowVar):
                return source
        return None

    def _shape_of(self, holder: Expr) -> Expr:
        if holder not in self._computed:
            shape = self.visit_expr(holder)
            if isinstance(shape.struct_info, TensorStructInfo):
                shape = self.builder_.emit(call_operator("shape_of", shape), "shape")
            self._computed[holder] = shape
        return self._computed[holder]

    def _extent(self, dim: PrimExpr) -> Expr:
        """A dimension as scalar operations on the extents of its sources."""

        def operands(node: Any) -> tuple[PrimExpr, ...]:
            is_open = any(size in self._sources for size in variables_in(node))
            return (node.a, node.b) if is_open and not isinstance(node, ScalarVar) else ()

        done: dict[int, Expr] = {}
        for node in post_order(dim, operands):
            if parts := [done[id(part)] for part in operands(node)]:
                value = call_operator(_OPERATOR_OF_NODE[type(node).__name__], *parts)
            elif isinstance(node, ScalarVar) and node in self._sources:
                holder, axis = self._source(node)  # type: ignore[misc]
                value = (
                    self.visit_expr(holder)
                    if axis is None
                    else get_extent(self._shape_of(holder), axis)
                )
            else:
                done[id(node)] = PrimValue(node)
                continue
            key = normal_form(node)
            if key not in self._computed:
                self._computed[key] = self.builder_.emit(value, "extent")
            done[id(node)] = self._computed[key]
        return done[id(dim)]


def _key(dims: Any) -> tuple[Dim, ...]:
    return tuple(map(normal_form, dims))
