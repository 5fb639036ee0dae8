import numpy as np
import pytest
from support.pages import Page

import rx
from rx.script import I, R, from_source


@R.function
def entropy(p: R.Tensor(("n",), "float32")):
    logs = R.log(p)
    terms = p * logs
    total = R.sum(terms)
    return total


@I.ir_module
class Calls:
    @R.function
    def main(x: R.Tensor((4,), "int32")):
        once = Calls.double(x)
        twice = Calls.double(once)
        halves = R.split(twice, 2)
        size = R.shape_of(x)
        return halves, size

    @R.function
    def double(x: R.Tensor((4,), "int32")):
        y = x + x
        return y


def test_values_by_name():
    p = np.float32([0.25, 0.75])
    trace = rx.trace(entropy, p)
    assert list(trace) == ["p", "logs", "terms", "total"]
    np.testing.assert_allclose(trace["terms"], p * np.log(p))
    assert trace.result == trace["total"] == entropy(p)
    assert list(trace.seconds) == ["logs", "terms", "total"] and trace.first_non_finite is None
    assert "log" not in trace
    with pytest.raises(KeyError, match="did you mean `logs`"):
        trace["log"]


def test_the_first_non_finite_value_is_marked():
    trace = rx.trace(entropy, [0, 1])
    assert trace.first_non_finite == "logs"
    rows = Page(trace._repr_html_()).rows
    assert [row[:5] + row[6:] for row in rows] == [
        ["name", "shape", "dtype", "min", "max", ""],
        ["p", "(2,)", "float32", "0", "1", ""],
        ["logs", "(2,)", "float32", "-inf", "0", "<- first: 1 inf"],
        ["terms", "(2,)", "float32", "0", "0", "1 NaN"],
        ["total", "()", "float32", "", "", "1 NaN"],
    ]
    assert rows[2][5].endswith(" ms")
    assert repr(trace).split() == " ".join(cell for row in rows for cell in row).split()


def test_calls_tuples_and_shapes():
    trace = rx.trace(Calls, np.int32([1, 2, 3, 4]))
    assert list(trace) == ["x", "double.y", "once", "double.y#2", "twice", "halves", "size"]
    rows = {row[0]: row[1:5] for row in Page(trace._repr_html_()).rows}
    assert rows["halves[1]"] == ["(2,)", "int32", "12", "16"]
    assert rows["size"] == ["(4,)", "shape", "", ""]


def test_memory_that_is_reused_is_shown_as_it_was_filled():
    chain = from_source('@R.function\ndef main(x: R.Tensor((2,), "float32")):\n return -(-(-(-x)))')
    planned = rx.get_pipeline("default_build")(rx.IRModule.from_expr(chain))
    trace = rx.trace(planned, np.float32([1, 2]))
    filled = [value.tolist() for name, value in trace.items() if name.startswith("alloc")]
    assert filled == [[-1, -2], [1, 2], [-1, -2], [1, 2]]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float16", "float64"])
@pytest.mark.parametrize("size", [0, 2])
def test_any_dtype_and_empty_tensors(dtype, size):
    x = rx.Var("x", rx.TensorStructInfo([size], dtype))
    trace = rx.trace(rx.Function([x], x), np.ones(size, rx.DataType(dtype).numpy))
    assert repr(trace).splitlines()[1].split()[:3] == ["x", f"({size},)", dtype]


def test_a_long_table_folds_and_names_stay_text():
    name, bb = "<img src=x>&amp;", rx.BlockBuilder()
    value = rx.Var(name, rx.TensorStructInfo([], "float32"))
    with bb.function("main", [value]):
        for _ in range(50):
            value = bb.emit(R.exp(value))
        bb.emit_func_output(value)
    page = Page(rx.trace(bb.get(), np.float32("nan"))._repr_html_())
    assert page.summaries == [f"51 values; the first NaN or infinity is in {name}"]
    assert page.rows[1][0] == name and "img" not in page.tags


@pytest.mark.parametrize("args", [(), (np.ones(2),), (np.ones((2, 2), "float32"),)])
def test_bad_arguments_fail_as_in_a_run(args):
    with pytest.raises(rx.Error) as run:
        rx.run(entropy, *args)
    with pytest.raises(rx.Error) as trace:
        rx.trace(entropy, *args)
    assert str(trace.value) == str(run.value)
