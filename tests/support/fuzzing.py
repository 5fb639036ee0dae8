"""Seeded damage to scripts and to saved files."""

import ast
import json
import re
from functools import cache
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from support.oversized import graph, kernel

import rx

SAMPLES = (Path(__file__).parents[1] / "robustness/samples.txt").read_text().split("---\n")

_TOKEN = re.compile(r'"[^"\n]*"|\w+|\n *|\S| +')
_WORDS = r"""( ) [ ] , : = . * ** - @ " \ # return if else for in with lambda def class not pass yield
    await async break global del None ... é \0 \f""".split()
_VALUES = """0; 1; -1; 2; 3; 7; 2**31; 2**63 - 1; -2**63; 10**30; 0.5; -0.0; 1e999; math.nan; 1j; True;
    None; ...; ""; "n"; "?"; "a b"; "int8"; "bool"; "float16"; "float32x4"; "handle"; "void"; "int4";
    "\\ud800"; b"a"; (); []; {}; [[]]; (1,); [0, 0]; [-1, 9]; (None,); ["n"]; {1: 2}; {"a": R}; R; T; len;
    range(3); lambda: 0; lambda i: i; slice(1); R.Tensor; R.Object; R.Tensor((2,)); R.Tuple(); R.tuple();
    R.shape([2]); R.const(1); R.const([1.5]); R.prim_value(1); R.str("s"); R.add; R.dataflow();
    T.int32; T.int64(); T.int32(); T.int8(3); T.float32(1); T.float32(); T.handle(); T.bool(True);
    T.Buffer((2,)); T.grid(2); I.Range(2); I.vdevice("llvm")"""
_VALUES = [value.strip() for value in _VALUES.split(";")]


def _shuffled_a_little(parts, random, others):
    here, there = (random.randrange(len(parts)) for _ in range(2))
    match random.randrange(4):
        case 0:
            del parts[here]
        case 1:
            parts.insert(here, parts[there])
        case 2:
            parts[here], parts[there] = parts[there], parts[here]
        case 3:
            parts[here] = random.choice(others)
    return "".join(parts)


def _with_other_tokens(text, random):
    return _shuffled_a_little(_TOKEN.findall(text), random, _WORDS + _VALUES)


def _with_other_lines(text, random):
    others = random.choice(SAMPLES).splitlines(keepends=True)
    return _shuffled_a_little(text.splitlines(keepends=True), random, others)


def _with_other_nodes(text, random):
    """Put an expression or a statement in the place of another, so that the text stays Python."""
    tree = ast.parse(text)
    kind = random.choice([ast.expr, ast.expr, ast.expr, ast.stmt])
    source = random.choice([tree, tree, ast.parse(random.choice(SAMPLES))])
    new = random.choice([node for node in ast.walk(source) if isinstance(node, kind)])
    new = ast.unparse(new)
    old = random.choice([node for node in ast.walk(tree) if isinstance(node, kind)])
    if kind is ast.stmt:
        new = new.replace("\n", "\n" + " " * old.col_offset)
    elif isinstance(old, ast.Attribute) and ast.unparse(old.value) in ("R", "T", "I"):
        new = f"{old.value.id}.{random.choice(dir(getattr(rx.script, old.value.id)))}"
    elif random.randrange(3):
        new = f"({random.choice(_VALUES)})"
    lines = text.splitlines(keepends=True)
    before = "".join(lines[: old.lineno - 1]) + lines[old.lineno - 1][: old.col_offset]
    after = lines[old.end_lineno - 1][old.end_col_offset :] + "".join(lines[old.end_lineno :])
    return before + new + after


def mutated_script(text, random):
    mutations = [_with_other_tokens, _with_other_lines, *[_with_other_nodes] * 6]
    return random.choice(mutations)(text, random)


