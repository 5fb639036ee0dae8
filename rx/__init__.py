"""The Relax tensor IR and its script language, in pure Python.

PYTEST_DONT_REWRITE: pytest would warn if this were imported before rx's plugin.
"""

from rx._lazy import facade

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rx import analysis as analysis
    from rx import arith as arith
    from rx import export as export
    from rx import frontend as frontend
    from rx import ir as ir
    from rx import op as op
    from rx import runtime as runtime
    from rx import script as script
    from rx import testing as testing
    from rx import tir as tir
    from rx import transform as transform
    from rx import viz as viz
    from rx.core import *
    from rx.ir import *  # type: ignore[no-redef]
    from rx.runtime import run as run
    from rx.runtime import trace as trace
    from rx.storage import load as load
    from rx.storage import save as save

__getattr__, __dir__ = facade(
    __name__,
    "rx.core",
    "rx.ir._errors",
    "rx.ir._equal",
    "rx.ir._type",
    "rx.ir._registry",
    "rx.ir: GlobalVar IRModule SourceName Span VDevice DataType Target cpu device structural_hash",
    "rx.op: call_dps_packed call_pure_packed call_tir call_tir_inplace call_tir_with_grad",
    "rx.runtime: run trace",
    "rx.storage: load save",
    "rx.backend: build VirtualMachine VMExecutable Executable VMInstrumentReturnKind",
    "rx.transform: get_pipeline get_default_pipeline register_pipeline",
    "rx.analysis: DataflowBlockRewrite",
    submodules="""
        analysis arith compat dpl export expr expr_functor frontend ir op printer runtime script
        struct_info te testing tir topi transform ty utils viz
    """,
)
