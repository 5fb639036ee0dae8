"""Which variables an expression defines and uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rx.core import (
    Binding,
    BindingBlock,
    Call,
    Expr,
    Function,
    Id,
    If,
    MatchCast,
    SeqExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
)
from rx.ir import ArgumentError, GlobalVar, IRModule, KindError, Op

__all__ = [
    "all_global_vars",
    "all_vars",
    "bound_vars",
    "free_vars",
    "get_var2val",
    "name_to_binding",
    "udchain",
    "used_vars",
]


def shape_vars_in(sinfo: StructInfo | None) -> list[Var]:
    """The variables that hold the shapes of a StructInfo's tensors."""
    if type(sinfo) is TensorStructInfo:
        return [] if sinfo.shape_var is None else [sinfo.shape_var]
    if type(sinfo) is TupleStructInfo:
        return [var for field in sinfo.fields for var in shape_vars_in(field)]
    return []


def _parts(node: Any) -> tuple[Any, ...]:
    kind = type(node)
    if kind is Call:
        return node.op, *node.args, *(v for s in node.sinfo_args for v in shape_vars_in(s))
    if kind is MatchCast:
        return node.value, *shape_vars_in(node.struct_info)
    if isinstance(node, Binding):
        return (node.value,)
    if kind is Tuple:
        return node.fields  # type: ignore[no-any-return]
    if kind is TupleGetItem:
        return (node.tuple_value,)
    if kind is If:
        return node.cond, node.true_branch, node.false_branch
    if kind is SeqExpr:
        return *node.blocks, node.body
    if isinstance(node, BindingBlock):
        return node.bindings
    return (node.body,) if kind is Function else ()


def _checked(root: object) -> Any:
    if not isinstance(root, (Expr, Binding, BindingBlock)):
        raise KindError(f"expected a graph-level expression, got {type(root).__name__}")
    return root


def walk(root: Expr | Binding | BindingBlock, into_functions: bool = True) -> Iterator[Any]:
    """Each block, binding and expression, before its parts. A variable comes once for each use."""
    pending = [_checked(root)]
    opened: set[int] = set()  # Outside normal form, an expression can be shared many times over.
    while pending:
        node = pending.pop()
        if isinstance(node, (Var, Op)):
            yield node
        elif id(node) not in opened:
            yield node
            if (into_functions or type(node) is not Function) and (parts := _parts(node)):
                opened.add(id(node))
                pending += reversed(parts)


def uses(value: Expr) -> list[Var]:
    """Each use of a variable in a value. Passes call this for every binding, so it is quick."""
    if type(value) is not Call or value.sinfo_args or type(value.op) is not Op:
        return [node for node in walk(value) if isinstance(node, Var)]
    found = []
    for arg in value.args:
        if isinstance(arg, Var):
            found.append(arg)
        elif _parts(arg):
            found += (node for node in walk(arg) if isinstance(node, Var))
    return found


def needs(binding: Binding) -> list[Var]:
    """The variables that must be defined before a binding: in its value, and in its annotation."""
    sinfo = binding.var.struct_info_
    if type(sinfo) is TensorStructInfo and sinfo.shape_var is None:
        return uses(binding.value)
    return uses(binding.value) + shape_vars_in(sinfo)


def bindings_in(root: Expr | BindingBlock) -> Iterator[Binding]:
    """Every binding, also those in branches and local functions, each before those inside it."""
    pending: list[Iterator[Any]] = [iter((_checked(root),))]
    while pending:
        for node in pending[-1]:
            if isinstance(node, Binding):
                yield node
                node = node.value
                if type(node) is Call:
                    continue
            if isinstance(node, (If, SeqExpr, Function, BindingBlock)):
                pending.append(iter(_parts(node)))
                break
        else:
            pending.pop()


def _distinct(variables: Iterable[Var]) -> list[Var]:
    first: dict[Id, Var] = {}
    for var in variables:
        first.setdefault(var.vid, var)
    return list(first.values())


def _defined_by(node: Any) -> tuple[Var, ...]:
    if isinstance(node, Binding):
        return (node.var,)
    return node.params if isinstance(node, Function) else ()


def used_vars(expr: Expr) -> list[Var]:
    """The variables that an expression reads, in order of first use."""
    return _distinct(uses(expr))


def bound_vars(expr: Expr) -> list[Var]:
    """The parameters and bound variables inside an expression, in order."""
    return _distinct(var for node in walk(expr) for var in _defined_by(node))


def free_vars(expr: Expr) -> list[Var]:
    """The variables that an expression uses but does not define, in order of first use."""
    bound = {var.vid for var in bound_vars(expr)}
    return [var for var in used_vars(expr) if var.vid not in bound]


def all_vars(expr: Expr) -> list[Var]:
    """The free and the bound variables, in order of appearance."""
    mentions = ((node,) if isinstance(node, Var) else _defined_by(node) for node in walk(expr))
    return _distinct(var for group in mentions for var in group)


def all_global_vars(expr: Expr) -> list[GlobalVar]:
    """The module's functions that an expression names, in order of first use."""
    return list(dict.fromkeys(node for node in walk(expr) if isinstance(node, GlobalVar)))


def get_var2val(func: Function) -> dict[Var, Expr]:
    """The value of each variable, except those of `match_cast`s, which are more than a name."""
    return {b.var: b.value for b in bindings_in(func) if not isinstance(b, MatchCast)}


def name_to_binding(func: Function) -> dict[str, list[Binding]]:
    """The bindings of the variables of each name. Names need not be unique."""
    found: dict[str, list[Binding]] = {}
    for binding in bindings_in(func):
        found.setdefault(binding.var.name_hint, []).append(binding)
    return found


def udchain(dfb: BindingBlock) -> dict[Var, list[Var]]:
    """For each variable that a block uses or binds, the variables whose values use it."""
    if not isinstance(dfb, BindingBlock):
        remedy = "pass one of `function.body.blocks`"
        raise KindError(f"expected a block, got a {type(dfb).__name__}", remedy)
    users: dict[Var, list[Var]] = {}
    for binding in dfb.bindings:
        for var in free_vars(binding.value):
            users.setdefault(var, []).append(binding.var)
        users.setdefault(binding.var, [])
    return users


def as_function(func: object) -> Function:
    if not isinstance(func, Function):
        remedy = 'choose a function of a module with `mod["main"]`' * isinstance(func, IRModule)
        raise KindError(f"expected a graph-level function, got {type(func).__name__}", remedy)
    return func


def named_functions(obj: IRModule | Function) -> list[tuple[str, Function]]:
    if isinstance(obj, Function):
        return [(obj.attrs.get("global_symbol", ""), obj)]
    if not isinstance(obj, IRModule):
        raise KindError(f"expected a module or a graph-level function, got {type(obj).__name__}")
    return [(name, func) for name, func in obj.by_name.items() if isinstance(func, Function)]


def function_in(target: object, entry: str | None) -> tuple[IRModule, Function]:
    """A module, and its `entry`, `main` or only function. A lone function gets an empty module."""
    module, function = IRModule(), target
    if isinstance(target, IRModule):
        module, names = target, [name for name, _ in named_functions(target)]
        function = module[entry or (names[0] if len(names) == 1 else "main")]
    elif entry is not None:
        raise ArgumentError(f"`entry` is {entry!r}, but there is no module to look in")
    if not isinstance(function, Function):
        raise KindError(f"expected an `R.function`, not a {type(function).__name__}")
    return module, function
