"""Patches, blocks of pixels as channels, and morphology."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._api.windows import window_attrs
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.arguments import with_rank


@export("image.extract_patches")
def extract_patches(
    images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: Any = None
) -> Tensor:
    """Each window's pixels, row by row, as the channels of one pixel."""
    attrs = window_attrs(2, padding, ksizes=sizes, strides=strides, rates=rates)
    return raw.ExtractImagePatches(images, **attrs)


@export("extract_volume_patches")
def extract_volume_patches(
    input: Any, ksizes: Any, strides: Any, padding: str, name: Any = None
) -> Tensor:
    return raw.ExtractVolumePatches(
        input, **window_attrs(3, padding, ksizes=ksizes, strides=strides)
    )


@export("nn.space_to_depth")
def space_to_depth(
    input: Any, block_size: int, data_format: str = "NHWC", name: Any = None
) -> Tensor:
    return raw.SpaceToDepth(
        with_rank(convert(input), 4), block_size=int(block_size), data_format=data_format
    )


@export("nn.depth_to_space")
def depth_to_space(
    input: Any, block_size: int, data_format: str = "NHWC", name: Any = None
) -> Tensor:
    return raw.DepthToSpace(
        with_rank(convert(input), 4), block_size=int(block_size), data_format=data_format
    )


@export("nn.dilation2d")
def dilation2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: Any = None,
) -> Tensor:
    """The greatest sum of a pixel and the filter, in each window."""
    if data_format != "NHWC":
        raise ValueError(f"`data_format` must be 'NHWC', but is {data_format!r}.")
    return raw.Dilation2D(
        input, filters, **window_attrs(2, padding, strides=strides, rates=dilations)
    )


@export("nn.erosion2d")
def erosion2d(
    value: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: Any = None,
) -> Tensor:
    x = convert(value)
    mirrored = raw.ReverseV2(convert(filters, hint=x.dtype), [0, 1])
    return -dilation2d(-x, mirrored, strides, padding, data_format, dilations)
