"""What a shape rule sees: its operands, and a context in which to state requirements.

Dimensions are `Dim`s: ints or symbolic polynomials with `+ - * // %`. An unknown dimension is
a symbol like any other, and whatever still depends on one comes out as "?". So a rule is written
once, for known sizes, and only an unknown rank (`dims is None`) needs a case of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

from rx.arith import (
    Claim,
    Dim,
    Poly,
    all_of,
    dim_max,
    dim_min,
    dims_equal,
    is_unknown,
    negate,
    normal_form,
    product,
    size,
    unknown_dim,
)
from rx.core import (
    BlockBuilder,
    Call,
    Expr,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    known_struct_info,
    tensor_info,
)
from rx.ir import ArgumentError, KindError, ShapeError, VDevice, count

__all__ = ["Context", "Scalar", "Shape", "Tensor"]

_MOST_BROADCAST_SOURCES = 4  # Beyond this the formula helps nobody.


class Operand:
    __slots__ = ("expr", "role")
    expr: Expr
    role: str  # The name of the rule's parameter.

    def __str__(self) -> str:
        is_named = isinstance(self.expr, Var) and self.expr.name_hint != self.role
        return f"{self.role} `{self.expr}`" if is_named else f"`{self.role}`"

    def expect(self: Any, *kinds: str) -> None:
        """Require a known dtype to be of one of the kinds "float", "int" and "bool"."""
        if self.dtype and not any(getattr(self.dtype, f"is_{kind}") for kind in kinds):
            raise KindError(
                f"{self} must be {' or '.join(kinds)}, not {self.dtype}",
                "convert it with `R.astype`" if isinstance(self, Tensor) else "",
            )


class Shape(Operand):
    """A shape operand."""

    __slots__ = ("dims", "ndim", "sinfo")

    def __init__(self, role: str, expr: Expr, sinfo: Any) -> None:
        self.role, self.expr, self.sinfo = role, expr, sinfo
        self.ndim: int = sinfo.ndim  # -1 if unknown
        dims = sinfo._extents or sinfo._normal_dims()
        if dims and None in dims:
            dims = tuple(unknown_dim() if dim is None else dim for dim in dims)
        self.dims: tuple[Dim, ...] | None = dims

    def ranked(self, ndim: int) -> tuple[Dim, ...]:
        """The dimensions of an operand that must have this rank."""
        if self.dims is None:
            return tuple(unknown_dim() for _ in range(ndim))
        if self.ndim != ndim:
            raise ShapeError(f"{self} must have rank {ndim}, but its shape is {show(self.dims)}")
        return self.dims

    def require_rank(self, least: int) -> None:
        if 0 <= self.ndim < least:
            shape = show(self.dims)
            raise ShapeError(f"{self} must have rank {least} or more, but its shape is {shape}")

    def axis(self, axis: int, extra: int = 0) -> int:
        """An axis counted from 0, among `ndim + extra`. The rank must be known."""
        ndim = self.ndim + extra
        if not -ndim <= axis < ndim:
            raise ArgumentError(f"axis {axis} is out of range for {self}, of rank {self.ndim}")
        return axis % ndim

    def axes(self, axes: Iterable[int], extra: int = 0) -> list[int]:
        """`axis` for each of several, which must differ."""
        found = [self.axis(axis, extra) for axis in axes]
        if len(set(found)) < len(found):
            raise ArgumentError(f"the axes {list(axes)} name one axis of {self} twice")
        return found


class Tensor(Shape):
    """A tensor operand."""

    __slots__ = ("dtype",)
    sinfo: TensorStructInfo

    def __init__(self, role: str, expr: Expr, sinfo: TensorStructInfo) -> None:
        Shape.__init__(self, role, expr, sinfo)
        self.dtype = sinfo.dtype  # "" if unknown

    def with_dtype(self, dtype: str) -> TensorStructInfo:
        """A result of this operand's shape."""
        sinfo = self.sinfo
        if dtype == sinfo.dtype:
            return sinfo
        if sinfo.shape_var is None and self.dims is not None and None not in sinfo._extents:  # type: ignore[operator]
            return tensor_info(self.dims, dtype, sinfo.vdevice)
        return TensorStructInfo(sinfo.shape_var or sinfo.dims, dtype, sinfo.vdevice)


