"""The shape of the import graph. import-linter checks the order of the packages."""

import ast
import os
import re
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import grimp
import pytest

import rx
from rx import _late, _lazy
from rx.script import R

ROOT = Path(rx.__file__).parent
PATHS = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path
    for path in ROOT.rglob("*.py")
}
LARGEST_CIRCLE = 6
# These import what a table or their caller names.
LOADERS = {"rx._late", "rx._lazy", "rx.compat._finder", "rx.ir._errors", "rx.nn"}
FIRST_FUNCTION = """
import sys
from rx.script import R

@R.function
def twice(x: R.Tensor([4, 5], "float32")):
    return R.add(x, x)

print(*sys.modules)
"""


def package_of(module):
    return module.split(".")[:2]


def nodes(kind, hint):
    """Of the files in which the pattern `hint` occurs, since parsing them all is slow."""
    for module, path in PATHS.items():
        if re.search(hint, text := path.read_text("utf-8")):
            yield from ((module, n) for n in ast.walk(ast.parse(text)) if isinstance(n, kind))


@pytest.fixture(scope="module")
def graph():
    """With the imports inside functions, and those for type checkers."""
    return grimp.build_graph("rx", cache_dir=None)


def test_circles_are_small_and_inside_one_package(graph):
    for module in graph.modules:
        circle = graph.find_upstream_modules(module) & graph.find_downstream_modules(module)
        assert all(package_of(other) == package_of(module) for other in circle), (module, circle)
        assert len({module, *circle}) <= LARGEST_CIRCLE, sorted({module, *circle})


def test_a_package_is_reached_only_through_its_interface(graph):
    for module in graph.modules:
        for imported in graph.find_modules_directly_imported_by(module):
            if package_of(imported) != package_of(module):
                assert "._" not in imported or imported in ("rx._late", "rx._lazy"), (
                    module,
                    imported,
                )


def test_what_a_facade_lists_exists_and_only_the_public_part_shows():
    for name in PATHS:
        if name.endswith("__init__") and "frontend." not in name:
            import_module(name.removesuffix(".__init__"))
    for found in list(_lazy._FACADES.values()):
        for name in found.read().named:
            assert "frontend" in found.module.__name__ or hasattr(found.module, name), name
        with suppress(rx.MissingExtraError):
            assert found.internal.isdisjoint(dir(found.module))
    assert not any(hasattr(R, name) for name in _lazy._FACADES["rx.op"].internal - set(dir(R)))


def test_a_first_function_loads_neither_numpy_nor_the_passes(tmp_path):
    (tmp_path / "first.py").write_text(FIRST_FUNCTION)
    output = subprocess.check_output(
        [sys.executable, tmp_path / "first.py"],
        text=True,
        env={**os.environ, "PYTHONPATH": str(ROOT.parent)},
    )
    assert {"json", "numpy", "rx.transform", "rx.runtime", "rx.op._search"}.isdisjoint(
        output.split()
    )


def test_no_import_of_rx_hides_from_the_graph():
    for module, call in nodes(ast.Call, "import_module|__import__"):
        if (
            ast.unparse(call.func).endswith(("import_module", "__import__"))
            and module not in LOADERS
        ):
            assert re.match(r"f?'(?!rx\b)\w", ast.unparse(call.args[0])), (module, call.lineno)


def test_all_of_the_seam_is_used_and_resolves():
    text = "".join(path.read_text("utf-8") for path in ROOT.rglob("*.py") if path.stem != "_late")
    for name in _late._TARGETS:
        assert getattr(_late, name) is not None
        assert re.search(rf'late\.{name}\b|_late import .*\b{name}\b|: "{name}"', text), name


def test_only_core_touches_what_is_private_to_the_builder():
    private = {name for name in dir(rx.BlockBuilder()) if re.match("_[a-z]", name)}
    for module, node in nodes(ast.Attribute, r"(builder_?|bb)[\s)]*\._"):
        if node.attr in private and package_of(module) != ["rx", "core"]:
            assert not re.search(r"(builder_?|bb)$", ast.unparse(node.value)), (module, node.lineno)
