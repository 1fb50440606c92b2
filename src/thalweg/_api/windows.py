"""Convolution and pooling. A one-dimensional op is a two-dimensional one on an image of one row."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._api.exports import export, export_function
from thalweg._core.convert import convert
from thalweg._core.errors import UnimplementedError
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.arguments import with_rank
from thalweg._ops.elementwise import dim_of
from thalweg._ops.operators import pair

_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


class Format:
    """Turns the many ways to write a window's arguments into an op's attributes."""

    def __init__(self, spatial_rank: int, data_format: str | None) -> None:
        if spatial_rank not in _FORMATS:
            raise ValueError(
                f"Expected 1 to 3 spatial dimensions, but the input has {spatial_rank}."
            )
        allowed = _FORMATS[spatial_rank] + (_FORMATS[2] if spatial_rank == 1 else ())
        if data_format not in (None, *allowed):
            raise ValueError(f"`data_format` must be one of {allowed}, but is {data_format!r}.")
        self.count = spatial_rank
        self.channels_first = (data_format or "").startswith("NC")
        self._row_axis = 2 if self.channels_first else 1

    def per_axis(self, value: Any, name: str) -> tuple[int, ...]:
        entries = np.ravel(1 if value is None else value).tolist()
        if len(entries) in (1, self.count):
            spatial = entries * (self.count // len(entries))
            entries = [1, 1, *spatial] if self.channels_first else [1, *spatial, 1]
        elif len(entries) != self.count + 2:
            raise ValueError(
                f"`{name}` needs 1, {self.count} or {self.count + 2} entries, not {value}."
            )
        return tuple(self._with_row(entries, 1))

    def _with_row(self, entries: list[Any], row: Any) -> list[Any]:
        return (
            [*entries[: self._row_axis], row, *entries[self._row_axis :]]
            if self.count == 1
            else entries
        )

    def attrs(self, padding: Any, **lists: Any) -> dict[str, Any]:
        attrs: dict[str, Any] = {name: self.per_axis(value, name) for name, value in lists.items()}
        attrs["data_format"] = _FORMATS[max(self.count, 2)][self.channels_first]
        if isinstance(padding, str):
            return attrs | {"padding": padding}
        if np.shape(padding) != (self.count + 2, 2):
            raise ValueError(f"`padding` must be SAME, VALID or a pair for each axis: {padding}.")
        amounts = tuple(np.ravel(self._with_row(list(padding), (0, 0))).tolist())
        return attrs | {"padding": "EXPLICIT", "explicit_paddings": amounts}

    def image(self, x: Tensor) -> Tensor:
        x = with_rank(x, self.count + 2)
        return raw.ExpandDims(x, self._row_axis) if self.count == 1 else x

    def filter(self, x: Any) -> Any:
        return raw.ExpandDims(x, 0) if self.count == 1 else x

    def shape(self, sizes: Any) -> Any:
        return self._with_row([sizes[axis] for axis in range(3)], 1) if self.count == 1 else sizes

    def result(self, y: Tensor) -> Tensor:
        return raw.Squeeze(y, squeeze_dims=(self._row_axis,)) if self.count == 1 else y


def window_attrs(spatial_rank: int, padding: str, **lists: Any) -> dict[str, Any]:
    """The attributes of an op whose channels always come last."""
    form = Format(spatial_rank, None)
    return {"padding": padding} | {name: form.per_axis(x, name) for name, x in lists.items()}


def with_one_batch_axis(function: Callable[[Tensor], Tensor], x: Tensor, inner: int) -> Tensor:
    """Applies `function` to `x`, with all axes but the `inner` last ones joined."""
    if x.ndim in (None, inner + 1):
        return function(x)
    sizes = [dim_of(x, axis) for axis in range(len(x.shape))]
    y = function(raw.Reshape(x, [math.prod(sizes[:-inner]), *sizes[-inner:]]))
    return raw.Reshape(y, [*sizes[:-inner], *(dim_of(y, axis) for axis in range(-inner, 0))])


def _convolved(
    x: Tensor, weights: Tensor, form: Format, strides: Any, padding: Any, dilations: Any
) -> Tensor:
    op = raw.Conv3D if form.count == 3 else raw.Conv2D
    attrs = form.attrs(padding, strides=strides, dilations=dilations)

    def on_batch(batch: Tensor) -> Tensor:
        return form.result(op(form.image(batch), form.filter(weights), **attrs))

    has_more_axes = (x.ndim or 0) > form.count + 2
    return with_one_batch_axis(on_batch, x, form.count + 1) if has_more_axes else on_batch(x)


@export("nn.convolution")
def convolution(
    input: Any,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: Any = None,
) -> Tensor:
    x, weights = pair(input, filters)
    form = Format(len(weights.shape or x.shape) - 2, data_format)
    if all(
        max(form.per_axis(*each)) > 1 for each in ((strides, "strides"), (dilations, "dilations"))
    ):
        raise ValueError(f"`strides` {strides} and `dilations` {dilations} cannot both exceed 1.")
    return _convolved(x, weights, form, strides, padding, dilations)


@export("nn.conv_transpose")
def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: Any = None,
) -> Tensor:
    x, weights = pair(input, filters)
    form = Format(len(weights.shape) - 2, data_format)
    op = raw.Conv3DBackpropInputV2 if form.count == 3 else raw.Conv2DBackpropInput
    attrs = form.attrs(padding, strides=strides, dilations=dilations)
    if form.count == 2 and convert(output_shape).shape[0] == 2:
        # A height and a width are enough.
        output_shape = [dim_of(x, 0), output_shape[0], output_shape[1]]
        output_shape.insert(1 if form.channels_first else 3, dim_of(weights, 2))
    return form.result(op(form.shape(output_shape), form.filter(weights), form.image(x), **attrs))


@export("nn.conv1d")
def conv1d(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: str = "NWC",
    dilations: Any = None,
    name: Any = None,
) -> Tensor:
    return _convolved(*pair(input, filters), Format(1, data_format), stride, padding, dilations)


@export("nn.conv2d")
def conv2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: Any = None,
) -> Tensor:
    return _convolved(*pair(input, filters), Format(2, data_format), strides, padding, dilations)


@export("nn.conv3d")
def conv3d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: Any = None,
) -> Tensor:
    return _convolved(*pair(input, filters), Format(3, data_format), strides, padding, dilations)


for _count in _FORMATS:
    export(f"nn.conv{_count}d_transpose")(conv_transpose)


@export("nn.depthwise_conv2d")
def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: Any = None,
) -> Tensor:
    x, weights = pair(input, filter)
    attrs = Format(2, data_format).attrs(padding, strides=strides, dilations=dilations)
    return raw.DepthwiseConv2dNative(with_rank(x, 4), weights, **attrs)


@export("nn.separable_conv2d")
def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: Any = None,
) -> Tensor:
    spread = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    spread, pointwise = pair(spread, pointwise_filter)
    if not pointwise.shape[:2].is_compatible_with([1, 1]):
        raise ValueError(f"`pointwise_filter` must be 1 by 1, but has shape {pointwise.shape}.")
    return convolution(spread, pointwise, data_format=data_format)


def _max_over_channels(x: Tensor, attrs: dict[str, Any]) -> Tensor:
    """Pools the channels as though they were the columns of an image of one row."""
    size = attrs["ksize"][3]
    if not attrs["ksize"] == attrs["strides"] == (1, 1, 1, size) or (x.shape[3] or 0) % size:
        reason = "to pool channels, the window must equal the strides, divide the channels and "
        raise UnimplementedError(None, None, f"MaxPool: {reason}cover one pixel.")
    window = {"ksize": (1, 1, size, 1), "strides": (1, 1, size, 1), "padding": "VALID"}
    return with_one_batch_axis(lambda batch: raw.MaxPool(batch, **window), x[..., None], 3)[..., 0]


def pooling(op_name: str, spatial_rank: int | None) -> Any:
    def function(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str | None = None,
        name: Any = None,
    ) -> Tensor:
        x = convert(input)
        form = Format(spatial_rank or len(x.shape) - 2, data_format)
        op = getattr(raw, op_name + ("3D" if form.count == 3 else ""))
        attrs = form.attrs(padding, ksize=ksize, strides=strides)
        if op is raw.MaxPool and not form.channels_first and attrs["ksize"][3] > 1:
            return form.result(_max_over_channels(form.image(x), attrs))
        return form.result(op(form.image(x), **attrs))

    return function


for _name, _op_name in (("max_pool", "MaxPool"), ("avg_pool", "AvgPool")):
    for _rank in (None, *_FORMATS):
        export_function(pooling(_op_name, _rank), f"nn.{_name}{f'{_rank}d' if _rank else ''}")
