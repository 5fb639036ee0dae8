"""From tensor expressions to a kernel: one loop nest for each operation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from rx.arith import BINARY, builders, substitute, variables_in
from rx.arith.nodes import (
    GE,
    GT,
    BinaryOpExpr,
    Call,
    Cast,
    IntImm,
    Let,
    PrimExpr,
    Range,
    Select,
    Var,
)
from rx.ir import HANDLE, ArgumentError, DataType, KindError, Node, nodes_in, post_order, rewrite
from rx.te._operation import (
    ComputeOp,
    ExternOp,
    Operation,
    PlaceholderOp,
    Tensor,
    compute,
    operations_behind,
)
from rx.te._scan import ScanOp
from rx.tir import (
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    ForKind,
    IfThenElse,
    IterVar,
    PrimFunc,
    Reduce,
    SBlock,
    SBlockRealize,
    Stmt,
    assigned,
    infer_regions,
    over_axes,
    stmt_seq,
)

__all__ = ["create_prim_func"]

_LAYOUT_FREE = "layout_free_placeholders"  # Inputs whose layout a tuner may choose.
# As in TVM, comparisons in a formula are turned to point one way.
_MIRRORED: dict[type, Callable[[Any, Any], PrimExpr]] = {GT: builders.less, GE: builders.less_equal}


def create_prim_func(
    ops: Sequence[Tensor | Var], index_dtype_override: str | None = None
) -> PrimFunc:
    """The kernel with the given inputs, outputs and scalars as its parameters.

    Tensors that are computed on the way, but are not listed, become temporary buffers.
    """
    ops = list(ops) if isinstance(ops, (list, tuple)) else [ops]  # type: ignore[list-item]
    for arg in ops:
        if not isinstance(arg, (Tensor, Var)):
            raise KindError(f"a kernel's parameter must be a te.Tensor or a Var, not `{arg}`")
    if len(set(map(id, ops))) < len(ops):
        raise ArgumentError("a tensor or variable is listed twice")
    writer = KernelWriter([arg for arg in ops if isinstance(arg, Tensor)], index_dtype_override)
    return writer.kernel(ops).with_attr("global_symbol", "main")


class KernelWriter:
    """Writes the loops that compute some tensors, with buffers and variables of its own.

    `free` then has the kernel's variable for each one that the formulas did not define.
    """

    def __init__(self, tensors: Sequence[Tensor], index_dtype: str | None) -> None:
        self.free: dict[Var, Var] = {}
        self._index_dtype = DataType(index_dtype) if index_dtype else None
        self._renamed: dict[Any, Any] = {}
        self._block_names: Counter[str] = Counter()
        self._inner_buffers: list[Buffer] = []
        self._tensor_data: set[Var] = set()
        self.operations = operations_behind(tensors)
        for op in self.operations:
            for tensor in op.outputs:
                self._define_buffer(tensor)
        writers: dict[type, Any] = {
            ComputeOp: self._compute,
            ExternOp: self._extern,
            ScanOp: self._scan,
        }
        self._nests = [writers[type(op)](op) for op in self.operations if type(op) in writers]

    def kernel(self, params: Sequence[Tensor | Var], checks: Sequence[Stmt] = ()) -> PrimFunc:
        """The kernel with these parameters. It starts with `checks`, which are `translated`."""
        listed = set(params)
        cells = (step for op in self.operations if isinstance(op, ScanOp) for step in op.cell)
        temporaries = [
            t for op in (*self.operations, *cells) for t in op.outputs if t not in listed
        ]
        for tensor in temporaries:
            if isinstance(tensor.op, PlaceholderOp):
                raise ArgumentError(f"the placeholder `{tensor.name}` is read, but is not listed")
        body = stmt_seq(*checks, *self._nests)
        buffers = [*(self._renamed[tensor] for tensor in temporaries), *self._inner_buffers]
        if buffers or not isinstance(body, SBlockRealize) or body.iter_values:
            body = SBlockRealize([], True, SBlock([], [], [], "root", body, None, buffers))
        handles = {p: Var(f"var_{p.name}", HANDLE) for p in params if isinstance(p, Tensor)}
        named = {tensor for op in self.operations for tensor in op.attrs.get(_LAYOUT_FREE, ())}
        free = [position for position, param in enumerate(params) if param in named]
        return PrimFunc(
            [handles[p] if isinstance(p, Tensor) else self.translated(p) for p in params],
            body,
            buffer_map={handle: self._renamed[tensor] for tensor, handle in handles.items()},
            attrs={"tirx.noalias": True} | ({"layout_free_buffers": free} if free else {}),
        )

    def _define_buffer(self, tensor: Tensor) -> None:
        for var in (var for dim in tensor.shape for var in variables_in(dim)):
            if var not in self.free:
                self.free[var] = type(var)(var.name, self._index_dtype or var.dtype)
        buffer = Buffer(list(map(self._extent, tensor.shape)), tensor.dtype, tensor.name)
        self._renamed |= {tensor: buffer, tensor.data: buffer.data}
        self._tensor_data.add(tensor.data)

    def _extent(self, expr: PrimExpr) -> PrimExpr:
        return builders.cast(self._index_dtype or expr.dtype, self.translated(expr))

    def translated(self, node: Node) -> Any:
        """An expression or statement in terms of the kernel's buffers and variables."""
        return node if isinstance(node, IntImm) else rewrite(node, self._translate)

    def _translate(self, old: Any, new: Any) -> Any:
        if old._is_variable:
            if old in self._renamed or not isinstance(old, Var):
                return self._renamed.get(old, new)
            if old not in self.free:
                self.free[old] = type(old)(old.name, old.type_annotation)
            return self.free[old]
        if isinstance(old, Let):
            self.free.pop(old.var, None)
        # Indices may have become wider, so whatever is built on them is typed again.
        if isinstance(new, BinaryOpExpr):
            if type(new) in _MIRRORED:
                return _MIRRORED[type(new)](new.b, new.a)
            return BINARY[type(new)][0](new.a, new.b)
        if isinstance(new, Cast):
            return builders.cast(new.dtype, new.value)
        if isinstance(new, Select):
            return Select(new.condition, new.true_value, new.false_value)
        if isinstance(new, Call):
            dtypes = (arg.dtype for arg in old.args)
            return new._replace(args=tuple(map(builders.cast, dtypes, new.args)))
        if isinstance(new, BufferLoad) and self._index_dtype:
            widened = (self._extent(i) if isinstance(i, IntImm) else i for i in new.indices)
            return BufferLoad(new.buffer, list(widened))
        return new

    def _block(
        self,
        name: str,
        op: Operation,
        axes: Sequence[IterVar],
        values: Sequence[PrimExpr],
        body: Stmt,
        init: Stmt | None = None,
    ) -> Stmt:
        uses = self._block_names[name]
        self._block_names[name] += 1
        name = f"{name}_{uses}" if uses else name
        reads, writes = infer_regions(body, init)
        hints = {key: value for key, value in op.attrs.items() if key != _LAYOUT_FREE}
        block = SBlock(axes, reads, writes, name, body, init, annotations=hints)
        return SBlockRealize(values, True, block)

    def _extern(self, op: ExternOp) -> Stmt:
        self._define_locals(op.body)
        body = self.translated(op.body)
        is_root = isinstance(body, SBlockRealize) and body.block.name_hint == "root"
        if not is_root or body.block.match_buffers:
            return self._block(op.name, op, [], [], body)
        self._inner_buffers += body.block.alloc_buffers  # Of a whole kernel, which joins this one.
        return body.block.body  # type: ignore[no-any-return]

    def _define_locals(self, root: Node) -> None:
        for node in post_order(root):
            for binder in nodes_in([getattr(node, field) for field in node._binders]):
                own = binder.data if isinstance(binder, Buffer) else binder
                if isinstance(own, Var) and own not in self._tensor_data:
                    self._renamed[own] = Var(own.name, own.type_annotation)

    def _scan(self, op: ScanOp) -> Stmt:
        for tensor in (*op.state_placeholder, *(t for step in op.cell for t in step.outputs)):
            if tensor in self._renamed:
                raise ArgumentError(
                    f"`{tensor.name}` belongs to `{op.name}`, but is used outside it"
                )
            self._define_buffer(tensor)
        starts, updates = [], []
        for result, state, init, update in zip(
            op.outputs, op.state_placeholder, op.init, op.update, strict=True
        ):
            rows = builders.minimum(init.shape[0], result.shape[0])
            starts.append(
                compute((rows, *init.shape[1:]), init, f"{result.name}_init", attrs=op.attrs)
            )
            updates.append(compute(update.shape, update, f"{result.name}_update", attrs=op.attrs))
            self._renamed |= dict.fromkeys((state, starts[-1], updates[-1]), self._renamed[result])
        start, steps = map(self._extent, (op.scan_axis.dom.min, op.scan_axis.dom.extent))
        time = IterVar(Range.from_min_extent(start, steps), "t", IterVar.DataPar)
        first = [self._compute(tensor.op) for tensor in starts]
        cell = [self._compute(step, time) for step in (*op.cell, *(u.op for u in updates))]
        return stmt_seq(*first, For(time.var, start, steps, ForKind.SERIAL, stmt_seq(*cell)))

    def _compute(self, op: ComputeOp, time: IterVar | None = None) -> Stmt:
        """time: A loop around the nest, which takes the place of the first one."""
        loops: list[IterVar] = []
        for axis in (*op.axis, *op.reduce_axis):
            dom = Range.from_min_extent(self._extent(axis.dom.min), self._extent(axis.dom.extent))
            loops.append(
                time
                if time is not None and not loops
                else IterVar(dom, axis.var.name, axis.iter_type)
            )
            self._renamed[axis.var] = loops[-1].var
        if isinstance(op.body[0], Reduce):
            nest = self._reduction(op, op.body[0], loops)
        else:
            outputs = zip(op.outputs, op.body, strict=True)
            nest = stmt_seq(*(self._assignment(op, *output, loops) for output in outputs))
        return over_axes(loops[time is not None :], nest)

    def _block_axes(
        self, op: ComputeOp, loops: Sequence[IterVar]
    ) -> tuple[list[IterVar], list[PrimExpr]]:
        """New axes for a block, which formulas now refer to, and the values that they take."""
        if not loops:  # A block without axes would be opaque.
            unit = Range(builders.const(1, self._index_dtype))
            return [IterVar(unit, "vi", IterVar.DataPar)], [unit.min]
        axes = [IterVar(loop.dom, f"v_{loop.var.name}", loop.iter_type) for loop in loops]
        for original, axis in zip((*op.axis, *op.reduce_axis), axes, strict=True):
            self._renamed[original.var] = axis.var
        return axes, [loop.var for loop in loops]

    def _store(self, op: ComputeOp, output: Tensor, value: PrimExpr) -> BufferStore:
        indices = [self._renamed[axis.var] for axis in op.axis]
        return BufferStore(self._renamed[output], value, indices)

    def _assignment(
        self, op: ComputeOp, output: Tensor, formula: PrimExpr, loops: Sequence[IterVar]
    ) -> Stmt:
        axes, values = self._block_axes(op, loops)
        store = self._store(op, output, self.translated(formula))
        return self._block(output.name, op, axes, values, store)

    def _reduction(self, op: ComputeOp, reduce: Reduce, loops: Sequence[IterVar]) -> Stmt:
        combiner = reduce.combiner
        results = [formula.value_index for formula in op.body if isinstance(formula, Reduce)]
        if results != list(range(len(reduce.source))):
            raise ArgumentError(f"`{op.name}` must return all of its reducer's results, in order")
        axes, values = self._block_axes(op, loops)
        starts = map(self.translated, reduce.init or combiner.identity_element)
        init = [self._store(op, *pair) for pair in zip(op.outputs, starts, strict=True)]
        operands = [BufferLoad(store.buffer, store.indices) for store in init]
        operands += map(self.translated, reduce.source)
        given = dict(zip(combiner.lhs + combiner.rhs, operands, strict=True))
        for result in combiner.result:
            given |= {v: self.translated(v) for v in variables_in(result) if v not in given}
        updates = [substitute(result, given) for result in combiner.result]
        body = assigned(operands[: len(updates)], updates)
        if not (isinstance(reduce.condition, IntImm) and reduce.condition.value):
            body = IfThenElse(self.translated(reduce.condition), body)
        if not op.reduce_axis:
            return self._block(op.name, op, axes, values, stmt_seq(*init, body))
        return self._block(op.name, op, axes, values, body, stmt_seq(*init))
