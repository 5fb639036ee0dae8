"""Replacing kernels by ones for other layouts, and dropping the transforms between those."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rx import op, te
from rx.analysis import Aliases, known_dims
from rx.arith import Analyzer, to_expr
from rx.arith.nodes import Range
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    Call,
    Expr,
    Function,
    Rewriter,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    known_struct_info,
    operator_name,
)
from rx.ir import ArgumentError, IRModule, KindError, UnsupportedError, count
from rx.ir.transform import Pass, PassInfo, makes_pass
from rx.rewrite import canonicalize, eliminate_common_subexpr, without_unused
from rx.tir import IndexMap, PrimFunc
from rx.transform._pass import StandardFunctionPass, StandardRewriter, is_visible

_OPERATOR_NAME = "operator_name"
_REMOVE_PAD = "remove_pad"

Separators = Mapping[str, Sequence[Sequence[int] | None] | None]
_TRANSFORM = "relax.layout_transform"


@makes_pass
def AlterOpImpl(
    op_impl_map: Mapping[str, PrimFunc],
    op_buffer_transforms: Mapping[str, Sequence[IndexMap | Callable[..., Any] | None]],
    op_buffer_axis_separators: Separators | None = None,
    op_buffer_input_axis_separators: Separators | None = None,
) -> Pass:
    """Replace each `call_tir` of a kernel whose "operator_name" is a key of `op_impl_map`.

    The other mappings have an entry for each input and then each output of the new kernel: the
    index map that gives its layout, and the separators for `R.layout_transform`. Where a map pads,
    the kernel must not let the padding reach its real results.
    """
    tables = op_buffer_transforms, op_buffer_axis_separators, op_buffer_input_axis_separators
    for name in {name for table in tables for name in table or ()} - op_impl_map.keys():
        raise ArgumentError(f"{name!r} has layouts, but no kernel in `op_impl_map`")
    replacements = {}
    for name, kernel in op_impl_map.items():
        if not isinstance(kernel, PrimFunc):
            raise KindError(f"the kernel for {name!r} is a {type(kernel).__name__}, no PrimFunc")
        columns = [(table or {}).get(name) or () for table in tables]
        private = kernel.without_attr("global_symbol").with_attr(_OPERATOR_NAME, name)
        replacements[name] = private, columns
    return StandardFunctionPass(
        lambda func, mod, _: _Alterer(mod, replacements).rewrite(func), PassInfo(0, "AlterOpImpl")
    )


def _kernel_kind(call: Any, mod: IRModule) -> str:
    """The "operator_name" of the kernel that a value calls, or ""."""
    if not operator_name(call).startswith("relax.call_tir"):
        return ""
    kernel = mod.by_name.get(call.args[0].name_hint)
    return str(kernel.attrs.get(_OPERATOR_NAME, "")) if isinstance(kernel, PrimFunc) else ""


class _Buffer(NamedTuple):
    """How the new kernel wants one tensor."""

    index_map: Any
    separators: Sequence[int] | None
    input_separators: Sequence[int] | None

    def moved(self, tensor: Expr) -> Expr:
        if self.index_map is None or getattr(tensor.struct_info, "ndim", None) == 0:
            return tensor
        return op.layout_transform(tensor, self.index_map, None, *self[1:])


class _Alterer(Rewriter):
    def __init__(self, mod: IRModule, replacements: Mapping[str, Any]) -> None:
        super().__init__(mod)
        self.mod, self._kernels = mod, replacements

    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if (name := _kernel_kind(call, self.mod)) not in self._kernels:
            return call
        if operator_name(call) != "relax.call_tir":
            raise UnsupportedError(f"cannot replace {name!r} in {op.display_name(call.op)}")
        builder, (kernel, columns), result = self.builder_, self._kernels[name], call.struct_info
        inputs = call.args[1].fields
        outputs: Any = result.fields if isinstance(result, TupleStructInfo) else [result]
        buffers = _buffers(name, columns, len(inputs) + len(outputs))
        inputs = [
            builder.normalize_operand(b.moved(x)) for b, x in zip(buffers, inputs, strict=False)
        ]
        pairs = list(zip(buffers[len(inputs) :], outputs, strict=True))
        moved: Any = [
            known_struct_info(buffer.moved(Var("output", sinfo))) for buffer, sinfo in pairs
        ]
        callee = builder.add_func(kernel, f"{name.replace('.', '_')}_replacement")
        is_tuple = isinstance(result, TupleStructInfo)
        declared = TupleStructInfo(moved) if is_tuple else moved[0]
        altered = Call(
            call.op, [callee, Tuple(inputs), *call.args[2:]], None, [declared], call.span
        )
        if not is_tuple:
            return self._moved_back(builder.normalize(altered), *pairs[0])
        results = builder.emit(altered)
        fields = (self._moved_back(builder.normalize(results[i]), *x) for i, x in enumerate(pairs))
        return Tuple([builder.normalize_operand(field) for field in fields])

    def _moved_back(self, tensor: Expr, buffer: _Buffer, sinfo: TensorStructInfo) -> Expr:
        forward: Any = buffer.moved(Var("output", sinfo))
        if isinstance(forward, Var):
            return tensor
        inverse, _ = forward.attrs.index_map.non_surjective_inverse(sinfo.dims)
        padded = self.builder_.normalize(buffer._replace(index_map=inverse).moved(tensor))
        lengths = list(zip(known_dims(padded.struct_info), known_dims(sinfo), strict=True))  # type: ignore[arg-type]
        facts = self.builder_.scope.facts
        if all(facts.proves_equal(has, wanted) for has, wanted in lengths):
            return padded  # type: ignore[no-any-return]
        cropping = self.builder_.add_func(_cropping(sinfo.ndim, sinfo.dtype), _REMOVE_PAD)
        return op.call_tir(cropping, [self.builder_.emit(padded)], sinfo)


def _buffers(name: str, columns: Sequence[Sequence[Any]], tensors: int) -> list[_Buffer]:
    for column in columns:
        if len(column) not in (0, tensors):
            raise ArgumentError(
                f"{name!r} has {count(tensors, 'tensor')}, but a list for it has {len(column)}",
                "give an entry for each input, and then for each output",
            )
    return list(map(_Buffer, *(column or [None] * tensors for column in columns)))


def _cropping(rank: int, dtype: str) -> PrimFunc:
    """The kernel that copies as much of a tensor as its output holds."""
    before, after = ([ScalarVar(f"{x}{axis}", "int64") for axis in range(rank)] for x in "pi")
    source = te.placeholder(before, dtype, "input")
    output = te.compute(after, lambda *index: source[index], "output")
    kernel = te.create_prim_func([source, output])
    return kernel.without_attr("global_symbol").with_attr(_OPERATOR_NAME, _REMOVE_PAD)


@makes_pass
def OptimizeLayoutTransform() -> Pass:
    """Remove each pair of `R.layout_transform`s that is proved to put every element back.

    Between two kernels of `AlterOpImpl`, padding that is removed and added again stays in place.
    """

    def optimize(func: Function, mod: IRModule, aliases: Aliases) -> Function:
        shorter = _RoundTrips.apply(func, mod, aliases)
        if shorter is func:
            return func
        shorter = eliminate_common_subexpr(canonicalize(shorter, mod), aliases, mod)
        return without_unused(canonicalize(shorter, mod), aliases)

    return StandardFunctionPass(optimize, PassInfo(0, "OptimizeLayoutTransform"))


class _RoundTrips(StandardRewriter):
    def new_value(self, binding: Binding) -> Any:
        call = super().new_value(binding)
        if operator_name(call) == _TRANSFORM and not self.aliases.touched_by(binding.var):
            return self._origin(call, self._definition(call.args[0])) or call
        if operator_name(call) == "relax.call_tir" and _kernel_kind(call, self.mod):
            inputs = [self._still_padded(tensor) or tensor for tensor in call.args[1].fields]
            if not all(map(Expr.same_as, inputs, call.args[1].fields)):
                operands = [call.args[0], Tuple(inputs), *call.args[2:]]
                return Call(call.op, operands, call.attrs, call.sinfo_args, call.span)
        return call

    def _definition(self, tensor: Expr) -> Any:
        """The call that gives a tensor, if computing it here would give the same."""
        while (value := self.lookup_binding(tensor)) is not None:
            if self.aliases.touched_by(tensor) or self.aliases.touched_by(value):
                break
            if isinstance(value, Call):
                return value
            tensor = value
        return None

    def _still_padded(self, tensor: Expr) -> Expr | None:
        """What has the same elements as a padded tensor, but for any values in the padding."""
        back = self._definition(tensor)
        if operator_name(back) != _TRANSFORM or back.attrs.get("pad_value") is not None:
            return None
        cropping = self._definition(back.args[0])
        if _kernel_kind(cropping, self.mod) != _REMOVE_PAD:
            return None
        return self._origin(back, self._definition(cropping.args[1].fields[0]))

    def _origin(self, back: Any, there: Any) -> Expr | None:
        """The operand of `there`, if `back` returns each of its elements to its place."""
        if operator_name(there) != _TRANSFORM or not is_visible(
            self.builder_, source := there.args[0]
        ):
            return None
        dims = known_dims(source.struct_info)
        if dims is None or dims != known_dims(self.builder_.normalize(back).struct_info):
            return None
        first, analyzer = there.attrs.index_map, Analyzer()
        for index, dim in zip(first.initial_indices, dims, strict=True):
            analyzer.bind(index, Range(to_expr(dim)))
        final = back.attrs.index_map.map_indices(first.final_indices)
        pairs = zip(first.initial_indices, final, strict=True)
        return source if all(analyzer.can_prove(old == new) for old, new in pairs) else None
