import numpy as np
from support import detection
from support.operators import Case, floats, ints

from rx.op import vision

# Inside, over each edge, smaller than a pixel, turned over, and far larger than the image.
BOXES = [[1.2, 0.7, 7.3, 8.1], [-5.2, -6.1, 4.1, 17.3], [4.2, 4.1, 4.7, 4.4], [7.1, 6.2, 2.3, 1.4]]
ROIS = np.float32([[i % 2 + 0.25, *box] for i, box in enumerate([*BOXES, [-91.3, 1.1, 8.2, 60.7]])])
IMAGES = floats(2, 2, 4, 5)


def roi_align(ratio, aligned, mode):
    settings = (2, 3), 0.5, ratio, aligned
    return Case(
        lambda x, rois: vision.roi_align(x, rois, *settings, mode=mode),
        IMAGES,
        ROIS,
        reference=lambda x, rois: detection.roi_align(x, rois, *settings, mode),
    )


def channels_last(name):
    def reference(x, rois):
        return getattr(detection, name)(x.transpose(0, 3, 1, 2), rois, (2, 2), 1).transpose(
            0, 2, 3, 1
        )

    build = lambda x, rois: getattr(vision, name)(x, rois, 2, 1, layout="NHWC")  # noqa: E731
    return Case(build, IMAGES, ROIS[:3], reference=reference)


def multibox(*settings):
    return Case(
        lambda *operands: vision.multibox_transform_loc(*operands, *settings),
        *(floats(2, 3, 5), floats(2, 20, low=-1, high=1), np.sort(floats(1, 5, 4, low=0, high=1))),
        reference=lambda *operands: detection.multibox(*operands, *settings),
    )


def all_classes(*limits):
    return Case(
        lambda boxes, scores: vision.all_class_non_max_suppression(boxes, scores, *limits),
        *(floats(2, 9, 4), floats(2, 3, 9)),
        reference=lambda boxes, scores: detection.all_classes(boxes, scores, *limits),
    )


def as_tensorflow(boxes, scores):
    rows, _ = detection.all_classes(boxes, scores, 2, 0.2, 0)
    found, best = np.zeros((2, 8, 2), "int64"), np.zeros((2, 8), "float32")
    for image in range(2):
        for place, row in enumerate(rows[rows[:, 0] == image]):
            found[image, place], best[image, place] = row[1:], scores[tuple(row)]
    return found, best, np.int64([sum(rows[:, 0] == image) for image in range(2)])


ROWS = np.concatenate(
    [ints(2, 9, 1, low=-1, high=2), floats(2, 9, 5, low=-0.4)], 2, dtype="float32"
)

CASES = [
    roi_align(2, False, "avg"),
    roi_align(-1, True, "avg"),
    roi_align(0, False, "max"),
    roi_align(1, True, "max"),
    channels_last("roi_align"),
    Case(
        lambda x, rois: vision.roi_pool(x, rois, (2, 4), 0.5),
        *(IMAGES, ROIS),
        reference=lambda x, rois: detection.roi_pool(x, rois, (2, 4), 0.5),
    ),
    channels_last("roi_pool"),
    multibox(),
    multibox(True, 0.2, (0.1, 0.2, 0.3, 0.4), False),
    all_classes(4, 0.1, -1.0),
    all_classes(0, 0.5, 0.0),
    Case(
        lambda *operands: vision.all_class_non_max_suppression(*operands, 2, 0.2, 0, "tensorflow"),
        *(floats(2, 4, 4), floats(2, 2, 4)),
        reference=as_tensorflow,
    ),
    Case(
        lambda data: vision.get_valid_counts(data, 0.3),
        ROWS,
        reference=lambda data: detection.valid_counts(data, 0.3),
    ),
    Case(
        lambda *operands: vision.non_max_suppression(*operands, iou_threshold=0.05),
        *(ROWS, np.int32([9, 6]), ints(2, 9, low=0, high=99, dtype="int32")),
        reference=lambda *operands: detection.suppression(*operands, 0.05),
    ),
]
