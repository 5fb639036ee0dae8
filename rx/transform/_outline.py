"""Moving groups of bindings into functions of their own, which the fusion passes share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from rx.analysis import (
    Aliases,
    free_symbolic_vars,
    mentioned_symbolic_vars,
    needs,
    prerequisites,
    shape_vars_in,
    uses,
)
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
    PrimValue,
    SeqExpr,
    ShapeExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    copy_with_new_vars,
    has_open_annotation,
)
from rx.ir import (
    GlobalVar,
    IRModule,
    Op,
    SequentialSpan,
    Steps,
    WellFormedError,
    set_field,
    trampoline,
)
from rx.rewrite import map_blocks, with_parts
from rx.runtime import origins_of
from rx.transform._pass import graph_functions

_KERNEL_CALLS = ("relax.call_tir", "relax.call_tir_inplace")


class Group(NamedTuple):
    """Bindings of a block, by position in rising order, and the attributes of their function."""

    positions: Sequence[int]
    attrs: Mapping[str, Any]


Partition: TypeAlias = Callable[[Function, Sequence[Binding]], Iterable[Group]]


class DisjointSets:
    """The positions of a block, in sets that can be merged. Each set is named by its root."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))
        self.sizes = [1] * count

    def root(self, position: int) -> int:
        parents = self._parents
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    def merge(self, position: int, into: int) -> None:
        source, target = self.root(position), self.root(into)
        if source != target:
            self._parents[source] = target
            self.sizes[target] += self.sizes[source]

    def members(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for position in range(len(self._parents)):
            found.setdefault(self.root(position), []).append(position)
        return found


def kernel_called_by(value: Any) -> GlobalVar | None:
    """The kernel of a `call_tir` or `call_tir_inplace`."""
    is_operator = isinstance(value, Call) and type(value.op) is Op
    return value.args[0] if is_operator and value.op.name in _KERNEL_CALLS else None


def movable(bindings: Sequence[Binding]) -> list[bool]:
    """Whether each can be outlined. A call would lose the link to a shape held in a variable."""
    is_linked = cache(lambda var: bool(shape_vars_in(var.struct_info)))
    return [
        isinstance(b, VarBinding)
        and not has_open_annotation(b)
        and not any(map(is_linked, (b.var, *uses(b.value))))
        for b in bindings
    ]


def unfused_functions(mod: IRModule) -> list[str]:
    """The names of the graph-level functions that are not themselves a result of fusion."""
    return [
        name
        for name, func in graph_functions(mod)
        if not any(func.attrs.get(key) for key in ("Primitive", "Composite", "Codegen"))
    ]


def outline_groups(
    mod: IRModule, names: Iterable[str], partition: Partition, lift_constants: bool = True
) -> IRModule:
    """In the dataflow blocks of the named functions, replace each group by a call."""
    builder, aliases = BlockBuilder(mod), Aliases(mod.by_name)
    for name in names:
        func = mod[name]

        def outlined(block: BindingBlock, func: Function = func) -> BindingBlock:
            is_dataflow = isinstance(block, DataflowBlock)
            groups = list(partition(func, block.bindings)) if is_dataflow else []
            if not groups:
                return block
            bindings = _with_calls(builder, block.bindings, groups, aliases, lift_constants)
            return DataflowBlock(bindings, block.span)

        builder.get()[name] = map_blocks(func, lambda blocks: list(map(outlined, blocks)))
    return builder.get()


def _with_calls(
    builder: BlockBuilder,
    bindings: Sequence[Binding],
    groups: list[Group],
    aliases: Aliases,
    lift_constants: bool,
) -> Iterator[Binding]:
    group_at = {position: group for group in groups for position in group.positions}
    owner = {bindings[position].var.vid: group for position, group in group_at.items()}
    # The outputs of a group are those of the block, then the others in order of first use.
    exported = [b.var for b in bindings if not isinstance(b.var, DataflowVar)]
    for position, binding in enumerate(bindings):
        exported += (v for v in needs(binding) if owner.get(v.vid) is not group_at.get(position))
    outputs: dict[int, dict[Id, None]] = {id(group): {} for group in groups}
    for var in exported:
        if var.vid in owner:
            outputs[id(owner[var.vid])][var.vid] = None

    for position in _schedule(bindings, group_at, aliases):
        group = group_at.get(position)
        if group is None:
            yield bindings[position]
            continue
        members = [bindings[member] for member in group.positions]
        if outputs[id(group)]:
            outline = _Outline(members, list(outputs[id(group)]), lift_constants)
            yield from outline.call_site(builder, group.attrs)
        else:  # Nothing reads it, but it may write or check.
            yield from members


def _schedule(
    bindings: Sequence[Binding], group_at: dict[int, Group], aliases: Aliases
) -> list[int]:
    """The first position of each group and of each lone binding, after all that it needs."""
    earlier = prerequisites(bindings, aliases)
    order: list[int] = []
    is_finished: dict[int, bool] = {}

    def members(position: int) -> Sequence[int]:
        return group_at[position].positions if position in group_at else (position,)

    def visit(first: int) -> Steps[None]:
        is_finished[first] = False
        for needed in (members(other)[0] for member in members(first) for other in earlier[member]):
            if needed not in is_finished:
                yield visit(needed)
            elif needed != first and not is_finished[needed]:
                a, b = (bindings[members(position)[-1]].var for position in (needed, first))
                raise WellFormedError(
                    f"A cyclic dependency detected: `{a}` and `{b}` are computed apart, "
                    "but each needs a value from the other's group",
                    "have the pattern's `check` refuse a match whose inner values are used outside",
                )
        is_finished[first] = True
        order.append(first)

    for position in range(len(bindings)):
        if members(position)[0] not in is_finished:
            trampoline(visit(position))
    return order


class _Input(NamedTuple):
    argument: Expr
    parameter: Var


class _Outline:
    """The function for one group, and the bindings that take the group's place."""

    def __init__(self, members: list[Binding], outputs: list[Id], lift_constants: bool) -> None:
        self._members = members
        self._outputs = {vid: index for index, vid in enumerate(outputs)}
        self._lift_constants = lift_constants
        self._inside: dict[Id, Var] = {}
        # By outer value and then by field, since a tuple's fields stand together in its place.
        self._inputs: dict[object, dict[int | None, _Input]] = {}
        self._lifted_literals = 0
        self._body: list[Binding] = []

        plain = (b.value for b in members if not isinstance(b.value, TupleGetItem))
        self._used_whole = {var.vid for value in plain for var in uses(value)}
        for binding in members:
            self._add(binding)

    def _add(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        if isinstance(value, TupleGetItem) and self._is_taken_apart(source := value.tuple_value):
            name = f"{source.name_hint}_{value.index}"
            self._inside[var.vid] = self._parameter(source.vid, value.index, value, name)
            return
        kind = Var if var.vid in self._outputs else DataflowVar
        self._inside[var.vid] = kind(var.vid, var.struct_info, var.span)
        self._body.append(VarBinding(self._inside[var.vid], self._moved(value), binding.span))

    def _is_taken_apart(self, source: Expr) -> TypeGuard[Var]:
        """Whether it is a tuple from outside of which only fields are used, and so passed."""
        return isinstance(source, Var) and not (
            source.vid in self._inside or source.vid in self._used_whole
        )

    def _moved(self, expr: Any) -> Any:
        """The expression in terms of the function's own variables."""
        if isinstance(expr, Call):
            # A kernel's `tir_vars` stay as they are written, and do not become a parameter.
            inputs = 2 if kernel_called_by(expr) and isinstance(expr.args[-1], ShapeExpr) else None
            args = (*map(self._moved, expr.args[:inputs]), *(expr.args[inputs:] if inputs else ()))
            return with_parts(expr, op=self._moved(expr.op), args=args)
        if isinstance(expr, TupleGetItem):
            return TupleGetItem(self._moved(expr.tuple_value), expr.index, expr.span)
        if isinstance(expr, Tuple):
            return Tuple(map(self._moved, expr.fields), expr.span)
        if isinstance(expr, Var):
            if expr.vid in self._inside:
                return self._inside[expr.vid]
            return self._parameter(expr.vid, None, expr, expr.name_hint)
        is_symbolic = isinstance(expr, (ShapeExpr, PrimValue)) and mentioned_symbolic_vars(expr)
        if is_symbolic or (isinstance(expr, Constant) and self._lift_constants):
            name = f"param_{self._lifted_literals}"
            self._lifted_literals += expr not in self._inputs
            return self._parameter(expr, None, expr, name)
        return expr

    def _parameter(self, source: object, field: int | None, argument: Expr, name: str) -> Var:
        new = _Input(argument, Var(name, argument.struct_info))
        return self._inputs.setdefault(source, {}).setdefault(field, new).parameter

    def _name(self) -> str:
        parts = ["fused"]
        for call in (b.value for b in self._members if isinstance(b.value, Call)):
            if kernel := kernel_called_by(call):
                parts.append(kernel.name_hint)
            elif isinstance(call.op, GlobalVar):
                parts.append(call.op.name_hint.removeprefix("fused_"))
            elif isinstance(call.op, Op):
                parts.append(call.op.name)
        return "_".join(parts).replace(".", "_")

    def _function(self, attrs: Mapping[str, Any]) -> tuple[Function, list[Expr]]:
        inputs = [entry for fields in self._inputs.values() for entry in fields.values()]
        arguments, params = [i.argument for i in inputs], [i.parameter for i in inputs]
        results = [self._inside[vid] for vid in self._outputs]
        result = Tuple(results) if results[1:] else results[0]
        body = SeqExpr([DataflowBlock(self._body)] if self._body else [], result)
        set_field(body, "struct_info_", result.struct_info)
        attrs = {**attrs, "Primitive": True}
        if sizes := free_symbolic_vars(Function(params, body)):
            arguments.append(ShapeExpr(reversed(sizes)))  # The order in which TVM lists them.
            params.append(Var("tir_vars", arguments[-1].struct_info))
        return Function(params, body, attrs=attrs), arguments

    def call_site(self, builder: BlockBuilder, attrs: Mapping[str, Any]) -> Iterator[Binding]:
        """Add the function to the module, and bind the group's outputs to what it returns."""
        function, arguments = self._function(attrs)
        for index, argument in enumerate(arguments):
            if isinstance(argument, TupleGetItem):
                arguments[index] = field = DataflowVar("lv", argument.struct_info)
                yield VarBinding(field, argument)
        callee = builder.add_func(function, self._name())
        if builder.get()[callee] is function:  # It is new, and still shares the caller's variables.
            builder.get()[callee] = copy_with_new_vars(function)
        kernel_calls = (b.value for b in self._members if kernel_called_by(b.value))
        origins = [origin for value in kernel_calls for origin in origins_of(value.span)]
        span = SequentialSpan(origins) if origins else None
        callee = builder.get().get_global_var(callee.name_hint)
        call = builder.normalize(Call(callee, arguments, span=span))
        outputs = [binding for binding in self._members if binding.var.vid in self._outputs]
        if len(outputs) == 1:
            yield outputs[0]._replace(value=call)
            return
        results = DataflowVar("lv", call.struct_info)
        yield VarBinding(results, call)
        for binding in outputs:
            yield binding._replace(value=TupleGetItem(results, self._outputs[binding.var.vid]))
