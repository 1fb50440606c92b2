"""Edges in an image, and measures of how alike two images are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thalweg._api.exports import export
from thalweg._api.image.arguments import as_images, as_ranked_images, height_and_width
from thalweg._api.image.colour import convert_image_dtype
from thalweg._api.windows import depthwise_conv2d, with_one_batch_axis
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32
from thalweg._core.errors import wrong_type
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of

_IMAGE_AXES = (-3, -2, -1)


def _as_batch(image: Any) -> Tensor:
    images = convert(image)
    if images.ndim != 4:
        raise ValueError(f"Expected a batch with 4 dimensions, but the shape is {images.shape}.")
    return images


def _differences(images: Tensor) -> tuple[Tensor, Tensor]:
    downwards = images[..., 1:, :, :] - images[..., :-1, :, :]
    return downwards, images[..., 1:, :] - images[..., :-1, :]


@export("image.image_gradients")
def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    """The differences to the pixel below and to the one on the right, and 0 at the far edge."""
    images = _as_batch(image)
    downwards, rightwards = _differences(images)
    none, last = [0, 0], [0, 1]
    return raw.Pad(downwards, [none, last, none, none]), raw.Pad(
        rightwards, [none, none, last, none]
    )


@export("image.total_variation")
def total_variation(images: Any, name: Any = None) -> Tensor:
    pixels = as_ranked_images(images)
    if pixels.dtype.is_unsigned:
        raise wrong_type(f"tf.image.total_variation needs a signed dtype, not {pixels.dtype.name}")
    downwards, rightwards = _differences(pixels)
    return raw.Sum(abs(downwards), _IMAGE_AXES) + raw.Sum(abs(rightwards), _IMAGE_AXES)


def _filtered(images: Tensor, kernels: Any) -> Tensor:
    """Applies kernels of the shape `[height, width, 1, count]` to each channel."""
    filters = raw.Tile(convert(kernels, images.dtype), [1, 1, dim_of(images, -1), 1])
    return with_one_batch_axis(
        lambda batch: depthwise_conv2d(batch, filters, 1, "VALID"), images, 3
    )


@export("image.sobel_edges")
def sobel_edges(image: Any) -> Tensor:
    """Adds a last axis, with the change downwards and the change to the right."""
    images = _as_batch(image)
    downwards = np.outer([-1, 0, 1], [1, 2, 1])
    padded = raw.MirrorPad(images, [[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT")
    edges = _filtered(padded, np.stack([downwards, downwards.T], -1)[:, :, None])
    return raw.Reshape(edges, [*(dim_of(images, axis) for axis in range(4)), 2])


def _comparable(first: Any, second: Any, max_val: Any) -> list[Tensor]:
    """Two images and the range of their values, as float32."""
    x, y = as_images(first, most_axes=None), as_images(second, most_axes=None)
    if not x.shape[-3:].is_compatible_with(y.shape[-3:]):
        raise ValueError(f"Images of the shapes {x.shape} and {y.shape} cannot be compared.")
    is_alike = raw.Equal(raw.Shape(x)[-3:], raw.Shape(y)[-3:])
    raw.Assert(is_alike, ["The images differ in shape:", raw.Shape(x), raw.Shape(y)], summarize=-1)
    return [convert_image_dtype(each, float32) for each in (x, y, cast(convert(max_val), x.dtype))]


@export("image.psnr")
def psnr(a: Any, b: Any, max_val: Any, name: Any = None) -> Tensor:
    """The peak signal-to-noise ratio, in decibels."""
    x, y, peak = _comparable(a, b, max_val)
    error = raw.Mean(raw.SquaredDifference(x, y), _IMAGE_AXES)
    return (2 * raw.Log(peak) - raw.Log(error)) * (10 / math.log(10))


class _Similarity(NamedTuple):
    """Wang and others' structural similarity, under a Gaussian window."""

    size: int
    sigma: float
    luminance_floor: Tensor
    structure_floor: Tensor

    def _local_mean(self, images: Tensor) -> Tensor:
        bell = np.exp(-0.5 * ((np.arange(self.size) - (self.size - 1) / 2) / self.sigma) ** 2)
        column = (bell / bell.sum()).reshape(-1, 1, 1, 1)
        return _filtered(_filtered(images, column), column.swapaxes(0, 1))

    def maps(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """How alike the luminance and the structure are, under each window."""
        extent = convert(height_and_width(x))
        raw.Assert(extent >= self.size, ["`filter_size` exceeds the image's size,", extent])
        mean_x, mean_y = self._local_mean(x), self._local_mean(y)
        products, squares = 2 * mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        covariance = 2 * self._local_mean(x * y) - products
        variances = self._local_mean(x * x + y * y) - squares
        luminance = (products + self.luminance_floor) / (squares + self.luminance_floor)
        return luminance, (covariance + self.structure_floor) / (variances + self.structure_floor)


@export("image.ssim")
def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    x, y, peak = _comparable(img1, img2, max_val)
    similarity = _Similarity(filter_size, filter_sigma, (k1 * peak) ** 2, (k2 * peak) ** 2)
    luminance, structure = similarity.maps(x, y)
    return raw.Mean(luminance * structure, -1 if return_index_map else _IMAGE_AXES)


def _halved(images: Tensor) -> Tensor:
    """A last row or column that has no partner is averaged alone."""
    window = (1, 2, 2, 1)
    return with_one_batch_axis(
        lambda batch: raw.AvgPool(batch, ksize=window, strides=window, padding="SAME"), images, 3
    )


@export("image.ssim_multiscale")
def ssim_multiscale(
    img1: Any,
    img2: Any,
    max_val: Any,
    power_factors: Sequence[float] = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Tensor:
    """Compares the structure at every scale, and the luminance at the coarsest."""
    x, y, peak = _comparable(img1, img2, max_val)
    similarity = _Similarity(filter_size, filter_sigma, (k1 * peak) ** 2, (k2 * peak) ** 2)
    total: Any = 1
    for level, power in enumerate(power_factors, 1):
        luminance, structure = similarity.maps(x, y)
        if level < len(power_factors):
            x, y = _halved(x), _halved(y)
        else:
            structure = luminance * structure
        total = total * raw.Relu(raw.Mean(structure, (-3, -2))) ** power
    return raw.Mean(total, -1)
