"""A kernel as graph-level functions see it."""

from __future__ import annotations

from rx.arith.builders import cast
from rx.arith.nodes import Call, Var
from rx.core._struct_info import (
    OBJECT,
    VOID,
    FuncStructInfo,
    PrimStructInfo,
    StructInfo,
    TensorStructInfo,
)
from rx.ir import HANDLE, INT64, PrimType, post_order
from rx.tir import AssertStmt, BufferStore, PrimFunc, SBlock, statements_in


def kernel_signature(kernel: PrimFunc) -> FuncStructInfo:
    def describe(param: Var) -> StructInfo:
        if param in kernel.buffer_map:
            buffer = kernel.buffer_map[param]
            return TensorStructInfo([cast(INT64, d) for d in buffer.shape], buffer.dtype)
        return OBJECT if param.dtype == HANDLE else PrimStructInfo(param.dtype)

    returns = kernel.ret_type.dtype if isinstance(kernel.ret_type, PrimType) else ""
    ret = PrimStructInfo(returns) if returns else VOID
    return FuncStructInfo(list(map(describe, kernel.params)), ret, _is_pure(kernel))


def _is_pure(kernel: PrimFunc) -> bool:
    visible = {buffer._identity() for buffer in kernel.buffer_map.values()}
    for stmt in statements_in(kernel.body):
        for view in stmt.match_buffers if isinstance(stmt, SBlock) else ():
            if view.source.buffer._identity() in visible:
                visible.add(view.buffer._identity())
        if isinstance(stmt, BufferStore) and stmt.buffer._identity() in visible:
            return False
        if isinstance(stmt, AssertStmt):
            return False
    calls = (node for node in post_order(kernel.body) if isinstance(node, Call))
    return all(call.op._attrs.get("FPurity", True) for call in calls)
