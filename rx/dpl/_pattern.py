"""Patterns for expressions. Each is its own identity: using one twice asks for the same value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from typing import TYPE_CHECKING, Any, ClassVar

from rx.core import (
    Call,
    Constant,
    DataflowVar,
    Expr,
    ExternFunc,
    Function,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    as_dimension,
    as_struct_info,
    bindings_of,
)
from rx.dpl._context import PatternSeq, SameShapeConstraint
from rx.dpl._matcher import Match, Matcher, Site, match_each, same_dims
from rx.ir import (
    Attrs,
    BoundsError,
    DataType,
    GlobalVar,
    KindError,
    Node,
    Op,
    Trait,
    as_attrs,
    attr_value,
    count,
    structural_equal,
)

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "AndPattern",
    "AttrPattern",
    "CallPattern",
    "ConstantPattern",
    "DFPattern",
    "DataTypePattern",
    "DataflowVarPattern",
    "ExprPattern",
    "ExternFuncPattern",
    "FunctionPattern",
    "GlobalVarPattern",
    "NotPattern",
    "OrPattern",
    "PrimArrPattern",
    "ShapePattern",
    "StructInfoPattern",
    "TupleGetItemPattern",
    "TuplePattern",
    "UnorderedTuplePattern",
    "VarPattern",
    "WildcardPattern",
]


class DFPattern:
    """The base of all patterns. `|`, `&` and `~` combine them; `^` and `>>` link them up."""

    def _extend(self, site: Site, found: Match) -> Iterator[Match]:
        """Every way in which the pattern matches at `site`, given what has matched so far."""
        raise NotImplementedError

    def match(self, expr: Expr, var2val: Mapping[Var, Expr] | None = None) -> bool:
        """Whether the expression matches. A variable in `var2val` stands for its value."""
        return self.extract_matched_expr(expr, var2val) is not None

    def extract_matched_expr(
        self, expr: Expr, var2val: Mapping[Var, Expr] | None = None
    ) -> dict[DFPattern, Expr] | None:
        """What each part of the pattern matched, or None if the whole does not match."""
        found = _matcher(expr, var2val).first(self, expr)
        return None if found is None else dict(found.exprs)

    def explain(self, expr: Expr, var2val: Mapping[Var, Expr] | None = None) -> str:
        """Which part does not match and why, a line for each near miss. Empty if it matches."""
        matcher = _matcher(expr, var2val, explains=True)
        return "" if matcher.first(self, expr) else "\n".join(dict.fromkeys(matcher.objections))

    def __call__(
        self, *args: DFPattern, varg_default_wildcard: bool = False, add_constraint: bool = True
    ) -> CallPattern:
        return CallPattern(self, args, varg_default_wildcard, add_constraint)

    def __or__(self, other: DFPattern) -> OrPattern:
        return OrPattern(self, other)

    def __and__(self, other: DFPattern) -> AndPattern:
        return AndPattern(self, other)

    def __invert__(self) -> NotPattern:
        return NotPattern(self)

    def has_attr(self, attrs: Mapping[str, Any] | Attrs) -> AttrPattern:
        """Also require these attributes of a call, a function or an operator."""
        return AttrPattern(self, attrs)

    def has_struct_info(self, struct_info: StructInfo) -> StructInfoPattern:
        """Also require this StructInfo. Each symbolic variable takes one value in a match."""
        return StructInfoPattern(self, struct_info)

    def has_dtype(self, dtype: str) -> DataTypePattern:
        """Also require a tensor of this dtype."""
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Iterable[Any]) -> ShapePattern:
        """Also require a tensor of provably this shape."""
        return ShapePattern(self, shape)

    def used_by(self, other: DFPattern | PatternSeq, index: int = -1) -> PatternSeq:
        """In the current `PatternContext`, require `other` to use this, as operand `index`."""
        return PatternSeq([self]).used_by(other, index)

    def only_used_by(self, other: DFPattern | PatternSeq, index: int = -1) -> PatternSeq:
        """Like `used_by`, and nothing else may use it."""
        return PatternSeq([self]).only_used_by(other, index)

    __xor__ = used_by
    __rshift__ = only_used_by

    def fork_to(self, *args: DFPattern | PatternSeq) -> None:
        """Require each of the patterns to use this one."""
        for user in args:
            self.used_by(user)

    def same_shape_as(self, *args: DFPattern) -> SameShapeConstraint:
        """In the current `PatternContext`, require all to be tensors of one shape."""
        return SameShapeConstraint(self, *_patterns(args))

    def dup(self) -> Self:
        """A pattern with the same parts, which may match another value."""
        return copy(self)


def _matcher(expr: Expr, var2val: Mapping[Var, Expr] | None, explains: bool = False) -> Matcher:
    if not isinstance(expr, Expr):
        raise KindError(f"a pattern matches an expression, not a {type(expr).__name__}")
    if not isinstance(var2val, Mapping | None):
        remedy = "get it from `rx.analysis.get_var2val`"
        raise KindError(f"`var2val` must be a dict, not a {type(var2val).__name__}", remedy)
    return Matcher({var.vid: value for var, value in (var2val or {}).items()}, explains)


def as_pattern(value: object) -> DFPattern:
    if not isinstance(value, DFPattern):
        remedy = "wrap it in `is_expr`" if isinstance(value, Expr) else ""
        raise KindError(f"expected a pattern, got {type(value).__name__} `{value}`", remedy)
    return value


def _patterns(values: Iterable[object]) -> tuple[DFPattern, ...]:
    if isinstance(values, DFPattern) and not isinstance(values, TuplePattern):
        raise KindError(f"expected a list of patterns, got the one pattern `{values}`")
    return tuple(map(as_pattern, values))


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


class _Leaf(DFPattern):
    def _accepts(self, value: Any) -> bool:
        raise NotImplementedError

    def _extend(self, site: Site, found: Match) -> Iterator[Match]:
        return iter((found,)) if self._accepts(site.value) else site.expected(found, self)


class WildcardPattern(_Leaf):
    """Anything."""

    def _accepts(self, value: Any) -> bool:
        return True

    def __repr__(self) -> str:
        return "*"


class ExprPattern(_Leaf):
    """An expression that is structurally equal to the one given."""

    def __init__(self, expr: Expr) -> None:
        if not isinstance(expr, Expr):
            remedy = "use `rx.const` or `R.prim_value` for a number"
            raise KindError(f"expected a graph-level expression, not {expr!r}", remedy)
        self.expr = expr

    def _accepts(self, value: Any) -> bool:
        return value is self.expr if type(self.expr) is Op else structural_equal(self.expr, value)

    def __repr__(self) -> str:
        return repr(self.expr)


class ConstantPattern(_Leaf):
    """A constant tensor."""

    def _accepts(self, value: Any) -> bool:
        return isinstance(value, Constant)

    def __repr__(self) -> str:
        return "is_const()"


class _Named(_Leaf):
    _kind: ClassVar[type]
    _name_field: ClassVar[str] = "name_hint"

    def __init__(self, name_hint: str = "") -> None:
        self.name = name_hint

    def _accepts(self, value: Any) -> bool:
        return isinstance(value, self._kind) and self.name in ("", getattr(value, self._name_field))

    def __repr__(self) -> str:
        return f"{self._kind.__name__}({self.name or '*'})"


class VarPattern(_Named):
    """A variable whose value is not known, of this name or, by default, of any."""

    _kind: ClassVar[type] = Var


class DataflowVarPattern(VarPattern):
    """Like `VarPattern`, for a `DataflowVar`."""

    _kind = DataflowVar


class GlobalVarPattern(_Named):
    """A function of the module whose name contains this one, so "matmul" finds `matmul1` too."""

    _kind = GlobalVar

    def _accepts(self, value: Any) -> bool:
        return isinstance(value, GlobalVar) and self.name in value.name_hint


class ExternFuncPattern(_Named):
    """An external function, of this name or, by default, of any."""

    _kind = ExternFunc
    _name_field = "global_symbol"

    def __init__(self, global_symbol: str = "") -> None:
        self.name = self.global_symbol = global_symbol


class PrimArrPattern(_Leaf):
    """A shape value with provably these extents."""

    def __init__(self, shape: Iterable[Any]) -> None:
        self.fields = tuple(shape)

    def _accepts(self, value: Any) -> bool:
        wanted = map(as_dimension, self.fields)
        return isinstance(value, ShapeExpr) and same_dims(wanted, value.values)

    def __getitem__(self, index: int) -> Any:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)

    def __repr__(self) -> str:
        return f"is_shape([{_listed(self.fields)}])"


class CallPattern(DFPattern):
    """A call. The operands of `add` and `multiply` match in either order.

    With `varg_default_wildcard`, the call may have more arguments. With `add_constraint`, each
    argument is `used_by` the call in the current `PatternContext`.
    """

    def __init__(
        self,
        op: DFPattern,
        args: Iterable[DFPattern],
        varg_default_wildcard: bool = False,
        add_constraint: bool = True,
    ) -> None:
        self.op = as_pattern(op)
        self.args = _patterns(args)
        self.varg_default_wildcard = varg_default_wildcard
        for index, arg in enumerate(self.args if add_constraint else ()):
            arg.used_by(self, index)

    def _extend(self, site: Site, found: Match) -> Iterator[Match]:
        call = site.value
        if not isinstance(call, Call):
            yield from site.expected(found, self)
            return
        for called in site.part(call.op, "the callee").match(self.op, found):
            surplus = len(call.args) - len(self.args)
            if surplus < 0 or (surplus and not self.varg_default_wildcard):
                yield from site.expected(called, count(len(self.args), "argument"))
                continue
            operands = site.parts(call.args, "argument")
            yield from match_each(self.args, operands, called)
            commutes = type(call.op) is Op and call.op.has_trait(Trait.COMMUTES)
            if commutes and operands[0].value is not operands[-1].value:
                yield from match_each(self.args, reversed(operands), called)

    def __repr__(self) -> str:
        return f"{self.op}({_listed([*self.args, *['...'] * self.varg_default_wildcard])})"


class FunctionPattern(DFPattern):
    """A function with these parameters, whose result matches `body`."""

    def __init__(self, params: Iterable[DFPattern], body: DFPattern) -> None:
        self.params = _patterns(params)
        self.body = as_pattern(body)

    def _extend(self, site: Site, found: Match) -> Iterator[Match]:
        function = site.value
        if not isinstance(function, Function) or len(function.params) != len(self.params):
            return site.expected(found, f"a function of {count(len(self.params), 'parameter')}")
        bindings = (b for b in bindings_of(function.body) if isinstance(b, VarBinding))
        site.matcher.values = {**site.matcher.values, **{b.var.vid: b.value for b in bindings}}
        result = site.part(function.body.body, "the result")
        sites = [*site.parts(function.params, "parameter"), result]
        return match_each([*self.params, self.body], sites, found)

    def __repr__(self) -> str:
        return f"(lambda {_listed(self.params)}: {self.body})"


class _Fields(DFPattern):
    def __init__(self, fields: Iterable[DFPattern]) -> None:
        self.fields = _patterns(fields)

    def _assign(self, sites: list[Site], found: Match) -> Iterator[Match]:
        raise NotImplementedError

    def _extend(self, site: Site, found: Match) -> Iterator[Match]:
        if not isinstance(site.value, Tuple) or len(site.value) != len(self):
            return site.expected(found, f"a tuple of {len(self)}")
        return self._assign(site.parts(site.value.fields, "field"), found)

    def __len__(self) -> int:
        return len(self.fields)


class TuplePattern(_Fields):
    """A tuple with these fields. `pattern[i]` matches field i of it, and `pattern[None]` any."""

    def _assign(self, sites: list[Site], found: Match) -> Iterator[Match]:
        return match_each(self.fields, sites, found)

    def __getitem__(self, index: int | None) -> TupleGetItemPattern:
        if index is not None and not -len(self) <= index < len(self):
            raise BoundsError(f"index {index} is out of range for a tuple of {len(self)}")
        return TupleGetItemPattern(self, None if index is None else index % len(self))

    def __repr__(self) -> str:
        return f"({_listed(self.fields)}{',' * (len(self) == 1)})"


class UnorderedTuplePattern(_Fields):
    """A tuple with these fields in any order."""

    def _assign(self, sites: list[Site], found: Match) -> Iterator[Match]:
        if not sites:
            yield found
        for site in sites:
            for extended in site.match(self.fields[-len(sites)], found):
                yield from self._assign([other for other in sites if other is not site], extended)

    def __repr__(self) -> str:
        return f"{{{_listed(self.fields)}}}"


class TupleGetItemPattern(DFPattern):
    """A field of a tuple: the one at `index` or, by default, any."""

    def __init__(self, tuple_value: DFPattern, index: int | None = None) -> None:
        self.tuple = as_pattern(tuple_value)
        self.index = -1 if index is None else index

    def _extend(self, site: Site, found: Match) -> Iterator[Match]:
        item = site.value
        if not isinstance(item, TupleGetItem) or self.index not in (-1, item.index):
            return site.expected(found, self)
        return site.part(item.tuple_value, "the tuple").match(self.tuple, found)

    def __repr__(self) -> str:
        return f"{self.tuple}[{'*' if self.index == -1 else self.index}]"


class _Pair(DFPattern):
    def __init__(self, left: DFPattern, right: DFPattern) -> None:
        self.left = as_pattern(left)
        self.right = as_pattern(right)


class OrPattern(_Pair):
    """What either pattern matches, the left by preference."""

    def _extend(self, site: Site, found: Match) -> Iterator[Match]:
        yield from site.match(self.left, found)
        yield from site.match(self.right, found)

    def __repr__(self) -> str:
        return f"({self.left} | {self.right})"


class AndPattern(_Pair):
    """What both patterns match."""

    def _extend(self, site: Site, found: Match) -> Iterator[Match]:
        return match_each((self.left, self.right), (site, site), found)

    def __repr__(self) -> str:
        return f"({self.left} & {self.right})"


class NotPattern(DFPattern):
    """What the pattern does not match."""

    def __init__(self, to_reject: DFPattern) -> None:
        self.reject = as_pattern(to_reject)

    def _extend(self, site: Site, found: Match) -> Iterator[Match]:
        # Why the inner pattern fails is no reason for this one to fail, so it is not recorded.
        inner = Matcher(site.matcher.values).matches(self.reject, site.expr, found)
        return site.expected(found, self) if any(inner) else iter((found,))

    def __repr__(self) -> str:
        return f"~{self.reject}"


class _Refinement(DFPattern):
    def __init__(self, pattern: DFPattern) -> None:
        self.pattern = as_pattern(pattern)

    def _refine(self, site: Site, found: Match) -> Iterator[Match]:
        raise NotImplementedError

    def _extend(self, site: Site, found: Match) -> Iterator[Match]:
        for inner in site.match(self.pattern, found):
            yield from self._refine(site, inner)


def _wrong_struct_info(site: Site, found: Match, wanted: object) -> Iterator[Match]:
    def reason() -> str:
        sizes = "".join(f", where {var} is {size}" for var, size in found.sizes.items())
        return f"expected {wanted}{sizes}, but {site} is {site.struct_info or 'not inferred yet'}"

    return site.refuse(found, reason)


class StructInfoPattern(_Refinement):
    """What the pattern matches, if `struct_info` describes it."""

    def __init__(self, pattern: DFPattern, struct_info: StructInfo) -> None:
        super().__init__(pattern)
        self.struct_info = as_struct_info(struct_info)

    def _refine(self, site: Site, found: Match) -> Iterator[Match]:
        given = site.struct_info
        refined = given and found.with_struct_info(self.struct_info, given)
        return iter((refined,)) if refined else _wrong_struct_info(site, found, self.struct_info)

    def __repr__(self) -> str:
        return f"{self.pattern}.has_struct_info({self.struct_info})"


class DataTypePattern(_Refinement):
    """What the pattern matches, if it is a tensor of this dtype."""

    def __init__(self, pattern: DFPattern, dtype: str) -> None:
        super().__init__(pattern)
        self.dtype = DataType(dtype)

    def _refine(self, site: Site, found: Match) -> Iterator[Match]:
        given = site.struct_info
        if isinstance(given, TensorStructInfo) and given.dtype == self.dtype:
            return iter((found,))
        return _wrong_struct_info(site, found, f"the dtype {self.dtype}")

    def __repr__(self) -> str:
        return f"{self.pattern}.has_dtype('{self.dtype}')"


class ShapePattern(_Refinement):
    """What the pattern matches, if it is a tensor of provably this shape."""

    def __init__(self, pattern: DFPattern, shape: Iterable[Any]) -> None:
        super().__init__(pattern)
        self._shape = ShapeExpr(shape)
        self.shape = self._shape.values

    def _refine(self, site: Site, found: Match) -> Iterator[Match]:
        given = site.struct_info
        if isinstance(given, TensorStructInfo) and same_dims(self.shape, given.dims):
            return iter((found,))
        return _wrong_struct_info(site, found, self._shape)

    def __repr__(self) -> str:
        return f"{self.pattern}.has_shape([{_listed(self.shape)}])"


class AttrPattern(_Refinement):
    """What the pattern matches, if it is a call, function or operator with these attributes."""

    def __init__(self, pattern: DFPattern, attrs: Mapping[str, Any] | Attrs) -> None:
        super().__init__(pattern)
        self.attrs = as_attrs(attrs)

    def _refine(self, site: Site, found: Match) -> Iterator[Match]:
        value = site.value
        given = value._attrs if type(value) is Op else getattr(value, "attrs", None) or {}
        wrong = [k for k, v in self.attrs.items() if k not in given or not _same_attr(v, given[k])]
        if not wrong:
            return iter((found,))

        def reason() -> str:
            key = wrong[0]
            has = f"{key}={given[key]!r}" if key in given else "no such attribute"
            return f"expected {key}={self.attrs[key]!r}, but {site} has {has}"

        return site.refuse(found, reason)

    def __repr__(self) -> str:
        return f"{self.pattern}.has_attr({dict(self.attrs.items())})"


def _same_attr(wanted: Any, given: Any) -> bool:
    if isinstance(wanted, int) and isinstance(given, tuple) and given:
        wanted = (wanted,) * len(given)  # As an operator takes `axis=1` or `strides=2`.
    if isinstance(wanted, tuple) and isinstance(given, tuple):
        return len(wanted) == len(given) and all(map(_same_attr, wanted, given))
    if isinstance(wanted, Node) or isinstance(given, Node):
        return structural_equal(wanted, attr_value(given))
    return bool(wanted == given) or structural_equal(wanted, given)
