"""The places and spellings that a script comes in."""

import doctest
import subprocess
import sys
from pathlib import Path

import pytest
from support import corpus
from support.scripts import assert_round_trips, parse

import rx

ROOT = Path(__file__).parents[2]
TWICE = """\
@R.function
def twice(x: R.Tensor(("n", 5), "float32")):
    y = R.add(x, x)
    return y
"""
IMPORT = "from rx.script import relax as R\n"


def python(*args, cwd=ROOT):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env={"PYTHONPATH": ROOT}
    )


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TWICE,
        TWICE.replace("\n", "\r\n"),
        TWICE.replace("    ", "\t"),
        "\n" + "".join(f"    {line}\n" for line in TWICE.splitlines()),
        TWICE.rstrip(),
        TWICE.replace("\n", "  # naïve\n\n# note\n"),
        "import numpy as np\nfrom tvm.script import relax as Rx\nWIDTH = 2 + 3\ndata = np.ones(3)\n"
        + TWICE.replace("R.", "Rx.").replace("5", "WIDTH")
        + "print(twice(data))\n",
        'n = TypeVar("n")\n' + TWICE.replace('"n"', "n"),
        TWICE.replace('R.Tensor(("n", 5), "float32")', 'R.Tensor(["n", 5], "float32", 2)'),
    ],
)
def test_text_as_people_save_it_gives_the_same_function(saved):
    rx.assert_structural_equal(rx.script.from_source(saved), rx.script.from_source(TWICE))


def test_the_spellings_of_a_call_agree():
    calls = [
        f'return R.call_dps_packed("g", (x,), {keyword}R.Tensor((n, 2), "int8"))'
        for keyword in ("", "out_sinfo=", "out_ty=")
    ]
    for call in calls:
        rx.assert_structural_equal(parse(call), parse(calls[0].replace("dps_packed", "tir")))


def test_postponed_annotations_see_a_factorys_names(tmp_path):
    (tmp_path / "script.py").write_text(
        f"from __future__ import annotations\n{IMPORT}"
        "def outer(size):\n"
        "    def inner(kind):\n"
        "        @R.function\n"
        "        def f(x: R.Tensor((size,), kind)):\n"
        "            return x\n"
        "        return f\n"
        "    return inner('int8')\n"
        "print(outer(3).ret_struct_info)\n"
    )
    assert python("script.py", cwd=tmp_path).stdout == 'R.Tensor((3,), dtype="int8")\n'


def test_without_source_the_error_points_to_from_source():
    with pytest.raises(rx.Error, match="from_source"):
        exec(IMPORT + TWICE, {})


def test_doctest():
    text = (
        f">>> {IMPORT}>>> "
        + TWICE.rstrip().replace("\n", "\n... ")
        + "\n>>> len(twice.params)\n1\n"
    )
    test = doctest.DocTestParser().get_doctest(text, {}, "example", "example.txt", 0)
    assert doctest.DocTestRunner().run(test)[:2] == (0, 3)


def test_ipython_cells_can_run_again():
    pytest.importorskip("IPython")
    cells = [IMPORT, TWICE, TWICE.replace("add", "subtract"), "print('R.subtract' in str(twice))"]
    driver = (
        "from IPython import InteractiveShell\nshell = InteractiveShell()\n"
        f"for cell in {cells!r}: shell.run_cell(cell).raise_error()"
    )
    assert python("-c", driver).stdout.strip() == "True"


def test_parsing_and_comparing_do_not_import_numpy():
    check = (
        f"import rx, sys; f = rx.script.from_source({TWICE!r}); rx.assert_structural_equal(f, f)"
    )
    assert python("-c", check + "; print('numpy' in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize("name", ["resnet", "encoder", "gpt2", "resnet_v025", "encoder_v027"])
def test_real_models_parse_round_trip_and_run(name):
    module = rx.script.from_source(corpus.source(name))
    assert rx.analysis.well_formed(module)
    assert_round_trips(module)
    corpus.assert_reference_outputs(name, rx.run(module, *corpus.arguments(name)))


def test_a_string_in_the_place_of_a_shape_may_be_the_dtype():
    function = parse("return x", 'x: R.Tensor("int8", ndim=2)')
    assert function.params[0].struct_info == rx.TensorStructInfo(dtype="int8", ndim=2)
    assert rx.script.relax.Tensor("int8") == rx.TensorStructInfo(dtype="int8")


def test_a_bare_tuple_as_the_result_is_any_tuple():
    assert len(parse("return x, x", returns=" -> R.Tuple").ret_struct_info.fields) == 2
    for body, returns in [("return x, x", "R.Tuple()"), ("return x", "R.Tuple")]:
        with pytest.raises(rx.Error, match="the result is declared as"):
            parse(body, returns=f" -> {returns}")


@pytest.mark.parametrize("clause", ["else:", "elif N:", "else: N = 3\nif N:"])
def test_an_else_after_a_wholly_indented_text_is_an_error(clause):
    text = f"\n    N = 2\n    @R.function\n    def f(x: R.Object):\n        return x\n# end\n{clause}\n    N = 3"
    with pytest.raises(rx.ScriptError, match="invalid Python") as caught:
        rx.script.from_source(text)
    assert caught.value.span.line == 7
