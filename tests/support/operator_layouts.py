"""Programs for the passes on layout and precision, and how to fuzz each of those."""

import re
from functools import reduce

import rx
from rx import transform
from rx.analysis import bindings_in
from rx.script import from_source

# Every axis has one length, so that only the values can tell that two were mixed up.
PARAMS = {"x": (4, 4, 4, 4), "w": (4, 4, 1, 1), "v": (4,), "m": (4, 4)}
READERS = """
    R.clip(c, 0, 1) + x
    R.where(c > x, x, c) * R.ewise_fma(c, c, x)
    c + m + R.reshape(v, (1, 4, 1, 1)) + R.reshape(m, (1, 1, 4, 4))
    R.nn.conv2d(x, c, padding=2), R.nn.conv2d(c, R.sum(w, 1, True), groups=4)
    R.nn.conv2d_transpose(c, w, strides=(1, 2))
    R.nn.max_pool2d(c, (1, 2)), R.nn.avg_pool2d(c, (3, 1), layout="NHWC", out_layout="NCWH")
    R.nn.adaptive_avg_pool2d(c, (2, 1)), R.image.resize2d(c, (2, 8))
    R.sum(c, [0, 1]), R.max(c, [-1], True), R.variance(c, [1]), R.mean(c, 1, True), R.min(c)
    R.argmax(c, 1), R.argmin(c, 2, True), R.argmax(c), R.cumsum(c, 1), R.cumsum(c), R.sort(c, 0)
    R.nn.softmax(c, 1), R.nn.log_softmax(c, -1), R.nn.prelu(c, v, 0), R.flip(c, 1), R.flip(c, 2)
    R.nn.layer_norm(c, m, m, [3, 1]), R.nn.layer_norm(c, x, x, [0, 1, 2, 3]), R.nn.rms_norm(c, v)
    R.nn.group_norm(c, v, v, 2, 1, [2, 3]), R.nn.instance_norm(c, v, v, 0, [3, 2])
    R.nn.batch_norm(c, v, v, v, R.abs(v), 1), R.nn.batch_norm(R.sum(c, [2, 3]), v, v, v, v, 0)
    R.permute_dims(c, [1, -1, 0, 2]), R.permute_dims(c), R.reshape(c, (16, 16))
    R.squeeze(R.expand_dims(c, [0, -2]), [0]), R.stack([c, x], -2), R.squeeze(R.sum(c, 2, True))
    R.concat([c, -c], 1), R.concat([c, x], 2), R.concat(R.split(c, 2, 1), 3), R.split(c, [1], 1)
    R.repeat(c, 2, 1), R.repeat(c, 1), R.tile(c, [2, 1, 1]), R.tile(c, [2, 1, 1, 1, 3])
    R.strided_slice(c, [3, 0], [1, 0], [3, 4], [1, 2]), R.strided_slice(c, [1], [3], [0], [-1])
    R.gather_elements(c, R.argsort(x), 1), R.scatter_elements(c, R.argsort(x), -c, 2)
    R.scatter_nd(c, R.const([[1, 2]]), R.reshape(m, (1, 4, 4))), R.take(c, R.const([1, 0]), 1)
    R.match_cast(c, R.Tensor(("a", "b", 4, "d"), "float32")) + x
""".strip().splitlines()
LAYOUTS = [("NHWC", "OHWI"), ("WCNH", "HWIO", "CHWN"), ("NCHW2c", "OIHW2o"), ("HW2nNC2c", "OIHW4i")]


def program(*lines, **shapes):
    """A dataflow block that returns `out`."""
    params = ", ".join(f'{name}: R.Tensor({shape}, "float32")' for name, shape in shapes.items())
    body = "".join(f"        {line.strip()}\n" for line in (*lines, "R.output(out)"))
    text = f"@R.function\ndef main({params}):\n    with R.dataflow():\n{body}    return out"
    return rx.IRModule.from_expr(from_source(text))


def after_convolution(reader):
    return program("c = R.nn.conv2d(x, w)", f"out = {reader.strip()}", **PARAMS)


def converting(layouts):
    return transform.ConvertLayout({"relax.nn.conv2d": layouts})


def without_rounding(module):
    """`ToMixedPrecision` with float32 in the place of float16, which must change no result."""
    if re.search(r"\bfloat16", module.script()):
        raise rx.UnsupportedError("its own float16 would be widened too")
    mixed = transform.ToMixedPrecision("float16")(module)
    rx.analysis.well_formed(mixed)
    return from_source(re.sub(r"\bfloat16", "float32", mixed.script(show_meta=True)))


ABS = from_source("""
@T.prim_func
def blocked(a: T.handle, b: T.handle):
    n = T.int64()
    A, B = T.match_buffer(a, (n, 4), "float32"), T.match_buffer(b, (n, 4), "float32")
    for i, j in T.grid(n, 4):
        B[i, j] = T.abs(A[i, j])
""")
ALTER = transform.AlterOpImpl({"relax.abs": ABS}, {"relax.abs": [lambda i: (i // 4, i % 4)] * 2})


def with_named_kernels(module):
    """Each `R.abs` of a vector of float32 as a kernel that `ALTER` replaces."""

    def lower(builder, call):
        if (call.struct_info.ndim, call.struct_info.dtype) != (1, "float32"):
            return call
        attrs = {"operator_name": "relax.abs"}
        return builder.call_te(rx.topi.abs, call.args[0], primfunc_attrs=attrs)

    graphs = (func for func in module.functions.values() if isinstance(func, rx.Function))
    called = (getattr(b.value, "op", None) for func in graphs for b in bindings_in(func))
    names = {operator.name for operator in called if isinstance(operator, rx.ir.Op)}
    return transform.LegalizeOps({"relax.abs": lower}, skip_ops=names - {"relax.abs"})(module)


def only_if_changed_by(step, *before):
    """A pass after its preparation, whose own changes the fuzzer does not count."""

    def apply(module):
        prepared = reduce(lambda module, f: f(module), before, module)
        after = step(prepared)
        return module if rx.structural_equal(after, prepared) else after

    return apply


def vectors():
    return [program("out = R.abs(R.abs(x)) + R.abs(x)", x=(n,)) for n in (8, 6, "n")]


def round_trips():
    there = "y = R.layout_transform(x, lambda i, j: (j // 2, i, j % 2))"
    backs = ("(j, i * 2 + k)", "(j, k * 2 + i)", "(i * 2 + k, j)")
    lines = (f"out = -R.layout_transform(y, lambda i, j, k: {back})" for back in backs)
    return [program(there, line, x=(4, n)) for line in lines for n in (4, 3)]


def convolutions():
    return list(map(after_convolution, READERS))


def products():
    return [*convolutions(), program("y = x @ x", "out = R.nn.relu(y * 2) @ x", x=("n", "n"))]


# Each pass, as the fuzzer takes it, and what makes its examples.
FUZZED = {
    "ConvertLayout": (converting(LAYOUTS[1]), convolutions),
    "ConvertLayout-packed": (converting(LAYOUTS[2]), convolutions),
    "AlterOpImpl": (only_if_changed_by(ALTER, with_named_kernels), vectors),
    "OptimizeLayoutTransform": (
        only_if_changed_by(transform.OptimizeLayoutTransform(), with_named_kernels, ALTER),
        lambda: vectors() + round_trips(),
    ),
    "ToMixedPrecision": (without_rounding, products),
}
