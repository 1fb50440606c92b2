"""Samples of classes, for losses that look at a few classes out of many."""

from __future__ import annotations

import functools
from typing import Any

from thalweg._api.exports import export
from thalweg._core.context import eagerly
from thalweg._core.tensor import Tensor
from thalweg._graphs import candidates
from thalweg._graphs.candidates import Candidates, Distribution, as_classes
from thalweg._state import seeds
from thalweg._state.variables import Variable


def _sample(
    distribution: Distribution, classes: Tensor, num_sampled: int, unique: bool, seed: Any
) -> Candidates:
    return candidates.sample(distribution, classes, num_sampled, unique, seeds.draw([1], seed))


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
    distribution = candidates.uniform(range_max)
    return _sample(distribution, as_classes(true_classes, num_true), num_sampled, unique, seed)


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
    distribution = candidates.log_uniform(range_max)
    return _sample(distribution, as_classes(true_classes, num_true), num_sampled, unique, seed)


@functools.lru_cache(maxsize=64)
def _learned_counts(range_max: int, *other_arguments: Any) -> Variable:
    """Calls with the same arguments learn together."""
    with eagerly():
        return candidates.new_counts(range_max)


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
    classes = as_classes(true_classes, num_true)
    counts = _learned_counts(range_max, num_true, num_sampled, unique, seed)
    return _sample(candidates.learn(counts, classes), classes, num_sampled, unique, seed)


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
    distribution = candidates.fixed(
        range_max, vocab_file, distortion, num_reserved_ids, num_shards, shard, unigrams
    )
    return _sample(distribution, as_classes(true_classes, num_true), num_sampled, unique, seed)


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
    return candidates.every_class(as_classes(true_classes, num_true), num_sampled)
