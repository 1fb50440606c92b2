"""Ops that turn a neighbourhood of pixels into channels, and back."""

from __future__ import annotations

from typing import Any

from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import Dims, differ, product, show
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.elementwise import dim_of, reshape_like
from thalweg._ops.windows import Layout


def _patches(images: Tensor, spatial_rank: int, attrs: dict[str, Any]) -> Tensor:
    layout = Layout(spatial_rank, attrs)
    batch, *space, channels = layout.shape(dims(images))
    geometry = layout.geometry(tuple(space), layout.spatial("ksizes"))
    shape = (batch, *geometry.counts, product(geometry.sizes) * channels)
    return raw.Reshape(geometry.windows(images, raw.Cast(0, DstT=images.dtype)), shape)


@composite("ExtractImagePatches")
def image_patches(
    images: Tensor, *, ksizes: Dims, strides: Dims, rates: Dims, padding: str
) -> Tensor:
    attrs = {"ksizes": ksizes, "strides": strides, "dilations": rates, "padding": padding}
    return _patches(images, 2, attrs)


@composite("ExtractVolumePatches")
def volume_patches(input: Tensor, *, ksizes: Dims, strides: Dims, padding: str) -> Tensor:
    return _patches(input, 3, {"ksizes": ksizes, "strides": strides, "padding": padding})


@image_patches.gradient
@volume_patches.gradient
def _patches_gradient(call: Call, g: Tensor) -> list[Tensor]:
    """Patches of the pixels' numbers tell where each gradient belongs. Padding gives -1."""
    (images,) = call.inputs
    axes = range(len(call.attrs["ksizes"]))
    batch, *space, channels = (dim_of(images, axis) for axis in axes)
    count = product(space)
    numbers = raw.Reshape(raw.Range(1, count + 1, 1), [1, *space, 1])
    places = raw.Reshape(call.op(numbers, **call.attrs), [-1]) - 1
    by_place = raw.Transpose(raw.Reshape(g, [batch, dim_of(places, 0), channels]), (1, 0, 2))
    totals = raw.UnsortedSegmentSum(by_place, places, count)
    return [reshape_like(raw.Transpose(totals, (1, 0, 2)), images)]


def _block_layout(input: Tensor, block_size: int, data_format: str) -> tuple[Layout, Dims]:
    if block_size < 2 or data_format not in ("NHWC", "NCHW"):
        raise invalid(
            f"need a block_size above 1 and NHWC or NCHW, but got {block_size} and {data_format}."
        )
    layout = Layout(2, {"data_format": data_format})
    return layout, layout.shape(dims(input))


def _regrouped(input: Tensor, layout: Layout, split: Dims, joined: Dims) -> Tensor:
    blocks = raw.Reshape(layout.channels_last(input), split)
    return layout.restore(raw.Reshape(raw.Transpose(blocks, (0, 1, 3, 2, 4)), joined))


@composite("SpaceToDepth")
def space_to_depth(input: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    layout, (batch, height, width, channels) = _block_layout(input, block_size, data_format)
    if differ(height % block_size, 0) or differ(width % block_size, 0):
        raise invalid(f"{block_size} must divide the height and the width of {show(dims(input))}.")
    rows, columns = height // block_size, width // block_size
    split = (batch, rows, block_size, columns, block_size * channels)
    return _regrouped(input, layout, split, (batch, rows, columns, block_size**2 * channels))


@composite("DepthToSpace")
def depth_to_space(input: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    layout, (batch, rows, columns, depth) = _block_layout(input, block_size, data_format)
    if differ(depth % block_size**2, 0):
        raise invalid(f"{block_size**2} must divide the channels of {show(dims(input))}.")
    split = (batch, rows, columns, block_size, depth // block_size)
    joined = (batch, rows * block_size, columns * block_size, depth // block_size**2)
    return _regrouped(input, layout, split, joined)


space_to_depth.gradient(lambda call, g: [depth_to_space(g, **call.attrs)])
depth_to_space.gradient(lambda call, g: [space_to_depth(g, **call.attrs)])
