"""The views that run nothing: the normal form, the shapes, the graph and the kernels."""

from __future__ import annotations

from typing import Any

import rx
from rx_playground._programs import PROGRAM_FILE, choices, chosen
from rx_playground._replies import MOST_ROWS, script_of


def entries(script: str) -> list[str]:
    return list(choices(script, PROGRAM_FILE))


def normal_form(script: str, entry: str) -> str:
    return script_of(chosen(script, entry).program)


def shapes(script: str, entry: str) -> dict[str, Any]:
    function = chosen(script, entry).function
    rows = [_row(x.name_hint, "parameter", x.struct_info, x.span) for x in function.params]
    for binding in rx.analysis.bindings_in(function):
        var, operator = binding.var, rx.analysis.operator_name(binding)
        rows.append(_row(var.name_hint, operator, var.struct_info, binding.span or var.span))
    rows.append(_row("return", "", function.ret_struct_info, None))
    checks = [
        {"condition": str(condition), "line": span and span.line}
        for condition, span in rx.analysis.requirements(function)
    ]
    left_out = len(rows[MOST_ROWS:]) + len(checks[MOST_ROWS:])
    return {"rows": rows[:MOST_ROWS], "checks": checks[:MOST_ROWS], "leftOut": left_out}


def _row(name: str, operator: str, sinfo: rx.StructInfo, span: rx.Span | None) -> dict[str, Any]:
    shape, dtype = str(sinfo), ""
    if isinstance(sinfo, rx.TensorStructInfo):
        shape, dtype = "any rank", sinfo.dtype or "any"
        if sinfo.dims is not None:
            dims = ["?" if dim is None else dim.script(int_dtype="int64") for dim in sinfo.dims]
            shape = f"({', '.join(dims)}{',' * (len(dims) == 1)})"
    line = span and span.line
    return {"name": name, "operator": operator, "shape": shape, "dtype": dtype, "line": line}


def graph(script: str, entry: str) -> str:
    """DOT text, which the worker lays out."""
    choice = chosen(script, entry)
    return rx.viz.graph(choice.module, choice.name).source


def kernels(script: str, entry: str, fuse: bool) -> str:
    passes = [rx.transform.LegalizeOps()]
    if fuse:  # Only dataflow blocks are fused.
        passes = [rx.transform.ConvertToDataflow(), rx.get_pipeline("zero")]
    module = chosen(script, entry).module
    for step in passes:
        module = step(module)
    return script_of(module, abbreviate=True)
