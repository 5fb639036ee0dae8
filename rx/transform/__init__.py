"""Passes over modules, and the means to write them. Each pass is in a file of its own."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.ir.transform import *
    from rx.transform._normalize import *
    from rx.transform._pass import *

__getattr__, __dir__ = facade(
    __name__,
    "rx.ir.transform: ModulePass Pass PassContext PassInfo PrintIR Sequential module_pass",
    "._pass: DataflowBlockPass FunctionPass dataflowblock_pass function_pass",
    # Clean-up
    "._normalize: Normalize NormalizeGlobalVar",
    # Functions
    # Lowering
    # Fusion
    # Memory
    # Pipelines and verifying
)
