"""The Relax tensor IR and its script language, in pure Python.

PYTEST_DONT_REWRITE: pytest would warn if this were imported before rx's plugin.
"""

from rx._lazy import facade

__version__ = "0.1.0"

TYPE_CHECKING: bool = False  # Without the annotation, Jedi completes none of these names.
if TYPE_CHECKING:
    from rx import analysis as analysis
    from rx import arith as arith
    from rx import compat as compat
    from rx import dpl as dpl
    from rx import export as export
    from rx import frontend as frontend
    from rx import ir as ir
    from rx import op as op
    from rx import printer as printer
    from rx import runtime as runtime
    from rx import script as script
    from rx import te as te
    from rx import testing as testing
    from rx import tir as tir
    from rx import topi as topi
    from rx import transform as transform
    from rx import viz as viz
    from rx.analysis import DataflowBlockRewrite as DataflowBlockRewrite
    from rx.backend import Executable as Executable
    from rx.backend import VirtualMachine as VirtualMachine
    from rx.backend import VMExecutable as VMExecutable
    from rx.backend import VMInstrumentReturnKind as VMInstrumentReturnKind
    from rx.backend import build as build
    from rx.core import *
    from rx.ir import *  # type: ignore[no-redef]
    from rx.op import call_dps_packed as call_dps_packed
    from rx.op import call_pure_packed as call_pure_packed
    from rx.op import call_tir as call_tir
    from rx.op import call_tir_inplace as call_tir_inplace
    from rx.op import call_tir_with_grad as call_tir_with_grad
    from rx.runtime import run as run
    from rx.runtime import trace as trace
    from rx.storage import load as load
    from rx.storage import save as save
    from rx.transform import get_default_pipeline as get_default_pipeline
    from rx.transform import get_pipeline as get_pipeline
    from rx.transform import register_pipeline as register_pipeline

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
        analysis arith compat dpl export frontend ir op printer runtime script
        te testing tir topi transform viz
    """,
)
