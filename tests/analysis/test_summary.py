"""Counts of weights, arithmetic and memory, against PyTorch, by hand, and against a run."""

import re

import numpy as np
import pytest
from support.layered import X, stack
from support.operators import all_cases
from support.sweep import in_sweep

import rx
from rx import op
from rx.script import I, R, T, from_source


def function(body, params='x: R.Tensor(("n", 4), "float32")'):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return from_source(f"@R.function\ndef main({params}):\n{lines}")


def test_what_a_summary_lists():
    summary = rx.summary(stack(2))
    assert str(summary.inputs["x"]) == str(summary.outputs["result"])
    assert list(summary.operators.values()) == [4, 2, 2, 2, 1, 1]
    assert (summary.operators["matmul"], summary.operators["nn.relu"]) == (4, 2)
    assert (summary.parameters, summary.parameter_bytes) == (256, 1024)
    assert str(summary.multiply_adds) == "n * 256"
    assert rx.summary(stack(2, "weights")).parameters == 256
    assert rx.summary(stack(2), layer="model.layers.1.mlp", sizes={"n": 5}).flops == 5 * (256 + 8)
    assert "model_layers_7" in repr(rx.summary(stack(9)))


def test_a_name_stays_text_in_a_notebook():
    x = rx.Var("<b>", rx.TensorStructInfo([2], "float32"))
    html = rx.summary(rx.Function([x], x, x.struct_info))._repr_html_()
    assert "&lt;b&gt;" in html and "<b>" not in html


@pytest.mark.parametrize("pipeline", ["zero", "default", "default_build"])
def test_lowering_changes_no_count(pipeline):
    before, after = rx.summary(stack(2)), rx.summary(rx.get_pipeline(pipeline)(stack(2)))
    for name in "flops", "multiply_adds", "parameters":
        assert str(getattr(after, name)) == str(getattr(before, name))


def test_multiply_adds_are_half_of_what_pytorch_counts():
    torch = pytest.importorskip("torch")
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.grouped = torch.nn.Conv2d(4, 8, 3, stride=2, padding=1, groups=2)
            self.norm = torch.nn.BatchNorm2d(8)
            self.along = torch.nn.Conv1d(8, 6, 2, dilation=2)
            self.block = torch.nn.TransformerEncoderLayer(6, 2, 10, dropout=0, batch_first=True)

        def forward(self, x):
            x = self.along(self.norm(self.grouped(x)).flatten(2)).transpose(1, 2)
            x = self.block(x)
            return torch.einsum("bij,bik->bjk", x, x.sin())

    model, sizes = Model().eval(), ({0: torch.export.Dim("batch")},)
    program = torch.export.export(model, (torch.randn(2, 4, 7, 5),), dynamic_shapes=sizes)
    mod = rx.frontend.torch.from_exported_program(program)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.randn(5, 4, 7, 5))
    assert rx.summary(mod, sizes={"batch": 5}).multiply_adds * 2 == counter.get_total_flops()
    assert rx.summary(mod).parameters == sum(p.numel() for p in model.parameters()) + 2 * 8


def test_a_users_operator_counts_by_its_definition():
    @op.operator("test_summary.cube", scalar=lambda x: x * x * x + 1)
    def cube(x):
        return op.make_call(cube, x)

    @op.operator("test_summary.gram", decompose=lambda x: cube(x) @ op.permute_dims(x))
    def gram(x):
        return op.make_call(gram, x)

    x = rx.Var("x", rx.TensorStructInfo([5, 4], "float32"))
    summary = rx.summary(rx.BlockBuilder().normalize(rx.Function([x], gram(x), R.Object())))
    assert (summary.flops, summary.multiply_adds) == (3 * 20 + 2 * 100, 100)


@I.ir_module
class Triangle:
    @T.prim_func(private=True)
    def lower(a: T.handle, b: T.handle):
        m = T.int64()
        A, B = T.match_buffer(a, (m, m), "float32"), T.match_buffer(b, (m,), "float32")
        for i in range(m):
            B[i] = T.float32(0)
            for j in range(i + 1):
                B[i] = B[i] + A[i, j] * A[j, i]

    @R.function(private=True)
    def once(x: R.Tensor(("k", "k"), "float32")):
        k = T.int64()
        return R.call_tir(Triangle.lower, (x,), R.Tensor((k,), "float32"))

    @R.function
    def main(x: R.Tensor(("n", "n"), "float32"), y: R.Tensor((3, 3), "float32")):
        return Triangle.once(x), Triangle.once(y)


def test_a_kernel_counts_by_its_loops_at_each_call():
    summary = rx.summary(Triangle, sizes={"n": 2000})
    assert summary.multiply_adds == 2000 * 2001 // 2 + 6 and summary.operators == {"lower": 2}


