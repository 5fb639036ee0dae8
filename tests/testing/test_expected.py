"""`pytest --rx-update` on definitions in the tests' own source."""

import pytest
from support.pytest_runs import needs_the_plugin, run_pytest

pytestmark = needs_the_plugin

PROLOGUE = """\
# coding: latin-1
import pytest
import rx
from rx.script import I, R

def make(name):
    return rx.script.from_source(f'''
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        y = R.{name}(x)
        return y
''')  # café

"""
STALE = """\
@I.ir_module  # Kept.
class Expected:
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        return x  # Kept too.
"""
FRESH = """\
@I.ir_module  # Kept.
class Expected:
    @R.function
    def main(x: R.Tensor(("n",), dtype="float32")) -> R.Tensor(("n",), dtype="float32"):
        n = rx.script.T.int64()
        y: R.Tensor((n,), dtype="float32") = R.NAME(x)
        return y  # Kept too.
"""


def inside(text):
    return "".join(f"    {line}" for line in text.splitlines(keepends=True))


@pytest.mark.parametrize(("newline", "step"), [("\n", "    "), ("\r\n", "\t")])
def test_only_the_definitions_change(tmp_path, newline, step):
    def file(first, second, third):
        text = f"""{PROLOGUE}{first}
def test_outer():
    rx.assert_structural_equal(make("exp"), Expected)

@pytest.mark.parametrize("unrelated", [1, 2])
def test_two_inside(unrelated):
{inside(second)}
    rx.testing.assert_transforms(rx.transform.Normalize(), make("sin"), Expected)
{inside(third)}
    rx.assert_structural_equal(Expected["main"], make("cos")["main"])

def test_a_difference_that_is_meant():
{inside(STALE)}
    with pytest.raises(ValueError):
        rx.assert_structural_equal(make("exp"), Expected)"""
        return text.replace("\n", newline).replace("    ", step).encode("latin-1")

    finished = run_pytest(tmp_path, file(STALE, STALE, STALE), "--rx-update")
    assert finished.returncode == 0 and finished.stdout.count("rewrote `Expected`") == 3, (
        finished.stdout
    )
    updated = (tmp_path / "test_it.py").read_bytes()
    assert updated == file(*(FRESH.replace("NAME", name) for name in ("exp", "sin", "cos")))
    assert "4 passed" in run_pytest(tmp_path, updated).stdout


def test_a_lone_function_keeps_its_name(tmp_path):
    tests = """
def test_it():
    @R.function
    def expected(x: R.Tensor((4,), "float32")):
        return x

    rx.testing.assert_transforms(rx.transform.Normalize(), make("exp")["main"], expected)
"""
    run_pytest(tmp_path, (PROLOGUE + tests).encode("latin-1"), "--rx-update")
    updated = (tmp_path / "test_it.py").read_bytes()
    assert b"R.exp(x)" in updated and b"global_symbol" not in updated
    assert "1 passed" in run_pytest(tmp_path, updated).stdout


SHARED = f"""{STALE}
def check(module):
    rx.assert_structural_equal(module, Expected)

def test_first():
    check(make("exp"))

def test_second():
    check(SECOND)
"""
CASES = f"""
@pytest.mark.parametrize("name", ["exp", "sin"])
def test_cases(name):
{inside(STALE)}
    rx.assert_structural_equal(make(name), Expected)
"""
DERIVED = f"""{STALE}
def test_it():
    rx.assert_structural_equal(make("exp"), rx.transform.ToNonDataflow()(Expected))
"""


@pytest.mark.parametrize(
    ("tests", "options", "message"),
    [
        (SHARED.replace("SECOND", 'make("sin")'), [], "2 different texts"),
        (SHARED.replace("SECOND", "Expected.clone()"), [], "2 different texts"),
        (SHARED.replace("SECOND", 'make("exp")'), ["-kfirst"], "test_second uses it too"),
        (CASES, [], "2 different texts"),
        (CASES, ["test_it.py::test_cases[exp]"], "test_cases[sin] uses it too"),
        (DERIVED, [], "not structurally equal"),
    ],
    ids=["shared", "still right", "deselected", "cases", "one case", "derived"],
)
def test_what_could_break_another_test_is_refused(tmp_path, tests, options, message):
    text = (PROLOGUE + tests).encode("latin-1")
    finished = run_pytest(tmp_path, text, "--rx-update", *options)
    assert finished.returncode == 1 and message in finished.stdout, finished.stdout
    assert (tmp_path / "test_it.py").read_bytes() == text
