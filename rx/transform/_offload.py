"""Handing parts of a model to another compiler: matching, joining and compiling them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any, NamedTuple

from rx import op
from rx.analysis import (
    Aliases,
    bindings_in,
    prerequisites,
    reachable,
    referenced_names,
    udchain,
    uses,
    walk,
)
from rx.core import (
    Binding,
    BindingBlock,
    BlockBuilder,
    Call,
    Constant,
    DataflowVar,
    Expr,
    ExternFunc,
    Function,
    Id,
    Rewriter,
    SeqExpr,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VarBinding,
    copy_with_new_vars,
)
from rx.dpl import CallPattern, DFPattern, Matcher, TupleGetItemPattern, as_pattern
from rx.ir import (
    GlobalVar,
    IRModule,
    KindError,
    UnknownNameError,
    as_attrs,
    check_callback,
    get_global_func,
    register_func,
)
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.rewrite import Redirector
from rx.transform._clean_up import eliminate_dead_code
from rx.transform._outline import DisjointSets, Group, movable, outline_groups, unfused_functions
from rx.transform._pass import StandardModulePass, as_names, find_function, graph_functions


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
        if check is not None:
            check_callback(check, "`check`", "context")
        if attrs_getter is not None:
            check_callback(attrs_getter, "`attrs_getter`", "annotated")
        self.name = name
        self.pattern = as_pattern(pattern)
        self.annotation_patterns = dict(annotation_patterns or {})
        self.check = check
        self.attrs_getter = attrs_getter

    def __repr__(self) -> str:
        return f"FusionPattern({self.name!r}, {self.pattern})"


@makes_pass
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
            partition = partial(_matches, rule, lru_cache(maxsize=1)(_definitions))
            names = as_names(entry_functions) or unfused_functions(mod)
            mod = outline_groups(mod, names, partition, lift_constants=not bind_constants)
        if not annotate_codegen:
            return mod
        called = {
            name for caller in unfused_functions(mod) for name in referenced_names(mod[caller])
        }
        return _publish(mod, {n: _wrapped(mod[n]) for n in sorted(called) if _codegen_of(mod[n])})

    return StandardModulePass(fuse, PassInfo(0, "FuseOpsByPattern"))


def as_fusion_pattern(pattern: object) -> FusionPattern:
    if isinstance(pattern, FusionPattern):
        return pattern
    if not isinstance(pattern, (tuple, list)) or len(pattern) < 2:
        remedy = 'give it a name, as in `("backend.add", pattern)`'
        raise KindError(f"expected a FusionPattern or a tuple, got `{pattern}`", remedy)
    return FusionPattern(*pattern)


def _definitions(func: Function) -> tuple[dict[Id, Expr], dict[Expr, Var]]:
    bindings = [binding for binding in bindings_in(func) if isinstance(binding, VarBinding)]
    return {b.var.vid: b.value for b in bindings}, {b.value: b.var for b in bindings}


def _matches(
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
            extra = as_attrs(rule.attrs_getter(annotated) if rule.attrs_getter else {})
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
    attrs = {"Codegen": _codegen_of(composite)}
    wrapper = Function(params, SeqExpr([block], output), inner.ret_struct_info, attrs=attrs)
    return BlockBuilder().normalize(wrapper)  # type: ignore[no-any-return]


@makes_pass
def MergeCompositeFunctions() -> Pass:
    """Move connected calls of one compiler's composite functions into a "Codegen" function."""
    return StandardModulePass(_merge, PassInfo(0, "MergeCompositeFunctions"))


def _merge(mod: IRModule, context: PassContext) -> IRModule:
    merged = outline_groups(
        mod, unfused_functions(mod), partial(_regions, mod, Aliases(mod.by_name))
    )
    regions = {
        name: _InlineComposites(mod).rewrite(func).without_attr("Primitive")
        for name, func in merged.by_name.items()
        if name not in mod and isinstance(func, Function)
    }
    return eliminate_dead_code(_publish(merged, regions), ())


def _regions(
    mod: IRModule, aliases: Aliases, func: Function, bindings: Sequence[Binding]
) -> list[Group]:
    def compiler(binding: Binding, is_movable: bool) -> str | None:
        callee = binding.value.op if isinstance(binding.value, Call) else None
        return _codegen_of(mod[callee]) if is_movable and isinstance(callee, GlobalVar) else None

    compilers = list(map(compiler, bindings, movable(bindings)))
    sets = DisjointSets(len(bindings))
    users: list[set[int]] = [set() for _ in bindings]  # For each root, those outside its set.

    def reaches(start: int, goals: set[int]) -> bool:
        pending, seen = [start], {start}
        while pending:
            for user in map(sets.root, users[pending.pop()]):
                if user not in seen:
                    if user in goals:
                        return True
                    seen.add(user)
                    pending.append(user)
        return False

    for position, earlier in enumerate(prerequisites(bindings, aliases)):
        parents = set(map(sets.root, earlier))
        # Joining a parent that another parent needs would make a cycle.
        joined = [
            parent
            for parent in parents
            if compilers[position] is not None
            and compilers[parent] == compilers[position]
            and not (len(parents) > 1 and reaches(parent, parents))
        ]
        for parent in parents.difference(joined):
            users[parent].add(position)
        for parent in joined:
            sets.merge(parent, into=position)
            smaller, users[position] = sorted((users[parent], users[position]), key=len)
            users[position] |= smaller
    return [
        Group(positions, {"Codegen": compilers[root]})
        for root, positions in sets.members().items()
        if compilers[root] is not None
    ]


