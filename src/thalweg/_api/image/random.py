"""Random changes to images. Each stateful function has a stateless twin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from thalweg._api.exports import export, export_function
from thalweg._api.image import colour
from thalweg._api.image.arguments import as_float, as_images, expect
from thalweg._api.image.codecs import adjust_jpeg_quality
from thalweg._api.random import stateless_uniform, uniform
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, int32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.arguments import with_rank

# Takes the arguments of `tf.random.uniform`, by keyword after the shape.
Uniform = Callable[..., Tensor]


def _twins(name: str) -> Callable[[Callable[[Uniform], Any]], None]:
    """Exports what a factory makes of each of the two sources of uniform numbers."""

    def register(factory: Callable[[Uniform], Any]) -> None:
        export_function(factory(uniform), f"image.random_{name}")
        export_function(factory(stateless_uniform), f"image.stateless_random_{name}")

    return register


def _flip(draw: Uniform, axis: int) -> Any:
    def function(image: Any, seed: Any = None) -> Tensor:
        """Flips each image with a probability of one half."""
        images = as_images(image)
        shape = raw.Shape(images)[:-3]
        numbers = raw.Reshape(draw(shape, seed=seed), raw.ConcatV2([shape, [1, 1, 1]], 0))
        # For the same seed, TensorFlow chooses one way for an image and the other in a batch.
        is_flipped = raw.SelectV2(raw.Equal(raw.Rank(images), 3), numbers < 0.5, numbers > 0.5)
        result: Tensor = raw.SelectV2(is_flipped, raw.ReverseV2(images, [axis]), images)
        result.set_shape(images.shape)
        return result

    return function


_twins("flip_left_right")(lambda draw: _flip(draw, -2))
_twins("flip_up_down")(lambda draw: _flip(draw, -3))


def _by_delta(draw: Uniform, adjust: Callable[..., Tensor], most: float) -> Any:
    def function(image: Any, max_delta: Any, seed: Any = None) -> Tensor:
        expect((max_delta >= 0) & (max_delta <= most), f"max_delta must be in [0, {most}].")
        return adjust(image, draw([], minval=-max_delta, maxval=max_delta, seed=seed))

    return function


def _by_factor(draw: Uniform, adjust: Callable[..., Tensor]) -> Any:
    def function(image: Any, lower: Any, upper: Any, seed: Any = None) -> Tensor:
        expect((lower >= 0) & (lower < upper), "lower must be at least 0, and below upper.")
        return adjust(image, draw([], minval=lower, maxval=upper, seed=seed))

    return function


_twins("brightness")(lambda draw: _by_delta(draw, colour.adjust_brightness, float("inf")))
_twins("hue")(lambda draw: _by_delta(draw, colour.adjust_hue, 0.5))
_twins("contrast")(lambda draw: _by_factor(draw, colour.adjust_contrast))
_twins("saturation")(lambda draw: _by_factor(draw, colour.adjust_saturation))


@_twins("jpeg_quality")
def _jpeg_quality(draw: Uniform) -> Any:
    def function(
        image: Any, min_jpeg_quality: int, max_jpeg_quality: int, seed: Any = None
    ) -> Tensor:
        if not 0 <= min_jpeg_quality < max_jpeg_quality <= 100:
            raise ValueError("Need 0 <= min_jpeg_quality < max_jpeg_quality <= 100.")
        quality = draw([], minval=min_jpeg_quality, maxval=max_jpeg_quality, dtype=int32, seed=seed)
        return adjust_jpeg_quality(image, quality)

    return function


@_twins("crop")
def _crop(draw: Uniform) -> Any:
    def function(value: Any, size: Any, seed: Any = None, name: Any = None) -> Tensor:
        """A slice of this `size`, which has an entry for every axis, at a random place."""
        x, sizes = convert(value), convert(size, int32)
        shape = raw.Shape(x)
        raw.Assert(shape >= sizes, ["Need value.shape >= size, got", shape, sizes], summarize=-1)
        numbers = draw(raw.Shape(sizes), maxval=int32.max, dtype=int32, seed=seed)
        begin = numbers % raw.Maximum(shape - sizes + 1, 1)
        return raw.Slice(
            x if sizes.shape[0] is None else with_rank(x, sizes.shape[0]), begin, sizes
        )

    return function


class SampledBox(NamedTuple):
    begin: Tensor
    size: Tensor
    bboxes: Tensor


@export("image.stateless_sample_distorted_bounding_box")
def stateless_sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: Any = None,
) -> Any:
    """The `begin` and `size` of a random slice that covers enough of one box, and its `bboxes`."""
    given = {
        "aspect_ratio_range": None if aspect_ratio_range is None else tuple(aspect_ratio_range),
        "area_range": None if area_range is None else tuple(area_range),
        "max_attempts": max_attempts,
        "use_image_if_no_bounding_boxes": use_image_if_no_bounding_boxes,
    }
    attrs = {key: value for key, value in given.items() if value is not None}
    boxes, least_part = convert(bounding_boxes, float32), as_float(min_object_covered)
    return SampledBox(
        *raw.StatelessSampleDistortedBoundingBox(image_size, boxes, least_part, seed, **attrs)
    )


@export("image.sample_distorted_bounding_box")
def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: int = 0,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: Any = None,
) -> Any:
    drawn = uniform([2], maxval=int32.max, dtype=int32, seed=seed or None)
    return stateless_sample_distorted_bounding_box(
        image_size,
        bounding_boxes,
        drawn,
        min_object_covered,
        aspect_ratio_range,
        area_range,
        max_attempts,
        use_image_if_no_bounding_boxes,
    )
