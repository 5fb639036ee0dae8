"""Verdicts are never wrong, and most right rewrites get a proof."""

import os
import random
import re

import pytest
from support.scripts import parse
from verify.rewrites import RIGHT, WRONG, P, V

import rx
from rx.cli import main
from rx.script import R
from rx.testing import assert_equivalent, assert_same_results

pytest.importorskip("z3")
STEP = 1 if os.environ.get("RX_SWEEP") else 6
# Equal in real numbers. Only a run shows their overflow or underflow.
OVERFLOWING = [
    "R.exp(x) / R.exp(y)",
    "(x * y) / 1024.0",
    "R.sum(x, axis=1) / 16.0",
    "R.log(R.nn.softmax(x))",
]


def pair(params, before, after):
    return parse(f"return {before}", params), parse(f"return {after}", params)


def solver_alone_proves(before, after):
    """Without the runs that come first, which would hide a wrong proof."""
    from rx.verify._programs import Program, runnable
    from rx.verify._prove import _obstacle

    sides = (Program(runnable(function, "main"), "main") for function in (before, after))
    return _obstacle(*sides, before, 0.5) is None


def test_most_right_rewrites_are_proved_and_none_refuted():
    kinds = [rx.prove(*pair(*case), seconds=3).kind for case in RIGHT[::STEP]]
    assert "refuted" not in kinds and kinds.count("proved") >= 0.8 * len(kinds)


def test_the_solver_proves_no_wrong_rewrite():
    cases = (case for case in WRONG[::STEP] if case[2] not in OVERFLOWING)
    assert [case for case in cases if solver_alone_proves(*pair(*case))] == []


SWAPS = [
    *((f" {a} ", f" {b} ") for a, b in ("+-", "-+", "*+", "<>", "&|", "|^")),
    *(("maximum", "minimum"), ("R.sum", "R.max"), ("R.max", "R.min"), ("axis=0", "axis=1")),
    *((r"\bx\b", "y"), (r"\by\b", "x"), (r"\b1\b", "2"), (r"\b2\b", "3"), (r"\b0\b", "1")),
]


def mutants(cases, choose):
    for params, before, after in cases:
        places = [
            (found, new)
            for old, new in SWAPS
            for found in re.finditer(old if "\\b" in old else re.escape(old), after)
        ]
        for found, new in choose.sample(places, min(len(places), 2)):
            try:
                yield pair(params, before, after[: found.start()] + new + after[found.end() :])
            except rx.Error:
                continue


def test_the_solver_proves_no_mutant_that_runs_tell_apart():
    caught = 0
    for before, after in mutants(RIGHT[::STEP], random.Random(0)):
        try:
            assert_same_results(after, before, trials=30)
        except AssertionError:
            caught += 1
            assert not solver_alone_proves(before, after), after
    assert caught > 10


def test_a_refutation_has_inputs_that_show_it():
    before, after = pair(V("x", "int32"), "R.where(x * 3 == 3003, x + 1, x)", "x")
    verdict = rx.prove(before, after)
    assert verdict.kind == "refuted" and not verdict
    assert verdict.inputs["x"].tolist() == [1001]
    assert before(verdict.inputs["x"]) != after(verdict.inputs["x"])


