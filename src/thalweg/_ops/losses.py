"""Losses. A cross-entropy also returns its gradient with respect to the logits."""

from __future__ import annotations

from typing import Any

from thalweg._core.dtypes import FLOATS, INDICES
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import merge, show
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.activations import below_maximum
from thalweg._ops.casting import cast, widen
from thalweg._ops.checks import require_in_range
from thalweg._ops.elementwise import unbroadcast


def _log_and_probabilities(features: Tensor) -> tuple[Tensor, Tensor]:
    if rank(features) != 2:
        raise invalid(f"the logits must be a matrix, but have shape {show(dims(features))}.")
    shifted = below_maximum(features)
    weights = raw.Exp(shifted)
    total = raw.Sum(weights, 1, keep_dims=True)
    return shifted - raw.Log(total), weights / total


@composite("SoftmaxCrossEntropyWithLogits", types=FLOATS, returns=(None, None))
def cross_entropy(features: Tensor, labels: Tensor) -> list[Tensor]:
    logarithms, probabilities = _log_and_probabilities(features)
    loss = raw.Sum(widen(labels) * -logarithms, 1)
    return [cast(loss, features.dtype), cast(probabilities - widen(labels), features.dtype)]


@composite(
    "SparseSoftmaxCrossEntropyWithLogits",
    types=FLOATS,
    own={"labels": INDICES},
    returns=(None, None),
)
def sparse_cross_entropy(features: Tensor, labels: Tensor) -> list[Tensor]:
    logarithms, probabilities = _log_and_probabilities(features)
    merge(dims(labels), dims(features)[:1], "the labels' shape and the rows of the logits")
    require_in_range("labels", labels, dims(features)[1])
    is_label = raw.OneHot(labels, dims(features)[1], True, False)
    loss = raw.Sum(raw.SelectV2(is_label, -logarithms, 0), 1)
    backprop = raw.SelectV2(is_label, probabilities - 1, probabilities)
    return [cast(loss, features.dtype), cast(backprop, features.dtype)]


def _logits_gradient(call: Call, of_loss: Tensor | None, of_backprop: Tensor | None) -> Tensor:
    parts = []
    if of_loss is not None:
        parts.append(raw.ExpandDims(of_loss, 1) * call.outputs[1])
    if of_backprop is not None:
        probabilities = raw.Softmax(call.inputs[0])
        mean = raw.Sum(of_backprop * probabilities, 1, keep_dims=True)
        parts.append((of_backprop - mean) * probabilities)
    return parts[0] if len(parts) == 1 else parts[0] + parts[1]


sparse_cross_entropy.gradient(lambda call, *gradients: [_logits_gradient(call, *gradients)])


@cross_entropy.gradient
def _cross_entropy_gradient(call: Call, of_loss: Any, of_backprop: Any) -> list[Any]:
    features, labels = call.inputs

    def for_labels() -> Tensor:
        total: Any = 0 if of_backprop is None else -of_backprop
        if of_loss is not None:
            total = total - raw.ExpandDims(of_loss, 1) * raw.LogSoftmax(features)
        return unbroadcast(total, labels)

    return [unbroadcast(_logits_gradient(call, of_loss, of_backprop), features), for_labels]


@composite("L2Loss", types=FLOATS)
def l2_loss(t: Tensor) -> Tensor:
    return cast(raw.Sum(raw.Square(raw.Reshape(widen(t), [-1])), 0) / 2, t.dtype)


l2_loss.gradient(lambda call, g: [g * call.inputs[0]])
