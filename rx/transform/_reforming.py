"""Holding tensors in another form than they were written in: another layout, or another dtype."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from rx.analysis import Aliases
from rx.core import (
    Binding,
    BlockBuilder,
    Call,
    DataflowVar,
    Expr,
    Id,
    MatchCast,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    has_open_annotation,
)
from rx.ir import IRModule, Op
from rx.transform._pass import StandardRewriter

# None is "as written". A tuple has a list of forms, or one form for all its fields.
Form: TypeAlias = Any


class Held(NamedTuple):
    value: Expr
    form: Form = None


class Reforming(StandardRewriter):
    """Lets a dataflow block's own variables change form. Other readers get the written form."""

    def __init__(self, mod: IRModule, aliases: Aliases) -> None:
        super().__init__(mod, aliases)
        self.reformed: dict[Id, Held] = {}

    def reform(self, binding: Binding, call: Call) -> Held | None:
        """An operator's call on operands of other forms, or None to leave it as written."""
        raise NotImplementedError

    def convert(self, tensor: Expr, source: Form, target: Form) -> Expr:
        """The call that takes a tensor from one form to another."""
        raise NotImplementedError

    def may_reform(self, binding: Binding) -> bool:
        """False for what is seen after the block, is checked by its annotation, or is written."""
        if type(binding.var) is not DataflowVar or self.aliases.touched_by(binding.var):
            return False
        return isinstance(binding, MatchCast) or not has_open_annotation(binding)

    def held(self, operand: Expr) -> Held:
        if isinstance(operand, Tuple):
            fields = [self.held(field) for field in operand.fields]
            forms = tuple_form([field.form for field in fields])
            return Held(self.builder_.normalize(Tuple([field.value for field in fields])), forms)
        if isinstance(operand, Var):
            return self.reformed.get(operand.vid) or Held(super().visit_var_(operand))
        return Held(operand)

    def operand(self, held: Held, form: Form = None) -> Expr:
        """A leaf that has the value in a form."""
        return self.builder_.normalize_operand(self._converted(held, form))

    def _converted(self, held: Held, form: Form) -> Expr:
        value, sinfo = held.value, held.value.struct_info
        if not isinstance(sinfo, TupleStructInfo):
            is_done = held.form == form or not isinstance(sinfo, TensorStructInfo)
            return value if is_done else self.convert(value, held.form, form)
        if all(each == form for each in leaf_forms(held.form)):
            return value
        indices = range(len(sinfo.fields))
        return Tuple([self.operand(self._field(held, index), form) for index in indices])

    def _field(self, held: Held, index: int) -> Held:
        source, form = held.value, field_form(held.form, index)
        if isinstance(source, Tuple):
            return Held(source.fields[index], form)
        return Held(self.builder_.emit(TupleGetItem(source, index)), form)

    def visit_var_(self, op: Var) -> Any:
        return self.operand(self.held(op)) if op.vid in self.reformed else super().visit_var_(op)

    def visit_var_binding_(self, binding: VarBinding) -> None:
        held = self._new_form(binding) if self.builder_.current_block_is_dataflow() else None
        if held is None:
            super().visit_var_binding_(binding)
        elif held.form is None:
            self.emit(binding, held.value)
        elif self.may_reform(binding):
            value = self.builder_.normalize(held.value)
            var = DataflowVar(binding.var.name_hint, value.struct_info, binding.var.span)
            self.builder_.append(VarBinding(var, value, binding.span))
            self.reformed[binding.var.vid] = Held(var, held.form)
        else:
            leaf = self.builder_.normalize_operand(held.value)
            self.emit(binding, self._converted(Held(leaf, held.form), None))

    def _new_form(self, binding: Binding) -> Held | None:
        value = binding.value
        if isinstance(value, Call):
            return self.reform(binding, value) if isinstance(value.op, Op) else None
        if isinstance(value, Var) and value.vid in self.reformed:
            return Held(self._converted(self.held(value), None))
        if isinstance(value, TupleGetItem) and (source := self.held(value.tuple_value)).form:
            form = field_form(source.form, value.index)
            return Held(TupleGetItem(source.value, value.index, value.span), form)
        return held if isinstance(value, Tuple) and (held := self.held(value)).form else None


def tuple_form(forms: list[Form]) -> Form:
    return forms if any(forms) else None


def field_form(form: Form, index: int) -> Form:
    return form[index] if isinstance(form, list) else form


def leaf_forms(form: Form) -> list[Form]:
    if not isinstance(form, list):
        return [form]
    return [leaf for field in form for leaf in leaf_forms(field)]


def tensors_of(held: Held) -> Iterator[Held]:
    """Each tensor in a value, with its form. Only its StructInfo is of use, unless it is a leaf."""
    value, sinfo = held.value, held.value.struct_info
    if isinstance(sinfo, TensorStructInfo):
        yield held
    elif isinstance(sinfo, TupleStructInfo):
        fields = value.fields if isinstance(value, Tuple) else [Var("_", f) for f in sinfo.fields]
        for index, field in enumerate(fields):
            yield from tensors_of(Held(field, field_form(held.form, index)))


def inferred_alone(call: Call, operands: Sequence[Expr], attrs: Any) -> StructInfo:
    """What a call would give with other operands, leaving no trace in the function."""
    builder = BlockBuilder()
    builder.begin_scope([Var("operand", operand.struct_info) for operand in operands])
    return builder.normalize(Call(call.op, operands, attrs, call.sinfo_args)).struct_info  # type: ignore[no-any-return]
