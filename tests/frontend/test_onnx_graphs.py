"""What the importer does with a model as a whole: its files, sizes, functions and errors."""

import numpy as np
import pytest
from support.onnx_models import operators, parse, run
from support.onnx_runtime import onnx, run_model

import rx
from rx.script import R

from_onnx = rx.frontend.onnx.from_onnx
WEIGHT = np.arange(1200, dtype="float32").reshape(4, 300)
X = np.linspace(-2, 2, 12, dtype="float32").reshape(3, 4)


def linear():
    return parse("g (float[n, 4] x) => (float[n, 300] y) { y = MatMul(x, w) }", w=WEIGHT)


def assert_matches_runtime(model, *inputs):
    mod = from_onnx(model)
    assert rx.analysis.well_formed(mod)
    for pair in zip(run(mod, *inputs), run_model(model, *inputs), strict=True):
        assert len({(np.shape(x), np.asarray(x).dtype) for x in pair}) == 1
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6)
    return mod


def weights_of(mod):
    calls = [binding.value for block in mod["main"].body.blocks for binding in block.bindings]
    operands = [operand for call in calls for operand in call.args]
    return [np.asarray(x.data) for x in operands if isinstance(x, rx.Constant)]


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="m.data")
    return path


def test_arithmetic_on_shapes_leaves_no_trace():
    model = parse(
        """g (float[batch, seq, 8] x) => (float[a, 2, 4] y) {
            shape = Shape(x)
            b = Gather(shape, zero)
            s = Gather(shape, one)
            rows = Mul(b, s)
            first = Unsqueeze(rows, axes)
            target = Concat<axis = 0>(first, rest)
            unused = Exp(x)
            y = Reshape(x, target)
        }""",
        zero=0,
        one=1,
        axes=[0],
        rest=[2, 4],
    )
    mod = assert_matches_runtime(model, np.ones((3, 5, 8), "float32"))
    assert operators(mod) == ["reshape"]
    assert str(mod["main"].ret_struct_info) == 'R.Tensor((batch * seq, 2, 4), dtype="float32")'


def test_names_come_from_the_model_and_parse_back():
    model = parse("g (float[n] x) => (float[n] y) { h = Relu(x) y = Neg(h) }")
    relu, negative = model.graph.node
    relu.output[0] = negative.input[0] = "/encoder/layer.0/Relu_output_0"
    model.graph.input[0].name = relu.input[0] = 'input.1"\n'
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch size"
    mod = from_onnx(model)
    assert "encoder_layer_0_Relu: R.Tensor((batch_size,)" in mod.script()
    assert mod["main"].params[0].name_hint == "input_1"
    for each in (mod, from_onnx(model, sanitize_input_names=False)):
        rx.assert_structural_equal(rx.script.from_source(each.script()), each)


def test_sizes_keep_their_relations():
    model = parse(
        "g (float[n] x, float[m] y) => (float[m] z) { c = Concat<axis=0>(x, x) z = Add(c, y) }"
    )
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*n"
    mod = assert_matches_runtime(model, X[0], X[1:].ravel())
    with pytest.raises(rx.Error):
        rx.run(mod, X[0], X.ravel())


def test_a_slice_of_a_position_table_keeps_the_length_plain():
    model = parse(
        """g (float[n, 300] x) => (float[n, 300] y) {
            length = Shape<end = 1>(x)
            positions = Slice(w, start, length)
            y = Add(x, positions)
        }""",
        w=WEIGHT,
        start=[0],
    )
    mod = assert_matches_runtime(model, WEIGHT[1:])
    assert str(mod["main"].ret_struct_info) == 'R.Tensor((n, 300), dtype="float32")'


def test_shape_dict_fixes_sizes():
    assert from_onnx(linear(), {"x": [3, 4]})["main"].ret_struct_info.shape[0].value == 3
    with pytest.raises(rx.Error, match="`xx`, which is no input"):
        from_onnx(linear(), {"xx": [3, 4]})


def test_sizes_that_depend_on_data():
    model = parse(
        """g (float[n, 4] x, int64[2] shape) => (int64[2, k] places, float[a, b] y) {
            positive = Relu(x)
            places = NonZero(positive)
            y = Reshape(x, shape)
        }"""
    )
    assert_matches_runtime(model, X, np.array([-1, 6]))


@pytest.mark.parametrize("options", [{}, {"keep_params_in_input": True}])
def test_a_module_outlives_its_external_weights(external, options):
    mod, weights = rx.frontend.detach_params(from_onnx(external, **options))
    data = external.parent / "m.data"
    for content in (bytes(data.stat().st_size), b""):
        data.write_bytes(content)
        np.testing.assert_allclose(run(mod, X, *weights.get("main", ()))[0], X @ WEIGHT)


