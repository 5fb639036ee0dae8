"""Intrinsics of TVM's own runtime and of tensor cores.

A kernel that has them can be built, printed, parsed and changed, but rx refuses to run it.
"""

from __future__ import annotations

from collections.abc import Callable

from rx.arith.builders import intrinsic
from rx.arith.nodes import PrimExpr, ScalarLike
from rx.ir import ArgumentError, count, declare_op

# The dtype of each, and its number of arguments if that is fixed.
_SIGNATURES: dict[str, tuple[str, int | None]] = {
    "TVMBackendAllocWorkspace": ("handle", 5),
    "TVMBackendFreeWorkspace": ("int32", 3),
    "lookup_param": ("handle", 1),
    "tvm_bmma_sync": ("void", 8),
    "tvm_fill_fragment": ("void", 6),
    "tvm_load_matrix_sync": ("void", 8),
    "tvm_mma_sync": ("void", 8),
    "tvm_stack_alloca": ("handle", 2),
    "tvm_store_matrix_sync": ("void", 8),
    "tvm_struct_set": ("void", 4),
    "tvm_throw_last_error": ("void", 0),
    "tvm_tuple": ("handle", None),
}

__all__ = ["tvm_struct_get"]
__all__ += _SIGNATURES

for _name in __all__:
    declare_op(f"tirx.{_name}").set_attr("FPurity", False)


def _constructor(name: str, dtype: str, arity: int | None) -> Callable[..., PrimExpr]:
    def build(*args: ScalarLike) -> PrimExpr:
        """An intrinsic that only TVM can run."""
        if arity is not None and arity != len(args):
            raise ArgumentError(f"`{name}` takes {count(arity, 'argument')}, but got {len(args)}")
        return intrinsic(name, dtype, *args)

    build.__name__ = build.__qualname__ = name
    return build


globals().update({name: _constructor(name, *signature) for name, signature in _SIGNATURES.items()})


def tvm_struct_get(arr: PrimExpr, index: ScalarLike, field: ScalarLike, dtype: str) -> PrimExpr:
    """A field of one of TVM's structures, which only TVM can read."""
    return intrinsic("tvm_struct_get", dtype, arr, index, field)
