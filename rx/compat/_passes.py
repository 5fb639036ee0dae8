"""Steps of TVM's lowering that pipelines list, and that leave nothing to do in rx."""

from __future__ import annotations

from rx.ir.transform import Pass, Sequential


def VMShapeLower(*, emit_err_ctx: bool = True) -> Pass:
    """rx's machine matches shapes itself. Its errors have context whatever `emit_err_ctx` is."""
    return Sequential([], name="VMShapeLower")


def RewriteCUDAGraph() -> Pass:
    """TVM's acts only on a setting of the context, which rx refuses."""
    return Sequential([], name="RewriteCUDAGraph")