class _InlineComposites(Rewriter):
    """Makes each composite function local, in an ordinary block, before its first call."""

    def __init__(self, mod: IRModule) -> None:
        super().__init__()
        self._mod = mod
        self._locals: dict[GlobalVar, Var] = {}

    def visit_dataflow_block_(self, block: BindingBlock) -> BindingBlock:
        return super().visit_dataflow_block_(BindingBlock(block.bindings))

    def visit_binding(self, binding: Binding) -> None:
        if isinstance(var := binding.var, DataflowVar):
            self.set_var_remap(var.vid, Var(var.vid, var.struct_info))
        super().visit_binding(binding)

    def visit_global_var_(self, op: GlobalVar) -> Any:
        if op not in self._locals:
            func = copy_with_new_vars(self._mod[op])
            func = func.without_attr("Primitive").without_attr("global_symbol")
            self._locals[op] = self.builder_.emit(func, op.name_hint)
        return self._locals[op]


def _codegen_of(func: object) -> str | None:
    """The compiler of a composite function: "dnnl" for the pattern "dnnl.conv2d"."""
    name = func.attrs.get("Composite") if isinstance(func, Function) else None
    return None if name is None else str(name).partition(".")[0]


def _publish(mod: IRModule, replacements: Mapping[str, Function]) -> IRModule:
    """Replace functions by public ones, each with its "Codegen" at the end of its name."""
    variables = {}
    for name, func in replacements.items():
        symbol = f"{name}_{func.attrs['Codegen']}"
        while symbol in mod:
            symbol += "_"
        del mod[name]
        mod[symbol] = func.with_attr("global_symbol", symbol)
        variables[name] = mod.get_global_var(symbol)
    for name, func in graph_functions(mod) if variables else ():
        if "Codegen" not in func.attrs:
            mod[name] = Redirector(variables).rewrite(func)
    return mod


@makes_pass
def RunCodegen(
    target_options: Mapping[str, Mapping[str, Any]] | None = None,
    entry_functions: Sequence[str] | None = None,
) -> Pass:
    """Compile the "Codegen" functions that the entry functions, by default all, call.

    The compiler NAME is the registered function "relax.ext.NAME". It is called with a list of
    functions, `target_options[NAME]` and a name for each constant. It returns a Python function
    for each, which gets the arguments and then the outputs to fill, as from `call_dps_packed`.
    """

    def run(mod: IRModule, context: PassContext) -> IRModule:
        functions = dict(graph_functions(mod))
        external = {name for name, func in functions.items() if "Codegen" in func.attrs}
        entries = [find_function(mod, name)[0] for name in as_names(entry_functions)] or functions
        callers = sorted(reachable(mod, entries) & functions.keys() - external)
        called = {name for caller in callers for name in referenced_names(mod[caller])} & external
        by_compiler: dict[str, dict[str, Function]] = {}
        for name in sorted(called):
            by_compiler.setdefault(str(mod[name].attrs["Codegen"]), {})[name] = mod[name]
        symbols: dict[str, str] = {}
        for compiler, group in by_compiler.items():
            symbols |= _compiled(compiler, group, dict((target_options or {}).get(compiler, {})))
        mod.update({name: _CallReplacer(mod, symbols).rewrite(mod[name]) for name in callers})
        for name in called - reachable(mod, mod.by_name.keys() - called):
            del mod[name]
        return mod

    return StandardModulePass(run, PassInfo(0, "RunCodegen"))


def _compiled(compiler: str, group: dict[str, Function], options: dict[str, Any]) -> dict[str, str]:
    """Compile some functions, and give the name under which each one's code is registered."""
    if (generate := get_global_func(f"relax.ext.{compiler}", allow_missing=True)) is None:
        remedy = f'register one with `@rx.register_func("relax.ext.{compiler}")`'
        raise UnknownNameError(f"there is no code generator for {compiler!r}", remedy)
    check_callback(generate, f"`relax.ext.{compiler}`", "functions", "options", "constant_names")
    constants = {
        node: f"{name}_const_{index}"
        for name, func in group.items()
        for index, node in enumerate(node for node in walk(func) if isinstance(node, Constant))
    }
    code = generate(list(group.values()), options, constants)
    if not (isinstance(code, Sequence) and len(code) == len(group) and all(map(callable, code))):
        wanted = f"a list with a Python function for each of the {len(group)} that it gets"
        raise KindError(f"`relax.ext.{compiler}` must return {wanted}, not {code!r}")
    symbols = {}
    for (name, func), compiled in zip(group.items(), code, strict=True):
        # All modules share the registry, and may use one name for different functions.
        digest = sha256(f"{func.script()}{options}".encode()).hexdigest()
        symbols[name] = f"{name}_{digest[:16]}"
        register_func(symbols[name], compiled)
    return symbols


class _CallReplacer(Rewriter):
    def __init__(self, mod: IRModule, symbols: Mapping[str, str]) -> None:
        super().__init__(mod)
        self._symbols = symbols

    def visit_call_(self, call: Call) -> Any:
        result, call = call.struct_info, super().visit_call_(call)
        if not (isinstance(call.op, GlobalVar) and call.op.name_hint in self._symbols):
            return call
        outputs = list(result.fields) if isinstance(result, TupleStructInfo) else [result]
        filled = op.call_dps_packed(
            ExternFunc(self._symbols[call.op.name_hint]), call.args, outputs
        )
        # A lone output comes back bare.
        return (
            Tuple([filled]) if isinstance(result, TupleStructInfo) and not outputs[1:] else filled
        )
