import numpy as np
import pytest
from support.scripts import bindings, parse

import rx
from rx import analysis
from rx.script import from_source
from rx.script import relax as R


def names(variables):
    return " ".join(getattr(var, "name_hint", None) or var.name for var in variables)


@pytest.fixture
def func():
    body = """
        R.func_attr({"num_input": 1})
        k = T.int64()
        with R.dataflow():
            a = R.exp(w)
            b = R.add(x, a)
            dead = R.add(a, a)
            R.output(b)
        c = R.match_cast(b, R.Tensor((k, 4), "float32"))
        d = R.zeros((k,), "float32")
        return c
    """
    return parse(body, 'x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4,), "float32")')


def test_variables(func):
    assert names(analysis.bound_vars(func)) == names(analysis.all_vars(func)) == "x w a b dead c d"
    assert names(analysis.used_vars(func)) == "w x a b c"
    assert names(analysis.free_vars(func.body)) == "w x"
    assert analysis.free_vars(func) == []
    assert names(analysis.get_var2val(func)) == "a b dead d"
    assert " ".join(analysis.name_to_binding(func)) == "a b dead c d"
    chain = {
        var.name_hint: names(users) for var, users in analysis.udchain(func.body.blocks[0]).items()
    }
    assert chain == {"w": "a", "a": "b dead", "x": "b", "b": "", "dead": ""}
    assert names(analysis.computable_at_compile_time(func)) == "w a dead"
    assert names(b.var for b in bindings(analysis.remove_all_unused(func))) == "a b c"


def test_symbolic_variables(func):
    assert names(analysis.defined_symbolic_vars(func)) == "n k"
    assert analysis.free_symbolic_vars(func) == []
    m, n, p = (rx.tir.Var(name, "int64") for name in "mnp")
    sinfo = R.Tuple(R.Tensor((m + n, 4, n)), R.Prim(value=p), R.Shape([n]))
    assert names(analysis.tir_vars_in_struct_info(sinfo)) == "m n p"
    assert names(analysis.definable_tir_vars_in_struct_info(sinfo)) == "n p"
    assert list(map(str, analysis.collect_non_negative_expressions(sinfo))) == ["m + n", "n"]


def test_only_calls_that_run_are_impure():
    body = """
        @R.function(pure=False)
        def noisy() -> R.Tuple:
            return R.print(x)
        return x
    """
    outer = parse(body)
    assert not analysis.contains_impure_call(outer)
    assert analysis.contains_impure_call(bindings(outer)[0].value)
    own = rx.Var("own", rx.FuncStructInfo([], R.Object, purity=False))
    assert analysis.contains_impure_call(own())
    assert not analysis.contains_impure_call(own(), own_name=own)


def test_recursive_groups():
    calls = {"a": "b", "b": "cd", "c": "a", "d": "e", "e": "e", "f": "ae", "g": ""}
    module = rx.IRModule(
        {n: rx.Function([], rx.Tuple(map(rx.GlobalVar, c)), R.Object) for n, c in calls.items()}
    )
    assert sorted(map(names, analysis.detect_recursion(module))) == ["a b c", "e"]
    assert names(analysis.all_global_vars(module["b"])) == "c d"


@pytest.mark.parametrize(
    ("source", "result", "load", "is_reshape"),
    [
        ("2, 6", "3, 4", "(i * 4 + j) // 6, (i * 4 + j) % 6", True),
        ("n * 4,", "n, 4", "i * 4 + j", True),
        ("4, n", "n, 4", "(i * 4 + j) // n % 4, (i * 4 + j) % n", True),
        ("1, n, 4", "n, 4", "0, i, j", True),
        ("4, 4", "4, 4", "j, i", False),
        ("8, 4", "2, 4", "i, j", False),
    ],
)
def test_reshape_pattern(source, result, load, is_reshape):
    kernel = from_source(f"""
@T.prim_func
def f(a: T.handle, b: T.handle):
    n = T.int64()
    A = T.match_buffer(a, ({source}), "float32")
    B = T.match_buffer(b, ({result}), "float32")
    for p, q in T.grid({result}):
        with T.block("copy"):
            i, j = T.axis.remap("SS", [p, q])
            B[i, j] = A[{load}]
""")
    assert analysis.has_reshape_pattern(kernel) == is_reshape


def test_memory_estimate():
    body = """
        n = T.int64()
        s = R.memory.alloc_storage(R.shape([32]), 0, "global", "float32")
        a = R.memory.alloc_tensor(s, 0, R.shape([2, 4]), "float32")
        b = R.memory.alloc_tensor(s, 0, R.shape([8]), "float16")
        c = R.builtin.alloc_tensor(R.shape([n]), "float32", 0)
        return a
    """
    report = analysis.estimate_memory_usage(parse(body, decorator="@R.function(pure=False)"))
    assert "Unplanned: 4 * n + 48 bytes in 3 allocations" in report
    assert "Planned: 4 * n + 32 bytes in 2 allocations" in report


def test_a_block_is_edited_step_by_step(func):
    variables = {var.name_hint: var for var in analysis.all_vars(func)}
    rewrite = analysis.DataflowBlockRewrite(func.body.blocks[0], func)
    with pytest.raises(rx.Error, match="still used"):
        rewrite.remove_unused(variables["a"])
    rewrite.remove_unused(variables["dead"])
    rewrite.add(R.negative(variables["w"]), "minus", is_dfvar=True)
    rewrite.replace_all_uses(variables["a"], rewrite.mutated_dfb().bindings[1].var)
    rewrite.remove_all_unused()
    assert names(binding.var for binding in rewrite.mutated_dfb().bindings) == "minus b"
    module = rewrite.mutate_irmodule(rx.IRModule.from_expr(func))
    assert analysis.well_formed(module)
    ones = np.ones((1, 4), "float32")
    np.testing.assert_array_equal(rx.run(module, 3 * ones, ones[0], entry="f"), 2 * ones)


@pytest.mark.parametrize(
    "name", "get_var2val name_to_binding udchain input_names computable_at_compile_time".split()
)
def test_a_question_about_a_function_refuses_a_module(name):
    with pytest.raises(rx.KindError, match="IRModule"):
        getattr(rx.analysis, name)(rx.IRModule())
