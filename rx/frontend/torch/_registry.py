"""The table of converters, by ATen operator.

A converter takes the importer, then the operator's arguments as its schema lists them. It returns
an expression, or a tuple of them for several results, of which only the used ones are emitted.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from rx.ir import UnsupportedError

Converter = TypeVar("Converter", bound=Callable[..., Any])
FxNode: TypeAlias = Any  # PyTorch is optional, so its types are not named.

CONVERTERS: dict[str, Callable[..., Any]] = {}
# These stand in where an operand or the result is complex.
COMPLEX_CONVERTERS: dict[str, Callable[..., Any]] = {}
# PyTorch decomposes an operator after all if one of its nodes fails the test here.
CONDITIONS: dict[str, Callable[[FxNode], bool]] = {}

# The result's metadata gives the dtype, and the others do not affect values.
_IGNORED_OPTIONS = frozenset(
    "dtype layout device pin_memory memory_format non_blocking implicit sparse_grad".split()
)
# These count even though nothing uses their results.
ASSERTIONS = frozenset(
    f"aten.{name}"
    for name in """_assert_async.default _assert_async.msg _assert_scalar.default
    sym_constrain_range.default sym_constrain_range_for_size.default""".split()
)


def converts(
    names: str, only_if: Callable[[FxNode], bool] | None = None
) -> Callable[[Converter], Converter]:
    """Register a converter for ATen overloads, such as "add.Tensor relu", or for "python.add"."""

    def register(converter: Converter) -> Converter:
        for key in map(_full_name, names.split()):
            CONVERTERS[key] = converter
            if only_if:
                CONDITIONS[key] = only_if
        return converter

    return register


def converts_complex(names: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        COMPLEX_CONVERTERS.update(dict.fromkeys(map(_full_name, names.split()), converter))
        return converter

    return register


def _full_name(name: str) -> str:
    if name.startswith(("python.", "higher_order.", "prims.", "transformers.")):
        return name
    return f"aten.{name}" if "." in name else f"aten.{name}.default"


def is_complex(node: FxNode) -> bool:
    """Whether a node takes or gives a complex tensor."""
    traced = (each.meta.get("val") for each in (node, *node.all_input_nodes))
    return any(hasattr(value, "shape") and value.is_complex() for value in traced)


def converter_of(node: FxNode) -> Callable[..., Any] | None:
    return (COMPLEX_CONVERTERS if is_complex(node) else CONVERTERS).get(operator_name(node.target))


def operator_name(target: Any) -> str:
    """What a node calls: "aten.add.Tensor", "higher_order.cond" or "python.getitem"."""
    if hasattr(target, "_schema"):
        return str(target)
    return f"{getattr(target, 'namespace', 'python')}.{target.__name__}"


def arguments_of(node: FxNode) -> tuple[list[Any], dict[str, Any]]:
    """A node's positional and keyword-only arguments, with the defaults filled in."""
    if not hasattr(node.target, "_schema"):
        return list(node.args), dict(node.kwargs)
    args, options = list(node.args), {}
    for parameter in node.target._schema.arguments[len(args) :]:
        value = node.kwargs.get(parameter.name, parameter.default_value)
        if not parameter.kwarg_only:
            args.append(value)
        elif parameter.name == "generator":
            if value is not None:
                raise UnsupportedError("a generator of its own; use `rx.seed`")
        elif parameter.name not in _IGNORED_OPTIONS:
            options[parameter.name] = value
    return args, options
