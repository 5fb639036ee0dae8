"""The intrinsics by which the threads of a block work together."""

from __future__ import annotations

from collections.abc import Callable

from rx.arith.builders import condition, convert, intrinsic
from rx.arith.nodes import Call, PrimExpr, ScalarLike
from rx.ir import BOOL, HANDLE, VOID, Node, declare_op
from rx.tir._stmt import DIRECTIONS, Evaluate, For, Stmt, statements_in

__all__ = [
    "tvm_storage_sync",
    "tvm_thread_allreduce",
    "tvm_thread_invariant",
    "tvm_warp_activemask",
    "tvm_warp_shuffle",
    "tvm_warp_shuffle_down",
    "tvm_warp_shuffle_up",
    "tvm_warp_shuffle_xor",
]

BARRIER, ALL_REDUCE = "tirx.tvm_storage_sync", "tirx.tvm_thread_allreduce"
INVARIANT = "tirx.tvm_thread_invariant"
BARRIER_SCOPES = "shared", "shared.dyn", "warp"  # With each, a whole block waits.
# Of a plain loop that runs virtual threads in turn: their tag, and the buffers they may race on.
TURNS = "virtual_threads"

for _name in __all__:
    declare_op(f"tirx.{_name}").set_attr("FPurity", f"tirx.{_name}" == INVARIANT)


def tvm_storage_sync(
    storage_scope: str, is_load: ScalarLike = False, num_blocks: ScalarLike = -1
) -> PrimExpr:
    """A barrier: no thread of the block goes on until all have come here."""
    return intrinsic("tvm_storage_sync", VOID, storage_scope, is_load, num_blocks)


def tvm_thread_allreduce(*freduce_args: ScalarLike) -> PrimExpr:
    """Combine values across threads, by the reducer of the "reduce_scope" attribute around it.

    The arguments are a count, that many values, the condition on which a thread contributes,
    that many elements for the results, and the variables of the threads to combine over.
    """
    return intrinsic("tvm_thread_allreduce", HANDLE, *freduce_args)


def tvm_thread_invariant(cond: ScalarLike) -> PrimExpr:
    """The condition, with a promise that it is the same in every thread."""
    return intrinsic("tvm_thread_invariant", BOOL, condition(cond))


def tvm_warp_activemask() -> PrimExpr:
    """The running threads of the warp, as bits."""
    return intrinsic("tvm_warp_activemask", "uint32")


def _shuffle(name: str) -> Callable[..., PrimExpr]:
    def shuffle(mask: int, value: ScalarLike, lane: int, width: int, warp_size: int) -> PrimExpr:
        """The value that another thread of the warp has."""
        return intrinsic(name, convert(value).dtype, mask, value, lane, width, warp_size)

    shuffle.__name__ = shuffle.__qualname__ = name
    return shuffle


tvm_warp_shuffle, tvm_warp_shuffle_down, tvm_warp_shuffle_up, tvm_warp_shuffle_xor = (
    _shuffle(f"tvm_warp_shuffle{way}") for way in ("", "_down", "_up", "_xor")
)


def tag_of(stmt: Node) -> str:
    """The tag of a loop over blocks, threads or virtual threads."""
    return (isinstance(stmt, For) and stmt.thread_binding) or ""


def thread_of(stmt: Node) -> str:
    """The tag of a loop over the threads of a block, such as "threadIdx.x"."""
    return tag if (tag := tag_of(stmt)).startswith("threadIdx") else ""


def is_virtual(stmt: Node) -> bool:
    """Whether a statement is a loop over virtual threads, which one real thread runs in turn."""
    return tag_of(stmt) not in ("", *DIRECTIONS)


def called_by(stmt: Node) -> str:
    """The name of the intrinsic that a statement calls for its effect, if it does."""
    call = stmt.value if isinstance(stmt, Evaluate) else None
    return call.op.name if isinstance(call, Call) else ""


def barrier() -> Stmt:
    return Evaluate(tvm_storage_sync("shared"))


def has_barrier(stmt: Stmt) -> bool:
    return any(called_by(part) == BARRIER for part in statements_in(stmt))
