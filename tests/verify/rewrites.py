"""Tensor rewrites as (params, before, after). The pairs are model-written and model-labelled.

RIGHT pairs agree, up to float rounding, wherever `before` runs; they were sampled, not proved.
WRONG pairs differ for some finite input or size, which the comment names.
"""


def P(dtype="float32", **shapes):
    """P(x="n 4") is 'x: R.Tensor(("n", 4), "float32")'."""

    def dims(text):
        return repr(tuple(int(d) if d.isdigit() else d for d in text.split())).replace("'", '"')

    return ", ".join(f'{name}: R.Tensor({dims(text)}, "{dtype}")' for name, text in shapes.items())


def V(names, dtype="float32"):
    """Vectors of one length, one for each letter."""
    return P(dtype, **dict.fromkeys(names, "n"))


X, XY, XYZ = V("x"), V("xy"), V("xyz")
M, MM, SQ, CUBE = P(x="n m"), P(x="n m", y="n m"), P(x="n n", y="n n"), P(x="b n m")
AB = P(x="n k", y="k m")
TAKE = X + ", " + P("int64", i="k")
SIG, IMG = P(x="b c n"), P(x="b c h w")
CONV1, CONV2 = P(x="b c n", f="o c 3"), P(x="b c h w", f="o c 3 3")
NORM = P(x="n m", g="m", s="m")

