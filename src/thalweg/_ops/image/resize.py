"""Resizing, one axis after the other. A gradient sends each share back where it came from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thalweg._core.dtypes import FLOATS, REALS, float32
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, Op, composite, raw
from thalweg._core.sizes import Dim, Dims, same, show
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.arguments import checked_dims, require_choice
from thalweg._ops.casting import cast, widen
from thalweg._ops.checks import require
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import dim_of
from thalweg._ops.image.batches import batch_dims, checked_size
from thalweg._ops.image.taps import KERNELS, Grid, Taps, kernel_taps

_TO_FLOAT: dict[str, Any] = {"static": ("size",), "types": REALS, "returns": float32}
_PLACEMENT = {"scale": {float32}, "translation": {float32}}
_GRADS = {"grads": {float32}}


def _resized_shape(images: Tensor, size: Any, *others: Tensor, **attrs: Any) -> Dims:
    batch, _, _, channels = batch_dims(images)
    return (batch, *checked_size(size), channels)


def _original_shape(grads: Tensor, original_image: Tensor, *others: Tensor, **attrs: Any) -> Dims:
    batch, _, _, channels = batch_dims(grads)
    return checked_dims(
        original_image, "original_image", (batch, *_space(original_image), channels)
    )


def _space(images: Tensor) -> Dims:
    space = batch_dims(images)[1:3]
    if any(same(length, 0) for length in space):
        raise invalid(f"cannot resize an image without pixels: its shape is {show(dims(images))}.")
    return space


def _size_of(images: Tensor) -> list[Any]:
    return [dim_of(images, 1), dim_of(images, 2)]


def _grids(old: Dims, new: Any, **options: bool) -> list[Grid]:
    return [Grid(*pair, **options) for pair in zip(old, checked_size(new), strict=True)]


def _along(values: Tensor, axis: int) -> Tensor:
    """Values for one spatial axis, ready to broadcast over the axes after it."""
    return raw.Reshape(values, (*dims(values), *[1] * (3 - axis)))


def _resampled(images: Tensor, taps: Sequence[Taps]) -> Tensor:
    for axis, (indices, weights) in enumerate(taps, 1):
        sources = cast(raw.GatherV2(images, indices, axis), float32)
        images = raw.Sum(sources * _along(weights, axis), axis + 1)
    return images


def _scattered(shares: Tensor, indices: Tensor, axis: int, size: Dim) -> Tensor:
    shape = (*dims(shares)[:axis], size, *dims(shares)[axis - 3 :])
    return raw._Scatter(zeros(shape, shares.dtype), indices, shares, axis=axis, combine="AddV2")


def _transposed(grads: Tensor, taps: Sequence[Taps], original: Tensor) -> Tensor:
    for axis in (2, 1):
        indices, weights = taps[axis - 1]
        shares = raw.ExpandDims(grads, axis + 1) * _along(weights, axis)
        grads = _scattered(shares, indices, axis, dims(original)[axis])
    return cast(grads, original.dtype)


def _link(forward: Op, backward: Op) -> None:
    """Resizing is linear, so each of the two ops is the other's gradient."""
    forward.shape(_resized_shape)
    backward.shape(_original_shape)

    @forward.gradient
    def _(call: Call, g: Tensor) -> list[Tensor]:
        images, _, *placement = call.inputs
        return [backward(g, images, *placement, **call.attrs)]

    @backward.gradient
    def _(call: Call, g: Tensor) -> list[Tensor]:
        grads, _, *placement = call.inputs
        return [forward(g, _size_of(grads), *placement, **call.attrs)]


def _define_gradient(forward: Op, taps_of: Callable[[Grid], Taps]) -> None:
    @composite(f"{forward.name}Grad", own=_GRADS, types=FLOATS)
    def backward(grads: Tensor, original_image: Tensor, **options: bool) -> Tensor:
        _original_shape(grads, original_image)
        grids = _grids(_space(original_image), dims(grads)[1:3], **options)
        return _transposed(grads, list(map(taps_of, grids)), original_image)

    _link(forward, backward)


def interpolated(start: Tensor, stop: Tensor, share: Tensor) -> Tensor:
    """Unlike a weighted sum, this is exact where the two are equal: 255 stays 255."""
    return start + (stop - start) * share


