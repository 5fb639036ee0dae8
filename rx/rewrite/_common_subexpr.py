"""Computing equal values once."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from rx._lazy import np
from rx.analysis import Aliases, bindings_in, calls_operator_with, has_effect, uses
from rx.arith.nodes import IntImm
from rx.core import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowVar,
    Expr,
    Function,
    Id,
    MatchCast,
    ObjectStructInfo,
    PrimValue,
    Rewriter,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    Var,
)
from rx.ir import Attrs, DataType, GlobalVar, IRModule, Op, Trait, structural_equal, structural_hash


def eliminate_common_subexpr(
    func: Function, aliases: Aliases, mod: IRModule | None = None, call_only: bool = False
) -> Function:
    bindings = list(bindings_in(func))
    suspects = _look_alikes(bindings)
    if not suspects:
        return func
    if aliases.overwritten:
        changing = (b for b in bindings if aliases.touched_by(b.var) or aliases.touched_by(b.value))
        suspects -= {binding.var.vid for binding in changing}
    return _Eliminator(mod, call_only, suspects).rewrite(func)


def _look_alikes(bindings: list[Binding]) -> set[Id]:
    """The bindings whose operator and variables look like another's. Only they can be repeats."""
    firsts: dict[Hashable, Id] = {}
    earlier: dict[Id, Id] = {}
    for binding in bindings:
        value, vid = binding.value, binding.var.vid
        key: list[Hashable] = []
        operands: tuple[Expr, ...] = ()
        if type(value) is Call:
            key, operands = [value.op.name if type(value.op) is Op else None], value.args
        elif type(value) is TupleGetItem:
            key, operands = [value.index], (value.tuple_value,)
        elif isinstance(value, (Tuple, Var)):
            operands = (value,)
        for operand in operands:
            if isinstance(operand, Var):
                key.append(earlier.get(operand.vid, operand.vid))
            elif type(operand) is GlobalVar:
                key.append(operand)
            elif type(operand) is Tuple:
                key += (earlier.get(var.vid, var.vid) for var in uses(operand))
        if (first := firsts.setdefault(tuple(key), vid)) is not vid:
            earlier[vid] = first
    return {*earlier, *earlier.values()}


def _makes_new(call: Call) -> bool:
    """Memory, or an object such as a cache: two of them start equal, and then differ."""
    is_object = isinstance(call.struct_info_, ObjectStructInfo)
    return calls_operator_with(Trait.ALLOCATES, call) or (
        is_object and calls_operator_with(Trait.CALLS, call)
    )