RIGHT = [
    # Float algebra
    (XYZ, "x * z - y * z", "(x - y) * z"),
    (V("xy", "float64"), "(x + y) * (x - y)", "R.square(x) - R.square(y)"),
    (V("x", "float16"), "x / 8.0", "x * 0.125"),
    (XYZ, "x + z * (y - x)", "(1.0 - z) * x + z * y"),
    (V("x", "float64"), "R.sqrt(x * x)", "R.abs(x)"),
    (X, "R.power(x, R.const(3.0))", "x * x * x"),
    (XY, "R.maximum(-x, -y)", "-R.minimum(x, y)"),
    (X, "R.log(R.sqrt(R.abs(x) + 1.0))", "0.5 * R.log(R.abs(x) + 1.0)"),
    (V("x", "float16"), "-R.floor(-x)", "R.ceil(x)"),
    (X, "R.cos(-x) * R.sin(-x)", "-(R.cos(x) * R.sin(x))"),
    (XY, "y / R.sqrt(x * x + 1.0)", "y * R.rsqrt(x * x + 1.0)"),
    # Integers and bits
    (V("xy", "int32"), "(x & y) + (x | y)", "x + y"),
    (V("xy", "uint8"), "(x | y) - (x & y)", "x ^ y"),
    (V("x", "int64"), "~x + 1", "-x"),
    (V("x", "int16"), "x * 7", 'R.left_shift(x, R.const(3, "int16")) - x'),
    (V("x", "uint32"), "x % 16", "x & 15"),
    (V("x", "int32"), "x // 8", "R.right_shift(x, R.const(3))"),
    (
        V("x", "uint8"),
        'R.right_shift(R.left_shift(x, R.const(3, "uint8")), R.const(3, "uint8"))',
        "x & 31",
    ),
    (V("xyz", "uint64"), "(x & z) | (y & ~z)", "((x ^ y) & z) ^ y"),
    (V("xy", "int8"), "x - R.divide(x, y) * y", "R.mod(x, y)"),
    (V("x", "uint16"), "x // 3 // 5", "x // 15"),
    (V("xy", "int8"), "~R.maximum(~x, ~y)", "R.minimum(x, y)"),
    # Booleans and comparisons
    (
        V("pq", "bool"),
        "R.logical_not(R.logical_or(p, q))",
        "R.logical_and(R.logical_not(p), R.logical_not(q))",
    ),
    (V("pq", "bool"), "(p & ~q) | (~p & q)", "p != q"),
    (V("xy", "int32"), "R.logical_not(x < y)", "x >= y"),
    (V("x", "int32"), "(x >= 0) & (x < 100)", 'R.astype(x, "uint32") < 100'),
    (XYZ, "R.maximum(x, y) > z", "(x > z) | (y > z)"),
    (V("xy", "uint8"), "x + y < x", "y > ~x"),
    (V("xy", "int64"), "R.where(x == y, x, y)", "y"),
    (V("p", "bool") + ", " + XYZ, "R.where(p, x + y, x + z)", "x + R.where(p, y, z)"),
    (V("x", "float16"), "R.abs(x) < 2.0", "(x < 2.0) & (x > -2.0)"),
    # Casts
    (V("x", "float16"), 'R.astype(R.astype(x, "float32"), "float16")', "x"),
    (V("x", "int8"), 'R.astype(R.astype(x, "int16"), "int64")', 'R.astype(x, "int64")'),
    (V("xy", "int32"), 'R.astype(x * y, "uint8")', 'R.astype(x, "uint8") * R.astype(y, "uint8")'),
    (V("x", "int16"), 'R.astype(R.astype(x, "float32"), "int32")', 'R.astype(x, "int32")'),
    (V("xy", "float16"), 'R.astype(x, "float32") < R.astype(y, "float32")', "x < y"),
    (V("x", "int32"), 'R.astype(R.astype(x, "uint8"), "int32")', "x & 255"),
    (
        V("pq", "bool"),
        'R.astype(p, "float32") * R.astype(q, "float32")',
        'R.astype(p & q, "float32")',
    ),
    # Transposes
    (
        CUBE,
        "R.permute_dims(R.permute_dims(x, [1, 2, 0]), [1, 2, 0])",
        "R.permute_dims(x, [2, 0, 1])",
    ),
    (MM, "(R.nn.relu(x.T) + y.T).T", "R.nn.relu(x) + y"),
    (P(x="n 1 m"), "R.permute_dims(x, [1, 0, 2])", "R.reshape(x, (1, n, m))"),
    (M, "R.tril(x.T, 1)", "R.triu(x, -1).T"),
    # Reshapes
    (CUBE, "R.reshape(R.reshape(x, (b * n, m)), (b, n * m))", "R.reshape(x, (b, n * m))"),
    (MM, "R.flatten(x) * R.flatten(y)", "R.flatten(x * y)"),
    (M, "R.squeeze(R.expand_dims(x, [0, 2]), 0)", "R.reshape(x, (n, 1, m))"),
    (P(x="n 6"), "R.reshape(x, (n, 2, 3))[:, 1]", "x[:, 3:]"),
    # Broadcasts
    (P(x="n m", y="m"), "x + R.broadcast_to(y, (n, m))", "x + y"),
    (X, "R.tanh(R.broadcast_to(x, (4, n)))", "R.broadcast_to(R.tanh(x), (4, n))"),
    (X, "R.flatten(R.broadcast_to(x, (3, n)))", "R.tile(x, [3])"),
    (X, "R.flatten(R.broadcast_to(x[:, None], (n, 2)))", "R.repeat(x, 2, axis=0)"),
    # Slices
    (X, "x[2:][3:]", "x[5:]"),
    (X, "x[1::2][1::3]", "x[3::6]"),
    (MM, "(x * y)[:, 1:4]", "x[:, 1:4] * y[:, 1:4]"),
    (M, "x.T[:3, ::2]", "x[::2, :3].T"),
    (X, "x[1:][:-1]", "x[1:-1]"),
    # Pads
    (X, "R.nn.pad(R.nn.pad(x, [1, 2]), [3, 0])", "R.nn.pad(x, [4, 2])"),
    (X, "R.nn.pad(x, [2, 1])[2:-1]", "x"),
    (X, "R.nn.pad(x, [1, 1]) + 2.0", "R.nn.pad(x + 2.0, [1, 1], pad_value=2.0)"),
    (X, 'R.concat([R.zeros((2,), "float32"), x])', "R.nn.pad(x, [2, 0])"),
    # Concat and split
    (P(x="n", y="m", z="k"), "R.concat([x, R.concat([y, z])])", "R.concat([x, y, z])"),
    (P(x="n", y="m"), "R.concat([x, y])[n:]", "y"),
    (P(x="n 8"), "R.split(x, [2, 5], axis=1)[1]", "x[:, 2:5]"),
    (X, "R.concat([x[:3], x[3:]])", "x"),
    (XY, "R.stack([x, y], axis=1)", "R.reshape(R.concat([x, y]), (2, n)).T"),
    # Flips
    (M, "R.flip(R.flip(x, 0).T, 1)", "x.T"),
    (P(x="n", y="m"), "R.flip(R.concat([x, y]), 0)", "R.concat([R.flip(y, 0), R.flip(x, 0)])"),
    (M, "R.flip(R.flatten(x), 0)", "R.flatten(x[::-1, ::-1])"),
    (X, "R.flip(R.nn.pad(x, [1, 3]), 0)", "R.nn.pad(R.flip(x, 0), [3, 1])"),
    # Take
    (TAKE, "R.take(R.sigmoid(x), i, axis=0)", "R.sigmoid(R.take(x, i, axis=0))"),
    (X, "R.take(x, R.arange(n), axis=0)", "x"),
    (M + ", " + P("int32", i="k"), "R.take(x.T, i, axis=1)", "R.take(x, i, axis=0).T"),
    (
        TAKE + ", " + P("int64", j="m"),
        "R.take(R.take(x, i, axis=0), j, axis=0)",
        "R.take(x, R.take(i, j, axis=0), axis=0)",
    ),
    (
        P(x="8") + ", " + P("int32", i="k"),
        'R.take(x, i, axis=0, mode="wrap")',
        "R.take(x, i & 7, axis=0)",
    ),
    # Reductions
    (CUBE, "R.sum(R.sum(x, axis=0), axis=1)", "R.sum(x, axis=[0, 2])"),
    (P(x="n m", y="n"), "R.sum(x * y[:, None], axis=1)", "R.sum(x, axis=1) * y"),
    (P("int32", x="n", y="m"), "R.sum(R.concat([x, y]))", "R.sum(x) + R.sum(y)"),
    (P(x="n", y="m"), "R.max(R.concat([x, y]))", "R.maximum(R.max(x), R.max(y))"),
    (P("float64", x="n 4"), "R.mean(x, axis=1)", "R.sum(x, axis=1) * 0.25"),
    (M, "R.mean(R.mean(x, axis=1))", "R.mean(x)"),
    (P("float16", x="n 5"), "R.max(-x, axis=1)", "-R.min(x, axis=1)"),
    (X, "R.sum(R.flip(R.nn.pad(x, [2, 1]), 0))", "R.sum(x)"),
    # Matmul
    (AB, "(x @ y).T", "y.T @ x.T"),
    (P("float64", x="n k", y="k m", z="m l"), "(x @ y) @ z", "x @ (y @ z)"),
    (
        P(x="n k", y="k m", z="k l"),
        "R.concat([x @ y, x @ z], axis=1)",
        "x @ R.concat([y, z], axis=1)",
    ),
    (
        P(x="n k", y="k m", u="n l", v="l m"),
        "x @ y + u @ v",
        "R.concat([x, u], axis=1) @ R.concat([y, v], axis=0)",
    ),
    (P(x="b n k", y="k m"), "x @ y", "R.reshape(R.reshape(x, (b * n, k)) @ y, (b, n, m))"),
    (P(x="n k", y="k m", s="m"), "(x @ y) * s", "x @ (y * s)"),
    # Einsum
    (
        P(x="b n k", y="b m k"),
        'R.einsum([x, y], "bik,bjk->bij")',
        "x @ R.permute_dims(y, [0, 2, 1])",
    ),
    (MM, 'R.einsum([x, y], "ij,ij->i")', "R.sum(x * y, axis=1)"),
    (SQ, 'R.einsum([x @ y], "ii->")', "R.sum(x * y.T)"),
    (P(x="n", y="m"), 'R.einsum([x, y], "i,j->ji")', "R.outer(y, x)"),
    # Convolution and pooling
    (
        CONV2,
        "R.nn.conv2d(R.nn.pad(x, [0, 0, 0, 0, 1, 1, 1, 1]), f)",
        "R.nn.conv2d(x, f, padding=(1, 1))",
    ),
    (
        CONV2 + ", " + P(s="o"),
        "R.nn.conv2d(x, f) * s[:, None, None]",
        "R.nn.conv2d(x, f * s[:, None, None, None])",
    ),
    (CONV1, "R.nn.conv1d(x, f)[:, :, ::2]", "R.nn.conv1d(x, f, strides=2)"),
    (P(x="b c n", f="o c 1"), "R.nn.conv1d(x, f)", "f[:, :, 0] @ x"),
    (
        P(x="b c n", f="o c 3", g="o c 1"),
        "R.nn.conv1d(x, f, padding=1) + R.nn.conv1d(x, g)",
        "R.nn.conv1d(x, f + R.nn.pad(g, [0, 0, 0, 0, 1, 1]), padding=1)",
    ),
    (
        IMG,
        "R.nn.max_pool2d(R.nn.relu(x), (2, 2), (2, 2))",
        "R.nn.relu(R.nn.max_pool2d(x, (2, 2), (2, 2)))",
    ),
    (SIG, "R.nn.max_pool1d(R.nn.max_pool1d(x, (2,)), (2,))", "R.nn.max_pool1d(x, (3,))"),
    (P(x="b c 4 6"), "R.nn.avg_pool2d(x, (4, 6))", "R.mean(x, axis=[2, 3], keepdims=True)"),
    # Composites
    (
        M,
        "R.nn.softmax(x)",
        "R.exp(x - R.max(x, 1, True)) / R.sum(R.exp(x - R.max(x, 1, True)), 1, True)",
    ),
    (P("float64", x="n m", y="n 1"), "R.nn.softmax(x + y)", "R.nn.softmax(x)"),
    (M, "R.exp(R.nn.log_softmax(x, 0))", "R.nn.softmax(x.T, 1).T"),
    (
        NORM,
        "R.nn.layer_norm(x, g, s, axes=[1])",
        "(x - R.mean(x, 1, True)) * R.rsqrt(R.variance(x, 1, True) + 1e-5) * g + s",
    ),
    (
        P(x="n m", g="m"),
        "x / R.sqrt(R.mean(x * x, 1, True) + 1e-6) * g",
        "R.nn.rms_norm(x, g, epsilon=1e-6)",
    ),
    (X, "0.5 * x * (1.0 + R.erf(x * 0.7071067811865476))", "R.nn.gelu(x)"),
    (X, "R.sigmoid(x)", "0.5 * R.tanh(0.5 * x) + 0.5"),
    (V("x", "float16"), "x * R.sigmoid(x)", "R.nn.silu(x)"),
    (X, "R.nn.leakyrelu(x, 0.2)", "R.maximum(x, x * 0.2)"),
]

