"""The nodes that the sweep of the ONNX importer runs, by family."""

from itertools import product

import ml_dtypes
import numpy as np
from support.onnx_sweep import probe

f16, f32, f64, i32, i64, u8 = np.float16, np.float32, np.float64, np.int32, np.int64, np.uint8
FLOATS = f32, f16, ml_dtypes.bfloat16
EDGES = [0, -0.0, 1e-4, -1e-4, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 17, -17, 100, -100, 6e4, -6e4]
LARGE = i64([2**53 + 1, -(2**53) - 3, 2**62 + 1, 7, -7, 3])
FAR = 2**63 - 1


def normal(*shape, dtype=f32, scale=1, seed=0):
    return (np.random.RandomState(seed).standard_normal(shape) * scale).astype(dtype)


def whole(*shape, dtype=u8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.RandomState(seed).randint(limits.min, limits.max + 1, shape).astype(dtype)


def counting(*shape, dtype=f32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def options(**choices):
    """Each combination, without the attributes that are None."""
    for values in product(*choices.values()):
        yield {key: v for key, v in zip(choices, values, strict=True) if v is not None}


def elementwise():
    names = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
        HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink
        Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
    for dtype in FLOATS:
        x = np.array(EDGES).astype(dtype)
        for name in names.split():
            yield probe(name, 20, x)
        for name in "Abs Ceil Elu Celu Exp LeakyRelu Log Relu Round Selu Softplus IsInf".split():
            yield probe(name, 20, np.array([np.inf, -np.inf, np.nan]).astype(dtype))
        yield probe("HardSigmoid", 6, x, alpha=1e-5, beta=0.1)
        yield probe("Celu", 12, x, alpha=1e-3)
        yield probe("Selu", 6, x, alpha=1e5, gamma=1e-3)
        yield probe("ThresholdedRelu", 10, x, alpha=0.4999)
        yield probe("Shrink", 9, x, bias=1e5, lambd=0.4999)
        yield probe("Gelu", 20, x, approximate="tanh")
        for name in "Add Sub Mul Div Pow Max Min Less Equal GreaterOrEqual PRelu".split():
            yield probe(name, 16, np.tile(x, (len(x), 1)), x[:, None])
        yield probe("Mod", 13, x, x[2:, None], fmod=1)
        yield probe("Sum", 13, x, x, -x)
        yield probe("Mean", 13, x, x, x)
        yield probe("Clip", 13, x, dtype(2), dtype(1))
        yield probe("Clip", 13, x, None, dtype(1))
        for name in "BiasGelu", "FastGelu":
            yield probe(f"com.microsoft.{name}", 17, x[None], x[::-1] / dtype(3))
        yield probe("com.microsoft.QuickGelu", 17, x)
    for x, bias in product([u8([0, 1, 2, 9, 255]), i32([-9, -2, -1, 1, 2])], [0.0, 1.0, 1.5]):
        yield probe("Shrink", 9, x, bias=bias, lambd=1.5)
    tiny = f64([-1e-12, -1e-5])
    for name in "Elu", "Celu":
        yield probe(name, 18, tiny, oracle=[np.expm1(tiny)])
    yield probe("Softplus", 1, f64([21]), oracle=[np.logaddexp(0, f64([21]))])
    for name in "Add Sub Div Mod Max Min Less Equal Greater".split():
        yield probe(name, 14, LARGE, i64([[3], [-2], [2**53]]), oracle="reference")
    yield probe("Mod", 13, LARGE, i64(10), fmod=1, oracle="reference")
    for name in "Abs", "Neg", "Sign", "Relu":
        yield probe(name, 14, LARGE, oracle="reference")
    yield probe("Clip", 13, LARGE, i64(-(2**53) - 1), i64(2**62), oracle="reference")
    for direction in "LEFT", "RIGHT":
        yield probe("BitShift", 11, u8([[1], [255]]), u8([0, 1, 7, 8, 9]), direction=direction)
    for x, y in [
        (f16([-1, 1.001]), f32([2049])),
        (f16([-1]), i64([2049])),
        (f32([-1]), i64([2**24 + 1])),
        (f32([1.0001]), f64([100_000.001])),
        (i32([2, -3, 9]), f32([0.5, 2, 0.5])),
        (i32([2, -3, 1]), i64([5, 3, 2**32 + 1])),
        (i64([2, -1, 1, -1]), i64([-1, -3, -2, -2])),
    ]:
        yield probe("Pow", 15, x, y)
    yield probe("Pow", 15, i64([3]), i64([39]), oracle=[i64([3**39])])
    for x, to in product([LARGE, f32([0, 0.5, 1.5, 127.9]), np.array([True, False])], range(1, 14)):
        if to != 8:
            yield probe("Cast", 19, x, to=to)


def reductions():
    names = "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp".split()
    tensors = [
        normal(2, 3, 4),
        abs(normal(2, 3, 4, dtype=f16, scale=300)),
        np.full((2, 3, 4), 3e4, f16),
        (abs(normal(2, 3, 4, scale=3)) + 1).astype(i32),
    ]
    for name, x in product(names, tensors):
        if (name, x.dtype) != ("Prod", i32):
            yield probe(f"Reduce{name}", 18, x, i64([0, -1]), keepdims=0)
        yield probe(f"Reduce{name}", 11, x, axes=[1])
    for name in names:
        yield probe(f"Reduce{name}", 18, normal(2, 3), i64([]), noop_with_empty_axes=1)
        yield probe(f"Reduce{name}", 18, f32([[np.inf, 1], [-np.inf, -np.inf]]), i64([1]))
        yield probe(f"Reduce{name}", 18, f32(2))
    for name in "Sum", "Max", "Min", "L1":
        yield probe(f"Reduce{name}", 18, LARGE, i64([0]), oracle="reference")
    yield probe("ReduceMean", 18, i32([[1, 2], [2, 3]]).T * 3, i64([0, 1]))
    ties = f32([[1, 3, 3, 0, 0], [2, 2, 2, 2, 2]])
    for name, each in product(
        ["ArgMax", "ArgMin"], options(axis=[None, -1], select_last_index=[0, 1])
    ):
        yield probe(name, 13, ties, **each)
    for x, k, largest in product([ties, LARGE], [0, 3], [0, 1]):
        yield probe("TopK", 11, x, i64([k]), largest=largest, outputs=2)
    for x, each in product([ties, LARGE], options(exclusive=[0, 1], reverse=[0, 1])):
        yield probe("CumSum", 14, x, i32(-1), **each)
    yield probe("CumSum", 14, f16([6e4, 6e4, -6e4, 1]), i32(0))
    for each in options(axis=[None, 1], sorted=[0, 1]):
        yield probe("Unique", 11, ties, outputs=4, **each)


def normalizations():
    for dtype in FLOATS:
        x = normal(2, 4, 3, 2, dtype=dtype, scale=300)
        c, w, w2 = (normal(*s, dtype=dtype, seed=1) for s in ([4], [2], [3, 1]))
        for name, opset, axis in product(
            ["Softmax", "LogSoftmax", "Hardmax"], [11, 13], [None, -2]
        ):
            yield probe(name, opset, x / dtype(100), **next(options(axis=[axis])))
        yield probe("BatchNormalization", 15, x, c, c, c, abs(c))
        yield probe("BatchNormalization", 15, x, c, c, f32(c), f32([9e4] * 4))
        yield probe("BatchNormalization", 15, x, c, c, c, abs(c), training_mode=1, outputs=3)
        yield probe("InstanceNormalization", 6, x, c, c)
        yield probe("GroupNormalization", 21, x, c, c, num_groups=2)
        yield probe("LayerNormalization", 17, x, w, w)
        yield probe("LayerNormalization", 17, x, w, w, outputs=3)
        yield probe("LayerNormalization", 17, x, w2, axis=2, oracle="reference")
        yield probe("RMSNormalization", 23, x, w)
        yield probe("RMSNormalization", 23, x, w2, axis=2, oracle="reference")
        yield probe("MeanVarianceNormalization", 13, x)
        yield probe("LRN", 13, x, size=3)
        yield probe("com.microsoft.SkipLayerNormalization", 17, *[x[0] * dtype(80)] * 2, w, w)
        for p in 1, 2:
            yield probe("LpNormalization", 1, x * dtype(50), p=p, axis=1)
            yield probe("GlobalLpPool", 2, x, p=p)
            yield probe("LpPool", 18, x, p=p, kernel_shape=[2, 2])
        yield probe("GlobalAveragePool", 1, abs(x) * dtype(50))
    yield probe(
        "MeanVarianceNormalization", 13, f32([9999, 10001]), axes=[0], oracle=[f32([-1, 1])]
    )
    yield probe("BatchNormalization", 15, normal(3), *[f32([2])] * 4)


def products():
    for dtype in FLOATS:
        a, b = np.full((2, 4), 200, dtype), np.full((4, 3), 100, dtype)
        c = np.full(3, -5e4, dtype)
        yield probe("Gemm", 13, a, b, c)
        yield probe("Gemm", 13, a.T, b.T, c, alpha=0.01, beta=1.5, transA=1, transB=1)
        yield probe("Gemm", 13, a, b, alpha=1e-9)
        yield probe("Conv", 11, a[..., None], b.T[..., None], c)
        yield probe("ConvTranspose", 11, a[..., None], b[..., None], c)
        q, k, v = (normal(1, 2, 3, 4, dtype=dtype, scale=3, seed=i) for i in range(3))
        hidden = np.array([[1, 0, 1], [1, 1, 0], [0, 1, 1]], bool)
        yield probe("Attention", 23, q, k, v, hidden, scale=0.1)
        yield probe("Attention", 23, q * dtype(100), k * dtype(100), v, is_causal=1)
    yield probe("Attention", 23, f16(q * 100), f16(k * 100), f16(v), softcap=2.0)
    q, k, past = (
        normal(*shape, seed=i) for i, shape in enumerate([(2, 4, 2, 3), (2, 2, 3, 3), (2, 2, 1, 3)])
    )
    for each in options(is_causal=[0, 1], softcap=[None, 1.5], left_window_size=[None, 1]):
        each["oracle"] = "reference"
        yield probe("Attention", 25, q, k, -k, normal(2, 3), past, past, outputs=3, **each)
        yield probe(
            "Attention", 25, q, k[:, :, 1:], k[:, :, :2], None, past, past, outputs=3, **each
        )
        yield probe("Attention", 25, q, k, -k, None, None, None, i64([1, 3]), **each)
    yield probe("Attention", 24, q, k, -k, normal(2, 2), oracle="reference")
    mean = k.mean(2, keepdims=True).repeat(2, 1).repeat(2, 2)
    yield probe("Attention", 23, 0 * q, k, k, np.zeros((2, 1), f32), oracle=[mean])
    for equation in "ij,jk", "...j,jK->K...", "ii,ik->i", "ij,ij->":
        yield probe("Einsum", 12, normal(3, 3), normal(3, 3, seed=1), equation=equation)
    yield probe("MatMul", 13, LARGE[None, :2], i64([[1], [2]]), oracle="reference")


def windows():
    x, w = normal(1, 2, 7, 6), normal(2, 2, 3, 2, seed=1)
    paddings = [{"auto_pad": mode} for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")]
    paddings += [{"pads": [1, 0, 2, 1]}, {"pads": [1, 1, 1, 1], "auto_pad": ""}]
    for padding, each in product(
        paddings, options(strides=[None, [2, 3]], dilations=[None, [2, 1]])
    ):
        is_same = padding.get("auto_pad", "").startswith("SAME")
        if is_same and "dilations" in each:
            yield probe("Conv", 11, x, w, **padding, **each, oracle="reference")
            continue
        yield probe("Conv", 11, x, w, f32([1, 2]), **padding, **each)
        if len(padding) == 1:  # With a stride past the kernel's end, the oracles differ.
            yield probe("ConvTranspose", 11, x, w.swapaxes(2, 3), **padding, **each)
        for ceil_mode in 0, 1:
            pool = {"kernel_shape": [3, 2], "ceil_mode": ceil_mode, **padding, **each}
            yield probe("MaxPool", 19, x, outputs=2, **pool)
            for count in (0,) if "dilations" in each else (0, 1):
                yield probe("AveragePool", 19, x, count_include_pad=count, **pool)
    for shape in [14, 11], [15, 12]:
        yield probe("ConvTranspose", 11, x, w, strides=[2, 2], output_shape=shape)
    yield probe("ConvTranspose", 11, x, w, strides=[2, 2], output_padding=[1, 0], group=2)
    yield probe("MaxPool", 12, whole(1, 1, 5, dtype=np.int8), kernel_shape=[2], pads=[1, 1])
    holed = f32([[[np.nan, 1, 2, np.nan]]])
    peaks = [f32([[[np.nan, 2, np.nan]]]), i64([[[0, 2, 3]]])]
    yield probe("MaxPool", 12, holed, kernel_shape=[2], outputs=2, oracle=peaks)
    yield probe("MaxPool", 12, x, kernel_shape=[2, 2], storage_order=1, outputs=2)


def quantized():
    s8 = np.int8
    for left, right in (u8, u8), (u8, s8), (s8, s8):
        a, b = whole(2, 3, 5, dtype=left), whole(5, 4, dtype=right, seed=1)
        x, w = whole(1, 4, 5, 5, dtype=left), whole(6, 2, 3, 2, dtype=right, seed=1)
        for zeros in product([None, left(0), left(77)], [None, right(9), b[0]]):
            yield probe("MatMulInteger", 10, a, b, *zeros, oracle="reference")
        yield probe("MatMulInteger", 10, a[0, 0], b, left(3), b[0], oracle="reference")
        yield probe("MatMulInteger", 10, a, b[:, 0], left(3), right(5), oracle="reference")
        rows = a[0, :, 0]
        expected = (i32(a[0]) - rows[:, None]) @ (i32(b) - b[0])
        yield probe("MatMulInteger", 10, a[0], b, rows, b[0], oracle=[expected])
        paddings = [{"pads": [1, 0, 2, 1]}, {"auto_pad": "SAME_LOWER", "strides": [2, 2]}]
        for *zeros, padding in product([None, left(77)], [None, right(9)], paddings):
            yield probe("ConvInteger", 10, x, w, *zeros, group=2, **padding)
        scales = f32(0.013), f32(0.021), f32(0.37)
        ends = scales[2], left(20)
        yield probe(
            "QLinearMatMul",
            10,
            a,
            scales[0],
            left(7),
            b,
            scales[1],
            right(3),
            *ends,
            oracle="reference",
        )
        by_channel = np.linspace(0.01, 0.02, 6, dtype=f32), np.full(6, 3 * (left == u8), right)
        operands = x, scales[0], left(7), w, *by_channel, *ends, i32(range(0, 600, 100))
        yield probe("QLinearConv", 10, *operands, group=2, pads=[1, 1, 1, 1])
    for real, dtype in product([f32, f16], [u8, s8, np.int16]):
        yield probe("QuantizeLinear", 21, real(EDGES), real(0.0031), dtype(3))
        yield probe("QuantizeLinear", 21, real(EDGES), real(1), dtype(3))
        yield probe(
            "DequantizeLinear",
            21,
            whole(2, 3, dtype=dtype),
            real([1, 0.5, 0.1]),
            whole(3, dtype=dtype),
        )
    for x in normal(9), abs(normal(9)), np.zeros(3, f32):
        yield probe("DynamicQuantizeLinear", 11, x, outputs=3)


def movement():
    x = counting(5)
    for start, end, step in product([-FAR - 1, -10, -3, 0, 9], [-FAR - 1, -6, -1, 2], [-2, -1, 2]):
        yield probe("Slice", 13, x, *i64([[start], [end], [0], [step]]))
    x = counting(3, 4)
    for mode, pads in product(
        ["constant", "edge", "reflect", "wrap"], [[1, 2, 0, 3], [-1, 1, 1, -1]]
    ):
        yield probe("Pad", 19, x, i64(pads), mode=mode)
    for data, fill in (
        (LARGE, FAR),
        (LARGE, 2**53 + 1),
        (x[0], np.nan),
        (x[0], -np.inf),
        (x[0] > 1, 1),
        (x[0, :0], 3),
    ):
        yield probe("Pad", 18, data, i64([1, 2]), np.array(fill, data.dtype))
    yield probe("Pad", 18, x, i64([1, 2]), None, i64([-1]))
    for shape in [0, -1], [2, -1], [-1, 0]:
        yield probe("Reshape", 14, x, i64(shape))
    for shape in [3, 0], [0, 0], [0, 5]:
        yield probe("Reshape", 14, x.T[:0], i64(shape), allowzero=1)
    for shape in [1], [2, 1, 1], [3, 4]:
        yield probe("Expand", 13, x[:, :1], i64(shape))
    yield probe("Squeeze", 13, x[None, :, None])
    yield probe("Squeeze", 13, x[None, :, None], i64([-2]))
    yield probe("Unsqueeze", 13, x, i64([-1, 0]))
    yield probe("Tile", 13, x, i64([2, 0]))
    yield probe("Split", 18, counting(7), num_outputs=3, outputs=3)
    yield probe("Split", 13, x, i64([1, 0, 3]), axis=-1, outputs=3)
    for axis in -2, 0, 2:
        yield probe("Flatten", 13, x, axis=axis)
    for k, upper in product([-9, -1, 2], [0, 1]):
        yield probe("Trilu", 14, x, i64(k), upper=upper)
    indices = i64([[-1, 0, 0, 1], [2, 0, -3, 1]])
    yield probe("Gather", 13, x, indices, axis=1)
    yield probe("GatherElements", 13, x, indices[:, :3])
    yield probe("GatherND", 13, x, indices[:, :2])
    for reduction in "add", "mul", "max", "min":
        yield probe("ScatterElements", 18, x, indices, normal(2, 4), reduction=reduction)
        yield probe("ScatterND", 18, x, i64([[1], [-2]]), normal(2, 4), reduction=reduction)
    yield probe("OneHot", 11, i64([0, -1, 5, -4]), i64(3), i64([2**53 + 1, FAR]), axis=0)
    yield probe("Compress", 11, x, np.array([False, True]), axis=1)
    yield probe("NonZero", 13, f32([[0, np.nan], [-0.0, 2]]))
    yield probe("ReverseSequence", 10, x, i64([3, 0, 1, 2]))
    yield probe("EyeLike", 9, x, k=-1, dtype=7)
    for mode in "DCR", "CRD":
        yield probe("DepthToSpace", 13, counting(1, 8, 2, 3), blocksize=2, mode=mode)
    for bounds in (
        (0, 0.3, 0.1),
        (0.1, 0.7, 0.2),
        (1, 1.6, 0.2),
        (-0.1, 0.9, 0.1),
        (1, -1, -0.4),
        (1, 0, 1),
    ):
        yield probe("Range", 11, *f32(bounds))
    for bounds in (2**53 + 1, 2**53 + 6, 2), (5, -5, -3), (0, 5, -1):
        yield probe("Range", 11, *i64(bounds), oracle=[i64(range(*bounds))])


def resizing():
    coordinates = "half_pixel pytorch_half_pixel asymmetric align_corners half_pixel_symmetric"
    roundings = "round_prefer_floor round_prefer_ceil floor ceil".split()
    methods = [{"mode": "nearest", "nearest_mode": each} for each in roundings]
    methods += [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1}]
    for name, method in product(coordinates.split(), methods):
        each = {"coordinate_transformation_mode": name, **method}
        for old, new in ((84, 14), (20, 46)), ((6, 8), (18, 4)), ((5, 26), (1, 22)):
            x = counting(1, 1, *old) if method["mode"] == "nearest" else normal(1, 1, *old)
            if old[0] < 9 or method["mode"] == "nearest":
                yield probe("Resize", 19, x, None, None, i64([1, 1, *new]), **each)
        x, oracle = normal(1, 1, 5, 10), "reference" if "symmetric" in name else "runtime"
        yield probe("Resize", 19, x, None, f32([1, 1, 0.3, 1.7]), oracle=oracle, **each)
    x = normal(1, 1, 7, 5)
    for mode in "nearest", "linear":
        for scales in (0.6, 0.5), (2, 1.5), (0.7, 3):
            yield probe("Resize", 10, x, f32([1, 1, *scales]), mode=mode)
        yield probe("Upsample", 9, x, f32([1, 1, 2, 1.5]), mode=mode)
        yield probe("Upsample", 7, x, scales=[1.0, 1.0, 2.0, 3.0], mode=mode)
        crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
        roi = f32([0, 0, 0.25, -0.1, 1, 1, 0.75, 1.2])
        yield probe("Resize", 13, x, roi, None, i64([1, 1, 4, 6]), mode=mode, **crop)
        yield probe("Resize", 13, x, roi, f32([1, 1, 0.7, 1.5]), mode=mode, **crop)
        for policy in "not_larger", "not_smaller":
            each = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, "mode": mode}
            yield probe("Resize", 18, x, None, None, i64([4, 9]), **each)
    for rounding, scale in product(roundings[:2], [1.3, 0.7]):
        yield probe("Resize", 18, counting(50), None, f32([scale]), nearest_mode=rounding)
    old_name = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    yield probe("Resize", 11, x, f32([]), f32([1, 1, 0.6, 1.5]), **old_name)
    edge = u8([0, 0, 255, 255] * 4).reshape(1, 1, 4, 4)
    for mode, antialias in product(["linear", "cubic"], [0, 1]):
        each = {"mode": mode, "antialias": antialias}
        for image in x, f16(x * 2e4), np.full((1, 1, 8, 8), 200, u8):
            oracle = [image[..., :3, :3]] if image.dtype == u8 else "runtime"
            yield probe("Resize", 18, image, None, None, i64([1, 1, 3, 3]), oracle=oracle, **each)
        oracle = "reference" if mode == "cubic" else "runtime"
        yield probe("Resize", 18, edge, None, None, i64([1, 1, 4, 8]), oracle=oracle, **each)
    yield probe("Resize", 18, LARGE, None, f32([1.5]), oracle=[LARGE[[0, 0, 1, 2, 2, 3, 4, 4, 5]]])
    grid = normal(1, 3, 4, 2, seed=1)
    for each in options(
        mode=["linear", "nearest", "cubic"],
        padding_mode=["zeros", "border", "reflection"],
        align_corners=[0, 1],
    ):
        yield probe("GridSample", 20, x, grid, **each)
    for opset, dtype, ratio in product([10, 16], [f32, f16], [0, 2]):
        regions = dtype([[0.3, 0.7, 3.1, 5.9], [-2, 1, 9, 1.2]])
        each = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio}
        yield probe("RoiAlign", opset, dtype(x), regions, i64([0, 0]), **each)
    regions = f32([[0, 0.3, 0.7, 3.1, 5.9], [0, -2, 1, 9, 1.2], [0, -2.5, 0.5, 1.5, 2.5]])
    yield probe("MaxRoiPool", 16, f32(x), regions, pooled_shape=[2, 3], spatial_scale=1.0)