def mutated_json(text, random):
    """Replace or remove one value of a document."""
    root = [json.loads(text)]
    places, pending = [], [root]
    while pending:
        parent = pending.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            if isinstance(parent[key], (dict, list)):
                pending.append(parent[key])
    (parent, key), (other, other_key) = random.choice(places[1:]), random.choice(places)
    old, copied = parent[key], json.loads(json.dumps(other[other_key]))
    plain = [None, True, -1, 10**30, 0.5, float("inf"), "", "int8", [], {}]
    near = [old + 1, old - 1, old // 2] * 4 if type(old) is int else []
    parent[key] = random.choice([*plain, *near, *[copied] * 5])
    if not random.randrange(6):
        del parent[key]
    return json.dumps(root[0])


def mutated_bytes(data, random):
    """Cut a file short, or change, drop or repeat a few of its bytes."""
    here, length = random.randrange(len(data)), random.choice([1, 1, 2, 8])
    before, piece, after = data[:here], data[here : here + length], data[here + length :]
    other = random.choice([random.randbytes(length), bytes(random.choices(data, k=length))])
    return random.choice(
        [before, before + after, before + piece * 2 + after, *[before + other + after] * 5]
    )


def odd_call(random):
    """A script that calls one of the language's functions with arguments of any kind."""
    dialect = random.choice("RRT")
    names = _callable_names(dialect)
    fitting = {"R": ["x", "x", "x", "n", "c", "(x, x)"], "T": ["A", "n", "n", "A[0]", "'int32'"]}[
        dialect
    ]
    args = [random.choice(random.choice([fitting, _VALUES])) for _ in range(random.randrange(1, 4))]
    call = f"{random.choice(names)}({', '.join(args)})"
    if dialect == "R":
        return graph(random.choice(["x = {}", "x = {}", "x = {}", "y: {} = x"]).format(call))
    places = ["k = {}", "T.evaluate({})", "{}", "with {}:\n  A[0] = 1", "for i in {}:\n  A[i] = 1"]
    return kernel(random.choice(places).format(call))


@cache
def _callable_names(dialect):
    modules = {"R": rx.script.R, "R.nn": rx.script.R.nn} if dialect == "R" else {"T": rx.script.T}
    return [
        f"{prefix}.{name}"
        for prefix, module in modules.items()
        for name in dir(module)
        if name[0] != "_"
    ]


def check_script(text):
    """A text gives an `rx.Error`, or something that prints, hashes and can be saved."""
    try:
        node = rx.script.from_source(text)
    except rx.Error as error:
        assert str(error)
        return False
    rx.structural_hash(node), node.script()
    rx.assert_structural_equal(rx.ir.load_json(rx.ir.save_json(node)), node, map_free_vars=True)
    return True


def check_json(text):
    """JSON may hold an ill-formed program, but looking at that can only give an `rx.Error`."""
    try:
        node = rx.ir.load_json(text)
        if isinstance(node, rx.ir.Node):
            rx.structural_hash(node), node.script()
            rx.assert_structural_equal(node, rx.ir.load_json(text), map_free_vars=True)
    except rx.Error as error:
        assert not isinstance(error, rx.MismatchError), error
        return False
    return True


def check_file(data, original_text):
    """A saved module has checksums, so if it can be read then it is what was saved."""
    with TemporaryDirectory() as folder:
        Path(folder, "f.rx").write_bytes(data)
        try:
            text = rx.load(Path(folder, "f.rx")).script()
        except rx.Error:
            return False
    assert text == original_text
    return True


@cache
def _sample_json():
    return [rx.ir.save_json(rx.script.from_source(sample)) for sample in SAMPLES]


@cache
def _sample_file():
    path = Path(__file__).parents[1] / "storage/version1.rx"
    return path.read_bytes(), rx.load(path).script()


def _try_file(random):
    data, text = _sample_file()
    return check_file(mutated_bytes(data, random), text)


TRIALS = {
    "scripts": lambda random: check_script(mutated_script(random.choice(SAMPLES), random)),
    "calls": lambda random: check_script(odd_call(random)),
    "json": lambda random: check_json(mutated_json(random.choice(_sample_json()), random)),
    "files": _try_file,
}


def fuzz(kind, seeds):
    """How many of the inputs were accepted."""
    accepted = 0
    for seed in seeds:
        try:
            accepted += TRIALS[kind](Random(seed))
        except Exception as error:
            raise AssertionError(f"fuzz({kind!r}, [{seed}]) fails") from error
    return accepted
