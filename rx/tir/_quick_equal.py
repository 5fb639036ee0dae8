"""A short cut for structural equality, which settles the kernels that lowering makes.

A True here is certain. A False only means that the general walk must decide.
"""

from __future__ import annotations

from typing import Any

from rx.arith._expr import BinaryOpExpr, Call, Cast, FloatImm, IntImm, Select, Var
from rx.ir._equal import same_leaf
from rx.tir._buffer import BufferLoad
from rx.tir._function import PrimFunc
from rx.tir._stmt import BufferStore, For, SBlockRealize, SeqStmt

_DEEPEST_SCALAR = 14  # Also bounds the cost of shared subexpressions.
_DEEPEST_STATEMENT = 64


def surely_equal(lhs: PrimFunc, rhs: PrimFunc) -> bool:
    """Whether two kernels that use no outer variables are equal."""
    if len(lhs.params) != len(rhs.params) or not (lhs.ret_type is rhs.ret_type is None):
        return False
    pairs = _Pairs()
    return (
        all(map(pairs.define, lhs.params, rhs.params))
        and pairs.define_arguments(lhs.buffer_map, rhs.buffer_map)
        and _same_attrs(lhs.attrs, rhs.attrs)
        and pairs.statement(lhs.body, rhs.body, _DEEPEST_STATEMENT)
    )


def _same_attrs(lhs: Any, rhs: Any) -> bool:
    if lhs is rhs and not lhs.entries:
        return True
    theirs = rhs.entries
    return len(lhs.entries) == len(theirs) and all(
        type(value) in (bool, int, str) and same_leaf(value, theirs.get(key))
        for key, value in lhs.entries.items()
    )


