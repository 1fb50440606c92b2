"""Flips, quarter turns, crops and borders."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._api.image.arguments import (
    as_images,
    as_ranked_images,
    as_size,
    expect,
    height_and_width,
)
from thalweg._core.convert import convert
from thalweg._core.dtypes import float64, int32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of
from thalweg._tracing.control_flow import choose


@export("image.flip_left_right")
def flip_left_right(image: Any) -> Tensor:
    return raw.ReverseV2(as_images(image), [-2])


@export("image.flip_up_down")
def flip_up_down(image: Any) -> Tensor:
    return raw.ReverseV2(as_images(image), [-3])


@export("image.transpose")
def transpose(image: Any, name: Any = None) -> Tensor:
    images = as_ranked_images(image)
    return raw.Transpose(images, (1, 0, 2) if images.ndim == 3 else (0, 2, 1, 3))


def _turned(images: Tensor, quarters: int) -> Tensor:
    if quarters % 2 == 0:
        return raw.ReverseV2(images, [-3, -2] if quarters else [])
    return transpose(flip_left_right(images) if quarters == 1 else flip_up_down(images))


@export("image.rot90")
def rot90(image: Any, k: Any = 1, name: Any = None) -> Tensor:
    """Turns an image `k` quarters counterclockwise."""
    images, quarters = as_ranked_images(image), as_size(k) % 4
    if isinstance(quarters, int):
        return _turned(images, quarters)
    half = choose(quarters >= 2, lambda: _turned(images, 2), lambda: images)
    return choose(raw.Equal(quarters % 2, 1), lambda: _turned(half, 1), lambda: half)


@export("image.crop_to_bounding_box")
def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    images = as_ranked_images(image)
    starts = as_size(offset_height), as_size(offset_width)
    sizes = as_size(target_height), as_size(target_width)
    for side, start, size, limit in zip(
        ("height", "width"), starts, sizes, height_and_width(images), strict=True
    ):
        expect(start >= 0, f"offset_{side} must be >= 0.")
        expect(size > 0, f"target_{side} must be > 0.")
        expect(
            start + size <= limit,
            f"{side} must be >= target + offset, for an image of shape {images.shape}.",
        )
    batch = [dim_of(images, 0)] if images.ndim == 4 else []
    return raw.Slice(images, [*[0] * len(batch), *starts, 0], [*batch, *sizes, dim_of(images, -1)])


@export("image.pad_to_bounding_box")
def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    images = as_ranked_images(image)
    starts = as_size(offset_height), as_size(offset_width)
    sizes = as_size(target_height), as_size(target_width)
    paddings = []
    for side, start, size, own in zip(
        ("height", "width"), starts, sizes, height_and_width(images), strict=True
    ):
        expect(start >= 0, f"offset_{side} must be >= 0.")
        expect(
            start + own <= size,
            f"{side} must be <= target - offset, for an image of shape {images.shape}.",
        )
        paddings.append([start, size - start - own])
    batch = [[0, 0]] * (len(images.shape) - 3)
    padded: Tensor = raw.Pad(images, [*batch, *paddings, [0, 0]])
    known_sizes = [size if isinstance(size, int) else None for size in sizes]
    padded.set_shape([*images.shape[:-3], *known_sizes, images.shape[-1]])
    return padded


@export("image.central_crop")
def central_crop(image: Any, central_fraction: Any) -> Tensor:
    images = as_ranked_images(image)
    fraction = cast(convert(central_fraction, hint=float64), float64)
    expect((fraction > 0) & (fraction <= 1), "central_fraction must be within (0, 1].")

    def margin(size: Any) -> Any:
        length = cast(convert(size), float64)
        return as_size(cast((length - length * fraction) / 2, int32))

    height, width = height_and_width(images)
    top, left = margin(height), margin(width)
    return crop_to_bounding_box(images, top, left, height - 2 * top, width - 2 * left)


@export("image.resize_with_crop_or_pad")
def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Keeps the centre of an image that is too large, and surrounds a smaller one with zeros."""
    images, target = as_ranked_images(image), [as_size(target_height), as_size(target_width)]
    own = list(height_and_width(images))
    kept = raw.Minimum(own, target)
    cropped = crop_to_bounding_box(images, *((own - kept) // 2), *kept)
    return pad_to_bounding_box(cropped, *((target - kept) // 2), *target)
