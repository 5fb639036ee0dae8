"""The exact text. What TVM can also print was recorded from TVM 0.25."""

import io
import sys

import numpy as np
import pytest

import rx
from rx import tir
from rx.ir import AccessPath
from rx.script import I, R, T

a = tir.Var("a", "int64")
SINFO = rx.TensorStructInfo([1, a, 3], "float32")
TENSOR = 'R.Tensor((1, a, 3), dtype="float32")'
x, y, d = rx.Var("x", SINFO), rx.Var("y", SINFO), rx.DataflowVar("d", SINFO)


@pytest.mark.parametrize(
    ("node", "text"),
    [
        (rx.ObjectStructInfo(), "R.Object"),
        (rx.PrimStructInfo(value=a + 1), "R.Prim(value=a + 1)"),
        (rx.ShapeStructInfo(), "R.Shape(ndim=-1)"),
        (rx.ShapeStructInfo([1, a]), "R.Shape([1, a])"),
        (rx.TensorStructInfo(dtype=""), "R.Tensor"),
        (rx.TensorStructInfo(ndim=2), 'R.Tensor(dtype="float32", ndim=2)'),
        (rx.TensorStructInfo([4, "?"], "int8"), 'R.Tensor((4, "?"), dtype="int8")'),
        (rx.TupleStructInfo([]), "R.Tuple"),
        (rx.FuncStructInfo([SINFO], SINFO), f"R.Callable(({TENSOR},), {TENSOR}, True)"),
        (rx.TensorType(), 'R.Tensor(ndim=-1, dtype="float32")'),
        (
            rx.FuncType([rx.ObjectType()], rx.ShapeType(3)),
            "I.FuncType([R.Object], R.Shape(ndim=3))",
        ),
        (rx.PrimValue(1), "R.prim_value(1)"),
        (rx.PrimValue(tir.IntImm("int32", 1)), "R.prim_value(T.int32(1))"),
        (rx.Tuple([]), "R.tuple()"),
        (rx.TupleGetItem(rx.Tuple([x, y]), 0), "(x, y)[0]"),
        (rx.const(1e-5), 'R.const(9.9999997473787516e-06, "float32")'),
        (rx.op.sum(x, [1]), "R.sum(x, axis=[1], keepdims=False)"),
        (rx.Call(rx.ExternFunc("f"), [x]), 'R.call_packed("f", x)'),
        ((a + 1) * 2, "(a + T.int64(1)) * T.int64(2)"),
        (tir.all(a < a * a, tir.Not(a == a + a)), "a < a * a and not a == a + a"),
        (tir.Add(1, 2), "T.Add(1, 2)"),
        (tir.FloatImm("float32", "inf"), 'T.float32("inf")'),
        (rx.ir.Attrs(b=[1], a="s"), '{"a": "s", "b": [1]}'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_line(node, text):
    assert node.script() == repr(node) == text


def test_a_fragment_declares_its_free_variables():
    block = rx.DataflowBlock([rx.VarBinding(d, x), rx.VarBinding(y, d)])
    assert rx.SeqExpr([block], y).script().splitlines() == [
        "a = T.int64()",
        f"x: {TENSOR}",
        "with R.dataflow():",
        f"    d: {TENSOR} = x",
        f"    y: {TENSOR} = d",
        "    R.output(y)",
        "y",
    ]
    assert x.script(verbose_expr=True) == f"a = T.int64()\nx: {TENSOR}\nx"


@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        y = R.call_tir(Module.copy, (x,), R.Tensor((n,), "float32"))
        z = R.exp(y)
        return z

    @T.prim_func(private=True)
    def copy(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        for i in range(n):
            with T.sblock("b"):
                v = T.axis.spatial(n, i)
                B[v] = A[v]


MODULE_TEXT = """\
# from rx.script import ir as I
# from rx.script import tir as T
# from rx.script import relax as R

@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def copy(a: T.handle, b: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n,))
        B = T.match_buffer(b, (n,))
        # with T.sblock("root"):
        for i in range(n):
            with T.sblock("b"):
                v = T.axis.spatial(n, i)
                T.reads(A[v])
                T.writes(B[v])
                B[v] = A[v]

    @R.function
    def main(x: R.Tensor(("n",), dtype="float32")) -> R.Tensor(("n",), dtype="float32"):
        n = T.int64()
        cls = Module
        y = R.call_tir(cls.copy, (x,), out_sinfo=R.Tensor((n,), dtype="float32"))
        z: R.Tensor((n,), dtype="float32") = R.exp(y)
        return z"""


def test_module():
    assert Module.script() == MODULE_TEXT


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ({"name": "M", "module_alias": ""}, "R.call_tir(M.copy,"),
        ({"show_all_struct_info": False}, "z = R.exp(y)"),
        ({"extra_config": {"relax.prefix": "X"}}, "    @X.function"),
        ({"indent_spaces": 1}, "\n  return z"),
        ({"print_line_numbers": True}, "\n 6 class Module:"),
        ({"syntax_sugar": False}, '        with T.sblock("root"):'),
    ],
)
def test_options(options, line):
    assert line in Module.script(**options)


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(TypeError, match="indent_spaces"):
        x.script(indent_space=2)


def test_a_path_underlines_one_occurrence_and_a_node_all():
    call = rx.op.add(x, x)
    second = AccessPath.root().attr("args").array_item(1)
    assert call.script(path_to_underline=[second]) == "R.add(x, x)\n         ^"
    assert call.script(obj_to_underline=[x]) == "R.add(x, x)\n      ^  ^"
    assert call.script(path_to_annotate={second: "note"}) == "R.add(x, x)  # note"


def test_context_lines():
    binding = Module["main"].body.blocks[0].bindings[1]
    lines = Module.script(obj_to_underline=[binding], num_context_lines=0).splitlines()
    assert [lines[0], lines[2].strip()] == ["(... 24 lines skipped ...)", "^" * 45]


def test_repr_abbreviates_large_constants():
    assert repr(rx.const(np.zeros((9, 9), "int8"))) == 'R.const(..., "int8", shape=(9, 9))'


@pytest.mark.parametrize(("terminal", "no_color"), [(True, ""), (True, "1"), (False, "")])
def test_show_colours_only_a_terminal(monkeypatch, terminal, no_color):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setenv("NO_COLOR", no_color)
    Module.show()
    assert ("\x1b[" in stream.getvalue()) == (terminal and not no_color)


def test_depth_does_not_overflow_the_stack():
    size, call, branch = a, x, x
    for _ in range(3000):
        size, call = size + a, rx.op.exp(call)
    for _ in range(600):
        branch = rx.If(y, x, branch)
    assert size.script().count("+") == call.script().count("exp") == 3000
    assert branch.script().count("else:") == 600
