"""Passes over each kernel of a module."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from rx.ir import IRModule
from rx.ir.transform import CallbackPass, Pass, PassContext, PassInfo, makes_pass
from rx.tir._function import PrimFunc

__all__ = ["PrimFuncPass", "prim_func_pass"]

Options = ParamSpec("Options")


class PrimFuncPass(CallbackPass):
    """A pass that rewrites each kernel of a module."""

    _method, _given = "transform_function", ("func", "mod", "ctx")

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        kernels = [(name, f) for name, f in sorted(mod.by_name.items()) if isinstance(f, PrimFunc)]
        mod.update({name: self._apply(PrimFunc, f, mod, context) for name, f in kernels})
        return mod


def prim_func_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Iterable[str] | None = None,
    traceable: bool = False,
) -> Any:
    """Make a pass from `f(kernel, mod, ctx)`, or from a class with `transform_function`."""
    return PrimFuncPass._decorate(pass_func, opt_level, name, required, traceable)


def as_pass(step: Callable[Concatenate[PrimFunc, Options], PrimFunc]) -> Callable[Options, Pass]:
    """`LowerBlocks` from `lower_blocks`: it takes the step's options, and gives a pass."""

    @wraps(step, assigned=("__module__", "__doc__"))
    def make(*args: Options.args, **kwargs: Options.kwargs) -> Pass:
        def run(func: PrimFunc, mod: IRModule, context: PassContext) -> PrimFunc:
            return step(func, *args, **kwargs)

        return PrimFuncPass(run, PassInfo(0, make.__name__))

    make.__name__ = make.__qualname__ = step.__name__.title().replace("_", "")
    return makes_pass(make)
