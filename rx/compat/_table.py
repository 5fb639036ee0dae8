"""What each of TVM's modules holds, in all generations from April 2023 to 0.27.

A source is "module", for all its names, or "module: some names"; "old=new" offers rx's `new` as
`old`, and `old` may be a pattern. The first source that has a name supplies it.
"""

from __future__ import annotations

MODULES: dict[str, tuple[str, ...]] = {}


def _add(package: str, children: str, *sources: str) -> None:
    """Enter some modules of a package, where "." is the package itself."""
    for child in children.split():
        MODULES[package if child == "." else f"{package}.{child}"] = sources


_ERRORS = "rx.ir: Error TVMError=Error InternalError=Error DiagnosticError=Error"
_EQUALITY = "rx.ir: structural_equal structural_hash get_first_structural_mismatch"
_REGISTRY = "rx.ir: register_func register_global_func get_global_func remove_global_func"
_OBJECTS = "rx.ir: Object=Node DataType dtype=DataType Device device cpu"
_CODES = "rx.compat._helpers: DataTypeCode DLDeviceType"
_CONTAINERS = "builtins: Array=tuple Map=dict String=str"
_DEVICES = "rx.compat._helpers: cuda gpu=cuda metal opencl cl=opencl rocm vulkan webgpu"
_CONVERT = "rx.compat._helpers: convert"
_PATHS = "rx.ir: AccessPath ObjectPath=AccessPath"
# What TVM's modules import for their own use, and its users then import from them.
_BASICS = """rx:
    Call Constant DataType Expr ExternFunc Function GlobalVar PrimValue ShapeExpr
    SourceName Span StringImm StructInfo TensorStructInfo Var VDevice
"""
_BUILD = "rx.compat._kernels: build compile=build lower"
_CONST = "rx.compat._defaults: const"
_SCRIPT_CONST = "rx.compat._defaults: const=script_const"
_PROCESSORS = "arm_cpu cuda dot_product_common hexagon rocm x86"
_LAYERS = "batch_matmul conv1d conv2d conv3d dense dilate group_norm layer_norm pad softmax"
_SCALARS = "rx.tir: PrimExpr Range"
_OLD_PASSES = "rx.transform: VMBuiltinLower=LowerRuntimeBuiltin"
_IDLE_PASSES = "rx.compat._helpers: AttachExternModules RewriteCUDAGraph VMShapeLower"
_TUNING_PASSES = """rx.compat._tuning:
    MetaScheduleApplyDatabase MetaScheduleTuneIRMod MetaScheduleTuneTIR
"""
_PIPELINES = "rx.compat._tuning: get_pipeline static_shape_tuning_pipeline"
_KERNEL_PASSES = """rx.tir.transform:
    StmtSimplify=Simplify LowerMatchBuffer=ResolveViews LowerOpaqueBlock=LowerBlocks
    CompactBufferAllocation=CompactBuffers InstrumentBoundCheckers=CheckIndices
"""
_PACKED_CALLS = """rx.script.tir:
    call_cpacked call_cpacked_lowered call_packed_lowered ignore_loop_partition
    tvm_stack_make_array tvm_stack_make_shape
"""
_SCALAR_NAMES = """rx.compat._scalars:
    CallEffectKind ConstExpr DataProducer LogicalExpr PrimExprWithOp ProducerLoad all=all_of
    any=any_of
"""
_KERNEL_NAMES = "rx.compat._scalars: CallEffectKind ProducerLoad meta_class ptr"
_SHORT_DTYPES = """rx.script.tir:
    bf16=bfloat16 f16=float16 f32=float32 f64=float64 i8=int8 i16=int16 i32=int32 i64=int64
    u8=uint8 u16=uint16 u32=uint32 u64=uint64
"""
_T = "rx.script.tir", _SHORT_DTYPES, _KERNEL_NAMES
_CPU_RULES = "rx.compat._dlight: CPUScheduleRule GEMV=CpuReduction Reduction=CpuReduction"
_GPU_RULES = """rx.compat._dlight:
    Fallback GEMV GPUScheduleRule GeneralReduction LowBatchGEMV Matmul RMSNorm Reduction Transpose
"""
_ARRAYS = ("rx.runtime", "rx.runtime: array=tensor NDArray=Tensor", _DEVICES)

