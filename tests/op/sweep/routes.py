"""The ways to get a result from a module. Each gives a list of results, or raises."""

from functools import lru_cache

import rx


class NotExported(Exception):
    pass


class ModelFailed(Exception):
    """ONNX Runtime loaded a model, and stopped while running it."""


def operators_in(module):
    """The operators that a module calls, other than those that call kernels."""
    values = (b.value for block in module["main"].body.blocks for b in block.bindings)
    calls = (v.op for v in values if isinstance(v, rx.Call) and isinstance(v.op, rx.ir.Op))
    return {callee.name for callee in calls} - {"relax.call_tir"}


@lru_cache(1)
def lower(module):
    return rx.transform.LegalizeOps()(module)


def run(module, operands):
    yield rx.run(module, *operands)


def lowered(module, operands):
    yield rx.run(lower(module), *operands)


def built(module, operands):
    executable = rx.build(module, "llvm")
    yield rx.VirtualMachine(executable, rx.cpu())["main"](*operands)
    # By default products stay on BLAS and reshapes stay views, but their kernels compile too.
    stays = operators_in(executable.ir_module) & operators_in(module)
    if stays and not operators_in(kernels := lower(module)):
        yield rx.VirtualMachine(rx.build(kernels, "llvm"), rx.cpu())["main"](*operands)


def exported(module, operands):
    from support.onnx_runtime import run_exported

    try:
        results = run_exported(module, *operands)
    except rx.UnsupportedError as error:
        raise NotExported from error
    except Exception as error:
        if "while running" in str(error):
            raise ModelFailed(error) from None
        raise
    sinfo = module["main"].ret_struct_info
    described = sinfo.fields if isinstance(sinfo, rx.TupleStructInfo) else [sinfo]
    yield [
        x.astype(field.dtype.numpy) if field.dtype.numpy.isbuiltin != 1 else x
        for x, field in zip(results, described, strict=True)
    ]


def in_tvm(peer, module, operands):
    from support.tvm_peer import PeerError

    try:
        yield peer.run(module, *operands)
    except rx.UnsupportedError as error:
        raise NotExported from error
    except PeerError as error:
        raise ModelFailed(error) if error.stage == "run" else error from None
