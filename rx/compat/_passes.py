"""Steps of TVM's lowering that pipelines list, and that leave nothing to do in rx."""

from __future__ import annotations

from collections.abc import Sequence

from rx.ir import UnsupportedError
from rx.ir.transform import Pass, Sequential


def VMShapeLower(*, emit_err_ctx: bool = True) -> Pass:
    """rx's machine matches shapes itself. Its errors have context whatever `emit_err_ctx` is."""
    return Sequential([], name="VMShapeLower")


def RewriteCUDAGraph() -> Pass:
    """TVM's acts only on a setting of the context, which rx refuses."""
    return Sequential([], name="RewriteCUDAGraph")


def AttachExternModules(extern_modules: Sequence[object]) -> Pass:
    """Pipelines list it with no modules. Those that it could take need TVM's C++ runtime."""
    if extern_modules:
        raise UnsupportedError(
            "rx links no extern modules", "use `rx.register_func` and `nn.extern`"
        )
    return Sequential([], name="AttachExternModules")
