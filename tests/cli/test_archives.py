"""A .pt2 file is read as data: ordinary ones give PyTorch's results, and none runs code."""

import io
import json
import pickle
import sys
from collections import namedtuple
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

import rx
from rx.cli import main

torch = pytest.importorskip("torch")
nn, Dim = torch.nn, torch.export.Dim

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"
MARK = "open('ran', 'w').close()"
Pair = namedtuple("Pair", "a b")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_archives.Pair")


class Weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"a-1": nn.Linear(4, 4), "b 2": nn.Linear(4, 4)})
        self.layers["b 2"].weight = self.layers["a-1"].weight
        whole = torch.randn(6, 8)
        self.whole, self.part = nn.Parameter(whole), nn.Parameter(whole[1:5, ::2].t())
        self.register_buffer("kept", torch.randn(4).bfloat16())
        self.register_buffer("passing", torch.arange(4), persistent=False)
        self.register_buffer("nothing", torch.ones(0, 4))
        self.plain = torch.tensor(0.5)

    def forward(self, x):
        x = self.layers["b 2"](self.layers["a-1"](x)) @ self.part + self.whole.sum()
        x = torch.cat([x, self.nothing]) * self.kept + self.passing * self.plain
        return nn.functional.hardswish(x).clamp(min=float("-inf")).addcmul(x, x)


