"""Drawing boxes, and cropping around them. A box is top, left, bottom and right, out of 1."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import FLOATS, INDICES, INTEGERS, float32
from thalweg._core.errors import invalid
from thalweg._core.registry import host, raw
from thalweg._core.sizes import UNKNOWN, Dims, less
from thalweg._core.tensor import Array, Tensor
from thalweg._ops.arguments import checked_dims
from thalweg._ops.image.batches import batch_dims

PALETTE = [
    [1, 1, 0, 1],
    [0, 0, 1, 1],
    [1, 0, 0, 1],
    [0, 1, 0, 1],
    [0.5, 0, 0.5, 1],
    [0.5, 0.5, 0, 1],
    [0.5, 0, 0, 1],
    [0, 0, 0.5, 1],
    [0, 1, 1, 1],
    [1, 0, 1, 1],
]


@host("DrawBoundingBoxesV2", own={"boxes": {float32}, "colors": {float32}}, types=FLOATS)
def draw_boxes(images: Tensor, boxes: Tensor, colors: Tensor) -> Tensor:
    """Draws outlines of one pixel, and goes round the colours."""
    _, height, width, channels = _canvas_shape(images, boxes, colors)
    canvases, palette = np.array(images), np.asarray(colors)[:, :channels]
    if not len(palette):
        raise invalid("`colors` needs at least one colour.")
    scaled = np.asarray(boxes) * np.array([height - 1, width - 1] * 2, np.float32)
    corners = np.nan_to_num(scaled, nan=-1).clip(-1, max(height, width)).astype(int)
    for canvas, own_boxes in zip(canvases, corners, strict=True):
        for number, (top, left, bottom, right) in enumerate(own_boxes):
            if top > bottom or left > right:
                continue
            rows = [row for row in (top, bottom) if 0 <= row < height]
            columns = [column for column in (left, right) if 0 <= column < width]
            canvas[rows, max(left, 0) : right + 1] = palette[number % len(palette)]
            canvas[max(top, 0) : bottom + 1, columns] = palette[number % len(palette)]
    return convert(canvases)


@draw_boxes.shape
def _canvas_shape(images: Tensor, boxes: Tensor, colors: Tensor) -> Dims:
    shape = batch_dims(images)
    checked_dims(boxes, "boxes", (shape[0], UNKNOWN, 4))
    _, entries = checked_dims(colors, "colors", (UNKNOWN, UNKNOWN))
    if shape[3] not in (1, 3, 4, UNKNOWN) or less(entries, shape[3]):
        raise invalid(
            f"the images need 1, 3 or 4 channels and the colours as many, not {shape[3]} and "
            f"{entries}."
        )
    return shape


draw_boxes.without_gradient()


def _random_words(seed: Tensor, count: int) -> Iterator[int]:
    blocks = raw._RandomBits(*raw.StatelessRandomGetKeyCounter(seed), blocks=count)
    return iter(np.asarray(blocks).ravel().tolist())


def _random_crop(
    height: int, width: int, areas: Array, ratios: Array, words: Iterator[int]
) -> tuple[int, int, int, int] | None:
    """A crop in pixels, or None. It uses at most four words, in TensorFlow's order."""
    ratio = np.float32((next(words) & 0x7FFFFF) / 2**23) * (ratios[1] - ratios[0]) + ratios[0]

    def area(rows: int) -> int:
        return rows * round(rows * ratio)

    fewest, most = (round(math.sqrt(bound / ratio)) for bound in areas)
    if round(most * ratio) > width:
        most = int((width + 0.5 - 1e-7) / float(ratio))
        most -= round(most * ratio) > width
    most = min(most, height)
    rows = fewest + next(words) % (most - fewest + 1) if fewest < most else most
    rows += int(area(rows) < areas[0])
    rows -= int(area(rows) > areas[1])
    columns = round(rows * ratio)
    if not (areas[0] <= area(rows) <= areas[1] and 0 < rows <= height and 0 < columns <= width):
        return None
    top = next(words) % (height - rows) if rows < height else 0
    left = next(words) % (width - columns) if columns < width else 0
    return top, left, top + rows, left + columns


