"""Convolutions, plain and transposed, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from operator import floordiv
from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import int32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, rank
from thalweg._ops.casting import widen
from thalweg._torch.lowering.padding import padded
from thalweg._torch.lowering.shapes import (
    Size,
    channels_first,
    channels_last,
    fixed,
    pullback,
    size,
    transposed,
)
from thalweg._torch.lowering.table import lowers


def per_axis(values: Sequence[Size], count: int) -> list[int]:
    """One value may stand for all."""
    return list(map(fixed, values)) * (count // len(values))


def _windows(strides: list[int], padding: list[int], dilations: list[int]) -> dict[str, Any]:
    """TensorFlow's attributes. Only its two-dimensional convolution can pad by itself."""
    attrs: dict[str, Any] = {"strides": (1, *strides, 1), "dilations": (1, *dilations, 1)}
    if len(padding) == 3 or not any(padding):
        return attrs | {"padding": "VALID"}
    amounts = (0, 0, *(amount for amount in padding for _ in range(2)), 0, 0)
    return attrs | {"padding": "EXPLICIT", "explicit_paddings": amounts}


def _margins(padding: list[int]) -> list[tuple[int, int]]:
    return [(amount, amount) for amount in (0, *padding, 0)]


def _plain(image: Tensor, filter: Tensor, *geometry: list[int]) -> Tensor:
    if rank(image) == 4:
        return raw.Conv2D(image, filter, **_windows(*geometry))
    return raw.Conv3D(padded(image, _margins(geometry[1])), filter, **_windows(*geometry))


def _transposed(
    image: Tensor, filter: Tensor, extra: list[int], groups: int, *geometry: list[int]
) -> Tensor:
    strides, padding, dilations = geometry
    is_flat = rank(image) == 4
    space = []
    for axis, stride in enumerate(strides):
        span = dilations[axis] * (size(filter, axis) - 1) + 1
        whole = (size(image, axis + 1) - 1) * stride + span + extra[axis]
        space.append(whole - 2 * padding[axis] * is_flat)
    # With a dilation, the extra places can be enough for more windows.
    image = padded(image, [(0, 0), *((0, n) for n in map(floordiv, extra, strides)), (0, 0)])
    shape = convert([size(image, 0), *space, size(filter, -2) * groups], int32)
    if is_flat:
        return raw.Conv2DBackpropInput(shape, filter, image, **_windows(*geometry))
    result = raw.Conv3DBackpropInputV2(shape, filter, image, **_windows(*geometry))
    return padded(result, _margins([-amount for amount in padding]))


@lowers("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sequence[Size],
    padding: Sequence[Size],
    dilations: Sequence[Size],
    is_transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Tensor:
    count = rank(x) - 2
    image, filter = channels_last(x), transposed(weight, (*range(2, count + 2), 1, 0))
    settings = [per_axis(each, count) for each in (strides, padding, dilations, output_padding)]
    if count == 1:
        image, filter = raw.ExpandDims(image, 1), raw.ExpandDims(filter, 0)
        settings = [[idle, *each] for idle, each in zip((1, 0, 1, 0), settings, strict=True)]
    *geometry, extra = settings
    if is_transposed:
        result = _transposed(image, filter, extra, groups, *geometry)
    else:
        result = _plain(image, filter, *geometry)
    if count == 1:
        result = raw.Squeeze(result, squeeze_dims=(1,))
    return channels_first(result if bias is None else raw.BiasAdd(result, bias))


@lowers("convolution_backward")
def convolution_gradients(
    g: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *settings: Any
) -> list[Tensor]:
    """The last setting says which are wanted."""
    found = pullback(lambda a, b: convolution(a, b, None, *settings[:-1]), g, x, weight)
    return [*found, raw.BiasAddGrad(widen(channels_last(g)))]
