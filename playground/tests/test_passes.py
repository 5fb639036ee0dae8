"""Stepping through passes, a pass of one's own, comparing, and stopping."""

import pytest
from playwright.sync_api import expect
from serving import serving

import rx

SCRIPT = """@R.function
def main(x: R.Tensor(("n",), "float32")):
    with R.dataflow():
        a = R.exp(x)
        b = R.exp(x)
        unused = R.sin(x)
        c = R.add(a, b)
        R.output(c)
    return c
"""
REWRITER = """from rx.script import R

@R.rewriter
class my_pass:
    @R.function
    def pattern(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")):
        return x + y

    @R.function
    def replacement(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")):
        return x - (-y)
"""
ENDLESS_KERNEL = """@I.ir_module
class Module:
    @T.prim_func
    def spin(out: T.Buffer((1,), "int32")):
        out[0] = 0
        while out[0] < 1:
            out[0] = out[0] * 2

    @R.function
    def main():
        return R.call_tir(Module.spin, (), R.Tensor((1,), "int32"))
"""
DIVIDE = '@R.function\ndef f(x: R.Tensor(("n",), "int32")):\n    return R.divide(x, 4)\n'


def steps(site):
    return site.page.get_by_role("toolbar", name="Steps").get_by_role("button")


def test_passes_are_chosen_and_stepped_through_as_diffs(site):
    site.open(script=SCRIPT, view="passes")
    menu = site.page.get_by_label("Pass to add")
    expect(menu.locator("option")).to_have_text([*rx.transform.pass_summaries(), "my_pass"])
    for name in ("DeadCodeElimination", "EliminateCommonSubexpr", "LambdaLift"):
        menu.select_option(name)
        site.press("Add")
    expect(site.result).to_contain_text("It changed nothing.")
    removed, added = (
        site.result.locator(f".cm-{kind}") for kind in ("deletedChunk", "changedLine")
    )
    steps(site).last.press("ArrowLeft")
    expect(added.last).to_contain_text("R.add(a, a)")
    site.page.keyboard.press("ArrowLeft")
    expect(removed).to_contain_text("R.sin(x)")
    site.press("Run this pass later").press("Run this pass later").press("Run this pass earlier")
    expect(steps(site)).to_have_text(
        ["Input", "EliminateCommonSubexpr", "DeadCodeElimination", "LambdaLift"]
    )
    site.press("Remove")
    expect(steps(site)).to_have_text(["Input", "EliminateCommonSubexpr", "LambdaLift"])
    site.press("Compare")
    expect(site.editor("other")).to_contain_text("R.add(a, a)")
    expect(site.result).to_contain_text("Not structurally equal")


def test_a_pass_of_ones_own_runs_and_is_verified(site):
    site.open(script=SCRIPT, view="passes", verify=True).write(REWRITER, "python")
    site.page.keyboard.press("ControlOrMeta+Enter")
    expect(site.settle().result).to_contain_text("R.negative(a)")
    expect(site.result).to_contain_text("`main` gave the same results")
    site.write(SCRIPT.replace("R.exp", "R.cos"))
    expect(site.result.locator(".cm-line")).to_contain_text(["R.cos(x)", "R.negative(a)"])
    site.write(REWRITER.replace("x - (-y)", "y * x"), "python")
    expect(site.result).to_contain_text("runs only when you ask")
    expect(site.press("Run my pass").result).to_contain_text("changed what `main` computes")
    expect(site.result).to_contain_text("R.multiply(a, a)")


