"""The manual as a site. In the repository's root: `sphinx-build -c docs/site . dist/site`."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

import rx

# The sidebar. The README comes first, and the other pages are named from `docs/`.
NAVIGATION = {
    "Writing programs": "../tutorials/README language python shapes operators testing",
    "Passes": "passes writing-passes patterns fusion memory verifying fuzzing defining-operators",
    "Kernels": "kernels native schedules tuning threads gpus vectors-and-pointers kernel-passes",
    "Models": "models pytorch onnx export reading nn gradients training language-models",
    "Tools": "cli editors playground",
    "From elsewhere": "from-tvm mlc-course",
    "Reference": "site/api performance architecture ../CHANGELOG",
}
# A page each. What several of them offer is described under the first.
API = """
    rx rx.op rx.op.nn rx.op.image rx.op.vision rx.op.grad rx.op.memory rx.op.builtin rx.op.inspect
    rx.op.ccl rx.op.vm rx.transform rx.analysis rx.dpl rx.ir rx.ir.instrument rx.printer rx.runtime
    rx.tir.schedule rx.tir.schedule.analysis rx.tir.schedule.transform rx.tir rx.tir.stmt_functor
    rx.tir.analysis rx.tir.transform rx.tir.rules rx.arith rx.te rx.topi rx.topi.nn rx.topi.image
    rx.script rx.script.relax rx.script.tir rx.script.ir rx.tune rx.frontend rx.frontend.torch
    rx.frontend.onnx rx.frontend.nn rx.frontend.nn.spec rx.frontend.nn.llm rx.training
    rx.training.loss rx.training.optimizer rx.export rx.testing rx.verify rx.viz rx.lsp rx.compat
""".split()

project, release = "rx", rx.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "docs/site/api**", "tutorials/*.md"]
exclude_patterns = [".*", "**/node_modules", "dist"]
myst_heading_anchors = 4
smartquotes = False

autodoc_typehints = "none"
toc_object_entries = False  # Or each page would copy thousands of them to make its sidebar.

html_theme = "furo"
html_title = f"rx {release}"
html_extra_path = ["index.html"]
html_show_copyright = html_copy_source = html_use_index = html_domain_indices = False


def _add_sidebar(app, name, source):
    """Here and not in the README, which is also read as plain Markdown."""
    for caption, pages in NAVIGATION.items() if name == root_doc else ():
        paths = "".join(f"docs/{page}\n" for page in pages.split())
        source[0] += f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n{paths}```\n"


def _write_api_pages(app):
    (folder := Path(app.confdir, "api")).mkdir(exist_ok=True)
    for name in API:
        text = f"{name}\n{'=' * len(name)}\n\n.. automodule:: {name}\n   :members:\n"
        if name == "rx.tir.schedule":  # A schedule inherits its steps.
            text += "   :inherited-members: BaseException, Enum, int, tuple\n"
        if not (page := folder / f"{name}.rst").exists() or page.read_text() != text:
            page.write_text(text)


@cache
def _homes():
    """The page of each object. The later entry wins."""
    modules = map(import_module, reversed(API))
    return {id(getattr(m, name)): m.__name__ for m in modules for name in m.__all__}


def _is_elsewhere(app, kind, name, member, skip, options):
    here = Path(app.env.docname).name
    return (kind == "module" and _homes().get(id(member), here) != here) or None


def _translate(app, kind, name, member, options, lines):
    """Docstrings are plain text with `code` and "argument: meaning"; Sphinx reads reST."""
    argument = r"(?<=\n)([a-z]\w*(?:, \w+)*): (.*(?:\n +.+)*)"
    parts = re.sub(argument, r"\n`\1`\n    \2\n", "\n".join(lines)).split("`")
    parts[::2] = [re.sub(r"[*|_\\]", r"\\\g<0>", words) for words in parts[::2]]
    parts[1::2] = [rf"\ ``{code}``\ " for code in parts[1::2]]
    lines[:] = "".join(parts).split("\n")


def setup(app):
    app.connect("builder-inited", _write_api_pages)
    app.connect("source-read", _add_sidebar)
    app.connect("autodoc-skip-member", _is_elsewhere)
    app.connect("autodoc-process-docstring", _translate)