class _Eliminator(Rewriter):
    def __init__(self, mod: IRModule | None, call_only: bool, suspects: set[Id]) -> None:
        super().__init__(mod)
        self._call_only = call_only
        self._suspects = suspects
        self._keys = ValueKeys()
        self._available: dict[Hashable, Var] = {}
        # For the open dataflow block: what it made available, and its outputs that are repeats.
        self._block_keys: list[Hashable] = []
        self._repeated_outputs: list[tuple[Hashable, Id, Var]] = []

    def visit_function_(self, op: Function) -> Any:
        outer = self._available, self._block_keys, self._repeated_outputs
        self._available, self._block_keys, self._repeated_outputs = {}, [], []
        # A closure sees no DataflowVar, so it goes on using the block's outputs.
        inside = {vid: self.replacements[vid] for _, vid, _ in outer[2]}
        self.replacements.update({vid: var for _, vid, var in outer[2]})
        rewritten = super().visit_function_(op)
        self.replacements.update(inside)
        self._available, self._block_keys, self._repeated_outputs = outer
        return rewritten

    def visit_seq_expr_(self, op: SeqExpr) -> Any:
        size = len(self._available)
        rewritten = super().visit_seq_expr_(op)
        while len(self._available) > size:
            self._available.popitem()
        return rewritten

    def visit_dataflow_block_(self, block: BindingBlock) -> BindingBlock:
        rewritten = super().visit_dataflow_block_(block)
        for key in self._block_keys:
            del self._available[key]
        for key, vid, var in self._repeated_outputs:
            self._available.setdefault(key, var)
            self.replacements[vid] = var
        self._block_keys, self._repeated_outputs = [], []
        return rewritten

    def visit_binding(self, binding: Binding) -> None:
        is_suspect = binding.var.vid in self._suspects
        if not is_suspect and self.keep_if_unaffected(binding):
            return
        value = self.new_value(binding)
        key = self._keys.of(value) if is_suspect and self._may_be_shared(value) else None
        if isinstance(binding, MatchCast):
            key = key and (key, self._keys.of(self.visit_struct_info(binding.struct_info)))
        earlier = self._available.get(key)
        if earlier is not None:
            self._repeat(binding, key, earlier)
            return
        var = self.emit_like(binding, value)
        if key is not None:
            self._available[key] = var
            if type(var) is DataflowVar:
                self._block_keys.append(key)

    def _may_be_shared(self, value: Expr) -> bool:
        is_left = _makes_new(value) if type(value) is Call else self._call_only
        return not (is_left or has_effect(value))

    def _repeat(self, binding: Binding, key: Hashable, earlier: Var) -> None:
        var = self.emit(binding, earlier)
        if type(var) is Var:
            if type(earlier) is DataflowVar and isinstance(var.struct_info_, ShapeStructInfo):
                return  # Outputs of the block may have it as their shape.
            if self.builder_.current_block_is_dataflow():
                self._repeated_outputs.append((key, binding.var.vid, var))
        if var.struct_info_ is earlier.struct_info_ or var.struct_info_ == earlier.struct_info_:
            self.replacements[binding.var.vid] = earlier


class _Structure:
    """Any node as a key."""

    __slots__ = ("_hash", "_node")

    def __init__(self, node: Any, hash_value: int) -> None:
        self._node, self._hash = node, hash_value

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Structure) and (
            self._node is other._node or structural_equal(self._node, other._node)
        )


class ValueKeys:
    """Keys that are equal for equal nodes. The usual ones are tuples, which compare in C."""

    def __init__(self) -> None:
        # Calls share their attributes. An entry holds them, so that their id stays theirs.
        self._of_attrs: dict[int, tuple[Hashable, Attrs]] = {}

    def of(self, node: Any) -> Hashable:
        kind: Any = type(node)
        if kind is Var or kind is DataflowVar:
            return node.vid  # type: ignore[no-any-return]
        if kind is Call:
            key = [
                node.op.name if type(node.op) is Op else self.of(node.op),
                None if node.attrs is None else self._attrs_key(node.attrs),
            ]
            for part in node.args + node.sinfo_args:
                key.append(part.vid if isinstance(part, Var) else self.of(part))
            return tuple(key)
        if kind in (int, str, DataType, GlobalVar) or node is None:
            return node  # type: ignore[no-any-return]
        if kind in (bool, float):  # To Python, 1 == True and 0.0 == -0.0.
            return kind, repr(node)
        if kind in (tuple, Tuple):
            return kind, *map(self.of, node)
        if kind is TupleGetItem:
            return kind, self.of(node.tuple_value), node.index
        if kind is ShapeExpr:
            return kind, node.struct_info._normal_dims()
        if kind is PrimValue and type(node.value) is IntImm:
            return kind, node.value.dtype, node.value.value
        if kind is TensorStructInfo:
            return kind, node._normal_dims(), node.dtype, self.of(node.shape_var), node.vdevice
        if kind is Constant:  # A few elements tell most weights apart.
            sample = np.asarray(node.data).flat[:8]
            return _Structure(node, hash((node.data.shape, sample[sample == sample].tobytes())))
        return _Structure(node, structural_hash(node))

    def _attrs_key(self, attrs: Attrs) -> Hashable:
        if id(attrs) not in self._of_attrs:
            key = frozenset((name, self.of(value)) for name, value in attrs.entries.items())
            self._of_attrs[id(attrs)] = key, attrs
        return self._of_attrs[id(attrs)][0]
