"""Grouping the bindings that match a pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from rx.analysis import bindings_in, referenced_names, udchain, uses
from rx.core import (
    Binding,
    BindingBlock,
    BlockBuilder,
    Call,
    Expr,
    Function,
    Id,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
)
from rx.dpl import CallPattern, DFPattern, Matcher, TupleGetItemPattern, as_pattern
from rx.ir import IRModule, KindError
from rx.ir.transform import Pass, PassContext, PassInfo
from rx.transform._codegen import codegen_of, publish
from rx.transform._outline import Group, movable, outline_groups, unfused_functions
from rx.transform._pass import StandardModulePass


class PatternCheckContext(NamedTuple):
    """What a `FusionPattern`'s check may look at."""

    matched_expr: Expr
    annotated_expr: Mapping[str, Expr]  # What each of the `annotation_patterns` matched.
    matched_bindings: Mapping[Var, Expr]
    var_usages: Mapping[Var, Sequence[Var]]  # The users of each variable in the block.
    value_to_bound_var: Mapping[Expr, Var]


class FusionPattern:
    """A pattern to fuse, under a name such as "dnnl.conv2d" that starts with its compiler's.

    `check` may refuse a match. `attrs_getter` makes attributes for the function from what the
    `annotation_patterns` matched.
    """

    def __init__(
        self,
        name: str,
        pattern: DFPattern,
        annotation_patterns: Mapping[str, DFPattern] | None = None,
        check: Callable[[PatternCheckContext], bool] | None = None,
        attrs_getter: Callable[[dict[str, Expr]], Mapping[str, Any]] | None = None,
    ) -> None:
        self.name = name
        self.pattern = as_pattern(pattern)
        self.annotation_patterns = dict(annotation_patterns or {})
        self.check = check
        self.attrs_getter = attrs_getter

    def __repr__(self) -> str:
        return f"FusionPattern({self.name!r}, {self.pattern})"


def FuseOpsByPattern(
    patterns: Iterable[FusionPattern | tuple[Any, ...]],
    bind_constants: bool = True,
    annotate_codegen: bool = False,
    entry_functions: Sequence[str] | None = None,
) -> Pass:
    """Move each match in a dataflow block into a "Composite" function. Earlier patterns go first.

    Without `bind_constants`, constants become parameters. With `annotate_codegen`, each
    function is wrapped in a public one with the attribute "Codegen".
    """
    rules = list(map(as_fusion_pattern, patterns))

    def fuse(mod: IRModule, context: PassContext) -> IRModule:
        for rule in rules:
            partition = partial(_partition, rule, lru_cache(maxsize=1)(_definitions))
            names = entry_functions or unfused_functions(mod)
            mod = outline_groups(mod, names, partition, lift_constants=not bind_constants)
        if not annotate_codegen:
            return mod
        called = {
            name for caller in unfused_functions(mod) for name in referenced_names(mod[caller])
        }
        return publish(mod, {n: _wrapped(mod[n]) for n in sorted(called) if codegen_of(mod[n])})

    return StandardModulePass(fuse, PassInfo(0, "FuseOpsByPattern"))


def as_fusion_pattern(pattern: object) -> FusionPattern:
    if isinstance(pattern, FusionPattern):
        return pattern
    if not isinstance(pattern, (tuple, list)):
        remedy = 'give it a name, as in `("backend.add", pattern)`'
        raise KindError(f"expected a FusionPattern or a tuple, got `{pattern}`", remedy)
    return FusionPattern(*pattern)


def _definitions(func: Function) -> tuple[dict[Id, Expr], dict[Expr, Var]]:
    bindings = [binding for binding in bindings_in(func) if isinstance(binding, VarBinding)]
    return {b.var.vid: b.value for b in bindings}, {b.value: b.var for b in bindings}


def _partition(
    rule: FusionPattern,
    definitions: Callable[[Function], tuple[dict[Id, Expr], dict[Expr, Var]]],
    func: Function,
    bindings: Sequence[Binding],
) -> Iterable[Group]:
    values, variable_of = definitions(func)
    matcher = Matcher(values)
    position_of = {binding.var.vid: position for position, binding in enumerate(bindings)}
    usages = udchain(BindingBlock(bindings))
    is_movable = movable(bindings)
    group_at: dict[int, Group] = {}
    for root, binding in enumerate(bindings):
        if not isinstance(binding.value, (Call, TupleGetItem)) or not is_movable[root]:
            continue
        if (found := matcher.first(rule.pattern, binding.value)) is None:
            continue
        computed = {
            variable_of[value].vid
            for pattern, value in found.exprs.items()
            if isinstance(pattern, (CallPattern, TupleGetItemPattern))
        }
        if not computed <= position_of.keys():
            continue
        members = _with_links(
            bindings, position_of, {root, *map(position_of.__getitem__, computed)}
        )
        # An earlier match gives way only to one that holds all of it.
        overlapped = (group_at[position] for position in members if position in group_at)
        if not all(members.issuperset(group.positions) for group in overlapped):
            continue
        if not all(is_movable[position] for position in members):
            continue
        parts = rule.annotation_patterns.items()
        annotated = {name: found.exprs[part] for name, part in parts if part in found.exprs}
        inside = (bindings[position] for position in sorted(members))
        # As in TVM, a check sees an alias as a user from outside.
        matched = {b.var: b.value for b in inside if not isinstance(b.value, Var)}
        context = PatternCheckContext(binding.value, annotated, matched, usages, variable_of)
        if rule.check is None or rule.check(context):
            extra = rule.attrs_getter(annotated) if rule.attrs_getter else {}
            group = Group(sorted(members), {"Composite": rule.name, **extra})
            group_at |= dict.fromkeys(members, group)
    return {id(group): group for group in group_at.values()}.values()


def _with_links(
    bindings: Sequence[Binding], position_of: dict[Id, int], members: set[int]
) -> set[int]:
    """The members, and the tuples and aliases through which one of them reaches another."""

    def operands(position: int) -> list[int]:
        return [position_of[v.vid] for v in uses(bindings[position].value) if v.vid in position_of]

    links: set[int] = set()
    pending = list(members)
    while pending:
        for operand in operands(pending.pop()):
            if operand not in links and isinstance(bindings[operand].value, (Tuple, Var)):
                links.add(operand)
                pending.append(operand)
    for link in sorted(links):
        if not members.isdisjoint(operands(link)):
            members.add(link)
    return members


def _wrapped(composite: Function) -> Function:
    """A function that defines the composite one, and calls it."""
    inner = composite.without_attr("Primitive").without_attr("global_symbol")
    params = [Var(param.name_hint, param.struct_info) for param in inner.params]
    local, output = Var("local_func", inner.struct_info), Var("output", inner.ret_struct_info)
    block = BindingBlock([VarBinding(local, inner), VarBinding(output, Call(local, params))])
    attrs = {"Codegen": codegen_of(composite)}
    wrapper = Function(params, SeqExpr([block], output), inner.ret_struct_info, attrs=attrs)
    return BlockBuilder().normalize(wrapper)  # type: ignore[no-any-return]