@composite("ResizeBilinear", **_TO_FLOAT)
def resize_bilinear(
    images: Tensor, size: Dims, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    rows, columns = _grids(
        _space(images), size, align_corners=align_corners, half_pixel_centers=half_pixel_centers
    )
    if dims(images)[1:3] == size:
        return cast(images, float32)
    above, below, downwards = rows.neighbours()
    left, right, rightwards = columns.neighbours()

    def across(which_rows: Tensor) -> Tensor:
        lines = raw.GatherV2(images, which_rows, 1)
        start, stop = (cast(raw.GatherV2(lines, side, 2), float32) for side in (left, right))
        return interpolated(start, stop, _along(rightwards, 2))

    return interpolated(across(above), across(below), _along(downwards, 1))


@composite("ResizeBicubic", **_TO_FLOAT)
def resize_bicubic(
    images: Tensor, size: Dims, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    grids = _grids(
        _space(images), size, align_corners=align_corners, half_pixel_centers=half_pixel_centers
    )
    return _resampled(images, [grid.cubic() for grid in grids])


_define_gradient(resize_bilinear, Grid.linear)
_define_gradient(resize_bicubic, Grid.cubic)


@composite("ResizeArea", **_TO_FLOAT)
def resize_area(images: Tensor, size: Dims, *, align_corners: bool = False) -> Tensor:
    rows, columns = _grids(_space(images), size, align_corners=align_corners)
    return _resampled(images, [rows.area(), columns.area()]) * (1 / (rows.step * columns.step))


resize_area.shape(_resized_shape)


@resize_area.gradient
def _no_area_gradient(call: Call, g: Tensor) -> list[Tensor]:
    raise LookupError("No gradient is defined for ResizeArea. Use 'bilinear' with antialias=True.")


@composite("ResizeNearestNeighbor", static=("size",), types=REALS)
def resize_nearest(
    images: Tensor, size: Dims, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    rows, columns = _grids(
        _space(images), size, align_corners=align_corners, half_pixel_centers=half_pixel_centers
    )
    return raw.GatherV2(raw.GatherV2(images, rows.nearest(), 1), columns.nearest(), 2)


@composite("ResizeNearestNeighborGrad", static=("size",), types=REALS)
def nearest_gradient(grads: Tensor, size: Dims, **options: bool) -> Tensor:
    rows, columns = _grids(checked_size(size), _space(grads), **options)
    lines = _scattered(widen(grads), columns.nearest(), 2, columns.old)
    return cast(_scattered(lines, rows.nearest(), 1, rows.old), grads.dtype)


for _op, _other in ((resize_nearest, nearest_gradient), (nearest_gradient, resize_nearest)):
    _op.shape(_resized_shape)
    _op.gradient(lambda call, g, other=_other: [other(g, _size_of(call.inputs[0]), **call.attrs)])


def _placed_taps(
    old: Dims, new: Any, scale: Tensor, translation: Tensor, kernel_type: str, antialias: bool
) -> list[Taps]:
    require_choice("kernel_type", kernel_type, KERNELS)
    checked_dims(scale, "scale", (2,))
    checked_dims(translation, "translation", (2,))
    require(scale > 0, lambda: f"`scale` must be positive, but is {scale._value}.")
    return [
        kernel_taps(old[axis], length, scale[axis], translation[axis], kernel_type, antialias)
        for axis, length in enumerate(checked_size(new))
    ]


@composite("ScaleAndTranslate", own=_PLACEMENT, **_TO_FLOAT)
def scale_and_translate(
    images: Tensor,
    size: Dims,
    scale: Tensor,
    translation: Tensor,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Tensor:
    taps = _placed_taps(_space(images), size, scale, translation, kernel_type, antialias)
    return _resampled(images, taps)


@composite("ScaleAndTranslateGrad", own=_PLACEMENT | _GRADS, types=FLOATS)
def scale_and_translate_gradient(
    grads: Tensor,
    original_image: Tensor,
    scale: Tensor,
    translation: Tensor,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Tensor:
    old = _original_shape(grads, original_image)[1:3]
    taps = _placed_taps(old, _space(grads), scale, translation, kernel_type, antialias)
    return _transposed(grads, taps, original_image)


_link(scale_and_translate, scale_and_translate_gradient)
