"""Pictures, read back from what Graphviz made of them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import corpus

import rx
from rx import transform
from rx.cli import main
from rx.script import from_source

DENSE = """
@R.function
def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 3), "float32")):
    with R.dataflow():
        product = R.matmul(x, w)
        active = R.nn.relu(product)
        out = R.nn.softmax(active)
        R.output(out)
    return out
"""
AWKWARD = [
    '"]; evil [label="x',
    "<script>alert(1)</script>",
    "</td></tr></table>>]; evil",
    "a & b &amp; ]]> c",
    r"back\slash \N \G \l end\\",
    "größe 尺寸",
]


@pytest.fixture
def graphviz():
    pytest.importorskip("graphviz")
    if shutil.which("dot") is None:
        pytest.skip("Graphviz is absent")


def layout(picture):
    """The text of each node, each edge as (from, text, to), and the nodes in each box."""
    finished = subprocess.run(["dot", "-Tjson"], input=picture.source.encode(), capture_output=True)
    assert (finished.returncode, finished.stderr) == (0, b"")
    drawing = json.loads(finished.stdout)

    def lines(part):
        return [step["text"].strip() for step in part.get("_ldraw_", ()) if "text" in step]

    objects = drawing["objects"]
    titles = [lines(part)[0] for part in objects]
    nodes = {lines(part)[0]: lines(part)[1:] for part in objects if "nodes" not in part}
    edges = {(titles[e["tail"]], *lines(e), titles[e["head"]]) for e in drawing["edges"]}
    boxes = {lines(p)[0]: [titles[i] for i in p["nodes"]] for p in objects if "nodes" in p}
    return nodes, edges, boxes


def test_edges_carry_shapes(graphviz):
    assert layout(rx.viz.graph(from_source(DENSE)))[1] == {
        ("x", "float32[n, 4]", "product = matmul"),
        ("w", "float32[4, 3]", "product = matmul"),
        ("product = matmul", "float32[n, 3]", "active = nn.relu"),
        ("active = nn.relu", "float32[n, 3]", "out = nn.softmax"),
        ("out = nn.softmax", "float32[n, 3]", "return"),
    }


def test_weights_are_notes_that_keep_their_shape(graphviz):
    name = "layer_" * 20
    function = from_source(DENSE.replace(", w", f", {name}")).with_attr("num_input", 1)
    nodes, edges, _ = layout(rx.viz.graph(function))
    (note,) = nodes["product = matmul"]
    assert note.endswith("layer_: float32[4, 3]") and len(note) < 70 and len(edges) == 4


def test_fused_groups_are_boxed(graphviz):
    steps = [transform.LegalizeOps(), transform.AnnotateTIROpPattern(), transform.FuseOps()]
    fused = transform.Sequential(steps)(rx.IRModule.from_expr(from_source(DENSE)))
    _, edges, boxes = layout(rx.viz.graph(fused))
    assert {box: [n.split()[-1] for n in inside] for box, inside in boxes.items()} == {
        "fused_matmul_relu": ["matmul", "relu"]
    }
    assert len(edges) == 5
    # Without its module, a group is one call.
    assert layout(rx.viz.graph(fused["main"]))[2] == {}


def test_groups_for_another_compiler_nest(graphviz):
    relu = transform.FusionPattern("lib.relu", rx.dpl.is_op("relax.nn.relu")(rx.dpl.wildcard()))
    module = rx.IRModule.from_expr(from_source(DENSE))
    offloaded = transform.FuseOpsByPattern([relu], annotate_codegen=True)(module)
    assert set(layout(rx.viz.graph(offloaded))[2]) == {"fused_relax_nn_relu_lib", "lib.relu"}


def test_branches_tuples_and_casts(graphviz):
    function = from_source("""
@R.function
def f(x: R.Tensor((4,), "float32"), c: R.Prim("bool")):
    halves = R.split(x, 2)
    if c:
        y = R.exp(halves[0])
    else:
        y = R.unique(halves[1])
    z = R.match_cast(y, R.Tensor(("k",), "float32"))
    return z, x