class Pair(Tensor):
    """A tensor with its shape, as `with_shape` makes them. It reads as the tensor."""

    __slots__ = ()

    def __init__(self, role: str, expr: Expr, sinfo: Any) -> None:
        if tuple(map(type, sinfo.fields)) != (TensorStructInfo, ShapeStructInfo):
            raise KindError(f"`{role}` is {sinfo}, which is not a tensor paired with its shape")
        Tensor.__init__(self, role, expr, sinfo.fields[0])


class Scalar(Operand):
    """A scalar operand. For an integer, `value` is what it is known to equal."""

    __slots__ = ("dtype", "sinfo", "value")

    def __init__(self, role: str, expr: Expr, sinfo: PrimStructInfo) -> None:
        self.role, self.expr, self.sinfo, self.dtype = role, expr, sinfo, sinfo.dtype
        is_known = sinfo.value is not None and not sinfo.dtype.is_float
        self.value: Dim | None = normal_form(sinfo.value) if is_known else None  # type: ignore[arg-type]


def show(dims: Sequence[Dim] | None) -> str:
    return "of unknown rank" if dims is None else str(tuple(dims))


class Context:
    """One call that is being inferred."""

    __slots__ = ("builder", "call", "facts", "is_cacheable", "vdevice")

    def __init__(self, call: Call, builder: BlockBuilder) -> None:
        self.call = call
        self.builder = builder
        self.facts = builder.scope.facts
        self.vdevice: VDevice | None = None  # The one that the operands are on.
        self.is_cacheable = True

    def tensor(
        self, dims: Sequence[Dim] | Shape | None, dtype: str, ndim: int = -1
    ) -> TensorStructInfo:
        """A result. Give `None` for the dimensions if at most the rank `ndim` is known."""
        if isinstance(dims, Shape):
            if isinstance(dims.expr, Var) and not isinstance(dims, Tensor):
                self.is_cacheable = False
                return TensorStructInfo(dims.expr, dtype, self.vdevice)
            dims = dims.dims
        if dims is None:
            return TensorStructInfo(None, dtype, self.vdevice, ndim)
        for dim in dims:
            if type(dim) is not int:
                dims = [self._extent(dim) for dim in dims]
                break
        return tensor_info(tuple(dims), dtype, self.vdevice)

    def shape(self, dims: Sequence[Dim] | None, ndim: int = -1) -> ShapeStructInfo:
        """A result that is a shape."""
        return (
            ShapeStructInfo(None, ndim)
            if dims is None
            else ShapeStructInfo(map(self._extent, dims))
        )

    def _extent(self, dim: Dim) -> Dim:
        dim = self.facts.simplify(dim)
        if isinstance(dim, Poly) and min(dim.terms.values()) < 0:
            self.require(dim >= 0, lambda: f"a dimension of the result is negative: {dim}")
        return dim

    def proves(self, claim: Claim) -> bool:
        """Whether a claim such as `n >= 1` is certain."""
        return claim is True or self.facts.proves(claim)

    def require(self, claim: Claim, message: str | Callable[[], str]) -> None:
        """Reject the call if the claim cannot hold. Otherwise later rules may rely on it."""
        if claim is not True:
            self.builder.scope.require(claim, message if callable(message) else lambda: message)

    def same(self, a: Dim, b: Dim, describe: str | Callable[[], str]) -> Dim:
        """Require two dimensions to be equal, and return the simpler. `describe` names them."""
        if a == b:
            return a
        self.builder.scope.require(
            dims_equal(a, b),
            lambda: f"{describe() if callable(describe) else describe} must agree: {a} and {b}",
            (a, b),
        )
        return _simpler(a, b)

    def same_dims(self, dims: Sequence[Dim], owner: object, operand: Shape) -> list[Dim]:
        """`same` for each of the dimensions of some owner, and those of an operand."""
        pairs = enumerate(zip(dims, operand.ranked(len(dims)), strict=True))
        return [self.same(a, b, f"axis {i} of {owner} and of {operand}") for i, (a, b) in pairs]

    def same_dtype(self, *operands: Tensor | Scalar) -> str:
        """Require the known dtypes to be equal. As in TVM, the result is known only if all are."""
        known = [operand for operand in operands if operand.dtype]
        for other in known[1:]:
            if other.dtype != known[0].dtype:
                raise KindError(
                    f"{known[0]} is {known[0].dtype}, but {other} is {other.dtype}",
                    "convert one with `R.astype`",
                )
        return known[0].dtype if len(known) == len(operands) else ""

    def broadcast(
        self, a: Sequence[Dim], b: Sequence[Dim], describe: Callable[[], str]
    ) -> list[Dim]:
        """The dimensions that two shapes broadcast to. `describe` names their owners."""
        rank = max(len(a), len(b))

        def conflict(x: Dim, y: Dim, axis: int) -> str:
            return (
                f"cannot broadcast {describe()}: the shapes {show(a)} and {show(b)} "
                f"have {x} against {y} on axis {axis - rank}"
            )

        result = [1] * (rank - len(a)) + list(a)
        for axis, y in enumerate(b, rank - len(b)):
            x = result[axis]
            if x == 1:
                result[axis] = y
            elif y != 1 and x != y:
                result[axis] = self._broadcast_dim(x, y, partial(conflict, x, y, axis))
        return result

    def elementwise(self, operands: Sequence[Tensor | Scalar], dtype: str) -> StructInfo:
        """What an elementwise operator gives. That is a scalar if all the operands are."""
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        if not tensors:
            return PrimStructInfo(dtype)
        first, *others = tensors
        shape_var = first.sinfo.shape_var
        if shape_var is not None and all(other.sinfo.shape_var is shape_var for other in others):
            return first.with_dtype(dtype)
        dims: Sequence[Dim] | None = first.dims
        for other in others:
            if dims is None or other.dims is None:
                return self.tensor(None, dtype)
            dims = self.broadcast(dims, other.dims, lambda: " with ".join(map(str, tensors)))
        return self.tensor(dims, dtype)

    def _broadcast_dim(self, a: Dim, b: Dim, message: Callable[[], str]) -> Dim:
        known = self.builder.scope.broadcast_sources
        sources = tuple(dict.fromkeys(known.get(a, (a,)) + known.get(b, (b,))))
        for dim in (a, b):
            if len(known.get(dim, ())) == len(sources):  # The other is part of it already.
                return dim
        if self.facts.proves_equal(a, b):
            return _simpler(a, b)
        if self.facts.proves_equal(a, 1) or self.facts.proves_equal(b, 1):
            return b if self.facts.proves_equal(a, 1) else a
        ones = [dims_equal(dim, 1) for dim in (a, b)]
        # A size that is 1 only where the other is too never stretches, as in n against min(n, 512).
        a_may_stretch, b_may_stretch = (
            not self.facts.proves(negate(one) | other) for one, other in (ones, ones[::-1])
        )
        claim = dims_equal(a, b) | (a_may_stretch and ones[0]) | (b_may_stretch and ones[1])
        self.builder.scope.require(claim, message, (a, b))
        if not (a_may_stretch and b_may_stretch):
            return b if a_may_stretch else a if b_may_stretch else _simpler(a, b)
        if len(sources) > _MOST_BROADCAST_SOURCES:
            return unknown_dim()
        result = reduce(dim_max, sources)
        if not self.proves(all_of(source >= 1 for source in sources)):
            # Against 1, a size of 0 wins, although it is the smaller.
            result = dim_min(result, product(sources))
        known[self.facts.simplify(result)] = sources
        return result

    def contents(self, operand: Tensor) -> Any:
        """A small integer tensor's elements, as an object array of `Dim`s, if they are known."""
        from rx.op._contents import contents_of

        self.is_cacheable = False
        return contents_of(operand.expr, self.builder)


