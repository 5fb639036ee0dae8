"""Programs as TVM's teaching material wrote them in 2023, from lone kernels to whole models."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, "float32")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-4, atol=1e-4)


@pytest.fixture
def layer(tvm):
    from tvm.script import tir as T

    @tvm.script.ir_module
    class Layer:
        @T.prim_func
        def layer(X: T.Buffer[(8, 12), "float32"], W: T.Buffer[(12, 16), "float32"], Out: T.Buffer[(8, 16), "float32"]):  # fmt: skip
            T.func_attr({"global_symbol": "layer", "tir.noalias": True})
            Sum = T.alloc_buffer((8, 16), dtype="float32")
            for i, j, k in T.grid(8, 16, 12):
                with T.block("Sum"):
                    vi = T.axis.spatial(8, i)
                    vj = T.axis.spatial(16, j)
                    vk = T.axis.reduce(12, k)
                    with T.init():
                        Sum[vi, vj] = T.float32(0)
                    Sum[vi, vj] = Sum[vi, vj] + X[vi, vk] * W[vk, vj]
            for i, j in T.grid(8, 16):
                with T.block("Out"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    Out[vi, vj] = T.max(Sum[vi, vj], T.float32(0))

    return Layer


def check_layer(tvm, module, name="layer"):
    x, w, out = floats(8, 12), floats(12, 16), tvm.nd.empty((8, 16), dtype="float32")
    lib, args = tvm.build(module, target="llvm"), (tvm.nd.array(x), tvm.nd.array(w), out)
    lib[name](*args)
    assert_close(out, np.maximum(x @ w, 0))
    assert len(lib.time_evaluator(name, tvm.cpu())(*args).results) == 1


def test_a_vector_kernel_is_shown_scheduled_and_built(tvm, capsys):
    from tvm.ir.module import IRModule
    from tvm.script import tir as T

    @tvm.script.ir_module
    class Twice:
        @T.prim_func
        def main(A: T.Buffer[32, "int64"], B: T.Buffer[(32,), "int64"]) -> None:
            T.func_attr({"global_symbol": "main", "tir.noalias": True})
            for i in range(32):
                with T.block("B"):
                    vi = T.axis.spatial(32, i)
                    B[vi] = A[vi] * T.int64(2)

    assert (type(Twice), type(Twice["main"])) == (IRModule, tvm.tir.PrimFunc)
    sch = tvm.tir.Schedule(Twice)
    (i,) = sch.get_loops(sch.get_block("B"))
    outer, middle, inner = sch.split(i, factors=[None, 4, 2])
    sch.reorder(outer, inner, middle)
    sch.parallel(outer)
    sch.mod.show()
    assert "T.parallel(4)" in capsys.readouterr().out
    a, b = tvm.nd.array(np.arange(32, dtype="int64")), tvm.nd.empty((32,), dtype="int64")
    tvm.build(sch.mod, target="llvm")["main"](a, b)
    assert isinstance(b, tvm.nd.NDArray)
    assert str(b) == str(np.arange(32) * 2)


def test_a_script_displays_as_code(layer):
    display = pytest.importorskip("IPython.display")
    assert "Sum" in display.Code(layer.script(), language="python")._repr_html_()


def test_a_tensor_expression_is_timed_as_it_is_written(tvm):
    from tvm import te

    A, B = te.placeholder((16, 8), name="A"), te.placeholder((8, 16), "float32", name="B")
    k = te.reduce_axis((0, 8), "k")
    C = te.compute((16, 16), lambda m, n: te.sum(A[m, k] * B[k, n], axis=k), name="C")
    func = te.create_prim_func([A, B, C]).with_attr("global_symbol", "main")
    lib, device = tvm.build(tvm.IRModule({"main": func}), target="llvm"), tvm.device("llvm", 0)
    a, b = floats(16, 8), floats(8, 16)
    args = [tvm.nd.array(x, device) for x in (a, b, floats(16, 16))]
    assert lib.time_evaluator(lib.entry_name, device, number=1)(*args).mean > 0
    assert_close(args[2], a @ b)
    assert "is_scheduled" in lib.as_text()


def test_a_schedule_reaches_a_target_that_was_written_out(tvm, layer):
    from tvm.script import tir as T

    @tvm.script.ir_module
    class Target:
        @T.prim_func
        def layer(X: T.Buffer[(8, 12), "float32"], W: T.Buffer[(12, 16), "float32"], Out: T.Buffer[(8, 16), "float32"]) -> None:  # fmt: skip
            T.func_attr({"global_symbol": "layer", "tir.noalias": True})
            Sum = T.alloc_buffer([8, 16], dtype="float32")
            for row in T.parallel(8):
                for tile in T.serial(2):
                    for lane in T.vectorized(8):
                        with T.block("Sum_init"):
                            i = T.axis.spatial(8, row)
                            j = T.axis.spatial(16, tile * 8 + lane)
                            Sum[i, j] = T.float32(0)
                    for k0 in T.serial(3):
                        for k1 in T.unroll(4):
                            for lane in T.serial(8):
                                with T.block("Sum_update"):
                                    i = T.axis.spatial(8, row)
                                    j = T.axis.spatial(16, tile * 8 + lane)
                                    k = T.axis.reduce(12, k0 * 4 + k1)
                                    Sum[i, j] = Sum[i, j] + X[i, k] * W[k, j]
                    for lane in T.vectorized(8):
                        with T.block("Out"):
                            i = T.axis.spatial(8, row)
                            j = T.axis.spatial(16, tile * 8 + lane)
                            Out[i, j] = T.max(Sum[i, j], T.float32(0))

    for moves_producer in (False, True):
        sch = tvm.tir.Schedule(layer)
        total, out = sch.get_block("Sum", func_name="layer"), sch.get_block("Out", "layer")
        if moves_producer:
            sch.compute_at(total, sch.split(sch.get_loops(out)[1], [None, 8])[0])
            row, _, lane, k = sch.get_loops(total)
        else:
            row, j, k = sch.get_loops(total)
            tile, lane = sch.split(j, [None, 8])
            sch.reverse_compute_at(out, tile)
        sch.parallel(row)
        k0, k1 = sch.split(k, [None, 4])
        sch.reorder(k0, k1, lane)
        sch.vectorize(sch.get_loops(sch.decompose_reduction(total, k0))[-1])
        sch.vectorize(sch.get_loops(out)[-1])
        sch.unroll(k1)
        tvm.ir.assert_structural_equal(sch.mod, Target)
    check_layer(tvm, Target)


def random_tiles(sch):
    block = sch.get_block("Sum", "main")
    _, j, k = sch.get_loops(block=block)
    outer, inner = sch.split(loop=j, factors=sch.sample_perfect_tile(loop=j, n=2))
    sch.reorder(outer, k, inner)
    sch.reverse_compute_at(block=sch.get_block("Out", "main"), loop=outer)
    sch.decompose_reduction(block, k)
    return sch


@pytest.mark.parametrize("has_space", [True, False])
def test_tuning_gives_the_fastest_of_its_trials(tvm, layer, has_space, tmp_path, capsys):
    from tvm import meta_schedule as ms

    module = tvm.IRModule.from_expr(layer["layer"].with_attr("global_symbol", "main"))
    target = "llvm --num-cores=1"
    database = ms.tune_tir(
        mod=module,
        target=target,
        max_trials_global=4,
        num_trials_per_iter=4,
        work_dir=str(tmp_path),
        task_name="main",
        seed=0,
        **({"space": ms.space_generator.ScheduleFn(random_tiles)} if has_space else {}),
    )
    sch = ms.tir_integration.compile_tir(database, module, target)
    records = database.get_all_tuning_records()
    assert 1 < len({str(record.trace) for record in records}) == len(database) <= 4
    sch.trace.show()
    fastest = min(records, key=lambda record: np.mean(record.run_secs))
    assert capsys.readouterr().out == f"{fastest.trace}\n"
    assert ("vectorize" in str(sch.trace)) != has_space
    tuned = sch.mod["main"].with_attr("global_symbol", "layer")
    layer.update_func(layer.get_global_var("layer"), tuned)
    check_layer(tvm, layer)
    assert ms.tir_integration.compile_tir(database, tuned, target) is None


WEIGHTS = {"w0": floats(6, 5), "b0": floats(6), "w1": floats(3, 6), "b1": floats(3)}
IMAGE = floats(1, 5)
SCORES = np.maximum(IMAGE @ WEIGHTS["w0"].T + WEIGHTS["b0"], 0) @ WEIGHTS["w1"].T + WEIGHTS["b1"]


def test_a_model_mixes_kernels_with_pytorch(tvm):
    torch = pytest.importorskip("torch")
    from tvm import relax
    from tvm.script import relax as R
    from tvm.script import tir as T

    @tvm.script.ir_module
    class Model:
        @T.prim_func
        def affine(x: T.handle, w: T.handle, b: T.handle, z: T.handle):
            m, n, k = T.int64(), T.int64(), T.int64()
            X = T.match_buffer(x, (1, m), "float32")
            W = T.match_buffer(w, (n, m), "float32")
            B = T.match_buffer(b, (n,), "float32")
            Z = T.match_buffer(z, (1, n), "float32")
            Y = T.alloc_buffer((1, n), "float32")
            for i, j, k in T.grid(1, n, m):
                with T.block("Y"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        Y[vi, vj] = T.float32(0)
                    Y[vi, vj] = Y[vi, vj] + X[vi, vk] * W[vj, vk]
            for i, j in T.grid(1, n):
                with T.block("Z"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    Z[vi, vj] = Y[vi, vj] + B[vj]

        @R.function
        def main(
            x: R.Tensor((1, "m"), "float32"),
            w0: R.Tensor(("n", "m"), "float32"),
            b0: R.Tensor(("n",), "float32"),
            w1: R.Tensor(("k", "n"), "float32"),
            b1: R.Tensor(("k",), "float32"),
        ):
            m, k, n = T.int64(), T.int64(), T.int64()
            with R.dataflow():
                first = R.call_dps_packed("affine", (x, w0, b0), R.Tensor((1, n), "float32"))
                hidden = R.call_dps_packed("lib.relu", (first,), R.Tensor((1, n), "float32"))
                out = R.call_dps_packed("lib.affine", (hidden, w1, b1), R.Tensor((1, k), "float32"))
                R.output(out)
            return out

    @tvm.register_func("lib.affine", override=True)
    def affine(x: tvm.nd.NDArray, w: tvm.nd.NDArray, b: tvm.nd.NDArray, out: tvm.nd.NDArray):
        x, w, b, out = map(torch.from_dlpack, (x, w, b, out))
        torch.mm(x, w.T, out=out)
        torch.add(out, b, out=out)

    @tvm.register_func("lib.relu", override=True)
    def relu(x: tvm.nd.NDArray, out: tvm.nd.NDArray):
        torch.maximum(torch.from_dlpack(x), torch.Tensor([0.0]), out=torch.from_dlpack(out))

    image, weights = tvm.nd.array(IMAGE), {k: tvm.nd.array(v) for k, v in WEIGHTS.items()}
    vm = relax.VirtualMachine(relax.build(Model, target="llvm"), tvm.cpu())
    assert_close(vm["main"](image, *weights.values()), SCORES)
    bound = relax.transform.BindParams("main", weights)(Model)
    assert "R.const" in bound.script()
    vm = relax.VirtualMachine(relax.vm_build.build(bound, target="llvm"), tvm.cpu())
    assert_close(vm["main"](image), SCORES)
    assert vm.module.time_evaluator("main", tvm.cpu(), number=2)(image).mean > 0


@pytest.mark.parametrize("returns_the_local", [False, True])
@pytest.mark.parametrize("level", ["te", "operators"])
def test_a_traced_model_is_built_node_by_node(tvm, level, returns_the_local):
    torch = pytest.importorskip("torch")
    from tvm import relax, te, topi

    def rectify(A: te.Tensor) -> te.Tensor:
        assert A.shape[1] == A.shape[-1]
        return te.compute(A.shape, lambda *i: te.max(A(*i), 0), name="relu")

    def convert(bb, x, module):
        if isinstance(module, torch.nn.ReLU):
            return bb.emit_te(rectify, x) if level == "te" else bb.emit(relax.op.nn.relu(x))
        w, b = (param.data for param in (module.weight, module.bias))
        w = relax.const(w.cpu().numpy(), relax.DynTensorType(len(w.shape), "float32"))
        b = relax.const(b.cpu().numpy(), relax.TensorStructInfo(b.shape, "float32"))
        if level == "te":
            return bb.emit_te(topi.add, bb.emit_te(topi.nn.dense, x, w), b)
        return bb.emit(relax.op.linear(x, w, b))

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 6), torch.nn.ReLU(), torch.nn.Linear(6, 3))
    traced, bb, values = torch.fx.symbolic_trace(model), relax.BlockBuilder(), {}
    with bb.function("main"):
        with bb.dataflow():
            for node in traced.graph.nodes:
                if node.op == "placeholder":
                    values[node] = x = relax.Var("x", relax.TensorStructInfo((1, 5), "float32"))
                elif node.op == "call_module":
                    module = traced.get_submodule(node.target)
                    values[node] = local = convert(bb, values[node.args[0]], module)
            output = bb.emit_output(local)
        # Returning the block's own variable is a slip, but one that TVM let pass.
        bb.emit_func_output(local if returns_the_local else output, [x])
    assert ("R.call_tir" in bb.get().script()) == (level == "te")
    vm = relax.VirtualMachine(relax.build(bb.get(), target="llvm"), tvm.cpu())
    assert_close(vm["main"](tvm.nd.array(IMAGE)), model(torch.tensor(IMAGE)).detach())


def test_a_graph_is_fused_and_lowered_by_mutators(tvm):
    from tvm import relax, topi

    matmul, add = tvm.ir.Op.get("relax.matmul"), tvm.ir.Op.get("relax.add")

    @relax.expr_functor.mutator
    class Fuser(relax.PyExprMutator):
        def __init__(self, mod):
            super().__init__()
            self.mod_, self.count = mod, 0

        def run(self):
            for name, func in self.mod_.functions.items():
                if func.attrs is not None and "Primitive" in func.attrs.keys():  # noqa: SIM118
                    continue
                func = relax.analysis.remove_all_unused(self.visit_expr(func))
                self.builder_.update_func(name, func)
            return self.builder_.get()

        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            product = self.lookup_binding(call.args[0]) if call.op == add else None
            if not isinstance(product, relax.Call) or product.op != matmul:
                return call
            args = [*product.args, call.args[1]]
            x, w, b = params = [relax.Var(n, a.struct_info) for n, a in zip("xwb", args, strict=True)]  # fmt: skip
            bb, name = relax.BlockBuilder(), f"affine{self.count}"
            self.count += 1
            with bb.function(name, params):
                with bb.dataflow():
                    result = bb.emit_output(relax.op.add(bb.emit(relax.op.matmul(x, w)), b))
                bb.emit_func_output(result)
            callee = self.builder_.add_func(bb.get()[name].with_attr("Primitive", 1), name)
            return relax.Call(callee, args, None, None)

    kernels = {matmul: topi.nn.matmul, add: topi.add}
    kernels[tvm.ir.Op.get("relax.nn.relu")] = topi.nn.relu
    kernels[tvm.ir.Op.get("relax.permute_dims")] = topi.transpose

    @relax.expr_functor.mutator
    class Lowerer(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return self.builder_.call_te(kernels[call.op], *call.args) if call.op in kernels else call  # fmt: skip

    @tvm.ir.transform.module_pass(opt_level=0, name="Lower")
    class Lower:
        def transform_module(self, mod, ctx):
            lowerer = Lowerer(mod)
            for name, func in mod.functions.items():
                lowerer.builder_.update_func(name, lowerer.visit_expr(func))
            return lowerer.builder_.get()

    bb, x = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo((1, 5), "float32"))
    w0, b0, w1, b1 = (relax.const(weight, "float32") for weight in WEIGHTS.values())
    with bb.function("main", [x]):
        with bb.dataflow():
            hidden = bb.emit(relax.op.nn.relu(relax.op.linear(x, w0, b0)))
            out = bb.emit_output(bb.emit(relax.op.linear(hidden, w1, b1)))
        bb.emit_func_output(out)
    final = relax.transform.FuseTIR()(Lower()(Fuser(bb.get()).run()))
    assert isinstance(final["affine1"], tvm.tir.PrimFunc)
    vm = relax.VirtualMachine(relax.vm.build(final, target="llvm"), tvm.cpu())
    assert_close(vm["main"](tvm.nd.array(IMAGE)), SCORES)
