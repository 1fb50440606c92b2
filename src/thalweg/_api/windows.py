"""Convolution and pooling. A one-dimensional op is a two-dimensional one on an image of one row."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._api.exports import export, export_function
from thalweg._core.convert import convert
from thalweg._core.errors import NotBuiltError
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.operators import pair

_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


class _Format:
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
        amounts = tuple(np.ravel(self._with_row(list(padding), (0, 0))).tolist())
        return attrs | {"padding": "EXPLICIT", "explicit_paddings": amounts}

    def image(self, x: Any) -> Any:
        return raw.ExpandDims(x, self._row_axis) if self.count == 1 else x

    def filter(self, x: Any) -> Any:
        return raw.ExpandDims(x, 0) if self.count == 1 else x

    def shape(self, sizes: Any) -> Any:
        return self._with_row([sizes[axis] for axis in range(3)], 1) if self.count == 1 else sizes

    def result(self, y: Tensor) -> Tensor:
        return raw.Squeeze(y, squeeze_dims=(self._row_axis,)) if self.count == 1 else y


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
    form = _Format(len(weights.shape or x.shape) - 2, data_format)
    op = raw.Conv3D if form.count == 3 else raw.Conv2D
    attrs = form.attrs(padding, strides=strides, dilations=dilations)
    return form.result(op(form.image(x), form.filter(weights), **attrs))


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
    form = _Format(len(weights.shape) - 2, data_format)
    op = raw.Conv3DBackpropInputV2 if form.count == 3 else raw.Conv2DBackpropInput
    attrs = form.attrs(padding, strides=strides, dilations=dilations)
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
    return convolution(input, filters, stride, padding, data_format, dilations)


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
    attrs = _Format(2, data_format).attrs(padding, strides=strides, dilations=dilations)
    return raw.Conv2D(input, filters, **attrs)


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
    return convolution(input, filters, strides, padding, data_format, dilations)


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
    attrs = _Format(2, data_format).attrs(padding, strides=strides, dilations=dilations)
    return raw.DepthwiseConv2dNative(input, filter, **attrs)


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
    return convolution(spread, pointwise_filter, data_format=data_format)


def _pooling(op_name: str, spatial_rank: int | None) -> Any:
    def function(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str | None = None,
        name: Any = None,
    ) -> Tensor:
        x = convert(input)
        form = _Format(spatial_rank or len(x.shape) - 2, data_format)
        op = getattr(raw, op_name + ("3D" if form.count == 3 else ""))
        return form.result(op(form.image(x), **form.attrs(padding, ksize=ksize, strides=strides)))

    return function


for _name, _op_name in (("max_pool", "MaxPool"), ("avg_pool", "AvgPool")):
    for _rank in (None, *_FORMATS):
        export_function(_pooling(_op_name, _rank), f"nn.{_name}{f'{_rank}d' if _rank else ''}")


@export("nn.pool")
def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: Any = None,
) -> Tensor:
    if dilations is not None and max(dilations) > 1:
        raise NotBuiltError("The argument `dilations` of tf.nn.pool")
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"`pooling_type` must be MAX or AVG, but is {pooling_type!r}.")
    function = _pooling(f"{pooling_type.title()}Pool", len(window_shape))
    return function(input, window_shape, strides, padding, data_format)
