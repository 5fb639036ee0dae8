"""The memory passes and the pipelines."""

import textwrap

import numpy as np
import pytest
from support.scripts import assert_round_trips, parse

import rx
from rx import transform
from rx.script import from_source

KERNELS = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def double(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        for i in range(n):
            B[n - 1 - i] = A[i] * T.float32(2)

    @T.prim_func(private=True)
    def count(b: T.handle, start: T.int64):
        n = T.int64()
        B = T.match_buffer(b, (n,))
        for i in range(n):
            B[i] = T.Cast("float32", start + i)

    @T.prim_func(private=True)
    def swap(A: T.Buffer((4,)), B: T.Buffer((4,))):
        for i in range(4):
            B[i] = A[i]
            A[i] = T.float32(1)

    @T.prim_func(private=True)
    def fold(A: T.Buffer((4,)), B: T.Buffer((2, 2))):
        for i, j in T.grid(2, 2):
            B[i, j] = A[i * 2 + j]

    @T.prim_func(private=True)
    def touch(a: T.handle):
        T.evaluate(0)

    @R.function(private=True)
    def minus(a: R.Tensor((4,), "float32"), b: R.Tensor((4,), "float32")):
        return R.subtract(a, b)

    @R.function
    def main({params}):
        n = T.int64()
        cls = Module
{body}
"""
VECTOR = 'x: R.Tensor(("n",), "float32")'
FOUR = 'x: R.Tensor((4,), "float32")'
PASSES = """
    RewriteDataflowReshape CallTIRRewrite StaticPlanBlockMemory LowerAllocTensor KillAfterLastUse
    LowerRuntimeBuiltin
""".split()
X = np.array([3, 1, 4, 2], "float32")


def module(body, params=VECTOR):
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    names = {"double": "cls.double", "N": 'R.Tensor((n,), "float32")'}
    return from_source(KERNELS.format(params=params, body=body.format(**names)))


def calls(mod):
    values = (b.value for block in mod["main"].body.blocks for b in block.bindings)
    return [value for value in values if isinstance(value, rx.Call)]


def names(mod):
    return [
        getattr(call.op, "name", None) or getattr(call.op, "global_symbol", None) or "kernel"
        for call in calls(mod)
    ]


def plan(mod):
    """The bytes of each storage, and for each planned tensor the number of its storage."""
    mod = transform.StaticPlanBlockMemory()(transform.CallTIRRewrite()(mod))
    storages, tensors = {}, []
    for binding in mod["main"].body.blocks[0].bindings:
        name = getattr(getattr(binding.value, "op", None), "name", "")
        if name == "relax.memory.alloc_storage":
            storages[binding.var] = binding.value.args[0][0].script(int_dtype="int64")
        elif name == "relax.memory.alloc_tensor":
            tensors.append(list(storages).index(binding.value.args[0]))
    return list(storages.values()), tensors


CHAIN = """
    with R.dataflow():
        a = R.call_tir({double}, (x,), {N})
        b = R.call_tir({double}, (a,), {N})
        c = R.call_tir({double}, (b,), {N})
        d = R.call_tir({double}, (c,), {N})
        R.output(d)
    return d
"""
# In each, a wrong reuse of `a`'s memory would change the result.
LATER_WORK = """
    b = R.call_tir({double}, (a,), {N})
    c = R.call_tir({double}, (b,), {N})
    d = R.call_tir({double}, (c,), {N})
"""
ALIASES = {
    "tuple": ("t = (x, (a, x))", "t[1][0]"),
    "cast": ("t = R.match_cast(a, R.Tensor(ndim=1, dtype='float32'))", "t"),
    "reshape": ("t = R.reshape(a, (1, n))", "t"),
    "view": ("t = R.memory.view(a, dtype='int32')", "t"),
    "operator": ("t = R.permute_dims(a)", "t"),
    "registered": ("t = R.call_pure_packed('test.first', a, x, sinfo_args={N})", "t"),
    "branch": ("if R.const(True):\n        t = a\n    else:\n        t = x", "t"),
    "closure": ("@R.function\n    def t():\n        return R.add(a, a)", "t()"),
}
PROGRAMS = {
    "chain": (CHAIN, VECTOR),
    **{
        name: (
            f"    a = R.call_tir({{double}}, (x,), {{N}})\n    {alias}{LATER_WORK}"
            f"    return R.negative({use}), d",
            VECTOR,
        )
        for name, (alias, use) in ALIASES.items()
    },
    "sizes": (
        """
        a = R.call_tir(cls.count, (), {N}, tir_vars=[n * 2])
        b = R.call_dps_packed("test.negate", (a,), {N})
        s = R.tensor_to_shape(R.shape_to_tensor(R.shape_of(b)))
        return R.reshape(b, s), s
        """,
        VECTOR,
    ),
    "in place": (
        """
        with R.dataflow():
            a = R.call_tir({double}, (x,), R.Tensor((4,), "float32"))
            b = R.call_tir(cls.fold, (a,), R.Tensor((2, 2), "float32"))
            c = R.call_tir_inplace(cls.swap, (a,), [0, -1], [R.Tensor((4,), "float32")] * 2)
            d = (R.negative(b), c[0], c[1])
            R.output(d)
        return d
        """,
        FOUR,
    ),
    "closure value": (
        """
        R.func_attr({{"relax.force_pure": True}})
        f = R.make_closure(cls.minus, (R.exp(x),))
        y = R.invoke_closure(f, (x,), sinfo_args=R.Tensor((4,), "float32"))
        return R.call_py_func("test.first", (y, x), R.Tensor((4,), "float32"))
        """,
        FOUR,
    ),
}


@pytest.fixture(autouse=True)
def registered_functions():
    rx.register_func("test.first", lambda a, b: a)
    rx.register_func("test.negate", lambda a, out: out.copyfrom(-a.numpy()))
    yield
    rx.remove_global_func("test.first")
    rx.remove_global_func("test.negate")


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("first", [None, transform.RemovePurityChecking()], ids=["pure", "impure"])
def test_a_module_prints_parses_and_runs_after_each_pass(name, first):
    mod = module(*PROGRAMS[name])
    expected = rx.run(mod, X)
    mod = first(mod) if first else mod
    for step in PASSES:
        mod = getattr(transform, step)()(mod)
        assert rx.analysis.well_formed(mod)
        np.testing.assert_equal(rx.run(mod, X), expected)
    assert_round_trips(mod)


def test_a_reshaping_kernel_becomes_a_view_unless_it_leaves_the_block():
    body = """
        with R.dataflow():
            a = R.call_tir(cls.fold, (x,), R.Tensor((2, 2), "float32"))
            b = R.call_tir({double}, (x,), R.Tensor((4,), "float32"))
            c = R.call_tir(cls.fold, (x,), R.Tensor((2, 2), "float32"))
            R.output(c)
        return c
    """
    rewritten = transform.RewriteDataflowReshape()(module(body, FOUR))
    assert names(rewritten) == ["relax.reshape", "relax.call_tir", "relax.call_tir"]


@pytest.mark.parametrize(
    ("attrs", "storages", "tensors"),
    [
        ("", ["n * 4"] * 2, [0, 1, 0]),
        ('"tir_var_upper_bound": {{"n": 20}}', ["80"] * 2, [0, 1, 0]),
        ('"tir_var_lower_bound": {{"n": 2}}', ["n * 4"] * 2, [0, 1, 0]),
        (
            '"tir_var_upper_bound": {{"n": 20}}, "relax.memory_plan_dynamic_func_output": True',
            ["80"] * 3,
            [0, 1, 0, 2],
        ),
    ],
)
def test_a_chain_alternates_between_two_storages(attrs, storages, tensors):
    assert plan(module(f"    R.func_attr({{{{{attrs}}}}}){CHAIN}")) == (storages, tensors)


def touched(*shapes, attrs="", params=VECTOR):
    """A module that allocates and uses one tensor after another."""
    lines = [f'R.func_attr({{{{"relax.force_pure": True, {attrs}}}}})']
    for shape, dtype in shapes:
        lines += f"a = R.builtin.alloc_tensor(R.shape([{shape}]), '{dtype}', 0)", "cls.touch(a)"
    return module("\n".join([*lines, "return x"]), params)


def test_a_storage_is_reused_for_its_own_dtype_and_a_similar_size():
    sizes = [
        (100, "int8"),
        (100, "uint8"),
        (50, "int8"),
        (200, "int8"),
        (3, "int8"),
        (9999, "int8"),
    ]
    assert plan(touched(*sizes)) == (["200", "100", "3", "9999"], [0, 1, 0, 0, 2, 3])


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ("2 * n + 2", "42"),
        ("n, m", "m * 20"),
        ("n * m + 1", "m * 20 + 1"),
        ("T.max(n - m, 1)", "20"),
        ("T.min(m, 7), (n + 1) // 2", "70"),
        ("m - n", "m - n"),
    ],
)
def test_upper_bounds(shape, size):
    params, attrs = 'x: R.Tensor(("n", "m"))', '"tir_var_upper_bound": {{"n": 20}}'
    assert plan(touched((shape, "int8"), attrs=attrs, params=params))[0] == [size]


def test_a_bound_must_be_an_integer():
    with pytest.raises(TypeError, match="must map names to integers"):
        plan(touched(attrs='"tir_var_upper_bound": {{"n": [4]}}'))


def test_a_size_beyond_its_bound_is_an_error():
    mod = module('    R.func_attr({{"tir_var_upper_bound": {{"n": 3}}}})' + CHAIN)
    planned = transform.StaticPlanBlockMemory()(transform.CallTIRRewrite()(mod))
    with pytest.raises(rx.RunError, match=r"`n` is \d, but must be <= 3"):
        rx.run(planned, X)
    planned["main"] = planned["main"].without_attr("tir_var_upper_bound")
    with pytest.raises(rx.RunError, match="does not fit in 12 bytes"):
        rx.run(planned, X)


def test_values_are_killed_after_their_last_use():
    mod = module("a = R.call_tir({double}, (x,), {N})\nreturn R.call_tir({double}, (a,), {N})")
    for step in PASSES[:-1]:
        mod = getattr(transform, step)()(mod)
    allocation = ["alloc_storage", "alloc_tensor", "kill_storage", "kernel"]
    assert [name.rpartition(".")[2] for name in names(mod)] == [*allocation * 2, "kill_tensor"]
    rx.assert_structural_equal(transform.KillAfterLastUse()(mod), mod)


def test_the_default_pipeline_fuses_into_matmul():
    body = """
        with R.dataflow():
            y = R.matmul(x, x)
            z = R.nn.softmax(R.nn.softmax(R.exp(y) + y))
            R.output(z)
        return z
    """
    mod = module(body, 'x: R.Tensor(("n", "n"), "float32")')
    built = rx.get_default_pipeline("llvm")(mod)
    assert names(built) == ["relax.call_tir"] * 3
    x = X.reshape(2, 2) / 4
    np.testing.assert_allclose(rx.run(built, x), rx.run(mod, x), rtol=1e-5)


def test_a_pipeline_is_found_by_name(monkeypatch):
    monkeypatch.setattr("rx.transform._pipeline._pipelines", {})
    rx.register_pipeline("mine")(lambda level: transform.Sequential([], opt_level=level))
    assert rx.get_pipeline("mine", level=3).info.opt_level == 3
    with pytest.raises(ValueError, match="did you mean `mine`"):
        rx.get_pipeline("mien")
    with pytest.raises(ValueError, match="already"):
        rx.register_pipeline("mine")(transform.Normalize)


def planned(body):
    function = parse(body, 'x: R.Tensor(("n",), "float32")')
    return rx.get_pipeline("default_build")(rx.IRModule.from_expr(function))


def test_the_far_end_of_a_slice_does_not_size_a_storage():
    module = planned("return R.sum(R.exp(R.strided_slice(x, [0], [0], [1000000])))")
    assert "R.shape([4000000])" not in module.script()
    assert rx.run(module, np.zeros(3, "float32"), entry="f") == 3


def test_a_storage_of_negative_size_is_a_clear_error():
    module = planned("return R.sum(R.zeros((x.shape[0] - 2,), 'float32'))")
    with pytest.raises(rx.RunError, match="cannot have the shape"):
        rx.run(module, np.zeros(1, "float32"), entry="f")
