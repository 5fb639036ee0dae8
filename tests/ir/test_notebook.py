"""What a real IPython kernel sends to a notebook."""

import pytest
from support.pages import Page

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("ipykernel")

DEFINITIONS = """
@rx.register_func("scale")
def scale(x):
    return x * {factor}

@rx.op.operator("cell.shift", infer=lambda ctx, x: x.with_dtype(x.dtype), run=lambda x: x + {factor})
def shift(x):
    return rx.op.make_call(shift, x)

@rx.register_pipeline("mine")
def mine():
    return rx.transform.Normalize()

@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((1,), "float32")):
        y = R.call_pure_packed("scale", x, sinfo_args=R.Tensor((1,), "float32"))
        return shift(y) * {factor}

print(rx.run(Module, [1]))
""".strip()
BROKEN = """
@R.function
def f(x: R.Tensor((4, 5), "float32")):
    y = R.exp(x)
    return R.matmul(y, x)
""".strip()
CELLS = {
    "imports": "import os, rx\nfrom rx.script import I, R\nos.environ['NO_COLOR'] = ''",
    "broken": BROKEN,
    "mended": BROKEN.replace("y, x", "y, x.T"),
    "first": DEFINITIONS.format(factor=2),
    "again": DEFINITIONS.format(factor=2),
    "edited": DEFINITIONS.format(factor=3),
    "module": "Module",
    "function": "f",
    "struct_info": "f.ret_struct_info",
    "show": "Module.show()",
    "run": "def go():\n    f([1])\ngo()",
    "mismatch": "rx.assert_structural_equal(R.Tensor((4, 5)), R.Tensor((4, 6)))",
    "caught": "try: rx.assert_structural_equal(1, 2)\nexcept rx.Error as error: display(error)",
    "exercise": "with rx.testing.exercise('<i>hint</i>'):\n    assert f is None",
    "no_color": "os.environ['NO_COLOR'] = '1'\nf.show()\nf()",
}


def run_cells():
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS.values()]
    nbclient.NotebookClient(nbformat.v4.new_notebook(cells=cells), allow_errors=True).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, cells, strict=True)}


def test_the_cells():
    """One test, so that the kernel starts once however the suite is shared out."""
    outputs = run_cells()
    (error,) = outputs["broken"]
    report = "\n".join(error.traceback)
    assert "--> Cell In[2]:4:12\n4 |     return R.matmul(y, x)\n" in report
    assert report.count("R.matmul(y, x)") == 1 and ".py" not in report
    assert outputs["mended"] == []

    printed = ["".join(o.text for o in outputs[name]) for name in ("first", "again", "edited")]
    assert printed == ["[8.]\n", "[8.]\n", "[18.]\n"]

    for name in ("module", "function", "struct_info", "show"):
        (shown,) = outputs[name]
        assert Page(shown.data["text/html"]).text.strip() in shown.data["text/plain"]

    report = "\n".join(outputs["run"][0].traceback)
    assert "in go\n    f([1])" in report and "--> Cell In[3]:2" in report and ".py" not in report

    diff, error = outputs["mismatch"]
    assert Page(diff.data["text/html"]).rows[1] == ["R.Tensor((4, 5))", "R.Tensor((4, 6))"]
    assert error.ename == "MismatchError"

    assert outputs["caught"][0].data["text/plain"].startswith("not structurally equal")

    feedback, hint = (output.data["text/html"] for output in outputs["exercise"])
    assert Page(feedback).text.strip() == "Not yet.this failed: assert f is None"
    assert "<details><summary>Hint</summary>&lt;i&gt;hint&lt;/i&gt;</details>" in hint

    *text, error = outputs["no_color"]
    assert "\x1b" not in "".join([*(part.text for part in text), *error.traceback])
