"""Having PyTorch rewrite a program in the operators that have converters."""

from __future__ import annotations

import warnings
from typing import Any

from rx.frontend.torch._importer import CustomConverters, custom_converter
from rx.frontend.torch._registry import (
    COMPLEX_CONVERTERS,
    CONDITIONS,
    CONVERTERS,
    FxNode,
    converter_of,
    operator_name,
)
from rx.frontend.torch._sizes import is_symbolic
from rx.ir import import_extra


def _needs_converter(node: FxNode) -> bool:
    """Sizes become formulas, and a call without users or effects is dropped."""
    is_dead = (
        not node.users and hasattr(node.target, "_schema") and not node.target._schema.is_mutable
    )
    return not is_dead and not is_symbolic(node.meta.get("val"))


def decomposed(program: Any, custom: CustomConverters) -> Any:
    """An equivalent program without mutation, in core ATen and what is converted whole."""
    torch = import_extra("torch", "torch")
    calls = [
        node
        for module in program.graph_module.modules()
        for node in module.graph.nodes
        if node.op == "call_function" and _needs_converter(node)
    ]
    declined = {
        node.target
        for node in calls
        if not converter_of(node)
        or ((condition := CONDITIONS.get(operator_name(node.target))) and not condition(node))
    }

    def is_kept(target: Any) -> bool:
        name = operator_name(target)
        is_built_in = (name in CONVERTERS or name in COMPLEX_CONVERTERS) and target not in declined
        return is_built_in or bool(custom_converter(custom, target))

    if all(is_kept(node.target) for node in calls):
        # Decomposing takes as long as exporting did, which is why some operators outside the core
        # set have converters: those that nearly every model uses.
        return program
    table = torch.export.default_decompositions().materialize()
    # The core set leaves out most kinds of resizing, but PyTorch has definitions for them.
    for target, definition in torch._decomp.decomposition_table.items():
        if "upsample" in str(target):
            table.setdefault(target, definition)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # They are about PyTorch's own calls.
        return program.run_decompositions({t: d for t, d in table.items() if not is_kept(t)})
