"""What to use in place of the names of TVM's that rx lacks, or why there is nothing."""

from __future__ import annotations

from fnmatch import fnmatchcase

from rx.ir import in_place_of, operator_ending_in

# Patterns of names after "tvm.", with the advice. The first that matches a name or one of its
# modules holds. A name that rx has never gets here, so a pattern may be wide.
_ADVICE = {
    "*.SourceModule *.ObjectModule": (
        "out of scope, since it needs TVM's C++ runtime: use `rx.register_func` and `nn.extern`"
    ),
    "*.register_object *.init_ffi_api *.system_lib *.load_static_library libinfo ffi.[A-Z]*": (
        "out of scope, since it needs TVM's C++ runtime: use Python's values and `rx.register_func`"
    ),
    "*_param_dict* contrib.tvmjs": "store weights with `rx.save`, or in a safetensors file",
    "*.BasePyModule *.pyfunc": "call Python with `rx.register_func` and `R.call_packed`",
    "*.ExecBuilder relax.exec_builder": "rx runs the IR itself, not bytecode: use `rx.build`",
    "rpc *.rpc_run runtime.disco relax.distributed relax.op.distributed *IPC*": (
        "out of scope, since rx runs in one process: export to ONNX or TVM"
    ),
    "contrib.* support.* backend relax.backend.* *CUDA* *GPU* *FlashInfer* "
    "*.AllocateWorkspace *.tensor_intrin *.hexagon *.vpi *.ext_dev *stream": (
        "out of scope, since it needs a vendor's tools or device: export to ONNX or TVM"
    ),
    "*meta_schedule": "`rx.tune` has one search, and takes spaces of your own: see docs/tuning.md",
    "*.dlight": (
        "`rx.build` arranges loops itself; to go further, use `rx.tir.Schedule` or `tune_tir`"
    ),
    "*tir*.transform *tir*.*_pipeline": (
        "`rx.build` lowers kernels itself; to change one, use `rx.tir.Schedule` or `prim_func_pass`"
    ),
    "*vscale*": "rx's vectors have a fixed number of lanes: choose one, or use `T.vectorized`",
    "script.*tir* tir*.*": "write the kernel with the statements in docs/kernels.md",
    "s_tir.*": "use the steps of `rx.tir.Schedule`, which docs/schedules.md lists",
    "script.*": "write the same with Python's statements, or build it with `rx.BlockBuilder`",
    "relax.transform.*": "write it with `rx.dpl` or `rx.Rewriter`, as in docs/writing-passes.md",
    "relax.op.*": "define the operator yourself, as in docs/defining-operators.md",
    "relax.frontend.stablehlo relax.frontend.tflite": "convert the model to ONNX, and import that",
    "topi.testing": "compare with NumPy, or with `rx.run` of the operator",
    "topi.* te.*": "call the operator under `R`, or write its formula with `te.compute`",
    "arith.*": "ask `rx.arith.Analyzer`, which simplifies, bounds and proves",
    "testing.*": "use pytest, `numpy.testing` or `rx.testing`",
}
_OTHERWISE = "docs/from-tvm.md lists what is absent"


def replacement_of(name: str) -> str:
    """For a full name that was only respelled or moved, such as "tvm.relax.op.relu"; else ""."""
    module, _, last = name.rpartition(".")
    is_graph_level = "relax" in module.split(".")
    if not (is_graph_level or module.endswith("meta_schedule")):
        return ""
    path = operator_ending_in(last) if is_graph_level else ""
    return in_place_of(last) or (path and f"write `relax.op.{path}`")


def advice_on(name: str) -> str:
    """For a full name, such as "tvm.rpc.connect"."""
    path = name.replace("tvm_ffi", "tvm.ffi").partition(".")[2]
    for patterns, advice in _ADVICE.items():
        for pattern in patterns.split():
            if fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*"):
                return advice
    return _OTHERWISE
