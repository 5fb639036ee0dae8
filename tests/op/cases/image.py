import numpy as np
import pytest
from support.operators import Case, by_torch, floats, ints

from rx.op import image


def like_torch(x, size, mode, align_corners=None, **options):
    resize = image.resize2d if len(size) == 2 else image.resize3d

    def reference(torch, x):
        return torch.nn.functional.interpolate(x, size, mode=mode, align_corners=align_corners)

    return Case(lambda x: resize(x, size, **options), x, reference=by_torch(reference))


def like_onnx(size, method, coordinates, roi=(0, 0, 1, 1), rounding="floor", exclude=0):
    def reference(x):
        onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
        model = onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["" : 11]>
            resize (float[a, b, c, d] x, float[8] roi, float[0] scales, int64[4] sizes)
                => (float[e, f, g, h] y) {{
                y = Resize<mode = "{method.removesuffix("_neighbor")}", nearest_mode = "{rounding}",
                    coordinate_transformation_mode = "{coordinates}", exclude_outside = {exclude},
                    extrapolation_value = 9.0>(x, roi, scales, sizes)
            }}""")
        inputs = {
            "x": x,
            "roi": np.array([0, 0, *roi[:2], 1, 1, *roi[2:]], "float32"),
            "scales": np.zeros(0, "float32"),
            "sizes": np.array([*x.shape[:2], *size], "int64"),
        }
        return runtime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]

    def build(x):
        return image.resize2d(
            x, size, roi, "NCHW", method, coordinates, rounding, -0.75, exclude, 9
        )

    return Case(build, floats(1, 2, 4, 6), reference=reference)


def grid_sample(x, grid, method, padding_mode, align_corners, layout="NCHW"):
    def reference(torch, x, grid):
        return torch.nn.functional.grid_sample(x, grid, method, padding_mode, align_corners)

    def build(x, grid):
        return image.grid_sample(x, grid, method, layout, padding_mode, align_corners)

    return Case(build, x, grid, reference=by_torch(reference), tolerance=1e-4)


def affine_grid(align_corners):
    def reference(torch, x):
        return torch.nn.functional.affine_grid(x, (2, 1, 3, 4), align_corners).movedim(3, 1)

    build = lambda x: image.affine_grid(x, (3, 4), align_corners)  # noqa: E731
    return Case(build, floats(2, 2, 3), reference=by_torch(reference))


def halved_channels_last(torch, x):
    return torch.nn.functional.avg_pool2d(x.movedim(3, 1).float(), 2).movedim(1, 3)


NEAREST = {
    "method": "nearest_neighbor",
    "coordinate_transformation_mode": "asymmetric",
    "rounding_method": "floor",
}
CORNERS = {"coordinate_transformation_mode": "align_corners"}

CASES = [
    like_torch(floats(2, 2, 4, 5), (7, 3), "bilinear"),
    like_torch(floats(0, 2, 4, 5), (2, 2), "bilinear"),
    like_torch(floats(1, 2, 4, 5, dtype="float16"), (7, 1), "bilinear", True, **CORNERS),
    like_torch(floats(1, 2, 4, 5), (7, 3), "bicubic", method="cubic"),
    like_torch(ints(1, 2, 3, 5, low=0, dtype="uint8"), (9, 4), "nearest", **NEAREST),
    like_torch(floats(1, 2, 3, 4, 2), (5, 2, 3), "trilinear"),
    like_torch(floats(1, 1, 3, 4, 2), (5, 2, 3), "nearest", **NEAREST),
    *(
        like_onnx((8, 3), "nearest_neighbor", "asymmetric", rounding=rounding)
        for rounding in ("ceil", "round_prefer_floor", "round_prefer_ceil")
    ),
    like_onnx((7, 4), "nearest_neighbor", "tf_half_pixel_for_nn"),
    like_onnx((1, 4), "linear", "pytorch_half_pixel"),
    like_onnx((5, 4), "linear", "tf_crop_and_resize", roi=(0.2, -0.3, 1.3, 0.8)),
    like_onnx((7, 9), "cubic", "half_pixel", exclude=1),
    Case(
        lambda x: image.resize2d(x, 2, layout="NHWC", out_dtype="float32"),
        ints(1, 4, 4, 3, dtype="int8"),
        reference=by_torch(halved_channels_last),
    ),
    *(
        grid_sample(floats(2, 2, 4, 5), floats(2, 3, 4, 2), method, padding, (i + j) % 2 == 0)
        for i, method in enumerate(("nearest", "bilinear", "bicubic"))
        for j, padding in enumerate(("zeros", "border", "reflection"))
    ),
    grid_sample(floats(1, 2, 3, 4, 2), floats(1, 2, 3, 2, 3), "bilinear", "zeros", False, "NCDHW"),
    affine_grid(True),
    affine_grid(False),
]
