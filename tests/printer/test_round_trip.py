"""Printing and then parsing, or saving and then loading, gives an equal node."""

import json
import os
import pickle
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import corpus
from support.awkward import AWKWARD, awkward_module
from support.misprinted import MISPRINTED
from support.renaming import AWKWARD_NAMES, renamed
from support.scripts import parse

import rx
from rx import tir
from rx.printer._mending import mended
from rx.script import from_source
from rx.testing import random_module


def assert_round_trips(node):
    rx.assert_structural_equal(from_source(node.script()), node)
    rx.assert_structural_equal(rx.ir.load_json(rx.ir.save_json(node)), node)
    rx.assert_structural_equal(pickle.loads(pickle.dumps(node)), node)


def returning(value, params=(), **attrs):
    bb = rx.BlockBuilder()
    with bb.function("main", list(params), attrs):
        bb.emit_func_output(bb.emit(value))
    return bb.get()


@pytest.mark.parametrize(
    "name",
    "encoder_fused encoder_v027 gpt2 mlp_planned resnet_legalized".split(),
)
@pytest.mark.one_in(2)
def test_corpus(name):
    assert_round_trips(from_source(corpus.source(name)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "float8_e5m2"])
@pytest.mark.parametrize("repeats", [1, 100])
def test_float_constants(dtype, repeats):
    values = np.array([np.inf, -np.inf, np.nan, -0.0, 0.1, 1e4] * repeats)
    assert_round_trips(returning(rx.Constant(values.astype(rx.DataType(dtype).numpy))))


@pytest.mark.parametrize(
    "array",
    [
        np.array([2**64 - 1, 0], "uint64"),
        np.array(-(2**63), "int64"),
        np.zeros((0, 3), "float32"),
        np.zeros((2, 0), "int8"),
        np.array([[True], [False]]),
        np.arange(600).reshape(20, 30).T,
        np.arange(300) % 3 == 0,
    ],
)
def test_other_constants(array):
    assert_round_trips(returning(rx.Constant(array)))


@pytest.mark.parametrize(
    "value",
    ["naïve\n", "'\"\\\0\t\u2028", -np.inf, -0.0, True, [1, [2.5]], {"k": None}, np.arange(3)],
    ids=ascii,
)
def test_attributes(value):
    assert_round_trips(returning(rx.StringImm(str(value)), note=value))


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=ascii)
def test_names(name):
    n, m = tir.Var(name, "int64"), tir.Var(name, "int64")
    x, y = (rx.Var(name, rx.TensorStructInfo([n, m])) for _ in range(2))
    block = rx.BindingBlock([rx.VarBinding(y, rx.op.add(x, rx.const(np.inf)))])
    function = rx.Function([x], rx.SeqExpr([block], y), y.struct_info)
    bb = rx.BlockBuilder(
        rx.IRModule({name or "f": function.with_attr("global_symbol", name or "f")})
    )
    callee = bb.get().get_global_var(name or "f")
    with bb.function("main", [rx.Var(name, rx.TensorStructInfo([3, 4]))]):
        bb.emit_func_output(bb.emit(callee(rx.op.zeros((3, 4), "float32"))))
    assert_round_trips(bb.get())
    assert_round_trips(bb.get()[name or "f"])


def test_an_item_of_a_tuple_that_has_no_name():
    x = rx.Var("x", rx.ObjectStructInfo())
    assert_round_trips(returning(rx.TupleGetItem(rx.Tuple([x, rx.Tuple([x])]), 1), [x]))


def random_scalar(rng, variables, depth):
    if depth == 0:
        return rng.choice(
            [*variables, *variables, *(tir.IntImm("int64", v) for v in (0, 1, -3, 7))]
        )
    a, b = (random_scalar(rng, variables, rng.randrange(depth)) for _ in range(2))
    kind = rng.choice("Add Sub Mul Div Mod FloorDiv FloorMod Min Max Select Cast".split())
    if kind == "Select":
        test = getattr(tir, rng.choice(["LT", "EQ", "NE", "GE"]))(a, b)
        tests = [test, tir.Not(test), tir.And(test, tir.Or(test, test)), tir.EQ(test, test)]
        return tir.Select(rng.choice(tests), a, b)
    if kind == "Cast":
        return tir.Cast("int64", tir.Div(tir.Cast("float32", a), tir.FloatImm("float32", 2.5)))
    return getattr(tir, kind)(a, b)