""")
    _, edges, boxes = layout(rx.viz.graph(function))
    assert set(boxes) == {"then", "else"}
    assert ("halves = split", "[1] float32[2]", boxes["else"][0]) in edges
    assert ("y = if", "float32[?]", "z = match_cast") in edges
    assert {edge[0] for edge in edges if edge[2] == "return"} == {"x", "z = match_cast"}


@pytest.mark.parametrize("text", AWKWARD)
def test_names_and_strings_stay_text(graphviz, text):
    x = rx.Var(text, rx.TensorStructInfo([rx.tir.Var(text, "int64")], "float32"))
    bb = rx.BlockBuilder()
    with bb.function("main", [x]):
        call = rx.call_pure_packed(text, x, rx.StringImm(text), sinfo_args=x.struct_info)
        bb.emit_func_output(bb.emit(call, "y"))
    picture = rx.viz.graph(bb.get())
    assert len(layout(picture)[0]) == 3
    elements = list(ElementTree.fromstring(picture.svg()).iter())
    tags = {element.tag.rpartition("}")[2] for element in elements}
    assert tags <= {"svg", "g", "title", "polygon", "path", "text"}
    assert {text, f"y = {text}"} <= {element.text for element in elements}


def test_control_characters_are_spelled_out(graphviz):
    x = rx.Var("a\0b\n\ud800", rx.ObjectStructInfo())
    assert r"a\x00b\n\ud800" in layout(rx.viz.graph(rx.Function([x], x)))[0]


def test_resnet(graphviz):
    nodes, _, _ = layout(rx.viz.graph(from_source(corpus.source("resnet")), fold=False))
    assert sum(title.endswith("nn.conv2d") for title in nodes) == 6


@pytest.mark.parametrize(
    ("name", "start"), [("g.svg", b"<?xml"), ("g.PNG", b"\x89PNG"), ("g.dot", b"digraph")]
)
def test_the_command_draws(graphviz, tmp_path, name, start):
    (tmp_path / "f.py").write_text(DENSE)
    assert main(["viz", str(tmp_path / "f.py"), "-o", str(tmp_path / name)]) == 0
    assert (tmp_path / name).read_bytes().startswith(start)


def test_the_command_without_the_package(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "graphviz", None)
    Path("f.py").write_text(DENSE)
    assert main(["viz", "f.py"]) == 0
    assert capsys.readouterr().out == rx.viz.graph(from_source(DENSE)).source
    assert main(["viz", "f.py", "-o", "f.svg"]) != 0
    assert 'pip install "graphviz>=' in capsys.readouterr().err
    assert main(["viz", "f.py", "-o", "f.jpg"]) == 2
    assert main(["viz", "f.py", "-o", "absent/f.dot"]) == 2
    assert main(["viz", "f.py", "--entry", "mian"]) != 0
    assert "did you mean `main`" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["f.py"]


def test_without_the_program_a_notebook_says_what_to_install(monkeypatch, tmp_path):
    pytest.importorskip("graphviz")
    monkeypatch.setenv("PATH", str(tmp_path))
    picture = rx.viz.graph(from_source(DENSE))
    assert "install `graphviz` with apt" in picture._repr_mimebundle_()["text/plain"]
    with pytest.raises(rx.MissingExtraError):
        picture.svg()


def test_what_cannot_be_drawn():
    with pytest.raises(rx.KindError, match="not a PrimFunc"):
        rx.viz.graph(from_source("@T.prim_func\ndef f():\n T.evaluate(0)"))
    with pytest.raises(rx.ArgumentError, match="no module"):
        rx.viz.graph(from_source(DENSE), "main")


def test_scalar_arguments_share_a_line(graphviz):
    function = from_source("@R.function\ndef f(x: R.Tensor((4,))):\n y = R.unique(x)\n return y")
    assert layout(rx.viz.graph(function))[0]["y = unique"] == ["1, 0, 0, 0"]
