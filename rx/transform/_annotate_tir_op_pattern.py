"""Classifying kernels by how their output depends on their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.arith import variables_in
from rx.arith.nodes import Add, Cast, IntImm, Mul, PrimExpr, Var
from rx.ir import IRModule, children, post_order, structural_equal
from rx.ir.transform import Pass, PassContext, PassInfo, makes_pass
from rx.op import Fusion
from rx.tir import BufferLoad, BufferStore, IterVar, PrimFunc, SBlock, Stmt
from rx.transform._pass import StandardModulePass


@makes_pass
def AnnotateTIROpPattern() -> Pass:
    """Give each kernel the attribute "op_pattern" that `FuseOps` reads, unless it has one."""
    return StandardModulePass(_annotate, PassInfo(0, "AnnotateTIROpPattern"))


def _annotate(mod: IRModule, context: PassContext) -> IRModule:
    for name, func in list(mod.by_name.items()):
        if isinstance(func, PrimFunc) and "op_pattern" not in func.attrs:
            mod[name] = func.with_attr("op_pattern", int(_kernel_kind(func)))
    return mod


def _kernel_kind(kernel: PrimFunc) -> Fusion:
    visible = {buffer._identity() for buffer in kernel.buffer_map.values()}
    leaves = _outermost_work(kernel.body)
    if not leaves or not all(isinstance(leaf, SBlock) for leaf in leaves):
        return Fusion.OPAQUE
    kind = Fusion.ELEMENTWISE
    for block in leaves:
        own = _block_kind(block)
        is_output = any(region.buffer._identity() in visible for region in block.writes)
        # A reduction that is spread over the output again, as in softmax, can take an epilogue.
        if kind is Fusion.REDUCTION and is_output and own <= Fusion.INJECTIVE:
            own = Fusion.TAKES_EPILOGUE
        kind = max(kind, own)
    return kind


def _outermost_work(body: Stmt) -> list[Any]:
    """The blocks just under the root block, and the stores that are in none of them, in order."""

    def is_work(node: object) -> bool:
        return isinstance(node, BufferStore) or (
            isinstance(node, SBlock) and node.name_hint != "root"
        )

    def below(node: Any) -> list[Any]:
        return [] if is_work(node) else [c for c in children(node) if isinstance(c, Stmt)]

    return list(filter(is_work, post_order(body, below)))


def _block_kind(block: SBlock) -> Fusion:
    nodes = list(post_order(block.body))
    stores = [node for node in nodes if isinstance(node, BufferStore)]
    loads = [node for node in nodes if isinstance(node, BufferLoad)]
    if not stores or not all(_same_indices(store.indices, stores[0].indices) for store in stores):
        return Fusion.OPAQUE
    kinds = {_access_kind(stores[0], load) for load in loads}
    if kinds <= {Fusion.ELEMENTWISE, Fusion.BROADCAST}:
        # One operand of the output's own shape makes the block elementwise.
        return min(kinds, default=Fusion.ELEMENTWISE)
    if Fusion.OPAQUE not in kinds:
        return Fusion.INJECTIVE
    reduced = {axis.var for axis in block.iter_vars if axis.iter_type == IterVar.CommReduce}
    if not reduced:
        return Fusion.OPAQUE
    compound = (i for load in loads for i in load.indices if not isinstance(i, Var))
    has_window = any(not reduced.isdisjoint(variables_in(index)) for index in compound)
    return Fusion.TAKES_EPILOGUE if has_window or _is_contraction(block.body) else Fusion.REDUCTION


def _same_indices(a: Sequence[PrimExpr], b: Sequence[PrimExpr]) -> bool:
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


def _access_kind(store: BufferStore, load: BufferLoad) -> Fusion:
    written = store.indices
    if _same_indices(written, load.indices):
        return Fusion.ELEMENTWISE
    if load.buffer is store.buffer and not structural_equal(written, load.indices):
        return Fusion.OPAQUE  # A scan: one element needs another.
    varying = [
        index
        for index, extent in zip(load.indices, load.buffer.shape, strict=True)
        if not (_is_constant(extent, 1) and _is_constant(index, 0))
    ]
    positions = [next((k for k, w in enumerate(written) if w is index), -1) for index in varying]
    if -1 not in positions and positions == sorted(positions):
        return Fusion.BROADCAST
    if _all_variables(written) and _index_variables(load) <= set(written):
        return Fusion.INJECTIVE
    return Fusion.OPAQUE


def _is_constant(expr: PrimExpr, value: int) -> bool:
    return isinstance(expr, IntImm) and expr.value == value


def _all_variables(indices: Sequence[PrimExpr]) -> bool:
    return all(isinstance(index, Var) for index in indices)


def _index_variables(load: BufferLoad) -> set[PrimExpr]:
    """The variables that choose the element. A gather has its index buffer's among them."""
    return {var for index in load.indices for var in variables_in(index)}


def _uncast(expr: PrimExpr) -> PrimExpr:
    while isinstance(expr, Cast):
        expr = expr.value
    return expr


def _is_contraction(body: Stmt) -> bool:
    """Whether it is `c[...] += a[...] * b[...]`, where each operand serves many outputs."""
    if not isinstance(body, BufferStore) or not _all_variables(body.indices):
        return False
    total = _uncast(body.value)
    if not isinstance(total, Add) or not isinstance(product := _uncast(total.b), Mul):
        return False
    partial, *factors = map(_uncast, (total.a, product.a, product.b))
    return (
        isinstance(partial, BufferLoad)
        and partial.buffer is body.buffer
        and _same_indices(partial.indices, body.indices)
        and all(
            isinstance(factor, BufferLoad) and not set(body.indices) <= _index_variables(factor)
            for factor in factors
        )
    )
