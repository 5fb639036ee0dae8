"""What a script that is only text may reach. Text is walked, and never given to `eval`."""

from __future__ import annotations

import ast
import builtins
import math
from collections.abc import Mapping
from types import ModuleType, SimpleNamespace
from typing import Annotated, Any, TypeVar

from rx import printer
from rx._late import late
from rx._lazy import is_internal
from rx.core import Constant, Expr, Var
from rx.ir import DataType, Node, in_place_of
from rx.script._frame import NotExecutedError, Opaque

_BUILTIN_NAMES = """
    abs all any bool dict divmod enumerate filter float int isinstance len list map max min pow
    range reversed round set slice sorted staticmethod sum tuple zip
"""
BUILTINS: dict[str, Any] = {name: getattr(builtins, name) for name in _BUILTIN_NAMES.split()}

_NODE_ATTRIBUTES = frozenset(
    """
    T astype byte_offset data dims dtype elem_offset fields ndim shape strides struct_info value
    values
    access_ptr data_alignment get_flattened_buffer offset_factor offset_of ptr_to scope vload vstore
    """.split()
)
_METHODS: dict[type, tuple[str, ...]] = {
    list: ("append", "copy", "count", "extend", "index", "insert", "pop", "remove", "reverse"),
    tuple: ("count", "index"),
    dict: ("copy", "get", "items", "keys", "pop", "setdefault", "update", "values"),
    DataType: ("bits", "itemsize", "lanes", "type_code"),
}
_MATH = """
    ceil cos e exp floor gcd inf isclose isfinite isinf isnan log log2 nan pi prod sin sqrt tan tanh
"""


class Namespace(SimpleNamespace):
    """Names that text may read."""


def default_names() -> dict[str, Any]:
    """What text sees without an import, since a printed script has its imports as comments."""
    dialects = {name: getattr(late.language, name) for name in ("relax", "tir", "ir")}
    dialects["tirx"] = dialects["tir"]
    aliases = {"R": dialects["relax"], "T": dialects["tir"], "I": dialects["ir"]}
    script = Namespace(**dialects, **aliases, ir_module=aliases["I"].ir_module)
    ir = Namespace(load_json=lambda json_str: printer.load_tensors(json_str, Constant))
    package = Namespace(script=script, relax=aliases["R"], ir=ir, Expr=Expr, Var=Var)
    typing = Namespace(Annotated=Annotated, TypeVar=TypeVar)
    return {
        **BUILTINS,
        **vars(script),
        "script": script,
        "rx": package,
        "tvm": package,
        "math": Namespace(**{name: getattr(math, name) for name in _MATH.split()}),
        "typing": typing,
        "typing_extensions": typing,
        **vars(typing),
    }


def imported(
    node: ast.Import | ast.ImportFrom, alias: ast.alias, language: Mapping[str, Any]
) -> tuple[str, Any]:
    """The name that a part of an import binds, and its value: None if the language lacks it."""
    is_from = isinstance(node, ast.ImportFrom)
    path = f"{getattr(node, 'module', '')}.{alias.name}" if is_from else alias.name
    name = alias.asname or (alias.name if is_from else alias.name.partition(".")[0])
    first, *rest = (path if is_from or alias.asname else name).split(".")
    value = language.get(first)
    for part in rest:
        if part != "parser":  # `tvm.script.parser.relax` is `tvm.script.relax`.
            value = vars(value).get(part) if isinstance(value, Namespace) else None
    return name, value


def check_readable(owner: Any, name: str, is_supplied: bool) -> None:
    """Refuse an attribute that is no part of the language, unless the caller supplied its owner."""
    if name.startswith("_"):
        is_readable = False
    elif is_supplied or isinstance(owner, Namespace):
        is_readable = True
    elif isinstance(owner, ModuleType):
        is_dialect = owner.__name__.startswith(("rx.script.", "rx.op."))
        is_readable = is_dialect and not _is_foreign(getattr(owner, name, None), owner, name)
    elif isinstance(owner, Node):
        # One that does not exist is left to fail with a better message.
        is_absent = isinstance(owner, Expr) and not hasattr(type(owner), name)
        is_readable = name in _NODE_ATTRIBUTES or is_absent
    elif type(owner).__module__.startswith(("rx.script.", "rx.op.")):
        is_readable = not isinstance(owner, Opaque)
    else:
        is_readable = name in _METHODS.get(type(owner), ())
    if not is_readable:
        raise NotExecutedError(
            f"a script read from text cannot use the attribute `{name}` of this value",
            in_place_of(name)
            or "decorate a function in Python instead, or pass the value in `extra_vars`",
        )


def _is_foreign(value: Any, module: ModuleType, name: str) -> bool:
    """Whether a module only imported a name for its own use."""
    if value is None:
        return False
    exported = vars(module).get("__all__")
    if exported is not None:
        return name not in exported
    is_helper = name in ("TYPE_CHECKING", "facade", "operator") or is_internal(module, name)
    return is_helper or (isinstance(value, ModuleType) and not value.__name__.startswith("rx.op."))
