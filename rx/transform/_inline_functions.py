"""Replacing calls by the bodies of the functions that they call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rx.analysis import (
    FORCE_PURE,
    Aliases,
    contains_impure_call,
    detect_recursion,
    reachable,
    tir_vars_in_struct_info,
)
from rx.arith.nodes import Var as ScalarVar
from rx.core import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    Function,
    If,
    MatchCast,
    SeqExpr,
    StructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    VarBinding,
    bounds_of,
    copy_with_new_vars,
    definable_variables,
)
from rx.ir import ArgumentError, GlobalVar, IRModule, KindError, Steps, count, trampoline
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.rewrite import (
    canonicalize,
    map_blocks,
    with_blocks,
    with_parts,
    with_sequences,
    without_unused,
)
from rx.transform._dataflow import fits_in_dataflow, without_dataflow_vars
from rx.transform._pass import StandardModulePass, graph_functions

Kind = type[BindingBlock]


@makes_pass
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
        inliner = _Inliner(private, Aliases(mod.by_name))
        for name, func in graph_functions(mod):
            if name not in private:
                mod[name] = inliner.inline_into(func)
        # A function that is used as a value is still needed.
        for name in private.keys() - reachable(mod, mod.by_name.keys() - private.keys()):
            del mod[name]
        return mod

    return StandardModulePass(inline, PassInfo(0, "InlinePrivateFunctions"))


def inline_functions(func: Function, function_map: Mapping[str | GlobalVar, Function]) -> Function:
    callees: dict[str, Function] = {}
    for key, callee in function_map.items():
        name = key.name_hint if isinstance(key, GlobalVar) else key
        if not isinstance(callee, Function):
            raise KindError(f"cannot inline `{name}`: it is a {type(callee).__name__}")
        if name in callees:
            raise ArgumentError(f"`{name}` is given both by name and as a GlobalVar")
        callees[name] = callee
    return _Inliner(callees, Aliases({"": func, **callees})).inline_into(func)


class _Inliner:
    def __init__(self, callees: Mapping[str, Function], aliases: Aliases) -> None:
        self._callees, self._aliases = callees, aliases
        self._open: set[str] = set()  # The functions whose bodies are being spliced in.
        self._is_forced = False

    def inline_into(self, func: Function) -> Function:
        func, self._is_forced = without_dataflow_vars(func), False
        func = with_parts(func, body=trampoline(self._expand(func.body)))
        # A callee's promise that its impure calls have no visible effect passes to the caller.
        func = canonicalize(_forced_pure(func) if self._is_forced else func)
        return without_unused(func, self._aliases)

    def _expand(self, seq: SeqExpr) -> Steps[SeqExpr]:
        blocks: list[BindingBlock] = []
        for block in seq.blocks:
            for binding in block.bindings:
                yield self._splice(binding, type(block), blocks)
        return with_blocks(seq, blocks)

    def _splice(self, binding: Binding, kind: Kind, blocks: list[BindingBlock]) -> Steps[None]:
        """Add a binding to `blocks`, or else the bindings that its call stands for."""
        call = binding.value
        if isinstance(call, (If, Function)):
            binding = yield with_sequences(binding, self._expand)
        if not (
            isinstance(call, Call)
            and isinstance(call.op, GlobalVar)
            and call.op.name_hint in self._callees
        ):
            blocks.append(kind([binding]))
            return
        callee = self._callee(call)
        self._is_forced |= bool(callee.attrs.get(FORCE_PURE))
        self._open.add(call.op.name_hint)
        for inner, inner_kind in _inlined(binding, callee, kind):
            yield self._splice(inner, inner_kind, blocks)
        self._open.remove(call.op.name_hint)

    def _callee(self, call: Call) -> Function:
        """A copy of the function that is called, with variables of its own."""
        name = call.op.name_hint
        callee = self._callees[name]
        if name in self._open:
            raise ArgumentError(f"cannot inline `{name}`: it is recursive")
        if len(callee.params) != len(call.args):
            raise ArgumentError(
                f"`{name}` takes {count(len(callee.params), 'argument')}, "
                f"but is given {len(call.args)}"
            ).at(call.span)
        return copy_with_new_vars(without_dataflow_vars(callee))


def _inlined(binding: Binding, callee: Function, kind: Kind) -> Iterator[tuple[Binding, Kind]]:
    """The bindings that replace a call in a block of some kind, each with the kind of its own."""
    assert isinstance(binding.value, Call)
    infos = [param.struct_info for param in callee.params]
    if _uses_a_later_size(infos):  # One cast defines the sizes at once, as the signature does.
        signature = TupleStructInfo(infos)
        args = Var("args", signature)
        yield MatchCast(args, Tuple(binding.value.args), signature, binding.span), kind
    for param, arg in zip(callee.params, binding.value.args, strict=True):
        if param.struct_info.is_base_of(arg.struct_info):
            yield VarBinding(param, arg, binding.span), kind
        else:  # It checks the argument and defines sizes. Canonicalizing removes it if needless.
            yield MatchCast(param, arg, param.struct_info, binding.span), kind
    for bound in bounds_of(callee):
        yield bound.as_binding(), kind
    for block in callee.body.blocks:
        for inner in block.bindings:
            stays = kind is DataflowBlock and fits_in_dataflow(inner)
            yield inner, kind if stays else type(block)
    yield binding._replace(value=callee.body.body), kind


def _uses_a_later_size(infos: Sequence[StructInfo]) -> bool:
    defined: set[ScalarVar] = set()
    for sinfo in infos:
        defined.update(definable_variables([sinfo]))
        if not defined.issuperset(tir_vars_in_struct_info(sinfo)):
            return True
    return False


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
