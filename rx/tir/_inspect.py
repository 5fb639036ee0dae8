"""Small questions about statements, which schedules and both executors ask."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from rx.arith import (
    OPAQUE,
    Dim,
    atoms,
    from_terms,
    nodes,
    normal_form,
    scalar_operands,
    terms_of,
    without,
)
from rx.arith.nodes import Add, And, Call, IntImm, Max, Min, Mul, Or, PrimExpr, Select, Var
from rx.ir import INT32, DataType, Node, children, post_order
from rx.tir._buffer import Buffer, BufferLoad
from rx.tir._stmt import (
    AssertStmt,
    BufferStore,
    Evaluate,
    IfThenElse,
    SBlock,
    SBlockRealize,
    SeqStmt,
    Stmt,
    statements_in,
)

LoadOrStore = BufferLoad | BufferStore
DIVISIONS = (nodes.Div, nodes.Mod, nodes.FloorDiv, nodes.FloorMod)
CHECKED_INDEX = "tirx.checked_index"
_LEAVES = {Var, nodes.SizeVar, IntImm, nodes.FloatImm, Buffer}
_JUMPS = {"tirx.break_loop": "break", "tirx.continue_loop": "continue"}
_FALSE, _TRUE = IntImm("bool", 0), IntImm("bool", 1)


class Accumulation(NamedTuple):
    """`if guard: x[i] = combine(x[i], term)`, where nothing else reads `x`."""

    guard: PrimExpr | None
    store: BufferStore
    combine: type
    term: PrimExpr


def operands(node: Node) -> list[Node]:
    """A node's children, without what a buffer's declaration holds."""
    kind = type(node)
    if kind in _LEAVES:
        return []
    if isinstance(node, nodes.BinaryOpExpr):
        return [node.a, node.b]
    if kind is BufferLoad and node.predicate is None:  # type: ignore[attr-defined]
        return [node.buffer, *node.indices]  # type: ignore[attr-defined]
    return children(node)


def is_one_element(access: LoadOrStore) -> bool:
    """Whether an access has neither a vector for an index nor a predicate."""
    return access.predicate is None and not (access.indices and access.indices[-1].dtype.lanes > 1)


def substatements(node: Node) -> list[Stmt]:
    """A statement's children, without its expressions."""
    if type(node) is SeqStmt:
        return list(node.seq)
    return [part for name in node._fields if isinstance(part := getattr(node, name), Stmt)]


def action_of(access: LoadOrStore) -> str:
    """What an access does, for a message."""
    return f"{'reads' if isinstance(access, BufferLoad) else 'writes'} `{access.buffer.name}`"


def expressions_of(stmt: Stmt) -> list[PrimExpr]:
    """What a statement computes itself, without its parts and the variable that it defines."""
    defined = [getattr(stmt, name) for name in stmt._binders]
    return [part for part in scalar_operands(stmt) if not any(part is var for var in defined)]


def widest(exprs: Iterable[PrimExpr]) -> DataType:
    return max((expr.dtype for expr in exprs), key=lambda dtype: dtype.bits, default=INT32)


def axis_values(realize: SBlockRealize) -> dict[Var, PrimExpr]:
    """What the variable of each of a block's axes stands for."""
    return dict(zip((a.var for a in realize.block.iter_vars), realize.iter_values, strict=True))


def as_choice(expr: PrimExpr) -> tuple[PrimExpr, ...] | None:
    """The condition and the two arms of an expression that computes only one of them."""
    if isinstance(expr, Select):
        return expr.condition, expr.true_value, expr.false_value
    if isinstance(expr, And):
        return expr.a, expr.b, _FALSE
    if isinstance(expr, Or):
        return expr.a, _TRUE, expr.b
    if isinstance(expr, Call) and expr.op.name == "tirx.if_then_else":
        return expr.args
    return None


def always_computed(node: Any) -> Sequence[Any]:
    """A node's operands, without the arms of a choice."""
    choice = as_choice(node)
    return operands(node) if choice is None else choice[:1]


def walk(*roots: Node) -> list[Any]:
    found: list[Any] = []
    for root in roots:
        if type(root) in _LEAVES:
            found.append(root)
        else:
            found += _walked(root) if type(root) is SBlockRealize else post_order(root, operands)
    return found


@lru_cache(maxsize=8)  # One step after another asks about the same kernel.
def _walked(root: SBlockRealize) -> list[Any]:
    return list(post_order(root, operands))


def mentions(var: Var, *roots: Node) -> bool:
    return any(node is var for node in walk(*roots))


def has_effect(node: Node) -> bool:
    """Whether running the node does more than compute a value or store one."""
    if isinstance(node, Call):
        if "_pure_" in node.op.name:  # With a pointer, it depends on memory in an unknown way.
            return any(arg.dtype == "handle" for arg in node.args[1:])
        return node.op.name == "tirx.ret" or node.op.get_attr("FPurity") is False
    return isinstance(node, AssertStmt)


