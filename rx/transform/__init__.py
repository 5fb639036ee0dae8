"""Passes over modules, and the means to write them. Each pass is in a file of its own."""

from typing import TYPE_CHECKING

from rx._lazy import facade

if TYPE_CHECKING:
    from rx.ir.transform import *
    from rx.transform._annotate_shapes import *
    from rx.transform._annotate_tir_op_pattern import *
    from rx.transform._attach_global_symbol import *
    from rx.transform._bind_params import *
    from rx.transform._bind_symbolic_vars import *
    from rx.transform._bundle_params import *
    from rx.transform._call_tir_rewrite import *
    from rx.transform._canonicalize_bindings import *
    from rx.transform._dead_code import *
    from rx.transform._decompose_ops import *
    from rx.transform._eliminate_common_subexpr import *
    from rx.transform._fold_constant import *
    from rx.transform._fuse_ops import *
    from rx.transform._fuse_ops_by_pattern import *
    from rx.transform._fuse_tir import *
    from rx.transform._inline_functions import *
    from rx.transform._kill_after_last_use import *
    from rx.transform._lambda_lift import *
    from rx.transform._legalize_ops import *
    from rx.transform._lift_transform_params import *
    from rx.transform._lower_alloc_tensor import *
    from rx.transform._lower_runtime_builtin import *
    from rx.transform._merge_composite_functions import *
    from rx.transform._normalize import *
    from rx.transform._outline_shape_computation import *
    from rx.transform._pass import *
    from rx.transform._pipeline import *
    from rx.transform._plan_memory import *
    from rx.transform._remove_purity import *
    from rx.transform._remove_unused_outputs import *
    from rx.transform._remove_unused_parameters import *
    from rx.transform._rewrite_reshape import *
    from rx.transform._to_dataflow import *
    from rx.transform._to_non_dataflow import *
    from rx.transform._topological_sort import *
    from rx.transform._verify import *

__getattr__, __dir__ = facade(
    __name__,
    "rx.ir.transform: ModulePass Pass PassContext PassInfo PrintIR Sequential module_pass",
    "._pass: DataflowBlockPass FunctionPass dataflowblock_pass function_pass",
    # Clean-up
    "._canonicalize_bindings: CanonicalizeBindings",
    "._eliminate_common_subexpr: EliminateCommonSubexpr",
    "._dead_code: DeadCodeElimination",
    "._fold_constant: FoldConstant",
    "._remove_purity: RemovePurityChecking",
    "._to_dataflow: ConvertToDataflow",
    "._to_non_dataflow: ToNonDataflow",
    "._topological_sort: TopologicalSort",
    "._normalize: Normalize NormalizeGlobalVar",
    # Functions
    "._attach_global_symbol: AttachGlobalSymbol",
    "._bind_params: BindParams",
    "._bind_symbolic_vars: BindSymbolicVars",
    "._bundle_params: BundleModelParams",
    "._decompose_ops: DecomposeOpsForInference DecomposeOpsForTraining",
    "._inline_functions: InlinePrivateFunctions",
    "._lambda_lift: LambdaLift",
    "._lift_transform_params: LiftTransformParams",
    "._remove_unused_outputs: RemoveUnusedOutputs",
    "._remove_unused_parameters: RemoveUnusedParameters",
    # Shapes
    "._annotate_shapes: AnnotateShapes",
    "._outline_shape_computation: OutlineShapeComputation outline_shape_computation",
    "._outline_shape_computation: ShapeMapping ShapeRecord",
    # Lowering
    "._legalize_ops: LegalizeOps register_legalize",
    # Fusion
    "._annotate_tir_op_pattern: AnnotateTIROpPattern",
    "._fuse_ops: FuseOps",
    "._fuse_tir: FuseTIR",
    "._fuse_ops_by_pattern: FuseOpsByPattern FusionPattern PatternCheckContext",
    "._merge_composite_functions: MergeCompositeFunctions",
    # Memory
    "._rewrite_reshape: RewriteDataflowReshape",
    "._call_tir_rewrite: CallTIRRewrite",
    "._plan_memory: StaticPlanBlockMemory",
    "._kill_after_last_use: KillAfterLastUse",
    "._lower_alloc_tensor: LowerAllocTensor",
    "._lower_runtime_builtin: LowerRuntimeBuiltin",
    # Pipelines and verifying
    "._pipeline: get_default_pipeline get_pipeline register_pipeline",
    "._verify: NotCheckedWarning VerificationError verifying",
)
