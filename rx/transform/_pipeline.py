"""The standard sequences of passes, by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from rx import transform
from rx.analysis import Aliases, walk
from rx.core import Binding, ExternFunc, Function
from rx.ir import ArgumentError, IRModule, Op, Target, Trait, UnknownNameError, as_text, suggest
from rx.ir.transform import ModulePass, Pass, PassContext, PassInfo, Sequential, makes_pass
from rx.rewrite import canonicalize, remove_all_unused
from rx.transform._dataflow import regrouped
from rx.transform._factors import preparing_factors, with_own_factors
from rx.transform._fold_constant import folded
from rx.transform._fuse_ops import fuser
from rx.transform._legalize_ops import legalizer_for_build
from rx.transform._named_numbers import NumbersAsOperands
from rx.transform._pass import StandardFunctionPass, graph_functions

Factory = TypeVar("Factory", bound=Callable[..., Pass])

_LARGE_FACTOR = 1 << 14  # In bytes. A smaller constant is as well computed beforehand.
_pipelines: dict[str, Callable[..., Pass]] = {}


def register_pipeline(name: str) -> Callable[[Factory], Factory]:
    """A decorator that names a function which makes a pass, for `get_pipeline` and `build`."""
    as_text(name, "a pipeline's name")

    def register(factory: Factory) -> Factory:
        earlier = _pipelines.get(name, factory)
        # A notebook cell that runs again defines a new function of the same name.
        if getattr(earlier, "__qualname__", earlier) != getattr(factory, "__qualname__", factory):
            raise ArgumentError(f"a pipeline is named {name!r} already", "choose another name")
        _pipelines[name] = factory
        return factory

    return register


@makes_pass
def get_pipeline(name: str = "zero", **kwargs: Any) -> Pass:
    """The pipeline "zero", "default" or "default_build", or one that was registered."""
    if as_text(name, "a pipeline's name") not in _pipelines:
        remedy = suggest(name, _pipelines) or f"use one of {', '.join(_pipelines)}"
        raise UnknownNameError(f"no pipeline is named {name!r}", remedy)
    return _pipelines[name](**kwargs)


@makes_pass
def get_default_pipeline(target: Target | str | None = None) -> Pass:
    """The pipeline that `build` applies for a target."""
    return get_pipeline("default", target=target)


def _unless_lossy(name: str, *passes: Pass) -> Pass:
    """These passes drop unused calls, but programs count on `build` to keep their packed ones."""

    def packed_calls(func: Function) -> int:
        return sum(isinstance(node, ExternFunc) for node in walk(func))

    def run(mod: IRModule, context: PassContext) -> IRModule:
        for _, func in graph_functions(mod):
            whole = regrouped(func, 1) if (count := packed_calls(func)) else None
            if whole and packed_calls(remove_all_unused(canonicalize(whole, mod))) < count:
                return mod
        return Sequential(passes)(mod)

    return ModulePass(run, PassInfo(0, name))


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
    func = folded(func, mod, aliases, kept=preparing_factors(func, _LARGE_FACTOR))
    return NumbersAsOperands(mod, func).rewrite(func)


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
    fusion = [transform.AnnotateTIROpPattern(), fuser(-1, with_operands=True), transform.FuseTIR()]
    if is_gpu:  # It has only kernels, on dense tensors.
        lowering = [legalizer_for_build()]
        fusion.insert(1, transform.FoldConstant())
    else:
        prepare = StandardFunctionPass(_prepare, PassInfo(0, "FoldConstant"))
        lowering = [
            _unless_lossy("Preparation", transform.ConvertToDataflow(min_size=1), prepare),
            legalizer_for_build(_quicker_on_numpy),
        ]
    # The interpreter frees each value after its last use, and a plan could only hold them longer.
    passes = [
        *lowering,
        _unless_lossy("Fusion", *fusion),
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