_add(
    "tvm",
    ".",
    "rx: __version__",
    "rx.ir: IRModule",
    _BUILD,
    "rx.compat._helpers: __script_imports__=SCRIPT_IMPORTS",
    *(_ERRORS, _REGISTRY, _OBJECTS, _DEVICES, _CODES),
)
_add("tvm", "base _ffi _ffi.base", _ERRORS, _REGISTRY)
_add("tvm", "error", _ERRORS, "rx.ir: OpNotImplemented=UnsupportedError Op*=Error")
_add("tvm", "arith arith.analyzer sym", "rx.arith")
_add("tvm", "driver driver.build_module", _BUILD)
_add(
    "tvm", "target target.target", "rx.ir: Target", "rx.compat._helpers: list_tags cuda=cuda_target"
)
_add("tvm.te", ". operation tag tensor", "rx.te")
_add("tvm.topi", ". broadcast math reduction tensor transform utils", "rx.topi")
_add("tvm.topi.nn", f"elemwise pooling {_LAYERS}", "rx.topi.nn")
_add("tvm", "testing testing.env testing.utils", "rx.compat._testing")
_add("tvm", "testing.plugin", "rx.compat.plugin")
_add("tvm", "contrib support")
_add("tvm", "contrib.clang support.clang target.codegen", "rx.compat._clang")
_add("tvm", "contrib.utils support.utils", "rx.compat._helpers: tempdir")

_add(
    "tvm.ir",
    ". attrs base expr function global_info module op type",
    "rx.ir",
    "rx.ir: BaseExpr=Node",
    _SCALARS,
    "rx.compat._helpers: CallingConv",
    _OBJECTS,
    _CONTAINERS,
)
_add("tvm.ir", "container", _CONTAINERS)
_add("tvm", "transform ir.transform", "rx.ir.transform")
_add("tvm", "instrument ir.instrument", "rx.ir.instrument")

_add("tvm", "nd runtime.ndarray", *_ARRAYS)
_add(
    "tvm.runtime",
    ". container object vm relax_vm",
    *(*_ARRAYS, _OBJECTS, _PATHS, _CONTAINERS, _CONVERT, _CODES),
    "rx.tir: const",
    "rx.compat._helpers: enabled",
    "rx.backend: VirtualMachine Executable Module=Executable VMInstrumentReturnKind",
)
_add("tvm.runtime", "object_path", _PATHS)
_add("tvm.runtime", "executable module", "rx.backend", "rx.backend: Module=Executable")

for _name in ("tvm.tir", "tvm.tirx", "tvm.s_tir"):
    _add(_name, ". buffer expr function op stmt", _SCALAR_NAMES, "rx.tir", _BUILD, _PACKED_CALLS)
    _add(_name, "schedule block_scope sblock_scope sblock_dependence_info", "rx.tir.schedule")
    _add(f"{_name}.schedule", "schedule trace instruction state", "rx.tir.schedule")
    _add(_name, "schedule.testing", "rx.tir.schedule.testing")
    _add(f"{_name}.tensor_intrin", f". {_PROCESSORS}", "rx.compat._tensor_intrin")
    _add(_name, "generic", "rx.script.tir: cast", "rx.tir: add subtract multiply floordiv")
    _add(
        _name,
        "analysis analysis.analysis",
        "rx.tir.analysis",
        "rx.compat._kernels: estimate_tir_flops",
    )
    _add(_name, "stmt_functor", "rx.tir.stmt_functor")
    _add(
        _name,
        "functor expr_functor",
        "rx.compat._helpers: visitor mutator=visitor",
        "rx.tir.stmt_functor",
        "rx.tir",
        _SCALAR_NAMES,
    )
    _add(
        _name,
        "transform transform.transform transform.function_pass",
        "rx.tir.transform",
        _KERNEL_PASSES,
        "rx.compat._kernels: ConvertBlocksToOpaque ConvertSSA LowerInitBlock",
        "rx.compat._dlight: DefaultGPUSchedule",
    )
