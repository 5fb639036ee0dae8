"""The operators of object detectors against ONNX Runtime and TVM, and on bad input."""

import numpy as np
import pytest
from support.operators import Case

import rx
from rx.op import vision


def run(build, *operands, lowered=False):
    module = rx.IRModule({"main": Case(build, *operands, reference=None).function()[0]})
    return rx.run(rx.transform.LegalizeOps()(module) if lowered else module, *operands)


def on_runtime(node, **inputs):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    kinds = {"float32": "float", "int64": "int64"}
    params = ", ".join(f"{kinds[x.dtype.name]}{list(x.shape)} {k}" for k, x in inputs.items())
    result = "int64[a, b]" if node.startswith("Non") else "float[a, b, c, d]"
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 16]>
        g ({params}) => ({result} y) {{ y = {node}({", ".join(inputs)}) }}""")
    return runtime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def regions():
    """On a grid of quarters, so that many samples fall exactly on an edge."""
    random = np.random.default_rng(0)
    starts = random.integers(-40, 40, (60, 2)) / 4
    boxes = np.hstack([starts, starts + random.integers(0, 70, (60, 2)) / 4])
    rois = np.hstack([random.integers(0, 2, (60, 1)), boxes])
    return np.float32(random.standard_normal((2, 2, 4, 3))), np.float32(rois)


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_roi_align_is_onnx_runtimes(ratio, aligned):
    (x, rois), mode = regions(), "half_pixel" if aligned else "output_half_pixel"
    node = f"""RoiAlign<output_height = 2, output_width = 1, sampling_ratio = {ratio},
        coordinate_transformation_mode = "{mode}">"""
    expected = on_runtime(node, x=x, boxes=rois[:, 1:].copy(), images=np.int64(rois[:, 0]))
    for lowered in False, True:
        build = lambda *xs: vision.roi_align(*xs, (2, 1), 1, ratio, aligned)  # noqa: E731
        np.testing.assert_allclose(run(build, x, rois, lowered=lowered), expected, atol=1e-5)


@pytest.mark.parametrize("lowered", [False, True])
def test_roi_pool_is_onnx_runtimes(lowered):
    x, rois = regions()
    expected = on_runtime("MaxRoiPool<pooled_shape = [7, 3], spatial_scale = 0.5>", x=x, rois=rois)
    actual = run(lambda *xs: vision.roi_pool(*xs, (7, 3), 0.5), x, rois, lowered=lowered)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("overlap", [0, 0.25, 1])
def test_suppression_is_onnx_runtimes_at_ties(overlap):
    random = np.random.default_rng(0)
    boxes, scores = (np.float32(random.integers(0, 5, shape)) for shape in [(4, 20, 4), (4, 3, 20)])
    limits = {"most": np.int64([9]), "overlap": np.float32([overlap]), "least": np.float32([1])}
    rows, _ = run(vision.all_class_non_max_suppression, boxes, scores, *limits.values())
    np.testing.assert_array_equal(
        rows, on_runtime("NonMaxSuppression", b=boxes, s=scores, **limits)
    )


ROWS = np.float32([[[0, 0.8, 1, 20, 25, 45], [1, 0.7, 30, 60, 50, 80], [0, 0.4, 4, 21, 19, 40],
    [-1, 0.95, 0, 0, 1, 1], [2, 0.9, 35, 61, 52, 79], [1, 0.5, 100, 60, 70, 110]]])  # fmt: skip
PLACES = np.int32([6]), np.int32([[10, 11, 12, 13, 14, 15]])


# The scores are those that TVM 0.25 gives.
@pytest.mark.parametrize(
    ("options", "scores"),
    [
        ({"iou_threshold": 0.3}, [0.95, 0.9, 0.8, 0.7, 0.5, -1]),
        (
            {"iou_threshold": 0.3, "force_suppress": True, "invalid_to_bottom": True},
            [0.95, 0.9, 0.8, 0.5, -1, -1],
        ),
        ({"top_k": 3}, [0.95, 0.9, 0.8, -1, -1, -1]),
        ({"max_output_size": 2}, [0.95, 0.9, -1, -1, -1, -1]),
        (
            {"soft_nms_sigma": 0.5, "iou_threshold": 0.9, "force_suppress": True},
            [0.95, 0.9, 0.8, 0.5, 0.477, 0.319],
        ),
    ],
)
def test_the_options_of_suppression(options, scores):
    build = lambda *xs: vision.non_max_suppression(*xs, return_indices=False, **options)  # noqa: E731
    np.testing.assert_allclose(run(build, ROWS, *PLACES)[0, :, 1], scores, atol=1e-3)


IMAGE = np.ones((1, 1, 2, 2), "float32")


@pytest.mark.parametrize("pool", [vision.roi_align, vision.roi_pool])
@pytest.mark.parametrize("lowered", [False, True])
@pytest.mark.parametrize("image", [-1, 1])
def test_a_region_of_no_image_is_an_error(pool, lowered, image):
    with pytest.raises(rx.Error):
        run(lambda *xs: pool(*xs, 1, 1), IMAGE, np.float32([[image, 0, 0, 1, 1]]), lowered=lowered)


@pytest.mark.parametrize(
    ("build", "operands", "message"),
    [
        (lambda *xs: vision.roi_align(*xs, 2, 1), [IMAGE, ROWS[0]], "columns"),
        (lambda *xs: vision.roi_pool(*xs, 0, 1), [IMAGE, ROWS[0]], "pooled_size"),
        (lambda x: vision.get_valid_counts(x, score_index=6), [ROWS], "reaches column 6"),
        (lambda *xs: vision.non_max_suppression(*xs, coord_start=3), [ROWS, *PLACES], "column 6"),
        (vision.non_max_suppression, [ROWS, np.int64([6]), PLACES[1]], "must be int32"),
        (vision.non_max_suppression, [ROWS, np.int32([7]), PLACES[1]], "there are 6 boxes"),
        (vision.multibox_transform_loc, [ROWS, ROWS[:, 0], ROWS[..., :4]], "four for each"),
    ],
)
def test_wrong_calls_are_refused(build, operands, message):
    with pytest.raises(rx.Error, match=message):
        run(build, *operands)
