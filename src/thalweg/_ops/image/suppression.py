"""Non-maximum suppression: keeps the best boxes, and drops those that overlap them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import FLOATS, float32, int32
from thalweg._core.errors import invalid
from thalweg._core.registry import host, known
from thalweg._core.sizes import UNKNOWN, Dim, Dims, differ, less, smaller
from thalweg._core.tensor import Array, Tensor
from thalweg._ops.arguments import checked_dims

# The overlaps of one box with several others, all given by their indices.
Overlap = Callable[[int, Array], Array]
_LIMITS = dict.fromkeys(("iou_threshold", "overlap_threshold", "score_threshold"), FLOATS)
_SETTINGS: dict[str, Any] = {"own": _LIMITS | {"soft_nms_sigma": FLOATS}, "types": FLOATS}


def intersection_over_union(boxes: Array) -> Overlap:
    """A box is any two opposite corners. One without area overlaps nothing."""
    corners = boxes.astype(np.float32).reshape(-1, 2, 2)
    low, high = corners.min(1), corners.max(1)
    areas = (high - low).prod(1)

    def overlap(box: int, others: Array) -> Array:
        sides = np.minimum(high[box], high[others]) - np.maximum(low[box], low[others])
        shared = np.maximum(sides, 0).prod(1)
        return np.where(shared > 0, shared / (areas[box] + areas[others] - shared), 0)

    return overlap


@np.errstate(all="ignore")
def select(
    overlap: Overlap, scores: Array, most: int, limit: Any, least_score: Any, sigma: Any = 0
) -> tuple[Array, Array]:
    """The chosen indices and scores. With `sigma`, overlap lowers a score, whatever `limit` is."""
    scores = scores.astype(np.float32)
    left = np.flatnonzero(scores > least_score)
    chosen: list[int] = []
    while len(left) and len(chosen) < most:
        chosen.append(left[scores[left].argmax()])
        left = left[left != chosen[-1]]
        overlaps = overlap(chosen[-1], left)
        if sigma > 0:
            scores[left] *= np.exp(-0.5 / sigma * overlaps * overlaps)
            left = left[scores[left] > least_score]
        else:
            left = left[~(overlaps > limit)]
    return np.array(chosen, np.int32), scores[chosen]


def _number(tensor: Tensor, name: str, least: float = -np.inf, most: float = np.inf) -> Any:
    checked_dims(tensor, name, ())
    value = np.float32(np.asarray(tensor))
    if not least <= value <= most:
        raise invalid(f"`{name}` must be in [{least}, {most}], but is {value}.")
    return value


def _count(value: Any, name: str, least: int = 0) -> Dim:
    if isinstance(value, tuple) or less(value, least):
        raise invalid(f"`{name}` must be one number of at least {least}, but is {value}.")
    return value


def _selection_length(boxes: Tensor, scores: Tensor, most: Any, is_padded: bool = False) -> Dims:
    checked_dims(scores, "scores", checked_dims(boxes, "boxes", (UNKNOWN, 4))[:1])
    _count(most, "max_output_size")
    return (most if is_padded else UNKNOWN,)


def _suppress(
    boxes: Tensor, scores: Tensor, most: int, limit: Tensor, least_score: Tensor, sigma: Any = 0
) -> tuple[Array, Array]:
    _selection_length(boxes, scores, most)
    limits = _number(limit, "iou_threshold", 0, 1), _number(least_score, "score_threshold")
    overlap = intersection_over_union(np.asarray(boxes))
    return select(overlap, np.asarray(scores), most, *limits, sigma)


def _padded(values: Array, length: int, is_padded: bool) -> Array:
    return np.pad(values, (0, length - len(values))) if is_padded else values


@host("NonMaxSuppressionV3", static=("max_output_size",), returns=int32, **_SETTINGS)
def suppress(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: int,
    iou_threshold: Tensor,
    score_threshold: Tensor,
) -> Tensor:
    return convert(_suppress(boxes, scores, max_output_size, iou_threshold, score_threshold)[0])


suppress.shape(lambda boxes, scores, most, *limits: _selection_length(boxes, scores, most))


@host("NonMaxSuppressionV4", static=("max_output_size",), returns=(int32, int32), **_SETTINGS)
def suppress_and_count(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: int,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Tensor]:
    chosen, _ = _suppress(boxes, scores, max_output_size, iou_threshold, score_threshold)
    return [convert(_padded(chosen, max_output_size, pad_to_max_output_size)), convert(len(chosen))]


@suppress_and_count.shape
def _counted_shapes(*inputs: Any, pad_to_max_output_size: bool) -> list[Dims]:
    boxes, scores, most, *_ = inputs
    return [_selection_length(boxes, scores, most, pad_to_max_output_size), ()]


@host("NonMaxSuppressionV5", static=("max_output_size",), returns=(int32, None, int32), **_SETTINGS)
def suppress_softly(
    boxes: Tensor,
    scores: Tensor,
    max_output_size: int,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    soft_nms_sigma: Tensor,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Tensor]:
    sigma = _number(soft_nms_sigma, "soft_nms_sigma", 0)
    found = _suppress(boxes, scores, max_output_size, iou_threshold, score_threshold, sigma)
    chosen, lowered = (_padded(x, max_output_size, pad_to_max_output_size) for x in found)
    return [convert(chosen), convert(lowered, scores.dtype), convert(len(found[0]))]


@suppress_softly.shape
def _scored_shapes(*inputs: Any, **attrs: bool) -> list[Dims]:
    length, count = _counted_shapes(*inputs, **attrs)
    return [length, length, count]


@host("NonMaxSuppressionWithOverlaps", static=("max_output_size",), returns=int32, **_SETTINGS)
def suppress_by_table(
    overlaps: Tensor,
    scores: Tensor,
    max_output_size: int,
    overlap_threshold: Tensor,
    score_threshold: Tensor,
) -> Tensor:
    _table_selection_length(overlaps, scores, max_output_size)
    table = np.asarray(overlaps)
    chosen, _ = select(
        lambda box, others: table[others, box],
        np.asarray(scores),
        max_output_size,
        _number(overlap_threshold, "overlap_threshold"),
        _number(score_threshold, "score_threshold"),
    )
    return convert(chosen)


@suppress_by_table.shape
def _table_selection_length(overlaps: Tensor, scores: Tensor, most: Any, *limits: Tensor) -> Dims:
    checked_dims(overlaps, "overlaps", checked_dims(scores, "scores", (UNKNOWN,)) * 2)
    _count(most, "max_output_size")
    return (UNKNOWN,)


@host(
    "CombinedNonMaxSuppression",
    own=_LIMITS | dict.fromkeys(("max_output_size_per_class", "max_total_size"), (int32,)),
    types={float32},
    returns=(float32, float32, float32, int32),
)
def suppress_each_class(
    boxes: Tensor,
    scores: Tensor,
    max_output_size_per_class: Tensor,
    max_total_size: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Tensor]:
    """For each image, the best boxes of all classes, their scores and classes, and how many."""
    shapes = _detection_shapes(
        boxes, scores, max_output_size_per_class, max_total_size, pad_per_class=pad_per_class
    )
    limits = (
        _number(iou_threshold, "iou_threshold", 0, 1),
        _number(score_threshold, "score_threshold"),
    )
    most = known(max_output_size_per_class)
    all_scores = np.asarray(scores)
    all_boxes = np.broadcast_to(np.asarray(boxes), (*all_scores.shape, 4))
    kept_boxes, kept_scores, kept_classes = (np.zeros(shape, np.float32) for shape in shapes[:3])
    totals = np.zeros(shapes[3], np.int32)
    for image, (corners, table) in enumerate(zip(all_boxes, all_scores, strict=True)):
        found: list[tuple[int, int]] = []
        for kind in range(all_scores.shape[-1]):
            overlap = intersection_over_union(corners[:, kind])
            chosen, _ = select(overlap, table[:, kind], most, *limits)
            found += [(box, kind) for box in chosen]
        best = sorted(found, key=table.__getitem__, reverse=True)[: shapes[1][-1]]
        which, kinds = np.array(best, int).reshape(-1, 2).T
        totals[image] = total = len(best)
        kept_boxes[image, :total] = corners[which, kinds]
        kept_scores[image, :total] = table[which, kinds]
        kept_classes[image, :total] = kinds
    kept_boxes = kept_boxes.clip(0, 1) if clip_boxes else kept_boxes
    return list(map(convert, (kept_boxes, kept_scores, kept_classes, totals)))


@suppress_each_class.shape
def _detection_shapes(
    boxes: Tensor, scores: Tensor, per_class: Tensor, in_all: Tensor, *limits: Tensor, **attrs: bool
) -> list[Dims]:
    batch, count, shared, _ = checked_dims(boxes, "boxes", (UNKNOWN, UNKNOWN, UNKNOWN, 4))
    batch, _, classes = checked_dims(scores, "scores", (batch, count, UNKNOWN))
    if differ(shared, 1) and differ(shared, classes):
        raise invalid(f"axis 2 of `boxes` must be 1 or the {classes} classes, but is {shared}.")
    each = _count(known(per_class, partial=True), "max_output_size_per_class", 1)
    most = _count(known(in_all, partial=True), "max_total_size", 1)
    length = smaller(most, each * classes) if attrs["pad_per_class"] else most
    return [(batch, length, 4), (batch, length), (batch, length), (batch,)]


suppress_softly.without_gradient()
suppress_each_class.without_gradient()
