"""What to write instead, for the mistakes that people make in scripts."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from rx._late import late
from rx.core import Expr, StructInfo
from rx.ir import (
    Error,
    KindError,
    Node,
    Op,
    ScriptError,
    Span,
    UnknownNameError,
    closest,
    in_place_of,
    operator_ending_in,
    post_order,
    suggest,
)

_INSTEAD = {
    "While": (
        "a `while` loop on a run-time value",
        "write a recursive function, or `for` over a compile-time range",
    ),
    "Try": ("`try`", "a program has no exceptions; check values with `assert`"),
    "Raise": ("`raise`", "use `assert`"),
    "Global": ("`global`", "pass the value as a parameter"),
    "Nonlocal": ("`nonlocal`", "return the value"),
    "Delete": ("`del`", "leave it out: a value is freed after its last use"),
    "Import": ("`import`", "import outside the function"),
    "ImportFrom": ("`import`", "import outside the function"),
    "ClassDef": ("a class", "define it outside the function"),
    "Match": ("`match`", "use `if` and `elif`"),
    "NamedExpr": ("`:=`", "assign on a line of its own"),
    "Yield": ("`yield`", "return a tuple"),
    "YieldFrom": ("`yield`", "return a tuple"),
}
# Operators that NumPy and PyTorch know under other names.
_OPERATOR_FOR = {
    **dict.fromkeys(("mT", "permute", "swapaxes", "transpose"), "permute_dims"),
    **dict.fromkeys(("cat", "concatenate"), "concat"),
    "expand": "broadcast_to",
    "to": "astype",
    "unsqueeze": "expand_dims",
    "view": "reshape",
}
_ON_A_GPU = {  # By a part of the name that CUDA or OpenCL has for it.
    **dict.fromkeys(
        ("barrier", "syncthreads", "sync_threads"), 'use `T.tvm_storage_sync("shared")`'
    ),
    "atomic": "rx has no atomics: give each thread a result of its own, and then reduce those",
}
_CALLER = "\nnote: called from "
_MOST_CALLERS = 3


class Respelling(NamedTuple):
    """A fix: write this in place of the text that the error points at."""

    text: str


class Output(NamedTuple):
    """A fix: pass a name to the `R.output` of the block that assigns it."""

    name: str


class Reannotation(NamedTuple):
    """A fix: annotate the binding or the result with what was inferred."""

    inferred: StructInfo


_closest = lru_cache(maxsize=256)(closest)  # An editor meets the same mistakes after each key.


def misspelt(message: str, name: str, known: Iterable[str], prefix: str = "") -> Error:
    """The error for an unknown name, with the nearest one that is known in its place."""
    found = _closest(name, frozenset(known))
    error = UnknownNameError(message, suggest(found, [found], prefix))
    return error.with_fix(Respelling(prefix + found) if found else None)


def in_a_dialect(name: str, prefixes: str) -> str:
    """A bare name as the first of `R`, `T` and `I` that has it spells it; or else ""."""
    for prefix in prefixes:
        if name[0] != "_" and name in dir(getattr(late.language, prefix)):
            return f"{prefix}.{name}"
    path = operator_ending_in(name)
    return path and f"R.{path}"


def not_defined(name: str, known: Iterable[str], prefixes: str, around: ast.AST | None) -> Error:
    """The error for a name that the definition `around` it uses, and nothing gives."""
    message = f"`{name}` is not defined"
    error, qualified = misspelt(message, name, known), in_a_dialect(name, prefixes)
    if qualified and (not name.islower() or _is_callee_or_owner(name, around)):
        error.remedy = f"did you mean `{qualified}`?"
        return error.with_fix(Respelling(qualified))
    if not error.remedy:  # Sizes have names such as `size` and `axis` too.
        other = f"write `{qualified}`" if qualified else in_place_of(name)
        as_size = f"if it is a size, declare it: `{name} = T.int64()`"
        error.remedy = f"{other}; or {as_size}" if qualified else other or as_size
    return error


def _is_callee_or_owner(name: str, around: ast.AST | None) -> bool:
    parts = ast.walk(around) if around else ()
    heads = (
        part.func if isinstance(part, ast.Call) else part.value
        for part in parts
        if isinstance(part, (ast.Call, ast.Attribute))
    )
    return any(isinstance(head, ast.Name) and head.id == name for head in heads)


def unsupported(node: ast.AST) -> ScriptError:
    kind = type(node).__name__
    construct, remedy = _INSTEAD.get(kind, (f"`{kind}`", "do that outside the function"))
    return ScriptError(f"{construct} has no meaning in a script", remedy)


def remedy_for(error: Exception) -> str:
    """What to do about one of Python's own errors, where it names a kind of node."""
    words = set(re.findall(r"\w+", str(error)))
    if "Buffer" in words:
        return "work on a buffer one element at a time, with all its indices: `A[i, j]`"
    root: Any = Node
    kinds = post_order(root, lambda kind: kind.__subclasses__())
    if any(kind.__name__ in words for kind in kinds):
        return "Python cannot do this to a run-time value: use a function of `R`, or of `T`"
    return ""


def lacks_attribute(owner: Any, node: ast.Attribute) -> Error:
    name, spelled = node.attr, ast.unparse(node.value)
    message = f"`{spelled}` has no attribute `{name}`"
    is_dialect = isinstance(owner, ModuleType) and owner.__name__.startswith(
        ("rx.script.relax", "rx.op")
    )
    if not (is_dialect or isinstance(owner, Expr)):
        if spelled == "T" and (word := next((w for w in _ON_A_GPU if w in name), None)):
            return UnknownNameError(message, _ON_A_GPU[word])
        return misspelt(message, name, (key for key in dir(owner) if key[0] != "_"), f"{spelled}.")
    if remedy := in_place_of(name):
        return UnknownNameError(message, remedy)
    known = {op[6:] for op in Op.list_op_names() if op.startswith("relax.")}
    known.update(dir(owner) if owner is late.language.R else ())
    error = misspelt(message, _OPERATOR_FOR.get(name, name), known, "R.")
    return error if is_dialect else error.with_fix(None)  # A method's owner becomes an operand.


def parameters_of(function: FunctionType) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def list_parameters(callee: Any, keywords: Iterable[str], error: TypeError) -> None:
    """If it was the call itself that Python refused, raise an error that shows how to call."""
    is_at_call = error.__traceback__ is not None and error.__traceback__.tb_next is None
    if is_at_call and type(callee) is FunctionType:
        names = parameters_of(callee)
        remedy = f"its parameters are {', '.join(f'`{name}`' for name in names)}" if names else ""
        former = (in_place_of(f"{callee.__name__}({keyword})") for keyword in keywords)
        raise KindError(str(error), next(filter(None, former), remedy)) from None


def note_caller(error: Error, call: Span) -> None:
    """Say which call led to an error that lies elsewhere, as in a helper or a macro."""
    is_elsewhere = error.span is not None and not call.line <= error.span.line <= call.end_line
    if is_elsewhere and error.message.count(_CALLER) < _MOST_CALLERS:
        error.message += f"{_CALLER}{call}"
