"""The registry of operators."""

from __future__ import annotations

from collections.abc import Callable
from enum import Flag, auto
from functools import partial
from types import FunctionType
from typing import Any

from rx._late import late
from rx.ir._errors import ArgumentError, KindError, UnknownNameError, as_text, suggest
from rx.ir._expr import RelaxExpr
from rx.ir._former import in_place_of
from rx.ir._guard import is_asked_by_user
from rx.ir._node import set_field

__all__ = ["Op", "register_op_attr"]

_registry: dict[str, Op] = {}
_built_by: dict[object, Op] = {}
# The packages that define the operators of each prefix. They register as they load.
_PACKAGES = {"relax": "op", "tirx": "tir"}


class Trait(Flag):
    """What passes need to know about an operator."""

    NONE = 0
    VIEW = auto()  # Its result may share memory with an operand, unless either is overwritten.
    ALIAS = auto()  # With VIEW: it shares even then, so a write to one shows in the other.
    RESHAPES = auto()  # With VIEW: it keeps all the elements, in their order.
    CALLS = auto()  # Its first operand is a function, to which it hands the others.
    PASSES_OUTPUTS = auto()  # With CALLS: it allocates its results, for the function to fill.
    ALLOCATES = auto()  # Its result is memory that is yet to be filled.
    ON_BLAS = auto()  # Its NumPy function beats its loops, even with its neighbours fused in.
    PRODUCT = auto()  # It sums products of its tensors, and reads each element many times.
    COMMUTES = auto()  # Its two operands may swap.
    ACCUMULATES = auto()  # It adds or multiplies many values, so a narrow dtype would lose digits.
    CHECKS = auto()  # Its second operand is a condition, so it stays even if its result is unused.
    NAMES_AXES = auto()  # It treats alike all axes but those that its `axis` or `layout` names.
    JOINS = auto()  # With NAMES_AXES: it only lays tensors end to end on its axis, or cuts one up.


class Op(RelaxExpr):
    """An operator. There is one object for each name, holding what is registered for it.

    It equals the function that builds its calls, so `call.op in {R.add, R.multiply}` tells those.
    """

    __slots__ = ("name", "_attrs", "_levels", "_arguments", "_hash")
    name: str
    _attrs: dict[str, Any]
    _levels: dict[str, int]
    _arguments: list[tuple[str, str, str]]
    _hash: int | None

    def __init__(self) -> None:
        raise ArgumentError("an Op is not constructed", "use `Op.get(name)`")

    @staticmethod
    def get(op_name: str) -> Op:
        """The operator with a name such as "relax.add"."""
        op = _find(as_text(op_name, 'the name of an operator, such as "relax.add",'))
        if op is None:
            names = Op.list_op_names()
            whole = (f"did you mean `{name}`?" for name in names if name.endswith(f".{op_name}"))
            remedy = in_place_of(op_name) or next(whole, "") or suggest(op_name, names)
            raise UnknownNameError(f"no operator is named {op_name!r}", remedy)
        return op

    @staticmethod
    def list_op_names() -> list[str]:
        _load_all()
        return sorted(_registry)

    def get_attr(self, attr_name: str) -> Any:
        """What is registered under a key such as "FInferStructInfo", or None."""
        return self._attrs.get(attr_name)

    def has_attr(self, attr_name: str) -> bool:
        return attr_name in self._attrs

    def has_trait(self, trait: Trait) -> bool:
        """Whether it has a trait, or any of several that are joined by `|`."""
        own = self._attrs.get("TTraits")
        return own is not None and own._value_ & trait._value_ != 0  # `Flag`'s own `&` is slow.

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10) -> None:
        """Register a value, unless one was registered with a higher priority."""
        if plevel >= self._levels.get(attr_name, plevel):
            self._attrs[attr_name] = value
            self._levels[attr_name] = plevel
            if attr_name == "FMake":
                _built_by[value] = self

    def reset_attr(self, attr_name: str) -> None:
        self._attrs.pop(attr_name, None)
        self._levels.pop(attr_name, None)

    @property
    def arguments(self) -> tuple[tuple[str, str, str], ...]:
        """The name, type and description given to each `add_argument`."""
        return tuple(self._arguments)

    @property
    def num_inputs(self) -> int:
        """The number of operands, or -1 if it varies."""
        return int(self._attrs.get("num_inputs", -1))

    @property
    def support_level(self) -> int:
        return int(self._attrs.get("support_level", 10))

    @property
    def attrs_type_key(self) -> str:
        return str(self._attrs.get("attrs_type_key", ""))

    def add_argument(self, name: str, type: str, description: str) -> None:
        self._arguments.append((name, type, description))

    def set_num_inputs(self, n: int) -> None:
        self.set_attr("num_inputs", n)

    def set_support_level(self, level: int) -> None:
        self.set_attr("support_level", level)

    def set_attrs_type_key(self, key: str) -> None:
        self.set_attr("attrs_type_key", key)

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        return late.call(self, args, attrs)

    def __eq__(self, other: object) -> bool:
        if other is self or type(other) is Op:
            return other is self
        if isinstance(other, (FunctionType, partial)) and other in _built_by:
            return _built_by[other] is self
        if (meant := _taken_for_operator(other)) and is_asked_by_user():
            raise KindError(
                f"{meant}, so no operator equals it",
                f'compare `call.op.name`, which here is "{self.name}"',
            )
        return NotImplemented

    def __hash__(self) -> int:
        if self._hash is None:  # It stays, even if the operator is defined again.
            set_field(self, "_hash", object.__hash__(self._attrs.get("FMake", self)))
        return self._hash  # type: ignore[return-value]

    def __reduce__(self) -> tuple[Any, ...]:
        return Op.get, (self.name,)

    def __repr__(self) -> str:
        return f"Op({self.name})"


