"""The ways in which libraries of language models use TVM. TVM 0.25 gives the same values."""

import numpy as np

RANDOM = np.random.default_rng(0)


def exported(tvm, forward, **shapes):
    """The module of a method, which must survive printing."""
    from tvm.relax.frontend import nn

    model = type("Model", (nn.Module,), {"forward": forward})()
    spec = {name: nn.spec.Tensor(*shape) for name, shape in shapes.items()}
    spec["$"] = {"param_mode": "packed", "effect_mode": "none"}
    spec = nn.spec.ModuleSpec.from_raw({"forward": spec}, model)
    mod, _, _ = model.export_tvm(spec, allow_extern=True)
    tvm.ir.assert_structural_equal(tvm.script.from_source(mod.script(show_meta=True)), mod)
    return mod


def run(tvm, mod, *arrays):
    vm = tvm.relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())
    return vm["forward"](*map(tvm.runtime.tensor, arrays), []).numpy()


def test_weights_are_packed_into_words_and_unpacked(tvm):
    from tvm import te, tirx, topi
    from tvm.relax.frontend.nn import op

    def pack(w):
        n, r, q = w.shape[0], te.reduce_axis((0, 8), name="r"), te.reduce_axis((0, 8), name="q")
        groups = n, tirx.ceildiv(w.shape[1], 8)
        lowest = te.min_value(w.dtype)
        most = te.compute(
            groups,
            lambda *at: te.max(
                tirx.if_then_else(at[1] * 8 + r < 12, te.abs(w(at[0], at[1] * 8 + r)), lowest), r
            ),
            name="most",
        )
        scale = te.compute(groups, lambda i, j: most[i, j] / tirx.const(7, w.dtype), name="scale")

        def level(i, j):
            v = tirx.Var("v", w.dtype)
            clipped = tirx.min(tirx.max(tirx.round(v + 7), tirx.const(0, w.dtype)), 14)
            return tirx.Let(v, w[i, j] / scale[i, j // 8], clipped).astype("uint32")

        levels = te.compute(w.shape, level, name="levels")
        words = te.compute(
            groups,
            lambda i, j: tirx.sum(
                tirx.if_then_else(j * 8 + q < 12, levels[i, j * 8 + q] << (q * 4), 0), axis=q
            ),
            name="words",
        )
        return topi.transpose(words), scale

    def unpack(words, scale, shape):
        def element(i, j):
            shifted = tirx.shift_right(words[j // 8, i], ((j % 8) * 4).astype("uint32"))
            level = tirx.bitwise_and(shifted, tirx.const(15, "uint32"))
            return tirx.multiply(
                tirx.subtract(tirx.generic.cast(level, "float32"), tirx.const(7, "float32")),
                scale[i, j // 8],
            )

        return te.compute(shape, element, name="unpacked")

    def forward(self, w):
        words, scale = op.tensor_expr_op(pack, "pack", [w])
        shape = [w.shape[0], tirx.IntImm("int64", 12)]
        return op.tensor_expr_op(lambda a, b: unpack(a, b, shape), "unpack", args=[words, scale])

    w = RANDOM.normal(size=(3, 12)).astype("float32")
    scale = np.abs(np.pad(w, [(0, 0), (0, 4)])).reshape(3, 2, 8).max(2).repeat(8, 1)[:, :12] / 7
    result = run(tvm, exported(tvm, forward, w=(("n", 12), "float32")), w)
    np.testing.assert_allclose(result, np.round(w / scale) * scale, atol=1e-6)


def test_graph_level_operators_and_new_sizes_inside_a_method(tvm):
    from tvm import relax, te, tirx
    from tvm.relax.frontend import nn
    from tvm.relax.frontend.nn.op import wrap_nested

    def last(x):
        return te.compute((1, x.shape[1]), lambda _, j: x[x.shape[0] - 1, j], name="last")

    def bits(x):
        def sign(*at):
            return tirx.Select(tirx.reinterpret("int32", x(*at)) < 0, -1.0, 1.0)

        return te.compute(x.shape, sign, name="sign")

    def forward(self, x):
        rows: nn.IntExpr = tirx.Var("rows", "int64")
        sinfo = relax.TensorStructInfo([rows, 4], x.dtype)
        x = wrap_nested(relax.BlockBuilder().current().match_cast(x._expr, sinfo), "x")
        steps = wrap_nested(relax.op.arange(0, rows, dtype="int64"), "steps")
        x = x + nn.op.reshape(steps, (rows, 1)).astype(x.dtype)
        x = wrap_nested(relax.op.strided_slice(x._expr, [1], [1], [3]), name="middle")
        x = nn.Tensor(_expr=relax.BlockBuilder.current().emit(relax.op.negative(x._expr)))
        x = nn.tensor_expr_op(last, "last", args=[x], attrs={"op_pattern": 8})
        return x * nn.tensor_expr_op(bits, "bits", [x])

    x = RANDOM.normal(size=(3, 4)).astype("float32")
    result = run(tvm, exported(tvm, forward, x=(("n", 4), "float32")), x)
    np.testing.assert_allclose(result, np.abs(x[-1:, 1:3] + 2), atol=1e-6)


def test_a_kernel_over_a_closure_with_macros_and_sizes_as_arguments(tvm):
    from tvm import tirx
    from tvm.relax.frontend.nn import Tensor, op
    from tvm.script import tirx as T

    def offsets(counts, batch, experts):
        dtype = counts.dtype

        @T.inline
        def put(out, i, value):
            out[i] = value

        @T.prim_func(private=True, s_tir=True)
        def kernel(a: T.handle, b: T.handle, n: T.int64):
            T.func_attr({"tirx.noalias": True})
            A = T.match_buffer(a, shape=[n * experts], dtype=dtype)
            B = T.match_buffer(b, shape=[experts + 1], dtype=dtype)
            for e in T.serial(0, experts + 1):
                with T.sblock("offsets"):
                    i = T.axis.spatial(experts + 1, e)
                    end = T.meta_var(i * n - 1)
                    put(B, i, T.if_then_else(i > 0, A[end], T.int32(0)))

        out = Tensor.placeholder([experts + 1], dtype)
        return op.tensor_ir_op(kernel, "offsets", args=[counts, batch], out=out)

    def forward(self, chosen):
        batch, experts = chosen.shape
        assert isinstance(batch, tirx.Var)
        flat = op.permute_dims(chosen).reshape(batch * experts)
        return offsets(op.cumsum(flat, axis=0, dtype="int32"), batch, experts)

    chosen = RANDOM.integers(0, 2, (5, 3)).astype("int32")
    result = run(tvm, exported(tvm, forward, chosen=(("n", 3), "int32")), chosen)
    assert result.tolist() == [0, *chosen.sum(0).cumsum()]


def test_a_state_object_whose_kernels_use_the_sizes_of_its_caller(tvm):
    from tvm import relax, tirx
    from tvm.relax.frontend import nn
    from tvm.script import tirx as T

    def getter(most, shape):
        @T.prim_func(s_tir=True)
        def get(a: T.handle, b: T.handle):
            T.func_attr({"global_symbol": f"get_{len(shape)}"})
            n = T.int32(is_size_var=True)
            store = T.match_buffer(a, (most, *shape), "float16")
            out = T.match_buffer(b, (n, *shape), "float16", offset_factor=1)
            for i in range(n):
                for rest in T.grid(*shape):
                    with T.sblock("copy"):
                        vi, *vs = T.axis.remap("S" * (len(shape) + 1), [i, *rest])
                        T.buffer_store(out, T.BufferLoad(store, [vi, *vs]), [vi, *vs])

        return get

    class State(nn.Object):
        pass

    class Model(nn.Module):
        def create(self, most: tirx.Var):
            kernel = relax.BlockBuilder.current().add_func(getter(most, (2, 3)), "get_2")
            call = relax.call_pure_packed(
                "state.create",
                relax.PrimValue(1),
                relax.ShapeExpr([most]),
                [kernel],
                sinfo_args=[relax.ObjectStructInfo()],
            )
            return State(_expr=call, _name="state")

    spec = {"create": {"most": int, "$": {"param_mode": "none", "effect_mode": "none"}}}
    mod, _ = Model().export_tvm(spec)
    again = tvm.script.from_source(mod.script())
    assert {var.name_hint for var in again.get_global_vars()} == {"create", "get_2"}
    tvm.ir.assert_structural_equal(again["get_2"], mod["get_2"])
    tvm.ir.assert_structural_equal(again["create"], mod["create"], map_free_vars=True)