def _simpler(a: Dim, b: Dim) -> Dim:
    return min(a, b, key=lambda dim: (is_unknown(dim), isinstance(dim, Poly), size(dim)))


_VIEWS: dict[str, tuple[type, Any]] = {
    "Tensor": (TensorStructInfo, Tensor),
    "Shape": (ShapeStructInfo, Shape),
    "Scalar": (PrimStructInfo, Scalar),
    "Pair": (TupleStructInfo, Pair),
}
_HAS_VARARGS, _HAS_KEYWORDS = 4, 8  # Flags of a code object.


def fields(value: Expr) -> list[Expr]:
    """An expression for each field of a tuple."""
    if isinstance(value, Tuple):
        return list(value.fields)
    sinfo: Any = known_struct_info(value)
    return [TupleGetItem(value, index) for index in range(len(sinfo.fields))]


class _Parameter:
    def __init__(self, name: str, annotation: Any) -> None:
        text = annotation.__name__ if type(annotation) is type else str(annotation)
        self.name = name
        self.is_list = text.startswith("list[")
        self.kinds = [kind for kind in _VIEWS if kind in text]
        self.takes_anything = "Expr" in text
        self.is_raw = self.takes_anything and not self.kinds
        self.views = dict(_VIEWS[kind] for kind in self.kinds)

    def view(self, ctx: Context, expr: Expr, role: str) -> Any:
        sinfo: Any = expr.struct_info_
        view = self.views.get(type(sinfo))
        if view is None:
            if self.takes_anything:
                return expr
            wanted = " or ".join(f"a {kind.lower()}" for kind in self.kinds)
            raise KindError(f"`{role}` must be {wanted}, but `{expr}` is {sinfo}")
        if view is Tensor and sinfo.vdevice is not None:
            if ctx.vdevice is not None and ctx.vdevice != sinfo.vdevice:
                raise ArgumentError(
                    f"`{role}` is on {sinfo.vdevice}, but another operand is on {ctx.vdevice}",
                    "move one with `R.to_vdevice`",
                )
            ctx.vdevice = sinfo.vdevice
        return view(role, expr, sinfo)

    def view_each(self, ctx: Context, expr: Expr) -> list[Any]:
        sinfo = expr.struct_info
        if not isinstance(sinfo, TupleStructInfo):
            raise KindError(f"`{self.name}` must be a tuple, but `{expr}` is {sinfo}")
        return [self.view(ctx, x, f"{self.name}[{i}]") for i, x in enumerate(fields(expr))]