def _taken_for_operator(value: object) -> str:
    """What a value is, if it is easily taken for an operator; or else ""."""
    if isinstance(value, str) and (value in _registry or value.partition(".")[0] in _PACKAGES):
        return f"{value!r} is only a name"
    if type(value) is FunctionType and str(value.__module__).startswith("rx."):
        return f"`{value.__name__}` is a function that builds an expression"
    return ""


def declare_op(name: str) -> Op:
    """The operator of this name, made if it is new. No package is loaded to look for it."""
    op = object.__new__(Op)
    op._init(name=name, _attrs={}, _levels={})
    set_field(op, "_arguments", [])
    return _registry.setdefault(name, op)


def _find(name: str) -> Op | None:
    if name in _registry:
        return _registry[name]
    prefix, *path = name.split(".")
    if prefix == "tir":  # The prefix before TVM 0.25.
        return _find(".".join(["tirx", *path]))
    if prefix in _PACKAGES:
        # An operator usually has a function of the same name, which loads just its family.
        holder: object = getattr(late, _PACKAGES[prefix])
        for part in path:
            holder = getattr(holder, part, None)
        if name not in _registry:
            _load_all()
    return _registry.get(name)


def _load_all() -> None:
    modules = [getattr(late, name) for name in _PACKAGES.values()]
    for module in modules:
        members = (getattr(module, name) for name in module.__all__)
        modules += (m for m in members if isinstance(m, type(module)) and m not in modules)


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """Register a value for an operator, making the operator if need be. Also a decorator."""

    def register(value: Callable[..., Any]) -> Callable[..., Any]:
        (_find(op_name) or declare_op(op_name)).set_attr(attr_key, value, level)
        return value

    return register if value is None else register(value)


def operator_ending_in(name: str) -> str:
    """The path under `R` of an operator, such as "nn.relu" for "relu"; or else ""."""
    paths = (op[6:] for op in Op.list_op_names() if op.startswith("relax."))
    return min((path for path in paths if path.rpartition(".")[2] == name), key=len, default="")


def registered_function(name: str) -> Any:
    """The function that builds calls of an operator that is loaded already, or None."""
    return _registry[name].get_attr("FMake") if name in _registry else None
