"""Dataflow graphs: a function as DOT text, which Graphviz lays out."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import NamedTuple

from rx.analysis import (
    Fold,
    Folding,
    Layer,
    extract_layer,
    free_vars,
    function_in,
    input_count,
    operator_name,
)
from rx.core import (
    Binding,
    Call,
    Constant,
    Expr,
    ExternFunc,
    Function,
    Id,
    If,
    MatchCast,
    PrimValue,
    SeqExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    bindings_of,
)
from rx.ir import (
    ArgumentError,
    Error,
    GlobalVar,
    IRModule,
    MissingExtraError,
    Op,
    count,
    import_extra,
)
from rx.storage import replacing

__all__ = ["Graph", "graph"]

_SOURCE_FORMATS = ("dot", "gv")
_FORMATS = ("svg", "png", "pdf", *_SOURCE_FORMATS)
_PREAMBLE = """\
digraph rx {
graph [fontname=Helvetica, fontsize=10, bgcolor=white, pad=0.15, ranksep=0.25,
       labeljust=l];
node [fontname=Helvetica, fontsize=11, shape=box, style="rounded,filled", color="#8793a3",
      height=0.3, margin="0.1,0.03"];
edge [fontname=Helvetica, fontsize=9, color="#8793a3", fontcolor="#39424e",
      arrowsize=0.7];"""
_BOUNDARY, _OPERATOR, _CALL, _STRUCTURE = "#dff3e3", "#e3edfb", "#fdeed8", "#f0f0f0"
_LAYER = "#ebe2f7"
_LONGEST_LABEL = 60
_MOST_NOTES = 6
_LONGEST_EDGE = 6  # In nodes passed, if layers are folded.
_LONGEST_JOINED = 5  # Notes this short, which are mostly numbers, share a line.


def graph(
    function_or_module: Function | IRModule,
    entry: str | None = None,
    *,
    layer: str | None = None,
    fold: Fold = True,
) -> Graph:
    """The dataflow graph of a function, or of a module's `entry`, `main` or only function.

    Given the module, it draws the inside of each fused group in a box.

    layer: The one layer to draw, such as "encoder.layer.0".
    fold: The layers to draw as single nodes: True for as many as it takes to fit a page, False
        for none, a depth, or their names.
    """
    module, function = function_in(function_or_module, entry)
    part = function if layer is None else extract_layer(function, layer)
    return Graph(_dot_source(part, module, fold))


class Graph:
    """A picture that a notebook displays. `source` is its DOT text, which needs no Graphviz."""

    def __init__(self, source: str) -> None:
        self.source = source

    def svg(self) -> str:
        """The picture as an `<svg>` element."""
        document = self._render("svg").decode()
        return document[document.index("<svg") :]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg, .png, .pdf or .dot file."""
        kind = Path(path).suffix.lower().removeprefix(".")
        if kind not in _FORMATS:
            raise ArgumentError(f"cannot draw to {path}", "write a .svg, .png, .pdf or .dot file")
        data = self.source.encode() if kind in _SOURCE_FORMATS else self._render(kind)
        with replacing(path) as draft:
            draft.write_bytes(data)

    def _render(self, kind: str) -> bytes:
        if sys.platform == "emscripten":
            raise MissingExtraError("a browser cannot run Graphviz", "`.source` is the DOT text")
        graphviz = import_extra("graphviz", "viz")
        try:
            return bytes(graphviz.pipe("dot", kind, self.source.encode(), quiet=True))
        except graphviz.ExecutableNotFound:
            raise MissingExtraError(
                "this needs Graphviz's program `dot`: install `graphviz` with apt, brew or conda"
            ) from None
        except graphviz.CalledProcessError as error:
            raise Error(f"Graphviz failed: {error.stderr.decode(errors='replace')}") from None

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        try:
            return {"image/svg+xml": self.svg()}
        except MissingExtraError as error:
            return {"text/plain": str(error)}

    def __repr__(self) -> str:
        return "<rx.viz.Graph>"


class _Source(NamedTuple):
    """Where a value comes from. One without a node is a line of text in each node that uses it."""

    node: str | None
    text: str
    field: str = ""


def _dot_source(function: Function, module: IRModule, fold: Fold) -> str:
    drawing = _Drawing(module, folds_groups=fold is not False)
    function = drawing.folded(function, fold)
    inputs = input_count(function)
    for position, param in enumerate(function.params):
        # Weights would outnumber the operators.
        if position < inputs:
            node = drawing.node(param.name_hint, "", _BOUNDARY, [])
            drawing.sources[param.vid] = _Source(node, _describe(param.struct_info))
        else:
            text = f"{param.name_hint}: {_describe(param.struct_info)}"
            drawing.sources[param.vid] = _Source(None, text)
    drawing.node("return", "", _BOUNDARY, drawing.sequence(function.body))
    # An edge inside a box would pull both of its ends into the box.
    return "\n".join([_PREAMBLE, *drawing.lines, *drawing.edges, "}\n"])


class _Drawing:
    def __init__(self, module: IRModule, folds_groups: bool) -> None:
        self.lines: list[str] = []
        self.edges: list[str] = []
        self.sources: dict[Id, _Source] = {}
        self._module = module
        self._local_groups: dict[Id, Function] = {}
        self._open_groups: set[int] = set()
        self._folds_groups = folds_groups
        self._foldings: list[Folding] = []  # They keep the ids in `_layers` alive.
        self._layers: dict[int, Layer] = {}
        self._names: dict[str, str] = {}
        self._depths: dict[str, int] = {}
        self._read: set[str] = set()  # The nodes that an edge leaves.

    def folded(self, function: Function, fold: Fold) -> Function:
        self._foldings.append(folding := Folding(function, fold))
        self._layers |= folding.layers
        return folding.function

    def node(self, title: str, name: str, colour: str, operands: Sequence[_Source]) -> str:
        depth = 1 + max((self._depths[each.node] for each in operands if each.node), default=0)
        operands = [self._cut_if_far(operand, depth) for operand in operands]
        node = f"n{len(self.lines)}"
        self._names[node], self._depths[node] = name or title, depth
        self._read.update(operand.node for operand in operands if operand.node)
        notes = [operand.text + operand.field for operand in operands if operand.node is None]
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES - 1 :] = [f"and {len(notes) - _MOST_NOTES + 1} more"]
        if all(len(note) <= _LONGEST_JOINED for note in notes):
            notes = [", ".join(notes)] if notes else []
        rows = [f"{_text(name)} = " * (name not in ("", title)) + _text(title)]
        rows += (f'<font point-size="8" color="#566070">{_text(note)}</font>' for note in notes)
        # Unlike line breaks, a table leaves room between the lines.
        cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
        label = f'<table border="0" cellpadding="0" cellspacing="2">{cells}</table>'
        self.lines.append(f'{node} [label=<{label}>, fillcolor="{colour}"];')
        for operand in operands:
            if operand.node is not None:
                text = _text(f" {operand.field} {operand.text}")
                self.edges.append(f"{operand.node} -> {node} [label=<{text}>];")
        return node

    def _cut_if_far(self, operand: _Source, depth: int) -> _Source:
        """A mask or a cache that runs past every layer makes a graph wide, and slow to lay out."""
        source = operand.node
        if not (self._layers and source and source in self._read):
            return operand
        if depth - self._depths[source] <= _LONGEST_EDGE:
            return operand
        return _Source(None, f"from {self._names[source]}", operand.field)

    @contextmanager
    def _box(self, title: str) -> Iterator[None]:
        style = 'style="rounded,dashed,filled"; color="#c98a2b"; fillcolor="#fffaf0"'
        self.lines.append(f"subgraph cluster_{len(self.lines)} {{ label=<{_text(title)}>; {style};")
        yield
        self.lines.append("}")

    def sequence(self, seq: SeqExpr) -> list[_Source]:
        for binding in bindings_of(seq):
            if isinstance(binding.value, Function) and _is_group(binding.value):
                self._local_groups[binding.var.vid] = binding.value
            else:
                self.sources[binding.var.vid] = self._binding(binding)
        return self._operands([seq.body])

    def _binding(self, binding: Binding) -> _Source:
        name, text = binding.var.name_hint, _describe(binding.var.struct_info_)
        if isinstance(binding, MatchCast):
            operands = self._operands([binding.value])
            return _Source(self.node("match_cast", name, _STRUCTURE, operands), text)
        source = self._value(binding.value, name)
        return source._replace(text=text) if source.node else source

    def _operands(self, exprs: Sequence[Expr]) -> list[_Source]:
        fields = (field for e in exprs for field in (e.fields if isinstance(e, Tuple) else [e]))
        return [self._value(field, "") for field in fields]

    def _value(self, expr: Expr, name: str) -> _Source:
        text = _describe(expr.struct_info_)
        if isinstance(expr, Var):
            return self.sources.get(expr.vid) or _Source(None, expr.name_hint)
        if isinstance(expr, TupleGetItem):
            whole = self._value(expr.tuple_value, "")
            field = f"{whole.field}[{expr.index}]"
            return _Source(whole.node, text if whole.node else whole.text, field)
        if isinstance(expr, Call):
            return self._call(expr, name)._replace(text=text)
        if isinstance(expr, If):
            operands = self._operands([expr.cond])
            for title, arm in (("then", expr.true_branch), ("else", expr.false_branch)):
                with self._box(title):
                    operands += (s._replace(field=title + s.field) for s in self.sequence(arm))
            return _Source(self.node("if", name, _STRUCTURE, operands), text)
        if isinstance(expr, Tuple):
            return _Source(self.node("tuple", name, _STRUCTURE, self._operands([expr])), text)
        if isinstance(expr, Function):
            captured = self._operands(free_vars(expr))
            return _Source(self.node("function", name, _STRUCTURE, captured), "function")
        if isinstance(expr, Constant):
            return _Source(None, f"const {text}" if expr.data.shape else str(expr.data.numpy()))
        shown = expr.value if isinstance(expr, PrimValue) else expr
        return _Source(None, shown.script(abbreviate=True, int_dtype="int64").rpartition("\n")[2])

    def _call(self, call: Call, name: str) -> _Source:
        callee, args = call.op, call.args
        if layer := self._layers.get(id(call)):
            operands = [_Source(None, _contents(layer)), *self._operands(args)]
            return _Source(self.node(layer.name, "", _LAYER, operands), "")
        group: object = self._local_groups.get(callee.vid) if isinstance(callee, Var) else None
        if isinstance(callee, GlobalVar):
            group = self._module.by_name.get(callee.name_hint)
        if isinstance(group, Function) and _is_group(group) and id(group) not in self._open_groups:
            return self._group(group, str(group.attrs.get("Composite", callee.name_hint)), args)
        if isinstance(callee, Op) and args and isinstance(args[0], (GlobalVar, ExternFunc)):
            callee, args = args[0], args[1:]  # `call_tir` and its kin go by what they call.
        if isinstance(callee, Op):
            title = callee.name.removeprefix("relax.")
        elif isinstance(callee, (GlobalVar, ExternFunc)):
            title = callee.name_hint if isinstance(callee, GlobalVar) else callee.global_symbol
        else:
            title, args = "call", (callee, *args)
        colour = _OPERATOR if isinstance(callee, Op) else _CALL
        return _Source(self.node(title, name, colour, self._operands(args)), "")

    def _group(self, group: Function, title: str, args: Sequence[Expr]) -> _Source:
        for param, arg in zip(group.params, args, strict=False):
            self.sources[param.vid] = self._value(arg, "")
        self._open_groups.add(id(group))
        with self._box(title):
            results = self.sequence(self.folded(group, self._folds_groups).body)
            if isinstance(group.body.body, Tuple):
                results = [_Source(self.node("tuple", "", _STRUCTURE, results), "")]
        self._open_groups.remove(id(group))
        return results[0]