for _name in ("tvm.meta_schedule", "tvm.s_tir.meta_schedule"):
    _add(_name, "testing")
    _add(_name, "testing.te_workload", "rx.compat._workloads")
    _add(_name, ". relax_integration space_generator tir_integration", "rx.compat._tuning")
    _add(_name, "database extracted_task", "rx.compat._tuning")
for _name in ("tvm.dlight", "tvm.s_tir.dlight"):
    _add(_name, ". analysis base", "rx.compat._dlight", "rx.compat._dlight: BlockInfo=SBlockInfo")
    _add(_name, "gpu gpu.base", _GPU_RULES)
    _add(_name, "cpu cpu.base", _CPU_RULES)

_add("tvm.relax", "vm", "rx.backend")
_add("tvm.relax", ".", _CONST, _PIPELINES, "rx")
_add("tvm.relax", "pipeline", _PIPELINES, "rx")
_add("tvm.relax", "block_builder binding_rewrite vm_build", "rx")
_add(
    "tvm.relax",
    "expr",
    _CONST,
    "rx.core",
    "rx.op: te_tensor",
    "rx.ir: _update_struct_info=update_struct_info",
    "rx.ir: BaseFunc",
    _SCALARS,
    _BASICS,
)
_add("tvm.relax", "expr_functor", "rx.compat._helpers: visitor mutator=visitor", "rx")
_add("tvm.relax", "struct_info ty", "rx")
_add("tvm.relax", "utils", "rx.op: gen_call_tir_inputs", "rx")
_add("tvm.relax.analysis", ". analysis", "rx.analysis")
_add("tvm.relax.dpl", ". context pattern rewrite", "rx.dpl", _BASICS, _SCALARS, "rx.ir: Op")
_add(
    "tvm.relax.backend",
    """
    . pattern_registry patterns utils contrib contrib.cublas contrib.cutlass cuda cuda.cublas
    cuda.cutlass
    """,
    "rx.compat._offload",
)
_add("tvm.relax.frontend", ". common", "rx.frontend: detach_params")
_add(
    "tvm.contrib",
    "tvmjs",
    "rx.compat._tvmjs: dump_tensor_cache",
    "rx.compat._tvmjs: _convert_f32_to_bf16=to_bfloat16_bits",
    "rx.compat._tvmjs: _convert_bf16_to_f32=from_bfloat16_bits",
)
_INTERPOLATE = "rx.compat._defaults: interpolate"
_add(
    "tvm.relax.frontend.nn",
    ". core exporter extern subroutine visitor",
    "rx: BlockBuilder",
    *(_INTERPOLATE, "rx.frontend.nn", "rx.frontend.nn: SubroutineMixin=Module"),
)
_add("tvm.relax.frontend.nn", "op", _INTERPOLATE, "rx.frontend.nn.op", "rx: BlockBuilder")
_add("tvm.relax.frontend.onnx", ". onnx_frontend", "rx.frontend.onnx")
_add(
    "tvm.relax.frontend.torch",
    ". base_fx_graph_translator exported_program_translator fx_translator",
    "rx.frontend.torch: from_exported_program from_fx",
    "rx.frontend.torch: BaseFXGraphImporter=Importer",
    "rx.frontend.torch: ExportedProgramImporter=Importer TorchFXImporter=Importer",
)
_add(
    "tvm.relax.transform", ". transform", "rx.transform", _OLD_PASSES, _IDLE_PASSES, _TUNING_PASSES
)
_add(
    "tvm.relax.transform",
    """
    fold_batch_norm_to_conv2d_for_inference fuse_transpose_matmul lazy_transform_params
    remove_redundant_reshape
    """,
    "rx.transform",
)
_add("tvm.relax.transform", "legalize_ops legalize_ops.common", "rx.transform")
_add(
    "tvm.relax.op",
    """
    . base binary create datatype index linear_algebra manipulate mask qdq sampling search set
    sorting statistical ternary unary
    """,
    "rx.op",
    "rx.op.vision",
    _BASICS,
)
_add("tvm.relax.op", "op_attrs", "rx.ir: *Attrs=Attrs")
for _name in ("builtin", "ccl", "grad", "image", "memory", "nn", "vision", "vm"):
    _add(f"tvm.relax.op.{_name}", f". {_name}", f"rx.op.{_name}", _BASICS)
