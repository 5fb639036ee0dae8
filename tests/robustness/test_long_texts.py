"""A long text is read in pieces, which must give the tree that Python gives for the whole."""

import ast
from textwrap import indent

import pytest
from support.capped import run_capped
from support.scripts import parse

import rx
from rx.script import _pieces

RUN = "a = 1\nb: f(n) = a\nc: f(n) = 'é'  # note\nn = b\nd: f(n) = (a, b)\n"
SURROUNDINGS = [
    "{}",
    "{}\n\n# note\n{}",
    "if a:\n{>}else:\n{>}",
    "for a in b:\n    with c:\n{>>}",
    "try:\n{>}except E:\n{>}finally:\n{>}",
    "class C:\n    @d\n    def f():\n{>>}{>}",
    "match a:\n    case 1:\n{>>}",
    "{}e = f(\n    1)\n{}",
    "{}e = 1; f = 2\n{}",
    "if a: b = 1\nelse: b = 2\n{}",
    "s = '''\n{}'''\n",
    "s = '''\n{}t = '''\n",
    "f(\n    a = 1,\n    b = 2,\n    c = 3,\n)\n",
    "if a: \\\nb = 1\n{}",
]


def tree_text(tree):
    for node in ast.walk(tree):
        if isinstance(getattr(node, "annotation", None), _pieces.Repeated):
            node.annotation = _pieces.written_out(node.annotation)
    return ast.dump(tree, include_attributes=True)


@pytest.mark.parametrize("surrounding", SURROUNDINGS)
def test_pieces_make_the_same_tree(surrounding, monkeypatch):
    monkeypatch.setattr(_pieces, "_SHORTEST_PIECE", 7)
    for depth in range(3):
        surrounding = surrounding.replace(f"{{{'>' * depth}}}", indent(RUN, "    " * depth))
    text = "def f():\n" + indent(surrounding, "\t") * 15
    assert tree_text(_pieces.parse_python(text, "f.py")) == tree_text(ast.parse(text))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("y = R.add(x,, x)", "invalid Python"),
        ("y = R.add(x, x", "invalid Python"),
        ("y = R.add(x, z)", "`z` is not defined"),
        ("y: R.Tensor((n, k)) = R.concat([x, x], 1)", "declared as"),
        ("k = None\ny: R.Tensor((n, k + 0)) = x", "NoneType"),
    ],
)
def test_a_mistake_far_down_is_shown_at_its_line(mistake, words):
    body = "k = 4\n" + "j = 1\n" * 2100 + "y: R.Tensor((n, k)) = x\ny: R.Tensor((n, k + 0)) = x\n"
    with pytest.raises(rx.Error, match=words) as caught:
        parse(f"{body}{mistake}\nj = 2\nreturn x")
    assert caught.value.span.line == 3 + (body + mistake).count("\n")


def test_a_binding_takes_less_than_10_kb_to_parse():
    code = """
import rx
line = '    x: R.Tensor((n, 4), dtype="float32") = R.nn.softmax(x, axis=-1)\\n'
head = '@R.function\\ndef f(x: R.Tensor(("n", 4), "float32")):\\n'
print(len(rx.script.from_source(head + line * 10_000 + "    return x").body.blocks[0].bindings))
"""
    assert run_capped(code, megabytes=100) == "10000\n"
