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
from rx.tir import AssertStmt, BufferStore, PrimFunc, statements_in
from rx.tir.analysis import written_parameters


def kernel_signature(kernel: PrimFunc) -> FuncStructInfo:
    def describe(param: Var) -> StructInfo:
        if param in kernel.buffer_map:
            buffer = kernel.buffer_map[param].of_scalars
            return TensorStructInfo([cast(INT64, d) for d in buffer.shape], buffer.dtype)
        return OBJECT if param.dtype == HANDLE else PrimStructInfo(param.dtype)

    returns = kernel.ret_type.dtype if isinstance(kernel.ret_type, PrimType) else ""
    ret = PrimStructInfo(returns) if returns else VOID
    return FuncStructInfo(list(map(describe, kernel.params)), ret, _is_pure(kernel))


def _is_pure(kernel: PrimFunc) -> bool:
    arrays = {buffer.data._atom for buffer in kernel.buffer_map.values()}
    stores = (stmt for stmt in statements_in(kernel.body) if type(stmt) is BufferStore)
    if any(store.buffer.data._atom in arrays for store in stores):  # As nearly all kernels do.
        return False
    return not written_parameters(kernel) and not any(
        isinstance(node, AssertStmt)
        or (isinstance(node, Call) and node.op.get_attr("FPurity") is False)
        for node in post_order(kernel.body)
    )
