"""The one seam through which a lower layer reaches a higher one, bound on first use.

A node's methods are its users' way to things that are built on nodes: `node.script()`, `fn(x)`.
And a name in a registry or a file may stand for something that no one has loaded yet.
"""

from importlib import import_module
from typing import Any

_TARGETS = {
    # Methods of nodes, errors and the builder
    "driver_of": "rx.backend.gpu:driver_of",
    "explain_mismatch": "rx.printer:explain",
    "mismatch_html": "rx.printer:mismatch_html",
    "script": "rx.printer:script",
    "script_html": "rx.printer:script_html",
    "show": "rx.printer:show",
    "shown": "rx.printer:shown",
    "excerpt": "rx.analysis:excerpt",
    "wording": "rx.arith:wording",
    "lower_for_tvm": "rx.export:lower_for_tvm",
    "call": "rx.core:call_with",
    "is_base_of": "rx.core:is_base_of",
    "kernel_signature": "rx.core:kernel_signature",
    "known_struct_info": "rx.core:known_struct_info",
    "BlockBuilder": "rx.core:BlockBuilder",
    "primal_gradient": "rx.op:primal_gradient",
    "call_te": "rx.op:call_te",
    "numbers": "rx.op._numbers",
    "tensor_syntax": "rx.op._syntax",
    "topi": "rx.topi",
    "in_order": "rx.runtime:in_order",
    "run": "rx.runtime:run",
    "bind_params": "rx.transform:bind_params",
    "bind_symbolic_vars": "rx.transform:bind_symbolic_vars",
    "inline_functions": "rx.transform:inline_functions",
    # An option of `build`
    "apply_records": "rx.tune:apply_records",
    # Where names are looked up: of classes, operators and passes, and those that text starts with
    "ir": "rx.ir",
    "core": "rx.core",
    "tir": "rx.tir",
    "intrinsics": "rx.tir.intrinsics",
    "op": "rx.op",
    "transform": "rx.transform",
    "language": "rx.script",
    "builtins": "rx.runtime:BUILTINS",
    # What the manual shows under a lower package than its own
    "DataflowBlockRewrite": "rx.rewrite:DataflowBlockRewrite",
    "remove_all_unused": "rx.rewrite:remove_all_unused",
    "load_module": "rx.backend:load_module",
    "NotCheckedWarning": "rx.verify:NotCheckedWarning",
    "VerificationError": "rx.verify:VerificationError",
    "verifying": "rx.verify:verifying",
}


class _Late:
    def __getattr__(self, name: str) -> Any:
        if name not in _TARGETS:
            raise AttributeError(f"{name!r} is not bound late")
        path, _, member = _TARGETS[name].partition(":")
        module = import_module(path)
        return vars(self).setdefault(name, getattr(module, member) if member else module)


late = _Late()


def __getattr__(name: str) -> Any:
    """For a facade that offers one of the names as its own."""
    return getattr(late, name)
