"""A user's function that cannot take what it will be given is refused, with what that is."""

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
