"""Indices and conditions over loop counters, and whether arithmetic stays within its dtype."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from math import prod
from operator import is_
from typing import Any, NamedTuple

from rx.arith import (
    BINARY,
    OPAQUE,
    QUOTIENT,
    Atom,
    Dim,
    atoms,
    normal_form,
    terms_of,
    to_expr,
    variables_in,
)
from rx.arith.nodes import (
    LT,
    BinaryOpExpr,
    Call,
    Cast,
    CmpExpr,
    Div,
    FloorDiv,
    IntImm,
    Mod,
    Mul,
    PrimExpr,
    Var,
)
from rx.ir import INT32, INT64, DataType, RunError, rewrite
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._function import PrimFunc
from rx.tir._inspect import (
    CHECKED_INDEX,
    DIVISIONS,
    LoadOrStore,
    as_choice,
    is_stable,
    linear_in,
    operands,
    walk,
)
from rx.tir._stmt import Bind, For, Stmt, statements_in
from rx.tir.analysis._sweep import Loop, facts_of

Ends = tuple[int, int]  # The least and the greatest value of an integer.
_LARGEST_FACTOR = {32: 1 << 16, 64: 1 << 31}  # By bits. Beyond it, a product may wrap around.
_ROOMY = {INT32: 1 << 30, INT64: 1 << 46}  # Up to it, what the steps add or multiply by still fits.


class Limit(NamedTuple):
    """`sum(slope * counter) < room`, where no slope is negative."""

    room: Dim
    slopes: dict[Var, Dim]


def as_limit(test: PrimExpr, loops: Iterable[For]) -> Limit | None:
    """A condition in terms of some loops from 0, if a later iteration can only turn it false."""
    if not isinstance(test, LT) or not (is_index(test.a) and is_index(test.b)):
        return None
    line = linear_in(normal_form(test.a) - normal_form(test.b), [x.loop_var for x in loops])
    if line is None or not all(isinstance(s, int) and s > 0 for s in line[1].values()):
        return None
    return Limit(-line[0], line[1])


def is_index(expr: PrimExpr) -> bool:
    """Whether an expression is modest arithmetic on counters, and so equals its normal form."""
    if isinstance(expr, IntImm):
        return expr.dtype.is_int
    if not is_stable(expr):
        return False
    for node in walk(expr):
        if not isinstance(node, PrimExpr):  # The operator of a call.
            return False
        if not node.dtype.is_int or node.dtype.is_unsigned or node.dtype.bits < 32:
            return False
        dim, largest = normal_form(node), _LARGEST_FACTOR[node.dtype.bits]
        if any(monomial and abs(c) > largest for monomial, c in terms_of(dim).items()):
            return False
        if abs(terms_of(dim).get((), 0)) >> node.dtype.bits - 2:  # A few steps more could wrap.
            return False
        if any(atom.kind == OPAQUE for atom in atoms(dim)) or _divides_widely(dim, node.dtype):
            return False
    return True


def _divides_widely(dim: Dim, dtype: DataType) -> bool:
    """A normal form may multiply by a divisor, or join two of them."""
    divisors = (atom.args[1] for atom in atoms(dim) if atom.kind == QUOTIENT)
    return any(isinstance(n, int) and n > _ROOMY[dtype] for n in divisors)


def open_ended(body: Stmt) -> set[Var]:
    """The variables with which a comparison must stay as it is, since its sides may wrap around.

    Those that are neither counters nor sizes may be as large as their dtype. So may a multiple of
    a long loop's counter.
    """
    nodes = walk(body)
    loops = [node for node in nodes if isinstance(node, For)]
    sized = [*(loop.extent for loop in loops), *(x for x in nodes if isinstance(x, Buffer))]
    modest = {*(loop.loop_var for loop in loops), *(v for x in sized for v in variables_in(x))}
    found = {node for node in nodes if isinstance(node, Var) and node.dtype.is_int} - modest
    return found | cut_down(nodes) | _wrapping(nodes, {})


def cut_down(nodes: Sequence[Any]) -> set[Var]:
    """The values from memory of which a loop takes a remainder or the like. They are no sizes."""
    read = {node.var for node in nodes if isinstance(node, Bind)}
    extents = (normal_form(node.extent) for node in nodes if isinstance(node, For))
    inner = (atom.source for dim in extents for outer in atoms(dim) for atom in outer.inner)
    return {var for var in inner if isinstance(var, Var) and var in read}


def overflows(body: Stmt, sizes: Mapping[Var, int]) -> bool:
    """Whether sizes are too large for the steps, which take loops and indices not to wrap around.

    The body has no blocks. Larger sizes never turn the answer to no.
    """
    nodes = walk(body)
    bounds = [node.extent for node in nodes if isinstance(node, For)]
    if any(bound.dtype.bits < 32 for bound in bounds):
        return True
    indices = (i for node in nodes if isinstance(node, LoadOrStore) for i in node.indices)
    parts = walk(*bounds, *(index for index in indices if index.dtype == INT64))
    dims = {
        (normal_form(x), x.dtype) for x in parts if isinstance(x, PrimExpr) and x.dtype in _ROOMY
    }
    for buffer in (node for node in nodes if isinstance(node, Buffer)):  # Its loops may be fused.
        if any(var.dtype == INT32 for size in buffer.shape for var in variables_in(size)):
            dims.add((prod(map(normal_form, buffer.shape)), INT32))
    most = _reach(nodes, sizes, of_data=0)
    is_large = any(most(dim) > _ROOMY[dtype] or _divides_widely(dim, dtype) for dim, dtype in dims)
    return is_large or not _wrapping(nodes, sizes) <= _wrapping(nodes, {})


def refuse_long_loops(func: PrimFunc, sizes: Mapping[Var, int]) -> None:
    """A product of dimensions, as `fuse` makes, is a count, and so must not wrap around."""
    dims = {n for buffer in func.buffer_map.values() for n in buffer.shape if isinstance(n, Var)}
    most = _reach((), sizes, of_data=0)
    for loop in (stmt for stmt in statements_in(func.body) if isinstance(stmt, For)):
        for count in (x for x in walk(loop.extent) if isinstance(x, Mul) and x.dtype == INT32):
            if dims.issuperset(variables_in(count)) and most(normal_form(count)) >> 31:
                problem = f"loop `{loop.loop_var.name}` counts to `{count}`, too far for int32"
                raise RunError(problem, "give the kernel sizes of int64", loop.span)


def _wrapping(nodes: Sequence[Any], sizes: Mapping[Var, int]) -> set[Var]:
    """The variables with which a side of a comparison may pass 32 bits."""
    sides = (side for node in nodes if isinstance(node, CmpExpr) for side in (node.a, node.b))
    parts = walk(*(side for side in sides if side.dtype == INT32 and is_index(side)))
    most = _reach(nodes, sizes, of_data=1 << 31)
    return {var for part in parts if most(normal_form(part)) >> 31 for var in variables_in(part)}


def _reach(nodes: Sequence[Any], sizes: Mapping[Var, int], of_data: int) -> Callable[[Dim], int]:
    """How far from 0 a dimension can get in the loops among some nodes. Unlisted sizes are 1."""
    lengths = {x.loop_var._atom: normal_form(x.extent) for x in nodes if isinstance(x, For)}

    def most(dim: Dim) -> int:
        return sum(abs(c) * prod(map(farthest, m)) for m, c in terms_of(dim).items())

    def farthest(atom: Atom) -> int:
        if atom in lengths or atom.kind == OPAQUE:
            return most(lengths.get(atom, of_data))
        if atom.kind == QUOTIENT and isinstance(atom.args[1], int):
            return most(atom.args[0]) // max(abs(atom.args[1]), 1) + 1
        return most(atom.args[0]) if atom.args else abs(sizes.get(atom.source, 1))

    return most


def may_fail(dim: Dim) -> bool:
    """Whether computing a dimension may divide by zero."""
    return any(a.kind == QUOTIENT and not isinstance(a.args[1], int) for a in atoms(dim))


def is_padded(term: PrimExpr, loop: For) -> bool:
    """Whether a term cannot fail, and uses a loop only to index axes of just that length."""
    for node in walk(term):
        if isinstance(node, DIVISIONS) and not node.dtype.is_float and not is_stable(node.b):
            return False
        if isinstance(node, Call) and node.op.name == CHECKED_INDEX:
            return False
        if isinstance(node, BufferLoad):
            axes = zip(node.indices, node.buffer.shape, strict=True)
            lengths = [normal_form(n) for index, n in axes if index is loop.loop_var]
            if any(length != normal_form(loop.extent) for length in lengths):
                return False
            if not is_stable(*node.indices):
                return False
        elif any(part is loop.loop_var for part in operands(node)):
            return False
    return True


def simplified(root: Any, extents: Mapping[Var, PrimExpr]) -> Any:
    """A node whose accesses lack the divisions that cancel inside some loops."""
    loops = [Loop(var._atom, normal_form(extent)) for var, extent in extents.items()]
    facts = cache(lambda: facts_of(loops, ()))

    def short(index: PrimExpr) -> PrimExpr:
        if isinstance(index, (Var, IntImm)) or not is_index(index):
            return index
        return to_expr(facts().simplify(normal_form(index)), index.dtype)

    def change(old: Any, new: Any) -> Any:
        indices = tuple(map(short, new.indices)) if isinstance(new, LoadOrStore) else ()
        return (
            new
            if not indices or all(map(is_, indices, new.indices))
            else new._replace(indices=indices)
        )

    return rewrite(root, change, operands)


def holds(dtype: DataType, value: PrimExpr) -> bool:
    """Whether a dtype has all the values that an expression can, going by its operands' dtypes."""
    if dtype == value.dtype or not (dtype.is_int and value.dtype.is_int):
        return dtype == value.dtype or (dtype == value.dtype.working)
    return fits(_ends(value), dtype)