class OperandReader:
    """Reads a rule's positional parameters once, then turns each call's operands into views."""

    def __init__(self, rule: Callable[..., Any]) -> None:
        code = rule.__code__
        names = list(code.co_varnames[1 : code.co_argcount])
        self.least = len(names) - len(rule.__defaults__ or ())
        self.most = len(names)
        if code.co_flags & _HAS_VARARGS:
            names.append(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
            self.most = -1
        self.parameters = [_Parameter(n, rule.__annotations__.get(n, "Tensor")) for n in names]
        self.sees_expressions = any(parameter.is_raw for parameter in self.parameters)

    def read(self, ctx: Context, args: tuple[Expr, ...]) -> list[Any]:
        if len(args) < self.least or 0 <= self.most < len(args):
            names = ", ".join(parameter.name for parameter in self.parameters)
            wanted = count(self.least, "operand") + ("" if self.most == self.least else " or more")
            raise ArgumentError(f"it takes {wanted} ({names}), but is given {len(args)}")
        parameters = self.parameters
        if len(args) > len(parameters):
            parameters = parameters + parameters[-1:] * (len(args) - len(parameters))
        return [
            p.view_each(ctx, arg) if p.is_list else p.view(ctx, arg, p.name)
            for p, arg in zip(parameters, args, strict=False)
        ]


def keyword_filter(function: Callable[..., Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A function that keeps those attributes for which `function` has a parameter."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_flags & _HAS_KEYWORDS:
        return lambda attrs: attrs
    names = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return lambda attrs: {name: value for name, value in attrs.items() if name in names}
