"""What graph-level expressions and functions of both levels have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from rx._late import late
from rx.ir._attrs import Attrs, as_attrs
from rx.ir._equal import ValueNode
from rx.ir._errors import Error, KindError
from rx.ir._former import FormerAttribute
from rx.ir._node import Node, set_field

if TYPE_CHECKING:
    from typing_extensions import Self

    from rx.ir._quick import Correspondence

__all__ = ["BaseFunc", "GlobalVar", "RelaxExpr"]


class StructInfo(ValueNode):
    """The kind of a value, with whatever is known of its shape and dtype. `==` is structural."""

    __slots__ = ()

    def is_base_of(self, derived: StructInfo) -> bool:
        """Whether every value that `derived` describes is also described by this."""
        return bool(late.is_base_of(self, derived))

    def asobject(self) -> Self:
        return self


class RelaxExpr(Node):
    """A graph-level expression."""

    __slots__ = ("struct_info_",)
    _labels: ClassVar[tuple[str, ...]] = ("span", "struct_info_")
    struct_info_: StructInfo | None  # None until inferred, and then never changed
    shape_, checked_type, checked_type_, _checked_type_ = (FormerAttribute() for _ in range(4))

    @property
    def struct_info(self) -> StructInfo:
        """What is known about the value before the program runs."""
        if self.struct_info_ is None:
            raise Error(
                f"this {type(self).__name__} has no StructInfo yet",
                "annotate a variable; give an expression to `BlockBuilder.normalize` or `emit`",
                self.span,
            )
        return self.struct_info_

    def _replace(self, **changes: object) -> Self:
        # What was inferred from the old fields may not hold for the new ones.
        stale = {"struct_info_": None} if "struct_info_" in self._labels else {}
        return super()._replace(**stale | changes)


def update_struct_info(expr: RelaxExpr, struct_info: StructInfo) -> None:
    """Fill the write-once slot."""
    if expr.struct_info_ is not None:
        raise Error(f"this {type(expr).__name__} has StructInfo already: {expr.struct_info_}")
    set_field(expr, "struct_info_", struct_info)


class GlobalVar(RelaxExpr):
    """The name of a function in a module. Two of the same name are equal."""

    __slots__ = ("name_hint",)
    name_hint: str

    def __init__(self, name_hint: str, struct_info: StructInfo | None = None) -> None:
        if not isinstance(name_hint, str):
            raise KindError(f"a function's name must be a string, not {name_hint!r}")
        self._init(name_hint=str(name_hint), struct_info_=struct_info)

    def __call__(self, *args: Any) -> Any:
        return late.call(self, args)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalVar) and self.name_hint == other.name_hint

    def __hash__(self) -> int:
        return hash(self.name_hint)

    def _matches(self, other: Any, known: Correspondence) -> bool:
        return type(other) is type(self) and self.name_hint == other.name_hint


class BaseFunc(RelaxExpr):
    """A function that a module can hold."""

    __slots__ = ()
    attrs: Attrs

    def with_attr(self, attr_key_or_dict: str | Mapping[str, Any], attr_value: Any = None) -> Self:
        """A copy with one more attribute, or with all those of a dict."""
        if not isinstance(attr_key_or_dict, str):
            return self.with_attrs(attr_key_or_dict)
        return self.with_attrs({attr_key_or_dict: attr_value})

    def with_attrs(self, attr_map: Mapping[str, Any] | Attrs) -> Self:
        """A copy with more attributes."""
        return self._with_only({**self.attrs, **attr_map})

    def without_attr(self, attr_key: str) -> Self:
        """A copy without an attribute."""
        return self._with_only({k: v for k, v in self.attrs.items() if k != attr_key})

    def _with_only(self, entries: dict[str, Any]) -> Self:
        return self._replace(attrs=as_attrs(entries), struct_info_=self.struct_info_)
