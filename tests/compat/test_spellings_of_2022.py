"""Each old spelling on the page for the course fails, and its error says what the page says."""

import re
from pathlib import Path

import pytest

import rx
from rx.ir import _former

PAGE = (Path(__file__).parents[2] / "docs/mlc-course.md").read_text(encoding="utf-8")
TABLE = PAGE.partition("| The course has | Write |")[2].partition("\n\n")[0]
ROWS = [line.strip("| ").split(" | ") for line in TABLE.splitlines()[2:]]
SPELLINGS = {old: new for olds, new in ROWS for old in re.findall("`(.*?)`", olds)}


@pytest.fixture
def names(tvm):
    f = rx.script.from_source("@R.function\ndef f(x: R.Tensor((3, 4), 'float32')): return x")
    modules = {"relax": tvm.relax, "ms": tvm.meta_schedule, "Op": tvm.ir.Op}
    return modules | {"f": f, "x": f.params[0], "mod": rx.IRModule({"main": f}), "target": "llvm"}


def assert_suggests(error, old):
    assert SPELLINGS[old].partition(", and likewise")[0] in error.remedy


@pytest.mark.parametrize("old", [old for old in SPELLINGS if not old.startswith("f.")])
def test_in_a_script(old, names):
    with pytest.raises(rx.Error) as caught:
        rx.script.from_source(f"@R.function\ndef g(x: R.Object):\n y = {old}\n return y", names)
    assert_suggests(caught.value, old)


@pytest.mark.parametrize("old", [old for old in SPELLINGS if not old.startswith(("R.", "Tensor"))])
def test_in_plain_python(old, names):
    with pytest.raises(rx.Error) as caught:
        eval(old, names)
    assert_suggests(caught.value, old)


def test_the_page_has_every_replacement():
    assert set(_former._INSTEAD.values()) <= set(SPELLINGS.values())


def test_a_type_is_not_taken_for_a_span():
    with pytest.raises(rx.KindError, match="no shape or type"):
        rx.Var("x", None, rx.DynTensorType(2, "float32"))


def test_a_former_attribute_is_absent(names):
    assert not hasattr(names["x"], "checked_type") and not hasattr(rx.Var, "shape_")
