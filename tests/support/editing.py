"""Small documents, and places in them by their text."""

from textwrap import dedent, indent

from rx.lsp import Document

MATRIX = 'x: R.Tensor(("n", 4), "float32")'


def function(body, params=MATRIX, returns=""):
    """The text of a function `f`, whose body starts on line 2, counted from 0."""
    return f"@R.function\ndef f({params}){returns}:\n{indent(dedent(body).strip(), '    ')}\n"


def place(text, marked):
    """The line and column of `^`, in the first piece of a text that is like `marked`."""
    before = text[: text.index(marked.replace("^", "")) + marked.index("^")]
    return before.count("\n"), len(before.rpartition("\n")[2])


def shown(document, part):
    assert part.start.line == part.end.line
    return document.text.split("\n")[part.start.line][part.start.column : part.end.column]


def labels(document):
    """The hints, each after its name."""
    lines = document.text.split("\n")
    return [
        lines[hint.position.line][: hint.position.column].split()[-1] + hint.label
        for hint in document.hints()
    ]


def messages(text):
    return [found.message for found in Document(text).diagnostics()]
