"""Where PyTorch stops a gradient. A value that no gradient could reach is left unmarked."""

from __future__ import annotations

import copy
from collections.abc import Container
from typing import Any

from rx import op
from rx.analysis import uses
from rx.core import Expr, Id, Var
from rx.frontend.torch._importer import Importer, outputs_of
from rx.frontend.torch._registry import FxNode, converts, operator_name
from rx.ir import import_extra, post_order


def varies(g: Importer, x: Expr, weights: Container[Id] = ()) -> bool:
    """Whether floats lead to a value from the function's parameters, or from some other weights."""
    bound = g.block_builder.lookup_binding

    def sources(value: Any) -> list[Var]:
        read = uses(bound(value) or value)
        return [var for var in read if var is not value and op.may_be_float(var.struct_info)]

    reached = post_order(x, sources) if op.may_be_float(op.info(x)) else ()
    return any(isinstance(v, Var) and (bound(v) is None or v.vid in weights) for v in reached)


@converts("detach detach_")
def _detach(g: Importer, x: Expr) -> Expr:
    return op.grad.no_grad(x) if varies(g, x, g.block_builder.learned) else x


def with_plain_detaches(program: Any) -> Any:
    """The program with `detach` for `detach_` and after `no_grad`, which decomposing would drop."""
    if not _stops(program.graph_module):
        return program
    program, detach = copy.copy(program), import_extra("torch", "torch").ops.aten.detach.default
    program._graph_module = copy.deepcopy(program.graph_module)
    stops = _stops(program.graph_module)
    for node in stops:
        # It may be an output, so keeps its name.
        if operator_name(node.target) == "python.getitem":
            with node.graph.inserting_before(node):
                node.args = (node.graph.node_copy(node),)
        node.target = detach
    for module in {node.graph.owning_module for node in stops}:
        module.recompile()
    return program


def _stops(root: Any) -> list[FxNode]:
    nodes = (node for module in root.modules() for node in module.graph.nodes)
    return [node for node in nodes if node.op == "call_function" and _is_stop(node)]


def _is_stop(node: FxNode) -> bool:
    name = operator_name(node.target)
    if name not in ("aten.detach_.default", "python.getitem"):
        return False
    source = operator_name(node.args[0].target) if node.args[0].op == "call_function" else ""
    if name != "python.getitem":
        return source != "aten.lift_fresh_copy.default"  # That is how `torch.tensor` ends.
    region, index = node.args
    if source != "higher_order.wrap_with_set_grad_enabled" or region.args[0]:
        return False
    made = outputs_of(getattr(node.graph.owning_module, region.args[1].target))[index]
    while getattr(getattr(made.target, "_schema", None), "is_mutable", False):
        made = made.args[0]
    # A tensor from outside that is written to in the region keeps its gradient.
    return made.op != "placeholder" and hasattr(node.meta.get("val"), "shape")
