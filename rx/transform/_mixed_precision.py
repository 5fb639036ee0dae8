"""Computing products in float16, and holding in float16 what follows from them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rx import op
from rx._lazy import np
from rx.analysis import Aliases, uses
from rx.core import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowVar,
    Expr,
    Function,
    Id,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    operator_name,
)
from rx.ir import ArgumentError, DataType, IRModule, KindError, Op, Trait, UnknownNameError, suggest
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.rewrite import with_bindings
from rx.transform._pass import StandardModulePass, as_names, graph_functions, require_no_callers
from rx.transform._reforming import Form, Held, Reforming, tensors_of, tuple_form

_HALF, _SINGLE = DataType("float16"), DataType("float32")


@makes_pass
def ToMixedPrecision(
    out_dtype: str = "float32", fp16_input_names: Iterable[str] | None = None
) -> Pass:
    """In dataflow blocks, give float16 operands to products and convolutions of float32.

    They give their results in `out_dtype`. The parameters in `fp16_input_names` become float16.
    """
    if DataType(out_dtype) not in (_HALF, _SINGLE):
        raise ArgumentError(f'`out_dtype` must be "float32" or "float16", not {out_dtype!r}')
    names = set(as_names(fp16_input_names))

    def run(mod: IRModule, context: PassContext) -> IRModule:
        functions, aliases = graph_functions(mod), Aliases(mod.by_name)
        known = {param.name_hint for _, func in functions for param in func.params}
        for name in sorted(names - known):
            raise UnknownNameError(f"no function has a parameter `{name}`", suggest(name, known))
        for name, func in functions:
            mixer = _Mixer(mod, aliases, DataType(out_dtype), func)
            if mixer.narrow_params(names):
                require_no_callers(mod, name)
            mod[name] = mixer.rewrite(func)
        return mod

    return StandardModulePass(run, PassInfo(0, "ToMixedPrecision"))


class _Mixer(Reforming):
    """The one other form is float16, for a tensor that was written as float32."""

    def __init__(
        self, mod: IRModule, aliases: Aliases, out_dtype: DataType, func: Function
    ) -> None:
        super().__init__(mod, aliases)
        self._out_dtype, self._params = out_dtype, func.params

    def narrow_params(self, names: set[str]) -> bool:
        """Make some parameters float16, and say whether any was not."""
        for param in self._params:
            sinfo: Any = param.struct_info
            if param.name_hint not in names or _dtype(param) == _HALF:
                continue
            if _dtype(param) != _SINGLE:
                raise KindError(f"`{param}` cannot become float16, since it is {sinfo}")
            if self.aliases.touched_by(param):
                raise ArgumentError(f"`{param}` cannot become float16, since it is overwritten")
            narrow = Var(param.name_hint, op.Tensor("", param, sinfo).with_dtype(_HALF), param.span)
            self.replacements[param.vid] = narrow
            self.reformed[param.vid] = Held(narrow, _HALF)
        return bool(self.reformed)

    def convert(self, tensor: Expr, source: Form, target: Form) -> Expr:
        """A cast, whatever the `source`."""
        return op.astype(tensor, target or _SINGLE)

    def visit_dataflow_block_(self, block: BindingBlock) -> BindingBlock:
        multiplied: set[Id] = set()
        read: set[Id] = set()
        for binding in block.bindings:
            readers = multiplied if _is_product(binding.value) else read
            readers.update(var.vid for var in uses(binding.value))
        outer, only_multiplied = dict(self.reformed), multiplied - read
        self.builder_.begin_block(dataflow=True)
        # What only products read is cast for them all, as soon as it has its value.
        for param in self._params:
            if param.vid in only_multiplied:
                self._narrow(param)
        for binding in block.bindings:
            self.visit_binding(binding)
            if binding.var.vid in only_multiplied and type(binding.var) is DataflowVar:
                self._narrow(binding.var)
        self.reformed = outer
        return with_bindings(block, self.builder_.end_block().bindings)

    def _narrow(self, var: Var) -> None:
        if _dtype(var) == _SINGLE and not self.aliases.touched_by(var):
            self.reformed[var.vid] = Held(self.operand(self.held(var), _HALF), _HALF)

    def reform(self, binding: Binding, call: Call) -> Held | None:
        if call.op is Op.get("relax.wrap_param") and _dtype(call.args[0]) == _HALF:
            is_widened = _dtype(call) == _SINGLE and not self.aliases.touched_by(call)
            is_widened = is_widened and self.may_reform(binding)
            return Held(self.operand(self.held(call.args[0])), _HALF) if is_widened else None
        operands = [self.held(arg) for arg in call.args]
        is_product, attrs = _is_product(call), call.attrs
        if not (is_product or (_follows(call) and _are_narrow(operands))):
            return None
        if is_product and attrs and "out_dtype" in attrs:
            attrs = {**attrs, "out_dtype": self._out_dtype}
        narrow = [self.operand(operand, _HALF) for operand in operands]
        value = self.builder_.normalize(Call(call.op, narrow, attrs, call.sinfo_args, call.span))
        form = _narrowed(call.struct_info, value.struct_info)
        if is_product and form is None and self.may_reform(binding):
            return Held(op.astype(self.builder_.emit(value), _HALF), _HALF)
        return Held(value, form)


def _dtype(value: Expr) -> DataType | None:
    return value.struct_info.dtype if isinstance(value.struct_info, TensorStructInfo) else None


def _is_product(value: Any) -> bool:
    """Whether it is a product or a convolution of float32, whose constants float16 can hold."""
    if not (operator_name(value) and _dtype(value) == _SINGLE):
        return False
    tensors = (tensor.value for arg in value.args for tensor in tensors_of(Held(arg)))
    return (
        value.op.has_trait(Trait.PRODUCT | Trait.ON_BLAS)
        and not _follows(value)
        and all(
            _fits(tensor) if isinstance(tensor, Constant) else _dtype(tensor) == _SINGLE
            for tensor in tensors
        )
    )


def _follows(call: Any) -> bool:
    """Whether it is element-wise, moves elements, or works on small windows of an image."""
    operator, definition = call.op, op.definition_of(call.op)
    if definition is None or operator.has_trait(Trait.ALIAS):
        return False
    is_windowed = operator.has_trait(Trait.NAMES_AXES) and "layout" in (call.attrs or ())
    return bool(definition.scalar) or is_windowed or operator.has_trait(Trait.VIEW | Trait.JOINS)


def _are_narrow(operands: list[Held]) -> bool:
    """Whether some tensors are held in float16, and the rest are constants that can be."""
    tensors = [tensor for operand in operands for tensor in tensors_of(operand)]
    wide = [tensor.value for tensor in tensors if tensor.form is None]
    return len(wide) < len(tensors) and all(isinstance(x, Constant) and _fits(x) for x in wide)


def _fits(constant: Constant) -> bool:
    """Whether float16 has the range for the largest element. An epsilon must not become 0."""
    if _dtype(constant) != _SINGLE:
        return False
    sizes, limits = np.abs(constant.data.numpy()), np.finfo(np.float16)
    largest = float(np.max(sizes, initial=0, where=np.isfinite(sizes)))
    return largest == 0 or float(limits.smallest_normal) <= largest <= float(limits.max)


def _narrowed(before: Any, after: StructInfo) -> Form:
    if isinstance(after, TupleStructInfo):
        return tuple_form(list(map(_narrowed, before.fields, after.fields)))
    return _HALF if isinstance(after, TensorStructInfo) and before.dtype != after.dtype else None
