"""The ways into the printer."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from rx._late import late
from rx.arith.nodes import PrimExpr, Range
from rx.ir import ArgumentError, BaseFunc, IRModule
from rx.printer._function import import_comments
from rx.printer._literal import is_name
from rx.printer._module import outermost
from rx.printer._options import DIALECTS, FOR_PEOPLE, Options, read_options
from rx.printer._printer import Printer

__all__ = ["script", "show"]

_STYLES = {"light": "default", "dark": "monokai"}


def render(node: Any, options: Options, marks: Mapping[object, int]) -> str:
    """The text of a node, with marks around the parts that `marks` names."""
    p, text = _printed(node, options, marks, None)
    # Only now is it known which functions a variable could hide, and which handles need a name.
    if p.outside or any(p.handles.values()):
        p, text = _printed(node, options, marks, p)
    # Apart from declarations, a lone expression may need the lines of a nested function.
    if not text or options.verbose_expr or (p.at_graph_level and len(p.lines) > 1):
        text = ("".join(p.lines) + text).rstrip("\n")
    if isinstance(node, (IRModule, BaseFunc)) and "\n" in text:
        text = f"{import_comments(text, p.dialect)}\n{text}"
    return _with_prefixes(text, options)


def _printed(
    node: Any,
    options: Options,
    marks: Mapping[object, int],
    draft: Printer | None,
    is_deep: bool = False,
) -> tuple[Printer, str]:
    p = Printer(options, marks, is_deep)
    if draft is not None:
        p.handles = draft.handles
        for function in sorted(draft.outside, key=lambda function: not is_name(function.name_hint)):
            p.names.define(function, function.name_hint)
    is_loop_level = type(node).__module__.startswith("rx.tir")
    p.at_graph_level = not (is_loop_level or isinstance(node, (PrimExpr, Range)))
    p.is_fragment = is_loop_level and not isinstance(node, BaseFunc)
    try:
        return p, p.text(outermost(p, node)) or ""
    except RecursionError:
        if is_deep:
            raise
    return _printed(node, options, marks, draft, is_deep=True)


def _with_prefixes(text: str, options: Options) -> str:
    prefixes = {"I": options.ir_prefix, "T": options.tir_prefix, "R": options.relax_prefix}
    if all(old == new for old, new in prefixes.items()):
        return text
    string_or_prefix = r'"(?:\\.|[^"\\])*"|(?<![\w.])[ITR](?=\.|\n)'
    return re.sub(string_or_prefix, lambda match: prefixes.get(match[0], match[0]), text)


def script(node: Any, **options: Any) -> str:
    """Text that parses back to an equal node. `Options` lists the options."""
    chosen = read_options(options)
    if chosen.layer is not None or chosen.fold is not False:
        node = late.excerpt(node, chosen.layer, chosen.fold)
    if DIALECTS[chosen.dialect].is_tvm:
        node = late.lower_for_tvm(node, DIALECTS[chosen.dialect])
    wanted = (chosen.path_to_underline, chosen.obj_to_underline)
    if any((*wanted, chosen.path_to_annotate, chosen.obj_to_annotate, chosen.print_line_numbers)):
        from rx.printer._locate import decorated

        return decorated(node, chosen)
    return render(node, chosen, {})


def shown(node: Any, **options: Any) -> str:
    """The script for people: `concise`, and with large constants abbreviated."""
    return script(node, **{**FOR_PEOPLE, **options})


def show(node: Any, style: str | None = None, **options: Any) -> None:
    """Print the script for people, in colour on a terminal or in a notebook.

    `style` is "light", "dark", "ansi" or a Pygments style. NO_COLOR turns colour off.
    """
    from rx.ir import display_in_notebook, in_notebook

    text = shown(node, **options)
    if style == "ansi" or os.environ.get("NO_COLOR") or not in_notebook():
        print(coloured(text, style))
    else:
        from rx.printer._html import script_html

        display_in_notebook(script_html(text), text)


def coloured(text: str, style: str | None = None) -> str:
    """The text with colours, if standard output is a terminal."""
    if os.environ.get("NO_COLOR") or not sys.stdout.isatty():
        return text
    pygments, formatters, lexers, styles = (
        import_module(f"pygments{part}") for part in ("", ".formatters", ".lexers", ".styles")
    )
    if style in (None, "ansi"):
        formatter = formatters.TerminalFormatter()
    elif style in _STYLES or style in styles.get_all_styles():
        formatter = formatters.Terminal256Formatter(style=_STYLES.get(style or "", style))
    else:
        raise ArgumentError(f"unknown style {style!r}", 'use "light", "dark" or "ansi"')
    return str(pygments.highlight(text, lexers.PythonLexer(), formatter)).rstrip("\n")
