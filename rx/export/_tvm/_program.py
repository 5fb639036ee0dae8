"""Whole modules and functions."""

from __future__ import annotations

from typing import Any

from rx.analysis import bindings_in
from rx.core import Function
from rx.export._tvm._function import Lowerer
from rx.export._tvm._kernels import (
    in_plain_terms,
    with_plain_sizes,
    with_sizes_before_outputs,
    with_starts_apart,
)
from rx.export._tvm._scalars import with_exact_scalars
from rx.ir import IRModule, Op, UnsupportedError, VDevice, post_order
from rx.printer import Dialect, Obstacles, is_name
from rx.tir import PrimFunc
from rx.transform import LambdaLift


def _with_devices_declared(mod: IRModule) -> IRModule:
    """TVM looks up each virtual device in the module."""
    declared = list(mod.global_infos.get("vdevice", ()))
    used = (part for part in post_order(mod) if isinstance(part, VDevice))
    if missing := [device for device in dict.fromkeys(used) if device not in declared]:
        mod.update_global_info("vdevice", declared + missing)
    return mod


def _has_local_function(function: Any) -> bool:
    """TVM's pipelines compile none. Those that mark a pattern are for its own passes."""
    if not isinstance(function, Function):
        return False
    values = (binding.value for binding in bindings_in(function))
    return any(isinstance(x, Function) and "Composite" not in x.attrs for x in values)


def lower_for_tvm(node: Any, dialect: Dialect) -> Any:
    """A program that computes the same. A function that needs kernels or devices gets a module."""
    if isinstance(node, Function):
        name = str(node.attrs.get("global_symbol", "main"))
        mod = lower_for_tvm(IRModule({name: node}), dialect)
        return mod if len(mod.by_name) > 1 or mod.global_infos else mod[name]
    if not isinstance(node, IRModule):
        return node
    if any(map(_has_local_function, node.by_name.values())):
        lifted, closure = LambdaLift()(node), Op.get("relax.make_closure")
        # TVM 0.25 makes closures itself, but parses none.
        if not (dialect.has_struct_info and any(part is closure for part in post_order(lifted))):
            node = lifted
    obstacles = Obstacles()
    lowerer = Lowerer(node, dialect, obstacles)
    for name, function in node.by_name.items():
        var = node.get_global_var(name)
        if not is_name(name):
            problem = "a function whose name Python cannot define"
            obstacles.add(problem, var, function, "rename the function")
        if isinstance(function, Function):
            lowerer.builder_.update_func(var, lowerer.visit_expr(function))
    mod = lowerer.builder_.get()
    for name, kernel in list(mod.by_name.items()):
        if isinstance(kernel, PrimFunc):
            try:
                kernel = in_plain_terms(kernel, node)
                mod[name] = with_exact_scalars(with_plain_sizes(with_starts_apart(kernel)))
            except UnsupportedError as error:
                obstacles.add(error.message, mod.get_global_var(name), kernel, error.remedy)
    if not dialect.has_struct_info:
        mod = with_sizes_before_outputs(mod, obstacles)
    obstacles.raise_if_any(f"{dialect.title} cannot read this program")
    return _with_devices_declared(mod)
