"""The standard sequences of passes, by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from rx import transform
from rx.analysis import Aliases, walk
from rx.core import Binding, ExternFunc, Function
from rx.ir import ArgumentError, IRModule, Op, Target, Trait, UnknownNameError, suggest
from rx.ir.transform import Pass, PassContext, PassInfo, Sequential, module_pass
from rx.rewrite import remove_all_unused
from rx.transform._factors import preparing_factors, with_own_factors
from rx.transform._fold_constant import folded
from rx.transform._fuse_ops import fuser
from rx.transform._legalize_ops import legalizer
from rx.transform._pass import alias_aware_pass, graph_functions

Factory = TypeVar("Factory", bound=Callable[..., Pass])

_LARGE_FACTOR = 1 << 14  # In bytes. A smaller constant is as well computed beforehand.
_pipelines: dict[str, Callable[..., Pass]] = {}


def register_pipeline(name: str) -> Callable[[Factory], Factory]:
    """A decorator that names a function which makes a pass, for `get_pipeline` and `build`."""

    def register(factory: Factory) -> Factory:
        earlier = _pipelines.get(name, factory)
        # A notebook cell that runs again defines a new function of the same name.
        if getattr(earlier, "__qualname__", earlier) != getattr(factory, "__qualname__", factory):
            raise ArgumentError(f"a pipeline is named {name!r} already", "choose another name")
        _pipelines[name] = factory
        return factory

    return register


def get_pipeline(name: str = "zero", **kwargs: Any) -> Pass:
    """The pipeline "zero", "default" or "default_build", or one that was registered."""
    if name not in _pipelines:
        remedy = suggest(name, _pipelines) or f"use one of {', '.join(_pipelines)}"
        raise UnknownNameError(f"no pipeline is named {name!r}", remedy)
    return _pipelines[name](**kwargs)


def get_default_pipeline(target: Target | str | None = None) -> Pass:
    """The pipeline that `build` applies for a target."""
    return get_pipeline("default", target=target)


def _fuse_unless_lossy(mod: IRModule, context: PassContext, with_operands: bool) -> IRModule:
    """Fusion drops unused calls, but programs count on `build` to keep their packed ones."""

    def packed_calls(func: Function) -> int:
        return sum(isinstance(node, ExternFunc) for node in walk(func))

    for _, func in graph_functions(mod):
        if (count := packed_calls(func)) and packed_calls(remove_all_unused(func)) < count:
            return mod
    passes = transform.AnnotateTIROpPattern(), fuser(-1, with_operands), transform.FuseTIR()
    return Sequential(passes)(mod)


@register_pipeline("zero")
def _zero(*, enable_warning: bool = False) -> Pass:
    passes = [
        transform.LegalizeOps(enable_warning=enable_warning),
        transform.AnnotateTIROpPattern(),
        transform.FoldConstant(),
        transform.FuseOps(),
        transform.FuseTIR(),
    ]
    return Sequential(passes, name="zero")


def _prepare(func: Function, mod: IRModule, aliases: Aliases) -> Function:
    func = with_own_factors(func, mod, aliases)
    return folded(func, mod, aliases, kept=preparing_factors(func, _LARGE_FACTOR))


def _quicker_on_numpy(func: Function) -> Callable[[Binding], bool]:
    preparing = preparing_factors(func)

    def is_spared(binding: Binding) -> bool:
        call: Any = binding.value
        if not isinstance(call.op, Op) or call.op.has_trait(Trait.ON_BLAS):
            return True
        # A kernel would copy a view, unless it is fused with both its neighbours.
        is_fused = binding.var.vid in preparing
        return call.op.has_trait(Trait.VIEW) and not is_fused

    return is_spared


@register_pipeline("default")
def _default(*, target: Target | str | None = None) -> Pass:
    is_gpu = "gpu" in Target(target or "llvm").keys
    for_cpu = [
        transform.ConvertToDataflow(min_size=1),
        alias_aware_pass(_prepare, PassInfo(0, "FoldConstant")),
        legalizer({}, warn=False, spared=_quicker_on_numpy),
    ]
    # The interpreter frees each value after its last use, and a plan could only hold them longer.
    passes = [
        *([transform.LegalizeOps(), transform.FoldConstant()] if is_gpu else for_cpu),
        module_pass(partial(_fuse_unless_lossy, with_operands=not is_gpu), 0, "Fusion"),
        transform.RewriteDataflowReshape(),
        transform.ToNonDataflow(),
        transform.RemovePurityChecking(),
    ]
    return Sequential(passes, name="default")


@register_pipeline("default_build")
def _default_build() -> Pass:
    passes = [
        transform.LegalizeOps(),
        transform.RewriteDataflowReshape(),
        transform.ToNonDataflow(),
        transform.RemovePurityChecking(),
        transform.CallTIRRewrite(),
        transform.StaticPlanBlockMemory(),
        transform.LowerAllocTensor(),
        transform.KillAfterLastUse(),
        transform.LowerRuntimeBuiltin(),
        transform.AttachGlobalSymbol(),
    ]
    return Sequential(passes, name="default_build")
