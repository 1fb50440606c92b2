"""Resizing, sampling and colour."""

from __future__ import annotations

from functools import partial
from typing import Any

import thalweg as tf
from thalweg._conformance.case import SINGLE, SOME_FLOATS, Row, Table
from thalweg._conformance.inputs import FEW, fixed, indices, values
from thalweg._core.registry import raw

_IMAGES = values(2, 13, 11, 3, low=0, high=1)
_SIZES = {"up": (29, 33), "down": (5, 7)}
_METHODS = "area bicubic bilinear gaussian lanczos3 lanczos5 mitchellcubic nearest".split()
# No sample lands so near the edge of a pixel that rounding could choose another.
_TRANSFORMS = fixed([[0.875, 0.25, -1.0625, -0.125, 1.125, 0.6875, 0, 0]])


def _resized(size: tuple[int, int], method: str, **options: Any) -> Any:
    return partial(tf.image.resize, size=size, method=method, **options)


def _row(function: Any, *inputs: Any, **options: Any) -> Row:
    # A coordinate's rounding error is multiplied by the slope between two pixels.
    return Row(function, *inputs, slack=4, **options)


def _projected(interpolation: str, fill_mode: str) -> Row:
    attrs = {"interpolation": interpolation, "fill_mode": fill_mode}
    return _row(
        lambda x, t: raw.ImageProjectiveTransformV3(x, t, [15, 9], 0.5, **attrs),
        _IMAGES,
        _TRANSFORMS,
    )


def _crops(images: Any, boxes: Any, which: Any) -> Any:
    return tf.image.crop_and_resize(images, boxes, which, [5, 7])


TABLE: Table = {
    **{
        f"resize.{method}.{label}": _row(_resized(size, method), _IMAGES, gradient=method != "area")
        for method in _METHODS
        for label, size in _SIZES.items()
    },
    **{
        f"resize.{method}.types": _row(
            _resized((17, 7), method),
            values(2, 13, 11, 3, low=0, high=255),
            types=SOME_FLOATS - SINGLE | {tf.uint8},
        )
        for method in ("bilinear", "nearest")
    },
    "resize.antialias": _row(_resized((5, 7), "bilinear", antialias=True), _IMAGES),
    "resize.one_pixel": _row(_resized((3, 1), "bilinear"), values(1, 1, 1, 1)),
    "resize.unknown": _row(_resized((9, 9), "bilinear"), values(FEW, (5, 14), (13, 6), 3)),
    "resize.align_corners": _row(
        lambda x: raw.ResizeBilinear(x, [7, 21], align_corners=True), _IMAGES
    ),
    "ImageProjectiveTransformV3.bilinear": _projected("BILINEAR", "CONSTANT"),
    "ImageProjectiveTransformV3.reflect": _projected("BILINEAR", "REFLECT"),
    "ImageProjectiveTransformV3.nearest": _projected("NEAREST", "WRAP"),
    "ImageProjectiveTransformV2": _row(
        lambda x, t: raw.ImageProjectiveTransformV2(x, t, [15, 9], interpolation="BILINEAR"),
        _IMAGES,
        _TRANSFORMS,
    ),
    "CropAndResize": _row(_crops, _IMAGES, values(7, 4, low=-0.1, high=1.1), indices(7, below=2)),
    "ExtractGlimpseV2": _row(
        lambda x, at: tf.image.extract_glimpse(x, [5, 4], at, noise="zero"),
        _IMAGES,
        values(2, 2, low=-1, high=1),
        gradient=False,
    ),
    "RGBToHSV": _row(tf.image.rgb_to_hsv, _IMAGES),
    "HSVToRGB": _row(tf.image.hsv_to_rgb, _IMAGES, gradient=False),
    "AdjustHue": _row(lambda x: tf.image.adjust_hue(x, 0.3), _IMAGES, gradient=False),
    "AdjustSaturation": _row(lambda x: tf.image.adjust_saturation(x, 1.7), _IMAGES, gradient=False),
    "AdjustContrastv2": _row(lambda x: tf.image.adjust_contrast(x, 1.7), _IMAGES, gradient=False),
}
