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
    from rx import lsp as lsp
    from rx import op as op
    from rx import printer as printer
    from rx import runtime as runtime
    from rx import script as script
    from rx import te as te
    from rx import testing as testing
    from rx import tir as tir
    from rx import topi as topi
    from rx import training as training
    from rx import transform as transform
    from rx import tune as tune
    from rx import verify as verify
    from rx import viz as viz
    from rx.frontend import nn as nn
    from rx.core import *
    from rx.ir import ArgumentError as ArgumentError
    from rx.ir import BoundsError as BoundsError
    from rx.ir import Error as Error
    from rx.ir import FailedAssertionError as FailedAssertionError
    from rx.ir import KindError as KindError
    from rx.ir import MismatchError as MismatchError
    from rx.ir import MissingExtraError as MissingExtraError
    from rx.ir import RunError as RunError
    from rx.ir import ScriptError as ScriptError
    from rx.ir import ShapeError as ShapeError
    from rx.ir import UnknownNameError as UnknownNameError
    from rx.ir import UnsupportedError as UnsupportedError
    from rx.ir import WellFormedError as WellFormedError
    from rx.ir import assert_structural_equal as assert_structural_equal
    from rx.ir import get_first_structural_mismatch as get_first_structural_mismatch
    from rx.ir import structural_equal as structural_equal
    from rx.ir import DynTensorType as DynTensorType
    from rx.ir import FuncType as FuncType
    from rx.ir import ObjectType as ObjectType
    from rx.ir import PackedFuncType as PackedFuncType
    from rx.ir import PointerType as PointerType
    from rx.ir import PrimType as PrimType
    from rx.ir import ShapeType as ShapeType
    from rx.ir import TensorType as TensorType
    from rx.ir import TupleType as TupleType
    from rx.ir import Type as Type
    from rx.ir import EnvFunc as EnvFunc
    from rx.ir import get_global_func as get_global_func
    from rx.ir import register_func as register_func
    from rx.ir import register_global_func as register_global_func
    from rx.ir import remove_global_func as remove_global_func
    from rx.ir import GlobalVar as GlobalVar
    from rx.ir import IRModule as IRModule
    from rx.ir import SourceName as SourceName
    from rx.ir import Span as Span
    from rx.ir import VDevice as VDevice
    from rx.ir import DataType as DataType
    from rx.ir import Target as Target
    from rx.ir import cpu as cpu
    from rx.ir import cuda as cuda
    from rx.ir import opencl as opencl
    from rx.ir import device as device
    from rx.ir import structural_hash as structural_hash
    from rx.op import call_dps_packed as call_dps_packed
    from rx.op import call_pure_packed as call_pure_packed
    from rx.op import call_tir as call_tir
    from rx.op import call_tir_inplace as call_tir_inplace
    from rx.op import call_tir_with_grad as call_tir_with_grad
    from rx.op import seed as seed
    from rx.analysis import summary as summary
    from rx.runtime import run as run
    from rx.runtime import trace as trace
    from rx.runtime import gpu_cost as gpu_cost
    from rx.verify import prove as prove
    from rx.frontend import compare as compare
    from rx.storage import load as load
    from rx.storage import save as save
    from rx.backend import build as build
    from rx.backend import VirtualMachine as VirtualMachine
    from rx.backend import VMExecutable as VMExecutable
    from rx.backend import Executable as Executable
    from rx.backend import VMInstrumentReturnKind as VMInstrumentReturnKind
    from rx.backend.gpu import emulate_gpu as emulate_gpu
    from rx.transform import grad as grad
    from rx.transform import get_pipeline as get_pipeline
    from rx.transform import get_default_pipeline as get_default_pipeline
    from rx.transform import register_pipeline as register_pipeline
    from rx.analysis import DataflowBlockRewrite as DataflowBlockRewrite
else:
    __getattr__, __dir__ = facade(__name__)
