"""Small programs, each of which a pass changes."""

import re

import rx
from rx.script import from_source


def program(params, *lines, attrs=None):
    """A module with one dataflow block, whose last line is the result. `x[n, 4]` is float32."""

    def annotated(match):
        dims = [dim if dim.isdecimal() else repr(dim) for dim in match[2].split(", ")]
        return f'{match[1]}: R.Tensor([{", ".join(dims)}], "{match[3] or "float32"}")'

    signature = re.sub(r"(\w+)\[([^]]*)\](\w*)", annotated, params)
    sizes = sorted(set(re.findall(r"'(\w+)'", signature)))
    header = [f"R.func_attr({attrs})"] * bool(attrs) + [f"{size} = T.int64()" for size in sizes]
    block = [*lines[:-1], f"out = {lines[-1]}", "R.output(out)"]
    body = [*header, "with R.dataflow():", *(f"    {line}" for line in block), "return out"]
    return rx.IRModule.from_expr(
        from_source("\n    ".join([f"@R.function\ndef main({signature}):", *body]))
    )


def folded_norm(kernel_layout="OIHW", layout="NCHW", options="training=False"):
    vectors = ([2.0, -0.5], [0.25, 3.0], [1.0, -2.0], [0.5, 4.0])
    statistics = ", ".join(f'R.const({vector}, "float32")' for vector in vectors)
    weight = [[[[1.0, -2.0], [0.5, 3.0]]] * 2, [[[0.25, 2.0], [-1.0, 1.5]]] * 2]
    layouts = f"data_layout={layout!r}, kernel_layout={kernel_layout!r}"
    return program(
        "x[n, 2, 2, 2]",
        f'y = R.nn.conv2d(x, R.const({weight}, "float32"), {layouts})',
        f"R.nn.batch_norm(y, {statistics}, axis={layout.index('C')}, {options})[0]",
    )


ALGEBRA = {
    "AdjustMatmulOrder": [
        program("x[n, k], a[k, 2], b[2, m]", "(x @ a) @ b", attrs={"num_input": 1}),
        program(
            "x[k], a[k, r], b[r, m]",
            "(x @ a) @ b",
            attrs={"num_input": 1, "tir_var_lower_bound": {"r": 1}},
        ),
        program("x[4], a[4, 1], b[1, 5]", "x @ (a @ b)"),
        program(
            "x[n, 5, 1], a[4, 2], b[2, 5]", "(a @ b) @ x", attrs={"tir_var_upper_bound": {"n": 2}}
        ),
        program("x[1, 5], a[4, r], b[r, 5]", "x @ R.permute_dims(a @ b)"),
        program("x[2, 4, 1], a[2, 4, 2], b[2, 2, 5]", "R.permute_dims(a @ b, [0, 2, 1]) @ x"),
    ],
    "CombineParallelMatmul": [
        program("x[n, k], a[k, m], b[k, 2], c[k, 3]", "(x @ a, x @ b, x @ c)"),
        program("x[k], a[2, k, 3], b[2, k, 3]", "(x @ a) * (x @ b)"),
        program(
            "x[n, k], a[k, 2], b[k, 3], p[2], q[3]", "(R.nn.relu(x @ a + p), R.nn.relu(q + x @ b))"
        ),
    ],
    "ExpandMatmulOfSum": [
        program("x[n, k], a[k, m], b[k, m]", "x @ (a + b)"),
        program("x[k], a[m, k], b[m, k]", "x @ R.permute_dims(a + b)"),
    ],
    "FoldBatchnormToConv2D": [
        folded_norm(),
        folded_norm("HWIO", "NHWC", "training=False, center=False, scale=False, epsilon=0.5"),
    ],
    "FuseTransposeMatmul": [
        program("x[n, k], w[m, k]", "x @ R.permute_dims(w)"),
        program("x[k], w[2, m, k]", "t = R.permute_dims(w, [0, -1, 1])", "(x @ t, t)"),
    ],
    "RemoveRedundantReshape": [
        program("x[n, 6]", "R.reshape(R.reshape(x, (n, 2, 3)), (n, 3, 2))"),
        program("x[n, m]", "R.exp(R.reshape(x, (n, m)))"),
    ],
    "ReorderPermuteDimsAfterConcat": [
        program("a[n, k], b[m, k]", "R.concat([R.permute_dims(a), R.permute_dims(b)], axis=-1)"),
        program(
            "a[n, 2, 3], b[n, 2, m]", "R.concat([R.permute_dims(t, [1, 2, 0]) for t in (a, b)], 1)"
        ),
    ],
    "ReorderTakeAfterMatmul": [
        program("x[n, 3], w[3, m], i[r]int64", "x @ R.take(w, i, axis=1)"),
        program("x[k], w[2, k, 3], i[r]int32", "x @ R.take(w, i, axis=-1, mode='clip')"),
        program("x[2, 1, 2], w[2, 2, 2], i[2]int64", "x @ R.take(w, i, axis=0)"),
    ],
}