def _ends(value: PrimExpr, depth: int = 4) -> Ends:
    return ends_from(value, lambda x: _ends(x, depth - 1)) if depth else whole_range(value.dtype)


def ends_from(expr: PrimExpr, inner: Callable[[PrimExpr], Ends]) -> Ends:
    """Of an integer as a machine computes it, from those of its operands.

    The prover's integers never wrap around, and to it a cast or a mask may have any value.
    """
    ends = _before_wrapping(expr, inner)
    return ends if ends and fits(ends, expr.dtype) else whole_range(expr.dtype)


def _before_wrapping(expr: Any, inner: Callable[[PrimExpr], Ends]) -> Ends | None:
    name = expr.op.name if isinstance(expr, Call) else ""
    if isinstance(expr, IntImm):
        return expr.value, expr.value
    if isinstance(expr, Cast):
        return None if expr.value.dtype.is_float else inner(expr.value)
    if name in (CHECKED_INDEX, "tirx.likely"):
        return inner(expr.args[0])
    if choice := as_choice(expr):
        ends = *inner(choice[1]), *inner(choice[2])
        return min(ends), max(ends)
    if name == "tirx.bitwise_and":
        return min(((0, high) for low, high in map(inner, expr.args) if low >= 0), default=None)
    if name == "tirx.shift_right":
        a, (least, most) = map(inner, expr.args)
        is_inside = 0 <= least <= most < expr.dtype.bits
        return ends_of(FloorDiv, a, (1 << least, 1 << most)) if is_inside else None
    if not isinstance(expr, BinaryOpExpr):
        return None
    a, b = inner(expr.a), inner(expr.b)
    if not isinstance(expr, DIVISIONS):
        return ends_of(type(expr), a, b)
    if b[0] < 0 or (a[0] < 0 and isinstance(expr, (Div, Mod))):
        return None
    b = max(b[0], 1), max(b[1], 1)
    return ends_of(FloorDiv, a, b) if isinstance(expr, (Div, FloorDiv)) else (0, b[1] - 1)


def ends_of(node: type, a: Ends, b: Ends) -> Ends:
    """Before it wraps: of `+`, `-`, `*`, a minimum, a maximum, or `//` by a positive number."""
    corners = [BINARY[node][1](x, y) for x in a for y in b]
    return min(corners), max(corners)


def whole_range(dtype: DataType) -> Ends:
    return dtype._integer_range[0], dtype._integer_range[-1]


def fits(ends: Ends, dtype: DataType) -> bool:
    return all(end in dtype._integer_range for end in ends)