def test_external_weights_are_shared_on_request(external):
    mod = from_onnx(external, share_weights=True)
    np.testing.assert_allclose(run(mod, X)[0], X @ WEIGHT)
    with (external.parent / "m.data").open("r+b") as file:
        file.write(np.float32(7).tobytes())
    assert weights_of(mod)[0][0, 0] == 7


def test_a_weight_that_is_used_twice_is_held_once():
    text = "g (float[4, 300] x) => (float[4, 300] y) { h = Add(x, w) y = Mul(h, w) }"
    assert np.shares_memory(*weights_of(from_onnx(parse(text, w=WEIGHT))))


def test_faults_in_external_data(external):
    bare, data = onnx.load(external, load_external_data=False), external.parent / "m.data"
    with pytest.raises(rx.ArgumentError, match="pass the model's path"):
        from_onnx(bare)
    for content in (data.read_bytes()[:-1], b""):
        data.write_bytes(content)
        with pytest.raises(rx.ArgumentError, match="m.data is truncated"):
            from_onnx(external)
    data.unlink()
    with pytest.raises(rx.ArgumentError, match="cannot read .*m.data"):
        from_onnx(external)
    bare.graph.initializer[0].external_data[0].value = "../m.data"
    external.write_bytes(bare.SerializeToString())
    with pytest.raises(rx.ArgumentError, match="outside the model's folder"):
        from_onnx(external)


def test_truncated_and_foreign_files_give_one_line(tmp_path):
    path = tmp_path / "m.onnx"
    whole = parse("g (float[4] x) => (float[4] y) { y = Add(x, w) }", w=X[0]).SerializeToString()
    # The last entry is an opset that the graph does not use.
    cut = [whole[:size] for size in range(whole.rindex(b"local") - 4)]
    for content in [*cut, b"PK\x03\x04zip", b"import rx\n", bytes(range(256))]:
        path.write_bytes(content)
        with pytest.raises(rx.ArgumentError, match=r"^[^\n]*not an ONNX model, or is truncated$"):
            from_onnx(path)


def test_weights_as_parameters():
    mod = from_onnx(linear(), keep_params_in_input=True)
    assert [param.name_hint for param in mod["main"].params] == ["x", "w"]
    assert mod["main"].attrs["num_input"] == 1
    detached, params = rx.frontend.detach_params(mod)
    assert "params" in mod["main"].attrs and "params" not in detached["main"].attrs
    np.testing.assert_allclose(run(detached, X, *params["main"])[0], X @ WEIGHT)
    np.testing.assert_allclose(run(detached, X, -WEIGHT)[0], X @ -WEIGHT)


def test_local_functions_with_attributes():
    model = parse(
        """g (float[n, 4] x) => (float[n, 4] y) {
            h = local.Twice<slope = 0.5>(x)
            y = local.Twice<slope = 3.0>(h)
        }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice<slope>(x) => (y) {
            h = local.Leak<a: float = @slope>(x)
            y = Add(h, h)
        }
        <domain: "local", opset_import: ["": 18]>
        Leak<a>(x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }"""
    )
    assert operators(assert_matches_runtime(model, X)) == ["nn.leakyrelu", "add"] * 2


BRANCH = """g (float[n, 4] x, bool flag) => (float[a, 4] y, float[n, 4] z) {
    y, z = If(%s) <
        then_branch = yes () => (float[a, 4] p, float[n, 4] q) { p = Concat<axis = 0>(x, x) q = Exp(x) },
        else_branch = no () => (float[a, 4] r, float[n, 4] s) { r = Neg(x) s = Abs(r) }
    >
}"""


@pytest.mark.parametrize("flag", [False, True])
def test_branches(flag):
    assert_matches_runtime(parse(BRANCH % "flag"), X, np.array(flag))
    decided = assert_matches_runtime(parse(BRANCH % "known", known=flag), X, np.array(False))
    assert operators(decided) == (["concat", "exp"] if flag else ["negative", "abs"])


def test_a_branch_that_squeezes_the_first_row_leaves_a_rank():
    model = parse(
        """g (float[n, 4] x) => (float[4] y) {
            row = Slice(x, zero, one)
            length = Shape<end = 1>(row)
            is_one = Equal(length, one)
            y = If(is_one) <
                then_branch = yes () => (float[] p) { p = Squeeze(row, zero) },
                else_branch = no () => (float[] q) { q = Identity(row) }
            >
        }""",
        zero=[0],
        one=[1],
    )
    mod = assert_matches_runtime(model, X)
    assert operators(mod) == ["strided_slice", "require", "squeeze"]
    with pytest.raises(rx.RunError, match="an empty input takes a branch of another rank"):
        run(mod, X[:0])