class _Pairs:
    """The variables and buffers in scope, each with its partner on the right."""

    __slots__ = ("partners", "taken")

    def __init__(self) -> None:
        self.partners: dict[object, Any] = {}
        self.taken: set[object] = set()  # Every variable that the right side has defined.

    def define(self, var: Any, partner: Any) -> bool:
        left, right = var._atom, partner._atom
        if left in self.partners or right in self.taken or var.dtype is not partner.dtype:
            return False
        self.partners[left] = partner
        self.taken.add(right)
        return True

    def define_arguments(self, lhs: dict[Var, Any], rhs: dict[Var, Any]) -> bool:
        buffers = [rhs.get(self.partners.get(param._atom)) for param in lhs]
        if len(lhs) != len(rhs) or None in buffers:
            return False
        # A size may appear in a product before the parameter that defines it.
        for buffer, partner in zip(lhs.values(), buffers, strict=True):
            for dim, other in zip(buffer.shape, partner.shape, strict=False):
                if type(dim) is Var and type(other) is Var:
                    self.define(dim, other)
        return all(map(self.define_buffer, lhs.values(), buffers))

    def define_buffer(self, buffer: Any, partner: Any) -> bool:
        self.partners[buffer] = partner
        return (
            buffer.dtype is partner.dtype
            and buffer.storage_scope == partner.storage_scope
            and not (buffer.strides or partner.strides)
            and buffer.elem_offset is partner.elem_offset is None
            and self.scalars(buffer.shape, partner.shape, _DEEPEST_SCALAR)
            and self.define(buffer.data, partner.data)
        )

    def statement(self, a: Any, b: Any, depth: int) -> bool:
        kind = type(a)
        if kind is not type(b) or not depth:
            return False
        if kind is For:
            return (
                a.kind is b.kind
                and a.thread_binding is b.thread_binding is None
                and _same_attrs(a.annotations, b.annotations)
                and self.span(a, b)
                and self.define(a.loop_var, b.loop_var)
                and self.statement(a.body, b.body, depth - 1)
                and self.partners.pop(a.loop_var._atom) is b.loop_var
            )
        if kind is BufferStore:
            return self.partners.get(a.buffer) is b.buffer and self.scalars(
                (a.value, *a.indices), (b.value, *b.indices), _DEEPEST_SCALAR
            )
        if kind is SBlockRealize:
            values = (a.predicate, *a.iter_values), (b.predicate, *b.iter_values)
            return self.scalars(*values, _DEEPEST_SCALAR) and self.block(a.block, b.block, depth)
        if kind is SeqStmt:
            return len(a.seq) == len(b.seq) and all(
                self.statement(x, y, depth - 1) for x, y in zip(a.seq, b.seq, strict=True)
            )
        return a is None

    def block(self, a: Any, b: Any, depth: int) -> bool:
        outer = len(self.partners)
        if len(a.iter_vars) != len(b.iter_vars) or len(a.alloc_buffers) != len(b.alloc_buffers):
            return False
        for x, y in zip(a.iter_vars, b.iter_vars, strict=True):
            is_alike = x.iter_type == y.iter_type and x.thread_tag == y.thread_tag
            has_range = x.dom is not None and y.dom is not None
            if not (is_alike and has_range and self.span(x.dom, y.dom)):
                return False
            if not self.define(x.var, y.var):
                return False
        same = (
            not (a.match_buffers or b.match_buffers)
            and all(map(self.define_buffer, a.alloc_buffers, b.alloc_buffers))
            and self.statement(a.init, b.init, depth - 1)
            and self.statement(a.body, b.body, depth - 1)
            and self.regions(a.reads, b.reads)
            and self.regions(a.writes, b.writes)
            and _same_attrs(a.annotations, b.annotations)
        )
        while len(self.partners) > outer:
            self.partners.popitem()
        return same

    def regions(self, lhs: Any, rhs: Any) -> bool:
        for a, b in zip(lhs, rhs, strict=False):
            if self.partners.get(a.buffer) is not b.buffer or len(a.region) != len(b.region):
                return False
            if not all(map(self.span, a.region, b.region)):
                return False
        return len(lhs) == len(rhs)

    def span(self, a: Any, b: Any) -> bool:
        """Compare two ranges, or the bounds of two loops."""
        start, extent = a.min, a.extent
        if extent is b.extent and type(extent) is IntImm:
            if type(start) is Var:
                return self.partners.get(start._atom) is b.min
            if start is b.min and type(start) is IntImm:
                return True
        return self.scalars((start, extent), (b.min, b.extent), _DEEPEST_SCALAR)

    def scalars(self, lhs: Any, rhs: Any, depth: int) -> bool:
        if not depth or len(lhs) != len(rhs):
            return False
        partners, position = self.partners, 0  # Several times cheaper than `zip`, for so few.
        for a in lhs:
            kind, b = type(a), rhs[position]
            position += 1  # noqa: SIM113
            if kind is Var:
                same = partners.get(a._atom) is b
            elif kind is not type(b) or a.dtype is not b.dtype:
                return False
            elif kind is IntImm:
                same = a.value == b.value
            elif kind is BufferLoad:
                is_paired = partners.get(a.buffer) is b.buffer
                same = is_paired and self.scalars(a.indices, b.indices, depth - 1)
            elif isinstance(a, BinaryOpExpr):
                same = self.scalars((a.a, a.b), (b.a, b.b), depth - 1)
            else:
                same = self.rare_scalar(a, b, depth - 1)
            if not same:
                return False
        return True

    def rare_scalar(self, a: Any, b: Any, depth: int) -> bool:
        kind = type(a)
        if kind is Call:
            return a.op is b.op and self.scalars(a.args, b.args, depth)
        if kind is Cast:
            return self.scalars((a.value,), (b.value,), depth)
        if kind is Select:
            parts = ((node.condition, node.true_value, node.false_value) for node in (a, b))
            return self.scalars(next(parts), next(parts), depth)
        if kind is FloatImm:
            return same_leaf(a.value, b.value)
        return isinstance(a, Var) and self.partners.get(a._atom) is b
