"""A short cut for structural equality, which settles the kernels that lowering makes.

A True here is certain. A False only means that the general walk must decide.
"""

from __future__ import annotations

from itertools import repeat
from typing import Any

from rx.arith._evaluate import BINARY
from rx.arith._expr import Call, Cast, FloatImm, IntImm, Select, Var
from rx.ir._attrs import NO_ATTRS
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
    if lhs is rhs is NO_ATTRS:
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

    def define_arguments(self, lhs: dict[Var, Any], rhs: dict[Any, Any]) -> bool:
        buffers: list[Any] = [rhs.get(self.partners.get(param._atom)) for param in lhs]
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
        partners = self.partners
        outer = len(partners)
        while type(a) is For and type(b) is For:
            if not (
                a.kind is b.kind
                and a.thread_binding is b.thread_binding is None
                and a.annotations is b.annotations is NO_ATTRS
                and self.define_in_range(a.loop_var, a, b.loop_var, b)
            ):
                return False
            a, b = a.body, b.body
        kind = type(a)
        if kind is not type(b) or not depth:
            return False
        if kind is BufferStore:
            same = partners.get(a.buffer) is b.buffer and self.scalars(
                (a.value, *a.indices), (b.value, *b.indices), _DEEPEST_SCALAR
            )
        elif kind is SBlockRealize:
            values = (a.predicate, *a.iter_values), (b.predicate, *b.iter_values)
            same = self.scalars(*values, _DEEPEST_SCALAR) and self.block(a.block, b.block, depth)
        else:
            is_alike = kind is SeqStmt and len(a.seq) == len(b.seq)
            same = is_alike and all(map(self.statement, a.seq, b.seq, repeat(depth - 1)))
        for _ in range(len(partners) - outer):
            partners.popitem()
        return same

    def block(self, a: Any, b: Any, depth: int) -> bool:
        if len(a.iter_vars) != len(b.iter_vars) or len(a.alloc_buffers) != len(b.alloc_buffers):
            return False
        for x, y in zip(a.iter_vars, b.iter_vars):  # noqa: B905
            is_alike = x.iter_type is y.iter_type and x.thread_tag is y.thread_tag
            if not (
                is_alike and x.dom and y.dom and self.define_in_range(x.var, x.dom, y.var, y.dom)
            ):
                return False
        return (
            not (a.match_buffers or b.match_buffers)
            and all(map(self.define_buffer, a.alloc_buffers, b.alloc_buffers))
            and (a.init is b.init is None or self.statement(a.init, b.init, depth - 1))
            and self.statement(a.body, b.body, depth - 1)
            and len(a.reads) == len(b.reads)
            and len(a.writes) == len(b.writes)
            and all(map(self.region, a.reads + a.writes, b.reads + b.writes))
            and _same_attrs(a.annotations, b.annotations)
        )

    def define_in_range(self, var: Var, a: Any, partner: Var, b: Any) -> bool:
        start, extent = a.min, a.extent
        is_usual = (
            start is b.min
            and type(start) is IntImm
            and b.extent is (self.partners.get(extent._atom) if type(extent) is Var else extent)
            and (type(extent) is IntImm or type(extent) is Var)
        )
        is_same = is_usual or self.scalars((start, extent), (b.min, b.extent), _DEEPEST_SCALAR)
        return is_same and self.define(var, partner)

    def region(self, lhs: Any, rhs: Any) -> bool:
        partners, position = self.partners, 0
        if partners.get(lhs.buffer) is not rhs.buffer or len(lhs.region) != len(rhs.region):
            return False
        for a in lhs.region:
            b = rhs.region[position]
            position += 1  # noqa: SIM113
            if type(a.min) is Var and a.extent is b.extent and type(a.extent) is IntImm:
                if partners.get(a.min._atom) is not b.min:
                    return False
            elif not self.scalars((a.min, a.extent), (b.min, b.extent), _DEEPEST_SCALAR):
                return False
        return True

    def scalars(self, lhs: Any, rhs: Any, depth: int) -> bool:
        if not depth or len(lhs) != len(rhs):
            return False
        partners, position = self.partners, 0  # Several times cheaper than `zip`, for so few.
        for a in lhs:
            kind, b = type(a), rhs[position]
            position += 1
            if kind is Var:
                same = partners.get(a._atom) is b
            elif kind is IntImm and a is b:
                continue
            elif kind is not type(b):
                return False
            elif kind in BINARY:
                same = self.scalars((a.a, a.b), (b.a, b.b), depth - 1)
            elif kind is BufferLoad:
                is_paired = partners.get(a.buffer) is b.buffer and a.dtype is b.dtype
                same = is_paired and self.scalars(a.indices, b.indices, depth - 1)
            else:
                same = a.dtype is b.dtype and self.rare_scalar(a, b, depth - 1)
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
        if kind is FloatImm or kind is IntImm:
            return same_leaf(a.value, b.value)
        return isinstance(a, Var) and self.partners.get(a._atom) is b