@pytest.mark.parametrize(
    "case",
    [
        (P(x="n", y="m"), "x + 0.0", "R.match_cast(x, R.Tensor((m,), 'float32')) + 0.0"),
        (V("xy", "int32"), "x", "x + x // (y * 5 - 123455) * 0"),
        (V("xy"), "x", "x + 0.0 / (y * 3.0 - 12345.0)"),
        (P(x="n"), "R.sum(x)", "R.sum(x) + x[0] * 0.0"),
        (V("xy", "float16"), "R.maximum(x * y, -65504.0)", "x * y"),
        (V("x"), "R.atan(1.0 / (x * 3.0 - 3003.0))", "-R.atan(1.0 / (3003.0 - x * 3.0))"),
        (
            V("x"),
            "R.exp(-1.0 / R.square(x - 9.0))",
            "R.exp(-1.0 / R.square(x - 9.0)) + 0.0 / (x - 9.0)",
        ),
        (V("x"), "R.require(x, n <= 17)[:16]", "x"),
        (V("x"), "R.require(x, n % 2 == 0)", "R.require(x, n % 4 == 0)"),
        (V("x"), "R.sort(x)", "R.sort(x, descending=True)"),
        (V("x"), "R.sort(x)", "R.sort(-x)"),
        (V("x"), "R.argmax(x)", "R.argmin(x)"),
        (V("x"), "R.sum(R.exp(x - R.max(x))) >= 1.0", "R.sum(x) == R.sum(x)"),
        (V("x"), "R.sum(R.exp(x - R.max(x))) > 1.0", "R.sum(R.exp(x)) > 0.0"),
        (V("x"), "R.max(x) > float('-inf')", "R.sum(x) == R.sum(x)"),
        (
            V("x"),
            "R.max(R.where(x > 0.0, x, float('-inf'))) > float('-inf')",
            "R.sum(R.exp(x)) > 0.0",
        ),
        (P(x="n m"), "R.reshape(x, (m, n))", "R.permute_dims(x)"),
        (V("x"), "R.argmax(R.nn.relu(x))", "R.argmax(x)"),
        (V("x", "int8"), "R.argmax(-x)", "R.argmin(x)"),
        (V("x"), "R.argmax(1.0 / (x - 9.0))", "R.argmax(-1.0 / (9.0 - x))"),
        (V("x"), "R.cumsum(x)", "R.cumsum(x, exclusive=True)"),
        (V("x"), "R.cumsum(x)[1:]", "R.cumsum(x[1:])"),
        (V("x"), "R.cumsum(x)", "R.cumprod(x)"),
        (V("x"), "R.prod(x * 2.0)", "R.prod(x) * 2.0"),
        (V("x"), "R.prod(x * 2.0)", "R.prod(x) * R.sum(R.full_like(x, 2.0))"),
        (V("xy"), "R.prod(x + y)", "R.prod(x) + R.prod(y)"),
        (V("x"), "R.prod(x * x)", "R.prod(x)"),
        (V("x", "int32"), "x * 6 // 3", "x * 2"),
        (V("x", "int32"), "x // -3", "-(x // 3)"),
        (V("xy"), "R.cumsum(x) - R.cumsum(y)", "R.cumsum(y) - R.cumsum(x)"),
        (V("x"), "R.argsort(1.0 / (x - 9.0))", "R.argsort(-1.0 / (9.0 - x))"),
        (V("x"), "R.sort(x)[:0]", "R.argsort(x).astype('float32')"),
        (V("x"), "x > 1.0", "x.astype('float16').astype('float32') > 1.0"),
        (V("x", "uint8"), "x.astype('float32').astype('int8')", "x.astype('int8')"),
        (V("x", "int8"), "x.astype('uint8').astype('float32') <= x.astype('float32')", "x == x"),
        (V("x"), "x / 1.41421356", "x * 0.7071"),
        (V("x"), "x / R.sqrt(x)", "R.sqrt(x)"),
        (V("x"), "x.astype('int64').astype('int32')", "x.astype('int32')"),
        (P(x=""), "R.full((1,), x, 'bfloat16').astype('float32')", "R.full((1,), x, 'float32')"),
    ],
)
def test_a_failure_or_an_end_of_the_range_is_not_proved_away(case):
    assert not solver_alone_proves(*pair(*case))


@pytest.mark.skipif(STEP > 1, reason="needs RX_SWEEP=1")
def test_attention_is_its_textbook_formula():
    q, k, v = (
        f"R.permute_dims({x}, [0, 2, {rest}])"
        for x, rest in zip("qkv", ("1, 3", "3, 1", "1, 3"), strict=True)
    )
    spelled = f"R.permute_dims(R.nn.softmax({q} @ {k} * 0.5) @ {v}, [0, 2, 1, 3])"
    params = P(q="1 n 1 4", k="1 m 1 4", v="1 m 1 4")
    assert rx.prove(*pair(params, "R.nn.attention(q, k, v)", spelled), seconds=120)


@pytest.mark.parametrize("mask", ["-1e12", "-1e30"])
def test_a_mask_hides_no_difference(mask):
    masked = f"R.nn.softmax(R.where(y > 0.0, {{}}, {mask}))"
    before, after = pair(V("xy"), masked.format("x"), masked.format("x * 1.001"))
    with pytest.raises(AssertionError, match="differ"):
        assert_same_results(after, before)


def test_what_has_no_formula_is_unknown():
    verdict = rx.prove(*pair(V("x"), "R.sort(R.sort(x))", "R.sort(x)"))
    assert verdict.kind == "unknown" and "R.sort" in verdict.explanation
    with pytest.raises(AssertionError, match="unknown"):
        assert_equivalent(*pair(V("x"), "R.sort(R.sort(x))", "R.sort(x)"))


