"""Resizing images and parts of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._api.exports import export, export_function
from thalweg._api.image.arguments import (
    as_float,
    as_images,
    as_ranked_images,
    as_size,
    expect,
    height_and_width,
    on_batch,
)
from thalweg._api.image.geometry import pad_to_bounding_box
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, int32
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast


@export("image.ResizeMethod")
class ResizeMethod:
    BILINEAR = "bilinear"
    NEAREST_NEIGHBOR = "nearest"
    BICUBIC = "bicubic"
    AREA = "area"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


_OPS = {
    "bilinear": "ResizeBilinear",
    "nearest": "ResizeNearestNeighbor",
    "bicubic": "ResizeBicubic",
    "area": "ResizeArea",
}
_ANTIALIASING_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}
_METHODS = (*_OPS, "lanczos3", "lanczos5", "gaussian", "mitchellcubic")


def _target(size: Any) -> Tensor:
    try:
        target = convert(size.as_list() if isinstance(size, TensorShape) else size, int32)
    except (TypeError, ValueError):
        raise ValueError(f"`size` must be a 1-D int32 tensor, but is {size!r}.") from None
    if not target.shape.is_compatible_with([2]):
        raise ValueError(f"`size` must hold a height and a width, but has shape {target.shape}.")
    return target


def _extent(images: Tensor) -> Tensor:
    return as_float(list(height_and_width(images)))


def resized(
    resizer: Callable[[Tensor, Tensor], Tensor], images: Any, size: Any, preserve_aspect_ratio: bool
) -> Tensor:
    images, target = as_images(images), _target(size)
    if images.ndim is None:
        raise ValueError(
            "'images' contains no shape. Use tf.ensure_shape, or pass expand_animations=False to "
            "tf.io.decode_image."
        )
    if preserve_aspect_ratio:
        scale = raw.Min(cast(target, float32) / _extent(images), 0)
        target = cast(raw.Round(scale * _extent(images)), int32)
    return on_batch(lambda batch: resizer(batch, target), images)


@export("image.resize")
def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: Any = None,
) -> Tensor:
    """Resizes to `size`, a height and a width. The result is float32, except for "nearest".

    >>> tf.image.resize([[[0], [8]]], [1, 4])[0, :, 0].numpy().tolist()
    [0.0, 2.0, 6.0, 8.0]
    """
    if method not in _METHODS:
        raise ValueError(f"`method` must be one of {_METHODS}, but is {method!r}.")
    kernel = _ANTIALIASING_KERNELS.get(method, method) if antialias else method

    def resizer(batch: Tensor, target: Tensor) -> Tensor:
        if kernel == "area":
            return raw.ResizeArea(batch, target)
        if kernel in _OPS:
            return getattr(raw, _OPS[kernel])(batch, target, half_pixel_centers=True)
        scale = cast(target, float32) / _extent(batch)
        return raw.ScaleAndTranslate(
            batch, target, scale, [0.0, 0.0], kernel_type=kernel, antialias=bool(antialias)
        )

    return resized(resizer, images, size, preserve_aspect_ratio)


@export("image.resize_with_pad")
def resize_with_pad(
    image: Any,
    target_height: Any,
    target_width: Any,
    method: str = "bilinear",
    antialias: bool = False,
) -> Tensor:
    """Resizes without distortion, and centres the result on zeros."""
    images, target = as_ranked_images(image), [as_size(target_height), as_size(target_width)]
    expect(convert(target) > 0, "target_height and target_width must be > 0.")
    fitted = _extent(images) / raw.Max(_extent(images) / as_float(target), 0)
    margins = raw.Maximum(cast(raw.Floor((as_float(target) - fitted) / 2), int32), 0)
    inner = resize(images, cast(raw.Floor(fitted), int32), method, antialias=antialias)
    return pad_to_bounding_box(inner, *margins, *target)


@export("image.crop_and_resize")
def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: Any = None,
) -> Tensor:
    return raw.CropAndResize(
        image,
        convert(boxes, float32),
        convert(box_indices, int32),
        _target(crop_size),
        method=method,
        extrapolation_value=float(extrapolation_value),
    )


@export("image.extract_glimpse")
def extract_glimpse(
    input: Any,
    size: Any,
    offsets: Any,
    centered: bool = True,
    normalized: bool = True,
    noise: str = "uniform",
    name: Any = None,
) -> Tensor:
    return raw.ExtractGlimpseV2(
        convert(input, float32),
        _target(size),
        convert(offsets, float32),
        centered=centered,
        normalized=normalized,
        noise=noise,
    )


@export("compat.v1.image.ResizeMethod")
class LegacyResizeMethod:
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = range(4)


@export("compat.v1.image.resize", "compat.v1.image.resize_images")
def legacy_resize(
    images: Any,
    size: Any,
    method: Any = 0,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: Any = None,
) -> Tensor:
    """Version 1 takes a pixel's coordinate to be its corner, not its centre."""
    op_name = (_OPS | dict(enumerate(_OPS.values()))).get(method)
    if op_name is None:
        raise ValueError(f"`method` must be one of {tuple(_OPS)} or its number, not {method!r}.")

    def resizer(batch: Tensor, target: Tensor) -> Tensor:
        if target._value is not None and batch.shape[1:3].as_list() == target._value.tolist():
            return batch
        return getattr(raw, op_name)(batch, target, align_corners=align_corners)

    return resized(resizer, images, size, preserve_aspect_ratio)


def _legacy_resizer(op_name: str) -> Any:
    def function(
        images: Any,
        size: Any,
        align_corners: bool = False,
        name: Any = None,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        centres = {"half_pixel_centers": True} if half_pixel_centers else {}
        return getattr(raw, op_name)(images, size, align_corners=align_corners, **centres)

    return function


for _method, _op_name in _OPS.items():
    _suffix = "nearest_neighbor" if _method == "nearest" else _method
    export_function(_legacy_resizer(_op_name), f"compat.v1.image.resize_{_suffix}")
