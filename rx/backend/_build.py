"""From a module to an executable."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rx import transform
from rx.backend._executable import Executable, executable_for
from rx.core._expr import Function
from rx.ir._device import Device, Target
from rx.ir._errors import ArgumentError, KindError, UnsupportedError
from rx.ir._expr import BaseFunc
from rx.ir._module import IRModule

__all__ = ["build"]

Pipeline = str | Callable[[IRModule], IRModule] | None


def build(
    mod: IRModule | BaseFunc,
    target: str | Mapping[str, Any] | Target | None = None,
    params: Mapping[str, Any] | None = None,
    relax_pipeline: Pipeline = "default",
    tir_pipeline: Pipeline = "default",
    exec_mode: str = "bytecode",
    *,
    system_lib: bool | None = None,
    checked: bool = False,
) -> Executable:
    """Prepare a module, or a lone function of either level, to run on this processor.

    params: Values to bind to the parameters that have these names.
    relax_pipeline: A pass or the name of a pipeline, or None to leave the module as it is.
    tir_pipeline: A pass to apply after that. Loops are optimised as they compile in any case.
    exec_mode, system_lib: Accepted as in TVM. They make no difference here.
    checked: Check every index in hand-written kernels that cannot be proved to be in range.
    """
    kind = Target(target or "llvm").kind
    if not Device(kind).exist:
        raise UnsupportedError(
            f"rx builds for the CPU; to run on {kind}, export the module to TVM or ONNX (rx.export)"
        )
    if exec_mode not in ("bytecode", "compiled"):
        raise ArgumentError(f"unknown exec_mode {exec_mode!r}", 'use "bytecode" or "compiled"')
    if not isinstance(mod, (IRModule, BaseFunc)):
        raise KindError(f"`build` takes a module or a function, not a {type(mod).__name__}")
    module = mod.clone() if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    graphs = {name: f for name, f in module.by_name.items() if isinstance(f, Function)}
    for name, function in graphs.items():
        names = {param.name_hint for param in function.params}
        if values := {key: value for key, value in (params or {}).items() if key in names}:
            module[name] = function.bind_params(values)
        if not any(key in function.attrs for key in ("global_symbol", "Primitive", "Composite")):
            # The machine can call a private function too, so no pass may take it for unused.
            module[name] = module[name].with_attr("global_symbol", name)
    if graphs and isinstance(relax_pipeline, str):
        relax_pipeline = transform.get_pipeline(relax_pipeline)
    for pipeline in (relax_pipeline, tir_pipeline):
        module = pipeline(module) if callable(pipeline) else module
    return executable_for(module, checked)
