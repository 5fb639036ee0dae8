"""Two programs side by side."""

import numpy as np
import pytest
from support.pages import Page

import rx
from rx.script import from_source


def function(call):
    head = '@R.function\ndef f(x: R.Tensor((2,), "float32")):'
    return from_source(f"{head}\n y = R.exp(x)\n z = {call}\n return z")


def kernel(*lines):
    return from_source("\n ".join(['@T.prim_func\ndef f(A: T.Buffer((4,), "int32")):', *lines]))


def marked(diff):
    return [line[0] + line[1:].strip() for line in str(diff).splitlines() if line[0] in "+-"]


@pytest.mark.parametrize("wrap", [lambda f: f, rx.IRModule.from_expr])
def test_only_what_changed_is_marked(wrap):
    diff = rx.viz.diff(wrap(function("R.sin(y)")), wrap(function("R.sin(x)")))
    assert [line[0] + line[-8:] for line in marked(diff)] == ["-R.sin(y)", "+R.sin(x)"]
    shown = Page(diff._repr_html_()).text
    assert shown.startswith("before") and shown.index("R.sin(y)") < shown.index("R.sin(x)")


def test_a_body_in_a_new_loop_is_the_same_but_a_line_that_leaves_one_is_not():
    bare = kernel("A[0] = 1", "A[1] = 2")
    inside = kernel("for i in range(2):", " A[0] = 1", " A[1] = 2")
    after = kernel("for i in range(2):", " A[0] = 1", "A[1] = 2")
    assert marked(rx.viz.diff(bare, inside)) == ["+for i in range(2):"]
    assert marked(rx.viz.diff(inside, after)) == ["-A[1] = 2", "+A[1] = 2"]


def test_equal_texts_are_not_taken_for_equal_programs():
    zeros, ones = (rx.Function([], rx.const(np.full(999, n, "int32"))) for n in (0, 1))
    assert str(rx.viz.diff(zeros, zeros)) == "no difference"
    assert "a large constant" in str(rx.viz.diff(zeros, ones))


def test_a_function_and_a_module_are_refused():
    with pytest.raises(rx.KindError, match="not Function and IRModule"):
        rx.viz.diff(function("y"), rx.IRModule())
