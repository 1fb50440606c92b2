"""Transformations that choose and order elements without looking at them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from thalweg._core.errors import FailedPreconditionError, OpError, invalid
from thalweg._data.dataset import DatasetV2, method
from thalweg._data.randomness import RandomWords, seed_inputs
from thalweg._data.stage import (
    END,
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    Items,
    Run,
    Stage,
    at_least,
    dataset_op,
    if_finite,
)


def _shuffled(items: Items, most: int | None, words: Iterator[int]) -> Items:
    """The buffer is a ring. Its oldest item moves into the place of the one that is drawn."""
    buffer = list(itertools.islice(items, most))
    size = left = len(buffer)
    for oldest, word in zip(itertools.cycle(range(size)), words):
        drawn = (oldest + word % left) % size
        yield buffer[drawn]
        buffer[drawn] = buffer[oldest]
        buffer[oldest] = newest = next(items, END)
        if newest is END:
            left -= 1
            if not left:
                return


@dataset_op("ShuffleDataset", static=("buffer_size", "seed", "seed2"))
def shuffle_dataset(
    input_dataset: Stage, buffer_size: int, seed: int, seed2: int, *, reshuffle_each_iteration: bool
) -> Stage:
    most = None if buffer_size == UNKNOWN_CARDINALITY else at_least(1, "buffer_size", buffer_size)
    words = RandomWords(seed, seed2, varies=reshuffle_each_iteration)
    stage = Stage(
        lambda run: _shuffled(input_dataset.items(run), most, words.for_pass(run)),
        input_dataset.count,
        input_dataset.rows,
    )
    stage.words = words
    return stage


@method()
def shuffle(
    self: DatasetV2,
    buffer_size: Any,
    seed: Any = None,
    reshuffle_each_iteration: bool | None = True,
    name: str | None = None,
) -> DatasetV2:
    """Draws each element at random from a buffer of the next `buffer_size`."""
    varies = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
    inputs = buffer_size, *seed_inputs(seed)
    return self._then(shuffle_dataset, *inputs, reshuffle_each_iteration=varies)


def _count_or_all(count: Any) -> Any:
    if not isinstance(count, int):
        raise invalid(f"`count` must be one integer, but is {count}.")
    return math.inf if count < 0 else count


@dataset_op("RepeatDataset", static=("count",))
def repeat_dataset(input_dataset: Stage, count: int) -> Stage:
    times = _count_or_all(count)

    def repeated(items: Items, run: Run) -> Items:
        for done in itertools.count(1):
            first = next(items, END)
            if first is END and times == math.inf:
                return
            if first is not END:
                yield first
            yield from items
            if done == times:
                return
            items = input_dataset.items(run)

    if not times or input_dataset.count == 0:
        return Stage.of([])
    total = math.inf if times == math.inf else input_dataset.count * times
    return Stage(lambda run: repeated(input_dataset.items(run), run), total, input_dataset.rows)


@method()
def repeat(self: DatasetV2, count: Any = None, name: str | None = None) -> DatasetV2:
    """Passes over the elements `count` times, or without end."""
    return self._then(repeat_dataset, -1 if count is None else count)


@dataset_op("TakeDataset", static=("count",))
def take_dataset(input_dataset: Stage, count: int) -> Stage:
    most = _count_or_all(count)
    stop = None if most == math.inf else most
    total = most and min(input_dataset.count, most)
    return input_dataset.reordered(lambda items: itertools.islice(items, stop), total)


@method()
def take(self: DatasetV2, count: Any, name: str | None = None) -> DatasetV2:
    """The first `count` elements, or all of them if that is negative."""
    return self._then(take_dataset, count)


def _picked(items: Items, start: int, step: int) -> Items:
    """An error among the other items is not lost, since it may stand for a whole file."""
    for at, item in enumerate(items):
        if (at >= start and (at - start) % step == 0) or isinstance(item, OpError):
            yield item


@dataset_op("SkipDataset", static=("count",))
def skip_dataset(input_dataset: Stage, count: int) -> Stage:
    if _count_or_all(count) == math.inf:
        return Stage.of([])
    total = if_finite(input_dataset.count, lambda length: max(length - count, 0))
    return input_dataset.reordered(lambda items: _picked(items, count, 1), total)


@method()
def skip(self: DatasetV2, count: Any, name: str | None = None) -> DatasetV2:
    """The elements after the first `count`, or none if that is negative."""
    return self._then(skip_dataset, count)


@dataset_op("ShardDataset", static=("num_shards", "index"))
def shard_dataset(input_dataset: Stage, num_shards: int, index: int) -> Stage:
    if at_least(1, "num_shards", num_shards) <= at_least(0, "index", index):
        raise invalid(f"`index` must be in [0, {num_shards}), but is {index}.")
    total = if_finite(input_dataset.count, lambda length: -((index - length) // num_shards))
    return input_dataset.reordered(lambda items: _picked(items, index, num_shards), total)


@method()
def shard(self: DatasetV2, num_shards: Any, index: Any, name: str | None = None) -> DatasetV2:
    """Every `num_shards`-th element, starting from number `index`."""
    return self._then(shard_dataset, num_shards, index)


@dataset_op("AssertCardinalityDataset", static=("cardinality",))
def assert_cardinality_dataset(input_dataset: Stage, cardinality: int) -> Stage:
    at_least(INFINITE_CARDINALITY, "expected_cardinality", cardinality)
    expected = _count_or_all(cardinality)

    def mismatch(found: str) -> OpError:
        reason = f"the dataset was expected to contain {expected} elements, but contains {found}."
        return FailedPreconditionError(None, None, reason)

    def checked(items: Items) -> Items:
        seen = 0
        for seen, item in enumerate(items, 1):
            if seen > expected:
                yield mismatch("more")
                return
            yield item
        if seen < expected:
            yield mismatch(f"only {seen}")

    return input_dataset.transformed(checked, expected)


def assert_cardinality(self: DatasetV2, expected_cardinality: Any) -> DatasetV2:
    """States the number of elements, which iteration then checks."""
    return self._then(assert_cardinality_dataset, expected_cardinality)
