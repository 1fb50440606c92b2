"""Losses on logits, and their averages over replicas."""

from __future__ import annotations

import math
from typing import Any

from thalweg._api.exports import EXPORTS, export
from thalweg._core.convert import convert
from thalweg._core.dtypes import float64
from thalweg._core.errors import invalid
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of, reshape_like


def as_matrix(x: Tensor) -> Tensor:
    """`x` with all axes but the last joined."""
    return x if x.ndim == 2 else raw.Reshape(x, [raw.Prod(raw.Shape(x)[:-1], 0), dim_of(x, -1)])


@export("nn.softmax_cross_entropy_with_logits")
def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: int = -1, name: Any = None
) -> Tensor:
    scores = convert(logits)
    targets = cast(convert(labels), scores.dtype)
    if axis != -1:
        order = list(range(len(scores.shape)))
        if not -len(order) <= axis < len(order):
            raise invalid(f"axis {axis} is out of range for logits of the shape {scores.shape}.")
        order.append(order.pop(axis))
        scores, targets = raw.Transpose(scores, order), raw.Transpose(targets, order)
    loss, _ = raw.SoftmaxCrossEntropyWithLogits(as_matrix(scores), as_matrix(targets))
    return raw.Reshape(loss, raw.Shape(scores)[:-1])


@export("nn.sparse_softmax_cross_entropy_with_logits")
def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any, name: Any = None) -> Tensor:
    classes, scores = convert(labels), convert(logits)
    if scores.ndim == 0 or not classes.shape.is_compatible_with(scores.shape[:-1]):
        raise ValueError(
            f"`labels` must have the shape of `logits` without its last axis, but the shapes are "
            f"{classes.shape} and {scores.shape}."
        )
    loss, _ = raw.SparseSoftmaxCrossEntropyWithLogits(as_matrix(scores), raw.Reshape(classes, [-1]))
    return loss if classes.ndim == 1 else reshape_like(loss, classes)


def _alike(labels: Any, logits: Any) -> tuple[Tensor, Tensor]:
    if labels is None or logits is None:
        raise ValueError("Both `labels` and `logits` must be given.")
    scores = convert(logits)
    targets = convert(labels, hint=scores.dtype)
    if not targets.shape.is_compatible_with(scores.shape):
        raise ValueError(
            f"`logits` and `labels` must have the same shape, not {scores.shape} and "
            f"{targets.shape}."
        )
    return targets, scores


@export("nn.sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: Any = None
) -> Tensor:
    targets, scores = _alike(labels, logits)
    # Selecting, unlike abs and relu, gives the true gradient at 0.
    is_positive = scores >= 0
    softplus_tail = raw.Log1p(raw.Exp(raw.SelectV2(is_positive, -scores, scores)))
    return raw.SelectV2(is_positive, scores, 0) - scores * targets + softplus_tail


@export("nn.l2_loss")
def l2_loss(t: Any, name: Any = None) -> Tensor:
    return raw.L2Loss(t)


@export("nn.weighted_cross_entropy_with_logits")
def weighted_cross_entropy_with_logits(
    labels: Any, logits: Any, pos_weight: Any, name: Any = None
) -> Tensor:
    """Sigmoid cross-entropy in which positive labels count `pos_weight` times."""
    targets, scores = _alike(labels, logits)
    return (1 - targets) * scores + (1 + targets * (pos_weight - 1)) * raw.Softplus(-scores)


@export("nn.log_poisson_loss")
def log_poisson_loss(
    targets: Any, log_input: Any, compute_full_loss: bool = False, name: Any = None
) -> Tensor:
    """The full loss adds Stirling's approximation of the logarithm of `targets` factorial."""
    counts, log_rates = _alike(targets, log_input)
    loss = raw.Exp(log_rates) - log_rates * counts
    if not compute_full_loss:
        return loss
    is_small = (counts >= 0) & (counts <= 1)
    large = raw.SelectV2(is_small, 1, counts)
    stirling = large * raw.Log(large) - large + 0.5 * raw.Log(2 * math.pi * large)
    return loss + raw.SelectV2(is_small, 0, stirling)


def _total(x: Any) -> Tensor:
    return raw.Sum(raw.Reshape(x, [-1]), 0)


def _replica_count() -> int:
    return int(EXPORTS["distribute.get_strategy"]().num_replicas_in_sync)


@export("nn.compute_average_loss")
def compute_average_loss(
    per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
) -> Tensor:
    """This replica's share of the mean loss over the examples of all replicas."""
    losses = convert(per_example_loss)
    if sample_weight is not None:
        weights = cast(convert(sample_weight), losses.dtype)
        if losses.ndim and weights.ndim == losses.ndim + 1:
            weights = raw.Squeeze(weights, squeeze_dims=(-1,))
        elif weights.ndim and losses.ndim == weights.ndim + 1:
            weights = raw.ExpandDims(weights, -1)
        losses = losses * weights
    if global_batch_size is None:
        global_batch_size = raw.Shape(losses)[0] * _replica_count()
    count = convert(global_batch_size)
    count.shape.assert_has_rank(0)
    if not count.dtype.is_integer:
        raise TypeError(f"global_batch_size must be an integer, but has dtype {count.dtype.name}.")
    raw.Assert(count >= 0, ["global_batch_size must be non-negative, but is", count])
    total = _total(losses) if losses.dtype.is_floating else cast(_total(losses), float64)
    return raw.DivNoNan(total, cast(count, total.dtype))


@export("nn.scale_regularization_loss")
def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    return _total(regularization_loss) / _replica_count()
