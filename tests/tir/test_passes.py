"""Writing passes over kernels, and the small ones that come ready."""

import subprocess
import sys
from functools import reduce
from inspect import signature
from random import Random

import numpy as np
import pytest

import rx
from rx import tir
from rx.ir import assert_structural_equal
from rx.script import from_source
from rx.tir import analysis, stmt_functor, transform
from rx.tir.stmt_functor import _SLOTS, KINDS


def kernel(*lines):
    head = '@T.prim_func\ndef f(A: T.Buffer((4, 8), "int32"), n: T.int32):\n'
    return from_source(head + "".join(f"    {line}\n" for line in lines))


def after(step, func):
    return step(rx.IRModule({"f": func}))["f"]


def result_of(func, n=2):
    rx.run(func, a := np.arange(32, dtype="int32").reshape(4, 8) * 99_999_989, n)
    return a.tolist()


NEST = kernel(
    "for i, j in T.grid(4, 8):",
    "  with T.sblock('b'):",
    "    vi, vj = T.axis.remap('SS', [i, j])",
    "    A[vi, vj] = A[vi, vj] // 2 + n",
)


def test_a_visitor_answers_to_both_of_tvms_names():
    class Log(tir.PyStmtExprVisitor):
        def __init__(self):
            self.seen = []

        def visit_block_(self, op):
            self.seen.append(op.name_hint)
            super().visit_block_(op)

        def visit_floor_div_(self, op):
            self.seen.append("//")

        def visit_var_(self, op):
            self.seen.append(op.name)

    (log := Log()).visit_stmt(NEST.body)
    assert log.seen[:7] == ["root", "i", "j", "b", "vi", "vj", "//"]
    with pytest.raises(rx.Error, match="name it `visit_for_`"):
        type("Typo", (tir.PyStmtExprVisitor,), {"visit_for": print})


def test_a_mutator_keeps_what_it_does_not_change_and_converts_what_it_does():
    class Widen(tir.PyStmtExprMutator):
        def visit_floor_div_(self, op):
            return op.a.astype("int64") * 4 // 8

    assert tir.PyStmtExprMutator().visit_stmt(NEST.body) is NEST.body
    changed = NEST.with_body(Widen().visit_stmt(NEST.body))
    assert_structural_equal(from_source(changed.script()), changed)
    assert result_of(changed) == result_of(NEST)

    class Forgetful(tir.PyStmtExprMutator):
        def visit_buffer_store_(self, op):
            pass

    with pytest.raises(rx.Error, match="BufferStore was replaced by a NoneType"):
        Forgetful().visit_stmt(NEST.body)


def test_a_constructor_takes_each_field_by_its_name():
    """A mutator counts on that, where it has changed a dtype."""
    for kind in (k for k in KINDS.values() if k.__init__ is not object.__init__):
        slots = {_SLOTS.get(name, name) for name in signature(kind).parameters}
        derived = {"dtype", "op"} if kind is tir.KernelCall else {"dtype"}
        assert set(kind._fields) - derived <= slots


def test_a_visitor_knows_calls_of_kernels_whatever_was_imported_before():
    code = "from rx.tir.stmt_functor import KINDS; assert 'KernelCall' in KINDS"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_ir_transform_goes_to_any_depth():
    x = tir.Var("x", "int32")
    chain = reduce(tir.Add, [x] * 2000)
    changed = stmt_functor.ir_transform(chain, None, lambda op: op.a - op.b, ["tirx.Add"])
    assert rx.arith.evaluate(changed, {x: 1}) == -1998
    assert stmt_functor.ir_transform(chain, lambda op: x, lambda op: 1 / 0) is x
    with pytest.raises(rx.Error, match="no kind"):
        stmt_functor.ir_transform(chain, None, None, ["tirx.Loop"])


