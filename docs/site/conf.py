"""The manual as a site. In the repository's root: `sphinx-build -c docs/site . dist/site`."""

import re
from pathlib import Path

import rx

# The sidebar. The README comes first, and the other pages are named from `docs/`.
NAVIGATION = {
    "Writing programs": "language python shapes operators testing",
    "Passes": "passes writing-passes patterns fusion memory verifying fuzzing defining-operators",
    "Kernels": "kernels native schedules tuning threads gpus vectors-and-pointers kernel-passes",
    "Models": "models pytorch onnx export reading nn gradients training language-models",
    "Tools": "cli editors playground",
    "From elsewhere": "from-tvm mlc-course",
    "Reference": "site/api performance architecture ../CHANGELOG",
}

project, release = "rx", rx.__version__
extensions = ["myst_parser", "sphinx.ext.autosummary"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/site/api**"]
exclude_patterns = [".*", "**/node_modules", "dist"]
myst_heading_anchors = 4

templates_path = [str(Path(__file__).with_name("templates"))]
autosummary_generate = ["docs/site/api.rst"]
autodoc_typehints = "none"
add_module_names = False

html_theme = "furo"
html_title = f"rx {release}"
html_extra_path = ["index.html"]
html_show_copyright = html_copy_source = False


def _add_sidebar(app, name, source):
    """Here and not in the README, which is also read as plain Markdown."""
    for caption, pages in NAVIGATION.items() if name == root_doc else ():
        paths = "".join(f"docs/{page}\n" for page in pages.split())
        source[0] += f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n{paths}```\n"


def _translate(app, kind, name, member, options, lines):
    """Docstrings are plain text with `code` and "argument: meaning"; Sphinx reads reST."""
    parts = "\n".join(lines).split("`")
    parts[::2] = [re.sub(r"[*|_\\]", r"\\\g<0>", words) for words in parts[::2]]
    parts[1::2] = [rf"\ ``{code}``\ " for code in parts[1::2]]
    lines[:] = re.sub(r"(?<=\n)(?=[a-z][\w\\]*: )", "\n:", "".join(parts)).split("\n")


def _is_an_operator_again(app, kind, name, member, skip, options):
    is_under_r = app.env.docname.endswith("rx.script.relax")
    return (is_under_r and getattr(rx.op, name, None) is member) or None


def setup(app):
    app.connect("source-read", _add_sidebar)
    app.connect("autodoc-process-docstring", _translate)
    app.connect("autodoc-skip-member", _is_an_operator_again)