def has_effects(stmt: Node) -> bool:
    return any(map(has_effect, walk(stmt)))


def has_reduction(stmt: Stmt) -> bool:
    """Whether it holds a block with an `init`, which runs even if the reduction's loops do not."""
    return any(isinstance(s, SBlock) and s.init is not None for s in statements_in(stmt))


def returned_value(stmt: Stmt) -> PrimExpr | None:
    """The operand, if the statement is `T.ret`."""
    call = stmt.value if isinstance(stmt, Evaluate) else None
    return call.args[0] if isinstance(call, Call) and call.op.name == "tirx.ret" else None


def jump_of(node: Node) -> str:
    """The jump that a statement is: "break", "continue" or none."""
    call = node.value if isinstance(node, Evaluate) else None
    return _JUMPS.get(call.op.name, "") if isinstance(call, Call) else ""


def jumps_in(stmt: Stmt) -> set[str]:
    return set(map(jump_of, statements_in(stmt))) - {""}


def is_stable(*exprs: PrimExpr) -> bool:
    """Whether the values are the same whenever they are computed."""
    return not any(isinstance(node, BufferLoad) or has_effect(node) for node in walk(*exprs))


def conjuncts(condition: PrimExpr) -> list[PrimExpr]:
    def sides(node: PrimExpr) -> Iterable[PrimExpr]:
        return (node.a, node.b) if isinstance(node, And) else ()

    return [node for node in post_order(condition, sides) if not isinstance(node, And)]


def linear_in(dim: Dim, variables: Collection[Var]) -> tuple[Dim, dict[Var, Dim]] | None:
    """`dim` as a base and a slope for each of the variables in it, if it is that simple."""
    varying = {var._atom: var for var in variables}
    if any(a.kind == OPAQUE or not a.inner.isdisjoint(varying) for a in atoms(dim)):
        return None
    base: Dim = 0
    slopes: dict[Var, Dim] = {}
    for monomial, coefficient in terms_of(dim).items():
        moving = tuple(atom for atom in monomial if atom in varying)
        if len(moving) > 1:
            return None
        rest = from_terms({without(monomial, moving) or (): coefficient})
        if moving:
            var = varying[moving[0]]
            slopes[var] = slopes.get(var, 0) + rest
        else:
            base += rest
    return base, slopes


def strides_of(buffer: Buffer) -> list[Dim]:
    """The distance in elements between neighbours along each axis."""
    if buffer.strides:
        return list(map(normal_form, buffer.strides))
    strides: list[Dim] = [1]
    for extent in reversed(buffer.shape):
        strides.append(strides[-1] * normal_form(extent))
    return strides[-2::-1]


def length_of(buffer: Buffer) -> Dim:
    """The distance in elements from the first to just past the last."""
    pairs = zip(buffer.shape, strides_of(buffer), strict=True)
    return sum(((normal_form(n) - 1) * stride for n, stride in pairs), 1)


def offset_of(access: LoadOrStore) -> Dim:
    """The distance in elements from the start of the buffer."""
    pairs = zip(access.indices, strides_of(access.buffer), strict=True)
    return sum(normal_form(index) * stride for index, stride in pairs)


def counts_through(offset: Dim, loops: Mapping[Var, PrimExpr], buffer: Buffer) -> bool:
    """Whether loops of these extents reach each element once, like the digits of a number."""
    base, slopes = linear_in(offset, loops) or (1, {})
    extents = {var: normal_form(extent) for var, extent in loops.items()}
    covered: Dim = 1
    while digit := [var for var in extents if slopes.get(var) in (covered, -covered)]:
        extent = extents.pop(digit[0])
        if slopes[digit[0]] != covered:  # It counts down.
            base -= covered * (extent - 1)
        covered *= extent
    return base == 0 and not extents and covered == prod(map(normal_form, buffer.shape))


def as_accumulation(stmt: Stmt) -> Accumulation | None:
    guard = None
    if isinstance(stmt, IfThenElse) and stmt.else_case is None:
        guard, stmt = stmt.condition, stmt.then_case
    if not isinstance(stmt, BufferStore):
        return None
    value = stmt.value
    if not isinstance(value, (Add, Mul, Min, Max, And, Or)):
        return None
    for own, term in ((value.a, value.b), (value.b, value.a)):
        if isinstance(own, BufferLoad) and own.buffer is stmt.buffer:
            others = walk(term, *stmt.indices, *(() if guard is None else (guard,)))
            in_place = list(map(normal_form, own.indices)) == list(map(normal_form, stmt.indices))
            if in_place and not any(node is stmt.buffer or has_effect(node) for node in others):
                return Accumulation(guard, stmt, type(value), term)
    return None