def test_renewed_definitions_make_a_repeated_body_well_formed():
    assert_structural_equal(stmt_functor.renew_defs(NEST), NEST)
    assert stmt_functor.renew_defs(NEST).params[1] is not NEST.params[1]
    twice = NEST.with_body(tir.stmt_seq(NEST.body, NEST.body))
    assert not analysis.verify_ssa(twice)
    renewed = NEST.with_body(tir.stmt_seq(NEST.body, stmt_functor.renew_defs(NEST.body)))
    assert analysis.verify_well_formed(renewed)
    with pytest.raises(rx.Error, match="`i` is undefined"):
        analysis.verify_well_formed(NEST.with_body(NEST.body.block.body.body))


def test_summaries_of_memory():
    func = kernel(
        "B = T.sblock_alloc_buffer((8,), 'int32')",
        "for i in range(4):",
        "  C = T.alloc_buffer((3,), 'int16')",
        "  for j in range(3):",
        "    C[j] = B[j]",
        "  A[i, 0] = C[0]",
        "for i in range(4):",
        "  D = T.alloc_buffer((5,), 'int8')",
    )
    assert analysis.calculate_allocated_bytes(func) == {"main": {"global": 38}}
    homes = {b.name: s.loop_var.name for b, s in analysis.detect_buffer_access_lca(func).items()}
    assert homes == {"A": "i", "B": "j", "C": "i"}
    A = func.buffer_map[func.params[0]]
    reads, writes = analysis.get_sblock_read_write_region(func.body.block, {A.data: A})
    assert not reads
    assert_structural_equal(writes, [A[0:4, 0]])
    assert not analysis.is_pure_function(func)


@pytest.mark.parametrize(
    ("step", "before", "expected"),
    [
        (
            transform.Simplify(),
            ["for i, j in T.grid(4, 8):", "  if i < 4:", "    A[(i * 8 + j) // 8, j % 8] = 0"],
            ["for i, j in T.grid(4, 8):", "  A[i, j] = 0"],
        ),
        (transform.Simplify(), ["x = A[3, 7]", "A[0, 0] = x * 4 // 4"], None),
        (
            transform.Simplify(),
            ["if A[0, 0] == 0:", "  A[0, 0] = 1", "  if A[0, 0] == 0:", "    A[0, 1] = 1"],
            None,
        ),
        (
            transform.RemoveNoOp(),
            ["x = n + 1", "if n < 3:", "  A[0, 0] = A[0, 0]", "else:", "  A[0, 0] = 1"],
            ["if not n < 3:", "  A[0, 0] = 1"],
        ),
        (transform.SkipAssert(), ["assert n < 3", "A[0, 0] = 1"], ["A[0, 0] = 1"]),
        (
            transform.UnrollLoop(),
            ["for i in T.unroll(n, n + 2):", "  A[i, 0] = 1"],
            ["A[n, 0] = 1", "A[n + 1, 0] = 1"],
        ),
        (
            transform.UnrollLoop(auto_max_step=3),
            ["for i, j in T.grid(2, 2):", "  A[i, j] = 1"],
            ["for i in range(2):", "  A[i, 0] = 1", "  A[i, 1] = 1"],
        ),
        (
            transform.FlattenBuffer(),
            ["A[n, 3] = 1"],
            ["B = T.decl_buffer((32,), 'int32', data=A.data)", "B[n * 8 + 3] = 1"],
        ),
    ],
)
def test_what_a_pass_makes(step, before, expected):
    changed = after(step, kernel(*before))
    assert_structural_equal(changed, kernel(*expected or before))
    assert result_of(changed) == result_of(kernel(*before))


def test_views_and_vectors_go_through_the_passes():
    func = kernel(
        "for i in T.unroll(2):",
        "  flat = T.decl_buffer((32,), 'int32', data=A.data)",
        "  A[i, 0:4] = flat[T.Ramp(i * 2 // 2 + 8, 2, 4)]",
        "  with T.sblock():",
        "    row = T.match_buffer(A[i + 2, 0:n], (n,), 'int32')",
        "    row[n - 1] = n",
    )
    for step in (transform.Simplify, transform.UnrollLoop, transform.FlattenBuffer):
        changed = after(step(), func)
        assert analysis.verify_well_formed(changed)
        assert result_of(from_source(changed.script())) == result_of(func)


