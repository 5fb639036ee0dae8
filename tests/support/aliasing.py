"""Random programs with views and in-place calls, each beside the NumPy that says what it means."""

import random
import textwrap

import numpy as np

import rx
from rx.script import from_source

SQUARE = 'R.Tensor((2, 2), "float32")'
CALLEES = f"""
@T.prim_func(private=True)
def accumulate(A: T.Buffer((2, 2), "float32"), B: T.Buffer((2, 2), "float32")):
    for i, j in T.grid(2, 2):
        with T.sblock("accumulate"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi, vj] = A[vi, vj] + B[vi, vj] + 1

@R.function(private=True)
def overwrite(p: {SQUARE}):
    return R.call_tir_inplace(M.accumulate, (p, p), [0], {SQUARE})

@R.function(private=True)
def flipped(p: {SQUARE}):
    with R.dataflow():
        q = R.flip(p, 0)
        R.output(q)
    return q

@R.function(private=True)
def same(p: {SQUARE}):
    return p

@R.function(private=True)
def twins(p: {SQUARE}):
    with R.dataflow():
        q, r, s = -p, -p, R.ones((2, 2), "float32")
        R.output(q, r, s)
    return q, r, s
"""
CLOSURES = f"""
@R.function
def peek(p: {SQUARE}) -> {SQUARE}:
    return p + x

@R.function
def poke(p: {SQUARE}) -> {SQUARE}:
    return R.call_tir_inplace(M.accumulate, (x, p), [0], {SQUARE})
"""


def accumulate(a, b):
    a += b + 1
    return a


@rx.register_func("tests.double", override=True)
def double(a):
    np.asarray(a)[...] *= 2
    return a


@rx.op.operator("tests.transposed", infer=lambda ctx, x: x.sinfo, run=lambda x: x.T)
def transposed(x):
    """It does not say that NumPy gives a view."""
    return rx.op.make_call(transposed, x)


# Each is a script's expression, and what it gives. Only a name for a tensor shares its memory.
VALUES = [
    ("{a} + {b}", lambda a, b: a + b),
    ("{a} * 2", lambda a, b: a * 2),
    ("-{a}", lambda a, b: -a),
    ("R.matmul({a}, R.ones((2, 2), 'float32'))", lambda a, b: a @ np.ones_like(a)),
    ("R.ones((2, 2), 'float32')", lambda a, b: np.ones_like(a)),
    ("R.flip({a}, 0)", lambda a, b: a[::-1].copy()),
    ("{a}[:, ::-1]", lambda a, b: a[:, ::-1].copy()),
    ("R.permute_dims({a})", lambda a, b: a.T.copy()),
    ("R.reshape(R.flatten({a}), (2, 2))", lambda a, b: a.copy()),
    ("R.squeeze(R.expand_dims({a}, 0))", lambda a, b: a.copy()),
    ("R.broadcast_to({a}[0], (2, 2))", lambda a, b: a[[0, 0]]),
    ("R.split(R.concat([{a}, {b}]), 2)[1]", lambda a, b: b.copy()),
    ("R.concat([{a}])", lambda a, b: a.copy()),
    ("R.astype({a}, 'float32')", lambda a, b: a.copy()),
    ("R.einsum([{a}], 'ij->ji')", lambda a, b: a.T.copy()),
    ("R.nn.dropout({a})[0]", lambda a, b: a.copy()),
    ("transposed({a})", lambda a, b: a.T.copy()),
    ("M.flipped({a})", lambda a, b: a[::-1].copy()),
    ("M.twins({a})[1]", lambda a, b: -a),
    ("M.twins({a})[2]", lambda a, b: np.ones_like(a)),
    ("M.same({a})", lambda a, b: a),
    ("R.memory.view({a})", lambda a, b: a),
    ("R.builtin.stop_lift_params({a})", lambda a, b: a),
    ("R.TupleGetItem(R.tuple({a}, {b}), 1)", lambda a, b: b),
    (f"R.match_cast({{a}}, {SQUARE})", lambda a, b: a),
]
WRITES = [
    (f"R.call_tir_inplace(M.accumulate, ({{a}}, {{b}}), [0], {SQUARE})", accumulate),
    (f"R.call_tir_inplace(M.accumulate, ({{a}}, {{b}}), [0], {SQUARE})", accumulate),
    ("M.overwrite({a})", lambda a, b: accumulate(a, a)),
    (
        f"R.call_inplace_packed('tests.double', {{a}}, inplace_indices=0, sinfo_args={SQUARE})",
        lambda a, b: double(a),
    ),
]
CAPTURING = [("peek({b})", lambda x, b: b + x), ("poke({b})", accumulate)]
OUTSIDE_DATAFLOW = [
    (f"R.call_packed('tests.double', {{a}}, sinfo_args={SQUARE})", lambda a, b: double(a)),
    ("{a} if R.sum({b}) > 0 else {b}", lambda a, b: a if b.sum() > 0 else b),
]


def arguments():
    return [np.float32([[1, 2], [3, 4]]), np.float32([[-5, 6], [7, -9]])]


def random_program(seed, length=9):
    """A module, and then what `main` returns and leaves in its arguments."""
    pick = random.Random(seed)
    values = dict(zip("xy", given := arguments(), strict=True))
    is_dataflow, has_closures, steps = seed % 3 > 0, seed % 5 == 0, []
    while len(steps) < length:
        options = WRITES if pick.random() < 0.3 else VALUES
        text, meaning = pick.choice(options + OUTSIDE_DATAFLOW * (not is_dataflow))
        a, b = pick.choices([*values, *list(values)[-2:]], k=2)
        if has_closures and pick.random() < 0.3:
            (text, meaning), a = pick.choice(CAPTURING), "x"
        if steps and pick.random() < 0.2:
            text, meaning, a, b = pick.choice(steps)
        values[f"v{len(steps)}"] = meaning(values[a], values[b])
        steps.append((text, meaning, a, b))
    lines = [f"v{n} = {text.format(a=a, b=b)}" for n, (text, _, a, b) in enumerate(steps)]
    results = pick.sample(list(values)[2:], 3)
    if is_dataflow:
        lines = ["with R.dataflow():", *(f"    {line}" for line in lines)]
        lines.append(f"    R.output({', '.join(results)})")
    body = textwrap.indent(
        "\n".join([CLOSURES * has_closures, *lines, f"return {', '.join(results)}"]), "    "
    )
    main = f"@R.function(pure={is_dataflow})\ndef main(x: {SQUARE}, y: {SQUARE}):\n{body}"
    text = "@I.ir_module\nclass M:\n" + textwrap.indent(CALLEES + main, "    ")
    module = from_source(text, {"transposed": transposed})
    return module, [array.tolist() for array in (*map(values.get, results), *given)]
