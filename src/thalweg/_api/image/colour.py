"""The range of an image's values, its colour space, and adjustments to its colours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._api.creation import saturate_cast
from thalweg._api.exports import export, export_function
from thalweg._api.image.arguments import as_float, as_images, expect
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import REALS, DType, as_dtype, float16, float32, float64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.elementwise import dim_of


@export("image.convert_image_dtype")
def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False, name: Any = None) -> Tensor:
    """Casts and rescales: floats span 0 to 1, and integers 0 to their type's greatest value.

    >>> tf.image.convert_image_dtype([0.0, 0.5, 1.0], tf.uint8).numpy().tolist()
    [0, 127, 255]
    """
    x, target = convert(image), as_dtype(dtype)
    source = x.dtype
    if not {source, target} <= REALS:
        raise AttributeError(f"Images hold floats or integers, not {source.name} to {target.name}.")
    narrow: Callable[[Tensor, DType], Tensor] = saturate_cast if saturate else cast
    if source is target or (source.is_floating and target.is_floating):
        return raw.Identity(cast(x, target))
    if target.is_floating:
        # The greatest uint16 is infinite as a float16.
        wide = float32 if target is float16 and source.size > 1 else target
        return cast(cast(x, wide) * (1 / source.max), target)
    if source.is_floating:
        # Casting a float that is out of range is undefined, so floats always saturate.
        return saturate_cast(widen(x) * (target.max + 0.5), target)
    if source.max > target.max:
        return narrow(x // ((source.max + 1) // (target.max + 1)), target)
    return narrow(x, target) * ((target.max + 1) // (source.max + 1))


def _as_floats(function: Callable[[Tensor], Tensor], image: Any) -> Tensor:
    """Applies a function of floats in [0, 1] to an image of any dtype."""
    x = convert(image)
    floats = x if x.dtype in (float16, float64) else convert_image_dtype(x, float32)
    return convert_image_dtype(function(floats), x.dtype)


@export("image.adjust_brightness")
def adjust_brightness(image: Any, delta: Any) -> Tensor:
    return _as_floats(lambda x: x + cast(convert(delta, hint=x.dtype), x.dtype), image)


@export("image.adjust_contrast")
def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    factor = as_float(contrast_factor)
    return _as_floats(lambda x: raw.AdjustContrastv2(x, factor), images)


@export("image.adjust_gamma")
def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    expect(gamma >= 0, "`gamma` must not be negative.")
    return _as_floats(lambda x: gain * x**gamma, image)


@export("image.adjust_hue")
def adjust_hue(image: Any, delta: Any, name: Any = None) -> Tensor:
    turn = as_float(delta)
    if state.context.is_eager:
        expect(abs(turn) <= 1, "delta must be in the interval [-1, 1]")
    return _as_floats(lambda x: raw.AdjustHue(x, turn), image)


@export("image.adjust_saturation")
def adjust_saturation(image: Any, saturation_factor: Any, name: Any = None) -> Tensor:
    factor = as_float(saturation_factor)
    return _as_floats(lambda x: raw.AdjustSaturation(x, factor), image)


@export("image.per_image_standardization")
def per_image_standardization(image: Any) -> Tensor:
    """Gives each image a mean of 0 and a variance of 1. A flat image becomes zeros."""
    x, axes = cast(as_images(image, most_axes=None), float32), (-3, -2, -1)
    centred = x - raw.Mean(x, axes, keep_dims=True)
    variance = raw.Mean(raw.Square(centred), axes, keep_dims=True)
    least = 1 / cast(raw.Prod(raw.Shape(x)[-3:], 0), float32)
    return centred / raw.Sqrt(raw.Maximum(variance, least))


@export("image.rgb_to_hsv")
def rgb_to_hsv(images: Any, name: Any = None) -> Tensor:
    return raw.RGBToHSV(images)


@export("image.hsv_to_rgb")
def hsv_to_rgb(images: Any, name: Any = None) -> Tensor:
    return raw.HSVToRGB(images)


def _mixed(images: Tensor, rows: Any) -> Tensor:
    """Each row gives the weights of the three channels in one channel of the result."""
    channels = [raw.ExpandDims(channel, -1) for channel in raw.Unpack(images, num=3, axis=-1)]
    weights = [convert(column, images.dtype) for column in np.transpose(rows).tolist()]
    first, second, third = (x * weight for x, weight in zip(channels, weights, strict=True))
    return first + second + third


@export("image.rgb_to_grayscale")
def rgb_to_grayscale(images: Any, name: Any = None) -> Tensor:
    return _as_floats(lambda x: _mixed(x, [[0.2989, 0.587, 0.114]]), images)


@export("image.grayscale_to_rgb")
def grayscale_to_rgb(images: Any, name: Any = None) -> Tensor:
    x = convert(images)
    if x.ndim is not None and (x.ndim < 2 or x.shape[-1] not in (1, None)):
        raise ValueError(f"A grayscale image ends in one channel, but the shape is {x.shape}.")
    expect(raw.Equal(dim_of(x, -1), 1), "A grayscale image ends in one channel.")
    rgb: Tensor = raw.ConcatV2([x, x, x], -1)
    rgb.set_shape(x.shape[:-1].concatenate([3]))
    return rgb


def _linear_conversion(rows: Any) -> Any:
    def function(images: Any) -> Tensor:
        return _mixed(convert(images), rows)

    return function


_LUMA = [0.299, 0.587, 0.114]
_FROM_RGB = {
    "yiq": [_LUMA, [0.59590059, -0.27455667, -0.32134392], [0.2115, -0.52273617, 0.31119955]],
    "yuv": [_LUMA, [-0.14714119, -0.28886916, 0.43601035], [0.61497538, -0.51496512, -0.10001026]],
}
_TO_RGB = {
    "yiq": [
        [1, 0.95598634, 0.6208248],
        [1, -0.27201283, -0.64720424],
        [1, -1.10674021, 1.70423049],
    ],
    "yuv": [[1, 0, 1.13988303], [1, -0.394642334, -0.58062185], [1, 2.03206185, 0]],
}
for _space in _FROM_RGB:
    export_function(_linear_conversion(_FROM_RGB[_space]), f"image.rgb_to_{_space}")
    export_function(_linear_conversion(_TO_RGB[_space]), f"image.{_space}_to_rgb")
