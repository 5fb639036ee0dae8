"""Short ways to write small scripts in tests."""

import textwrap

import rx

MATRIX = 'x: R.Tensor(("n", 4), "float32")'


def parse(body, params=MATRIX, returns="", decorator="@R.function", **extra_vars):
    """A function `f` with this body, which starts on line 3."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return rx.script.from_source(f"{decorator}\ndef f({params}){returns}:\n{body}\n", extra_vars)


def bindings(function):
    return [binding for block in function.body.blocks for binding in block.bindings]


def assert_round_trips(node):
    rx.assert_structural_equal(rx.script.from_source(node.script()), node)