def _contents(layer: Layer) -> str:
    names = (name for name in map(operator_name, layer.bindings) if name not in ("", "const"))
    commonest = [f"{number} {name}" for name, number in Counter(names).most_common()]
    commonest[3:] = ["..."] * bool(commonest[3:])
    return f"{count(layer.size, 'operator')}: {', '.join(commonest)}"


def _is_group(function: Function) -> bool:
    return any(key in function.attrs for key in ("Primitive", "Composite", "Codegen"))


def _describe(sinfo: StructInfo | None) -> str:
    if isinstance(sinfo, TupleStructInfo):
        return f"({', '.join(map(_describe, sinfo.fields))})"
    if not isinstance(sinfo, TensorStructInfo):
        return "" if sinfo is None else str(sinfo)
    dims = ["..."]
    if sinfo.dims is not None:
        dims = ["?" if dim is None else dim.script(int_dtype="int64") for dim in sinfo.dims]
    return f"{sinfo.dtype or 'tensor'}[{', '.join(dims)}]"


def _text(text: str) -> str:
    """Text for an HTML-like label, in which Graphviz also reads escapes such as `\\N`."""
    if len(text) > _LONGEST_LABEL + 3:  # The end stays, since that is where a shape is.
        text = f"{text[: _LONGEST_LABEL // 3]}...{text[-_LONGEST_LABEL * 2 // 3 :]}"
    printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    # A bracket would end the entity that Graphviz's XML parser wraps around a label.
    return escape(printable).replace("\\", "\\\\").replace("]", "&#93;") or " "
