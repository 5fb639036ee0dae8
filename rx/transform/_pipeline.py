"""The standard sequences of passes, by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from rx import transform
from rx.analysis import walk
from rx.core import ExternFunc, Function
from rx.ir import ArgumentError, IRModule, Target, Trait, UnknownNameError, suggest
from rx.ir.transform import Pass, PassContext, Sequential, module_pass
from rx.rewrite import remove_all_unused
from rx.transform._legalize_ops import legalizer
from rx.transform._pass import graph_functions
from rx.transform._view_weights import ViewTransposedWeights

Factory = TypeVar("Factory", bound=Callable[..., Pass])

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


def _fusion() -> list[Pass]:
    return [
        transform.AnnotateTIROpPattern(),
        transform.FoldConstant(),
        transform.FuseOps(),
        transform.FuseTIR(),
    ]


def _fuse_unless_lossy(mod: IRModule, context: PassContext) -> IRModule:
    """Fusion drops unused calls, but programs count on `build` to keep their packed ones."""

    def packed_calls(func: Function) -> int:
        return sum(isinstance(node, ExternFunc) for node in walk(func))

    for _, func in graph_functions(mod):
        if (count := packed_calls(func)) and packed_calls(remove_all_unused(func)) < count:
            return mod
    return Sequential(_fusion())(mod)


@register_pipeline("zero")
def _zero(*, enable_warning: bool = False) -> Pass:
    return Sequential(
        [transform.LegalizeOps(enable_warning=enable_warning), *_fusion()], name="zero"
    )


@register_pipeline("default")
def _default(*, target: Target | str | None = None) -> Pass:
    is_gpu = "gpu" in Target(target or "llvm").keys
    # On a CPU, BLAS beats a kernel, and a kernel would copy a view. A GPU has only dense tensors.
    spared = Trait.NONE if is_gpu else Trait.ON_BLAS | Trait.VIEW
    # The interpreter frees each value after its last use, and a plan could only hold them longer.
    passes = [
        *([] if is_gpu else [ViewTransposedWeights()]),
        legalizer({}, warn=False, spared=spared),
        module_pass(_fuse_unless_lossy, 0, "Fusion"),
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
