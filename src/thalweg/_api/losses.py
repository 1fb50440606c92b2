"""Losses on logits."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of, reshape_like


def _as_matrix(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else raw.Reshape(x, [-1, dim_of(x, -1)])


@export("nn.softmax_cross_entropy_with_logits")
def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: int = -1, name: Any = None
) -> Tensor:
    scores = convert(logits)
    targets = cast(convert(labels), scores.dtype)
    if axis != -1:
        order = list(range(len(scores.shape)))
        order.append(order.pop(axis))
        scores, targets = raw.Transpose(scores, order), raw.Transpose(targets, order)
    loss, _ = raw.SoftmaxCrossEntropyWithLogits(_as_matrix(scores), _as_matrix(targets))
    return raw.Reshape(loss, raw.Shape(scores)[:-1])


@export("nn.sparse_softmax_cross_entropy_with_logits")
def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any, name: Any = None) -> Tensor:
    classes, scores = convert(labels), convert(logits)
    if scores.ndim == 0 or not classes.shape.is_compatible_with(scores.shape[:-1]):
        raise ValueError(
            f"`labels` must have the shape of `logits` without its last axis, but the shapes are "
            f"{classes.shape} and {scores.shape}."
        )
    loss, _ = raw.SparseSoftmaxCrossEntropyWithLogits(
        _as_matrix(scores), raw.Reshape(classes, [-1])
    )
    return loss if classes.ndim == 1 else reshape_like(loss, classes)


@export("nn.sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: Any = None
) -> Tensor:
    scores = convert(logits)
    targets = convert(labels, hint=scores.dtype)
    if not targets.shape.is_compatible_with(scores.shape):
        raise ValueError(
            f"`labels` and `logits` differ in shape: {targets.shape} and {scores.shape}."
        )
    # Selecting, unlike abs and relu, gives the true gradient at 0.
    is_positive = scores >= 0
    softplus_tail = raw.Log1p(raw.Exp(raw.SelectV2(is_positive, -scores, scores)))
    return raw.SelectV2(is_positive, scores, 0) - scores * targets + softplus_tail


@export("nn.l2_loss")
def l2_loss(t: Any, name: Any = None) -> Tensor:
    return raw.Sum(raw.Square(raw.Reshape(t, [-1])), 0) / 2
