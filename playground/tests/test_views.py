"""The normal form, the shapes, the graph, a run, the kernels, and the examples."""

import pytest
from build import examples
from driving import TABS
from playwright.sync_api import expect

import rx

SCRIPT = """@R.function
def main(x: R.Tensor(("n", 2), "float32"), y: R.Tensor(("m", 2), "float32")):
    both = R.concat([x, y])
    logs = R.log(both)
    fours = R.reshape(logs, (-1, 4))
    return fours
"""
SEVERAL = """@I.ir_module
class A:
    @R.function
    def helper(x: R.Tensor((5,), "int32")):
        return x
    @R.function
    def main(x: R.Tensor((6,), "int32")):
        return x

@I.ir_module
class B:
    @R.function
    def main(x: R.Tensor((7,), "int32")):
        return x
"""
MARKUP = "<img src=x onerror=alert(1)></text></svg><b>"


def test_the_normal_form_is_what_rx_prints(site):
    lines = site.open(script=SCRIPT).result.locator(".cm-line").all_text_contents()
    assert lines == rx.script.from_source(SCRIPT).script(concise=True).splitlines()


def test_shapes_and_checks_lead_to_their_lines(site):
    assert site.open(script=SCRIPT).tab("Shapes").rows()[1:] == [
        ["y", "(m, 2)", "float32", "parameter", "2"],
        ["both", "(n + m, 2)", "float32", "concat", "3"],
        ["logs", "(n + m, 2)", "float32", "log", "4"],
        ["fours", "((n + m) // 2, 4)", "float32", "reshape", "5"],
        ["return", "((n + m) // 2, 4)", "float32", "", ""],
        ["(n + m) % 2 == 0", "5"],
    ]
    site.button("4").click()
    expect(site.page.locator("#script .cm-activeLine")).to_contain_text("R.log(both)")


def test_the_graph_is_drawn_and_zooms(site):
    picture = site.open(script=SCRIPT).tab("Graph").result.locator("svg")
    expect(picture).to_contain_text("both = concat")
    expect(picture).to_contain_text("float32[n + m, 2]")
    width = picture.bounding_box()["width"]
    assert site.press("Zoom in") and picture.bounding_box()["width"] > width * 1.2
    assert site.press("Fit") and picture.bounding_box()["width"] == width


def test_a_run_shows_each_value_and_the_first_that_is_not_finite(site):
    site.open(script=SCRIPT, view="run")
    expect(site.failure).to_contain_text("Random values for x, y, with n=3, m=4")
    site.page.get_by_label("Inputs").fill("x=[[1, 0]], y=[[1, -1]]")
    rows = site.settle().rows()
    assert [name.split()[0] for name, _ in rows] == ["x", "y", "both", "logs", "fours", "return"]
    assert rows[2][1] == "[[ 1.,  0.],\n [ 1., -1.]]"
    assert rows[-1] == ["return\nfloat32[1, 4]", "[[  0., -inf,   0.,  nan]]"]
    expect(site.result.locator(".culprit th")).to_contain_text("logs")


def test_the_seed_chooses_the_random_values(site):
    first = site.open(script=SCRIPT, view="run", inputs="m=1").rows()
    site.page.get_by_label("Seed").fill("7")
    assert site.settle().rows() != first
    site.page.get_by_label("Seed").fill("0")
    assert site.settle().rows() == first


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("n=print(1)", "cannot read the inputs"),
        ("n=1) + (2", "cannot read the inputs"),
        ("n=1, n=2", "cannot read the inputs"),
        ("k=1", "no parameter or size is named `k`"),
        ("n=1.5", "must be a whole number"),
        ("n=2, x=[[1, 2]]", "make `n` both 2 and 1"),
        ("x=[1, 2, 3]", "`x`"),
        ("n=100_000_000_000", "cannot make `x`"),
    ],
)
def test_unfit_inputs_are_explained(site, inputs, message):
    expect(site.open(script=SCRIPT, view="run", inputs=inputs).failure).to_contain_text(message)


def test_a_dtype_that_a_browser_lacks_refuses_only_to_run(site):
    site.open(script=SCRIPT.replace("float32", "bfloat16"))
    assert site.hints()[0] == ": (n + m, 2) bfloat16"
    expect(site.tab("Kernels").result).to_contain_text("T.prim_func")
    expect(site.tab("Run").failure).to_contain_text("an array of bfloat16 needs ml_dtypes")


def test_kernels_are_fused_or_not(site):
    site.open(script=SCRIPT.replace('"n"', "1").replace('"m"', "3")).tab("Kernels")
    expect(site.result).to_contain_text("def fused_concatenate_tir_log")
    site.page.get_by_label("Fuse operators").uncheck()
    expect(site.settle().result).to_contain_text("def concatenate(")
    expect(site.result).not_to_contain_text("fused")


def test_a_function_is_chosen_among_several(site):
    site.open(script=SEVERAL, view="shapes")
    menu = site.page.get_by_label("Function")
    expect(menu.locator("option")).to_have_text(["A.main", "A.helper", "B.main"])
    for label, shape in [("B.main", "(7,)"), ("A.helper", "(5,)"), ("A.main", "(6,)")]:
        menu.select_option(label)
        assert site.settle().rows()[0][1] == shape


def test_a_long_table_is_cut_and_says_so(site):
    script = SCRIPT.replace(
        "    logs", "    for _ in range(1500):\n        both = -both\n    logs", 1
    )
    expect(site.open(script=script, view="shapes").result).to_contain_text("506 more rows")
    expect(site.result.locator("table").first.locator("tbody tr")).to_have_count(1000)


def test_text_stays_text_in_every_view(site):
    script = f"""@R.function(name={MARKUP!r})
def main(x: R.Tensor((2,), "float32")):
    y = R.str({MARKUP!r})
    return x, y

@R.function(name="other" + {MARKUP!r})
def other(x: R.Tensor((2,), "float32")):
    return x
"""
    python = f"print({MARKUP!r})\nraise ValueError({MARKUP!r})"
    other = script.replace("y = R.str(", "y = R.str('!' + ")
    site.open(script=script, other=other, python=python, passes=["my_pass", MARKUP], step=1)
    markup = site.page.locator("body").locator("img[src], b")
    for name in TABS:
        site.tab(name)
        if name == "Passes":
            expect(site.press("Run my pass").page.locator("#printed")).to_have_text(MARKUP)
        where = site.page.locator("#entry") if name == "Shapes" else site.result
        expect(where).to_contain_text(MARKUP)
        expect(markup).to_have_count(0)
    site.write(script.replace("y = R.str(", "y = R.Tensor((2,), "))
    expect(site.page.locator("#script .problems")).to_contain_text(MARKUP)
    expect(markup).to_have_count(0)


@pytest.mark.parametrize("example", list(examples()), ids=lambda example: example["id"])
def test_an_example_works_in_every_view(site, example):
    site.open().page.get_by_label("Examples and your work").select_option(label=example["title"])
    expect(site.editor()).to_contain_text(example["work"]["script"].partition("\n")[0])
    assert site.settle().hints()
    expect(site.page.locator(".problems li")).to_have_count(0)
    for name in TABS[: None if "other" in example["work"] else -1]:
        site.tab(name)
        if name == "Passes" and "python" in example["work"]:
            site.press("Run my pass")
        assert site.failure.is_hidden(), site.failure.inner_text()
        expect(site.result).not_to_be_empty()
        expect(site.page.locator(".steps :is(.failed, .waiting, .unreached)")).to_have_count(0)
