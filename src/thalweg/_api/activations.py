"""Activations, the bias and normalisation."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from thalweg._api.exports import export, export_function
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast


def _activation(op: Any) -> Any:
    def function(features: Any, name: Any = None) -> Tensor:
        return op(features)

    return function


for _name in ("relu", "relu6", "elu", "selu"):
    export_function(_activation(getattr(raw, _name.title())), f"nn.{_name}")
for _name in ("softplus", "softsign"):
    export_function(_activation(getattr(raw, _name.title())), f"nn.{_name}", f"math.{_name}")


@export("nn.leaky_relu")
def leaky_relu(features: Any, alpha: float = 0.2, name: Any = None) -> Tensor:
    x = convert(features)
    return raw.LeakyRelu(cast(x, dtypes.float32) if x.dtype.is_integer else x, alpha=float(alpha))


@export("nn.crelu")
def crelu(features: Any, axis: int = -1, name: Any = None) -> Tensor:
    x = convert(features)
    return raw.Relu(raw.ConcatV2([x, -x], axis))


@export("nn.gelu")
def gelu(features: Any, approximate: bool = False, name: Any = None) -> Tensor:
    x = convert(features)
    if not x.dtype.is_floating:
        raise ValueError(f"`features` must have a floating dtype, but has {x.dtype.name}.")
    if approximate:
        return 0.5 * x * (1 + raw.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + raw.Erf(x * math.sqrt(0.5)))


@export("nn.silu", "nn.swish")
def silu(features: Any, beta: Any = 1.0) -> Tensor:
    x = convert(features)
    return x * raw.Sigmoid(cast(convert(beta, hint=x.dtype), x.dtype) * x)


@export("math.log_sigmoid")
def log_sigmoid(x: Any, name: Any = None) -> Tensor:
    return -raw.Softplus(-convert(x))


def with_axis_last(x: Tensor, axis: int | None) -> Tensor:
    """Swaps `axis` with the last one, so that doing it twice restores the order."""
    if axis is None or axis == -1 or axis == len(x.shape) - 1:
        return x
    order = list(range(len(x.shape)))
    if not -len(order) <= axis < len(order):
        raise ValueError(f"axis {axis} is out of range for the shape {x.shape}.")
    order[axis], order[-1] = order[-1], order[axis]
    return raw.Transpose(x, order)


def along(axis: int | None, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies a function of the last axis to another one."""
    return with_axis_last(function(with_axis_last(x, axis)), axis)


@export("nn.softmax", "math.softmax")
def softmax(logits: Any, axis: int | None = None, name: Any = None) -> Tensor:
    return along(axis, raw.Softmax, convert(logits))


@export("nn.log_softmax", "math.log_softmax")
def log_softmax(logits: Any, axis: int | None = None, name: Any = None) -> Tensor:
    return along(axis, raw.LogSoftmax, convert(logits))


@export("nn.bias_add")
def bias_add(value: Any, bias: Any, data_format: str | None = None, name: Any = None) -> Tensor:
    layout = data_format or "NHWC"
    if not re.fullmatch("NC.*|N.*C", layout):
        raise ValueError(f"`data_format` must be like 'NHWC' or 'NCHW', but is {data_format!r}.")
    return raw.BiasAdd(value, bias, data_format="NCHW" if layout.startswith("NC") else "NHWC")


@export("nn.batch_normalization")
def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: Any = None,
) -> Tensor:
    x = convert(x)
    factor = raw.Rsqrt(convert(variance) + variance_epsilon) * (1 if scale is None else scale)
    shift = (0 if offset is None else offset) - mean * factor
    return x * cast(factor, x.dtype) + cast(shift, x.dtype)
