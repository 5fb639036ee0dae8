"""The operators of object detectors in plain Python, one number at a time."""

import math
from itertools import product

import numpy as np


def roi_align(x, rois, bins, scale, ratio=-1, aligned=False, mode="avg"):
    def pixel(image, y, at):
        (height, width), zero = image.shape[1:], np.zeros(len(image))
        if not (-1 <= y <= height and -1 <= at <= width):
            return zero
        rows = [[np.interp(at, range(width), row) for row in channel] for channel in image]
        return np.array([np.interp(y, range(height), column) for column in rows])

    def places(start, stop, count, index):
        start, stop = (float(end) * scale - aligned / 2 for end in (start, stop))
        size = (stop - start if aligned else max(stop - start, 1)) / count
        samples = ratio if ratio > 0 else math.ceil(size)
        return [start + size * (index + (k + 0.5) / samples) for k in range(samples)]

    out = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    for (r, (image, x1, y1, x2, y2)), i, j in product(enumerate(rois), *map(range, bins)):
        points = product(places(y1, y2, bins[0], i), places(x1, x2, bins[1], j))
        if values := [pixel(x[int(image)], *point) for point in points]:
            out[r, :, i, j] = (np.max if mode == "max" else np.mean)(values, 0)
    return out


def roi_pool(x, rois, bins, scale):
    def span(first, last, count, index):
        first, last = (int(end * scale + math.copysign(0.5, end)) for end in (first, last))
        size = max(last - first + 1, 1)
        return slice(
            max(first + index * size // count, 0), max(first - (index + 1) * -size // count, 0)
        )

    out = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    for (r, (image, x1, y1, x2, y2)), i, j in product(enumerate(rois), *map(range, bins)):
        if (pixels := x[int(image), :, span(y1, y2, bins[0], i), span(x1, x2, bins[1], j)]).size:
            out[r, :, i, j] = pixels.max((1, 2))
    return out


def multibox(logits, offsets, anchors, clip=False, threshold=0, variances=1, keeps_first=True):
    moves = offsets.reshape(len(offsets), -1, 4) * np.array(variances, offsets.dtype)
    sizes = anchors[..., 2:] - anchors[..., :2]
    centres = anchors[..., :2] + sizes * (0.5 + moves[..., :2])
    halves = sizes * np.exp(moves[..., 2:]) / 2
    boxes = np.concatenate([(centres - halves)[..., ::-1], (centres + halves)[..., ::-1]], 2)
    scores = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    scores *= scores >= threshold
    scores[:, 0] *= keeps_first
    return boxes.clip(0, 1) if clip else boxes, scores


def overlap(a, b):
    a, b = ([*np.minimum(x[:2], x[2:]), *np.maximum(x[:2], x[2:])] for x in (a, b))
    shared = math.prod(max(min(a[k + 2], b[k + 2]) - max(a[k], b[k]), 0) for k in (0, 1))
    return shared and shared / (sum((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)) - shared)


def greedy(scores, least, clash):
    kept = []
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        if scores[i] > least and not any(clash(i, j) for j in kept):
            kept.append(i)
    return kept


def all_classes(boxes, scores, most, most_overlap, least):
    rows = []
    for b, c in np.ndindex(scores.shape[:2]):
        kept = greedy(
            scores[b, c], least, lambda i, j, b=b: overlap(*boxes[b, [i, j]]) > most_overlap
        )
        rows += [(b, c, i) for i in kept[:most]]
    return np.array(rows, "int64").reshape(-1, 3), np.int64([len(rows)])


def valid_counts(data, least):
    rows, places = np.full_like(data, -1), np.full(data.shape[:2], -1, "int32")
    for b, image in enumerate(data):
        valid = [i for i, row in enumerate(image) if row[0] >= 0 and row[1] > least]
        rows[b, : len(valid)], places[b, : len(valid)] = image[valid], valid
    return np.int32((places >= 0).sum(1)), rows, places


def suppression(data, counts, indices, most_overlap=0.5):
    found = np.full_like(indices, -1)
    for b, rows in enumerate(data):

        def clash(i, j, rows=rows):
            return rows[i, 0] == rows[j, 0] and overlap(rows[i, 2:], rows[j, 2:]) >= most_overlap

        kept = greedy(rows[: counts[b], 1], 0, clash)
        found[b, : len(kept)] = indices[b, kept]
    return found, np.int32((found >= 0).sum(1, keepdims=True))