_add("tvm.relax.training", ". setup_trainer trainer", "rx.training")
for _name in ("loss", "optimizer", "utils"):
    _add("tvm.relax.training", _name, f"rx.training.{_name}")
_add("tvm.relax.testing", "transform", "rx.compat._testing_transform")
_add("tvm.relax.testing", "lib_comparator vm", "rx.compat._testing_vm")
_add("tvm.relax.testing", "nn", "rx.compat._testing_nn")
_add("tvm.relax.testing", "ast_printer", "rx.compat._ast_printer")
_add("tvm.relax.testing", ".", "rx.compat._ast_printer", "rx.compat._testing_nn")

_add("tvm.script", ". parser parser.core", "rx.script", "rx.script: tirx=tir parse=from_source")
_add("tvm.script", "ir parser.ir", "rx.script.ir")
_add(
    "tvm.script",
    "relax parser.relax parser.relax.entry",
    _SCRIPT_CONST,
    "rx.compat._script_or_builder: dataflow emit func_attr output",
    "rx.script.relax",
    "rx.compat._ir_builder: Else If Then arg func_name func_ret_struct_info func_ret_value",
    _DEVICES,
)
_add("tvm.script", "tir tirx parser.tir parser.tirx", *_T)
_add("tvm.relax", "script script.parser", _SCRIPT_CONST, "rx.script.relax")
_add("tvm.tirx", "script script.parser", *_T)
for _name in ("tvm.script.ir_builder.tir", "tvm.script.ir_builder.tirx", "tvm.tirx.script.builder"):
    _add(_name, ". ir utils", "rx.compat._kernel_builder", *_T)
_add("tvm.script.ir_builder", ". base", "rx.compat._ir_builder: IRBuilder")
_add("tvm.script.ir_builder", "ir", "rx.compat._ir_builder", "rx.script.ir")
for _name in ("tvm.script.ir_builder.relax", "tvm.relax.script.builder"):
    _add(_name, ". ir", "rx.compat._ir_builder", _SCRIPT_CONST, "rx.script.relax")

_add(
    "tvm_ffi",
    ". container core registry structural",
    *(_EQUALITY, _REGISTRY, _OBJECTS, _CONTAINERS, _CONVERT, _CODES),
    "rx.runtime: Tensor Shape=ShapeTuple from_dlpack",
)
_add("tvm_ffi", "access_path", _PATHS)
_add("tvm_ffi", "serialization", "rx.ir: to_json_graph_str=save_json from_json_graph_str=load_json")
MODULES.update({f"tvm.{name[4:]}": MODULES[name] for name in list(MODULES) if name[3:4] == "_"})

# Modules that `import` finds, though their package's attribute of that name is a function.
SHADOWED = frozenset(
    {"tvm.relax.frontend.nn.extern", *(f"tvm.topi.nn.{name}" for name in _LAYERS.split())}
)

# Sources that load at once, since importing their modules in TVM registers something.
REGISTERING = frozenset({"rx.compat._tensor_intrin", "rx.compat._testing_vm"})

# Parts of TVM that import even where rx has nothing like them, so that a file fails only at a use.
IMPORTABLE = frozenset(
    f"tvm.{name}"
    for name in """
        backend backend.cuda backend.cuda.op backend.metal backend.metal.op
        contrib.cblas contrib.cc contrib.cublas contrib.cublaslt contrib.cudnn contrib.cutlass
        contrib.dnnl contrib.emcc contrib.hipblas contrib.mkl contrib.ndk contrib.nvcc
        contrib.pickle_memoize contrib.popen_pool contrib.rocm contrib.tar contrib.thrust
        contrib.xcode ir.supply ir.utils relax.distributed relax.exec_builder
        rpc runtime.disco
        script.highlight script.printer support.cc support.emcc
        support.ndk support.nvcc support.popen_pool support.rocm support.tar support.xcode
        testing.tir tirx.layout tirx.script.tile topi.testing
    """.split()
)
