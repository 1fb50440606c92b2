"""Activation functions and the bias."""

from __future__ import annotations

from thalweg._core.dtypes import FLOATS, INEXACT, NUMBERS, REALS
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import merge, show
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.arguments import as_stored, require_choice
from thalweg._ops.casting import cast, widen
from thalweg._ops.elementwise import derivative
from thalweg._ops.logic import where

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


@composite("Relu", types=REALS)
def relu(features: Tensor) -> Tensor:
    return raw.Maximum(features, 0)


@composite("Relu6", types=REALS)
def relu6(features: Tensor) -> Tensor:
    return raw.Minimum(relu(features), 6)


@composite("LeakyRelu", types=FLOATS)
def leaky_relu(features: Tensor, *, alpha: float = 0.2) -> Tensor:
    return where(features > 0, features, features * as_stored(alpha))


@composite("Elu", types=FLOATS)
def elu(features: Tensor) -> Tensor:
    return where(features < 0, raw.Expm1(features), features)


@composite("Selu", types=FLOATS)
def selu(features: Tensor) -> Tensor:
    x = widen(features)
    return cast(_SELU_SCALE * where(x < 0, _SELU_ALPHA * raw.Expm1(x), x), features.dtype)


@composite("Sigmoid", types=INEXACT)
def sigmoid(x: Tensor) -> Tensor:
    return cast(1 / (1 + raw.Exp(-widen(x))), x.dtype)


@composite("Softplus", types=FLOATS)
def softplus(features: Tensor) -> Tensor:
    x = widen(features)
    return cast(relu(x) + raw.Log1p(raw.Exp(-abs(x))), features.dtype)


@composite("Softsign", types=FLOATS)
def softsign(features: Tensor) -> Tensor:
    return features / (1 + abs(features))


# Relu's gradient reads its result, so that its input need not be kept.
derivative(relu, lambda g, y, x: where(y > 0, g, 0))
derivative(relu6, lambda g, y, x: where((y > 0) & (y < 6), g, 0))
derivative(elu, lambda g, y, x: where(y < 0, g * (y + 1), g))
derivative(selu, lambda g, y, x: g * where(y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE))
derivative(sigmoid, lambda g, y, x: g * y * (1 - y))
derivative(softplus, lambda g, y, x: g * sigmoid(x))
derivative(softsign, lambda g, y, x: g / raw.Square(1 + abs(x)))


def below_maximum(logits: Tensor) -> Tensor:
    """Logits shifted so that exponentiating them cannot overflow."""
    wide = widen(logits)
    return wide - raw.Max(wide, -1, keep_dims=True)


@composite("Softmax", types=FLOATS)
def softmax(logits: Tensor) -> Tensor:
    weights = raw.Exp(below_maximum(logits))
    return cast(weights * (1 / raw.Sum(weights, -1, keep_dims=True)), logits.dtype)


@softmax.gradient
def _softmax_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [(g - raw.Sum(g * call.output, -1, keep_dims=True)) * call.output]


@composite("LogSoftmax", types=FLOATS)
def log_softmax(logits: Tensor) -> Tensor:
    shifted = below_maximum(logits)
    return cast(shifted - raw.Log(raw.Sum(raw.Exp(shifted), -1, keep_dims=True)), logits.dtype)


@log_softmax.gradient
def _log_softmax_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [g - raw.Sum(g, -1, keep_dims=True) * raw.Exp(call.output)]


def _channel_axis(value: Tensor, data_format: str) -> int:
    if rank(value) < 2:
        raise invalid(f"the input needs at least 2 dimensions, but is {show(dims(value))}.")
    require_choice("data_format", data_format, ("NHWC", "NCHW"))
    return 1 if data_format == "NCHW" else rank(value) - 1


@composite("BiasAdd", types=NUMBERS)
def bias_add(value: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    axis = _channel_axis(value, data_format)
    channels = merge(dims(bias), dims(value)[axis : axis + 1], "the bias and the channels")
    return value + raw.Reshape(bias, (*channels, *[1] * (rank(value) - 1 - axis)))


@composite("BiasAddGrad", types=NUMBERS)
def bias_add_gradient(out_backprop: Tensor, *, data_format: str = "NHWC") -> Tensor:
    axis = _channel_axis(out_backprop, data_format)
    return raw.Sum(out_backprop, [other for other in range(rank(out_backprop)) if other != axis])


bias_add.gradient(lambda call, g: [g, lambda: bias_add_gradient(g, **call.attrs)])