def _covers_one(crop: Sequence[int], objects: Array, least_part: Any) -> bool:
    sides = np.minimum(objects[:, 2:], crop[2:]) - np.maximum(objects[:, :2], crop[:2])
    areas = (objects[:, 2:] - objects[:, :2]).prod(1)
    parts = np.maximum(sides, 0).prod(1)[areas > 0] / areas[areas > 0]
    return bool((parts.astype(np.float32) >= least_part).any())


def _checked_range(name: str, bounds: Sequence[float], most: float) -> Array:
    if len(bounds) != 2 or not all(0 < bound <= most for bound in bounds):
        raise invalid(f"`{name}` must be two numbers in (0, {most}], but is {list(bounds)}.")
    return np.array(bounds, np.float32)


@host(
    "StatelessSampleDistortedBoundingBox",
    own={"bounding_boxes": {float32}, "min_object_covered": {float32}, "seed": INDICES},
    types=INTEGERS,
    returns=(None, None, float32),
)
def sample_box(
    image_size: Tensor,
    bounding_boxes: Tensor,
    min_object_covered: Tensor,
    seed: Tensor,
    *,
    aspect_ratio_range: Sequence[float] = (0.75, 1.33),
    area_range: Sequence[float] = (0.05, 1.0),
    max_attempts: int = 100,
    use_image_if_no_bounding_boxes: bool = False,
) -> list[Tensor]:
    """The begin and size of a slice, and its box. It is the whole image if every attempt fails."""
    _sampled_shapes(image_size, bounding_boxes, min_object_covered, seed)
    height, width, _ = np.asarray(image_size).tolist()
    boxes, least_part = np.asarray(bounding_boxes).reshape(-1, 4), np.asarray(min_object_covered)
    if min(height, width, max_attempts) < 1 or not least_part >= 0:
        raise invalid(
            f"the image's size, {height} by {width}, and `max_attempts` must be positive, and "
            "`min_object_covered` must not be negative."
        )
    if not ((boxes >= 0) & (boxes <= 1)).all():
        raise invalid("all coordinates in `bounding_boxes` must be in [0, 1].")
    if not len(boxes) and not use_image_if_no_bounding_boxes:
        raise invalid("there are no boxes. Pass one, or use_image_if_no_bounding_boxes=True.")
    whole = np.array([height, width] * 2, np.float32)
    objects = ((boxes if len(boxes) else np.array([[0, 0, 1, 1]], np.float32)) * whole).astype(int)
    ratios = _checked_range("aspect_ratio_range", aspect_ratio_range, 2**31)
    areas = _checked_range("area_range", area_range, 1) * width * height
    words = _random_words(seed, max_attempts)
    attempts = (_random_crop(height, width, areas, ratios, words) for _ in range(max_attempts))
    fitting = (crop for crop in attempts if crop and _covers_one(crop, objects, least_part))
    top, left, bottom, right = crop = next(fitting, (0, 0, height, width))
    return [
        convert([top, left, 0], image_size.dtype),
        convert([bottom - top, right - left, -1], image_size.dtype),
        convert(np.array([[crop]], np.float32) / whole),
    ]


@sample_box.shape
def _sampled_shapes(
    image_size: Tensor, boxes: Tensor, least_part: Tensor, seed: Tensor, **_: Any
) -> list[Dims]:
    checked_dims(image_size, "image_size", (3,))
    checked_dims(boxes, "bounding_boxes", (UNKNOWN, UNKNOWN, 4))
    checked_dims(least_part, "min_object_covered", ())
    checked_dims(seed, "seed", (2,))
    return [(3,), (3,), (1, 1, 4)]


sample_box.without_gradient()
