"""A script gives what the same Python gives on NumPy arrays, or it is refused at its line."""

import os
import textwrap

import numpy as np
import pytest
from support import cpython
from support.random_scripts import GRAPH_MACROS, GRAPH_PARAMS, HELPERS, KERNEL_MACROS, KERNEL_PARAMS

pytest.importorskip("numpy", "2", "before it, a Python number did not take the dtype beside it")

SEEDS = 120 * int(os.environ.get("RX_FUZZ", "1"))


def test_generated_scripts():
    refusals = [cpython.check(seed) for seed in range(SEEDS)]
    assert sum(error is not None for error in refusals) < SEEDS / 6


def test_generated_scripts_as_native_code():
    pytest.importorskip("llvmlite")
    refusals = [cpython.check(seed, cpython.built) for seed in range(SEEDS // 6)]
    assert None in refusals


def outcome(body, is_kernel, as_text):
    decorator, params = (
        ("T.prim_func", KERNEL_PARAMS) if is_kernel else ("R.function", GRAPH_PARAMS)
    )
    before = HELPERS + (KERNEL_MACROS if is_kernel else GRAPH_MACROS)
    text = f"{before}@{decorator}\ndef main({params}):\n{textwrap.indent(body, '    ')}\n"
    error = cpython.compare(text, cpython.arguments(is_kernel, 0, 20), as_text)
    return error and (error.span.line - before.count("\n") - 2, str(error))


WORKING = [
    "k = 1.0\nif c:\n    k = 2.0\nreturn x * k",
    "k = 0\nfor i in range(3):\n    if p > i:\n        if c:\n            k += i\n        else:\n            k -= 0.5\nreturn x + k",
    "t = (1, ('a', 2))\nif c:\n    t = (1, ('a', 3))\nreturn x[t[0] :] * t[1][1] if t[1][0] == 'a' else x",
    "t = (x, 1)\nif c:\n    t = (-x, 2.5)\nreturn t[0] * t[1]",
    "flag = False\nif s > 0:\n    flag = True\nreturn flag + flag",
    "total = 0\nif c:\n    total = total + R.sum(x)\nreturn x - total",
    "y = x\nget = lambda: y\nif c:\n    y = x + 1\nreturn get()",
    "mode = 'a'\nif c:\n    mode = 'b'\nreturn x",
    "if c:\n    parts = [x]\n    parts.append(x)\n    x = R.concat(parts)\nreturn x",
    "parts = [x]\nif c:\n    return x\nparts.append(-x)\nreturn R.concat(parts)",
    "for i in range(3):\n    if p == i:\n        return x * i\nreturn -x",
    "for i in range(3):\n    if p == i:\n        break\n    x = x + 1\nelse:\n    x = -x\nreturn x * i",
    "k = 0\nwhile k < 3:\n    k += 1\n    x = x + k\nreturn x",
    "return p in (0, 2), p not in range(-3, 4, 2), p in LIMITS, (p, q) < (2, 1), x.shape == (1,)",
    "return all(k < x.shape[0] and x[k] > -1 for k in range(3)), any([p, q])",
    "return p or 7, q and 6 // q, r or 1.5, not s",
    "return p / 2, p // 2, -p, c + d, 1 / x.shape[0], x / len(x), int(s), max(r, q)",
    "return math.ceil(p / 2), math.floor(r), math.ceil(s), math.ceil(c), x / math.sqrt(len(x))",
    "return x[: math.ceil(len(x) / 2)]",
    "return is_small(p), clamp(p), first_over((p, q), 1), both(c, s > 0)",
    "return x[::q or -1], x[p::q or 2], x[x > 0], R.sum(x > 0)",
    "return R.cumsum(x > 0), (x > 0) * 2.5, (x > 0) + 1",
    "k = 1\ndef f(v, k=k):\n    return v * k\nk = 2\nreturn f(x)",
    "a = [1]\nb = a\na += [2]\nreturn x * len(b)",
    "a = b = x + 1\na, b = b * 2, a\nb += 1\nreturn a - b",
    "t = ()\nfor i in range(2):\n    t += (x + i,)\nreturn R.concat(t), len(t)",
    "items = [x]\nt = (x, items)\nitems.append(x)\nreturn len(t[1])",
    "return R.match_cast(x, R.Tensor(('k',), 'float32')) + 1",
    "with R.dataflow():\n    y = x + 1\n    parts = [y]\n    z = y * 2\n    R.output(y)\nreturn R.concat(parts)",
    "return x.dtype == float, x.dtype != bool, any(x > 0), all(x), pow(p, 2)",
    "m = R.concat([x, x, x])\na, b = m[:1], m[1:2]\na *= 2\nreturn R.concat([a, b])",
    "return R.where(x > 0, 1 if c else 2, 0.5), list(map(is_small, [p, q]))[0]",
]
WORKING_KERNELS = [
    "B[0] = ~(A[0] > 0)\nB[1] = ~((A[1] > 0) & (J[0] < 2))",
    "for i in range(2):\n    for j in range(J[2] % 4):\n        J[2] += 1",
    "B[0] = max(A[i % 4] * i for i in range(40))",
    "for i in range(4):\n    t = 1\n    if A[i] > 2:\n        t = 2.5\n    B[i] = t",
    "total = 0\nfor i in range(4):\n    total += A[i]\nB[0] = total",
    "if p > 0:\n    t = 1\nelse:\n    t = A[0]\nB[0] = t",
    "t = (0, 1)\nfor i in range(4):\n    t = (t[1], t[0] + t[1])\nJ[0] = t[0]",
    "while p > 0:\n    p -= 2\nJ[0] = p",
    "t = 0.1\nif p > 0:\n    t = 0.3\nA[0] = 0.1\nB[0] = A[0] == t",
    "for i in range(4):\n    if i in (1, 2) or is_small(J[i]):\n        B[i] = clamp(A[i])",
    "t = (A[0], A[1])\nA[0] = 7.0\nB[0] = t[0]",
    "B[0] = B[1] = B[0] + 1",
    "t = [A[p] if 0 <= p < 4 else 0]\nA[0] = A[1] = 9\nB[0] = t[0]",
    "B[0] = B[1] + bump(B, 1) + B[1]",
    "put_both(A, A[1], A[0])",
    "for i in range(3, -1, q or -1):\n    B[i] = i",
    "for i in range(J[0] % 3, 4):\n    J[0] = 0\n    B[i] = i",
    "if p > 0:\n    return\nB[0] = 5",
]
REFUSED = [
    ("parts = [x]\nif c:\n    parts.append(x)\nreturn R.concat(parts)", 3, "changes the list"),
    ("d_ = {0: [1]}\nif c:\n    d_[0][0] = 2\nreturn d_[0][0]", 3, "changes the list"),
    ("parts = []\nadd = lambda: parts.append(x)\nk = c and add()\nreturn x", 3, "changes the list"),
    ("mode = 'a'\nif c:\n    mode = 'b'\nreturn x if mode == 'a' else -x", 4, "differs between"),
    ("t = (1,)\nif c:\n    t = (1, 2)\nreturn len(t)", 4, "a tuple of 2"),
    ("return c is True", 1, "`is`"),
    ("return LIMITS.get(p, 1)", 1, "cannot be a key"),
    ("return LIMITS.get(x.shape[0], 1)", 1, "cannot be a key"),
    ("return [1, 2].count(p)", 1, "no truth value"),
    ("return [1, 2].index(x.shape[0])", 1, "no truth value"),
    ("return sorted([p, q])[0]", 1, "no truth value"),
    ("return len(f'{p}')", 1, "R.print"),
    ("return R.sum(x, keepdims=c)", 1, "`keepdims` must be known"),
    ("return R.sum(x > 0) / 2", 1, "divides integers"),
    ("return 2 ** p", 1, "may be a fraction"),
    ("y = x * 2\nfor v in [y, y]:\n    v += 1\nreturn v", 2, "changes in place"),
    ("y = x * 2\ng = lambda v=y: v\ny += 1\nreturn g()", 4, "changes in place"),
    ("y = x * 2\ng = (v for v in [y])\ny += 1\nreturn list(g)[0]", 4, "changes in place"),
    ("m = x * 2\na, b = m[:2], m[1:]\na *= 2\nreturn b", 4, "changes in place"),
    ("return R.split(x, 1)[0]", 1, "one section"),
    ("k = [1]\n@R.function\ndef g():\n    return x * k[0]\nk[0] = 2\nreturn g()", 5, "has read it"),
    (
        "k = 1\nh = lambda: k\n@R.function\ndef g():\n    return x * h()\nk = 2\nreturn g()",
        7,
        "captured `k`",
    ),
    ("y = x\ny += 1\nreturn x", 3, "changes in place"),
    ("z = x + 1\ny = z[::-1]\nz *= 2\nreturn y", 4, "changes in place"),
    ("def f(v):\n    v += 1\n    return v\nreturn x + f(x)", 2, "changes in place"),
    (
        "with R.dataflow():\n    x = x + 1\n    y = x * 0\n    R.output(y)\nreturn x + y",
        5,
        "R.output(x)",
    ),
    ("g = (k for k in (p, q))\nh = any(g)\nreturn sum(g)", 2, "make it a list"),
    ("k = LIMITS[0]\nLIMITS = 1\nreturn k", 2, "makes it local"),
    ("y = x\n@R.function\ndef g():\n    return y\ny = -x\nreturn g()", 6, "captured `y`"),
]
REFUSED_KERNELS = [
    ("if p > 0:\n    t = 1\nB[0] = t", 3, "no value"),
    ("i = 0\nfor i in range(4):\n    pass\nB[0] = i", 4, "no value"),
    ("X = A\nfor i in range(2):\n    X[i] = 1\n    X = B", 3, "another name"),
    ("items = []\nfor i in range(4):\n    items.append(i)", 3, "changes the list"),
    ("J[0] = (p > 0) + (q > 0)", 1, "bool"),
    ("B[0] = LIMITS.get(J[0], 1)", 1, "cannot be a key"),
]


@pytest.mark.parametrize("as_text", [True, False])
@pytest.mark.parametrize("body", WORKING + WORKING_KERNELS)
def test_it_works(body, as_text):
    assert outcome(body, body in WORKING_KERNELS, as_text) is None


@pytest.mark.parametrize("as_text", [True, False])
@pytest.mark.parametrize("case", REFUSED + REFUSED_KERNELS, ids=lambda case: case[0])
def test_it_is_refused_at_its_line(case, as_text):
    line, message = outcome(case[0], case in REFUSED_KERNELS, as_text)
    assert line == case[1] and case[2] in message and "help: " in message, message


def test_the_oracle_sees_a_wrong_result():
    with pytest.raises(AssertionError, match="gives"):
        cpython.check(0, execute=lambda parsed: lambda *args: np.float32(-99))
