"""`tvm.build`, `tvm.lower`, and those of TVM's steps over kernels that rx has no use for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rx import analysis, backend, tir
from rx.arith import substitute
from rx.ir import ArgumentError, IRModule, Target, UnsupportedError
from rx.ir.transform import Pass, Sequential
from rx.tir import Bind, For, IterVar, PrimFunc, SBlockRealize, SeqStmt, Stmt, stmt_seq


def build(
    mod: Any,
    target: Any = None,
    *args: Any,
    target_host: Any = None,
    name: str | None = None,
    **options: Any,
) -> backend.Executable:
    """`rx.build`, but a module of nothing but kernels runs on a CPU as it is written.

    Programs for TVM time such a build as the baseline that their schedules improve on.
    `name` is for a lone kernel, since the functions of a module have their own.
    """
    module = _as_module(mod, name)
    functions = module.by_name if isinstance(module, IRModule) else {}
    if functions and all(isinstance(function, PrimFunc) for function in functions.values()):
        marked = {key: f.with_attr("tirx.is_scheduled", True) for key, f in functions.items()}
        mod = IRModule(marked, module.attrs, module.global_infos)
    if target_host is not None:
        target = Target(target or Target.current() or target_host, target_host)
    if "pipeline" in options:
        options["tir_pipeline"] = options.pop("pipeline")
    return backend.build(mod, target, *args, **options)


def lower(inp: Any, args: Any = None, name: str | None = None, simple_mode: bool = False) -> Any:
    """The kernels as plain loops over flat buffers, whatever `simple_mode` says."""
    if args is not None or not isinstance(inp, (PrimFunc, IRModule)):
        raise ArgumentError("`lower` takes a kernel or a module alone", "use `te.create_prim_func`")
    steps = [tir.transform.FlattenBuffer(), tir.transform.Simplify()]
    return Sequential(steps)(_as_module(inp, name))


def _as_module(mod: Any, name: str | None) -> Any:
    if not isinstance(mod, PrimFunc):
        return mod
    return IRModule.from_expr(mod.with_attr("global_symbol", name) if name else mod)


def estimate_tir_flops(stmt_or_mod: Stmt | IRModule) -> float:
    """How many operations on floats a statement does, or all the kernels of a module."""
    is_module = isinstance(stmt_or_mod, IRModule)
    functions = stmt_or_mod.by_name.values() if is_module else [PrimFunc([], stmt_or_mod)]  # type: ignore[union-attr, arg-type]
    total = 0.0
    for kernel in (function for function in functions if isinstance(function, PrimFunc)):
        work = analysis.work_of_kernel(kernel)
        flops = kernel.attrs.get("estimated_flops", work and work.flops)
        if not isinstance(flops, (int, float)):
            raise UnsupportedError("the work depends on sizes or data", "`specialize` the kernel")
        total += flops
    return total


def LowerInitBlock() -> Pass:
    """Put each `T.init` in its block's body, under the condition that the reduction starts."""

    def lowered(func: PrimFunc, *_: object) -> PrimFunc:
        kernel = tir.analysis.Kernel(func)

        def check(realize: SBlockRealize) -> None:
            if realize.block.init is not None and not (
                all(
                    isinstance(x.dom.extent, tir.IntImm) and x.dom.extent for x in _reduced(realize)
                )
                and tir.analysis.reduces_in_full(kernel, realize)
            ):
                raise UnsupportedError(
                    f"the block {realize.block.name_hint!r} may skip its first step, and so `init`",
                    "use `LowerOpaqueBlock`, or `decompose_reduction`",
                )

        return func.with_body(
            tir.stmt_functor.ir_transform(func.body, check, _without_init, ["BlockRealize"])
        )

    return tir.transform.prim_func_pass(lowered, 0, "LowerInitBlock")  # type: ignore[no-any-return]


def _reduced(realize: SBlockRealize) -> list[IterVar]:
    return [axis for axis in realize.block.iter_vars if axis.iter_type == IterVar.CommReduce]


def _without_init(realize: SBlockRealize) -> Stmt:
    if (block := realize.block).init is None:
        return realize
    start = tir.guarded([axis.var == axis.dom.min for axis in _reduced(realize)], block.init)
    return realize._replace(block=block._replace(init=None, body=stmt_seq(start, block.body)))


def ConvertBlocksToOpaque() -> Pass:
    """Replace the axes of blocks by their values. An axis that is read from memory stays."""

    def opaque(realize: SBlockRealize) -> Stmt:
        block = realize.block
        if block.init is not None:
            raise ArgumentError(
                f"the block {block.name_hint!r} has an `init`", "apply `LowerInitBlock` first"
            )
        if not tir.is_stable(*realize.iter_values):
            return realize
        values = dict(zip((axis.var for axis in block.iter_vars), realize.iter_values, strict=True))
        return realize._replace(
            iter_values=(), block=substitute(block._replace(iter_vars=()), values)
        )

    return _rewriting("ConvertBlocksToOpaque", opaque, "BlockRealize")


def ConvertSSA() -> Pass:
    """Give each loop, block and binding variables of its own."""

    def renewed(stmt: Any) -> Any:
        if isinstance(stmt, For):
            var = stmt.loop_var._replace()
            return stmt._replace(loop_var=var, body=substitute(stmt.body, {stmt.loop_var: var}))
        if not isinstance(stmt, SeqStmt):
            return tir.renew_defs(stmt)
        rest: tuple[Stmt, ...] = ()
        for part in reversed(tir.stmt_list(stmt)):
            if isinstance(part, Bind):
                var = part.var._replace()
                rest = substitute(SeqStmt(rest), {part.var: var}).seq
                part = part._replace(var=var)
            rest = part, *rest
        return stmt_seq(*rest)

    return _rewriting("ConvertSSA", renewed, "For", "Block", "SeqStmt")


def _rewriting(name: str, change: Callable[[Any], Stmt], *kinds: str) -> Pass:
    def run(func: PrimFunc, *_: object) -> PrimFunc:
        return func.with_body(tir.stmt_functor.ir_transform(func.body, None, change, kinds))

    return tir.transform.prim_func_pass(run, 0, name)  # type: ignore[no-any-return]
