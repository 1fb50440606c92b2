"""Hue, saturation and contrast."""

from __future__ import annotations

from typing import Any

from thalweg._core.dtypes import FLOATS, float32
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import Dims, differ, show
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.arguments import checked_dims
from thalweg._ops.casting import cast, widen


def _colour_shape(images: Tensor, *amounts: Tensor) -> Dims:
    if not rank(images) or differ(dims(images)[-1], 3):
        raise invalid(f"expected 3 channels, but the shape is {show(dims(images))}.")
    return (*dims(images)[:-1], 3)


def _channels(images: Tensor) -> list[Tensor]:
    _colour_shape(images)
    return list(raw.Unpack(widen(images), num=3, axis=-1))


def _hue_and_bounds(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The hue as a part of a turn, and the least and the greatest channel."""
    red, green, blue = _channels(images)
    low = raw.Minimum(raw.Minimum(red, green), blue)
    high = raw.Maximum(raw.Maximum(red, green), blue)
    is_red, is_green = raw.Equal(red, high), raw.Equal(green, high)
    nearest = raw.SelectV2(is_red, 0, raw.SelectV2(is_green, 2 / 6, raw.ZerosLike(red) + 4 / 6))
    lean = raw.SelectV2(is_red, green - blue, raw.SelectV2(is_green, blue - red, red - green))
    hue = nearest + raw.DivNoNan(lean, 6 * (high - low))
    return raw.SelectV2(hue < 0, hue + 1, hue), low, high


def _pure_colour(hue: Tensor) -> list[Tensor]:
    """Red, green and blue at full saturation and value."""
    sixths = 6 * hue
    ramps = abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)
    return [raw.Minimum(raw.Maximum(ramp, 0), 1) for ramp in ramps]


def _joined(channels: list[Tensor], like: Tensor) -> Tensor:
    return cast(raw.Pack(channels, axis=-1), like.dtype)


def _saturation(low: Tensor, high: Tensor) -> Tensor:
    return raw.SelectV2(high > 0, raw.DivNoNan(high - low, high), 0)


def _rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> list[Tensor]:
    return [(1 - saturation + saturation * pure) * value for pure in _pure_colour(hue)]


def _amount(value: Tensor, name: str, like: Tensor) -> Any:
    checked_dims(value, name, ())
    return cast(value, like.dtype)


@composite("RGBToHSV", types=FLOATS)
def rgb_to_hsv(images: Tensor) -> Tensor:
    hue, low, high = _hue_and_bounds(images)
    return _joined([hue, _saturation(low, high), high], images)


@composite("HSVToRGB", types=FLOATS)
def hsv_to_rgb(images: Tensor) -> Tensor:
    return _joined(_rgb(*_channels(images)), images)


@composite("AdjustHue", own={"delta": {float32}}, types=FLOATS)
def adjust_hue(images: Tensor, delta: Tensor) -> Tensor:
    hue, low, high = _hue_and_bounds(images)
    turned = _pure_colour((hue + _amount(delta, "delta", hue)) % 1)
    # The greatest channel is taken as it is, so that rounding cannot lower it.
    channels = [raw.SelectV2(pure < 1, low + (high - low) * pure, high) for pure in turned]
    return _joined(channels, images)


@composite("AdjustSaturation", own={"scale": {float32}}, types=FLOATS)
def adjust_saturation(images: Tensor, scale: Tensor) -> Tensor:
    hue, low, high = _hue_and_bounds(images)
    saturation = _saturation(low, high) * _amount(scale, "scale", hue)
    return _joined(_rgb(hue, raw.Minimum(raw.Maximum(saturation, 0), 1), high), images)


for _op in (rgb_to_hsv, hsv_to_rgb, adjust_hue, adjust_saturation):
    _op.shape(_colour_shape)


@composite("AdjustContrastv2", own={"contrast_factor": {float32}}, types=FLOATS)
def adjust_contrast(images: Tensor, contrast_factor: Tensor) -> Tensor:
    if rank(images) < 3:
        raise invalid(f"an image has 3 dimensions, but the shape is {show(dims(images))}.")
    values = widen(images)
    mean = raw.Mean(values, (-3, -2), keep_dims=True)
    factor = _amount(contrast_factor, "contrast_factor", values)
    return cast((values - mean) * factor + mean, images.dtype)