def random_lines(random, names, depth):
    def number():
        a, b = random.choice(names), random.choice([*names, "1", "3"])
        return random.choice([a, f"({a} * 4 + {b}) // 4", f"{a} - {b}", f"T.min({a}, {b})"])

    def element():
        return f"A[({number()}) % 4, ({number()}) % 8]"

    for _ in range(random.randint(1, 3)):
        name, kind = f"v{len(names)}", random.randrange(6 if depth else 3)
        if kind < 2:
            yield f"{element()} = {random.choice([number, element])()}"
        elif kind == 2:
            yield f"{name} = T.bind({random.choice([number, element])()})"
            names = [*names, name]
        elif kind == 3:
            yield f"if {random.choice([number, element])()} < {number()}:"
            yield from (f" {line}" for line in random_lines(random, names, depth - 1))
        else:
            loop, start = random.choice(["T.serial", "T.unroll"]), random.choice(["0", "n"])
            yield f"for {name} in {loop}({start}, {start} + {random.randint(0, 4)}):"
            yield from (f" {line}" for line in random_lines(random, [*names, name], depth - 1))
            yield f" if {name} == 3: {random.choice(['break', 'pass', 'pass'])}"


def test_no_pass_changes_a_result():
    random = Random(0)
    steps = [
        transform.Simplify,
        transform.RemoveNoOp,
        transform.UnrollLoop,
        transform.FlattenBuffer,
    ]
    for _ in range(25):
        func = kernel(*random_lines(random, ["n"], 2))
        expected = result_of(func)
        for step in random.sample(steps, len(steps)):
            func = after(step(), func)
            assert analysis.verify_well_formed(func)
        assert result_of(from_source(func.script())) == expected


def test_choosing_and_labelling_kernels():
    module = rx.IRModule({"f": NEST, "g": NEST.without_attr("global_symbol")})
    bound = transform.BindTarget(rx.ir.Target("cuda", host="llvm"))(module)
    assert (bound["f"].attrs["target"].host.kind, bound["g"].attrs["target"].host) == ("llvm", None)
    kept = transform.Filter(lambda func: "global_symbol" in func.attrs)(module)
    assert list(kept.by_name) == ["f"]
    assert transform.Apply(lambda func: func.with_attr("x", 1))(kept)["f"].attrs["x"] == 1


def test_a_step_may_be_given_by_its_position():
    i, out = tir.Var("i", "int32"), tir.Buffer((4,), "int32")
    loop = tir.For(i, 0, 4, tir.ForKind.SERIAL, tir.BufferStore(out, 1, [i]), None, None, 2)
    rx.run(tir.PrimFunc([out], loop), result := np.zeros(4, "int32"))
    assert result.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    "make",
    [
        lambda body: tir.PrimFunc([], body),
        lambda body: tir.For(tir.Var("i"), 0, 4, 0, body),
        lambda body: tir.While(True, body),
        lambda body: tir.IfThenElse(True, tir.Evaluate(0), body),
        lambda body: tir.AttrStmt(0, "hint", 0, body),
        lambda body: tir.SBlock([], [], [], "block", body),
        lambda body: tir.stmt_seq(tir.Evaluate(0), body),
    ],
)
def test_an_expression_is_no_body(make):
    with pytest.raises(rx.Error, match="wrap an expression in `Evaluate`"):
        make(tir.call_packed("f"))


def test_a_string_compares_by_its_text():
    name = tir.call_packed("f").args[0]
    assert name == "f" and name == tir.StringImm("f") and name != "g" and name in {"f"}
