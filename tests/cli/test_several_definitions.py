"""No command reduces a file to one of its definitions unless it is told which."""

from pathlib import Path
from textwrap import indent

import numpy as np
import pytest

import rx
from rx.script import read_source


def function(name, result, size="n"):
    return f'@R.function\ndef {name}(x: R.Tensor(("{size}",), "float32")):\n    return {result}\n'


def module(name, *functions):
    return f"@I.ir_module\nclass {name}:\n" + indent("".join(functions), "    ")


FIRST, LAST = (
    module("First", function("main", "x + x")),
    module("Last", function("main", "-x", "m")),
)
SEVERAL = FIRST + function("beside", "x * x") + LAST


@pytest.fixture(autouse=True)
def files(rx_):
    Path("f.py").write_text(SEVERAL)
    np.save("x", np.float32([3]))


def definitions(path):
    reading = read_source(Path(path).read_text())
    assert not reading.errors
    return reading.definitions


def test_check_reads_them_all(rx_):
    assert rx_("check f.py") == (0, "f.py: ok\n", "")
    Path("f.py").write_text(SEVERAL.replace("x + x", "x + y").replace("x * x", "x * z"))
    code, _, err = rx_("check f.py")
    assert code == 1 and "`y`" in err and "`z`" in err


def test_diff_compares_by_name(rx_):
    Path("g.py").write_text(LAST + FIRST + function("beside", "x * x"))
    assert rx_("diff f.py g.py") == (0, "", "")
    Path("g.py").write_text(FIRST.replace("+", "-") + LAST + function("extra", "x"))
    code, out, _ = rx_("diff f.py g.py")
    assert code == 1 and "`First`: " in out and "`Last`" not in out
    assert "`beside` is only on the left" in out and "`extra` is only on the right" in out
    assert rx_("diff f.py g.py --module Last") == (0, "", "")
    assert rx_("diff f.py g.py --module beside")[0] == 2


def test_diff_of_files_with_one_program_ignores_its_name(rx_):
    Path("a.py").write_text(FIRST), Path("b.py").write_text(FIRST.replace("First", "Other"))
    assert rx_("diff a.py b.py") == (0, "", "")
    assert rx_("diff a.py f.py")[0] == 1


@pytest.mark.parametrize(
    "line", ["convert f.py f.py", "print f.py -o f.py", "opt f.py -p Normalize -o f.py"]
)
@pytest.mark.parametrize("text", [SEVERAL, FIRST])
def test_a_script_that_is_written_keeps_them_all(rx_, line, text):
    Path("f.py").write_text(text)
    before = definitions("f.py")
    assert rx_(line) == rx_(line) == (0, "", "")
    after = definitions("f.py")
    assert list(after) == list(before)
    for name in before:
        rx.assert_structural_equal(after[name], before[name])


def test_passes_run_on_each(rx_):
    assert rx_("opt f.py -p LegalizeOps -o g.py")[0] == 0
    for name, expected in {"First": 6, "beside": 9, "Last": -3}.items():
        assert len(definitions("g.py")[name].by_name) == 2
        assert rx_(f"run g.py x.npy --module {name}")[1].endswith(f"[{expected}.]\n")


@pytest.mark.parametrize(
    "line", ["run f.py x.npy", "viz f.py", "convert f.py m.rx", "opt f.py -p Normalize -o m.rx"]
)
def test_where_only_one_fits_the_user_picks_it(rx_, line):
    assert rx_(line) == (2, "", "error: f.py defines First, beside, Last; pick one with --module\n")
    assert "did you mean `First`" in rx_(f"{line} --module Frist")[2]
    assert rx_(f"{line} --module First")[0] == 0


def test_a_saved_module_is_compared_with_the_one_that_is_picked(rx_):
    rx_("convert f.py m.rx --module First")
    picks = "", "--module First", "--module Last"
    assert [rx_(f"diff f.py m.rx {pick}")[0] for pick in picks] == [2, 0, 1]
    assert "leave out --module" in rx_("print m.rx --module First")[2]


def test_shapes_lists_each(rx_):
    code, out, _ = rx_("shapes f.py --dim m=7")
    assert code == 0 and "# First\n" in out and "# beside\n" in out
    assert "R.Tensor((7,)" in out.partition("# Last\n")[2]


@pytest.mark.parametrize(
    ("text", "line", "lost"),
    [
        (SEVERAL, "print f.py --module Last -o ./f.py", "`First`"),
        (FIRST + "def test_it():\n    pass\n", "convert f.py f.py", "`test_it`"),
        (FIRST + "print(First)\n", "opt f.py -p Normalize -o f.py", "the code on line 6"),
        (FIRST + "# Mind this.\n", "print f.py -o f.py", "the comment on line 6"),
        (FIRST + '    """Mind this."""\n', "print f.py -o f.py", "the comment on line 6"),
    ],
)
def test_a_script_is_not_replaced_by_a_part_of_itself(rx_, text, line, lost):
    Path("f.py").write_text(text)
    code, _, err = rx_(line)
    assert code == 2 and f"would delete {lost}" in err
    assert Path("f.py").read_text() == text


@pytest.mark.parametrize("line", ["print f.py", "diff f.py f.py", "run f.py x.npy"])
def test_a_name_that_is_defined_twice_hides_nothing(rx_, line):
    Path("f.py").write_text(FIRST + LAST.replace("Last", "First"))
    code, _, err = rx_(line)
    assert code == 1 and "`First` twice, on lines 2 and 7" in err


def test_an_onnx_model_leaves_out_a_function_only_on_request(rx_):
    pytest.importorskip("onnx")
    used = function("main", "M.square(x)"), function("square", "x * x")
    Path("f.py").write_text(module("M", *used))
    assert rx_("convert f.py m.onnx") == (0, "", "")
    Path("f.py").write_text(module("M", *used, function("other", "-x")))
    code, _, err = rx_("convert f.py m.onnx")
    assert code == 2 and "would leave out other" in err
    assert rx_("convert f.py m.onnx --entry other") == (0, "", "")
    assert rx_("run m.onnx x.npy")[1].endswith("[-3.]\n")


def test_a_pass_does_not_empty_a_script(rx_):
    Path("f.py").write_text(text := "@R.function(private=True)\ndef main():\n    return ()\n")
    code, _, err = rx_("opt f.py -p DeadCodeElimination -o f.py")
    assert code == 1 and "no function is public" in err and Path("f.py").read_text() == text


def test_the_printers_own_comments_may_be_replaced(rx_):
    Path("f.py").write_text(FIRST.replace("return x", "return R.exp(x)"))
    assert rx_("opt f.py -p LegalizeOps -o f.py")[0] == 0
    assert '# with T.sblock("root"):' in Path("f.py").read_text()
    assert rx_("print f.py -o f.py")[0] == 0
