"""Programs of the kinds that break passes, each with the value that it must have."""

from textwrap import dedent, indent

import numpy as np
from support.scripts import MATRIX

import rx

X = np.arange(8, dtype="float32").reshape(2, 4)

# Each is a body and the value that it has for X.
AWKWARD = {
    "a dimension is the only link": (
        """
        k = T.int64()
        with R.dataflow():
            u = R.unique(R.minimum(x, R.const(2.0)))
            c = R.match_cast(u, R.Tensor((k,), "float32"))
            z = R.ones((k,), "float32")
            s = R.sum(z)
            R.output(s)
        return s
        """,
        3,
    ),
    "a run-time shape leaves the block": (
        """
        with R.dataflow():
            d = R.astype(R.strided_slice(R.flatten(x), [0], [4], [1], [-2]), "int64")
            e = R.match_cast(d, R.Tensor((2,), "int64"))
            s = R.tensor_to_shape(e)
            t = R.tensor_to_shape(e)
            y = R.reshape(x, t)
            R.output(t, y)
        return R.add(y, R.reshape(x, t))
        """,
        2 * X.reshape(4, 2),
    ),
    "a constant shape": (
        """
        with R.dataflow():
            d = R.add(R.const([3, 1], "int64"), R.const(1, "int64"))
            s = R.tensor_to_shape(d)
            y = R.reshape(x, s)
            R.output(s, y)
        return y
        """,
        X.reshape(4, 2),
    ),
    "nested selections": (
        """
        with R.dataflow():
            b = R.negative(x)
            y = (x, (b, x))[1][0]
            R.output(y)
        return y
        """,
        -X,
    ),
    "signed zeros differ": (
        """
        a = R.divide(R.const(1.0), R.const(0.0))
        b = R.divide(R.const(1.0), R.const(-0.0))
        return R.subtract(a, b)
        """,
        np.inf,
    ),
    "a branch that would fail is not taken": (
        """
        if R.const(False):
            with R.dataflow():
                i = R.add(R.const(2), R.const(3))
                t = R.take(R.const([7.0, 8.0]), i)
                R.output(t)
            r = t
        else:
            r = R.sum(x)
        return r
        """,
        28,
    ),
    "a closure over an output and a size": (
        """
        n = T.int64()
        with R.dataflow():
            a = R.sum(x)
            b = R.sum(x)
            @R.function
            def inner(y: R.Tensor((), "float32")) -> R.Tensor((), "float32"):
                return R.sum(R.ones((n,), "float32")) + y + b
            c = inner(a)
            R.output(b, c)
        return c
        """,
        58,
    ),
    "a closure as an argument": (
        """
        s = R.sum(x)
        @R.function
        def add(y: R.Tensor((), "float32")) -> R.Tensor((), "float32"):
            return y + s
        @R.function
        def twice(g: R.Callable((R.Tensor((), "float32"),), R.Tensor((), "float32"))):
            return g(g(s))
        return twice(add)
        """,
        84,
    ),
    "a recursive function inside a closure": (
        """
        s = R.sum(x)
        @R.function
        def down(i: R.Tensor((), "float32")) -> R.Tensor((), "float32"):
            @R.function
            def step() -> R.Tensor((), "float32"):
                return down(i - 1) + s
            if i > 0:
                r = step()
            else:
                r = i
            return r
        return down(R.const(3.0))
        """,
        84,
    ),
    "a print keeps its input": (
        """
        y = R.negative(x)
        R.print(y, format="{}")
        R.assert_op(R.sum(y) < 0)
        return x
        """,
        X,
    ),
    "equal inline bounds": (
        """
        with R.dataflow():
            a = R.strided_slice(x, [1], [1], [3])
            b = R.strided_slice(R.negative(x), [1], [1], [3])
            c = R.concat([a, b, R.strided_slice(x, [1], [1], [3])], axis=1)
            R.output(c)
        return c
        """,
        np.hstack([X[:, 1:3], -X[:, 1:3], X[:, 1:3]]),
    ),
    "a cast between two fusable calls": (
        """
        k, m = T.int64(), T.int64()
        with R.dataflow():
            a = R.negative(x)
            b = R.match_cast(a, R.Tensor((k, m), "float32"))
            c = R.abs(b) + R.ones((k, m), "float32")
            d = R.reshape(c, (k * m,))
            R.output(d)
        return d
        """,
        X.ravel() + 1,
    ),
    "a shape defines the size": (
        """
        k = T.int64()
        with R.dataflow():
            s = R.tensor_to_shape(R.astype(R.reshape(R.max(x), (1,)), "int64"))
            t = R.match_cast(s, R.Shape([k]))
            a = R.astype(R.arange(k), "float32")
            b = R.full((k + 1,), R.const(2.0))
            y = R.sum(a) + R.sum(b)
            R.output(y)
        return y
        """,
        37,
    ),
    "one size is defined in a branch and after it": (
        """
        k = T.int64()
        if R.sum(x) > 0:
            u = R.match_cast(R.unique(x), R.Tensor((k,), "float32"))
            r = R.sum(R.ones((k,), "float32"))
        else:
            r = R.sum(x)
        with R.dataflow():
            v = R.match_cast(R.unique(R.minimum(x, R.const(1.0))), R.Tensor((k,), "float32"))
            y = R.sum(R.ones((k,), "float32")) + r
            R.output(y)
        return y
        """,
        10,
    ),
    "two equal casts define two sizes": (
        """
        k, m = T.int64(), T.int64()
        with R.dataflow():
            a = R.match_cast(R.unique(x), R.Tensor((k,), "float32"))
            b = R.match_cast(R.unique(x), R.Tensor((m,), "float32"))
            y = R.sum(R.ones((k, m), "float32"))
            R.output(y)
        return y
        """,
        64,
    ),
    "a size is in no operand's shape": (
        """
        n = T.int64()
        with R.dataflow():
            a = R.reshape(x, (n * 4,))
            b = R.negative(a)
            c = R.strided_slice(b, [0], [n], [n * 3])
            y = R.abs(c) + R.astype(R.arange(n * 2), "float32")
            R.output(y)
        return y
        """,
        [2, 4, 6, 8],
    ),
    "a run-time shape between fusable calls": (
        """
        with R.dataflow():
            d = R.shape_to_tensor(R.shape_of(R.permute_dims(x)))
            s = R.tensor_to_shape(d)
            a = R.reshape(R.negative(x), s)
            b = R.abs(a) + R.ones(s, "float32")
            c = R.broadcast_to(R.sum(b), s)
            R.output(s, c)
        return c
        """,
        np.full((4, 2), 36),
    ),
    "a constant takes a run-time shape": (
        """
        with R.dataflow():
            s = R.tensor_to_shape(R.shape_to_tensor(R.shape_of(x)))
            c = R.reshape(R.const([1.0] * 8) + R.const(1.0), s)
            y = c * x
            R.output(s, y)
        return y
        """,
        2 * X,
    ),
    "a constant takes a symbolic shape": (
        """
        n = T.int64()
        with R.dataflow():
            c = R.match_cast(R.const([[1.0], [2.0]]), R.Tensor((n, 1), "float32"))
            d = R.broadcast_to(R.const(1.0), (n, 4))
            y = R.negative(c) + d
            R.output(y)
        return y
        """,
        [[0] * 4, [-1] * 4],
    ),
    "bounds known at run time": (
        """
        with R.dataflow():
            end = R.shape_to_tensor(R.shape_of(x)) - R.const(1, "int64")
            a = R.dynamic_strided_slice(x, R.const([0, 1], "int64"), end, R.const([1, 1], "int64"))
            y = R.negative(a) * a
            R.output(y)
        return y
        """,
        [[-1, -4]],
    ),
    "a shape known at run time only": (
        """
        with R.dataflow():
            i = R.nonzero(R.flatten(x) > 5)
            a = R.take(R.flatten(x), R.flatten(i))
            y = R.negative(a) + a * a
            R.output(y)
        return y
        """,
        [30, 42],
    ),
    "a nested tuple leaves the block": (
        """
        with R.dataflow():
            a = R.negative(x)
            t = (a, (R.abs(a), (), a))
            u = t[1]
            b = u[0] + u[2] + t[0]
            R.output(t, b)
        return b + t[1][0] + x
        """,
        X,
    ),
    "a tuple is shared, and one part unused": (
        """
        with R.dataflow():
            parts = R.split(R.negative(x), 4, axis=1)
            pair = (parts[3], R.abs(parts[0]))
            y = R.concat(pair, axis=1) + R.concat(pair, axis=1)
            z = R.concat(parts, axis=1)
            unused = R.exp(parts[1])
            R.output(y, z, unused)
        return R.concat([y, z], axis=1)
        """,
        np.hstack([[[-6, 0], [-14, 8]], -X]),
    ),
    "a cast of a tuple": (
        """
        k = T.int64()
        with R.dataflow():
            t = R.match_cast((R.unique(x), x), R.Tuple(R.Tensor((k,), "float32"), R.Tensor))
            y = R.negative(t[0]) + R.ones((k,), "float32")
            R.output(y)
        return y
        """,
        1 - X.ravel(),
    ),
    "one operand twice, and an output used again": (
        """
        with R.dataflow():
            a = x + x
            b = R.concat([a, a])
            c = R.sum(b * b)
            R.output(a, c)
        return c - R.sum(a)
        """,
        1064,
    ),
    "branches give tuples of other shapes": (
        """
        if R.sum(x) > 0:
            with R.dataflow():
                a = R.abs(R.negative(R.flatten(x)))
                R.output(a)
            r = (a, R.shape_of(a))
        else:
            b = R.sum(x, axis=0)
            r = (b, R.shape_of(b))
        return R.reshape(r[0], r[1]) * 2
        """,
        2 * X.ravel(),
    ),
    "both arms repeat a later value": (
        """
        if R.sum(x) < 0:
            r = R.negative(x)
        else:
            r = R.negative(R.negative(x))
        return r - R.negative(x)
        """,
        2 * X,
    ),
    "an effect lies between equal reads": (
        """
        a = R.negative(x)
        before = R.sum(a)
        R.call_packed("tests.add_one", a, sinfo_args=R.Tuple())
        R.call_packed("tests.add_one", a, sinfo_args=R.Tuple())
        return R.sum(R.abs(a)) + before
        """,
        -10,
    ),
    "an effect in an unused branch and closure": (
        """
        @R.function(pure=False)
        def show(y: R.Tensor((), "float32")) -> R.Tensor((), "float32"):
            R.print(y, format="closure {}")
            return y
        s = R.sum(x)
        if s > 0:
            R.print(s, format="branch {}")
            r = show(s)
        else:
            r = s
        return x
        """,
        X,
    ),
    "a scalar carries a size": (
        """
        n, k = T.int64(), T.int64()
        with R.dataflow():
            p = R.prim_value(n + 1)
            q = R.match_cast(p, R.Prim(value=k))
            y = R.triu(R.ones((k, k), "float32"), k - 2)
            z = R.negative(y)
            R.output(z)
        return z
        """,
        -np.triu(np.ones((3, 3)), 1),
    ),
    "empty tensors": (
        """
        with R.dataflow():
            e = R.strided_slice(x, [1], [3], [1])
            y = R.matmul(R.exp(e), R.zeros((0, 4), "float32")) + R.concat([e, x], axis=1)
            R.output(y)
        return y
        """,
        X,
    ),
    "a size that only a shape uses": (
        """
        k, m = T.int64(), T.int64()
        with R.dataflow():
            u = R.match_cast(R.unique(x), R.Tensor((k,), "float32"))
            v = R.match_cast(R.zeros((k + 1,), "float32"), R.Tensor((m,), "float32"))
            y = R.shape_to_tensor(R.shape([m * 2]))
            R.output(y)
        return y
        """,
        [18],
    ),
    "a print of a field": (
        """
        y = R.negative(x)
        t = (y, (y, x))
        R.print(t[1][0])
        R.print(t[0])
        R.print(t[0])
        return R.abs(y)
        """,
        X,
    ),
    "a view outlives later tensors": (
        """
        n = T.int64()
        with R.dataflow():
            view = R.reshape(R.negative(x), (n * 4,))
            even = R.nn.softmax(R.nn.softmax(R.exp(x * 0)))
            y = R.reshape(view, (n, 4)) + even
            R.output(y)
        return y
        """,
        0.25 - X,
    ),
    "a callee gets a size from an unused parameter": (
        """
        with R.dataflow():
            y = M.second_defines(R.concat([x, x]), x)
            R.output(y)
        return y
        """,
        -np.vstack([X, X]),
    ),
    "a callee defines a size anew in each call": (
        """
        with R.dataflow():
            y = M.rows_of(x) + M.rows_of(R.concat([x, x]))
            R.output(y)
        return y
        """,
        6,
    ),
    "one nested field of a callee's result": (
        """
        with R.dataflow():
            y = M.nested(x)[1][1]
            R.output(y)
        return y
        """,
        -X,
    ),
    "a repeat is overwritten under another name": (
        """
        k = T.int64()
        with R.dataflow():
            a = R.negative(x)
            b = R.negative(x)
            read = R.abs(R.abs(a))
            alias = R.match_cast(a, R.Tensor((k, 4), "float32"))
            c = R.call_tir_inplace(M.increment, (alias,), [0], R.Tensor((k, 4), "float32"))
            y = c + b + read
            R.output(y)
        return y
        """,
        1 - X,
    ),
}

