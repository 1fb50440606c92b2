"""Losses that compare the true classes with a sample of the others, not with all of them."""

from __future__ import annotations

from typing import Any, NamedTuple

from thalweg._api.exports import export
from thalweg._api.losses import sigmoid_cross_entropy_with_logits, softmax_cross_entropy_with_logits
from thalweg._api.sampling.candidates import log_uniform_candidate_sampler
from thalweg._core.convert import convert
from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._graphs.candidates import accidental_hits
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of


class AccidentalHits(NamedTuple):
    indices: Tensor
    ids: Tensor
    weights: Tensor


@export("nn.compute_accidental_hits")
def compute_accidental_hits(
    true_classes: Any, sampled_candidates: Any, num_true: int, seed: Any = None, name: Any = None
) -> AccidentalHits:
    """The rows and the places in the sample where a true class was drawn. Nothing is random."""
    classes = convert(true_classes, int64)
    classes.shape.assert_is_compatible_with([None, num_true])
    return AccidentalHits(*accidental_hits(classes, convert(sampled_candidates, int64)))


def _rows(table: Any, ids: Tensor, like: Tensor) -> Tensor:
    """A list holds consecutive runs of the rows."""
    whole = (
        raw.ConcatV2(table, 0) if isinstance(table, list) and hasattr(table[0], "dtype") else table
    )
    return cast(raw.GatherV2(whole, ids, 0), like.dtype)


def _logits_and_targets(
    weights: Any, biases: Any, classes: Tensor, inputs: Any, sample: Any, remove_hits: bool
) -> tuple[Tensor, Tensor]:
    """The true classes come first. Each logit is corrected for how often its class is drawn."""
    x = convert(inputs)
    sampled, true_counts, sampled_counts = map(raw.StopGradient, sample)
    sampled = cast(sampled, int64)

    def offsets(ids: Tensor, counts: Tensor) -> Tensor:
        return _rows(biases, ids, x) - cast(raw.Log(counts), x.dtype)

    true = raw.Sum(x[:, None] * _rows(weights, classes, x), 2) + offsets(classes, true_counts)
    others = raw.MatMul(x, _rows(weights, sampled, x), transpose_b=True)
    others = others + offsets(sampled, sampled_counts)
    if remove_hits:
        is_hit = raw.Any(raw.Equal(classes[:, :, None], sampled), 1)
        others = raw.SelectV2(is_hit, x.dtype.min / 2, others)
    shares = raw.OnesLike(true) / cast(convert(dim_of(true, 1)), x.dtype)
    return raw.ConcatV2([true, others], 1), raw.ConcatV2([shares, raw.ZerosLike(others)], 1)


def _classes_and_sample(
    labels: Any, num_true: int, num_sampled: int, num_classes: int, given: Any, seed: Any
) -> tuple[Tensor, Any]:
    classes = raw.Reshape(cast(convert(labels), int64), [-1, num_true])
    if given is not None:
        return classes, given
    return classes, log_uniform_candidate_sampler(
        classes, num_true, num_sampled, True, num_classes, seed
    )


@export("nn.nce_loss")
def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    name: Any = "nce_loss",
) -> Tensor:
    classes, sample = _classes_and_sample(
        labels, num_true, num_sampled, num_classes, sampled_values, None
    )
    logits, targets = _logits_and_targets(
        weights, biases, classes, inputs, sample, remove_accidental_hits
    )
    return raw.Sum(sigmoid_cross_entropy_with_logits(targets, logits), 1)


@export("nn.sampled_softmax_loss")
def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    seed: Any = None,
    name: Any = "sampled_softmax_loss",
) -> Tensor:
    classes, sample = _classes_and_sample(
        labels, num_true, num_sampled, num_classes, sampled_values, seed
    )
    logits, targets = _logits_and_targets(
        weights, biases, classes, inputs, sample, remove_accidental_hits
    )
    return softmax_cross_entropy_with_logits(targets, logits)