@pytest.mark.parametrize(
    ("python", "message"),
    [
        ("def my_pass(m):\n    return 1 / 0", "line 2, in my_pass return 1 / 0"),
        ("def my_pass(:", "SyntaxError"),
        ("def other(m): pass", "defines no `my_pass`"),
        ("def my_pass(m): pass", "NoneType"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("def my_pass(m): return my_pass(m)", "RecursionError"),
    ],
)
def test_a_pass_that_fails_is_explained(site, python, message):
    site.open(view="passes", passes=["my_pass", "Normalize"], python=python).press("Run my pass")
    expect(site.result.locator(".note")).to_contain_text(message, use_inner_text=False)
    expect(steps(site)).to_have_class(["start", "failed", "unreached"])


def test_long_printing_is_cut(site):
    python = "print('a' * 15_000, 'b' * 15_000)\nmy_pass = lambda module: module"
    text = site.open(view="passes", python=python).press("Run my pass").page.inner_text("#printed")
    assert text == f"{'a' * 15_000} {'b' * 4_999}\n(and more)"


def test_a_pass_cannot_reach_another_server(site, tmp_path):
    (tmp_path / "secret").write_text("reached")
    with serving(tmp_path) as other:
        python = f"from pyodide.http import open_url\nprint(open_url('{other}/secret').read())"
        site.open(view="passes", python=python).press("Run my pass")
    expect(site.result.locator(".note")).to_contain_text("Failed to load")
    expect(site.page.locator("#printed")).to_be_hidden()
    assert all(other in fault for fault in site.faults)  # The browser reports its refusal.
    site.faults.clear()


def test_what_a_pass_did_to_python_ends_with_its_work(site):
    python = "import rx\nrx.viz.graph = None\ndef my_pass(m): return m"
    site.open(view="passes", python=python).press("Run my pass")
    expect(site.tab("Graph").failure).to_contain_text("not callable")
    expect(site.open(view="graph").result.locator("svg")).to_be_visible()


def test_a_runaway_pass_leaves_the_editor_alive_and_can_be_stopped(site):
    site.open(script=SCRIPT, view="passes", python="while True: print('again')")
    site.button("Run my pass").click()
    site.page.wait_for_timeout(1500)
    site.editor().fill(SCRIPT.replace('"n"', '"rows"'))
    expect(site.page.locator("#script .hint").first).to_have_text(": (rows,) float32")
    expect(site.page.locator("#view")).to_have_attribute("aria-busy", "true")
    expect(site.press("Stop").result).to_contain_text("runs only when you ask")
    assert site.tab("Shapes").rows()[0][1] == "(rows,)"


def test_a_runaway_program_can_be_stopped_by_keyboard_and_tried_again(site):
    site.open(script=ENDLESS_KERNEL).page.get_by_role("tab", name="Run").click()
    for _ in range(2):
        expect(site.button("Stop")).to_be_visible()
        site.page.wait_for_timeout(1500)
        site.page.keyboard.press("Control+.")
        expect(site.settle().failure).to_contain_text("Stopped.")
        site.button("Try again").click()
    expect(site.button("Stop")).to_be_visible()
    site.page.wait_for_timeout(1500)
    assert site.open(script=SCRIPT, view="shapes").rows()[0][0] == "x"  # Other work does not wait.


@pytest.mark.parametrize(
    ("other", "verdicts"),
    [
        (DIVIDE.replace("x", "y"), ["Structurally equal", "The same results", "Proved"]),
        (
            DIVIDE.replace("R.divide(x, 4)", "R.where(x < 0, x + 3, x) >> 2").replace(" f(", " g("),
            ["Not structurally equal", "The same results", "Proved"],
        ),
        (
            DIVIDE.replace("R.divide(x, 4)", "x >> 2"),
            ["Not structurally equal", "The results differ", "The results differ"],
        ),
        (
            DIVIDE.replace("R.divide(x, 4)", "R.divide(R.take(x, R.argsort(R.zeros_like(x))), 4)"),
            ["Not structurally equal", "The same results", "Unknown"],
        ),
    ],
    ids=["renamed", "right", "wrong", "unknown"],
)
def test_two_programs_are_compared_in_three_ways(site, other, verdicts):
    site.open(script=DIVIDE, view="compare").write(other, "other")
    for check, verdict in zip(("Structure", "Results", "Proof"), verdicts, strict=True):
        site.page.get_by_role("radio", name=check).check()
        assert site.settle().result.locator("h3").all_inner_texts() == [verdict]


def test_a_verdict_does_not_outlive_its_programs(site):
    site.open(script=DIVIDE, view="compare").press("Copy from program.py")
    expect(site.result).to_contain_text("Structurally equal")
    expect(site.write(DIVIDE + "(", "other").result).to_be_empty()
