"""Passes over modules, and the means to write them."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.ir.transform import ModulePass as ModulePass
    from rx.ir.transform import Pass as Pass
    from rx.ir.transform import PassContext as PassContext
    from rx.ir.transform import PassInfo as PassInfo
    from rx.ir.transform import PrintIR as PrintIR
    from rx.ir.transform import Sequential as Sequential
    from rx.ir.transform import module_pass as module_pass
    from rx.transform._pass import DataflowBlockPass as DataflowBlockPass
    from rx.transform._pass import FunctionPass as FunctionPass
    from rx.transform._pass import dataflowblock_pass as dataflowblock_pass
    from rx.transform._pass import function_pass as function_pass
    from rx.transform._clean_up import CanonicalizeBindings as CanonicalizeBindings
    from rx.transform._clean_up import (
        EliminateCommonSubexpr as EliminateCommonSubexpr,
    )
    from rx.transform._clean_up import DeadCodeElimination as DeadCodeElimination
    from rx.transform._fold_constant import FoldConstant as FoldConstant
    from rx.transform._memory import RemovePurityChecking as RemovePurityChecking
    from rx.transform._dataflow import ConvertToDataflow as ConvertToDataflow
    from rx.transform._dataflow import ToNonDataflow as ToNonDataflow
    from rx.transform._topological_sort import TopologicalSort as TopologicalSort
    from rx.transform._clean_up import Normalize as Normalize
    from rx.transform._global_symbols import NormalizeGlobalVar as NormalizeGlobalVar
    from rx.transform._global_symbols import AttachGlobalSymbol as AttachGlobalSymbol
    from rx.transform._bind import BindParams as BindParams
    from rx.transform._bind import BindSymbolicVars as BindSymbolicVars
    from rx.transform._signatures import BundleModelParams as BundleModelParams
    from rx.transform._decompose_ops import DecomposeOpsForInference as DecomposeOpsForInference
    from rx.transform._decompose_ops import DecomposeOpsForTraining as DecomposeOpsForTraining
    from rx.transform._inline_functions import InlinePrivateFunctions as InlinePrivateFunctions
    from rx.transform._lambda_lift import LambdaLift as LambdaLift
    from rx.transform._lift_transform_params import LiftTransformParams as LiftTransformParams
    from rx.transform._signatures import RemoveUnusedOutputs as RemoveUnusedOutputs
    from rx.transform._signatures import (
        RemoveUnusedParameters as RemoveUnusedParameters,
    )
    from rx.transform._algebra import AdjustMatmulOrder as AdjustMatmulOrder
    from rx.transform._algebra import CombineParallelMatmul as CombineParallelMatmul
    from rx.transform._algebra import ExpandMatmulOfSum as ExpandMatmulOfSum
    from rx.transform._algebra import FoldBatchnormToConv2D as FoldBatchnormToConv2D
    from rx.transform._transposes import FuseTransposeMatmul as FuseTransposeMatmul
    from rx.transform._algebra import (
        RemoveRedundantReshape as RemoveRedundantReshape,
    )
    from rx.transform._algebra import (
        ReorderPermuteDimsAfterConcat as ReorderPermuteDimsAfterConcat,
    )
    from rx.transform._algebra import ReorderTakeAfterMatmul as ReorderTakeAfterMatmul
    from rx.transform._compute_prim_value import ComputePrimValue as ComputePrimValue
    from rx.transform._use_inplace_calls import DataflowUseInplaceCalls as DataflowUseInplaceCalls
    from rx.transform._signatures import ExpandTupleArguments as ExpandTupleArguments
    from rx.transform._lazy_params import LazyGetInput as LazyGetInput
    from rx.transform._lazy_params import LazySetOutput as LazySetOutput
    from rx.transform._lazy_params import LazyTransformParams as LazyTransformParams
    from rx.transform._devices import RealizeVDevice as RealizeVDevice
    from rx.transform._devices import UpdateVDevice as UpdateVDevice
    from rx.transform._reinfer import (
        UpdateParamStructInfo as UpdateParamStructInfo,
    )
    from rx.transform._offload import RunCodegen as RunCodegen
    from rx.transform._annotate_shapes import AnnotateShapes as AnnotateShapes
    from rx.transform._outline_shape_computation import (
        OutlineShapeComputation as OutlineShapeComputation,
    )
    from rx.transform._outline_shape_computation import (
        outline_shape_computation as outline_shape_computation,
    )
    from rx.transform._outline_shape_computation import ShapeMapping as ShapeMapping
    from rx.transform._outline_shape_computation import ShapeRecord as ShapeRecord
    from rx.transform._gradient._pass import Gradient as Gradient
    from rx.transform._convert_layout import ConvertLayout as ConvertLayout
    from rx.transform._alter_op_impl import AlterOpImpl as AlterOpImpl
    from rx.transform._alter_op_impl import (
        OptimizeLayoutTransform as OptimizeLayoutTransform,
    )
    from rx.transform._mixed_precision import ToMixedPrecision as ToMixedPrecision
    from rx.transform._legalize_ops import LegalizeOps as LegalizeOps
    from rx.transform._legalize_ops import register_legalize as register_legalize
    from rx.transform._annotate_tir_op_pattern import AnnotateTIROpPattern as AnnotateTIROpPattern
    from rx.transform._fuse_ops import FuseOps as FuseOps
    from rx.transform._fuse_tir import FuseTIR as FuseTIR
    from rx.transform._offload import FuseOpsByPattern as FuseOpsByPattern
    from rx.transform._offload import FusionPattern as FusionPattern
    from rx.transform._offload import PatternCheckContext as PatternCheckContext
    from rx.transform._offload import (
        MergeCompositeFunctions as MergeCompositeFunctions,
    )
    from rx.transform._rewrite_reshape import RewriteDataflowReshape as RewriteDataflowReshape
    from rx.transform._memory import CallTIRRewrite as CallTIRRewrite
    from rx.transform._plan_memory import StaticPlanBlockMemory as StaticPlanBlockMemory
    from rx.transform._memory import KillAfterLastUse as KillAfterLastUse
    from rx.transform._memory import LowerAllocTensor as LowerAllocTensor
    from rx.transform._memory import LowerRuntimeBuiltin as LowerRuntimeBuiltin
    from rx.transform._pipeline import get_default_pipeline as get_default_pipeline
    from rx.transform._pipeline import get_pipeline as get_pipeline
    from rx.transform._pipeline import register_pipeline as register_pipeline
    from rx._late import NotCheckedWarning as NotCheckedWarning
    from rx._late import VerificationError as VerificationError
    from rx._late import verifying as verifying

    # For rx's other packages.
    from rx.transform._bind import bind_params
    from rx.transform._bind import bind_symbolic_vars
    from rx.transform._catalogue import pass_maker, pass_summaries
    from rx.transform._offload import as_fusion_pattern
    from rx.transform._transposes import with_merged_batches
    from rx.transform._gradient._sweep import register_te_gradient
    from rx.transform._gradient._pass import grad, wanted_variables
    from rx.transform._inline_functions import inline_functions
    from rx.transform._clean_up import eliminate_dead_code
    from rx.transform._pass import graph_functions
    from rx.transform._pass import StandardModulePass, find_function, require_no_callers
    from rx.transform._dataflow import regrouped
    from rx.transform._use_inplace_calls import dead_operands, fitting_operands, in_place, is_fresh
else:
    __getattr__, __dir__ = facade(__name__)
