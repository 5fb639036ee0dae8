"""Calls of what lies outside a kernel: other kernels, registered functions and native code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rx.arith.builders import convert, intrinsic
from rx.arith.nodes import Call, PrimExpr, ScalarLike, StringImm
from rx.ir import (
    INT32,
    ArgumentError,
    DataType,
    GlobalVar,
    KindError,
    Span,
    as_text,
    count,
    declare_op,
)
from rx.tir._buffer import Buffer, BufferRegion
from rx.tir.pointers import region_argument

__all__ = [
    "KernelCall",
    "call_extern",
    "call_llvm_intrin",
    "call_llvm_pure_intrin",
    "call_packed",
    "call_pure_extern",
    "call_tir",
    "llvm_lookup_intrinsic_id",
    "tvm_struct_get",
]


C_CALLS = ("tirx.call_extern", "tirx.call_pure_extern")
LLVM_CALLS = ("tirx.call_llvm_intrin", "tirx.call_llvm_pure_intrin")
NATIVE_CALLS = (*C_CALLS, *LLVM_CALLS)

for _name in (*NATIVE_CALLS, "tirx.tvm_call_packed", "tirx.call_tir"):
    declare_op(_name).set_attr("FPurity", "pure" in _name)


class KernelCall(Call):
    """A call of another kernel of the module, whose arrays are pointers, buffers or regions."""

    __slots__ = ("callee",)
    callee: GlobalVar

    def __init__(self, callee: GlobalVar, args: Sequence[Any], span: Span | None = None) -> None:
        if not isinstance(callee, GlobalVar):
            raise KindError(
                f"a kernel is called by its GlobalVar, not by a {type(callee).__name__}"
            )
        result = getattr(callee.struct_info_, "ret", None)
        self._init(
            dtype=DataType(getattr(result, "dtype", "")),
            op=declare_op("tirx.call_tir"),
            args=tuple(
                region_argument(arg) if isinstance(arg, (Buffer, BufferRegion)) else convert(arg)
                for arg in args
            ),
            callee=callee,
            span=span,
        )


def call_tir(global_var: GlobalVar, *args: Any) -> PrimExpr:
    """A call of another kernel of the module. A script writes `Module.name(...)`."""
    return KernelCall(global_var, args)


def call_packed(*args: Any) -> PrimExpr:
    """A call of the registered function that the first argument names.

    A buffer is passed as its `data`, and the function receives it as a tensor.
    """
    return intrinsic("tvm_call_packed", INT32, *(getattr(arg, "data", arg) for arg in args))


def _native(kind: str, dtype: str, name: Any, args: Sequence[Any]) -> PrimExpr:
    name = name.value if isinstance(name, StringImm) else as_text(name, "a function's name")
    args = [arg.access_ptr("rw") if isinstance(arg, Buffer) else arg for arg in args]
    return intrinsic(kind, dtype, llvm_lookup_intrinsic_id(name) if "llvm" in kind else name, *args)


def call_extern(dtype: str, func_name: str, *args: ScalarLike) -> PrimExpr:
    """A call of a C function, which only a built kernel can make."""
    return _native("call_extern", dtype, func_name, args)


def call_pure_extern(dtype: str, func_name: str, *args: ScalarLike) -> PrimExpr:
    """`call_extern`, of a function that has no effects."""
    return _native("call_pure_extern", dtype, func_name, args)


def call_llvm_intrin(dtype: str, name: str, *args: ScalarLike) -> PrimExpr:
    """A call of an intrinsic such as "llvm.prefetch", which only a built kernel can make."""
    return _native("call_llvm_intrin", dtype, name, args)


def call_llvm_pure_intrin(dtype: str, name: str, *args: ScalarLike) -> PrimExpr:
    """`call_llvm_intrin`, of an intrinsic that has no effects."""
    return _native("call_llvm_pure_intrin", dtype, name, args)


def llvm_lookup_intrinsic_id(name: str) -> str:
    """What stands for an intrinsic of LLVM's in a call. In rx that is its name."""
    if not name.startswith("llvm."):
        raise ArgumentError(f'the names of LLVM\'s intrinsics start with "llvm.", unlike {name!r}')
    return name


# Intrinsics of TVM's own runtime and of tensor cores, with the dtype of each and its number of
# arguments if that is fixed. rx builds, prints, parses and changes them, but refuses to run them.
_SIGNATURES: dict[str, tuple[str, int | None]] = {
    "TVMBackendAllocWorkspace": ("handle", 5),
    "TVMBackendFreeWorkspace": ("int32", 3),
    "end_profile_intrinsic": ("handle", 1),
    "lookup_param": ("handle", 1),
    "start_profile_intrinsic": ("handle", 1),
    "tvm_bmma_sync": ("void", 8),
    "tvm_call_cpacked_lowered": ("int32", None),
    "tvm_call_packed_lowered": ("int32", None),
    "tvm_fill_fragment": ("void", 6),
    "tvm_load_matrix_sync": ("void", 8),
    "tvm_mma_sync": ("void", 8),
    "tvm_stack_alloca": ("handle", 2),
    "tvm_store_matrix_sync": ("void", 8),
    "tvm_struct_set": ("void", 4),
    "tvm_throw_last_error": ("void", 0),
    "tvm_tuple": ("handle", None),
}

__all__ += _SIGNATURES

for _name in (*_SIGNATURES, "tvm_struct_get"):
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
