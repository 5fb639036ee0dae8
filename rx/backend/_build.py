"""From a module to an executable."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rx import transform
from rx._late import late
from rx.backend._executable import Executable, executable_for
from rx.backend._target import require_buildable
from rx.core import Function, Var
from rx.ir import (
    ArgumentError,
    BaseFunc,
    IRModule,
    KindError,
    Target,
    UnknownNameError,
    UnsupportedError,
    fewer_rescans,
    suggest,
)

__all__ = ["build"]

Pipeline = str | Callable[[IRModule], IRModule] | None


def build(
    mod: IRModule | BaseFunc,
    target: str | Mapping[str, Any] | Target | None = None,
    params: Mapping[Any, Any] | None = None,
    relax_pipeline: Pipeline = "default",
    tir_pipeline: Pipeline = "default",
    exec_mode: str = "bytecode",
    *,
    system_lib: bool | None = None,
    checked: bool = True,
    tuning: Any = None,
) -> Executable:
    """Prepare a module, or a lone function of either level, to run on this machine.

    target: This processor, "cuda", "opencl" or a GPU's tag. Options that tune for a processor, such
        as "mcpu", change no result, and rx tunes for the one that it runs on.
    params: Values to bind to the parameters that have these names, in every function.
    relax_pipeline: A pass or the name of a pipeline, or None to leave the module as it is.
    tir_pipeline: The same, to apply after that. Loops are optimised as they compile in any case.
    exec_mode: "bytecode" or "compiled", which run alike here.
    checked: False trusts the indices of hand-written kernels that are under a condition or in a
        loop of varying extent, and that their threads do not race. A wrong index then corrupts
        memory.
    tuning: `rx.tune.Records`, or their folder. Each kernel in them gets its fastest schedule.
    """
    require_buildable(target := Target(target or Target.current() or "llvm"))
    if system_lib:
        raise UnsupportedError(
            "rx makes no system library", "use `export_library` and `load_module`"
        )
    if exec_mode not in ("bytecode", "compiled"):
        raise ArgumentError(f"unknown exec_mode {exec_mode!r}", 'use "bytecode" or "compiled"')
    if not isinstance(mod, (IRModule, BaseFunc)):
        remedy = "pass its `.mod`" if hasattr(mod, "mod") else ""
        raise KindError(f"`build` takes a module or a function, not a {type(mod).__name__}", remedy)
    module = mod.clone() if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    graphs = {name: f for name, f in module.by_name.items() if isinstance(f, Function)}
    _require_parameters(params or {}, [p for function in graphs.values() for p in function.params])
    for name, function in graphs.items():
        own = {key for param in function.params for key in (param, param.name_hint)}
        if values := {key: value for key, value in (params or {}).items() if key in own}:
            module[name] = function.bind_params(values)
        if not any(key in function.attrs for key in ("global_symbol", "Primitive", "Composite")):
            # The machine can call a private function too, so no pass may take it for unused.
            module[name] = module[name].with_attr("global_symbol", name)
    # The default pipeline is for graphs; kernels are optimised as they compile.
    if relax_pipeline == "default":
        relax_pipeline = transform.get_default_pipeline(target) if graphs else None
    pipelines = relax_pipeline, None if tir_pipeline == "default" else tir_pipeline
    with fewer_rescans():
        for step in [_as_pass(pipeline) for pipeline in pipelines if pipeline is not None]:
            module = step(module)
    if tuning is not None:
        module = late.apply_records(module, tuning, target)
    return executable_for(module, checked, target)


def _require_parameters(keys: Iterable[Any], params: list[Var]) -> None:
    names = {param.name_hint for param in params}
    known = {*params, *names}
    for key in keys:
        if key not in known:
            remedy = suggest(str(key), names) or "leave it out of `params`"
            raise UnknownNameError(f"no function has the parameter `{key}`", remedy)


def _as_pass(pipeline: object) -> Callable[[IRModule], IRModule]:
    if isinstance(pipeline, str):
        return transform.get_pipeline(pipeline)
    if not callable(pipeline):
        raise KindError(
            f"a pipeline is a pass or a name, not a {type(pipeline).__name__}",
            "join several passes with `Sequential`",
        )
    return pipeline