@pytest.mark.parametrize("seed", range(60))
def test_scalars_at_both_levels(seed):
    n, m = tir.Var("n", "int64"), tir.Var("m", "int64")
    scalar = random_scalar(random.Random(seed), [n, m], 4)
    assert_round_trips(tir.PrimFunc([n, m], tir.Evaluate(scalar)))
    shape = rx.Var("s", rx.ShapeStructInfo([n, m]))
    assert_round_trips(rx.Function([shape], rx.PrimValue(scalar)))


SCRIPTS = {
    "control flow": """
@R.function(pure=False)
def f(x: R.Tensor(("n", "?"), "float32"), c: R.Prim("bool"), s: R.Shape(ndim=1), t: R.Tensor(s)):
    k = T.int64()
    R.print(x, format="{}")
    nothing = R.print(x, format="{}")
    @R.function
    def inner(y: R.Tensor(("p", n), "float32")) -> R.Tensor(("p", n), "float32"):
        z = inner(y)
        return z
    r: R.Object
    if c:
        w = R.match_cast(x, R.Tensor((k, n), "float32"))
        r = inner(w)
    else:
        r = R.result((x, nothing))
    g = R.ExternFunc("g")
    packed = g(x)
    pair = (g, packed)
    return (r, pair, R.call_packed("h", x, sinfo_args=R.Tensor))
""",
    "names reused after a branch": """
@R.function
def f(x: R.Tensor((2,), "float32"), c: R.Prim("bool")):
    if c:
        y = R.exp(R.exp(x))
    else:
        y = R.sin(R.sin(x))
    return R.cos(R.cos(y))
""",
    "devices": """
@I.ir_module
class Module:
    I.module_attrs({"a": [1, 2.5]})
    I.module_global_infos({"vdevice": [I.vdevice("llvm"), I.vdevice("cuda -arch=sm_80", 1)]})
    ext = R.ExternFunc("e", R.Callable((), R.Object, True))
    @R.function
    def f(x: R.Tensor((2,), "int8", "cuda")):
        R.func_attr({"target": T.Target("llvm")})
        return R.to_vdevice(x, "llvm")
""",
    "a device without a module": """
@R.function
def f(x: R.Tensor((2,), "int8", "cuda:1")):
    return x
""",
    "operators": """
@R.function
def f(x: R.Tensor((4, 8), "float32")):
    y = R.nn.pad(x, [0, 0, 1, 1], pad_value=float("-inf"))
    return R.layout_transform(y, lambda i, j: (j // 2, i, j % 2))
""",
    "kernel": """
@T.prim_func
def f(a: T.handle, B: T.Buffer((4, 4), "float32"), C: T.Buffer((), "int32"), k: T.int32) -> T.int32:
    n, s = T.int64(), T.int64()
    A = T.match_buffer(a, (n, 4), strides=(s, 1), scope="shared")
    X = T.alloc_buffer((n, 4), "int32", scope="local")
    for i, j in T.grid(n, 4):
        with T.sblock("b"):
            vi, vj = T.axis.remap("SR", [i, j])
            vk = T.axis.opaque((1, 8), j + 1)
            T.where(j < 3)
            T.sblock_attr({"a": 1})
            Z = T.match_buffer(B[vj, 0:4], (4,))
            with T.init():
                X[vi, 0] = 0
            X[vi, 0] += T.Cast("int32", T.exp(A[vi, vj]) / 2.0 * Z[vk])
    for i in T.parallel(1, 4):
        for j in T.thread_binding(4, thread="threadIdx.x"):
            for v in T.serial(k, k + 3, annotations={"a": 1}):
                z = i + j
                if z < 2 and not j == 1:
                    C[()] = T.call_extern("int32", "foo", z, B.data)
                else:
                    T.call_packed("f", 1)
    assert k > 0, "message"
    while C[()] < 3:
        with T.attr(0, "key", 1):
            C[()] = C[()] << 1 | 1
    return 1
""",
    "a large constant and an unknown dimension": """
@R.function
def f(x: R.Tensor(("?", 300), "int16")):
    return x + R.const(list(range(300)), "int16")
""",
    "a kernel that uses a handle": """
@T.prim_func
def f(a: T.handle):
    A = T.match_buffer(a, (4,))
    T.call_packed("f", a, A.data)
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_scripts(name):
    assert_round_trips(from_source(SCRIPTS[name]))


def random_program(draw):
    lowered = draw.choice([rx.transform.LegalizeOps(), rx.get_pipeline("zero")])
    sources = [
        lambda: from_source(draw.choice([*SCRIPTS.values()])),
        lambda: draw.choice([*MISPRINTED.values()])(),
        lambda: awkward_module(draw.choice([*AWKWARD])),
        lambda: random_module(draw.getrandbits(32)),
        lambda: lowered(random_module(draw.getrandbits(32))),
    ]
    return draw.choice(sources)()


@pytest.mark.parametrize("seed", range(150 * int(os.environ.get("RX_FUZZ", "1"))))
@pytest.mark.one_in(5)
def test_any_names(seed, tmp_path):
    program = renamed(random_program(random.Random(seed)), seed)
    assert_round_trips(program)
    assert mended(program.script()) == program.script()
    rx.save(program, tmp_path / "m.rx")
    assert "nodes" not in load_file(tmp_path / "m.rx")
    rx.assert_structural_equal(rx.load(tmp_path / "m.rx"), program)


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=ascii)
def test_an_imported_script_has_the_same_names(name, tmp_path):
    x, y = rx.Var("_Module__x", rx.ObjectStructInfo()), rx.Var(name, rx.ObjectStructInfo())
    function = rx.Function([x, y], rx.Tuple([x, y]))
    module = rx.IRModule({name: function, "main": returning(rx.const(np.inf))["main"]})
    text = module.script().replace("# from", "from")
    (tmp_path / "m.py").write_text(text, encoding="utf-8")
    rx.assert_structural_equal(runpy.run_path(str(tmp_path / "m.py"))["Module"], module)


@pytest.mark.parametrize("name", ["R", "cls", "main", "y", "a.b"])
@pytest.mark.parametrize("program", ["underscore", "variable_like_function"])
def test_the_name_that_a_script_is_given(program, name):
    node = MISPRINTED[program]()
    rx.assert_structural_equal(from_source(node.script(name=name)), node)


@pytest.mark.parametrize("bounds", ["n - m :: 2", "n - m : 2 : 2"])
def test_sizes_whose_normal_form_depends_on_the_order_of_their_variables(bounds):
    params = 'x: R.Tensor(("n", "m"), "float32"), z: R.Tensor(("k", 4), "float32")'
    module = rx.IRModule.from_expr(parse(f"return z[:, {bounds}]", params))
    assert_round_trips(rx.transform.AnnotateShapes()(rx.transform.LegalizeOps()(module)))


def test_json_of_the_first_version_still_opens():
    saved = rx.ir.load_json((Path(__file__).parent / "version1.json").read_text())
    names = ("control flow", "devices", "kernel")
    rx.assert_structural_equal(saved, [from_source(SCRIPTS[name]) for name in names])


def test_scripts_that_the_first_version_printed_still_open():
    text = (Path(__file__).parent / "version1.txt").read_text(encoding="utf-8")
    sections = [section.split("\n", 1) for section in text.split("### ")[1:]]
    assert len(sections) > 3
    for name, printed in sections:
        rx.assert_structural_equal(from_source(printed), from_source(SCRIPTS[name]))


def test_json_of_a_deep_expression():
    call = x = rx.Var("x", rx.ObjectStructInfo())
    for _ in range(3000):
        call = rx.op.add(call, call)
    rx.assert_structural_equal(rx.ir.load_json(rx.ir.save_json(call)), call, map_free_vars=True)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"nodes": []}, "not written by"),
        ({"format": "rx", "version": 99}, "upgrade"),
        ({"format": "rx", "version": 1, "objects": [], "root": {"object": 3}}, "damaged"),
        ({"format": "rx", "version": 1, "objects": [["os.system", {}]]}, "no kind of node"),
    ],
)
def test_bad_json(document, message):
    with pytest.raises(rx.Error, match=message):
        rx.ir.load_json(json.dumps(document))


@pytest.mark.parametrize("is_data", [False, True])
def test_a_handle_that_is_used_inside_an_expression(is_data):
    handle = tir.Var("handle", "handle")
    buffer = tir.decl_buffer((4,), "float32", "B", data=handle if is_data else None)
    store = tir.BufferStore(buffer, tir.call_extern("float32", "read", handle) + 1, [0])
    kernel = tir.PrimFunc([handle], store, buffer_map={handle: buffer})
    rx.assert_structural_equal(from_source(kernel.script()), kernel)