@pytest.mark.parametrize(
    "value, name",
    [
        ("R.sort(x)", "sort"),
        ('R.call_pure_packed("f", x, sinfo_args=R.Tensor((2,), "float32"))', "f"),
        ("R.exp(R.unique(x))", "exp"),
    ],
)
def test_what_is_unknown_is_never_zero(value, name):
    alone = rx.summary(function(f"return {value}"))
    assert alone.flops is None and name in alone.uncounted
    assert "FLOPs          unknown" in repr(alone)
    assert "at least 4 * n" in repr(rx.summary(function(f"return {value}, x + x")))


def test_a_size_that_depends_on_data_leaves_the_peak_unknown():
    summary = rx.summary(function("return R.nonzero(x)"))
    assert summary.peak_bytes is None and "1 value of unknown size" in repr(summary)


@pytest.mark.parametrize("n", [1, 3, 50])
def test_the_peak_is_what_a_run_holds(n):
    func = function(
        "a = R.exp(x)\nview = R.permute_dims(a)\nsquare = R.matmul(a, view)\n"
        "b = R.sum(square, axis=0)\nwide = R.concat([x, x, x], axis=1)\nreturn b, R.sum(wide), view"
    )
    x, held = np.ones((n, 4), "float32"), []

    class Measuring(rx.runtime.Interpreter):
        def call_operator(self, call, operands, scope):
            result = super().call_operator(call, operands, scope)
            arrays = [v for v in (*scope.values(), result) if isinstance(v, np.ndarray)]
            owners = {id(o): o for o in (a if a.base is None else a.base for a in arrays)}
            held.append(sum(owner.nbytes for owner in owners.values()) - x.nbytes)
            return result

    Measuring(rx.IRModule({"main": func})).run(x)
    assert rx.summary(func, sizes={"n": n}).peak_bytes == max(held)
    formula = rx.arith.to_expr(rx.summary(func).peak_bytes)
    assert rx.arith.evaluate(formula, {func.params[0].struct_info.shape[0]: n}) == max(held)


def test_memory_of_a_model_that_is_not_lowered():
    lowered = rx.transform.CallTIRRewrite()(rx.transform.LegalizeOps()(stack(2)))
    report = rx.analysis.estimate_memory_usage(stack(2))
    assert "Unplanned: 384 * n bytes in 12 allocations" in report
    assert report == rx.analysis.estimate_memory_usage(lowered)
    values = rx.trace(stack(2), X)
    assert 384 * len(X) == sum(
        values[name].nbytes for name in values.seconds if "weight" not in name
    )


def test_a_formula_too_long_to_read_is_named_by_its_sizes():
    params = ", ".join(f'x{i}: R.Tensor(("size_{i}",), "float32")' for i in range(20))
    summary = rx.summary(function(f"return {', '.join(f'R.exp(x{i})' for i in range(20))}", params))
    assert "a formula in size_0, size_1, size_2 and 17 more" in repr(summary)
    assert max(map(len, repr(summary).split("\n"))) < 100 and "size_19" in str(summary.flops)


def test_sizes_are_checked():
    func = function("return R.reshape(x, (-1, 8))")
    assert "n % 2 == 0" in repr(rx.summary(func))
    for sizes, reason in ({"n": 3}, "false for n=3"), ({"m": 1}, "no size"), ({"n": -2}, "from 0"):
        with pytest.raises(rx.Error, match=reason):
            rx.summary(func, sizes=sizes)


@in_sweep
def test_every_operator_with_loops_is_counted():
    without_loops = """
        arange argsort bitwise_and einsum median multinomial_from_uniform nn.attention_var_len
        nonzero random_normal random_uniform scatter_elements sort topk unique
        vision.all_class_non_max_suppression vision.get_valid_counts vision.non_max_suppression
    """
    cases = (case for case in all_cases().values() if "static" not in case.without)
    uncounted = {
        name for case in cases for name in rx.summary(case.function("static")[0]).uncounted
    }
    assert {name for name in uncounted if not name.startswith("ccl.")} <= {*without_loops.split()}


@pytest.mark.parametrize(
    "old, new",
    [
        (r"for j in range\(.*", 'for j in range(T.Cast("int64", A[i, i])):'),
        (r"A\[j, i\]", 'T.call_pure_extern("float32", "f", A[j, i])'),
    ],
)
def test_a_kernel_whose_work_is_hidden_is_not_counted(old, new):
    text = re.sub(old, new, Triangle.script())
    assert rx.summary(from_source(text)).uncounted == {"lower": 2}
