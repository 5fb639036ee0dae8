"""Every pass that needs no arguments, and the usual sequences of them."""

from rx import transform
from rx.dpl import is_op, wildcard


def passes(names):
    return [getattr(transform, name)() for name in names.split()]


CLEAN_UP = passes("""
    Normalize DecomposeOpsForInference LambdaLift RemoveUnusedOutputs RemoveUnusedParameters
    InlinePrivateFunctions ConvertToDataflow CanonicalizeBindings EliminateCommonSubexpr
    FoldConstant DeadCodeElimination TopologicalSort
""")
LOWERING = passes("""
    LegalizeOps AnnotateTIROpPattern FuseOps FuseTIR RewriteDataflowReshape ToNonDataflow
    RemovePurityChecking CallTIRRewrite StaticPlanBlockMemory LowerAllocTensor KillAfterLastUse
    LowerRuntimeBuiltin AttachGlobalSymbol
""")
FUSION_AND_PLANNING = [transform.Sequential(LOWERING[:4]), transform.Sequential(LOWERING[4:])]
PATTERNS = [
    (
        "lib.add_of_product",
        is_op("relax.add")(is_op("relax.multiply")(wildcard(), wildcard()), wildcard()),
    ),
    ("lib.add", is_op("relax.add")(wildcard(), wildcard())),
    ("lib.negative", is_op("relax.negative")(wildcard())),
    ("lib.reshape", is_op("relax.reshape")(wildcard(), wildcard())),
]
PASSES = [
    *CLEAN_UP,
    *LOWERING,
    *passes("""
        AnnotateShapes BundleModelParams DecomposeOpsForTraining LiftTransformParams
        MergeCompositeFunctions NormalizeGlobalVar OutlineShapeComputation
    """),
    transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]}),
    transform.OptimizeLayoutTransform(),
    transform.FuseOpsByPattern(PATTERNS),
    transform.FuseOpsByPattern(PATTERNS, annotate_codegen=True),
    transform.TopologicalSort("depth-first", "from-outputs"),
    transform.TopologicalSort("breadth-first", "from-inputs"),
    transform.TopologicalSort("breadth-first", "from-outputs"),
    *passes("""
        AdjustMatmulOrder CombineParallelMatmul ComputePrimValue DataflowUseInplaceCalls
        ExpandMatmulOfSum ExpandTupleArguments FoldBatchnormToConv2D FuseTransposeMatmul
        RealizeVDevice RemoveRedundantReshape ReorderPermuteDimsAfterConcat ReorderTakeAfterMatmul
    """),
]