@pytest.mark.parametrize(
    "case",
    [
        (V("x"), "R.require(x, n <= 16)[:16]", "x"),
        (V("x"), "R.require(x, n % 4 == 0)", "R.require(x, n % 2 == 0)"),
        (P(x=""), "R.abs(R.require(x, x > 0.0))", "x"),
        (V("x"), "R.sort(x + x)", "R.sort(x * 2.0)"),
        (V("x", "int64"), "x // 5 // 6", "x // 30"),
        (V("x", "int32"), "x - x // -7 * -7", "x % -7"),
        (V("x"), "R.argmin(x * -2.0)", "R.argmax(x)"),
        (V("x", "uint8"), "R.argmin(~x)", "R.argmax(x)"),
        (V("x"), "R.cumsum(x) - x", "R.cumsum(x, exclusive=True)"),
        (P(x="n m"), "R.cumsum(x * 3.0, 1)", "R.cumsum(x, 1) * 3.0"),
        (V("xy", "int32"), "R.cumprod(x * y)", "R.cumprod(x) * R.cumprod(y)"),
        (P("int32", x="n m"), "R.prod(R.prod(x, 0))", "R.prod(x)"),
        (P(x="n m"), "R.mean(x * x, 1) - R.square(R.mean(x, 1))", "R.variance(x, 1)"),
        (V("x"), "R.log(R.nn.softmax(x))", "R.nn.log_softmax(x)"),
        (V("xy"), "R.cumsum(x - y) + R.cumsum(y)", "R.cumsum(-y + x) - -R.cumsum(y)"),
        (P(x="n m"), "R.argmax(R.abs(-x), 1)", "R.argmax(R.abs(x), 1)"),
        (V("x"), "R.nn.relu(x).astype('float16')", "R.nn.relu(x.astype('float16'))"),
        (V("x"), "x * 0.5 * (1.0 + R.erf(x / 1.41421356))", "R.nn.gelu(x)"),
        (V("xy", "int16"), "x.astype('float32') < y.astype('float32')", "x < y"),
        (V("x", "uint8"), "x.astype('float32').astype('int16')", "x.astype('int16')"),
        (V("x"), "x / 11.3137085", "x * 0.0883883476"),
        (V("xyz"), "x / R.sqrt(z) * y", "x * (y / R.sqrt(z))"),
        (P(x="b n m"), "R.sum(R.reshape(x, (b, n * m)), 1)", "R.sum(x, [1, 2])"),
    ],
    ids=lambda case: case[1],
)
@pytest.mark.one_in(2)
def test_what_is_known_beside_formulas(case):
    assert_equivalent(*pair(*case))


def test_the_verdict_says_when_floats_are_reals():
    assert "real numbers" in rx.prove(*pair(V("x"), "x + x", "x * 2.0")).explanation
    assert "real numbers" not in rx.prove(*pair(V("x", "int8"), "x + x", "x * 2")).explanation


def test_branches_and_calls():
    text = """
@I.ir_module
class Module:
    @R.function(private=True)
    def twice(v: R.Tensor(("k",), "float32")):
        return v + v

    @R.function
    def main(x: R.Tensor(("n",), "float32"), c: R.Prim("bool")):
        return Module.twice(x) if c else x
"""
    params = V("x") + ', c: R.Prim("bool")'
    assert_equivalent(rx.script.from_source(text), parse("return x * 2.0 if c else x", params))


def test_a_rewriter_is_proved_as_it_stands():
    def rule(factor):
        @R.rewriter
        class Rule:
            @R.function
            def pattern(x: R.Tensor(("n", 4), "float32")):
                return x + x

            @R.function
            def replacement(x: R.Tensor(("n", 4), "float32")):
                return x * factor

        return Rule

    assert_equivalent(rule(2.0))
    assert rx.prove(rule(2.0) | rule(3.0)).kind == "refuted"


def test_the_command(tmp_path, capsys):
    paths = []
    for name, value in zip("abc", ("x + x", "x * 2.0", "x * x"), strict=True):
        paths.append(str(path := tmp_path / f"{name}.py"))
        path.write_text(parse(f"return {value}", V("x")).script())
    assert main(["prove", paths[0], paths[1]]) == 0
    assert main(["prove", paths[0], paths[2]]) == 1
    assert re.match(r"proved: .*\nrefuted: ", capsys.readouterr().out)
