"""Passes over each function and each dataflow block, and what rx's own passes share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rx.analysis import Aliases, referenced_names
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    BindingBlock,
    BlockBuilder,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    MatchCast,
    PyExprMutator,
    Rewriter,
    Var,
    builder_over,
    definable_variables,
    is_hand_built,
)
from rx.ir import ArgumentError, GlobalVar, IRModule, KindError, WellFormedError
from rx.ir.transform import CallbackPass, ModulePass, PassContext


def graph_functions(mod: IRModule) -> list[tuple[str, Function]]:
    """A snapshot of the graph-level functions, in order of their names."""
    return [(name, f) for name, f in sorted(mod.by_name.items()) if isinstance(f, Function)]


def find_function(mod: IRModule, name: str) -> tuple[str, Function]:
    """The graph-level function that has a name or a global symbol, and its name in the module."""
    if not isinstance(name, (str, GlobalVar)):
        raise KindError(f"a function is given by its name, not by {name!r}")
    symbols = {func.attrs.get("global_symbol"): key for key, func in mod.by_name.items()}
    name = symbols.get(name, name)
    if not isinstance(mod[name], Function):
        raise KindError(f"`{name}` is a {type(mod[name]).__name__}, not a graph-level function")
    return name, mod[name]


def as_names(given: str | Iterable[str] | None) -> list[str]:
    """One name stands for a list of it."""
    return [given] if isinstance(given, str) else list(given or ())


def require_no_callers(mod: IRModule, name: str) -> None:
    """Refuse to change the parameters of a function that another refers to."""
    for caller, func in graph_functions(mod):
        if name in referenced_names(func):
            raise ArgumentError(
                f"cannot change the parameters of `{name}`, because `{caller}` refers to it",
                "inline its calls first, or apply the pass to the caller",
            )


def is_visible(builder: BlockBuilder, operand: Expr) -> bool:
    """False for another dataflow block's own variable, which looking up a binding may lead to."""
    if type(operand) is not DataflowVar:
        return True
    return any(binding.var.vid is operand.vid for binding in reversed(builder.open_bindings))


def _each_function(mod: IRModule, rewrite: Callable[[Function], Function]) -> IRModule:
    """Every rewrite sees the functions as they were."""
    mod.update(
        {name: new for name, old in graph_functions(mod) if (new := rewrite(old)) is not old}
    )
    return mod


class FunctionPass(CallbackPass):
    """A pass that rewrites each graph-level function of a module."""

    _method, _given = "transform_function", ("func", "mod", "ctx")

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        return _each_function(mod, lambda func: self._apply(Function, func, mod, context))


def _normalized(mod: IRModule) -> IRModule:
    """rx's own passes count on normal form, which hand-built IR may lack."""
    for name, func in graph_functions(mod):
        if is_hand_built(func.body):
            mod[name] = builder_over(mod).normalize(func)
    return mod


class StandardModulePass(ModulePass):
    """One of rx's own passes over a module."""

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        return super()._run(_normalized(mod), context)


class StandardFunctionPass(FunctionPass):
    """One of rx's own passes over each function, from `f(func, mod, aliases)`."""

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        aliases = Aliases(_normalized(mod).by_name)
        return _each_function(mod, lambda func: self._apply(Function, func, mod, aliases))


class StandardRewriter(Rewriter):
    """The rewriter of such a pass."""

    def __init__(self, mod: IRModule, aliases: Aliases) -> None:
        super().__init__(mod)
        self.mod, self.aliases = mod, aliases

    @classmethod
    def apply(cls, func: Function, mod: IRModule, aliases: Aliases) -> Function:
        return cls(mod, aliases).rewrite(func)


class DataflowBlockPass(FunctionPass):
    """A pass that rewrites each dataflow block, and must keep what the block leaves defined."""

    _method, _given = "transform_dataflowblock", ("block", "mod", "ctx")

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        return _each_function(mod, lambda func: _BlockRewriter(self, mod, context).visit_expr(func))


class _BlockRewriter(PyExprMutator):
    def __init__(self, owner: DataflowBlockPass, mod: IRModule, context: PassContext) -> None:
        super().__init__(mod)
        self._owner, self._mod, self._context = owner, mod, context

    def visit_dataflow_block_(self, block: BindingBlock) -> BindingBlock:
        result = self._owner._apply(DataflowBlock, block, self._mod, self._context)
        kept = {var._identity() for var in _exports(result)}
        for var in _exports(block):
            if var._identity() not in kept:
                raise WellFormedError(
                    f"the pass {self._owner.info.name} removed or replaced `{var}`, "
                    "which is visible after its dataflow block",
                    "keep the variable and change its value, or write a `function_pass`",
                )
        return super().visit_dataflow_block_(result)


def _exports(block: BindingBlock) -> Iterator[Var | ScalarVar]:
    for binding in block.bindings:
        if not isinstance(binding.var, DataflowVar):
            yield binding.var
        if isinstance(binding, MatchCast):
            yield from definable_variables([binding.struct_info])


def function_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Iterable[str] | None = None,
    traceable: bool = False,
) -> Any:
    """Make a pass from `f(func, mod, ctx)`, or from a class with `transform_function`."""
    return FunctionPass._decorate(pass_func, opt_level, name, required, traceable)


def dataflowblock_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Iterable[str] | None = None,
    traceable: bool = False,
) -> Any:
    """Make a pass from `f(block, mod, ctx)`, or from a class with `transform_dataflowblock`."""
    return DataflowBlockPass._decorate(pass_func, opt_level, name, required, traceable)
