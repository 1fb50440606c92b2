"""Choosing among boxes, and drawing them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from thalweg._api.exports import export
from thalweg._api.image.arguments import as_float
from thalweg._api.loops import map_fn
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, int32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of
from thalweg._ops.image.boxes import PALETTE


def _floats(*values: Any) -> list[Tensor]:
    return list(map(as_float, values))


@export("image.non_max_suppression")
def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: Any = None,
) -> Tensor:
    """The indices of the best boxes, without those that overlap a better one by too much.

    >>> boxes = [[0, 0, 1, 1], [0, 0, 1, 0.9], [0, 2, 1, 3]]
    >>> tf.image.non_max_suppression(boxes, [0.5, 0.9, 0.1], 3).numpy().tolist()
    [1, 2]
    """
    limits = _floats(iou_threshold, score_threshold)
    return raw.NonMaxSuppressionV3(*_floats(boxes, scores), max_output_size, *limits)


@export("image.non_max_suppression_with_scores")
def non_max_suppression_with_scores(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0,
    name: Any = None,
) -> tuple[Tensor, Tensor]:
    scores = convert(scores, hint=None if hasattr(scores, "dtype") else float32)
    limits = _floats(iou_threshold, score_threshold, soft_nms_sigma)
    chosen, lowered, _ = raw.NonMaxSuppressionV5(*_floats(boxes, scores), max_output_size, *limits)
    return chosen, cast(lowered, scores.dtype)


@export("image.non_max_suppression_overlaps")
def non_max_suppression_overlaps(
    overlaps: Any,
    scores: Any,
    max_output_size: Any,
    overlap_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: Any = None,
) -> Tensor:
    limits = _floats(overlap_threshold, score_threshold)
    return raw.NonMaxSuppressionWithOverlaps(*_floats(overlaps, scores), max_output_size, *limits)


@export("image.non_max_suppression_padded")
def non_max_suppression_padded(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_to_max_output_size: bool = False,
    name: Any = None,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> tuple[Tensor, Tensor]:
    """The chosen indices and their number. Boxes of zeros are padding, and batches are allowed.

    The last three arguments are hints that only save time.
    """
    boxes, scores, limit, least = _floats(boxes, scores, iou_threshold, score_threshold)
    if not pad_to_max_output_size and boxes.ndim not in (2, None):
        raise ValueError(f"Boxes of shape {boxes.shape} need pad_to_max_output_size=True.")
    scores = raw.SelectV2(raw.Any(raw.NotEqual(boxes, 0), -1), scores, -math.inf)
    # Here an overlap that equals the threshold suppresses a box, too.
    limit = limit * (1 - 2**-24)

    def for_image(pair: Any) -> Any:
        chosen, count = raw.NonMaxSuppressionV4(
            *pair, max_output_size, limit, least, pad_to_max_output_size=pad_to_max_output_size
        )
        return chosen, count

    if boxes.ndim == 2 or not pad_to_max_output_size:
        return for_image((boxes, scores))
    batch, count = raw.Shape(scores)[:-1], dim_of(scores, -1)
    flat = [raw.Prod(batch, 0), count]
    images = raw.Reshape(boxes, [*flat, 4]), raw.Reshape(scores, flat)
    chosen, counts = map_fn(for_image, images, fn_output_signature=(int32, int32))
    shape = raw.ConcatV2([batch, [max_output_size]], 0)
    return raw.Reshape(chosen, shape), raw.Reshape(counts, batch)


class CombinedNonMaxSuppression(NamedTuple):
    nmsed_boxes: Tensor
    nmsed_scores: Tensor
    nmsed_classes: Tensor
    valid_detections: Tensor


@export("image.combined_non_max_suppression")
def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: Any = None,
) -> CombinedNonMaxSuppression:
    detections = raw.CombinedNonMaxSuppression(
        *_floats(boxes, scores),
        convert(max_output_size_per_class, int32),
        convert(max_total_size, int32),
        *_floats(iou_threshold, score_threshold),
        pad_per_class=pad_per_class,
        clip_boxes=clip_boxes,
    )
    return CombinedNonMaxSuppression(*detections)


@export("image.draw_bounding_boxes")
def draw_bounding_boxes(images: Any, boxes: Any, colors: Any, name: Any = None) -> Tensor:
    canvases = convert(images, hint=float32)
    return raw.DrawBoundingBoxesV2(canvases, *_floats(boxes, PALETTE if colors is None else colors))
