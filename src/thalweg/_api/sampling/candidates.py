"""Samples of classes, for losses that look at a few classes out of many."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thalweg._api.exports import export
from thalweg._api.random import draw_uniform, seeded
from thalweg._api.sampling.distributions import seed_from
from thalweg._core.context import eagerly
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, float64, int32, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.text.lines import read_lines
from thalweg._runtime import seeds
from thalweg._runtime.variables import Variable
from thalweg._tracing.control_flow import while_loop


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


class _Distribution(NamedTuple):
    # How many classes can be drawn.
    support: int
    # The class for each uniform number.
    quantile: Callable[[Tensor], Tensor]
    probability: Callable[[Tensor], Tensor]


def _from_weights(weights: Tensor, support: int) -> _Distribution:
    totals = raw.Cumsum(weights, 0)
    return _Distribution(
        support,
        lambda u: raw.UpperBound(totals[None], u[None] * totals[-1], out_type=int64)[0],
        lambda classes: raw.GatherV2(weights, classes, 0) / totals[-1],
    )


def _as_classes(true_classes: Any, num_true: int) -> Tensor:
    return raw.EnsureShape(convert(true_classes, int64), shape=[None, num_true])


def _distinct(draw: Callable[[Any], Tensor], count: int) -> tuple[Tensor, Tensor]:
    """The first `count` different classes of a sequence, and how many draws it took."""

    def is_too_few(length: Tensor) -> Tensor:
        return raw.Size(raw.Unique(draw(length))[0]) < count

    (length,) = while_loop(is_too_few, lambda length: [2 * length], [convert(2 * count)])
    classes, places = raw.Unique(draw(length))
    tries = raw.ArgMax(cast(raw.Equal(places, count - 1), int32), 0) + 1
    return raw.Reshape(classes[:count], [count]), tries


def _sample(
    distribution: _Distribution, classes: Tensor, num_sampled: int, unique: bool, seed: Any
) -> Candidates:
    if num_sampled < 1 or distribution.support < (num_sampled if unique else 1):
        raise invalid(
            f"Cannot draw num_sampled={num_sampled} classes with unique={unique} out of "
            f"{distribution.support}."
        )
    # A stream of its own, as nobody knows beforehand how many numbers will be needed.
    stream = seeded(seed_from(seeds.draw([1], seed)))

    def draw(length: Any) -> Tensor:
        return distribution.quantile(draw_uniform([length], stream, 0, 1, float64))

    sampled, tries = _distinct(draw, num_sampled) if unique else (draw(num_sampled), num_sampled)

    def expected_count(of: Tensor) -> Tensor:
        chance, draws = distribution.probability(of), cast(convert(tries), float64)
        at_least_once = -raw.Expm1(draws * raw.Log1p(-chance))
        return cast(raw.SelectV2(draws > num_sampled, at_least_once, chance * draws), float32)

    return Candidates(sampled, expected_count(classes), expected_count(sampled))


@export("random.uniform_candidate_sampler")
def uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
    name: Any = None,
) -> Candidates:
    distribution = _Distribution(
        range_max,
        lambda u: cast(u * range_max, int64),
        lambda classes: raw.OnesLike(cast(classes, float64)) / range_max,
    )
    return _sample(distribution, _as_classes(true_classes, num_true), num_sampled, unique, seed)


@export("random.log_uniform_candidate_sampler")
def log_uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
    name: Any = None,
) -> Candidates:
    """Zipf's law, for classes that are numbered from the most frequent down."""
    span = raw.Log1p(convert(range_max, float64))
    distribution = _Distribution(
        range_max,
        lambda u: raw.Minimum(cast(raw.Expm1(u * span), int64), range_max - 1),
        lambda classes: raw.Log1p(1 / cast(classes + 1, float64)) / span,
    )
    return _sample(distribution, _as_classes(true_classes, num_true), num_sampled, unique, seed)


@functools.lru_cache(maxsize=64)
def _learned_counts(range_max: int, *other_arguments: Any) -> Variable:
    """Calls with the same arguments learn together."""
    with eagerly():
        return Variable(np.ones(range_max), trainable=False, name="unigram_counts")


@export("random.learned_unigram_candidate_sampler", "nn.learned_unigram_candidate_sampler")
def learned_unigram_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
    name: Any = None,
) -> Candidates:
    """A class weighs one more than the number of times that it has been a true class."""
    classes = _as_classes(true_classes, num_true)
    counts = _learned_counts(range_max, num_true, num_sampled, unique, seed)
    result = _sample(_from_weights(counts.value(), range_max), classes, num_sampled, unique, seed)
    ones = raw.OnesLike(cast(classes, float64))
    counts.assign_add(raw.UnsortedSegmentSum(ones, classes, range_max))
    return result


def _counts_in(vocab_file: str) -> list[float]:
    """The last field of each line."""
    counts = []
    for number, line in enumerate(read_lines(vocab_file), 1):
        try:
            counts += [float(line.rpartition(b",")[2])] if line else []
        except ValueError:
            raise invalid(f"{vocab_file}, line {number}: {line!r} must end with a count.") from None
    return counts


@export("random.fixed_unigram_candidate_sampler", "nn.fixed_unigram_candidate_sampler")
def fixed_unigram_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    vocab_file: str = "",
    distortion: float = 1.0,
    num_reserved_ids: int = 0,
    num_shards: int = 1,
    shard: int = 0,
    unigrams: Any = (),
    seed: Any = None,
    name: Any = None,
) -> Candidates:
    """A class weighs its count to the power of `distortion`. The reserved ones weigh nothing."""
    if bool(vocab_file) == bool(len(unigrams)):
        raise invalid("Give the counts in exactly one of `vocab_file` and `unigrams`.")
    if not 0 <= shard < num_shards:
        raise invalid(f"`shard` must be in [0, {num_shards}), but is {shard}.")
    counts = np.array(_counts_in(vocab_file) if vocab_file else unigrams, float)
    if not np.all(np.isfinite(counts) & (counts >= 0)):
        raise invalid("The counts of the unigrams must be finite, and not negative.")
    weights = np.pad(counts**distortion, (num_reserved_ids, 0))[shard::num_shards]
    if len(weights) != range_max:
        raise invalid(f"`range_max` is {range_max}, but there are {len(weights)} classes.")
    distribution = _from_weights(convert(weights), int(np.count_nonzero(weights)))
    return _sample(distribution, _as_classes(true_classes, num_true), num_sampled, unique, seed)


@export("random.all_candidate_sampler", "nn.all_candidate_sampler")
def all_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    seed: Any = None,
    name: Any = None,
) -> Candidates:
    """Every class once, so there is nothing for `unique` and `seed` to change."""
    classes, every = _as_classes(true_classes, num_true), cast(raw.Range(0, num_sampled, 1), int64)
    return Candidates(every, *(raw.OnesLike(cast(x, float32)) for x in (classes, every)))
