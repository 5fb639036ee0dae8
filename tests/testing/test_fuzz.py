import tempfile
from math import inf
from pathlib import Path
from runpy import run_path

import pytest
from support.planted import PLANTED, is_call, peephole_pass
from support.scripts import assert_round_trips, bindings
from support.sweep import in_sweep

import rx
from rx import op as R
from rx.script import from_source
from rx.testing import IdleWarning, fuzz, random_module
from rx.transform import VerificationError

TRANSPOSES = PLANTED["transposes_in_the_wrong_order"]


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def failure_of(a_pass, programs=3000, **options):
    with pytest.raises(VerificationError) as caught:
        fuzz(a_pass, inf, programs=programs, **options)
    return caught.value


def test_programs_are_well_formed_and_of_every_kind():
    modules = [random_module(seed) for seed in range(200)]
    for module in modules:
        rx.analysis.well_formed(module)
        assert_round_trips(module)
    text = "".join(module.script() for module in modules)
    parts = (
        "R.dataflow if cls.helper T.prim_func R.match_cast R.print R.Tuple T.int64() bfloat16 uint8"
    )
    parts += " R.require R.random_uniform R.random_normal"
    assert [part for part in parts.split() if part not in text] == []
    assert random_module(7).script() == modules[7].script()


SLOW_TO_FIND = (
    "parts_joined_in_any_order",
    "times_one_without_its_broadcast",
    "common_factor_on_the_wrong_side",
)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=in_sweep if name in SLOW_TO_FIND else ()) for name in PLANTED],
)
@pytest.mark.one_in(2)
def test_a_planted_bug_is_found_and_reduced(name):
    error = failure_of(PLANTED[name](wrong=True))
    assert error.pass_name == name and rx.analysis.well_formed(error.module)
    assert sum(len(bindings(function)) for function in error.module.by_name.values()) <= 5


@pytest.mark.filterwarnings("ignore::rx.testing.IdleWarning")
@pytest.mark.parametrize("name", PLANTED)
@pytest.mark.one_in(4)
def test_the_same_pass_without_its_bug_raises_no_alarm(name):
    assert fuzz(PLANTED[name](wrong=False), inf, programs=40).programs == 40


def test_the_case_fails_until_the_pass_is_mended(tmp_path, temporary):
    with pytest.raises(VerificationError) as caught:
        fuzz(TRANSPOSES(wrong=True))
    error = caught.value
    assert list(temporary.iterdir()) == [Path(error.script_path)]
    assert error.test_case in str(error) and "TRANSPOSES(wrong=True)(Before)" in error.test_case
    (path := tmp_path / "case.py").write_text(error.test_case)
    name = "test_transposes_in_the_wrong_order_keeps_results"
    with pytest.raises(VerificationError):
        run_path(path, {"TRANSPOSES": TRANSPOSES})[name]()
    run_path(path, {"TRANSPOSES": lambda wrong: TRANSPOSES(False)})[name]()


def test_a_crash_is_a_failure_and_a_name_stays_text(tmp_path):
    def crash(module):
        return 1 / ("R.tanh" not in module.script()) and module

    crash.__name__ = 'x():\n    raise SystemExit("""'
    error = failure_of(crash)
    assert isinstance(error.__cause__, ZeroDivisionError) and "ZeroDivisionError" in str(error)
    assert [b.value.op.name for b in bindings(error.module["main"])] == ["relax.tanh"]
    (path := tmp_path / "case.py").write_text(error.test_case)
    with pytest.raises(ZeroDivisionError):
        run_path(path, {"a_pass": crash})["test_x_raise_SystemExit_keeps_results"]()


def test_an_ill_formed_result_is_a_failure():
    def without_helpers(module):
        return rx.IRModule({"main": module["main"]})

    assert "ill formed" in str(failure_of(without_helpers))


def test_an_idle_run_says_so():
    with pytest.warns(IdleWarning, match="changed 0 of 20 programs(.|\n)*idle"):
        assert fuzz(lambda module: module, programs=20).is_idle


def test_the_report_counts_and_one_seed_gives_one_run():
    first, second = (fuzz(TRANSPOSES(wrong=False), programs=50, seed=3) for _ in range(2))
    assert not first.is_idle and 20 < first.checked <= first.changed <= first.programs == 50
    assert first.operators == second.operators and first.changed == second.changed
    assert first.operators.most_common(1)[0][0] == "relax.permute_dims"


EXAMPLE = """
@R.function
def main(x: R.Tensor(("n", 640), "float32")):
    return R.nn.softmax(R.sinh(R.atan(R.cosh(R.erf(x)))), axis=1)
"""


def test_an_example_is_varied():
    def on_the_last_axis(value, source, wrong):
        call = value
        for name in ("nn.softmax", "sinh", "atan", "cosh", "erf"):
            if not is_call(call, name):
                return None
            call = source(call.args[0])
        return R.nn.softmax(value.args[0], -1)

    error = failure_of(peephole_pass(on_the_last_axis, True), 500, examples=[from_source(EXAMPLE)])
    assert error.report.programs > 1 and len(bindings(error.module["main"])) == 5


@pytest.mark.parametrize(
    ("a_pass", "options", "message"),
    [
        (rx.transform.FoldConstant, {}, r"call it: `FoldConstant\(\)`"),
        ("FoldConstant", {}, "not a pass"),
        (rx.transform.Normalize(), {"seconds": 0}, "above 0"),
        (rx.transform.Normalize(), {"programs": -1}, "above 0"),
        (rx.transform.Normalize(), {"examples": ["main"]}, "a function or a module"),
    ],
)
def test_bad_arguments(a_pass, options, message):
    with pytest.raises(rx.Error, match=message):
        fuzz(a_pass, **options)


def test_a_bug_that_needs_two_calls_in_one_rare_mode_is_found():
    def merged(value, source, wrong):
        if is_call(value, "nn.pad") and is_call(inner := source(value.args[0]), "nn.pad"):
            a, b = value.attrs, inner.attrs
            if a.pad_mode == b.pad_mode == "reflect":
                widths = [m + n for m, n in zip(a.pad_width, b.pad_width, strict=True)]
                return R.nn.pad(inner.args[0], widths, "reflect")
        return None

    assert failure_of(peephole_pass(merged, True), 300).module.script().count("reflect") == 2


def test_dropping_dead_code_is_told_from_other_changes():
    report = fuzz(rx.transform.DeadCodeElimination(), inf, programs=12, trials=1)
    assert report.tidied == report.changed > 0 and not report.operators
    assert "only dropped dead code" in str(report)
