"""Passes that `rx.build` does not need, for pipelines of your own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx.ir import IRModule, Target
from rx.ir.transform import ModulePass, Pass, PassContext, PassInfo, makes_pass
from rx.tir._function import PrimFunc
from rx.tir.transform._flatten import flatten_buffer
from rx.tir.transform._no_ops import remove_assume, remove_no_op, skip_assert
from rx.tir.transform._pass import PrimFuncPass, as_pass
from rx.tir.transform._simplify import simplify
from rx.tir.transform._unrolling import unroll_loop

__all__ = [
    "Apply",
    "BindTarget",
    "Filter",
    "FlattenBuffer",
    "RemoveAssume",
    "RemoveNoOp",
    "Simplify",
    "SkipAssert",
    "UnrollLoop",
]

FlattenBuffer = as_pass(flatten_buffer)
RemoveAssume = as_pass(remove_assume)
RemoveNoOp = as_pass(remove_no_op)
Simplify = as_pass(simplify)
SkipAssert = as_pass(skip_assert)
UnrollLoop = as_pass(unroll_loop)


@makes_pass
def Apply(ftransform: Callable[[PrimFunc], PrimFunc]) -> Pass:
    """Replace each kernel by what a function makes of it."""
    return PrimFuncPass(lambda func, mod, context: ftransform(func), PassInfo(0, "Apply"))


@makes_pass
def Filter(fcond: Callable[[PrimFunc], Any]) -> Pass:
    """Drop the kernels for which a function is false."""

    def run(mod: IRModule, context: PassContext) -> IRModule:
        for name, func in list(mod.by_name.items()):
            if isinstance(func, PrimFunc) and not fcond(func):
                del mod[name]
        return mod

    return ModulePass(run, PassInfo(0, "Filter"))


@makes_pass
def BindTarget(target: Any) -> Pass:
    """Give each kernel a "target" attribute, if it has none. Only a public one gets the host."""
    whole = Target(target)

    def bind(func: PrimFunc, mod: IRModule, context: PassContext) -> PrimFunc:
        if func.attrs.get("tirx.is_host_func"):
            cpu = whole.host or Target("llvm")
            return func.without_attr("tirx.is_host_func").with_attr("target", cpu.with_host(cpu))
        own: Target = func.attrs.get("target", whole.with_host(None))
        host = own.host or (whole.host if "global_symbol" in func.attrs else None)
        return func.with_attr("target", own.with_host(host))

    return PrimFuncPass(bind, PassInfo(0, "BindTarget"))