def test_squeeze_checks_that_a_symbolic_size_is_not_one():
    mod = assert_matches_runtime(
        parse("g (float[n, 1, 4] x) => (float[] y) { y = Squeeze(x) }"), X[:, None]
    )
    with pytest.raises(rx.RunError, match="give it `axes`: `n` is 1, but must not be 1"):
        run(mod, X[:1, None])


@pytest.mark.parametrize("last", [-1, 4])
def test_a_size_that_is_zero_at_run_time_copies_a_dimension(last):
    text = """g (float[n, 4] x, float[m] z) => (float[a, b] y) {
        rows = Shape(z)
        target = Concat<axis = 0>(rows, last)
        y = Reshape(x, target)
    }"""
    for rows in (0, 3):
        assert_matches_runtime(parse(text, last=[last]), X, X[:rows, 0])


def test_a_size_of_the_tensor_itself_stays_plain_and_is_checked():
    text = """g (float[n, m] x) => (float[a, b] y) {
        rows = Shape<start = 1>(x)
        target = Concat<axis = 0>(rows, last)
        y = Reshape(x, target)
    }"""
    mod = assert_matches_runtime(parse(text, last=[-1]), X)
    assert str(mod["main"].ret_struct_info) == 'R.Tensor((m, n), dtype="float32")'
    with pytest.raises(rx.RunError, match="Reshape would take a size of 0"):
        run(mod, X[:, :0])


def test_kept_weights_are_read_or_checked():
    model = parse(
        """g (float[n, 4] x) => (float[n, 2, 2] y, int64[1] z) {
            rows = Shape<end = 1>(x)
            most = Max(half, half)
            target = Concat<axis = 0>(rows, most, half)
            y = Reshape(x, target)
            z = Mul(factor, half)
        }""",
        half=[2],
        factor=[5],
    )
    mod, _ = rx.frontend.detach_params(from_onnx(model, keep_params_in_input=True))
    rx.assert_structural_equal(rx.script.from_source(mod.script()), mod)
    assert str(mod["main"].ret_struct_info.fields[0]) == 'R.Tensor((n, 2, 2), dtype="float32")'
    assert run(mod, X, [2], [7])[1] == [14]
    with pytest.raises(rx.RunError, match=r"`half` decides a shape, so it must be \[2\]"):
        run(mod, X, [1], [7])


def test_outputs_keep_their_names():
    model = parse(
        """g (float[2, 4] x) => (float[2, 4] y, seq(float[1, 4]) rows, float[2, 4] x) {
            y = Neg(x)
            rows = SplitToSequence(x)
        }"""
    )
    model.graph.output[0].name = model.graph.node[0].output[0] = "logits:0"
    mod = from_onnx(model)
    assert list(mod["main"].attrs["output_names"]) == ["logits:0", "rows.0", "rows.1", "x"]
    rx.assert_structural_equal(rx.script.from_source(mod.script()), mod)


@pytest.mark.parametrize("name", ["-1", "1", "?"])
def test_a_dim_param_that_is_no_identifier_is_still_any_size(name):
    model = linear()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    assert_matches_runtime(model, X)


def test_a_sparse_weight_in_a_branch():
    model = parse(BRANCH.replace("Exp(x)", "Add(x, w)") % "flag")
    parts = map(onnx.numpy_helper.from_array, (X[0, :2], np.array([1, 3])), "wi")
    model.graph.node[0].attribute[0].g.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(*parts, [4])
    )
    assert_matches_runtime(model, X, np.array(True))


def test_split_counts_the_outputs_that_have_no_name():
    model = parse("g (float[3, 4] x) => (float[1, 4] y) { y, b, c = Split(x) }", 13)
    model.graph.node[0].output[1:] = ["", ""]
    np.testing.assert_array_equal(run(from_onnx(model), X)[0], X[:1], strict=True)


@pytest.mark.parametrize(
    "node",
    [
        'Gelu<approximate = "sigmoid">(x)',
        "LpNormalization<p = 3>(x)",
        'GlobalMaxPool<mode = "">(x)',
        'MaxPool<kernel_shape = [1], auto_pad = "SAME">(x)',
    ],
)
def test_an_unknown_setting_is_not_taken_for_another(node):
    with pytest.raises(rx.UnsupportedError, match=node.partition("<")[0] + " with .*`"):
        from_onnx(parse(f"g (float[1, 3, 4] x) => (float[] y) {{ y = {node} }}", 20))


