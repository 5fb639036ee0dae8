"""Callbacks and options of the wrong kind are refused at once, with what is wanted."""

import pytest
from support.scripts import parse

import rx
from rx import dpl, testing, transform

FUNC = parse("return R.exp(x)")
MODULE = rx.IRModule({"main": FUNC.with_attr("global_symbol", "main")})
ANY = dpl.wildcard()


def pass_class(method):
    return transform.function_pass(type("P", (), {"transform_function": method}), 0)()


TAKERS = [
    ("expr, matches", lambda f: dpl.rewrite_call(ANY, f, FUNC)),
    ("expr, matches", lambda f: dpl.PatternMatchingRewriter.from_pattern(ANY, f)),
    ("matches, values", lambda f: dpl.rewrite_bindings(dpl.PatternContext(), f, FUNC)),
    ("mod, ctx", lambda f: transform.module_pass(f, 0)),
    ("func, mod, ctx", lambda f: transform.function_pass(f, 0)),
    ("func, mod, ctx", pass_class),
    ("block, mod, ctx", lambda f: transform.dataflowblock_pass(f, 0)),
    ("context", lambda f: transform.FusionPattern("a.b", ANY, check=f)),
    ("annotated", lambda f: transform.FusionPattern("a.b", ANY, attrs_getter=f)),
    ("call", lambda f: transform.ConvertLayout({}, f)),
    ("x, weights, biases, values", transform.CombineParallelMatmul),
    ("param", transform.UpdateParamStructInfo),
    ("builder, call", lambda f: transform.LegalizeOps({"relax.exp": f})),
    ("builder, call", transform.register_legalize("relax.exp")),
    ("result, call, grad, builder", rx.op.register_gradient("relax.exp")),
    ("module", lambda f: testing.reduce(MODULE, f)),
    ("module", testing.fuzz),
    ("module", lambda f: testing.assert_transforms(f, MODULE, MODULE)),
    ("x", lambda f: testing.assert_same_results(MODULE, MODULE, derive=f)),
]


@pytest.mark.parametrize(("given", "take"), TAKERS)
def test_a_callback_with_other_parameters_is_refused(given, take):
    with pytest.raises(rx.KindError, match=rf"`\({given}\)`, but takes .*d, e, f\)"):
        take(lambda a, b, c, d, e, f: a)


def test_rewrite_bindings_needs_a_mapping():
    with dpl.PatternContext() as graph:
        call = dpl.is_op("relax.exp")(ANY)
    with pytest.raises(rx.KindError, match="return a dict"):
        dpl.rewrite_bindings(graph, lambda matches, _: matches[call], FUNC)


SGD, MSE = rx.training.optimizer.SGD, rx.training.loss.MSELoss


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: transform.BindSymbolicVars([("n", 1)]), "`binding_map` must be a dict"),
        (lambda: transform.ConvertToDataflow(min_size=None), "must be an integer"),
        (lambda: transform.FuseOpsByPattern(transform.FusionPattern("a.b", ANY)), "be a list"),
        (lambda: rx.register_pipeline(lambda: None), "name must be a string"),
        (lambda: dpl.is_tuple(ANY), "a list of patterns"),
        (lambda: ANY.match(FUNC.body.body, FUNC), "get_var2val"),
        (lambda: rx.training.SetupTrainer(MSE(), SGD, []), "`SGD` is a class"),
        (lambda: rx.training.SetupTrainer(MSE(), SGD(1), []), "predictions, targets"),
        (lambda: rx.training.optimizer.Adam(1, 0.9), "two numbers"),
    ],
)
def test_an_option_of_the_wrong_kind_is_refused(make, words):
    with pytest.raises(rx.Error, match=words):
        make()


def test_one_operator_to_skip_needs_no_list():
    rx.assert_structural_equal(transform.LegalizeOps(skip_ops="relax.exp")(MODULE), MODULE)
