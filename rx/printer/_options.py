"""The options of `script` and `show`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rx.ir import AccessPath, ArgumentError, KindError, Node, Tensor, suggest

__all__ = ["Options"]


class Dialect(NamedTuple):
    """How the readers of a script differ in what they can read."""

    title: str
    is_tvm: bool = False
    # From TVM 0.27 on, StructInfo is a type and a scalar is its own symbol. So there are no
    # `R.Prim(value=...)`, `tir_vars` and size variables, and some keywords have other names.
    has_struct_info: bool = True


DIALECTS = {
    "rx": Dialect("rx"),
    "tvm-0.25": Dialect("TVM 0.25", is_tvm=True),
    "tvm-0.27": Dialect("TVM 0.27", is_tvm=True, has_struct_info=False),
}


class Options(NamedTuple):
    """The keyword arguments of `script` and `show`."""

    name: str | None = None  # Of the outermost function or module.
    dialect: str = "rx"  # Or "tvm-0.25" or "tvm-0.27", for text that this release parses.
    abbreviate: bool = False  # Leave out the data of large constants, which then do not parse.
    concise: bool = False  # Floats in their fewest digits, and in rx's dialect no default argument.
    layer: str | None = None  # Only this layer, such as "encoder.layer.0", as a function.
    fold: bool | int | str | Sequence[str] = False  # Layers to show as calls, which do not parse.
    refer_to_tensor: Callable[[Tensor], str | None] | None = None  # Text in place of its data.
    show_meta: bool = False  # No effect: constants are always written in place.
    ir_prefix: str = "I"
    tir_prefix: str = "T"
    relax_prefix: str = "R"
    module_alias: str = "cls"  # With "", functions are reached through the module's own name.
    int_dtype: str = "int32"  # The dtypes of bare numbers in kernels.
    float_dtype: str = "void"
    verbose_expr: bool = False  # Declare the free variables of a lone expression too.
    indent_spaces: int = 4
    print_line_numbers: bool = False
    num_context_lines: int = -1  # How many lines to keep around an underline; -1 keeps all.
    syntax_sugar: bool = True  # Use `T.grid`, `T.axis.remap` and the like.
    show_object_address: bool = False
    show_all_struct_info: bool = True  # If False, leave out the annotations that are inferred.
    extra_config: Mapping[str, Any] | None = None  # Options under keys such as "relax.prefix".
    path_to_underline: Sequence[AccessPath] | None = None
    path_to_annotate: Mapping[AccessPath, str] | None = None
    obj_to_underline: Sequence[Node] | None = None
    obj_to_annotate: Mapping[Node, str] | None = None


FOR_PEOPLE: Mapping[str, Any] = {"abbreviate": True, "concise": True}
_CONFIG_KEYS = {
    "relax.prefix": "relax_prefix",
    "relax.show_all_struct_info": "show_all_struct_info",
    "tirx.prefix": "tir_prefix",
}


def read_options(given: dict[str, Any]) -> Options:
    for name in given.keys() - Options._fields:
        raise KindError(f"the printer has no option `{name}`", suggest(name, Options._fields))
    if given.get("dialect", "rx") not in tuple(DIALECTS):
        raise ArgumentError(f"unknown dialect {given['dialect']!r}", f"use one of {[*DIALECTS]}")
    extra = given.get("extra_config") or {}
    for key in extra.keys() - _CONFIG_KEYS.keys():
        raise ArgumentError(f"`extra_config` has no key {key!r}", f"use one of {[*_CONFIG_KEYS]}")
    return Options(**given | {name: extra[k] for k, name in _CONFIG_KEYS.items() if k in extra})