class Sizes(nn.Module):
    def forward(self, x, y):
        both = torch.cat([x, y])[::2] * (x.shape[0] / 3)
        return both[both > 0].cumsum(0), both.new_ones(x.shape[0] // 2 + 1).lerp(x.sum(), 0.5)


class Structured(nn.Module):
    def forward(self, pair, mode, *, options):
        with torch.no_grad():
            x = nn.functional.gelu(pair.a, approximate=mode).addcmul(pair.b, options["it's"])
        return {"out": torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_reads(program, *inputs, expected):
    torch.export.save(program, "m.pt2")
    assert main("convert m.pt2 m.rx".split()) == 0
    results = rx.run(rx.load("m.rx"), *(each.numpy() for each in inputs))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted.detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("strict", [False, True])
def test_weights_of_every_kind(strict):
    model, x = Weights(), torch.randn(5, 4)
    shapes = ({0: Dim("n")},)
    program = torch.export.export(model, (x[:3],), dynamic_shapes=shapes, strict=strict)
    assert_reads(program, x, expected=[model(x)])


def test_related_sizes_and_sizes_from_data():
    n, inputs = Dim("n", min=4), (torch.randn(7), torch.randn(15))
    example, shapes = (torch.randn(5), torch.randn(11)), ({0: n}, {0: 2 * n + 1})
    program = torch.export.export(Sizes(), example, dynamic_shapes=shapes)
    assert_reads(program, *inputs, expected=Sizes()(*inputs))


def test_nested_inputs_and_branches():
    a, b, c = (torch.randn(3) for _ in range(3))
    args, kwargs = (Pair(a, b), "tanh"), {"options": {"it's": c}}
    x = nn.functional.gelu(a, approximate="tanh") + b * c
    program = torch.export.export(Structured(), args, kwargs)
    assert_reads(program, a, b, c, expected=[x.sin() if x.sum() > 0 else x.cos()])
    assert [param.name_hint for param in rx.load("m.rx")["main"].params[:2]] == ["pair_a", "pair_b"]
    assert list(rx.load("m.rx")["main"].attrs["output_names"]) == ["out"]


def test_several_programs_in_one_archive(capsys):
    from torch.export.pt2_archive._package import package_pt2

    x, layers = torch.tensor([-1.0, 2.0]), {"model": nn.ReLU(), "other": nn.Tanh()}
    programs = {name: torch.export.export(layer, (x,)) for name, layer in layers.items()}
    package_pt2("m.pt2", exported_programs=programs)
    assert main("convert m.pt2 m.rx".split()) == 2
    assert "model, other" in capsys.readouterr().err
    assert main("convert m.pt2 m.rx --module other".split()) == 0
    np.testing.assert_allclose(rx.run(rx.load("m.rx"), x.numpy())[0], x.tanh(), rtol=1e-6)


@pytest.fixture(scope="module")
def records():
    """Of a program that PyTorch must decompose, since that runs the Python that it generates."""
    file, shapes = io.BytesIO(), ({0: Dim("n")},)
    program = torch.export.export(Weights(), (torch.ones(3, 4),), dynamic_shapes=shapes)
    torch.export.save(program, file)
    with ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def check(records):
    with ZipFile("m.pt2", "w") as archive:
        for name, data in records.items():
            archive.writestr(f"m/{name}", data)
    code = main("check m.pt2".split())
    assert not Path("ran").exists()
    return code


class Marks:
    def __reduce__(self):
        return exec, (MARK,)


def test_what_the_graph_does_not_need_is_not_read(records, monkeypatch):
    Path("marks.py").write_text(MARK)
    monkeypatch.syspath_prepend(".")
    graph = json.loads(records[GRAPH])
    call = graph["graph_module"]["module_call_graph"][0]["signature"]
    version, tree = json.loads(call["in_spec"])
    context = json.dumps([{"__enum__": True, "fqn": "marks:Kind", "name": "A"}])
    tree["children_spec"][0] |= {"type": "builtins.dict", "context": context}
    call |= {"in_spec": json.dumps([version, tree]), "forward_arg_names": [f"x={MARK}"]}
    changed = {
        GRAPH: json.dumps(graph),
        "data/sample_inputs/model.pt": pickle.dumps(Marks()),
        "data/aotinductor/model/model.so": b"compiled",
    }
    assert check(records | changed) == 0
    assert "marks" not in sys.modules


def test_a_guard_that_is_no_formula_is_refused(records, capsys):
    graph = json.loads(records[GRAPH]) | {"guards_code": [MARK]}
    assert check(records | {GRAPH: json.dumps(graph)}) == 1
    assert "cannot check the program's guard" in capsys.readouterr().err


@pytest.mark.parametrize("index", [WEIGHTS, CONSTANTS])
def test_a_pickled_tensor_is_refused(records, index, capsys):
    config = json.loads(records[index])
    name, entry = next(iter(config["config"].items()))
    entry["use_pickle"] = True
    record = f"{index.rpartition('/')[0]}/{entry['path_name']}"
    assert check(records | {index: json.dumps(config), record: pickle.dumps(Marks())}) == 1
    assert f"{name!r} as a pickle" in capsys.readouterr().err


@pytest.mark.parametrize("record", ["data/weights/model.pt", "serialized_state_dict.pt"])
def test_the_pickled_weights_of_older_releases_are_refused(records, record, capsys):
    assert check(records | {record: pickle.dumps(Marks())}) == 1
    assert "PyTorch 2.9 or later" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "what"),
    [
        ("Symbol(", f"{MARK} or Symbol(", "size"),
        ("Symbol(", f"Add({MARK!r}) + Symbol(", "size"),
        ("positive=True", f"positive={MARK!r}", "size"),
        ('"x"', f'"x={MARK}"', "name"),
        ("kept", f'kept", {MARK}) or getattr(self, "kept', "name"),
        ("layers.a-1.bias", f'layers.a-1", {MARK}) or ("', "weight"),
        ("torch.ops.aten.hardswish.default", "torch.os.system", "operator"),
        ("torch.ops.aten.hardswish.default", "torch.ops.load_library", "operator"),
        ("torch.ops.aten.hardswish.default", "torch.ops.aten.save.default", "operator"),
        ("torch.ops.aten.hardswish.default", "_operator.attrgetter", "operator"),
    ],
)
def test_text_that_pytorch_would_run_is_refused(records, old, new, what, capsys):
    new = new if old.startswith('"') else json.dumps(new)[1:-1]
    assert check(records | {GRAPH: records[GRAPH].decode().replace(old, new)}) == 1
    assert f"m.pt2 has the {what} " in capsys.readouterr().err


@pytest.mark.parametrize(("size", "words"), [(0, "has no data"), (4, "is damaged")])
def test_missing_data_is_not_made_up(records, size, words, capsys):
    record = "data/weights/" + json.loads(records[WEIGHTS])["config"]["whole"]["path_name"]
    assert check(records | {record: records[record][:size]}) == 1
    assert words in capsys.readouterr().err