def recurrent():
    for (name, gates, outputs), dtype in product(
        [("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3)], [f32, f16]
    ):
        shapes = (4, 2, 3), (2, 2 * gates, 3), (2, 2 * gates, 2), (2, 4 * gates)
        inputs = [normal(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]
        each = {"hidden_size": 2, "direction": "bidirectional", "outputs": outputs}
        yield probe(name, 14, *inputs, i32([4, 2]), normal(2, 2, 2, dtype=dtype), **each)
        yield probe(name, 14, *inputs, i32([0, 3]), normal(2, 2, 2, dtype=dtype), **each)
        if name != "RNN":
            names = ["HardSigmoid", "LeakyRelu", "Softsign"][: gates - 1] * 2
            each |= {"activation_alpha": [0.3, 0.1, 0.4, 0.2], "activation_beta": [0.4, 0.6]}
            yield probe(name, 14, *inputs, activations=names, **each)


def old_opsets():
    x, v = normal(2, 3, 3), f32([1, 2, 3])
    by_channel = v[:, None]
    for name, function in {"Add": np.add, "Div": np.divide, "Less": np.less}.items():
        yield probe(name, 6, x, v, broadcast=1, axis=1, oracle=[function(x, by_channel)])
        yield probe(name, 1, x, v, broadcast=1, oracle=[function(x, v)])
    yield probe("PRelu", 6, x, v, oracle=[np.where(x < 0, x * by_channel, x)])
    yield probe("PRelu", 7, x, v)
    yield probe("Relu", 1, x, consumed_inputs=[0], oracle=[np.maximum(x, 0)])
    yield probe("Selu", 1, f32([1]), oracle=[f32([1.0507])])
    yield probe("Gemm", 6, x[0], x[1], v, broadcast=1, oracle=[x[0] @ x[1] + v])
    yield probe("Clip", 6, f32([-np.inf, 0, 2, np.inf]), min=1.0)
    yield probe("Cast", 1, x, to="DOUBLE", oracle=[f64(x)])
    yield probe("Concat", 1, x, x, oracle=[np.concatenate([x, x], 1)])
    yield probe("Reshape", 1, x, shape=[0, -1], oracle=[x.reshape(2, 9)])
    yield probe("Pad", 1, v, paddings=[1, 0], value=5.0, oracle=[f32([5, 1, 2, 3])])
    yield probe("Pad", 2, x, pads=[0, 1, 0, 0, 0, 2], value=1.5)
    yield probe("Slice", 1, x, starts=[1], ends=[99], axes=[2])
    yield probe("Split", 2, x, split=[1, 2], axis=1, outputs=2)
    yield probe("TopK", 1, x, k=2, outputs=2)
    yield probe("Unsqueeze", 1, x, axes=[0, 2])
    image = x[None]
    doubled = image.repeat(2, 2).repeat(3, 3)
    yield probe("Upsample", 1, image, height_scale=2.0, width_scale=3.0, oracle=[doubled])
    yield probe("Dropout", 6, x, is_test=1, oracle=[x])
    yield probe("Dropout", 7, x, outputs=2, oracle=[x, np.ones_like(x)])
    yield probe("Dropout", 10, x, ratio=0.9)
    normalized = (x - by_channel) / np.sqrt(by_channel + f32(1e-5)) * by_channel
    yield probe("BatchNormalization", 6, x, v, 0 * v, v, v, is_test=1, oracle=[normalized])
    yield probe("BatchNormalization", 7, x, v, v, v, v, spatial=1)
    yield probe("BatchNormalization", 7, x, *[abs(x[1])] * 4, spatial=0)
    yield probe("BatchNormalization", 9, x, v, v, v, v)


def seeded():
    x = normal(3, 4)
    each = {"seed": 5.0, "oracle": "reference"}
    yield probe("RandomUniform", 22, shape=[2, 3], low=-2.0, high=5.0, **each)
    yield probe("RandomNormal", 22, shape=[4], mean=3.0, scale=2.0, dtype=11, **each)
    yield probe("RandomUniformLike", 22, i64(x), dtype=1, **each)
    yield probe("RandomNormalLike", 22, x, **each)
    for training in False, True:
        yield probe("Dropout", 13, x, f32(0.3), training, seed=3, outputs=2, oracle="reference")


FAMILIES = [
    elementwise,
    reductions,
    normalizations,
    products,
    windows,
    quantized,
    movement,
    resizing,
    recurrent,
    old_opsets,
    seeded,
]
