import numpy as np
import pytest

import rx
from rx import testing, transform
from rx.script import from_source


def function(*lines, name="main", params='x: R.Tensor(("n", 4), "float32")'):
    return from_source(f"@R.function\ndef {name}({params}):\n " + "\n ".join(lines))


BEFORE = function("unused = R.sin(x)", "y = R.exp(x)", "return y", name="before")
EXPECTED = function("return R.exp(x)", name="expected")


def test_a_pair_of_functions_or_of_modules():
    testing.assert_transforms(transform.DeadCodeElimination(), BEFORE, EXPECTED)
    modules = [rx.IRModule({"f": f.with_attr("global_symbol", "f")}) for f in (BEFORE, EXPECTED)]
    testing.assert_transforms(transform.DeadCodeElimination(), *modules)
    for pair in (modules, (BEFORE, EXPECTED)):
        with pytest.raises(rx.MismatchError, match="the left has 1 extra binding, `unused`"):
            testing.assert_transforms(transform.Normalize(), *pair)


def test_a_pass_cannot_spoil_the_pair():
    def in_place(module):
        module["main"] = EXPECTED.with_attr("global_symbol", "main")
        return module

    module = rx.IRModule({"main": BEFORE.with_attr("global_symbol", "main")})
    with pytest.raises(rx.MismatchError):
        testing.assert_transforms(in_place, module, module)


def test_an_ill_formed_result_fails_even_if_it_is_expected():
    broken = rx.Function([], rx.Var("stray", rx.ObjectStructInfo()))
    with pytest.raises(rx.WellFormedError, match="stray"):
        testing.assert_transforms(lambda module: module, broken, broken)


def test_wrong_arguments_are_named():
    with pytest.raises(rx.KindError, match="give an instance"):
        testing.assert_transforms(transform.DeadCodeElimination, BEFORE, EXPECTED)
    with pytest.raises(rx.KindError, match="not a str"):
        testing.assert_same_results("main", EXPECTED)


def test_round_trip(monkeypatch):
    testing.assert_round_trip(BEFORE)
    text = BEFORE.script()
    monkeypatch.setattr(rx.Function, "script", lambda self: text.replace("R.sin", "R.cos"))
    with pytest.raises(rx.MismatchError, match="relax.cos on the left"):
        testing.assert_round_trip(BEFORE)


@pytest.mark.parametrize("reference", [BEFORE, np.exp, lambda x: np.exp(x.astype("float64"))])
def test_same_results(reference):
    testing.assert_same_results(EXPECTED, reference)
    with pytest.raises(AssertionError, match=r"(?s)elements differ.*with n=1"):
        testing.assert_same_results(function("return R.exp(x) + 0.01"), reference)
    testing.assert_same_results(function("return R.exp(x) * 1.01"), reference, tolerance=0.1)


def test_integers_do_not_pass_for_floats():
    with pytest.raises(AssertionError, match="became int32"):
        testing.assert_same_results(function('return R.zeros_like(x, "int32")'), np.zeros_like)


def test_inputs_follow_the_seed_and_the_sizes():
    def inputs(**options):
        seen = []
        testing.assert_same_results(function("return x"), lambda x: seen.append(x) or x, **options)
        return [x.tolist() for x in seen]

    assert inputs() == inputs(seed=0) != inputs(seed=1)
    assert set(map(len, inputs(sizes=[3, 0]))) == {3, 0}
    assert len(inputs(trials=7)) == 7


def test_a_comparison_that_never_ran_does_not_pass():
    with pytest.raises(rx.ArgumentError, match="the reference raised TypeError"):
        testing.assert_same_results(EXPECTED, lambda: 0)
    with pytest.raises(rx.ArgumentError, match="the reference returned `None`"):
        testing.assert_same_results(EXPECTED, lambda x: None)


def test_a_program_that_fails_at_some_size():
    with pytest.raises(AssertionError, match=r"(?s)it now fails.*n=1"):
        testing.assert_same_results(function("return R.reshape(x, (8,))"), np.ravel)


def test_a_file_is_compared_by_structure_and_never_written_unasked(tmp_path, monkeypatch):
    monkeypatch.delenv("RX_UPDATE_EXPECTED", raising=False)
    path = tmp_path / "expected.py"
    with pytest.raises(AssertionError, match="--rx-update"):
        testing.assert_matches_file(EXPECTED, path)
    assert not path.exists()
    path.write_text(EXPECTED.script().replace("gv", "renamed") + "  # A remark.")
    testing.assert_matches_file(EXPECTED, path)
    with pytest.raises(rx.MismatchError, match="--rx-update"):
        testing.assert_matches_file(BEFORE, path)


@pytest.mark.parametrize(
    ("answer", "feedback"),
    [
        (lambda: rx.assert_structural_equal(BEFORE, EXPECTED), "not structurally equal"),
        (lambda: testing.assert_same_results(EXPECTED, np.sin), "the results differ"),
        (lambda: {}["missing"], "KeyError: 'missing'"),
        (lambda: exec("assert 1 > 2"), "this failed"),
    ],
)
def test_an_exercise_explains_a_wrong_answer(answer, feedback, capsys):
    with testing.exercise(hint="Look again."):
        answer()
    verdict, reason, *_, hint = capsys.readouterr().out.splitlines()
    assert (verdict, hint) == ("Not yet.", "Hint: Look again.") and feedback in reason


def test_an_exercise_keeps_its_hint_from_a_right_answer(capsys):
    with testing.exercise(hint="Look again."):
        testing.assert_same_results(EXPECTED, np.exp)
    assert capsys.readouterr().out == "Correct.\n"


def test_sizes_may_be_any_iterable():
    for sizes in (np.array([1, 2]), iter([1, 2])):
        testing.assert_same_results(BEFORE, EXPECTED, sizes=sizes)
    with pytest.raises(rx.ArgumentError, match="`sizes`"):
        testing.assert_gradients(EXPECTED, sizes=3)