# A program's module has those of these that it names.
CALLEES = {
    "second_defines": """
        @R.function(private=True)
        def second_defines(a: R.Tensor(("q * 2", 4), "float32"), b: R.Tensor(("q", 4), "float32")):
            return R.negative(a)
    """,
    "rows_of": """
        @R.function(private=True)
        def rows_of(a: R.Tensor(ndim=2, dtype="float32")):
            q = T.int64()
            b = R.match_cast(a, R.Tensor((q, 4), "float32"))
            return R.sum(R.ones((q,), "float32"))
    """,
    "nested": """
        @R.function(private=True)
        def nested(a: R.Tensor(("q", 4), "float32")):
            return (R.exp(a), (R.abs(a), R.negative(a)))
    """,
    "increment": """
        @T.prim_func(private=True)
        def increment(a: T.handle):
            q = T.int64()
            A = T.match_buffer(a, (q, 4), "float32")
            for i, j in T.grid(q, 4):
                with T.sblock("increment"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    A[vi, vj] = A[vi, vj] + T.float32(1)
    """,
}


@rx.register_func("tests.add_one")
def _add_one(tensor):
    tensor.copyfrom(tensor.numpy() + 1)
    return ()


def awkward_module(name):
    body = AWKWARD[name][0]
    parts = [dedent(text) for callee, text in CALLEES.items() if f"M.{callee}" in body]
    parts += [f"@R.function(pure=False)\ndef main({MATRIX}):", indent(dedent(body), "    ")]
    return rx.script.from_source("@I.ir_module\nclass M:\n" + indent("\n".join(parts), "    "))
