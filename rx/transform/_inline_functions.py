"""Replacing calls by the bodies of the functions that they call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rx.analysis._call_graph import detect_recursion, reachable
from rx.analysis._effects import contains_impure_call
from rx.analysis._structure import map_blocks
from rx.analysis._unused import remove_all_unused
from rx.analysis._well_formed import FORCE_PURE
from rx.core._copy import copy_with_new_vars
from rx.core._expr import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    Function,
    MatchCast,
    VarBinding,
)
from rx.ir._errors import ArgumentError, KindError, count
from rx.ir._expr import GlobalVar
from rx.ir._module import IRModule
from rx.ir.transform import ModulePass, Pass, PassContext, PassInfo
from rx.transform._canonicalize import canonicalize
from rx.transform._pass import graph_functions
from rx.transform._to_dataflow import fits_in_dataflow
from rx.transform._to_non_dataflow import without_dataflow_vars

__all__ = ["InlinePrivateFunctions"]


def InlinePrivateFunctions() -> Pass:
    """Inline each private graph-level function that is not recursive, and remove it."""

    def inline(mod: IRModule, context: PassContext) -> IRModule:
        recursive = {var.name_hint for group in detect_recursion(mod) for var in group}
        private = {
            name: func
            for name, func in graph_functions(mod)
            if "global_symbol" not in func.attrs and name not in recursive
        }
        if not private:
            return mod
        inliner = _Inliner(private)
        for name, func in graph_functions(mod):
            if name not in private:
                mod[name] = inliner.inline_into(func)
        # A function that is used as a value is still needed.
        for name in private.keys() - reachable(mod, mod.by_name.keys() - private.keys()):
            del mod[name]
        return mod

    return ModulePass(inline, PassInfo(0, "InlinePrivateFunctions"))


def inline_functions(func: Function, function_map: Mapping[str | GlobalVar, Function]) -> Function:
    callees: dict[str, Function] = {}
    for key, callee in function_map.items():
        name = key.name_hint if isinstance(key, GlobalVar) else key
        if not isinstance(callee, Function):
            raise KindError(f"cannot inline `{name}`: it is a {type(callee).__name__}")
        if name in callees:
            raise ArgumentError(f"`{name}` is given both by name and as a GlobalVar")
        callees[name] = callee
    return _Inliner(callees).inline_into(func)


class _Inliner:
    def __init__(self, callees: Mapping[str, Function]) -> None:
        self._callees = callees
        self._expanded: dict[str, Function | None] = {}  # None while it is being expanded.

    def inline_into(self, func: Function) -> Function:
        return remove_all_unused(canonicalize(self._expand(func)))

    def _expand(self, func: Function) -> Function:
        is_forced = False

        def splice(blocks: Sequence[BindingBlock]) -> Iterator[BindingBlock]:
            nonlocal is_forced
            for block in blocks:
                for binding in block.bindings:
                    callee = self._callee(binding)
                    if callee is None:
                        yield type(block)([binding])
                    else:
                        is_forced |= bool(callee.attrs.get(FORCE_PURE))
                        yield from _inlined(binding, copy_with_new_vars(callee), type(block))

        func = map_blocks(without_dataflow_vars(func), splice)
        # A callee's promise that its impure calls have no visible effect passes to the caller.
        return _forced_pure(func) if is_forced else func

    def _callee(self, binding: Binding) -> Function | None:
        call = binding.value
        if not (isinstance(call, Call) and isinstance(call.op, GlobalVar)):
            return None
        name = call.op.name_hint
        if name not in self._callees:
            return None
        if name not in self._expanded:
            self._expanded[name] = None
            self._expanded[name] = self._expand(self._callees[name])
        callee = self._expanded[name]
        if callee is None:
            raise ArgumentError(f"cannot inline `{name}`: it is recursive")
        if len(callee.params) != len(call.args):
            raise ArgumentError(
                f"`{name}` takes {count(len(callee.params), 'argument')}, "
                f"but is given {len(call.args)}"
            ).at(call.span)
        return callee


def _inlined(
    binding: Binding, callee: Function, kind: type[BindingBlock]
) -> Iterator[BindingBlock]:
    assert isinstance(binding.value, Call)
    for param, arg in zip(callee.params, binding.value.args, strict=True):
        if param.struct_info.is_base_of(arg.struct_info):
            yield kind([VarBinding(param, arg, binding.span)])
        else:  # It checks the argument and defines sizes. Canonicalizing removes it if needless.
            yield kind([MatchCast(param, arg, param.struct_info, binding.span)])
    for block in callee.body.blocks:
        if kind is DataflowBlock:
            yield from (
                (kind if fits_in_dataflow(b) else BindingBlock)([b]) for b in block.bindings
            )
        else:
            yield block
    result = callee.body.body
    if isinstance(binding, MatchCast):
        yield kind([binding._replace(value=result)])
    else:
        yield kind([VarBinding(binding.var, result, binding.span)])


def _forced_pure(func: Function) -> Function:
    """Mark the function, and those inside it, where they are pure but hold an impure call."""

    def marked(func: Function) -> Function:
        is_broken = func.is_pure and contains_impure_call(func)
        return func.with_attr(FORCE_PURE, True) if is_broken else func

    def mark_local(blocks: Sequence[BindingBlock]) -> Iterator[BindingBlock]:
        for block in blocks:
            yield type(block)(
                b._replace(value=marked(b.value)) if isinstance(b.value, Function) else b
                for b in block.bindings
            )

    return marked(map_blocks(func, mark_local))