@pytest.mark.parametrize("operator", ["MatMulInteger", "ConvInteger"])
def test_integer_products_keep_their_narrow_operands(operator):
    model = parse(
        f"""g (float[n, 4, 4] x) => (int32[] y) {{
            q, scale, zero = DynamicQuantizeLinear(x)
            y = {operator}(q, w, zero, w_zero)
        }}""",
        w=np.arange(200, 248, dtype="uint8").reshape(3, 4, 4),
        w_zero=np.uint8(130),
    )
    x = WEIGHT.ravel()[:48].reshape(3, 4, 4) - 9
    mod = assert_matches_runtime(model, x)
    calls = [binding.value for block in mod["main"].body.blocks for binding in block.bindings]
    products = [call for call in calls if call.op.name.endswith(("matmul", "conv1d"))]
    assert {x.struct_info.dtype for call in products for x in call.args} == {"uint8"}
    back = rx.export.to_onnx(mod)
    assert {node.op_type for node in back.graph.node} & {operator, "MatMul", "Conv"} == {operator}
    np.testing.assert_array_equal(run_model(back, x)[0], run_model(model, x)[0], strict=True)


UNKNOWN = """g (float[n, 4] x) => (float[n, 4] y) {
    a = local.Scale<by = 3.0>(x)
    b = local.Scale<by = 2.0>(a)
    c, d = local.Pair(b)
    y = Sub(c, d)
}"""


def test_unsupported_operators_are_reported_at_once():
    model = parse(UNKNOWN.replace("y = Sub(c, d)", "y = Relu<future = 1>(x)"))
    with pytest.raises(rx.UnsupportedError) as caught:
        from_onnx(model)
    assert caught.value.message.splitlines() == [
        "the model uses 3 unsupported operators:",
        "  local.Scale, at `a`, `b`",
        "  local.Pair, at `c`",
        "  Relu with the attribute `future`, at `y`",
    ]


def test_converters_from_the_user():
    converters = {
        "local.Scale": lambda x, by: x * R.const(by),
        "Pair": lambda x: (x, R.abs(x)),
        "Sub": R.add,
    }
    mod = from_onnx(parse(UNKNOWN), custom_convert_map=converters)
    np.testing.assert_allclose(run(mod, X)[0], 6 * (X + abs(X)), rtol=1e-6)
    with pytest.raises(rx.KindError, match="local.Pair at `c`: the converter must return"):
        from_onnx(parse(UNKNOWN), custom_convert_map=converters | {"Pair": lambda x: 1})


def test_a_wrong_model_is_rejected_at_its_node():
    model = parse("g (float[n, 5] x) => (float[n, 300] y) { y = MatMul(x, w) }", w=WEIGHT)
    with pytest.raises(rx.ShapeError, match="MatMul at `y`"):
        from_onnx(model)


def test_a_node_that_breaks_its_specification_is_named():
    model = parse("g (float[n, 4] x) => (float[n] y) { y = DepthToSpace<blocksize = 2>(x) }")
    with pytest.raises(rx.ArgumentError, match="DepthToSpace at `y`: its inputs or attributes"):
        from_onnx(model)


def test_a_damaged_name(tmp_path):
    (tmp_path / "m.onnx").write_bytes(linear().SerializeToString().replace(b"Mul", b"M\xffl"))
    with pytest.raises(rx.ArgumentError, match="is damaged"):
        from_onnx(tmp_path / "m.onnx")


@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_breaks_ties_by_rows_in_either_storage_order(order):
    model = parse(f"""g (float[n, 2, h, 5] x) => (float[n, 2, a, b] y, int64[n, 2, a, b] places) {{
        y, places = MaxPool<kernel_shape = [3, 2], pads = [1, 0, 1, 1], storage_order = {order}>(x)
    }}""")
    assert_matches_runtime(model, np.random.default_rng(0).integers(0, 2, (2, 2, 4, 5)).astype("f"))


@pytest.mark.parametrize("operator", ["Elu", "Celu", "Selu"])
def test_an_exponential_unit_has_a_gradient_where_its_unused_arm_would_overflow(operator):
    model = parse(
        f"g (float[2] x) => (float y) {{ e = {operator}(x) y = ReduceSum<keepdims=0>(e) }}"
    )
    mod = rx.transform.Gradient("main")(from_onnx(model))
    _, (slopes,) = rx.run(mod, np.float32([100, 1]), entry="main_adjoint")
    assert slopes[0] == slopes[1] >= 1


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        ("Flatten<axis = 5>(x)", 18, "axis 5 is out of range"),
        ('QLinearConv<auto_pad = "same">(x, s, z, x, s, z, s, z)', 18, "`auto_pad` set to 'same'"),
        ("QLinearConv<stride = [1, 1]>(x, s, z, x, s, z, s, z)", 18, "the attribute `stride`"),
        ('Upsample<height_scale = 2.0, width_scale = 2.0, mode = "cubic">(x)', 6, "`mode` set to"),
    ],
)
def test_an_attribute_outside_the_specification_is_refused(node, opset, message):
    text = f"g (uint8[1, 1, 2, 2] x) => (uint8[a, b, c, d] y) {{ y = {node} }}"
    with pytest.raises(rx.Error, match=message):
        from_onnx(parse(text, opset, s=np.float32(1), z=np.uint8(0)))
