"""What TVM teaches its users to do first. Each test passes with TVM 0.25 as `tvm` too."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def perceptron():
    from tvm.relax.frontend import nn

    class Perceptron(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.relu, self.last = nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 2)

        def forward(self, x):
            return self.last(self.relu(self.first(x)))

    mod, params = Perceptron().export_tvm({"forward": {"x": nn.spec.Tensor(("n", 6), "float32")}})
    return mod, [floats(3, 6), *(floats(*param.shape) for _, param in params)]


def expected_of(x, w0, b0, w1, b1, activation=lambda h: np.maximum(h, 0)):
    return activation(x @ w0.T + b0) @ w1.T + b1


def check(tvm, executable, arrays, expected, name="forward"):
    device = tvm.cpu()
    vm = tvm.relax.VirtualMachine(executable, device)
    result = vm[name](*(tvm.runtime.tensor(array, device=device) for array in arrays))
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-4, atol=1e-5)


def test_export_optimise_save_and_load(tvm, tmp_path):
    mod, arrays = perceptron()
    mod.show()
    assert [var.name_hint for var in mod.get_global_vars()] == ["forward"]
    with (target := tvm.target.Target("llvm")):
        mod = tvm.relax.get_pipeline("zero")(mod)
    executable = tvm.compile(mod, target)
    check(tvm, executable, arrays, expected_of(*arrays))
    executable.export_library(path := str(tmp_path / "model.so"))
    check(tvm, tvm.runtime.load_module(path), arrays, expected_of(*arrays))


def test_a_registered_pipeline_that_lists_every_step(tvm):
    from tvm.relax import register_pipeline, transform
    from tvm.s_tir import dlight as dl

    steps = """RewriteDataflowReshape ToNonDataflow RemovePurityChecking CallTIRRewrite
        StaticPlanBlockMemory RewriteCUDAGraph LowerAllocTensor KillAfterLastUse
        LowerRuntimeBuiltin VMShapeLower AttachGlobalSymbol""".split()

    @register_pipeline("every_step")
    def every_step():
        @tvm.transform.module_pass(opt_level=0)
        def pipeline(mod, _ctx):
            passes = [
                tvm.relax.get_pipeline("zero"),
                transform.DeadCodeElimination(),
                dl.ApplyDefaultSchedule(dl.gpu.Matmul(), dl.gpu.GEMV(), dl.gpu.Fallback()),
                *(getattr(transform, step)() for step in steps),
                transform.AttachExternModules([]),
            ]
            return tvm.transform.Sequential(passes)(mod)

        return pipeline

    mod, arrays = perceptron()
    with (target := tvm.target.Target.from_device(tvm.cpu())):
        executable = tvm.compile(mod, target, relax_pipeline=tvm.relax.get_pipeline("every_step"))
    check(tvm, executable, arrays, expected_of(*arrays))


def test_a_pass_from_a_mutator(tvm):
    from tvm import relax
    from tvm.relax.expr_functor import PyExprMutator, mutator

    @mutator
    class ToTanh(PyExprMutator):
        def visit_call_(self, call):
            is_relu = call.op.name == "relax.nn.relu"
            return relax.op.tanh(call.args[0]) if is_relu else super().visit_call_(call)

    @tvm.transform.module_pass(opt_level=0, name="ToTanh")
    class Pass:
        def transform_module(self, mod, _ctx):
            rewriter = ToTanh(mod)
            for var, func in mod.functions_items():
                rewriter.builder_.update_func(var, rewriter.visit_expr(func))
            return rewriter.builder_.get()

    mod, arrays = perceptron()
    check(tvm, tvm.compile(Pass()(mod), "llvm"), arrays, expected_of(*arrays, np.tanh))


def test_a_registered_function_a_formula_and_a_kernel_in_one_model(tvm):
    from tvm import relax, topi
    from tvm.relax.frontend import nn
    from tvm.relax.frontend.nn.extern import ExternModule
    from tvm.script import tirx as T

    assert ExternModule is nn.ExternModule  # The import must not hide the function `nn.extern`.

    @tvm.register_global_func("workflows.double", override=True)
    def double(x, out):
        out.copyfrom(x.numpy() * 2)

    @T.prim_func(s_tir=True)
    def total(x: T.handle, y: T.handle):
        M, N = T.int64(), T.int64()
        X, Y = T.match_buffer(x, (M, N), "float32"), T.match_buffer(y, (M,), "float32")
        for i, j in T.grid(M, N):
            with T.sblock("total"):
                vi, vj = T.axis.remap("SR", [i, j])
                with T.init():
                    Y[vi] = 0
                Y[vi] = Y[vi] + X[vi, vj]

    class Mixed(nn.Module):
        def forward(self, x):
            n = x.shape[0]
            x = nn.extern("workflows.double", [x], out=nn.Tensor.placeholder((n, 4), "float32"))
            x = nn.tensor_expr_op(topi.nn.relu, "relu", [x])
            return nn.tensor_ir_op(total, "total", [x], nn.Tensor.placeholder((n,), "float32"))

    traced, _ = Mixed().export_tvm({"forward": {"x": nn.spec.Tensor(("n", 4), "float32")}})

    bb, n = relax.BlockBuilder(), T.int64()
    x = relax.Var("x", relax.TensorStructInfo((n, 4), "float32"))
    with bb.function("forward", [x]):
        with bb.dataflow():
            y = bb.emit(relax.call_dps_packed("workflows.double", [x], out_sinfo=x.struct_info))
            y, sinfo = bb.emit_te(topi.nn.relu, y), relax.TensorStructInfo((n,), "float32")
            y = bb.emit_output(relax.call_tir(bb.add_func(total, "total"), [y], out_sinfo=sinfo))
        bb.emit_func_output(y)

    a = floats(3, 4)
    for mod in (traced, bb.get()):
        check(tvm, tvm.compile(mod, "llvm"), [a], np.maximum(2 * a, 0).sum(1))


def test_a_kernel_is_scheduled_and_timed(tvm):
    from tvm import te

    A, B = te.placeholder((16, 16), name="A"), te.placeholder((16, 16), name="B")
    k = te.reduce_axis((0, 16), "k")
    Y = te.compute((16, 16), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="Y")
    C = te.compute((16, 16), lambda i, j: te.max(Y[i, j], 0), name="C")
    mod = tvm.IRModule(
        {"main": te.create_prim_func([A, B, C]).with_attr({"global_symbol": "main"})}
    )

    sch = tvm.s_tir.Schedule(mod)
    _, j, k = sch.get_loops(product := sch.get_sblock("Y"))
    j0, j1 = sch.split(j, factors=[None, 8])
    sch.reorder(j0, k, j1)
    sch.reverse_compute_at(sch.get_sblock("C"), j0)
    sch.decompose_reduction(product, k)
    sch.trace.show()
    sch.show()

    a, b = floats(16, 16), floats(16, 16)
    for lib in (tvm.tirx.build(sch.mod, target="llvm"), tvm.tirx.build(mod, target="llvm")):
        tensors = [tvm.runtime.tensor(array) for array in (a, b, np.zeros_like(a))]
        assert lib.time_evaluator("main", tvm.cpu(), number=1)(*tensors).mean > 0
        np.testing.assert_allclose(tensors[2].numpy(), np.maximum(a @ b, 0), atol=1e-4)


def test_targets_and_codes_describe_devices(tvm):
    import tvm_ffi
    from tvm.target import Target

    assert Target.current(allow_none=True) is None
    with pytest.raises(Exception, match="[Tt]arget"):
        Target.current(allow_none=False)
    with Target({"kind": "cuda", "arch": "sm_80"}, host="llvm"):
        target = Target.current(allow_none=False)
    assert (target.kind.name, target.host.kind.name) == ("cuda", "llvm")
    assert (target.attrs["arch"], target.attrs.get("max_num_threads")) == ("sm_80", 1024)
    assert list(Target("nvidia/nvidia-a100").keys) == ["cuda", "gpu"]
    assert Target("metal").with_host("llvm").attrs["thread_warp_size"] == 16
    assert list(Target("llvm").keys) == ["cpu"]

    codes = tvm.DataTypeCode
    assert tvm.runtime.DataType("uint4").type_code == codes.UINT == 1
    assert tvm.DataType("float8_e4m3fn").type_code == codes.Float8E4M3FN == 10
    assert tvm.cuda().dlpack_device_type() == tvm_ffi.DLDeviceType.kDLCUDA == 2
    assert tvm.cpu()._DEVICE_TYPE_TO_NAME[tvm_ffi.DLDeviceType.kDLCPU] == "cpu"
