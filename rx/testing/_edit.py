"""Rebuilding a module with some of it left out or changed, and inferring all the rest afresh."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rx.analysis import bindings_in, call_groups, referenced_names, uses
from rx.arith.nodes import PrimExpr
from rx.core import (
    Binding,
    BindingBlock,
    BlockBuilder,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    Id,
    If,
    MatchCast,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    bindings_of,
    has_open_annotation,
    is_void,
    map_struct_info,
)
from rx.ir import GlobalVar, IRModule, WellFormedError


def remade(expr: Expr, leaf: Callable[[Any], Any], scalar: Callable[[PrimExpr], Any]) -> Any:
    """A value without nested scopes, made from other leaves and scalars, and yet to be inferred."""

    def part(expr: Expr) -> Any:
        return remade(expr, leaf, scalar)

    if isinstance(expr, Call):
        declared = [map_struct_info(sinfo, scalar, leaf) for sinfo in expr.sinfo_args]
        return Call(part(expr.op), map(part, expr.args), expr.attrs, declared)
    if isinstance(expr, Tuple):
        return Tuple(map(part, expr.fields))
    if isinstance(expr, TupleGetItem):
        return TupleGetItem(part(expr.tuple_value), expr.index)
    if isinstance(expr, ShapeExpr):
        return ShapeExpr(map(scalar, expr.values))
    return PrimValue(scalar(expr.value)) if isinstance(expr, PrimValue) else leaf(expr)


def _same(part: Any) -> Any:
    return part


@dataclass
class Edit:
    """What to change. All of it is in terms of the module as it was."""

    # Bindings to leave out. Where one is still read, a new parameter stands in for it...
    removed: Collection[Id] = ()
    # ... unless this is set and it has an operand of its own kind.
    bypasses: bool = False
    # Whether values that lose their last reader become results, in place of those that are removed.
    exposes: bool = False
    values: Mapping[Id, Expr] = field(default_factory=dict)  # For a binding: a value, or an arm.
    aliases: Mapping[Id, Expr] = field(default_factory=dict)  # For a binding or a parameter.
    retyped: Mapping[Id, StructInfo] = field(default_factory=dict)  # For a parameter.
    results: Mapping[str, Expr] = field(default_factory=dict)  # For a function.
    unused: Collection[Id] = ()  # Parameters to leave out, along with their arguments.
    scalar: Callable[[PrimExpr], Any] = _same
    constant: Callable[[Constant], Expr] = _same
    keeps_dataflow: bool = True

    def __call__(self, module: IRModule) -> IRModule:
        builder = BlockBuilder(module)
        called = called_names(module)
        for group in call_groups(module):
            for name in group:
                rebuilder = _Rebuilder(self, module, builder, is_called=name in called)
                with builder.activated():
                    builder.module[name] = rebuilder.outermost(name)
        return builder.module


def called_names(module: IRModule) -> set[str]:
    return {name for func in module.by_name.values() for name in referenced_names(func)}


class _Rebuilder:
    def __init__(self, edit: Edit, old: IRModule, builder: BlockBuilder, is_called: bool) -> None:
        self._edit, self._old, self._builder, self._is_called = edit, old, builder, is_called
        self._new: dict[Id, Expr] = {}
        self._stand_ins: list[Var] = []
        self._escaping: set[Id] = set()

    def outermost(self, name: str) -> Function:
        func = self._old[name]
        result = self._edit.results.get(name, func.body.body)
        if self._edit.exposes and not self._is_called:
            fields = list(self._loose_ends(func))
            result = fields[0] if len(fields) == 1 else Tuple(fields)
        self._escaping = {var.vid for var in uses(result)}
        new = self._function(func, result)
        params = [*new.params, *self._stand_ins]
        if "num_input" in new.attrs:
            inputs = func.params[: int(new.attrs["num_input"])]
            new = new.with_attr("num_input", len(self._kept(inputs)))
        return Function(params, new.body, new.ret_struct_info, new.is_pure, new.attrs)

    def _loose_ends(self, func: Function) -> Iterator[Var]:
        removed, result = self._edit.removed, func.body.body
        kept = [b for b in bindings_of(func.body) if b.var.vid not in removed]
        read = {var.vid for b in kept for var in uses(b.value)}
        was_read = {var.vid for b in bindings_in(func) for var in uses(b.value)}
        wanted = (was_read - read) | {var.vid for var in uses(result)}
        return (b.var for b in kept if b.var.vid in wanted and not is_void(b.var.struct_info))

    def _kept(self, params: Sequence[Var]) -> list[Var]:
        edit = self._edit
        return [p for p in params if p.vid not in edit.unused and p.vid not in edit.aliases]

    def _function(self, func: Function, result: Expr) -> Function:
        params = []
        for old in self._kept(func.params):
            sinfo = self._edit.retyped.get(old.vid) or self._struct_info(old.struct_info)
            params.append(Var(old.vid, sinfo))
            self._new[old.vid] = params[-1]
        self._builder.scope.enter(params)
        body = self._sequence(func.body, result)
        self._builder.scope.leave()
        edited = Function(params, body, None, func.is_pure, func.attrs)
        return edited if result is func.body.body else edited.without_attr("output_names")

    def _sequence(self, seq: SeqExpr, result: Expr) -> SeqExpr:
        self._builder.scope.enter()
        blocks = self._blocks(seq)
        self._builder.begin_block()
        body = self._builder.normalize_operand(self._value(result))
        return self._builder.end_sequence([*blocks, self._builder.end_block()], body)

    def _blocks(self, seq: SeqExpr) -> list[BindingBlock]:
        blocks = []
        for block in seq.blocks:
            is_dataflow = isinstance(block, DataflowBlock) and self._edit.keeps_dataflow
            self._builder.begin_block(is_dataflow)
            outputs = self._bypassed_outputs(block) if is_dataflow else ()
            for binding in block.bindings:
                vid = binding.var.vid
                is_local = is_dataflow and isinstance(binding.var, DataflowVar)
                self._binding(binding, is_local and not (vid in outputs or vid in self._escaping))
            blocks.append(self._builder.end_block())
        return blocks

    def _bypassed_outputs(self, block: BindingBlock) -> set[Id]:
        """The variables that must outlive a block, since they stand for its outputs."""
        outputs = {b.var.vid for b in block.bindings if not isinstance(b.var, DataflowVar)}
        for binding in reversed(block.bindings):
            is_output = binding.var.vid in outputs or binding.var.vid in self._escaping
            if is_output and (alias := self._alias(binding)) is not None:
                outputs.update(var.vid for var in uses(alias))
        return outputs

    def _alias(self, binding: Binding) -> Expr | None:
        edit, var, value = self._edit, binding.var, binding.value
        if var.vid in edit.removed and edit.bypasses and not isinstance(value, (If, Function)):
            return next((v for v in uses(value) if v.struct_info == var.struct_info), None)
        return edit.aliases.get(var.vid)

    def _binding(self, binding: Binding, is_local: bool) -> None:
        old, builder = binding.var, self._builder
        if (alias := self._alias(binding)) is not None:
            self._new[old.vid] = self._value(alias)
        if alias is not None or old.vid in self._edit.removed:
            return
        kind, value = (
            DataflowVar if is_local else Var,
            self._edit.values.get(old.vid, binding.value),
        )
        if isinstance(value, Function):
            self._new[old.vid] = kind(old.vid, self._struct_info(old.struct_info))  # It may recur.
        value = self._bound_value(value)
        is_stated = isinstance(binding, MatchCast) or has_open_annotation(binding)
        sinfo = self._struct_info(old.struct_info) if is_stated else value.struct_info
        var = self._new[old.vid] = kind(old.vid, sinfo)
        is_cast = isinstance(binding, MatchCast)
        builder.append(MatchCast(var, value, sinfo) if is_cast else VarBinding(var, value))

    def _bound_value(self, value: Expr) -> Expr:
        if isinstance(value, Function):
            return self._function(value, value.body.body)
        if isinstance(value, If):
            arms = (self._sequence(a, a.body) for a in (value.true_branch, value.false_branch))
            return self._builder.make_if(self._value(value.cond), *arms)
        if isinstance(value, SeqExpr):  # An arm, which `end_sequence` splices in.
            return self._sequence(value, value.body)
        if isinstance(value, Call) and isinstance(value.op, GlobalVar) and self._edit.unused:
            params = getattr(self._old[value.op], "params", ())
            gone = {i for i, p in enumerate(params) if getattr(p, "vid", 0) in self._edit.unused}
            value = value._replace(args=tuple(a for i, a in enumerate(value.args) if i not in gone))
        return self._builder.normalize(self._value(value))  # type: ignore[no-any-return]

    def _value(self, expr: Expr) -> Any:
        return remade(expr, self._leaf, self._edit.scalar)

    def _leaf(self, leaf: Expr) -> Expr:
        if isinstance(leaf, GlobalVar):
            return self._builder.module.get_global_var(leaf.name_hint)
        if isinstance(leaf, Constant):
            return self._edit.constant(leaf)
        if not isinstance(leaf, Var):
            return leaf
        if leaf.vid not in self._new:
            alias = self._edit.aliases.get(leaf.vid)
            self._new[leaf.vid] = self._stand_in(leaf) if alias is None else self._value(alias)
        return self._new[leaf.vid]

    def _stand_in(self, var: Var) -> Var:
        if self._is_called:
            raise WellFormedError(f"no caller would give `{var.name_hint}`")
        self._stand_ins.append(Var(var.vid, self._struct_info(var.struct_info)))
        return self._stand_ins[-1]

    def _struct_info(self, sinfo: StructInfo) -> StructInfo:
        return map_struct_info(sinfo, self._edit.scalar, self._leaf)