WRONG = [
    # Float algebra
    (XYZ, "x - (y - z)", "x - y - z"),  # z nonzero
    (V("x", "float64"), "R.sqrt(x * x)", "x"),  # negative x
    (X, "R.round(x)", "R.floor(x + 0.5)"),  # ties such as 0.5
    (X, "R.ceil(x)", "R.floor(x) + 1.0"),  # whole numbers
    (V("x", "float64"), "x / 3.0", "x * 0.3333"),  # truncated reciprocal
    (XY, "R.log(x * y)", "R.log(x) + R.log(y)"),  # both negative
    (XYZ, "R.maximum(x, y) * z", "R.maximum(x * z, y * z)"),  # negative z
    (X, "R.sign(x)", "x / R.abs(x)"),  # NaN at zero
    (XY, "R.exp(x - y)", "R.exp(x) / R.exp(y)"),  # overflow at x = y = 100
    (V("xy", "float16"), "x * (y / 1024.0)", "(x * y) / 1024.0"),  # product overflows at 300
    (X, "R.clip(R.clip(x, 0.0, 6.0), -1.0, 4.0)", "R.clip(x, -1.0, 4.0)"),  # negative x
    # Integers and bits
    (
        V("x", "int32"),
        "R.divide(x, R.const(4))",
        "R.right_shift(x, R.const(2))",
    ),  # negative non-multiples
    (V("x", "int16"), 'R.mod(x, R.const(8, "int16"))', "x & 7"),  # negative x
    (V("x", "int32"), "(x * 2) // 2", "x"),  # overflow from 2**30
    (V("xy", "uint8"), "(x & y) + (x ^ y) // 2", "(x + y) // 2"),  # sum over 255
    (
        V("x", "int8"),
        'R.right_shift(R.left_shift(x, R.const(1, "int8")), R.const(1, "int8"))',
        "x & 127",
    ),  # bit 6 set
    (V("xy", "int64"), "R.maximum(-x, -y)", "-R.minimum(x, y)"),  # only the lowest int64
    (
        V("x", "uint32"),
        "x // 10",
        'R.astype(R.astype(x, "uint64") * 52429 // 524288, "uint32")',
    ),  # from 262149 on
    (V("xy", "uint16"), "x * 256 + y", "(x * 256) | y"),  # y over 255, shared bits
    (V("x", "int32"), "x % 12 % 8", "x % 8"),  # 12 and others
    (V("x", "uint64"), "x & 4294967295", "x % 4294967295"),  # from 2**32 - 1 on
    # Booleans and comparisons
    (XY, "R.logical_not(x < y)", "x > y"),  # ties
    (V("x", "int32"), "x + 1 > x", "x == x"),  # only the highest int32
    (V("xy", "int16"), "x - y < 0", "x < y"),  # difference overflows
    (V("x", "int32"), "R.abs(x) < 10", "(x < 10) & (x > -10)"),  # only the lowest int32
    (V("pq", "bool"), "~(p & q)", "~p & ~q"),  # exactly one true
    (V("x", "int64"), "(x > 999) & (x < 1002)", "x == 1000"),  # only 1001
    (V("xy", "int32"), "R.logical_and(x, y) != 0", "(x & y) != 0"),  # disjoint bits
    (V("x", "uint32"), "x * 6 == 12", "x == 2"),  # only 2**31 + 2
    (XYZ, "R.where(x >= y, z, -z)", "R.where(y >= x, -z, z)"),  # ties
    # Casts
    (V("x", "int32"), 'R.astype(R.astype(x, "float32"), "int32")', "x"),  # odd values over 2**24
    (X, 'R.astype(R.astype(x, "float16"), "float32")', "x"),  # precision lost, as at 2049
    (
        V("x", "int8"),
        'R.astype(R.astype(x, "uint8"), "int32")',
        'R.astype(x, "int32")',
    ),  # negative x
    (X, 'R.astype(R.floor(x), "int32")', 'R.astype(x, "int32")'),  # negative fractions
    (
        V("xy", "uint8"),
        'R.astype(x, "int32") + R.astype(y, "int32")',
        'R.astype(x + y, "int32")',
    ),  # sum over 255
    (
        V("xy", "float64"),
        "x == y",
        'R.astype(x, "float32") == R.astype(y, "float32")',
    ),  # nearly equal values
    (
        V("x", "int32"),
        'R.astype(x, "bool")',
        'R.astype(R.astype(x, "int16"), "bool")',
    ),  # multiples of 65536
    (V("x", "int64"), 'R.astype(R.astype(x, "float64"), "int64")', "x"),  # odd values over 2**53
    # Transposes
    (
        P(x="n n n"),
        "R.permute_dims(R.permute_dims(x, [1, 0, 2]), [0, 2, 1])",
        "R.permute_dims(x, [2, 0, 1])",
    ),  # composed backwards, n > 1
    (M, "x.T", "R.reshape(x, (m, n))"),  # both sizes over 1
    (M, "R.tril(x.T, 1)", "R.triu(x, 1).T"),  # near the diagonal
    (P(x="n n", y="n"), "(x.T + y).T", "x + y"),  # bias on the other axis
    # Reshapes
    (P(x="n 6"), "R.reshape(x, (n, 2, 3))[:, 1]", "x[:, 1::2]"),  # blocks against interleaving
    (P(x="n 4"), "R.sum(R.reshape(x, (4, n)), axis=0)", "R.sum(x, axis=1)"),  # n over 1
    (P(x="n 1"), "R.squeeze(x, 1)", "R.squeeze(x)"),  # rank at n = 1
    (
        P(x="1 4 h w"),
        "R.nn.pixel_shuffle(x, 2)",
        "R.reshape(x, (1, 1, h * 2, w * 2))",
    ),  # h or w over 1
    # Broadcasts
    (X, "R.repeat(x, 2, axis=0)", "R.tile(x, [2])"),  # n over 1
    (P(x="n m", y="m"), "R.sum(x + y, axis=0)", "R.sum(x, axis=0) + y"),  # n other than 1
    (P(x="n m", y="m"), "R.max(R.broadcast_to(y, (n, m)), axis=0)", "y"),  # only n = 0
    (P(x="1", y="n"), "x + R.zeros_like(y)", "x"),  # shape unless n = 1
    # Slices
    (X, "x[::2][1:]", "x[1::2]"),  # offset not scaled
    (X, "x[:1000]", "x"),  # n over 1000
    (X, "x[-3:]", "x[n - 3:]"),  # only n = 2
    (X, "x[2:6][:5]", "x[2:7]"),  # n from 7 on
    # Pads
    (X, "R.exp(R.nn.pad(x, [1, 1]))", "R.nn.pad(R.exp(x), [1, 1])"),  # the border
    (X, "R.nn.pad(R.nn.pad(x, [-1, 0]), [1, 0])", "x"),  # first element
    (
        X,
        "R.nn.pad(R.nn.pad(x, [1, 0], pad_value=1e-7), [1, 0])",
        "R.nn.pad(x, [2, 0])",
    ),  # tiny inner pad value
    (
        X,
        'R.nn.pad(R.nn.pad(x, [1, 1], "reflect"), [1, 1], "reflect")',
        'R.nn.pad(x, [2, 2], "reflect")',
    ),  # outermost elements
    # Concat and split
    (
        MM,
        "R.flatten(R.concat([x, y], axis=1))",
        "R.concat([R.flatten(x), R.flatten(y)])",
    ),  # more than one row
    (P(x="n", y="m"), "R.concat([x, y])[::2]", "R.concat([x[::2], y[::2]])"),  # odd n
    (P(x="n", y="m"), "R.concat([x, y])[-m:]", "y"),  # only m = 0
    (X, "R.split(x, 2)[0]", "x[:n // 2]"),  # odd n
    # Flips
    (
        P(x="n", y="m"),
        "R.flip(R.concat([x, y]), 0)",
        "R.concat([R.flip(x, 0), R.flip(y, 0)])",
    ),  # both non-empty
    (X, "R.flip(x, 0)[::2]", "R.flip(x[::2], 0)"),  # even n
    (M, "R.flip(x.T, 0)", "R.flip(x, 0).T"),  # axis not permuted
    (
        X,
        "R.take(R.flip(R.arange(n), 0), R.argmax(R.flip(x, 0)), axis=0)",
        "R.argmax(x)",
    ),  # tied maxima
    # Take
    (TAKE, "R.take(x, i, axis=0)", 'R.take(x, i, axis=0, mode="clip")'),  # negative indices
    (TAKE, "R.take(x[1:], i, axis=0)", "R.take(x, i + 1, axis=0)"),  # negative indices
    (
        TAKE,
        "R.take(x, i, axis=0)",
        'R.take(x, R.astype(i, "int16"), axis=0)',
    ),  # indices from 32768 on
    (
        TAKE,
        "R.take(R.nn.softmax(x), i, axis=0)",
        "R.nn.softmax(R.take(x, i, axis=0))",
    ),  # i is no permutation
    (
        P(x="6") + ", " + P("int32", i="k"),
        'R.take(x, i, axis=0, mode="wrap")',
        "R.take(x, i & 5, axis=0)",
    ),  # 6 is no power of two
    # Reductions
    (
        P(x="n", y="m"),
        "R.mean(R.concat([x, y]))",
        "(R.mean(x) + R.mean(y)) * 0.5",
    ),  # unequal lengths
    (X, "R.max(R.nn.pad(x, [0, 1]))", "R.max(x)"),  # all negative
    (X, "R.max(R.nn.relu(x))", "R.nn.relu(R.max(x))"),  # only n = 0
    (V("xy", "int32"), "R.mean(x + y)", "R.mean(x) + R.mean(y)"),  # truncated twice
    (V("x", "int8"), 'R.sum(R.astype(x, "int32"))', 'R.astype(R.sum(x), "int32")'),  # sum over 127
    (XY, "R.max(x + y)", "R.max(x) + R.max(y)"),  # maxima in different places
    (X, "R.argmax(R.nn.relu(x))", "R.argmax(x)"),  # none positive
    (
        P("float16", x="n 16"),
        "R.mean(x, axis=1)",
        "R.sum(x, axis=1) / 16.0",
    ),  # sum overflows at 5000
    (X, "R.sum(x)", "R.sum(R.reshape(x[:n // 4 * 4], (n // 4, 4)))"),  # tail dropped
    # Matmul
    (SQ, "(x @ y).T", "x.T @ y.T"),  # n over 1
    (P(x="n k", y="k k", s="k"), "(x @ y) * s", "(x * s) @ y"),  # scale on the contracted axis
    (AB, "R.nn.relu(x @ y)", "R.nn.relu(x) @ R.nn.relu(y)"),  # negative entries
    (AB, "x @ y", "x[:, :64] @ y[:64] + x[:, 64:128] @ y[64:128]"),  # k over 128
    (
        P("int8", x="n k", y="k m"),
        'R.matmul(x, y, out_dtype="int32")',
        'R.astype(x @ y, "int32")',
    ),  # accumulator wraps
    (
        P(x="n k", y="m k", s="m"),
        "R.linear(x, y, s) * 2.0",
        "R.linear(x, y * 2.0, s)",
    ),  # bias not scaled
    # Einsum
    (SQ, 'R.einsum([x, y], "ij,kj->ik")', "x @ y"),  # y not symmetric
    (SQ, 'R.einsum([x @ y], "ii->")', "R.sum(x * y)"),  # neither symmetric
    (XY, 'R.einsum([x, y], "i,j->")', 'R.einsum([x, y], "i,i->")'),  # cross terms, n over 1
    (P(x="n n"), 'R.einsum([x], "ii->i")', "R.sum(x, axis=1)"),  # off-diagonal entries
    # Convolution and pooling
    (
        CONV2,
        "R.nn.conv2d(x + 1.0, f, padding=(1, 1))",
        "R.nn.conv2d(x, f, padding=(1, 1)) + R.sum(f, axis=[1, 2, 3])[:, None, None]",
    ),  # the border
    (CONV1, "R.flip(R.nn.conv1d(x, f), 2)", "R.nn.conv1d(R.flip(x, 2), f)"),  # kernel not flipped
    (
        CONV1,
        "R.nn.conv1d(x, f, strides=2, padding=1)",
        "R.nn.conv1d(x, f, strides=2, padding=(2, 0))",
    ),  # windows shifted by one
    (
        SIG,
        "R.nn.max_pool1d(R.nn.pad(x, [0, 0, 0, 0, 1, 1]), (3,))",
        "R.nn.max_pool1d(x, (3,), padding=(1, 1))",
    ),  # negative border
    (
        IMG,
        "R.nn.avg_pool2d(R.nn.pad(x, [0, 0, 0, 0, 1, 1, 1, 1]), (3, 3))",
        "R.nn.avg_pool2d(x, (3, 3), padding=(1, 1))",
    ),  # divisor at the border
    (
        SIG,
        "R.nn.avg_pool1d(R.nn.avg_pool1d(x, (2,)), (2,))",
        "R.nn.avg_pool1d(x, (3,))",
    ),  # middle counted twice
    (
        SIG,
        "R.nn.max_pool1d(x, (2,), (2,), ceil_mode=True)",
        "R.nn.max_pool1d(x, (2,), (2,))",
    ),  # odd n
    (
        IMG + ", " + P(s="c 1 1"),
        "R.nn.max_pool2d(x * s, (2, 2))",
        "R.nn.max_pool2d(x, (2, 2)) * s",
    ),  # negative scale
    # Composites
    (M, "R.nn.softmax(x)", "R.exp(x) / R.sum(R.exp(x), 1, True)"),  # overflow from 89 on
    (M, "R.nn.log_softmax(x)", "R.log(R.nn.softmax(x))"),  # underflow at wide gaps
    (P(x="n m", y="m"), "R.nn.softmax(x + y)", "R.nn.softmax(x)"),  # bias varies along the axis
    (
        NORM,
        "R.nn.layer_norm(x, g, s, axes=[1])",
        "(x - R.mean(x, 1, True)) / (R.std(x, 1, True) + 1e-5) * g + s",
    ),  # small variance
    (
        P(x="n m", g="m"),
        "R.nn.rms_norm(x, g)",
        "x * R.rsqrt(R.mean(x * x, 1, True) + 1e-6) * g",
    ),  # epsilon, at small x
    (
        NORM,
        "R.nn.layer_norm(x * 2.0, g, s, axes=[1])",
        "R.nn.layer_norm(x, g, s, axes=[1])",
    ),  # epsilon not rescaled
    (X, "R.nn.gelu(x)", "R.nn.gelu_tanh(x)"),  # by 5e-4 near -2.7
    (X, "R.nn.softplus(x)", "R.log(1.0 + R.exp(x))"),  # overflow from 89 on
    (X, "R.nn.leakyrelu(x, 1.5)", "R.maximum(x, x * 1.5)"),  # slope over 1
    (X, "R.nn.relu6(x + 3.0) / 6.0", "R.clip(x * 0.2 + 0.5, 0.0, 1.0)"),  # slope, between -3 and 3
]
