"""Other ways to ask for a convolution, or for its gradients."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._api.windows import Format, conv2d, conv_transpose
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor


@export("nn.atrous_conv2d")
def atrous_conv2d(value: Any, filters: Any, rate: int, padding: str, name: Any = None) -> Tensor:
    return conv2d(value, filters, 1, padding, dilations=rate)


@export("nn.atrous_conv2d_transpose")
def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: int, padding: str, name: Any = None
) -> Tensor:
    return conv_transpose(value, filters, output_shape, 1, padding, dilations=rate)


@export("nn.depthwise_conv2d_backprop_input")
def depthwise_conv2d_backprop_input(
    input_sizes: Any,
    filter: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: Any = None,
) -> Tensor:
    attrs = Format(2, data_format).attrs(padding, strides=strides, dilations=dilations)
    return raw.DepthwiseConv2dNativeBackpropInput(input_sizes, filter, out_backprop, **attrs)


@export("nn.depthwise_conv2d_backprop_filter")
def depthwise_conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: Any = None,
) -> Tensor:
    attrs = Format(2, data_format).attrs(padding, strides=strides, dilations=dilations)
    return raw.DepthwiseConv2dNativeBackpropFilter(input, filter_sizes, out_backprop, **attrs)
