"""Samples of classes, which `tf.random`'s functions and the nodes of stored graphs both draw."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, float64, int32, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import raw
from thalweg._core.sizes import exact
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of
from thalweg._ops.random import PHILOX
from thalweg._ops.seeded import Stream, seed_from
from thalweg._ops.text.lines import read_lines
from thalweg._state.variables import Variable
from thalweg._tracing.control_flow import while_loop


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


class Distribution(NamedTuple):
    # How many classes can be drawn.
    support: int
    # The class for each uniform number.
    quantile: Callable[[Tensor], Tensor]
    probability: Callable[[Tensor], Tensor]


def from_weights(weights: Tensor, support: int) -> Distribution:
    totals = raw.Cumsum(weights, 0)
    return Distribution(
        support,
        lambda u: raw.UpperBound(totals[None], u[None] * totals[-1], out_type=int64)[0],
        lambda classes: raw.GatherV2(weights, classes, 0) / totals[-1],
    )


def as_classes(true_classes: Any, num_true: int) -> Tensor:
    return raw.EnsureShape(convert(true_classes, int64), shape=[None, num_true])


def _distinct(draw: Callable[[Any], Tensor], count: int) -> tuple[Tensor, Tensor]:
    """The first `count` different classes of a sequence, and how many draws it took."""

    def is_too_few(size: Tensor) -> Tensor:
        return raw.Size(raw.Unique(draw(size))[0]) < count

    (size,) = while_loop(is_too_few, lambda size: [2 * size], [convert(2 * count)])
    classes, places = raw.Unique(draw(size))
    tries = raw.ArgMax(cast(raw.Equal(places, count - 1), int32), 0) + 1
    return raw.Reshape(classes[:count], [count]), tries


def sample(
    distribution: Distribution, classes: Tensor, num_sampled: int, unique: bool, stream: Stream
) -> Candidates:
    if num_sampled < 1 or distribution.support < (num_sampled if unique else 1):
        raise invalid(
            f"Cannot draw num_sampled={num_sampled} classes with unique={unique} out of "
            f"{distribution.support}."
        )
    # A stream of its own, as nobody knows beforehand how many numbers will be needed.
    own = raw.StatelessRandomGetKeyCounter(seed_from(stream))

    def draw(size: Any) -> Tensor:
        return distribution.quantile(
            raw.StatelessRandomUniformV2([size], *own, PHILOX, dtype=float64)
        )

    sampled, tries = _distinct(draw, num_sampled) if unique else (draw(num_sampled), num_sampled)

    def expected_count(of: Tensor) -> Tensor:
        chance, draws = distribution.probability(of), cast(convert(tries), float64)
        at_least_once = -raw.Expm1(draws * raw.Log1p(-chance))
        return cast(raw.SelectV2(draws > num_sampled, at_least_once, chance * draws), float32)

    return Candidates(sampled, expected_count(classes), expected_count(sampled))


def uniform(range_max: int) -> Distribution:
    return Distribution(
        range_max,
        lambda u: cast(u * range_max, int64),
        lambda classes: raw.OnesLike(cast(classes, float64)) / range_max,
    )


def log_uniform(range_max: int) -> Distribution:
    span = raw.Log1p(convert(range_max, float64))
    return Distribution(
        range_max,
        lambda u: raw.Minimum(cast(raw.Expm1(u * span), int64), range_max - 1),
        lambda classes: raw.Log1p(1 / cast(classes + 1, float64)) / span,
    )


def new_counts(range_max: int) -> Variable:
    return Variable(np.ones(range_max), trainable=False, name="unigram_counts")


def learn(counts: Variable, classes: Tensor) -> Distribution:
    """The distribution so far. The next one will have counted these classes too."""
    weights = counts.value()
    range_max = exact(dims(weights)[0])
    counts.assign_add(
        raw.UnsortedSegmentSum(raw.OnesLike(cast(classes, float64)), classes, range_max)
    )
    return from_weights(weights, range_max)


def _counts_in(vocab_file: str) -> list[float]:
    """The last field of each line."""
    counts = []
    for number, line in enumerate(read_lines(vocab_file), 1):
        try:
            counts += [float(line.rpartition(b",")[2])] if line else []
        except ValueError:
            raise invalid(f"{vocab_file}, line {number}: {line!r} must end with a count.") from None
    return counts


def fixed(
    range_max: int,
    vocab_file: str,
    distortion: float,
    num_reserved_ids: int,
    num_shards: int,
    shard: int,
    unigrams: Any,
) -> Distribution:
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
    return from_weights(convert(weights), int(np.count_nonzero(weights)))


def every_class(classes: Tensor, count: int) -> Candidates:
    every = cast(raw.Range(0, count, 1), int64)
    return Candidates(every, *(raw.OnesLike(cast(x, float32)) for x in (classes, every)))


def accidental_hits(classes: Tensor, sampled: Tensor) -> list[Tensor]:
    """The rows and the places in the sample where a true class was drawn, and a weight for each."""
    hits = raw.Where(raw.Equal(classes[:, :, None], sampled))
    return [
        cast(hits[:, 0], int32),
        hits[:, 2],
        raw.Fill([dim_of(hits, 0)], convert(float32.min, float32)),
    ]
