"""Damaged scripts and files give a program or an `rx.Error`. RX_FUZZ=100 tries 100 times as many."""

import json
import os

import pytest
from support.capped import run_capped
from support.fuzzing import SAMPLES
from support.oversized import graph, kernel

import rx
from rx.script import from_source

EFFORT = int(os.environ.get("RX_FUZZ", "1"))


@pytest.mark.parametrize(
    ("kind", "count"), [("scripts", 200), ("calls", 600), ("json", 200), ("files", 100)]
)
@pytest.mark.one_in(2)
def test_a_seeded_slice(kind, count):
    code = f"from support.fuzzing import fuzz; print(fuzz({kind!r}, range({count * EFFORT})))"
    accepted = int(run_capped(code, cpu_seconds=60 * EFFORT))
    assert accepted < count * EFFORT and (accepted or kind == "files")


@pytest.mark.parametrize(
    "expression",
    [
        "open('ran', 'w')",
        "__import__('os').mkdir('ran')",
        "eval(\"open('ran', 'w')\")",
        "R.function.__globals__['__builtins__']['open']('ran', 'w')",
        "R.const(1).data.numpy().tofile('ran')",
        "Path('ran').touch()",
    ],
)
def test_text_is_not_executed_wherever_it_stands(expression, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    head = "from pathlib import Path\n"
    assert from_source(graph("pass", head + expression)).params
    for text in [
        graph(f"y = {expression}", head),
        graph(f"y: {expression!r} = x", head),
        graph(f"y: R.Tensor(({expression!r},)) = x", head),
        graph("y = N", f"{head}N = {expression}"),
        graph("y = g()", f"{head}def g(k={expression}): return k"),
        head + kernel(expression),
    ]:
        with pytest.raises(rx.Error):
            from_source(text)
    assert not os.listdir()


@pytest.mark.parametrize("expression", ["(lambda: 1).home", "R.dataflow().finish"])
def test_text_cannot_reach_into_the_parser(expression):
    with pytest.raises(rx.ScriptError, match="cannot use the attribute"):
        from_source(graph(f"y = {expression}"))


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("y = R.sum(x, axis=0, axis=-1)", "given twice"),
        ("y = R.sum(x, **{'axis': 0}, axis=-1)", "given twice"),
        ("a, *b, *c = 1, 2, 3", "a star belongs"),
        ("def g():\n  break\ng()", "inside a loop"),
        ("y = max(T.int64(), 2, first=1)", "first"),
    ],
)
def test_what_python_refuses_is_refused(statement, reason):
    with pytest.raises(rx.Error, match=reason):
        from_source(graph(statement))


@pytest.mark.parametrize(
    "statement",
    [
        "with T.sblock((2,)):\n  A[0] = 1",
        "with T.attr(0, 1, 2):\n  A[0] = 1",
        "for i in T.thread_binding(0, 4, thread=n):\n  A[i] = 1",
        "k = T.SizeVar(A[0])",
        "k = T.handle('int8', 1)",
        "T.evaluate(T.StringImm(n))",
        "T.evaluate(T.call_intrin('int32', A[0]))",
    ],
)
def test_a_name_must_be_a_string(statement):
    with pytest.raises(rx.KindError, match="must be a string"):
        from_source(kernel(statement))


@pytest.mark.parametrize(
    "statement", ["A[0] = T.Let(1, where={A: 2})", "T.bind(1, var=A[0])", "T.LetStmt(1, var=A[0])"]
)
def test_only_a_variable_can_be_bound(statement):
    with pytest.raises(rx.KindError, match="binds a variable"):
        from_source(kernel(statement))


def test_a_stray_argument_does_not_become_a_span():
    with pytest.raises(rx.KindError, match="too many arguments"):
        from_source(graph("y = R.TupleGetItem(R.tuple(x, x), 1, 0)"))


@pytest.mark.parametrize(
    ("kind", "slot", "value"),
    [
        ("core.Call", "args", None),
        ("core.Call", "args", [1]),
        ("core.Call", "op", "relax.add"),
        ("core.Call", "attrs", 1),
        ("core.Var", "vid", {"id": [0, None]}),
        ("core.Function", "body", {"object": 0}),
        ("ir.IRModule", "by_name", {"dict": [["main", 1]]}),
        ("tir.For", "kind", 9),
        ("core.TensorStructInfo", "dims", None),
        ("tir.SBlockRealize", "iter_values", []),
    ],
)
def test_json_with_the_wrong_thing_in_a_slot_is_refused(kind, slot, value):
    document = json.loads(rx.ir.save_json([from_source(sample) for sample in SAMPLES[1:3]]))
    next(slots for name, slots in document["objects"] if name == kind)[slot] = value
    with pytest.raises(rx.Error, match=f"`{slot}`|string|each axis"):
        rx.ir.load_json(json.dumps(document))
